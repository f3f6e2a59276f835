"""Finding and loading a project's matrix.yaml."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pipelines
from pipelines.config.document import MOST_BYTES
from pipelines.config.load import SMALLEST_FILE, load_config
from pipelines.config.model import Config
from pipelines.config.problems import Problems
from pipelines.errors import InputError
from pipelines.git import Repository
from pipelines.matrix.catalogue import Catalogue, load_catalogue
from pipelines.matrix.matrix import Matrix, resolve_matrix
from pipelines.matrix.validation import all_secrets, settings_layers, setup_files
from pipelines.support import secrets
from pipelines.support.text import decode_text, suggest

FILE_NAME = "matrix.yaml"
OUTPUT_FOLDER = ".pipelines"


@dataclass(frozen=True)
class Project:
    """A matrix.yaml and the checkout around it."""

    file: Path
    matrix: Matrix

    @property
    def folder(self) -> Path:
        return self.file.parent

    @property
    def config(self) -> Config:
        return self.matrix.config

    @cached_property
    def source(self) -> Path:
        return (self.folder / self.config.project.source).resolve()

    @property
    def top_folder(self) -> Path:
        """The folder of the top build file."""
        return self.source / (self.config.project.subfolder or "")

    @property
    def name(self) -> str:
        return str(self.config.project.name or self.source.name)

    @property
    def output(self) -> Path:
        return self.folder / OUTPUT_FOLDER

    @cached_property
    def repository(self) -> Repository | None:
        return Repository.around(self.folder)

    @property
    def root(self) -> Path:
        """Where path filters and the names of changed files start."""
        return self.repository.root if self.repository else self.folder

    @property
    def source_prefix(self) -> str:
        return os.path.relpath(self.source, self.root)

    @cached_property
    def commit(self) -> str | None:
        return self.repository.commit() if self.repository else None

    def commit_named(self, ref: str) -> str:
        if commit := self.repository and self.repository.commit(ref):
            return commit
        raise InputError(f'git does not know "{ref}" here', "Fetch it, or check its spelling.")


def open_project(file: str | Path | None = None) -> Project:
    """Open the project of `file`, or of the matrix.yaml in the current folder or above it."""
    path = find_file(file)
    try:
        with path.open("rb") as stream:
            data = stream.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "Check --file.") from None
    return Project(path, read_matrix(data, path))


def read_matrix(data: bytes, path: Path, *, check_paths: bool = True) -> Matrix:
    secrets.declare_logins_in(decode_text(data))  # first, since an error may quote a line
    problems = Problems()
    config = load_config(data, shown(path), problems)
    secrets.declare_names(all_secrets(config))
    if check_paths:
        _check_paths(config, path.parent, problems)
    return resolve_matrix(config, catalogue_of(path.parent), problems)


def catalogue_of(project_folder: Path) -> Catalogue:
    files = data_files(project_folder, "catalogue.yaml")
    return load_catalogue(tuple((shown(file), file.read_bytes()) for file in files))


def find_file(file: str | Path | None) -> Path:
    if file := file or os.environ.get("PIPELINES_FILE"):
        path = Path(file) / FILE_NAME if Path(file).is_dir() else Path(file)
        return path.parent.resolve() / path.name
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / FILE_NAME).is_file():
            return folder / FILE_NAME
    fix = f"Write one (`{SMALLEST_FILE}` is enough), or name it with --file."
    if Path("matrix.yml").exists():
        fix = f"Rename matrix.yml to {FILE_NAME}, or name it with --file."
    raise InputError(f"no {FILE_NAME} in {Path.cwd()} or above it", fix)


def data_folders(project_folder: Path) -> list[Path]:
    """List the toolkit's images/ folder, then the project's own, which overrides it."""
    package = Path(pipelines.__file__).resolve().parent
    in_wheel = package / "shipped_images"
    shipped = in_wheel if in_wheel.is_dir() else package.parent / "images"
    return list(dict.fromkeys([shipped, project_folder / "images"]))


def data_files(project_folder: Path, name: str) -> list[Path]:
    return [folder / name for folder in data_folders(project_folder) if (folder / name).is_file()]


def shown(path: Path) -> str:
    """Write a path as a user here would type it."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _check_paths(config: Config, folder: Path, problems: Problems) -> None:
    def missing(path: str, what: str) -> None:
        parent = (folder / path).parent
        siblings = sorted(each.name for each in parent.iterdir()) if parent.is_dir() else []
        fix = f"{suggest(Path(path).name, siblings, 'There')} Paths start at {FILE_NAME}."
        problems.add(path, f'there is no {what} "{path}"', fix.strip())

    if not (folder / config.project.source).is_dir():
        missing(config.project.source, "folder")
    elif inner := config.project.subfolder:
        if Path(inner).is_absolute() or ".." in Path(inner).parts:
            problems.add(inner, f'"{inner}" is outside the sources', "Move project.source up.")
        elif not (folder / config.project.source / inner).is_dir():
            problems.add(inner, f'there is no folder "{inner}"', "It starts at project.source.")
    for path in (layer.dockerfile for layer in settings_layers(config)):
        if path and "{{" not in path and not (folder / path).is_file():
            missing(path, "file")
    for path in setup_files(config):
        if Path(path).is_absolute() or ".." in Path(path).parts:
            fix = f"Name files under the folder of {FILE_NAME}."
            problems.add(path, f'"{path}" is outside the project', fix)
        elif "{{" not in path and not matching_paths(folder, path):
            missing(path, "file")


def matching_paths(folder: Path, pattern: str) -> list[Path]:
    """List what a name, or else a glob, stands for."""
    if (folder / pattern).exists():
        return [folder / pattern]
    try:
        return sorted(folder.glob(str(pattern)))
    except ValueError:
        return []
