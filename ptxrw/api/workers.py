"""Where work runs: in this process, in a pool that is started only if it is needed, or in the caller's executor."""

from __future__ import annotations

import gc
import math
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from ptxrw.budget import TIME_IS_UP
from ptxrw.errors import InputError, InternalError, PtxrwError, UnavailableError, bug_report
from ptxrw.limits import GRACE_SECONDS, current_limits, limited, unenforced
from ptxrw.records import record
from ptxrw.undecided import Cause, OutOfBudgetError

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

    from ptxrw.api.pool import Pool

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


def contained(task: Callable[[], _Result], path: str, seconds: float | None = None) -> _Result:
    """Does the work on one file within the limits. Whatever goes wrong with it is a `PtxrwError`."""
    if current_limits().seconds_left <= 0:
        raise OutOfBudgetError(TIME_IS_UP)
    try:
        with limited(seconds):
            return task()
    except OutOfBudgetError as error:
        stopped = OutOfBudgetError(error.reason, error.line, error.kind, error.path)  # it holds on to no frames
    except PtxrwError:
        raise
    except OSError as error:
        raise InputError(path, str(error)) from error
    except Exception as error:
        raise InternalError(path, bug_report(error)) from error
    if stopped.kind is Cause.MEMORY_LIMIT:
        gc.collect()
    raise stopped


@record
class _Task(Generic[_Result]):
    """A task with its limits. The end is by the wall clock, which another machine shares."""

    work: Callable[[], _Result]
    path: str
    seconds: float | None
    end: float
    memory: float

    def __call__(self) -> _Result:
        with limited(self.end - time.time(), self.memory), unenforced():
            return contained(self.work, self.path, self.seconds)


class Workers:
    """Leaving the `with` block drops unfinished work, and stops the processes that were started for it."""

    def __init__(self, jobs: int | None = None, executor: Executor | None = None) -> None:
        self.jobs = jobs or (1 if executor is None else _JOBS_OF_AN_EXECUTOR)
        self._executor = executor
        self._limits = current_limits()
        self._pool: Pool | None = None
        self._futures: dict[int, Future[Any]] = {}  # those not yet waited for, by the number of their task
        self._held: dict[int, _Task[Any]] = {}  # these run in this process when they are waited for
        self._started = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool is not None:
            self._pool.close()
        for future in self._futures.values():
            future.cancel()

    def start(self, work: Callable[[], _Result], path: str, seconds: float | None = None) -> Callable[[], _Result]:
        """Starts picklable work on a file, and returns a function that waits for its result. It is `contained`."""
        task = _Task(work, path, seconds, time.time() + self._limits.seconds_left, self._limits.memory)
        self._started += 1
        self._held[self._started] = task
        # A task that stays alone runs in this process, so one small file never pays for a pool.
        if self._executor is not None or (self._may_use_pool and (self._pool is not None or len(self._held) > 1)):
            self._futures |= {number: self._submit(each) for number, each in self._held.items()}
            self._held.clear()
        return partial(self._wait, self._started)

    def ahead(self, starting: Iterable[_Result]) -> Iterator[_Result]:
        """Yields the items, but draws them so far in advance that the tasks they start keep every worker busy."""
        waiting: deque[tuple[_Result, range]] = deque()
        window = max((self.jobs - 1) * _TASKS_PER_JOB, self._may_use_pool)
        drawn = self._started
        for item in starting:
            waiting.append((item, range(drawn + 1, self._started + 1)))
            while len(waiting) > window and self._must_yield(waiting[0][1]):
                yield waiting.popleft()[0]
            drawn = self._started
        while waiting:
            yield waiting.popleft()[0]

    @property
    def _may_use_pool(self) -> bool:
        """Under a time limit even one job has a process, so that an endless file cannot starve the others."""
        return self._executor is None and (self.jobs > 1 or self._limits.moment < math.inf)

    def _must_yield(self, oldest: range) -> bool:
        """Waits until the oldest item's tasks are done, or else until the pool wants more."""
        if self._pool is None:
            return not (self._may_use_pool and any(number in self._held for number in oldest))
        while not all(self._futures[number].done() for number in oldest if number in self._futures):
            if not self._pool.backlog:
                return False
            self._pool.step()
        return True

    def _submit(self, task: _Task[_Result]) -> Future[_Result]:
        if self._executor is not None:
            with _explaining_lost_workers():
                return self._executor.submit(task)
        if self._pool is None:
            from ptxrw.api.pool import Pool

            self._pool = Pool(self.jobs, self._limits, follow_parent)
        return self._pool.submit(task, task.path, task.seconds)

    def _wait(self, number: int) -> Any:
        if number in self._held:
            return self._held.pop(number)()
        future = self._futures[number]
        while self._pool is not None and not future.done():
            self._pool.step()
        patience = self._limits.seconds_left + 2 * GRACE_SECONDS
        try:
            with _explaining_lost_workers():
                return future.result(patience if patience < threading.TIMEOUT_MAX else None)
        except TimeoutError:
            raise OutOfBudgetError(TIME_IS_UP) from None
        finally:
            self._futures.pop(number).cancel()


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
            signal.pthread_kill(main_thread, signal.SIGTERM)  # it may have children to stop and files to remove
            time.sleep(GRACE_SECONDS)
            os._exit(1)

    main_thread = threading.get_ident()
    collect_garbage_seldom()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
