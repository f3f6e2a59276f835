"""An interactive shell in a cell, on a copy of its build tree."""

import os
import shlex

from msgspec.structs import replace

from pipelines.engines.base import WorkspaceSpec
from pipelines.runner.jobs.command import CommandJob
from pipelines.runner.sites.cell.user import as_user
from pipelines.support.stop import Stop


class InteractiveJob(CommandJob):
    """A job whose command is the user's own shell. `status` is that shell's."""

    status = 0

    def run(self, stop: Stop) -> None:
        job = self.spec.job
        root = self.cell.folders.root
        flags = replace(self.cell.flags, first=(*self.cell.flags.first, "-g"))
        self.spec = replace(self.spec, cell=replace(self.cell, flags=flags))
        self.instruments = [each for each in self.instruments if not each.alters_container]
        with self.prepared(stop) as (workspace, facts):
            self.copy_tree(workspace, facts, stop)
            self.log.note(f"This is a copy of {self.cell.id}; changes to it are not kept.")
            self.log.note(f"The sources are in {root}/src. What you compile gets -g.")
            if job.run:
                self.log.note(f"The job runs: {job.run.strip()}")
            shell = "bash --norc -i" if os.isatty(0) else "bash"
            folder = shlex.quote("install" if job.nodes else self.folder)
            start = f"cd {folder} && PS1='[cell] \\w \\$ ' exec {shell}"
            env = {"PIPELINES_JOBS": str(self.inputs.cores), **self.inputs.secrets}
            argv = [*as_user(self.spec), *self.spec.environment.command("bash", "-c", start)]
            self.status = workspace.interact(argv, env)

    def workspace_spec(self, **how: bool) -> WorkspaceSpec:
        return replace(super().workspace_spec(**how), installs_packages=True)
