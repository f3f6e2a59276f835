"""Every task and its flags.

A task's docstring is its summary in `--help`, and `body` names the function that does its work.
"""

from pipelines.tasks import flags
from pipelines.tasks.command import Option, Positional, Repeatable, Switch, TaskBase


class JobTask(flags.RunFlags):
    """A task that runs one job, with what it needs."""

    body = "running:run_job"
    job: str | Positional


class BuildTask(JobTask):
    """Build the first cell, or every cell with --matrix."""

    job = "build"


class LintTask(flags.RepeatFlag, flags.VariantFlag, JobTask):
    """Run the lint job."""

    job = "lint"


class UnitTask(flags.RepeatFlag, flags.TestFlag, flags.VariantFlag, JobTask):
    """Build, then run the unit tests."""

    job = "unit"


class IntegrationTask(
    flags.RepeatFlag, flags.TestFlag, flags.VariantFlag, flags.NodeFlags, JobTask
):
    """Build, then run the integration tests."""

    job = "integration"


class SmokeTask(flags.RepeatFlag, flags.VariantFlag, flags.LaunchFlags, JobTask):
    """Build, then run the multi-node test."""

    job = "smoke"


class RunTask(flags.RepeatFlag, flags.TestFlag, flags.VariantFlag, flags.LaunchFlags, JobTask):
    """Run any job, after the jobs that it needs."""

    job = Positional("JOB", "The name of a job in matrix.yaml.")


class CiTask(flags.RepeatFlag, flags.NodeFlags, flags.RunFlags):
    """Run every job in the first cell, or in every cell with --matrix."""

    plan = Option("FILE", "Run the plan that `plan --json` wrote to this file.")
    body = "running:ci"


class ShellTask(flags.VariantFlag, flags.EngineFlag, flags.ImageFlags, flags.FileFlag):
    """Open a shell in a cell, on a copy of its build tree. Works after a failure too."""

    id = Positional("ID", "A cell's id, as `matrix` lists them.")
    job = Option("JOB", "Use this job's image, environment and working folder.")
    root = Switch("Open the shell as root, even if the cell or the job sets a user.")
    body = "interactive:shell"


class MatrixTask(flags.ChoiceFlags, flags.FileFlag, flags.JsonFlag):
    """List the cells of a tier, and those that were dropped."""

    explain = Option("ID", "Show this cell's settings and runs, or why it was dropped.")
    diff = Option("REF", "Show how each tier has changed since this git ref.")
    body = "planning:matrix"


class PlanTask(flags.ChoiceFlags, flags.ShardFlag, flags.FileFlag, flags.JsonFlag):
    """List the runs that `ci --matrix` would do."""

    github = Switch("In a workflow: plan for its event, and pack the runs into GitHub jobs.")
    baseline = Option("PATH", "An earlier results.json, whose timings balance the work.")
    body = "planning:plan"


class ReportTask(flags.AgainstFlag, flags.ImageFlags, flags.FileFlag, flags.JsonFlag):
    """Explain the last run, and write it as Markdown, HTML, JUnit, SARIF and Cobertura."""

    gate = Switch("Exit 1 if the gate fails, for example for a failed or missing run.")
    baseline = Option("PATH", "An earlier results.json, to tell new failures from old.")
    results = Option("FOLDER", "Where the results are, at any depth. Default: .pipelines.")
    plan = Option("FILE", "The stored plan. Default: that of the last run.")
    upstream = Repeatable("JOB=RESULT", "How a CI job that the gate waits for ended. Repeatable.")
    out = Option("FOLDER", "Where the report's files go. Default: .pipelines/_report.")
    github = Switch("In a workflow: also write the step summary and annotations.")
    body = "explaining:report"


class UntestedTask(flags.FileFlag, flags.JsonFlag):
    """List the #if branches, files and tests that the last run reached in no cell."""

    body = "explaining:untested"


class BisectTask(
    flags.TestFlag, flags.VariantFlag, flags.NodeFlags, flags.CellFlags, flags.BuildFlags
):
    """Find the commit that broke a job in one cell."""

    job = Positional("JOB", "The name of a job in matrix.yaml, or build.")
    good = Option("REF", "A commit at which the job passed.")
    bad = Option("REF", "A commit at which the job fails. Default: HEAD.")
    tier = Option("NAME", "The tier that has the cell.")
    body = "bisecting:bisect"


class TriageTask(flags.FileFlag, flags.JsonFlag):
    """Find the line of a log that explains its failure."""

    log = Positional("LOG", "A log file, or - for standard input.")
    body = "explaining:triage"


class WorkflowsTask(flags.FileFlag, flags.JsonFlag):
    """Write the GitHub workflows for matrix.yaml to .github/workflows/."""

    check = Switch("Change nothing. If the workflows are out of date, print a diff and exit 1.")
    body = "github:workflows"


class CommentTask(TaskBase):
    """In a workflow_run workflow: post a report on its pull request, or update the one there."""

    results = Positional("RESULTS", "The results.json of the run that has ended.")
    body = "github:comment"


class ReleaseTask(flags.BuildFlags):
    """Cut a release: version, changelog, tests, artifacts and tag."""

    dry_run = Switch("Show the version, the notes and the steps, and change nothing.")
    bump = Option("LEVEL", "Bump major, minor, patch or post, whatever the commits say.")
    version = Option("X.Y[.Z]", "Release exactly this version.")
    pre = Option("KIND", "Make the next pre-release of this kind: a, b or rc.")
    prepare = Switch("Only commit the version and the changelog, on a branch for a pull request.")
    sign = Switch("Sign the tag.")
    signoff = Switch("Add Signed-off-by to the commits.")
    push = Switch("Push the new commits and the tag, in one atomic push.")
    body = "releasing:release"


class DistTask(flags.BuildFlags):
    """Build and test a tag that exists, and put its artifacts in dist/."""

    tag = Option("TAG", "The release to build.")
    next = Switch("With commit: false, build the release that would tag HEAD instead.")
    shard = Option("I/N", "Build only part I. There is a part for each kind of runner.")
    builds = Option("FOLDER", "With --shard: test the builds that earlier shards left here.")
    join = Option("FOLDER", "Build nothing, and merge the shards in this folder.")
    body = "releasing:dist"


class PublishTask(flags.FileFlag):
    """In a workflow: upload a release's files to GitHub. A rerun completes it."""

    folder = Positional("FOLDER", "The folder that `release` or `dist` made.")
    create_tag = Switch("Create the tag on GitHub first. Use it after `dist --next`.")
    python_folder = Option("FOLDER", "Also copy the wheels and the sdist to this folder, for PyPI.")
    body = "releasing:publish"


class CommitsTask(flags.FileFlag, flags.JsonFlag):
    """Check commit messages, and say what release they would cause."""

    since = Option("REF", "Check the commits since this git ref. Default: since the last release.")
    body = "releasing:commits"


class ImagesTask(
    flags.CellFlags,
    flags.ShardFlag,
    flags.ImageFlags,
    flags.ParallelFlag,
    flags.FileFlag,
    flags.JsonFlag,
):
    """Build the images of every job in the chosen cells."""

    tier = Repeatable("NAME", "Choose every cell of this tier. Repeatable.")
    print = Switch("Print each image as one Dockerfile, and build none.")
    folder = Option("FOLDER", "Write each Dockerfile there, with the files that it copies.")
    refresh = Switch("Rebuild from a fresh base image, to get the distro's updates.")
    push = Switch("Push each image. With --refresh, a cell must pass on the image first.")
    body = "maintenance:images"


class CleanTask(flags.EngineFlag, flags.FileFlag, flags.JsonFlag):
    """Show the disk space that pipelines uses, and free what the flags name."""

    output = Switch("Remove this project's .pipelines/ folder.")
    caches = Switch("Remove cached results, build trees and the compile cache.")
    images = Switch("Remove pipelines' images, and the CUDA, Python and git downloads.")
    all = Switch("Remove all of the above, and the volumes of other cache folders.")
    clusters = Switch("Run the `after` of each cluster that a killed command has left running.")
    daemon = Switch("Stop the private Docker daemon.")
    dry_run = Switch("Only show what would be freed.")
    body = "maintenance:clean"


class InitTask(flags.PullFlag, flags.JsonFlag):
    """Look at the project in this folder, and write a first matrix.yaml."""

    try_ = Switch("Build and test the first cell, and repair matrix.yaml until it passes.")
    tasks = Switch("Also write tasks.py, for `invoke`.")
    nox = Switch("Also write noxfile.py.")
    body = "adopting:init"


class DoctorTask(flags.EngineFlag, flags.PullFlag, flags.FileFlag, flags.JsonFlag):
    """Check matrix.yaml, the workflows, git, the engine, the registry and the disk."""

    body = "adopting:doctor"


class SchemaTask(TaskBase):
    """Print the JSON Schema of matrix.yaml, for an editor."""

    body = "adopting:schema"


GROUPS: dict[str, list[type[TaskBase]]] = {
    "Start": [InitTask, DoctorTask, SchemaTask],
    "See what would run": [MatrixTask, PlanTask],
    "Build and test": [BuildTask, LintTask, UnitTask, IntegrationTask, SmokeTask, RunTask, CiTask],
    "Understand a failure": [ReportTask, TriageTask, ShellTask, BisectTask, UntestedTask],
    "Run on GitHub": [WorkflowsTask, CommentTask],
    "Release": [CommitsTask, ReleaseTask, DistTask, PublishTask],
    "Look after images and the disk": [ImagesTask, CleanTask],
}
"""The tasks under their headings in `pipelines --help`."""
