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
NativeSystemName = Literal["autotools", "cmake", "meson", "make"]
SystemName = Literal[NativeSystemName, "python"]


class Model(msgspec.Struct, frozen=True, kw_only=True, rename="kebab"):
    """A part of a file that users type. Its keys are written with dashes."""


class ProjectConfig(Model, frozen=True, kw_only=True):
    """What is built."""

    name: str | None = None
    """The name that a release's files start with. Default: the name of the source folder."""
    source: str = "."
    """The folder to build. Default: the folder of matrix.yaml."""
    system: SystemName | None = None
    """The build system: `autotools`, `cmake`, `meson`, `make` or
    [`python`](wheels.md#projects-that-are-only-a-wheel). Default: `python` for a project that is
    only a wheel, else the first of the others whose build file exists."""
    subfolder: str | None = None
    """The folder inside `source` that has the top build file, such as `src`. Default: `source`
    itself."""
    in_source: bool = False
    """Build inside a copy of the sources. Set it for an autotools or CMake project that cannot
    build in a separate folder."""
    git: bool = False
    """Give the build the git repository. Set it if the build asks git for the commit or the
    tags."""
    stamp: bool | None = None
    """With `git`, false shows the build [a commit that never
    changes](builds.md#a-commit-that-never-changes), so that a new commit alone rebuilds nothing."""


class Steps(Model, frozen=True, kw_only=True):
    """Commands that replace the build system's own."""

    bootstrap: str | None = None
    """The command that runs before configure, such as `./autogen.sh`. It runs in the source
    folder."""
    configure: str | None = None
    """The command that configures. It gets the `configure` list as `"$@"`. This step and the later
    ones run in the build folder."""
    compile: str | None = None
    """The command that compiles the project."""
    install: str | None = None
    """The command that installs the project into `$INSTALL_DIR`."""
    test: str | None = None
    """The command that runs the tests, for a `unit` job that has no `run`."""


class Checks(Model, frozen=True, kw_only=True):
    """The checks that a build really used its cell's settings. Each is on unless set to false."""

    distro: bool | None = None
    """Fails if `/etc/os-release` names another distro than the cell's."""
    arch: bool | None = None
    """Fails if an object or a program is for another architecture. It applies only if you declare
    the `arch` axis."""
    cuda: bool | None = None
    """Fails if `cuda.h` or `nvcc` has another version, no compile or link used CUDA, something
    links the runtime of another major version, or a binary lacks code for one of
    `cuda-architectures`."""
    compiler: bool | None = None
    """Fails if the compiler is of another kind or version than the cell's, or if another compiler
    built a part of the project or its tests."""
    language: bool | None = None
    """Fails if a C file was not compiled in the cell's language. It applies only if you declare the
    `language` axis."""
    flags: bool | None = None
    """Fails if an object was compiled without `$CC`, and so without the cell's flags. It applies
    only with `cflags`, `cxxflags` or `coverage`."""
    sanitize: bool | None = None
    """Fails if an object was not instrumented in a cell that sets `sanitize`."""
    objects: bool | None = None
    """Fails if the build made no object, library or program."""
    options: bool | None = None
    """Fails if an option in `configure` reached no step, was not recognised, or was overridden by
    the project."""


class Dependency(Model, frozen=True, kw_only=True):
    """Another project, which is built in the cell's image."""

    git: str | None = None
    """The URL of the dependency's repository, or its path relative to matrix.yaml."""
    ref: str | None = None
    """The branch, tag or commit to build."""
    configure: Words = ()
    """Arguments for the dependency's configure, cmake or meson. A Make project passes them to
    make."""
    system: NativeSystemName | None = None
    """The build system to use, if the dependency has several."""
    needs: Words = ()
    """Other dependencies to build first. Without it, they are built in the order in which you list
    them."""


class Metric(Model, frozen=True, kw_only=True):
    """A number that a job measures."""

    match: Pattern | None = None
    """A regular expression whose first group is the number. Without it, the number is read from a
    benchmark's JSON."""
    unit: str | None = None
    """The unit to show after the number."""
    better: Literal["higher", "lower"] | None = None
    """Which direction is better, `higher` or `lower`. You must set it if you use both `match` and
    `max-regression`."""
    min: Number | None = None
    """The job fails if the measurement is below this number."""
    max: Number | None = None
    """The job fails if the measurement is above this number."""
    max_regression: Percent | None = None
    """How much worse than at the base commit the measurement may be, such as `5%`."""

    def objection(self, value: float) -> str | None:
        if self.min is not None and value < self.min:
            return f"under its min of {self.min:g}"
        return (
            f"over its max of {self.max:g}" if self.max is not None and value > self.max else None
        )


class Common(Model, frozen=True, kw_only=True):
    """What both a cell and a job may set."""

    packages: Words = ()
    """[Packages to install](images.md#packages). Give a need such as `pkgconfig(jansson)`, a name
    from the catalogue, or the distro's own name."""
    setup: tuple[str, ...] = ()
    """Commands to run as root while the image is built. `CC`, `CXX` and `CUDA_HOME` are set."""
    setup_files: tuple[str, ...] = ()
    """Files, folders or globs to copy into the folder in which `setup` runs."""
    setup_secrets: VariableNames = ()
    """Names of your environment variables that `setup` may read. No layer of the image keeps
    them."""
    dependencies: dict[str, Dependency] = {}
    """[Other projects](dependencies.md) to build into the image, each with `git` and `ref`."""
    nvcc: bool | None = None
    """Install nvcc, to [compile .cu files](cuda.md)."""
    cuda_packages: Words = ()
    """[More parts of CUDA](cuda.md#the-toolkit) to install, such as `nvml`, `cublas` or
    `nccl==2.27.3`."""
    python: str | None = None
    """[The version of Python](wheels.md#the-interpreter) to install and put first on `PATH`, such
    as `3.12`."""
    python_packages: tuple[str, ...] = ()
    """Python packages to install, written as for pip, such as `numpy>=2`."""
    env: Environment = {}
    """Environment variables to set. A `$NAME` in a value is not expanded."""
    user: UserName | None = None
    """[The user](images.md#containers) who builds and tests. The user gets a home folder. Default:
    root."""
    shm_size: Size | None = None
    """The size of `/dev/shm`. Default: 1g."""
    capabilities: Capabilities = ()
    """Linux capabilities to add, such as `IPC_LOCK`. Every container already has `SYS_NICE` for
    NUMA and `SYS_PTRACE` for shared-memory transports."""
    network: Network | None = None
    """`false` turns [the network](builds.md#the-network) off. `pinned` promises that every download
    is pinned by a hash or a commit, so that the run can be cached."""
    timeout: Duration | None = None
    """The limit on each run. Default: 1h."""
    memory: Size | None = None
    """The memory limit of each run, such as 4g."""
    allow_failure: SwitchOrText | None = None
    """Report a failure without failing the command or the gate. Write true, or the reason. A value
    that means no, such as `never`, `0` or an empty one, counts as false."""
    runs_on: tuple[str, ...] | None = None
    """[The labels of the GitHub runner](github.md#runners) to use. A later list replaces an earlier
    one."""


class Settings(Common, frozen=True, kw_only=True):
    """How a cell is built."""

    image: str | None = None
    """The base image, in place of the distro's."""
    family: Family | None = None
    """The base image's package manager, `apt` or `dnf`. Default: that of the distro; for an image
    of your own, `apt`."""
    dockerfile: str | None = None
    """A Dockerfile that builds the base image. Use it instead of `image`."""
    build_args: Environment = {}
    """Values for the `ARG` lines of `dockerfile`."""
    distro_setup: tuple[str, ...] = ()
    """Commands like `setup`, but they run [before the compiler and CUDA are
    installed](images.md#setup), and so only once for each distro."""
    setup_key: tuple[str, ...] = ()
    """Commands that run on your machine. The image is rebuilt when their output changes."""
    cc: str | None = None
    """A C compiler of your own, which the image or `setup` must provide. Set `cxx` too."""
    cxx: str | None = None
    """The C++ compiler that goes with `cc`."""
    cuda_home: str | None = None
    """The folder of a CUDA Toolkit that the image already has. `pipelines` then installs none."""
    coverage: bool | None = None
    """[Measure line coverage](reports.md#coverage)."""
    sanitize: Annotated[tuple[Sanitizer, ...], Split] = ()
    """[Sanitizers](checks.md#sanitizers) to build with: any of `address`, `undefined`, `thread` and
    `leak`."""
    cuda_architectures: Gpus = ()
    """[The GPUs to compile for](cuda.md#architectures), such as `[80, 90]`. It implies `nvcc`."""
    configure: Words = ()
    """Arguments for configure, cmake or meson. A Make project passes them to make."""
    cflags: Words = ()
    """Flags for the C and C++ compilers. They come after the build system's own."""
    cxxflags: Words = ()
    """Flags for the C++ compiler only."""
    cudaflags: Words = ()
    """Flags for nvcc."""
    ldflags: Words = ()
    """Flags for every link."""
    env_prepend: dict[VariableName, tuple[str, ...]] = {}
    """Folders to put at the front of a search path, as in `PATH: [/opt/tool/bin]`."""
    steps: Steps = Steps()
    """Your own commands, in place of [those of the build system](builds.md)."""
    checks: Checks = Checks()
    """Set an entry to false to turn off one of [the checks on the
    cell](builds.md#a-cell-is-what-it-claims)."""
    versions: dict[str, str] = {}
    """The versions of libraries, for [platform rules](multi-node.md#platform-rules) that depend on
    them."""


class Override(Settings, frozen=True, kw_only=True):
    """Settings for the cells that a selector matches."""

    when: SelectorSpec
    """A selector that chooses the cells which get these settings."""


class Exclusion(Model, frozen=True, kw_only=True):
    """Cells that the project leaves out."""

    when: SelectorSpec
    """A selector that chooses the cells, or the combinations of a sweep, to drop."""
    reason: str | None = None
    """The reason to show beside each dropped cell."""


class Tier(Model, frozen=True, kw_only=True):
    """A named set of cells."""

    cells: tuple[SelectorSpec, ...] | None = None
    """A list of rows. A row is a selector, and adds every combination of the values that it
    matches. An axis that the row leaves out takes its first value."""
    extends: str | None = None
    """Another tier, whose cells this one includes. The other tier's `reduce` does not apply."""
    reduce: Literal["pairwise"] | None = None
    """`pairwise` keeps a small set of cells in which every pair of values still occurs, and in
    which every job still has a cell. The set is the same on every run."""
    keep: tuple[SelectorSpec, ...] = ()
    """Selectors for cells that `reduce` must not drop."""


class Variant(Common, frozen=True, kw_only=True):
    """The keys of a job, each of which a variant may set too."""

    run: str | None = None
    """The command to run. Without it, `unit` and any job with `valgrind` or `compute-sanitizer` run
    the build system's tests, and fail if there are none."""
    nox: str | None = None
    """Run this nox session instead of a command. It runs on your machine, outside any cell, and
    passes only if nox reports that it ran."""
    valgrind: bool | None = None
    """Run the project's programs [under valgrind's memcheck](checks.md#valgrind)."""
    compute_sanitizer: Annotated[tuple[GpuCheck, ...], Split] = ()
    """Run the project's programs [under compute-sanitizer](cuda.md#compute-sanitizer), with any of
    `memcheck`, `racecheck`, `initcheck` and `synccheck`."""
    compute_sanitizer_options: Words = ()
    """More options for compute-sanitizer, such as `--leak-check full`."""
    analyse: str | None = None
    """Run [a static analyser](checks.md#analysers) instead of a command: `clang-tidy` or
    `cppcheck`."""
    consumer: bool | None = None
    """[Test the installed files](checks.md#the-install) as a user of the library would. The job
    gets no build folder."""
    wheel: SwitchOrText | None = None
    """[Build the project's Python wheel](wheels.md) and install it, for `run` to test. Write true,
    or the folder that has pyproject.toml."""
    wheel_name: str | None = None
    """Another project name for the wheel, such as one for each CUDA version."""
    abi: bool | None = None
    """Compare the ABI of the shared libraries with [that of the last
    release](releases.md#the-abi)."""
    diff: bool | None = None
    """Give the job [the git repository](checks.md#checks-of-the-diff), and the base commit in
    `$PIPELINES_BASE`."""
    needs: Words | None = None
    """Jobs that must pass first, in the same cell. A `once` or nox job counts for every cell.
    Default: `[build]`, but nothing for a job with `diff`, `nox`, `wheel` or `abi`."""
    when: SelectorSpec = {}
    """A selector that chooses the cells in which the job runs. Default: all."""
    tiers: Words | None = None
    """The tiers in which the job runs. Default: all."""
    once: bool | None = None
    """Run the job in one cell only. Use it for lint and other jobs whose result does not depend on
    the compiler. A cell's `allow-failure` does not apply to such a job."""
    sweep: dict[str, tuple[str, ...]] = {}
    """Names, each with a list of values. The job [runs once for each
    combination](hardware.md#sweeps), and `{{ name }}` gives the value."""
    reduce: Literal["pairwise"] | None = None
    """`pairwise` runs only enough of the sweep's combinations to cover every pair of values."""
    before: str | None = None
    """A command to [run before the job's own](hardware.md#starting-and-stopping-things), in its
    container or on each of its nodes."""
    after: str | None = None
    """A command to run after the job's own, even if the job failed or was interrupted."""
    environment: str | None = None
    """The GitHub environment whose reviewers must [approve the run](hardware.md#approval)."""
    expect: tuple[str, ...] = ()
    """Text that the job must print. Each item must occur within one line of the output."""
    metrics: dict[str, Metric] = {}
    """[Measurements](metrics.md) to read from the job's output, with their limits."""
    artifacts: tuple[str, ...] = ()
    """Globs of files to keep. The job fails if a glob matches nothing. Jobs that need this one find
    the files in their own folder."""
    coverage_file: str | None = None
    """A Cobertura file that the job writes, to add to [the coverage
    report](reports.md#coverage)."""
    paths: tuple[str, ...] | None = None
    """Run the job only if one of these paths changed. A job that sets `paths` or `paths-ignore`
    uses neither of the top-level [path filters](github.md#path-filters)."""
    paths_ignore: tuple[str, ...] | None = None
    """Changes to these paths do not start the job."""
    secrets: tuple[VariableName, ...] = ()
    """Names of [environment variables to pass to the job](reports.md#secrets) and mask in its
    output."""
    split: Annotated[int, msgspec.Meta(ge=1, le=100)] | None = None
    """[Split the job's tests](reports.md#splitting-a-suite) into this many runs."""
    list_tests: str | None = None
    """A command that prints the names of the tests, one on each line. `split` needs it if your
    `run` reads `$PIPELINES_TESTS`."""
    retries: Annotated[int, msgspec.Meta(ge=0, le=10)] | None = None
    """How many more times to try after a failure, up to 10. A run that passes on a retry is
    reported as flaky."""
    gpus: Literal["all"] | None = None
    """`all` gives the job the machine's GPUs. If there is none, the job is skipped and the exit
    status is 3."""
    devices: Devices = ()
    """Devices to pass to the job, such as `/dev/infiniband`. If one is missing, the job is skipped
    and the exit status is 3."""
    share_gpus: bool | None = None
    """Allow more ranks than GPUs on a node."""
    nodes: Count | None = None
    """How many [nodes](multi-node.md) it runs on."""
    ranks_per_node: Count | None = None
    """How many ranks to start on each node. Default: 1, or the slots in the hostfile."""
    cluster: str | None = None
    """The cluster that provides the nodes. Default: containers on your engine."""
    mpi_options: Words = ()
    """Options for the MPI launcher. They come after the cluster's."""


INSTRUMENT_KEYS = ("valgrind", "compute-sanitizer")
"""The keys of a job that put its programs under a tool."""


class JobConfig(Variant, frozen=True, kw_only=True):
    """Something that runs in cells, besides the build."""

    variants: Annotated[dict[str, Variant], Named] = {}
    """Named variants of the job. Each runs separately, and may set any other key of the job."""


class Cluster(Model, frozen=True, kw_only=True):
    """A source of nodes."""

    type: Literal["containers", "ssh", "slurm"]
    """Where the nodes come from: `containers`, `ssh` or `slurm`."""
    before: str | None = None
    """A command that [starts the machines](hardware.md#starting-and-stopping-things). It runs on
    your machine, in the folder of matrix.yaml."""
    after: str | None = None
    """A command that stops the machines. It runs even if a job failed or was interrupted."""
    platform: str | None = None
    """The nodes' instance type, which selects the [platform
    rules](multi-node.md#platform-rules)."""
    env: Environment = {}
    """Environment variables for the launcher and the ranks. A job's own `env` overrides them."""
    mpi_options: Words = ()
    """Options for the MPI launcher."""
    versions: dict[str, str] = {}
    """The versions of libraries on the nodes, for platform rules that depend on them."""
    gpus_per_node: Count | None = None
    """How many GPUs each node has. Default: the platform's number, else as many as `nvidia-smi`
    lists."""
    start_timeout: Duration | None = None
    """How long to wait for the nodes to answer. Default: 60s."""
    allow_other_distro: bool = False
    """SSH and Slurm: accept nodes that run another distro than the cell. By default that is an
    error."""
    directory: str | None = None
    """SSH and Slurm: the folder on the nodes that the files are copied to. It may be shared or
    local. Default: `/tmp`."""
    container: Literal["apptainer"] | None = None
    """SSH and Slurm: `apptainer` runs each rank in [the cell's image](multi-node.md#apptainer)."""
    hostfile: str | None = None
    """SSH: a file that lists the hosts, one on each line, as `name`, `name slots=4` or `name:4`."""
    ssh_options: Words = ()
    """SSH and Slurm: more arguments for ssh. The host keys must already be known, and ssh never
    asks for a password."""
    login: str | None = None
    """Slurm: a login node on which to run Slurm's commands, over ssh."""
    launcher: Literal["srun", "mpirun"] | None = None
    """Slurm: `srun` or `mpirun`. Default: `srun`, or `mpirun` if there are `mpi-options`."""
    partition: str | None = None
    """Slurm: the partition to submit to."""
    queue_timeout: Duration | None = None
    """SSH and Slurm: how long to wait for nodes that are in use. The wait does not count towards
    the job's `timeout`. Default: 30m."""
    slurm_options: Words = ()
    """Slurm: more arguments for sbatch."""


class TriageRule(Model, frozen=True, kw_only=True):
    """A kind of line that explains a failure."""

    category: Category
    """The kind of failure that a matching line indicates."""
    match: tuple[Pattern, ...]
    """Regular expressions. The rule applies to a line that any of them matches."""
    hint: str | None = None
    """Advice to show with the line."""
    rank: Literal["cause", "failure", "symptom"] = "cause"
    """`cause` (the default), `failure` or `symptom`. A `cause` is blamed first, and a `symptom`
    last."""


class TriageConfig(Model, frozen=True, kw_only=True):
    """Rules for reading logs."""

    rules: tuple[TriageRule, ...] = ()
    """Your own rules, which are tried before the built-in ones."""
    noise: tuple[Pattern, ...] = ()
    """Regular expressions for lines that must never be blamed for a failure."""


class Thresholds(Model, frozen=True, kw_only=True):
    """The limits that the gate applies."""

    min_coverage: Percent | None = None
    """The lowest line coverage that passes, as a percentage of all lines."""
    min_changed_coverage: Percent | None = None
    """The lowest line coverage that passes, as a percentage of the changed lines."""
    max_coverage_drop: Percent | None = None
    """How many percentage points the total coverage may fall below the baseline's."""
    max_new_findings: Annotated[int, msgspec.Meta(ge=0, le=100_000)] | None = None
    """How many [findings](checks.md#findings) are allowed that the baseline does not have. If you
    set it, an analyser's old findings no longer fail a run."""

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
    """The branches on which a push starts CI. Only a branch that is named in full, and not by a
    pattern, may push images. Default: `[main]`."""
    tiers: GitHubTiers = GitHubTiers()
    """The tier to run for each of `pull-request`, `push`, `schedule` and `merge-queue`. Default:
    the first tier; the merge queue uses the tier of `push`."""
    schedule: str | None = None
    """When to run on a schedule, as a cron line. Scheduled runs refresh their images."""
    max_jobs: Count = 20
    """The most GitHub jobs to spread the runs over, up to 256. Default: 20."""
    runs_on: Words = ()
    """The labels of the runner for the plan, the gate, and every run that has no `runs-on` of its
    own. Default: GitHub's hosted runners."""
    fork_runners: Words = ()
    """Runner labels that a pull request from a fork may use, besides the standard `ubuntu-*`
    ones."""
    enterprise_server: bool = False
    """Write the workflows for [GitHub Enterprise Server](github.md#private-code-and-servers)."""
    install: Words = ()
    """The arguments with which `pip install` [installs pipelines](github.md#what-the-jobs-install).
    It runs in the folder of matrix.yaml. Default: the git URL and commit that you installed."""
    known_hosts: tuple[str, ...] = ()
    """Lines for ssh's `known_hosts`. You need them if `install` uses a `git+ssh://` host other than
    GitHub."""
    registry: SwitchOrText | None = None
    """The registry in which images are shared, or `none`. Its login comes from the secrets
    `PIPELINES_REGISTRY_USER` and `PIPELINES_REGISTRY_TOKEN`. Default: GitHub's own, or none with
    `enterprise-server`."""
    workflows: Words = ()
    """[Your own workflows](github.md#your-other-workflows), such as `windows.yml`. The CI workflow
    calls them, and the gate waits for them."""
    comment: bool = True
    """False turns off the comment on pull requests."""
    pins: dict[str, str] = {}
    """Other commits to pin actions to, as in `actions/checkout: "<40 hex digits> v7.0.1"`."""


class ReleaseConfig(Model, frozen=True, kw_only=True):
    """How releases are cut."""

    version_file: tuple[str, ...] = ()
    """[The files that hold the version](releases.md#version-files). Without it, only the tag has
    the version."""
    version_pattern: tuple[Pattern, ...] = ()
    """Regular expressions that find the version in a file of an unknown format. They need the group
    `version`, or the groups `major`, `minor` and `patch`."""
    commit: bool = True
    """False tags HEAD and commits nothing. Use it if the branch is protected."""
    tag: tuple[TagForm, ...] = ("v{{ version }}",)
    """The form of a new tag. In a list, the later forms describe older tags, and may contain `*`. A
    trailing `-1` is read as a package revision. Default: `v{{ version }}`."""
    tier: str | None = None
    """The tier that must pass before a release. Default: the first."""
    branches: tuple[str, ...] = ("main", "master", "**[0-9].[0-9]+.x", "release/**")
    """The branches from which you may release. Default: `main`, `master`, `release/**`, and names
    that end in `X.Y.x`."""
    prefixes: dict[CommitKind, Words] = {}
    """Your own [prefixes for a kind of commit](releases.md#the-version), in place of the usual
    ones, as in `feature: [feat, add]`."""
    subjects: Literal["prefixed", "any"] = "prefixed"
    """`any` accepts commit subjects that have no known prefix, and groups the release notes by
    subsystem. Default: `prefixed`."""
    changelog: SwitchOrText | None = None
    """The changelog to update, or false for none. Default: `CHANGELOG.md`, or none with
    `notes-from`."""
    notes_from: str | None = None
    """A file of release notes that you write yourself. It must have a `#` heading with the
    version."""
    dev_version: bool = True
    """False skips the commit that sets the next development version."""
    binaries: bool = True
    """False ships no tarball of each cell's installed files."""
    packages: Annotated[tuple[PackageKind, ...], Split] = ()
    """[Distro packages](releases.md#distro-packages) to build and ship."""
    jobs: Words = ()
    """Jobs whose `artifacts` or wheels are shipped with the release."""
    sign: bool = False
    """Sign the tag."""
    signoff: bool = False
    """Add `Signed-off-by` to the release's commits, and make `commits` require it."""
    publish: bool = False
    """Publish the release on GitHub. By default it is left as a draft."""
    pypi: bool = False
    """[Upload the wheels and the sdist](wheels.md#uploading-to-pypi) to PyPI."""
    environment: str | None = None
    """The GitHub environment whose reviewers must [approve publishing](hardware.md#approval)."""


class Config(Model, frozen=True, kw_only=True):
    """A whole matrix.yaml."""

    version: Count = FORMAT_VERSION
    """The version of this file's format, which is 1."""
    project: ProjectConfig = ProjectConfig()
    """[Where the sources are](matrix.md#project), and which build system they use."""
    settings: Settings = Settings()
    """[Settings](matrix.md#settings) that apply to every cell."""
    axes: dict[str, Annotated[dict[str, Settings], Named]] = {}
    """The [axes](matrix.md#axes) of the matrix. Each has a list of values, or a map from each value
    to its settings."""
    overrides: tuple[Override, ...] = ()
    """More settings, each with a `when` that [selects](matrix.md#selectors) the cells that get
    them."""
    exclude: tuple[Exclusion, ...] = ()
    """Cells to drop. Each entry has a `when`, and may have a `reason`."""
    tiers: Annotated[dict[str, Tier], Named] = {}
    """[Named sets of cells](matrix.md#tiers). `--matrix` runs the first one."""
    jobs: Annotated[dict[str, JobConfig], Named] = {}
    """[The tests and checks](matrix.md#jobs) to run besides the build."""
    paths: tuple[str, ...] | None = None
    """[Path filters](github.md#path-filters). If you set them, only a change to these paths starts
    a job."""
    paths_ignore: tuple[str, ...] | None = None
    """Changes to these paths start no job."""
    secrets: tuple[VariableName, ...] = ()
    """Names of [environment variables to pass to every job](reports.md#secrets) but the build, and
    to mask in the output."""
    clusters: dict[str, Cluster] = {}
    """The machines on which [multi-node jobs](multi-node.md#clusters) can run."""
    triage: TriageConfig = TriageConfig()
    """Your own [rules for finding the cause of a failure](reports.md#triage) in a log."""
    report: Thresholds = Thresholds()
    """[Limits on coverage and findings](reports.md#coverage), which the gate enforces."""
    github: GitHub = GitHub()
    """Options for [the GitHub workflows](github.md)."""
    release: ReleaseConfig | None = None
    """Options for [releases](releases.md)."""
