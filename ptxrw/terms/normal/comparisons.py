"""Normal forms of comparisons."""

from ptxrw.terms.normal.rules import RuleSet
from ptxrw.terms.normal.slices import aligned_parts, significant_width
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import FALSE, TRUE, Term, constant


def _unextended(a: Term, b: Term) -> tuple[Term, Term] | None:
    """Both terms at a smaller width, if each is the sign extension of its part."""
    widths = [side.operands[0].width for side in (a, b) if side.operator is Operator.SIGN_EXTEND]
    if not widths:
        return None
    narrow_a, narrow_b = (_narrowest(side).resized(max(widths), signed=True) for side in (a, b))
    restored = narrow_a.resized(a.width, signed=True), narrow_b.resized(b.width, signed=True)
    return (narrow_a, narrow_b) if restored == (a, b) else None


def _narrowest(term: Term) -> Term:
    return term.operands[0] if term.operator is Operator.SIGN_EXTEND else term


class Comparisons:
    def __init__(self, rules: RuleSet) -> None:
        self._rules = rules

    def equal(self, a: Term, b: Term) -> Term:
        if a is not b and not self._rules.nesting.exhausted:
            with self._rules.nesting:
                a, b = self._rules.sums.balanced(a, b)
        return self._rules.logic.all_of(self._equal_parts(*pair) for pair in aligned_parts(a, b))

    def _equal_parts(self, a: Term, b: Term) -> Term:
        rules = self._rules
        if not rules.ranges(a).meets(rules.ranges(b)):
            return FALSE
        if a.width == 1:
            return ~rules.logic.bitwise(Operator.XOR, a, b)
        if a is b or rules.nesting.exhausted:
            return a.equals(b)
        with rules.nesting:
            if (narrow := _unextended(a, b)) is not None:
                return self.equal(*narrow)
            for side, other in ((a, b), (b, a)):
                if other.value is not None and (simpler := self._equal_to_constant(side, other)) is not None:
                    return simpler
        return rules.tightened(a.equals(b))

    def _equal_to_constant(self, term: Term, value: Term) -> Term | None:
        match term.operator, term.operands:
            case Operator.SELECT, (condition, if_true, if_false) if (if_true.value, if_false.value) != (None, None):
                return self._rules.selects.select(condition, self.equal(if_true, value), self.equal(if_false, value))
            case Operator.XOR, (first, second) if second.value is not None:
                return self.equal(first, second ^ value)
            case Operator.XOR, (first, second) if value.value == 0:
                return self.equal(first, second)
            case Operator.OR, (first, second) if value.value == 0:
                return self._rules.logic.both(self.equal(first, value), self.equal(second, value))
        return None

    def less(self, a: Term, b: Term, *, signed: bool) -> Term:
        rules = self._rules
        left, right = rules.ranges(a).read(signed=signed), rules.ranges(b).read(signed=signed)
        if left.high < right.low or left.low >= right.high or a is b:
            return TRUE if left.high < right.low else FALSE
        if a.value is not None:
            return ~self.less(b, a + 1, signed=signed)
        if signed and left.low >= 0 and right.low >= 0:
            return self.less(a, b, signed=False)
        if (narrow := _unextended(a, b)) is not None:
            return self.less(*narrow, signed=signed)
        if signed:
            return rules.slices.slice(a, a.width - 1, 1) if b.value == 0 else a.less(b, signed=True)
        if b.value == 1:
            return self.equal(a, constant(0, a.width))
        needed = max(significant_width(a), significant_width(b))
        return a.bits(0, needed).less(b.bits(0, needed))
