"""Makes one of inner terms that agree on every sample and then prove equal, from the inputs up."""

from collections.abc import Callable

import numpy as np

from ptxrw.budget import Budget
from ptxrw.proof.solver.obligations import Context
from ptxrw.proof.solver.queries import sides
from ptxrw.proof.solver.sampling import Samples
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term
from ptxrw.terms.walk import subterms

_FEWEST_TELLING_LANES = 12
# What lies above a pair that is too hard is harder still.
_MOST_FAILURES_IN_A_ROW = 4
_WORK_PER_TERM = 100


def _twins(goal: Term, facts: Term, samples: Samples) -> dict[Term, Term]:
    """For each term that looks like an earlier one, the first of them. Their widths may differ by leading zeros."""
    lanes = np.flatnonzero(samples(facts))
    if lanes.size < _FEWEST_TELLING_LANES:
        lanes = np.arange(samples.count)
    compared = set(sides(goal))
    firsts: dict[int, Term] = {}
    twins = {}
    samples(goal)
    for term in subterms([goal]):
        values = samples(term)[lanes]
        if term.operator is not Operator.NOT and (values != values[0]).any():
            first = firsts.setdefault(hash(tuple(values.tolist())), term)
            if first is not term and {first, term} != compared:
                twins[term] = first
    return twins


def merged(goal: Term, context: Context, holds: Callable[[Term], bool | None], budget: Budget) -> Term:
    """A normal form of the goal in its context. Once two operands are one, so are the operations on them.

    `holds` decides an equation, or gives None if that is too hard.
    """
    normaliser = context.normaliser
    twins = _twins(goal, context.query.condition, Samples(context.query_of(goal), budget))
    forms: dict[Term, Term] = {}
    failures = 0
    for term in subterms([goal]):
        budget.check(work=_WORK_PER_TERM)
        forms[term] = form = normaliser.rebuilt(term, [forms[operand] for operand in term.operands])
        if term in twins and failures < _MOST_FAILURES_IN_A_ROW:
            twin = normaliser.resized(forms[twins[term]], term.width)
            if twin is not form:
                verdict = holds(normaliser.equation(form, twin))
                forms[term] = twin if verdict else form
                failures = 0 if verdict else failures + (verdict is None)
    return forms[goal]
