"""The shape of matrix.yaml. Every string in a loaded model is a `Text` that knows its position.

The text under a key is what an editor shows for it, and its row in the manual: `./invoke manual`.
"""

from typing import Annotated, Literal

import msgspec

from pipelines.config.decode import MayBeEmpty, Named
from pipelines.config.scalars import (
    Capabilities,
    Count,
    Devices,
    Duration,
    Gpus,
    Network,
    Number,
    Pattern,
    Percent,
    Size,
    Split,
    SwitchOrText,
    TagForm,
    UserName,
    VariableName,
    VariableNames,
    Words,
)

FORMAT_VERSION = 1

SelectorSpec = dict[str, tuple[str, ...]]
Environment = dict[VariableName, Annotated[str, MayBeEmpty]]
PackageKind = Literal["deb", "rpm", "source-deb", "source-rpm"]
Family = Literal["apt", "dnf"]
Category = Literal[
    "compile",
    "link",
    "configure",
    "toolchain-mismatch",
    "missing-dependency",
    "test",
    "launch",
    "timeout",
    "oom",
    "infrastructure",
]
CommitKind = Literal["breaking", "deprecation", "feature", "fix", "documentation", "infra"]
Sanitizer = Literal["address", "undefined", "thread", "leak"]
GpuCheck = Literal["memcheck", "racecheck", "initcheck", "synccheck"]
SystemName = Literal["autotools", "cmake", "meson", "make", "python"]


class Model(msgspec.Struct, frozen=True, kw_only=True, rename="kebab"):
    """A part of a file that users type. Its keys are written with dashes."""


class ProjectConfig(Model, frozen=True, kw_only=True):
    """What is built."""

    name: str | None = None
    """Names a release's files. Default: the name of the source folder."""
    source: str = "."
    """The folder that is built. Default: that of matrix.yaml."""
    system: SystemName | None = None
    """`autotools`, `cmake`, `meson`, `make` or [`python`](wheels.md#projects-that-are-only-a-wheel).
    When left out, they are tried in that order."""
    subfolder: str | None = None
    """The folder in `source` that has the top build file, such as `src`. Default: its top."""
    in_source: bool = False
    """True builds in a copy of the sources, for an autotools or CMake project that cannot build in
    another folder."""
    git: bool = False
    """True if the build asks git for the commit or the tags."""
    stamp: bool | None = None
    """False gives builds [a commit that never changes](builds.md#a-commit-that-never-changes)."""


class Steps(Model, frozen=True, kw_only=True):
    """Commands that replace the build system's own."""

    bootstrap: str | None = None
    """Runs in the source folder."""
    configure: str | None = None
    """Runs in the build folder, as the rest do. It gets the `configure` list as `"$@"`."""
    compile: str | None = None
    """Builds."""
    install: str | None = None
    """Fills `$INSTALL_DIR`."""
    test: str | None = None
    """What a `unit` job without `run` does."""


class Checks(Model, frozen=True, kw_only=True):
    """The proofs that a cell is what it claims. Each is on unless set to false."""

    distro: bool | None = None
    """Fails when `/etc/os-release` names another."""
    arch: bool | None = None
    """With that axis declared, fails when an object or a program is for another machine."""
    cuda: bool | None = None
    """Fails when `cuda.h` or `nvcc` has another version, no compile or link used CUDA, something
    links another major version's runtime, or a binary lacks code for one of
    `cuda-architectures`."""
    compiler: bool | None = None
    """Fails when the compiler is of another kind or version, or another one compiled a part of the
    build or its tests."""
    language: bool | None = None
    """With that axis declared, fails when a C file was compiled as the other language."""
    flags: bool | None = None
    """With `cflags`, `cxxflags` or `coverage` set, fails when an object was compiled without
    `$CC`."""
    sanitize: bool | None = None
    """With `sanitize` set, fails when an object was not instrumented."""
    objects: bool | None = None
    """Fails when the build made no object, library or program."""
    options: bool | None = None
    """Fails when an option of `configure` reached no step, was not recognised, or was overridden
    by the project."""


class Dependency(Model, frozen=True, kw_only=True):
    """Another project, which is built in the cell's image."""

    git: str | None = None
    """Its URL, or a path from matrix.yaml."""
    ref: str | None = None
    """A branch, a tag or a commit."""
    configure: Words = ()
    """Arguments to its configure, cmake or meson; for Make, to make."""
    system: SystemName | None = None
    """Its build system, if it has several."""
    needs: Words = ()
    """Other dependencies to build first. Else they go in the order in which they are written."""


class Metric(Model, frozen=True, kw_only=True):
    """A number that a job gives."""

    match: Pattern | None = None
    """A regular expression whose first group is the number. Without it, a benchmark's JSON is
    read."""
    unit: str | None = None
    """Shown after the number."""
    better: Literal["higher", "lower"] | None = None
    """`higher` or `lower`. A pattern with `max-regression` needs it."""
    min: Number | None = None
    """The least that passes."""
    max: Number | None = None
    """The most that passes."""
    max_regression: Percent | None = None
    """How much worse than in the base commit it may be."""

    def objection(self, value: float) -> str | None:
        if self.min is not None and value < self.min:
            return f"under its min of {self.min:g}"
        return (
            f"over its max of {self.max:g}" if self.max is not None and value > self.max else None
        )


class Common(Model, frozen=True, kw_only=True):
    """What both a cell and a job may set."""

    packages: Words = ()
    """[What to install](images.md#packages): `pkgconfig(jansson)` and the like, a name from the
    catalogue, or the distro's own name."""
    setup: tuple[str, ...] = ()
    """Commands run as root while the image is built, with `CC`, `CXX` and `CUDA_HOME` set."""
    setup_files: tuple[str, ...] = ()
    """Files, folders or globs to put in the working folder of `setup`."""
    setup_secrets: VariableNames = ()
    """Variables of the host that `setup` may read, and that no layer of the image keeps."""
    dependencies: dict[str, Dependency] = {}
    """[Other projects](dependencies.md) to build into the image, each with `git` and `ref`."""
    nvcc: bool | None = None
    """True if the cell, or the job, [compiles .cu files](cuda.md)."""
    cuda_packages: Words = ()
    """[More parts of CUDA](cuda.md#the-toolkit), such as `nvml`, `cublas` or `nccl==2.27.3`."""
    python: str | None = None
    """[The Python](wheels.md#the-interpreter) to put first on `PATH`, such as `3.12`."""
    python_packages: tuple[str, ...] = ()
    """Requirements to install for that Python, such as `numpy>=2`."""
    env: Environment = {}
    """Variables, with literal values."""
    user: UserName | None = None
    """[The user](images.md#containers) who builds and tests, with a home folder. Default: root."""
    shm_size: Size | None = None
    """The size of `/dev/shm`. Default: 1g."""
    capabilities: Capabilities = ()
    """Linux capabilities to add, such as `IPC_LOCK`. Every container has `SYS_NICE` for NUMA and
    `SYS_PTRACE` for shared-memory transports."""
    network: Network | None = None
    """`false` takes [the network](builds.md#the-network) away. `pinned` is your word that all that
    is fetched is pinned, so that the run may be cached."""
    timeout: Duration | None = None
    """The limit on each run. Default: 1h."""
    memory: Size | None = None
    """The limit on each run, such as 4g."""
    allow_failure: SwitchOrText | None = None
    """True, or the reason. A value that means no, such as `never`, `0` or an empty one, allows
    nothing."""
    runs_on: tuple[str, ...] | None = None
    """[The runner's labels](github.md#runners). A later list replaces an earlier one."""


class Settings(Common, frozen=True, kw_only=True):
    """How a cell is built."""

    image: str | None = None
    """The base image."""
    family: Family | None = None
    """Whether the base image has `apt` (the default) or `dnf`."""
    dockerfile: str | None = None
    """A Dockerfile that makes the base image."""
    build_args: Environment = {}
    """Values for the `ARG` lines of `dockerfile`."""
    distro_setup: tuple[str, ...] = ()
    """Like `setup`, but run [before the compiler and CUDA are installed](images.md#setup), and so
    only once for each distro."""
    setup_key: tuple[str, ...] = ()
    """Commands run on the host, whose output joins the image's hash."""
    cc: str | None = None
    """A C compiler that the image or `setup` provides."""
    cxx: str | None = None
    """The C++ compiler that goes with `cc`."""
    cuda_home: str | None = None
    """Where the image has CUDA. None is then installed."""
    coverage: bool | None = None
    """True [measures line coverage](reports.md#coverage)."""
    sanitize: Annotated[tuple[Sanitizer, ...], Split] = ()
    """[Sanitizers](checks.md#sanitizers): any of `address`, `undefined`, `thread` and `leak`."""
    cuda_architectures: Gpus = ()
    """[The GPUs to compile for](cuda.md#architectures), such as `[80, 90]`. It implies `nvcc`."""
    configure: Words = ()
    """Arguments to configure, cmake or meson; for Make, to make."""
    cflags: Words = ()
    """For C and C++, after the build system's own."""
    cxxflags: Words = ()
    """For C++ only."""
    cudaflags: Words = ()
    """For nvcc."""
    ldflags: Words = ()
    """For each link."""
    env_prepend: dict[VariableName, tuple[str, ...]] = {}
    """Entries put before a path variable."""
    steps: Steps = Steps()
    """Replaces [the build system's commands](builds.md)."""
    checks: Checks = Checks()
    """Turns off [a check on the cell](builds.md#a-cell-is-what-it-claims)."""
    versions: dict[str, str] = {}
    """Library versions, for [platform rules](multi-node.md#platform-rules)."""


class Override(Settings, frozen=True, kw_only=True):
    """Settings for the cells that a selector matches."""

    when: SelectorSpec
    """A selector of the cells that get these settings."""


class Exclusion(Model, frozen=True, kw_only=True):
    """Cells that the project leaves out."""

    when: SelectorSpec
    """A selector of the cells to drop."""
    reason: str | None = None
    """Shown beside each dropped cell."""


class Tier(Model, frozen=True, kw_only=True):
    """A named set of cells."""

    cells: tuple[SelectorSpec, ...] | None = None
    """Rows. Each is a small product, in which an axis that is left out takes its first value."""
    extends: str | None = None
    """Another tier, whose cells before its reduction are in this one too."""
    reduce: Literal["pairwise"] | None = None
    """`pairwise` keeps a small, fixed set that has every pair of values, and leaves no job
    without a cell."""
    keep: tuple[SelectorSpec, ...] = ()
    """Selectors of cells that `reduce` must keep."""


class Variant(Common, frozen=True, kw_only=True):
    """The keys of a job, each of which a variant may set too."""

    run: str | None = None
    """The command. Without it, `unit` and a job with `valgrind` or `compute-sanitizer` run the
    build system's tests, and fail if there are none."""
    nox: str | None = None
    """A nox session instead, on the host and in no cell. It passes only if nox reports that it
    ran."""
    valgrind: bool | None = None
    """True runs the project's programs [under memcheck](checks.md#valgrind)."""
    compute_sanitizer: Annotated[tuple[GpuCheck, ...], Split] = ()
    """Runs them [under these tools](cuda.md#compute-sanitizer): any of `memcheck`, `racecheck`,
    `initcheck` and `synccheck`."""
    compute_sanitizer_options: Words = ()
    """More options for that tool, such as `--leak-check full`."""
    analyse: str | None = None
    """Runs [a static analyser](checks.md#analysers) instead: `clang-tidy` or `cppcheck`."""
    consumer: bool | None = None
    """True makes it [a user of the install](checks.md#the-install), which sees nothing else."""
    wheel: SwitchOrText | None = None
    """True [builds the project's wheel](wheels.md) and installs it, for `run` to test. Or the
    folder of its pyproject.toml."""
    wheel_name: str | None = None
    """Another name for the wheel's project, such as one for each CUDA version."""
    abi: bool | None = None
    """True compares the shared libraries with [those of the last release](releases.md#the-abi)."""
    diff: bool | None = None
    """True gives it [the git repository](checks.md#checks-of-the-diff), and the base commit in
    `$PIPELINES_BASE`."""
    needs: Words | None = None
    """Jobs in the same cell, or the one run of a `once` or nox job. Default: `[build]`, but none
    with `diff`."""
    when: SelectorSpec = {}
    """A selector of the cells in which it runs."""
    tiers: Words | None = None
    """The tiers in which it runs. Default: all."""
    once: bool | None = None
    """True runs it in one cell: the first chosen one that matches and is not allowed to fail, if
    there is one. No cell's `allow-failure` applies to it."""
    sweep: dict[str, tuple[str, ...]] = {}
    """Names, each with a list of values. The job [runs for each combination](hardware.md#sweeps),
    and `{{ name }}` gives the value."""
    reduce: Literal["pairwise"] | None = None
    """`pairwise` keeps only enough of the sweep's combinations to have every pair of values."""
    before: str | None = None
    """A command that [runs first](hardware.md#starting-and-stopping-things), on each node."""
    after: str | None = None
    """A command that runs last, on each node, whatever happened."""
    environment: str | None = None
    """The GitHub environment whose reviewers must [approve the run](hardware.md#approval)."""
    expect: tuple[str, ...] = ()
    """Each is a part of some line that it must print."""
    metrics: dict[str, Metric] = {}
    """[Numbers that it gives](metrics.md), with their limits."""
    artifacts: tuple[str, ...] = ()
    """Globs to keep. Each must match. Jobs that need this one find them in their own folder."""
    coverage_file: str | None = None
    """A Cobertura report that it writes, to join [the coverage](reports.md#coverage)."""
    paths: tuple[str, ...] | None = None
    """With `paths-ignore`, replaces the top-level [path filters](github.md#path-filters)."""
    paths_ignore: tuple[str, ...] | None = None
    """Changes that do not start it."""
    secrets: tuple[VariableName, ...] = ()
    """[Variables passed to it, and masked](reports.md#secrets)."""
    split: Annotated[int, msgspec.Meta(ge=1, le=100)] | None = None
    """[Deals its tests out](reports.md#splitting-a-suite) to this many runs."""
    list_tests: str | None = None
    """With `split`, for a `run` that reads `$PIPELINES_TESTS`: a command that prints the tests."""
    retries: Annotated[int, msgspec.Meta(ge=0, le=10)] | None = None
    """Tries after a failure. A pass on one is reported as flaky."""
    gpus: Literal["all"] | None = None
    """`all` gives it the engine's GPUs. With none it is skipped, exit 3."""
    devices: Devices = ()
    """The engine's devices that it needs, such as `/dev/infiniband`. If one is missing it is
    skipped, exit 3."""
    share_gpus: bool | None = None
    """True allows more ranks than GPUs on a node."""
    nodes: Count | None = None
    """How many [nodes](multi-node.md) it runs on."""
    ranks_per_node: Count | None = None
    """Default: 1, or a hostfile's slots."""
    cluster: str | None = None
    """Where its nodes come from. Default: containers."""
    mpi_options: Words = ()
    """For the launcher, after the cluster's."""


INSTRUMENT_KEYS = ("valgrind", "compute-sanitizer")
"""The keys of a job that put its programs under a tool."""


class JobConfig(Variant, frozen=True, kw_only=True):
    """Something that runs in cells, besides the build."""

    variants: Annotated[dict[str, Variant], Named] = {}
    """Named runs, each of which may set any other key. `needs`, `tiers` and filters replace the
    job's; other lists append."""


class Cluster(Model, frozen=True, kw_only=True):
    """A source of nodes."""

    type: Literal["containers", "ssh", "slurm"]
    """`containers`, `ssh` or `slurm`."""
    before: str | None = None
    """A command that [starts the machines](hardware.md#starting-and-stopping-things). It runs
    beside matrix.yaml."""
    after: str | None = None
    """A command that stops them, whatever happened."""
    platform: str | None = None
    """An instance type, for [platform rules](multi-node.md#platform-rules)."""
    env: Environment = {}
    """Variables for the launcher and the ranks. A job's own win."""
    mpi_options: Words = ()
    """For the launcher."""
    versions: dict[str, str] = {}
    """Library versions, for platform rules."""
    gpus_per_node: Count | None = None
    """Default: the platform's, else what `nvidia-smi` lists."""
    start_timeout: Duration | None = None
    """How long nodes may take to answer. Default: 60s."""
    allow_other_distro: bool = False
    """SSH and Slurm: unless true, a node that is not the cell's distro is an error."""
    directory: str | None = None
    """SSH and Slurm: where the files go, shared or not. Default: `/tmp`."""
    container: Literal["apptainer"] | None = None
    """SSH and Slurm: `apptainer` runs each rank in [the cell's image](multi-node.md#apptainer)."""
    hostfile: str | None = None
    """SSH: a file with lines of `name`, `name slots=4` or `name:4`."""
    ssh_options: Words = ()
    """SSH and Slurm: arguments to ssh. Host keys must be known, and no password is asked for."""
    login: str | None = None
    """Slurm: run its commands on this host, over ssh."""
    launcher: Literal["srun", "mpirun"] | None = None
    """Slurm: `srun` or `mpirun`."""
    partition: str | None = None
    """Slurm: for sbatch."""
    queue_timeout: Duration | None = None
    """SSH and Slurm: how long to wait for nodes that are in use. Default: 30m. The job's `timeout`
    counts only the run."""
    slurm_options: Words = ()
    """Slurm: more arguments to sbatch."""


class TriageRule(Model, frozen=True, kw_only=True):
    """A kind of line that explains a failure."""

    category: Category
    """What kind of failure such a line tells of."""
    match: tuple[Pattern, ...]
    """Regular expressions, any of which may match a line."""
    hint: str | None = None
    """Shown with the line."""
    rank: Literal["cause", "failure", "symptom"] = "cause"
    """`cause` (the default), `failure` or `symptom`."""


class TriageConfig(Model, frozen=True, kw_only=True):
    """Rules for reading logs."""

    rules: tuple[TriageRule, ...] = ()
    """Tried before the built-in rules."""
    noise: tuple[Pattern, ...] = ()
    """Regular expressions of lines that are never blamed."""


class Thresholds(Model, frozen=True, kw_only=True):
    """The limits that the gate applies."""

    min_coverage: Percent | None = None
    """The least share of all lines that must have run."""
    min_changed_coverage: Percent | None = None
    """The same, of the changed lines."""
    max_coverage_drop: Percent | None = None
    """How many points the total may fall below the baseline's."""
    max_new_findings: Annotated[int, msgspec.Meta(ge=0, le=100_000)] | None = None
    """How many [findings](checks.md#findings) the baseline may lack. With it, an analyser's old
    findings fail no run."""

    @property
    def compares(self) -> bool:
        return self.max_coverage_drop is not None or self.max_new_findings is not None

    @property
    def limits_coverage(self) -> bool:
        return msgspec.structs.replace(self, max_new_findings=None) != Thresholds()


class GitHubTiers(Model, frozen=True, kw_only=True):
    """The tier of each event."""

    pull_request: str | None = None
    """The tier for pull requests."""
    merge_queue: str | None = None
    """The tier for the merge queue. Default: that for pushes."""
    push: str | None = None
    """The tier for pushes."""
    schedule: str | None = None
    """The tier for scheduled runs."""


class GitHub(Model, frozen=True, kw_only=True):
    """How the workflows are rendered."""

    branches: tuple[str, ...] = ("main",)
    """Where pushes run. Only those that are named in full, and not by a pattern, push images.
    Default: `[main]`."""
    tiers: GitHubTiers = GitHubTiers()
    """A tier for `pull-request`, `push`, `schedule` and `merge-queue`. Default: the first; for the
    merge queue, that of `push`."""
    schedule: str | None = None
    """A cron line. Scheduled runs refresh their images."""
    max_jobs: Count = 20
    """Up to 256. Default: 20."""
    runs_on: Words = ()
    """The labels of the runner for the plan, the gate, and every run that names none. Default:
    GitHub's hosted ones."""
    fork_runners: Words = ()
    """Labels that a fork's pull request may use, besides the standard `ubuntu-*` ones."""
    enterprise_server: bool = False
    """True renders for [GitHub Enterprise Server](github.md#private-code-and-servers)."""
    install: Words = ()
    """Arguments to `pip install`, run beside matrix.yaml, that
    [install pipelines](github.md#what-the-jobs-install). Default: the git URL and commit that you
    installed."""
    known_hosts: tuple[str, ...] = ()
    """Lines of ssh's `known_hosts`, for an `install` from a `git+ssh://` host other than GitHub."""
    registry: SwitchOrText | None = None
    """Where images are shared, with the secrets `PIPELINES_REGISTRY_USER` and
    `PIPELINES_REGISTRY_TOKEN`; or `none`. Default: GitHub's own."""
    workflows: Words = ()
    """[Your own workflows](github.md#your-other-workflows), such as `windows.yml`, which the CI
    workflow calls and the gate waits for."""
    comment: bool = True
    """False leaves out the comment on pull requests."""
    pins: dict[str, str] = {}
    """An action's commit, as in `actions/checkout: "<40 hex digits> v7.0.1"`."""


class ReleaseConfig(Model, frozen=True, kw_only=True):
    """How releases are cut."""

    version_file: tuple[str, ...] = ()
    """[The files that hold the version](releases.md#version-files). Default: the tag alone has
    it."""
    version_pattern: tuple[Pattern, ...] = ()
    """For any other file: regular expressions with the group `version`, or `major`, `minor` and
    `patch`."""
    commit: bool = True
    """False tags HEAD and commits nothing, for a protected branch."""
    tag: tuple[TagForm, ...] = ("v{{ version }}",)
    """The form of a new tag. In a list, the later forms are those of older tags, and may have `*`.
    A trailing `-1` is read as a package revision. Default: `v{{ version }}`."""
    tier: str | None = None
    """The tier that must pass. Default: the first."""
    branches: tuple[str, ...] = ("main", "master", "**[0-9].[0-9]+.x", "release/**")
    """Default: `main`, `master`, `release/**`, and names that end in `X.Y.x`."""
    prefixes: dict[CommitKind, Words] = {}
    """Replaces [a kind's prefixes](releases.md#the-version), as in `feature: [feat, add]`."""
    subjects: Literal["prefixed", "any"] = "prefixed"
    """`any` lets a subject go without a known prefix, and groups the notes by subsystem."""
    changelog: SwitchOrText | None = None
    """A file, or false. Default: `CHANGELOG.md`; none with `notes-from`."""
    notes_from: str | None = None
    """A file that you write, which must have a `#` heading with the version."""
    dev_version: bool = True
    """False leaves out the commit of the next development version."""
    binaries: bool = True
    """False leaves out the tarball of each cell."""
    packages: Annotated[tuple[PackageKind, ...], Split] = ()
    """[Distro packages](releases.md#distro-packages) to add."""
    jobs: Words = ()
    """Jobs whose `artifacts` join the release."""
    sign: bool = False
    """True signs the tag."""
    signoff: bool = False
    """True adds `Signed-off-by`, and has `commits` require it."""
    publish: bool = False
    """True publishes the GitHub release, rather than leave a draft."""
    pypi: bool = False
    """True [uploads the wheels and the sdist](wheels.md#uploading-to-pypi) to PyPI."""
    environment: str | None = None
    """The GitHub environment whose reviewers must [approve publishing](hardware.md#approval)."""


class Config(Model, frozen=True, kw_only=True):
    """A whole matrix.yaml."""

    version: Count = FORMAT_VERSION
    """The format's version, 1."""
    project: ProjectConfig = ProjectConfig()
    """[What is built](matrix.md#project)."""
    settings: Settings = Settings()
    """[Settings](matrix.md#settings) for every cell."""
    axes: dict[str, Annotated[dict[str, Settings], Named]] = {}
    """Each [axis](matrix.md#axes), with a list of its values, or a map from each value to its
    settings."""
    overrides: tuple[Override, ...] = ()
    """Settings, each with a `when` that [selects](matrix.md#selectors) their cells."""
    exclude: tuple[Exclusion, ...] = ()
    """Cells to drop, each with a `when` and, if you like, a `reason`."""
    tiers: Annotated[dict[str, Tier], Named] = {}
    """[Named sets of cells](matrix.md#tiers). The first is what `--matrix` runs."""
    jobs: Annotated[dict[str, JobConfig], Named] = {}
    """[What runs](matrix.md#jobs) besides the build."""
    paths: tuple[str, ...] | None = None
    """[Path filters](github.md#path-filters): only a change to these starts a job."""
    paths_ignore: tuple[str, ...] | None = None
    """Changes that start no job."""
    secrets: tuple[VariableName, ...] = ()
    """[Variables passed to every job but the build, and masked](reports.md#secrets)."""
    clusters: dict[str, Cluster] = {}
    """Where [jobs with nodes](multi-node.md#clusters) can run."""
    triage: TriageConfig = TriageConfig()
    """The project's own [rules for reading logs](reports.md#triage)."""
    report: Thresholds = Thresholds()
    """[Limits on coverage and findings](reports.md#coverage), past which the gate fails."""
    github: GitHub = GitHub()
    """For [the rendered workflows](github.md)."""
    release: ReleaseConfig | None = None
    """How [releases](releases.md) are cut."""
