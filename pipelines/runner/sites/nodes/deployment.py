"""Copies to each node what its ranks need: the install, the dependencies and the rank's script."""

import posixpath
import shlex
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pipelines.cluster.launchers import RANK_SCRIPT, Node
from pipelines.cluster.mpi import OPEN_MPI, Mpi, finding_script, found_in
from pipelines.cluster.nodes import FOLDER_VARIABLE, require, with_marks
from pipelines.cluster.platforms import Variable
from pipelines.cluster.ranks import new_marker, rank_script
from pipelines.errors import CannotHonour
from pipelines.images.environment import DEPENDENCIES
from pipelines.runner.sites.base import Instrumentation, SiteLayout, SiteSetup
from pipelines.runner.sites.nodes.allocation import Allocation
from pipelines.runner.spec.launch import DEPENDENCIES_ON_NODES, LaunchSpec
from pipelines.runner.spec.layout import COUNTS, REPORTS
from pipelines.support.archives import Archive, new_archive, unpack
from pipelines.support.files import temporary_folder
from pipelines.support.hooks import hook_script, require_success
from pipelines.support.processes import Sink
from pipelines.support.shell import Variables
from pipelines.support.stop import Stop
from pipelines.support.text import duration
from pipelines.support.threads import side_by_side

INSTALL = "install"
"""The folder, on each node, in which ranks start."""


class Deployment:
    """What is on a job's nodes. The installs are sent once, and serve all the job's variants."""

    def __init__(self, setup: SiteSetup, allocation: Allocation) -> None:
        self.setup = setup
        self.allocation = allocation
        self.layout = SiteLayout(setup.spec, setup.cell, allocation.nodes.folder, on_nodes=True)
        self.instruments = setup.instruments
        self.marker = ""
        """Starts the lines of the rank's script, once `prepare` has sent that."""
        self.mpi = OPEN_MPI
        """The MPI that the command links, once `prepare` has asked."""
        self.is_spent = False
        """Whether something has happened to the nodes that makes them unfit for another run."""
        self._mpi_by_command: dict[str, Mpi] = {}
        self._deployed_command: str | None = None
        self._has_logged_variables = False
        self._has_hooks = False
        self._linked_install = ""

    def send(self, installs: Mapping[str, Sequence[Path]], stop: Stop) -> None:
        """Copy the installs. Each is a folder on the nodes, made of some local folders.

        One install is named INSTALL. Of several, a link of that name leads to one at a time.
        """
        allocation = self.allocation
        self._linked_install = next(iter(installs))
        with temporary_folder() as dependencies:

            def send_to(node: Node) -> None:
                with new_archive() as archive:
                    self._add_installs(archive, installs)
                    archive.add_path(DEPENDENCIES_ON_NODES, dependencies)
                    allocation.nodes.put(node, archive.finish(), stop)

            self._copy_dependencies_from_image(dependencies, stop)
            side_by_side(send_to, allocation.nodes.nodes)
        waited = duration(time.monotonic() - allocation.requested_at)
        self.setup.log.note(f"# the nodes were ready after {waited}")

    def begin_run(self, setup: SiteSetup) -> None:
        """Pass the nodes on to another variant, or to another try of one."""
        assert isinstance(setup.spec, LaunchSpec)
        self.setup = setup
        self.allocation = self.allocation.for_variant(setup.spec)
        self.layout = replace(self.layout, spec=setup.spec)
        self.instruments = setup.instruments
        self._deployed_command = None
        self._has_logged_variables = False

    def prepare(self, command: str, install: str, stop: Stop) -> None:
        """Make the next launch run `command` in one of the installs."""
        if install != self._linked_install:
            self._link(install, stop)
        if command == self._deployed_command:
            return
        # A new marker, so that a node which still had the last script could not pass for this one.
        self.marker = new_marker()
        scripts = self._rank_scripts(command)
        root = self.layout.root
        old_files = shlex.join([f"{root}/{REPORTS}", f"{root}/{COUNTS}"])
        reset = with_marks(root, f'kill_marked "{FOLDER_VARIABLE}=$folder"\nrm -rf {old_files}\n')
        nodes = self.allocation.nodes.nodes
        side_by_side(lambda node: self._write(node, RANK_SCRIPT, scripts[node], stop, reset), nodes)
        self._prepare_instruments(stop)
        if command not in self._mpi_by_command:
            self._mpi_by_command[command] = self._find_mpi(command, stop)
        self.mpi = self._mpi_by_command[command]
        self._deployed_command = command

    def start_over(self, instruments: Instrumentation) -> None:
        """Have the next launch begin anew, with other instruments."""
        self.instruments = instruments
        self._deployed_command = None
        if self.layout.has_own_container:  # there an instrument is put into every program
            self.is_spent = True

    def hook_scripts(self) -> dict[Node, dict[str, str]]:
        """Write each node's scripts of `before` and `after`, which get the ranks' variables."""
        spec = self.allocation.spec
        root = self.layout.root
        private = Variables({FOLDER_VARIABLE: f"{root}/hooks", **self.setup.secrets})
        scripts = {}
        for node, values in self._values_by_node().items():
            values = {name: values[name] for name in values if name not in spec.kept_from_hooks}
            start = spec.request.environment + Variables(values, spec.rank_paths).exports()
            start += private.exports() + f"cd {shlex.quote(f'{root}/{INSTALL}')} || cd /\n"
            commands = {"before": spec.rank_job.before, "after": spec.rank_job.after}
            scripts[node] = {name: start + hook_script(commands[name] or "") for name in commands}
        return scripts

    def run_hook(self, name: str, output: Sink, stop: Stop) -> None:
        """Run `before` or `after` on every node at once, and fail if it does on any."""
        nodes = self.allocation.nodes
        if name == "before":
            scripts = self.hook_scripts()

            def write_scripts(node: Node) -> None:
                for hook, script in scripts[node].items():
                    self._write(node, f"{hook}.sh", script, stop)

            side_by_side(write_scripts, nodes.nodes)
            self._has_hooks = True

        def run_on(node: Node) -> None:
            tag = f"[{node.name}] ".encode()

            def tagged(lines: bytes) -> None:
                output(b"".join(tag + line + b"\n" for line in lines.splitlines()))

            require_success(name, nodes.run_hook(node, name, tagged, stop), node.name)

        if self._has_hooks:
            side_by_side(run_on, nodes.nodes)

    def _write(self, node: Node, name: str, script: str, stop: Stop, first: str = "") -> None:
        """Put a script in the run's folder, for its owner alone, as it has the run's secrets.

        The bash `first` runs before that.
        """
        apptainer = self.allocation.apptainer
        texts = {name: script}
        if apptainer:
            inside = f"inside-{name}"
            texts = {inside: script, name: apptainer.inside("bash", f"{self.layout.root}/{inside}")}
        for file, text in texts.items():
            path = shlex.quote(f"{self.layout.root}/{file}")
            # Nodes that share the folder all write the file, so each does it aside and renames.
            write = f'{first}new=$(mktemp {path}.XXXXXX) && cat >"$new" && mv -f "$new" {path}'
            feed = partial(self.allocation.nodes.feed, node, write, text, stop=stop)
            require(f"copying {name} to {node.name}", feed)

    def _prepare_instruments(self, stop: Stop) -> None:
        allocation = self.allocation
        preparation = self.instruments.preparation(self.layout)
        if preparation:
            script = allocation.as_rank(preparation)
            prepare = partial(allocation.require_success, "preparing the checks")
            side_by_side(lambda node: prepare(node, script, stop), allocation.nodes.nodes)

    def _find_mpi(self, command: str, stop: Stop) -> Mpi:
        allocation = self.allocation
        spec = allocation.spec
        script = Variables({}, spec.rank_paths).exports()
        script += finding_script(command, f"{self.layout.root}/{INSTALL}", spec.rank_dependencies)
        first = allocation.nodes.nodes[0]
        said = allocation.require_success(
            "looking for MPI", first, allocation.as_rank(script), stop
        )
        mpi = found_in(said)
        if allocation.apptainer:  # The launcher is the node's own, and not the one in the image.
            return replace(mpi, launcher=posixpath.basename(mpi.launcher))
        return mpi

    def _link(self, install: str, stop: Stop) -> None:
        """Put an install at the one path of all, since a program may name its library's folder."""
        link = shlex.quote(f"{self.layout.root}/{INSTALL}")
        script = f"ln -sfn {install} {link}"
        for node in self.allocation.nodes.nodes:  # in turn, as they may share the folder
            self.allocation.require_success("changing the install", node, script, stop)
        self._linked_install = install

    def _add_installs(self, archive: Archive, installs: Mapping[str, Sequence[Path]]) -> None:
        for name, folders in installs.items():
            archive.add_folder(name)
            for folder in folders:
                archive.add_path(name, folder)
        if self._linked_install != INSTALL:
            archive.add_link(INSTALL, self._linked_install)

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

    def _rank_scripts(self, command: str) -> dict[Node, str]:
        """Write the script that starts `command` in a rank, for each node."""
        spec = self.allocation.spec
        root = self.layout.root
        gpu_count = self._require_enough_gpus(self._share_out_gpus())
        private = Variables({FOLDER_VARIABLE: root, **self.setup.secrets})
        if not self._has_logged_variables:
            for variable in self._variables():
                self.setup.log.note(f"# {variable.name}={variable.value} ({variable.reason})")
            self._has_logged_variables = True
        scripts = {}
        for node, values in self._values_by_node().items():
            environment = Variables(
                self.instruments.variables(self.layout, values), spec.rank_paths
            )
            scripts[node] = rank_script(environment, private, self.marker, root, command, gpu_count)
        return scripts

    def _values_by_node(self) -> dict[Node, dict[str, str]]:
        shared = {variable.name: str(variable.value) for variable in self._variables()}
        gpus_of_node = self._share_out_gpus()
        values = {}
        for node in self.allocation.nodes.nodes:
            values[node] = shared
            if gpus_of_node:
                values[node] = {"CUDA_VISIBLE_DEVICES": ",".join(gpus_of_node[node.name]), **shared}
        return values

    def _variables(self) -> list[Variable]:
        """Work out the variables of every rank. A platform's may depend on libfabric's version."""
        first_node = self.allocation.nodes.nodes[0]
        libfabric = self.allocation.facts[0]["libfabric"]
        versions = {"libfabric": libfabric} if libfabric else {}
        variables = self.allocation.spec.variables(first_node, versions)
        return [variable for variable in variables if variable.value is not None]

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
