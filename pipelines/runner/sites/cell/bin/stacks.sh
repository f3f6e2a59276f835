# Finds the processes that run code from under a folder, and that have crashed or run for `patience`
# seconds. It holds them, or prints their stacks.
declare root patience prints

for process in /proc/[0-9]*; do
  code=$(grep -sF " $root/" "$process/maps" | grep -F ' r-xp ') || continue
  read -ra fields < <(sed 's/.*) //' "$process/stat")
  age=$(($(cut -d . -f 1 /proc/uptime) + 1 - fields[19] / 100))
  grep -qs '^crashed-' "$process"/task/*/comm && end=CONT || end=KILL # catch.c lets it die
  [[ $end == CONT ]] || { ((age > patience)) && grep -qvF /.cell/ <<<"$code"; } || continue
  echo "== $(grep -zs '^RANK=' "$process/environ" | tr -d '\0') $(readlink "$process/exe")"
  [[ $prints || $end == CONT ]] || kill -STOP "${process##*/}"
  [[ $prints ]] || continue
  timeout 60 gdb -nx -batch -iex "set sysroot $process/root" -iex 'set auto-load off' \
    -ex 'set filename-display absolute' -ex 'set print frame-arguments none' \
    -ex 'thread apply all -c backtrace 100' "$process/exe" -p "${process##*/}" 2>&1 </dev/null
  ((patience == 0)) || kill "-$end" "${process##*/}"
done
