"""The command line."""

import argparse
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks import adoption, guard, pull_request, ratios, scale, subjects, tasks
from benchmarks.contenders import CONTENDERS
from benchmarks.docker import docker
from benchmarks.figures import Figures
from benchmarks.hardware import describe_hardware
from benchmarks.processes import BenchmarkError, require
from benchmarks.race import race
from benchmarks.report import markdown


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    modes = parser.add_subparsers(dest="mode", required=True)
    stored, racing = (argparse.ArgumentParser(add_help=False) for _ in range(2))
    stored.add_argument("--json", type=Path, metavar="FILE", help="written after each measurement")
    racing.add_argument("--commits", type=_positive, default=25, metavar="N")
    racing.add_argument("--seed", type=int, default=1)
    choosing = argparse.ArgumentParser(add_help=False, parents=[stored, racing])
    choosing.add_argument("--cold", type=_positive, default=3, metavar="N", help="cold builds")
    usual = [name for name in CONTENDERS if name not in ("clean", "no-cache", "bake-fixed")]
    choosing.add_argument("--contender", nargs="+", choices=CONTENDERS, default=usual)
    table = modes.add_parser("ratios", parents=[stored, racing], help="the manual's table")
    table.add_argument("--replay", type=Path, metavar="REPOSITORY", help="add its last 8 commits")
    table.add_argument("--rounds", type=_positive, default=3, metavar="N")
    table.add_argument("--only", nargs="+", choices=ratios.GROUPS, default=ratios.GROUPS)
    mix = modes.add_parser("mix", parents=[choosing], help="a seeded mix of commits")
    mix.add_argument("--subject", nargs="+", choices=subjects.MIXED, default=list(subjects.MIXED))
    mix.add_argument("--cuda", action="store_true", help="12 cells, with three CUDA versions")
    replay = modes.add_parser("replay", parents=[choosing], help="a repository's own commits")
    replay.add_argument("repository", type=Path, help="its working tree has the matrix.yaml")
    modes.add_parser("main", parents=[choosing], help="this repository's own 18 cells")
    modes.add_parser("large", parents=[choosing], help="one edit among 1,500 small files")
    modes.add_parser("scale", parents=[stored], help="many cells, many files and a long log")
    modes.add_parser("tasks", parents=[stored], help="the other tasks, at two sizes")
    modes.add_parser("pull-request", parents=[stored], help="the wait for the gate on GitHub")
    guarding = modes.add_parser("guard", help="how well max-regression tells a slowdown")
    guarding.add_argument("--tries", type=_positive, default=20, metavar="N")
    adoption.add_arguments(modes.add_parser("adoption", help="from init to green, on Debian's"))
    return parser.parse_args(sys.argv[1:] or ["ratios"])


def _measure(options: argparse.Namespace, folder: Path, figures: Figures) -> None:
    require("docker", "git", "nm", "tar")
    figures.machine["Docker"] = docker("version", "--format", "{{.Server.Version}}").strip()
    if options.mode == "scale":
        scale.measure(folder, figures)
    elif options.mode == "tasks":
        tasks.measure(folder, figures)
    elif options.mode == "pull-request":
        pull_request.measure(folder, figures)
    elif options.mode == "guard":
        guard.measure(folder, options.tries)
    elif options.mode == "ratios":
        ratios.measure(options, folder, figures)
    else:
        for subject in _subjects(options, folder):
            race(subject, folder, options.contender, options.cold, figures)


def _subjects(options: argparse.Namespace, folder: Path) -> list[subjects.Subject]:
    if options.mode == "replay":
        return [subjects.replayed(options.repository, folder / "replay", options.commits)]
    if options.mode == "main":
        return [subjects.main_job(folder / "main")]
    if options.mode == "large":
        return [subjects.large(folder / "large")]
    return [
        subjects.mixed(name, folder / name, options.commits, options.seed, with_cuda=options.cuda)
        for name in options.subject
    ]


def main() -> int:
    options = _parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `timeout` cleans up too
    figures = Figures(getattr(options, "json", None), machine=describe_hardware())
    try:
        if options.mode == "adoption":
            adoption.measure(options)
        else:
            with tempfile.TemporaryDirectory(prefix="pipelines-benchmark-") as scratch:
                _measure(options, Path(scratch), figures)
    except (BenchmarkError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        if figures.seconds:
            print(markdown(figures))
    return 0


if __name__ == "__main__":
    sys.exit(main())
