"""Exit statuses, and how a report or an exception becomes one."""

import os
import sys
import traceback
from enum import IntEnum
from pathlib import Path

from ptxrw.cli.formats.documents import error_entry, report_document
from ptxrw.cli.terminal import complain, say_json
from ptxrw.errors import InputError, PtxrwError
from ptxrw.findings import Report, Severity, Verdict
from ptxrw.undecided import Undecided, UndecidedError

_FAILING = {
    "error": {Severity.ERROR},
    "warning": {Severity.ERROR, Severity.WARNING},
    "note": set(Severity),
    "never": set(),
}


class Status(IntEnum):
    OK = 0  # clean, or equivalent
    FOUND = 1  # an error, a warning or a difference
    BAD_INPUT = 2  # bad usage too, and a program or a GPU that is missing
    UNDECIDED = 3
    BUG = 70  # in ptxrw itself; EX_SOFTWARE of sysexits.h
    INTERRUPTED = 130  # as a shell reports SIGINT
    PIPE_CLOSED = 141  # as a shell reports SIGPIPE


def status_of(report: Report, fail_on: str = "warning") -> Status:
    """Returns the status of a proof, which is undecided whenever its verdict is unknown."""
    if report.verdict is Verdict.DIFFERENT or any(each.severity in _FAILING[fail_on] for each in report.findings):
        return Status.FOUND
    return Status.UNDECIDED if report.verdict is Verdict.UNKNOWN else Status.OK


def report_failure(error: Exception, *, as_json: bool) -> Status:
    if isinstance(error, BrokenPipeError):
        # Python flushes standard output once more on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Status.PIPE_CLOSED
    status, message = explained(error)
    complain(message, "undecided" if status is Status.UNDECIDED else "error")
    if as_json:
        say_json(_document(error, status, message))
    return status


def explained(error: Exception) -> tuple[Status, str]:
    match error:
        case UndecidedError():
            return Status.UNDECIDED, str(error)
        case MemoryError():
            return Status.UNDECIDED, "out of memory"
        case PtxrwError() | OSError():
            return Status.BAD_INPUT, str(error)
    if os.environ.get("PTXRW_DEBUG"):
        traceback.print_exception(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    cause = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {error}"
    cause = ", ".join([cause, *getattr(error, "__notes__", ())])
    return Status.BUG, f"this is a bug in ptxrw ({cause}); PTXRW_DEBUG=1 prints the details for a report"


def _document(error: Exception, status: Status, message: str) -> dict[str, object]:
    if status is Status.UNDECIDED:
        return report_document(Report(Verdict.UNKNOWN, undecided=(Undecided(message),)))
    entry = error_entry(error) if isinstance(error, InputError) else {"message": message}
    return report_document(Report(Verdict.UNKNOWN)) | {"errors": [entry]}
