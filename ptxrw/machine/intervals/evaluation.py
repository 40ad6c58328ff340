"""Evaluates an instruction's terms on intervals."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from ptxrw.machine.intervals.arithmetic import Range, as_operand, calculated, is_singular
from ptxrw.machine.intervals.values import Enclosure
from ptxrw.machine.lanes import Flags
from ptxrw.terms.evaluation import Computation, Formula, Lanes, computation, lanes_of
from ptxrw.terms.floats import bits
from ptxrw.terms.floats.conversion import narrow, round_to_tf32, widen_minifloat
from ptxrw.terms.floats.cores import Approximation, Arithmetic, Conversion, Extreme
from ptxrw.terms.floats.formats import F32, F64, Format, Integers, Rounding
from ptxrw.terms.floats.lanes import decode
from ptxrw.terms.floats.operations import operation_of
from ptxrw.terms.operators import COMPARISONS, WIRING, Operator, mask, trailing_zeros
from ptxrw.terms.term import Term
from ptxrw.terms.walk import is_input

Rule: TypeAlias = Callable[..., Enclosure]
"""Gives the interval of a term from those of its operands."""

_SHIFTS = (Operator.SHIFT_LEFT, Operator.SHIFT_RIGHT, Operator.SIGNED_SHIFT_RIGHT)
_KEEPING_ORDER = (Operator.ADD, Operator.SUBTRACT, Operator.OR, Operator.XOR)
_FLOAT_WIDTHS = (16, 32, 64)
_SIGNS = np.uint64(0x8000_8000_8000_8000)  # where a float of those widths may have its sign
_ROUNDED_AWAY = range(8, 21)  # how many of the low bits of an f32 a mask clears to make a narrower float
_USUAL_EXPONENTS = range(F32.bias - 40, F32.bias + 40)  # few integers look like such a float


class IntervalFormula:
    """Terms prepared for evaluating many times. Integers that are known take the quick way of a plain run."""

    def __init__(self, roots: Sequence[Term]) -> None:
        self._roots = roots
        self._plain = Formula(roots)
        rules: dict[Term, tuple[Rule, Sequence[Term]]] = {}
        leaves, pending = dict.fromkeys(self._plain.inputs), list(roots)
        while pending:
            if is_input(term := pending.pop()):
                leaves[term] = None
            elif term not in rules:
                rules[term] = _rule_of(term)
                pending += rules[term][1]
        self.inputs = tuple(leaves)
        self._steps = sorted(rules.items(), key=lambda step: step[0].serial)
        self._rounds = self._plain.primitive_count or any(operation_of(term) or _cleared_bits(term) for term in rules)
        self.step_count = len(self._steps)

    @np.errstate(all="ignore")
    def __call__(self, inputs: Sequence[Enclosure]) -> list[Enclosure]:
        if not self._rounds and all(each.is_point for each in inputs):
            return list(map(Enclosure.point, self._plain(each.one for each in inputs[: len(self._plain.inputs)])))
        values = dict(zip(self.inputs, inputs, strict=True))
        for term, (rule, operands) in self._steps:
            values[term] = rule(*map(values.__getitem__, operands))
        return [values[root] for root in self._roots]


def _rule_of(term: Term) -> tuple[Rule, Sequence[Term]]:
    if (operation := operation_of(term)) is not None and operation.builder in _SPELLED_OUT:
        formats = [each for each in operation.arguments if isinstance(each, Format)]
        operands = [each for each in operation.arguments if isinstance(each, Term)]
        return partial(_SPELLED_OUT[operation.builder], *formats), operands
    compute = computation(term)
    if term.operator is Operator.CONSTANT:
        return partial(Enclosure.point, compute()), ()
    if cleared := _cleared_bits(term):
        if term.operator is Operator.AND:
            return partial(_truncated, cleared, 0), term.operands[:1]
        return partial(_truncated, cleared, cleared), term.operands[0].operands
    if (value := _given_a_sign(term)) is not None:
        return partial(_resigned, term, compute), (value, *term.operands)
    if term.operator is Operator.APPLY:
        return partial(_applied, term, compute), term.operands
    if term.operator in COMPARISONS:
        return partial(_compared, term, compute), term.operands
    return _selected if term.operator is Operator.SELECT else partial(_on_bits, term, compute), term.operands


def _where(flags: Flags, width: int) -> Lanes:
    """Returns the mask of a value that is wholly unknown in those lanes."""
    return np.where(flags, lanes_of([mask(width)], width), lanes_of([0], width))


def _at_ends(compute: Computation, operands: Sequence[Enclosure]) -> tuple[Lanes, Lanes]:
    return compute(*(each.one for each in operands)), compute(*(each.other for each in operands))


def _any(flags: Sequence[Flags]) -> Flags:
    return reduce(np.logical_or, flags)


def _on_bits(term: Term, compute: Computation, *operands: Enclosure) -> Enclosure:
    one, other = _at_ends(compute, operands)
    a, b = operands[0], operands[-1]
    if term.operator is Operator.NOT:
        unknown = a.unknown
    elif term.operator in WIRING:
        unknown = compute(*(each.unknown for each in operands))
    elif term.operator is Operator.AND:
        unknown = a.unknown & (b.one | b.other | b.unknown) | b.unknown & (a.one | a.other)
    elif term.operator in _SHIFTS:
        unknown = compute(a.unknown, b.one) | _where(b.is_uncertain, term.width)
    elif term.operator in _KEEPING_ORDER:
        overlap = (a.one | a.other) & (b.one | b.other) != 0
        unknown = a.unknown | b.unknown
        if term.operator in (Operator.ADD, Operator.SUBTRACT):
            unknown = _where(unknown != 0, term.width)
        unknown = unknown | _where((a.one != a.other) & (b.one != b.other) & overlap, term.width)
    else:
        unknown = _where(a.is_uncertain | b.is_uncertain, term.width)
    if term.operator in (Operator.AND, Operator.OR) and term.width in _FLOAT_WIDTHS:
        # An interval around zero whose sign is fixed would no longer contain zero.
        fixed = ((a.one ^ a.other) | (b.one ^ b.other)) & ~(one ^ other) & _SIGNS
        unknown = unknown | _where(fixed >> 1 & _kept_bits(term.operator, a, b) != 0, term.width)
    return Enclosure(one, other, unknown | one ^ other if term.width == 1 else unknown)


def _kept_bits(operator: Operator, a: Enclosure, b: Enclosure) -> Lanes:
    """Returns the bits that the known operand of `and` or `or` lets through."""
    known = np.where(b.one == b.other, b.one, a.one)
    return known if operator is Operator.AND else ~known


def _given_a_sign(term: Term) -> Term | None:
    """Returns the float whose magnitude the term joins with another sign, if it does that."""
    if term.operator is not Operator.CONCAT or term.operands[0].operator is not Operator.EXTRACT:
        return None
    (value,) = term.operands[0].operands
    return value if value.width in _FLOAT_WIDTHS and term.operands[0] is value.bits(0, value.width - 1) else None


def _resigned(term: Term, compute: Computation, value: Enclosure, *parts: Enclosure) -> Enclosure:
    one, other, unknown = _on_bits(term, compute, *parts)
    has_both_signs = (value.one ^ value.other) >> term.operands[0].width != 0
    return Enclosure(one, other, unknown | _where(has_both_signs, term.width))


def _selected(condition: Enclosure, a: Enclosure, b: Enclosure) -> Enclosure:
    one, other, unknown = (np.where(condition.one, *pair) for pair in zip(a, b, strict=True))
    if condition.is_point:
        return Enclosure(one, other, unknown)
    differing = a.unknown | b.unknown | a.one ^ b.one | a.other ^ b.other
    return Enclosure(one, other, np.where(condition.is_uncertain, differing, unknown))


def _compared(term: Term, compute: Computation, a: Enclosure, b: Enclosure) -> Enclosure:
    """Compares integers. Ends of opposite signs have no order as bits."""
    width, holds = term.operands[0].width, compute(a.one, b.one)
    orders = [(x > y).astype(np.int8) - (x < y) for x in (a.one, a.other) for y in (b.one, b.other)]
    is_open = _any([a.unknown != 0, b.unknown != 0, *(each != orders[0] for each in orders[1:])])
    if width in _FLOAT_WIDTHS:
        is_open = is_open | (((a.one ^ a.other) | (b.one ^ b.other)) >> width - 1 != 0)
    return Enclosure(holds, holds, _where(is_open, 1))


def _cleared_bits(term: Term) -> int:
    """Returns how many low bits of a word the term drops, if that may be how it narrows an f32."""
    if term.width != F32.width or len(term.operands) != 2 or (constant := term.operands[1].value) is None:
        return 0
    if term.operator is Operator.CONCAT and term.operands[0].operator is Operator.EXTRACT:
        (word,), half = term.operands[0].operands, F32.width // 2
        return half if word.width == F32.width and term is word >> half else 0
    if term.operator is not Operator.AND:
        return 0
    count = trailing_zeros(constant, F32.width)
    return count if count in _ROUNDED_AWAY and constant | mask(count) == mask(F32.width) else 0


def _truncated(count: int, shift: int, word: Enclosure) -> Enclosure:
    """Moves the ends of a float apart before its low bits go, by enough to undo an increment that rounds it too."""
    exponent = word.one >> F32.fraction_bits & mask(F32.exponent_bits)
    is_float = (exponent >= _USUAL_EXPONENTS.start) & (exponent < _USUAL_EXPONENTS.stop)
    low, high = np.minimum(word.one, word.other), np.maximum(word.one, word.other)
    step = (is_float & ((low | high) & mask(count) != 0)).astype(np.uint64) << count
    inner = np.where((low ^ high) & F32.sign_bit, low + step, low - step)  # ends of opposite signs both grow
    ends = np.where(step, inner, word.one), np.where(step, high + step, word.other)
    return Enclosure(*(each >> count << count - shift for each in (*ends, word.unknown)))


def _applied(term: Term, compute: Computation, *operands: Enclosure) -> Enclosure:
    match core := term.attribute:
        case Arithmetic("round") | Conversion(_, Integers()):
            return _stepped(term, compute, operands)
        case Arithmetic("fma", form, Rounding.DOWN) if _is_integer_bias(operands[-1], form):
            return _stepped(term, compute, operands)
        case Arithmetic(operation, form) | Approximation(operation, form):
            ranges = [as_operand(each, form) for each in operands]
            result = calculated(operation, form, ranges).rounded_outwards(form)
            if not result.unknown.any():
                return result
            return _or_non_number(result, compute, form, operands, is_singular(operation, ranges))
        case Extreme(operation, form):
            choose = np.minimum if operation == "min" else np.maximum
            return Range(*map(choose, *(Range.of(each, form) for each in operands))).rounded_outwards(form)
        case Conversion(Format() as source, Format() as target):
            return _or_non_number(_converted(source, target, *operands), compute, source, operands, np.zeros(1, bool))
        case Conversion(source, Format() as target):
            as_double = Conversion(source, F64, Rounding.NEAREST_EVEN)
            numbers = Range.around(*(decode(as_double.on_lanes([end]), F64) for end in operands[0][:2]))
            is_inexact = np.maximum(-numbers.low, numbers.high) >= 1 << F64.fraction_bits
            ends = (np.where(is_inexact, *pair) for pair in zip(numbers.padded(), numbers, strict=True))
            result = Range(*ends).rounded_outwards(target)
            return result._replace(unknown=_where(operands[0].unknown != 0, term.width))
    is_open = _any([each.is_uncertain for each in operands]) | (not core.exact)
    return Enclosure(*_at_ends(compute, operands), _where(is_open, term.width))


def _or_non_number(
    result: Enclosure, compute: Computation, form: Format, operands: Sequence[Enclosure], singular: Flags
) -> Enclosure:
    """Keeps the NaN or infinity of a singularity, and a NaN that passes through, since no rounding has made these."""
    has_nan = _any([np.isnan(decode(each.one, form)) for each in operands])
    is_kept = (result.unknown != 0) & (singular | has_nan) & ~_any([each.unknown != 0 for each in operands])
    plain = Enclosure.point(compute(*(each.one for each in operands)))
    return Enclosure(*(np.where(is_kept, *pair) for pair in zip(plain, result, strict=True)))


def _is_integer_bias(addend: Enclosure, form: Format) -> bool:
    """Says whether a sum with this has no fraction. `expf` rounds such a sum down to split its argument."""
    return addend.is_point and bool((addend.one >> form.fraction_bits == form.bias + form.fraction_bits).all())


def _stepped(term: Term, compute: Computation, operands: Sequence[Enclosure]) -> Enclosure:
    """Applies a rounding that is meant as one. It is known where all that the operands may be gives the same."""
    first, *others = operands
    results = [compute(end, *(each[side] for each in others)) for end in (first.one, first.other) for side in range(2)]
    is_open = _any([*(each.unknown != 0 for each in operands), *(each != results[0] for each in results[1:])])
    return Enclosure(results[0], results[0], _where(is_open, term.width))


def _converted(source: Format, target: Format, value: Enclosure, *_: Enclosure) -> Enclosure:
    return Range.of(value, source).rounded_outwards(target)


def _clamped(low: float, high: float, form: Format, value: Enclosure) -> Enclosure:
    return Range(*(np.clip(end, low, high) for end in Range.of(value, form))).rounded_outwards(form)


def _absolute(form: Format, value: Enclosure) -> Enclosure:
    low, high = Range.of(value, form)
    return Range(np.maximum(np.maximum(low, -high), 0), np.maximum(-low, high)).rounded_outwards(form)


def _with_sign_of(form: Format, signed: Enclosure, value: Enclosure) -> Enclosure:
    sign, size = Range.of(signed, form), Range.of(_absolute(form, value), form)
    low, high = np.where(sign.low > 0, size.low, -size.high), np.where(sign.high < 0, -size.low, size.high)
    return Range(low, high).rounded_outwards(form)


def _decided(holds: Flags, fails: Flags) -> Enclosure:
    return Enclosure.point(holds.astype(np.uint64))._replace(unknown=_where(~(holds | fails), 1))


def _less(form: Format, first: Enclosure, second: Enclosure) -> Enclosure:
    a, b = Range.of(first, form), Range.of(second, form)
    return _decided(a.high < b.low, a.low >= b.high)


def _equal(form: Format, first: Enclosure, second: Enclosure) -> Enclosure:
    a, b = Range.of(first, form), Range.of(second, form)
    return _decided((a.low == b.high) & (a.high == b.low), (a.high < b.low) | (b.high < a.low))


_SPELLED_OUT: dict[Callable[..., Any], Rule] = {
    bits.flush: lambda _, value: value,
    bits.clamp_to_finite: lambda _, value: value,
    bits.saturate: partial(_clamped, 0, 1),
    bits.rectify: partial(_clamped, 0, np.inf),
    bits.absolute: _absolute,
    bits.copy_sign: _with_sign_of,
    bits.less: _less,
    bits.equal: _equal,
    narrow: _converted,
    widen_minifloat: lambda source, value: _converted(source, F32, value),
    round_to_tf32: lambda value: value,
}
