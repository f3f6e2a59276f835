# Runs a `before` or an `after`, and then prints its output. That goes through a file, so a daemon
# which the command starts holds no pipe of ours open, and is not ended when we stop reading.
declare command

log=$(mktemp) || exit
set -m # in a process group of its own, what the command leaves running outlives this script
"$BASH" -euo pipefail -c "$command" >"$log" 2>&1 </dev/null &
set +m
hook=$!

# A `before` that is cut short must have ended by the time that `after` begins.
end_hook() {
  kill -TERM -- "-$hook"
  for _ in {1..20}; do
    sleep 0.1
    kill -0 -- "-$hook" 2>/dev/null || return 0
  done
  kill -KILL -- "-$hook"
}
trap end_hook TERM
wait "$hook"
status=$?
cat "$log"
rm -f "$log"
exit "$status"
