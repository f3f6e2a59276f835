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
_LONGEST_WAIT_SECONDS = 600
_TIMEOUT_SECONDS = 120
_LONGEST_QUOTED_ANSWER = 300


class GitHubError(MachineError):
    """A request that GitHub refused or did not answer."""

    def __init__(self, cause: str, code: int | None = None) -> None:
        super().__init__(cause)
        self.code = code
        """The HTTP status, or None if there was no answer."""

    @property
    def is_transient(self) -> bool:
        """Whether the network or GitHub was at fault, so that another try may work."""
        return not self.code or self.code >= 500


class Api:
    """The REST API of one repository."""

    def __init__(
        self, url: str, repository: str, token: str, sleep: Callable[[float], None] = time.sleep
    ) -> None:
        self._base_url = f"{url.rstrip('/')}/repos/{repository}"
        self.sleep = sleep
        self._headers = {
            "Authorization": f"Bearer {token}",
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": "2022-11-28",
        }

    @classmethod
    def from_environment(cls) -> "Api":
        """Use the repository and the token that a workflow sets in the environment."""
        names = ("GITHUB_API_URL", "GITHUB_REPOSITORY", "GITHUB_TOKEN")
        missing = [name for name in names if not os.environ.get(name)]
        if missing:
            raise InputError(f"{', '.join(missing)} must be set", "A workflow sets them.")
        url, repository, token = (os.environ[name] for name in names)
        return cls(url, repository, token)

    def call(self, method: str, path: str, file: Path | None = None, **options: Any) -> Any:
        """Send a request, and return the answer's JSON, or None if the answer is empty.

        `path` is below the repository's URL, or is a whole URL. `file` is sent as the body, and
        `options` are those of `requests.request`.
        """
        response = self._send(method, path, file, **options)
        return response.json() if response.content else None

    def pages(self, path: str, **query: str) -> Iterator[Any]:
        """Yield the items of a list, fetching each page when it is reached."""
        response = self._send("GET", path, None, params={**query, "per_page": "100"})
        yield from response.json()
        while "next" in response.links:
            response = self._send("GET", response.links["next"]["url"], None)
            yield from response.json()

    def _send(self, method: str, path: str, file: Path | None, **options: Any) -> requests.Response:
        """Send a request, and try again where that is safe.

        A POST that may have taken effect is not repeated: only its caller can tell.
        """
        url = path if "://" in path else self._base_url + path
        for attempt in range(_TRIES):
            try:
                response = self._send_once(method, url, file, **options)
            except requests.RequestException as error:
                failure = GitHubError(f"cannot reach GitHub: {error}")
                wait = None
            else:
                if response.ok:
                    return response
                answer = response.text[:_LONGEST_QUOTED_ANSWER]
                cause = f"GitHub answered {response.status_code}: {answer}"
                failure = GitHubError(cause, response.status_code)
                wait = _rate_limit_wait(response, attempt)

            if wait is None and method != "POST" and failure.is_transient:
                wait = 2**attempt
            if wait is None or wait > _LONGEST_WAIT_SECONDS or attempt == _TRIES - 1:
                break
            logger.info("Waiting for %s before GitHub is asked again: %s", duration(wait), failure)
            self.sleep(wait)
        raise failure

    def _send_once(
        self, method: str, url: str, file: Path | None, **options: Any
    ) -> requests.Response:
        headers = dict(self._headers)
        body = None
        with logged_call("GitHub", f"{method} {url}"), contextlib.ExitStack() as stack:
            if file:
                headers["Content-Type"] = "application/octet-stream"
                body = stack.enter_context(file.open("rb"))
            return requests.request(
                method, url, headers=headers, data=body, timeout=_TIMEOUT_SECONDS, **options
            )


def _rate_limit_wait(response: requests.Response, attempt: int) -> float | None:
    """Return the seconds that a rate limit asks us to wait, or None if this is no rate limit."""
    headers = response.headers
    if response.status_code not in (403, 429):
        return None
    if headers.get("retry-after", "").isdecimal():
        return float(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0":
        reset_time = float(headers.get("x-ratelimit-reset", 0))
        return max(0, reset_time - time.time()) + 1
    if response.status_code == 429 or "rate limit" in response.text.lower():
        return 60.0 * 2.0**attempt
    return None
