"""Questions of satisfiability, and the smaller ones that stand in for them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from heapq import heappop, heappush

from ptxrw.proof.model import Model
from ptxrw.terms.bounds import Bounds, unbounded
from ptxrw.terms.free import is_unknown
from ptxrw.terms.operators import COMPARISONS, WIRING, Operator
from ptxrw.terms.term import Term, all_of, constant, symbol
from ptxrw.terms.walk import is_input, rebuilt, subterms

_LEFT, _RIGHT, _BOTH = 1, 2, 3


@dataclass(frozen=True, eq=False)
class Query:
    """Can the condition hold? `bounds` repeats what it implies of unknowns, to guide a search."""

    condition: Term
    bounds: Mapping[Term, Bounds] = field(default_factory=dict)

    @cached_property
    def terms(self) -> list[Term]:
        return subterms([self.condition])

    @cached_property
    def unknowns(self) -> list[Term]:
        return [term for term in self.terms if is_unknown(term)]

    @cached_property
    def computed_applications(self) -> list[Term]:
        """Those of functions that are not free."""
        return [term for term in self.terms if term.operator is Operator.APPLY and not is_unknown(term)]

    def pinned(self, values: Mapping[Term, int]) -> Query:
        """The query with those terms held to those values."""
        condition = self.condition & all_of(term.equals(value) for term, value in values.items())
        bounds = {term: Bounds(value, value, term.width) for term, value in values.items()}
        return Query(condition, {**self.bounds, **bounds})


@dataclass(frozen=True, eq=False)
class Abstraction:
    """A query that holds wherever another does. Its inputs are numbered, so queries alike up to renaming are one."""

    query: Query
    originals: Mapping[Term, Term]  # of its unknowns

    def original_values(self, model: Model) -> dict[Term, int]:
        return {original: model.value(unknown) for unknown, original in self.originals.items()}


def abstracted(conditions: Sequence[Term], cuts: Collection[Term], bounds_of: Callable[[Term], Bounds]) -> Abstraction:
    """The conditions with an input in place of each cut, of which only the bounds are remembered."""
    renamed: dict[Term, Term] = {}
    originals: dict[Term, Term] = {}
    for term in _down_to(conditions, cuts):
        if term in cuts or is_input(term):
            renamed[term] = symbol(("cut", len(originals)), term.width)
        else:
            renamed[term] = rebuilt(term, [renamed[operand] for operand in term.operands])
        if is_unknown(renamed[term]):
            originals.setdefault(renamed[term], term)
    bounds = {unknown: bounds_of(original) for unknown, original in originals.items()}
    bounds = {unknown: known for unknown, known in bounds.items() if known != unbounded(unknown.width)}
    in_bounds = [~constant(known.span, unknown.width).less(unknown - known.low) for unknown, known in bounds.items()]
    return Abstraction(Query(all_of([*in_bounds, *(renamed[term] for term in conditions)]), bounds), originals)


def _down_to(roots: Iterable[Term], cuts: Collection[Term]) -> list[Term]:
    """The terms from the roots to the cuts, operands first."""
    above = subterms(roots, known=cuts)
    reached = {operand for term in above for operand in term.operands if operand in cuts}
    reached.update(root for root in roots if root in cuts)
    return sorted([*above, *reached], key=lambda term: term.serial)


def sides(goal: Term) -> tuple[Term, ...]:
    """The two terms that a literal compares, or none."""
    relation = goal.operands[0] if goal.operator is Operator.NOT else goal
    return relation.operands if relation.operator in COMPARISONS or relation.operator is Operator.XOR else ()


def shared_frontier(goal: Term, depth: int) -> set[Term]:
    """Cuts that leave the cone in which the goal's two sides differ, and that many levels of what they share."""
    if len(sides(goal)) != 2:
        return {term for term in subterms([goal]) if is_unknown(term)}
    cuts = _highest_shared(*sides(goal))
    for _ in range(depth):
        opened = [term for term in cuts if not is_unknown(term)]
        cuts = cuts.difference(opened) | _under_wiring(operand for term in opened for operand in term.operands)
    return cuts


def _highest_shared(left: Term, right: Term) -> set[Term]:
    """Walks down from the newest term, and only until nothing is left that one side has alone."""
    reached_by = {left: _LEFT, right: _RIGHT}
    queue = sorted((-term.serial, term) for term in reached_by)
    alone, next_to_the_cone = set(reached_by), set(reached_by)
    while alone:
        _, term = heappop(queue)
        if term in alone:
            alone.remove(term)
            next_to_the_cone.update(term.operands)
        for operand in term.operands:
            if operand.operator is not Operator.CONSTANT:
                if operand not in reached_by:
                    heappush(queue, (-operand.serial, operand))
                reached_by[operand] = reached_by.get(operand, 0) | reached_by[term]
                (alone.discard if reached_by[operand] == _BOTH else alone.add)(operand)
    return _under_wiring(term for term in next_to_the_cone if reached_by.get(term) == _BOTH)


def _under_wiring(terms: Iterable[Term]) -> set[Term]:
    """A cut at wiring would hide how its neighbours relate."""
    found, pending = set(), list(terms)
    while pending:
        if (term := pending.pop()) not in found:
            found.add(term)
            pending += term.operands if term.operator in WIRING else ()
    return {term for term in found if term.operator not in WIRING}


def related(goal: Term, facts: Mapping[Term, frozenset[Term]]) -> list[Term]:
    """Of facts listed with their unknowns, those that share one with the goal, or with a fact that does."""
    reached = {term for term in subterms([goal]) if is_unknown(term)}
    found: set[Term] = set()
    while news := [fact for fact in facts if fact not in found and not reached.isdisjoint(facts[fact])]:
        found.update(news)
        reached.update(*(facts[fact] for fact in news))
    return [fact for fact in facts if fact in found]
