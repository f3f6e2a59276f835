"""Build trees in a shared store, so that another machine's jobs test the very same bytes."""

import shutil
import tempfile
from typing import IO

import msgspec
from msgspec.structs import replace

from pipelines.engines.base import Engine, WorkspaceSpec
from pipelines.runner.reuse.history import RunHistory, StoredListing
from pipelines.runner.reuse.stores import Store, read_value, write_value
from pipelines.runner.reuse.trees import KeptTree, TreeRecord
from pipelines.support.files import sha256_of
from pipelines.support.shell import assignments, read_script
from pipelines.support.stop import Stop
from pipelines.support.text import digest

_EMPTY_THE_TREE = ["find", ".", "-mindepth", "1", "-delete"]


class _StoredTree(msgspec.Struct, frozen=True):
    """What a store keeps beside a tree's archive: all that a job needs to know of the tree."""

    record: TreeRecord
    sources: StoredListing
    archive: str
    """The archive's SHA-256, which is also its name in the store."""


class TreeTransfer(msgspec.Struct, frozen=True, kw_only=True):
    """Sends the tree of one passed build to a store, or fetches that tree from a store."""

    engine: Engine
    history: RunHistory
    tree: KeptTree
    image: str
    key: str
    """The key of the build's result."""
    outputs: str
    """The hash of what the build left, as in `TreeRecord.outputs`."""
    stop: Stop

    def send(self, store: Store, *, again: bool = False) -> None:
        """Put the tree in a store, if this machine still has it.

        Only with `again` does it replace a copy that the store claims to have.
        """
        record = self.tree.read()
        if not (record and record.passed and record.outputs == self.outputs):
            return
        stored = read_value(store, self._blob_name, _StoredTree)
        if stored and not again:
            return
        sources = self.history.find(record.sources)
        if not sources:
            return

        spec = WorkspaceSpec(tree=self.tree.name, reads_tree=True, image=self.image)
        inputs = {"tree_folder": self.engine.folders(self.tree.name).kept, "token": record.token}
        argv = ["bash", "-c", assignments(inputs) + read_script(__file__, "pack-tree.sh")]
        with (
            tempfile.TemporaryFile() as packed,
            self.engine.workspace(spec, self.stop) as workspace,
        ):
            status = workspace.run(argv, lambda _: None, self.stop, data=packed.write)
            if status != 0:
                return
            packed.seek(0)
            checksum = sha256_of(packed)
            packed.seek(0)
            store.write(f"{checksum}.tar", packed)
        stored = _StoredTree(record, StoredListing.of(sources), checksum)
        write_value(store, self._blob_name, stored)

    def fetch(self, store: Store) -> bool:
        """Replace this machine's tree with the store's, and say whether that could be done."""
        stored = read_value(store, self._blob_name, _StoredTree)
        if not stored:
            return False
        with tempfile.TemporaryFile() as packed:
            with store.open(f"{stored.archive}.tar") as blob:
                shutil.copyfileobj(blob, packed)
            packed.seek(0)
            if sha256_of(packed) != stored.archive:
                return False
            packed.seek(0)
            if not self._replace_tree(packed):
                return False
        self.history.keep(stored.sources.to_listing())
        obstacle = "its tree came from another machine"
        self.tree.write(replace(stored.record, obstacle=obstacle, direct_mode=None))
        return True

    def _replace_tree(self, packed: IO[bytes]) -> bool:
        """Empty the tree and unpack an archive there. Return False if it cannot be emptied."""
        spec = WorkspaceSpec(tree=self.tree.name, owns_tree=True, image=self.image)
        with self.engine.workspace(spec, self.stop) as workspace:
            self.tree.forget()
            status = workspace.run(_EMPTY_THE_TREE, lambda _: None, self.stop)
            if status != 0:
                return False
            workspace.put(packed)
        return True

    @property
    def _blob_name(self) -> str:
        return f"{digest('tree', self.key, self.outputs)}.json"
