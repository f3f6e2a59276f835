"""The variables that a project's makefiles use for themselves, and that pipelines also sets."""

import re
from collections.abc import Iterable
from pathlib import Path

# Makefile, src/GNUmakefile, makefile.in or make/rules.mk.
_MAKEFILE = re.compile(r"(^|/)((GNU)?[Mm]akefile[^/]*|[^/]*\.(mk|mak|make))$")
_DEFAULT = re.compile(
    # BUILD_DIR ?= out
    rb"^[ \t]*(?:export[ \t]+)?(?P<name>(?:SOURCE|BUILD|INSTALL)_DIR)[ \t]*\?=(?P<value>.*)"
    # ifndef BUILD_DIR, and on the next line BUILD_DIR := out
    rb"|^[ \t]*ifndef[ \t]+(?P<guarded_name>(?:SOURCE|BUILD|INSTALL)_DIR)"
    rb"\s+(?P=guarded_name)[ \t]*:?=(?P<guarded_value>.*)",
    re.MULTILINE,
)
# A value that is no plain path: "install -d", "$(MKDIR_P)" or "$(prefix)/lib".
_COMMAND_OR_PREFIX = re.compile(rb"\S[ \t]+[^#\s]|[({](?i:install|mkdir\w*|prefix|destdir)[)}]")


def own_variables(source: Path, names: Iterable[str]) -> tuple[str, ...]:
    """List which of SOURCE_DIR, BUILD_DIR and INSTALL_DIR a makefile gives a default.

    Our values would replace those defaults. An INSTALL_DIR that is a plain path is not listed, and
    stays ours, since nothing else would move the install. `names` are the files under `source`.
    """
    variables = set()
    for name in names:
        if not (_is_makefile(name) and (source / name).is_file()):
            continue
        for default in _DEFAULT.finditer((source / name).read_bytes()):
            variable = default["name"] or default["guarded_name"]
            value = default["value"] or default["guarded_value"] or b""
            if variable != b"INSTALL_DIR" or _COMMAND_OR_PREFIX.search(value):
                variables.add(variable.decode())
    return tuple(sorted(variables))


def _is_makefile(name: str) -> bool:
    may_match = "ak" in name or ".mk" in name  # spares most names the slower search
    return may_match and bool(_MAKEFILE.search(name))
