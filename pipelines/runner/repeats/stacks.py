"""Takes the stacks of a command that hangs, and repeats one that has crashed to take its stack.

The run that is judged is never touched, and gdb is never in its image.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import wait

from pipelines.cluster.nodes import SECONDS_FOR_GDB
from pipelines.config.model import Settings, Variant
from pipelines.errors import PipelinesError
from pipelines.runner.checks.crashes import Trouble
from pipelines.runner.checks.evidence import Evidence, Finds, note
from pipelines.runner.checks.instruments import InstrumentSet
from pipelines.runner.checks.instruments.preloading import Preloaded, Supervisor
from pipelines.runner.checks.stacks import has_processes, read_stacks
from pipelines.runner.context import RunContext
from pipelines.runner.sites.base import Command, Outcome, RunScript, Site, SiteLayout
from pipelines.runner.sites.cell.delivery import inline
from pipelines.runner.sites.cell.protocol import StacksRequest
from pipelines.support.hooks import AfterFailed
from pipelines.support.stop import Stop
from pipelines.support.threads import in_background, side_by_side

_MOST_DEBUGGERS = 20
_SECONDS_BETWEEN_LOOKS = 0.3
_AT_ONCE = 0
"""The patience with which stacks.sh takes every process of the project, however young."""


class CrashCatcher(Preloaded):
    """Preloads catch.c, which pauses a crashing process so that gdb can attach."""

    name = "catch"
    source = "catch.c"
    link_flags = ("-Wl,-z,initfirst",)  # another library may crash as it starts

    def is_on(self, settings: Settings, job: Variant) -> bool:
        """Never in a run that is judged: a handler of signals could change its outcome."""
        return False

    def macros(self, layout: SiteLayout) -> dict[str, str]:
        return {"SEEN": f"{layout.reports}/crash"}

    def variables(self, layout: SiteLayout, own: Mapping[str, str]) -> dict[str, str]:
        return {
            **super().variables(layout, own),
            "ASAN_OPTIONS": f"{own.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0",
            # These libraries, which libfabric links, would take the signal and exit.
            "IPATH_NO_BACKTRACE": "1",
            "HFI_NO_BACKTRACE": "1",
        }


def run_with_stacks_of_hang(
    context: RunContext, site: Site, command: Command, stop: Stop
) -> Finds[Outcome]:
    """Run a command. If it reaches its time limit, yield where its processes stood."""
    taken: list[Evidence] = []

    def take_stacks() -> None:
        try:
            with stop.limited(SECONDS_FOR_GDB) as limited:
                if _hold_processes(site, _AT_ONCE, limited):
                    printed = _print_stacks(site, _AT_ONCE, limited)
                    taken.append(_read_stacks(context, site, printed))
        except PipelinesError as error:
            taken.append(_no_stack(error.cause))

    outcome = site.run(command, stop, at_timeout=take_stacks)
    yield from taken
    return outcome


def stacks_from_repeat(
    context: RunContext, site: Site, command: Command, trouble: Trouble, stop: Stop
) -> Iterator[Evidence]:
    """If a program crashed or a test hung, run `command` under gdb. Only the stacks are kept."""
    # The patience is for how many seconds a program of the repeat may run.
    if trouble.has_crashed:
        patience = int(context.spec.timeout)
    elif trouble.shortest_timeout is not None:
        patience = max(1, trouble.shortest_timeout // 2)  # before the harness ends it
    else:
        return
    if context.inputs.secrets:  # it may do what must not be done twice
        yield note("a job with secrets is not repeated, so the crash has no stack")
        return
    context.log.activity.step = "repeating it for a stack"
    # Under a supervisor such as valgrind, gdb would see only the supervisor.
    instruments = [tool for tool in context.instruments if not isinstance(tool, Supervisor)]
    repeat = dataclasses.replace(command, is_repeat=True, timeout=None)
    try:
        with stop.limited(context.spec.timeout + SECONDS_FOR_GDB) as limited:
            context.inputs.image_with_gdb()  # now, so that no crashed program waits for it
            site.restart(InstrumentSet([*instruments, CrashCatcher()]), limited)
            printed = _watch_repeat(site, repeat, patience, limited)
    except AfterFailed:
        raise
    except PipelinesError as error:
        yield _no_stack(error.cause)
    else:
        yield _read_stacks(context, site, printed)


def _watch_repeat(site: Site, command: Command, patience: int, stop: Stop) -> str:
    """Run a command, and return what gdb prints of each process that crashes or runs too long."""
    printed = ""
    with stop.limited(None) as repeat_stop:
        running = in_background(lambda: site.run(command, repeat_stop))
        try:
            debuggers_left = _MOST_DEBUGGERS
            while debuggers_left and not wait([running], timeout=_SECONDS_BETWEEN_LOOKS).done:
                if not _hold_processes(site, patience, stop):
                    continue
                if site.layout.on_nodes:  # let all ranks get there, as one's end ends the others
                    stop.sleep(1)
                # Newest first: a test may outlive a crash that it expects.
                printed = _print_stacks(site, patience, stop) + printed
                debuggers_left -= 1
        finally:
            repeat_stop.request("the repeat has ended")
            wait([running])
    return printed


def _hold_processes(site: Site, patience: int, stop: Stop) -> bool:
    """Stop the processes that have crashed or run for `patience` seconds. Say if there are any."""
    request = StacksRequest(root=site.layout.root, patience=str(patience), prints=False)
    return has_processes(_run_on_all([host.run for host in site.hosts], request, stop))


def _print_stacks(site: Site, patience: int, stop: Stop) -> str:
    request = StacksRequest(root=site.layout.root, patience=str(patience), prints=True)
    return _run_on_all([host.run_with_gdb for host in site.hosts], request, stop)


def _run_on_all(hosts: Sequence[RunScript], request: StacksRequest, stop: Stop) -> str:
    def output_of(run: RunScript) -> str:
        printed = bytearray()
        run(inline(request), printed.extend, stop)
        return printed.decode(errors="replace")

    return "".join(side_by_side(output_of, hosts))


def _read_stacks(context: RunContext, site: Site, printed: str) -> Evidence:
    stacks = read_stacks(printed, site.layout.root, context.locator)
    if stacks:
        return Evidence(stacks=stacks)
    last_line = printed.strip().rpartition("\n")[2]
    return _no_stack(last_line or "a repeat under the debugger gave none")


def _no_stack(why: str) -> Evidence:
    """The debugger's own trouble is only a note, since the run's failure matters more."""
    return note(f"no stack could be taken: {why}")
