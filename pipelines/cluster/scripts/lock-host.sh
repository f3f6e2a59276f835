# Holds a lock on this host until pipelines lets go. The locks are the kernel's, on two folders that
# every user can open. What it holds depends on $purpose:
#   use   "users", shared: the command needs this machine, now or later, so nobody may stop it
#   run   "turn": the command has the machine to itself
#   stop  both: nobody else needs the machine, so the cluster's `after` may run
declare purpose
declare holder   # who we are, for those who wait
declare clean_up # bash that ends the run

users=/tmp/pipelines.users
turn=/tmp/pipelines.turn

for lock in "$users" "$turn"; do
  if mkdir -m 1777 "$lock" 2>/dev/null; then
    touch -d @0 "$lock"
  fi
done
exec 8<"$users" 9<"$turn" || exit
type flock >/dev/null || exit

# take FLOCK_ARGUMENT…: waits for a lock. It gives up when it is sent SIGTERM.
take() {
  flock "$@" &
  trap 'kill $!' TERM
  wait $!
}

say_held() {
  # The folder's time is that of the last `after`.
  local milliseconds=$(($(date +%s%3N) - $(date -r "$users" +%s%3N)))
  # Clones of a virtual machine differ only in the first, and containers only in the others.
  local identity
  identity=$(</proc/sys/kernel/random/boot_id):$(uname -n):$(stat -c %d:%i "$turn")
  say held "$milliseconds" "$identity"
}

take_use() {
  take -s 8 || return
  say_held
}

take_turn() {
  if ! flock -n 9; then
    # shellcheck disable=SC2012 # these names are numbers
    say waiting "$(readlink "$turn/$(ls -t "$turn" | head -n 1)")"
    take 9 || return
  fi
  ln -sfn -- "$holder" "$turn/$$"
  say_held
}

take_all() {
  # Another command that ends at this moment needs a little time to let go of all its hosts.
  if ! take -w 2 8; then
    say busy
    return
  fi
  take_turn # a holder that was killed may still be cleaning up
}

case $purpose in
  use) take_use & ;;
  run) take_turn & ;;
  stop) take_all & ;;
esac
wait_until_let_go
kill $! 2>/dev/null
wait

if [[ -L $turn/$$ && $purpose == stop ]]; then
  rmdir "$(mktemp -d "$users/XXXXXX")" # sets the folder's time, whoever owns it
elif [[ -L $turn/$$ ]]; then
  bash -c "$clean_up" # here, so that no rank outlives the lock even if pipelines is killed
fi
rm -f "$turn/$$"
exec 8<&- 9<&-
say released
