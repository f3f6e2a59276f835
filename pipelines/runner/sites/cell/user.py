"""The user who runs a job's commands. Our own scripts stay root, and switch for each command."""

from pipelines.runner.sites.cell.protocol import ContainerRequest
from pipelines.runner.spec.model import RunSpec


def container_for(spec: RunSpec) -> ContainerRequest:
    """Make the inputs of container.sh, which readies a container for the run's user."""
    if not (spec.cell and spec.cell.in_image):
        return ContainerRequest(in_image=False, user="", capabilities="")
    capabilities = ",".join(f"+{name.lower()}" for name in spec.resources.capabilities)
    return ContainerRequest(in_image=True, user=spec.user or "", capabilities=capabilities)


def as_user(spec: RunSpec) -> tuple[str, ...]:
    """Return the words that run a command as the run's user, once container.sh has run."""
    if container_for(spec).user:
        return ("bash", "/run/pipelines-user")
    return ()
