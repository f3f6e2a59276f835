"""A plain Makefile. Its options go to every call of make."""

from pipelines.runner.spec.systems.base import BuildSystem
from pipelines.support.shell import read_script

_MAKE = 'make CC="$CC" CXX="$CXX" PREFIX="$INSTALL_DIR" prefix="$INSTALL_DIR" "$@"'

_NOTE = "$(file >>$(PIPELINES_MAKE_NOTES),{})"
_NOTE_MAKEFILE = _NOTE.format("makefile $(abspath $(item))")
_NOTE_VARIABLE = _NOTE.format("variable $(item) $(value $(item))")
_IS_FROM_OUTSIDE = "$(filter command override,$(origin $(item)))"
NOTE_TAKING = {
    "GPATH": (
        f"$(foreach item,$(MAKEFILE_LIST),{_NOTE_MAKEFILE})"
        f"$(foreach item,$(.VARIABLES),$(if {_IS_FROM_OUTSIDE},{_NOTE_VARIABLE}))"
    )
}
"""Has every make of a build write down the makefiles that it read, and the variables that it was
given, in the file $PIPELINES_MAKE_NOTES. make expands GPATH once it has read all its makefiles, and
since this expands to nothing, the build is not changed."""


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
    # Either may be the tests, and the other a check of style. One call runs what they share once.
    test=(
        "goals=()\n"
        f"if {_has_target('check')}; then goals+=(check); fi\n"
        f"if {_has_target('test')}; then goals+=(test); fi\n"
        f'if ((${{#goals[@]}})); then {_MAKE} "${{goals[@]}}"; else echo No check or test rule; fi'
    ),
    unrecognised=read_script(__file__, "make-unrecognised.sh"),
    variables=NOTE_TAKING,
    builds_in_copy=True,
)
