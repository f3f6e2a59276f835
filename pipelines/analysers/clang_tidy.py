"""clang-tidy, which finds the project's .clang-tidy by itself."""

from pipelines.analysers import Analyser
from pipelines.support.shell import read_script

CLANG_TIDY = Analyser(
    packages={"apt": ("clang-tidy",), "dnf": ("clang-tools-extra",)},
    command=read_script(__file__, "clang-tidy.sh"),
    gave_up=frozenset(["clang-diagnostic-error"]),
    # error: unknown argument: '-fno-var-tracking'
    refuses_flag=r"error: unknown argument:? '([^']+)'",
)
