"""Unpacks one package of conda-forge: python conda.py NAME=VERSION PLATFORM FOLDER CACHE

With ~= in place of =, the nearest version of the same major one will do. This runs as a program,
as pip does, so that it can be stopped.
"""

import asyncio
import os
import re
import sys
from pathlib import Path

from rattler import Channel, ChannelConfig, Client, Gateway, RepoDataRecord, Subdir
from rattler.package_streaming import download_and_extract

# The = of "cuda-nvcc-tools=12.6", or the ~= of "cuda-cuobjdump~=12.6".
_OPERATOR = re.compile("(~?=)")


async def unpack(requirement: str, platform: str, folder: Path, cache: Path) -> None:
    """Unpack the newest build that meets a requirement into `folder`, or exit with the reason."""
    name, operator, version = _OPERATOR.split(requirement)
    wanted = tuple(map(int, version.split(".")))
    alias = os.environ.get("CONDA_CHANNEL_ALIAS")
    config = ChannelConfig(alias) if alias else None
    channel = Channel("conda-forge", config)
    client = Client.default_client()
    records_by_subdir = await Gateway(cache, client=client).query(
        [channel],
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
    asyncio.run(unpack(sys.argv[1], sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4])))
    os._exit(0)  # the library's threads can crash an interpreter that is shutting down
