"""Flags that several tasks share. Each class is a group of them, for a task to inherit."""

from pipelines.tasks.command import Number, Option, Repeatable, Switch, TaskBase


class FileFlag(TaskBase):
    """The flag that names the matrix.yaml to read."""

    file = Option("PATH", "The matrix.yaml to read. Default: the one in this folder or above it.")


class JsonFlag(TaskBase):
    """The flag that makes a task's output readable by programs."""

    json = Switch("Print one JSON object and nothing else.")


class EngineFlag(TaskBase):
    """The flag that chooses the engine."""

    engine = Option("NAME", "docker (the default), or host to use this machine's own compilers.")


class PullFlag(TaskBase):
    """The flag of a task that may need to pull a base image."""

    no_pull = Switch("Never pull an image. Also: PIPELINES_NO_PULL=1.")


class ImageFlags(PullFlag):
    """The flags of a task that may build images."""

    registry = Option("HOST/NAME", "The registry that shares images. Also: PIPELINES_REGISTRY.")


class ParallelFlag(TaskBase):
    """The flag that limits how much work is done in parallel."""

    parallel = Number("N", "How many cores to use in all. Default: every available core.")


class CellFlags(TaskBase):
    """The flags that choose among the cells of a tier."""

    matrix = Switch("Choose every cell of the first tier.")
    only = Repeatable("GLOB", "Choose the cells whose whole id matches. Repeatable.")
    where = Repeatable("AXIS=SELECTOR", "Choose cells by value, as in cuda='>=13'. Repeatable.")


class ShardFlag(TaskBase):
    """The flag with which several machines share a task's work."""

    shard = Option("I/N", "Split the work into N parts, and take only part I.")


class ChoiceFlags(CellFlags):
    """The flags that choose runs: by cell, by tier, and by the files that have changed."""

    tier = Option("NAME", "Choose every cell of this tier.")
    since = Option("REF", "Choose the jobs whose path filters match a change since this git ref.")


class AgainstFlag(TaskBase):
    """The flag that names a base commit to compare with."""

    against = Option(
        "REF", "The commit to compare metrics and thresholds with. Default: that of --since."
    )


class VariantFlag(TaskBase):
    """The flag that narrows a task's job to one variant."""

    variant = Option("NAME", "Choose only this variant of the job.")


class TestFlag(TaskBase):
    """The flag that narrows a task's job to some of its tests."""

    test = Repeatable("GLOB", "Run only the tests whose name matches. Repeatable.")


class RepeatFlag(TaskBase):
    """The flag that repeats a job, to find a flaky test."""

    repeat = Number("N", "Run the job N times on one build, and count each test's failures.")


class NodeFlags(TaskBase):
    """The flags that say where a job with nodes runs."""

    cluster = Option("NAME", "Where multi-node jobs run. Default: the job's own, or containers.")
    platform = Option("TYPE", "Apply the rules for this instance type, such as p4d.24xlarge.")


class LaunchFlags(NodeFlags):
    """The flags of a task that can also print how it would launch a job on nodes."""

    dry_run = Switch("Print each launch command and variable, and run nothing.")


class BuildFlags(EngineFlag, ParallelFlag, ImageFlags, FileFlag, JsonFlag):
    """The flags of every task that builds."""


class RunFlags(ChoiceFlags, AgainstFlag, ShardFlag, BuildFlags):
    """The flags of every task that runs the jobs that the user chooses."""

    verbose = Switch("Show the output of every run as it happens.")
    fail_fast = Switch("Stop at the first failure.")
    force = Switch("Ignore every cache: run every job, and compile every file.")
    quick = Switch("Rebuild incrementally, as make would. The gate refuses such results.")
    watch = Switch("Run again whenever a source file changes. Implies --quick.")
    compile_cache = Option("FILE", "Load the compile cache from this file, and save it there.")
    shared_cache = Option(
        "PLACE", "Share results through this folder or URL. Also: PIPELINES_SHARED_CACHE."
    )
    read_only_cache = Switch(
        "Write nothing to the shared cache. Also: PIPELINES_READ_ONLY_CACHE=1."
    )
