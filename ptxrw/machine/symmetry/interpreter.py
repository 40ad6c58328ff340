"""Runs one operation of the slice in a group of clusters.

Nothing waits here, and no memory is written. The lanes only take their paths, so the order in which they do is
immaterial. An operation that raises `GroupSplit` has changed nothing, and is run again in each part.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

import numpy as np

from ptxrw.analysis.slicing import shaping_terms, subject_of
from ptxrw.ir import steps
from ptxrw.ir.matrices import MatMul, Redistribute
from ptxrw.ir.spaces import ADDRESS_WIDTH
from ptxrw.ir.structure import accesses_in, flattened
from ptxrw.ir.symbols import Register
from ptxrw.machine.domain import Storage
from ptxrw.machine.happens_before.clocks import ScopeLevel
from ptxrw.machine.lanes import Flags, Indices, broadcast, grouped
from ptxrw.machine.memory.access import AccessError, AccessRequest, ResolvedAccess
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.symmetry.footprints import AccessKind, Intervals
from ptxrw.machine.symmetry.groups import ClusterGroup, scalar
from ptxrw.machine.symmetry.sliced import SlicedKernel, SlicedOperation
from ptxrw.machine.symmetry.tensor_boxes import TensorBox
from ptxrw.machine.symmetry.values import GridValue, GroupSplit
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import FALSE, TRUE, Term, any_of, select, symbol
from ptxrw.terms.walk import subterms
from ptxrw.undecided import UndecidedError

_PRIVATE_SPACES = ("shared", "local")
_DIFFERENCE = symbol(0, ADDRESS_WIDTH) - symbol(1, ADDRESS_WIDTH)
# These matter only through their shaping terms.
_SHAPED_STEPS = (
    *(steps.Async, steps.Commit, steps.Wait, steps.Barrier, steps.Fence, steps.Exchange, steps.Sample, steps.Jump),
    *(steps.MbarrierInit, steps.MbarrierUpdate, steps.MbarrierTest, MatMul, Redistribute),
    *(steps.RegisterFence, steps.ResizeRegisters),
)


class ClusterFaultError(Exception):
    """The first cluster of the group makes a stray access, or traps."""

    def __init__(self, group: ClusterGroup) -> None:
        self.cluster = int(group.clusters[0])


@dataclass
class GroupStep:
    """One operation under way, in the `active` lanes."""

    kernel: SlicedKernel
    group: ClusterGroup
    sliced: SlicedOperation
    active: Flags
    _writes: dict[Register, tuple[GridValue, Flags | None]] = field(default_factory=dict)
    _results: dict[Term, GridValue] = field(default_factory=dict)
    _shapes: list[bytes] = field(default_factory=list)
    _footprints: list[tuple[Region, AccessKind, Intervals]] = field(default_factory=list)

    def prepare(self) -> list[tuple[int, Flags]]:
        """Works out all that the operation does, and returns the positions that the lanes go on to."""
        sliced, arrived = self.sliced, self.active
        self.active = self.where(sliced.guard, arrived)
        onwards = [(sliced.successor, arrived)]
        if sliced.effects or sliced.requirements:
            self._shapes += [sliced.operation.position.to_bytes(4), arrived.tobytes(), self.active.tobytes()]
        if self.active is arrived or self.active.any():
            onwards = self._take_effect(arrived) or onwards
            for each in sliced.assignments:
                value = self.value(each.value)
                if sliced.operation in self.kernel.access_slice.conditions:
                    self._shape(value, np.flatnonzero(self.active))
                self._writes[each.register] = self.group.after_write(each.register, self.active, value)
        return onwards

    def commit(self) -> None:
        self.group.registers.update(self._writes)
        self.group.trace.update(b"".join(self._shapes))
        for footprint in self._footprints:
            self.group.add_footprint(*footprint)

    def _take_effect(self, arrived: Flags) -> list[tuple[int, Flags]]:
        """Returns where the lanes go, if the operation may divert them."""
        for requirement in self.sliced.requirements:
            value, lanes = self.value(subject_of(requirement)), np.flatnonzero(self.active)
            # Lanes that agree still do when all are shifted.
            self._shape(replace(value, shifts=None) if requirement.is_about_lanes else value, lanes)
        for step in flattened(self.sliced.effects):
            shapes = [self._shape(self.value(term), np.flatnonzero(self.active)) for term in shaping_terms(step)]
            if isinstance(step, steps.Jump | steps.Leave):
                targets = self._targets(step, shapes)
                return [*targets, (self.sliced.successor, arrived & ~self.active)]
            self._account_for(step)
        return []

    def _targets(self, step: steps.Jump | steps.Leave, shapes: list[Lanes]) -> Iterable[tuple[int, Flags]]:
        if isinstance(step, steps.Leave):
            if step.how == "trap":
                raise ClusterFaultError(self.group)
            return []
        (indices,) = shapes
        if indices.max() >= len(step.positions):
            raise ClusterFaultError(self.group)
        if len(indices) == 1:
            return [(step.positions[int(indices[0])], self.active)]
        lanes = np.flatnonzero(self.active)
        return [(step.positions[index], self._flags(lanes[rows])) for index, rows in grouped(indices)]

    def _account_for(self, step: steps.Step) -> None:
        match step:
            case steps.MemoryLoad(access) | steps.Atomic(access) if self._may_be_signalled(access):
                raise self._unknown()
            case steps.MemoryLoad(access):
                self._access(access, self.active, access.size, AccessKind.READ)
            case steps.MemoryStore(access):
                self._access(access, self.active, access.size, AccessKind.WRITE)
            case steps.Atomic(access):
                self._access(access, self.active, access.size, _kind_of(step))
            case steps.Copy():
                self._copy(step)
            case steps.TensorCopy():
                self._copy_tensor(step)
            case _ if isinstance(step, _SHAPED_STEPS):
                for access in accesses_in(step):
                    self._shapes.append(self.where(access.when, self.active).tobytes())
            case _:
                raise self._unknown()

    def _copy(self, step: steps.Copy) -> None:
        """Bytes that are masked or ignored count as accessed, which can only add conflicts."""
        if not len(lanes := np.flatnonzero(self.where(step.target.when, self.active))):
            return
        filled, copied = (self.value(term).alike(lanes) for term in (step.filled, step.copied))
        change = AccessKind.WRITE if step.update is None else _kind_of(step.update.atomic)
        sides = (step.source, np.minimum(copied, filled), AccessKind.READ), (step.target, filled, change)
        for access, sizes, kind in sides:
            for size, rows in grouped(broadcast(sizes, len(lanes))):
                if size:
                    self._access(access, self._flags(lanes[rows]), size, kind)

    def _copy_tensor(self, step: steps.TensorCopy) -> None:
        active = self.where(step.tile.when, self.active)
        self._shapes.append(active.tobytes())
        change = AccessKind.WRITE if step.reduction is None else AccessKind.REDUCTION
        kind = AccessKind.READ if step.is_load else change
        for lane in np.flatnonzero(active)[:, None]:
            words = np.concatenate([self.value(each).alike(lane) for each in step.map])
            box = TensorBox(step, words, [self.value(each).in_lanes(lane) for each in step.coordinates])
            self._shapes.append(box.clipping().tobytes())
            for addresses, size in box.units():
                request = AccessRequest("global", addresses.lanes, size, 1, writes=not step.is_load)
                target, *others = self._resolved(lane.repeat(len(addresses.lanes)), request)
                if others:
                    raise ClusterFaultError(self.group)
                self._note(target.region, self._offsets(target, addresses, size, 1), size, kind)

    def _may_be_signalled(self, read: steps.Access) -> bool:
        """What a strong read synchronises with, and whether an update is lost, depends on the values."""
        is_strong = read.order != "weak" and read.space != "local"
        return is_strong and self.kernel.flag_reads.heeds(self.kernel.code.flow, self.sliced.operation)

    def _access(self, access: steps.Access, active: Flags, size: int, kind: AccessKind) -> None:
        active = self.where(access.when, active)
        self._shapes.append(active.tobytes())
        if not len(lanes := np.flatnonzero(active)):
            return
        address = self.value(access.address)
        if access.space in _PRIVATE_SPACES:
            self._shape(address, lanes)
            return
        for target in self._resolved(lanes, self._request(access, address, lanes, size, kind)):
            part = lanes if target.rows is None else lanes[target.rows]
            if target.region.space in _PRIVATE_SPACES:
                self._shape(address, part)
            else:
                self._shapes += [target.region.name.encode(), part.tobytes()]
                offsets = self._offsets(target, address.in_lanes(part), size, access.alignment)
                self._note(target.region, offsets, size, kind)

    def _request(
        self, access: steps.Access, address: GridValue, lanes: Indices, size: int, kind: AccessKind
    ) -> AccessRequest:
        """Returns the accesses of the first cluster."""
        addresses = broadcast(address.of_first_cluster, len(self.active))[lanes]
        return AccessRequest(access.space, addresses, size, access.alignment, kind is not AccessKind.READ)

    def _resolved(self, lanes: Indices, request: AccessRequest) -> list[ResolvedAccess]:
        try:
            return self.kernel.state.memory.resolve(lanes, request)
        except AccessError:
            raise ClusterFaultError(self.group) from None

    def _offsets(self, target: ResolvedAccess, address: GridValue, size: int, alignment: int) -> GridValue:
        """Splits off the clusters whose accesses do not lie, aligned, in the same region as those of the first."""
        base = address.of_first_cluster[:1] - target.offsets[:1].view(np.uint64)
        offsets, last = GridValue(ADDRESS_WIDTH, address.lanes - base, address.shifts), target.region.size - size
        if offsets.is_table:
            is_inside = ((offsets.lanes <= last) & (address.lanes & alignment - 1 == 0)).all(axis=1)
        elif (shifts := offsets.shifts) is None:
            return offsets
        else:
            least, most = -int(offsets.lanes.min()), last - int(offsets.lanes.max())
            if least <= shifts.low and shifts.high <= most and 1 << shifts.zeros >= alignment:
                return offsets
            is_inside = (least <= shifts.amounts) & (shifts.amounts <= most) & (shifts.amounts % alignment == 0)
        if not is_inside.all():
            raise GroupSplit(is_inside)
        return offsets

    def _note(self, region: Region, offsets: GridValue, size: int, kind: AccessKind) -> None:
        if kind is not AccessKind.READ:
            self.kernel.written.add(region)
        if region not in self.kernel.written:
            self.kernel.passed_over.add(region)
            if not self.kernel.for_proof:
                return
        if region not in self.group.origins:
            self.group.origins[region] = offsets.in_lanes(np.zeros(1, np.int64)).factored()
        operands = (offsets, self.group.origins[region])
        distances = self.group.evaluate(_DIFFERENCE, lambda leaf: operands[leaf.attribute])
        starts = self._shape(distances, np.arange(distances.lanes.shape[-1])).view(np.int64)
        if region in self.kernel.written:
            self._footprints.append((region, kind, Intervals(starts, starts + size)))

    def require_alike(self, terms: Iterable[Term]) -> None:
        """Makes the values of these terms in the active lanes part of the group's behaviour."""
        self._shapes += [self.sliced.operation.position.to_bytes(4), self.active.tobytes()]
        if len(lanes := np.flatnonzero(self.active)):
            for term in terms:
                self._shape(self.value(term), lanes)

    def _shape(self, value: GridValue, lanes: Indices) -> Lanes:
        """Makes the value in these lanes part of the group's behaviour, and returns it."""
        numbers = value.alike(lanes)
        if len(numbers) > 1 and (numbers == numbers[0]).all():
            numbers = numbers[:1]
        self._shapes += [len(numbers).to_bytes(4), numbers.astype(np.uint64, copy=False).tobytes()]
        return numbers

    def where(self, condition: Term, among: Flags) -> Flags:
        if condition is TRUE or not len(lanes := np.flatnonzero(among)):
            return among
        holds = self.value(condition).alike(lanes)
        return among if holds.all() else self._flags(lanes[broadcast(holds, len(lanes)) != 0])

    def _flags(self, lanes: Indices) -> Flags:
        flags = np.zeros_like(self.active)
        flags[lanes] = True
        return flags

    def value(self, term: Term) -> GridValue:
        if self.kernel.for_proof and (undefined := _undefined_when(term)) is not FALSE and self._may_hold(undefined):
            raise self._unknown()
        return self.group.evaluate(term, self._input)

    def _may_hold(self, condition: Term) -> bool:
        return bool(self.group.evaluate(condition, self._input).in_lanes(np.flatnonzero(self.active)).table().any())

    def _input(self, leaf: Term) -> GridValue:
        key = leaf.attribute
        if type(key) is Register:
            if self.kernel.for_proof and not self.group.has_written(key, self.active):
                raise self._unknown()
            return self.group.read(key, self.active)
        if leaf.operator is Operator.UNDEFINED:
            return scalar(0, leaf.width)
        if type(key) is not steps.Result:
            return self.kernel.fixed_value(leaf, self.group.clusters)
        if leaf not in self._results:
            self._results.update(self._results_with(leaf))
        return self._results[leaf]

    def _results_with(self, result: Term) -> Iterable[tuple[Term, GridValue]]:
        """Returns the value of a result, and of any others that come with it."""
        for step in flattened(self.sliced.effects):
            if isinstance(step, steps.TensorCopy) and result is step.size:
                return [(result, scalar(0, result.width))]  # it follows from the map, which is alike
            if isinstance(step, steps.MemoryLoad) and result in step.results:
                return zip(step.results, self._loaded(step), strict=True)
            if (
                isinstance(step, steps.MbarrierTest)
                and result is step.done
                and self.kernel.spins(self.sliced.operation)
            ):
                return [(result, scalar(1, result.width))]
            if isinstance(step, steps.Exchange) and (present := self.present(step)) is not None:
                if result is step.present:
                    return [(result, GridValue(result.width, present.view(np.uint64)))]
                for read in step.reads:
                    if read.result is result and (sources := self.sources(read, present)) is not None:
                        return [(result, self.value(read.value).in_lanes(sources))]
        raise self._unknown()

    def _loaded(self, step: steps.MemoryLoad) -> Iterator[GridValue]:
        access, lanes = step.access, np.flatnonzero(self.active)
        if self.where(access.when, self.active) is not self.active or access.space in _PRIVATE_SPACES:
            raise self._unknown()
        # The idle lanes repeat the load of another, as their own addresses may be stray.
        address = self.value(access.address).in_lanes(np.where(self.active, self.kernel.threads.all, lanes[0]))
        target, *others = self._resolved(lanes, self._request(access, address, lanes, access.size, AccessKind.READ))
        if others or target.region.space in _PRIVATE_SPACES or target.region in self.kernel.written:
            raise self._unknown()
        self.kernel.consulted.add(target.region)
        offsets, size = self._offsets(target, address, access.size, access.alignment), access.size // len(step.results)
        for start in range(0, access.size, size):
            yield self.group.arithmetic.mapped(8 * size, partial(_load, target.storage, start, size), offsets)

    def present(self, step: steps.Exchange) -> Indices | None:
        """Returns each lane's mask of those that take part, or None if that may depend on the schedule."""
        threads, lanes = self.kernel.threads, np.flatnonzero(self.active)
        if step.members is None:
            return threads.masks_of(lanes)[threads.warp] if step.aligned else None
        present, warps = np.zeros(threads.count, np.int64), threads.warp[lanes]
        present[lanes] = self.value(step.members).alike(lanes).view(np.int64) & threads.live_masks[warps]
        return None if (present[lanes] & ~threads.masks_of(lanes)[warps]).any() else present

    def sources(self, read: steps.LaneRead, present: Indices) -> Indices | None:
        """Returns the lane that each lane reads, or None if one of those takes no part."""
        threads, lanes = self.kernel.threads, np.flatnonzero(self.active)
        in_warp, sources = self.value(read.lane).alike(lanes).view(np.int64), threads.all.copy()
        sources[lanes] += in_warp - threads.in_warp[lanes]
        return sources if (present[lanes] >> in_warp & 1).all() else None

    def _unknown(self) -> UndecidedError:
        return UndecidedError("what this does may depend on data or on the schedule", self.sliced.operation.line)


@lru_cache(1 << 14)
def _undefined_when(root: Term) -> Term:
    """Returns a condition that holds wherever the term's value may have undefined bits."""
    when: dict[Term, Term] = {}
    for term in subterms([root]):
        operands = [when[each] for each in term.operands]
        if term.operator is Operator.SELECT:
            operands[1:] = [select(term.operands[0], *operands[1:])]
        when[term] = TRUE if term.operator is Operator.UNDEFINED else any_of(operands)
    return when[root]


def _kind_of(atomic: steps.Atomic) -> AccessKind:
    return AccessKind.REDUCTION if ScopeLevel.of(atomic.access.scope) is ScopeLevel.GRID else AccessKind.WRITE


def _load(storage: Storage, start: int, size: int, offsets: Sequence[Lanes]) -> Lanes:
    return storage.load(offsets[0].view(np.int64) + start, size)
