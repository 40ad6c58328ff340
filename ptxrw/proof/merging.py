"""Makes one of inner terms that agree on every sample and then prove equal, from the inputs up."""

from collections.abc import Callable

import numpy as np

from ptxrw.deadline import Deadline
from ptxrw.proof.queries import Query, sides
from ptxrw.proof.sampling import Samples
from ptxrw.terms.normal import Normaliser
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term
from ptxrw.terms.walk import subterms

_FEWEST_TELLING_LANES = 12
_MOST_FAILURES = 24


def _twins(goal: Term, facts: Term, samples: Samples) -> dict[Term, Term]:
    """For each term that looks like an earlier one, the first of them."""
    lanes = np.flatnonzero(samples(facts))
    if lanes.size < _FEWEST_TELLING_LANES:
        lanes = np.arange(samples.count)
    compared = set(sides(goal))
    firsts: dict[tuple[int, int], Term] = {}
    twins = {}
    for term in subterms([goal]):
        values = samples(term)[lanes]
        if term.operator is not Operator.NOT and (values != values[0]).any():
            first = firsts.setdefault((term.width, hash(tuple(values.tolist()))), term)
            if first is not term and {first, term} != compared:
                twins[term] = first
    return twins


def merged(
    goal: Term, facts: Query, normaliser: Normaliser, always_equal: Callable[[Term, Term], bool], deadline: Deadline
) -> Term:
    """A goal that means the same under the facts. Once two operands are one, so are the operations on them."""
    samples = Samples(Query(facts.condition & goal, facts.bounds, facts.equals), deadline)
    twins = _twins(goal, facts.condition, samples)
    forms: dict[Term, Term] = {}
    failures = 0
    for term in subterms([goal]):
        deadline.check()
        operands = tuple(forms[operand] for operand in term.operands)
        form = term if operands == term.operands else normaliser.rebuilt(term, operands)
        if term in twins and (twin := forms[twins[term]]) is not form and failures < _MOST_FAILURES:
            if always_equal(form, twin):
                form = twin
            else:
                failures += 1
        forms[term] = form
    return forms[goal]
