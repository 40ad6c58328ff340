"""The named barriers of a block, and the barrier of a cluster.

A block barrier counts warps: one arrives when all its threads that have not exited have reached a barrier of that
number, and counts as 32 threads.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.steps import Barrier, BarrierReduction
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.domain import Purpose
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.lanes import Flags, Indices, broadcast, first
from ptxrw.machine.threads import Threads
from ptxrw.records import record
from ptxrw.terms.term import Term, symbol

BARRIERS_PER_BLOCK = 16
_NOWHERE = -1
_EVERYONE = 0  # as a count


@record
class BarrierArrival:
    context: InstructionContext
    step: Barrier


def _among(arrivals: Sequence[BarrierArrival], chosen: Flags) -> list[BarrierArrival]:
    """Narrows the arrivals to the chosen lanes of the batch."""
    return [
        BarrierArrival(part, arrival.step)
        for arrival in arrivals
        if (part := arrival.context.where(chosen[arrival.context.lanes]))
    ]


@dataclass(slots=True)
class _Phase:
    """The warps that have arrived at one barrier of one block since it last completed."""

    count: int = _EVERYONE  # of the threads that the first of them expects
    warps: list[int] = field(default_factory=list)
    passed: list[BarrierArrival] = field(default_factory=list)  # the arrivals that did not wait


class BlockBarriers:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self.arrivals: list[BarrierArrival] = []
        self._numbers = np.full(threads.count, _NOWHERE)  # for each lane, the barrier that it is at
        self._counts = np.zeros(threads.count, np.int64)
        self._is_counted = np.zeros(threads.warp_count, np.bool_)
        self._released: list[BarrierArrival] = []
        self._phases: dict[tuple[int, int], _Phase] = defaultdict(_Phase)

    def arrive(self, context: InstructionContext, step: Barrier) -> None:
        numbers = context.integers(step.number, Purpose.COUNT)
        if (unknown := numbers >= BARRIERS_PER_BLOCK).any():
            message = f"a block has barriers 0 to {BARRIERS_PER_BLOCK - 1}, not {numbers[first(unknown)]}"
            raise context.fault(FaultKind.BARRIER, first(unknown), message)
        counts = np.array([_EVERYONE]) if step.count is None else context.integers(step.count, Purpose.COUNT)
        if (ragged := counts % WARP_SIZE != 0).any():
            message = f"the thread count {counts[first(ragged)]} is no multiple of {WARP_SIZE}"
            raise context.fault(FaultKind.BARRIER, first(ragged), message)
        is_everyone = counts == self._threads.warps_per_block * WARP_SIZE
        self._numbers[context.lanes], self._counts[context.lanes] = numbers, np.where(is_everyone, _EVERYONE, counts)
        self.arrivals.append(BarrierArrival(context, step))

    def release(self) -> list[InstructionContext]:
        """Completes the barriers that are full, and returns the lanes that may go on."""
        self._released = []
        if self.arrivals:
            self._release_whole_blocks()
        if self.arrivals:
            self._count_warps()
        return [arrival.context for arrival in self._released]

    def _release_whole_blocks(self) -> None:
        """Handles the usual case for all blocks at once: every thread is at one barrier, which expects them all."""
        threads = self._threads
        numbers, counts, live = (
            lanes.reshape(threads.block_count, -1) for lanes in (self._numbers, self._counts, threads.is_live)
        )
        warps = np.count_nonzero(threads.live_masks.reshape(threads.block_count, -1), axis=1)[:, None]
        highest = numbers.max(axis=1, keepdims=True)
        agrees = (numbers == highest) & ((counts == _EVERYONE) | (counts == warps * WARP_SIZE))
        complete = (agrees | ~live).all(axis=1) & (highest[:, 0] != _NOWHERE)
        for block, number in self._phases:
            complete[block] &= highest[block, 0] != number
        if complete.any():
            self._complete(self._leave(complete[threads.block]), [])

    def _count_warps(self) -> None:
        threads = self._threads
        for number in np.unique(self._numbers[self._numbers != _NOWHERE]).tolist():
            lanes = np.flatnonzero(self._numbers == number)
            masks = threads.masks_of(lanes)
            warps, rows = np.unique(threads.warp[lanes], return_index=True)
            is_new = (masks == threads.live_masks)[warps] & ~self._is_counted[warps]
            staying = [arrival for arrival in self.arrivals if arrival.step.waits]
            stays = threads.masks_of(np.concatenate([lanes[:0], *(arrival.context.lanes for arrival in staying)])) != 0
            for warp, count in zip(warps[is_new].tolist(), self._counts[lanes[rows[is_new]]].tolist(), strict=True):
                self._count(warp, number, count, stays=bool(stays[warp]))
        for block, number in list(self._phases):
            if (self._counts[(threads.block == block) & (self._numbers == number)] == _EVERYONE).any():
                self._complete_if_full(block, number, _EVERYONE)

    def _count(self, warp: int, number: int, count: int, *, stays: bool) -> None:
        block = warp // self._threads.warps_per_block
        counted = self._phases[block, number]
        if not counted.warps:
            counted.count = count
        elif count != counted.count:
            self._check_counts(warp, number, counted.count, count)
        counted.warps.append(warp)
        if stays:
            self._is_counted[warp] = True
        else:
            passing = self._leave(self._threads.warp == warp)
            counted.passed += passing
            self._released += passing
        self._complete_if_full(block, number, count)

    def _check_counts(self, warp: int, number: int, *counts: int) -> None:
        """The warps of one phase must expect equally many threads. No count is as good as that of the live ones."""
        threads = self._threads
        live_masks = threads.live_masks.reshape(threads.block_count, -1)[warp // threads.warps_per_block]
        theirs, own = (count or WARP_SIZE * np.count_nonzero(live_masks) for count in counts)
        if theirs != own:
            message = f"arrives at barrier {number} for {own} threads, while other warps have arrived for {theirs}"
            raise _among(self.arrivals, threads.warp == warp)[0].context.fault(FaultKind.BARRIER, 0, message)

    def _complete_if_full(self, block: int, number: int, count: int) -> None:
        threads = self._threads
        live_warps = np.count_nonzero(threads.live_masks.reshape(threads.block_count, -1)[block])
        arrived = self._phases[block, number].warps
        # A warp that has arrived and then exited must not count both as an arrival and as one fewer to wait for.
        if len(arrived) >= (count // WARP_SIZE or live_warps + np.count_nonzero(threads.live_masks[arrived] == 0)):
            counted = self._phases.pop((block, number))
            waiting = np.isin(threads.warp, counted.warps) & self._is_counted[threads.warp] & (self._numbers == number)
            self._complete(self._leave(waiting), counted.passed)

    def _leave(self, chosen: Flags) -> list[BarrierArrival]:
        leaving, self.arrivals = _among(self.arrivals, chosen), _among(self.arrivals, ~chosen)
        self._numbers[chosen] = _NOWHERE
        self._is_counted[self._threads.warp[chosen]] = False
        return leaving

    def _complete(self, waiting: list[BarrierArrival], passed: list[BarrierArrival]) -> None:
        _count_votes([(arrival.context, arrival.step.tally) for arrival in waiting if arrival.step.tally])
        _notify([*waiting, *passed])
        self._released += waiting

    def describe(self, lane: int) -> str:
        count = int(self._counts[lane])
        return f"waiting at barrier {self._numbers[lane]} for {count or 'all'} threads"


def _notify(arrivals: Sequence[BarrierArrival]) -> None:
    for observer in arrivals[0].context.state.observers:
        observer.barrier_completed([arrival.context for arrival in arrivals], arrivals[0].step)


def _count_votes(voters: Sequence[tuple[InstructionContext, BarrierReduction]]) -> None:
    """Gives each lane its block's totals. The votes are added up in the domain, as they may not be known."""
    if not voters:
        return
    threads, domain, width = voters[0][0].threads, voters[0][0].domain, voters[0][1].ayes.width
    votes = broadcast(domain.of_numbers(np.zeros(1, np.uint64), width), threads.count + 1).copy()
    for context, tally in voters:
        votes[context.lanes] = context.value(tally.vote.resized(width))
    padded = np.full((1 << (threads.per_block - 1).bit_length(), threads.block_count), threads.count)
    padded[: threads.per_block] = threads.all.reshape(threads.block_count, -1).T
    totals = votes[padded.ravel()]
    halves: list[Term] = [symbol(half, width) for half in ("lower", "upper")]
    while len(totals) > threads.block_count:
        parts = dict(zip(halves, np.split(totals, 2), strict=True))
        totals = broadcast(domain.evaluate((halves[0] + halves[1],), parts.__getitem__)[0], len(totals) // 2)
    counts = np.bincount(threads.block[np.concatenate([context.lanes for context, _ in voters])])
    for context, tally in voters:
        context.results[tally.ayes] = totals[threads.block[context.lanes]]
        context.give(tally.voters, counts[threads.block[context.lanes]])


class ClusterBarrier:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self.arrivals: list[BarrierArrival] = []
        self._arrival_counts: Indices = np.zeros(threads.count, np.int64)  # how often each lane has arrived
        self._waits: Indices = np.zeros(threads.count, np.int64)

    def arrive(self, context: InstructionContext, step: Barrier) -> bool:
        """Returns whether the lanes go on without waiting."""
        if step.arrives:
            if (early := self._arrival_counts[context.lanes] > self._completed()[context.lanes]).any():
                raise context.fault(
                    FaultKind.BARRIER, first(early), "arrives again before the cluster barrier completes"
                )
            self._arrival_counts[context.lanes] += 1
            context.note_change()
        if step.waits:
            self.arrivals.append(BarrierArrival(context, step))
        return not step.waits

    def _completed(self) -> Indices:
        """Returns, for each lane, how many phases its cluster has completed."""
        threads = self._threads
        counts = np.where(threads.is_live, self._arrival_counts, np.iinfo(np.int64).max)
        completed: Indices = counts.reshape(threads.cluster[-1] + 1, -1).min(axis=1)[threads.cluster]
        return completed

    def release(self) -> list[InstructionContext]:
        """Returns the waiting lanes whose phase has completed."""
        if not self.arrivals:
            return []
        ready = self._completed() > np.maximum(self._waits, self._arrival_counts - 1)
        leaving, self.arrivals = _among(self.arrivals, ready), _among(self.arrivals, ~ready)
        for arrival in leaving:
            self._waits[arrival.context.lanes] = self._arrival_counts[arrival.context.lanes]
        if leaving:
            _notify(leaving)
        return [arrival.context for arrival in leaving]
