"""Why a question has no answer. Code acts on the kind, and never on the words."""

from dataclasses import replace
from enum import StrEnum
from typing import Self

from ptxrw.errors import PtxrwError
from ptxrw.records import record


class Cause(StrEnum):
    UNSUPPORTED = "unsupported"  # the code, or the question, lies outside what an engine models
    NOT_PROVED = "not-proved"  # a prover has tried, and has neither a proof nor a counterexample
    OPEN_RESULT = "open-result"  # two kernels differ in a run, in a result that the ISA may leave open
    NEEDS_INPUT = "needs-input"  # a launch or the contents of a buffer would settle it
    UNAVAILABLE = "unavailable"  # the check never started, as this machine has no ptxas or no GPU
    WORK_LIMIT = "work-limit"
    TIME_LIMIT = "time-limit"
    MEMORY_LIMIT = "memory-limit"

    @property
    def is_repeatable(self) -> bool:
        """Whether another run would end alike, whatever the machine's size and load."""
        return self not in (Cause.TIME_LIMIT, Cause.MEMORY_LIMIT)


@record
class Undecided:
    reason: str
    kind: Cause = Cause.UNSUPPORTED
    line: int | None = None
    path: str | None = None  # given where a report covers two files
    scope: str | None = None  # the kernel, function or file that it is about, in a report on several

    def within(self, scope: str) -> Self:
        return replace(self, scope=scope if self.scope is None else f"{scope}: {self.scope}")

    def as_error(self) -> "UndecidedError":
        return UndecidedError(self.reason, self.line, self.kind, self.path)

    def __str__(self) -> str:
        if self.line is None:
            place = self.path
        else:
            place = f"line {self.line}" if self.path is None else f"{self.path}:{self.line}"
        return ": ".join(part for part in (self.scope, place, self.reason) if part is not None)


class UndecidedError(PtxrwError):
    """An analysis cannot finish. Its callers answer "unknown, because...", never "fine"."""

    def __init__(
        self, reason: str, line: int | None = None, kind: Cause = Cause.UNSUPPORTED, path: str | None = None
    ) -> None:
        super().__init__(reason, line, kind, path)
        self.reason = reason
        self.line = line
        self.kind = kind
        self.path = path

    @property
    def undecided(self) -> Undecided:
        return Undecided(self.reason, self.kind, self.line, self.path)

    def at(self, line: int | None = None, path: str | None = None) -> Self:
        """The same error, with whatever it lacks of its place filled in. A file is named only with a line."""
        line = self.line or line
        return type(self)(self.reason, line, self.kind, self.path or (path if line else None))

    def __str__(self) -> str:
        return str(self.undecided)


class OutOfBudgetError(UndecidedError):
    """The time or the work that was allowed is used up."""

    def __init__(
        self, reason: str, line: int | None = None, kind: Cause = Cause.TIME_LIMIT, path: str | None = None
    ) -> None:
        super().__init__(reason, line, kind, path)
