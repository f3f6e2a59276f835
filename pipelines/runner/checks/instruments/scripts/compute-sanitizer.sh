# Runs "$@" under one tool of compute-sanitizer, and exits with the program's own status.
declare sanitizer_tool # such as memcheck
declare report         # the file for the tool's report

# compute-sanitizer follows a program's children by itself, so restart.c must leave them alone.
export PIPELINES_SUPERVISED=1

# It loses the status of a program that never calls CUDA, so a shell writes the status to a file.
# The 125 stays there if that shell never gets so far.
status_file=$(mktemp) && echo 125 >"$status_file"
# shellcheck disable=SC2016
compute-sanitizer --tool "$sanitizer_tool" --target-processes all --require-cuda-init no \
  --strip-paths no --log-file "$report" bash -c '"$@"; echo $? >"$0"' "$status_file" "$@"

if [[ ! -s $report ]]; then
  echo 'Error: it wrote no report' >"$report"
fi
exit "$(<"$status_file")"
