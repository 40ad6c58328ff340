"""The outcomes of an attempt at a proof."""

from enum import IntEnum, auto
from typing import TypeAlias

from ptxrw.proof.model import Model
from ptxrw.records import record
from ptxrw.undecided import Undecided


class Rung(IntEnum):
    """The methods of the ladder, from the cheapest up."""

    NORMAL_FORM = auto()
    BIT_VECTORS = auto()
    INTEGERS = auto()
    EXHAUSTION = auto()
    EXACT_FLOATS = auto()

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


@record
class Proved:
    rung: Rung  # the highest that any part needed


@record
class Refuted:
    """Inputs on which evaluation has shown the given facts to hold and the claim to fail."""

    model: Model
    approximate: bool = False  # it depends on a Primitive that is not exact, so hardware may disagree
    explanation: str = ""


Outcome: TypeAlias = Proved | Refuted | Undecided
