"""Exit statuses."""

from enum import IntEnum

from ptxrw.findings import Report, Severity, Verdict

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


def status_of(report: Report, fail_on: str = "warning", *, strict: bool = False) -> Status:
    if report.verdict is Verdict.DIFFERENT or any(each.severity in _FAILING[fail_on] for each in report.findings):
        return Status.FOUND
    is_unfinished = strict and bool(report.not_checked)
    return Status.UNDECIDED if report.verdict is Verdict.UNKNOWN or is_unfinished else Status.OK
