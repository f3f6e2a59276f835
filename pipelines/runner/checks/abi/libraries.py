"""Compares the shared libraries of one install with those of another, using libabigail.

Each exported symbol is judged, or left out with a reason.
"""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pipelines.errors import MachineError
from pipelines.results.result import Finding
from pipelines.runner.checks.abi import abidiff
from pipelines.runner.checks.abi.constants import ChangedConstant, compare_constants
from pipelines.runner.checks.abi.excuses import Excuses
from pipelines.runner.checks.abi.exports import (
    Declaration,
    Exports,
    changed_classes,
    is_installed,
    public_files,
    read_exports,
)
from pipelines.runner.checks.abi.headers import HeaderCompiler, Headers
from pipelines.runner.checks.places import SourceLocator
from pipelines.runner.sites.cell.batch import BatchRunner
from pipelines.support.files import walk
from pipelines.support.shell import assignments, read_script

# Mangled names in std:: and __gnu_cxx::, with their tables, guards and local statics:
# "_ZNSt6vectorIiSaIiEED1Ev". abidiff reads this pattern too.
_STANDARD_SYMBOL = re.compile("^_Z(T[ISTV]|GV)?Z?N?[rVK]*[RO]?(S[abdiost]|9__gnu_cxx)")
# Tables, guards, constructors and destructors, which are judged with their class: "_ZTV5Point"
_SYMBOL_OF_A_CLASS = re.compile(r"_Z(T[ISTVChv]|GV)|_Z.*[CD][0-2]E")
# ".so" or ".so.1.2"
_LIBRARY_ENDING = re.compile(r"\.so(\.\d[\d.]*)?$")
# ".so.1.2" or "-1.2.so"
_ENDING_WITH_VERSION = re.compile(r"(-\d[\d.]*)?\.so(\.\d.*)?$")

_ABIDIFF_ERROR_BITS = 0b11  # the higher bits of its exit status say that the ABI changed

SUPPRESSIONS = {
    "standard": "".join(
        f"[suppress_{kind}]\nsymbol_name_regexp = {_STANDARD_SYMBOL.pattern}\n"
        for kind in ("function", "variable")
    ),
    "functions": "[suppress_function]\nname_regexp = .*\n",
}
"""Files that the workspace needs, beside the project's own under the name `suppressions`."""


@dataclass
class LibraryComparison:
    """How one library of the old install compares with its successor."""

    library: str
    old_soname: str = ""
    new_soname: str = ""
    report: str = ""
    """What abidiff printed."""
    findings: list[Finding] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """The reason for each symbol or constant that was not judged."""

    @property
    def has_new_soname(self) -> bool:
        return self.new_soname not in ("", self.old_soname)


class _AbiToolResults(NamedTuple):
    """What abidw, readelf and abidiff say of two versions of a library."""

    old: Exports
    new: Exports
    changed_destructors: set[str]
    """The destructors that only one of the two has."""
    public_files: Collection[str]
    """The files whose types are the library's interface."""
    reports: list[str]
    """The output of each call of abidiff that saw a change."""


def is_shared_library(name: str) -> bool:
    """Say whether a file is named like a shared library."""
    return bool(_LIBRARY_ENDING.search(name))


def is_elf(path: Path) -> bool:
    """Say whether a file is an ELF binary, and not a linker script, for example."""
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def compare_installs(
    old: Path, new: Path, compiler: HeaderCompiler, excuses: Excuses, places: SourceLocator
) -> list[LibraryComparison]:
    """Compare two installs, of which the workspace has copies under old/ and new/."""
    old_headers = read_headers(old)
    new_headers = read_headers(new)
    headers = {**new_headers, **old_headers}
    constants = compare_constants(old_headers, new_headers, compiler)
    excuse_of = excuses.of(constants.changed)
    excused = [constant for constant in constants.changed if constant.name in excuse_of]

    comparisons = []
    new_libraries = list_libraries(new)
    for library in list_libraries(old):
        successor = _successor(library, new_libraries)
        if successor:
            results = _run_tools(library, successor, headers, excused, compiler.batches)
            comparisons.append(_judge_library(library, results, headers, excused, places))
        else:
            message = f"{library.rpartition('/')[2]} is no longer installed"
            finding = places.finding("abi", "removed", "", 0, message)
            comparisons.append(LibraryComparison(library, findings=[finding]))
    if not comparisons:
        return []

    # The headers belong to all the libraries, so one that keeps its soname answers for them.
    answerable = min(comparisons, key=lambda comparison: comparison.has_new_soname)
    reported = "\n".join(finding.message for each in comparisons for finding in each.findings)
    for constant in constants.changed:
        change = f"went from {constant.old} to {constant.new}"
        is_reported = re.search(rf"\b{constant.bare_name} {re.escape(change)}(?!\d)", reported)
        if not (constant.name in excuse_of or is_reported):
            header, line = _definition_of(constant.bare_name, new_headers)
            message = f"{constant.name} {change}"
            path = header and places.installed(header)
            answerable.findings.append(places.finding("abi", "changed", path, line, message))
    answerable.left_out |= constants.left_out | excuse_of
    return comparisons


def _definition_of(name: str, headers: Headers) -> tuple[str, int]:
    """Find the header and the line at which a constant seems to be defined, to point at it."""
    for pattern in (rf"#\s*define\s+{name}\b", rf"\b{name}\s*[={{]", rf"\b{name}\b"):
        for header, text in headers.items():
            found = re.search(pattern, text)
            if found:
                return header, text.count("\n", 0, found.start()) + 1
    return "", 0


def _successor(library: str, new_libraries: Collection[str]) -> str | None:
    """Find the new library that has the same name as an old one, but for its version."""
    if library in new_libraries:
        return library
    alike = [name for name in new_libraries if _without_version(name) == _without_version(library)]
    return alike[-1] if alike else None


def _without_version(library: str) -> str:
    """Return libfoo for both libfoo.so.1.2 and libfoo-1.2.so."""
    return _ENDING_WITH_VERSION.sub("", library)


def _run_tools(
    library: str,
    successor: str,
    headers: Headers,
    excused: Sequence[ChangedConstant],
    batches: BatchRunner,
) -> _AbiToolResults:
    """Run abidw, readelf and abidiff on an old library and its successor."""
    old_path = f"old/{library}"
    new_path = f"new/{successor}"
    list_destructors = read_script(__file__, "destructors.sh")
    commands = [
        f"abidw --no-corpus-path {shlex.quote(old_path)}",
        f"abidw --no-corpus-path {shlex.quote(new_path)}",
        assignments({"library": old_path}) + list_destructors,
        assignments({"library": new_path}) + list_destructors,
    ]
    with batches.run(commands) as (old_abidw, new_abidw, old_destructors, new_destructors):
        old = read_exports(old_abidw, library)
        new = read_exports(new_abidw, library)
        changed_destructors = set(old_destructors.text.split()) ^ set(new_destructors.text.split())

    public = public_files([old, new], headers)
    reports = []
    for status, report in batches.texts(_abidiff_commands(old_path, new_path, public, excused)):
        if status & _ABIDIFF_ERROR_BITS:
            raise MachineError(f"abidiff failed on {library}", report[-500:])
        if status:
            reports.append(report)
    return _AbiToolResults(old, new, changed_destructors, public, reports)


def _enum_suppressions(excused: Iterable[ChangedConstant]) -> str:
    """Write the suppressions that let abidiff pass enums in which only these constants changed."""
    enumerators_of: dict[str, list[str]] = {}
    for constant in excused:
        if not constant.enums:
            continue
        old, new = constant.enums
        # With a suppression for an enum, abidiff would also pass the loss of a member.
        if old.names and old.values.keys() <= new.values.keys():
            enumerators_of.setdefault("|".join(old.names), []).append(constant.bare_name)
    return "".join(
        f"[suppress_type]\ntype_kind = enum\nname_regexp = (^|::)({names})$\n"
        f"changed_enumerators = {', '.join(enumerators)}\n"
        for names, enumerators in enumerators_of.items()
    )


def _abidiff_commands(
    old_path: str, new_path: str, headers: Collection[str], excused: Sequence[ChangedConstant]
) -> list[str]:
    """Write the calls of abidiff for two libraries.

    Types that no installed header has are private, unless an exported variable has them: a
    plugin's table of functions is declared by the program that loads it. So one call looks at the
    types of the headers, and a second at all the types of variables.
    """
    paths = shlex.join([old_path, new_path])
    start = f"enums=$(mktemp); printf %s {shlex.quote(_enum_suppressions(excused))} >$enums\n"
    start += "abidiff --no-added-syms --no-default-suppression --redundant"
    start += " --suppressions suppressions --suppressions standard --suppressions $enums"
    if not headers:
        return [f"{start} {paths}"]
    # A header goes by its basename: a path would match nothing, and so hide every type.
    basenames = sorted({shlex.quote(header.rpartition("/")[2]) for header in headers})
    only_public = "".join(f" --header-file1 {name} --header-file2 {name}" for name in basenames)
    return [
        f"{start} --non-reachable-types{only_public} {paths}",
        f"{start} --suppressions functions {paths}",
    ]


def _judge_library(
    library: str,
    results: _AbiToolResults,
    headers: Headers,
    excused: Sequence[ChangedConstant],
    places: SourceLocator,
) -> LibraryComparison:
    """Turn what the tools said of a library into findings, and symbols that are left out."""
    old = results.old
    new = results.new
    removed = old.symbols - new.symbols
    # An inline function is exported only where the compiler happened not to inline it. Its users
    # have their own copy, so its removal breaks nobody.
    inline_copies = set()
    for symbol in removed & old.weak_symbols:
        if _is_inline_copy(old.declarations.get(symbol), headers):
            inline_copies.add(symbol)

    findings = []
    public = results.public_files
    excused_names = {constant.bare_name for constant in excused}
    for report in results.reports:
        findings += abidiff.findings(report, library, places, inline_copies, public, excused_names)
    findings += changed_classes(old, new, results.changed_destructors, public, places)
    # abidiff is told to ignore every symbol of std, since most are weak copies of templates. A
    # strong one is the library's own specialisation, which its users link to.
    for symbol in sorted(removed - old.weak_symbols):
        if _STANDARD_SYMBOL.match(symbol):
            message = f"{symbol}, the library's own addition to std, was removed"
            findings.append(places.finding("abi", "removed", "", 0, message))
    if old.soname != new.soname:
        message = f"the soname {old.soname} became {new.soname or 'none'}"
        findings.append(places.finding("abi", "changed", "", 0, message))

    return LibraryComparison(
        library,
        old_soname=old.soname,
        new_soname=new.soname,
        report="".join(results.reports),
        findings=findings,
        left_out=_left_out_symbols(old, new, inline_copies),
    )


def _left_out_symbols(old: Exports, new: Exports, inline_copies: Collection[str]) -> dict[str, str]:
    """Give the reason for each symbol of the old library that was not judged in full."""
    declared_in_both = old.declarations.keys() & new.declarations.keys()
    undeclared = new.symbols - declared_in_both
    left_out = {}
    for symbol in old.symbols:
        is_copy_from_std = symbol in old.weak_symbols and _STANDARD_SYMBOL.match(symbol)
        if symbol in inline_copies or is_copy_from_std:
            left_out[symbol] = "each user has a copy of its own"
        elif symbol in undeclared and not _SYMBOL_OF_A_CLASS.match(symbol):
            left_out[symbol] = "it has no debug information, so only its name counts"
    return left_out


def _is_inline_copy(declaration: Declaration | None, headers: Mapping[str, str]) -> bool:
    """Say whether a weak symbol is an inline function or a template that users compile too."""
    if not declaration or not declaration.get("mangled-name", "").startswith("_Z"):
        return False
    path_of_body = declaration.get("filepath", "")
    if path_of_body.startswith("/usr/") or declaration.get("declared-inline") == "yes":
        return True
    name = declaration.get("name", "").partition("<")[0]
    header_text = "\n".join(headers.values())
    is_public = re.search(rf"(?<!\w){re.escape(name)}(?!\w)", header_text)
    if not is_public:
        return True
    # `extern template` tells users to take the library's copy, and compile none.
    return is_installed(path_of_body, headers) and "extern template" not in header_text


def list_libraries(install: Path) -> list[str]:
    """List the paths of an install's shared libraries, without the links to them."""
    libraries = []
    for path in walk(install):
        is_plain_file = path.is_file() and not path.is_symlink()
        if is_plain_file and is_shared_library(path.name) and is_elf(path):
            libraries.append(path.relative_to(install).as_posix())
    return libraries


def read_headers(install: Path) -> dict[str, str]:
    """Read the text of each file under include/, by its path in the install."""
    files = [path for path in walk(install / "include") if path.is_file()]
    return {path.relative_to(install).as_posix(): path.read_text("latin-1") for path in files}
