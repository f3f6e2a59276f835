"""Setup commands that read secrets. They run in a container, of which only the files are kept."""

import base64
import os
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from pipelines.engines.base import Workspace
from pipelines.errors import MachineError, RunFailure
from pipelines.images.stages import Stage
from pipelines.support import secrets
from pipelines.support.log import RunLog
from pipelines.support.processes import STRICT_BASH, describe_exit
from pipelines.support.stop import Stop
from pipelines.support.text import comma_separated

_FOLDER = "/opt/pipelines-setup"
_SHORTEST_SOUGHT = 8  # a shorter text would be found by chance
_LONGEST_PIECE = 32  # half of the shortest line that encoders write
# Lists the files that have changed since /dev/shm/started, and hold a line of $sought.
_FIND_COPIES = """
printf %s "$sought" >/dev/shm/sought
find / -xdev -type f -cnewer /dev/shm/started -print0 | xargs -0 -r grep -lsF -f /dev/shm/sought
"""


def secret_values(stage: Stage) -> dict[str, str]:
    """Read a stage's secrets from the environment. Fail if one is not set."""
    missing = [name for name in stage.secrets if not os.environ.get(name)]
    if missing:
        names = comma_separated(missing)
        cause = f'the image "{stage.title}" needs the secret {names}, which is not set'
        raise MachineError(cause, "Set it, or pull the image with --registry.")
    return secrets.values_of(stage.secrets)


def run_with_secrets(workspace: Workspace, stage: Stage, log: RunLog, stop: Stop) -> None:
    """Run a stage's secret commands. Fail if one does, or if they leave a secret in a file."""
    values = secret_values(stage)
    cause = f'the image "{stage.title}" could not be built'
    workspace.run([*STRICT_BASH, f"mkdir -p {_FOLDER}; touch /dev/shm/started"], log.output, stop)
    for command in stage.secret_commands:
        script = f"cd {_FOLDER}\n{command}"
        status = workspace.run([*STRICT_BASH, script], log.output, stop, env=values)
        log.flush()
        if status:
            raise RunFailure(f"{cause}: a command {describe_exit(status)}")

    copies = _find_copies(workspace, values.values(), log, stop)
    if copies:
        where = comma_separated(secrets.mask(copies).splitlines())
        fix = "Remove it at the end of setup; an image may be shared."
        raise RunFailure(f"{cause}: setup left a secret in {where}", fix, category="configure")


def _find_copies(workspace: Workspace, values: Iterable[str], log: RunLog, stop: Stop) -> str:
    """Return the paths, one on a line, of the new files that hold one of the secret `values`."""
    sought: list[str] = []
    for value in values:
        # The longest line of a key is no header that other files have too.
        longest_line = max((line.strip() for line in value.splitlines()), key=len)
        if len(longest_line) >= _SHORTEST_SOUGHT:
            sought += _spellings(longest_line)
    if not sought:
        return ""
    paths = bytearray()
    env = {"sought": "\n".join(sought)}
    workspace.run([*STRICT_BASH, _FIND_COPIES], log.output, stop, data=paths.extend, env=env)
    return paths.decode(errors="replace")


def _spellings(secret: str) -> Iterator[str]:
    """Yield texts that show a secret: as it is, in a URL, or in base64, as in an .npmrc."""
    yield secret
    plain = os.fsencode(secret)
    for unescaped in ("", "/"):
        in_url = quote(plain, safe=unescaped)
        yield in_url
        yield re.sub("%..", lambda escape: escape[0].lower(), in_url)
    # base64 takes three bytes at a time, and a user's name of any length may come first.
    for start in range(3):
        end = len(plain) - (len(plain) - start) % 3
        yield from _pieces(base64.b64encode(plain[start:end]).decode())


def _pieces(encoded: str) -> list[str]:
    """Cut base64 so that a piece is whole wherever its lines were broken, if it is long enough."""
    length = min(len(encoded) // 2, _LONGEST_PIECE)
    if length < _SHORTEST_SOUGHT:
        return [encoded]
    starts = range(0, len(encoded) - length + 1, length)
    return [encoded[start : start + length] for start in starts]
