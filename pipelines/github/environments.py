"""Checks that a GitHub environment really makes a job wait for approval."""

import os
from collections.abc import Callable, Iterable
from http import HTTPStatus
from urllib.parse import quote

from pipelines.errors import InputError, MachineError

_FIX = "In the repository's Settings, under Environments, give it required reviewers."
_PERMISSION_FIX = "Run the job again. Its token needs the permission `actions: read`."


def require_reviewers(environments: Iterable[str], warn: Callable[[str], None]) -> None:
    """Fail unless GitHub says that each environment exists and has reviewers.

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
            cause = f'cannot learn whether the environment "{name}" has reviewers: {error.cause}'
            raise MachineError(cause, _PERMISSION_FIX) from None
        rules = found.get("protection_rules") or ()
        if not any(
            rule["type"] == "required_reviewers" and rule.get("reviewers") for rule in rules
        ):
            raise InputError(
                f'the environment "{name}" has no reviewers, so nothing would wait', _FIX
            )
