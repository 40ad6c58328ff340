"""SAT sweeping: merges inner terms that agree on every sample and are then proved equal, from the inputs up."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ptxrw.budget import Budget
from ptxrw.proof.model import Model
from ptxrw.proof.solver.obligations import FactSet
from ptxrw.proof.solver.queries import sides
from ptxrw.proof.solver.sampling import Samples
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term
from ptxrw.terms.walk import rebuilt, subterms

_FEWEST_VALID_LANES = 12
# If a pair is too hard to prove equal, the pairs built on it are harder still.
_MOST_FAILURES_IN_A_ROW = 4
_WORK_PER_TERM = 100
_MOST_CANDIDATES = 3  # for one term. Samples do not tell a sum from the saturated sum that it seldom differs from


class _Merged(NamedTuple):
    """A term over operands that have been merged."""

    written: Term  # with the structure that it had, in which two sides differ only where their code does
    normal: Term


def _signatures(goal: Term, facts: Term, samples: Samples) -> dict[Term, int]:
    """Maps each term whose samples vary to their hash. Terms may share one whose widths differ by leading zeros."""
    lanes = np.flatnonzero(samples(facts))
    if lanes.size < _FEWEST_VALID_LANES:
        lanes = np.arange(samples.count)
    samples(goal)
    values = {term: samples(term)[lanes] for term in subterms([goal]) if term.operator is not Operator.NOT}
    return {term: hash(tuple(own.tolist())) for term, own in values.items() if (own != own[0]).any()}


class Sweep:
    """Gives the normal form of a goal under the facts. Once operands are merged, so are the operations on them.

    `holds` proves an equation in normal form, gives a model that refutes it, or gives False if it is too hard.
    `holds_locally` tries one as it is written, on the few operations in which its sides differ. That often succeeds
    where normal forms have dissolved what the sides share.
    """

    def __init__(
        self,
        facts: FactSet,
        holds: Callable[[Term], Model | bool],
        holds_locally: Callable[[Term], bool],
        budget: Budget,
    ) -> None:
        self._facts, self._budget = facts, budget
        self._holds, self._holds_locally = holds, holds_locally
        self._models: list[Model] = []  # each has told two terms apart, and may do so for others
        self._failures = 0

    def __call__(self, goal: Term) -> Term:
        facts, compared = self._facts, set(sides(goal))
        signatures = _signatures(goal, facts.query.condition, Samples(facts.query_of(goal), self._budget))
        merged: dict[Term, _Merged] = {}
        by_form: dict[Term, _Merged] = {}
        classes: dict[int, list[Term]] = {}
        for term in subterms([goal]):
            self._budget.check(work=_WORK_PER_TERM)
            form = facts.normaliser.rebuilt(term, [merged[operand].normal for operand in term.operands])
            if form not in by_form:
                written = rebuilt(term, [merged[operand].written for operand in term.operands])
                own = _Merged(written if form.value is None else form, form)
                members = classes.setdefault(signatures[term], []) if term in signatures else []
                equal = self._first_equal(own, [merged[each] for each in members if {each, term} != compared])
                by_form[form] = equal or own
                members += [] if equal else [term]
            merged[term] = by_form[form]
        return merged[goal].normal

    def _first_equal(self, own: _Merged, members: list[_Merged]) -> _Merged | None:
        normaliser, width = self._facts.normaliser, own.normal.width
        alike = (each for each in members if all(m.value(each.normal) == m.value(own.normal) for m in self._models))
        may_solve = self._failures < _MOST_FAILURES_IN_A_ROW
        # One that the term is computed from mostly differs under a rare condition, for which a model is hard to find.
        inside = set(subterms([own.written])) if members else set()
        for member in sorted(alike, key=lambda each: each.written in inside)[:_MOST_CANDIDATES]:
            other = _Merged(member.written.resized(width), normaliser.resized(member.normal, width))
            if other.normal is own.normal:
                return other
            verdict: Model | bool = self._holds_locally(own.written.equals(other.written))
            if verdict is False and may_solve and member.written not in inside:
                verdict = self._holds(normaliser.equation(own.normal, other.normal))
                may_solve = verdict is not False
                self._failures += not may_solve
            if isinstance(verdict, Model):
                self._models.append(verdict)
            elif verdict:
                self._failures = 0
                return other
        return None
