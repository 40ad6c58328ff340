"""Runs another program so that nothing of it is left afterwards, however this process leaves the call."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

from ptxrw.budget import Budget
from ptxrw.deadline import Deadline
from ptxrw.undecided import OutOfBudgetError

_LONGEST_WAIT = 10**6  # seconds; the system call takes no more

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
    seconds = Deadline.after(None if budget is None else budget.timeout).timeout
    with subprocess.Popen(
        command,
        cwd=cwd,
        env=None if scratch is None else os.environ | {"TMPDIR": scratch},
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        encoding="utf-8",
        errors="replace",
        process_group=0,
    ) as process:
        try:
            _groups.add(process.pid)
            printed, complaints = process.communicate(timeout=seconds and min(seconds, _LONGEST_WAIT))
        except subprocess.TimeoutExpired:
            raise OutOfBudgetError(f"{os.path.basename(command[0])} did not finish within the time limit") from None  # noqa: PTH119
        finally:
            _kill(process.pid)
            _groups.discard(process.pid)
            process.wait()
    return subprocess.CompletedProcess(command, process.returncode, printed, complaints)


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
