"""Checks the protocol of a warpgroup's products by the letter of the ISA, and raises `UndecidedError` at a breach.

The executor gives a product its results at once. That stands for every moment at which it may really run, provided that
nothing else uses its registers from the fence before it to the wait for its group.

Warps that wait for more registers all get them, in whichever order they are served, if those that give registers back
give enough and do so while no warp has grown yet.
"""

from collections.abc import Hashable, Iterator

import numpy as np

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import ResizeRegisters
from ptxrw.ir.symbols import Register
from ptxrw.machine.lanes import Indices, grouped
from ptxrw.machine.observer import InstructionView
from ptxrw.machine.threads import WARPGROUP_WARPS, Threads
from ptxrw.undecided import UndecidedError

WARPGROUP_SIZE = WARPGROUP_WARPS * WARP_SIZE
_FACTOR = -1  # as a role


class _HeldRegister:
    """Each array has an entry for each lane."""

    def __init__(self, count: int) -> None:
        self.role = np.zeros(count, np.int64)  # in its last product; products that accumulate alike share one
        self.busy_until = np.zeros(count, np.int64)  # so many groups are complete
        self.accessed_after = np.zeros(count, np.int64)  # so many fences, by anything but a product
        self.multiplied_after = np.zeros(count, np.int64)


class WarpgroupProtocol:
    """The products of one batch."""

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._fences, self._commits, self._completed = np.zeros((3, threads.count), np.int64)
        self._registers: dict[tuple[Hashable, Register], _HeldRegister] = {}
        self._roles: dict[Hashable, int] = {}
        self._traces: dict[int, list[Operation]] = {}  # the steps of this protocol that each warp has taken
        self._issued: dict[int, list[tuple[int, int]]] = {}  # the group and the time of each warpgroup's products
        self._gains: dict[int, int] = {}  # of registers, in each warp that has resized
        self._last_resize: Operation | None = None
        self.has_grown = False

    def access(self, view: InstructionView) -> None:
        """Checks the registers that an operation uses, other than by holding them."""
        operation, watched = view.operation, view.flow.routine.held_registers
        if not watched:
            return
        for register in watched.intersection((*operation.reads, *operation.writes)) - {*operation.held_registers}:
            state = self._state_of(view, register)
            lanes = view.lanes if register in operation.writes else view.lanes[state.role[view.lanes] != _FACTOR]
            self._check_idle(register, state, lanes)
            state.accessed_after[lanes] = self._fences[lanes]

    def fence(self, view: InstructionView) -> None:
        self._trace(view)
        self._fences[view.lanes] += 1

    def multiply(self, view: InstructionView) -> None:
        self._trace(view)
        operation, lanes = view.operation, view.lanes
        for warpgroup, rows in grouped(self._threads.warpgroup[lanes]):
            if len(rows) != WARPGROUP_SIZE:
                raise UndecidedError("only part of a warpgroup runs this product")
            self._issued.setdefault(warpgroup, []).append((int(self._commits[lanes[rows[0]]]), view.time))
        accumulating = self._roles.setdefault((operation.types[0], operation.writes), len(self._roles) + 1)
        factors = {each for each in operation.held_registers if each not in operation.writes}
        if len(set(operation.writes)) < len(operation.writes) or operation.reads.count(operation.writes[0]) > 1:
            raise UndecidedError("this product names an accumulator twice")
        for register in operation.held_registers:
            state, role = self._state_of(view, register), _FACTOR if register in factors else accumulating
            changing = lanes[state.role[lanes] != role]
            self._check_idle(register, state, changing)
            is_late = (state.accessed_after[lanes] == self._fences[lanes]).any()
            if is_late or (state.multiplied_after[changing] == self._fences[changing]).any():
                raise UndecidedError(f"no fence lies between this product and the last use of {register}")
            state.role[lanes], state.multiplied_after[lanes] = role, self._fences[lanes]
            state.busy_until[lanes] = self._commits[lanes] + 1

    def commit(self, view: InstructionView) -> None:
        self._trace(view)
        self._commits[view.lanes] += 1

    def wait(self, view: InstructionView, pending: int) -> Iterator[tuple[Indices, int]]:
        """Yields the waiting lanes of each warpgroup, with the time at which its latest complete product began."""
        self._trace(view)
        lanes = view.lanes
        self._completed[lanes] = np.maximum(self._completed[lanes], self._commits[lanes] - pending)
        for warpgroup, rows in grouped(self._threads.warpgroup[lanes]):
            completed = self._completed[lanes[rows]].min()
            if times := [time for group, time in self._issued.get(warpgroup, ()) if group < completed]:
                yield lanes[rows], times[-1]

    def resize(self, view: InstructionView, step: ResizeRegisters) -> None:
        self._trace(view)
        at_entry, warps = view.flow.routine.bounds.registers_at_entry, set(self._threads.warp[view.lanes].tolist())
        if at_entry is None:
            raise UndecidedError("whether this resizing of registers ends depends on the assembler")
        if not warps.isdisjoint(self._gains) or (self.has_grown and not step.grows):
            raise UndecidedError("the schedule may decide which warps get the registers that they wait for")
        self._gains.update(dict.fromkeys(warps, step.count - at_entry))
        self._last_resize = view.operation

    def finish(self) -> None:
        blocks = [warp // self._threads.warps_per_block for warp in self._gains]
        if self._last_resize and np.bincount(blocks, list(self._gains.values())).max() > 0:
            raise UndecidedError("warps wait for more registers than others give back", self._last_resize.line)
        for warp, trace in self._traces.items():
            first = int(self._threads.warpgroup[self._threads.warp == warp][0])
            if any(self._traces.get(other) != trace for other in range(first, first + WARPGROUP_WARPS)):
                raise UndecidedError("the warps of a warpgroup differ in their fences, commits or waits", trace[0].line)

    def _trace(self, view: InstructionView) -> None:
        for warp, rows in grouped(self._threads.warp[view.lanes]):
            if len(rows) != WARP_SIZE:
                raise UndecidedError("only part of a warp may come here")
            self._traces.setdefault(warp, []).append(view.operation)

    def _state_of(self, view: InstructionView, register: Register) -> _HeldRegister:
        if (key := (view.frame, register)) not in self._registers:
            self._registers[key] = _HeldRegister(self._threads.count)
        return self._registers[key]

    def _check_idle(self, register: Register, state: _HeldRegister, lanes: Indices) -> None:
        if (state.busy_until[lanes] > self._completed[lanes]).any():
            raise UndecidedError(f"this uses {register} while a product may still hold it")
