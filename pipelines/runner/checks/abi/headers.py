"""Asks the cell's compiler what the installed headers define, in the old install and the new."""

import posixpath
import re
import shlex
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pipelines.runner.checks.abi.dwarf import HeaderDeclarations, read_declarations
from pipelines.runner.sites.cell.batch import BatchRunner
from pipelines.support.shell import Variables, assignments, read_script

Language = Literal["c", "c++"]
Side = Literal["old", "new"]
Headers = Mapping[str, str]
"""The text of each installed header, by its path in the install, such as include/net.h."""
Value = int | float | str

QUESTIONS_FILE = "macros"
"""The file of the workspace that must hold the text of `macro_questions`."""

# "#define FLAG_READ (1 << 2)", but not "#define BIT(n) (1 << n)"
_DEFINITION = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)\b(?!\()(.*)", re.MULTILINE)
_QUESTION = '#ifdef {0}\n#line 1\npipelines_macro "{0}" {0} pipelines_end\n#endif\n'
_ANSWER = re.compile(r'pipelines_macro "(\w+)"(.*?)pipelines_end', re.DOTALL)
_PART_HEADING = re.compile(r"^== pipelines \w+\n", re.MULTILINE)
# "  0x00000000 04000000 00000000                   ........"
_HEX_ROW = re.compile(r"^  0x\w{8} (.{35})", re.MULTILINE)
_STRING_OR_NAME = re.compile(r'"(?:\\.|[^"\\])*"|\b([A-Za-z_]\w*)')


class Unit(NamedTuple):
    """Some headers of one install, as a source file of one language would include them."""

    side: Side
    language: Language
    headers: Sequence[str]

    @property
    def includes(self) -> str:
        return "".join(f"#include <{name.removeprefix('include/')}>\n" for name in self.headers)


class Description(NamedTuple):
    """What the compiler makes of a unit."""

    unit: Unit
    headers_read: set[str]
    expansions: dict[str, str]
    """The text that each macro expands to."""
    declarations: HeaderDeclarations


@dataclass(frozen=True, kw_only=True)
class HeaderCompiler:
    """The cell's compilers, in a workspace that has the two installs as old/ and new/."""

    commands: Mapping[Language, Sequence[str]]
    """Each compiler, with the standard and the folders of others' headers that the build used."""
    environment: Variables
    batches: BatchRunner

    def describe(
        self, units: Sequence[Unit], installed: Mapping[Side, Headers]
    ) -> list[Description | None]:
        """Compile each unit. The answer is None for one that does not compile."""
        script = read_script(__file__, "describe-headers.sh")
        commands = []
        for unit in units:
            inputs = {"includes": unit.includes, "questions": QUESTIONS_FILE}
            commands.append(self._preamble(unit, installed) + assignments(inputs) + script)
        with self.batches.run(commands) as outcomes:
            return [
                None if outcome.status else _read_description(unit, outcome.text)
                for unit, outcome in zip(units, outcomes, strict=True)
            ]

    def evaluate(
        self, expressions: Sequence[tuple[Unit, str]], installed: Mapping[Side, Headers]
    ) -> list[Value | None]:
        """Evaluate each expression after its unit. The answer is None if it is no constant."""
        script = read_script(__file__, "evaluate-constant.sh")
        commands = []
        for unit, expression in expressions:
            # Most are plain arithmetic, for which headers would only cost time.
            includes = unit.includes if names_in(expression) else ""
            inputs = {"includes": includes, "expression": expression}
            commands.append(self._preamble(unit, installed) + assignments(inputs) + script)
        answers = self.batches.texts(commands)
        return [None if status else _read_value(printed) for status, printed in answers]

    def _preamble(self, unit: Unit, installed: Mapping[Side, Headers]) -> str:
        """Write the bash that sets the environment, and the array $compile."""
        compile_ = [*self.commands[unit.language], "-w", "-O1", f"-I{unit.side}/include"]
        # pkg-config often names a subfolder. These come last, so that they hide no system header.
        for folder in sorted({posixpath.dirname(name) for name in installed[unit.side]}):
            compile_ += ["-idirafter", f"{unit.side}/{folder}"]
        compile_ += ["-x", unit.language]
        same_date = "export SOURCE_DATE_EPOCH=0\n"  # or __TIME__ would differ between the two
        return self.environment.exports() + same_date + assignments({"compile": compile_})


def macro_definitions(headers: Headers) -> dict[str, list[str]]:
    """Return each macro without parameters, with the text of each of its definitions."""
    definitions: dict[str, list[str]] = {}
    for text in headers.values():
        for name, body in _DEFINITION.findall(text):
            definitions.setdefault(name, []).append(body.strip())
    return definitions


def macro_questions(installs: Iterable[Headers]) -> str:
    """Write source that makes the preprocessor print what each macro of the headers expands to."""
    names = {name for headers in installs for name in macro_definitions(headers)}
    return "".join(map(_QUESTION.format, sorted(names)))


def names_in(source: str) -> set[str]:
    """Return the identifiers of some C, other than the words within its strings."""
    return set(_STRING_OR_NAME.findall(source)) - {""}


def _read_description(unit: Unit, printed: str) -> Description:
    _, rule, expanded, dump = _PART_HEADING.split(printed)
    files = map(posixpath.normpath, shlex.split(rule.replace("\\\n", " ")))
    return Description(
        unit=unit,
        headers_read={path.removeprefix(f"{unit.side}/") for path in files},
        expansions={name: text.strip() for name, text in _ANSWER.findall(expanded)},
        declarations=read_declarations(dump),
    )


def _read_value(printed: str) -> Value:
    """Read the output of evaluate-constant.sh."""
    kind = printed.partition("\n")[0]
    data = bytes.fromhex("".join(_HEX_ROW.findall(printed)))
    byte_order = ">" if "big endian" in printed else "<"
    if kind == "integer":
        return int(struct.unpack(f"{byte_order}q", data)[0])
    if kind == "real":
        real = float(struct.unpack(f"{byte_order}d", data)[0])
        return real if real == real else "NaN"
    if kind == "text":
        return '"{}"'.format(data.removesuffix(b"\0").decode(errors="backslashreplace"))
    return f"the bytes {data.hex(' ')}"
