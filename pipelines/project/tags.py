"""Tags as versions, and which release a commit follows."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from packaging.version import Version

from pipelines.git import GitError, Repository

Series = tuple[int, int]
"""The X and Y that the releases X.Y.Z of one maintenance branch share."""

# The "{{ version }}" of a template such as "v{{ version }}".
_PLACEHOLDER = re.compile(r"\{\{\s*version\s*\}\}")
# 1.2, 1.2.3rc1, 1.2.3-beta.2 or 1.2.3.post1.
_VERSION = r"(\d+(?:\.\d+)+(?:[-.]?(?:a|b|rc|alpha|beta|pre)\.?\d*)?(?:\.post\d+)?)"
# The "-1" of v2.27.3-1.
_PACKAGE_REVISION = r"(?:-\d+)?"
# v1.2.x, release/1.2 or stable-1.2.
_MAINTENANCE_BRANCH = re.compile(r"(?:^|[/_-])v?(\d+)\.(\d+)(?:\.x)?$")
_TRUNKS = ("main", "master", "origin/HEAD", "origin/main", "origin/master")


def tag_for(version: Version, templates: Sequence[str]) -> str:
    """Name the tag of a new release, which follows the first template."""
    return _PLACEHOLDER.sub(str(version), templates[0])


def read_tag(tag: str, templates: Sequence[str]) -> Version | None:
    """Read a tag's version, or return None if the tag fits none of the templates.

    A trailing -1 is a package's revision, as in NCCL's tags, and no part of the version.
    """
    for template in templates:
        before, after = (_glob_as_regex(part) for part in _PLACEHOLDER.split(template))
        match = re.fullmatch(f"{before}{_VERSION}{after}{_PACKAGE_REVISION}", tag, re.ASCII)
        if match:
            return Version(match[1])
    return None


def _glob_as_regex(glob: str) -> str:
    return re.escape(glob).replace(r"\*", ".*")


def read_tags(tags: Iterable[str], templates: Sequence[str]) -> dict[str, Version]:
    """Map each tag that fits a template to its version."""
    versions = {}
    for tag in tags:
        version = read_tag(tag, templates)
        if version:
            versions[tag] = version
    return versions


def series_of(branch: str) -> Series | None:
    """Return the X.Y that a maintenance branch is named for, or None for any other branch."""
    match = _MAINTENANCE_BRANCH.search(branch)
    if not match:
        return None
    return int(match[1]), int(match[2])


class Tags:
    """A repository's releases, as one commit sees them.

    `everywhere` maps every release's tag to its version. `reachable` has only the releases in the
    commit's history.
    """

    def __init__(self, repository: Repository, templates: Sequence[str], commit: str) -> None:
        self._repository = repository
        self._templates = templates
        self._commit = commit
        self.everywhere = read_tags(repository.tags(), templates)
        self.reachable = read_tags(repository.tags_reached_from(commit), templates)

    def last_release(self, series: Series | None, below: Version | None = None) -> str | None:
        """Return the tag of the final release that the commit follows, lower than any `below`.

        That is the highest release in the commit's history, or a higher one that was cut on a
        branch which left that history. On the maintenance branch of a `series`, only a branch of
        an earlier series counts.
        """
        finals = {}
        for tag, version in self.everywhere.items():
            if not version.is_prerelease and (below is None or version < below):
                finals[tag] = version

        in_history = [tag for tag in self.reachable if tag in finals]
        last_in_history = max(in_history, key=lambda tag: finals[tag], default=None)
        for tag in sorted(finals, key=lambda tag: finals[tag], reverse=True):
            if last_in_history and finals[tag] <= finals[last_in_history]:
                break
            is_earlier_series = not series or finals[tag].release[:2] < series
            if is_earlier_series and self._branched_off(tag, since=last_in_history):
                return tag
        return last_in_history

    def only_at(self, remote: str) -> dict[str, Version] | None:
        """List the releases that a remote has and this clone lacks. None if it cannot be asked."""
        if self._repository.ask("remote", "get-url", "--", remote) is None:
            return {}
        quiet = {"GIT_TERMINAL_PROMPT": "0"}
        try:
            list_tags = ("ls-remote", "--tags", "--refs", "--", remote)
            listed = self._repository.contact(remote, *list_tags, env=quiet)
        except GitError:
            return None
        remote_tags = [line.partition("refs/tags/")[2] for line in listed.splitlines()]
        lacking = [tag for tag in remote_tags if tag not in self.everywhere]
        return read_tags(lacking, self._templates)

    def _branched_off(self, tag: str, since: str | None) -> bool:
        """Say whether `tag` is on a branch that left the commit's history at or after `since`."""
        fork = self._repository.ask("merge-base", f"refs/tags/{tag}", self._commit)
        # A branch that is behind the trunk does not follow the trunk's later releases.
        if not fork or tag in self._tags_on_trunks:
            return False
        return not since or self._repository.is_ancestor(f"refs/tags/{since}", fork)

    @cached_property
    def _tags_on_trunks(self) -> set[str]:
        tags: set[str] = set()
        for trunk in _TRUNKS:
            tip = self._repository.commit(trunk)
            if tip:
                tags.update(self._repository.tags_reached_from(tip))
        return tags
