"""The happens-before relation between the threads of a batch, by vector clocks. Both race checkers use it.

Time is the count of instructions issued. A thread's clock says, for every other thread, up to which time that one's
accesses happen before its own next access: the thread *knows* of them. `HappensBefore` holds the clocks, `AsyncCopies`
tracks work in flight, and `Synchronisation` turns the events of a run into updates of both.

Where common practice is more lenient than the memory model, the practice is followed, so that a race is a real one:
scopes are not compared, an exit counts as arriving, and `volatile` or a bare `atom` acquires without a fence.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.program import Operation, Routine
from ptxrw.ir.steps import (
    AwaitCopies,
    Barrier,
    CommitCopies,
    Copy,
    Exchange,
    Fence,
    MbarrierTest,
    MbarrierUpdate,
    Queue,
    Step,
)
from ptxrw.machine.domain import Purpose
from ptxrw.machine.lanes import Flags, Indices, grouped
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import InstructionView, MemoryAccess
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import Threads
from ptxrw.records import record
from ptxrw.undecided import UndecidedError

VectorClock: TypeAlias = NDArray[np.int32]

# The layers of a clock: plain order, and order by way of a proxy fence that covers each state space.
_PLAIN = 0
_PROXY_LAYERS = {"shared": 1, "global": 2}
_LAYERS = 3
_MOST_THREADS = 1 << 14
_MOST_SIGNALS = 512


@record
class Snapshots:
    """Each thread's clock at some moment, as a row of the pool, and the time of that moment. Row 0 is all zero."""

    rows: Indices
    times: Indices


class HappensBefore:
    """The clock of every thread. Threads that have synchronised have equal clocks, and share one row of a pool."""

    def __init__(self, thread_count: int) -> None:
        if thread_count > _MOST_THREADS:
            raise UndecidedError(f"races are not looked for among more than {_MOST_THREADS} threads")
        self.now = 1
        self._thread_count = self._columns = thread_count
        self._pool: VectorClock = np.zeros((8, _LAYERS, thread_count + _MOST_SIGNALS), np.int32)
        self._free = list(range(len(self._pool) - 1, 0, -1))
        self._all_snapshots: list[Snapshots] = []
        self._proxy_fences = np.zeros((_LAYERS, thread_count), np.int64)  # when each thread last ran one
        self.current = self.new_snapshots()

    def new_snapshots(self) -> Snapshots:
        self._all_snapshots.append(Snapshots(*np.zeros((2, self._thread_count), np.int64)))
        return self._all_snapshots[-1]

    def new_signal(self) -> int:
        """Returns a new column of the clocks, for the completion of the copies that signal one mbarrier."""
        if self._columns == self._pool.shape[-1]:
            raise UndecidedError(f"races are not looked for among more than {_MOST_SIGNALS} mbarriers")
        self._columns += 1
        return self._columns - 1

    def knows(self, lanes: Indices, others: Indices, times: Indices) -> Flags:
        """Says whether what the others did at those times happens before the lanes' next accesses."""
        known: Flags = (lanes == others) | (self._pool[self.current.rows[lanes], _PLAIN, others] >= times)
        return known

    def knows_across_proxies(self, lanes: Indices, others: Indices, times: Indices, space: str) -> Flags:
        """Says the same, but counts only an order that passes through a proxy fence for that space."""
        layer = _PROXY_LAYERS[space]
        by_own_fence = (lanes == others) & (self._proxy_fences[layer, lanes] >= times)
        known: Flags = by_own_fence | (self._pool[self.current.rows[lanes], layer, others] >= times)
        return known

    def take_snapshot(self, snapshots: Snapshots, lanes: Indices, source: Snapshots | None = None) -> None:
        """Copies the lanes' snapshots from `source`, or else takes them now."""
        snapshots.rows[lanes] = (source or self.current).rows[lanes]
        snapshots.times[lanes] = self.now if source is None else source.times[lanes]

    def clock_of_signal(self, column: int) -> VectorClock:
        clock = np.zeros(self._pool.shape[1:], np.int32)
        clock[_PLAIN, column] = self.now
        return clock

    def released_by(self, lanes: Indices, snapshots: Snapshots | None = None) -> VectorClock:
        """Returns the join of the lanes' clocks and their own times, at their snapshots or else now."""
        clock: VectorClock = self._pool[np.unique((snapshots or self.current).rows[lanes])].max(axis=0)
        times = np.minimum(self._proxy_fences[:, lanes], self.now if snapshots is None else snapshots.times[lanes])
        times[_PLAIN] = self.now if snapshots is None else snapshots.times[lanes]
        clock[:, lanes] = np.maximum(clock[:, lanes], times)
        return clock

    def acquire(self, lanes: Indices, clock: VectorClock, snapshots: Snapshots | None = None) -> None:
        """Joins the clock into the lanes' snapshots, or else into their current clocks."""
        rows = (snapshots or self.current).rows
        for row, members in grouped(rows[lanes]):
            rows[lanes[members]] = self._store(np.maximum(self._pool[row], clock))

    def acquire_snapshots(self, lanes: Indices, snapshots: Snapshots) -> None:
        """Joins each lane's snapshot into its current clock."""
        for row, members in grouped(snapshots.rows[lanes]):
            if row:
                self.acquire(lanes[members], self._pool[row].copy())

    def fence_proxies(self, lanes: Indices, space: str) -> None:
        layer = _PROXY_LAYERS[space]
        self._proxy_fences[layer, lanes] = self.now
        for row, members in grouped(self.current.rows[lanes]):
            clock = self._pool[row].copy()
            clock[layer] = clock[_PLAIN]
            self.current.rows[lanes[members]] = self._store(clock)

    def _store(self, clock: VectorClock) -> int:
        if not self._free:
            self._collect_garbage()
        row = self._free.pop()
        self._pool[row] = clock
        return row

    def _collect_garbage(self) -> None:
        used = np.unique(np.concatenate([[0], *(snapshots.rows for snapshots in self._all_snapshots)]))
        if 2 * len(used) > len(self._pool):
            self._pool = np.concatenate([self._pool, np.zeros_like(self._pool)])
        self._free = np.setdiff1d(np.arange(len(self._pool)), used)[::-1].tolist()


_NEVER = np.iinfo(np.int64).max
_WAITED_AT, _SIGNAL, _SIGNALLED_AT = range(3)


@dataclass(slots=True)
class _PendingCopies:
    """The copies of one instruction that their threads have not waited for."""

    queue: Queue
    lanes: Indices
    tickets: Indices
    groups: Indices  # how many groups each lane had committed


class AsyncCopies:
    """Tracks when asynchronous copies complete. The executor does them at once, but a kernel may not count on that.

    A copy's read has an even *ticket*, and its write the next. A ticket is a row in the table of completions.
    """

    def __init__(self, ordering: HappensBefore, thread_count: int) -> None:
        self._ordering = ordering
        self._completions = np.zeros((2, 3), np.int64)
        self._issued = 2
        self._pending: list[_PendingCopies] = []
        self._commits = {queue: np.zeros(thread_count, np.int64) for queue in Queue}
        self._latest = np.zeros(thread_count, np.int64)

    def start(self, lanes: Indices, step: Copy) -> None:
        tickets = self._latest[lanes] = self._issued + 2 * np.arange(len(lanes))
        first, self._issued = self._issued, self._issued + 2 * len(lanes)
        if self._issued > len(self._completions):
            self._completions = np.resize(self._completions, (2 * self._issued, 3))
        self._completions[first : self._issued] = (_NEVER, 0, _NEVER)
        if step.signal is None:
            self._pending.append(_PendingCopies(step.queue, lanes, tickets, self._commits[step.queue][lanes]))

    def tickets(self, lanes: Indices, *, writing: bool) -> Indices:
        """Returns the ticket of each lane's latest copy."""
        return np.asarray(self._latest[lanes] + writing)

    def commit(self, lanes: Indices, queue: Queue) -> None:
        self._commits[queue][lanes] += 1

    def wait(self, lanes: Indices, step: AwaitCopies) -> None:
        finished = np.zeros(len(self._latest), np.int64)
        finished[lanes] = self._commits[step.queue][lanes] - step.pending
        for pending in self._pending:
            if pending.queue is step.queue and (is_complete := pending.groups < finished[pending.lanes]).any():
                tickets = pending.tickets[is_complete]
                completed = tickets if step.reads_only else np.concatenate([tickets, tickets + 1])
                self._completions[completed, _WAITED_AT] = np.minimum(
                    self._completions[completed, _WAITED_AT], self._ordering.now
                )
                if not step.reads_only:
                    pending.lanes, pending.tickets, pending.groups = (
                        each[~is_complete] for each in (pending.lanes, pending.tickets, pending.groups)
                    )
        self._pending = [pending for pending in self._pending if len(pending.lanes)]

    def signal_latest(self, lanes: Indices, signal: int) -> None:
        self._signal(self._latest[lanes], signal)

    def signal_earlier(self, lanes: Indices, signal: int) -> None:
        """Makes all the lanes' pending copies, other than bulk ones, complete with the signal."""
        for pending in self._pending:
            if pending.queue is Queue.COPY:
                self._signal(pending.tickets[np.isin(pending.lanes, lanes)], signal)

    def _signal(self, tickets: Indices, signal: int) -> None:
        fresh = tickets[self._completions[tickets, _SIGNALLED_AT] == _NEVER]
        self._completions[np.concatenate([fresh, fresh + 1]), _SIGNAL:] = (signal, self._ordering.now)

    def completed_for(self, lanes: Indices, issuers: Indices, tickets: Indices) -> Flags:
        """Says whether the completion of those copies happens before the lanes' next accesses."""
        waited_at, signals, signalled_at = self._completions[tickets].T
        by_waiting = (waited_at != _NEVER) & self._ordering.knows(lanes, issuers, waited_at)
        by_signal = (signalled_at != _NEVER) & self._ordering.knows(lanes, signals, signalled_at)
        return np.asarray(by_waiting | by_signal)

    def was_waited_for(self, ticket: int) -> bool:
        """Says whether the thread that issued the copy has waited for it."""
        return bool(self._completions[ticket, _WAITED_AT] != _NEVER)


_RELEASING = ("release", "acq_rel", "sc")
_ACQUIRING = ("acquire", "acq_rel", "sc")
_MOST_RELEASE_ADDRESSES = 8192


class Synchronisation:
    """Adds the edges that barriers, fences, mbarriers, atomics and waits make."""

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self.ordering = ordering = HappensBefore(threads.count)
        self.copies = AsyncCopies(ordering, threads.count)
        self._at_fence = ordering.new_snapshots()  # at the last releasing fence, which a relaxed write then publishes
        self._observed = ordering.new_snapshots()  # what relaxed reads have seen, for the next acquiring fence
        self._at_arrival = {level: ordering.new_snapshots() for level in ("block", "cluster")}
        self._release_clocks: dict[Region, dict[int, VectorClock]] = {}
        self._phases: dict[Mbarrier, dict[int, VectorClock]] = {}
        self._signals: dict[tuple[Region, int], int] = {}
        self._is_result_used = cache(_is_result_used)
        self.last_barrier: Operation | None = None
        self.relaxed_arrival: Operation | None = None  # the last arrival at the cluster barrier, if it was relaxed
        self.last_wait: Operation | None = None  # for copies
        # When each thread last passed a barrier of that level or a wider one, even a relaxed barrier.
        self.met_at = {level: np.zeros(threads.count, np.int64) for level in ("block", "cluster")}

    def step(self, view: InstructionView, step: Step) -> None:
        self.ordering.now = view.time
        match step:
            case Barrier(arrives=True, orders_memory=orders):
                self.ordering.take_snapshot(
                    self._at_arrival[step.level], view.lanes, None if orders else self._at_fence
                )
                if step.level == "cluster":
                    self.relaxed_arrival = None if orders else view.operation
            case Fence():
                self._fence(view.lanes, step)
            case Copy():
                self.copies.start(view.lanes, step)
            case CommitCopies():
                self.copies.commit(view.lanes, step.queue)
            case AwaitCopies() if step.queue is Queue.MATRIX:
                self._await_products(view.lanes, step)
            case AwaitCopies():
                self.copies.wait(view.lanes, step)
                self.last_wait = view.operation

    def _await_products(self, lanes: Indices, step: AwaitCopies) -> None:
        """One thread's wait counts for its whole warpgroup. If the warps have diverged, it completes all their work."""
        threads = self._threads
        for warpgroup, rows in grouped(threads.warpgroup[lanes]):
            members = np.flatnonzero(threads.warpgroup == warpgroup)
            self.copies.wait(members, step if len(rows) == len(members) else replace(step, pending=-1))
            self.ordering.acquire(lanes[rows], self.ordering.released_by(members[::WARP_SIZE]))

    def _fence(self, lanes: Indices, step: Fence) -> None:
        if step.proxy is not None:
            for space in _PROXY_LAYERS:
                if step.proxy.startswith("async") and (step.limit is None or space in step.limit):
                    self.ordering.fence_proxies(lanes, space)
        elif step.limit != "mbarrier_init":
            if step.order in _ACQUIRING:
                self.ordering.acquire_snapshots(lanes, self._observed)
            if step.order in _RELEASING:
                self.ordering.take_snapshot(self._at_fence, lanes)

    def exit(self, lanes: Indices, levels: Sequence[str] = ("block", "cluster")) -> None:
        for level in levels:
            self.ordering.take_snapshot(self._at_arrival[level], lanes)

    def barrier(self, views: Sequence[InstructionView], step: Barrier) -> None:
        threads, ordering = self._threads, self.ordering
        units = threads.block if step.level == "block" else threads.cluster
        is_for_all = step.count is None or (step.count.value or threads.per_block) >= threads.per_block
        has_arrived = ~threads.is_live & is_for_all | (step.level == "cluster")
        waits = np.zeros(threads.count, np.bool_)
        for view in views:
            has_arrived[view.lanes] = True
            if isinstance(own_step := view.current_step, Barrier) and own_step.waits:
                waits[view.lanes] = True
                self.last_barrier = view.operation
        for unit in np.unique(units[waits]):
            clock = ordering.released_by(np.flatnonzero(has_arrived & (units == unit)), self._at_arrival[step.level])
            ordering.acquire(np.flatnonzero(waits & (units == unit)), clock)
        self.met_at["block"][waits] = self.met_at[step.level][waits] = ordering.now

    def exchange(self, views: Sequence[InstructionView], step: Exchange) -> None:
        if not step.orders_memory:
            return
        threads = self._threads
        lanes = np.concatenate([view.lanes for view in views])
        masks = np.concatenate([view.integers(step.present, Purpose.LANE) for view in views])
        for _, members in grouped(threads.warp[lanes] << WARP_SIZE | masks):
            self.ordering.acquire(lanes[members], self.ordering.released_by(lanes[members]))

    def access(self, view: InstructionView, event: MemoryAccess) -> None:
        """A strong write leaves a clock at its address, and a strong read acquires it from there."""
        order, clocks = event.access.order, self._release_clocks.setdefault(event.region, {})
        publishes = bool(event.written) and (order in _RELEASING or self._at_fence.times[event.lanes].any())
        if order == "weak" or not (publishes or clocks):
            return
        for offset, members in grouped(event.offsets):
            lanes = event.lanes[members]
            if publishes:
                clocks[offset] = np.maximum(clocks.get(offset, 0), self._released(lanes, order))
            if event.read and offset in clocks:
                self._acquire(lanes, clocks[offset], at_once=order != "relaxed" or event.access.is_order_implied)
        if len(clocks) > _MOST_RELEASE_ADDRESSES:
            raise UndecidedError(
                f"races are not looked for where more than {_MOST_RELEASE_ADDRESSES} addresses carry a release"
            )

    def _released(self, lanes: Indices, order: str) -> VectorClock:
        return self.ordering.released_by(lanes, None if order in _RELEASING else self._at_fence)

    def _acquire(self, lanes: Indices, clock: VectorClock, *, at_once: bool) -> None:
        self.ordering.acquire(lanes, clock, None if at_once else self._observed)

    def signal(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        step, place = view.current_step, (mbarrier.region, mbarrier.offset)
        if isinstance(step, MbarrierUpdate) and not step.after_copies:
            clock = self._released(lanes, step.access.order)
        else:
            if place not in self._signals:
                self._signals[place] = self.ordering.new_signal()
            attach = self.copies.signal_latest if isinstance(step, Copy) else self.copies.signal_earlier
            attach(lanes, self._signals[place])
            clock = self.ordering.clock_of_signal(self._signals[place])
        phases = self._phases.setdefault(mbarrier, {})
        so_far = phases.get(mbarrier.phase, phases.get(mbarrier.phase - 1, 0))
        phases[mbarrier.phase] = np.maximum(so_far, clock)
        phases.pop(mbarrier.phase - 2, None)

    def phase_seen(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        step, clock = view.current_step, self._phases.get(mbarrier, {}).get(mbarrier.phase - 1)
        if (
            isinstance(step, MbarrierTest)
            and clock is not None
            and self._is_result_used(view.operation, view.flow.routine)
        ):
            self._acquire(lanes, clock, at_once=step.access.order in _ACQUIRING)


def _is_result_used(test: Operation, routine: Routine) -> bool:
    """A test may fail, so one whose result is never read waits for nothing."""
    return any(register in test.writes for operation in routine.operations for register in operation.reads)
