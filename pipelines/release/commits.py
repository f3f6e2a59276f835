"""Reads commit messages: each commit's kind, the release that it calls for, and its notes."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pipelines.config.model import CommitKind, ReleaseConfig
from pipelines.git import Commit
from pipelines.support.text import suggest

LEVELS = ("post", "patch", "minor", "major")
"""The parts of a version that a release can raise, from the least to the most."""


@dataclass(frozen=True, slots=True)
class CommitKindSpec:
    """A kind of commit: its level of release, its heading in the notes, and its usual prefixes."""

    level: str
    heading: str
    prefixes: tuple[str, ...]


_HOUSEKEEPING = ("chore", "build", "ci", "perf", "refactor", "revert", "style", "test")
COMMIT_KINDS = {
    "breaking": CommitKindSpec("major", "Breaking Changes", ("breaking", "break")),
    "deprecation": CommitKindSpec("minor", "Deprecations and Removals", ("deprecation", "depr")),
    "feature": CommitKindSpec("minor", "Features", ("feature", "feat")),
    "fix": CommitKindSpec(
        "patch", "Bug Fixes and Other Changes", ("fix", "change", *_HOUSEKEEPING)
    ),
    "documentation": CommitKindSpec(
        "post", "Documentation Changes", ("documentation", "doc", "docs")
    ),
    "infra": CommitKindSpec("post", "Testing and Release Infrastructure", ("infra",)),
}

# The subjects of the two commits that a release makes start with these, and end with a tag.
PREPARE = "prepare release"
DEVELOP = "update development version to"

# Matches "prepare release v1.2.0 (#12)".
_RELEASE_SUBJECT = re.compile(rf"(?P<action>{PREPARE}|{DEVELOP}) (?P<tag>\S*\d\S*)( \(#\d+\))?")
# Matches "feat(net)!: add a rail".
_PREFIXED_SUBJECT = re.compile(
    r"\s*(?P<prefix>[\w-]+)(?:\((?P<scope>[^)]*)\))?(?P<breaking>!?)\s*:\s*(?P<text>.*)", re.DOTALL
)
# Matches "prov/efa, rdma: add a rail", and also "feat(net): add a rail".
_SUBSYSTEM_SUBJECT = re.compile(
    r"\s*(?P<prefix>[\w./+-]+(?:, ?[\w./+-]+)*)(?:\((?P<scope>[^)]*)\))?!?: +(?P<text>.*)",
    re.DOTALL,
)
_BREAKING_FOOTER = re.compile(r"^BREAKING[ -]CHANGE:", re.MULTILINE)
# Matches the "(#12)" of GitHub or the "(!12)" of GitLab, at the end of a subject.
_PULL_REQUEST_NUMBER = re.compile(r"\([#!]\d+\)$")
# In the body of a squash, GitHub lists each subject as "* fix: a leak".
_SQUASHED_BY_GITHUB = re.compile(r"^[*-] (\S.*)", re.MULTILINE)
# `git merge --squash` lists them as `git log` does: indented, after the date and an empty line.
_SQUASHED_BY_GIT = re.compile(r"^Date: .*\n\n    (\S.*)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class SubsystemText:
    """A subject such as "rdma: add a rail", split at its colon."""

    subsystem: str
    """In lower case, or empty if the subject names none."""
    text: str


@dataclass(frozen=True, slots=True)
class NoteEntry:
    """One line of a release's notes."""

    kind: str
    """A key of `COMMIT_KINDS`."""
    text: str
    """The subject without its prefix, if that is a known one."""
    subject: str
    has_known_prefix: bool

    def split_subsystem(self) -> SubsystemText:
        """Split off the part of the project that the subject names.

        That is "rdma" in both "rdma: add a rail" and "feat(rdma): add a rail".
        """
        match = _SUBSYSTEM_SUBJECT.fullmatch(self.subject)
        if not match:
            return SubsystemText("", self.text)
        if self.has_known_prefix and match["scope"]:
            return SubsystemText(match["scope"].lower(), match["text"])
        return SubsystemText(match["prefix"].lower(), match["text"])


@dataclass(frozen=True, slots=True)
class ClassifiedCommit:
    """A commit, with its lines in the notes: one, or one for each commit that was squashed."""

    commit: Commit
    entries: tuple[NoteEntry, ...]

    @property
    def level(self) -> str:
        """The highest level of release that any of the entries calls for."""
        return max((COMMIT_KINDS[entry.kind].level for entry in self.entries), key=LEVELS.index)


def prefix_table(configured: Mapping[CommitKind, Sequence[str]]) -> dict[str, str]:
    """Map each prefix of a subject to its kind of commit.

    A project's list for a kind replaces the usual one, and takes a prefix from any other kind.
    """
    table: dict[str, str] = {}
    for kind, spec in COMMIT_KINDS.items():
        if kind not in configured:
            for prefix in spec.prefixes:
                table[prefix] = kind
    for kind, prefixes in configured.items():
        for prefix in prefixes:
            table[prefix.lower()] = str(kind)
    return table


def classify(commits: Iterable[Commit], prefixes: Mapping[str, str]) -> list[ClassifiedCommit]:
    """Classify commits by a `prefix_table`, leaving out those that a release itself has made."""
    classified = []
    for commit in commits:
        if not _RELEASE_SUBJECT.fullmatch(commit.subject):
            classified.append(_classify_commit(commit, prefixes))
    return classified


def prepared_tag(commits: Sequence[Commit]) -> str | None:
    """Return the tag that the newest "prepare release" commit names. `commits` go oldest first."""
    for commit in reversed(commits):
        match = _RELEASE_SUBJECT.fullmatch(commit.subject)
        if match and match["action"] == PREPARE:
            return match["tag"]
    return None


def _classify_commit(commit: Commit, prefixes: Mapping[str, str]) -> ClassifiedCommit:
    """Make a commit's entries: for its subject, and for the commits that its body lists."""
    subject_entry = _parse_entry(commit.subject, commit.body, prefixes)
    if commit.is_merge:
        return ClassifiedCommit(commit, (subject_entry,))

    has_prefix = subject_entry.has_known_prefix or _SUBSYSTEM_SUBJECT.fullmatch(commit.subject)
    listed_subjects = _SQUASHED_BY_GIT.findall(commit.body)
    # Under a subject with a prefix of its own, a list is more likely to be prose.
    if not has_prefix or _PULL_REQUEST_NUMBER.search(commit.subject):
        listed_subjects += _SQUASHED_BY_GITHUB.findall(commit.body)
    listed = [_parse_entry(subject, "", prefixes) for subject in listed_subjects]
    squashed = [entry for entry in listed if entry.has_known_prefix]

    if squashed and not has_prefix and subject_entry.kind != "breaking":
        # A subject such as "Some work (#12)" adds nothing to the list below it.
        return ClassifiedCommit(commit, tuple(squashed))
    return ClassifiedCommit(commit, (subject_entry, *squashed))


def _parse_entry(subject: str, body: str, prefixes: Mapping[str, str]) -> NoteEntry:
    """Make the entry for one message. A subject with no known prefix counts as a fix."""
    kind = "fix"
    text = subject.strip()
    has_known_prefix = False

    match = _PREFIXED_SUBJECT.fullmatch(subject)
    if match and match["prefix"].lower() in prefixes:
        has_known_prefix = True
        kind = prefixes[match["prefix"].lower()]
        text = match["text"]
        if match["scope"]:
            text = f"{match['scope']}: {text}"

    is_marked_breaking = match and match["breaking"]
    if is_marked_breaking or _BREAKING_FOOTER.search(f"{subject}\n{body}"):
        kind = "breaking"
    return NoteEntry(kind, text, subject, has_known_prefix)


def level_of(changes: Iterable[ClassifiedCommit]) -> str | None:
    """Return the highest level of release that the commits call for, or None if there are none."""
    return max((change.level for change in changes), key=LEVELS.index, default=None)


def complaints(change: ClassifiedCommit, settings: ReleaseConfig) -> Iterator[str]:
    """Yield each way in which a commit's message breaks the project's rules. Merges are exempt."""
    commit = change.commit
    if commit.is_merge:
        return

    needs_prefix = settings.subjects != "any" and not commit.subject.startswith('Revert "')
    if commit.subject.startswith(("fixup!", "squash!", "amend!")):
        yield "it is meant to be squashed"
    elif needs_prefix and not any(entry.has_known_prefix for entry in change.entries):
        match = _PREFIXED_SUBJECT.fullmatch(commit.subject)
        unknown_prefix = match["prefix"] if match else ""
        suggestion = suggest(unknown_prefix, prefix_table(settings.prefixes), "Prefixes")
        yield f"it has no known prefix. {suggestion}"
    elif not change.entries[0].text.strip():
        yield "it says nothing after its prefix"

    trailer = rf"^Signed-off-by:.*<{re.escape(commit.email)}>"
    if settings.signoff and not re.search(trailer, commit.body, re.MULTILINE | re.IGNORECASE):
        yield f"it has no Signed-off-by from its author, {commit.email}"
