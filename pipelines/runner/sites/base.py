"""What is asked of a site: a place, such as a container or some nodes, that runs commands."""

import msgspec

from pipelines.runner.spec.layout import REPORTS
from pipelines.runner.spec.model import CellSpec, RunSpec


class SiteLayout(msgspec.Struct, frozen=True):
    """Where a run's files are on a site."""

    spec: RunSpec
    cell: CellSpec
    root: str
    """The project's programs are under this folder."""
    on_nodes: bool = False

    @property
    def reports(self) -> str:
        return f"{self.root}/{REPORTS}"

    @property
    def has_own_container(self) -> bool:
        return self.cell.in_image and not self.spec.is_remote
