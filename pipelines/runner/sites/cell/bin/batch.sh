# Runs the commands that were sent, side by side. It prints a tar with the output and the status
# of each, under its number, and with the list of the files that any of them opened.
declare cores watches
declare -a as_user environment

set -eu
results=$PWD/${0%/bin/*}/results
install -d -m 777 "$results"
watch_folder=${results%/*}
# shellcheck source=watch.sh
source "${0%/*}/watch.sh"
if [[ $watches ]]; then start_watching; fi
# shellcheck disable=SC2016
each='bash -o pipefail -c "$2" &>"$0/$1" </dev/null; echo $? >"$0/$1.status"'
"${as_user[@]}" env "${environment[@]}" xargs -0 -r -n 2 -P "$cores" bash -c "$each" "$results" \
  <"${0%/bin/*}/commands" 7>&- 8<&-
if [[ $watches ]]; then stop_watching >"$results/opened"; fi
tar -C "$results" -c .
