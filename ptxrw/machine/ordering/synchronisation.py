"""What barriers, fences, mbarriers, atomics and waits add to the order between threads.

Where the memory model and common practice part, the more lenient one is followed, so that a race is a real one:
scopes are not compared, an exit counts as arriving, and `volatile` or a bare `atom` acquires without a fence.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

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
from ptxrw.machine.lanes import Indices, grouped
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import InstructionView, MemoryAccess
from ptxrw.machine.ordering.async_work import Copies
from ptxrw.machine.ordering.vector_clocks import PROXY_LAYERS, HappensBefore, VectorClock
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import Threads
from ptxrw.undecided import UndecidedError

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
