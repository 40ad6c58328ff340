"""The value of a term in every thread of a group of clusters, and exact arithmetic on such values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ptxrw.machine.lanes import Flags, Indices, picked
from ptxrw.terms.evaluation import WORD, Lanes, signed_lanes
from ptxrw.terms.operators import COMPARISONS, DIVISIONS, Operator, mask, trailing_zeros
from ptxrw.terms.term import Term

Elementwise: TypeAlias = Callable[[Sequence[Lanes]], Lanes]

_LARGEST_TABLE = 1 << 16  # entries, so that a table stays in the processor's cache
_MOST_PARTS = 16  # into which a group is cut at once for its size
_BITWISE = (Operator.AND, Operator.OR, Operator.XOR)
_EXTENSIONS = (Operator.CONCAT, Operator.SIGN_EXTEND)


class GroupSplit(Exception):  # noqa: N818  # it is no error
    """The clusters of a group cannot go on together. Those with equal labels are to try again as a group."""

    def __init__(self, labels: Lanes) -> None:
        self.labels = labels


@dataclass(frozen=True, eq=False)
class Shifts:
    """What each cluster adds to the values of the first, as signed numbers. Not all are zero."""

    amounts: Indices

    @cached_property
    def low(self) -> int:
        return int(self.amounts.min())

    @cached_property
    def high(self) -> int:
        return int(self.amounts.max())

    @cached_property
    def zeros(self) -> int:
        """The number of low bits that are zero in all amounts."""
        return trailing_zeros(int(np.bitwise_or.reduce(self.amounts)) & mask(WORD), WORD)


@dataclass(slots=True, eq=False)
class GridValue:
    """`lanes` is either the first cluster's values, or a *table* with a row for each cluster, which has no shifts."""

    width: int
    lanes: Lanes
    shifts: Shifts | None = None

    @classmethod
    def shifted(cls, width: int, lanes: Lanes, amounts: Lanes) -> GridValue:
        """`amounts` are unsigned, and count modulo the width."""
        return cls(width, lanes, Shifts(signed) if (signed := signed_lanes(amounts, width)).any() else None)

    @property
    def is_table(self) -> bool:
        return self.lanes.ndim > 1

    @property
    def is_alike(self) -> bool:
        """Whether it is known to be the same in all clusters."""
        return self.shifts is None and self.lanes.ndim == 1

    @property
    def is_scalar(self) -> bool:
        return self.is_alike and len(self.lanes) == 1

    @property
    def of_first_cluster(self) -> Lanes:
        return self.lanes[0] if self.is_table else self.lanes

    def table(self, lanes: slice = slice(None)) -> Lanes:
        """Returns the values by cluster and lane. Along either axis, one entry stands for all."""
        if self.is_table:
            return self.lanes[:, lanes]
        if self.shifts is None:
            return self.lanes[None, lanes]
        return np.asarray(self.lanes[lanes] + self.shifts.amounts.view(np.uint64)[:, None] & mask(self.width))

    def in_lanes(self, lanes: Indices) -> GridValue:
        if self.lanes.shape[-1] == 1:
            return self
        chosen = self.lanes[..., lanes]
        return GridValue(self.width, chosen[..., :1] if (chosen == chosen[..., :1]).all() else chosen, self.shifts)

    def in_clusters(self, clusters: Indices) -> GridValue:
        if self.is_table:
            return GridValue(self.width, self.lanes[clusters]).factored()
        if self.shifts is None:
            return self
        amounts = self.shifts.amounts[clusters].view(np.uint64)
        return GridValue.shifted(self.width, self.lanes + amounts[0] & mask(self.width), amounts - amounts[0])

    def factored(self) -> GridValue:
        """Turns a table into lanes and shifts, if it has that form."""
        if not self.is_table or self.width > WORD:
            return self
        table = self.lanes
        for rows in (table[[1 % len(table), -1]], table):  # most tables fail in the first two
            moves = rows - table[0] & mask(self.width)
            if not (moves == moves[:, :1]).all():
                return self
        lanes = table[0, :1] if (table[0] == table[0, 0]).all() else table[0]
        return GridValue.shifted(self.width, lanes.copy(), moves[:, 0])

    def alike(self, lanes: Indices) -> Lanes:
        """Returns the values in these lanes, or one for all. Raises `GroupSplit` if they depend on the cluster."""
        if self.shifts is not None:
            raise GroupSplit(self.shifts.amounts)
        if not self.is_table:
            return picked(self.lanes, lanes)
        rows = np.ascontiguousarray(self.in_lanes(lanes).lanes, np.uint64)
        if (rows != rows[0]).any():
            raise GroupSplit(np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_inverse=True)[1])
        return np.asarray(rows[0])

    def ranges(self, *, signed: bool = False) -> tuple[Lanes, Lanes]:
        """Returns each cluster's least and greatest value. The greatest is the smaller where the values wrap around.

        Signed values are biased, so that they compare as unsigned ones.
        """
        lanes = self.lanes ^ np.uint64(signed << self.width - 1)
        ends = GridValue(self.width, np.array([lanes.min(), lanes.max()]), self.shifts).table()
        return ends[:, 0], ends[:, 1]

    def is_unwrapped(self, *, signed: bool = False) -> Flags | bool:
        """Says for which clusters the shift carries either all lanes or none across the end of the range."""
        if self.is_unwrapped_for_all(signed=signed):
            return True
        least, greatest = self.ranges(signed=signed)
        return least <= greatest

    def is_unwrapped_for_all(self, *, signed: bool = False) -> bool:
        """Says whether every value is the sum of its lane and its shift as integers."""
        if self.shifts is None:
            return True
        lanes = self.lanes ^ np.uint64(1 << self.width - 1) if signed else self.lanes
        return int(lanes.min()) + self.shifts.low >= 0 and int(lanes.max()) + self.shifts.high <= mask(self.width)


class GridArithmetic:
    """Computes with the values of one group. Each method may raise `GroupSplit`."""

    def __init__(self, clusters: int) -> None:
        self._clusters = clusters
        self.nodes = self.entries = 0  # the operators and the array entries computed since its owner last took note

    def node(self, term: Term, compute: Elementwise, operands: Sequence[GridValue]) -> GridValue:
        """Applies the operator at the root of a term."""
        if all(each.is_alike for each in operands):
            return GridValue(term.width, compute([each.lanes for each in operands]))
        if term.width > WORD or any(each.is_table or each.width > WORD for each in operands):
            return self._tabulated(term.width, compute, operands)
        if term.operator is Operator.SELECT and operands[0].is_scalar:
            return operands[1 if operands[0].lanes[0] else 2]
        if term.operator is Operator.SUBTRACT and _have_equal_shifts(*operands):
            return GridValue(term.width, compute([each.lanes for each in operands]))
        if (shifts := _kept_shifts(term, operands)) is not None:
            return GridValue(term.width, compute([each.lanes for each in operands]), shifts)
        is_affine = all(len(each.lanes) == 1 for each in operands) or _is_affine(term, operands)
        if np.all(is_affine):
            return self._probed(term.width, compute, operands)
        if 2 * np.count_nonzero(is_affine) >= self._clusters and np.ndim(is_affine):
            raise GroupSplit(np.asarray(is_affine))
        for each in operands:
            if each.width == 1 and each.shifts is not None:
                raise GroupSplit(each.shifts.amounts)
        return self._tabulated(term.width, compute, operands)

    def mapped(self, width: int, compute: Elementwise, operand: GridValue) -> GridValue:
        """Applies a function of which nothing is known."""
        if operand.is_alike:
            return GridValue(width, compute([operand.lanes]))
        return self._tabulated(width, compute, [operand]).factored()

    def _probed(self, width: int, compute: Elementwise, operands: Sequence[GridValue]) -> GridValue:
        """The result is known to be affine, so one lane gives the shifts of all."""
        self.entries += self._clusters * (1 + len(operands))
        probe = compute([each.table(slice(1)).ravel() for each in operands])
        return GridValue.shifted(width, compute([each.lanes for each in operands]), probe - probe[0])

    def _tabulated(self, width: int, compute: Elementwise, operands: Sequence[GridValue]) -> GridValue:
        lanes = max(each.lanes.shape[-1] for each in operands)
        if lanes > 1 and self._clusters > (fitting := max(_LARGEST_TABLE // lanes, 1)):
            raise GroupSplit(np.arange(self._clusters) // max(fitting, -(-self._clusters // _MOST_PARTS)))
        shape = (self._clusters, lanes)
        self.entries += self._clusters * lanes * (1 if width <= WORD else WORD)
        columns = [each.lanes if each.is_scalar else np.broadcast_to(each.table(), shape).ravel() for each in operands]
        return GridValue(width, compute(columns).reshape(shape))


def _kept_shifts(term: Term, operands: Sequence[GridValue]) -> Shifts | None:
    """Returns the shifts of an operand, if they are those of the result too. This spares a pass over the clusters."""
    first, *others = operands
    if term.operator is Operator.ADD and first.shifts is None:
        return others[0].shifts
    if first.shifts is None or any(each.shifts for each in others):
        return None
    if term.operator in _EXTENSIONS:
        return first.shifts if first.is_unwrapped_for_all(signed=term.operator is Operator.SIGN_EXTEND) else None
    if term.operator is Operator.EXTRACT and term.attribute == 0:
        return first.shifts if max(-first.shifts.low, first.shifts.high) < 1 << term.width - 1 else None
    return first.shifts if term.operator in (Operator.ADD, Operator.SUBTRACT) else None


def _is_affine(term: Term, operands: Sequence[GridValue]) -> Flags | bool:
    """Says for which clusters the results are certain to differ by one shift in all lanes."""
    first, last = operands[0], operands[-1]
    match term.operator:
        case Operator.ADD | Operator.SUBTRACT | Operator.NOT:
            return True
        case Operator.MULTIPLY:
            return first.is_scalar or last.is_scalar
        case Operator.SHIFT_LEFT:
            return last.is_scalar
        case Operator.SIGN_EXTEND:
            return first.is_unwrapped(signed=True)
        case Operator.CONCAT:
            return np.logical_and.reduce(np.broadcast_arrays(*(each.is_unwrapped() for each in operands[:-1])))  # type: ignore[no-any-return]
        case Operator.EXTRACT:
            return _carries_alike(first, term.attribute)
        case Operator.SELECT:
            return first.is_alike and _have_equal_shifts(operands[1], last)
        case operator if operator in _BITWISE:
            return _have_disjoint_bits(operands) or _masks_alike(first, last) or _masks_alike(last, first)
        case operator if operator in COMPARISONS:
            return (operator is Operator.EQUAL and _have_equal_shifts(first, last)) or _is_decided(
                operator, first, last
            )
        case operator if operator in DIVISIONS:
            return _divides_shifts(first, last)
    return False


def _have_equal_shifts(one: GridValue, other: GridValue) -> bool:
    if one.shifts is None or other.shifts is None or one.shifts is other.shifts:
        return one.shifts is other.shifts
    return np.array_equal(one.shifts.amounts, other.shifts.amounts)


def _carries_alike(value: GridValue, bits: int) -> bool:
    """Says whether, in each cluster, the shift carries out of these low bits in all lanes or in none."""
    if value.shifts is None or value.shifts.zeros >= bits:
        return True
    return bool(
        np.all(GridValue.shifted(bits, value.lanes & mask(bits), value.shifts.amounts.view(np.uint64)).is_unwrapped())
    )


def _have_disjoint_bits(operands: Sequence[GridValue]) -> bool:
    """Says whether the lanes differ only below the lowest bit of any shift."""
    zeros = min(each.shifts.zeros for each in operands if each.shifts)
    return not any(((each.lanes ^ each.lanes[0]) >> zeros).any() for each in operands)


def _masks_alike(value: GridValue, bits: GridValue) -> bool:
    """Says whether a constant cuts the value into fields between which it carries alike."""
    edges = int(bits.lanes[0]) ^ int(bits.lanes[0]) << 1
    return bits.is_scalar and all(_carries_alike(value, bit) for bit in range(1, value.width) if edges >> bit & 1)


def _is_decided(operator: Operator, left: GridValue, right: GridValue) -> Flags:
    """Says for which clusters the ranges of the operands give all lanes the same result."""
    signed = operator is Operator.SIGNED_LESS
    (left_low, left_high), (right_low, right_high) = left.ranges(signed=signed), right.ranges(signed=signed)
    is_above = left_low > right_high if operator is Operator.EQUAL else left_low >= right_high
    return np.asarray((left_low <= left_high) & (right_low <= right_high) & ((left_high < right_low) | is_above))


def _divides_shifts(dividend: GridValue, divisor: GridValue) -> bool:
    """Says whether a positive constant divides every shift of a value that is never negative."""
    if not divisor.is_scalar or dividend.shifts is None:
        return False
    sign, number, shifts = 1 << dividend.width - 1, int(divisor.lanes[0]), dividend.shifts
    is_natural = int(dividend.lanes.min()) + shifts.low >= 0 and int(dividend.lanes.max()) + shifts.high < sign
    return is_natural and 0 < number < sign and not (shifts.amounts % number).any()
