"""Runs both sides on one input, and records what differs, by how much, and who has stored it."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Atomic
from ptxrw.launch import ElementType
from ptxrw.launch.elements import FloatType
from ptxrw.machine.faults import Fault
from ptxrw.machine.lanes import Indices
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.threads import ThreadId, Threads
from ptxrw.proof.counterexample.candidates import SideRuns, outputs_of, runs_of, thinned
from ptxrw.proof.problem import Candidate, Problem
from ptxrw.records import record
from ptxrw.sanitizer.execution import Cell, Execution, Output, mismatches
from ptxrw.terms.floats.lanes import decode

_MOST_SAMPLED = 64  # elements of one output
_MOST_CLASSIFIED = 4096  # elements of one output
_FARTHEST = 8  # elements of one output
_ALIKE_IN_SIZE = 2  # a factor
_ROUNDED_BITS = {16: 2, 32: 7, 64: 12}  # by width: how many last bits rounding may plausibly have changed


@record
class Writer:
    """The last store to an element."""

    operation: Operation
    thread: ThreadId
    time: int  # counts the run's stores
    is_atomic: bool


@record
class _Accesses:
    operation: Operation
    threads: Threads
    lanes: Indices
    offsets: Indices
    size: int
    time: int
    is_atomic: bool


class AccessLog(Observer):
    """Records the loads and stores of global memory."""

    def __init__(self) -> None:
        self.has_atomics = False  # in global memory
        self._stores: dict[str, list[_Accesses]] = defaultdict(list)
        self._loads: dict[str, list[_Accesses]] = defaultdict(list)
        self._time = 0

    def accessed(self, view: InstructionView, access: MemoryAccess) -> None:
        if access.region.space != "global":
            return
        self._time += 1
        is_atomic = isinstance(access.step, Atomic)
        self.has_atomics |= is_atomic
        accesses = _Accesses(
            view.operation, view.threads, access.lanes, access.offsets, access.size, self._time, is_atomic
        )
        if access.written:
            self._stores[access.region.name].append(accesses)
        if access.read:
            self._loads[access.region.name].append(accesses)

    def writer_of(self, cell: Cell) -> Writer | None:
        end = cell.offset + cell.output.type.size
        for stores in reversed(self._stores[cell.output.name]):
            rows = np.flatnonzero((stores.offsets < end) & (stores.offsets + stores.size > cell.offset))
            if len(rows):
                thread = stores.threads.identify(int(stores.lanes[rows[-1]]))
                return Writer(stores.operation, thread, stores.time, stores.is_atomic)
        return None

    def written(self, name: str, element_size: int) -> Indices:
        """Returns the indices of the elements that any thread has written."""
        return _covered([(each.offsets, each.size) for each in self._stores[name]], element_size)

    @property
    def has_independent_blocks(self) -> bool:
        """Whether no block accesses a byte that another writes, so that each can be run alone."""
        for name, stores in list(self._stores.items()):
            accesses = [*stores, *self._loads[name]] if stores else []
            unit = math.gcd(*(each.size for each in accesses))
            columns = [_owned_units(each, unit) for each in accesses]
            if columns:
                pairs = np.hstack(columns)
                units, blocks = pairs[:, np.argsort(pairs[0])]
                shared = units[1:][(np.diff(units) == 0) & (np.diff(blocks) != 0)]
                if np.isin(shared, np.hstack(columns[: len(stores)])[0]).any():
                    return False
        return True

    def read(self, name: str, element_size: int, thread: ThreadId | None = None) -> Indices:
        """Returns the indices of the elements that this thread has read, or that any has."""
        spans = [
            (each.offsets if thread is None else each.offsets[each.lanes == lane_of(each.threads, thread)], each.size)
            for each in self._loads[name]
        ]
        return _covered(spans, element_size)


def _owned_units(accesses: _Accesses, unit: int) -> Indices:
    """Returns two rows: the number of each unit of memory that is accessed, and that of the block which does it."""
    threads, count = accesses.threads, accesses.size // unit
    places = tuple(threads.block_places[:, threads.block[accesses.lanes]])
    blocks = np.ravel_multi_index(places, threads.geometry.launch.grid)
    return np.stack([np.add.outer(accesses.offsets // unit, np.arange(count)).ravel(), blocks.repeat(count)])


def lane_of(threads: Threads, thread: ThreadId) -> int:
    """Returns the lane of a thread, or -1 if it is in another batch."""
    blocks = np.flatnonzero((np.array(thread.block) == threads.block_places.T).all(axis=1))
    shape, (x, y, z) = threads.geometry.launch.block, thread.thread
    return int(blocks[0]) * threads.per_block + x + shape.x * (y + shape.y * z) if len(blocks) else -1


def _covered(spans: list[tuple[Indices, int]], element_size: int) -> Indices:
    parts = [(offsets[:, None] + np.arange(0, size, element_size)).ravel() // element_size for offsets, size in spans]
    return np.unique(np.concatenate([np.zeros(0, np.int64), *parts]))


@dataclass(frozen=True)
class Evidence:
    """Both sides, run on one input."""

    problem: Problem
    candidate: Candidate
    first: SideRuns
    second: SideRuns
    logs: tuple[AccessLog, AccessLog]

    @classmethod
    def of(cls, problem: Problem, candidate: Candidate, *, ones: bool = False) -> Evidence:
        logs = AccessLog(), AccessLog()
        sides = zip(runs_of(problem, candidate, ones=ones), logs, strict=True)
        first, second = (replace(runs, observers=(log,)) for runs, log in sides)
        _ = first.plain, second.plain  # fills the logs, and raises here if a side cannot be run
        return cls(problem, candidate, first, second, logs)

    @classmethod
    def best_of(cls, problem: Problem, candidate: Candidate) -> Evidence:
        """Runs with zeros for undefined bits, as `run` does, unless only ones show a difference."""
        plain = cls.of(problem, candidate)
        return plain if plain.shows_difference or plain.first.plain.fault else cls.of(problem, candidate, ones=True)

    @property
    def needs_ones(self) -> bool:
        return self.first.choices.ones

    def on(self, candidate: Candidate) -> Evidence:
        return Evidence.of(self.problem, candidate, ones=self.needs_ones)

    @cached_property
    def outputs(self) -> list[Output]:
        return outputs_of(self.problem, self.candidate.first)

    @cached_property
    def mismatches(self) -> dict[Output, Indices]:
        return mismatches(self.first.plain, self.second.plain, self.outputs)

    @property
    def shows_difference(self) -> bool:
        return self.loses_abort if self.first.plain.fault else bool(self.second.plain.fault or self.mismatches)

    @property
    def loses_abort(self) -> bool:
        """Whether A ends in a trap or a failed assert, and B runs to its end."""
        fault = self.first.plain.fault
        return fault is not None and fault.is_abort and self.second.plain.fault is None

    @property
    def fault(self) -> Fault | None:
        """The fault of the one side that has one, where that is the difference."""
        return self.first.plain.fault or self.second.plain.fault

    @cached_property
    def cells(self) -> list[Cell]:
        """A sample of the elements that differ."""
        return [Cell(output, index) for output in self.mismatches for index in self.sample(output, _MOST_SAMPLED)]

    def sample(self, output: Output, most: int) -> list[int]:
        """Returns the indices of about that many differing elements, among them those that are farthest apart."""
        indices = self.mismatches[output]
        farthest = indices[
            np.argsort(-_gaps(self.first.plain, self.second.plain, output, indices), kind="stable")[:_FARTHEST]
        ]
        sampled: list[int] = np.union1d(thinned(indices, most), farthest).tolist()
        return sampled

    def gap(self, cell: Cell) -> float:
        return float(_gaps(self.first.plain, self.second.plain, cell.output, np.array([cell.index]))[0])

    @cached_property
    def _scales(self) -> dict[Output, float]:
        return {output: _typical_size(self.first.plain, output, each) for output, each in self.mismatches.items()}

    def kind_at(self, cell: Cell) -> DifferenceKind:
        return self.kind_of(cell.output, *self.values(cell))

    def kind_of(self, output: Output, first: int, second: int) -> DifferenceKind:
        return kind_of(output.type, first, second, self._scales.get(output, 0))

    def is_close(self, cell: Cell) -> bool:
        return self.kind_at(cell) is not DifferenceKind.VALUE

    def by_gravity(self, cells: list[Cell]) -> list[Cell]:
        """Sorts the gravest kind of difference first, then the largest, and of those alike in size the earliest.

        Where one side stores nothing, the size is that of whatever the buffer held, and so counts for less.
        """
        gaps = {cell: self.gap(cell) for cell in cells}
        large = max((gap for cell, gap in gaps.items() if all(self.writers(cell))), default=0) / _ALIKE_IN_SIZE

        def rank(cell: Cell) -> tuple[float, ...]:
            times = [writer.time for writer in self.writers(cell) if writer]
            gravity = list(DifferenceKind).index(self.kind_at(cell))
            return -gravity, -len(times), -min(gaps[cell], large), min(times), -gaps[cell]

        return sorted(cells, key=rank)

    def values(self, cell: Cell) -> tuple[int, int]:
        return self.first.plain.bits(cell), self.second.plain.bits(cell)

    def writers(self, cell: Cell) -> tuple[Writer | None, Writer | None]:
        return self.logs[0].writer_of(cell), self.logs[1].writer_of(cell)


class DifferenceKind(StrEnum):
    """The kinds of difference, from the one that a reader is likeliest to discount to the gravest."""

    NONE = "none"
    NAN_PAYLOAD = "nan-payload"
    SIGN_OF_ZERO = "sign-of-zero"
    ROUNDING = "rounding"
    VALUE = "value"


@record
class DifferenceSummary:
    """Sums up all the elements that differ on one input."""

    count: int
    kinds: frozenset[DifferenceKind]
    largest_ulp: int
    largest_gap: float  # between two floats that both sides have stored

    @property
    def kind(self) -> DifferenceKind:
        """The gravest of the kinds."""
        return max(self.kinds, key=list(DifferenceKind).index)

    def __str__(self) -> str:
        elements = f"{self.count:,} element{'s' * (self.count > 1)} differed"
        if self.kind is DifferenceKind.VALUE:
            return f"{elements}, by up to {self.largest_gap:.6g}" if self.largest_gap else elements
        if self.kind is DifferenceKind.ROUNDING:
            return f"{elements}, which looks like rounding: the largest distance seen is {self.largest_ulp:,} ulp"
        phrases = {DifferenceKind.NAN_PAYLOAD: "the payload of a NaN", DifferenceKind.SIGN_OF_ZERO: "the sign of zero"}
        return f"{elements}, only in {' or '.join(phrase for kind, phrase in phrases.items() if kind in self.kinds)}"


def kind_of(element: ElementType, first: int, second: int, scale: float = 0) -> DifferenceKind:
    """Classifies two values. A sum of numbers as large as `scale` may be off by their ulps, even if it is tiny."""
    if first == second:
        return DifferenceKind.NONE
    if not isinstance(element, FloatType):
        return DifferenceKind.VALUE
    values = element.decode(first), element.decode(second)
    if all(map(math.isnan, values)):
        return DifferenceKind.NAN_PAYLOAD
    if values == (0, 0):
        return DifferenceKind.SIGN_OF_ZERO
    slack = math.ldexp(max(scale, *map(abs, values)), _ROUNDED_BITS.get(element.width, 0) - element.fraction_width)
    return (
        DifferenceKind.ROUNDING
        if all(map(math.isfinite, values)) and abs(values[0] - values[1]) <= slack
        else DifferenceKind.VALUE
    )


def summarise(evidence: Evidence) -> DifferenceSummary:
    kinds, largest_ulp = set(), 0
    for output in evidence.mismatches:
        seen = np.array(evidence.sample(output, _MOST_CLASSIFIED))
        first, second = (side.plain.elements(output, seen).tolist() for side in (evidence.first, evidence.second))
        for pair in zip(first, second, strict=True):
            kinds.add(kind := evidence.kind_of(output, *pair))
            if kind is DifferenceKind.ROUNDING and isinstance(output.type, FloatType):
                largest_ulp = max(largest_ulp, output.type.format.ulp_distance(*pair))
    gap = max((evidence.gap(cell) for cell in evidence.cells if all(evidence.writers(cell))), default=0)
    return DifferenceSummary(sum(map(len, evidence.mismatches.values())), frozenset(kinds), largest_ulp, gap)


def differ_by_rounding(first: Execution, second: Execution, outputs: list[Output]) -> bool:
    """Says whether even the elements that are farthest apart look like rounding."""
    for output, indices in mismatches(first, second, outputs).items():
        farthest = Cell(output, int(indices[_gaps(first, second, output, indices).argmax()]))
        scale = _typical_size(first, output, indices)
        if kind_of(output.type, first.bits(farthest), second.bits(farthest), scale) is not DifferenceKind.ROUNDING:
            return False
    return True


def relative_gap(first: Execution, second: Execution, outputs: list[Output]) -> float:
    """Returns the largest distance between two floats as a share of their usual size. Integers are infinitely apart."""
    shares = (
        float(_gaps(first, second, output, indices).max()) / (_typical_size(first, output, indices) or math.ulp(0))
        if isinstance(output.type, FloatType)
        else math.inf
        for output, indices in mismatches(first, second, outputs).items()
    )
    return max(shares, default=0)


@np.errstate(all="ignore")
def _gaps(first: Execution, second: Execution, output: Output, indices: Indices) -> NDArray[np.float64]:
    """Returns how far apart two floats are. A NaN is infinitely far from a number, and integers have no gap."""
    if not isinstance(output.type, FloatType):
        return np.zeros(len(indices))
    ours, theirs = (decode(each.elements(output, indices), output.type.format) for each in (first, second))
    gaps = np.nan_to_num(np.abs(ours - theirs), nan=0, posinf=np.inf)
    return np.where(np.isnan(ours) != np.isnan(theirs), np.inf, gaps)


def _typical_size(execution: Execution, output: Output, indices: Indices) -> float:
    elements = execution.elements(output, thinned(indices, _MOST_CLASSIFIED)).tolist()
    sizes = sorted(abs(value) for value in map(output.type.decode, elements) if math.isfinite(value))
    return sizes[len(sizes) // 2] if sizes else 0
