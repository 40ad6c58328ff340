"""Lowers terms to Z3's bit-vectors, and float cores to its theory of IEEE arithmetic, which is exact and slow."""

import operator
from collections.abc import Callable, Sequence

import z3

from ptxrw.budget import Budget
from ptxrw.proof.solver.smt import Expression, Lowering
from ptxrw.terms.floats.cores import Arithmetic, Conversion, Extreme, OpenNan, OpenPayload
from ptxrw.terms.floats.formats import Format, Integers, Rounding
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Primitive, Term

_ARITHMETIC: dict[Operator, Callable[..., Expression]] = {
    Operator.NOT: operator.invert,
    Operator.AND: operator.and_,
    Operator.OR: operator.or_,
    Operator.XOR: operator.xor,
    Operator.ADD: operator.add,
    Operator.SUBTRACT: operator.sub,
    Operator.MULTIPLY: operator.mul,
    Operator.DIVIDE: z3.UDiv,
    Operator.SIGNED_DIVIDE: operator.truediv,
    Operator.REMAINDER: z3.URem,
    Operator.SIGNED_REMAINDER: z3.SRem,
    Operator.SHIFT_LEFT: operator.lshift,
    Operator.SHIFT_RIGHT: z3.LShR,
    Operator.SIGNED_SHIFT_RIGHT: operator.rshift,
}
_COMPARISONS: dict[Operator, Callable[..., Expression]] = {
    Operator.EQUAL: operator.eq,
    Operator.LESS: z3.ULT,
    Operator.SIGNED_LESS: operator.lt,
}


class BitVectorLowering(Lowering[Expression]):
    """Without `exact_floats`, float cores stay uninterpreted, except for minima and maxima, which are cheap."""

    def __init__(self, budget: Budget, *, exact_floats: bool = False) -> None:
        super().__init__(budget)
        self._exact_floats = exact_floats
        self._true, self._false = z3.BitVecVal(1, 1, self.context), z3.BitVecVal(0, 1, self.context)

    def unsigned(self, term: Term) -> Expression:
        return self(term)

    def _sort(self, width: int) -> Expression:
        return z3.BitVecSort(width, self.context)

    def _lower(self, term: Term, operands: list[Expression]) -> Expression:
        match term.operator:
            case Operator.CONSTANT:
                return z3.BitVecVal(term.attribute, term.width, self.context)
            case Operator.SYMBOL | Operator.UNDEFINED:
                return self._input(term)
            case Operator.EXTRACT:
                return z3.Extract(term.attribute + term.width - 1, term.attribute, operands[0])
            case Operator.CONCAT:
                return z3.Concat(*reversed(operands))
            case Operator.SIGN_EXTEND:
                return z3.SignExt(term.width - term.operands[0].width, operands[0])
            case Operator.SELECT:
                return z3.If(operands[0] == self._true, operands[1], operands[2])
            case Operator.APPLY:
                return self._application(term, operands)
            case comparison if comparison in _COMPARISONS:
                return z3.If(_COMPARISONS[comparison](*operands), self._true, self._false)
        return _ARITHMETIC[term.operator](*operands)

    def _application(self, term: Term, operands: list[Expression]) -> Expression:
        function = term.attribute
        if isinstance(function, OpenNan):
            return _open_nan(function.format, operands[0], self._unknown_nan(term, operands))
        exact = lower_float_core(function, operands) if self._exact_floats or function.semilattice else None
        if exact is not None:
            return exact
        result = self._uninterpreted(term, operands)
        if isinstance(function, Arithmetic) and function.operation == "fma":  # either factor may carry the sign
            negated = [factor ^ function.format.sign_bit for factor in operands[:2]]
            self._side_conditions.append(result == self._uninterpreted(term, [*negated, operands[2]]))
        return result

    def _unknown_nan(self, term: Term, operands: list[Expression]) -> Expression:
        if isinstance(term.attribute, OpenPayload):
            return self._uninterpreted(term, operands)
        return z3.BitVec(f"nan.{term.attribute.format}", term.width, operands[0].ctx)


_MODES = {Rounding.NEAREST_EVEN: z3.RNE, Rounding.TOWARD_ZERO: z3.RTZ, Rounding.DOWN: z3.RTN, Rounding.UP: z3.RTP}
_OPERATIONS = {
    "add": z3.fpAdd,
    "mul": z3.fpMul,
    "fma": z3.fpFMA,
    "div": z3.fpDiv,
    "sqrt": z3.fpSqrt,
    "round": z3.fpRoundToIntegral,
}


def lower_float_core(function: Primitive, operands: Sequence[z3.BitVecRef]) -> z3.BitVecRef | None:
    """Returns the result in Z3's theory of IEEE arithmetic, or None if the function is no exact float core."""
    if isinstance(function, Extreme):
        return _extreme(function, *operands)
    if not isinstance(function, Arithmetic | Conversion):
        return None
    context = operands[0].ctx
    mode = _MODES[function.rounding](context)
    match function:
        case Arithmetic(operation, form, _, flushes):
            values = [_decoded(operand, form) for operand in operands]
            if flushes:
                return _flushed_result(function, mode, values)
            return _encoded(_OPERATIONS[operation](mode, *values, ctx=context), form)
        case Conversion(Format() as source, Format() as target):
            return _encoded(z3.fpFPToFP(mode, _decoded(operands[0], source), _sort(target, context), context), target)
        case Conversion(Integers() as integers, Format() as target):
            from_integer = z3.fpSignedToFP if integers.signed else z3.fpUnsignedToFP
            return z3.fpToIEEEBV(from_integer(mode, operands[0], _sort(target, context), context), context)
        case Conversion(Format() as source, Integers() as integers):
            return _to_integer(mode, _decoded(operands[0], source), integers)
    return None


def _is_nan(form: Format, value: z3.BitVecRef) -> z3.BoolRef:
    return z3.UGT(value & ~form.sign_bit, form.infinity)


def _open_nan(form: Format, value: z3.BitVecRef, unknown: z3.BitVecRef) -> z3.BitVecRef:
    return z3.If(_is_nan(form, value), z3.If(_is_nan(form, unknown), unknown, form.nan), value)


def _extreme(core: Extreme, a: z3.BitVecRef, b: z3.BitVecRef) -> z3.BitVecRef:
    """Lowers a minimum or maximum to bit-vectors, which is cheap. The theory would leave the order of zeros open."""
    form = core.format
    a_is_nan, b_is_nan = _is_nan(form, a), _is_nan(form, b)
    a_is_less = z3.If((a | b) < 0, z3.UGT(a, b), z3.ULT(a, b))
    of_numbers = z3.If(a_is_less, a, b) if core.operation == "min" else z3.If(a_is_less, b, a)
    nan = z3.BitVecVal(form.nan, form.width, a.ctx)
    return z3.If(a_is_nan, z3.If(b_is_nan, nan, b), z3.If(b_is_nan, a, of_numbers))


def _sort(form: Format, context: z3.Context) -> z3.FPSortRef:
    return z3.FPSort(form.exponent_bits, form.fraction_bits + 1, context)


def _decoded(bits: z3.BitVecRef, form: Format) -> z3.FPRef:
    return z3.fpBVToFP(bits, _sort(form, bits.ctx), bits.ctx)


def _encoded(value: z3.FPRef, form: Format) -> z3.BitVecRef:
    """Encodes a value, with the format's own NaN: the theory leaves the encoding of its NaN open."""
    context = value.ctx
    return z3.If(z3.fpIsNaN(value, context), z3.BitVecVal(form.nan, form.width, context), z3.fpToIEEEBV(value, context))


def _flushed_result(core: Arithmetic, mode: z3.FPRMRef, values: Sequence[z3.FPRef]) -> z3.BitVecRef:
    """Computes with one more bit of exponent, where what is about to be flushed is still normal."""
    form, context = core.format, mode.ctx
    wider = z3.FPSort(form.exponent_bits + 1, form.fraction_bits + 1, context)
    smallest_normal = _decoded(z3.BitVecVal(form.smallest_normal, form.width, context), form)
    threshold, *operands = (z3.fpFPToFP(mode, value, wider, context) for value in (smallest_normal, *values))
    result = _OPERATIONS[core.operation](mode, *operands, ctx=context)
    encoded = _encoded(z3.fpFPToFP(mode, result, _sort(form, context), context), form)
    return z3.If(z3.fpLT(z3.fpAbs(result, context), threshold, context), encoded & form.sign_bit, encoded)


def _to_integer(mode: z3.FPRMRef, value: z3.FPRef, target: Integers) -> z3.BitVecRef:
    """Saturates, where the theory leaves the result open. The bounds are powers of two: exact, or else infinite."""
    context = value.ctx
    integral = z3.fpRoundToIntegral(mode, value, context)
    convert = z3.fpToSBV if target.signed else z3.fpToUBV
    result = convert(z3.RTZ(context), integral, z3.BitVecSort(target.width, context), context)
    lowest, past_highest = (
        z3.fpRealToFP(z3.RNE(context), z3.RealVal(bound, context), value.sort(), context)
        for bound in (target.lowest, target.highest + 1)
    )
    for condition, answer in (
        (z3.fpLEQ(integral, lowest, context), target.lowest),
        (z3.fpGEQ(integral, past_highest, context), target.highest),
        (z3.fpIsNaN(value, context), 0),
    ):
        result = z3.If(condition, z3.BitVecVal(answer, target.width, context), result)
    return result
