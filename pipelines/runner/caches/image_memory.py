"""The ids that image tags had when the engine was last asked, so a cached run needs no engine."""

import contextlib
from pathlib import Path

import msgspec

from pipelines.images.recipe import Stage
from pipelines.support.files import write_whole


class _Known(msgspec.Struct):
    arch: str = ""
    ids: dict[str, str] = {}


class ImageMemory:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._known = self._read()

    @property
    def arch(self) -> str:
        return self._known.arch

    def id_of(self, stage: Stage) -> str | None:
        return self._known.ids.get(stage.tag(self.arch))

    def remember(self, stage: Stage, arch: str, image_id: str) -> None:
        if (self.arch, self.id_of(stage)) != (arch, image_id):
            self._known = _Known(arch, self._read().ids | {stage.tag(arch): image_id})
            with contextlib.suppress(OSError):
                write_whole(self._path, msgspec.json.encode(self._known))

    def _read(self) -> _Known:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=_Known)
        except (OSError, msgspec.DecodeError):
            return _Known()
