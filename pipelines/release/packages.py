"""Distro packages: the job that makes each kind, and their trial in a clean image."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from pipelines.config.model import JobConfig, PackageKind, SelectorSpec, Settings, Variant
from pipelines.engines.base import WorkspaceSpec
from pipelines.errors import InputError, RunFailure
from pipelines.matrix.architectures import ARCHITECTURES
from pipelines.matrix.cells import Cell
from pipelines.matrix.plan import Plan, Run
from pipelines.matrix.provisions import Provision
from pipelines.project.project import Project
from pipelines.project.source_files import list_files
from pipelines.results.storage import RunFiles
from pipelines.runner.preview import resolve_jobs_of_cell
from pipelines.runner.runner import Runner
from pipelines.runner.spec.model import CellSpec
from pipelines.runner.spec.systems import system_of
from pipelines.support.archives import new_archive
from pipelines.support.shell import Value, assignments, read_script
from pipelines.support.text import comma_separated, decode_text, printable

# The packaging of a project that has no debian/control or no .spec of its own.
_CONTROL_TEMPLATE = """\
Source: {name}
Section: libs
Priority: optional
Maintainer: {maintainer}
Build-Depends: {needs}

Package: {name}
Architecture: any
Depends: ${{shlibs:Depends}}
Description: {name}, with its development files"""
_SPEC_TEMPLATE = """\
%global __requires_exclude ^lib(cuda|cudart|cublas|nccl|nvidia|mpi).*
%global __brp_compress %{{nil}}
Name: {name}
Version: 0
Release: 1%{{?dist}}
Summary: {name}, with its development files
License: See the sources
Source0: %{{name}}-%{{version}}.tar.gz
Source1: install.sh
{needs}
%description
%{{summary}}
%prep
%setup -q
%install
bash %{{SOURCE1}} %{{buildroot}} %{{_lib}}
find %{{buildroot}} ! -type d -printf '"/%%P"\\n' >files.list
%files -f files.list"""

_RPM_TOOLS_BY_FAMILY = {
    "apt": ("rpm", "bzip2", "file", "xz-utils"),
    "dnf": ("rpm-build", "dnf-plugins-core"),
}
# Matches "Version: 1.0" in a spec.
_SPEC_VERSION_LINE = re.compile(r"^(?P<label>Version:\s*).*", re.IGNORECASE | re.MULTILINE)

_CHOOSE_TARBALL_PATH = "tarball=$(mktemp -d)/sources.tar.gz"
_TAR_THE_SOURCES = 'tar -C "$SOURCE_DIR" -czf "$tarball" --exclude=.git --sort=name .'
_TEMPLATE_ENDINGS = (".in", ".cmake", ".cmakein")

_SHORTEST_DEBIAN_NAME = 2
_OUTPUT_LINES_SHOWN = 8


class PackagingScript(NamedTuple):
    """The script that makes one kind of package in one cell, and all that it needs there."""

    file_name: str
    """A file in scripts/."""
    tools: tuple[str, ...]
    """The distro packages that the script runs."""
    inputs: dict[str, Value]
    """The values of the variables that the script declares."""
    setup: tuple[str, ...] = ()
    """Commands that install the build dependencies into the job's image."""
    setup_files: tuple[str, ...] = ()
    needs_build: bool = False
    """Whether configure may generate some of the packaging, which the script finds in the build."""


class PackageContext(NamedTuple):
    """The project and version to package, and the cell in which that is done."""

    project: Project
    version: Version
    maintainer: str
    runner: Runner
    cell: Cell
    is_source: bool
    """True for a source package, whose user has none of the cell's wrappers and variables."""

    @property
    def name(self) -> str:
        """The project's name, changed as needed to be valid for a Debian package."""
        name = re.sub(r"[^a-z0-9.+]+", "-", self.project.name.lower()).strip("-.+")
        return name.ljust(_SHORTEST_DEBIAN_NAME, "0")

    @property
    def spec(self) -> CellSpec:
        """The cell's resolved settings and build commands."""
        spec = resolve_jobs_of_cell(self.project, self.cell)[0].cell
        assert spec is not None
        return spec

    @property
    def install_script(self) -> str:
        """The text of install.sh with its inputs set, to build and install as the cell does."""
        spec = self.spec
        # Inside the cell, the wrappers and the environment already supply the flags and variables.
        carried = spec.settings if self.is_source else Settings()
        inputs: dict[str, Value] = {
            "bootstrap": spec.steps["bootstrap"],
            "configure": spec.steps["configure"],
            "compile": spec.steps["compile"],
            "install": spec.steps["install"],
            "libdir_option": "" if spec.settings.steps.configure else spec.system.libdir_option,
            "in_copy": spec.system.builds_in_copy,
            "options": spec.settings.configure,
            "make_options": spec.make_options,
            "cflags": carried.cflags,
            "cxxflags": carried.cxxflags,
            "ldflags": carried.ldflags,
            "variables": [f"{name}={value}" for name, value in carried.env.items()],
        }
        return assignments(inputs) + read_script(__file__, "install.sh")

    def build_dependencies(self, family: str) -> list[str]:
        """List the build dependencies, as a package for `family`, apt or dnf, declares them."""
        catalogue = self.project.matrix.catalogue
        toolchain = self.cell.toolchain
        requested = ["base-tools", *system_of(self.project).packages, *self.cell.settings.packages]

        names = []
        provisions = []  # such as pkgconfig(zlib)
        for name in requested:
            provision = Provision.parse(name)
            if provision:
                provisions.append(provision)
            # For another family than the cell's, only the catalogue's names can be translated.
            elif toolchain.family == family or name in catalogue.packages:
                names.append(name)
        names += catalogue.families[family].compilers["gcc"].bare.packages

        if family == "apt":
            providers = self.runner.preparer.providers(
                self.cell, [(provision,) for provision in provisions]
            )
            names += [provider.package for provider in providers.values()]
        else:
            for provision in provisions:
                # rpm takes a path or its own form of a name, and no glob.
                best_form = provision.on_dnf[0]
                if "*" not in best_form:
                    names.append(best_form)
        return catalogue.package_names(names, toolchain.distro_name, family)


def package_version(version: Version) -> str:
    """Write a version so that dpkg and rpm sort it rightly: 1.0.0~rc1, 1.0.0, 1.0.0+post0."""
    text = version.base_version
    if version.pre:
        phase, number = version.pre
        text += f"~{phase}{number}"
    if version.is_postrelease:
        text += f"+post{version.post}"
    return text


def _deb_script(context: PackageContext) -> PackagingScript:
    """Set up deb.sh, to use the project's debian/ folder or else a generated control file."""
    project = context.project
    maintainer = printable(context.maintainer)
    control_file = project.source / "debian/control"
    templates = [
        path for path in project.source.glob("debian/*") if path.suffix in _TEMPLATE_ENDINGS
    ]
    if not control_file.exists():
        control_file = next((path for path in templates if path.stem == "control"), control_file)
    has_debian_control = control_file.exists()
    needs = ", ".join(["debhelper-compat (= 13)", *context.build_dependencies("apt")])
    inputs: dict[str, Value] = {
        "name": context.name,
        "version": package_version(context.version),
        "maintainer": maintainer,
        "target": context.spec.toolchain.target or "",
        "has_debian_control": has_debian_control,
        "control": _CONTROL_TEMPLATE.format(name=context.name, maintainer=maintainer, needs=needs),
        "install_script": context.install_script,
        "changelog_script": read_script(__file__, "changelog.sh"),
        "generated_script": read_script(__file__, "generated-debian.sh") if templates else "",
    }
    script = PackagingScript("deb.sh", ("dpkg-dev",), inputs, needs_build=bool(templates))

    # A setup command can be given only files that lie under the folder of matrix.yaml.
    control_path = os.path.relpath(control_file, project.folder)
    if has_debian_control and not control_path.startswith(".."):
        return script._replace(
            setup=(read_script(__file__, "deb-build-deps.sh"),), setup_files=(control_path,)
        )
    return script


def _source_deb_script(context: PackageContext) -> PackagingScript:
    """Set up source-deb.sh, which takes the same inputs as deb.sh."""
    tools = ("build-essential", "debhelper")
    return _deb_script(context)._replace(file_name="source-deb.sh", tools=tools)


def _rpm_script(context: PackageContext, shipped_folder: str) -> PackagingScript:
    """Set up rpm.sh, to use the project's spec or else a generated one.

    `shipped_folder` is RPMS to ship the binary packages, and SRPMS to ship the source package.
    """
    family = context.cell.toolchain.family
    spec_path = _find_rpm_spec(context.project)
    spec_text = _rpm_spec_text(context, spec_path)
    generated_spec = Path(spec_path).stem if spec_path and spec_path.endswith(".in") else ""
    inputs: dict[str, Value] = {
        "spec": spec_text,
        "spec_folder": os.path.dirname(spec_path or ""),
        "install_script": "" if spec_path else context.install_script,
        "generated_spec": generated_spec,
        "version": package_version(context.version),
        "shipped_folder": shipped_folder,
        "is_rpm_based": family == "dnf",
    }
    script = PackagingScript(
        "rpm.sh", _RPM_TOOLS_BY_FAMILY[family], inputs, needs_build=bool(generated_spec)
    )
    if family != "dnf":
        return script
    setup = _literal_assignments({"spec": spec_text}) + read_script(__file__, "rpm-build-deps.sh")
    return script._replace(setup=(setup,))


def _rpm_spec_text(context: PackageContext, spec_path: str | None) -> str:
    """Return the project's spec with its placeholders and version filled in, or a generated one."""
    version = package_version(context.version)
    if spec_path:
        content = (context.project.source / spec_path).read_bytes()
        text = decode_text(content).replace("\r\n", "\n")
        text = re.sub(r"@(PACKAGE_)?VERSION@", version, text)
        text = re.sub(r"@PACKAGE(_(TAR)?NAME)?@", context.name, text)
        text = text.replace("@TARBALL@", f"{context.name}-{version}.tar.gz")
    else:
        to_build = context.build_dependencies("dnf")
        needs = [f"BuildRequires: {name}" for name in to_build]
        # An MPI's package provides its library under another name than a program asks for.
        needs += [f"Requires: {mpi}" for mpi in ("openmpi", "mpich") if f"{mpi}-devel" in to_build]
        text = _SPEC_TEMPLATE.format(name=context.name, needs="\n".join(needs))
    return _SPEC_VERSION_LINE.sub(rf"\g<label>{version}", text, count=1)


def _find_rpm_spec(project: Project) -> str | None:
    """Return the path of the RPM spec that lies highest in the sources, or None."""
    specs = []
    for path in list_files(project.source):
        if not path.endswith((".spec", ".spec.in")):
            continue
        # Other tools also name their files .spec.
        if b"%description" in (project.source / path).read_bytes():
            specs.append(path)
    if not specs:
        return None

    least_depth = min(path.count("/") for path in specs)
    highest = [path for path in specs if path.count("/") == least_depth]
    if len(highest) > 1:
        fix = "Move all but one of them into a folder below it."
        raise InputError(f"an RPM has one spec, and there are {comma_separated(highest)}", fix)
    return highest[0]


class PackageKindSpec(NamedTuple):
    """A kind of package: which cells can make it, and how."""

    families: tuple[str, ...]
    """The distro families of the cells that can make it, the best first."""
    script_for: Callable[[PackageContext], PackagingScript]
    starts_from_tarball: bool = True
    """Whether the script needs a source tarball, whose path it gets in `tarball`."""
    is_source: bool = False
    """One cell makes a source package, and rebuilds it. A binary one is tried in a clean image."""


def job_name(kind: PackageKind) -> str:
    """Return the name of the job that makes this kind of package."""
    return f"{kind}-package"


KINDS: dict[PackageKind, PackageKindSpec] = {
    "deb": PackageKindSpec(("apt",), _deb_script, starts_from_tarball=False),
    "rpm": PackageKindSpec(("dnf",), partial(_rpm_script, shipped_folder="RPMS")),
    "source-deb": PackageKindSpec(("apt",), _source_deb_script, is_source=True),
    "source-rpm": PackageKindSpec(
        ("dnf", "apt"), partial(_rpm_script, shipped_folder="SRPMS"), is_source=True
    ),
}
KINDS_BY_JOB = {job_name(kind): kind_spec for kind, kind_spec in KINDS.items()}


def cells_for(kind: PackageKind, plan: Plan) -> list[Cell]:
    """Choose the cells that make this kind of package, or raise InputError if none can."""
    kind_spec = KINDS[kind]
    built_cells = [run.cell for run in plan.runs if run.is_build and run.cell]
    cells = []
    for family in kind_spec.families:
        for cell in built_cells:
            is_instrumented = cell.settings.sanitize or cell.settings.coverage
            if cell.toolchain.family == family and not is_instrumented:
                cells.append(cell)

    fix = f"It takes a cell with {' or '.join(kind_spec.families)}, and no sanitize or coverage."
    if kind_spec.is_source:
        # Only the cell's wrapper compiles C as C++, and a source package goes without it.
        c_cells = [cell for cell in cells if cell.value("language") == "c"]
        cells = c_cells[:1]
        fix += " Its language must be c."
    if not cells:
        raise InputError(f'no cell of tier "{plan.tier}" can make the package kind {kind}', fix)
    return cells


def package_job(
    kind: PackageKind, plan: Plan, context_for: Callable[[Cell, bool], PackageContext]
) -> JobConfig:
    """Make a job with a variant for each cell that is to make this kind of package.

    `context_for` takes a cell, and whether the package is a source package.
    """
    kind_spec = KINDS[kind]
    contexts = [context_for(cell, kind_spec.is_source) for cell in cells_for(kind, plan)]
    project = contexts[0].project
    system = system_of(project)

    needs: tuple[str, ...] = ()
    prelude = ""
    if kind_spec.starts_from_tarball:
        if system.makes_dist(project.source):
            needs = ("build",)  # `make dist` works only in a configured tree.
            make_tarball = dist_command(system.dist, '"$tarball"')
        else:
            make_tarball = _TAR_THE_SOURCES
        prelude = f"{_CHOOSE_TARBALL_PATH}\n{make_tarball}\n"

    variants = {}
    for number, context in enumerate(contexts, 1):
        script = kind_spec.script_for(context)
        variants[str(number)] = _package_variant(context, script, prelude)
        if script.needs_build:
            needs = ("build",)
    return JobConfig(needs=needs, user="root", artifacts=(".packages/*",), variants=variants)


def _package_variant(context: PackageContext, script: PackagingScript, prelude: str) -> Variant:
    """Make the variant that runs `prelude` and then the script, in the context's cell alone.

    The runner takes a compiler's name anywhere in a command, even in a comment of a script, as
    leave to skip its check of which compiler built the binaries.
    """
    only_this_cell: SelectorSpec = {axis: (value,) for axis, value in context.cell.values.items()}
    inputs = dict(script.inputs)
    if context.is_source:
        # The real compilers, in place of the cell's wrappers.
        compiler = context.spec.compiler
        inputs |= {"CC": compiler.cc, "CXX": compiler.cxx}
    command = (
        prelude
        + _literal_assignments(inputs)
        + read_script(__file__, "contents.sh")
        + read_script(__file__, script.file_name)
    )
    return Variant(
        when=only_this_cell,
        run=command,
        packages=script.tools,
        setup=script.setup,
        setup_files=script.setup_files,
    )


def dist_command(system_dist: str, destination: str) -> str:
    """Follow a build system's `dist` command with a move of its tarball to `destination`.

    That command leaves the tarball's path in the array `made`. `destination` is a word of shell.
    """
    move_tarball = f'mv "${{made[@]}}" {destination}'
    return f"{system_dist}\n{move_tarball}"


def try_packages(runner: Runner, run: Run, files: RunFiles) -> None:
    """Install a run's packages into its cell's base image, which has none of the build's tools.

    Raises RunFailure if they do not install, or if one of their binaries does not load.
    """
    spec = runner.preparer.spec(run)
    assert spec.cell is not None
    assert spec.image is not None
    first_stage = spec.image.chain[0]
    base = first_stage.parent or first_stage
    image = runner.images.builder.request(base).result()
    workspace_spec = WorkspaceSpec(tree="", image=image, installs_packages=True)

    toolchain = spec.cell.toolchain
    inputs: dict[str, Value] = {
        "family": toolchain.family,
        "has_cuda": bool(toolchain.cuda),
        "target": toolchain.target or "",
        "emulator": ARCHITECTURES[toolchain.target].emulator if toolchain.target else "",
    }
    argv = ["bash", "-c", assignments(inputs) + read_script(__file__, "try.sh")]
    output = bytearray()
    with (
        runner.engine.workspace(workspace_spec, runner.stop) as workspace,
        new_archive() as archive,
    ):
        archive.add_path(".", files.artifacts)
        workspace.put(archive.finish())  # a bare base image may have no tar
        status = workspace.run(argv, output.extend, runner.stop)
        if status:
            last_lines = bytes(output).splitlines()[-_OUTPUT_LINES_SHOWN:]
            cause = f"the package of {spec.cell.id} does not work in {base.title}"
            raise RunFailure(cause, "\n".join(map(printable, last_lines)))


def _literal_assignments(inputs: dict[str, Value]) -> str:
    """Write bash assignments in which a job's command has no `{{ … }}` to fill in.

    A brace is always inside single quotes, so bash reads `{''{` as `{{`.
    """
    return re.sub(r"\{(?=\{)", "{''", assignments(inputs))
