"""The failures that are reported to the user as one message, never as a traceback."""


class PtxrwError(Exception):
    """Something outside ptxrw stops the command, and the message says what."""


class InputError(PtxrwError):
    """A file that cannot be used, with the place and the cause."""

    def __init__(self, path: str, cause: str, line: int | None = None, column: int | None = None) -> None:
        super().__init__(path, cause, line, column)
        self.path = path
        self.cause = cause
        self.line = line
        self.column = column

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.path, self.line, self.column) if part is not None)
        return f"{place}: {self.cause}"


class UsageError(PtxrwError):
    """Options or arguments that make no sense, alone or together."""


class UnavailableError(PtxrwError):
    """A GPU, a driver or a program that this machine lacks."""


class InternalError(InputError):
    """A bug in ptxrw or in a plug-in, which this file brought out."""


def bug_report(error: BaseException) -> str:
    """Describes an exception that nothing expected, in one line. `PTXRW_DEBUG` has its traceback printed."""
    import os
    import traceback

    if os.environ.get("PTXRW_DEBUG"):
        traceback.print_exception(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    cause = f"{type(error).__name__} at {frame.filename.rpartition(os.sep)[2]}:{frame.lineno}: {error}"
    return f"this is a bug in ptxrw ({cause}); PTXRW_DEBUG=1 prints the details for a report"
