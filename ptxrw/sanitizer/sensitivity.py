"""Sensitivity analysis: which outputs of a kernel move with which of the choices that the ISA leaves open.

The runs only sample those choices. An element that moves is certainly not defined by the ISA, and one that stays is
only likely to be.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Access, Atomic, CancelCluster, Fence, MapUpdate, MbarrierTest, MbarrierUpdate, MemoryStep
from ptxrw.ir.structure import flattened
from ptxrw.launch.comparison import steps_apart
from ptxrw.launch.differences import Difference, Flags, differences, narrowed
from ptxrw.launch.elements import FloatType
from ptxrw.launch.tensor_maps import MAP_ALIGNMENT
from ptxrw.machine.decoding import DecodedOperation
from ptxrw.machine.lanes import Indices
from ptxrw.machine.nondeterminism import Nondeterminism
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.sanitizer.execution import Cell, Execution, KernelRuns, Output, needs_convergence

ERROR_MARGIN = 4  # a difference counts only if it is this many times larger than inexact results can make it
_FURTHER_ORDERS = range(16, 32)  # seeds


@dataclass(frozen=True)
class Sensitivity:
    """Compares a kernel's plain run with its other runs.

    Queries about a `Cell` compare bits, as equivalence does. Queries about a `Difference` or a buffer take all NaNs to
    be equal, as a comparison with the GPU must.
    """

    runs: KernelRuns

    def is_stable(self, cell: Cell, others: Iterable[Execution]) -> bool:
        return all(other.bits(cell) == self.runs.plain.bits(cell) for other in others)

    def spread(self, cell: Cell, others: Iterable[Execution]) -> float:
        """Returns the farthest that any of the other runs moves the cell."""
        return max((distance(cell, self.runs.plain, other) for other in others), default=0)

    def error_bound(self, cell: Cell) -> float:
        return self.spread(cell, self.runs.with_errors)

    def depends_on_schedule(self, output: Output, further: Iterable[Execution] = ()) -> bool:
        """Whether any element moves with the schedule, other than by the rounding of a float sum.

        If one element moves then all may, since a few schedules can agree on an element by chance.
        """
        plain, others = self.runs.plain, [*self.runs.with_other_schedules, *further]
        may_round = isinstance(output.type, FloatType) and self.runs.has(Nondeterminism.FLOAT_ATOMIC)
        moved = (Cell(output, int(index)) for other in others for index in plain.differences(other, output))
        return any(not may_round or self.spread(cell, others) > ERROR_MARGIN * self.error_bound(cell) for cell in moved)

    def moved_by(self, others: Iterable[Execution]) -> Iterator[Difference]:
        return (each for other in others for each in differences(self.runs.plain.buffers, other.buffers))

    @cached_property
    def communicates(self) -> bool:
        """Whether threads may observe each other's order without a data race."""
        return any(map(_communicates, self.runs.reached))

    @cached_property
    def schedule_dependent_elements(self) -> dict[str, Indices]:
        """The elements of each buffer that move with the order of threads and of their work, other than by rounding."""
        return self._moved_elements(self.runs.with_other_schedules if self.communicates else self.runs.with_late_work)

    @cached_property
    def _further_moved_elements(self) -> dict[str, Indices]:
        """The same over many more orders, since a few can agree on an element by chance."""
        orders = (self.runs.run(choices=replace(self.runs.choices, atomic_order=seed)) for seed in _FURTHER_ORDERS)
        return self._moved_elements(chain(self.runs.with_other_schedules, orders))

    def _moved_elements(self, others: Iterable[Execution]) -> dict[str, Indices]:
        moved = list(self.moved_by(others))
        if self.runs.has(Nondeterminism.FLOAT_ATOMIC):
            moved = narrowed(moved, self.exceeds_errors)
        elements: dict[str, Indices] = {}
        for each in moved:
            elements[each.name] = np.union1d(elements.get(each.name, each.indices), each.indices)
        return elements

    @cached_property
    def _writes(self) -> "BufferWrites":
        self.runs.run(writes := BufferWrites(self.schedule_dependent_elements))
        return writes

    @cached_property
    def fusion_dependent_buffers(self) -> set[str]:
        return {difference.name for difference in self.moved_by(self.runs.with_fusion)}

    @cached_property
    def _inexact_buffers(self) -> set[str]:
        return {difference.name for difference in self.moved_by(self.runs.with_errors)}

    def exceeds_schedules(self, difference: Difference) -> Flags:
        """Flags the elements of a difference from the plain run that no schedule explains."""
        if (moved := self.schedule_dependent_elements.get(difference.name)) is None:
            return np.full(len(difference.indices), True)
        exceeds = np.isin(difference.indices, moved, invert=True)
        if exceeds.any():
            exceeds = np.isin(difference.indices, self._further_moved_elements[difference.name], invert=True)
        return exceeds

    def is_apart_from_schedules(self, difference: Difference) -> Flags:
        """Flags the elements that are written only by operations none of whose results move with the schedule."""
        if difference.name not in self.schedule_dependent_elements:
            return np.full(len(difference.indices), True)
        moved, size = self._further_moved_elements[difference.name], difference.expected.type.size
        is_written, is_near = np.zeros((2, len(difference.indices)), np.bool_)
        written = [np.concatenate(each) // size for each in self._writes.offsets[difference.name].values()]
        for elements in written:
            is_own = np.isin(difference.indices, elements)
            is_written |= is_own
            is_near |= is_own & np.isin(elements, moved).any()
        flags: Flags = is_written & ~is_near
        return flags

    def exceeds_errors(self, difference: Difference) -> Flags:
        """Flags the elements that are farther off than inexact results explain."""
        bound = difference.spread(other.buffers for other in self.runs.with_errors)
        exceeds: Flags = (bound == 0) | (difference.gaps / ERROR_MARGIN > bound)
        element = difference.expected.type
        if isinstance(element, FloatType) and difference.name in self._inexact_buffers:
            # A final rounding to fewer bits hides most of what the runs have moved, so one ulp is always allowed.
            sides = (side.at(difference.indices) for side in (difference.expected, difference.actual))
            exceeds &= steps_apart(element, *sides) > 1
        return exceeds

    def lies_outside_maps(self, difference: Difference) -> Flags:
        """Flags the elements outside the tensor maps that the kernel makes, which each device encodes its own way."""
        halves = difference.indices * difference.expected.type.size // MAP_ALIGNMENT
        return np.isin(halves, list(self._made_maps.halves[difference.name]), invert=True)

    @cached_property
    def _made_maps(self) -> "_MapWrites":
        writes = _MapWrites()
        if any(isinstance(step, MapUpdate) for each in self.runs.reached for step in each.effects or ()):
            self.runs.run(writes)
        return writes

    def exceeds_nan_payloads(self, difference: Difference) -> Flags:
        """Flags the elements that do not depend on the payload of a NaN."""
        return ~difference.spread(other.buffers for other in self.runs.with_other_nans).astype(bool)


class BufferWrites(Observer):
    """Records the offsets of the bytes that each operation writes in the named buffers."""

    def __init__(self, names: Iterable[str]) -> None:
        self.offsets: dict[str, dict[Operation, list[Indices]]] = {name: {} for name in names}

    def accessed(self, view: InstructionView, access: MemoryAccess) -> None:
        if access.written and access.region.space == "global" and access.region.name in self.offsets:
            offsets = np.add.outer(access.offsets, np.arange(access.size)).ravel()
            self.offsets[access.region.name].setdefault(view.operation, []).append(offsets)


class _MapWrites(Observer):
    """Records the halves of tensor maps that the kernel writes, by buffer and by their number in it."""

    def __init__(self) -> None:
        self.halves: dict[str, set[int]] = defaultdict(set)

    def accessed(self, view: InstructionView, access: MemoryAccess) -> None:
        if isinstance(view.current_step, MapUpdate) and access.region.space == "global":
            self.halves[access.region.name].update((access.offsets // MAP_ALIGNMENT).tolist())


def distance(cell: Cell, one: Execution, other: Execution) -> float:
    """Returns zero only for equal bits. Unequal integers are infinitely far apart: they may be packed floats."""
    element, bits = cell.output.type, (one.bits(cell), other.bits(cell))
    if bits[0] == bits[1]:
        return 0
    gap = abs(element.decode(bits[0]) - element.decode(bits[1])) if isinstance(element, FloatType) else math.inf
    return math.inf if math.isnan(gap) else max(gap, math.ulp(0))


def _communicates(decoded: DecodedOperation) -> bool:
    for step in flattened(decoded.effects):
        if isinstance(step, Fence) and step.order in ("acquire", "release"):
            return True
        if isinstance(step, Atomic | CancelCluster):
            return True
        if isinstance(step, MemoryStep | MbarrierUpdate | MbarrierTest) and _names_an_order(step.access):
            return True
    return needs_convergence(decoded)


def _names_an_order(access: Access) -> bool:
    return access.is_mmio or (access.order != "weak" and not access.is_order_implied)
