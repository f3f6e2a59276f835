"""Base images: local, else pulled, else (Debian, with no registry in reach) made here."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from pipelines.engines.base import EngineRefused, ImageStore
from pipelines.errors import MachineError, RunFailure
from pipelines.images.stages import BaseImage
from pipelines.support import processes
from pipelines.support.processes import Sink
from pipelines.support.stop import Stop

_UNREACHABLE = re.compile(
    r"connection refused|connection reset|no such host|timeout|timed out|unreachable|no route"
    r"|server misbehaving|name resolution|dial tcp|lookup |deadline exceeded|x509|proxyconnect"
    r"|\bEOF\b|forbidden|bad gateway|service unavailable|too ?many ?requests",
    re.IGNORECASE,
)


def is_out_of_reach(refusal: EngineRefused) -> bool:
    return bool(_UNREACHABLE.search(refusal.said))


def name_at_mirror(base: BaseImage) -> str:
    mirror = os.environ.get("PIPELINES_MIRROR", "").rstrip("/")
    name = base.image
    if not (mirror and base.from_catalogue):
        return name
    return f"{mirror}/{'' if '/' in name else 'library/'}{name}"


class Bases:
    """A provider of base images."""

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
            raise MachineError(
                f"the base image {name} {'cannot be refreshed' if local else 'is not here'}, "
                f"and {obstacle}",
                "Pull or `docker load` it first, or set PIPELINES_MIRROR to a registry in reach.",
            )
        own_name = f"pipelines-base:{base.suite}-{self._arch}"
        if not self._refresh and (made_earlier := self._images.find(own_name)):
            return made_earlier
        say(f"{name} is not here and {obstacle}, so mmdebstrap makes {own_name}.")
        return self._bootstrap(str(base.suite), own_name, output, stop)

    def _bootstrap(self, suite: str, name: str, output: Sink, stop: Stop) -> str:
        if not shutil.which("mmdebstrap"):
            fix = "Install mmdebstrap and debian-archive-keyring, or make a registry reachable."
            raise MachineError("mmdebstrap is not installed", fix)
        with tempfile.TemporaryDirectory() as scratch:
            archive = Path(scratch, "root.tar")
            argv = ["mmdebstrap", "--variant=minbase", f"--architectures={self._arch}"]
            argv += ["--dpkgopt=force-unsafe-io", '--aptopt=Acquire::Retries "3"']
            argv += ["--dpkgopt=path-exclude=/usr/share/doc/*", suite, str(archive)]
            # As root it mounts /proc and /dev. In a namespace, no kill can leave them mounted.
            if os.geteuid() == 0 and processes.capture(["unshare", "-m", "true"], stop)[0] == 0:
                argv = ["unshare", "-m", *argv]
            if status := processes.run(argv, output, stop):
                raise MachineError(f"mmdebstrap {processes.describe_exit(status)} for {suite}")
            with archive.open("rb") as root:
                return self._images.import_root(root, name, stop)
