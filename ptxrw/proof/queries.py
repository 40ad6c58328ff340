"""Questions of satisfiability, and the smaller ones that stand in for them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ptxrw.proof.model import Model
from ptxrw.terms.bounds import Bounds, unbounded
from ptxrw.terms.free import is_unknown
from ptxrw.terms.operators import COMPARISONS, Operator
from ptxrw.terms.term import Term, all_of, constant, symbol
from ptxrw.terms.walk import is_input, rebuilt, subterms

# These only move bits about, so a cut at one would hide how its neighbours relate.
_WIRING = frozenset({Operator.CONSTANT, Operator.EXTRACT, Operator.CONCAT, Operator.SIGN_EXTEND, Operator.NOT})


@dataclass(frozen=True, eq=False)
class Query:
    """Can the condition hold? `bounds` and `equals` repeat what it implies of unknowns, to guide a search."""

    condition: Term
    bounds: Mapping[Term, Bounds] = field(default_factory=dict)
    equals: Mapping[Term, Term] = field(default_factory=dict)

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
        equals = {term: other for term, other in self.equals.items() if term not in values}
        return Query(condition, {**self.bounds, **bounds}, equals)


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
    if not sides(goal):
        return {term for term in subterms([goal]) if is_unknown(term)}
    left, right = (set(subterms([side])) for side in sides(goal))
    cuts = {term for term in left & right if term.operator not in _WIRING}
    for _ in range(depth):
        cuts -= {term for term in _down_to([goal], cuts) if not is_unknown(term)}
    return cuts


def related(goal: Term, facts: Mapping[Term, frozenset[Term]]) -> list[Term]:
    """Of facts listed with their unknowns, those that share one with the goal, or with a fact that does."""
    reached = {term for term in subterms([goal]) if is_unknown(term)}
    found: set[Term] = set()
    while news := [fact for fact in facts if fact not in found and not reached.isdisjoint(facts[fact])]:
        found.update(news)
        reached.update(*(facts[fact] for fact in news))
    return [fact for fact in facts if fact in found]
