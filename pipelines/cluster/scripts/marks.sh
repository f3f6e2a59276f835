# Finds the processes of a run on this node, by a variable that they have inherited.

# marked NAME=VALUE: prints the ids of the processes that have this in their environment.
marked() {
  grep -lzxF "$1" /proc/[0-9]*/environ 2>/dev/null | tr -dc '0-9\n'
}

# kill_marked NAME=VALUE: kills those processes.
kill_marked() {
  local pid
  for pid in $(marked "$1"); do
    kill -KILL "$pid" 2>/dev/null
  done
  return 0
}
