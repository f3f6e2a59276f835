# Runs a job's command. It works on a copy of the build's tree, if it has a build, and so can alter
# nothing that another run sees. With --quick it works in that tree itself.
declare is_first kept token folder command coverage_file forgets_coverage watches watches_tests
declare -a roots make_options
# shellcheck source=common.sh
source "${0%/*}/common.sh"

counts='(tests|suites|cases) ran|test cases: ' # what a test program says of its own tests

# The token is absent while a build changes the tree, so a copy that overlaps one is caught.
require_tree() {
  [[ -d $kept/build && $(cat "$kept/.cell/state/token" 2>&1) == "${token:=$(cat "$kept/.cell/state/token")}" ]] ||
    tree_is_gone
}

copy_tree() {
  find "$kept" -mindepth 1 -maxdepth 1 ! -name .cell -exec cp -a --reflink=auto -t . {} +
  find "$kept/.cell/state" \( -name received -o -name compile \) -exec cp -p -t "$state" {} +
  require_tree
}

# For each of Automake's tests: its file, its results, its times, and the end of its output.
describe_tests() {
  local file log show
  find "$folder" -type f -newer "$state/started" -name '*.trs' -print0 | sort -z |
    while IFS= read -rd '' file; do
      log=${file%.trs}.log
      printf '%s\0' "${file#"$folder"/}" "$(<"$file")" "$(stat -c '%.3W %.3Y' "$log" 2>/dev/null)"
      [[ $(<"$file") == *':global-test-result: PASS'* ]] && show=(grep -aE "$counts") || show=(tail -c 8000)
      "${show[@]}" "$log" 2>/dev/null | tr -d '\0'
      printf '\0'
    done
}

finish() {
  local status=$?
  set +e
  [[ ! $observer ]] || part opened stop_watching
  find "$folder" -type f -newer "$state/started" -name testlog.junit.xml -exec cp --parents -t "$out/junit" {} +
  find . -newer "$state/started" \( -name LastTest.log -o -name testlog.txt \) \
    -exec grep -ahE "^([0-9/]+ Test|test): |$counts" {} + >"$out/test-logs"
  part automake-tests describe_tests
  part binaries describe_binaries "$state/started"
  send_report "$status" "$folder"
}

# Puts the files that the job starts with in place. A later command finds them as the first left them.
lay_out_tree() {
  if [[ ! $kept ]]; then
    touch "$state/received"
    mkdir -p build install
    take_changes src
  elif [[ $kept != "$root" ]]; then
    copy_tree
    take_changes "${roots[@]}" # the build may be an earlier one, which opened none of these
  fi
  [[ ! -d $incoming/artifacts ]] || cp -a --remove-destination "$incoming/artifacts/." "$folder"
}

if [[ $is_first && $kept ]]; then require_tree; fi
begin
if [[ $is_first ]]; then lay_out_tree; fi
[[ ! $forgets_coverage ]] || in_tree -name '*.gcda' -exec rm {} +
# A report that came with the sources must not pass for this run's.
[[ ! $coverage_file ]] || rm -f -- "$folder/$coverage_file"
mkdir "$out/junit"
: >"$out/junit/offered"
[[ ! $watches_tests ]] || : >"$out/linked"
hand_over .
stamp "$state/started"
trap finish EXIT
[[ ! $watches ]] || start_watching
step job "$folder" "$command" "${make_options[@]}"
