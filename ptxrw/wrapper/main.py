"""The `ptxrw-ptxas` program: fixes ptxas's inputs, then becomes ptxas."""

import os
import sys

from ptxrw.api import build_settings
from ptxrw.errors import PtxrwError, UsageError
from ptxrw.programs import become, end_on_ctrl_c
from ptxrw.wrapper import assembler, log
from ptxrw.wrapper.arguments import PtxasCall, PtxasInput
from ptxrw.wrapper.fixer import Fixer
from ptxrw.wrapper.results import ANY_PATH

_ERRORS_LEFT, _FAILED = 1, 2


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
        _say("error", _cause_of(error))
    return _FAILED


def _prepare(call: PtxasCall, ptxas: str) -> int | None:
    """Fixes the inputs. Returns an exit status, or None if ptxas is to run."""
    name = ""
    try:
        call.read()
        if call.has("--version", "-V"):
            return _print_version(call, ptxas)
        for argument in () if call.has("--help", "-h") else call.inputs:
            module = PtxasInput(call, argument)
            name = module.name
            if not _fix(call, module, ptxas):
                return _ERRORS_LEFT
    except Exception as error:
        return _give_up(name, ptxas, error)
    return None


def _fix(call: PtxasCall, module: PtxasInput, ptxas: str) -> bool:
    """Fixes one input, and returns whether the build may go on."""
    if call.has("--override-directive-values", "-override-directive-values"):
        raise UsageError("proofs rest on a kernel's directives, which --override-directive-values sets aside")
    outcome = Fixer(ptxas).outcome(module.read())
    is_refused = bool(outcome.errors) and build_settings.is_on(build_settings.STRICT)
    if is_refused:
        _write(outcome.errors.replace(ANY_PATH, _printable(module.name)))
        _say("error", f"{module.name}: errors are left, and the build is strict")
    else:
        if outcome.fixed is not None:
            module.replace(outcome.fixed, outcome)
        if outcome.warning:
            _say("warning", f"{module.name}: {outcome.warning}")
    _log(module.name, ptxas, outcome.record)
    return not is_refused


def _give_up(name: str, ptxas: str, error: Exception) -> int | None:
    cause = _cause_of(error)
    _log(name, ptxas, log.failure_record(cause))
    subject, cause = name or "the input", cause.replace(ANY_PATH, name)
    if build_settings.is_on(build_settings.STRICT):
        _say("error", f"{subject} was not checked, and the build is strict: {cause}")
        return _FAILED
    _say("warning", f"{subject} goes to ptxas unchecked: {cause}")
    return None


def _cause_of(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) if isinstance(error, PtxrwError | OSError) else repr(error)


def _print_version(call: PtxasCall, ptxas: str) -> int:
    """Always ends well if ptxas does: Triton would drop a wrapper that fails here, and say nothing."""
    status = os.spawnv(os.P_WAIT, ptxas, [ptxas, *call.words])
    if status:
        return status if status > 0 else 128 - status
    try:
        print(Fixer(ptxas).banner)
    except (PtxrwError, OSError):
        print(f"Wrapped by ptxrw (unusable configuration {os.urandom(8).hex()})")
    return 0


def _log(name: str, ptxas: str, record: str) -> None:
    try:
        log.write(name, ptxas, record)
    except OSError as error:
        _say("warning", f"the log cannot be written: {_cause_of(error)}")


def _say(label: str, message: str) -> None:
    _write(f"ptxrw: {label}: {_printable(message)}\n")


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def _write(text: str) -> None:
    try:
        os.write(2, os.fsencode(text))
    except OSError:
        return  # a closed standard error must not fail the build
