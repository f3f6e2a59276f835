# Runs "$@" under valgrind's memcheck, which writes a report for each process beside $report.
declare report

most_files=$((1 << 20))
if (($(ulimit -Hn) > most_files)); then
  ulimit -n "$most_files" # valgrind does not start under a higher limit
fi
exec valgrind -q --error-exitcode=99 --leak-check=full --show-leak-kinds=definite \
  --errors-for-leak-kinds=definite --num-callers=30 --fullpath-after= --vgdb=no \
  "--log-file=$report.%p" "$@"
