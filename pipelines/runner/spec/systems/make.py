"""A plain Makefile. Its options go to every call of make."""

from pipelines.runner.spec.systems.base import BuildSystem

_MAKE = 'make CC="$CC" CXX="$CXX" PREFIX="$INSTALL_DIR" prefix="$INSTALL_DIR" "$@"'


def _has_target(name: str) -> str:
    """Write a test for a target. make's built-in rules would make `test` from a test.c."""
    answer = f'$(LC_ALL=C make -nr "$@" {name} 2>&1 || true)'
    return f"""[[ {answer} != *"No rule to make target "?{name}"'."* ]]"""


# make takes any NAME=value in silence, so look for a makefile that mentions the name.
_UNRECOGNISED = r"""
for option; do
  [[ $option =~ ^([A-Za-z_][A-Za-z0-9_]*)[+:?]*= ]] || continue
  name=${BASH_REMATCH[1]}
  [[ ! $name =~ ^((C|CXX|CPP|LD|AR)FLAGS|LDLIBS|AR|SHELL)$ ]] || continue  # make's own rules
  # What is opened here counts as used by the build, so the likely files come first.
  grep -rqIw --include=*[Mm]akefile* --include=*.mk -e "$name" src ||
    grep -rqIw --exclude-dir=.git --exclude=*.{yaml,yml,md,c,h,cc,cpp,cu} -e "$name" src build ||
    echo "$option"
done
"""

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
    unrecognised=_UNRECOGNISED,
    builds_in_copy=True,
)
