"""A plain Makefile. Its options go to every call of make."""

from pipelines.runner.spec.systems.base import BuildSystem
from pipelines.support.shell import read_script

_MAKE = 'make CC="$CC" CXX="$CXX" PREFIX="$INSTALL_DIR" prefix="$INSTALL_DIR" "$@"'


def _has_target(name: str) -> str:
    """Write a bash condition that holds if the makefile has this target."""
    # -r turns off make's built-in rules, which would make `test` from a test.c.
    dry_run_output = f'$(LC_ALL=C make -nr "$@" {name} 2>&1 || true)'
    # The ? stands for the opening quote, which differs between versions of make.
    return f"""[[ {dry_run_output} != *"No rule to make target "?{name}"'."* ]]"""


MAKE = BuildSystem(
    name="make",
    markers=("Makefile", "GNUmakefile", "makefile"),
    programs=("make",),
    compile=f'{_MAKE} -j"$PIPELINES_JOBS"',
    install=f"if {_has_target('install')}; then {_MAKE} install; else echo No install rule; fi",
    test=(
        f"if {_has_target('check')}; then {_MAKE} check\n"
        f"elif {_has_target('test')}; then {_MAKE} test\n"
        "else echo 'make: No check or test rule'; fi"
    ),
    unrecognised=read_script(__file__, "make-unrecognised.sh"),
    builds_in_copy=True,
)
