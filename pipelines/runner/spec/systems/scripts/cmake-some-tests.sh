# Runs the CTest tests for which `is_chosen NAME` holds. `run_tests` is ctest, with our
# usual options.

# list_tests: prints "3 name" for each line of ctest's such as "  Test  #3: name (Disabled)".
list_tests() {
  ctest -N | sed -n 's/ (Disabled)$//; s/^ *Test *#\([0-9]*\): /\1 /p'
}

numbers=''
while read -r number name; do
  if is_chosen "$name"; then
    numbers+=,$number
  fi
done < <(list_tests)

if [[ $numbers ]]; then
  # -I takes a range as start,end,stride, which is empty here, and then single tests.
  run_tests -I "0,0,0$numbers"
fi
