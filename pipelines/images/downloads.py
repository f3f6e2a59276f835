"""Downloads for images. They are made on the host, which has the user's index and certificates."""

import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from pipelines.errors import MachineError
from pipelines.matrix.architectures import ARCHITECTURES
from pipelines.matrix.axes import cuda_home_advice
from pipelines.support import processes
from pipelines.support.stop import Stop

CONDA_PLATFORMS = {"amd64": "linux-64", "arm64": "linux-aarch64"}


def wheel_options(arch: str, newest_glibc: int, into: Path) -> list[str]:
    """Make the options with which `pip download` takes wheels for an image, and builds nothing.

    `newest_glibc` is the 34 of glibc 2.34.
    """
    # pip matches these exactly, and prefers the earlier.
    platforms = [f"manylinux_2_{minor}" for minor in range(newest_glibc, 4, -1)]
    platforms += ["manylinux2014", "manylinux1"]
    machine = ARCHITECTURES[arch].machine
    options = ["--quiet", "--only-binary=:all:", f"--dest={into}"]
    return options + [f"--platform={name}_{machine}" for name in platforms]


def from_conda(wanted: str, arch: str, into: Path, cache: Path, stop: Stop, *prefix: str) -> None:
    """Run conda.py, which explains the arguments."""
    program = str(Path(__file__).with_name("conda.py"))
    arguments = [wanted, CONDA_PLATFORMS[arch], str(into), str(cache / "wheels/conda"), *prefix]
    what = f"Python {wanted}" if prefix else wanted
    download([sys.executable, "-P", program, *arguments], f"{what} from conda-forge", stop)


def download(
    argv: Sequence[str], what: str, stop: Stop, env: Mapping[str, str] | None = None
) -> None:
    """Run a program that downloads `what`, and raise its last words if it fails."""
    status, _, said = processes.capture(argv, stop, env=env)
    if status:
        last_words = "\n".join(said.splitlines()[-2:])
        advice = cuda_home_advice("12.6") if re.match("cuda|nvidia", what) else ""
        raise MachineError(f"could not download {what}", f"{last_words}\n{advice}".strip())
