"""The cell's image on SSH and Slurm nodes, where Apptainer runs each rank inside it."""

import posixpath
import shlex
import tempfile
from collections.abc import Callable
from typing import IO

from pipelines.cluster.launchers import Node
from pipelines.cluster.nodes import NodeRequest, require
from pipelines.cluster.remote import RemoteNodes
from pipelines.errors import MachineError
from pipelines.support.processes import Sink
from pipelines.support.shell import assignments, read_script
from pipelines.support.stop import Stop
from pipelines.support.text import comma_separated, digest
from pipelines.support.threads import side_by_side

EXPORT = read_script(__file__, "export-image.sh")
"""The script that prints an image's files as a .tar.gz, when it is run in that image."""

_FIX = "Install it there, put it on the PATH in the cluster's env, or remove container."


def require_apptainer(run: Callable[[str, Sink], int], request: NodeRequest, where: str) -> None:
    """Fail unless the host `where` has Apptainer. `run` runs a script there."""
    status = run(f"{request.environment}command -v apptainer", lambda _: None)
    if status:
        raise MachineError(f"{where} has no apptainer", _FIX, category="launch")


class Apptainer:
    """One image on the nodes of one run. It stays there, under its id, for later runs."""

    def __init__(self, request: NodeRequest, image_id: str) -> None:
        self._request = request
        parent = posixpath.dirname(request.folder)
        name = digest(image_id, EXPORT)[:32]
        # The start of each script. Only the node knows $UID, so that is left unquoted.
        self._header = (
            request.environment
            + assignments({"folder": request.folder})
            + f"image={shlex.quote(parent)}/pipelines.images.$UID/{name}\n"
        )

    def provide(self, nodes: RemoteNodes, export: Callable[[IO[bytes]], None], stop: Stop) -> int:
        """Send the image to the nodes that lack it, and return to how many.

        `export` writes the output of EXPORT to a file. It is called only if a node needs it.
        """
        answers = side_by_side(lambda node: self._look(nodes, node, stop), nodes.nodes)
        without_apptainer = []
        without_image = []
        for node, answer in zip(nodes.nodes, answers, strict=True):
            if b"lacks-apptainer" in answer:
                without_apptainer.append(node.name)
            if b"lacks-image" in answer:
                without_image.append(node)
        if without_apptainer:
            cause = f"{comma_separated(without_apptainer)} has no apptainer"
            raise MachineError(cause, _FIX, category="launch")
        if not without_image:
            return 0

        with tempfile.NamedTemporaryFile() as packed:
            export(packed)
            packed.flush()

            def send(node: Node) -> bool:
                return self._send_if_lacking(nodes, node, packed.name, stop)

            # On a shared file system, the first node's copy serves them all.
            first, *others = without_image
            was_sent = [send(first), *side_by_side(send, others)]
            return was_sent.count(True)

    def inside(self, *argv: str) -> str:
        """Write the script that runs a command in the image, with the script's own arguments.

        Apptainer passes on the node's /dev and /sys, and so its fabric devices.
        """
        gpus = " --nv" if self._request.gpus_per_node else ""
        run = f'exec apptainer -q exec --pwd /{gpus} "$image" {shlex.join(argv)} "$@"\n'
        return self._header + read_script(__file__, "bind-folders.sh") + run

    def _look(self, nodes: RemoteNodes, node: Node, stop: Stop) -> bytes:
        """Return a node's answer, which has "lacks-apptainer" and "lacks-image" where they hold."""
        script = self._header + read_script(__file__, "look-for-image.sh")
        what = f"looking for the image on {node.name}"
        return require(what, lambda output: nodes.run_on(node, script, output, stop))

    def _send_if_lacking(self, nodes: RemoteNodes, node: Node, packed: str, stop: Stop) -> bool:
        """Send the exported file `packed` to a node. Return False if it has the image by now."""
        if b"lacks-image" not in self._look(nodes, node, stop):
            return False
        nodes.mark_for_clean_up(node)
        script = self._header + read_script(__file__, "install-image.sh")
        what = f"sending the image to {node.name}"
        with open(packed, "rb") as stdin:
            require(what, lambda output: nodes.run_on(node, script, output, stop, stdin))
        return True
