"""What each float operation is over the reals. Rounding, flushing and the choice among NaNs change nothing."""

from collections.abc import Callable
from enum import Enum, auto

from ptxrw.machine.reals.algebra import Algebra, Reals, words_of
from ptxrw.machine.reals.values import KIND_OF, Kind
from ptxrw.records import record
from ptxrw.terms.floats import F32, TF32, Format, Integers, Rounding, bits, conversion
from ptxrw.terms.floats.cores import Approximation, Arithmetic, Conversion, Extreme
from ptxrw.terms.floats.operations import FloatOperation

_NEGATIVE = "is negative"


class Law(Enum):
    """What the evaluation must know of a function, beyond its residues."""

    ROUNDED = auto()  # on constants, the bits are right only if their residue is
    PRODUCT = auto()  # so too, and a known zero among its operands may make it zero
    SQUARE_ROOT = auto()  # on constants, the bits are right if their square is
    EXACT = auto()  # on constants, the bits are right
    EXTREME = auto()  # so too, and an operand that is not finite may give way to the other
    COMPARISON = auto()  # so too, and it is settled for equal operands, or for zero and a positive number
    CLASS = auto()  # so too, and it is the same for all real numbers


@record
class RealFunction:
    name: str
    source: Format  # of every operand
    kind: int  # of the result
    compute: Callable[..., Reals]  # takes the algebra and the operands
    law: Law = Law.ROUNDED


def _divide(algebra: Algebra, a: Reals, b: Reals) -> Reals:
    inverse = algebra.inverse(b)
    return algebra.multiply(a, inverse)._replace(unreal=inverse.unreal)


def _exp2(algebra: Algebra, a: Reals) -> Reals:
    algebra.recent_exponents.append(a)
    return algebra.exp2(a)


def _square_root(algebra: Algebra, a: Reals) -> Reals:
    root = algebra.atom("sqrt", a)
    return root._replace(bounds=root.bounds._replace(is_positive=a.bounds.is_positive))


def _absolute(algebra: Algebra, a: Reals) -> Reals:
    return algebra.extreme("max", a, algebra.negate(a))


def _rectify(algebra: Algebra, a: Reals) -> Reals:
    return algebra.extreme("max", a, algebra.number(0))


def _less(algebra: Algebra, a: Reals, b: Reals) -> Reals:
    return algebra.atom(_NEGATIVE, algebra.subtract(a, b))


def _equal(algebra: Algebra, a: Reals, b: Reals) -> Reals:
    difference = algebra.subtract(a, b)
    return algebra.atom("zero", algebra.multiply(difference, difference))


def _same(_: Algebra, a: Reals) -> Reals:
    return a._replace(known=None, unreal=None)


def _narrowed(_: Algebra, a: Reals) -> Reals:
    return Reals(a.residues, a.exponents, a.bounds._replace(is_input=False))


def _uninterpreted(name: str) -> Callable[..., Reals]:
    return lambda algebra, *operands: algebra.atom(name, *operands)


def interpolate(algebra: Algebra, condition: Reals, if_true: Reals, otherwise: Reals) -> Reals:
    """Returns a select as a polynomial in its condition, or as the maximum or minimum that it spells out.

    It is right in the lanes whose condition is not known.
    """
    opposite = algebra.subtract(algebra.number(1), condition)
    # A running maximum that steers a rescaling must stay a polynomial in the condition, or the two would not cancel.
    may_rescale = algebra.has_exponentials and if_true.known is None and otherwise.known is None
    if not may_rescale:
        difference = algebra.subtract(if_true, otherwise)
        ascends, descends = (
            algebra.trial.hash(_NEGATIVE, *words_of([each])) for each in (difference, algebra.negate(difference))
        )
        for name, holds, fails in (("min", ascends, descends), ("max", descends, ascends)):
            if ((condition.residues == holds) | (opposite.residues == fails) | (condition.residues <= 1)).all():
                return algebra.extreme(name, if_true, otherwise)
    for base, scaled, scales in ((otherwise, if_true, condition), (if_true, otherwise, opposite)):
        if scaled.bounds.has_exponential and (result := _rescaled(algebra, base, scaled, scales)) is not None:
            return result
    result = algebra.fma(condition, algebra.subtract(if_true, otherwise), otherwise)
    algebra.remember_choice(condition, result, if_true)
    algebra.remember_choice(opposite, result, otherwise)
    is_positive = all(arm.bounds.is_positive and arm.known is None for arm in (if_true, otherwise))
    return result._replace(bounds=result.bounds._replace(is_positive=is_positive))


def _rescaled(algebra: Algebra, base: Reals, scaled: Reals, condition: Reals) -> Reals | None:
    """A choice between b exp2(e) and b is b exp2(c e). In that form it cancels against a choice within an exponent."""
    is_open = (condition.residues > 1) & (base.residues != scaled.residues)
    ratio = _divide(algebra, scaled, base)
    if ratio.residues.shape != is_open.shape or (exponent := algebra.logarithm(ratio, is_open)) is None:
        return None
    return algebra.multiply(base, algebra.exp2(algebra.multiply(condition, algebra.assuming(condition, exponent))))


_ARITHMETIC: dict[str, tuple[Callable[..., Reals], Law]] = {
    "add": (Algebra.add, Law.ROUNDED),
    "mul": (Algebra.multiply, Law.PRODUCT),
    "fma": (Algebra.fma, Law.PRODUCT),
    "div": (_divide, Law.PRODUCT),
    "div.full": (_divide, Law.PRODUCT),
    "rcp": (Algebra.inverse, Law.ROUNDED),
    "sqrt": (_square_root, Law.SQUARE_ROOT),
    "rsqrt": (lambda algebra, a: algebra.inverse(_square_root(algebra, a)), Law.SQUARE_ROOT),
    "ex2": (_exp2, Law.ROUNDED),
}


def function_of_core(core: object) -> RealFunction | None:
    match core:
        case Arithmetic("round", form, rounding):
            return RealFunction("round", form, KIND_OF[form], _uninterpreted(f"round.{rounding}"), Law.EXACT)
        case Arithmetic(name, form) | Approximation(name, form):
            return RealFunction(name, form, KIND_OF[form], *_ARITHMETIC.get(name, (_uninterpreted(name), Law.ROUNDED)))
        case Extreme(name, form):
            return RealFunction(
                name, form, KIND_OF[form], lambda algebra, a, b: algebra.extreme(name, a, b), Law.EXTREME
            )
        case Conversion(Format() as source, Format() as target):
            return _conversion(source, target)
        case Conversion(Format() as source, Integers() as target, rounding):
            return RealFunction("integer", source, Kind.OPAQUE, _uninterpreted(f"{target}.{rounding}"), Law.EXACT)
    return None


def _conversion(source: Format, target: Format) -> RealFunction:
    return RealFunction("cvt", source, KIND_OF[target], _same if target.holds(source) else _narrowed)


_ON_ONE_FORMAT: dict[object, Callable[..., Reals]] = {
    bits.negate: Algebra.negate,
    bits.absolute: _absolute,
    bits.rectify: _rectify,
    bits.copy_sign: _uninterpreted("copysign"),
    **dict.fromkeys((bits.canonical, bits.flush, bits.clamp_to_finite, bits.without_negative_zero), _same),
}
_COMPARISONS: dict[object, Callable[..., Reals]] = {bits.less: _less, bits.equal: _equal}


def function_of_operation(operation: FloatOperation) -> RealFunction | None:
    builder, (form, *rest), _ = operation
    name = builder.__name__
    if builder is conversion.round_to_tf32:
        return RealFunction(TF32.name, F32, KIND_OF[F32], _narrowed)
    if form is TF32 or (builder is conversion.narrow and rest[0] is TF32):
        return None  # these are 19 bits, which no piece holds
    if builder is conversion.narrow:
        return _conversion(form, rest[0]) if isinstance(rest[2], Rounding) and rest[0].signed else None
    if builder is conversion.widen_minifloat:
        return _conversion(form, F32)
    if builder is bits.saturate:
        return RealFunction(name, form, Kind.UNIT if form is F32 else KIND_OF[form], _uninterpreted(name), Law.EXACT)
    if builder in _COMPARISONS:
        return RealFunction(name, form, Kind.CONDITION, _COMPARISONS[builder], Law.COMPARISON)
    if builder in _ON_ONE_FORMAT:
        return RealFunction(name, form, KIND_OF[form], _ON_ONE_FORMAT[builder], Law.EXACT)
    return RealFunction(name, form, Kind.CONDITION, _same, Law.CLASS)
