"""CMake, with Ninja where there is one."""

from pipelines.runner.spec.systems.base import BuildSystem

_UNRECOGNISED = r"""
sed -n '/Manually-specified variables were not used/,/^[^ ]/s/^    //p' .cell/state/configure.log |
  while read -r name; do
    for option; do
      case ${option#-D} in "$name"=* | "$name":*) echo "$option" ;; esac
    done
  done
"""

_CTEST = 'ctest --output-on-failure ${PIPELINES_JUNIT:+--output-junit "$PIPELINES_JUNIT"}'
_SOME_TESTS = rf"""
numbers=
while read -r number name; do
  ! is_chosen "$name" || numbers+=,$number
done < <(ctest -N | sed -n 's/ (Disabled)$//; s/^ *Test *#\([0-9]*\): /\1 /p')
[[ ! $numbers ]] || {_CTEST} -I "0,0,0$numbers"
"""

CMAKE = BuildSystem(
    name="cmake",
    markers=("CMakeLists.txt",),
    packages=("cmake", "ninja"),
    programs=("cmake",),
    configure=(
        '! command -v ninja >/dev/null || export CMAKE_GENERATOR="${CMAKE_GENERATOR:-Ninja}"\n'
        'cmake -S "$SOURCE_DIR" -B . -DCMAKE_INSTALL_PREFIX="$INSTALL_DIR" '
        '-DCMAKE_INSTALL_LIBDIR=lib "$@"'
    ),
    compile='cmake --build . --parallel "$PIPELINES_JOBS"',
    install="cmake --install .",
    test=_CTEST,
    some_tests=_SOME_TESTS,
    unrecognised=_UNRECOGNISED,
    logs=("CMakeFiles/CMakeConfigureLog.yaml", "CMakeFiles/CMakeError.log", "CMakeCache.txt"),
)
