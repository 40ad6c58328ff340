"""A block's pool of registers, to which its warps give some back, and from which they wait for more.

The pool starts empty. It is modelled only if the kernel's launch bounds fix the number of registers that its threads
start with, for otherwise ptxas drops the instructions.
"""

import numpy as np

from ptxrw.ir.steps import ResizeRegisters
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.lanes import first
from ptxrw.machine.threads import Threads

_UNIT = 8  # registers, in which they are allocated


class RegisterPools:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._gained = np.zeros(threads.warp_count, np.int64)  # by each thread of a warp, since the start
        self._at_entry = 0
        self.waiting: list[tuple[InstructionContext, ResizeRegisters]] = []

    def resize(self, context: InstructionContext, step: ResizeRegisters) -> bool:
        kernel = [*context.frame.with_callers()][-1].code.routine
        if (declared := kernel.bounds.registers_at_entry) is None:
            return True
        self._at_entry = declared + -declared % _UNIT
        warps = self._threads.warp[context.lanes]
        owned = self._at_entry + self._gained[warps]
        if (is_backwards := owned > step.count if step.grows else owned < step.count).any():
            row, verb = first(is_backwards), "grow" if step.grows else "shrink"
            raise context.fault(FaultKind.REGISTERS, row, f"{owned[row]} registers cannot {verb} to {step.count}")
        if step.grows:
            self.waiting.append((context, step))
        else:
            self._gained[warps] = step.count - self._at_entry
            context.note_change()
        return not step.grows

    def release(self) -> list[InstructionContext]:
        """Serves the warps for which their pools have enough, and returns their lanes."""
        waiting, self.waiting, served = self.waiting, [], []
        for context, step in waiting:
            warps = self._threads.warp[context.lanes]
            for warp in np.unique(warps).tolist():
                if self.free(warp) >= step.count - self._at_entry - self._gained[warp]:
                    self._gained[warp] = step.count - self._at_entry
            is_served = self._gained[warps] == step.count - self._at_entry
            if part := context.where(is_served):
                served.append(part)
            if part := context.where(~is_served):
                self.waiting.append((part, step))
        return served

    def free(self, warp: int) -> int:
        """Returns the registers in the pool of the warp's block, for each lane of a warp.

        The ISA does not say what becomes of those of a warp that has exited, so they count as free.
        """
        size = self._threads.warps_per_block
        own = slice(warp - warp % size, warp - warp % size + size)
        return -int(np.where(self._threads.live_masks[own] != 0, self._gained[own], -self._at_entry).sum())

    def describe(self, lane: int, step: ResizeRegisters) -> str:
        warp = int(self._threads.warp[lane])
        return f"waiting to grow from {self._at_entry + self._gained[warp]} registers to {step.count}"
