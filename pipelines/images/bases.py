"""Provides base images: a local one, else a pulled one, else Debian made with mmdebstrap."""

import os
import re
import shutil
from collections.abc import Callable

from pipelines.engines.base import EngineRefused, ImageStore
from pipelines.errors import MachineError, RunFailure
from pipelines.images.stages import BaseImage
from pipelines.support import processes
from pipelines.support.files import temporary_folder
from pipelines.support.processes import Sink
from pipelines.support.stop import Stop

# A pull that got no useful answer: "dial tcp: lookup registry-1.docker.io: no such host".
_UNREACHABLE = re.compile(
    r"connection refused|connection reset|no such host|timeout|timed out|unreachable|no route"
    r"|server misbehaving|name resolution|dial tcp|lookup |deadline exceeded|x509|proxyconnect"
    r"|\bEOF\b|forbidden|bad gateway|service unavailable|too ?many ?requests",
    re.IGNORECASE,
)


def is_out_of_reach(refusal: EngineRefused) -> bool:
    """Say whether a pull failed because of the network, and not because of the image's name."""
    return bool(_UNREACHABLE.search(refusal.said))


def name_at_mirror(base: BaseImage) -> str:
    """Return a base image's name, with PIPELINES_MIRROR before it if the catalogue chose it."""
    mirror = os.environ.get("PIPELINES_MIRROR", "").rstrip("/")
    name = base.image
    if not (mirror and base.from_catalogue):
        return name
    if "/" not in name:
        name = f"library/{name}"  # where Docker Hub keeps its official images
    return f"{mirror}/{name}"


class Bases:
    """Finds, pulls or makes the images that the first stages are built on."""

    def __init__(self, images: ImageStore, arch: str, *, may_pull: bool, refresh: bool) -> None:
        self._images = images
        self._arch = arch
        self._may_pull = may_pull
        self._refresh = refresh

    def provide(self, base: BaseImage, output: Sink, say: Callable[[str], None], stop: Stop) -> str:
        """Return the id of the image to build on."""
        name = name_at_mirror(base)
        local = self._images.find(name)
        if local and not (self._refresh and self._may_pull):
            return local

        obstacle = "pulling is turned off"
        if self._may_pull:
            try:
                return self._images.pull(name, stop)
            except EngineRefused as refusal:
                if not is_out_of_reach(refusal):
                    fix = "Check the name, and `docker login` if the image is private."
                    raise RunFailure(f"cannot pull {name}: {refusal.said}", fix) from None
                obstacle = f"no registry is in reach ({refusal.said})"

        if local or not base.suite:
            problem = "cannot be refreshed" if local else "is not here"
            raise MachineError(
                f"the base image {name} {problem}, and {obstacle}",
                "Pull or `docker load` it first, or set PIPELINES_MIRROR to a registry in reach.",
            )

        own_name = f"pipelines-base:{base.suite}-{self._arch}"
        if not self._refresh:
            made_earlier = self._images.find(own_name)
            if made_earlier:
                return made_earlier
        say(f"{name} is not here and {obstacle}, so mmdebstrap makes {own_name}.")
        return self._bootstrap(str(base.suite), own_name, output, stop)

    def _bootstrap(self, suite: str, name: str, output: Sink, stop: Stop) -> str:
        """Make a minimal Debian with mmdebstrap, import it as `name`, and return its id."""
        if not shutil.which("mmdebstrap"):
            fix = "Install mmdebstrap and debian-archive-keyring, or make a registry reachable."
            raise MachineError("mmdebstrap is not installed", fix)
        with temporary_folder() as scratch:
            archive = scratch / "root.tar"
            argv = [
                "mmdebstrap",
                "--variant=minbase",
                f"--architectures={self._arch}",
                "--dpkgopt=force-unsafe-io",
                '--aptopt=Acquire::Retries "3"',
                "--dpkgopt=path-exclude=/usr/share/doc/*",
                suite,
                str(archive),
            ]
            # As root it mounts /proc and /dev. In a namespace, no kill can leave them mounted.
            if os.geteuid() == 0 and _can_unshare_mounts(stop):
                argv = ["unshare", "-m", *argv]
            status = processes.run(argv, output, stop)
            if status:
                raise MachineError(f"mmdebstrap {processes.describe_exit(status)} for {suite}")
            with archive.open("rb") as root:
                return self._images.import_root(root, name, stop)


def _can_unshare_mounts(stop: Stop) -> bool:
    status, _, _ = processes.capture(["unshare", "-m", "true"], stop)
    return status == 0
