"""Takes the clusters of a launch through the slice, in groups that split where they differ."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator

import numpy as np

from ptxrw.machine.lanes import Flags, grouped
from ptxrw.machine.symmetry.groups import ClusterGroup
from ptxrw.machine.symmetry.interpreter import GroupStep
from ptxrw.machine.symmetry.sliced import SlicedKernel
from ptxrw.machine.symmetry.values import GroupSplit
from ptxrw.undecided import Cause, UndecidedError

_LARGEST_GROUP = 1 << 20  # clusters
_MOST_PARTS = 256  # of one group; with more there is too little symmetry to gain from
_FEW_GROUPS = 16
_PERIOD = 256  # back edges, after which the state is compared with that at the next
_OPERATION_WORK, _EFFECT_WORK, _NODE_WORK, _ENTRY_WORK, _REGISTER_WORK = 15, 50, 5, 0.006, 8


class SliceWalk:
    """`follow` is given each step when it is prepared and not yet committed. It may raise `GroupSplit` too.

    The walk gives up when there are many groups, with fewer than `least_gain` clusters in each on average.
    """

    def __init__(self, kernel: SlicedKernel, follow: Callable[[GroupStep], None], least_gain: int) -> None:
        self._most_groups = max(len(kernel.threads.geometry.cluster_numbers) // least_gain, _FEW_GROUPS)
        self._groups = 1
        self._kernel, self._code, self._follow = kernel, kernel.code, follow
        self._budget, self._step_limit = kernel.state.settings.deadline, kernel.state.settings.step_limit

    def finished_groups(self) -> Iterator[ClusterGroup]:
        """Yields groups that have come to their end, with each cluster in one. It may raise `ClusterFaultError`."""
        numbers = self._kernel.threads.geometry.cluster_numbers
        for start in range(0, len(numbers), _LARGEST_GROUP):
            pending = [self._new_group(numbers[start : start + _LARGEST_GROUP])]
            while pending:
                group = pending.pop()
                try:
                    while group.ready:
                        self._advance(group, min(group.ready))
                except GroupSplit as split:
                    pending += self._parts(group, split)
                    continue
                if self._kernel.written & self._kernel.consulted:
                    raise UndecidedError("the kernel's accesses depend on memory that it writes")
                yield group

    def _new_group(self, numbers: range | list[int]) -> ClusterGroup:
        clusters = np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else np.array(numbers)
        return ClusterGroup(clusters, {self._code.turns[0]: (0, np.ones(self._kernel.threads.count, np.bool_))})

    def _parts(self, group: ClusterGroup, split: GroupSplit) -> list[ClusterGroup]:
        self._groups += (count := len(np.unique(split.labels))) - 1
        if count > _MOST_PARTS or self._groups > self._most_groups:
            raise UndecidedError("the blocks behave in too many ways", kind=Cause.WORK_LIMIT)
        parts = sorted((rows for _, rows in grouped(split.labels)), key=lambda rows: -rows[0])
        work = len(parts) * _REGISTER_WORK + len(group.clusters) * _ENTRY_WORK
        self._budget.check(work=work * (1 + len(group.registers)))
        return [group.part(rows) for rows in parts]

    def _advance(self, group: ClusterGroup, turn: int) -> None:
        """Runs the next operation of the slice in the lanes that have this turn."""
        position, lanes = group.ready[turn]
        onwards: list[tuple[int, Flags]] = []
        if position < self._code.end and (sliced := self._kernel.at(position)):
            step = GroupStep(self._kernel, group, sliced, lanes)
            onwards = step.prepare()
            self._follow(step)
            step.commit()
            self._charge(group, _EFFECT_WORK if sliced.effects else _OPERATION_WORK)
        elif position < self._code.end:
            onwards = [(self._kernel.next_kept(position), lanes)]
        del group.ready[turn]
        for target, movers in onwards:
            if movers is lanes or movers.any():
                self._move(group, position, target, movers)

    def _move(self, group: ClusterGroup, source: int, target: int, lanes: Flags) -> None:
        is_forwards = self._code.turns[target] > self._code.turns[source]
        turn = self._code.turns[target] if is_forwards else self._code.repeat_turn(target)
        group.ready[turn] = (target, lanes | group.ready[turn][1] if turn in group.ready else lanes)
        if not is_forwards:
            group.back_edges += 1
            if group.back_edges >= _PERIOD and group.back_edges % _PERIOD < 2:
                if group.snapshot == (snapshot := _snapshot(group)):
                    raise UndecidedError("a loop never ends")
                group.snapshot = snapshot

    def _charge(self, group: ClusterGroup, work: float) -> None:
        arithmetic = group.arithmetic
        self._budget.check(work=work + arithmetic.nodes * _NODE_WORK + arithmetic.entries * _ENTRY_WORK)
        arithmetic.nodes = arithmetic.entries = 0
        group.time += 1
        if group.time > self._step_limit:
            raise UndecidedError("the kernel runs for too long", kind=Cause.WORK_LIMIT)


def _snapshot(group: ClusterGroup) -> Hashable:
    """Returns the state of the first cluster."""
    places = [(position, lanes.tobytes()) for position, lanes in group.ready.values()]
    return *places, *(value.of_first_cluster.tobytes() for value, _ in group.registers.values())
