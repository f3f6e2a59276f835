"""A dependency as a stage of an image, built by the same commands as a project."""

from dataclasses import dataclass, field
from pathlib import Path

from pipelines.config.model import Dependency
from pipelines.errors import InputError, PipelinesError, RunFailure
from pipelines.images.environment import DEPENDENCIES
from pipelines.images.remotes import Remotes
from pipelines.images.stages import BuildScript
from pipelines.project.snapshot import take_snapshot
from pipelines.results.result import PinnedDependency
from pipelines.runner.spec.systems import SYSTEMS, detect_system
from pipelines.runner.spec.systems.base import BuildSystem
from pipelines.support.archives import Archive
from pipelines.support.shell import Value, assignments, read_script
from pipelines.support.text import digest

_BUILD_SCRIPT = "build-dependency.sh"


@dataclass(frozen=True)
class DependencyBuild:
    """How one dependency is built into an image.

    `key` needs only the commit. The sources are fetched in `add_to`, when an image has to be built.
    """

    dependency: Dependency
    pinned: PinnedDependency
    failure: PipelinesError | None
    """Why the dependency's commit is not known, if it is not."""
    remotes: Remotes = field(repr=False)

    @classmethod
    def of(cls, name: str, dependency: Dependency, remotes: Remotes) -> "DependencyBuild":
        """Pin a dependency to a commit. A failure to do so is raised later, by `add_to`."""
        try:
            return cls(dependency, remotes.pin(name, dependency), None, remotes)
        except PipelinesError as error:
            unknown = PinnedDependency(name=str(name), git="", ref=str(dependency.ref), commit="")
            return cls(dependency, unknown, error, remotes)

    @property
    def key(self) -> str:
        """A hash of the commit, the options and the commands that may build the dependency."""
        # Which system applies is known only once the sources are fetched, so all of them count.
        systems = [str(system) for system in SYSTEMS.values()]
        commands = systems, read_script(__file__, _BUILD_SCRIPT), DEPENDENCIES
        dependency = self.dependency
        return digest(self.pinned.commit, dependency.configure, dependency.system, commands)

    def add_to(self, context: Archive) -> BuildScript:
        """Add the sources to an image's build context, and return the script that builds them."""
        if self.failure:
            raise self.failure
        with (
            self.remotes.checkout(self.dependency, self.pinned) as folder,
            take_snapshot(folder, with_git=True) as snapshot,
        ):
            snapshot.add_to(context, "src", snapshot.names)
            snapshot.add_repository(context, "src")
            try:
                system = SYSTEMS[self.dependency.system or self._detect_system_name(folder)]
            except InputError:
                cause = f"the dependency {self.pinned.name} has no build file at its top"
                raise RunFailure(cause, category="configure") from None
            return BuildScript(system.packages, self._script(system, set(snapshot.names)))

    def _detect_system_name(self, folder: Path) -> str:
        """Tell the build system. Where there are several, options such as MPI=1 choose make."""
        if (folder / "configure").exists():
            return "autotools"
        detected = detect_system(folder).name
        options = self.dependency.configure
        has_make_options = options and not any(option.startswith("-") for option in options)
        has_plain_makefile = detected != "autotools" and (folder / "Makefile").exists()
        if has_make_options and has_plain_makefile:
            return "make"
        return detected

    def _script(self, system: BuildSystem, source_names: set[str]) -> str:
        """Write the bash that builds and installs the dependency."""
        options = self.dependency.configure
        inputs: dict[str, Value] = {
            "install_folder": DEPENDENCIES,
            "builds_in_copy": system.builds_in_copy,
            "bootstrap_command": _bootstrap_command(system, source_names),
            "configure_command": system.configure,
            "unrecognised_command": system.unrecognised,
            "compile_command": system.compile,
            "install_command": system.install,
            "configure_options": options,
            "variables": [f"{name}={value}" for name, value in system.variables.items()],
            "make_options": options if system.name == "make" else (),
        }
        return assignments(inputs) + read_script(__file__, _BUILD_SCRIPT)


def _bootstrap_command(system: BuildSystem, source_names: set[str]) -> str:
    """Choose the command that generates a configure script, or "" if none is needed."""
    if source_names.isdisjoint(system.bootstrap_inputs):
        return ""
    if "autogen.sh" in source_names:
        return "NOCONFIGURE=1 bash autogen.sh"
    return system.bootstrap
