# Defines is_chosen, by which --test means the same in every build system. jobs/command.py sources
# it before the script with which a build system runs some of its tests.

: "${PIPELINES_JUNIT:?}"
: "${PIPELINES_TESTS:?}" # the globs of --test, one on a line

# is_chosen NAME: succeeds if a glob matches the test or the end of its path, or names a part of it.
# It also notes the name, so that the report lists the tests that there were to choose from.
is_chosen() {
  local name=$1 glob
  echo "$name" >>"${PIPELINES_JUNIT%/*}/offered"
  while IFS= read -r glob; do
    # shellcheck disable=SC2053  # the glob is meant as a pattern
    if [[ $name == $glob || $name == */$glob || $glob == "$name"/* ]]; then
      return 0
    fi
  done <<<"$PIPELINES_TESTS"
  return 1
}
