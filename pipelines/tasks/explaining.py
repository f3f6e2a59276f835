"""Tasks that explain results and logs."""

import sys
from pathlib import Path

from pipelines.errors import ExitStatus, InputError, RunFailure
from pipelines.tasks import flags
from pipelines.tasks.command import Args, Flag, command


@command(
    Flag("gate", "Exit 1 unless every planned run has a result that passed."),
    Flag("baseline", "An earlier results.json, to tell new failures from old.", "text"),
    Flag("results", "The folder with the results, at any depth. Default: .pipelines.", "text"),
    Flag("plan", "The stored plan. Default: that of the last run.", "text"),
    Flag("upstream", "JOB=RESULT of a GitHub job that the gate waits for. Repeatable.", "list"),
    Flag("out", "Where the report's files go. Default: .pipelines/_report.", "text"),
    Flag("github", "Also write the step summary and annotations."),
    flags.FILE,
    flags.JSON,
)
def report(args: Args) -> int:
    """Explain the last run, and write it as Markdown, HTML, JUnit and Cobertura."""
    from pipelines.config.merge import plain
    from pipelines.project.project import shown
    from pipelines.report.assemble import assemble, read_baseline, write_files
    from pipelines.report.style import Style
    from pipelines.report.terminal import render_text
    from pipelines.results.plans import PLAN_FILE, read_plan

    project, commands = flags.project_of(args), flags.commands_of(args)
    folder = Path(args.results) if args.results else project.output
    plan_file = Path(args.plan) if args.plan else folder / PLAN_FILE
    if not plan_file.exists():
        cause = f"there is no plan at {shown(plan_file)}, so nothing is known to have run"
        fix = "Run a job first, or name a plan with --plan."
        raise RunFailure(cause, fix) if args.gate else InputError(cause, fix)
    baseline = None
    # A branch's first run has no baseline yet.
    if args.baseline and (Path(args.baseline).exists() or not args.github):
        baseline = read_baseline(project, Path(args.baseline))
    upstream = dict(text.partition("=")[::2] for text in args.upstream)
    made, lines = assemble(project, read_plan(plan_file), folder, baseline, upstream)
    out = Path(args.out) if args.out else project.output / "_report"
    files = write_files(made, lines, commands, out)
    if args.github:
        from pipelines.github.summary import show_on_github

        show_on_github(project, made, commands)
    wrote = f"Wrote {', '.join(path.name for path in files)} in {shown(out.absolute())}"
    args.emit(
        lambda: plain(made), lambda: f"{render_text(made, commands, Style(sys.stdout))}\n{wrote}"
    )
    return ExitStatus.FAILED if args.gate and made.status else ExitStatus.OK


@command(Flag("log", "Any log; - is standard input.", "positional"), flags.FILE, flags.JSON)
def triage(args: Args) -> None:
    """Find the line of a log that explains its failure."""
    from pipelines.config.merge import plain
    from pipelines.project.project import find_file
    from pipelines.report.style import Style
    from pipelines.report.terminal import render_cause
    from pipelines.triage.rules import load_rules
    from pipelines.triage.scan import diagnose

    try:
        find_file(args.file)
    except InputError:
        rules = load_rules()
    else:
        rules = load_rules(flags.project_of(args).config.triage)
    try:
        log = sys.stdin.buffer if args.log == "-" else Path(args.log).open("rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"cannot read {args.log}: {error.strerror}", "Name a log, or -.") from None
    with log:
        cause = diagnose(log, rules)
    nothing = {"category": None, "line": None}
    args.emit(lambda: plain(cause) or nothing, lambda: render_cause(cause, Style(sys.stdout)))
