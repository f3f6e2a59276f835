"""The record of a release's files: manifest.json, and SHA256SUMS over all of them."""

from pathlib import Path
from typing import NamedTuple

import msgspec

from pipelines.errors import InputError
from pipelines.release.naming import ReleaseFile, give_final_names
from pipelines.results.result import PinnedDependency
from pipelines.results.storage import encode, read_stored
from pipelines.support.debug import logger
from pipelines.support.files import sha256_of, write_whole

MANIFEST = "manifest.json"
CHECKSUMS = "SHA256SUMS"


class CellRecord(msgspec.Struct, frozen=True, kw_only=True):
    """The image, compiler and packages with which one cell of a release was built."""

    id: str
    axes: dict[str, str]
    image: str | None
    distro: str
    compiler: str
    cuda: str | None
    wheels: list[str]
    packages: dict[str, str]
    """The version of each distro package in the image."""
    dependencies: list[PinnedDependency] = []


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """The contents of manifest.json."""

    version: int = 1
    """The version of this format."""
    name: str
    release: str
    """The version that is released."""
    tag: str
    commit: str
    notes: str
    cells: list[CellRecord]
    shard: str | None = None
    """I/N if the folder holds only one shard's files, and None for a whole release."""
    files: list[ReleaseFile] = []
    """In a shard: its files, which get their names when all shards are joined."""
    python: list[str] = []
    """The names of the wheels and the sdist."""


class SealedRelease(NamedTuple):
    """A folder of release files, whose checksums have been verified."""

    manifest: Manifest
    checksums: dict[Path, str]
    """The SHA-256 of each file, including manifest.json and SHA256SUMS."""


def seal(folder: Path, manifest: Manifest) -> None:
    """Name a whole release's files. Write manifest.json, and then SHA256SUMS over all files."""
    if manifest.files and not manifest.shard:
        give_final_names(folder, manifest.files, reserved=(MANIFEST, CHECKSUMS))
        for_pip = sorted(file.name for file in manifest.files if file.kind == "python")
        manifest = msgspec.structs.replace(manifest, files=[], python=for_pip)
    write_whole(folder / MANIFEST, encode(manifest))
    lines = [f"{_checksum(path)}  {path.name}\n" for path in sorted(folder.iterdir())]
    write_whole(folder / CHECKSUMS, "".join(lines))


def open_sealed(folder: Path, *, whole: bool = True) -> SealedRelease:
    """Read a folder's manifest, and verify its files against SHA256SUMS.

    With `whole`, a folder that holds only one shard of a release is refused.
    """
    manifest = read_stored(folder / MANIFEST, Manifest, "manifest")
    if whole and manifest.shard:
        raise InputError(f"{folder} is only shard {manifest.shard}", "Use `dist --join` first.")

    checksums = _listed_checksums(folder)
    for path, checksum in checksums.items():
        if not path.is_file() or _checksum(path) != checksum:
            raise InputError(f"{path} does not match {CHECKSUMS}", "Build it again with `dist`.")

    checksums[folder / CHECKSUMS] = _checksum(folder / CHECKSUMS)
    return SealedRelease(manifest, checksums)


def files_of_release(folder: Path) -> list[Path]:
    """List the files in a folder that a release has put there, and nobody has changed."""
    try:
        read_stored(folder / MANIFEST, Manifest, "manifest")
        listed = _listed_checksums(folder)
    except (InputError, OSError, ValueError) as error:
        logger.debug("%s holds no earlier release: %s", folder, error)
        return []
    return [path for path in listed if path.is_file() and _checksum(path) == listed[path]]


def _listed_checksums(folder: Path) -> dict[Path, str]:
    checksums = {}
    for line in (folder / CHECKSUMS).read_text().splitlines():
        checksum, name = line.split("  ", 1)
        checksums[folder / Path(name).name] = checksum
    return checksums


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return sha256_of(file)
