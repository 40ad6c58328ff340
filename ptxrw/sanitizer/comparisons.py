"""Finds the junk that would turn a comparison, as fuzzers do by input-to-state correspondence.

Random bits hardly ever equal the one value that a kernel tests for. But two runs with different junk show which
operands it reaches, and the run with zeros shows how far each of those is from the other operand.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Assign
from ptxrw.ir.types import TypeKind
from ptxrw.machine.lanes import broadcast
from ptxrw.machine.observer import InstructionView, Observer
from ptxrw.terms.evaluation import WORD, Lanes
from ptxrw.terms.operators import Operator, mask
from ptxrw.terms.term import Term
from ptxrw.terms.walk import subterms

_COMPARISONS = (Operator.EQUAL, Operator.LESS, Operator.SIGNED_LESS)
_WIDTHS = range(8, WORD + 1)
_MOST_ROUNDS = 4  # in which an operation is watched


class Site(NamedTuple):
    """A comparison within an operation, in one round."""

    operation: Operation
    term: Term
    round: int


class ComparisonLog(Observer):
    """Records the operands of the comparisons of one run."""

    access_price, watches_tiles = 0.0, False

    def __init__(self) -> None:
        self._operands: dict[Site, Lanes] = {}  # a row for each operand, and a column for each lane
        self._rounds: Counter[Operation] = Counter()
        self._comparisons_in = cache(_comparisons_in)

    def issued(self, view: InstructionView) -> None:
        operation = view.operation
        if (comparisons := self._comparisons_in(operation)) and (count := self._rounds[operation]) < _MOST_ROUNDS:
            self._rounds[operation] += 1
            for term in comparisons:
                values = [broadcast(view.value(operand), len(view.lanes)) for operand in term.operands]
                self._operands[Site(operation, term, count)] = np.array(values)

    def moved_in(self, other: "ComparisonLog") -> Iterator[tuple[Site, int]]:
        """Yields each comparison with an operand that differs in the other run, and the first lane in which it does."""
        for site, operands in self._operands.items():
            others = other._operands.get(site)
            if others is not None and others.shape == operands.shape and (differs := others != operands).any():
                yield site, int(differs.any(axis=0).argmax())

    def turning_values(self, other: "ComparisonLog", site: Site, lane: int) -> list[int]:
        """Returns values in place of zeros that may bring the operands together, or just past each other."""
        (_, term, _), own = site, self._operands[site][:, lane].tolist()
        moving, fixed = own if own[0] != other._operands[site][0, lane] else own[::-1]
        steps = (0,) if term.operator is Operator.EQUAL else (1, -1)
        bases = (fixed - moving, fixed ^ moving, moving - fixed) if moving else (fixed,)
        return [base + step & mask(term.operands[0].width) for base in bases for step in steps]

    def has_met(self, site: Site, lane: int) -> bool:
        """Says whether the operands were equal in that lane."""
        operands = self._operands.get(site)
        return operands is not None and bool((operands[0] == operands[1])[lane : lane + 1].any())


def is_test_for_equality(site: Site) -> bool:
    """Says whether the operation compares integers for equality, and does nothing else."""
    operation, term, _ = site
    is_on_floats = any(each.kind is TypeKind.FLOAT for each in operation.types)
    sets_predicates = all(each.type.width == 1 for each in operation.writes)
    return term.operator is Operator.EQUAL and sets_predicates and not is_on_floats


def _comparisons_in(operation: Operation) -> list[Term]:
    """Float arithmetic is left out: it compares only to pick its special cases."""
    if operation.effects is not Effect.NONE or Trait.COMPUTES_FLOAT in operation.traits:
        return []
    terms = subterms(step.value for step in operation.steps() or () if isinstance(step, Assign))
    return [term for term in terms if term.operator in _COMPARISONS and term.operands[0].width in _WIDTHS]
