"""The pass that normalises whole terms, and what it derives from the facts that it is given."""

from collections.abc import Iterable, Mapping, Sequence

from ptxrw.budget import UNLIMITED, Budget
from ptxrw.terms.bounds import Bounds, Ranges, unbounded
from ptxrw.terms.free import is_unknown
from ptxrw.terms.normal.builder import Builder
from ptxrw.terms.normal.logic import conjuncts
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term, concat, constant
from ptxrw.terms.walk import subterms

# What follows from one fact may change the normal form of another, from which more follows.
_ROUNDS = 3

_WORK_PER_TERM = 50
_WORK_PER_LITERAL = 100


def _is_part_of_an_unknown(term: Term) -> bool:
    return is_unknown(term.operands[0] if term.operator is Operator.EXTRACT else term)


class _DerivedFacts:
    """The ranges and the equalities that follow from some literals."""

    def __init__(self) -> None:
        self.literals: dict[Term, None] = {}
        self.bounds: dict[Term, Bounds] = {}
        self.aliases: dict[Term, Term] = {}

    def add(self, literals: Iterable[Term]) -> None:
        for literal in literals:
            self.literals[literal] = None
            self._restrict(literal, 1, 1)
            if literal.operator is Operator.EQUAL:
                self._equate(*literal.operands)
        for _ in range(_ROUNDS):
            ranges = Ranges(self.bounds)
            for literal in self.literals:
                self._bound_sides(literal, ranges)

    def _equate(self, a: Term, b: Term) -> None:
        if b.value is not None:
            self._restrict(a, b.value, b.value)
            return
        candidates = [(side, other) for side, other in ((b, a), (a, b)) if _is_part_of_an_unknown(side)]
        for side, other in [*candidates, (b, a)]:
            plain = side.operator not in (Operator.CONCAT, Operator.ADD)
            if plain and side not in self.aliases and side not in subterms([other]):
                self.aliases[side] = other
                return

    def _bound_sides(self, literal: Term, ranges: Ranges) -> None:
        holds = literal.operator is not Operator.NOT
        comparison = literal if holds else ~literal
        if comparison.operator in (Operator.LESS, Operator.SIGNED_LESS):
            signed = comparison.operator is Operator.SIGNED_LESS
            small, large = comparison.operands if holds else reversed(comparison.operands)
            lower, upper = ranges(small).read(signed=signed), ranges(large).read(signed=signed)
            self._restrict(small, lower.low, upper.high - holds)
            self._restrict(large, lower.low + holds, upper.high)
        elif (
            comparison.operator is Operator.EQUAL and not holds and (value := comparison.operands[1].value) is not None
        ):
            self._restrict(comparison.operands[0], value + 1, value - 1 + (1 << comparison.operands[0].width))

    def _restrict(self, term: Term, low: int, high: int) -> None:
        if low > high or term.value is not None:
            return
        self.bounds[term] = self.bounds.get(term, unbounded(term.width)).within(Bounds.of(low, high, term.width))
        match term.operator, term.operands:
            case Operator.NOT, (inner,):
                self._restrict(inner, ~high, ~low)
            case Operator.ADD, (inner, offset) if offset.value is not None:
                self._restrict(inner, low - offset.value, high - offset.value)
            case Operator.CONCAT, (inner, top) if top.value == 0 and low >= 0 and high >> term.width == 0:
                self._restrict(inner, low, min(high, (1 << inner.width) - 1))
            case Operator.EXTRACT, (whole,):
                self._restrict_slice(term, whole, low, high)

    def _restrict_slice(self, piece: Term, whole: Term, low: int, high: int) -> None:
        start, end = piece.attribute, piece.attribute + piece.width
        if end == whole.width:
            self._restrict(whole, low << start, (high + 1 << start) - 1)
        elif low == high:
            known = self.aliases.get(whole, whole)
            fixed = constant(low, piece.width)
            self.aliases[whole] = concat([known.bits(0, start), fixed, known.bits(end, whole.width - end)])


class Normaliser:
    """Maps a term to a normal form that equals it wherever the facts hold. Forms of two normalisers may differ."""

    def __init__(self, facts: Sequence[Term] = (), budget: Budget = UNLIMITED) -> None:
        self._budget = budget
        self._derived = _DerivedFacts()
        self._restart()
        for _ in range(_ROUNDS):
            literals = [literal for fact in facts for literal in conjuncts(self(fact))]
            added = [literal for literal in literals if literal not in self._derived.literals]
            if not added:
                break
            self._derived.add(added)
            budget.charge(_WORK_PER_LITERAL * len(self._derived.literals))
            self._restart()

    def __call__(self, root: Term) -> Term:
        forms, rebuilt, check = self._forms, self._builder.rebuilt, self._budget.check
        for term in subterms([root], known=forms):
            check(None, _WORK_PER_TERM)
            forms[term] = rebuilt(term, [forms[operand] for operand in term.operands])
        return forms[root]

    def rebuilt(self, term: Term, operands: Sequence[Term]) -> Term:
        """The normal form of the term's operation on other operands, which are normal."""
        return self._builder.rebuilt(term, operands)

    def resized(self, form: Term, width: int) -> Term:
        return self._builder.slices.slice(form, 0, min(width, form.width)).resized(width)

    def equation(self, form: Term, other_form: Term) -> Term:
        return self._builder.comparisons.equal(form, other_form)

    def bounds(self, term: Term) -> Bounds:
        return self._builder.ranges(self(term))

    def bounds_as_written(self, term: Term) -> Bounds:
        """Returns the bounds of a subterm of a normal form, without normalising it."""
        return self._builder.ranges(term)

    @property
    def literals(self) -> list[Term]:
        """Conditions whose conjunction is that of the facts. FALSE is among them if they plainly contradict."""
        return list(self._derived.literals)

    @property
    def known_bounds(self) -> Mapping[Term, Bounds]:
        return self._derived.bounds

    def _restart(self) -> None:
        self._builder = Builder(self._derived.bounds)
        self._forms: dict[Term, Term] = {}
        # Twice, so that each replacement has the others applied to it.
        for _ in range(2):
            for term, replacement in self._derived.aliases.items():
                self._builder.aliases[term] = self(replacement)
            self._forms = {}
