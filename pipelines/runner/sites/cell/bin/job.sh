# Runs a job's command, such as `make check`, and reports its tests and the files that it opened.
# sites/container.py sends it. It works on a copy of the build's tree, if the job has a build, and so
# can alter nothing that another run sees. With --quick it works in that tree itself.
#
# Among its inputs:
#   is_first          set for the workspace's first command, before which the tree is laid out
#   kept              the path of the build's tree, or empty for a job with no build
#   token             the token that this tree must have; if it is empty, any will do
#   coverage_file     a report that the command is to write, or empty
#   forgets_coverage  set if the counts of earlier programs are to be removed
#   watches           set if the report is to list the files that were opened
#   watches_tests     set if the programs that the command links are to be watched too
#   roots             the folders that hold a copy of the sources
declare is_first kept token folder command coverage_file forgets_coverage watches watches_tests
declare -a roots make_options
# shellcheck source=common.sh
source "${0%/*}/common.sh"

# A line in which a test program counts its own tests, as in: 3 tests from 2 test suites ran.
count_of_tests='(tests|suites|cases) ran|test cases: '
# A line with which CTest or Meson starts a test's log, as in: 1/4 Test: smoke
name_of_test='^([0-9/]+ Test|test): '
# A line of Autotest's summary, as in: All 12 tests were successful.
summary_of_autotest='^(All )?[0-9]+ tests? (was|were) '

# Ends the script unless the build's tree is the expected one. The token is absent while a build
# changes the tree, so a copy that overlaps one is caught.
require_tree() {
  local token_file=$kept/.cell/state/token found
  if [[ ! -d $kept/build ]]; then
    exit_as_tree_is_gone
  fi
  found=$(cat "$token_file" 2>&1) || true # an error message equals no token
  if [[ ! $token ]]; then
    token=$(cat "$token_file") || true # any will do, but it must stay the same
  fi
  if [[ $found != "$token" ]]; then
    exit_as_tree_is_gone
  fi
}

# Copies the build's tree here, with the stamps of when it got its sources and was compiled.
copy_tree() {
  find "$kept" -mindepth 1 -maxdepth 1 ! -name .cell -exec cp -a --reflink=auto -t . {} +
  find "$kept/.cell/state" \( -name received -o -name compile \) -exec cp -p -t "$state" {} +
  require_tree
}

# Puts the files that the job starts with in place. A later command finds them as the first left them.
lay_out_tree() {
  if [[ ! $kept ]]; then
    touch "$state/received"
    mkdir -p build install
    update_sources src
  elif [[ $kept != "$root" ]]; then
    copy_tree
    update_sources "${roots[@]}" # the build may be an earlier one, which opened none of these
  fi
  if [[ -d $incoming/artifacts ]]; then
    cp -a --remove-destination "$incoming/artifacts/." "$folder"
  fi
}

# files_in FOLDER [TEST…]: prints the files of a copy of the sources that pass find's test. git
# rewrites its index when it only looks.
files_in() {
  find "$1" ! -type d ! -path "$1/.git/index" "${@:2}" -printf '%P\0' | sort -z
}

# folders_in FOLDER: prints each folder under it, after its mode.
folders_in() {
  find "$1" -type d -printf '%m %P\0' | sort -z
}

# Takes the token from the tree that the job is about to work in. If the job never ends, a rule may
# have left half a file, and so the next build starts from nothing.
borrow_tree() {
  if [[ -e $state/token ]]; then
    files_in src >"$state/source-files"
    folders_in src >"$state/source-folders"
    mv "$state/token" "$state/borrowed-token"
  fi
}

# is_as_borrowed FOLDER: succeeds if a copy of the sources has all that it had, and the same commits.
is_as_borrowed() {
  {
    files_in "$1" ! -cnewer "$state/started" | comm -z -13 - "$state/source-files"
    folders_in "$1" | comm -z -13 - "$state/source-folders"
    files_in "$1" -path "$1/.git/*" -cnewer "$state/started"
  } >"$state/altered"
  [[ ! -s $state/altered ]]
}

# Puts the token back, if the job has left the sources as they were. Files that it added are removed.
give_back_tree() {
  local copy
  for copy in "${roots[@]}"; do
    is_as_borrowed "$copy" || return 0
  done
  files_in src | comm -z -23 - "$state/source-files" | (cd src && xargs -0 -r rm -f --)
  folders_in src | comm -z -23 - "$state/source-folders" | cut -z -d ' ' -f 2- |
    (cd src && xargs -0 -r rm -rf --)
  mv "$state/borrowed-token" "$state/token"
}

# describe_automake_test TRS_FILE: prints the fields of AutomakeTest in protocol.py, with a NUL after
# each: the file's path, its results, the start and the end of the test, and some of its output.
describe_automake_test() {
  local file=$1 log=${1%.trs}.log results times
  results=$(<"$file")
  times=$(stat -c '%.3W %.3Y' "$log" 2>/dev/null)
  printf '%s\0' "${file#"$folder"/}" "$results" "$times"
  if [[ $results == *':global-test-result: PASS'* ]]; then
    grep -aE "$count_of_tests" "$log" 2>/dev/null | tr -d '\0'
  else
    tail -c 8000 "$log" 2>/dev/null | tr -d '\0'
  fi
  printf '\0'
}

# Describes each test that Automake has run during the command.
describe_automake_tests() {
  local file
  find "$folder" -type f -newer "$state/started" -name '*.trs' -print0 | sort -z |
    while IFS= read -rd '' file; do
      describe_automake_test "$file"
    done
}

# Sends the report when the script ends, whether the command passed or failed.
finish() {
  local status=$?
  set +e
  if [[ $observer ]]; then
    report_part opened stop_watching
  fi
  # Meson's results, and then the logs of CTest, Meson and Autotest.
  find "$folder" -type f -newer "$state/started" -name testlog.junit.xml \
    -exec cp --parents -t "$out/junit" {} +
  find . -newer "$state/started" \( -name LastTest.log -o -name testlog.txt \) \
    -exec grep -ahE "$name_of_test|$count_of_tests" {} + >"$out/test-logs"
  find "$folder" -newer "$state/started" -name testsuite.log \
    -exec grep -ahE "$summary_of_autotest" {} + >>"$out/test-logs"
  report_part automake-tests describe_automake_tests
  report_part binaries describe_binaries -newer "$state/started"
  (send_report "$status" "$folder")
  status=$?
  if [[ $has_ended && -e $state/borrowed-token ]]; then
    give_back_tree
  fi
  exit "$status"
}

if [[ $is_first && $kept ]]; then
  require_tree
fi
prepare_cell
if [[ $is_first ]]; then
  lay_out_tree
fi

if [[ $forgets_coverage ]]; then
  in_tree -name '*.gcda' -exec rm {} +
fi
# A report that came with the sources must not pass for this run's.
if [[ $coverage_file ]]; then
  rm -f -- "$folder/$coverage_file"
fi
mkdir "$out/junit"
touch "$out"/junit/{offered,dealt} # is-chosen.sh and deal.sh add to them
if [[ $watches_tests ]]; then
  : >"$out/linked" # while this exists, each link calls watch-program.sh
fi

rm -f "$state/borrowed-token"
if [[ $kept == "$root" ]]; then
  borrow_tree
fi
give_to_user .
has_ended='' # set once the command has ended by itself
stamp "$state/started"
trap finish EXIT
if [[ $watches ]]; then
  start_watching
fi
status=0
run_step job "$folder" "$command" "${make_options[@]}" || status=$?
case $status in
  129 | 130 | 137 | 143) ;; # SIGHUP, SIGINT, SIGKILL and SIGTERM
  *) has_ended=1 ;;
esac
(exit "$status")
