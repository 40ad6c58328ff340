"""Picks the lanes that run next. Lanes at one operation run together, and none that can make progress is starved."""

import heapq
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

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
    """A loop that may be polling is *parked* after an iteration that changed nothing, until all others have run."""

    def __init__(self, state: BatchState) -> None:
        self._state, self._threads = state, state.threads
        order = state.settings.order
        self._direction = _DIRECTIONS.get(order, 0)
        self._ranks = state.threads.in_warp if order.parts_lanes else state.threads.warp_in_block
        self._ready: dict[_Key, LaneGroup] = {}
        self._queue: list[_Key] = []
        self._changes_at_last_iteration: dict[tuple[int, int], int] = {}
        self._slice_end = _SLICE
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
            if group.back_edge is None or not self._yields(group):
                self._state.time += 1
                return group
            self.parked.append(group)
        return None

    def _yields(self, group: LaneGroup) -> bool:
        if self._state.time >= self._slice_end:
            return True
        if group.position not in group.frame.code.polling_loops:
            return False
        loop = (group.frame.serial, group.position)
        was_idle = self._changes_at_last_iteration.get(loop) == self._state.changes
        self._changes_at_last_iteration[loop] = self._state.changes
        return was_idle

    def unpark(self) -> None:
        for group in self.parked:
            self.enter(group.frame, group.position, group.lanes)
        if self.parked:
            self._slice_end = self._state.time + _SLICE
        self.parked = []

    @property
    def has_work(self) -> bool:
        return bool(self._queue)
