# Runs the Meson tests for which `is_chosen NAME` holds. `run_tests` is `meson test`, with
# our usual options.

# list_tests: prints the tests' bare names. Depending on its version, Meson lists a test as
# "project:suite / name" or as "suite - project:name".
list_tests() {
  meson test --list --no-rebuild | sed -E 's|^.* / ||; t; s/^([^ ]+ - )?[[:alnum:]_.+-]+://'
}

chosen=()
while IFS= read -r name; do
  if is_chosen "$name"; then
    chosen+=("$name")
  fi
done < <(list_tests)

if ((${#chosen[@]} > 0)); then
  run_tests -- "${chosen[@]}"
fi
