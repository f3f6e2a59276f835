"""Positions in a file, and mistakes that point at them."""

from dataclasses import dataclass, field
from typing import Self

from pipelines.errors import InputError

MOST_PROBLEMS = 100

# An excerpt shows a part of a long line. For a mistake past _LAST_UNSCROLLED_COLUMN, that part
# starts _LEADING_CONTEXT characters before the mistake.
_EXCERPT_WIDTH = 200
_LAST_UNSCROLLED_COLUMN = 100
_LEADING_CONTEXT = 50
_MOST_CARETS = 100


@dataclass(frozen=True, slots=True)
class Position:
    """A place in a file. Lines and columns count from 1."""

    file: str
    line: int
    column: int
    width: int = 1
    source_line: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Text(str):
    """A string that remembers where it was typed, so that any later stage can point at it."""

    at: Position | None = None

    @classmethod
    def placed(cls, value: str, at: Position | None) -> Self:
        """Make a Text with a position."""
        text = cls(value)
        text.at = at
        return text


def position_of(value: object) -> Position | None:
    """Return where a Text or a YAML node was typed, or None for a value that is not from a file.

    A Position is returned as it is.
    """
    if isinstance(value, Position):
        return value
    at = getattr(value, "at", None)
    return at if isinstance(at, Position) else None


@dataclass(frozen=True, slots=True)
class Problem:
    """One mistake, with its place and its fix. It prints like a compiler's error."""

    message: str
    at: Position | None = None
    fix: str = ""

    def __str__(self) -> str:
        at = self.at
        if at is None:
            lines = [self.message]
        else:
            lines = [f"{at.file}:{at.line}:{at.column}: {self.message}", *_excerpt(at)]
        lines += [f"  {line}" for line in self.fix.splitlines()]
        return "\n".join(lines)


def _excerpt(at: Position) -> list[str]:
    """Return the source line of a position, and a line of carets that point at the position."""
    offset = at.column - 1
    start = 0
    if at.column > _LAST_UNSCROLLED_COLUMN:
        start = offset - _LEADING_CONTEXT
    source = at.source_line[start : start + _EXCERPT_WIDTH].replace("\t", " ")
    carets = " " * (offset - start) + "^" * min(at.width, _MOST_CARETS)
    blank_gutter = " " * len(str(at.line))
    return [f"  {at.line} | {source}", f"  {blank_gutter} | {carets}"]


def _file_order(problem: Problem) -> tuple[int, int]:
    if problem.at is None:
        return 0, 0
    return problem.at.line, problem.at.column


class ConfigError(InputError):
    """All the mistakes that were found in a file, in the order of their lines."""

    def __init__(self, problems: list[Problem]) -> None:
        self.problems = sorted(problems, key=_file_order)
        super().__init__("\n\n".join(map(str, self.problems)))


class Problems:
    """Collects mistakes, so that a user sees them all in one go."""

    def __init__(self) -> None:
        self._problems: dict[Problem, None] = {}  # An ordered set.

    def __bool__(self) -> bool:
        return bool(self._problems)

    def add(self, where: object, message: str, fix: str = "") -> None:
        """Record a mistake. Raises ConfigError once there are `MOST_PROBLEMS` of them.

        `where` is a Position, anything read from the file, or None.
        """
        self._problems[Problem(message, position_of(where), fix)] = None
        if len(self._problems) >= MOST_PROBLEMS:
            self.raise_any()

    def fatal(self, where: object, message: str, fix: str = "") -> ConfigError:
        """Return the error to raise for a mistake that ends the reading, with all earlier ones."""
        return ConfigError([*self._problems, Problem(message, position_of(where), fix)])

    def raise_any(self) -> None:
        """Raise ConfigError if any mistake has been recorded."""
        if self._problems:
            raise ConfigError(list(self._problems))
