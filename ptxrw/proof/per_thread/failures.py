"""Why an attempt at the proof ends without one."""

from enum import Enum, auto
from typing import NamedTuple

from ptxrw.proof.model import Model
from ptxrw.proof.problem import Side
from ptxrw.records import record
from ptxrw.terms.term import Term
from ptxrw.undecided import Cause, OutOfBudgetError, Undecided, UndecidedError


class FailureCause(Enum):
    UNSUPPORTED = auto()  # no other tactic will do better
    UNPAIRED = auto()  # loops or events cannot be paired
    REFUTED = auto()  # a goal is false, though perhaps in an unreachable state
    TOO_HARD = auto()  # the solver gave up


@record
class Witness:
    """Holds the conditions under which a goal is false, and a model of them."""

    conditions: tuple[Term, ...]
    model: Model


class SourceLine(NamedTuple):
    side: Side
    line: int | None


class ProofFailure(Exception):  # noqa: N818 - it is an outcome as much as an error
    """Ends one attempt. Another tactic may still succeed."""

    def __init__(
        self,
        cause: FailureCause,
        reason: str,
        where: SourceLine | None,
        witness: Witness | None = None,
        kind: Cause = Cause.NOT_PROVED,
    ) -> None:
        super().__init__(reason)
        self.cause = cause
        self.witness = witness
        line, path = (where.line, where.side.program.path) if where else (None, None)
        self.undecided = Undecided(reason, Cause.UNSUPPORTED if cause is FailureCause.UNSUPPORTED else kind, line, path)


def failure_at(where: SourceLine, error: UndecidedError) -> Exception:
    """Turns an error into the failure of this attempt, unless it ends all attempts."""
    return error if isinstance(error, OutOfBudgetError) else ProofFailure(FailureCause.UNSUPPORTED, error.reason, where)
