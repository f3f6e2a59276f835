# Runs "$@" under one tool of compute-sanitizer, and exits with the program's own status.
declare sanitizer_tool # such as memcheck
declare report         # the file for the tool's report
declare -a own_options # the job's

# compute-sanitizer follows a program's children by itself, so restart.c must leave them alone.
export PIPELINES_SUPERVISED=1

# By default it gives up on a program that has not called CUDA within a minute.
options=(--tool "$sanitizer_tool" --target-processes all --require-cuda-init no --launch-timeout 0)
# Before CUDA 12.8 it has no such option, and prints whole paths.
if [[ $(compute-sanitizer --help) == *--strip-paths* ]]; then
  options+=(--strip-paths no)
fi

# It loses the status of a program that never calls CUDA, so a shell writes the status to a file.
# The 125 stays there if that shell never gets so far.
status_file=$(mktemp) && echo 125 >"$status_file"
# shellcheck disable=SC2016
compute-sanitizer "${options[@]}" "${own_options[@]}" --log-file "$report" \
  bash -c '"$@"; echo $? >"$0"' "$status_file" "$@"

if [[ ! -s $report ]]; then
  echo 'Error: it wrote no report' >"$report"
fi
exit "$(<"$status_file")"
