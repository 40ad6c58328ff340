"""Under which conditions the lanes are where they are."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from ptxrw.machine.symbolic.values import Value, as_value
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import TRUE, Term
from ptxrw.undecided import UndecidedError

_DEEPEST = 80


@dataclass
class Arm:
    """One way out of a branch on data. It maps each lane that may take it to conditions."""

    conditions: Mapping[int, Term]  # of the whole way here
    truths: Mapping[int, Mapping[Term, bool]]  # that follow from taking it
    has_synchronised: bool = False


class Paths:
    def __init__(self) -> None:
        self.arms: list[Arm] = []
        self.is_order_lost = False  # a barrier has been passed that only some inputs reach

    def of(self, lane: int) -> Term:
        return self.arms[-1].conditions[lane] if self.arms else TRUE

    @contextmanager
    def following(self, literals: Mapping[int, Term]) -> Iterator[Arm]:
        if len(self.arms) >= _DEEPEST:
            raise UndecidedError(f"branches that depend on the data nest or repeat more than {_DEEPEST} deep")
        conditions = {lane: self.of(lane) & literal for lane, literal in literals.items()}
        truths = {
            lane: {literal: True, conditions[lane]: True, self.of(lane) & ~literal: False}
            for lane, literal in literals.items()
        }
        self.arms.append(arm := Arm(conditions, truths))
        yield arm
        self.arms.pop()
        self.is_order_lost |= arm.has_synchronised

    def truth(self, lane: int, condition: Term) -> bool | None:
        """What the way here has already decided."""
        for arm in self.arms:
            truths = arm.truths[lane]
            if condition in truths:
                return truths[condition]
            if ~condition in truths:
                return not truths[~condition]
        return None

    def narrowed(self, lane: int, value: Value) -> Value:
        """What memory holds on this way, without the outer choices that it has decided."""
        while self.arms and isinstance(value, Term) and value.operator is Operator.SELECT:
            condition, if_true, if_false = value.operands
            if (truth := self.truth(lane, condition)) is None:
                break
            value = as_value(if_true if truth else if_false)
        return value
