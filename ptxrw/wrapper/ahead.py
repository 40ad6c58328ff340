"""Lets a warm worker check a module before Triton calls ptxas, so that a sound module needs no wrapper at all.

Starting the wrapper's Python costs more than checking a small kernel. The start-up hook asks here first, and calls the
wrapper as usual unless the answer is that there is nothing to do.
"""

import os
import signal
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from typing import Any

from ptxrw.errors import PtxrwError
from ptxrw.wrapper import assembler, jobs
from ptxrw.wrapper.arguments import PtxasCall, read_module
from ptxrw.wrapper.checks import ModuleCheck
from ptxrw.wrapper.fixer import Fixer

_MOST_BYTES = 2**18  # for a larger module the wrapper's start does not matter


def check_ahead(replaced: str, words: list[str], folder: str, environment: dict[str, str]) -> str | None:
    """Returns the real ptxas if it may run as it is, having reported the module. Otherwise nothing is reported."""
    try:
        with chdir(folder), _with_environment(environment):
            return _check(assembler.real_ptxas(replaced), PtxasCall(words))
    except (PtxrwError, OSError, ValueError):
        return None  # the wrapper will meet the same trouble, and say so


def _check(ptxas: str, call: PtxasCall) -> str | None:
    call.read()
    if len(call.inputs) != 1 or call.overrides_directives or call.machine is None or assembler.is_nested():
        return None
    path = call.inputs[0].value
    if path.startswith(("/dev/", "/proc/")) or not os.path.isfile(path) or os.path.getsize(path) > _MOST_BYTES:
        return None
    assembler.note_call(ptxas)
    fixer = Fixer(_run_here)
    outcome = fixer.outcome(read_module(path, path), fixer.version_of(ptxas), call.machine, can_apply=True)
    if outcome.fixed is not None or outcome.errors:
        return None
    ModuleCheck(path, ptxas).conclude(outcome)
    return ptxas


def _run_here(job: str, arguments: tuple[Any, ...], seconds: float) -> Any:
    signal.setitimer(signal.ITIMER_REAL, min(seconds, signal.getitimer(signal.ITIMER_REAL)[0] or seconds))
    result, failure = jobs.attempt(job, arguments)
    if failure is not None:
        raise PtxrwError(failure)
    return result


@contextmanager
def _with_environment(environment: dict[str, str]) -> Iterator[None]:
    own = dict(os.environ)
    try:
        _set_environment(environment | {"OPENBLAS_NUM_THREADS": "1"})
        yield
    finally:
        _set_environment(own)


def _set_environment(wanted: dict[str, str]) -> None:
    present = dict(os.environ)
    for name in present.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted.items() - present.items())
