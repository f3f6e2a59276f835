"""Tasks for a project's first hour."""

import dataclasses
import json
import os
import sys
from pathlib import Path

from pipelines.errors import ExitStatus, InputError
from pipelines.tasks import flags
from pipelines.tasks.command import Args, Flag, command


@command(
    Flag("tasks", "Also write tasks.py, for `invoke`."),
    Flag("nox", "Also write noxfile.py."),
    flags.JSON,
)
def init(args: Args) -> None:
    """Look at the project in this folder, and write a first matrix.yaml. Overwrites nothing."""
    from pipelines.adoption import starter
    from pipelines.adoption.survey import survey
    from pipelines.project.project import FILE_NAME

    found = survey(Path.cwd())
    wanted = {FILE_NAME: starter.first_matrix(found)}
    wanted |= {"tasks.py": starter.TASKS} if args.tasks else {}
    wanted |= {"noxfile.py": starter.NOXFILE} if args.nox else {}
    new = [name for name in wanted if not os.path.lexists(name)]
    if not new:
        raise InputError(f"{' and '.join(wanted)}: already here", "Nothing was changed.")
    for name in new:
        with Path(name).open("x", encoding="utf-8") as file:
            file.write(wanted[name])
    lines = [f"Found: {', '.join([found.system.name, *found.languages, *found.packages])}"]
    lines += [f"Wrote {name}" if name in new else f"Left {name} as it is" for name in wanted]
    lines.append(f"Next: {flags.commands_of(args).program} ci --matrix")
    args.emit(lambda: {"written": new, "system": found.system.name}, lambda: "\n".join(lines))


@command(flags.ENGINE, flags.NO_PULL, flags.FILE, flags.JSON)
def doctor(args: Args) -> int:
    """Check matrix.yaml, the workflows, git, the engine, the registry and the disk."""
    from pipelines.adoption.doctor import examine

    checks = list(examine(args.file, flags.options_of(args), lambda m: print(m, file=sys.stderr)))
    lines = []
    for check in checks:
        first, *rest = [*check.detail.splitlines(), *check.fix.splitlines()]
        lines += [f"{check.status:<8} {check.name:<12} {first}", *(f"{'':22}{r}" for r in rest)]
    args.emit(lambda: {"checks": list(map(dataclasses.asdict, checks))}, lambda: "\n".join(lines))
    return ExitStatus.FAILED if any(each.status == "problem" for each in checks) else ExitStatus.OK


@command()
def schema(args: Args) -> None:
    """Print the JSON Schema of matrix.yaml, for an editor."""
    from pipelines.config.schema import json_schema
    from pipelines.matrix.axes import BUILT_IN, known_values
    from pipelines.project.project import catalogue_of

    catalogue = catalogue_of(Path.cwd())
    values = {axis: known_values(axis, catalogue) for axis in BUILT_IN}
    print(json.dumps(json_schema(values), indent=1))
