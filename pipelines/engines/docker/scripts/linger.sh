# The first process of a container that outlives its run. It ends, and the container with it, once
# the build tree has been left alone for ten minutes and no command is running.
declare root # the folder of the build tree

# Succeeds if the tree's folder, or an entry right in it, has changed in the last ten minutes.
tree_was_used() {
  [[ $(find "$root" -maxdepth 1 -mmin -10) ]]
}

# Succeeds if the engine runs a command here. Such a command has no parent in the container, and
# the only other process without one is this script.
command_is_running() {
  [[ $(grep -ls '^PPid:.0$' /proc/[0-9]*/status) != /proc/1/status ]]
}

while true; do
  sleep 60 &
  wait $!
  if ! tree_was_used && ! command_is_running; then
    break
  fi
done
