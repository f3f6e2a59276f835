# watch-program PATH: has the observer watch a program that a job has just linked.
declare cell

[[ -f $1 && -p $cell/state/ask ]] || exit 0
program=$(realpath -- "$1")
exec 7<>"$cell/state/ask" 8<>"$cell/state/ready" 9>>"$cell/out/linked"
flock 9
printf '%s\0' "$program" >&9
printf '%s\0' "$program" >&7
read -rt 30 <&8 || true
