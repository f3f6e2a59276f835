"""The text of the files that `init` writes: matrix.yaml, tasks.py and noxfile.py."""

import json
import re
from collections.abc import Iterator, Sequence

from pipelines.adoption.packages import Package
from pipelines.adoption.survey import Survey
from pipelines.matrix.paths import escape
from pipelines.support.text import printable

TASKS = "from pipelines.tasks import namespace  # noqa: F401\n"
NOXFILE = "from pipelines.nox import register_sessions\n\nregister_sessions()\n"

# Text that YAML reads without quotes, such as "pkgconfig(zlib)" or "-DTESTS=ON".
_PLAIN_SCALAR = re.compile(r"[\w./()=+-]+")


def first_matrix(survey: Survey, packages: Sequence[Package] = ()) -> str:
    """Return a project's first matrix.yaml, with comments that explain each choice."""
    sections = [
        _header_section(),
        _project_section(survey),
        _settings_section(survey, packages),
        _axes_section(survey),
        _overrides_section(survey),
        _jobs_section(survey),
        _paths_ignore_section(),
        _github_section(survey),
        _release_section(survey),
    ]
    texts = ["\n".join(lines) for lines in sections]
    return "\n\n".join(text for text in texts if text) + "\n"


def _scalar(text: str) -> str:
    """Return text as a YAML scalar, in quotes if it needs them."""
    if _PLAIN_SCALAR.fullmatch(text):
        return text
    return json.dumps(text)


def _list_setting(key: str, items: Sequence[str]) -> Iterator[str]:
    """Yield a setting's key and the lines of its list, or nothing if the list is empty."""
    if items:
        yield f"  {key}:"
        yield from items


def _list_item(value: str, comment: str) -> str:
    return f"    - {_scalar(value)}  # {printable(comment)}"


def _header_section() -> Iterator[str]:
    yield "# `pipelines matrix` lists the cells, and `pipelines ci --matrix` runs them all."
    yield "version: 1"


def _project_section(survey: Survey) -> Iterator[str]:
    yield "project:"
    yield f"  system: {survey.system}"
    if survey.subfolder:
        yield f"  subfolder: {_scalar(survey.subfolder)}"
    if survey.has_handwritten_configure:
        yield "  in-source: true  # its configure script is written by hand"
    if survey.asks_git:
        yield "  git: true  # the build asks git for its version"


def _settings_section(survey: Survey, packages: Sequence[Package]) -> Iterator[str]:
    yield "settings:  # for every cell"
    yield "  user: builder  # as root, tests of permissions would not work"

    package_items = [_list_item(package.entry, package.comment) for package in packages]
    yield from _list_setting("packages", package_items)

    test_items = [_list_item(option, "the tests are behind it") for option in survey.test_options]
    docs_items = [_list_item(option, "docs need more packages") for option in survey.docs_options]
    yield from _list_setting("configure", test_items + docs_items)

    yield from _steps_setting(survey)
    yield from _cuda_settings(survey)


def _steps_setting(survey: Survey) -> Iterator[str]:
    """Yield `steps`, for the steps where the build system's usual command would not do."""
    commands = {}
    if survey.bootstrap_command and survey.prefers_bootstrap_script:
        commands["bootstrap"] = survey.bootstrap_command
    if survey.has_handwritten_configure:
        commands["configure"] = './configure --prefix="$INSTALL_DIR" "$@"'
    if survey.declared.test_command:
        commands["test"] = survey.declared.test_command
    if commands:
        yield "  steps:"
        for step, command in commands.items():
            yield f"    {step}: {_scalar(command)}"


def _cuda_settings(survey: Survey) -> Iterator[str]:
    if "CUDA" in survey.languages:
        yield "  nvcc: true"
        yield "  cuda-architectures: [80, 90]  # these replace the build's own GPUs"
    items = [_list_item(name, "the sources use it") for name in survey.cuda_packages]
    yield from _list_setting("cuda-packages", items)
    if survey.uses_cuda and not survey.has_cuda_option:
        yield '  cflags: ["-I{{ cuda_home }}/include"]'
        yield '  ldflags: ["-L{{ cuda_home }}/lib64"]'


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


def _jobs_section(survey: Survey) -> Iterator[str]:
    if survey.declared.has_tests:
        yield "jobs:  # build is always there"
        yield "  unit:  # the build system's own tests"


def _paths_ignore_section() -> Iterator[str]:
    yield 'paths-ignore: ["**.md"]  # a change to only these runs nothing'


def _github_section(survey: Survey) -> Iterator[str]:
    yield "github:"
    yield _branches_line(survey)
    yield "  # The toolkit, unless pip installed it from git: its URL, or the path of its wheel."
    yield '  # install: "git+URL@COMMIT"'


def _release_section(survey: Survey) -> Iterator[str]:
    if not survey.version_file and not survey.tag_templates:
        yield "# No version was found in a file or a tag. This key turns releases on:"
        yield "# release:"
        return
    yield "release:"
    if survey.version_file:
        yield f"  version-file: {_scalar(survey.version_file)}"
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
