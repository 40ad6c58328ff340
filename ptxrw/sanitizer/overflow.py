"""Finds a 32-bit index that wraps, is then widened, and goes into the address of an access that happens.

Sums, differences, products and left shifts are repeated beside the run on numbers that do not wrap. Anything else,
such as a mask or a remainder, is taken to want the wrapped bits.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cache
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ptxrw.ir.program import Operation
from ptxrw.ir.spaces import ADDRESS_WIDTH, Window
from ptxrw.ir.steps import Copy, MemoryStep, Step
from ptxrw.ir.structure import accesses_in, terms_in
from ptxrw.ir.symbols import Register
from ptxrw.machine.lanes import Flags, Indices, broadcast, first
from ptxrw.machine.observer import InstructionView, Observer
from ptxrw.records import record
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.terms.evaluation import signed_lanes
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term, constant
from ptxrw.terms.walk import inputs, subterms

# Two rows: with the inputs of the arithmetic taken as signed, and as unsigned. A wrap must show in both.
_Exact: TypeAlias = NDArray[np.float64]

_INDEX_WIDTH = 32
_HALF_RANGE = 2.0**31
_NOWHERE = -1
_EXACT_ARITHMETIC: dict[Operator, Callable[[_Exact, _Exact], _Exact]] = {
    Operator.ADD: lambda a, b: a + b,
    Operator.SUBTRACT: lambda a, b: a - b,
    Operator.MULTIPLY: lambda a, b: a * b,
    Operator.SHIFT_LEFT: lambda a, b: a * 2.0 ** np.clip(b[1], 0, _INDEX_WIDTH),
}


@record
class _Shadow:
    """The history of a value in each lane. Operations are given by their positions."""

    exact: _Exact  # NaN where the value is not the result of arithmetic
    wrapped_at: Indices
    widened_at: Indices  # set only where the widened value differs from the exact one

    @classmethod
    def blank(cls, count: int) -> _Shadow:
        return cls(np.full((2, count), np.nan), np.full(count, _NOWHERE), np.full(count, _NOWHERE))

    def at(self, lanes: Indices | Flags) -> _Shadow:
        return _Shadow(self.exact[:, lanes], self.wrapped_at[lanes], self.widened_at[lanes])

    def put(self, lanes: Indices | Flags, other: _Shadow) -> None:
        self.exact[:, lanes], self.wrapped_at[lanes] = other.exact, other.wrapped_at
        self.widened_at[lanes] = other.widened_at


class OverflowChecker(Observer):
    def __init__(self) -> None:
        self._shadows: WeakKeyDictionary[Hashable, dict[Register, _Shadow]] = WeakKeyDictionary()  # by frame
        self._found: dict[Operation, Defect] = {}
        self._result: _Shadow | None = None  # of the operation that is under way
        self._is_arithmetic = cache(_is_arithmetic)

    @property
    def defects(self) -> list[Defect]:
        return list(self._found.values())

    def issued(self, view: InstructionView) -> None:
        self._result, decoded = None, view.decoded
        # An addition that also writes the carry wraps on purpose.
        if decoded.effects != () or len(decoded.assignments) != 1:
            return
        value = decoded.assignments[0].value
        if self._is_arithmetic(value) and (active := view.where(view.holds(decoded.guard))):
            with np.errstate(all="ignore"):
                self._result = self._index(active, value) if value.width == _INDEX_WIDTH else self._wide(active, value)

    def completed(self, view: InstructionView) -> None:
        shadows, result, self._result = self._shadows.setdefault(view.frame, {}), self._result, None
        for register in view.operation.writes:
            if result is not None and register not in shadows:
                shadows[register] = _Shadow.blank(view.threads.count)
            if register in shadows:
                shadows[register].put(view.lanes, result or _Shadow.blank(len(view.lanes)))

    def stepping(self, view: InstructionView, step: Step) -> None:
        # A copy of variable size may read nothing at all.
        if isinstance(step, MemoryStep) or (isinstance(step, Copy) and step.copied.value is not None):
            # A shared address is cut to 32 bits again, so how it was widened does not matter.
            for base in inputs(access.address for access in accesses_in(step) if access.space != "shared"):
                shadow = self._stored(view, base)
                if (is_wrong := shadow.widened_at != _NOWHERE).any():
                    defect = _defect(view, shadow, first(is_wrong))
                    self._found.setdefault(defect.operation, defect)

    def _stored(self, view: InstructionView, leaf: Term) -> _Shadow:
        shadow = self._shadows.get(view.frame, {}).get(leaf.attribute)
        return _Shadow.blank(len(view.lanes)) if shadow is None else shadow.at(view.lanes)

    def _index(self, view: InstructionView, term: Term) -> _Shadow:
        """Returns the shadow of 32-bit arithmetic. If a source has wrapped already, the blame stays with it."""
        exact, nowhere = self._exact(view, term), np.full(len(view.lanes), _NOWHERE)
        earlier = np.max([nowhere, *(self._stored(view, leaf).wrapped_at for leaf in inputs([term]))], axis=0)
        blamed = np.where(earlier == _NOWHERE, view.operation.position, earlier)
        return _Shadow(exact, np.where(_fits(exact, signed=True), _NOWHERE, blamed), nowhere)

    def _exact(self, view: InstructionView, term: Term) -> _Exact:
        if parts := _as_binary(term):
            operator, left, right = parts
            return _EXACT_ARITHMETIC[operator](self._exact(view, left), self._exact(view, right))
        bits = broadcast(view.value(term), len(view.lanes))
        signed = signed_lanes(bits, _INDEX_WIDTH)
        if term.value is not None:
            return np.stack([signed, signed]).astype(np.float64)
        stored = self._stored(view, term).exact
        return np.where(np.isnan(stored), np.stack([signed, bits.view(np.int64)]), stored)

    def _wide(self, view: InstructionView, term: Term) -> _Shadow:
        """Returns the shadow of 64-bit arithmetic, which only passes on a wrongly widened index."""
        if parts := _as_binary(term):
            left, right = self._wide(view, parts[1]), self._wide(view, parts[2])
            is_later = right.widened_at > left.widened_at
            left.put(is_later, right.at(is_later))
            return left
        if (index := _widened_index(term)) is None:
            return self._stored(view, term)
        source = self._index(view, index)
        is_wrong = (source.wrapped_at != _NOWHERE) & ~_fits(source.exact, signed=term.operator is Operator.SIGN_EXTEND)
        return _Shadow(source.exact, source.wrapped_at, np.where(is_wrong, view.operation.position, _NOWHERE))


def _as_binary(term: Term) -> tuple[Operator, Term, Term] | None:
    """Takes a sum, a difference, a product or a left shift apart. A constant shift is built as a concatenation."""
    if term.operator in _EXACT_ARITHMETIC:
        return term.operator, term.operands[0], term.operands[1]
    if term.operator is Operator.CONCAT and len(term.operands) == 2:
        zeros, kept = term.operands
        is_low_slice = kept.operator is Operator.EXTRACT and kept.attribute == 0
        if zeros.value == 0 and is_low_slice and kept.operands[0].width == term.width:
            return Operator.SHIFT_LEFT, kept.operands[0], constant(zeros.width, term.width)
    return None


def _widened_index(term: Term) -> Term | None:
    """Returns the 32-bit term of which this one is the sign extension or the zero extension."""
    is_zero_extension = term.operator is Operator.CONCAT and all(part.value == 0 for part in term.operands[1:])
    is_extension = is_zero_extension or term.operator is Operator.SIGN_EXTEND
    return term.operands[0] if is_extension and term.operands[0].width == _INDEX_WIDTH else None


def _is_arithmetic(term: Term) -> bool:
    if term.width not in (_INDEX_WIDTH, ADDRESS_WIDTH):
        return False
    if parts := _as_binary(term):
        return _is_arithmetic(parts[1]) and _is_arithmetic(parts[2])
    if (index := _widened_index(term)) is not None:
        return _is_arithmetic(index)
    return term.value is not None or (
        term.operator is Operator.SYMBOL and isinstance(term.attribute, Register | Window)
    )


def _fits(exact: _Exact, *, signed: bool) -> Flags:
    """A small negative number passes as unsigned too, since that mistake is not an overflow."""
    return np.asarray(((exact >= -_HALF_RANGE) & (exact < (_HALF_RANGE if signed else 2 * _HALF_RANGE))).any(axis=0))


def _defect(view: InstructionView, shadow: _Shadow, row: int) -> Defect:
    operations = view.flow.routine.operations
    wrapping, widening = operations[shadow.wrapped_at[row]], operations[shadow.widened_at[row]]
    terms = subterms(term for _, term in terms_in(widening.steps()))
    signed = any(term.operator is Operator.SIGN_EXTEND for term in terms)
    exact = int(shadow.exact[0 if signed else 1, row])
    wrapped = (exact + signed * 2**31) % 2**32 - signed * 2**31
    message = (
        f"this 32-bit index overflows before it is widened. In {view.threads.identify(int(view.lanes[row]))} it "
        f"should come to {exact:,} but wraps to {wrapped:,}. Compute it in 64 bits, as with `mul.wide`."
    )
    related = ((widening, "widened here, too late"), (view.operation, "the wrong address is used here"))
    return Defect(DefectKind.INDEX_OVERFLOW, wrapping, message, related)
