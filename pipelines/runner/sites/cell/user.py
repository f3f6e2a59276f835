"""The user as whom a run's commands go. Our own scripts stay root, and hand over for each."""

from pipelines.runner.sites.cell.protocol import ContainerRequest
from pipelines.runner.spec.model import RunSpec


def container_for(spec: RunSpec) -> ContainerRequest:
    if not (spec.cell and spec.cell.in_image):
        return ContainerRequest(in_image=False, user="", capabilities="")
    capabilities = ",".join(f"+{name.lower()}" for name in spec.resources.capabilities)
    return ContainerRequest(in_image=True, user=spec.user or "", capabilities=capabilities)


def as_user(spec: RunSpec) -> tuple[str, ...]:
    """Return the words to put before a command, in a container that has been readied."""
    return ("bash", "/run/pipelines-user") if container_for(spec).user else ()
