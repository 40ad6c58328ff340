"""Happens-before between the threads of a batch, by vector clocks.

Time is the count of instructions issued. A thread's *knowledge* says, for every other thread, up to which time that
one's accesses are ordered before its own. Threads that have synchronised know the same, and share one row of a pool.
"""

from __future__ import annotations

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

# The layers of knowledge: plain order, and order by way of a proxy fence that covers each state space.
_PLAIN = 0
PROXY_LAYERS = {"shared": 1, "global": 2}
_LAYERS = 3
_MOST_THREADS = 1 << 14
_MOST_SIGNALS = 512


@record
class Marks:
    """A moment in the life of each thread: the row of what it knew, and the time. Row 0 is empty."""

    rows: Indices
    times: Indices


class HappensBefore:
    def __init__(self, thread_count: int) -> None:
        if thread_count > _MOST_THREADS:
            raise UndecidedError(f"races are not looked for among more than {_MOST_THREADS} threads")
        self.now = 1
        self._thread_count = self._columns = thread_count
        self._pool: VectorClock = np.zeros((8, _LAYERS, thread_count + _MOST_SIGNALS), np.int32)
        self._free = list(range(len(self._pool) - 1, 0, -1))
        self._all_marks: list[Marks] = []
        self._proxy_fences = np.zeros((_LAYERS, thread_count), np.int64)  # when each thread last ran one
        self.present = self.new_marks()

    def new_marks(self) -> Marks:
        self._all_marks.append(Marks(*np.zeros((2, self._thread_count), np.int64)))
        return self._all_marks[-1]

    def new_signal(self) -> int:
        """A column for something other than a thread that can be known to have happened."""
        if self._columns == self._pool.shape[-1]:
            raise UndecidedError(f"races are not looked for among more than {_MOST_SIGNALS} mbarriers")
        self._columns += 1
        return self._columns - 1

    def knows(self, lanes: Indices, others: Indices, times: Indices) -> Flags:
        """Whether what the others did at those times is ordered before the lanes' present."""
        known: Flags = (lanes == others) | (self._pool[self.present.rows[lanes], _PLAIN, others] >= times)
        return known

    def knows_across_proxies(self, lanes: Indices, others: Indices, times: Indices, space: str) -> Flags:
        layer = PROXY_LAYERS[space]
        by_own_fence = (lanes == others) & (self._proxy_fences[layer, lanes] >= times)
        known: Flags = by_own_fence | (self._pool[self.present.rows[lanes], layer, others] >= times)
        return known

    def mark(self, marks: Marks, lanes: Indices, source: Marks | None = None) -> None:
        """Records the present moment, or else the one in `source`."""
        marks.rows[lanes] = (source or self.present).rows[lanes]
        marks.times[lanes] = self.now if source is None else source.times[lanes]

    def nothing(self) -> VectorClock:
        return np.zeros(self._pool.shape[1:], np.int32)

    def of_signal(self, column: int) -> VectorClock:
        knowledge = self.nothing()
        knowledge[_PLAIN, column] = self.now
        return knowledge

    def released_by(self, lanes: Indices, marks: Marks | None = None) -> VectorClock:
        """All that the lanes had done and known at their marks, or have now."""
        knowledge: VectorClock = self._pool[np.unique((marks or self.present).rows[lanes])].max(axis=0)
        times = np.minimum(self._proxy_fences[:, lanes], self.now if marks is None else marks.times[lanes])
        times[_PLAIN] = self.now if marks is None else marks.times[lanes]
        knowledge[:, lanes] = np.maximum(knowledge[:, lanes], times)
        return knowledge

    def learn(self, lanes: Indices, knowledge: VectorClock, marks: Marks | None = None) -> None:
        rows = (marks or self.present).rows
        for row, members in grouped(rows[lanes]):
            rows[lanes[members]] = self._row_for(np.maximum(self._pool[row], knowledge))

    def catch_up(self, lanes: Indices, marks: Marks) -> None:
        """The lanes learn what their marks hold."""
        for row, members in grouped(marks.rows[lanes]):
            if row:
                self.learn(lanes[members], self._pool[row].copy())

    def fence_proxies(self, lanes: Indices, space: str) -> None:
        layer = PROXY_LAYERS[space]
        self._proxy_fences[layer, lanes] = self.now
        for row, members in grouped(self.present.rows[lanes]):
            knowledge = self._pool[row].copy()
            knowledge[layer] = knowledge[_PLAIN]
            self.present.rows[lanes[members]] = self._row_for(knowledge)

    def _row_for(self, knowledge: VectorClock) -> int:
        if not self._free:
            self._collect()
        row = self._free.pop()
        self._pool[row] = knowledge
        return row

    def _collect(self) -> None:
        used = np.unique(np.concatenate([[0], *(marks.rows for marks in self._all_marks)]))
        if 2 * len(used) > len(self._pool):
            self._pool = np.concatenate([self._pool, np.zeros_like(self._pool)])
        self._free = np.setdiff1d(np.arange(len(self._pool)), used)[::-1].tolist()


_NEVER = np.iinfo(np.int64).max
_WAITED_AT, _SIGNAL, _SIGNALLED_AT = range(3)


@dataclass(slots=True)
class _Issue:
    """One instruction's copies that their threads have not waited for."""

    queue: Queue
    lanes: Indices
    tickets: Indices
    groups: Indices  # how many groups each lane had committed


class Copies:
    """A copy's reading has an even *ticket*, and its writing the next. Each has a row in a table of how it ends."""

    def __init__(self, ordering: HappensBefore, thread_count: int) -> None:
        self._ordering = ordering
        self._endings = np.zeros((2, 3), np.int64)
        self._issued = 2
        self._open: list[_Issue] = []
        self._commits = {queue: np.zeros(thread_count, np.int64) for queue in Queue}
        self._latest = np.zeros(thread_count, np.int64)

    def start(self, lanes: Indices, queue: Queue, step: Copy) -> None:
        tickets = self._latest[lanes] = self._issued + 2 * np.arange(len(lanes))
        first, self._issued = self._issued, self._issued + 2 * len(lanes)
        if self._issued > len(self._endings):
            self._endings = np.resize(self._endings, (2 * self._issued, 3))
        self._endings[first : self._issued] = (_NEVER, 0, _NEVER)
        if step.signal is None:
            self._open.append(_Issue(queue, lanes, tickets, self._commits[queue][lanes]))

    def tickets(self, lanes: Indices, *, writing: bool) -> Indices:
        """Of each lane's latest copy."""
        return np.asarray(self._latest[lanes] + writing)

    def commit(self, lanes: Indices, queue: Queue) -> None:
        self._commits[queue][lanes] += 1

    def wait(self, lanes: Indices, queue: Queue, step: AwaitCopies) -> None:
        finished = np.zeros(len(self._latest), np.int64)
        finished[lanes] = self._commits[queue][lanes] - step.pending
        for issue in self._open:
            if issue.queue is queue and (over := issue.groups < finished[issue.lanes]).any():
                tickets = issue.tickets[over]
                ended = tickets if step.reads_only else np.concatenate([tickets, tickets + 1])
                self._endings[ended, _WAITED_AT] = np.minimum(self._endings[ended, _WAITED_AT], self._ordering.now)
                if not step.reads_only:
                    issue.lanes, issue.tickets, issue.groups = (
                        each[~over] for each in (issue.lanes, issue.tickets, issue.groups)
                    )
        self._open = [issue for issue in self._open if len(issue.lanes)]

    def signal_latest(self, lanes: Indices, signal: int) -> None:
        self._signal(self._latest[lanes], signal)

    def signal_earlier(self, lanes: Indices, signal: int) -> None:
        """For all the lanes' copies that are not bulk ones."""
        for issue in self._open:
            if issue.queue is Queue.COPY:
                self._signal(issue.tickets[np.isin(issue.lanes, lanes)], signal)

    def _signal(self, tickets: Indices, signal: int) -> None:
        fresh = tickets[self._endings[tickets, _SIGNALLED_AT] == _NEVER]
        self._endings[np.concatenate([fresh, fresh + 1]), _SIGNAL:] = (signal, self._ordering.now)

    def are_over_for(self, lanes: Indices, issuers: Indices, tickets: Indices) -> Flags:
        waited_at, signals, signalled_at = self._endings[tickets].T
        by_waiting = (waited_at != _NEVER) & self._ordering.knows(lanes, issuers, waited_at)
        by_signal = (signalled_at != _NEVER) & self._ordering.knows(lanes, signals, signalled_at)
        return np.asarray(by_waiting | by_signal)

    def was_waited_for(self, ticket: int) -> bool:
        """By the thread that issued it."""
        return bool(self._endings[ticket, _WAITED_AT] != _NEVER)


_RELEASING = ("release", "acq_rel", "sc")
_ACQUIRING = ("acquire", "acq_rel", "sc")
_MOST_FLAGS = 8192


class Synchronisation:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self.ordering = ordering = HappensBefore(threads.count)
        self.copies = Copies(ordering, threads.count)
        self._fenced = ordering.new_marks()  # at the last releasing fence, which a relaxed write then publishes
        self._glimpsed = ordering.new_marks()  # what relaxed reads have seen, which an acquiring fence makes known
        self._arrived = {level: ordering.new_marks() for level in ("block", "cluster")}
        self._flags: dict[Region, dict[int, VectorClock]] = {}
        self._phases: dict[Mbarrier, dict[int, VectorClock]] = {}
        self._signals: dict[tuple[Region, int], int] = {}
        self._is_heeded = cache(_is_heeded)
        self.last_meeting: Operation | None = None
        self.relaxed_arrival: Operation | None = None  # at the cluster barrier, if the last one was so
        self.last_wait: Operation | None = None  # for copies
        self.met_at = {level: np.zeros(threads.count, np.int64) for level in ("block", "cluster")}

    def step(self, view: InstructionView, step: Step) -> None:
        self.ordering.now = view.time
        match step:
            case Barrier(arrives=True, orders_memory=orders):
                self.ordering.mark(self._arrived[step.level], view.lanes, None if orders else self._fenced)
                if step.level == "cluster":
                    self.relaxed_arrival = None if orders else view.operation
            case Fence():
                self._fence(view.lanes, step)
            case Copy():
                self.copies.start(view.lanes, step.queue, step)
            case CommitCopies():
                self.copies.commit(view.lanes, step.queue)
            case AwaitCopies() if step.queue is Queue.MATRIX:
                self._await_products(view.lanes, step)
            case AwaitCopies():
                self.copies.wait(view.lanes, step.queue, step)
                self.last_wait = view.operation

    def _await_products(self, lanes: Indices, step: AwaitCopies) -> None:
        """One thread's wait speaks for its whole warpgroup. Where the warps have parted, it ends all their work."""
        threads = self._threads
        for warpgroup, rows in grouped(threads.warpgroup[lanes]):
            members = np.flatnonzero(threads.warpgroup == warpgroup)
            self.copies.wait(members, Queue.MATRIX, step if len(rows) == len(members) else replace(step, pending=-1))
            self.ordering.learn(lanes[rows], self.ordering.released_by(members[::WARP_SIZE]))

    def _fence(self, lanes: Indices, step: Fence) -> None:
        if step.proxy is not None:
            for space in PROXY_LAYERS:
                if step.proxy.startswith("async") and (step.limit is None or space in step.limit):
                    self.ordering.fence_proxies(lanes, space)
        elif step.limit != "mbarrier_init":
            if step.order in _ACQUIRING:
                self.ordering.catch_up(lanes, self._glimpsed)
            if step.order in _RELEASING:
                self.ordering.mark(self._fenced, lanes)

    def exit(self, lanes: Indices, levels: Sequence[str] = ("block", "cluster")) -> None:
        for level in levels:
            self.ordering.mark(self._arrived[level], lanes)

    def barrier(self, views: Sequence[InstructionView], step: Barrier) -> None:
        threads, ordering = self._threads, self.ordering
        units = threads.block if step.level == "block" else threads.cluster
        is_for_all = step.count is None or (step.count.value or threads.per_block) >= threads.per_block
        has_come = ~threads.is_live & is_for_all | (step.level == "cluster")
        waits = np.zeros(threads.count, np.bool_)
        for view in views:
            has_come[view.lanes] = True
            if isinstance(visit := view.current_step, Barrier) and visit.waits:
                waits[view.lanes] = True
                self.last_meeting = view.operation
        for unit in np.unique(units[waits]):
            knowledge = ordering.released_by(np.flatnonzero(has_come & (units == unit)), self._arrived[step.level])
            ordering.learn(np.flatnonzero(waits & (units == unit)), knowledge)
        self.met_at["block"][waits] = self.met_at[step.level][waits] = ordering.now

    def exchange(self, views: Sequence[InstructionView], step: Exchange) -> None:
        if not step.orders_memory:
            return
        threads = self._threads
        lanes = np.concatenate([view.lanes for view in views])
        present = np.concatenate([view.integers(step.present, Purpose.LANE) for view in views])
        for _, members in grouped(threads.warp[lanes] << WARP_SIZE | present):
            self.ordering.learn(lanes[members], self.ordering.released_by(lanes[members]))

    def access(self, view: InstructionView, touch: MemoryAccess) -> None:
        """A strong write leaves knowledge at its address, and a strong read takes it from there."""
        order, flags = touch.access.order, self._flags.setdefault(touch.region, {})
        publishes = bool(touch.written) and (order in _RELEASING or self._fenced.times[touch.lanes].any())
        if order == "weak" or not (publishes or flags):
            return
        for offset, members in grouped(touch.offsets):
            lanes = touch.lanes[members]
            if publishes:
                flags[offset] = np.maximum(flags.get(offset, 0), self._released(lanes, order))
            if touch.read and offset in flags:
                self._acquire(lanes, flags[offset], at_once="relaxed" not in view.operation.spelling)
        if len(flags) > _MOST_FLAGS:
            raise UndecidedError(f"races are not looked for where more than {_MOST_FLAGS} addresses carry a release")

    def _released(self, lanes: Indices, order: str) -> VectorClock:
        return self.ordering.released_by(lanes, None if order in _RELEASING else self._fenced)

    def _acquire(self, lanes: Indices, knowledge: VectorClock, *, at_once: bool) -> None:
        self.ordering.learn(lanes, knowledge, None if at_once else self._glimpsed)

    def signal(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        step, place = view.current_step, (mbarrier.region, mbarrier.offset)
        if isinstance(step, MbarrierUpdate) and not step.after_copies:
            knowledge = self._released(lanes, step.access.order)
        else:
            if place not in self._signals:
                self._signals[place] = self.ordering.new_signal()
            tie = self.copies.signal_latest if isinstance(step, Copy) else self.copies.signal_earlier
            tie(lanes, self._signals[place])
            knowledge = self.ordering.of_signal(self._signals[place])
        phases = self._phases.setdefault(mbarrier, {})
        so_far = phases.get(mbarrier.phase, phases.get(mbarrier.phase - 1, 0))
        phases[mbarrier.phase] = np.maximum(so_far, knowledge)
        phases.pop(mbarrier.phase - 2, None)

    def phase_seen(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        step, knowledge = view.current_step, self._phases.get(mbarrier, {}).get(mbarrier.phase - 1)
        if (
            isinstance(step, MbarrierTest)
            and knowledge is not None
            and self._is_heeded(view.operation, view.flow.routine)
        ):
            self._acquire(lanes, knowledge, at_once=step.access.order in _ACQUIRING)


def _is_heeded(test: Operation, routine: Routine) -> bool:
    """A test may fail, so one whose answer nobody reads waits for nothing."""
    return any(register in test.writes for operation in routine.operations for register in operation.reads)
