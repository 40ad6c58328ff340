"""Runs another program so that nothing of it is left afterwards, however this process leaves the call."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

from ptxrw.budget import Budget
from ptxrw.deadline import Deadline
from ptxrw.undecided import OutOfBudgetError

_LONGEST_WAIT = 0.5  # seconds; a signal that comes just before a wait begins is handled only after it
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_groups: set[int] = set()  # those of the programs that are running, for whichever thread


def run_child(
    command: Sequence[str | os.PathLike[str]],
    *,
    scratch: str | None = None,
    budget: Budget | None = None,
    cwd: str | None = None,
    stdout: int | IO[Any] = subprocess.PIPE,
    stderr: int = subprocess.STDOUT,
) -> subprocess.CompletedProcess[str]:
    """Runs a program in a process group of its own, which is killed at the end, as nvcc has children of its own.

    `scratch` takes its temporary files, since a killed program does not remove them. Raises `OutOfBudgetError` at the
    end of the budget or of the command's time limit.
    """
    deadline = Deadline.after(None if budget is None else budget.timeout)
    with ExitStack() as cleanup:
        with _signals_deferred():
            process = subprocess.Popen(
                command,
                cwd=cwd,
                env=None if scratch is None else os.environ | {"TMPDIR": scratch},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                encoding="utf-8",
                errors="replace",
                process_group=0,
            )
            cleanup.enter_context(process)
            cleanup.callback(process.wait)
            _groups.add(process.pid)
            cleanup.callback(_groups.discard, process.pid)
            cleanup.callback(_kill, process.pid)
        while deadline.seconds_left:
            with suppress(subprocess.TimeoutExpired):
                printed, complaints = process.communicate(timeout=min(deadline.seconds_left, _LONGEST_WAIT))
                return subprocess.CompletedProcess(command, process.returncode, printed, complaints)
    raise OutOfBudgetError(f"{os.path.basename(command[0])} did not finish within the time limit")  # noqa: PTH119


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """Delays the handlers that raise, since an exception while a program starts would lose its process number."""
    numbers = _ENDING_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: handler for number in numbers if callable(handler := signal.getsignal(number))}
    arrived: list[int] = []
    try:
        for number in handlers:
            signal.signal(number, lambda caught, _: arrived.append(caught))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for caught in arrived:
            signal.raise_signal(caught)


@contextmanager
def interrupting_other_threads() -> Iterator[None]:
    """Passes Ctrl-C on to the programs that other threads wait for, which the terminal's signal does not reach."""
    try:
        yield
    except KeyboardInterrupt:
        for group in _groups.copy():
            _kill(group)
        raise


def _kill(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
