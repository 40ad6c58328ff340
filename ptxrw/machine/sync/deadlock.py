"""Detects that a batch can make no more progress, and says where its threads are stuck."""

from collections.abc import Hashable, Iterator

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Step
from ptxrw.machine.context import BatchState, InstructionContext
from ptxrw.machine.faults import Fault, FaultKind, Stall
from ptxrw.machine.lanes import Indices, lane_list
from ptxrw.machine.scheduler import LaneGroup
from ptxrw.machine.sync.barriers import BlockBarriers, ClusterBarrier
from ptxrw.machine.sync.exchanges import OTHER_WARPS, Exchanges
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.sync.mbarrier_steps import Mbarriers
from ptxrw.machine.sync.register_pool import RegisterPools
from ptxrw.machine.tensor_memory.allocation import ColumnAllocator
from ptxrw.wording import counted

# Of so many idle rounds, so many are compared: a long loop that ends should not pay much for the search.
_PERIOD = 64
_COMPARED = 5
_LONG_POLL = 2 * _PERIOD  # rounds; a state that repeats is found sooner


class SyncState:
    """All that the threads of a batch can wait for."""

    def __init__(self, state: BatchState) -> None:
        self._threads = state.threads
        self.exchanges = Exchanges(state.threads)
        self.barriers = BlockBarriers(state.threads)
        self.cluster_barrier = ClusterBarrier(state.threads)
        self.mbarriers = Mbarriers()
        self.register_pools = RegisterPools(state.threads)
        self.columns = ColumnAllocator(state)

    def waiting(self) -> Iterator[InstructionContext]:
        yield from (context for context, _ in self.register_pools.waiting)
        yield from (context for context, _ in self.exchanges.waiting_lanes())
        yield from (arrival.context for arrival in (*self.barriers.arrivals, *self.cluster_barrier.arrivals))
        yield from self.columns.waiting

    def deadlock(self, spinning: list[LaneGroup]) -> Fault:
        """Describes the first cluster that is stuck. The likeliest cause comes first."""
        threads = self._threads
        cluster = int(threads.cluster[threads.is_live][0])
        places: dict[tuple[Operation, Step | None, str], list[Indices]] = {}
        for operation, step, reason, lanes in self._stuck(spinning, cluster):
            places.setdefault((operation, step, reason), []).append(lanes)
        stalls = []
        for (operation, step, reason), parts in places.items():
            lanes, polled = np.concatenate(parts), self._polled(operation, cluster)
            stalls.append(Stall(operation, threads.identify(int(lanes.min())), len(lanes), reason, step, polled))
        message = "; ".join(f"at line {stall.operation.line}, {stall}" for stall in stalls[:4])
        return Fault(FaultKind.DEADLOCK, stalls[0].operation, stalls[0].first, message, stalls=tuple(stalls))

    def _stuck(self, spinning: list[LaneGroup], cluster: int) -> Iterator[tuple[Operation, Step | None, str, Indices]]:
        is_inside = self._threads.cluster == cluster
        for context, resize in self.register_pools.waiting:
            if len(lanes := context.lanes[is_inside[context.lanes]]):
                yield context.operation, resize, self.register_pools.describe(int(lanes[0]), resize), lanes
        for context, missing in sorted(self.exchanges.waiting_lanes(), key=lambda entry: entry[0].operation.line):
            if (inside := is_inside[context.lanes]).any():
                absent = int(missing[inside][0])
                others = (
                    "the rest of the warpgroup" if absent == OTHER_WARPS else f"lanes {lane_list(absent)} of the warp"
                )
                yield context.operation, context.current_step, f"waiting for {others}", context.lanes[inside]
        for warp in self.columns.waiting:
            if is_inside[warp.lanes[0]]:
                yield warp.operation, warp.current_step, self.columns.describe(warp), warp.lanes
        for group in spinning:
            if len(lanes := group.lanes[is_inside[group.lanes]]):
                operation, reason = self._spin(group, cluster)
                yield operation, None, reason, lanes
        at_barriers = sorted(self.barriers.arrivals, key=lambda arrival: arrival.context.operation.line)
        for arrival in (*at_barriers, *self.cluster_barrier.arrivals):
            if len(lanes := arrival.context.lanes[is_inside[arrival.context.lanes]]):
                is_block = arrival.step.level == "block"
                reason = self.barriers.describe(int(lanes[0])) if is_block else "waiting for the rest of the cluster"
                yield arrival.context.operation, arrival.step, reason, lanes

    def _polled(self, test: Operation, cluster: int) -> dict[Mbarrier, int]:
        failed = self.mbarriers.last_failed.get(test, {})
        return {mbarrier: lane for mbarrier, lane in failed.items() if self._threads.cluster[lane] == cluster}

    def _spin(self, group: LaneGroup, cluster: int) -> tuple[Operation, str]:
        code = group.frame.code
        body = range(code.turns[group.position], code.repeat_turn(group.position) + 1)
        for test in self.mbarriers.last_failed:
            is_in_loop = test in code.routine.operations and code.turns[test.position] in body
            own = list(self._polled(test, cluster))
            if is_in_loop and own:
                lacking = f"{counted(own[0].pending, 'arrival')} and {counted(own[0].pending_bytes, 'byte')}"
                return test, f"polling {own[0]}, whose phase {own[0].phase} still lacks {lacking}"
        return code.routine.operations[group.back_edge or group.position], "repeating a loop in which nothing changes"


class LivelockDetector:
    """A state that recurs, with memory unchanged in between, will recur for ever."""

    def __init__(self, state: BatchState, sync: SyncState) -> None:
        self._state, self._sync = state, sync
        self._changes: tuple[int, int] | None = None
        self._idle_rounds = 0
        self._standstill: tuple[object, ...] | None = None  # of the last round, if all its loops only wait
        self._snapshots: set[Hashable] = set()
        self._global_accesses = 0  # up to the first of the snapshots
        self._poll = (0, -1, 0)  # its rounds so far, and the counts of changes and global accesses at the last

    @property
    def has_seen_global_accesses(self) -> bool:
        return self._state.memory.global_accesses != self._global_accesses

    def has_polled_long(self) -> bool:
        """Counts a round. Says whether many have read global memory and changed nothing but a clock or a counter."""
        rounds, changes, accesses = self._poll
        is_polling = changes == self._state.changes and accesses != self._state.memory.global_accesses
        self._poll = (rounds + 1 if is_polling else 0, self._state.changes, self._state.memory.global_accesses)
        return self._poll[0] >= _LONG_POLL

    def has_recurred(self, spinning: list[LaneGroup]) -> bool:
        if self._only_waits_again(spinning):
            self._global_accesses = self._state.memory.global_accesses
            return True
        changes = (self._state.changes, self._state.private_changes)
        self._idle_rounds = self._idle_rounds + 1 if changes == self._changes else 0
        self._changes = changes
        if not 0 < self._idle_rounds % _PERIOD <= _COMPARED:
            self._snapshots.clear()
            self._global_accesses = self._state.memory.global_accesses
            return False
        known = len(self._snapshots)
        self._snapshots.add(self._snapshot(spinning))
        return len(self._snapshots) == known

    def _only_waits_again(self, spinning: list[LaneGroup]) -> bool:
        """Says whether a whole round has run only loops that wait for mbarriers, which no clock or counter ends."""
        last, self._standstill = self._standstill, None
        if all(group.position in group.frame.code.waiting_loops for group in spinning):
            places = {(group.frame, group.position, group.lanes.tobytes()) for group in spinning}
            live = np.count_nonzero(self._state.threads.is_live)
            self._standstill = (self._state.changes, live, places, list(self._sync.waiting()))
        return last is not None and last == self._standstill

    def _snapshot(self, spinning: list[LaneGroup]) -> Hashable:
        places = [(group.frame, group.position, group.lanes) for group in spinning]
        places += [(context.frame, ~context.operation.position, context.lanes) for context in self._sync.waiting()]
        frames = {each for frame, _, _ in places for each in frame.with_callers()}
        registers = frozenset(
            (frame.path, register, tuple(values.tolist()) if values.dtype == object else values.tobytes())
            for frame in frames
            for register, values in frame.registers.contents.items()
        )
        return frozenset((frame.path, position, lanes.tobytes()) for frame, position, lanes in places), registers
