"""Holds the shared libraries of one install against those of another, with libabigail.

Each exported symbol is judged, or left out with a reason.
"""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pipelines.errors import MachineError
from pipelines.results.result import Finding
from pipelines.runner.checks.abi import abidiff
from pipelines.runner.checks.abi.constants import changed_constants
from pipelines.runner.checks.abi.exports import (
    DESTRUCTORS,
    Declaration,
    changed_classes,
    is_installed,
    read_exports,
)
from pipelines.runner.checks.places import SourceLocator
from pipelines.runner.sites.cell.batch import BatchRunner
from pipelines.support.files import walk

# Mangled names in std:: and __gnu_cxx::, with their tables, guards and local statics.
_STANDARD = "^_Z(T[ISTV]|GV)?Z?N?[rVK]*[RO]?(S[abdiost]|9__gnu_cxx)"
_OF_A_CLASS = re.compile(r"_Z(T[ISTVChv]|GV)|_Z.*[CD][0-2]E")  # judged with that class
_ERROR_BITS = 3

SUPPRESSIONS = {
    "standard": "".join(
        f"[suppress_{kind}]\nsymbol_name_regexp = {_STANDARD}\n"
        for kind in ("function", "variable")
    ),
    "functions": "[suppress_function]\nname_regexp = .*\n",
}
"""Files that the workspace needs, beside the project's own under the name `suppressions`."""


@dataclass
class Comparison:
    """What became of one library."""

    library: str
    old_soname: str = ""
    new_soname: str = ""
    report: str = ""
    findings: list[Finding] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """The reason for each symbol or macro."""


def is_shared_library(name: str) -> bool:
    return bool(re.search(r"\.so(\.\d[\d.]*)?$", name))


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def compare_installs(
    old: Path, new: Path, batches: BatchRunner, places: SourceLocator
) -> Iterator[Comparison]:
    """Compare two folders, of which the workspace has copies under old/ and new/."""
    candidates = _libraries(new)
    old_headers = _headers(old)
    new_headers = _headers(new)
    for number, library in enumerate(_libraries(old)):
        comparison = Comparison(library)
        alike = [name for name in candidates if _stem(name) == _stem(library)]
        if alike:
            like = library if library in alike else alike[-1]
            _compare(comparison, like, {**new_headers, **old_headers}, batches, places)
        else:
            words = f"{library.rpartition('/')[2]} is no longer installed"
            comparison.findings.append(places.finding("abi", "removed", "", 0, words))
        if number == 0:  # the headers are those of all the libraries
            findings, left_out = changed_constants(old_headers, new_headers, places)
            comparison.findings += findings
            comparison.left_out |= left_out
        yield comparison


def _compare(
    comparison: Comparison,
    like: str,
    headers: dict[str, str],
    batches: BatchRunner,
    places: SourceLocator,
) -> None:
    paths = shlex.quote(f"old/{comparison.library}"), shlex.quote(f"new/{like}")
    commands = [f"abidw --no-corpus-path {path}" for path in paths]
    commands += [f"readelf --debug-dump=info {path} | {DESTRUCTORS}" for path in paths]
    with batches.run([*commands, *_diffs(" ".join(paths), headers)]) as outcomes:
        old, new = (read_exports(outcome, comparison.library) for outcome in outcomes[:2])
        destructors = set(outcomes[2].text.split()) ^ set(outcomes[3].text.split())
        if failed := next((each for each in outcomes[4:] if each.status & _ERROR_BITS), None):
            raise MachineError(f"abidiff failed on {comparison.library}", failed.text[-500:])
        reports = [each.text for each in outcomes[4:] if each.status]
    comparison.old_soname = old.soname
    comparison.new_soname = new.soname
    comparison.report = "".join(reports)
    gone = old.names - new.names
    copies = {name for name in gone & old.weak if _is_a_copy(old.described.get(name), headers)}
    for report in reports:
        comparison.findings += abidiff.findings(report, comparison.library, places, copies, headers)
    comparison.findings += changed_classes(old, new, destructors, headers, places)
    for name in sorted(name for name in gone - old.weak if re.match(_STANDARD, name)):
        words = f"{name}, the library's own addition to std, was removed"
        comparison.findings.append(places.finding("abi", "removed", "", 0, words))
    if old.soname != new.soname:
        words = f"the soname {old.soname} became {new.soname or 'none'}"
        comparison.findings.append(places.finding("abi", "changed", "", 0, words))
    undescribed = new.names - (old.described.keys() & new.described.keys())
    for name in old.names:
        if name in copies or (name in old.weak and re.match(_STANDARD, name)):
            comparison.left_out[name] = "each user has a copy of its own"
        elif name in undescribed and not _OF_A_CLASS.match(name):
            comparison.left_out[name] = "it has no debug information, so only its name counts"


def _diffs(paths: str, headers: dict[str, str]) -> list[str]:
    """Types that no installed header has are private, unless an exported variable has them: a
    plugin's table of functions is declared by the program that loads it."""
    start = "abidiff --no-added-syms --no-default-suppression --redundant"
    start += " --suppressions suppressions --suppressions standard"
    if not headers:
        return [f"{start} {paths}"]
    # By its basename: a path would match nothing, and so hide every type.
    names = sorted({shlex.quote(name.rpartition("/")[2]) for name in headers})
    public = "".join(f" --header-file1 {name} --header-file2 {name}" for name in names)
    return [
        f"{start} --non-reachable-types{public} {paths}",
        f"{start} --suppressions functions {paths}",
    ]


def _is_a_copy(declaration: Declaration | None, headers: dict[str, str]) -> bool:
    """Say whether a weak symbol is an inline function or a template that users compile too."""
    if not declaration or not declaration.get("mangled-name", "").startswith("_Z"):
        return False
    path = declaration.get("filepath", "")
    name = declaration.get("name", "").partition("<")[0]
    if path.startswith("/usr/") or declaration.get("declared-inline") == "yes":
        return True
    text = "\n".join(headers.values())
    is_public = re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)
    # abidw names the file that has the body.
    return not is_public or (is_installed(path, headers) and "extern template" not in text)


def _libraries(install: Path) -> list[str]:
    files = (path for path in walk(install) if path.is_file() and not path.is_symlink())
    found = (path for path in files if is_shared_library(path.name) and is_elf(path))
    return [path.relative_to(install).as_posix() for path in found]


def _headers(install: Path) -> dict[str, str]:
    files = filter(Path.is_file, walk(install / "include"))
    return {path.relative_to(install).as_posix(): path.read_text("latin-1") for path in files}


def _stem(name: str) -> str:
    """Give libfoo for both libfoo.so.1.2 and libfoo-1.2.so."""
    return re.sub(r"(-\d[\d.]*)?\.so(\.\d.*)?$", "", name)
