"""Runs Z3 so that it stops at the deadline, at Ctrl-C, or after a repeatable amount of work."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import z3

from ptxrw.deadline import Deadline

Expression: TypeAlias = Any
Solver: TypeAlias = Any

_INTERRUPT_EVERY_SECONDS = 0.02
_MOST_MEGABYTES = 1500


def satisfiable(solver: Solver, deadline: Deadline, effort: int | None) -> bool | None:
    """None if the effort, in Z3's own resource units, does not suffice. Unlike seconds, it is the same on each run."""
    deadline.check()
    solver.set(rlimit=effort or 0, ctrl_c=False, max_memory=_MOST_MEGABYTES)
    answer = _interruptible_check(solver, deadline)
    if answer == z3.unknown:
        deadline.check()
        return None
    return bool(answer == z3.sat)


def _interruptible_check(solver: Solver, deadline: Deadline) -> Any:
    # Python handles signals only between bytecodes, so the long call into Z3 gets a thread of its own.
    finished = threading.Event()
    with ThreadPoolExecutor(max_workers=1) as worker:
        answer = worker.submit(solver.check)
        answer.add_done_callback(lambda _: finished.set())
        try:
            finished.wait(min(deadline.seconds_left, threading.TIMEOUT_MAX))
        finally:
            # An interrupt that comes before Z3 has started is lost.
            while not finished.is_set():
                solver.interrupt()
                finished.wait(_INTERRUPT_EVERY_SECONDS)
    return answer.result()
