"""Picks the lanes that run next. Lanes at one operation run together, and none that can make progress is starved."""

import heapq
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ptxrw.ir.effects import Trait
from ptxrw.machine.context import BatchState, Frame
from ptxrw.machine.lanes import Indices, grouped
from ptxrw.machine.settings import Order

_SLICE = 20_000  # instructions, after which every loop yields once
_DIRECTIONS = {Order.FORWARD: 1, Order.BACKWARD: -1, Order.LANES_FORWARD: 1, Order.LANES_BACKWARD: -1}

_Key: TypeAlias = tuple[int, tuple[int, ...], int]


@dataclass(slots=True)
class LaneGroup:
    frame: Frame
    position: int
    lanes: Indices
    back_edge: int | None = None  # the position of the back edge that they have just taken


class Scheduler:
    """A loop that may be polling is *parked* after an iteration that changed nothing, until all others have run.

    Machine code counts on the convergence that it has arranged. So its lanes are never parted on purpose, and those
    that come to a convergence barrier are *held* while others of their warp have only run out of their time slice.
    """

    def __init__(self, state: BatchState) -> None:
        self._state, self._threads = state, state.threads
        order = state.settings.order
        self._direction = _DIRECTIONS.get(order, 0)
        parts_lanes = order.parts_lanes and not state.program.is_machine_code
        self._ranks = state.threads.in_warp if parts_lanes else state.threads.warp_in_block
        self._ready: dict[_Key, LaneGroup] = {}
        self._queue: list[_Key] = []
        self._changes_at_last_iteration: dict[tuple[int, int], int] = {}
        self._slice_end = _SLICE
        self._preempted: list[Indices] = []  # the warps of the lanes whose time slice has ended
        self._held: list[LaneGroup] = []
        self.parked: list[LaneGroup] = []

    def start(self, frame: Frame) -> None:
        threads = self._threads
        groups = grouped(self._ranks) if self._direction else [(0, threads.all)]
        for _, lanes in groups:
            self.enter(frame, 0, lanes)

    def enter(self, frame: Frame, position: int, lanes: Indices) -> None:
        self._add(LaneGroup(frame, position, lanes), frame.code.turns[position])

    def move(self, frame: Frame, source: int, position: int, lanes: Indices) -> None:
        code = frame.code
        if code.turns[position] > code.turns[source]:
            self._add(LaneGroup(frame, position, lanes), code.turns[position])
        else:
            self._add(LaneGroup(frame, position, lanes, source), code.repeat_turn(position))

    def _add(self, group: LaneGroup, turn: int) -> None:
        rank = self._direction and self._direction * int(self._ranks[group.lanes[0]])
        key = (rank, (*group.frame.path, turn), group.frame.serial)
        if waiting := self._ready.get(key):
            is_whole = len(waiting.lanes) + len(group.lanes) == self._threads.count
            parts = (waiting.lanes, group.lanes)
            waiting.lanes = self._threads.all if is_whole else np.sort(np.concatenate(parts), kind="stable")
        else:
            self._ready[key] = group
            heapq.heappush(self._queue, key)

    def take(self) -> LaneGroup | None:
        while self._queue:
            group = self._ready.pop(heapq.heappop(self._queue))
            if group.back_edge is not None and self._yields(group):
                self.parked.append(group)
            elif not self._preempted or self._passes(group):
                self._state.time += 1
                return group
        return None

    def _passes(self, group: LaneGroup) -> bool:
        """Holds back the lanes that must wait at a convergence barrier, and says whether any others are left."""
        operations = group.frame.code.routine.operations
        if group.position == len(operations) or Trait.RECONVERGES not in operations[group.position].traits:
            return True
        waits = np.isin(self._threads.warp[group.lanes], np.concatenate(self._preempted))
        if waits.any():
            self._held.append(LaneGroup(group.frame, group.position, group.lanes[waits]))
            group.lanes = group.lanes[~waits]
        return len(group.lanes) > 0

    def _yields(self, group: LaneGroup) -> bool:
        if self._state.time < self._slice_end:
            return self._is_idle(group)
        if self._state.program.is_machine_code and not self._is_idle(group):
            self._preempted.append(self._threads.warp[group.lanes])
        return True

    def _is_idle(self, group: LaneGroup) -> bool:
        if group.position not in group.frame.code.polling_loops:
            return False
        loop = (group.frame.serial, group.position)
        was_idle = self._changes_at_last_iteration.get(loop) == self._state.changes
        self._changes_at_last_iteration[loop] = self._state.changes
        return was_idle

    def unpark(self) -> None:
        for group in (*self.parked, *self._held):
            self.enter(group.frame, group.position, group.lanes)
        if self.parked:
            self._slice_end = self._state.time + _SLICE
        self.parked, self._held, self._preempted = [], [], []

    @property
    def has_work(self) -> bool:
        return bool(self._queue)
