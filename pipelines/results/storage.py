"""The layout of .pipelines/, and the reading and writing of what is stored there."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import msgspec

from pipelines.errors import InputError, MachineError
from pipelines.matrix.plan import RunId
from pipelines.results.result import Result
from pipelines.support.debug import logger
from pipelines.support.files import remove, write_whole
from pipelines.support.text import slug

T = TypeVar("T", bound=msgspec.Struct)

HOST_FOLDER = "_host"  # no cell's id starts with _

_BUILD_LOGS = (
    "config.log",
    "CMakeConfigureLog.yaml",
    "CMakeError.log",
    "CMakeCache.txt",
    "meson-log.txt",
)


class RunFiles:
    """The paths of one run's files in the output folder."""

    def __init__(self, output: Path, run_id: RunId) -> None:
        job, cell, variant = run_id
        self._name = job
        if variant:
            self._name += "." + slug(variant).replace(".", "_")
        self._is_build = job == "build"
        self.folder = output / (cell or HOST_FOLDER)
        self.log = self.folder / f"{self._name}.log"
        self.result = self.folder / f"{self._name}.json"
        self.lock = output / "_locks" / (cell or f"_{self._name}")

    @property
    def artifacts(self) -> Path:
        return self.folder / f"{self._name}.artifacts"

    @property
    def coverage(self) -> Path:
        """The run's line coverage, as JSON."""
        return self.folder / f"{self._name}.lines"

    @property
    def install(self) -> Path:
        return self.folder / "install"

    @property
    def branches(self) -> Path:
        """The `#if` branches that the run did not compile, as JSON."""
        return self.folder / f"{self._name}.branches"

    @property
    def compile_commands(self) -> Path:
        return self.folder / "compile_commands.json"

    @property
    def generated(self) -> Path:
        """The headers that the build made, which an editor needs."""
        return self.folder / "generated"

    @property
    def editor_commands(self) -> Path:
        """The compilation database, rewritten for an editor on the host."""
        return self.folder / "editor/compile_commands.json"

    @property
    def stamp(self) -> Path:
        """The result cache's record of which entry the files in this folder belong to."""
        return self.folder / f".{self._name}.stamp"

    @property
    def scratch(self) -> Path:
        """A temporary folder for files that are not yet complete."""
        return self.folder / f".{self._name}.partial"

    def earlier_log(self, attempt: int) -> Path:
        """Return where the log of a failed attempt is kept when the run is retried."""
        return self.folder / f"{self._name}.log.{attempt}"

    def owned(self) -> list[Path]:
        """List the files and folders that the run may make, other than its result."""
        paths = [self.log, self.artifacts, self.coverage, self.branches]
        if self._is_build:
            paths += [self.install, self.compile_commands, self.generated]
            paths += [self.folder / name for name in _BUILD_LOGS]
        return paths

    def clear(self, *, keep_result: bool = False, keep_earlier_logs: bool = False) -> None:
        """Remove the run's files. The result goes first, so no old pass stands beside new files."""
        self.folder.mkdir(parents=True, exist_ok=True)
        paths = [] if keep_result else [self.result]
        paths += [self.stamp, *self.owned()]
        if not keep_earlier_logs:
            paths += self.folder.glob(f"{self._name}.log.[0-9]*")
        if self._is_build:
            paths.append(self.editor_commands)
        for path in paths:
            remove(path)


class _Versioned(msgspec.Struct):
    """The one key that every stored format has."""

    version: int


@functools.cache
def _newest_version(kind: type[msgspec.Struct]) -> int:
    """Return a stored format's newest version, which is the default of its `version`."""
    defaults = {field.name: field.default for field in msgspec.structs.fields(kind)}
    return int(defaults["version"])


def prepare_output(output: Path) -> None:
    """Create the output folder, with a .gitignore that hides all of it from git."""
    try:
        if not (output / ".gitignore").exists():
            write_whole(output / ".gitignore", "*\n")
    except OSError as error:
        raise MachineError(f"cannot write {output}: {error.strerror}") from None


def write_result(path: Path, result: Result) -> None:
    write_whole(path, encode(result))


def encode(value: object) -> bytes:
    """Return a value as indented JSON. A type that JSON lacks, such as a path, is a string."""
    return msgspec.json.format(msgspec.json.encode(value, enc_hook=str)) + b"\n"


def read_result(path: Path) -> Result | None:
    """Read a result, or return None for a file that is absent, damaged or something else."""
    try:
        result = msgspec.json.decode(path.read_bytes(), type=Result)
    except (OSError, msgspec.DecodeError) as error:
        logger.debug("no result in %s: %r", path, error)
        return None
    if result.version > _newest_version(Result):
        return None
    return result


def last_results(output: Path, runs: Iterable[RunId]) -> list[Result]:
    """Read the results that these runs' jobs have left in their cells, of whatever variant."""
    paths = set()
    for job, cell, _variant in runs:
        folder = output / (cell or HOST_FOLDER)
        paths |= {*folder.glob(f"{job}.json"), *folder.glob(f"{job}.*.json")}
    return [result for result in map(read_result, sorted(paths)) if result]


def read_stored(path: Path, kind: type[T], noun: str) -> T:
    """Read a JSON file of a versioned format, which error messages call `noun`, such as "plan".

    Raises InputError if the file is unreadable, damaged, or of a newer version of the format.
    """
    try:
        data = path.read_bytes()
        version = msgspec.json.decode(data, type=_Versioned).version
        if version > _newest_version(kind):
            raise InputError(f"{path} has format version {version}", "Upgrade pipelines.")
        return msgspec.json.decode(data, type=kind)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is not a stored {noun}: {error}") from None
