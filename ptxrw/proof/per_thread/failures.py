"""Why an attempt at the proof ends without one."""

from __future__ import annotations

from enum import Enum, auto

from ptxrw.proof.model import Model
from ptxrw.records import record
from ptxrw.terms.term import Term
from ptxrw.undecided import OutOfBudgetError, UndecidedError


class FailureCause(Enum):
    UNSUPPORTED = auto()  # no other tactic will do better
    OUT_OF_STEP = auto()  # loops or events that do not line up
    REFUTED = auto()  # though perhaps in a state that cannot be reached
    TOO_HARD = auto()


@record
class Witness:
    """A model of the conditions, under which a step of the proof fails."""

    conditions: tuple[Term, ...]
    model: Model


class ProofFailure(UndecidedError):  # noqa: N818 - it is an outcome as much as an error
    def __init__(self, cause: FailureCause, reason: str, place: str | None, witness: Witness | None = None) -> None:
        super().__init__(reason)
        self.cause = cause
        self.place = place
        self.witness = witness

    @staticmethod
    def within(error: UndecidedError, place: str) -> UndecidedError:
        """The error with its place, unless it has one or concerns none."""
        if isinstance(error, ProofFailure | OutOfBudgetError):
            return error
        return ProofFailure(FailureCause.UNSUPPORTED, error.reason, place)
