"""Interestingness tests: what must stay true of a test case while it shrinks."""

from collections.abc import Callable, Mapping
from dataclasses import field
from threading import Event
from typing import Protocol, TypeAlias

from ptxrw.budget import Budget
from ptxrw.errors import PtxrwError
from ptxrw.records import record
from ptxrw.reduction.testcase import TestCase
from ptxrw.undecided import OutOfBudgetError


class ConditionError(PtxrwError):
    """A module does not meet the condition, and the message says what it does instead."""


@record
class Reproduction:
    """The text and the files of a bug report, which show that a test case meets a condition."""

    title: str
    expected: str
    seen: str
    versions: Mapping[str, str] = field(default_factory=dict)
    recipe: str = ""  # how to see it again, from the report's folder
    files: Callable[[], Mapping[str, bytes]] = dict  # makes the files that the recipe needs


SerialCheck: TypeAlias = Callable[[], Reproduction | None]
"""The last part of a check, which must run for one candidate at a time."""


@record
class CancellableBudget:
    """The budget of one check, which also ends when its answer is no longer needed."""

    budget: Budget
    cancelled: Event = field(default_factory=Event)

    def check(self) -> None:
        self.budget.check()
        if self.cancelled.is_set():
            raise OutOfBudgetError("the answer is no longer needed")


class Condition(Protocol):
    def calibrate(self, testcase: TestCase, budget: Budget) -> Reproduction:
        """Checks a case thoroughly and records how it behaves, for `check`. Raises `ConditionError`."""

    def check(self, candidate: TestCase, limit: CancellableBudget) -> Reproduction | SerialCheck | None:
        """Returns None unless the candidate behaves like the calibrated case. Several threads call this at once."""
