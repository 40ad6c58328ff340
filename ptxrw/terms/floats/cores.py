"""The arithmetic that is not spelled out as bit logic. Its formats are f16, bf16, f32 and f64.

A core knows one NaN, its result format's own. Payloads, flushed operands and clamping are terms around it, so a solver
that leaves the cores uninterpreted still sees through those.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from ptxrw.terms.floats.formats import Format, Integers, Rounding
from ptxrw.terms.functions import Primitive
from ptxrw.terms.term import Term, apply

if TYPE_CHECKING:
    from ptxrw.terms.evaluation import Lanes

Operation: TypeAlias = Literal["add", "mul", "fma", "div", "sqrt", "round"]

_OPERAND_COUNTS = {"add": 2, "mul": 2, "fma": 3, "div": 2, "div.full": 2, "min": 2, "max": 2}


class FloatFunction(Primitive):
    """numpy and fractions are slow to import, so the modules that compute are loaded when a value is wanted."""

    @property
    @abstractmethod
    def operand_formats(self) -> tuple[Format | Integers, ...]: ...

    @property
    @abstractmethod
    def result_format(self) -> Format | Integers: ...

    def __call__(self, *operands: Term) -> Term:
        return apply(self, self.result_format.width, *operands)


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

        return lanes.arithmetic(self, operands)

    def fold(self, operands: Sequence[int]) -> int:
        from ptxrw.terms.floats import rational

        return rational.arithmetic(self, operands)

    def simplified(self, operands: Sequence[Term]) -> Term | None:
        from ptxrw.terms.floats import identities

        return identities.of_arithmetic(self, operands)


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

        return lanes.extreme(self, *operands)

    def fold(self, operands: Sequence[int]) -> int:
        numbers = [operand for operand in operands if not math.isnan(self.format.decode(operand))]
        choose = min if self.operation == "min" else max
        return choose(numbers, key=lambda bits: (self.format.decode(bits), -bits), default=self.format.nan)


@dataclass(frozen=True, repr=False)
class Conversion(FloatFunction):
    """Between two float formats, or one and integers. An integer result saturates, and is zero for a NaN."""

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

        return lanes.conversion(self, operands[0])

    def fold(self, operands: Sequence[int]) -> int:
        from ptxrw.terms.floats import rational

        return rational.conversion(self, operands[0])

    def simplified(self, operands: Sequence[Term]) -> Term | None:
        from ptxrw.terms.floats import identities

        return identities.of_conversion(self, operands[0])


@dataclass(frozen=True, repr=False)
class Approximation(_InOneFormat):
    """A result that the ISA only bounds. With and without `.ftz` it comes from different code, hence `flushes`."""

    operation: str  # ex2, lg2, sin, cos, tanh, rcp, sqrt, rsqrt, div or div.full
    flushes: bool

    def __repr__(self) -> str:
        return f"{self.operation}.approx{'.ftz' * self.flushes}.{self.format}"

    @property
    def exact(self) -> bool:
        return False

    def on_lanes(self, operands: Sequence[Lanes]) -> Lanes:
        from ptxrw.terms.floats import lanes

        return lanes.approximation(self, operands)
