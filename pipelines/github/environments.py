"""Checks that a GitHub environment really makes a job wait for approval."""

import os
from collections.abc import Callable, Iterable
from http import HTTPStatus
from urllib.parse import quote

from pipelines.errors import InputError

_FIX = "In the repository's Settings, under Environments, give it required reviewers."


def require_reviewers(environments: Iterable[str], warn: Callable[[str], None]) -> None:
    """Raise InputError if GitHub says that an environment has no reviewers, or does not exist.

    A workflow that names an unknown environment makes one, which holds nothing back.
    """
    for name in sorted(set(environments)):
        if not os.environ.get("GITHUB_TOKEN"):
            warn(f'warning: with no GITHUB_TOKEN, the environment "{name}" is not checked')
            continue
        from pipelines.github.rest import Api, GitHubError  # few plans need requests

        try:
            found = Api.from_environment().call("GET", f"/environments/{quote(name, safe='')}")
        except GitHubError as error:
            if error.code == HTTPStatus.NOT_FOUND:
                raise InputError(f'GitHub has no environment "{name}"', _FIX) from None
            warn(f'warning: the environment "{name}" is not checked: {error.cause}')
            continue
        rules = found.get("protection_rules") or ()
        if not any(
            rule["type"] == "required_reviewers" and rule.get("reviewers") for rule in rules
        ):
            raise InputError(
                f'the environment "{name}" has no reviewers, so nothing would wait', _FIX
            )
