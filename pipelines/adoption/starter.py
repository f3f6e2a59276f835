"""The files that `init` writes."""

import json
from collections.abc import Iterator

from pipelines.adoption.survey import Survey
from pipelines.matrix.paths import escape

TASKS = "from pipelines.tasks import namespace  # noqa: F401\n"
NOXFILE = "from pipelines.nox import register_sessions\n\nregister_sessions()\n"


def first_matrix(survey: Survey) -> str:
    blocks = [_project(survey), _settings(survey), _axes(survey), _jobs(survey), _shipping(survey)]
    return "\n\n".join(filter(None, ("\n".join(block) for block in blocks))) + "\n"


def _project(survey: Survey) -> Iterator[str]:
    yield "# `pipelines matrix` lists the cells, and `pipelines ci --matrix` runs them all."
    yield "version: 1\n"
    yield "project:"
    yield f"  system: {survey.system.name}"
    if survey.asks_git:
        yield "  git: true  # the build asks git for its version"


def _settings(survey: Survey) -> Iterator[str]:
    lines = []
    if survey.packages:
        lines.append(f"  packages: [{', '.join(survey.packages)}]")
    if survey.docs_options:
        lines.append(f"  configure: [{', '.join(survey.docs_options)}]  # docs need more packages")
    if survey.lenient_options:
        options = ", ".join(survey.lenient_options)
        lines.append(f"  configure: [{options}]  # remove it once no compiler warns")
    if "CUDA" in survey.languages:
        lines.append("  nvcc: true\n  cuda-packages: [cccl]")
    if survey.uses_cuda and not survey.cuda_option:
        lines.append(
            '  cflags: ["-I{{ cuda_home }}/include"]\n  ldflags: ["-L{{ cuda_home }}/lib64"]'
        )
    yield from ["settings:  # for every cell", *lines] if lines else ()


def _axes(survey: Survey) -> Iterator[str]:
    yield "axes:  # a cell is one value from each"
    yield "  compiler: [gcc, clang-18]"
    if survey.uses_cuda:
        yield "  cuda: [13.0, none]" if survey.cuda_option else "  cuda: [13.0]"
    yield "  # distro: [debian-13, ubuntu-24.04]"
    if survey.languages == ["C"]:
        yield "  # language: [c, c++]  # c++ compiles the C sources as C++"
    if survey.uses_cuda and survey.cuda_option:
        yield '\noverrides:\n  - when: {cuda: "!none"}'
        yield '    configure: ["--with-cuda={{ cuda_home }}"]'


def _jobs(survey: Survey) -> Iterator[str]:
    if survey.has_tests:
        yield "jobs:  # build is always there"
        yield "  unit:  # the build system's own tests"


def _shipping(survey: Survey) -> Iterator[str]:
    yield 'paths-ignore: ["**.md"]  # a change to only these runs nothing'
    branches = f"  branches: [{json.dumps(escape(survey.branch or 'main'))}]"
    yield f"\ngithub:\n{branches}"
    yield "  # The toolkit, unless pip installed it from git: its URL, or the path of its wheel."
    yield '  # install: "git+URL@COMMIT"'
    if survey.version_file:
        yield f"\nrelease:\n  version-file: {survey.version_file}"
        yield from [branches] * (survey.branch not in (None, "main", "master"))
    else:
        yield "\n# No version was found in a file. With this key, releases take it from tags:"
        yield "# release:"
