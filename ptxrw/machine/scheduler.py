"""Which lanes run next. Lanes at one place run together, and none that can make progress is starved."""

from __future__ import annotations

import heapq
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ptxrw.machine.domain import grouped
from ptxrw.machine.frames import Frame
from ptxrw.machine.settings import Order
from ptxrw.machine.threads import Indices, Threads

_SLICE = 20_000  # instructions, after which every loop gives way once

_Key: TypeAlias = tuple[int, tuple[int, ...], int]


@dataclass(slots=True)
class LaneGroup:
    frame: Frame
    position: int
    lanes: Indices
    went_back_at: int | None = None  # the position from which they have come to repeat a loop


class Scheduler:
    """A loop that may be polling is *parked* after a round that changed nothing, until all others have had a turn."""

    def __init__(self, threads: Threads, order: Order) -> None:
        self._threads = threads
        self._direction = {Order.LOCK_STEP: 0, Order.FORWARD: 1, Order.BACKWARD: -1}[order]
        self._ready: dict[_Key, LaneGroup] = {}
        self._queue: list[_Key] = []
        self._changes_at_last_round: dict[tuple[int, int], int] = {}
        self._slice_end = _SLICE
        self.parked: list[LaneGroup] = []
        self.steps = 0
        self.changes = 0  # to anything that another thread may be waiting for

    def start(self, frame: Frame) -> None:
        threads = self._threads
        teams = grouped(threads.warp_in_block) if self._direction else [(0, threads.all)]
        for _, lanes in teams:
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
        team = self._direction and self._direction * int(self._threads.warp_in_block[group.lanes[0]])
        key = (team, (*group.frame.path, turn), group.frame.serial)
        if waiting := self._ready.get(key):
            waiting.lanes = np.sort(np.concatenate([waiting.lanes, group.lanes]), kind="stable")
        else:
            self._ready[key] = group
            heapq.heappush(self._queue, key)

    def take(self) -> LaneGroup | None:
        while self._queue:
            group = self._ready.pop(heapq.heappop(self._queue))
            if group.went_back_at is None or not self._gives_way(group):
                self.steps += 1
                return group
            self.parked.append(group)
        return None

    def _gives_way(self, group: LaneGroup) -> bool:
        if self.steps >= self._slice_end:
            return True
        if group.position not in group.frame.code.polling_loops:
            return False
        loop = (group.frame.serial, group.position)
        was_idle = self._changes_at_last_round.get(loop) == self.changes
        self._changes_at_last_round[loop] = self.changes
        return was_idle

    def unpark(self) -> None:
        for group in self.parked:
            self.enter(group.frame, group.position, group.lanes)
        if self.parked:
            self._slice_end = self.steps + _SLICE
        self.parked = []

    @property
    def has_work(self) -> bool:
        return bool(self._queue)
