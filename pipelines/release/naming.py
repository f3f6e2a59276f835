"""Names a release's files, which lie in one folder, though many runs and shards have made them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec

from pipelines.errors import InputError

_SAME_WHEEL_FIX = (
    "pip tells wheels apart only by project, version, Python and platform. Give each CUDA version\n"
    "a project of its own, as in wheel-name: \"NAME-cu{{ cuda.split('.')[0] }}\",\n"
    "and keep the job to one compiler and distro with when."
)


class ReleaseFile(msgspec.Struct, frozen=True, kw_only=True):
    """A file of a release, before it is known whether another wants the same name."""

    kind: Literal["python", "tarball", "artifact"]
    """A wheel or an sdist, whose name pip reads; a tarball of ours; or any other file of a job.
    Of two that want one name, the earlier kind has it."""
    name: str
    other_name: str
    """Its name in a shard, and in the release if another has its `name` too."""
    origin: str
    """The run that made it, for messages."""


def asset_name(text: str) -> str:
    """Make a file name that GitHub keeps as it is, so that SHA256SUMS stays right."""
    return re.sub(r"[^\w.+-]", "-", text, flags=re.ASCII).strip(".")


def final_names(files: Sequence[ReleaseFile], reserved: Sequence[str]) -> dict[ReleaseFile, str]:
    """Choose each file's name. Raise InputError for two that cannot be told apart."""
    by_name: dict[str, list[ReleaseFile]] = {}
    for file in files:
        by_name.setdefault(file.name, []).append(file)

    names = {}
    for name, rivals in by_name.items():
        for_pip = [file for file in rivals if file.kind == "python"]
        if len(for_pip) > 1:
            cause = f"{for_pip[0].origin} and {for_pip[1].origin} both make {name}"
            raise InputError(cause, _SAME_WHEEL_FIX)
        keepers = for_pip or [file for file in rivals if file.kind == "tarball"]
        if len(rivals) == 1 and name not in reserved:
            keepers = rivals
        for file in rivals:
            names[file] = name if file in keepers else file.other_name
    return names


def give_final_names(folder: Path, files: Sequence[ReleaseFile], reserved: Sequence[str]) -> None:
    """Rename the files of a whole release, each of which is in `folder` under its other name."""
    for file, name in final_names(files, reserved).items():
        if name != file.other_name and (folder / name).exists():
            raise InputError(f"two artifacts are named {name}", "Rename one.")
        (folder / file.other_name).rename(folder / name)
