"""Hard limits on time and memory, which also stop code that never checks its `Budget`.

A `Deadline` made inside `limited` comes no later than the limit, so the engines stop by themselves and keep what they
have found. Behind them, an interval timer looks at the clock and at the size of the process, and unwinds the stack as
Ctrl-C does. That takes the main thread, and a program that has no use of its own for SIGALRM.
"""

import gc
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from ptxrw.budget import TIME_IS_UP
from ptxrw.records import record
from ptxrw.undecided import Cause, OutOfBudgetError

GIB = 2**30
GRACE_SECONDS = 1.5  # in which an engine that has seen its deadline can still put its answer together

_SECONDS_BETWEEN_CHECKS = 0.1
_LARGEST_DEFAULT_MEMORY = 8 * GIB
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# An exception is swallowed in a finaliser, and leaves a module half imported.
_BAD_PLACES_TO_STOP = frozenset({"__del__", "_find_and_load"})


@record
class Limits:
    moment: float = math.inf  # on the monotonic clock
    memory: float = math.inf  # bytes by which the process may grow

    def within(self, seconds: float | None, memory: float | None = None) -> "Limits":
        moment = math.inf if seconds is None else time.monotonic() + seconds
        return Limits(min(self.moment, moment), min(self.memory, memory or math.inf))

    @property
    def seconds_left(self) -> float:
        return self.moment - time.monotonic()


class _Interrupt(BaseException):
    """Unwinds the stack to the nearest `limited`. It is no `Exception`, so that nothing on the way catches it."""


class Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP, raised as Ctrl-C is so that children are stopped and temporary files removed."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


@dataclass
class _Scope:
    limits: Limits
    is_enforced: bool = True
    size_at_start: int = 0
    exceeded: OutOfBudgetError | None = None
    exceeded_at: float = math.inf
    quiet_until: float = 0.0

    def check(self, frame: FrameType | None) -> None:
        now = time.monotonic()
        if self.exceeded is None:
            if now > self.limits.moment + GRACE_SECONDS:
                self.exceeded = OutOfBudgetError(TIME_IS_UP)
            elif self._is_too_large():
                self.exceeded = out_of_memory(self.limits.memory)
            else:
                return
            self.exceeded_at = now
        if now >= self.quiet_until and (now > self.exceeded_at + GRACE_SECONDS or not _is_bad_place(frame)):
            self.quiet_until = now + GRACE_SECONDS  # for the clean-up on the way out
            raise _Interrupt

    def _is_too_large(self) -> bool:
        if resident_bytes() - self.size_at_start <= self.limits.memory:
            return False
        self.is_enforced = False  # the timer goes on during a long collection
        gc.collect()
        self.is_enforced = True
        return resident_bytes() - self.size_at_start > self.limits.memory


_scope: ContextVar[_Scope | None] = ContextVar("limits", default=None)


def current_limits() -> Limits:
    return Limits() if (scope := _scope.get()) is None else scope.limits


@contextmanager
def limited(seconds: float | None = None, memory: float | None = None) -> Iterator[None]:
    """Bounds all that is done inside, child programs included, and the bytes that the work on one module may take.

    Past a limit, a report says `unknown` for what it has not finished, and a function with no report to say so in
    raises `UndecidedError`.
    """
    scope = _Scope(current_limits())
    try:
        with _entered(scope):
            tighten(seconds, memory)
            yield
    except MemoryError:
        raise out_of_memory() from None
    except (_Interrupt, Exception):  # ctypes turns an interrupt into an error of its own
        if scope.exceeded is None:
            raise
        raise scope.exceeded from None


@contextmanager
def unenforced() -> Iterator[None]:
    """Keeps the limits in force for each `limited` inside, but does not interrupt the code between them."""
    outer = _scope.get()
    with _entered(_Scope(current_limits(), is_enforced=False)):
        yield
        if outer is not None:
            outer.quiet_until = time.monotonic() + GRACE_SECONDS  # what was found is still to be delivered


def tighten(seconds: float | None = None, memory: float | None = None) -> None:
    """Narrows the limits of the innermost `limited`."""
    if (scope := _scope.get()) is not None:
        scope.limits = scope.limits.within(seconds, memory)
        if scope.limits != Limits():
            scope.size_at_start = scope.size_at_start or resident_bytes()
            _start_timer()


def lift_limits() -> None:
    """Lets the rest of the innermost `limited` take its time. An answer that is being printed is not cut short."""
    if (scope := _scope.get()) is not None:
        scope.is_enforced = False
        _stop_timer()  # a signal ends a write to a full pipe early, and an unbuffered stream then drops the rest


@contextmanager
def _entered(scope: _Scope) -> Iterator[None]:
    token = _scope.set(scope)
    try:
        yield
    finally:
        scope.is_enforced = False
        _scope.reset(token)
        if _scope.get() is None:
            _stop_timer()


def _start_timer() -> None:
    if _is_main_thread() and signal.getsignal(signal.SIGALRM) in (signal.SIG_DFL, _on_timer):
        signal.signal(signal.SIGALRM, _on_timer)
        if not signal.getitimer(signal.ITIMER_REAL)[1]:
            signal.setitimer(signal.ITIMER_REAL, _SECONDS_BETWEEN_CHECKS, _SECONDS_BETWEEN_CHECKS)


def _stop_timer() -> None:
    if _is_main_thread() and signal.getsignal(signal.SIGALRM) is _on_timer:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)


def _on_timer(_number: int, frame: FrameType | None) -> None:
    if (scope := _scope.get()) is not None and scope.is_enforced:
        scope.check(frame)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _is_bad_place(frame: FrameType | None) -> bool:
    while frame is not None and frame.f_code.co_name not in _BAD_PLACES_TO_STOP:
        frame = frame.f_back
    return frame is not None


def out_of_memory(limit: float | None = None) -> OutOfBudgetError:
    """With no limit, it was the system that refused."""
    if limit is None:
        return OutOfBudgetError("out of memory", kind=Cause.MEMORY_LIMIT)
    reason = f"the memory limit of {limit / GIB:.3g} GiB was reached; --memory-limit allows more"
    return OutOfBudgetError(reason, kind=Cause.MEMORY_LIMIT)


def resident_bytes() -> int:
    """The memory that this process holds, without mapped files. Where there is no /proc, it is the peak so far."""
    try:
        _, resident, mapped, *_ = map(int, Path("/proc/self/statm").read_bytes().split())
    except OSError:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return (resident - mapped) * os.sysconf("SC_PAGE_SIZE")


def default_memory_limit() -> int:
    """Half of what the machine or the container has, and at most 8 GiB."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_bytes()))
    return min(min(sizes) // 2, _LARGEST_DEFAULT_MEMORY)


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Lets SIGTERM and SIGHUP unwind the stack before they end the process."""
    received: list[int] = []

    def unwind(number: int, _frame: FrameType | None) -> None:
        received.append(number)
        if len(received) == 1:  # a second signal would cut the clean-up short
            raise Terminated(number)

    numbers = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) is not signal.SIG_IGN]
    for number in numbers:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
