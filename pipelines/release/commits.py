"""What each commit says of itself: its kind, and so the release that it calls for."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pipelines.config.model import CommitKind, ReleaseConfig
from pipelines.git import Commit
from pipelines.support.text import suggest

LEVELS = ("post", "patch", "minor", "major")


@dataclass(frozen=True, slots=True)
class Kind:
    """A kind of commit: the release that it calls for, and its place in the notes."""

    level: str
    heading: str
    prefixes: tuple[str, ...]


_HOUSEKEEPING = ("chore", "build", "ci", "perf", "refactor", "revert", "style", "test")
KINDS = {
    "breaking": Kind("major", "Breaking Changes", ("breaking", "break")),
    "deprecation": Kind("minor", "Deprecations and Removals", ("deprecation", "depr")),
    "feature": Kind("minor", "Features", ("feature", "feat")),
    "fix": Kind("patch", "Bug Fixes and Other Changes", ("fix", "change", *_HOUSEKEEPING)),
    "documentation": Kind("post", "Documentation Changes", ("documentation", "doc", "docs")),
    "infra": Kind("post", "Testing and Release Infrastructure", ("infra",)),
}

PREPARE = "prepare release"
DEVELOP = "update development version to"

_SUBJECT = re.compile(r"\s*([\w-]+)(?:\(([^)]*)\))?(!?)\s*:\s*(.*)", re.DOTALL)
_BREAKING = re.compile(r"^BREAKING[ -]CHANGE:", re.MULTILINE)
_OUR_OWN = re.compile(rf"({PREPARE}|{DEVELOP}) (\S*\d\S*)( \(#\d+\))?")
_SUBSYSTEM = re.compile(r"\s*([\w./+-]+(?:, ?[\w./+-]+)*)(?:\(([^)]*)\))?!?: +(.*)", re.DOTALL)
_LISTED_BY_GITHUB = re.compile(r"^[*-] (\S.*)", re.MULTILINE)
_LISTED_BY_GIT = re.compile(r"^Date: .*\n\n    (\S.*)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Entry:
    """One line of a release's notes."""

    kind: str
    text: str
    subject: str
    has_known_prefix: bool

    @property
    def subsystem(self) -> tuple[str, str]:
        """The part of the project that the subject starts with, if any, and the rest of it."""
        if not (match := _SUBSYSTEM.fullmatch(self.subject)):
            return "", self.text
        return (match[2] if self.has_known_prefix and match[2] else match[1]).lower(), match[3]


@dataclass(frozen=True, slots=True)
class Change:
    """A commit, with its lines in the notes: one, or one for each commit that was squashed."""

    commit: Commit
    entries: tuple[Entry, ...]

    @property
    def level(self) -> str:
        return max((KINDS[entry.kind].level for entry in self.entries), key=LEVELS.index)


def prefix_table(own: Mapping[CommitKind, Sequence[str]]) -> dict[str, str]:
    """Map each prefix to its kind.

    A project's list for a kind replaces ours, and takes a prefix from any other kind.
    """
    usual = {p: name for name, kind in KINDS.items() if name not in own for p in kind.prefixes}
    return usual | {prefix.lower(): str(name) for name, listed in own.items() for prefix in listed}


def classify(commits: Iterable[Commit], prefixes: Mapping[str, str]) -> list[Change]:
    return [_change(each, prefixes) for each in commits if not _OUR_OWN.fullmatch(each.subject)]


def prepared_tag(commits: Iterable[Commit]) -> str | None:
    """Name the tag of the newest commit that prepares a release."""
    matches = filter(None, (_OUR_OWN.fullmatch(each.subject) for each in commits))
    return next(reversed([match[2] for match in matches if match[1] == PREPARE]), None)


def _change(commit: Commit, prefixes: Mapping[str, str]) -> Change:
    own = _entry(commit.subject, commit.body, prefixes)
    has_prefix = bool(_SUBSYSTEM.fullmatch(commit.subject)) or own.has_known_prefix
    lines = _LISTED_BY_GIT.findall(commit.body)
    # Under a subject with a prefix of its own, a list is more likely to be prose.
    if not has_prefix or re.search(r"\([#!]\d+\)$", commit.subject):
        lines += _LISTED_BY_GITHUB.findall(commit.body)
    listed = (_entry(line, "", prefixes) for line in lines)
    squashed = [entry for entry in listed if entry.has_known_prefix and not commit.is_merge]
    says_more = has_prefix or own.kind == "breaking" or not squashed
    return Change(commit, (own, *squashed) if says_more else tuple(squashed))


def _entry(subject: str, body: str, prefixes: Mapping[str, str]) -> Entry:
    match = _SUBJECT.fullmatch(subject)
    kind = prefixes.get(match[1].lower()) if match else None
    text = subject.strip()
    if match and kind:
        text = f"{match[2]}: {match[4]}" if match[2] else match[4]
    breaks = (match and match[3]) or _BREAKING.search(f"{subject}\n{body}")
    return Entry("breaking" if breaks else kind or "fix", text, subject, bool(kind))


def level_of(changes: Iterable[Change]) -> str | None:
    return max((change.level for change in changes), key=LEVELS.index, default=None)


def complaints(change: Change, settings: ReleaseConfig) -> Iterator[str]:
    commit = change.commit
    prefixes = prefix_table(settings.prefixes)
    needs_prefix = settings.subjects != "any" and not commit.subject.startswith('Revert "')
    if commit.is_merge:
        return
    if commit.subject.startswith(("fixup!", "squash!", "amend!")):
        yield "it is meant to be squashed"
    elif needs_prefix and not any(entry.has_known_prefix for entry in change.entries):
        word = _SUBJECT.fullmatch(commit.subject)
        yield f"it has no known prefix. {suggest(word[1] if word else '', prefixes, 'Prefixes')}"
    elif not change.entries[0].text.strip():
        yield "it says nothing after its prefix"
    trailer = rf"^Signed-off-by:.*<{re.escape(commit.email)}>"
    if settings.signoff and not re.search(trailer, commit.body, re.MULTILINE | re.IGNORECASE):
        yield f"it has no Signed-off-by from its author, {commit.email}"
