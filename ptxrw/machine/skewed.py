"""Numbers, with each choice that the ISA leaves open made otherwise than `ConcreteDomain` makes it.

A result that changes from one such run to another rests on those choices.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from ptxrw.ir.steps import Atomic
from ptxrw.machine.concrete import ConcreteDomain
from ptxrw.machine.domain import NewValues, Storage
from ptxrw.machine.pages import Bytes
from ptxrw.machine.threads import Indices
from ptxrw.records import record
from ptxrw.terms.dot_products import DotProduct
from ptxrw.terms.evaluation import Lanes, lanes_of
from ptxrw.terms.floats import TF32, Format
from ptxrw.terms.floats.cores import Approximation, Arithmetic
from ptxrw.terms.floats.lanes import decode, encode
from ptxrw.terms.operators import mask
from ptxrw.terms.term import Primitive, Term, apply
from ptxrw.terms.walk import rebuilt, subterms

_WORD_BITS = 32
_SLACK_BITS = 3  # an inexact result moves by this many of its last bits, which is more than the ISA allows
_HALF_SLACK_BITS = 1
_GOOD_BITS = {"tanh": 10, "sin": 19, "cos": 19, "lg2": 20}  # where the ISA promises fewer
_WITH_ABSOLUTE_ERROR = ("sin", "cos", "lg2")


class ErrorDirection(Enum):
    """Where inexact results move."""

    UP = auto()
    DOWN = auto()
    EITHER_WAY = auto()  # by their own last bit


@record
class Skew:
    ones: bool = False  # undefined bits are all ones, which random junk hardly ever is
    junk: int | None = None  # or else they are seeded junk; with neither they are zero
    lean: ErrorDirection | None = (
        None  # `.approx` results, tensor-core sums and float atomics are off by all that they may be
    )
    shuffle: int | None = None  # seeds the order in which atomics that meet at one address take their turns


class Skewed(ConcreteDomain):
    def __init__(self, skew: Skew) -> None:
        super().__init__(skew.junk)
        self._skew = skew
        self._turns = None if skew.shuffle is None else np.random.default_rng(skew.shuffle)
        self._changed: dict[Term, Term] = {}
        self._atomic_sums: set[Term] = set()

    def undefined(self, width: int, count: int) -> Lanes:
        return lanes_of([mask(width)], width) if self._skew.ones else super().undefined(width, count)

    def _junk_bytes(self, start: int, stop: int) -> Bytes:
        return np.full(stop - start, mask(8), np.uint8) if self._skew.ones else super()._junk_bytes(start, stop)

    def evaluate(self, terms: Sequence[Term], value_of: Callable[[Term], Lanes]) -> list[Lanes]:
        if (lean := self._skew.lean) is None:
            return super().evaluate(terms, value_of)
        for term in subterms(terms, known=self._changed):
            operands = [self._changed[operand] for operand in term.operands]
            if term in self._atomic_sums or isinstance(term.attribute, Approximation | DotProduct):
                self._changed[term] = apply(_Moved(term.attribute, lean), term.width, *operands)
            elif isinstance(term.attribute, Primitive) and not term.attribute.exact:  # it may be anything
                self._changed[term] = ~rebuilt(term, operands)
            else:
                self._changed[term] = rebuilt(term, operands)
        return super().evaluate([self._changed[term] for term in terms], value_of)

    def update(self, storage: Storage, offsets: Indices, step: Atomic, new_values: NewValues) -> Lanes:
        self._atomic_sums.update(term for term in subterms([step.new]) if isinstance(term.attribute, Arithmetic))
        if self._turns is None:
            return super().update(storage, offsets, step, new_values)
        order = self._turns.permutation(len(offsets))
        read = super().update(storage, offsets[order], step, lambda rows, old: new_values(order[rows], old))
        return read[np.argsort(order)]


@dataclass(frozen=True)
class _Moved(Primitive):
    inner: Approximation | DotProduct | Arithmetic
    lean: ErrorDirection

    @np.errstate(all="ignore")
    def on_lanes(self, operands: Sequence[Lanes]) -> Lanes:
        inner, bits = self.inner, self.inner.on_lanes(operands)
        form = inner.result if isinstance(inner, DotProduct) else inner.format
        value = decode(bits, form)
        error = np.maximum(self._scale(operands, value, form), form.decode(form.smallest_normal))
        error = np.ldexp(error, -self._good_bits(form))
        upwards = bits & 1 == 1 if self.lean is ErrorDirection.EITHER_WAY else self.lean is ErrorDirection.UP
        moved = encode(value + np.where(upwards, error, -error), form)
        return np.where(np.isfinite(value) & np.isfinite(error), moved, bits)

    def _good_bits(self, form: Format) -> int:
        bits = form.fraction_bits - (_SLACK_BITS if form.width >= _WORD_BITS else _HALF_SLACK_BITS)
        if not isinstance(self.inner, Approximation):
            return bits
        return min(bits, _GOOD_BITS.get(self.inner.operation, _GOOD_BITS["lg2"]))

    def _scale(self, operands: Sequence[Lanes], value: Lanes, form: Format) -> Lanes:
        """What the error is relative to. For a sum that is the size of its parts, which may cancel."""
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
