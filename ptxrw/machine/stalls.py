"""Tells that a batch can make no more progress, and says where its threads are stuck."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.program import Operation
from ptxrw.machine.faults import Fault, FaultKind, Stall
from ptxrw.machine.frames import InstructionContext
from ptxrw.machine.scheduler import LaneGroup
from ptxrw.machine.threads import Indices
from ptxrw.wording import counted

if TYPE_CHECKING:
    from ptxrw.machine.batch import Batch

# Of so many idle rounds, so many are compared: a long loop that ends should not pay much for the search.
_PERIOD = 64
_COMPARED = 5


class CycleDetector:
    """A state that comes round again, with memory unchanged in between, will do so for ever."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._changes: tuple[int, int] | None = None
        self._idle_rounds = 0
        self._states: set[Hashable] = set()
        self._global_accesses = 0  # up to the first of those states

    @property
    def has_seen_global_accesses(self) -> bool:
        return self._batch.memory.global_accesses != self._global_accesses

    def has_recurred(self) -> bool:
        changes = (self._batch.scheduler.changes, self._batch.private_changes)
        self._idle_rounds = self._idle_rounds + 1 if changes == self._changes else 0
        self._changes = changes
        if not 0 < self._idle_rounds % _PERIOD <= _COMPARED:
            self._states.clear()
            self._global_accesses = self._batch.memory.global_accesses
            return False
        known = len(self._states)
        self._states.add(self._state())
        return len(self._states) == known

    def _state(self) -> Hashable:
        places = [(group.frame, group.position, group.lanes) for group in self._batch.scheduler.parked]
        places += [
            (context.frame, ~context.operation.position, context.lanes) for context in waiting_sites(self._batch)
        ]
        frames = {each for frame, _, _ in places for each in frame.with_callers()}
        registers = frozenset(
            (frame.path, register, tuple(values.tolist()) if values.dtype == object else values.tobytes())
            for frame in frames
            for register, values in frame.registers.contents.items()
        )
        return frozenset((frame.path, position, lanes.tobytes()) for frame, position, lanes in places), registers


def waiting_sites(batch: Batch) -> Iterator[InstructionContext]:
    yield from (context for context, _ in batch.exchanges.stalled())
    yield from (visit.context for visit in (*batch.barriers.visits, *batch.cluster_barrier.visits))


def deadlock_of(batch: Batch) -> Fault:
    """For the first cluster that is stuck. The likeliest cause comes first."""
    threads = batch.threads
    cluster = threads.cluster[threads.is_live][0]
    places: dict[tuple[Operation, str], list[Indices]] = {}
    for operation, lanes, reason in _stuck(batch, cluster):
        places.setdefault((operation, reason), []).append(lanes)
    stalls = []
    for (operation, reason), parts in places.items():
        lanes = np.concatenate(parts)
        stalls.append(Stall(operation, threads.identify(int(lanes.min())), len(lanes), reason))
    message = "; ".join(f"at line {stall.operation.line}, {stall}" for stall in stalls[:4])
    return Fault(FaultKind.DEADLOCK, stalls[0].operation, stalls[0].first, message, stalls=tuple(stalls))


def _stuck(batch: Batch, cluster: int) -> Iterator[tuple[Operation, Indices, str]]:
    is_inside = batch.threads.cluster == cluster
    for context, missing in sorted(batch.exchanges.stalled(), key=lambda entry: entry[0].operation.line):
        if (inside := is_inside[context.lanes]).any():
            yield (
                context.operation,
                context.lanes[inside],
                f"waiting for lanes {lane_list(int(missing[inside][0]))} of the warp",
            )
    for group in batch.scheduler.parked:
        if len(lanes := group.lanes[is_inside[group.lanes]]):
            operation, reason = _spinning(batch, group, cluster)
            yield operation, lanes, reason
    for visit in sorted(batch.barriers.visits, key=lambda visit: visit.context.operation.line):
        if len(lanes := visit.context.lanes[is_inside[visit.context.lanes]]):
            yield visit.context.operation, lanes, batch.barriers.describe(int(lanes[0]))
    for visit in batch.cluster_barrier.visits:
        if len(lanes := visit.context.lanes[is_inside[visit.context.lanes]]):
            yield visit.context.operation, lanes, "waiting for the rest of the cluster"


def _spinning(batch: Batch, group: LaneGroup, cluster: int) -> tuple[Operation, str]:
    code = group.frame.code
    body = range(code.turns[group.position], code.repeat_turn(group.position) + 1)
    ranks = batch.threads.geometry.cluster.volume
    for test, refusals in batch.mbarriers.last_refusals.items():
        is_in_loop = test in code.routine.operations and code.turns[test.position] in body
        own = [each for each in refusals if each.offset // each.region.stride // ranks == cluster]
        if is_in_loop and own:
            lacking = f"{counted(own[0].pending, 'arrival')} and {counted(own[0].pending_bytes, 'byte')}"
            return test, f"polling {own[0]}, whose phase {own[0].phase} still lacks {lacking}"
    return code.routine.operations[group.went_back_at or group.position], "repeating a loop in which nothing changes"


def lane_list(members: int) -> str:
    """A mask as `0-3, 8`."""
    runs: list[list[int]] = []
    for lane in range(WARP_SIZE):
        if members >> lane & 1:
            if runs and runs[-1][-1] == lane - 1:
                runs[-1][1:] = [lane]
            else:
                runs.append([lane])
    return ", ".join("-".join(map(str, run)) for run in runs)
