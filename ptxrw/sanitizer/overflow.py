"""Finds a 32-bit index that wraps, is then widened, and goes into the address of an access that happens.

Sums, products and left shifts are repeated beside the run on numbers that do not wrap. Anything else, such as a mask
or a remainder, takes the wrapped bits on purpose.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Atomic, Copy, MemoryLoad, MemoryStore, Step
from ptxrw.ir.symbols import Register
from ptxrw.ir.types import TYPES, TypeKind
from ptxrw.isa.builder import value_of
from ptxrw.isa.operands import Address, Operand
from ptxrw.machine.context import Frame
from ptxrw.machine.lanes import Indices, broadcast, first
from ptxrw.machine.observer import InstructionView, Observer
from ptxrw.records import record
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.syntax.tree import Integer
from ptxrw.terms.evaluation import signed_lanes

# Two rows: with the inputs of the arithmetic taken as signed, and as unsigned. A wrap must show in both.
Exact: TypeAlias = NDArray[np.float64]

_FORMULAS: dict[str, Callable[..., Exact]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "mad": lambda a, b, c: a * b + c,
    "shl": lambda a, b: a * 2.0 ** np.clip(b[1], 0, 32),
}
_ARITHMETIC = frozenset({*_FORMULAS, "mov", "cvt", "cvta"})
_HALF_RANGE = 2.0**31
_NONE = -1


@record
class _Trail:
    """What is known of a register in each lane. Operations are given by their positions."""

    exact: Exact  # NaN where it is no result of arithmetic
    wrapped_at: Indices
    widened_at: Indices

    @classmethod
    def blank(cls, count: int) -> _Trail:
        return cls(np.full((2, count), np.nan), np.full(count, _NONE), np.full(count, _NONE))

    def at(self, lanes: Indices) -> _Trail:
        return _Trail(self.exact[:, lanes], self.wrapped_at[lanes], self.widened_at[lanes])

    def put(self, lanes: Indices | NDArray[np.bool_], other: _Trail) -> None:
        self.exact[:, lanes], self.wrapped_at[lanes] = other.exact, other.wrapped_at
        self.widened_at[lanes] = other.widened_at


class OverflowChecker(Observer):
    def __init__(self) -> None:
        self._trails: WeakKeyDictionary[Frame, dict[Register, _Trail]] = WeakKeyDictionary()
        self._found: dict[Operation, Defect] = {}
        self._next: _Trail | None = None  # for the destination of the operation that is under way

    @property
    def defects(self) -> list[Defect]:
        return list(self._found.values())

    def issued(self, view: InstructionView) -> None:
        self._next = None
        if _is_arithmetic(view.operation) and view.decoded.effects == ():
            active = view.where(view.holds(view.decoded.guard))
            with np.errstate(all="ignore"):
                self._next = None if active is None else self._derived(active)

    def completed(self, view: InstructionView) -> None:
        trails, derived, self._next = self._trails.setdefault(view.frame, {}), self._next, None
        for register in view.operation.writes:
            if derived is not None and register not in trails:
                trails[register] = _Trail.blank(view.threads.count)
            if register in trails:
                trails[register].put(view.lanes, derived or _Trail.blank(len(view.lanes)))

    def _trail(self, view: InstructionView, operand: Operand | None) -> _Trail:
        trail = self._trails.get(view.frame, {}).get(operand) if isinstance(operand, Register) else None
        return _Trail.blank(len(view.lanes)) if trail is None else trail.at(view.lanes)

    def _narrow(self, view: InstructionView, operand: Operand) -> _Trail:
        trail = self._trail(view, operand)
        bits = broadcast(view.value(value_of(operand, TYPES["b32"], relaxed=True)), len(view.lanes))
        signed = signed_lanes(bits, 32)
        as_given = np.stack([signed, signed if isinstance(operand, Integer) else bits.view(np.int64)])
        return _Trail(np.where(np.isnan(trail.exact), as_given, trail.exact), trail.wrapped_at, trail.widened_at)

    def _derived(self, view: InstructionView) -> _Trail:
        operation = view.operation
        spelling, (_, *sources) = operation.spelling, operation.operands
        if spelling.type.width == 32 and "wide" not in spelling:
            return _computed(operation, [self._narrow(view, source) for source in sources])
        narrow = len(sources[:2]) if spelling.types[-1].width == 32 else 0
        widened = [_widened(operation, self._narrow(view, source)) for source in sources[:narrow]]
        result = _Trail.blank(len(view.lanes))
        for trail in (*widened, *(self._trail(view, source) for source in sources[narrow:])):
            is_spoilt = trail.widened_at != _NONE
            result.put(is_spoilt, trail.at(np.flatnonzero(is_spoilt)))
        return result

    def stepping(self, view: InstructionView, step: Step) -> None:
        if not isinstance(step, MemoryLoad | MemoryStore | Atomic | Copy) or (
            isinstance(step, Copy) and step.copied.value is None
        ):
            return
        for operand in view.operation.operands:
            if isinstance(operand, Address):
                trail = self._trail(view, operand.base)
                if (is_spoilt := trail.widened_at != _NONE).any():
                    defect = _sighting(view, trail, first(is_spoilt))
                    self._found.setdefault(defect.operation, defect)


def _is_arithmetic(operation: Operation) -> bool:
    spelling = operation.spelling
    if operation.opcode not in _ARITHMETIC or spelling.choice("hi|sat|cc|pack") or len(operation.writes) != 1:
        return False
    widths = [each.width for each in spelling.types if each.kind is not TypeKind.FLOAT and each.lanes == 1]
    is_plain = all(isinstance(operand, Register | Integer) for operand in operation.operands)
    return is_plain and len(widths) == len(spelling.types) and widths in ([32], [64], [64, 32], [64, 64])


def _computed(operation: Operation, sources: list[_Trail]) -> _Trail:
    formula = _FORMULAS.get(operation.opcode)
    exact = formula(*(trail.exact for trail in sources)) if formula else sources[0].exact
    earlier = np.max([trail.wrapped_at for trail in sources], axis=0)
    wrapped_at = np.where(_fits(exact, signed=True), _NONE, np.where(earlier == _NONE, operation.position, earlier))
    return _Trail(exact, wrapped_at, np.full(len(earlier), _NONE))


def _fits(exact: Exact, *, signed: bool) -> NDArray[np.bool_]:
    """A small negative number passes for unsigned too: that mistake is no overflow."""
    return np.asarray(((exact >= -_HALF_RANGE) & (exact < (_HALF_RANGE if signed else 2 * _HALF_RANGE))).any(axis=0))


def _widened(operation: Operation, source: _Trail) -> _Trail:
    is_spoilt = (source.wrapped_at != _NONE) & ~_fits(source.exact, signed=operation.spelling.types[-1].signed)
    return _Trail(source.exact, source.wrapped_at, np.where(is_spoilt, operation.position, _NONE))


def _sighting(view: InstructionView, trail: _Trail, row: int) -> Defect:
    operations = view.flow.routine.operations
    wrapping, widening = operations[trail.wrapped_at[row]], operations[trail.widened_at[row]]
    signed = widening.spelling.types[-1].signed
    exact = int(trail.exact[0 if signed else 1, row])
    wrapped = (exact + signed * 2**31) % 2**32 - signed * 2**31
    message = (
        f"this 32-bit index overflows before it is widened. In {view.threads.identify(int(view.lanes[row]))} it "
        f"should come to {exact:,} but wraps to {wrapped:,}. Compute it in 64 bits, as with `mul.wide`."
    )
    related = ((widening, "widened here, too late"), (view.operation, "the wrong address is used here"))
    return Defect(DefectKind.INDEX_OVERFLOW, wrapping, message, related)
