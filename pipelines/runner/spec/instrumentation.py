"""What resolving needs to know of an instrument. The instruments are in checks/instruments/."""

from collections.abc import Sequence
from typing import ClassVar, Protocol

from pipelines.config.model import Settings, Variant
from pipelines.matrix.cells import Toolchain
from pipelines.runner.spec.model import InstrumentFlags


class InstrumentNeeds(Protocol):
    """The packages and the compiler flags that an instrument needs."""

    job_packages: ClassVar[tuple[str, ...]]
    cuda_packages: ClassVar[tuple[str, ...]]

    def cell_packages(self, settings: Settings, tools: Toolchain) -> Sequence[str]: ...

    def flags(self, settings: Settings) -> InstrumentFlags: ...


class ChooseInstruments(Protocol):
    """Lists the instruments that are on in any of some jobs, in a cell with these settings."""

    def __call__(self, settings: Settings, *jobs: Variant) -> Sequence[InstrumentNeeds]: ...
