# Runs a job's `before` on a node, waits until pipelines lets go, and then runs its `after`. So that
# runs even if pipelines is killed. And Slurm, which ends all that a step has started when the step
# ends, leaves the daemons of `before` alone meanwhile.
declare folder
declare seconds # for `after`, which would otherwise keep the host's lock for as long as it hangs

export -n PIPELINES_KEEPER # by which clean-up.sh knows this script, and not what it starts
after=$(<"$folder/after.sh") # now, since another node may remove a folder that is shared

(
  bash "$folder/before.sh" &
  trap 'kill $!; wait $!' TERM
  wait $!
  say before $?
) &
before=$!
wait_until_let_go
kill "$before" 2>/dev/null
wait "$before"

kill_marked "PIPELINES_LAUNCH=$folder"
timeout "$seconds" bash <<<"$after"
status=$?
kill_marked "PIPELINES_LAUNCH=$folder/hooks"
say after "$status"
