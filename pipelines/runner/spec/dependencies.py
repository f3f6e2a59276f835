"""A dependency as a stage of an image, built by the same commands as a project."""

import shlex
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
from pipelines.support.processes import STRICT_BASH
from pipelines.support.text import digest

_START = f"""\
export SOURCE_DIR=$PWD/src INSTALL_DIR={DEPENDENCIES} PIPELINES_JOBS=$(nproc)
if headers=$(mpicc --showme:incdirs 2>/dev/null); then
  export MPI_HOME=$(dirname "${{headers%% *}}")
fi
mkdir -p "$INSTALL_DIR"/{{bin,lib}} .cell/state
touch started
"""
_KEEP_LOG = " 2>&1 | tee .cell/state/configure.log\n"
_REFUSE_IGNORED = '[[ ! $ignored ]] || { echo "error: its build ignores" $ignored; exit 1; }\n'
# nccl-tests, for one, has no rule to install.
_END = """\
has_installed() { [[ $(find "$INSTALL_DIR" -cnewer started ! -type d) ]]; }
built() { find build -newer started ! -path '*/CMakeFiles/*' ! -type d "$@"; }
if ! has_installed; then
  built -regex '.*\\.\\(a\\|so[.0-9]*\\)' -exec cp -Pt "$INSTALL_DIR/lib" {} +
  built ! -regex '.*\\.so[.0-9]*' -perm -u+x -exec cp -t "$INSTALL_DIR/bin" {} +
fi
has_installed || { echo 'error: it installs nothing'; exit 1; }
"""


@dataclass(frozen=True)
class DependencyBuild:
    """What only an image that has to be built needs: the sources, and their build system."""

    dependency: Dependency
    pinned: PinnedDependency
    failure: PipelinesError | None
    """Why its commit is not known."""
    remotes: Remotes = field(repr=False)

    @classmethod
    def of(cls, name: str, dependency: Dependency, remotes: Remotes) -> "DependencyBuild":
        try:
            return cls(dependency, remotes.pin(name, dependency), None, remotes)
        except PipelinesError as error:
            unknown = PinnedDependency(name=str(name), git="", ref=str(dependency.ref), commit="")
            return cls(dependency, unknown, error, remotes)

    @property
    def key(self) -> str:
        how = [str(each) for each in SYSTEMS.values()], _START, _END
        return digest(self.pinned.commit, self.dependency.configure, self.dependency.system, how)

    def add_to(self, context: Archive) -> BuildScript:
        if self.failure:
            raise self.failure
        with (
            self.remotes.checkout(self.dependency, self.pinned) as folder,
            take_snapshot(folder, with_git=False) as snapshot,
        ):
            snapshot.add_to(context, "src", snapshot.names)
            try:
                system = SYSTEMS[self.dependency.system or self._system_name(folder)]
            except InputError:
                cause = f"the dependency {self.pinned.name} has no build file at its top"
                raise RunFailure(cause, category="configure") from None
            return BuildScript(system.packages, self._script(system, set(snapshot.names)))

    def _system_name(self, folder: Path) -> str:
        """Of several build systems, options such as MPI=1 choose the Makefile."""
        if (folder / "configure").exists():
            return "autotools"
        found = detect_system(folder).name
        options = self.dependency.configure
        is_for_make = options and not any(word.startswith("-") for word in options)
        has_choice = found != "autotools" and (folder / "Makefile").exists()
        return "make" if is_for_make and has_choice else found

    def _script(self, system: BuildSystem, names: set[str]) -> str:
        options = self.dependency.configure

        def step(folder: str, command: str, *arguments: str) -> str:
            return f"(cd {folder} && {shlex.join([*STRICT_BASH, command, 'step', *arguments])})\n"

        script = "cp -a src build\n" if system.builds_in_copy else "mkdir build\n"
        script += _START
        if names.intersection(system.bootstrap_inputs):
            has_script = "autogen.sh" in names
            script += step(
                "src", "NOCONFIGURE=1 bash autogen.sh" if has_script else system.bootstrap
            )
            script += "[[ ! -e src/config.status ]] || make -C src distclean\n"
        for_make = options if system.name == "make" else ()
        script += step("build", system.configure, *options).rstrip() + _KEEP_LOG
        script += f"ignored=$( {step('.', system.unrecognised, *options)})\n{_REFUSE_IGNORED}"
        script += step("build", system.compile, *for_make)
        script += step("build", system.install, *for_make)
        return script + _END
