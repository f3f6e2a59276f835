"""Commands that Python has chosen, run in a workspace, with an outcome for each."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pipelines.engines.base import Workspace
from pipelines.errors import MachineError
from pipelines.runner.sites.cell.delivery import new_delivery
from pipelines.runner.sites.cell.protocol import BatchRequest, BatchResult, OpenedFiles, read_opened
from pipelines.support.archives import unpack
from pipelines.support.files import temporary_folder
from pipelines.support.processes import Sink, describe_exit
from pipelines.support.stop import Stop


@dataclass(frozen=True)
class BatchRunner:
    """A place that runs batches of commands."""

    workspace: Workspace
    request: BatchRequest
    output: Sink
    stop: Stop
    note_opened: Callable[[OpenedFiles], object] = lambda opened: None

    @contextlib.contextmanager
    def run(self, commands: Sequence[str]) -> Iterator[list[BatchResult]]:
        """Give the outcomes in the commands' order. Their files last that long."""
        with temporary_folder() as folder, tempfile.TemporaryFile() as packed:
            if commands:
                with new_delivery() as delivery:
                    numbered = (word for n, text in enumerate(commands) for word in (str(n), text))
                    delivery.add_list("commands", numbered)
                    status = delivery.run(
                        self.workspace, self.request, self.output, packed.write, self.stop
                    )
                if status:
                    raise MachineError(f"a batch of commands {describe_exit(status)}", in_log=True)
                packed.seek(0)
                unpack(packed, folder)
                if self.request.watches:
                    listed = os.fsdecode((folder / "opened").read_bytes())
                    self.note_opened(read_opened(listed.split("\0")[:-1]))
            yield [BatchResult.read(folder, number) for number in range(len(commands))]

    def texts(self, commands: Sequence[str]) -> list[tuple[int, str]]:
        """Run commands that print little, and give the status and the output of each."""
        with self.run(commands) as outcomes:
            return [(each.status, each.text) for each in outcomes]
