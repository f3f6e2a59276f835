"""Distro packages: the job that makes each kind, and their trial in a clean image."""

import os
import re
from collections.abc import Callable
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
from pipelines.runner.preview import specs_in
from pipelines.runner.runner import Runner
from pipelines.runner.spec import CellSpec
from pipelines.runner.systems import system_of
from pipelines.support.archives import new_archive
from pipelines.support.shell import Value, assignments
from pipelines.support.text import comma_separated, decode_text, printable

_CONTROL = """\
Source: {name}
Section: libs
Priority: optional
Maintainer: {maintainer}
Build-Depends: {needs}

Package: {name}
Architecture: any
Depends: ${{shlibs:Depends}}
Description: {name}, with its development files"""
_SPEC = """\
%global __requires_exclude ^lib(cuda|cudart|cublas|nccl|nvidia).*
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
bash %{{SOURCE1}} %{{buildroot}}
find %{{buildroot}} ! -type d -printf '"/%%P"\\n' >files.list
%files -f files.list"""
_RPM_TOOLS = {"apt": ("rpm", "bzip2", "file", "xz-utils"), "dnf": ("rpm-build", "dnf-plugins-core")}
_TARBALL_OF_SOURCES = 'tar -C "$SOURCE_DIR" -czf "$tarball" --exclude=.git --sort=name .'


class Maker(NamedTuple):
    """What the script of one kind of package needs, in one cell."""

    script: str
    tools: tuple[str, ...]
    values: dict[str, Value]
    setup: tuple[str, ...] = ()
    setup_files: tuple[str, ...] = ()


class Subject(NamedTuple):
    """What is to be packed."""

    project: Project
    version: Version
    maintainer: str
    runner: Runner
    cell: Cell
    is_source: bool
    """If so a stranger builds it, who has none of the cell's wrappers and variables."""

    @property
    def name(self) -> str:
        return re.sub(r"[^a-z0-9.+]+", "-", self.project.name.lower()).strip("-.+").ljust(2, "0")

    @property
    def spec(self) -> CellSpec:
        spec = specs_in(self.project, self.cell)[0].cell
        assert spec is not None
        return spec

    @property
    def installer(self) -> str:
        spec = self.spec
        carried = spec.settings if self.is_source else Settings()
        values: dict[str, Value] = {
            **{name: spec.steps[name] for name in ("bootstrap", "configure", "compile", "install")},
            "in_copy": spec.system.builds_in_copy,
            "options": spec.settings.configure,
            "make_options": spec.make_options,
            "cflags": carried.cflags,
            "cxxflags": carried.cxxflags,
            "ldflags": carried.ldflags,
            "variables": [f"{name}={value}" for name, value in carried.env.items()],
        }
        return assignments(values) + _script("install")

    def build_needs(self, family: str) -> list[str]:
        """List what a build takes, as a package of this family declares it."""
        wanted = ["base-tools", *system_of(self.project).packages, *self.cell.settings.packages]
        provisions = [each for each in map(Provision.parse, wanted) if each]
        wanted = [name for name in wanted if not Provision.parse(name)]
        catalogue = self.project.matrix.catalogue
        tools = self.cell.toolchain
        if tools.family != family:
            wanted = [name for name in wanted if name in catalogue.packages]
        wanted += catalogue.families[family].compilers["gcc"].bare.packages
        if family == "apt":
            found = self.runner.providers(self.cell, [(each,) for each in provisions])
            wanted += [each.package for each in found.values()]
        else:  # rpm takes a path or its own form of a name, and no glob
            wanted += [each.on_dnf[0] for each in provisions if "*" not in each.on_dnf[0]]
        return catalogue.package_names(wanted, tools.distro_name, family)


def package_version(version: Version) -> str:
    """Write a version so that dpkg and rpm put a candidate before its release, and a post after."""
    pre = "~{}{}".format(*version.pre) if version.pre else ""
    post = f"+post{version.post}" if version.is_postrelease else ""
    return version.base_version + pre + post


def _deb(subject: Subject) -> Maker:
    project = subject.project
    maintainer = printable(subject.maintainer)
    control = project.source / "debian/control"
    needs = ", ".join(["debhelper-compat (= 13)", *subject.build_needs("apt")])
    values: dict[str, Value] = {
        "name": subject.name,
        "version": package_version(subject.version),
        "maintainer": maintainer,
        "target": subject.spec.toolchain.target or "",
        "own_rules": control.exists(),
        "control": _CONTROL.format(name=subject.name, maintainer=maintainer, needs=needs),
        "installer": subject.installer,
        "changelog": _script("changelog"),
    }
    maker = Maker("deb", ("dpkg-dev",), values)
    needed = os.path.relpath(control, project.folder)
    if not control.exists() or needed.startswith(".."):
        return maker
    build_dep = "apt-get update && apt-get build-dep -y --no-install-recommends -P nocheck"
    setup = f'{build_dep} "$(dirname "$(find "$PWD" -name debian)")"'
    return maker._replace(setup=(setup,), setup_files=(needed,))


def _source_deb(subject: Subject) -> Maker:
    return _deb(subject)._replace(script="source-deb", tools=("build-essential", "debhelper"))


def _rpm(subject: Subject, keeps: str = "RPMS") -> Maker:
    project = subject.project
    family = subject.cell.toolchain.family
    own = _own_spec(project)
    version = package_version(subject.version)
    if own:
        text = decode_text((project.source / own).read_bytes()).replace("\r\n", "\n")
        text = re.sub(r"@(PACKAGE_)?VERSION@", version, text)
        text = re.sub(r"@PACKAGE(_(TAR)?NAME)?@", subject.name, text)
        text = text.replace("@TARBALL@", f"{subject.name}-{version}.tar.gz")
    else:
        needs = "\n".join(f"BuildRequires: {name}" for name in subject.build_needs("dnf"))
        text = _SPEC.format(name=subject.name, needs=needs)
    values: dict[str, Value] = {
        "spec": re.sub(r"(?im)^(Version:\s*).*", rf"\g<1>{version}", text, count=1),
        "beside_spec": os.path.dirname(own or ""),
        "installer": "" if own else subject.installer,
        "keeps": keeps,
        "is_rpm_based": family == "dnf",
    }
    tools = _RPM_TOOLS[family]
    if family != "dnf":
        return Maker("rpm", tools, values)
    written = _as_text({"spec": values["spec"]}) + 'echo "$spec" >package.spec\n'
    return Maker("rpm", tools, values, setup=(f"{written}dnf builddep -y package.spec",))


def _own_spec(project: Project) -> str | None:
    """Find the .spec file that lies highest."""
    names = [name for name in list_files(project.source) if name.endswith((".spec", ".spec.in"))]
    specs = [name for name in names if b"%description" in (project.source / name).read_bytes()]
    depth = min((name.count("/") for name in specs), default=0)
    highest = [name for name in specs if name.count("/") == depth]
    if len(highest) > 1:
        fix = "Move all but one of them into a folder below it."
        raise InputError(f"an RPM has one spec, and there are {comma_separated(highest)}", fix)
    return highest[0] if highest else None


class Kind(NamedTuple):
    """A kind of package."""

    families: tuple[str, ...]
    """Of the cells that can make it, the best first."""
    maker: Callable[[Subject], Maker]
    starts_from_tarball: bool = True
    is_source: bool = False
    """If so one cell makes it, and builds from it. Any other is tried in a clean image."""


KINDS: dict[PackageKind, Kind] = {
    "deb": Kind(("apt",), _deb, starts_from_tarball=False),
    "rpm": Kind(("dnf",), _rpm),
    "source-deb": Kind(("apt",), _source_deb, is_source=True),
    "source-rpm": Kind(("dnf", "apt"), lambda subject: _rpm(subject, "SRPMS"), is_source=True),
}
JOBS = {f"{name}-package": kind for name, kind in KINDS.items()}


def cells_for(name: PackageKind, plan: Plan) -> list[Cell]:
    """Choose the cells that make this kind of package."""
    kind = KINDS[name]
    built = (run.cell for run in plan.runs if run.is_build and run.cell)
    plain = [cell for cell in built if not (cell.settings.sanitize or cell.settings.coverage)]
    cells = [cell for family in kind.families for cell in plain if cell.toolchain.family == family]
    fix = f"It takes a cell with {' or '.join(kind.families)}, and no sanitize or coverage."
    if kind.is_source:  # only our wrapper compiles C as C++
        cells = [cell for cell in cells if cell.value("language") == "c"][:1]
        fix += " Its language must be c."
    if not cells:
        raise InputError(f'no cell of tier "{plan.tier}" can make the package kind {name}', fix)
    return cells


def package_job(
    name: PackageKind, plan: Plan, subject_in: Callable[[Cell, bool], Subject]
) -> JobConfig:
    """Make a job with a variant for each cell that is to make this kind of package."""
    kind = KINDS[name]
    subjects = [subject_in(cell, kind.is_source) for cell in cells_for(name, plan)]
    project = subjects[0].project
    system = system_of(project)
    start = ""
    if kind.starts_from_tarball:
        dist = f'{system.dist}\nmv "${{made[@]}}" "$tarball"'
        start = "tarball=$(mktemp -d)/sources.tar.gz\n"
        start += f"{dist if system.makes_dist(project.source) else _TARBALL_OF_SOURCES}\n"
    variants = {}
    for number, subject in enumerate(subjects, 1):
        maker = kind.maker(subject)
        when: SelectorSpec = {axis: (value,) for axis, value in subject.cell.values.items()}
        values = dict(maker.values)
        if kind.is_source:
            values |= {"CC": subject.spec.compiler.cc, "CXX": subject.spec.compiler.cxx}
        variants[str(number)] = Variant(
            when=when,
            run=start + _as_text(values) + _script("contents") + _script(maker.script),
            packages=maker.tools,
            setup=maker.setup,
            setup_files=maker.setup_files,
        )
    needs = ("build",) if start and system.makes_dist(project.source) else ()
    return JobConfig(needs=needs, user="root", artifacts=(".packages/*",), variants=variants)


def try_packages(runner: Runner, run: Run, files: RunFiles) -> None:
    """Install a run's packages into its cell's base image, which has none of the build's tools."""
    spec = runner.spec(run)
    assert spec.cell is not None
    assert spec.image is not None
    first = spec.image.chain[0]
    base = first.parent or first
    image = runner.images.builder.request(base).result()
    wanted = WorkspaceSpec(tree="", image=image, installs_packages=True)
    tools = spec.cell.toolchain
    values: dict[str, Value] = {
        "family": tools.family,
        "has_cuda": bool(tools.cuda),
        "target": tools.target or "",
        "emulator": ARCHITECTURES[tools.target].emulator if tools.target else "",
    }
    said = bytearray()
    with runner.engine.workspace(wanted, runner.stop) as workspace, new_archive() as archive:
        archive.add_path(".", files.artifacts)
        argv = ["bash", "-c", assignments(values) + _script("try")]
        if workspace.run(argv, said.extend, runner.stop, files=archive.finish()):
            end = "\n".join(map(printable, bytes(said).splitlines()[-8:]))
            raise RunFailure(f"the package of {spec.cell.id} does not work in {base.title}", end)


def _as_text(values: dict[str, Value]) -> str:
    """Write assignments in which a job's command finds no `{{ … }}`. Braces are always quoted."""
    return re.sub(r"\{(?=\{)", "{''", assignments(values))


def _script(name: str) -> str:
    return (Path(__file__).with_name("scripts") / f"{name}.sh").read_text(encoding="utf-8")
