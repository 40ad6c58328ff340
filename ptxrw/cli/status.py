"""Exit statuses, and how a report or an exception becomes one."""

import os
import sys
from collections.abc import Iterable
from enum import IntEnum

from ptxrw.cli.formats.documents import error_entry, report_document
from ptxrw.cli.terminal import complain, say_json
from ptxrw.errors import InputError, InternalError, PtxrwError, bug_report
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


def status_of_errors(errors: Iterable[InputError]) -> Status:
    return Status.BUG if any(isinstance(error, InternalError) for error in errors) else Status.BAD_INPUT


def report_failure(error: Exception, output_format: str | None) -> Status:
    """Says why there is no report. Whoever asked for JSON or SARIF gets that too."""
    if isinstance(error, BrokenPipeError):
        # Python flushes standard output once more on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Status.PIPE_CLOSED
    status, message = explained(error)
    complain(message, "undecided" if status is Status.UNDECIDED else "error")
    is_undecided = status is Status.UNDECIDED
    report = Report(Verdict.UNKNOWN, undecided=(Undecided(message),) if is_undecided else ())
    errors = [] if is_undecided else [error if isinstance(error, InputError) else InputError("", message)]
    if output_format == "json":
        say_json(report_document(report) | {"errors": list(map(error_entry, errors))})
    elif output_format == "sarif":
        from ptxrw.cli.formats.sarif import sarif_log

        say_json(sarif_log(report, (), (), errors))
    return status


def explained(error: Exception) -> tuple[Status, str]:
    match error:
        case UndecidedError():
            return Status.UNDECIDED, str(error)
        case MemoryError():
            return Status.UNDECIDED, "out of memory"
        case InternalError():
            return Status.BUG, str(error)
        case PtxrwError() | OSError():
            return Status.BAD_INPUT, str(error)
    return Status.BUG, bug_report(error)
