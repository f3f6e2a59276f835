"""Path filters, in GitHub's syntax and with its meaning: `?` and `+` act as in a regex."""

import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from pipelines.config.problems import Problems

_TOKEN = re.compile(
    r"""
      \\.            # an escaped character
    | \*\*/ | \*\*   # the wildcards that cross folders
    | \[[^\]]*\]?    # a character class, closed or not
    | .              # any other character
    """,
    re.DOTALL | re.VERBOSE,
)
# The classes that GitHub accepts, which hold only letters, digits and ranges: "[CB]", "[0-9a-f]".
_CHARACTER_CLASS = re.compile(r"\[(?:[a-z]-[a-z]|[A-Z]-[A-Z]|[0-9]-[0-9]|[A-Za-z0-9])+\]")
_SPECIAL_CHARACTER = re.compile(r"([\[?*+\\!])")
# A shell's "{c,h}", which GitHub takes literally.
_BRACE_EXPANSION = re.compile(r"\{.*,.*\}")
_WILDCARD_REGEXES = {"*": "[^/]*", "**": ".*", "**/": "(?:.+/)?"}


@dataclass(frozen=True, slots=True)
class PathFilter:
    """The `paths` and `paths-ignore` of a job, which say which changed files start it."""

    paths: tuple[str, ...] | None = None
    ignore: tuple[str, ...] | None = None

    def selects(self, path: str) -> bool:
        """Return whether a change to this file starts the job."""
        is_included = self.paths is None or matches(self.paths, path)
        return is_included and not matches(self.ignore or (), path)

    def may_select_under(self, folder: str) -> bool:
        """Return whether a change to some file in this folder could start the job."""
        is_included = self.paths is None or _may_match_under(self.paths, folder)
        return is_included and not _all_match_under(self.ignore or (), folder)


def matches(patterns: Sequence[str], path: str) -> bool:
    """Return whether patterns select a path. The last that matches decides, and `!` negates."""
    for pattern in reversed(patterns):
        if _compile(pattern.removeprefix("!")).fullmatch(path):
            return not pattern.startswith("!")
    return False


def _may_match_under(patterns: Sequence[str], folder: str) -> bool:
    for pattern in reversed(patterns):
        if pattern.startswith("!"):
            if _covers(pattern.removeprefix("!"), folder):
                return False
        elif _reaches_into(pattern, folder):
            return True
    return False


def _all_match_under(patterns: Sequence[str], folder: str) -> bool:
    for pattern in reversed(patterns):
        if pattern.startswith("!"):
            if _reaches_into(pattern.removeprefix("!"), folder):
                return False
        elif _covers(pattern, folder):
            return True
    return False


def _reaches_into(pattern: str, folder: str) -> bool:
    """Return whether a pattern could match a file in a folder: some start of it matches that."""
    starts = itertools.accumulate(_TOKEN.findall(pattern))
    return any(_compile(start).fullmatch(f"{folder}/") for start in starts)


def _covers(pattern: str, folder: str) -> bool:
    """Return whether a pattern matches every file in a folder."""
    return pattern.endswith("**") and bool(_compile(pattern).fullmatch(f"{folder}/"))


def escape(path: str) -> str:
    """Return a pattern that matches exactly this path."""
    return _SPECIAL_CHARACTER.sub(r"\\\1", path)


def check_patterns(patterns: Sequence[str] | None, problems: Problems) -> None:
    """Report the invalid patterns in a list of paths or of branches."""
    if not patterns:
        return
    for pattern in patterns:
        body = pattern.removeprefix("!")
        if not pattern or body.startswith("./"):
            fix = 'Patterns start at the root of the repository, with no "./".'
            problems.add(pattern, f'invalid path pattern "{pattern}"', fix)
        try:
            _compile(body)
        except (ValueError, re.error) as error:
            problems.add(pattern, f'invalid path pattern "{pattern}"', str(error))
    if all(pattern.startswith("!") for pattern in patterns):
        fix = 'Put "**" first, or use paths-ignore.'
        problems.add(patterns[0], 'a list of only "!" patterns matches nothing', fix)


def check_filter(path_filter: PathFilter, problems: Problems) -> None:
    """Report invalid patterns, and valid ones that never match and so skip jobs for good."""
    for patterns in (path_filter.paths, path_filter.ignore):
        check_patterns(patterns, problems)
        for pattern in patterns or ():
            _check_can_match_a_file(pattern, problems)
    if path_filter.paths == ():
        problems.add(None, '"paths" is empty, so no change would ever match', "Remove the key.")


def _check_can_match_a_file(pattern: str, problems: Problems) -> None:
    if pattern.endswith("/") or pattern.removeprefix("!").startswith("/"):
        without_leading_slash = pattern.replace("!/", "!").lstrip("/")
        corrected = re.sub("/$", "/**", without_leading_slash)
        problems.add(pattern, f'"{pattern}" matches no file', f'Write "{corrected}".')
    elif _BRACE_EXPANSION.search(pattern):
        problems.add(pattern, "path patterns have no {a,b}", "List each pattern.")


@functools.cache
def _compile(pattern: str) -> re.Pattern[str]:
    """Translate a pattern, without its `!`, into a regex. A ValueError's message is the fix."""
    regex = ""
    last_is_repeatable = False
    for token in _TOKEN.findall(pattern):
        if token in ("?", "+"):
            if not last_is_repeatable:
                raise ValueError(f'"{token}" repeats the character before it. Write \\{token}.')
            regex += token
            last_is_repeatable = False
        elif token in _WILDCARD_REGEXES:
            regex += _WILDCARD_REGEXES[token]
            last_is_repeatable = False
        elif token.startswith("["):
            if not _CHARACTER_CLASS.fullmatch(token):
                raise ValueError("[…] takes letters, digits and ranges such as a-z. Write \\[.")
            regex += token
            last_is_repeatable = True
        else:
            character = token[-1]  # Without the backslash, if it is escaped.
            regex += re.escape(character)
            last_is_repeatable = True
    return re.compile(regex, re.DOTALL)
