"""Tasks that look after images and the disk."""

import sys

from pipelines.errors import ExitStatus, ImageFailure, InputError
from pipelines.support.text import size
from pipelines.tasks import flags
from pipelines.tasks.command import Args, Flag, command


@command(
    *(flag for flag in flags.CELLS if flag.name != "tier"),
    Flag("tier", "Every cell of this tier. Repeatable.", "list"),
    flags.SHARD,
    Flag("print", "Print the Dockerfiles, and build nothing."),
    Flag("refresh", "Rebuild on a fresh base, so that the distro's updates come in."),
    Flag("push", "Push each image to the registry, under the hash of its recipe."),
    flags.REGISTRY,
    flags.NO_PULL,
    flags.PARALLEL,
    flags.FILE,
    flags.JSON,
)
def images(args: Args) -> int:
    """Build the images of every job in the chosen cells."""
    from pipelines.report.progress import display
    from pipelines.report.style import Style
    from pipelines.runner.plan_images import distinct_images, provide_images
    from pipelines.runner.session import open_session

    project = flags.project_of(args)
    options = flags.options_of(args, project)
    if args.push and not options.registry:
        raise InputError("--push needs a registry", "Pass --registry HOST/NAME.")
    each_tier = (Args(**{**vars(args), "tier": tier}) for tier in args.tier or [None])
    plans = [flags.plan_of(one, project, None, every_cell=True) for one in each_tier]
    stream = sys.stderr if args.json else sys.stdout
    with display(stream) as shown, open_session(project, options, shown) as session:
        stages = distinct_images(session, [run for plan in plans for run in plan.runs])
        if args.print:
            files = [{"runs": list(map(str, r)), "dockerfile": s.dockerfile()} for s, r in stages]
            blocks = (f"#### For {runs[0]}\n{stage.dockerfile()}" for stage, runs in stages)
            args.emit(lambda: {"images": files}, lambda: "\n".join(blocks))
            return ExitStatus.OK
        made = provide_images(session, stages, push=args.push)
    rows = [[each.name, each.id[7:19] if each.id else "", each.summary] for each in made]
    args.emit(
        lambda: {"images": [each.as_json() for each in made]},
        lambda: "\n".join(Style(sys.stdout).table(["image", "id", ""], rows)),
    )
    errors = [each.error for each in made if each.error]
    for error in dict.fromkeys(errors):
        print(
            error,
            *([f"  See {error.log}"] if isinstance(error, ImageFailure) else []),
            sep="\n",
            file=sys.stderr,
        )
    return min((error.status for error in errors), default=ExitStatus.OK)


@command(
    Flag("output", "Remove this project's .pipelines/ folder."),
    Flag("caches", "Remove cached results, build trees and the compile cache."),
    Flag("images", "Remove the toolkit's images, and the CUDA wheels."),
    Flag("all", "All of the above, and the volumes of other cache folders."),
    Flag("daemon", "Stop the private Docker daemon."),
    Flag("dry-run", "Only show what would be freed."),
    flags.ENGINE,
    flags.FILE,
    flags.JSON,
)
def clean(args: Args) -> None:
    """Show what the toolkit holds on disk, and free what the flags name."""
    from pipelines.engines.docker.daemon import PrivateDaemon
    from pipelines.project.project import OUTPUT_FOLDER, find_file
    from pipelines.report.style import Style
    from pipelines.runner.caches.upkeep import holdings

    def say(message: str) -> None:
        print(message, file=sys.stderr)

    try:
        output = find_file(args.file).parent / OUTPUT_FOLDER
    except InputError:
        output = None  # the caches belong to no one project
    frees = args.output or args.caches or args.images or args.all
    start_daemon = bool(args.caches or args.images or args.all) and not args.dry_run
    found = []
    if frees or not args.daemon:
        found = list(holdings(output, flags.options_of(args), say, start_daemon=start_daemon))
    freed = [each for each in found if (args.all or args.get(each.flag)) and not args.dry_run]
    for each in freed:
        each.free()
    rows = [
        [size(each.size), each.what, "freed" if each in freed else f"--{each.flag} frees it"]
        for each in found
    ]
    lines = Style().table((), rows)
    stopped = args.daemon and not args.dry_run and PrivateDaemon().shut_down()
    if args.daemon and not args.dry_run:
        lines.append(
            f"The private Docker daemon {'has stopped' if stopped else 'was not running'}."
        )
    data = [{"what": e.what, "bytes": e.size, "freed": e in freed} for e in found]
    args.emit(lambda: {"holdings": data, "daemon_stopped": stopped}, lambda: "\n".join(lines))
