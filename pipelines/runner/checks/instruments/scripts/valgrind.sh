# Runs "$@" under valgrind's memcheck, which writes two files for each process beside $report: its
# findings as XML, and a log of its own trouble.
declare report
declare is_host # set for a program that is not the project's, and only loads its plugin

# Each leak in the report is a finding, so it shows only those that the project takes for errors.
leak_kinds=definite
for option in $(cat ~/.valgrindrc 2>/dev/null) ${VALGRIND_OPTS:-} $(cat .valgrindrc 2>/dev/null); do
  if [[ $option == --*errors-for-leak-kinds=* ]]; then
    leak_kinds=${option#*=}
  fi
done

options=(-q --leak-check=full "--show-leak-kinds=$leak_kinds" "--errors-for-leak-kinds=$leak_kinds")
options+=(--num-callers=30 --vgdb=no --xml=yes "--xml-file=$report.%p.xml" "--log-file=$report.%p")
if [[ $is_host ]]; then
  options+=(--xml-user-comment=host) # its own faults are not ours to judge
else
  options+=(--error-exitcode=99)
fi

most_files=$((1 << 20))
if (($(ulimit -Hn) > most_files)); then
  ulimit -n "$most_files" # valgrind does not start under a higher limit
fi
exec valgrind "${options[@]}" "$@"
