"""`init` plays a project's own workflows, with the real act."""

import textwrap

import pytest

from tests.support import matrix_of

CI = """
on:
  pull_request: {paths-ignore: [docs/**]}
  push: {branches: [main, "v*"]}
jobs:
  test:
    strategy:
      matrix:
        os: [ubuntu-24.04, windows-latest]
        cc: [gcc-13, clang-18]
        extra: ["OFF", "ON"]
        exclude: [{cc: clang-18, extra: "ON"}]
    runs-on: ${{ matrix.os }}
    env: {CC: "${{ matrix.cc }}"}
    steps:
      - uses: actions/checkout@v4
      - if: matrix.extra == 'ON'
        run: sudo apt-get install -y zlib1g-dev ${{ matrix.cc }} ninja-build
      - uses: ./.github/actions/build
        with: {extra: "${{ matrix.extra }}"}
      - run: timeout 60 ./hello --all
        working-directory: out
  reused: {uses: ./.github/workflows/fedora.yml}
  spaces:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: git diff --check origin/${{ github.base_ref }}
  scan:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: github/codeql-action/init@v3
      - run: cmake -B out && cmake --build out
"""
FILES = {
    ".github/workflows/ci.yml": CI,
    ".github/workflows/fedora.yml": """
on: workflow_call
jobs:
  build:
    runs-on: ubuntu-latest
    container: {image: "fedora:41"}
    steps:
      - uses: actions/checkout@v4
        with: {path: checkout}
      - run: dnf install -y gcc && mkdir b && cd b && cmake ../checkout -DEXTRA=OFF && make -j 4
""",
    ".github/workflows/nightly.yml": "on: {schedule: [{cron: 0 0 * * *}]}\njobs: {a: {steps: []}}",
    ".github/actions/build/action.yml": """
inputs: {extra: {required: true}}
runs:
  using: composite
  steps: [{shell: bash, run: "bash ci/build.sh ${{ inputs.extra }}"}]
""",
    "ci/build.sh": (
        "set -e\ncat /absent\n"
        'cmake -S . -B out -G Ninja -DEXTRA="$1" -DSTALE=1 -DCMAKE_INSTALL_PREFIX=/opt/x\n'
        "cmake --build out -j 2\n"
    ),
}


@pytest.fixture
def project(checkout):
    checkout.hello(system="cmake").write(FILES)
    (checkout.path / "matrix.yaml").unlink()
    checkout.commit()
    return checkout


def test_the_old_jobs_become_cells_jobs_and_one_called_workflow(project):
    imported = project.json("init").json["imported"]
    assert [tuple(job.values()) for job in imported] == [
        ("ci.yml", "test", 6, 3, "in 3 of its combinations it runs on Windows"),
        ("ci.yml", "reused", 1, 1, None),
        ("ci.yml", "spaces", 1, 0, None),
        ("ci.yml", "scan", 1, 0, "it uses github/codeql-action/init"),
        ("nightly.yml", "a", 0, 0, "it runs on schedule, and not on a change"),
    ]
    matrix = matrix_of(project.read("matrix.yaml"))
    cells = {
        (cell.value("distro"), cell.value("compiler"), *sorted(cell.settings.configure)): cell
        for cell in matrix.tiers.resolve("full").cells
    }
    assert set(cells) == {
        ("ubuntu-24.04", "gcc-13", "-DEXTRA=OFF", "-DSTALE=1"),
        ("ubuntu-24.04", "gcc-13", "-DEXTRA=ON", "-DSTALE=1"),
        ("ubuntu-24.04", "clang-18", "-DEXTRA=OFF", "-DSTALE=1"),
        ("fedora-41", "gcc", "-DEXTRA=OFF"),
    }
    extra = cells["ubuntu-24.04", "gcc-13", "-DEXTRA=ON", "-DSTALE=1"].settings
    assert (extra.packages, extra.steps.test) == (("zlib",), "./hello --all")
    assert cells["fedora-41", "gcc", "-DEXTRA=OFF"].toolchain.family == "dnf"
    config = matrix.config
    assert config.jobs["spaces"].run == "git diff --check $PIPELINES_BASE"
    assert (config.paths_ignore, config.github.branches) == (("docs/**",), ("main", "v*"))
    assert project.git("diff", "--name-only") == ""

    other = project.read(".github/workflows/other.yml")
    assert (other.count("os: windows-latest"), other.count("ubuntu-24.04")) == (3, 0)
    project.replace("matrix.yaml", '# install: "git+URL@COMMIT"', "install: ci/build.sh")
    project.run("workflows")
    assert "call-other" in project.read(".github/workflows/pipelines-ci.yml")


STEPS = {
    "plain": ("- run: ./b/hello >log || { cat log; exit 1; }\n- run: cp b/hello /tmp/x; ls b/lib", None),
    "compares": ("- run: ./b/hello >out && diff out expected", "`diff out expected`"),
    "greps": ("- run: ./b/hello | grep -q c", "`grep -q c`"),
    "tests": ('- run: test "$(./b/hello)" = 1', "`test "),
    "negates": ("- run: '! ./b/hello --bad'", "`! ./b/hello`"),
    "feeds": ("- run: ./b/hello <main.c", "runs hello"),
    "is-clean": ("- run: git diff --exit-code", "`git diff`"),
    "tolerates": ("- {run: cmake --build b --target lint, continue-on-error: true}", "runs cmake"),
    "on-push": ("- {run: ctest --test-dir b, if: github.event_name == 'push'}", "for other events"),
    "modes": ("- {run: ctest --test-dir b, env: {MODE: a}}\n- {run: ctest --test-dir b, env: {MODE: b}}", None),
}  # fmt: skip


@pytest.mark.slow
def test_no_step_is_lost_in_silence(checkout):
    workflow = "on: [push, pull_request]\nenv: {TZ: UTC, UNREAD: 1}\njobs:\n"
    for name, (steps, _) in STEPS.items():
        start = "- uses: actions/checkout@v4\n- run: cmake -B b && cmake --build b\n"
        workflow += f"  {name}:\n    runs-on: ubuntu-24.04\n    steps:\n"
        workflow += textwrap.indent(f"{start}{steps}\n", "      ")
    checkout.hello(system="cmake").write({".github/workflows/ci.yml": workflow})
    checkout.write({"knob.h": '#define KNOB "MODE"\n'})
    (checkout.path / "matrix.yaml").unlink()
    checkout.commit()
    lines = checkout.run("init").out.splitlines()
    for name, (_, reason) in STEPS.items():
        (line,) = (line for line in lines if line.startswith(f"  {name}: "))
        assert reason in line if reason else "copied" not in line
    assert "    the cells do not set what no source names: UNREAD" in lines
    written = checkout.read("matrix.yaml")
    assert [text in written for text in ("MODE=a", "MODE=b", "TZ: UTC", "--bad")] == [True] * 3 + [
        False
    ]


@pytest.mark.slow
def test_a_job_that_publishes_stays_and_what_pip_installed_is_named(checkout):
    start = "runs-on: ubuntu-24.04, steps: [{uses: actions/checkout@v4}, "
    tests = "{run: 'python3 -m pip install ninja mpi4py; cmake -B b -Dmine_DIR=$(mine-config); cmake --build b; ctest --test-dir b'}"
    docs = "{run: 'cmake -B b -DEXTRA=ON; cmake --build b --target docs'}, {uses: actions/upload-pages-artifact@v4}"
    deploy = "deploy: {environment: site, runs-on: ubuntu-24.04, steps: [{uses: actions/deploy-pages@v4}]}"
    upload = "{if: github.ref_type == 'tag', uses: softprops/action-gh-release@v2}"
    workflows = {
        ".github/workflows/ci.yml": f"on: [push, pull_request]\njobs: {{test: {{{start}{tests}]}}, {deploy}}}",
        ".github/workflows/upload.yml": f"on: [push, pull_request]\njobs: {{both: {{{start}{tests}, {upload}]}}}}",
        ".github/workflows/site.yml": f"on: {{push: {{branches: [site]}}}}\npermissions: {{pages: write}}\njobs: {{docs: {{{start}{docs}]}}}}",
    }  # fmt: skip
    checkout.hello(system="cmake").write(workflows)
    (checkout.path / "matrix.yaml").unlink()
    checkout.commit()
    said = checkout.run("init").out
    assert "ci.yml stays" in said
    assert "site.yml stays" in said
    assert "upload.yml stays" in said
    assert "pip installed mpi4py;" in said
    assert not (checkout.path / ".github/workflows/other.yml").exists()
    (cell,) = matrix_of(checkout.read("matrix.yaml")).tiers.all_cells()
    assert cell.settings.configure == ()


@pytest.mark.slow
def test_try_uses_debian_and_drops_an_option_that_the_build_ignores(project):
    tried = project.json("init", "--try")
    assert "so debian-13_gcc-13" in tried.err
    assert [each["change"] for each in tried.json["changes"]] == [
        "removed -DSTALE=1 from configure"
    ]
    assert tried.result("unit")["status"] == "passed"
    assert "ubuntu-24.04" in project.read("matrix.yaml")


def test_a_diff_job_sees_the_change_and_is_never_cached(checkout):
    checkout.hello("jobs: {spaces: {diff: true, run: 'git diff --check $PIPELINES_BASE'}}", "cmake")
    checkout.write({"old.txt": "an old fault \n"}).commit()
    checkout.git("switch", "-qc", "topic")
    checkout.write({"new.txt": "fine\n"}).commit()
    assert [result["job"] for result in checkout.json("run", "spaces").results] == ["spaces"]
    assert not checkout.json("run", "spaces").result("spaces")["cached"]
    checkout.write({"new.txt": "a new fault \n"}).commit()
    checkout.write({"later.txt": "fine\n"}).commit()
    checkout.run("run", "spaces", status=1)
    assert "a new fault" in checkout.log("default", "spaces")
    assert "an old fault" not in checkout.log("default", "spaces")
    checkout.run("run", "spaces", "--against", "HEAD~1")


LOOKS_IN_VAIN = {
    "cmake": ("CMakeLists.txt", "find_package(Absent QUIET)\nfind_package(Threads)\n"),
    "meson": ("meson.build", "dependency('Absent', required: false)\ndependency('threads')\n"),
    "autotools": ("configure.ac", "AC_CHECK_LIB([Absent], [f])\nAC_CHECK_LIB([m], [cos])\n"),
}


@pytest.mark.parametrize("system", LOOKS_IN_VAIN)
@pytest.mark.slow
def test_what_configure_went_without_is_in_the_result_and_the_report(checkout, system):
    name, lines = LOOKS_IN_VAIN[system]
    checkout.hello(system=system)
    start, mark, end = checkout.read(name).partition("AC_CONFIG_FILES")
    checkout.write({name: start + lines + mark + end})
    names = [part["name"].lower() for part in checkout.json("build").result()["left_off"]]
    assert names == (["absent", "extra"] if system == "cmake" else ["absent"])
    assert "was not found: absent" in checkout.run("report").out.lower()


@pytest.mark.slow
def test_try_installs_what_was_left_off_and_nothing_that_is_unused(checkout):
    checkout.hello(system="cmake").write({"unbuilt.c": "#include <numa.h>\n"})
    (checkout.path / "matrix.yaml").unlink()
    checkout.replace("CMakeLists.txt", "enable_testing", "find_package(ZLIB)\nenable_testing")
    tried = checkout.json("init", "--try")
    assert matrix_of(checkout.read("matrix.yaml")).config.settings.packages == ("zlib",)
    assert [part["name"] for part in tried.result()["left_off"]] == ["EXTRA"]


@pytest.mark.slow
def test_a_printed_image_can_be_built_without_pipelines(checkout, api):
    checkout.hello("""
        settings: {packages: [program(bc)], setup-files: a.txt, setup: "bc <a.txt >/sum"}
        jobs: {unit: {setup-files: b.txt, setup: "cat b.txt >>/sum"}}
    """).write({"a.txt": "2+3\n", "b.txt": "more\n"})
    checkout.run("build")
    checkout.run("images", "--folder", "out")
    [folder] = [path.parent for path in checkout.path.glob("out/*unit*/Dockerfile")]
    text = (folder / "Dockerfile").read_text()
    if not api.images("debian:13"):  # no registry is in reach, so the base was made here
        text = text.replace("debian:13", api.images("pipelines-base:trixie-*")[0]["Id"])
    (folder / "Dockerfile").write_text(text + 'RUN test "$(echo $(cat /sum))" = "5 more"\n')
    steps = list(api.build(str(folder), network_mode="host", decode=True, rm=True, tag="printed"))
    assert [step["error"] for step in steps if "error" in step] == []
    api.remove_image("printed")


@pytest.mark.slow
def test_an_editor_finds_the_headers_of_the_cells_packages(checkout):
    checkout.hello("settings: {packages: [libfabric, openmpi]}").run("build")
    copy = checkout.read(".pipelines/default/editor/compile_commands.json")
    folders = [word.strip('", ') for word in copy.split("-idirafter")[1:]]
    folders = [checkout.path / folder.partition('"')[0] for folder in folders]
    assert any((folder / "rdma/fabric.h").is_file() for folder in folders)
