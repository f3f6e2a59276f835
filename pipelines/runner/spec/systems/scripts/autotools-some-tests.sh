# Runs the Automake tests for which `is_chosen NAME` holds. A test is named as its log is, by its
# path from the build folder.

# Build the tests' programs, and run none of those that can be chosen. A part of a split job must
# lose no test, so it leaves $(TESTS) alone, for the serial harness and for rules of the project's own.
leave_out=(TEST_LOGS=)
if [[ ! ${parts:-} ]]; then
  leave_out+=(TESTS=)
fi
# The summary of that empty run is hidden, and only make's status counts, since grep fails when no
# line is left.
make -j"$PIPELINES_JOBS" check "${leave_out[@]}" | grep -v '^# \|^==\|^Testsuite' ||
  ((PIPESTATUS[0] == 0))

status=0
while IFS= read -r makefile; do
  folder=${makefile%Makefile}

  # The make variable that lists the folder's tests. The serial harness has no logs.
  if grep -q '^TEST_LOGS = ' "$makefile"; then
    variable=TEST_LOGS
  elif [[ ${parts:-} ]]; then
    continue # they have all run above
  else
    variable=TESTS
  fi

  chosen=()
  for test in $(make -s -C "$folder" --eval "list-them: ; @echo \$($variable)" list-them); do
    path=$folder${test%.log}
    if is_chosen "${path#"$BUILD_DIR"/}"; then
      chosen+=("$test")
    fi
  done

  if ((${#chosen[@]} > 0)); then
    VERBOSE=1 make -j"$PIPELINES_JOBS" -C "$folder" check-TESTS "$variable=${chosen[*]}" || status=$?
  fi
done < <(grep -rl --include=Makefile '^check-TESTS:' "$PWD" | sort)
exit "$status"
