"""Fetches from conda-forge, by hash. It runs as a program, as pip does, so it can be stopped.

    python conda.py NAME=VERSION PLATFORM FOLDER CACHE     unpacks one package
    python conda.py VERSION PLATFORM FOLDER CACHE PREFIX   installs Python, to be moved to PREFIX

To unpack with ~= in place of =, the nearest version of the same major one will do.
"""

import asyncio
import os
import re
import sys
from pathlib import Path

from rattler import (
    Channel,
    ChannelConfig,
    Client,
    Gateway,
    GenericVirtualPackage,
    PackageName,
    RepoDataRecord,
    Subdir,
    Version,
    install,
    solve,
)
from rattler.exceptions import SolverError
from rattler.package import BuildString
from rattler.package_streaming import download_and_extract

# The = of "cuda-nvcc-tools=12.6", or the ~= of "cuda-cuobjdump~=12.6".
_OPERATOR = re.compile("(~?=)")


async def unpack(requirement: str, platform: str, folder: Path, cache: Path) -> None:
    """Unpack the newest build that meets a requirement into `folder`, or exit with the reason."""
    name, operator, version = _OPERATOR.split(requirement)
    wanted = tuple(map(int, version.split(".")))
    client = Client.default_client()
    records_by_subdir = await Gateway(cache, client=client).query(
        [_channel()],
        [Subdir(platform), "noarch"],
        [name],
        recursive=False,
    )

    same_major: list[RepoDataRecord] = []
    for records in records_by_subdir:
        same_major += [record for record in records if _major_minor(record)[0] == wanted[0]]
    nearest = _nearest_version(same_major, wanted)
    if nearest is None or (operator == "=" and nearest != wanted):
        sys.exit(f"conda-forge has no {name} {version} for {platform}")
    builds = [record for record in same_major if _major_minor(record) == nearest]
    record = max(builds, key=lambda build: (build.version, build.build_number))

    if not record.sha256:
        sys.exit(f"conda-forge gives no hash of {record.file_name}")
    sha256, _ = await download_and_extract(client, record.url, folder, record.sha256)
    if sha256 != record.sha256:
        sys.exit(f"{record.file_name} does not have the hash that conda-forge gives")


async def install_python(
    version: str, platform: str, folder: Path, cache: Path, prefix: str
) -> None:
    """Install an interpreter with pip and its libraries, so that it works once at `prefix`."""
    client = Client.default_client()
    # The oldest C library that conda-forge builds for, so that it runs in any image.
    system = {"__glibc": "2.17", "__linux": "3.10", "__unix": "0"}
    virtual = [
        GenericVirtualPackage(PackageName(name), Version(system[name]), BuildString("0"))
        for name in system
    ]
    # A build such as h9c0c6dc_100_cp313t is free-threaded.
    build = "^.*_cp3[0-9]+t$" if version.endswith("t") else "^.*_(cpython|cp3[0-9]+)$"
    try:
        records = await solve(
            [_channel()],
            [f'python[version="{version.removesuffix("t")}.*", build="{build}"]', "pip"],
            gateway=Gateway(cache, client=client),
            platforms=[Subdir(platform), "noarch"],
            virtual_packages=virtual,
        )
    except SolverError:
        sys.exit(f"conda-forge has no Python {version} for {platform}")
    for record in records:
        if not record.sha256:  # which is what each download is checked against
            sys.exit(f"conda-forge gives no hash of {record.file_name}")
    await install(
        records,
        folder,
        cache_dir=cache / "packages",
        platform=Subdir(platform),
        show_progress=False,
        client=client,
        alternative_target_prefix=prefix,
    )


def _channel() -> Channel:
    alias = os.environ.get("CONDA_CHANNEL_ALIAS")
    return Channel("conda-forge", ChannelConfig(alias) if alias else None)


def _major_minor(record: RepoDataRecord) -> tuple[int, ...]:
    """Return (12, 6) for a package of version 12.6.85."""
    return tuple(map(int, str(record.version).split(".")[:2]))


def _nearest_version(
    records: list[RepoDataRecord], wanted: tuple[int, ...]
) -> tuple[int, ...] | None:
    """Return the oldest version from `wanted` on, or else the newest that there is."""
    versions = sorted({_major_minor(record) for record in records})
    for version in versions:
        if version >= wanted:
            return version
    return versions[-1] if versions else None


if __name__ == "__main__":
    wanted, subdir, into, cache_folder, *moved_to = sys.argv[1:]
    if moved_to:
        asyncio.run(install_python(wanted, subdir, Path(into), Path(cache_folder), *moved_to))
    else:
        asyncio.run(unpack(wanted, subdir, Path(into), Path(cache_folder)))
    os._exit(0)  # the library's threads can crash an interpreter that is shutting down
