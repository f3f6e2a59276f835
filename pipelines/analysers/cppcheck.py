"""cppcheck, with the project's own suppressions and its .cppcheck project file."""

from pipelines.analysers import Analyser
from pipelines.support.shell import read_script

CPPCHECK = Analyser(
    packages={"apt": ("cppcheck",), "dnf": ("cppcheck",)},
    command=read_script(__file__, "cppcheck.sh"),
    gave_up=frozenset(
        [
            "cppcheckError",
            "internalAstError",
            "internalError",
            "preprocessorErrorDirective",
            "syntaxError",
            "unknownMacro",
        ]
    ),
)
