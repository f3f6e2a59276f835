# Says whether a glob of --test matches a test or the end of its path, or names a part of it.

: "${PIPELINES_JUNIT:?} ${PIPELINES_TESTS:?}"

is_chosen() {
  local glob
  echo "$1" >>"${PIPELINES_JUNIT%/*}/offered"
  while IFS= read -r glob; do
    # shellcheck disable=SC2053
    [[ $1 == $glob || $1 == */$glob || $glob == "$1"/* ]] && return
  done <<<"$PIPELINES_TESTS"
  return 1
}
