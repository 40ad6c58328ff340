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
