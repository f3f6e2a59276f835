"""How a plan is to be carried out."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pipelines.config.scalars import parse_size, parse_switch_or_text
from pipelines.engines import ENGINES
from pipelines.engines.base import Engine
from pipelines.errors import InputError
from pipelines.matrix.plan import RunId
from pipelines.support import actions, machine
from pipelines.support.stop import Stop

if TYPE_CHECKING:
    from packaging.version import Version

HAND_OVER = "_builds"
"""The folder, in .pipelines/, of the builds that another runner's jobs will need."""


def _cache_size() -> int:
    is_hosted = os.environ.get("RUNNER_ENVIRONMENT") == "github-hosted"  # its disk has 14 GB
    text = os.environ.get("PIPELINES_CACHE_SIZE") or ("6g" if is_hosted else "20g")
    try:
        return parse_size(text)
    except ValueError as error:
        raise InputError(f'PIPELINES_CACHE_SIZE is "{text}"', str(error)) from None


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """What the flags and the environment say of a command that runs jobs."""

    engine: str = next(iter(ENGINES))
    parallel: int | None = None
    fail_fast: bool = False
    force: bool = False
    repeats: Mapping[str, int] = field(default_factory=dict)
    """The number of --repeat, by job."""
    reruns: bool = False
    """Whether runs that have passed are done again, on what trees and ccache hold."""
    quick: bool = False
    scans_branches: bool = False
    """Whether runs find out which `#if` branches they compile, for `untested`."""
    only_tests: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The globs of --test, by job."""
    releasing: "Version | None" = None
    """The version that the runs are for, if they are a release's."""
    is_of_old_commit: bool = False
    """Whether the sources are older than matrix.yaml, and so may not know all its options."""
    no_pull: bool = False
    refresh: bool = False
    is_scheduled: bool = field(default_factory=actions.is_scheduled)
    """Whether the clock started the command, which then asks how things stand today."""
    registry: str | None = None
    follows_registry: bool = False
    """Whether a local image gives way to the registry's, so that all runners have the same."""
    registry_login: dict[str, str] | None = field(default=None, repr=False)
    compile_cache: Path | None = None
    shared_cache: str | None = None
    shared_cache_is_read_only: bool = False
    cache_file_size: int | None = None
    """How large `compile_cache` may grow, and a folder that is the `shared_cache`."""
    handed_over: frozenset[RunId] = frozenset()
    """The builds whose files go to another runner, in the folder HAND_OVER."""
    hand_over: Path | None = None
    """That folder, if it is not in the project's own output, as for a release in a clone."""
    received: frozenset[RunId] = frozenset()
    """For a release: the builds that another runner has left in the `shared_cache`."""
    sdist: RunId | None = None
    """For a release: the run of a wheel job that makes the sdist, and builds from that."""
    pins: Mapping[str, str] = field(default_factory=dict)
    """The commits of the dependencies, if a stored plan has chosen them."""
    deals: Mapping[str, dict[str, int]] | None = None
    """The deals of split jobs, if a stored plan has made them."""
    home: Path | None = None
    """The user's own checkout, from which a dependency's path starts also in a clone of it."""
    cluster: str | None = None
    platform: str | None = None
    cache: Path = field(default_factory=machine.cache_folder)
    cache_size: int = field(default_factory=_cache_size)
    scope: str = field(default_factory=actions.pull_request)
    """What a run writes is used only in its scope: a pull request, or "" for all else."""

    @property
    def trusts_nothing(self) -> bool:
        """Whether no cache may be read."""
        return self.force or self.releasing is not None

    @cached_property
    def cores(self) -> int:
        return self.parallel or machine.cores()

    @property
    def spare_builds(self) -> int:
        """The builds beyond one a core, which fill the time that others sleep or wait.

        Their compiles still share the one budget of cores. With --parallel there are none.
        """
        return 0 if self.parallel else 1 + self.cores // 8

    def open_engine(self, say: Callable[[str], None], stop: Stop) -> Engine:
        return ENGINES[self.engine](self.cache, self.scope, say, stop)

    @property
    def may_pull(self) -> bool:
        """Whether images may be pulled from a registry."""
        return not (self.no_pull or parse_switch_or_text(os.environ.get("PIPELINES_NO_PULL", "")))
