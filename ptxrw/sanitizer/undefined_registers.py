"""Shows, by running with poisoned registers, that a read before the first write changes what a launch stores.

A run follows the bits where an analysis of one thread cannot: through shared memory, other threads and long loops.
"""

from collections.abc import Sequence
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
from ptxrw.sanitizer.checked_runs import LAUNCH_STEP_LIMIT
from ptxrw.sanitizer.driver import with_other_contents
from ptxrw.sanitizer.runner import sample_blocks
from ptxrw.undecided import UndecidedError


@record
class UndefinedRegisterUse:
    register: Register
    store: Operation  # the first global store that its initial value changes


@dataclass
class _StoreLog(Observer):
    stores: list[tuple[Operation, int]] = field(default_factory=list)  # each with a hash of its addresses and values

    def accessed(self, view: InstructionView, event: MemoryAccess) -> None:
        if event.written and event.region.space == "global":
            digest = hash(tuple(tuple(part.tolist()) for part in (event.offsets, *event.written)))
            self.stores.append((view.operation, digest))


@dataclass(frozen=True)
class UndefinedRegisterSearch:
    program: Program
    kernel: Routine
    launch: Launch
    budget: Budget

    def among(self, suspects: Sequence[Register]) -> UndefinedRegisterUse | None:
        """Finds a register that matters with two different contents of the buffers. `sanitize` reports failed runs."""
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
        clean, poisoned = _StoreLog(), _StoreLog()
        before, after = self._run(clean, ()), self._run(poisoned, registers)
        if before.fault or after.fault:
            return None
        if not any(len(contents.differences(after.buffers[name])) for name, contents in before.buffers.items()):
            return None
        return next((one or other)[0] for one, other in zip_longest(poisoned.stores, clean.stores) if one != other)

    def _run(self, log: _StoreLog, poisoned: Sequence[Register]) -> Run:
        settings = Settings(
            poisoned=frozenset(poisoned),
            deadline=self.budget,
            step_limit=LAUNCH_STEP_LIMIT,
            observers=(log,),
        )
        return run_grid(self.program, sample_blocks(self.launch), settings, self.kernel)
