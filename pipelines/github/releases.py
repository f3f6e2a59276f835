"""A GitHub release: a draft first, then its files, and only then published."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from pipelines.errors import MachineError
from pipelines.github.rest import Api, GitHubError
from pipelines.support.debug import logger

_LONGEST_NOTES = 125_000
_UPLOAD_TRIES = 4


def publish_release(
    api: Api,
    tag: str,
    notes: str,
    files: Mapping[Path, str],
    say: Callable[[str], None],
    *,
    prerelease: bool,
    supersedes: Callable[[str], bool],
    publish: bool,
) -> str:
    """Make a release of `files`, each given with its SHA-256, and return a message with its URL.

    Whatever an earlier try left is completed. Without `publish` the release stays a draft. It is
    marked as the latest only if it `supersedes` the tag of each published, final release.
    """
    # Asking by tag would not find a draft.
    releases = list(api.pages("/releases"))
    release = _find_by(releases, "tag_name", tag)
    final_tags = [other["tag_name"] for other in releases if _is_final(other)]
    is_latest = not prerelease and all(map(supersedes, final_tags))
    if release is None:
        release = _create_draft(api, tag, notes, prerelease=prerelease, is_latest=is_latest)

    for path, checksum in files.items():
        outcome = _upload(api, release, path, checksum)
        say(f"{path.name}: {outcome}")

    if publish and release["draft"]:
        change = {"draft": False, "make_latest": str(is_latest).lower()}
        release = api.call("PATCH", f"/releases/{release['id']}", json=change)
    state = "a draft" if release["draft"] else "published"
    return f"{tag} is {state}: {release['html_url']}"


def _find_by(records: Iterable[dict[str, Any]], key: str, value: str) -> dict[str, Any] | None:
    """Return the first of GitHub's records that has this value under `key`, or None."""
    for record in records:
        if record[key] == value:
            return record
    return None


def _is_final(release: dict[str, Any]) -> bool:
    return not release["draft"] and not release.get("prerelease")


def _create_draft(
    api: Api, tag: str, notes: str, *, prerelease: bool, is_latest: bool
) -> dict[str, Any]:
    """Create a draft release of a tag that exists, and return GitHub's record of the draft."""
    # This fails if the tag is missing. GitHub would otherwise make it on the default branch.
    api.call("GET", f"/git/ref/tags/{tag}")
    request = {
        "tag_name": tag,
        "draft": True,
        "name": tag,
        "body": notes[:_LONGEST_NOTES],
        "prerelease": prerelease,
    }
    if not is_latest:
        request["make_latest"] = "false"
    draft: dict[str, Any] = api.call("POST", "/releases", json=request)
    return draft


def create_tag(api: Api, tag: str, commit: str, notes: str) -> None:
    """Make an annotated tag, unless an earlier try has. No tag is ever moved."""
    try:
        target = api.call("GET", f"/git/ref/tags/{tag}")["object"]
    except GitHubError as error:
        if error.code != 404:
            raise
        details = {"tag": tag, "message": f"{tag}\n\n{notes}\n", "object": commit, "type": "commit"}
        tag_object = api.call("POST", "/git/tags", json=details)
        api.call("POST", "/git/refs", json={"ref": f"refs/tags/{tag}", "sha": tag_object["sha"]})
        return
    if target["type"] == "tag":  # An annotated tag, which points at the commit in turn.
        target = api.call("GET", f"/git/tags/{target['sha']}")["object"]
    if target["sha"] != commit:
        raise MachineError(f"{tag} is already on another commit", "Release another version.")


def _upload(api: Api, release: dict[str, Any], path: Path, checksum: str) -> str:
    """Upload a file unless the release has it already, and return the words that say which."""
    for attempt in range(_UPLOAD_TRIES):
        # An upload that failed may have left an asset, whole or broken, so look each time.
        existing = _find_by(api.pages(f"/releases/{release['id']}/assets"), "name", path.name)
        if existing:
            is_complete = existing["state"] == "uploaded"
            if is_complete and existing.get("digest") == f"sha256:{checksum}":
                return "already there"
            if is_complete and not release["draft"]:
                cause = f"{release['tag_name']} is published with another {path.name}"
                raise MachineError(cause, "People may have it already, so cut a new release.")
            api.call("DELETE", f"/releases/assets/{existing['id']}")

        url, _, _ = release["upload_url"].partition("{")  # It ends in "{?name,label}".
        try:
            api.call("POST", url, file=path, params={"name": path.name})
        except GitHubError as error:
            if not error.is_transient or attempt == _UPLOAD_TRIES - 1:
                raise
            logger.debug("the upload of %s will be tried again: %s", path.name, error)
            api.sleep(2**attempt)
        else:
            break
    return "uploaded"
