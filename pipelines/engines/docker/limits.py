"""The resource limits of containers. An engine that is rootless or confined cannot grant all."""

import contextlib
import time
from pathlib import Path

from docker.types import Ulimit

from pipelines.support.debug import ignoring

_MODEST = {"nofile": 4096, "nproc": 4096}  # Podman may not be able to grant its own defaults
_UNLIMITED_MEMLOCK = {"memlock": -1}
# Best first. A choice is known by its index here, also in the records of refusals.
_CHOICES = [_UNLIMITED_MEMLOCK, _UNLIMITED_MEMLOCK | _MODEST, {}, _MODEST]
_REMEMBERED_SECONDS = 24 * 3600


class Limits:
    """The best limits that an engine grants. A refusal costs a container, so it is remembered."""

    def __init__(self, records: Path) -> None:
        self._folder = records / "refused-limits"

    def choices(self) -> list[int]:
        """List the choices that are worth a try, best first. The last is never given up on."""
        last = len(_CHOICES) - 1
        not_refused = [choice for choice in range(last) if not self._was_refused(choice)]
        return [*not_refused, last]

    def ulimits(self, choice: int) -> list[Ulimit]:
        """Return a choice's limits as the SDK takes them. Core dumps are always off."""
        values = {"core": 0} | _CHOICES[choice]
        return [Ulimit(name=name, soft=value, hard=value) for name, value in values.items()]

    def note_refusal(self, choice: int) -> None:
        """Remember for a day that the engine refused a choice."""
        with ignoring(OSError, doing="noting that the engine refused some limits"):
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / str(choice)).touch()

    def _was_refused(self, choice: int) -> bool:
        with contextlib.suppress(OSError):
            refused_at = (self._folder / str(choice)).stat().st_mtime
            return time.time() - refused_at < _REMEMBERED_SECONDS
        return False
