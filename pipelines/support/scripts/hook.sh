# Runs a `before` or an `after`, and then prints its output. That goes through a file, so a daemon
# which the command starts holds no pipe of ours open, and is not ended when we stop reading.
declare command

log=$(mktemp) || exit
set -m # in a process group of its own, what the command leaves running outlives this script
"$BASH" -euo pipefail -c "$command" >"$log" 2>&1 </dev/null &
set +m
hook=$!
trap 'kill -TERM -- "-$hook"' TERM
wait "$hook"
status=$?
cat "$log"
rm -f "$log"
exit "$status"
