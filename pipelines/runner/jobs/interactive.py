"""An interactive shell in a cell, on a copy of its build tree."""

import dataclasses
import os
import shlex

from msgspec.structs import replace

from pipelines.runner.checks.instruments import InstrumentSet
from pipelines.runner.context import RunContext
from pipelines.runner.jobs.workspaces import open_job_site
from pipelines.runner.sites.cell.user import as_user
from pipelines.support.files import remove
from pipelines.support.stop import Stop


def run_shell(context: RunContext, stop: Stop) -> int:
    """Give the user a shell where the job's command would run, and return that shell's status."""
    context = _for_debugging(context)
    spec = context.spec
    log = context.log
    with open_job_site(context, stop, installs_packages=True) as site:
        site.lay_out(stop)
        remove(context.files.scratch)
        log.note(f"This is a copy of {context.cell.id}; changes to it are not kept.")
        log.note(f"The sources are in {site.layout.root}/src. What you compile gets -g.")
        if spec.job.run:
            log.note(f"The job runs: {spec.job.run.strip()}")
        folder = "install" if spec.job.nodes else site.working_folder
        shell = "bash --norc -i" if os.isatty(0) else "bash"
        start = f"cd {shlex.quote(folder)} && PS1='[cell] \\w \\$ ' exec {shell}"
        argv = [*as_user(spec), *spec.environment.command("bash", "-c", start)]
        variables = {"PIPELINES_JOBS": str(context.inputs.cores), **context.inputs.secrets}
        return site.session.workspace.interact(argv, variables)


def _for_debugging(context: RunContext) -> RunContext:
    """Compile with -g, and leave out instruments that would stand between gdb and a program."""
    cell = context.cell
    flags = replace(cell.flags, first=(*cell.flags.first, "-g"))
    spec = replace(context.spec, cell=replace(cell, flags=flags))
    instruments = [tool for tool in context.instruments if not tool.alters_container]
    return dataclasses.replace(context, spec=spec, instruments=InstrumentSet(instruments))
