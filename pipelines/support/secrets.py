"""The one rule on secrets: which values are secret, who gets them, and how they are hidden.

A secret is a variable that matrix.yaml names under `secrets` or `setup-secrets`. The login in a
URL is hidden too. Both belong to the whole process, as its environment and its output do, so
reading a matrix.yaml declares them here, once.
"""

import os
import re
from collections.abc import Iterable

MASK = "***"

# The "me:word" of any://me:word@host, and the "token" of https://token@host.
_LOGIN = re.compile(r"(?<=://)[^/\s:@]*:[^/\s]*(?=@)|(?:(?<=http://)|(?<=https://))[^/\s]+(?=@)")

_names: frozenset[str] = frozenset(["PIPELINES_REGISTRY_TOKEN", "PIPELINES_CHECKOUT_TOKEN"])
_logins: frozenset[str] = frozenset()


def declare_names(names: Iterable[str]) -> None:
    """Note that these variables of our environment are secrets."""
    global _names
    _names = _names.union(map(str, names))


def declare_logins_in(text: str) -> None:
    """Note the logins of the URLs in a text, such as matrix.yaml or the command line.

    Only these are hidden, so a test of a URL parser may still print its own examples.
    """
    global _logins
    if "://" in text:
        _logins = _logins.union(_LOGIN.findall(text))


def values_of(names: Iterable[str]) -> dict[str, str]:
    """Read these secrets from our environment, for the run or setup command that names them."""
    return {str(name): os.environ[name] for name in names}


def environment_without_secrets() -> dict[str, str]:
    """Return what a project's command on this machine may inherit from us."""
    return {name: value for name, value in os.environ.items() if name not in _names}


def secret_lines() -> list[str]:
    """List the lines of every secret, longest first, since a launcher may put a tag before each."""
    lines: set[str] = set()
    for name in _names:
        lines.update(line.strip() for line in os.environ.get(name, "").splitlines())
    return sorted(lines - {""}, key=len, reverse=True)


def mask(text: str) -> str:
    """Hide every secret and every declared login in a text."""
    for line in secret_lines():
        text = text.replace(line, MASK)
    return mask_logins(text)


def mask_logins(text: str) -> str:
    """Hide only the logins. Unlike a short secret, a login is never mistaken for a part of JSON."""
    for login in _logins:
        text = text.replace(f"://{login}@", f"://{MASK}@")
    return text


def without_login(url: str) -> str:
    """Take the login out of a URL. The user of ssh://git@host is no secret, and stays."""
    login = _LOGIN.search(url)
    if not login:
        return url
    return url[: login.start()] + url[login.end() + 1 :]
