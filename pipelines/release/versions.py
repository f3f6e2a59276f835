"""Chooses the next version, from the tags, the commits and the flags."""

from collections.abc import Sequence
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from pipelines.errors import InputError
from pipelines.project.tags import Series, series_of
from pipelines.release.commits import LEVELS
from pipelines.support.debug import ignoring

FIRST_VERSION = Version("0.1.0")
PRE_RELEASES = ("a", "b", "rc")


def bumped(previous: Version, level: str) -> Version:
    """Return the version that follows `previous` at one of `LEVELS`."""
    major = previous.major
    minor = previous.minor
    micro = previous.micro
    post = 0 if previous.post is None else previous.post + 1
    by_level = {
        "major": f"{major + 1}.0.0",
        "minor": f"{major}.{minor + 1}.0",
        "patch": f"{major}.{minor}.{micro + 1}",
        "post": f"{previous.base_version}.post{post}",
    }
    return Version(by_level[level])


def next_dev(version: Version) -> Version:
    """Return the development version that follows a release: 1.2.4.dev0 after 1.2.3."""
    return Version(f"{bumped(version, 'patch')}.dev0")


@dataclass(frozen=True, slots=True, kw_only=True)
class VersionHistory:
    """The facts about a repository from which the next version is chosen."""

    branch: str
    reachable: Sequence[Version]
    """The versions that are tagged in the history of HEAD."""
    everywhere: Sequence[Version]
    """The versions that are tagged on any branch."""
    level: str | None
    """The level that the commits since the last final release call for; None if there are none."""
    in_version_file: Version | None = None
    floor: Version | None = None
    """The highest version that someone has written into a version file, less any dev or rc part."""
    branched: Version | None = None
    """The last release, if it was cut on a branch that left this one."""

    @property
    def last_final(self) -> Version | None:
        """The last release that this branch follows, not counting pre-releases."""
        if self.branched:
            return self.branched
        finals = [version for version in self.reachable if not version.is_prerelease]
        return max(finals, default=None)


@dataclass(frozen=True, slots=True, kw_only=True)
class VersionRequest:
    """The flags --bump, --version and --pre."""

    bump: str | None = None
    version: str | None = None
    pre: str | None = None


def choose_version(history: VersionHistory, request: VersionRequest) -> Version:
    """Return the version to release, or raise InputError if this branch cannot release it."""
    series = series_of(history.branch)
    if request.version:
        version = _parse_release_version(request.version)
        if request.bump:
            raise InputError("--version and --bump contradict each other", "Keep one.")
    else:
        version = _computed_version(history, request, series)
        version = _spelled_like(max(version, history.floor or version), history)
    if request.pre:
        version = _next_pre_release(version, request.pre, history.everywhere)

    if series and (version.major, version.minor) != series:
        major, minor = series
        cause = f"branch {history.branch} releases only {major}.{minor}.*, not {version}"
        raise InputError(cause, "Release it from another branch.")
    if version in history.everywhere:
        raise InputError(f"{version} is already tagged", "Choose another with --version.")
    _require_no_lower(version, history)
    highest = max(history.everywhere, default=version)
    if not series and not request.version and version < highest:
        raise InputError(
            f"the commits call for {version}, but {highest} is already tagged",
            "That tag is not on this branch. Name the version with --version.",
        )
    return version


def _spelled_like(version: Version, history: VersionHistory) -> Version:
    """Write X.Y.0 as X.Y if the last such release was, or with no tag, the version file is."""
    if version.is_postrelease:  # it is written as the release that it follows
        return version
    earlier = [old for old in history.everywhere if old.micro == 0 and old <= version]
    model = max(earlier, default=None if history.everywhere else history.in_version_file)
    if model and len(model.release) == 2 and version.micro == 0:
        return Version(f"{version.major}.{version.minor}")
    return Version(f"{version.major}.{version.minor}.{version.micro}")


def _require_no_lower(version: Version, history: VersionHistory) -> None:
    """Refuse a version below a release in HEAD's history, or below that of a version file."""
    released = [old for old in history.reachable if not old.is_prerelease]
    if released and version < max(released):
        fix = "Release it from a branch that starts before that."
        raise InputError(f"{version} is lower than {max(released)}, which HEAD follows", fix)
    if history.floor and Version(version.base_version) < history.floor:
        fix = "Choose a higher one, or lower the file's version in a commit of its own."
        raise InputError(f"{version} is lower than the {history.floor} of a version file", fix)


def _parse_release_version(text: str) -> Version:
    """Parse --version, which must have two or three numbers and no development or local part."""
    with ignoring(InvalidVersion, doing="parsing --version"):
        version = Version(text)
        if len(version.release) in (2, 3) and not version.is_devrelease and not version.local:
            return version
    raise InputError(f'"{text}" is not a version to release', "Write X.Y.Z or X.Y.")


def _next_pre_release(version: Version, phase: str, tagged: Sequence[Version]) -> Version:
    """Return a version's next alpha, beta or candidate: 1.3.0rc2, if 1.3.0rc1 is tagged."""
    if phase not in PRE_RELEASES:
        raise InputError(f'unknown --pre "{phase}"', "It takes a, b or rc.")
    last_number = 0
    for other in tagged:
        if other.pre and Version(other.base_version) == version:
            other_phase, number = other.pre
            if other_phase == phase:
                last_number = max(last_number, number)
    return Version(f"{version.base_version}{phase}{last_number + 1}")


def _computed_version(
    history: VersionHistory, request: VersionRequest, series: Series | None
) -> Version:
    """Return the version that --bump or the commits call for, before --pre is applied.

    `series` is the X.Y of a maintenance branch, and None on any other branch.
    """
    if request.bump and request.bump not in LEVELS:
        raise InputError(f'unknown --bump "{request.bump}"', f"It takes {', '.join(LEVELS)}.")

    last = history.last_final
    if series and (last is None or (last.major, last.minor) < series):
        major, minor = series
        return Version(f"{major}.{minor}.0")

    # A pre-release since the last final release has announced a version: 2.0.0rc1 announces 2.0.0.
    announced = []
    for version in history.reachable:
        if last is None or version > last:
            announced.append(Version(version.base_version))

    if last is None:
        return _first_version(history, request, announced)

    level = request.bump or history.level
    if level is None and not announced:
        raise InputError(
            f"nothing to release: there is no commit since {last}", "Use --bump to insist."
        )
    if series and not request.bump and level == "major":
        cause = f"a commit since {last} is marked as breaking, and this branch makes only patches"
        raise InputError(cause, "See `commits`. Revert it, or insist with --bump patch.")
    if series and not request.bump and level != "post":
        level = "patch"
    if history.branched and not request.bump:
        # Patches of the last release belong to its branch, and a version that has pre-releases on
        # another branch belongs to that one. So this branch moves past both.
        last = _highest_claimed_elsewhere(history, last)
        if level != "major" or last.is_prerelease:
            level = "minor"
    if request.pre and level in (None, "post"):
        level = "patch"
    return max([*announced, bumped(last, level or "post")])


def _first_version(
    history: VersionHistory, request: VersionRequest, announced: Sequence[Version]
) -> Version:
    """Return the version for a project that has no final release yet."""
    if request.bump:
        return bumped(Version("0.0.0"), request.bump)
    if announced:
        return max(announced)
    start = history.in_version_file or FIRST_VERSION
    return Version(f"{start.major}.{start.minor}.{start.micro}")


def _highest_claimed_elsewhere(history: VersionHistory, last: Version) -> Version:
    """Return the highest of the last release and the pre-releases of other branches."""
    claimed = []
    for version in history.everywhere:
        is_pre_release_elsewhere = version.pre and version not in history.reachable
        if version == last or is_pre_release_elsewhere:
            claimed.append(version)
    return max(claimed)
