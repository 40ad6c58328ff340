"""Shows by running that what a register held before its first write decides what a launch leaves in memory.

This follows the bits where an analysis of one thread cannot: through shared memory, other threads and long loops.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from ptxrw.budget import Budget
from ptxrw.ir.program import Operation, Program, Routine
from ptxrw.ir.symbols import Register
from ptxrw.launch import Launch
from ptxrw.machine.grid import Run, run_grid
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.settings import Settings
from ptxrw.records import record
from ptxrw.sanitizer.driver import LAUNCH_STEP_LIMIT, sample_blocks, with_other_contents
from ptxrw.undecided import UndecidedError


@record
class UndefinedRegisterUse:
    register: Register
    store: Operation  # the first to global memory that it changes


@dataclass
class _Soiler(Observer):
    """Unlike other observers it meddles: the registers start out as junk, where all others are zero."""

    registers: Collection[Register]
    stores: list[tuple[Operation, int]] = field(default_factory=list)  # each with a digest of what it did

    def accessed(self, view: InstructionView, touch: MemoryAccess) -> None:
        if touch.written and touch.region.space == "global":
            digest = hash(tuple(tuple(part.tolist()) for part in (touch.offsets, *touch.written)))
            self.stores.append((view.operation, digest))


@dataclass(frozen=True)
class UndefinedRegisterSearch:
    program: Program
    kernel: Routine
    launch: Launch
    budget: Budget

    def among(self, suspects: Sequence[Register]) -> UndefinedRegisterUse | None:
        """One that shows with two different contents of the buffers. The search for hazards tells of a failed run."""
        try:
            return self._bisect(suspects)
        except UndecidedError:
            return None

    def _bisect(self, suspects: Sequence[Register]) -> UndefinedRegisterUse | None:
        if self._first_change(suspects) is None:
            return None
        while len(suspects) > 1:
            former, latter = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
            suspects = former if self._first_change(former) else latter
        store = self._first_change(suspects)
        counting, _ = with_other_contents(self.launch)
        if store is None or replace(self, launch=counting)._first_change(suspects) is None:
            return None
        return UndefinedRegisterUse(suspects[0], store)

    def _first_change(self, registers: Sequence[Register]) -> Operation | None:
        clean, soiled = _Soiler(()), _Soiler(registers)
        before, after = self._run(clean), self._run(soiled)
        if before.fault or after.fault:
            return None
        if not any(len(contents.differences(after.buffers[name])) for name, contents in before.buffers.items()):
            return None
        return next((one or other)[0] for one, other in zip_longest(soiled.stores, clean.stores) if one != other)

    def _run(self, soiler: _Soiler) -> Run:
        settings = Settings(
            poisoned=frozenset(soiler.registers),
            deadline=self.budget,
            step_limit=LAUNCH_STEP_LIMIT,
            observers=(soiler,),
        )
        return run_grid(self.program, sample_blocks(self.launch), settings, self.kernel)
