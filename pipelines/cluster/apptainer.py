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
from pipelines.support.shell import assignments
from pipelines.support.stop import Stop
from pipelines.support.text import comma_separated, digest
from pipelines.support.threads import side_by_side

# Apptainer reads the image's own variables from those files. --nv puts the driver into libs/.
EXPORT = r"""
mkdir -p /.singularity.d/env
export -p | grep -vE '^declare -x (HOME|HOSTNAME|PWD|OLDPWD|SHLVL|\w*(proxy|PROXY))\b' |
  sed 's/^declare -x/export/' >/.singularity.d/env/10-image.sh
echo 'export LD_LIBRARY_PATH="/.singularity.d/libs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"' \
  >/.singularity.d/env/99-base.sh
tar -C / -c --one-file-system --exclude='./dev/*' --exclude='./pipelines*' . | gzip -1
"""
_LOOK = r"""
mkdir -p -m 700 "${image%/*}" && test -O "${image%/*}" || exit
command -v apptainer >/dev/null || echo lacks-apptainer
[[ -e $image ]] && touch "$image" || echo lacks-image
find "${image%/*}" -mindepth 1 -maxdepth 1 -mtime +30 -exec rm -rf {} +
"""
# It is made beside the run's folder, so what a kill leaves of it is removed with that.
# Where a SIF file cannot be mounted, Apptainer would unpack it again for every rank.
_CONVERT = r"""
set -e
partial=$(mktemp -d "$folder.XXXXXX")
made=$partial/root
mkdir "$made"
tar -C "$made" -xz --no-same-owner --delay-directory-restore
chmod -R u+rwX "$made"
if [[ -w /dev/fuse || $(apptainer buildcfg) == *SUID_INSTALL=1* ]] &&
  APPTAINER_TMPDIR=$partial apptainer -s build "$partial/file" "$made" &&
  said=$(apptainer exec "$partial/file" true 2>&1) && [[ $said != *sandbox* ]]; then
  made=$partial/file
fi
touch "$made"
mv -nT "$made" "$image" || test -e "$image"
rm -rf "$partial"
"""
_BIND = r"""
for path in "$folder" "${PMIX_SERVER_TMPDIR:-}"; do
  [[ ! -d $path ]] || export APPTAINER_BIND=$path${APPTAINER_BIND:+,$APPTAINER_BIND}
done
"""
_FIX = "Install it there, put it on the PATH in the cluster's env, or remove container."


def require_apptainer(run: Callable[[str, Sink], int], request: NodeRequest, where: str) -> None:
    if run(f"{request.environment}command -v apptainer", lambda _: None):
        raise MachineError(f"{where} has no apptainer", _FIX, category="launch")


class Apptainer:
    """One image on the nodes of one run. It stays there, under its id, for later runs."""

    def __init__(self, request: NodeRequest, image_id: str) -> None:
        parent = posixpath.dirname(request.folder)
        name = digest(image_id, EXPORT)[:32]
        self._request = request
        self._start = request.environment + assignments({"folder": request.folder})
        self._start += f"image={shlex.quote(parent)}/pipelines.images.$UID/{name}\n"

    def provide(self, nodes: RemoteNodes, export: Callable[[IO[bytes]], None], stop: Stop) -> int:
        """Send the image to the nodes that lack it, and return to how many."""

        def look(node: Node) -> bytes:
            script = self._start + _LOOK
            what = f"looking for the image on {node.name}"
            return require(what, lambda said: nodes.run_on(node, script, said, stop))

        found = dict(zip(nodes.nodes, side_by_side(look, nodes.nodes), strict=True))
        if without := [node.name for node, said in found.items() if b"lacks-apptainer" in said]:
            raise MachineError(
                f"{comma_separated(without)} has no apptainer", _FIX, category="launch"
            )
        if not (lacking := [node for node, said in found.items() if b"lacks-image" in said]):
            return 0
        with tempfile.NamedTemporaryFile() as packed:
            export(packed)
            packed.flush()

            def send(node: Node) -> bool:
                if b"lacks-image" not in look(node):
                    return False
                nodes.visit(node)
                script = self._start + _CONVERT
                what = f"sending the image to {node.name}"
                with open(packed.name, "rb") as own:
                    require(what, lambda said: nodes.run_on(node, script, said, stop, own))
                return True

            # On a shared file system, the first node's copy serves them all.
            sent = [send(lacking[0]), *side_by_side(send, lacking[1:])]
            return sent.count(True)

    def inside(self, *argv: str) -> str:
        """Write the script that runs a command in the image, with the script's own arguments.

        Apptainer passes on the node's /dev and /sys, and so its fabric devices. The launcher's
        socket for PMIx may lie anywhere.
        """
        gpus = " --nv" if self._request.gpus_per_node else ""
        run = f'exec apptainer -q exec --pwd /{gpus} "$image" {shlex.join(argv)} "$@"\n'
        return self._start + _BIND + run
