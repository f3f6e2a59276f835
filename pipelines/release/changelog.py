"""A release's notes: written from its commits, or taken from a file that people write."""

import re
from collections.abc import Sequence

from packaging.version import Version

from pipelines.release.commits import KINDS, Change
from pipelines.support.text import printable

_CODE_OR_MARKUP = re.compile(r"(?<!`)(`[^`]+`)(?!`)|([\\`*\[\]<>&|~]|\b_|_\b)")
_NO_SUBSYSTEM = ("feat", "feature", "fix", "change")
_HEADING = re.compile(r"^(#{1,6}) .*$", re.MULTILINE)


def notes_from_commits(changes: Sequence[Change], *, by_subsystem: bool = False) -> str:
    sections: dict[str, dict[str, None]] = {kind.heading: {} for kind in KINDS.values()}
    entries = [entry for each in changes if not each.commit.is_merge for entry in each.entries]
    for entry in sorted(entries, key=lambda each: each.subsystem[0] if by_subsystem else ""):
        heading = KINDS[entry.kind].heading
        text = entry.text
        name, rest = entry.subsystem
        if by_subsystem and entry.kind != "breaking" and name not in ("", *_NO_SUBSYSTEM):
            heading = _as_text(name)
            text = rest
        sections.setdefault(heading, {})[f" * {_as_text(text)}"] = None
    written = (
        "\n".join([f"### {title}", "", *lines]) for title, lines in sections.items() if lines
    )
    return "\n\n".join(written) or "No changes."


def _as_text(subject: str) -> str:
    text = _CODE_OR_MARKUP.sub(lambda m: m[1] or f"\\{m[2]}", printable(subject).strip())
    return re.sub(r"^(\d*)([#+.)-])(?=[\s#-]|$)", r"\1\\\2", text)


def with_section(changelog: bytes, heading: str, notes: str) -> bytes:
    """Add a section above the newest release and below any title, in the file's line ends."""
    ending = b"\r\n" if b"\r\n" in changelog else b"\n"
    section = f"## {heading}\n\n{notes}\n".encode(errors="replace").replace(b"\n", ending)
    if newest := re.search(rb"^#{1,2} [^\d\n]{0,40}\d+\.\d", changelog, re.MULTILINE):
        return changelog[: newest.start()] + section + ending + changelog[newest.start() :]
    start = changelog or b"# Changelog" + ending
    if not start.endswith(b"\n"):
        start += ending
    return start + ending + section


def without_section(changelog: bytes, tag: str) -> bytes:
    section = rb"(?ms)^## %b \(.*?(?=^##? |\Z)" % re.escape(tag.encode())
    return re.sub(section, b"", changelog, count=1)


def section_of(text: str, version: Version) -> str | None:
    """Return the text under this version's heading. For a candidate, its final's will do."""
    text = text.replace("\r\n", "\n")
    headings = list(_HEADING.finditer(text))
    for name in (str(version), version.base_version) if version.is_prerelease else (str(version),):
        named = re.compile(rf"(?<![\d.]){re.escape(name)}(?!\.?\w)")
        if own := next((heading for heading in headings if named.search(heading[0])), None):
            later = (h.start() for h in headings if h.start() > own.start() and h[1] <= own[1])
            return text[own.end() : next(later, None)].strip("\n") or None
    return None
