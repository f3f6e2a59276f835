"""CMake, with Ninja where there is one."""

from pipelines.runner.spec.systems.base import BuildSystem, define_run_tests
from pipelines.support.shell import read_script

_CTEST = 'ctest --output-on-failure ${PIPELINES_JUNIT:+--output-junit "$PIPELINES_JUNIT"}'

CMAKE = BuildSystem(
    name="cmake",
    markers=("CMakeLists.txt",),
    packages=("cmake", "ninja"),
    programs=("cmake",),
    configure=(
        '! command -v ninja >/dev/null || export CMAKE_GENERATOR="${CMAKE_GENERATOR:-Ninja}"\n'
        'cmake -S "$SOURCE_DIR" -B . -DCMAKE_INSTALL_PREFIX="$INSTALL_DIR" '
        '-DCMAKE_INSTALL_LIBDIR:PATH=lib "$@"'  # with no type, CMake may make it absolute
    ),
    compile='cmake --build . --parallel "$PIPELINES_JOBS"',
    install="cmake --install .",
    test=_CTEST,
    some_tests=define_run_tests(_CTEST) + read_script(__file__, "cmake-some-tests.sh"),
    unrecognised=read_script(__file__, "cmake-unrecognised.sh"),
    option_records=("CMakeCache.txt", "CMakeFiles/hidden-cache-entries.txt"),
    libdir_option="-DCMAKE_INSTALL_LIBDIR:PATH=",
    logs=("CMakeFiles/CMakeConfigureLog.yaml", "CMakeFiles/CMakeError.log", "CMakeCache.txt"),
)
