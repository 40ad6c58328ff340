"""Builds the normal form of one operation on operands that are normal already."""

from collections.abc import Mapping, Sequence

from ptxrw.terms.bounds import Bounds, Ranges
from ptxrw.terms.floats.cores import HardwareNan
from ptxrw.terms.free import UninterpretedFunction
from ptxrw.terms.normal.chains import Chains
from ptxrw.terms.normal.comparisons import Comparisons
from ptxrw.terms.normal.logic import Logic
from ptxrw.terms.normal.rules import Nesting, RuleSet
from ptxrw.terms.normal.selects import Selects
from ptxrw.terms.normal.slices import Slices, significant_width
from ptxrw.terms.normal.sums import Sums
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Primitive, Term, apply, binary, constant

_UNSIGNED = {Operator.SIGNED_DIVIDE: Operator.DIVIDE, Operator.SIGNED_REMAINDER: Operator.REMAINDER}


class Builder(RuleSet):
    """Joins the families of rules. In its results, the bits that are known show as constants in a concat."""

    slices: Slices
    sums: Sums
    comparisons: Comparisons

    def __init__(self, known: Mapping[Term, Bounds]) -> None:
        self.ranges = Ranges(known)
        self.aliases: dict[Term, Term] = {}
        self.nesting = Nesting()
        self.slices = Slices(self)
        self.sums = Sums(self)
        self.logic = Logic(self)
        self.selects = Selects(self)
        self.comparisons = Comparisons(self)
        self._function_chains: dict[Primitive, Chains] = {}

    def rebuilt(self, term: Term, operands: Sequence[Term]) -> Term:
        return self.tightened(self._by_rule(term, operands))

    def tightened(self, term: Term) -> Term:
        term = self.aliases.get(term, term)
        if term.operator is Operator.CONSTANT:
            return term
        bounds = self.ranges(term)
        if bounds.low == bounds.high:
            return constant(bounds.low, term.width)
        needed = bounds.high.bit_length()
        if needed >= significant_width(term) or self.sums.is_long(term) or self.nesting.exhausted:
            return term
        with self.nesting:
            narrow = self.slices.slice(term, 0, needed)
        self.ranges.restrict(narrow, Bounds.of(bounds.low, bounds.high, needed))
        return narrow.resized(term.width)

    def _by_rule(self, term: Term, operands: Sequence[Term]) -> Term:
        match operator := term.operator:
            case Operator.CONSTANT | Operator.SYMBOL | Operator.UNDEFINED:
                return term
            case Operator.APPLY:
                return self._applied(term.attribute, term.width, operands)
            case Operator.EXTRACT:
                return self.slices.slice(operands[0], term.attribute, term.width)
            case Operator.CONCAT:
                return self.slices.concat(operands)
            case Operator.SIGN_EXTEND:
                return self.slices.sign_extended(operands[0], term.width)
            case Operator.SELECT:
                return self.selects.select(*operands)
            case Operator.NOT:
                return self.logic.inverted(operands[0])
        return self._binary(operator, *operands)

    def _binary(self, operator: Operator, a: Term, b: Term) -> Term:
        match operator:
            case Operator.AND | Operator.OR | Operator.XOR:
                return self.logic.bitwise(operator, a, b)
            case Operator.ADD | Operator.SUBTRACT:
                return self.sums.total([(a, 1), (b, 1 if operator is Operator.ADD else -1)], a.width)
            case Operator.MULTIPLY:
                return self.sums.product(a, b)
            case Operator.EQUAL:
                return self.comparisons.equal(a, b)
            case Operator.LESS | Operator.SIGNED_LESS:
                return self.comparisons.less(a, b, signed=operator is Operator.SIGNED_LESS)
            case Operator.SHIFT_LEFT | Operator.SHIFT_RIGHT | Operator.SIGNED_SHIFT_RIGHT:
                return _shift(self, operator, a, b)
        return _quotient_or_remainder(self, operator, a, b)

    def _applied(self, function: Primitive, width: int, operands: Sequence[Term]) -> Term:
        if isinstance(function, HardwareNan):
            return operands[0]
        if all(operand.operator is Operator.CONSTANT for operand in operands):
            return _folded(apply(function, width, *operands))
        if not function.semilattice:
            return apply(function, width, *operands)
        if function not in self._function_chains:
            self._function_chains[function] = Chains(lambda a, b: apply(function, width, a, b))
        chains = self._function_chains[function]
        chain = chains.merged(*operands)
        return chain if chain is not None and chain in chains else apply(function, width, *operands)


def _folded(term: Term) -> Term:
    """Evaluates an application to constants, if the function is known to the bit."""
    if (
        term.operator is not Operator.APPLY
        or isinstance(term.attribute, UninterpretedFunction)
        or not term.attribute.exact
    ):
        return term
    from ptxrw.terms.evaluation import lanes_of

    result = term.attribute.on_lanes([lanes_of([operand.attribute], operand.width) for operand in term.operands])
    return constant(int(result[0]), term.width)


def _shift(builder: Builder, operator: Operator, term: Term, amount: Term) -> Term:
    width, slices = term.width, builder.slices
    if operator is Operator.SIGNED_SHIFT_RIGHT and builder.ranges(term).signed.low >= 0:
        operator = Operator.SHIFT_RIGHT
    if amount.value is None:
        return binary(operator, term, amount)
    if operator is Operator.SIGNED_SHIFT_RIGHT:
        dropped = min(amount.value, width - 1)
        return slices.sign_extended(slices.slice(term, dropped, width - dropped), width)
    dropped = min(amount.value, width)
    if operator is Operator.SHIFT_LEFT:
        return slices.concat([constant(0, dropped), slices.slice(term, 0, width - dropped)])
    return slices.slice(term, dropped, width - dropped).resized(width)


def _quotient_or_remainder(builder: Builder, operator: Operator, a: Term, b: Term) -> Term:
    dividend, divisor = builder.ranges(a), builder.ranges(b)
    if operator in _UNSIGNED and (dividend.signed.low < 0 or divisor.signed.low < 0):
        return binary(operator, a, b)
    operator = _UNSIGNED.get(operator, operator)
    width, slices = a.width, builder.slices
    if dividend.unsigned.high < divisor.unsigned.low:
        return a if operator is Operator.REMAINDER else constant(0, width)
    if b.value is not None and b.value.bit_count() == 1:
        exponent = b.value.bit_length() - 1
        low, kept = (0, exponent) if operator is Operator.REMAINDER else (exponent, width - exponent)
        return slices.slice(a, low, kept).resized(width)
    if operator is Operator.DIVIDE and divisor.admits(0):
        return binary(operator, a, b)
    needed = max(dividend.unsigned.high, divisor.unsigned.high, 1).bit_length()
    return binary(operator, slices.slice(a, 0, needed), slices.slice(b, 0, needed)).resized(width)
