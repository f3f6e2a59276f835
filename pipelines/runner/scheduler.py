"""Runs a graph of tasks within a budget. It knows nothing of what a task does."""

import contextlib
import queue
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from pipelines.support.signals import ignoring_interrupts
from pipelines.support.stop import Stop
from pipelines.support.threads import in_background

T = TypeVar("T", bound=Hashable)

INTERRUPTED = "interrupted"
_CLEAN_UP_SECONDS = 20
_MOST_LOCKS = 128
_POLL_SECONDS = 0.2  # nothing wakes us when another process frees a lock, or on a stop


class Lock(Protocol):
    """A lock that is held."""

    def release(self) -> None: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class Task(Generic[T]):
    """What must hold before a task starts."""

    needs: Sequence[T] = ()
    """The tasks that must end first. A need that is not in the graph is taken to have passed."""
    group: Hashable
    """The tasks of a group take turns, under one lock."""
    company: Hashable | None = None
    """The tasks of a group that have the same company need not take turns."""
    ready: Future[Any] | None = None
    """Other work to wait for, such as the making of an image, unless a need has failed."""
    sleeps: bool = False
    """Whether the task often waits, so that a few more such tasks than cores may run."""


@dataclass(frozen=True, slots=True)
class Budget:
    """How many tasks may run at once."""

    cores: int
    spare: int = 0
    """How many more tasks than `cores` may run, as long as every running task `sleeps`."""


class Scheduler(Generic[T]):
    """A loop that starts tasks in the graph's order, each as soon as it can.

    `work` does a task, in a thread, and returns whether the task passed. It is also called for a
    task whose need has failed. `lock` takes the lock of a task's group, or returns None while
    another process has it.
    """

    def __init__(
        self,
        graph: Mapping[T, Task[T]],
        budget: Budget,
        work: Callable[[T], bool],
        lock: Callable[[T], Lock | None],
        stop: Stop,
    ) -> None:
        self._graph = graph
        self._budget = budget
        self._work = work
        self._lock = lock
        self._stop = stop
        self._pending = list(graph)
        self._running: dict[T, Future[bool]] = {}
        self._passed: dict[T, bool] = {}
        self._unfinished_by_group = Counter(task.group for task in graph.values())
        self._locks: dict[Hashable, Lock] = {}
        self._wake: queue.SimpleQueue[object] = queue.SimpleQueue()

    def run(self) -> None:
        """Return when all tasks are done or, after a stop, when the running tasks have ended."""
        for ready in {task.ready for task in self._graph.values() if task.ready}:
            ready.add_done_callback(self._wake.put)
        try:
            while (self._pending or self._running) and not self._stop.requested:
                self._start_due_tasks()
                with contextlib.suppress(queue.Empty):
                    self._wake.get(timeout=_POLL_SECONDS)
                self._collect_finished()
        except BaseException as error:
            reason = INTERRUPTED if isinstance(error, KeyboardInterrupt) else "pipelines failed"
            self._stop.request(reason)
            raise
        finally:
            with ignoring_interrupts():
                wait(self._running.values(), timeout=_CLEAN_UP_SECONDS)
                for lock in self._locks.values():
                    lock.release()

    def _start_due_tasks(self) -> None:
        """Start, in order, each task that is due and whose lock is free, up to the budget."""
        for name in list(self._pending):
            if len(self._running) >= self._budget.cores + self._budget.spare:
                return
            task = self._graph[name]
            if not self._is_due(task):
                continue
            all_sleep = all(self._graph[other].sleeps for other in (name, *self._running))
            if len(self._running) >= self._budget.cores and not all_sleep:
                return  # a spare task from further back would keep this one waiting
            lock = self._locks.get(task.group) or self._lock(name)
            if lock:
                self._locks[task.group] = lock
                self._pending.remove(name)
                self._running[name] = in_background(partial(self._work, name))
                self._running[name].add_done_callback(self._wake.put)

    def _is_due(self, task: Task[T]) -> bool:
        """Say whether a task has nothing left to wait for, other than the budget and its lock."""
        needs = [need for need in task.needs if need in self._graph]
        if not all(need in self._passed for need in needs):
            return False
        for other in (self._graph[name] for name in self._running):
            if other.group == task.group and (not task.company or other.company != task.company):
                return False
        if not all(self._passed[need] for need in needs):
            return True  # The task will only report that, so `ready` does not matter.
        return task.ready is None or task.ready.done()

    def _collect_finished(self) -> None:
        """Note how the tasks that have ended did, and release the locks that are done with."""
        finished = [name for name, future in self._running.items() if future.done()]
        for name in finished:
            self._passed[name] = self._running.pop(name).result()
            group = self._graph[name].group
            self._unfinished_by_group[group] -= 1
            # A lock is an open file, so a very large graph lets go of groups between their tasks.
            is_in_use = any(self._graph[other].group == group for other in self._running)
            is_done = not self._unfinished_by_group[group]
            if is_done or (len(self._locks) > _MOST_LOCKS and not is_in_use):
                self._locks.pop(group).release()
