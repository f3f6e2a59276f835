"""What a kind of job consists of."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pipelines.matrix.plan import Run
from pipelines.runner.checks.evidence import Evidence
from pipelines.runner.context import RunContext
from pipelines.runner.spec.model import RunSpec
from pipelines.runner.spec.resolver import Resolver
from pipelines.support.stop import Stop


def _usual_spec(run: Run, resolver: Resolver) -> RunSpec:
    return resolver.spec(run)


@dataclass(frozen=True, kw_only=True)
class JobType:
    """The two functions that make a kind of job."""

    resolve: Callable[[Run, Resolver], RunSpec] = _usual_spec
    """Makes the spec of a run. It raises InputError for what can be refused before any build."""
    run: Callable[[RunContext, Stop], Iterator[Evidence]]
    """Does the run, and yields what it finds out. The run passes unless this raises."""
