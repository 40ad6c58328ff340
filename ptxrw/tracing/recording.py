"""Records what some blocks do in a run: which lanes ran each operation, and which bytes and lanes they reached."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ptxrw.dimensions import Dimensions
from ptxrw.ir.matrices import MatMul
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Copy, Exchange, LaneRead, MemoryLoad, Step, TensorCopy
from ptxrw.ir.structure import flattened
from ptxrw.ir.symbols import Register, content
from ptxrw.machine.decoding import DecodedOperation
from ptxrw.machine.domain import Purpose
from ptxrw.machine.lanes import Flags, Indices, broadcast
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.tensors.boxes import units_of
from ptxrw.machine.tensors.requests import requests_of
from ptxrw.machine.threads import ThreadId, Threads
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import TRUE, Term
from ptxrw.undecided import Cause, OutOfBudgetError

MOST_BLOCKS = 8
_MOST_RECORDED = 1 << 26  # lanes and addresses
_WARPGROUP = 128  # threads

Place = tuple[Region, Threads | None]
"""A region, with the batch whose copies of it are meant unless it is global."""


@dataclass(frozen=True)
class TracedAccess:
    step: Step
    place: Place
    lanes: Indices  # numbered within the trace; -1 for a lane of a block that is not traced
    offsets: Indices
    size: int
    writes: bool


@dataclass(frozen=True)
class CopiedBytes:
    """Runs of `size` bytes. With no source, they are the fill of a copy that was clipped."""

    target: Place
    target_offsets: Indices
    size: int
    source: Place | None = None
    source_offsets: Indices | None = None


@dataclass
class TraceEvent:
    """Lanes have run an operation, or if `left` is there, have skipped a load and so left those bits in place."""

    decoded: DecodedOperation
    frame: Hashable
    lanes: Indices
    accesses: list[TracedAccess] = field(default_factory=list)
    copies: list[CopiedBytes] | None = None  # None if its copies could not be paired
    lane_reads: list[tuple[LaneRead, Indices, Indices]] = field(default_factory=list)  # readers and sources, or -1
    choices: dict[Term, Flags] = field(default_factory=dict)  # where each condition held, of a selection or a product
    left: dict[Register, Indices] | None = None


class WriterFinder(Observer):
    """Finds the stores to some bytes of a buffer, and keeps the last of each block."""

    def __init__(self, buffer: str, offsets: range) -> None:
        self._buffer, self._offsets = buffer, offsets
        self.writers: dict[Dimensions, tuple[ThreadId, Operation]] = {}

    def accessed(self, view: InstructionView, access: MemoryAccess) -> None:
        if access.written and access.region.space == "global" and access.region.name == self._buffer:
            hits = (access.offsets < self._offsets.stop) & (access.offsets + access.size > self._offsets.start)
            for thread in map(view.threads.identify, access.lanes[broadcast(hits, len(access.lanes))].tolist()):
                self.writers.pop(thread.block, None)
                self.writers[thread.block] = thread, view.operation


class Recorder(Observer):
    """Records the clusters of some blocks in full, and of all others only the stores to global memory."""

    def __init__(self, blocks: Collection[Dimensions]) -> None:
        self.events: list[TraceEvent] = []
        self.lane_count = 0
        self._blocks = blocks
        self._numbers: dict[Threads, Indices] = {}
        self._recorded = 0
        self._accesses: list[TracedAccess] = []
        self._unit_sizes: list[Indices] = []
        self._lane_reads: list[tuple[LaneRead, Indices, Indices]] = []
        self._choices: dict[Term, Flags] = {}

    def started(self, threads: Threads) -> None:
        """Each block starts at a whole warpgroup, so that a lane's number gives its warp."""
        is_named = np.zeros(threads.block_count, np.bool_)
        for block in self._blocks:
            is_named |= (threads.block_places == np.array(block)[:, None]).all(axis=0)
        is_traced = np.isin(threads.cluster, threads.cluster[is_named[threads.block]])
        blocks, slots = np.unique(threads.block[is_traced], return_inverse=True)
        stride = threads.per_block + -threads.per_block % _WARPGROUP
        self._numbers[threads] = numbers = np.full(threads.count, -1)
        numbers[is_traced] = self.lane_count + slots * stride + threads.in_block[is_traced]
        self.lane_count += len(blocks) * stride

    def issued(self, view: InstructionView) -> None:
        numbers = self._numbers[view.threads][view.lanes]
        if not (is_traced := numbers >= 0).any():
            return
        for condition in _conditions_of(view.decoded):
            self._choices[condition] = np.zeros(self.lane_count, np.bool_)
            self._choices[condition][numbers[is_traced]] = broadcast(view.holds(condition), len(numbers))[is_traced]
        if view.decoded.guard is not TRUE and any(isinstance(each, MemoryLoad) for each in view.decoded.effects or ()):
            skips = is_traced & ~view.holds(view.decoded.guard)
            if skips.any():
                values = {each: broadcast(view.value(content(each)), len(skips)) for each in view.operation.writes}
                left = {register: each[skips] for register, each in values.items()}
                self._add(TraceEvent(view.decoded, view.frame, numbers[skips], left=left))

    def stepping(self, view: InstructionView, step: Step) -> None:
        if isinstance(step, TensorCopy) and step.is_load:
            for each in requests_of(view, step):
                self._unit_sizes.append(units_of(each.layout, step.mode, each.coordinates, each.offsets).sizes.ravel())

    def accessed(self, view: InstructionView, access: MemoryAccess) -> None:
        place = access.region, None if access.region.space == "global" else view.threads
        lanes, offsets = self._numbers[view.threads][access.lanes], broadcast(access.offsets, len(access.lanes))
        self._accesses.append(TracedAccess(access.step, place, lanes, offsets, access.size, bool(access.written)))

    def exchanged(self, views: Sequence[InstructionView], step: Exchange) -> None:
        for view in views:
            numbers, own = self._numbers[view.threads][view.lanes], view.current_step
            if not (isinstance(own, Exchange) and (numbers >= 0).any()):
                continue
            for read in own.reads:
                lane, present = (view.integers(each, Purpose.LANE) for each in (read.lane, own.present))
                sources = np.where(present >> lane & 1, numbers - view.threads.in_warp[view.lanes] + lane, -1)
                self._lane_reads.append((read, numbers[numbers >= 0], sources[numbers >= 0]))

    def completed(self, view: InstructionView) -> None:
        numbers = self._numbers[view.threads][view.lanes]
        event = TraceEvent(view.decoded, view.frame, numbers[numbers >= 0], lane_reads=self._lane_reads)
        if len(event.lanes):
            event.choices = {condition: self._choices[condition] for condition in _conditions_of(view.decoded)}
            event.copies = _paired(self._accesses, self._unit_sizes)
        for each in self._accesses:
            is_kept = (each.lanes >= 0) | (each.writes and each.place[1] is None)
            if is_kept.any():
                kept = (each.lanes[is_kept], each.offsets[is_kept])
                event.accesses.append(TracedAccess(each.step, each.place, *kept, each.size, each.writes))
        self._accesses, self._unit_sizes, self._lane_reads = [], [], []
        if len(event.lanes) or event.accesses:
            self._add(event)

    def _add(self, event: TraceEvent) -> None:
        self._recorded += len(event.lanes) + sum(len(each.offsets) for each in event.accesses)
        if self._recorded > _MOST_RECORDED:
            reason = "the run is too long to trace; make the launch smaller, or give it `only_blocks`"
            raise OutOfBudgetError(reason, kind=Cause.WORK_LIMIT)
        self.events.append(event)


def is_choice(term: Term) -> bool:
    """Says whether a term selects by one predicate register, or its negation, so that a run can tell which it took."""
    if term.operator is not Operator.SELECT:
        return False
    condition = term.operands[0]
    plain = condition.operands[0] if condition.operator is Operator.NOT else condition
    return plain.operator is Operator.SYMBOL and isinstance(plain.attribute, Register)


def _conditions_of(decoded: DecodedOperation) -> list[Term]:
    selections = (value.operands[0] for value in decoded.assigned_values if is_choice(value))
    return [*selections, *(step.accumulates for step in flattened(decoded.effects) if isinstance(step, MatMul))]


def _paired(accesses: Sequence[TracedAccess], unit_sizes: Sequence[Indices]) -> list[CopiedBytes] | None:
    """Pairs the bytes that an operation's copies have written with those that they have read."""
    own = [each for each in accesses if isinstance(each.step, Copy | TensorCopy)]
    reads, writes = [each for each in own if not each.writes], [each for each in own if each.writes]
    if not writes:
        return []
    match writes[0].step:
        case Copy(update=None, byte_mask=None, ignored=None) if len(reads) <= 1 and len(writes) <= len(reads) + 1:
            pass
        case TensorCopy(is_load=False, reduction=None) if len(reads) == len(writes) == 1:
            pass
        case TensorCopy(is_load=True) if len(writes) == len(unit_sizes) == 1:
            return _clipped_tile(reads, writes[0], unit_sizes[0])
        case _:
            return None
    if any((len(read.offsets), read.size) != (len(writes[0].offsets), writes[0].size) for read in reads):
        return None
    sources = [*reads, None][: len(writes)]
    return [_copied(write, slice(None), 0, read) for write, read in zip(writes, sources, strict=True)]


def _clipped_tile(reads: Sequence[TracedAccess], tile: TracedAccess, sizes: Indices) -> list[CopiedBytes] | None:
    """A tensor copy reads its units in order of their size inside the tensor, each size in pieces from its start."""
    copies, pending = [], iter(reads)
    if len(sizes) != len(tile.offsets):
        return None
    for size in np.unique(sizes).tolist():
        start, rows = 0, sizes == size
        while start < size:
            if (read := next(pending, None)) is None or len(read.offsets) != rows.sum():
                return None
            copies.append(_copied(tile, rows, start, read))
            start += read.size
        copies += [_copied(tile, rows, start, None)] if start < tile.size else []
    return copies


def _copied(write: TracedAccess, rows: Flags | slice, start: int, read: TracedAccess | None) -> CopiedBytes:
    is_traced = write.lanes[rows] >= 0
    offsets = write.offsets[rows][is_traced] + start
    if read is None:
        return CopiedBytes(write.place, offsets, write.size - start)
    return CopiedBytes(write.place, offsets, read.size, read.place, read.offsets[is_traced])
