# watch-program PATH: has the observer (observe.c) watch a program that a job has just linked.
# compiler.sh, nvcc.sh and bypass.sh call it after a link. `make check` builds its tests after the
# observer has started, so without this we could not tell whether any of them was run.
#
# $cell is the path of the cell's .cell folder.
declare cell

if [[ ! -f $1 ]]; then
  exit 0
fi
program=$(realpath -- "$1")
if [[ ! -p $cell/state/ask ]]; then # there is no observer
  printf '%s\0' "$program" >>"$cell/out/linked"
  exit 0
fi

# These are the observer's pipes, which watch.sh has made. Opening one both ways never blocks.
exec 7<>"$cell/state/ask" 8<>"$cell/state/ready"
exec 9>>"$cell/out/linked"
flock 9 # one link asks at a time, so each reads its own answer

printf '%s\0' "$program" >&9
printf '%s\0' "$program" >&7
read -rt 30 <&8 || true # the program must not be run before it is watched
