"""The actions that our workflows use: GitHub's own and PyPI's, each pinned to a commit."""

import re
from collections.abc import Mapping

from pipelines.config.model import GitHub
from pipelines.config.problems import Problems
from pipelines.support.text import suggest

PINS = {
    "actions/attest": "1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2",
    "actions/cache": "55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0",
    "actions/checkout": "3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1",
    "actions/download-artifact": "3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1",
    "actions/setup-python": "5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0",
    "actions/upload-artifact": "043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1",
    "pypa/gh-action-pypi-publish": "dc37677b2e1c63e2034f94d8a5b11f265b73ba33 # v1.14.2",
}
# An Enterprise Server lacks the service that later versions use.
_ENTERPRISE_SERVER_PINS = {
    "actions/download-artifact": "ad191675b41f6a5b46da9a048cb6893812da158b # v3.1.0-node20",
    "actions/upload-artifact": "c24449f33cd45d4826c6702db7e49f7cdb9b551d # v3.2.1-node20",
}
# Matches a value of github.pins: 40 hex digits, perhaps followed by " v7.0.1" or " # v7.0.1".
_CONFIGURED_PIN = re.compile(r"(?P<commit>[0-9a-f]{40})(?:[ #]+(?P<tag>[\w.-]+))?", re.ASCII)
# Matches what follows the "@" in a workflow: 40 hex digits, perhaps followed by " # v7.0.1".
_RENDERED_PIN = r"[0-9a-f]{40}(?: +#.*)?"


def check_pins(configured: Mapping[str, str], problems: Problems) -> None:
    """Add a problem for each entry of `github.pins` that is for no action of ours, or no commit."""
    for action, pin in configured.items():
        if action not in PINS:
            problems.add(action, f'the workflows do not use "{action}"', suggest(action, PINS))
        elif not _CONFIGURED_PIN.fullmatch(pin):
            fix = 'Give the full commit, and its tag if you like: "<40 hex digits> v7.0.1".'
            problems.add(pin, f'"{pin}" is not a commit; a tag can be moved', fix)


def pinned_action(action: str, github: GitHub, existing_workflow: str) -> str:
    """Write what follows `uses:`, such as "actions/cache/save@<commit> # v6.1.0".

    The pin is that of matrix.yaml, else that in the text of `existing_workflow`, else ours.
    """
    repository = "/".join(action.split("/")[:2])  # "actions/cache" for "actions/cache/save"
    configured = _CONFIGURED_PIN.fullmatch(github.pins.get(repository, ""))
    if configured:
        comment = f" # {configured['tag']}" if configured["tag"] else ""
        return f"{action}@{configured['commit']}{comment}"

    our_pin = PINS[repository]
    if github.enterprise_server:
        our_pin = _ENTERPRISE_SERVER_PINS.get(repository, our_pin)

    existing = re.search(rf"uses: {action}@({_RENDERED_PIN})$", existing_workflow, re.MULTILINE)
    if not existing:
        return f"{action}@{our_pin}"
    existing_pin = existing[1]
    # When `enterprise-server` has been switched, the old pin is for the other kind of server.
    if repository in _ENTERPRISE_SERVER_PINS and _is_v3(existing_pin) != _is_v3(our_pin):
        return f"{action}@{our_pin}"
    return f"{action}@{existing_pin}"


def _is_v3(pin: str) -> bool:
    return "# v3" in pin
