# The start of a supervisor's launcher, which restart.c runs in place of a program. It notes that the
# program was watched, and sets two variables for the tool's own script, which follows.
declare root reports tool

echo "${PIPELINES_RESTARTED:-}" >>"$reports/watched.$$"
# shellcheck disable=SC2034
report=$reports/$tool.$RANDOM.$$
is_host=''
if [[ ${PIPELINES_RESTARTED:-} != "$(realpath "$root")"/* ]]; then
  is_host=1
fi
