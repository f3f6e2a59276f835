"""Path filters, in GitHub's syntax and with its meaning: `?` and `+` act as in a regex."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from pipelines.config.problems import Problems

_TOKEN = re.compile(r"\\.|\*\*/|\*\*|\[[^\]]*\]?|.", re.DOTALL)
_CLASS = re.compile(r"\[(?:[a-z]-[a-z]|[A-Z]-[A-Z]|[0-9]-[0-9]|[A-Za-z0-9])+\]")
_WILDCARDS = {"*": "[^/]*", "**": ".*", "**/": "(?:.+/)?"}


@dataclass(frozen=True, slots=True)
class PathFilter:
    """The changes that start a job."""

    paths: tuple[str, ...] | None = None
    ignore: tuple[str, ...] | None = None

    def selects(self, path: str) -> bool:
        wanted = self.paths is None or matches(self.paths, path)
        return wanted and not matches(self.ignore or (), path)


def matches(patterns: Sequence[str], path: str) -> bool:
    """Say whether patterns select a path. The last one that matches decides."""
    for pattern in reversed(patterns):
        if _compile(pattern.removeprefix("!")).fullmatch(path):
            return not pattern.startswith("!")
    return False


def escape(path: str) -> str:
    return re.sub(r"([\[?*+\\!])", r"\\\1", path)


def check_patterns(patterns: Sequence[str] | None, problems: Problems) -> None:
    for pattern in patterns or ():
        if not pattern or pattern.removeprefix("!").startswith("./"):
            fix = 'Patterns start at the root of the repository, with no "./".'
            problems.add(pattern, f'invalid path pattern "{pattern}"', fix)
        try:
            _compile(pattern.removeprefix("!"))
        except (ValueError, re.error) as error:
            problems.add(pattern, f'invalid path pattern "{pattern}"', str(error))
    if patterns and all(pattern.startswith("!") for pattern in patterns):
        fix = 'Put "**" first, or use paths-ignore.'
        problems.add(patterns[0], 'a list of only "!" patterns matches nothing', fix)


def check_filter(path_filter: PathFilter, problems: Problems) -> None:
    """Refuse invalid patterns, and valid ones that never match and so skip jobs for good."""
    for patterns in (path_filter.paths, path_filter.ignore):
        check_patterns(patterns, problems)
        for pattern in patterns or ():
            if pattern.endswith("/") or pattern.removeprefix("!").startswith("/"):
                better = re.sub("/$", "/**", pattern.replace("!/", "!").lstrip("/"))
                problems.add(pattern, f'"{pattern}" matches no file', f'Write "{better}".')
            elif re.search(r"\{.*,.*\}", pattern):
                problems.add(pattern, "path patterns have no {a,b}", "List each pattern.")
    if path_filter.paths == ():
        problems.add(None, '"paths" is empty, so no change would ever match', "Remove the key.")


@functools.cache
def _compile(pattern: str) -> re.Pattern[str]:
    regex = ""
    repeatable = False
    for token in _TOKEN.findall(pattern):
        if token in ("?", "+"):
            if not repeatable:
                raise ValueError(f'"{token}" repeats the character before it. Write \\{token}.')
            regex += token
            repeatable = False
        elif token in _WILDCARDS:
            regex += _WILDCARDS[token]
            repeatable = False
        elif token.startswith("["):
            if not _CLASS.fullmatch(token):
                raise ValueError("[…] takes letters, digits and ranges such as a-z. Write \\[.")
            regex += token
            repeatable = True
        else:
            regex += re.escape(token[-1])
            repeatable = True
    return re.compile(regex, re.DOTALL)
