"""The float cores, and the bit-exact identities by which compilers write one as another.

A core is an operation in f16, bf16, f32 or f64 that is not spelled out as bit logic. It knows one NaN, that of its
result format. Payloads, flushed operands and clamping are terms around it, so a solver that leaves the cores
uninterpreted still sees through those.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, TypeAlias

from ptxrw.terms.floats.bits import is_nan, propagated_nan
from ptxrw.terms.floats.formats import BF16, F16, F32, Format, Integers, Rounding
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Primitive, Term, apply, constant, select

if TYPE_CHECKING:
    from ptxrw.terms.evaluation import Lanes

Operation: TypeAlias = Literal["add", "mul", "fma", "div", "sqrt", "round"]

DEEPEST_SELECT = 4  # a NaN that lies under more selects than this keeps its bits

_OPERAND_COUNTS = {"add": 2, "mul": 2, "fma": 3, "div": 2, "div.full": 2, "min": 2, "max": 2}


class FloatFunction(Primitive):
    """A core. It loads the modules that compute only when a value is wanted, as numpy and fractions import slowly."""

    @property
    @abstractmethod
    def operand_formats(self) -> tuple[Format | Integers, ...]: ...

    @property
    @abstractmethod
    def result_format(self) -> Format | Integers: ...

    def __call__(self, *operands: Term) -> Term:
        return apply(self, self.result_format.width, *operands)

    def simplified(self, operands: Sequence[Term]) -> Term | None:
        formats = zip(self.operand_formats, operands, strict=True)
        plain = [with_any_nan(form, operand) if isinstance(form, Format) else operand for form, operand in formats]
        return None if plain == list(operands) else self(*plain)


@dataclass(frozen=True, repr=False)
class _InOneFormat(FloatFunction):
    operation: str
    format: Format

    @property
    def operand_formats(self) -> tuple[Format, ...]:
        return (self.format,) * _OPERAND_COUNTS.get(self.operation, 1)

    @property
    def result_format(self) -> Format:
        return self.format


@dataclass(frozen=True, repr=False)
class Arithmetic(_InOneFormat):
    """The exact result, rounded once. `round` rounds to an integral value.

    One that `flushes` gives zero for what would round to less than the smallest normal number if the exponent had no
    bound. That is a little more than what rounds to a subnormal, so no term around the core could do it.
    """

    operation: Operation
    rounding: Rounding
    flushes: bool = False

    def __repr__(self) -> str:
        return f"{self.operation}.{self.rounding}{'.ftz' * self.flushes}.{self.format}"

    @property
    def commutative(self) -> bool:
        return self.operation in ("add", "mul", "fma")

    def on_lanes(self, operands: Sequence[Lanes]) -> Lanes:
        from ptxrw.terms.floats import lanes

        results = lanes.arithmetic(self.operation, self.format, self.rounding, operands, self.fold)
        return lanes.flushed(results, self.format, operands, self.fold) if self.flushes else results

    def fold(self, operands: Sequence[int]) -> int:
        from ptxrw.terms.floats import rational

        return rational.arithmetic(self.operation, self.format, self.rounding, operands, flushes=self.flushes)

    def simplified(self, operands: Sequence[Term]) -> Term | None:
        if (plain := super().simplified(operands)) is not None:
            return plain
        return _with_a_constant(self, operands) if any(operand.value is not None for operand in operands) else None


@dataclass(frozen=True, repr=False)
class Extreme(_InOneFormat):
    """The lesser or the greater of two. A NaN gives way to a number, and -0 is less than +0.

    This is bit logic too, and is a function only so that reductions in different orders get one normal form.
    """

    operation: Literal["min", "max"]

    def __repr__(self) -> str:
        return f"{self.operation}.{self.format}"

    @property
    def commutative(self) -> bool:
        return True

    @property
    def semilattice(self) -> bool:
        return True

    def on_lanes(self, operands: Sequence[Lanes]) -> Lanes:
        from ptxrw.terms.floats import lanes

        return lanes.extreme(self.operation, self.format, *operands)

    def fold(self, operands: Sequence[int]) -> int:
        numbers = [operand for operand in operands if not math.isnan(self.format.decode(operand))]
        choose = min if self.operation == "min" else max
        return choose(numbers, key=lambda bits: (self.format.decode(bits), -bits), default=self.format.nan)


@dataclass(frozen=True, repr=False)
class Conversion(FloatFunction):
    """A conversion to or from a float format. An integer result saturates, and is zero for a NaN."""

    source: Format | Integers
    target: Format | Integers
    rounding: Rounding

    def __repr__(self) -> str:
        return f"cvt.{self.rounding}.{self.target}.{self.source}"

    @property
    def operand_formats(self) -> tuple[Format | Integers]:
        return (self.source,)

    @property
    def result_format(self) -> Format | Integers:
        return self.target

    def on_lanes(self, operands: Sequence[Lanes]) -> Lanes:
        from ptxrw.terms.floats import lanes

        return lanes.conversion(self.source, self.target, self.rounding, operands[0], self.fold)

    def fold(self, operands: Sequence[int]) -> int:
        from ptxrw.terms.floats import rational

        return rational.conversion(self.source, self.target, self.rounding, operands[0])

    def simplified(self, operands: Sequence[Term]) -> Term | None:
        plain = super().simplified(operands)
        if plain is None and self.source is F32 and isinstance(self.target, Format):
            return _of_narrowing(self.target, self.rounding, operands[0])
        return plain


@dataclass(frozen=True, repr=False)
class Approximation(_InOneFormat):
    """A result that the ISA only bounds. With and without `.ftz` it comes from different code, hence `flushes`."""

    operation: str  # ex2, lg2, sin, cos, tanh, rcp, sqrt, rsqrt, div, div.full; sin.2pi and cos.2pi take whole turns
    flushes: bool

    def __repr__(self) -> str:
        return f"{self.operation}.approx{'.ftz' * self.flushes}.{self.format}"

    @property
    def exact(self) -> bool:
        return False

    def on_lanes(self, operands: Sequence[Lanes]) -> Lanes:
        from ptxrw.terms.floats import lanes

        return lanes.approximation(self.operation, self.format, operands, flushes=self.flushes)


@dataclass(frozen=True, repr=False)
class OpenNan(FloatFunction):
    """Its operand, unless that is a NaN, for which it gives an unknown one. Only proofs use it."""

    format: Format

    def __repr__(self) -> str:
        return f"open.{self.format}"

    @property
    def operand_formats(self) -> tuple[Format]:
        return (self.format,)

    @property
    def result_format(self) -> Format:
        return self.format

    @property
    def exact(self) -> bool:
        return False

    def on_lanes(self, operands: Sequence[Lanes]) -> Lanes:
        bits = operands[0].copy()
        bits[bits & self.format.sign_bit - 1 > self.format.infinity] = self.format.nan
        return bits

    def fold(self, operands: Sequence[int]) -> int | None:
        return None if math.isnan(self.format.decode(operands[0])) else operands[0]


class OpenPayload(OpenNan):
    """An `OpenNan` whose NaN is an unknown function of a second operand, which tells it from other results."""

    def __repr__(self) -> str:
        return f"open.payload.{self.format}"

    def simplified(self, operands: Sequence[Term]) -> Term | None:
        value, payload = operands
        return None if (plain := with_any_nan(self.format, value)) is value else self(plain, payload)

    def on_lanes(self, operands: Sequence[Lanes]) -> Lanes:
        bits, form = super().on_lanes(operands), self.format
        passes = (bits == form.nan) & (operands[1] & form.sign_bit - 1 > form.infinity)
        bits[passes] = operands[1][passes]
        return bits


class HardwareNan(OpenNan):
    """An `OpenNan` that has the hardware's bits wherever it is used, and is open only where it is left as a result."""

    def __repr__(self) -> str:
        return f"open.hardware.{self.format}"

    @property
    def exact(self) -> bool:
        return True

    def on_lanes(self, operands: Sequence[Lanes]) -> Lanes:
        return operands[0]

    def simplified(self, operands: Sequence[Term]) -> Term | None:
        return None


_WIDEN_F16 = Conversion(F16, F32, Rounding.NEAREST_EVEN)


def _canonical(form: Format, result: Term) -> Term:
    tested, _ = split_sign_flip(form, result)
    return select(is_nan(form, tested), constant(form.nan, form.width), result)


def _beside(value: int, a: Term, b: Term) -> Term | None:
    """Returns the other operand, if one is that constant."""
    if b.value == value:
        return a
    return b if a.value == value else None


def _neutral_zero(core: Arithmetic) -> int:
    return 0 if core.rounding is Rounding.DOWN else core.format.sign_bit


def split_sign_flip(form: Format, value: Term) -> tuple[Term, bool]:
    if value.operator is Operator.XOR and value.operands[1].value == form.sign_bit:
        return value.operands[0], True
    return value, False


def chooses_nan(form: Format, choice: Term) -> bool:
    """Whether a select is its second arm but for the bits of a NaN, as the result of `neg` or `abs` is."""
    condition, nan, number = choice.operands
    if condition.operator is not Operator.LESS:
        return False
    tested, _ = split_sign_flip(form, number)
    return condition is is_nan(form, tested) and (nan.value == form.nan or nan is propagated_nan(form, tested))


def with_any_nan(form: Format, operand: Term, depth: int = DEEPEST_SELECT) -> Term:
    """No core tells one NaN from another, so its operand need not choose one."""
    match operand.operator:
        case Operator.APPLY if isinstance(operand.attribute, OpenNan) and operand.attribute.format is form:
            return with_any_nan(form, operand.operands[0], depth)
        case Operator.XOR if operand.operands[1].value == form.sign_bit and depth:
            return with_any_nan(form, operand.operands[0], depth - 1) ^ form.sign_bit
        case Operator.SELECT if chooses_nan(form, operand):
            return with_any_nan(form, operand.operands[2], depth)
        case Operator.SELECT if depth:
            arms = tuple(with_any_nan(form, arm, depth - 1) for arm in operand.operands[1:])
            return operand if arms == operand.operands[1:] else select(operand.operands[0], *arms)
    return operand


def _with_a_constant(core: Arithmetic, operands: Sequence[Term]) -> Term | None:
    form = core.format
    match core.operation, operands:
        case "fma", (a, b, c) if c.value == _neutral_zero(core):
            return replace(core, operation="mul")(a, b)
        case "fma", (a, b, c) if not core.flushes and (product := _times_unit(form, a, b)) is not None:
            return replace(core, operation="add")(product, c)
        case "div", (a, b) if (reciprocal := _exact_reciprocal(form, b)) is not None:
            return replace(core, operation="mul")(a, reciprocal)
        case "add", (a, b) if not core.flushes and (other := _beside(_neutral_zero(core), a, b)) is not None:
            return _canonical(form, other)
        case "mul", (a, b) if not core.flushes:
            return _of_product(core, a, b)
    return None


def _exact_reciprocal(form: Format, divisor: Term) -> Term | None:
    if divisor.value is None:
        return None
    sign = divisor.value & form.sign_bit
    field, fraction = divmod(divisor.value ^ sign, form.smallest_normal)
    if fraction or abs(field - form.bias) >= form.bias:
        return None
    return constant(sign | form.power_of_two(form.bias - field), form.width)


def _times_unit(form: Format, a: Term, b: Term) -> Term | None:
    """Returns the product, but for the bits of a NaN, if a factor is 1 or -1."""
    for sign in (0, form.sign_bit):
        if (other := _beside(form.one | sign, a, b)) is not None:
            return other ^ sign
    return None


def _of_product(core: Arithmetic, a: Term, b: Term) -> Term | None:
    form = core.format
    if (product := _times_unit(form, a, b)) is not None:
        return _canonical(form, product)
    if (other := _beside(form.power_of_two(1), a, b)) is not None:
        return replace(core, operation="add")(other, other)
    return None


def _before_widening(half: Format, single: Term) -> Term | None:
    """Returns the half of which this f32 is the exact widening, if there is one."""
    widened, flipped = split_sign_flip(F32, single)
    if half is BF16 and widened.bits(0, BF16.width).value == 0:
        return widened.bits(BF16.width, BF16.width) ^ half.sign_bit * flipped
    if half is F16 and widened.operator is Operator.APPLY and widened.attribute == _WIDEN_F16:
        return widened.operands[0] ^ half.sign_bit * flipped
    return None


def _of_narrowing(half: Format, rounding: Rounding, single: Term) -> Term | None:
    """An f32 has over twice the precision of a half, so a sum or product of halves may be rounded there first."""
    if (original := _before_widening(half, single)) is not None:
        return _canonical(half, original)
    inner = single.attribute
    if not isinstance(inner, Arithmetic) or inner.operation not in ("add", "mul") or inner.flushes:
        return None
    halves = [original for operand in single.operands if (original := _before_widening(half, operand)) is not None]
    return replace(inner, format=half)(*halves) if len(halves) == 2 and inner.rounding is rounding else None
