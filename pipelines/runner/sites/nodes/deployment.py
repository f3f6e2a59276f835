"""Copies to each node what its ranks need: the install, the dependencies and the rank's script."""

import posixpath
import shlex
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pipelines.cluster.launchers import RANK_SCRIPT, Node
from pipelines.cluster.mpi import OPEN_MPI, finding_script, found_in
from pipelines.cluster.ranks import new_marker, rank_script
from pipelines.cluster.remote import FOLDER_VARIABLE
from pipelines.errors import CannotHonour
from pipelines.images.environment import DEPENDENCIES
from pipelines.runner.sites.base import Instrumentation, SiteLayout, SiteSetup
from pipelines.runner.sites.nodes.allocation import Allocation
from pipelines.runner.spec.launch import DEPENDENCIES_ON_NODES
from pipelines.support.archives import Archive, new_archive, unpack
from pipelines.support.files import temporary_folder
from pipelines.support.shell import Variables
from pipelines.support.stop import Stop
from pipelines.support.text import duration
from pipelines.support.threads import side_by_side

INSTALL = "install"
"""The folder, on each node, in which ranks start."""


class Deployment:
    """What is on a run's nodes. Nothing is sent until a command needs it."""

    def __init__(
        self, setup: SiteSetup, allocation: Allocation, installs: Mapping[str, Sequence[Path]]
    ) -> None:
        """`installs` maps a folder on the nodes to the local folders that are copied into it.

        One install is named INSTALL. Of several, a link of that name leads to one at a time.
        """
        self.setup = setup
        self.allocation = allocation
        self.layout = SiteLayout(setup.spec, setup.cell, allocation.nodes.folder, on_nodes=True)
        self.instruments = setup.instruments
        self.marker = new_marker()
        self.mpi = OPEN_MPI
        """The MPI that the command links, once `prepare` has asked."""
        self._installs = installs
        self._deployed_command: str | None = None
        self._linked_install = ""

    def prepare(self, command: str, install: str, stop: Stop) -> None:
        """Make the next launch run `command` in one of the installs."""
        if command != self._deployed_command:
            self._send(command, install, stop)
            self._find_mpi(command, stop)
        if install != self._linked_install:
            self._link(install, stop)

    def start_over(self, instruments: Instrumentation) -> None:
        """End what a launch has left running, and have everything sent again."""
        self.allocation.nodes.clean_up()
        self.instruments = instruments
        self._deployed_command = None

    def _send(self, command: str, install: str, stop: Stop) -> None:
        allocation = self.allocation
        is_first = not self._linked_install
        scripts = self._rank_scripts(command, logs_variables=is_first)
        preparation = self.instruments.preparation(self.layout)

        with temporary_folder() as dependencies:

            def send_to(node: Node) -> None:
                with new_archive() as archive:
                    self._add_installs(archive, install)
                    archive.add_path(DEPENDENCIES_ON_NODES, dependencies)
                    self._add_rank_script(archive, scripts[node.name])
                    allocation.nodes.put(node, archive.finish(), stop)
                if preparation:
                    script = allocation.as_rank(preparation)
                    allocation.require_success("preparing the checks", node, script, stop)

            self._copy_dependencies_from_image(dependencies, stop)
            side_by_side(send_to, allocation.nodes.nodes)
        self._deployed_command = command
        self._linked_install = install
        if is_first:
            waited = duration(time.monotonic() - allocation.requested_at)
            self.setup.log.note(f"# the nodes were ready after {waited}")

    def _find_mpi(self, command: str, stop: Stop) -> None:
        allocation = self.allocation
        spec = allocation.spec
        script = Variables({}, spec.rank_paths).exports()
        script += finding_script(command, f"{self.layout.root}/{INSTALL}", spec.rank_dependencies)
        first = allocation.nodes.nodes[0]
        said = allocation.require_success(
            "looking for MPI", first, allocation.as_rank(script), stop
        )
        self.mpi = found_in(said)
        if allocation.apptainer:  # The launcher is the node's own, and not the one in the image.
            self.mpi = replace(self.mpi, launcher=posixpath.basename(self.mpi.launcher))

    def _link(self, install: str, stop: Stop) -> None:
        """Put an install at the one path of all, since a program may name its library's folder."""
        link = shlex.quote(f"{self.layout.root}/{INSTALL}")
        script = f"ln -sfn {install} {link}"
        for node in self.allocation.nodes.nodes:  # in turn, as they may share the folder
            self.allocation.require_success("changing the install", node, script, stop)
        self._linked_install = install

    def _add_installs(self, archive: Archive, linked: str) -> None:
        for name, folders in self._installs.items():
            archive.add_folder(name)
            for folder in folders:
                archive.add_path(name, folder)
        if linked != INSTALL:
            archive.add_link(INSTALL, linked)

    def _add_rank_script(self, archive: Archive, script: str) -> None:
        """Add the script, which only its owner may read, as it has the run's secrets."""
        apptainer = self.allocation.apptainer
        if apptainer:
            archive.add_text("inside.sh", script, 0o600)
            script = apptainer.inside("bash", f"{self.layout.root}/inside.sh")
        archive.add_text(RANK_SCRIPT, script, 0o600)

    def _copy_dependencies_from_image(self, into: Path, stop: Stop) -> None:
        spec = self.allocation.spec
        nodes_have_image = not spec.is_remote or self.allocation.apptainer
        if nodes_have_image or not spec.dependencies:
            return
        with tempfile.TemporaryFile() as packed:
            script = f"tar -cC {DEPENDENCIES} ."
            self.setup.engine.run_once(self.setup.image, script, packed.write, stop)
            packed.seek(0)
            unpack(packed, into, made_at=DEPENDENCIES)

    def _rank_scripts(self, command: str, *, logs_variables: bool) -> dict[str, str]:
        """Write the script that starts `command` in a rank, for each node by its name."""
        spec = self.allocation.spec
        root = self.layout.root
        gpus_of_node = self._share_out_gpus()
        gpu_count = self._require_enough_gpus(gpus_of_node)
        shared = self._variables(logs_variables)
        private = Variables({FOLDER_VARIABLE: root, **self.setup.secrets})
        scripts = {}
        for node in self.allocation.nodes.nodes:
            values = shared
            if gpus_of_node:
                values = {"CUDA_VISIBLE_DEVICES": ",".join(gpus_of_node[node.name]), **shared}
            environment = Variables(values, spec.rank_paths)
            script = rank_script(environment, private, self.marker, root, command, gpu_count)
            scripts[node.name] = script
        return scripts

    def _variables(self, logs_them: bool) -> dict[str, str]:
        """Work out the variables of every rank. A platform's may depend on libfabric's version."""
        first_node = self.allocation.nodes.nodes[0]
        libfabric = self.allocation.facts[0]["libfabric"]
        versions = {"libfabric": libfabric} if libfabric else {}
        values = {}
        for variable in self.allocation.spec.variables(first_node, versions):
            if variable.value is None:
                continue
            values[variable.name] = variable.value
            if logs_them:
                self.setup.log.note(f"# {variable.name}={variable.value} ({variable.reason})")
        return self.instruments.variables(self.layout, values)

    def _share_out_gpus(self) -> dict[str, list[str]]:
        """Give each container node its own GPUs, since they all see those of one machine."""
        spec = self.allocation.spec
        nodes = self.allocation.nodes.nodes
        if spec.is_remote or not spec.job.gpus:
            return {}
        gpus = [str(number) for number in range(int(self.allocation.facts[0]["gpus"]))]
        share = len(gpus) // len(nodes)
        if share == 0 and spec.job.share_gpus:
            return {node.name: gpus for node in nodes}
        return {node.name: gpus[at * share : (at + 1) * share] for at, node in enumerate(nodes)}

    def _require_enough_gpus(self, gpus_of_node: Mapping[str, Sequence[str]]) -> int:
        """Return how many GPUs each node has, or skip the run if that is too few for its ranks."""
        allocation = self.allocation
        if gpus_of_node:
            gpu_count = min(map(len, gpus_of_node.values()))
        else:
            seen = min(int(facts["gpus"]) for facts in allocation.facts)
            gpu_count = allocation.spec.declared_gpus or seen
        cause = allocation.spec.refusal(allocation.nodes.nodes, gpu_count)
        if cause:
            fix = "Lower ranks-per-node, or set share-gpus: true." if gpu_count else ""
            raise CannotHonour(cause, fix)
        return gpu_count
