"""What must stay true of a specimen while it shrinks."""

from collections.abc import Callable, Mapping
from dataclasses import field
from threading import Event
from typing import Protocol, TypeAlias

from ptxrw.budget import Budget
from ptxrw.errors import PtxrwError
from ptxrw.records import record
from ptxrw.reduction.specimen import Specimen
from ptxrw.undecided import OutOfBudgetError


class ConditionError(PtxrwError):
    """A module does not meet the condition, and the message says what it does instead."""


@record
class Reproduction:
    """That a specimen meets a condition, in the words and the files of a bug report."""

    title: str
    expected: str
    seen: str
    versions: Mapping[str, str] = field(default_factory=dict)
    recipe: str = ""  # how to see it again, from the report's folder
    files: Callable[[], Mapping[str, bytes]] = dict  # that the recipe needs


Remainder: TypeAlias = Callable[[], Reproduction | None]
"""The part of an examination that only one candidate can have at a time."""


@record
class Allowance:
    """How long an examination may go on: until its deadline, or until nobody wants the answer."""

    budget: Budget
    called_off: Event = field(default_factory=Event)

    def check(self) -> None:
        self.budget.check()
        if self.called_off.is_set():
            raise OutOfBudgetError("the answer is no longer needed")


class Condition(Protocol):
    def study(self, specimen: Specimen, budget: Budget) -> Reproduction:
        """Looks thoroughly, and holds later candidates to what it sees. Raises `ConditionError`."""

    def examine(self, candidate: Specimen, allowance: Allowance) -> Reproduction | Remainder | None:
        """None unless the candidate behaves like the specimen that was studied. Several threads call it at once."""
