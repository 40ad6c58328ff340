"""Walks a trace backwards, with the bytes that are demanded. A register's are a bit mask for each lane."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ptxrw.analysis.bit_sources import MAY_BE_ONE, BitSources, union
from ptxrw.ir.matrices import TILE_UNIT, Fragment, MatMul, Redistribute, SharedTile
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import (
    Async,
    Atomic,
    Call,
    Copy,
    Exchange,
    MemoryLoad,
    MemoryStore,
    Result,
    Step,
    TensorCopy,
)
from ptxrw.ir.structure import flattened, terms_in
from ptxrw.ir.symbols import Register
from ptxrw.machine.lanes import Flags, Indices
from ptxrw.machine.matrices import cell_numbers
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term
from ptxrw.terms.walk import inputs
from ptxrw.tracing.recording import Place, Recorder, TracedAccess, TraceEvent, is_choice

_ALL_BYTES = -1
_NOWHERE = np.empty(0, np.int64)
_STEERING_TERMS = ("address", "when", "coordinates", "lane", "copied")


@dataclass
class Slice:
    operations: dict[Operation, None] = field(default_factory=dict)  # from the store backwards
    memory: dict[Place, Indices] = field(default_factory=lambda: defaultdict(lambda: _NOWHERE))  # bytes, in order
    masked: dict[Operation, list[int | None]] = field(default_factory=lambda: defaultdict(list))  # bits that stood in
    undefined: dict[Operation, str] = field(default_factory=dict)  # with what it used
    gaps: dict[Operation, str] = field(default_factory=dict)


def backward_slice(trace: Recorder, place: Place, offsets: range, *, with_steering: bool) -> Slice:
    """Slices on some bytes at the end of a run. `with_steering` also follows addresses, guards and choices."""
    slicer = _Slicer(trace.lane_count, with_steering)
    slicer.found.memory[place] = np.array(offsets)
    for event in reversed(trace.events):
        slicer.undo(event)
    return slicer.finished()


class _Slicer:
    def __init__(self, lane_count: int, with_steering: bool) -> None:
        self.found = Slice()
        self._lane_count = lane_count
        self._with_steering = with_steering
        self._registers: dict[tuple[Hashable, Register], Indices] = defaultdict(self._nothing)
        self._results: dict[Term, Indices] = defaultdict(self._nothing)  # of the operation in hand
        self._readers: dict[tuple[Hashable, Register] | Place, Operation] = {}  # the earliest of each
        self._byte_sources: dict[Term, list[list[tuple[Term, int]]]] = {}
        self._call: Operation | None = None
        self._involved = self._nothing()  # the lanes in which the operation in hand matters
        self._event: TraceEvent

    def _nothing(self) -> Indices:
        return np.zeros(self._lane_count, np.int64)

    def undo(self, event: TraceEvent) -> None:
        self._event, self._involved = event, self._nothing()
        self._results.clear()
        if event.left is not None:
            self._undo_skipped_load(event.left)
        else:
            self._undo_assignments()
            steps = list(flattened(event.decoded.effects))
            if any(getattr(step, "update", None) or getattr(step, "reduction", None) for step in steps):
                steps = []  # a copy that reduces pairs its elements out of an observer's sight
            for step in reversed(steps):
                self._undo_step(step)
            for access in (each for each in event.accesses if each.writes and each.step not in steps):
                self._stop_at(access.step, [access])
        if not len(lanes := np.flatnonzero(self._involved)):
            return
        # Compilers give the load of a parameter the source line of whatever stands before it.
        if not any(each.place[0].space == "param" for each in event.accesses):
            self.found.operations.setdefault(event.decoded.operation)
        if self._with_steering:
            named = (term for name, term in terms_in(event.decoded.effects) if name in _STEERING_TERMS)
            for term in (event.decoded.guard, *(named if event.left is None else ())):
                self._demand(term, lanes, _ALL_BYTES)

    def finished(self) -> Slice:
        """Nothing has written what is still demanded, unless a call has passed it."""
        unwritten: dict[Operation, str] = {}
        for key, demanded in self._registers.items():
            if demanded.any():
                unwritten[self._readers[key]] = f"{key[1].name}, which nothing has written"
        for place, offsets in self.found.memory.items():
            if len(offsets) and place[0].initial is None:
                unwritten[self._readers[place]] = f"bytes of {place[0]} that nothing has written"
        if unwritten and self._call is not None:
            self.found.gaps[self._call] = "the arguments and results of a call"
        else:
            self.found.undefined |= unwritten
        return self.found

    def _undo_skipped_load(self, left: dict[Register, Indices]) -> None:
        for register, values in left.items():
            if (is_used := self._registers[self._event.frame, register][self._event.lanes] != 0).any():
                self._involved[self._event.lanes[is_used]] = 1
                self.found.masked[self._event.decoded.operation] += values[is_used].tolist()

    def _undo_assignments(self) -> None:
        lanes, taken = self._event.lanes, []
        for assignment in self._event.decoded.assignments:
            demanded = self._registers.get((self._event.frame, assignment.register))
            if demanded is not None and (wanted := demanded[lanes]).any():
                demanded[lanes] = 0
                self._involved[lanes] |= wanted
                taken.append((assignment.value, wanted))
        for value, wanted in taken:
            if is_choice(value):
                condition, if_true, if_false = value.operands
                holds = self._event.choices[condition][lanes]
                self._demand(if_true, lanes, wanted * holds)
                self._demand(if_false, lanes, wanted * ~holds)
                self._demand(condition, lanes, (wanted != 0) * self._with_steering)
            else:
                self._demand(value, lanes, wanted)

    def _demand(self, term: Term, lanes: Indices, wanted: Indices | int) -> None:
        """Demands the bytes of a term's inputs on which its wanted bytes depend. A lane may be named many times."""
        operation, masks = self._event.decoded.operation, np.broadcast_to(wanted, len(lanes))
        for byte, sources in enumerate(self._sources_of(term)):
            for source, mask in sources if len(chosen := lanes[masks >> byte & 1 != 0]) else ():
                if source.operator is Operator.UNDEFINED:
                    self.found.undefined[operation] = "bits that the instruction leaves undefined"
                elif isinstance(source.attribute, Register):
                    self._registers[self._event.frame, source.attribute][chosen] |= mask
                    self._readers[self._event.frame, source.attribute] = operation
                elif isinstance(source.attribute, Result):
                    self._results[source][chosen] |= mask

    def _sources_of(self, term: Term) -> list[list[tuple[Term, int]]]:
        """Returns, for each byte of a term, the inputs that it depends on, each with a mask of its bytes."""
        if term not in self._byte_sources:
            firsts, count = {}, MAY_BE_ONE
            for each in inputs([term]):
                firsts[each], count = count, count + _size(each)
            bits = BitSources(lambda each: [1 << firsts[each] + bit // 8 | MAY_BE_ONE for bit in range(each.width)])(
                term
            )
            wholes = (union(bits[start : start + 8]) for start in range(0, term.width, 8))
            self._byte_sources[term] = [
                [(each, mask) for each, first in firsts.items() if (mask := whole >> first & (1 << _size(each)) - 1)]
                for whole in wholes
            ]
        return self._byte_sources[term]

    def _undo_step(self, step: Step) -> None:
        accesses = [each for each in self._event.accesses if each.step == step] if self._event.accesses else []
        match step:
            case MemoryLoad(_, results):
                for access in accesses:
                    self._undo_load(access, results)
            case MemoryStore(_, values):
                for access in accesses:
                    self._undo_store(access, values, replaces=True)
            case Atomic(_, old, new):
                for access in accesses:
                    self._undo_store(access, (new,), replaces=old not in inputs([new]))
                    self._undo_load(access, (old,))
            case Exchange():
                for read, readers, sources in self._event.lane_reads:
                    self._undo_lane_read(read.value, sources, self._results[read.result][readers])
            case Copy() | TensorCopy() if self._event.copies is not None:
                self._undo_copies(accesses)
            case Redistribute(source, result) if (groups := self._groups(result)) is not None:
                self._demand_cells(source, groups, self._wanted_cells(result, groups))
            case MatMul(metadata=None) if (groups := self._groups(step.result)) is not None:
                self._undo_product(step, groups, accesses)
            case Call():
                self._call = self._event.decoded.operation
                self._stop_at(step, accesses)
            case Async():
                pass  # its inner steps are undone by themselves
            case _:
                self._stop_at(step, accesses)

    def _undo_lane_read(self, value: Term, sources: Indices, wanted: Indices) -> None:
        if wanted[sources < 0].any():
            self.found.undefined[self._event.decoded.operation] = "the value of a lane that takes no part"
        self._demand(value, sources[sources >= 0], wanted[sources >= 0])

    def _stop_at(self, step: Step, accesses: Sequence[TracedAccess]) -> None:
        is_given = any(self._results[term].any() for _, term in terms_in(step) if term in self._results)
        written = [
            self._written(each.place, each.offsets, each.size, replaces=True) for each in accesses if each.writes
        ]
        # An mbarrier's state or a clock steers many a kernel, and holds none of its data.
        if any(each.any() for each in written) or (is_given and not self._with_steering):
            self.found.gaps[self._event.decoded.operation] = f"the operands of {self._event.decoded.operation.kind}"

    def _written(self, place: Place, offsets: Indices, size: int, *, replaces: bool) -> Flags:
        """Says which bytes of each write are demanded. If it `replaces` them, they are no longer."""
        if not len(demanded := self.found.memory[place]):
            return np.zeros((len(offsets), size), np.bool_)
        written = offsets[:, None] + np.arange(size)
        is_hit: Flags = demanded[np.minimum(np.searchsorted(demanded, written), len(demanded) - 1)] == written
        if replaces and is_hit.any():
            self.found.memory[place] = np.setdiff1d(demanded, written[is_hit])
        return is_hit

    def _demand_memory(self, place: Place, offsets: Indices) -> None:
        if offsets.size:
            self.found.memory[place] = np.union1d(self.found.memory[place], offsets)
            self._readers[place] = self._event.decoded.operation

    def _undo_load(self, access: TracedAccess, results: Sequence[Term]) -> None:
        size, is_traced = access.size // len(results), access.lanes >= 0
        for index, result in enumerate(results):
            if result in self._results:
                is_wanted = self._results[result][access.lanes[is_traced], None] >> np.arange(size) & 1 != 0
                starts = access.offsets[is_traced, None] + index * size
                self._demand_memory(access.place, (starts + np.arange(size))[is_wanted])

    def _undo_store(self, access: TracedAccess, values: Sequence[Term], *, replaces: bool) -> None:
        if not (is_hit := self._written(access.place, access.offsets, access.size, replaces=replaces)).any():
            return
        is_traced, size = access.lanes >= 0, access.size // len(values)
        self._note_other_blocks(is_hit[~is_traced])
        for index, value in enumerate(values):
            wanted = is_hit[is_traced, index * size : (index + 1) * size] @ (1 << np.arange(size))
            self._involved[access.lanes[is_traced][wanted != 0]] = 1
            self._demand(value, access.lanes[is_traced], wanted)

    def _note_other_blocks(self, is_hit: Flags) -> None:
        if is_hit.any():
            self.found.gaps[self._event.decoded.operation] = "what other blocks store here"

    def _undo_copies(self, accesses: Sequence[TracedAccess]) -> None:
        for copied in self._event.copies or ():
            if not (is_hit := self._written(copied.target, copied.target_offsets, copied.size, replaces=True)).any():
                continue
            self._involved[self._event.lanes] = 1
            if copied.source is None or copied.source_offsets is None:
                self.found.masked[self._event.decoded.operation] += [None] * int(is_hit.any(axis=1).sum())
            else:
                self._demand_memory(copied.source, (copied.source_offsets[:, None] + np.arange(copied.size))[is_hit])
        for each in (access for access in accesses if access.writes):
            self._note_other_blocks(self._written(each.place, each.offsets[each.lanes < 0], each.size, replaces=True))

    def _groups(self, fragment: Fragment) -> Indices | None:
        """Returns the lanes with a row for each group that holds a tile, if all groups are whole."""
        lanes, size = self._event.lanes, fragment.layout.threads
        if not len(lanes) or len(lanes) % size or (lanes[::size] % size).any():
            return None
        return lanes.reshape(-1, size)

    def _wanted_cells(self, fragment: Fragment, groups: Indices) -> Indices:
        """Returns the demanded bytes of each cell of the results, by tile, row and column."""
        layout = fragment.layout
        wanted = np.zeros(len(groups) * layout.tiles * layout.rows * layout.columns, np.int64)
        for value, cells in zip(fragment.values, cell_numbers(layout, len(groups)), strict=True):
            if value in self._results:
                np.bitwise_or.at(wanted, cells, self._results[value][groups.ravel()])
        return wanted.reshape(-1, layout.rows, layout.columns)

    def _demand_cells(self, fragment: Fragment, groups: Indices, wanted: Indices) -> None:
        for value, cells in zip(fragment.values, cell_numbers(fragment.layout, len(groups)), strict=True):
            self._demand(value, groups.ravel(), wanted.ravel()[cells])

    def _undo_product(self, step: MatMul, groups: Indices, accesses: Sequence[TracedAccess]) -> None:
        """A cell needs its row of the left factor, and its column of the right one, which is given transposed."""
        if not (is_wanted := self._wanted_cells(step.result, groups) != 0).any():
            return
        if len(accesses) != len(step.shared_tiles):
            self._stop_at(step, accesses)
            return
        is_added = self._event.choices[step.accumulates][groups[:, 0]].repeat(step.result.layout.tiles)
        self._demand_cells(step.addend, groups, (is_wanted & is_added[:, None, None]) * _ALL_BYTES)
        tiles = iter(accesses)
        for factor, rows in ((step.left, is_wanted.any(axis=2)), (step.right, is_wanted.any(axis=1))):
            if isinstance(factor, SharedTile):
                access = next(tiles)
                self._demand_memory(access.place, _bytes_by_row(factor, access.offsets, len(groups))[rows].ravel())
            else:
                self._demand_cells(factor, groups, (rows * _ALL_BYTES)[:, :, None].repeat(factor.layout.columns, 2))


def _size(term: Term) -> int:
    return -(-term.width // 8)


def _bytes_by_row(tile: SharedTile, units: Indices, count: int) -> Indices:
    """Returns the offsets of the bytes of some tiles by tile and row, from those of their units as they are read."""
    offsets = units[:, None] + np.arange(TILE_UNIT)
    if (size := tile.transposed_size) is not None:
        offsets = offsets.reshape(count, -1, tile.row_size // size, TILE_UNIT // size, size).swapaxes(2, 3)
    return offsets.reshape(count, tile.rows, -1)
