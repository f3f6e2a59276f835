"""The reader for plain makefiles, which show only their test target and calls of pkg-config."""

import posixpath
import re
from collections.abc import Iterator

from pipelines.adoption.readers.base import SELDOM_BUILT_FOLDER, Declarations, Need, ProjectFiles
from pipelines.matrix.provisions import each_of, pkgconfig_modules

_TOP_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
# A file that a makefile may include, such as "rules.mk" or "Makefile.common".
_MAKEFILE_FRAGMENT = r"(\.mk|Makefile\.\w+)$"
# A makefile or a fragment, in any folder.
_ANY_MAKEFILE = r"(^|/)((GNU)?[Mm]akefile(\.\w+)?|[^/]*\.mk)$"
# "pkg-config --libs zlib" or "$(PKG_CONFIG) --cflags zlib". The group is the arguments.
_PKG_CONFIG_CALL = re.compile(r"(?:pkg-config|PKG_?CONFIG[)}])((?: +[\w.+=-]+)+)")
# A rule with the target check or test: "check:" or "all test: a", but not "test := 1".
_TEST_RULE = re.compile(r"^(?:[\w-]+ +)*(check|test)(?: +[\w-]+)* *:(?!=)", re.MULTILINE)


def read(files: ProjectFiles, top_folder: str) -> Declarations:
    """Return the pkg-config modules that a project's makefiles use, and whether it has tests."""
    top_makefiles = [posixpath.join(top_folder, name) for name in _TOP_MAKEFILES]
    fragments = files.matching(_MAKEFILE_FRAGMENT)
    rules = files.joined_text([*top_makefiles, *fragments])
    declared = Declarations(has_tests=bool(_TEST_RULE.search(rules)))
    for file in files.matching(_ANY_MAKEFILE):
        if SELDOM_BUILT_FOLDER.search(file):
            continue
        for module in _modules_used(files.text(file)):
            declared.needs.append(Need(each_of("pkgconfig", [module]), file))
    return declared


def _modules_used(makefile_text: str) -> Iterator[str]:
    """Yield the modules whose compiler or linker flags a makefile gets from pkg-config."""
    for arguments in _PKG_CONFIG_CALL.findall(makefile_text):
        if "--libs" in arguments or "--cflags" in arguments:
            yield from pkgconfig_modules(arguments)
