"""Finding and loading a project's matrix.yaml."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pipelines
from pipelines.config.document import MOST_BYTES
from pipelines.config.load import SMALLEST_FILE, load_config
from pipelines.config.model import Config, Variant
from pipelines.config.problems import Problems
from pipelines.errors import InputError
from pipelines.git import Repository
from pipelines.matrix.catalogue import Catalogue, load_catalogue
from pipelines.matrix.matrix import Matrix, resolve_matrix
from pipelines.matrix.validation import all_secrets, settings_layers, setup_files
from pipelines.support import secrets
from pipelines.support.debug import ignoring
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
        """The folder of matrix.yaml, where the paths in that file start."""
        return self.file.parent

    @property
    def config(self) -> Config:
        """The contents of matrix.yaml, as written."""
        return self.matrix.config

    @cached_property
    def source(self) -> Path:
        """The folder whose files are given to runs."""
        return (self.folder / self.config.project.source).resolve()

    def wheel_folder(self, job: Variant) -> str:
        """Return the folder in the sources that has a wheel job's pyproject.toml, or "" for all."""
        folder = job.wheel if isinstance(job.wheel, str) else self.config.project.subfolder
        normal = os.path.normpath(folder or ".")
        return "" if normal == "." else normal

    @property
    def top_folder(self) -> Path:
        """The folder of the top build file."""
        return self.source / (self.config.project.subfolder or "")

    @property
    def name(self) -> str:
        """The name in matrix.yaml, or else the source folder's."""
        return str(self.config.project.name or self.source.name)

    @property
    def output(self) -> Path:
        """The folder in which pipelines keeps results and logs."""
        return self.folder / OUTPUT_FOLDER

    @cached_property
    def repository(self) -> Repository | None:
        """The git working tree that holds matrix.yaml, or None."""
        return Repository.around(self.folder)

    @property
    def root(self) -> Path:
        """The folder where path filters and the names of changed files start."""
        return self.repository.root if self.repository else self.folder

    @property
    def source_prefix(self) -> str:
        """The path from `root` to `source`, which is "." if they are the same."""
        return os.path.relpath(self.source, self.root)

    @cached_property
    def commit(self) -> str | None:
        """The commit that is checked out, or None."""
        return self.repository.commit() if self.repository else None

    def commit_named(self, ref: str) -> str:
        """Return the commit of a branch, a tag or any other ref, or raise InputError."""
        commit = self.repository.commit(ref) if self.repository else None
        if not commit:
            raise InputError(f'git does not know "{ref}" here', "Fetch it, or check its spelling.")
        return commit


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
    """Check and resolve the bytes of the matrix.yaml at `path`, and declare its secrets.

    Turn `check_paths` off for the file of another commit, whose paths need not exist now.
    """
    secrets.declare_logins_in(decode_text(data))  # first, since an error may quote a line
    problems = Problems()
    config = load_config(data, shown(path), problems)
    secrets.declare_names(all_secrets(config))
    if check_paths:
        _check_paths(config, path.parent, problems)
    return resolve_matrix(config, catalogue_of(path.parent), problems)


def catalogue_of(project_folder: Path) -> Catalogue:
    """Load the catalogue that pipelines ships, and over it the project's own."""
    files = data_files(project_folder, "catalogue.yaml")
    return load_catalogue(tuple((shown(file), file.read_bytes()) for file in files))


def find_file(file: str | Path | None) -> Path:
    """Find matrix.yaml: by `file`, by PIPELINES_FILE, or in the current folder or above it."""
    named = file or os.environ.get("PIPELINES_FILE")
    if named:
        path = Path(named)
        if path.is_dir():
            path /= FILE_NAME
        return path.parent.resolve() / path.name
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / FILE_NAME).is_file():
            return folder / FILE_NAME
    fix = f"Write one (`{SMALLEST_FILE}` is enough), or name it with --file."
    if Path("matrix.yml").exists():
        fix = f"Rename matrix.yml to {FILE_NAME}, or name it with --file."
    raise InputError(f"no {FILE_NAME} in {Path.cwd()} or above it", fix)


def data_folders(project_folder: Path) -> list[Path]:
    """List the images/ folder that pipelines ships, then the project's own, which overrides it."""
    package = Path(pipelines.__file__).resolve().parent
    in_wheel = package / "shipped_images"
    shipped = in_wheel if in_wheel.is_dir() else package.parent / "images"
    return list(dict.fromkeys([shipped, project_folder / "images"]))


def data_files(project_folder: Path, name: str) -> list[Path]:
    """List the files called `name` in the images/ folders, with the project's own last."""
    paths = [folder / name for folder in data_folders(project_folder)]
    return [path for path in paths if path.is_file()]


def shown(path: Path) -> str:
    """Write a path as a user in the current folder would type it."""
    if path.is_relative_to(Path.cwd()):
        return str(path.relative_to(Path.cwd()))
    return str(path)


def _check_paths(config: Config, folder: Path, problems: Problems) -> None:
    """Report each path in matrix.yaml that is missing or out of bounds. `folder` is the file's."""
    source = config.project.source
    subfolder = config.project.subfolder
    if not (folder / source).is_dir():
        _report_missing("folder", source, folder, problems)
    elif subfolder and _may_lead_outside(subfolder):
        problems.add(subfolder, f'"{subfolder}" is outside the sources', "Move project.source up.")
    elif subfolder and not (folder / source / subfolder).is_dir():
        problems.add(subfolder, f'there is no folder "{subfolder}"', "It starts at project.source.")

    # A path with "{{" is a template, which has a value only in a cell.
    for layer in settings_layers(config):
        dockerfile = layer.dockerfile
        if dockerfile and "{{" not in dockerfile and not (folder / dockerfile).is_file():
            _report_missing("file", dockerfile, folder, problems)
    for pattern in setup_files(config):
        if _may_lead_outside(pattern):
            fix = f"Name files under the folder of {FILE_NAME}."
            problems.add(pattern, f'"{pattern}" is outside the project', fix)
        elif "{{" not in pattern and not matching_paths(folder, pattern):
            _report_missing("file", pattern, folder, problems)


def _may_lead_outside(path: str) -> bool:
    return Path(path).is_absolute() or ".." in Path(path).parts


def _report_missing(noun: str, path: str, folder: Path, problems: Problems) -> None:
    """Report a missing file or folder, and suggest one of the names that are there."""
    parent = (folder / path).parent
    siblings = []
    if parent.is_dir():
        siblings = sorted(sibling.name for sibling in parent.iterdir())
    fix = f"{suggest(Path(path).name, siblings, 'There')} Paths start at {FILE_NAME}."
    problems.add(path, f'there is no {noun} "{path}"', fix.strip())


def matching_paths(folder: Path, pattern: str) -> list[Path]:
    """List the paths under `folder` that `pattern` stands for, as a name or else as a glob."""
    if (folder / pattern).exists():
        return [folder / pattern]
    with ignoring(ValueError, doing=f"expanding the glob {pattern}"):
        return sorted(folder.glob(str(pattern)))
    return []
