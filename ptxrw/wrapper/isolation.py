"""Runs a job in a process of its own, so that not even a crash or a hang in native code can stop the build."""

import multiprocessing
import os
import signal
from multiprocessing.connection import Connection
from typing import Any

from ptxrw.api.workers import follow_parent
from ptxrw.wrapper.results import out_of_time


def isolated(job: str, arguments: tuple[object, ...], seconds: float) -> tuple[Any, str | None]:
    """Returns the answer of `jobs.attempt`. The job is given by name, since the import can fail too."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(job, arguments, seconds, sender))
    with receiver:
        with sender:
            process.start()
        try:
            result, failure = receiver.recv()
        except (EOFError, OSError):
            process.join()
            return None, _cause_of_exit(process.exitcode, seconds)
    process.kill()  # it need not free its memory
    process.join()
    return result, failure


def _cause_of_exit(status: int | None, seconds: float) -> str:
    if status == -signal.SIGALRM:
        return out_of_time(seconds)
    cause = signal.strsignal(-status) if status is not None and status < 0 else f"exit status {status}"
    return f"ptxrw crashed ({cause}); PTXRW_DEBUG=1 prints the details for a report"


def _work(job: str, arguments: tuple[object, ...], seconds: float, sender: Connection) -> None:
    # With no handler, the alarm ends the process wherever it is.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.setitimer(signal.ITIMER_REAL, seconds)
    follow_parent()
    if not os.environ.get("PTXRW_DEBUG"):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    os.dup2(2, 1)  # standard output is ptxas's alone
    from ptxrw.wrapper import jobs

    jobs.limit_memory()
    sender.send(jobs.attempt(job, arguments))
