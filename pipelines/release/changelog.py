"""A release's notes: written from its commits, or taken from a file that people write."""

import re
from collections.abc import Sequence

from packaging.version import Version

from pipelines.release.commits import COMMIT_KINDS, ClassifiedCommit, NoteEntry
from pipelines.support.text import printable

# Matches a whole `code span`, or else one character that Markdown would read as markup.
_CODE_OR_MARKUP = re.compile(r"(?<!`)(?P<code>`[^`]+`)(?!`)|(?P<markup>[\\`*\[\]<>&|~]|\b_|_\b)")
# Matches the start of a text that would become a heading or a list, such as "# ", "- " or "1. ".
_BLOCK_MARKER = re.compile(r"^(?P<number>\d*)(?P<marker>[#+.)-])(?=[\s#-]|$)")
_HEADING = re.compile(r"^(?P<hashes>#{1,6}) .*$", re.MULTILINE)
# Matches the start of a release's heading, such as "## v1.2" or "# Version 1.2".
_RELEASE_HEADING = re.compile(rb"^#{1,2} [^\d\n]{0,40}\d+\.\d", re.MULTILINE)
_NOT_SUBSYSTEMS = ("", "feat", "feature", "fix", "change")


def notes_from_commits(changes: Sequence[ClassifiedCommit], *, by_subsystem: bool = False) -> str:
    """Write release notes in Markdown, with a section for each kind of commit.

    With `by_subsystem`, a commit that names a subsystem goes in a section for that subsystem,
    unless it is a breaking change.
    """
    entries: list[NoteEntry] = []
    for change in changes:
        if not change.commit.is_merge:
            entries += change.entries
    if by_subsystem:
        entries.sort(key=lambda entry: entry.split_subsystem().subsystem)

    bullets_by_heading: dict[str, list[str]] = {spec.heading: [] for spec in COMMIT_KINDS.values()}
    for entry in entries:
        split = entry.split_subsystem()
        if by_subsystem and entry.kind != "breaking" and split.subsystem not in _NOT_SUBSYSTEMS:
            heading = _escape_markdown(split.subsystem)
            text = split.text
        else:
            heading = COMMIT_KINDS[entry.kind].heading
            text = entry.text
        bullets_by_heading.setdefault(heading, []).append(f" * {_escape_markdown(text)}")

    sections = []
    for heading, bullets in bullets_by_heading.items():
        if bullets:
            unique_bullets = dict.fromkeys(bullets)
            sections.append("\n".join([f"### {heading}", "", *unique_bullets]))
    return "\n\n".join(sections) or "No changes."


def _escape_markdown(text: str) -> str:
    """Escape a commit's text so that it shows as it was written. Code spans stay code."""

    def escape(match: re.Match[str]) -> str:
        return match["code"] or f"\\{match['markup']}"

    escaped = _CODE_OR_MARKUP.sub(escape, printable(text).strip())
    return _BLOCK_MARKER.sub(r"\g<number>\\\g<marker>", escaped)


def with_section(changelog: bytes, heading: str, notes: str) -> bytes:
    """Add a section above the newest release, or else at the end, in the file's line endings."""
    newline = b"\r\n" if b"\r\n" in changelog else b"\n"
    section = f"## {heading}\n\n{notes}\n".encode(errors="replace").replace(b"\n", newline)

    newest_release = _RELEASE_HEADING.search(changelog)
    if newest_release:
        position = newest_release.start()
        return changelog[:position] + section + newline + changelog[position:]

    preamble = changelog or b"# Changelog"
    if not preamble.endswith(b"\n"):
        preamble += newline
    return preamble + newline + section


def without_section(changelog: bytes, tag: str) -> bytes:
    """Remove the section that was added for a tag."""
    # From a heading such as "## v1.2.0 (2026-01-31)" up to the next of level 1 or 2, or the end.
    section = rb"^## %b \(.*?(?=^##? |\Z)" % re.escape(tag.encode())
    return re.sub(section, b"", changelog, count=1, flags=re.MULTILINE | re.DOTALL)


def section_of(text: str, version: Version) -> str | None:
    """Return the text under this version's heading, or None if there is none.

    A pre-release that has no heading takes the section of its final release.
    """
    text = text.replace("\r\n", "\n")
    spellings = [str(version)]
    if version.is_prerelease:
        spellings.append(version.base_version)

    for spelling in spellings:
        # Finds 1.1.1 in "v1.1.1 (2026-01)", but not in "11.1.1", "1.1.10" or "1.1.1.post0".
        whole_version = re.compile(rf"(?<![\d.]){re.escape(spelling)}(?!\.?\w)")
        for heading in _HEADING.finditer(text):
            if whole_version.search(heading[0]):
                return _text_under(heading, text).strip("\n") or None
    return None


def _text_under(heading: re.Match[str], text: str) -> str:
    """Return the text from a heading up to the next heading that is not a subheading of it."""
    for later in _HEADING.finditer(text, heading.end()):
        if len(later["hashes"]) <= len(heading["hashes"]):
            return text[heading.end() : later.start()]
    return text[heading.end() :]
