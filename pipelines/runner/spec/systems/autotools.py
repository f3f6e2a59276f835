"""Autoconf and Automake."""

from pipelines.runner.spec.systems.base import BuildSystem

# A project with sub-projects turns the check off, since an option may be meant for one of them.
# We turn it back on, and then pass over the options that some configure script does list.
_UNRECOGNISED = r"""
{ grep -as 'WARNING: unrecognized options:' .cell/state/configure.log || true; } |
  sed 's/.*options://' | tr -s ', ' '\n\n' | sort -u | while read -r option; do
    [[ $option ]] || continue
    name=$(echo "${option#--}" | sed 's/^disable-/enable-/; s/^without-/with-/; s/[-+.]/_/g')
    grep -rqx --include=configure -e "$name" src || echo "$option"
  done
"""

# A test is named as its log is. The serial harness has no logs.
_SOME_TESTS = r"""
make -j"$PIPELINES_JOBS" check TESTS= TEST_LOGS= | grep -v '^# \|^==\|^Testsuite' || ((!PIPESTATUS))
status=0
while IFS= read -r makefile; do
  folder=${makefile%Makefile} list=TEST_LOGS chosen=()
  grep -q '^TEST_LOGS = ' "$makefile" || list=TESTS
  for test in $(make -s -C "$folder" --eval "list-them: ; @echo \$($list)" list-them); do
    name=$folder${test%.log}
    ! is_chosen "${name#"$BUILD_DIR"/}" || chosen+=("$test")
  done
  ((${#chosen[@]} == 0)) ||
    VERBOSE=1 make -j"$PIPELINES_JOBS" -C "$folder" check-TESTS "$list=${chosen[*]}" || status=$?
done < <(grep -rl --include=Makefile '^check-TESTS:' "$PWD" | sort)
exit "$status"
"""

AUTOTOOLS = BuildSystem(
    name="autotools",
    markers=("configure.ac", "configure.in"),
    packages=("autotools",),
    programs=("autoreconf", "make"),
    # Also where a configure script is checked in: it may be older than configure.ac.
    bootstrap="autoreconf --force --install",
    bootstrap_inputs=("configure.ac", "configure.in"),
    configure='"$SOURCE_DIR"/configure --prefix="$INSTALL_DIR" --enable-option-checking "$@"',
    compile='make -j"$PIPELINES_JOBS"',
    install="make install",
    test='VERBOSE=1 make -k -j"$PIPELINES_JOBS" check',
    some_tests=_SOME_TESTS,
    unrecognised=_UNRECOGNISED,
    dist_inputs=("Makefile.am",),
    dist="rm -f ./*.tar.gz; make dist-gzip; made=(./*.tar.gz)",
    logs=("config.log",),
)
