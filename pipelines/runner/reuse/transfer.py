"""Build trees in a shared store, so that another machine's jobs test the very same bytes."""

import shlex
import shutil
import tempfile

import msgspec
from msgspec.structs import replace

from pipelines.engines.base import Engine, WorkspaceSpec
from pipelines.project.listing import Listing
from pipelines.runner.reuse.history import RunHistory
from pipelines.runner.reuse.stores import Store, read_value, write_value
from pipelines.runner.reuse.trees import KeptTree, TreeRecord
from pipelines.support.files import sha256_of
from pipelines.support.stop import Stop
from pipelines.support.text import digest

# make needs the times. A token that is still there afterwards shows that no build came between.
_PACK = """
set -eo pipefail; cd {kept}
tar -c --format=posix --exclude=./.cell/{{bin,out,state/checkpoint}} . | gzip -1
[[ $(<.cell/state/token) == {token} ]]
"""


class _Shipment(msgspec.Struct, frozen=True):
    """All that a job asks about a tree."""

    record: TreeRecord
    sources: tuple[dict[str, str], str]
    archive: str
    """Its SHA-256."""


class TreeTransfer(msgspec.Struct, frozen=True, kw_only=True):
    """The tree of one build that has passed."""

    engine: Engine
    history: RunHistory
    tree: KeptTree
    image: str
    key: str
    outputs: str
    stop: Stop

    def send(self, store: Store) -> None:
        """Do nothing if the store has it, or this machine no longer does."""
        record = self.tree.read()
        if not (record and record.passed and record.outputs == self.outputs):
            return
        if read_value(store, self._name, _Shipment) or not (
            sources := self.history.find(record.sources)
        ):
            return
        spec = WorkspaceSpec(tree=self.tree.name, reads_tree=True, image=self.image)
        kept = shlex.quote(self.engine.folders(self.tree.name).kept)
        argv = ["bash", "-c", _PACK.format(kept=kept, token=record.token)]
        with (
            tempfile.TemporaryFile() as packed,
            self.engine.workspace(spec, self.stop) as workspace,
        ):
            if workspace.run(argv, lambda _: None, self.stop, data=packed.write):
                return
            packed.seek(0)
            archive = sha256_of(packed)
            packed.seek(0)
            store.write(f"{archive}.tar", packed)
        listed = dict(sources.states), sources.repository
        write_value(store, self._name, _Shipment(record, listed, archive))

    def fetch(self, store: Store) -> bool:
        if not (shipment := read_value(store, self._name, _Shipment)):
            return False
        spec = WorkspaceSpec(tree=self.tree.name, owns_tree=True, image=self.image)
        with tempfile.TemporaryFile() as packed:
            with store.open(f"{shipment.archive}.tar") as stored:
                shutil.copyfileobj(stored, packed)
            packed.seek(0)
            if sha256_of(packed) != shipment.archive:
                return False
            packed.seek(0)
            with self.engine.workspace(spec, self.stop) as workspace:
                self.tree.forget()
                if workspace.run(
                    ["find", ".", "-mindepth", "1", "-delete"], lambda _: None, self.stop
                ):
                    return False
                workspace.put(packed)
        self.history.keep(Listing(*shipment.sources))
        obstacle = "its tree came from another machine"
        self.tree.write(replace(shipment.record, obstacle=obstacle, direct_mode=None))
        return True

    @property
    def _name(self) -> str:
        return f"{digest('tree', self.key, self.outputs)}.json"
