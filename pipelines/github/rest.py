"""GitHub's REST API, with its pagination and rate limits."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import requests

from pipelines.errors import InputError, MachineError
from pipelines.support.debug import logged_call, logger
from pipelines.support.text import duration

_TRIES = 5
_LONGEST_WAIT = 600


class GitHubError(MachineError):
    """A request that GitHub refused or did not answer."""

    def __init__(self, cause: str, code: int | None = None) -> None:
        super().__init__(cause)
        self.code = code


class Api:
    """The REST API of one repository."""

    def __init__(
        self, url: str, repository: str, token: str, sleep: Callable[[float], None] = time.sleep
    ) -> None:
        self._base = f"{url.rstrip('/')}/repos/{repository}"
        self.sleep = sleep
        self._headers = {
            "Authorization": f"Bearer {token}",
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": "2022-11-28",
        }

    @classmethod
    def from_environment(cls) -> "Api":
        names = ("GITHUB_API_URL", "GITHUB_REPOSITORY", "GITHUB_TOKEN")
        if missing := [name for name in names if not os.environ.get(name)]:
            raise InputError(f"{', '.join(missing)} must be set", "A workflow sets them.")
        url, repository, token = (os.environ[name] for name in names)
        return cls(url, repository, token)

    def call(self, method: str, path: str, file: Path | None = None, **options: Any) -> Any:
        response = self._send(method, path, file, **options)
        return response.json() if response.content else None

    def pages(self, path: str, **query: str) -> Iterator[Any]:
        response = self._send("GET", path, None, params={**query, "per_page": "100"})
        yield from response.json()
        while following := response.links.get("next"):
            response = self._send("GET", following["url"], None)
            yield from response.json()

    def _send(self, method: str, path: str, file: Path | None, **options: Any) -> requests.Response:
        """Send a request, and try again where that is safe.

        A POST that may have taken effect is not repeated: only its caller can tell.
        """
        url = path if "://" in path else self._base + path
        headers = self._headers | ({"Content-Type": "application/octet-stream"} if file else {})
        for number in range(_TRIES):
            try:
                with (
                    logged_call("GitHub", f"{method} {url}"),
                    file.open("rb") if file else contextlib.nullcontext() as data,
                ):
                    response = requests.request(
                        method, url, headers=headers, data=data, timeout=120, **options
                    )
            except requests.RequestException as error:
                failure = GitHubError(f"cannot reach GitHub: {error}")
                wait = None
            else:
                if response.ok:
                    return response
                said = f"GitHub answered {response.status_code}: {response.text[:300]}"
                failure = GitHubError(said, response.status_code)
                wait = _pause(response, number)
            if wait is None and method != "POST" and (failure.code or 500) >= 500:
                wait = 2**number
            if wait is None or wait > _LONGEST_WAIT or number == _TRIES - 1:
                break
            logger.info("Waiting for %s before GitHub is asked again: %s", duration(wait), failure)
            self.sleep(wait)
        raise failure


def _pause(response: requests.Response, tries: int) -> float | None:
    """Return how long a rate limit asks us to wait, or None if this is no rate limit."""
    headers = response.headers
    if response.status_code not in (403, 429):
        return None
    if headers.get("retry-after", "").isdecimal():
        return float(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0":
        return max(0, float(headers.get("x-ratelimit-reset", 0)) - time.time()) + 1
    limited = response.status_code == 429 or "rate limit" in response.text.lower()
    return 60.0 * 2**tries if limited else None
