# Runs many short commands side by side, so that a check needs one call into the workspace and not
# one for each. BatchRunner in batch.py sends it, with a file that has a number and a command for
# each. It prints a tar of these files:
#   N         the output of command N
#   N.status  its exit status
#   opened    the files of the tree that any command opened, if $watches is set
declare cores watches
declare -a as_user environment

set -eu
incoming=${0%/bin/*}
results=$PWD/$incoming/results
install -d -m 777 "$results"
watch_folder=${results%/*}
# shellcheck source=watch.sh
source "${0%/*}/watch.sh"

# xargs runs this for each command, with the folder of results as $0, the number as $1, and the
# command as $2.
# shellcheck disable=SC2016
run_command='bash -o pipefail -c "$2" &>"$0/$1" </dev/null; echo $? >"$0/$1.status"'

if [[ $watches ]]; then
  start_watching
fi
# Descriptors 7 and 8 are the observer's.
"${as_user[@]}" env "${environment[@]}" \
  xargs -0 -r -n 2 -P "$cores" bash -c "$run_command" "$results" \
  <"$incoming/commands" 7>&- 8<&-
if [[ $watches ]]; then
  stop_watching >"$results/opened"
fi
tar -C "$results" -c .
