"""The stages that bring Python into an image: the interpreter, and then packages for it."""

import os
import platform
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pipelines.errors import InputError
from pipelines.images.downloads import CONDA_PLATFORMS, download, from_conda, wheel_options
from pipelines.images.environment import python_prefix
from pipelines.images.stages import Stage
from pipelines.images.templates import Templates
from pipelines.matrix.architectures import architecture_of
from pipelines.support.archives import Archive
from pipelines.support.files import temporary_folder
from pipelines.support.stop import Stop
from pipelines.support.text import comma_separated

WHEEL_TOOLS = ("build", "auditwheel>=6.1", "patchelf", "wheel")

_VERSION = re.compile(r"3\.\d+(\.\d+)?t?")
_USUAL_GLIBC = "2.28"  # for an image that the catalogue does not know, that of manylinux_2_28


@dataclass(frozen=True, kw_only=True)
class PythonStages:
    """Plans the stages of one version of Python. Nothing is fetched until one is built."""

    version: str
    arch: str
    glibc: str | None
    templates: Templates
    cache: Path
    stop: Stop

    def __post_init__(self) -> None:
        if not _VERSION.fullmatch(self.version):
            raise InputError(f'python: "{self.version}" is not a version', "Write it like 3.12.")
        if self.arch not in CONDA_PLATFORMS:
            raise InputError(f"conda-forge has no Python for {self.arch}", "Exclude those cells.")

    def interpreter(self, below: Stage, title: str) -> Stage:
        instructions = self.templates.render("python", prefix=python_prefix(self.version))
        add = partial(self._add_interpreter, instructions)
        return Stage(f"{title} Python {self.version}", below, instructions, add_sources=add)

    def packages(
        self, below: Stage, title: str, requirements: Sequence[str], *, for_tests: bool = False
    ) -> Stage:
        """Install packages. Those `for_tests` are only kept as wheels, for a fresh environment."""
        if not (requirements or for_tests):
            return below
        instructions = self.templates.render(
            "python-packages",
            prefix=python_prefix(self.version),
            requirements=list(requirements),
            for_tests=for_tests,
        )
        add = partial(self._add_wheels, requirements, instructions)
        return Stage(
            f"{title} Python {self.version} packages", below, instructions, add_sources=add
        )

    def _add_interpreter(self, instructions: str, context: Archive) -> str:
        with temporary_folder(self.cache / "wheels") as scratch:
            context.add_path("python", self._fetch_interpreter(scratch))
        return instructions

    def _add_wheels(self, requirements: Sequence[str], instructions: str, context: Archive) -> str:
        with temporary_folder(self.cache / "wheels") as scratch:
            wheels = scratch / "wheels"
            wheels.mkdir()
            if requirements:
                self._download(requirements, wheels, scratch)
            context.add_path("wheels", wheels)
        return instructions

    def _fetch_interpreter(self, scratch: Path) -> Path:
        folder = scratch / "python"
        from_conda(
            self.version, self.arch, folder, self.cache, self.stop, python_prefix(self.version)
        )
        return folder

    def _download(self, requirements: Sequence[str], into: Path, scratch: Path) -> None:
        """Download with the user's own settings of pip.

        pip judges a requirement's markers by the interpreter that runs it, so that is the image's
        wherever this machine can run it.
        """
        _, _, glibc_minor = (self.glibc or _USUAL_GLIBC).partition(".")
        options = wheel_options(self.arch, int(glibc_minor), into)
        env = dict(os.environ)
        if sys.platform == "linux" and architecture_of(platform.machine()) == self.arch:
            pip = [
                sys.executable,
                "-m",
                "pip",
                f"--python={self._fetch_interpreter(scratch)}/bin/python",
            ]
            import ssl  # slow to load, and a cached run needs it for nothing

            certificates = ssl.get_default_verify_paths().cafile
            if certificates:  # which that interpreter would look for under its prefix
                env.setdefault("SSL_CERT_FILE", certificates)
        else:
            pip = [sys.executable, "-m", "pip"]
            options.append(f"--python-version={self.version.removesuffix('t')}")
        what = f"wheels of {comma_separated(requirements)} for Python {self.version}"
        download([*pip, "download", *options, "--", *requirements], what, self.stop, env)
