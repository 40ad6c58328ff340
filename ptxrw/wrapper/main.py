"""The `ptxrw-ptxas` program: fixes ptxas's inputs, then becomes ptxas."""

import os
import sys

from ptxrw.errors import PtxrwError, UsageError
from ptxrw.programs import become, end_on_ctrl_c, is_wrapper, status_of
from ptxrw.wrapper import assembler
from ptxrw.wrapper.arguments import PtxasCall, PtxasInput
from ptxrw.wrapper.callers import calling_nvcc
from ptxrw.wrapper.checks import GO_ON, NOT_CHECKED, ModuleCheck, cause_of, say
from ptxrw.wrapper.fixer import Fixer
from ptxrw.wrapper.nvcc import is_written_by_nvcc, lock_module


def main(replaced: str | None = None) -> int:
    """Returns only if ptxas is not to run. `replaced` is as for `assembler.real_ptxas`."""
    end_on_ctrl_c()
    call = PtxasCall(sys.argv[1:])
    try:
        ptxas, is_nested = assembler.real_ptxas(replaced), assembler.is_nested()
        assembler.note_call(ptxas)
        if not is_nested and (status := _prepare(call, ptxas)) is not None:
            return status
        become([ptxas, *call.words])
    except (PtxrwError, OSError) as error:
        say("error", cause_of(error))
    return NOT_CHECKED


def before_ptxas() -> int:
    """Is `main` for a command line that starts with the assembler, as nvcc's `--ptxas-prefix` makes one."""
    ptxas = assembler.on_path(sys.argv.pop(1))
    if is_wrapper(ptxas):
        become([ptxas, *sys.argv[1:]])
    return main(ptxas)


def _prepare(call: PtxasCall, ptxas: str) -> int | None:
    """Fixes the inputs. Returns an exit status, or None if ptxas is to run."""
    try:
        call.read()
    except Exception as error:
        return ModuleCheck("", ptxas).give_up(error) or None
    if call.has("--version", "-V"):
        return _print_version(call, ptxas)
    for argument in () if call.has("--help", "-h") else call.inputs:
        if status := _fix(call, PtxasInput(call, argument), ptxas):
            return status
    return None


def _fix(call: PtxasCall, module: PtxasInput, ptxas: str) -> int:
    is_for_nvcc = calling_nvcc() is not None
    check = ModuleCheck(module.name, ptxas, is_cached_by_caller=not is_for_nvcc)
    if call.overrides_directives:
        cause = "proofs rest on a kernel's directives, which --override-directive-values sets aside"
        return check.give_up(UsageError(cause))
    if (call.arch or "").startswith("compute_"):
        # For a virtual architecture ptxas only checks the syntax. nvcc's own PTX was fixed as soon as it was written.
        return GO_ON if is_written_by_nvcc(module.name) else check.run(module.read, None, None)
    lock = lock_module(module.name) if is_for_nvcc else None
    try:
        return check.run(module.read, module.replace, call.machine)
    finally:
        if lock is not None:
            os.close(lock)


def _print_version(call: PtxasCall, ptxas: str) -> int:
    """Always ends well if ptxas does: Triton would drop a wrapper that fails here, and say nothing."""
    if status := status_of([ptxas, *call.words]):
        return status
    try:
        print(Fixer().banner)
    except (PtxrwError, OSError):
        print(f"Wrapped by ptxrw (unusable configuration {os.urandom(8).hex()})")
    return 0
