"""Normal forms of bitwise operators. Masks become slices, and a one-bit `or` becomes a negated `and`."""

from collections.abc import Iterable
from functools import partial, reduce
from itertools import pairwise

from ptxrw.terms.normal.chains import Chains
from ptxrw.terms.normal.rules import RuleSet
from ptxrw.terms.normal.slices import seams
from ptxrw.terms.operators import Operator, mask
from ptxrw.terms.term import TRUE, Term, binary, constant

_MOST_MASK_SEAMS = 16
_MOST_LITERALS_COMPARED = 12


def conjuncts(condition: Term) -> list[Term]:
    """The conditions that must all hold, each once."""
    found, seen, pending = [], {TRUE}, [condition]
    while pending:
        term = pending.pop()
        if term in seen:
            continue
        seen.add(term)
        if term.operator is Operator.AND:
            pending += reversed(term.operands)
        elif term.operator is Operator.NOT and term.operands[0].operator is Operator.OR:
            pending += [~operand for operand in reversed(term.operands[0].operands)]
        else:
            found.append(term)
    return found


def _positive(term: Term) -> Term:
    return term.operands[0] if term.operator is Operator.NOT else term


def _mask_seams(term: Term) -> set[int]:
    if term.value is None:
        return set()
    changes = (term.value ^ term.value << 1) & mask(term.width)
    return set() if changes.bit_count() > _MOST_MASK_SEAMS else {bit for bit in range(term.width) if changes >> bit & 1}


def _without_constant(operator: Operator, term: Term, neutral: int) -> tuple[Term | None, int]:
    """The chain, and the constant that is kept outside it."""
    if term.value is not None:
        return None, term.value
    if operator is Operator.XOR and term.operator is Operator.NOT:
        return term.operands[0], mask(term.width)
    if term.operator is operator and term.operands[1].value is not None:
        return term.operands[0], term.operands[1].value
    return term, neutral


class Logic:
    def __init__(self, rules: RuleSet) -> None:
        self._rules = rules
        self._chains = {
            operator: Chains(partial(binary, operator), partial(_collided, operator), _key)
            for operator in (Operator.AND, Operator.OR, Operator.XOR)
        }

    def inverted(self, term: Term) -> Term:
        if term.operator is Operator.CONCAT:
            return self._rules.slices.concat(map(self.inverted, term.operands))
        if self._rules.sums.is_sum(term) and not self._rules.nesting.exhausted:
            with self._rules.nesting:
                return self._rules.sums.total([(term, -1)], term.width, -1)
        if term.operator is Operator.XOR and term.operands[1].value is not None:
            return term.operands[0] ^ ~term.operands[1]
        return ~term

    def all_of(self, conditions: Iterable[Term]) -> Term:
        return reduce(self.both, conditions, TRUE)

    def both(self, a: Term, b: Term) -> Term:
        conjunction = self._chained(Operator.AND, a, b)
        chains = self._chains[Operator.AND]
        if not 1 < chains.size(conjunction) <= _MOST_LITERALS_COMPARED or self._rules.nesting.exhausted:
            return conjunction
        with self._rules.nesting:
            simpler = self._resolved(chains.leaves(conjunction))
            return conjunction if simpler is None else self.all_of(simpler)

    def either(self, a: Term, b: Term) -> Term:
        return ~self.both(~a, ~b)

    def bitwise(self, operator: Operator, a: Term, b: Term) -> Term:
        if a.width == 1 and operator is not Operator.XOR:
            return self.both(a, b) if operator is Operator.AND else self.either(a, b)
        cuts = seams(a) | seams(b)
        if operator is not Operator.XOR:
            cuts |= _mask_seams(a) | _mask_seams(b)
        if len(cuts) == 2 or self._rules.nesting.exhausted:
            return self._chained(operator, a, b)
        slices = self._rules.slices
        with self._rules.nesting:
            return slices.concat(
                self.bitwise(operator, slices.slice(a, low, end - low), slices.slice(b, low, end - low))
                for low, end in pairwise(sorted(cuts))
            )

    def _chained(self, operator: Operator, a: Term, b: Term) -> Term:
        neutral = mask(a.width) if operator is Operator.AND else 0
        (first, first_constant), (second, second_constant) = (
            _without_constant(operator, side, neutral) for side in (a, b)
        )
        outside = binary(operator, constant(first_constant, a.width), second_constant)
        chain = self._chains[operator].merged(first, second)
        if chain is None:
            return outside
        if operator is Operator.XOR and outside.value == mask(a.width):
            return self.inverted(chain)
        return binary(operator, chain, outside)

    def _resolved(self, literals: list[Term]) -> list[Term] | None:
        """A simpler list with the same conjunction, if one of its negated conjunctions overlaps the rest."""
        chains, present = self._chains[Operator.AND], set(literals)
        clauses = {literal: chains.leaves(~literal) for literal in literals if ~literal in chains}
        for clause, members in clauses.items():
            others = [literal for literal in literals if literal is not clause]
            if any(~member in present for member in members):
                return others
            if any(member in present for member in members):
                return [*others, ~self.all_of(member for member in members if member not in present)]
            for other, other_members in clauses.items():
                only_here = [member for member in members if member not in other_members]
                if other is not clause and not only_here:
                    return [literal for literal in literals if literal is not other]
                if len(only_here) == 1 and set(other_members) - set(members) == {~only_here[0]}:
                    shorter = ~self.all_of(member for member in members if member is not only_here[0])
                    return [*(literal for literal in others if literal is not other), shorter]
        return None


def _key(leaf: Term) -> int:
    return _positive(leaf).serial


def _collided(operator: Operator, leaf: Term, other: Term) -> Term | None:
    if leaf is other:
        return None if operator is Operator.XOR else leaf
    return constant(0 if operator is Operator.AND else -1, leaf.width)
