"""Where work runs: in this process, in a pool that is started only if it is needed, or in the caller's executor."""

from __future__ import annotations

import gc
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Self, TypeVar

from ptxrw.errors import UnavailableError

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

_Result = TypeVar("_Result")

_JOBS_OF_AN_EXECUTOR = 16  # an executor does not say how many workers it has
_MOST_JOBS_BY_DEFAULT = 16
_TASKS_PER_JOB = 4  # enough that one slow file leaves no worker idle, and few enough that a huge folder fits in memory


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, _MOST_JOBS_BY_DEFAULT)


def collect_garbage_seldom() -> None:
    """Tunes our own process. Trees and terms hold no cycles, yet searching them takes a third of the time."""
    gc.set_threshold(2_000_000, 10, 10)


class Workers:
    """Leaving the `with` block drops unfinished work, and stops the processes that were started for it."""

    def __init__(self, jobs: int | None = None, executor: Executor | None = None) -> None:
        self.jobs = jobs or (1 if executor is None else _JOBS_OF_AN_EXECUTOR)
        self._executor = executor
        self._has_started_one = False
        self._unfinished: set[Callable[[], object]] = set()
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
        for cancel in self._unfinished:
            cancel()

    def start(self, task: Callable[[], _Result]) -> Callable[[], _Result]:
        """Starts a task, and returns a function that waits for its result. The task must be picklable."""
        if self._executor is None:
            # This process takes the first task itself, so one small file never pays for a pool.
            if self.jobs == 1 or not self._has_started_one:
                self._has_started_one = True
                return task
            self._executor = self._start_pool()
        with _explaining_lost_workers():
            future = self._executor.submit(task)
        self._unfinished.add(future.cancel)
        return partial(self._wait, future)

    def ahead(self, starting: Iterable[_Result]) -> Iterator[_Result]:
        """Yields the items, but draws them so far in advance that the tasks they start keep every worker busy."""
        waiting: deque[_Result] = deque()
        for item in starting:
            waiting.append(item)
            if len(waiting) > (self.jobs - 1) * _TASKS_PER_JOB:
                yield waiting.popleft()
        while waiting:
            yield waiting.popleft()

    def _wait(self, future: Future[_Result]) -> _Result:
        self._unfinished.discard(future.cancel)
        with _explaining_lost_workers():
            return future.result()

    def _start_pool(self) -> Executor:
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        # A fork inherits our imports, but also any lock that another thread holds.
        may_fork = sys.platform == "linux" and threading.active_count() == 1
        context = multiprocessing.get_context("fork" if may_fork else "spawn")
        strangers = set(multiprocessing.active_children())
        pool = ProcessPoolExecutor(self.jobs, context, initializer=follow_parent)

        def stop() -> None:
            for process in set(multiprocessing.active_children()) - strangers:
                process.kill()
            pool.shutdown(cancel_futures=True)

        self._cleanup.callback(stop)
        return pool


@contextmanager
def _explaining_lost_workers() -> Iterator[None]:
    from concurrent.futures import BrokenExecutor

    try:
        yield
    except BrokenExecutor as error:
        raise UnavailableError("a worker process died, perhaps for lack of memory; try fewer jobs") from error


def follow_parent() -> None:
    """A worker leaves Ctrl-C to its parent, and does not outlive it."""
    import multiprocessing

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    collect_garbage_seldom()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
