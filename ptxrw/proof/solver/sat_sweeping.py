"""SAT sweeping: merges inner terms that agree on every sample and are then proved equal, from the inputs up."""

from collections.abc import Callable

import numpy as np

from ptxrw.budget import Budget
from ptxrw.proof.solver.obligations import FactSet
from ptxrw.proof.solver.queries import sides
from ptxrw.proof.solver.sampling import Samples
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term
from ptxrw.terms.walk import subterms

_FEWEST_VALID_LANES = 12
# If a pair is too hard to prove equal, the pairs built on it are harder still.
_MOST_FAILURES_IN_A_ROW = 4
_WORK_PER_TERM = 100


def _candidates(goal: Term, facts: Term, samples: Samples) -> dict[Term, Term]:
    """Maps each term to the earliest one that has the same samples. Their widths may differ by leading zeros."""
    lanes = np.flatnonzero(samples(facts))
    if lanes.size < _FEWEST_VALID_LANES:
        lanes = np.arange(samples.count)
    compared = set(sides(goal))
    representatives: dict[int, Term] = {}
    candidates = {}
    samples(goal)
    for term in subterms([goal]):
        values = samples(term)[lanes]
        if term.operator is not Operator.NOT and (values != values[0]).any():
            first = representatives.setdefault(hash(tuple(values.tolist())), term)
            if first is not term and {first, term} != compared:
                candidates[term] = first
    return candidates


def sweep(goal: Term, facts: FactSet, holds: Callable[[Term], bool | None], budget: Budget) -> Term:
    """Returns a normal form of the goal under the facts. Once operands are merged, so are the operations on them.

    `holds` decides an equation, or gives None if that is too hard.
    """
    normaliser = facts.normaliser
    candidates = _candidates(goal, facts.query.condition, Samples(facts.query_of(goal), budget))
    forms: dict[Term, Term] = {}
    failures = 0
    for term in subterms([goal]):
        budget.check(work=_WORK_PER_TERM)
        forms[term] = form = normaliser.rebuilt(term, [forms[operand] for operand in term.operands])
        if term in candidates and failures < _MOST_FAILURES_IN_A_ROW:
            candidate = normaliser.resized(forms[candidates[term]], term.width)
            if candidate is not form:
                verdict = holds(normaliser.equation(form, candidate))
                forms[term] = candidate if verdict else form
                failures = 0 if verdict else failures + (verdict is None)
    return forms[goal]
