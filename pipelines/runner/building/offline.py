"""Tries a build with no network, on an engine that could only lend it the host's.

The host's counters tell of every program on the machine, so they prove nothing about a build. A
build that gets through without trying to reach anything, though, needs no network.
"""

import contextlib
from collections.abc import Iterator

from pipelines.engines.base import Workspace
from pipelines.errors import PipelinesError, Stopped
from pipelines.runner.sites.cell.traffic import PRINT_COUNTERS, read_traffic
from pipelines.support.debug import ignoring
from pipelines.support.stop import Stop
from pipelines.support.threads import in_background

_SECONDS_BETWEEN_LOOKS = 10
_REFUSED = "the build needs the network"


class NeedsNetwork(Exception):
    """A build that had no network has tried to use it."""


@contextlib.contextmanager
def until_refused(workspace: Workspace, stop: Stop) -> Iterator[Stop]:
    """Give a Stop for an offline build, and raise NeedsNetwork soon after a connection fails.

    The build's report tells that too, but a tool that downloads may try for minutes first.
    """
    with stop.limited(None) as build_stop, stop.limited(None) as watch_stop:

        def watch() -> None:
            with ignoring(PipelinesError, doing="watching an offline build"):
                _wait_for_refusal(workspace, watch_stop)
                build_stop.request(_REFUSED)

        in_background(watch)
        try:
            yield build_stop
        except Stopped:
            if build_stop.reason == _REFUSED and not stop.requested:
                raise NeedsNetwork from None
            raise
        finally:
            watch_stop.request("the build has ended")


def _wait_for_refusal(workspace: Workspace, stop: Stop) -> None:
    while True:
        stop.sleep(_SECONDS_BETWEEN_LOOKS)
        printed = bytearray()
        workspace.run(["bash", "-c", PRINT_COUNTERS], printed.extend, stop)
        if read_traffic(printed.decode(errors="replace")).was_refused:
            return
