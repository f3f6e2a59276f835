"""The programs that the tests need and Debian lacks, fetched from conda-forge on first use."""

import asyncio
import os
import subprocess
import sys

from filelock import FileLock
from platformdirs import user_cache_path

PACKAGES = {
    "act": "act",
    "actionlint": "actionlint",
    "apptainer": "apptainer",
    "ccache": "ccache",  # GitHub's runners lack it
    "weed": "seaweedfs",
}


def fetch(program):
    """Return the program's path, or None if it cannot be had."""
    if program not in PACKAGES:
        return None
    folder = user_cache_path("pipelines-test-tools", ensure_exists=True) / program
    with FileLock(f"{folder}.lock"):
        if not (folder / "done").exists():
            if subprocess.run([sys.executable, __file__, PACKAGES[program], folder]).returncode:
                return None
            (folder / "done").touch()
    return str(folder / "bin" / program)


async def install(package, folder):
    import rattler

    records = await rattler.solve(
        ["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(*sys.argv[1:]))
    os._exit(0)  # the library's threads can crash an interpreter that is shutting down
