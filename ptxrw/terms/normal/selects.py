"""Normal forms of `select`, and of the minima and maxima that are written with it."""

from functools import partial
from itertools import product

from ptxrw.terms.normal.chains import Chains
from ptxrw.terms.normal.rules import RuleSet
from ptxrw.terms.normal.slices import aligned_parts
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term, concat, select


def _extreme(signed: bool, least: bool, a: Term, b: Term) -> Term:
    less = a.less(b, signed=signed)
    return select(less, a, b) if least else select(less, b, a)


class Selects:
    def __init__(self, rules: RuleSet) -> None:
        self._rules = rules
        self._extremes = {
            (signed, least): Chains(partial(_extreme, signed, least))
            for signed, least in product((False, True), repeat=2)
        }

    def is_extreme(self, term: Term) -> bool:
        return any(term in chains for chains in self._extremes.values())

    def select(self, condition: Term, if_true: Term, if_false: Term) -> Term:
        if condition.operator is Operator.NOT:
            condition, if_true, if_false = ~condition, if_false, if_true
        if condition.value is not None or if_true is if_false or self._rules.nesting.exhausted:
            return select(condition, if_true, if_false)
        logic = self._rules.logic
        with self._rules.nesting:
            if if_true.width == 1:
                return logic.either(logic.both(condition, if_true), logic.both(~condition, if_false))
            for rule in (self._same_either_way, self._hoisted, self._as_extreme, self._flattened, self._factored):
                if (simpler := rule(condition, if_true, if_false)) is not None:
                    return simpler
        return select(condition, if_true, if_false)

    def _same_either_way(self, condition: Term, if_true: Term, if_false: Term) -> Term | None:
        compares_arms = condition.operator is Operator.EQUAL and set(condition.operands) == {if_true, if_false}
        return if_false if compares_arms else None

    def _hoisted(self, condition: Term, if_true: Term, if_false: Term) -> Term | None:
        """Takes out the lowest and highest parts that the arms share."""
        pairs = aligned_parts(if_true, if_false)
        differing = [index for index, (first, second) in enumerate(pairs) if first is not second]
        start, end = differing[0], differing[-1] + 1
        if end - start == len(pairs):
            return None
        true_parts, false_parts = zip(*pairs, strict=True)
        middle = self.select(condition, concat(true_parts[start:end]), concat(false_parts[start:end]))
        return self._rules.slices.concat([*true_parts[:start], middle, *true_parts[end:]])

    def _as_extreme(self, condition: Term, if_true: Term, if_false: Term) -> Term | None:
        if condition.operator not in (Operator.LESS, Operator.SIGNED_LESS):
            return None
        signed = condition.operator is Operator.SIGNED_LESS
        less = partial(self._rules.comparisons.less, signed=signed)
        below, above = less(if_true, if_false), less(if_false, if_true)
        for least, conditions in ((True, (below, ~above)), (False, (above, ~below))):
            if condition in conditions:
                return self._extremes[signed, least].merged(if_true, if_false)
        return None

    def _flattened(self, condition: Term, if_true: Term, if_false: Term) -> Term | None:
        """Makes one choice of two that have an arm in common, or whose conditions decide each other."""
        both = self._rules.logic.both
        for outer, nested, other in ((condition, if_true, if_false), (~condition, if_false, if_true)):
            if nested.operator is not Operator.SELECT or self.is_extreme(nested):
                continue
            inner, first, second = nested.operands
            for taken, arm, other_arm in ((inner, first, second), (~inner, second, first)):
                together = both(outer, taken)
                if together.value == 0:
                    return self.select(outer, other_arm, other)
                if other_arm is other:
                    return self.select(together, arm, other)
        return None

    def _factored(self, condition: Term, if_true: Term, if_false: Term) -> Term | None:
        """Turns a guarded addition into the addition of a guarded value."""
        sums = self._rules.sums
        shared = sums.shared_addends(if_true, if_false)
        if shared is None:
            return None
        common, true_rest, false_rest = shared
        rest = self._rules.tightened(self.select(condition, true_rest, false_rest))
        return sums.total([(common, 1), (rest, 1)], if_true.width)
