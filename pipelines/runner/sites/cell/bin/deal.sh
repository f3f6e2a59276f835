# Chooses the tests of one part of a split job. jobs/command.py sources it, and then runs a build
# system's script for some tests, or one of the two functions at the end.
#
# Every part lists all tests. One that the file `deal` names goes to the part that stands before it
# there, and the others go to the parts in turns. What was listed and what was taken are noted, so that
# results/deals.py can show that each test ran once.
declare part parts # this part's number, from 1, and how many there are

: "${PIPELINES_JUNIT:?}"
notes=${PIPELINES_JUNIT%/*}
turn=0
declare -A part_of=()
while IFS= read -r line; do
  part_of[${line#* }]=${line%% *}
done <"${BASH_SOURCE[0]%/*}/deal"

# is_chosen NAME: succeeds if the test is this part's.
is_chosen() {
  local name=$1
  printf '%s\n' "$name" >>"$notes/offered"
  if [[ ! ${part_of[$name]:-} ]]; then
    part_of[$name]=$((turn++ % parts + 1))
  fi
  [[ ${part_of[$name]} == "$part" ]] && printf '%s\n' "$name" >>"$notes/dealt"
}

# run_listed LIST COMMAND [ARGUMENT…]: runs the command with this part's tests in $PIPELINES_TESTS.
run_listed() {
  local listed name chosen=''
  listed=$(bash -euo pipefail -c "$1")
  while IFS= read -r name; do
    if [[ $name ]] && is_chosen "$name"; then
      chosen+=$name$'\n'
    fi
  done < <(LC_ALL=C sort -u <<<"$listed")
  if [[ $chosen ]]; then
    PIPELINES_TESTS=${chosen%$'\n'} exec bash -euo pipefail -c "$2" job "${@:3}"
  fi
}

# run_googletest COMMAND: runs this part's tests of the GoogleTest program that ends the command.
run_googletest() {
  local listed line suite='' filter=''
  listed=$(bash -euo pipefail -c "$1 --gtest_list_tests")
  while IFS= read -r line; do
    line=${line%%  #*} # a comment tells of a test's type or parameter
    if [[ $line =~ ^[^[:space:]]+\.$ ]]; then
      suite=${line%.}
    elif [[ $suite && $line =~ ^\ \ [^[:space:]]+$ ]] && is_chosen "$suite/${line#  }"; then
      filter+=:$suite.${line#  }
    fi
  done <<<"$listed"
  if [[ $filter ]]; then
    printf '%s\n' "--gtest_filter=${filter#:}" "--gtest_output=xml:$PIPELINES_JUNIT" >"$notes/flags"
    exec bash -euo pipefail -c "$1 --gtest_flagfile=$(printf %q "$notes/flags")"
  fi
}
