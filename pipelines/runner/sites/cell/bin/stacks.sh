# Finds the project's processes that have crashed or hung, so that a report can show where they were.
# repeats/stacks.py runs it twice: first beside the programs, to hold them still, and then with
# $prints where there is a gdb, to print their stacks. checks/stacks.py reads what it prints.
#
# Among its inputs:
#   root      a process is the project's if it runs code from under this folder
#   patience  the seconds after which a process has hung; with 0 all have, and none is ended
declare root patience prints

# In these functions, PROCESS is a folder such as /proc/123.

# mapped_code PROCESS: prints its mappings of code from under $root, or fails if it has none.
mapped_code() {
  grep -sF " $root/" "$1/maps" | grep -F ' r-xp '
}

# has_crashed PROCESS: succeeds if catch.c holds one of its threads, which it names crashed-SIGNAL.
has_crashed() {
  grep -qs '^crashed-' "$1"/task/*/comm
}

# has_hung PROCESS CODE: succeeds if it has run for too long, and its code is more than a library
# that we have preloaded.
has_hung() {
  local process=$1 code=$2 fields started uptime age
  # The program's name is cut off, as it may have spaces. The start is in hundredths of a second.
  read -ra fields < <(sed 's/.*) //' "$process/stat")
  started=$((fields[19] / 100))
  uptime=$(cut -d . -f 1 /proc/uptime)
  age=$((uptime + 1 - started))
  ((age > patience)) && grep -qvF /.cell/ <<<"$code"
}

# print_heading PROCESS: prints its rank and its program, as in: == RANK=1 /cell/build/test
print_heading() {
  local rank
  rank=$(grep -zs '^RANK=' "$1/environ" | tr -d '\0')
  echo "== $rank $(readlink "$1/exe")"
}

# print_stacks PROCESS: prints the stack of each thread. The process may be in another container.
print_stacks() {
  local process=$1
  timeout 60 gdb -nx -batch \
    -iex "set sysroot $process/root" \
    -iex 'set auto-load off' \
    -ex 'set filename-display absolute' \
    -ex 'set print frame-arguments none' \
    -ex 'thread apply all -c backtrace 100' \
    "$process/exe" -p "${process##*/}" 2>&1 </dev/null
}

for process in /proc/[0-9]*; do
  pid=${process##*/}
  code=$(mapped_code "$process") || continue
  if has_crashed "$process"; then
    trouble=crashed
    ending_signal=CONT # at this, catch.c lets it die of its own signal
  elif has_hung "$process" "$code"; then
    trouble=hung
    ending_signal=KILL
  else
    continue
  fi

  print_heading "$process"
  if [[ $prints ]]; then
    print_stacks "$process"
    if ((patience != 0)); then
      kill "-$ending_signal" "$pid"
    fi
  elif [[ $trouble == hung ]]; then
    kill -STOP "$pid"
  fi
done
