# The start of a supervisor's launcher, which restart.c runs in place of a program of the project.
# It notes that the program was watched, and names a report for the tool's own script, which follows.
declare reports tool

echo "${PIPELINES_RESTARTED:-}" >>"$reports/watched.$$"
# shellcheck disable=SC2034  # for the tool's script
report=$reports/$tool.$RANDOM.$$
