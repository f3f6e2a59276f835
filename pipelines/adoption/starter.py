"""The text of the files that `init` writes: matrix.yaml, tasks.py and noxfile.py."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pipelines.adoption.packages import Package
from pipelines.adoption.survey import Survey
from pipelines.adoption.wheels import WheelSurvey
from pipelines.adoption.workflows import sections
from pipelines.adoption.workflows.sections import PULL_REQUEST_TIER, Imported
from pipelines.adoption.yaml_text import entry, scalar
from pipelines.matrix.paths import escape
from pipelines.support.text import printable

TASKS = "from pipelines.tasks import namespace  # noqa: F401\n"
NOXFILE = "from pipelines.nox import register_sessions\n\nregister_sessions()\n"

_NOTHING_IMPORTED = Imported(
    checks={}, path_filter={}, branches=(), called_workflow=None, in_source=False
)


def first_matrix(
    survey: Survey, packages: Sequence[Package] = (), imported: Imported = _NOTHING_IMPORTED
) -> str:
    """Return a project's first matrix.yaml, with comments that explain each choice."""
    parts = [
        _header_section(),
        _project_section(survey, imported),
        _settings_section(survey, packages, imported),
        *_cell_sections(survey, imported),
        _jobs_section(survey, imported),
        _paths_section(imported),
        _github_section(survey, imported),
        _release_section(survey),
    ]
    texts = ["\n".join(lines) for lines in parts]
    return "\n\n".join(text for text in texts if text) + "\n"


def _cell_sections(survey: Survey, imported: Imported) -> list[Iterator[str]]:
    """Say which cells there are: those of the old workflows, or else a few usual ones."""
    layout = imported.layout
    if not layout:
        return [_axes_section(survey), _overrides_section(survey)]
    return [
        sections.axes_section(layout),
        sections.overrides_section(layout),
        sections.exclude_section(layout),
        *([sections.tiers_section(layout)] if imported.has_tiers else []),
    ]


def _list_setting(key: str, items: Sequence[str]) -> Iterator[str]:
    """Yield a setting's key and the lines of its list, or nothing if the list is empty."""
    if items:
        yield f"  {key}:"
        yield from items


def _list_item(value: str, comment: str) -> str:
    return f"    - {scalar(value)}  # {printable(comment)}"


def _header_section() -> Iterator[str]:
    yield "# `pipelines matrix` lists the cells, and `pipelines ci --matrix` runs them all."
    yield "version: 1"


def _project_section(survey: Survey, imported: Imported) -> Iterator[str]:
    yield "project:"
    yield f"  name: {scalar(survey.name)}"
    yield f"  system: {survey.system}"
    if survey.subfolder:
        yield f"  subfolder: {scalar(survey.subfolder)}"
    if survey.has_handwritten_configure:
        yield "  in-source: true  # its configure script is written by hand"
    elif imported.in_source and survey.system in ("autotools", "cmake"):
        yield "  in-source: true  # the scripts of its tests expect that"
    if survey.asks_git:
        yield "  git: true  # the build asks git for its version"


def _settings_section(
    survey: Survey, packages: Sequence[Package], imported: Imported
) -> Iterator[str]:
    layout = imported.layout
    old = sections.as_settings(layout.settings) if layout else {}
    yield "settings:  # for every cell"
    yield "  user: builder  # as root, tests of permissions would not work"
    if survey.wheel and survey.system == "python":
        yield f'  python: "{survey.wheel.pythons[0]}"'

    package_items = [f"    - {scalar(name)}" for name in old.pop("packages", ())]
    package_items += [_list_item(package.entry, package.comment) for package in packages]
    yield from _list_setting("packages", package_items)

    if layout:
        yield from _list_setting(
            "configure", [f"    - {scalar(o)}" for o in old.pop("configure", ())]
        )
    else:
        items = [_list_item(option, "the tests are behind it") for option in survey.test_options]
        items += [_list_item(option, "docs need more packages") for option in survey.docs_options]
        yield from _list_setting("configure", items)

    yield from _steps_setting(survey, old.pop("steps", {}), follows_workflows=bool(layout))
    if not layout or "cuda" in layout.axes:
        yield from _cuda_settings(survey, old.pop("cuda-packages", []), imported)
    for key, value in old.items():
        yield from entry(key, value, "  ")


def _steps_setting(
    survey: Survey, old_steps: Mapping[str, Any], *, follows_workflows: bool
) -> Iterator[str]:
    """Yield `steps`, for the steps where the build system's usual command would not do."""
    commands = {}
    if survey.bootstrap_command and survey.prefers_bootstrap_script:
        commands["bootstrap"] = survey.bootstrap_command
    if survey.has_handwritten_configure:
        commands["configure"] = './configure --prefix="$INSTALL_DIR" "$@"'
    if survey.declared.test_command and not follows_workflows:
        commands["test"] = survey.declared.test_command
    commands |= old_steps
    if commands:
        yield "  steps:"
    for step, command in commands.items():
        yield from entry(step, command, "    ")


def _cuda_settings(survey: Survey, old_parts: Sequence[str], imported: Imported) -> Iterator[str]:
    # An old job had a whole toolkit, and may have compiled examples or tests with it.
    if "CUDA" in survey.languages or (imported.layout and survey.files.matching(r"\.cu$")):
        yield "  nvcc: true"
    items = [f"    - {name}" for name in old_parts]
    if not imported.layout:
        items = [_list_item(name, "the sources use it") for name in survey.cuda_packages]
    yield from _list_setting("cuda-packages", items)
    if survey.uses_cuda and not survey.has_cuda_option and not imported.layout:
        # Flags would be a claim on every compile, and a build may call its compiler by name.
        yield "  env-prepend:  # for a build that takes CUDA for a part of the system"
        yield '    CPATH: ["{{ cuda_home }}/include"]'
        yield '    LIBRARY_PATH: ["{{ cuda_home }}/lib64"]'


def _axes_section(survey: Survey) -> Iterator[str]:
    yield "axes:  # a cell is one value from each"
    yield "  compiler: [gcc, clang-18]"
    if "CUDA" in survey.languages:
        yield "  cuda: [13.0, 12.9]"
        yield "  distro: [debian-13, debian-12]  # the nvcc of CUDA 12 needs the older one"
        return
    if survey.uses_cuda and survey.has_cuda_option:
        yield "  cuda: [13.0]  # add none if it builds without CUDA too"
    elif survey.uses_cuda:
        yield "  cuda: [13.0]"
    yield "  # distro: [debian-13, ubuntu-24.04]"
    if survey.languages == ["C"]:
        yield "  # language: [c, c++]  # c++ compiles the C sources as C++"


def _overrides_section(survey: Survey) -> Iterator[str]:
    if survey.uses_cuda and survey.has_cuda_option:
        yield "overrides:"
        yield '  - when: {cuda: "!none"}'
        yield '    configure: ["--with-cuda={{ cuda_home }}"]'


def _jobs_section(survey: Survey, imported: Imported) -> Iterator[str]:
    layout = imported.layout
    entries = list(sections.job_entries(imported))
    has_unit = bool(layout and any(job.name == "unit" for job in layout.jobs))
    if survey.declared.has_tests and not layout:
        entries.insert(0, "  unit:  # the build system's own tests")
    elif survey.declared.has_tests and not has_unit:
        entries.append(
            "  # unit:  # the build system's own tests, which the old workflows did not run"
        )
    if survey.wheel:
        entries += _wheel_job(survey.wheel, survey.subfolder)
    if entries:
        has_job = any(not line.lstrip().startswith("#") for line in entries)
        yield "jobs:  # build is always there" if has_job else "# jobs:"
        yield from entries


def _wheel_job(wheel: WheelSurvey, subfolder: str) -> Iterator[str]:
    yield "  wheel:"
    yield f"    wheel: {'true' if wheel.folder == subfolder else scalar(wheel.folder or '.')}"
    yield "    once: true  # the wheels of two cells would have one name"
    if len(wheel.pythons) > 1:
        yield f"    sweep: {{version: {json.dumps(wheel.pythons)}}}"
        yield '    python: "{{ version }}"'
    else:
        yield f'    python: "{wheel.pythons[0]}"'
    if wheel.tests:
        command = f'pytest "$SOURCE_DIR"/{shlex.quote(wheel.tests)}'
        yield f"    run: {scalar(command)}"


def _paths_section(imported: Imported) -> Iterator[str]:
    if not imported.layout:
        yield 'paths-ignore: ["**.md"]  # a change to only these runs nothing'
    for key, patterns in imported.path_filter.items():
        yield from entry(key, patterns)


def _github_section(survey: Survey, imported: Imported) -> Iterator[str]:
    yield "github:"
    if imported.branches:
        yield from entry("branches", list(imported.branches), "  ")
    else:
        yield _branches_line(survey)
    if imported.has_tiers:
        yield from entry("tiers", {"pull-request": PULL_REQUEST_TIER}, "  ")
    if imported.called_workflow:
        yield f"  workflows: [{imported.called_workflow}]  # the old jobs that no cell covers"
    yield "  # pipelines itself, unless pip installed it from git: its URL, or a wheel's path."
    yield '  # install: "git+URL@COMMIT"'


def _release_section(survey: Survey) -> Iterator[str]:
    if not survey.version_files and not survey.tag_templates:
        yield "# No version was found in a file or a tag. This key turns releases on:"
        yield "# release: {jobs: [wheel]}" if survey.wheel else "# release:"
        return
    yield "release:"
    if len(survey.version_files) == 1:
        yield f"  version-file: {scalar(survey.version_files[0])}"
    elif survey.version_files:
        yield from entry("version-file", survey.version_files, "  ")
    if survey.wheel:
        yield "  jobs: [wheel]  # add pypi: true to upload them"
    if survey.tag_templates:
        yield f"  tag: {json.dumps(survey.tag_templates)}"
    if survey.has_unprefixed_commits:
        yield "  subjects: any  # commits need no prefix such as fix: or feat:"
    if survey.default_branch not in (None, "main", "master"):
        yield _branches_line(survey)


def _branches_line(survey: Survey) -> str:
    """Return a `branches` key whose one pattern matches only the default branch."""
    pattern = escape(survey.default_branch or "main")
    return f"  branches: [{json.dumps(pattern)}]"
