"""Exit statuses."""

from enum import IntEnum


class Status(IntEnum):
    OK = 0  # clean, or equivalent
    FOUND = 1  # an error, a warning or a difference
    BAD_INPUT = 2  # bad usage too, and a program or a GPU that is missing
    UNDECIDED = 3
    BUG = 70  # in ptxrw itself; EX_SOFTWARE of sysexits.h
    INTERRUPTED = 130  # as a shell reports SIGINT
    PIPE_CLOSED = 141  # as a shell reports SIGPIPE
