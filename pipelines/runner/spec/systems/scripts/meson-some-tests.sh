# Runs the Meson tests for which `is_chosen NAME` holds. `run_tests` is `meson test`, with
# our usual options.

# list_tests: prints the names of the tests that a plain `meson test` would run. Its list has a suite
# before each name, in a form that cannot be told from the name, so introspection gives the names.
list_tests() {
  meson introspect --tests | python3 -c '
import json, sys
listed = sys.argv[1].splitlines()
for name in dict.fromkeys(test["name"] for test in json.load(sys.stdin)):
    if any(line == name or line.endswith((f" / {name}", f":{name}")) for line in listed):
        print(name)' "$(meson test --list --no-rebuild)"
}

# From version 1.2 on, Meson takes a name for a glob.
takes_globs=''
if printf '%s\n' 1.2 "$(meson --version)" | sort -V -C; then
  takes_globs=1
fi

chosen=()
while IFS= read -r name; do
  if is_chosen "$name"; then
    if [[ $takes_globs ]]; then
      # shellcheck disable=SC2001
      name=$(sed 's/[[*?]/[&]/g' <<<"$name")
    fi
    chosen+=("$name")
  fi
done < <(list_tests)

if ((${#chosen[@]} > 0)); then
  run_tests -- "${chosen[@]}"
fi
