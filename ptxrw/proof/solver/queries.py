"""Satisfiability queries, and their abstractions, in which chosen subterms (the cuts) become inputs."""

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
    """Asks whether a condition can hold. `bounds` repeats what it implies for the unknowns, to guide a search."""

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
        """The applications of functions that have a definition, such as float cores."""
        return [term for term in self.terms if term.operator is Operator.APPLY and not is_unknown(term)]

    def pinned(self, values: Mapping[Term, int]) -> Query:
        """Returns the query with those terms fixed at those values."""
        condition = self.condition & all_of(term.equals(value) for term, value in values.items())
        bounds = {term: Bounds(value, value, term.width) for term, value in values.items()}
        return Query(condition, {**self.bounds, **bounds})


@dataclass(frozen=True, eq=False)
class Abstraction:
    """An over-approximation of a query. Its inputs are numbered, so queries equal up to renaming are one term."""

    query: Query
    originals: Mapping[Term, Term]  # the term that each unknown stands for

    def original_values(self, model: Model) -> dict[Term, int]:
        return {original: model.value(unknown) for unknown, original in self.originals.items()}


def abstracted(conditions: Sequence[Term], cuts: Collection[Term], bounds_of: Callable[[Term], Bounds]) -> Abstraction:
    """Replaces each cut in the conditions by an input that has the same bounds."""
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
    """Lists the terms from the roots to the cuts, operands first."""
    above = subterms(roots, known=cuts)
    reached = {operand for term in above for operand in term.operands if operand in cuts}
    reached.update(root for root in roots if root in cuts)
    return sorted([*above, *reached], key=lambda term: term.serial)


def sides(goal: Term) -> tuple[Term, ...]:
    """Returns the two terms that a literal compares, or none."""
    relation = goal.operands[0] if goal.operator is Operator.NOT else goal
    return relation.operands if relation.operator in COMPARISONS or relation.operator is Operator.XOR else ()


def shared_frontier(goal: Term, depth: int) -> set[Term]:
    """Returns cuts that keep the cone in which the goal's sides differ, and `depth` levels of what they share."""
    if len(sides(goal)) != 2:
        return {term for term in subterms([goal]) if is_unknown(term)}
    cuts = _highest_shared(*sides(goal))
    for _ in range(depth):
        opened = [term for term in cuts if not is_unknown(term)]
        cuts = cuts.difference(opened) | _under_wiring(operand for term in opened for operand in term.operands)
    return cuts


def _highest_shared(left: Term, right: Term) -> set[Term]:
    """Finds the topmost terms that both sides share. The walk ends once no term belongs to one side alone."""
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
    """Moves cuts below slices and concatenations, since a cut there would hide which bits two terms share."""
    found, pending = set(), list(terms)
    while pending:
        if (term := pending.pop()) not in found:
            found.add(term)
            pending += term.operands if term.operator in WIRING else ()
    return {term for term in found if term.operator not in WIRING}


def relevant_facts(goal: Term, facts: Mapping[Term, frozenset[Term]]) -> list[Term]:
    """Returns the facts that share an unknown with the goal, transitively. `facts` maps each to its unknowns."""
    reached = {term for term in subterms([goal]) if is_unknown(term)}
    found: set[Term] = set()
    while added := [fact for fact in facts if fact not in found and not reached.isdisjoint(facts[fact])]:
        found.update(added)
        reached.update(*(facts[fact] for fact in added))
    return [fact for fact in facts if fact in found]
