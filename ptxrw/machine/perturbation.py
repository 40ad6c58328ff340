"""Changes float results in the ways that the ISA leaves open: approximation error, NaN payloads and fusion.

Each change wraps a term in a primitive, so the run then treats it as any other arithmetic.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from ptxrw.ir.effects import Trait
from ptxrw.ir.program import Operation
from ptxrw.ir.types import lane_type
from ptxrw.launch.elements import ELEMENT_TYPES, FloatType
from ptxrw.terms.dot_products import DotProduct
from ptxrw.terms.evaluation import WORD, Lanes
from ptxrw.terms.floats import TF32, Format
from ptxrw.terms.floats.cores import Approximation, Arithmetic
from ptxrw.terms.floats.lanes import decode, encode
from ptxrw.terms.term import Primitive, Term, apply, concat
from ptxrw.terms.walk import rebuilt, subterms

_WORD_BITS = 32
_SLACK_BITS = 3  # an inexact result moves by this many of its last bits, which is more than the ISA allows
_HALF_SLACK_BITS = 1
_GOOD_BITS = {"tanh": 10, "sin": 19, "cos": 19, "lg2": 20}  # where the ISA promises fewer
_WITH_ABSOLUTE_ERROR = ("sin", "cos", "lg2")


class ErrorDirection(Enum):
    """Where `.approx` results, tensor-core sums and float atomics move."""

    UP = auto()
    DOWN = auto()
    EITHER_WAY = auto()  # by their own last bit
    LAST_BIT = auto()  # only that bit flips, which a move of several ulp leaves as it is half of the time


class NanPayload(Enum):
    """The bits of a NaN that arithmetic gives."""

    NEGATIVE_QUIET = auto()
    LEAST = auto()


class Fusion(Enum):
    """Moves results as far as fusing a product and a sum could."""

    LARGER_PRODUCTS = auto()
    SMALLER_PRODUCTS = auto()
    OTHER_SUMS = auto()


def with_errors(root: Term, direction: ErrorDirection, *, is_atomic: bool = False) -> Term:
    """Returns the term with every inexact result moved. In an atomic, sums are inexact too: their order is open."""
    changed: dict[Term, Term] = {}
    for term in subterms([root]):
        primitive, operands = term.attribute, [changed[operand] for operand in term.operands]
        if isinstance(primitive, Approximation | DotProduct) or (is_atomic and isinstance(primitive, Arithmetic)):
            changed[term] = apply(_WithError(primitive, direction), term.width, *operands)
        elif isinstance(primitive, Primitive) and not primitive.exact:  # it may be anything
            changed[term] = ~rebuilt(term, operands)
        else:
            changed[term] = rebuilt(term, operands)
    return changed[root]


def with_other_bits(result: Term, operation: Operation, choice: NanPayload | Fusion) -> Term:
    """Returns a result of the operation as that choice leaves it."""
    if isinstance(choice, NanPayload):
        trait = Trait.COMPUTES_FLOAT
    else:
        trait = Trait.FUSIBLE_SUM if choice is Fusion.OTHER_SUMS else Trait.FUSIBLE_PRODUCT
    element = ELEMENT_TYPES.get(lane_type(operation.types[0]).name) if trait in operation.traits else None
    if not isinstance(element, FloatType) or result.width > WORD or result.width % element.width:
        return result
    return concat(apply(_OtherBits(element, choice), element.width, lane) for lane in result.split(element.width))


@dataclass(frozen=True)
class _OtherBits(Primitive):
    element: FloatType
    choice: NanPayload | Fusion

    def on_lanes(self, operands: Sequence[Lanes]) -> Lanes:
        element, (bits,) = self.element, operands
        magnitude = bits & np.uint64(element.sign_bit - 1)
        is_nan = magnitude > element.last_number
        match self.choice:
            case NanPayload.NEGATIVE_QUIET:
                quiet = element.last_number | 1 << element.fraction_width - 1
                return np.where(is_nan, np.uint64(element.sign_bit | quiet), bits)
            case NanPayload.LEAST:
                return np.where(is_nan, np.uint64(element.last_number + 1), bits)
            case Fusion.LARGER_PRODUCTS:
                return np.where(magnitude < element.largest, bits + 1, bits)
            case Fusion.SMALLER_PRODUCTS:  # an infinite product becomes finite, as it is inside an fma
                return np.where((magnitude > 0) & ~is_nan, bits - 1, bits)
            case Fusion.OTHER_SUMS:
                return np.where(magnitude <= element.largest, bits ^ 1, bits)


@dataclass(frozen=True)
class _WithError(Primitive):
    inner: Approximation | DotProduct | Arithmetic
    direction: ErrorDirection

    @np.errstate(all="ignore")
    def on_lanes(self, operands: Sequence[Lanes]) -> Lanes:
        inner, bits = self.inner, self.inner.on_lanes(operands)
        form = inner.result if isinstance(inner, DotProduct) else inner.format
        if self.direction is ErrorDirection.LAST_BIT:
            return np.where(np.isfinite(decode(bits, form)), bits ^ 1, bits)
        value = decode(bits, form)
        error = np.maximum(self._scale(operands, value, form), form.decode(form.smallest_normal))
        error = np.ldexp(error, -self._good_bits(form))
        upwards = bits & 1 == 1 if self.direction is ErrorDirection.EITHER_WAY else self.direction is ErrorDirection.UP
        moved = encode(value + np.where(upwards, error, -error), form)
        return np.where(np.isfinite(value) & np.isfinite(error), moved, bits)

    def _good_bits(self, form: Format) -> int:
        bits = form.fraction_bits - (_SLACK_BITS if form.width >= _WORD_BITS else _HALF_SLACK_BITS)
        if not isinstance(self.inner, Approximation):
            return bits
        return min(bits, _GOOD_BITS.get(self.inner.operation, _GOOD_BITS["lg2"]))

    def _scale(self, operands: Sequence[Lanes], value: Lanes, form: Format) -> Lanes:
        """Returns what the error is relative to. For a sum that is the size of its addends, which may cancel."""
        inner = self.inner
        if isinstance(inner, Approximation):
            # The argument of a sine is reduced with a rounded pi, so the error grows with it.
            size = decode(operands[0], form) if inner.operation in ("sin", "cos") else value
            return np.asarray(np.maximum(np.abs(size), float(inner.operation in _WITH_ABSOLUTE_ERROR)))
        first, *others = operands
        signs = _sign_bits(inner.left) if isinstance(inner, DotProduct) else form.sign_bit
        sizes = [first & ~np.uint64(form.sign_bit), *(other & ~np.uint64(signs) for other in others)]
        return decode(inner.on_lanes(sizes), form)


def _sign_bits(packed: Format) -> int:
    width = _WORD_BITS if packed is TF32 else packed.width
    return sum(1 << end - 1 for end in range(width, _WORD_BITS + 1, width))
