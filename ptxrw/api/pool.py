"""Worker processes of which any one can be lost, or stopped, at the cost of its own task alone.

`ProcessPoolExecutor` can do neither. The pool has no thread of its own: it moves on only in `step`.
"""

import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple, TypeVar

from ptxrw.budget import TIME_IS_UP
from ptxrw.errors import InternalError
from ptxrw.limits import GRACE_SECONDS, Limits, unwinding_on_signals
from ptxrw.undecided import Cause, OutOfBudgetError

_Result = TypeVar("_Result")

_SECONDS_BETWEEN_CHECKS = 0.2
# A task that has run for this share of the time limit gives up its place, so that it cannot starve the others.
_SHARE_OF_A_STRAGGLER = 0.25


class _Job(NamedTuple):
    task: Callable[[], Any]
    path: str
    seconds: float | None
    future: Future[Any]


@dataclass(eq=False)
class _Process:
    handle: BaseProcess
    connection: Connection
    job: _Job | None = None
    began: float = 0.0
    overdue: float = math.inf  # by then it should have stopped by itself, unless it is stuck in native code


class Pool:
    def __init__(self, jobs: int, limits: Limits, initializer: Callable[[], None]) -> None:
        self._jobs = jobs
        self._limits = limits
        self._initializer = initializer
        self._straggling_seconds = _SHARE_OF_A_STRAGGLER * limits.seconds_left
        self._lock = threading.Lock()
        self._queue: deque[_Job] = deque()
        self._processes: list[_Process] = []

    @property
    def backlog(self) -> int:
        return len(self._queue)

    def submit(self, task: Callable[[], _Result], path: str, seconds: float | None) -> Future[_Result]:
        self._queue.append(job := _Job(task, path, seconds, Future()))
        self.step(0)
        return job.future

    def step(self, seconds: float = _SECONDS_BETWEEN_CHECKS) -> None:
        """Waits so long for results, and hands out tasks."""
        with suppress(OSError, ValueError):  # another thread has closed one meanwhile
            if busy := [process.connection for process in self._processes if process.job]:
                wait(busy, seconds)
        with self._lock:
            for process in [process for process in self._processes if process.job]:
                if process.connection.poll():
                    self._receive(process)
                elif time.monotonic() > process.overdue:
                    self._drop(process, OutOfBudgetError(TIME_IS_UP))
            while self._queue and self._limits.seconds_left <= 0:
                self._queue.popleft().future.set_exception(OutOfBudgetError(TIME_IS_UP))
            while self._queue and self._has_room():
                self._send(self._queue.popleft())

    def close(self) -> None:
        _stop(self._processes)

    def _has_room(self) -> bool:
        earliest = time.monotonic() - self._straggling_seconds
        return sum(process.job is not None and process.began > earliest for process in self._processes) < self._jobs

    def _send(self, job: _Job) -> None:
        process = next((each for each in self._processes if each.job is None), None) or self._new_process()
        process.job, process.began = job, time.monotonic()
        process.overdue = self._limits.within(job.seconds).moment + 2 * GRACE_SECONDS
        with suppress(ConnectionError):  # `_receive` will find it dead
            process.connection.send(job.task)

    def _receive(self, process: _Process) -> None:
        assert process.job is not None
        try:
            result, error = process.connection.recv()
        except (EOFError, OSError):
            process.handle.join(GRACE_SECONDS)
            self._drop(process, _cause_of_death(process.job.path, process.handle.exitcode))
            return
        if isinstance(error, OutOfBudgetError):  # it was interrupted anywhere, and may hold on to much memory
            self._drop(process, error)
            return
        future, process.job = process.job.future, None
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(error)

    def _drop(self, process: _Process, error: Exception) -> None:
        assert process.job is not None
        process.job.future.set_exception(error)
        _stop([process])
        self._processes.remove(process)

    def _new_process(self) -> _Process:
        ours, theirs = multiprocessing.Pipe()
        # A fork inherits our imports, but also any lock that another thread holds.
        may_fork = sys.platform == "linux" and threading.active_count() == 1
        context: Any = multiprocessing.get_context("fork" if may_fork else "spawn")
        handle = context.Process(target=_serve, args=(theirs, self._initializer), daemon=True)
        with theirs, _safe_import_path():
            handle.start()
        self._processes.append(process := _Process(handle, ours))
        return process


def _cause_of_death(path: str, status: int | None) -> Exception:
    if status == -signal.SIGKILL:
        return OutOfBudgetError("its process was killed, perhaps for lack of memory", kind=Cause.MEMORY_LIMIT)
    cause = signal.strsignal(-status) if status is not None and status < 0 else f"exit status {status}"
    return InternalError(path, f"a worker process died ({cause})")


def _stop(processes: list[_Process]) -> None:
    """A busy process gets a moment to stop its children and remove its temporary files."""
    for process in processes:
        (process.handle.terminate if process.job else process.handle.kill)()
    patience = Limits().within(GRACE_SECONDS)
    for process in processes:
        process.handle.join(max(0, patience.seconds_left))
        process.handle.kill()
        process.handle.join()
        process.connection.close()


@contextmanager
def _safe_import_path() -> Iterator[None]:
    """A spawned Python would import its first modules from the working folder, which may be anybody's."""
    was_set = bool(os.environ.get("PYTHONSAFEPATH"))
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        if not was_set:
            os.environ.pop("PYTHONSAFEPATH", None)


def _serve(connection: Connection, initializer: Callable[[], None]) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with unwinding_on_signals(), suppress(EOFError, ConnectionError):
        initializer()
        while True:
            task = connection.recv()
            answer: tuple[object, Exception | None]
            try:
                answer = task(), None
            except Exception as error:
                answer = None, error
            connection.send(answer)
