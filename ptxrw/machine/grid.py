"""Runs a launch, batch by batch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ptxrw.ir.program import Operation, Program, Routine
from ptxrw.launch import Launch
from ptxrw.machine.batch import Batch
from ptxrw.machine.code import DecodedOperation, DecodedRoutine
from ptxrw.machine.concrete import ConcreteDomain
from ptxrw.machine.domain import Domain
from ptxrw.machine.faults import Fault, FaultError
from ptxrw.machine.kernels import check_shape, cluster_of, kernel_named
from ptxrw.machine.layout import Layout
from ptxrw.machine.memory import Extent, GridMemory
from ptxrw.machine.nondeterminism import Nondeterminism, nondeterminism_in
from ptxrw.machine.pages import PagedBytes
from ptxrw.machine.regions import Region
from ptxrw.machine.settings import Settings
from ptxrw.machine.stalls import deadlock_of
from ptxrw.machine.threads import Geometry, Threads
from ptxrw.syntax.tree import Directive
from ptxrw.undecided import UndecidedError

_MOST_WAITING_THREADS = 1 << 19  # more than any GPU holds at once


@dataclass(frozen=True)
class Run:
    """What a launch has left. After a fault, memory is as it was then."""

    buffers: Mapping[str, PagedBytes]  # by their names in `Launch.buffers`
    variables: Mapping[str, PagedBytes]  # those of the module's `.global` variables that were touched
    extents: Mapping[str, Extent]  # of each buffer
    dynamic_shared: Extent
    fault: Fault | None
    printed: str
    reached: tuple[DecodedOperation, ...] = field(repr=False)  # the operations that some thread came to

    @cached_property
    def caveats(self) -> Mapping[Nondeterminism, Operation]:
        return nondeterminism_in(self.reached)


def run_grid(
    program: Program,
    launch: Launch,
    settings: Settings | None = None,
    kernel: Routine | None = None,
    domain: ConcreteDomain | None = None,
) -> Run:
    """Runs `kernel`, or else the one that the launch names.

    Raises `InputError` for a launch that does not fit the kernel, and `UndecidedError` when a thread reaches something
    that the executor cannot run, or when time is up.
    """
    settings = settings or Settings()
    kernel = kernel or kernel_named(program, launch.kernel)
    grid = Grid(program, kernel, launch, settings, domain or ConcreteDomain(settings.junk))
    fault = None
    try:
        grid.run()
    except FaultError as error:
        fault = error.fault
    memory, layout = grid.memory, grid.memory.layout
    accessed = {name: region for name, region in layout.variables.items() if region in memory.extents}
    return Run(
        buffers=_bytes_of(memory, layout.buffers),
        variables=_bytes_of(memory, accessed),
        extents={name: memory.extents.get(region, Extent()) for name, region in layout.buffers.items()},
        dynamic_shared=memory.extents.get(layout.dynamic_shared, Extent()) if layout.dynamic_shared else Extent(),
        fault=fault,
        printed="".join(grid.printed),
        reached=grid.reached,
    )


def _bytes_of(memory: GridMemory, regions: Mapping[str, Region]) -> dict[str, PagedBytes]:
    storages = {name: memory.storage(region) for name, region in regions.items()}
    return {name: storage for name, storage in storages.items() if isinstance(storage, PagedBytes)}


class Grid:
    """One launch, over any domain of values."""

    def __init__(self, program: Program, kernel: Routine, launch: Launch, settings: Settings, domain: Domain) -> None:
        if program.address_size != 64:
            raise UndecidedError("the executor runs only modules with `.address_size 64`")
        if program.has_legacy_floats:
            raise UndecidedError(f"the executor does not know the float arithmetic of {program.target}")
        check_shape(kernel, launch)
        self.program = program
        self.kernel = kernel
        self.settings = settings
        self.domain = domain
        self.geometry = Geometry(launch, cluster_of(kernel, launch))
        self.memory = GridMemory(Layout(program, kernel, launch, settings.arrangement), domain)
        self.codes: dict[Routine, DecodedRoutine] = {}
        self.heap: dict[int, Region] = {}
        self.printed: list[str] = []

    def code_of(self, routine: Routine) -> DecodedRoutine:
        if routine not in self.codes:
            self.codes[routine] = DecodedRoutine(routine)
        return self.codes[routine]

    @property
    def reached(self) -> tuple[DecodedOperation, ...]:
        """The operations that some thread has come to."""
        return tuple(action for code in self.codes.values() for action in code.actions.values())

    def routine_named(self, name: str) -> Routine | None:
        """None if the module gives it no body, directly or through an `.alias`."""
        return self.program.routines.get(self._aliases.get(name, name))

    @cached_property
    def _aliases(self) -> dict[str, str]:
        directives = (each for each in self.program.module.statements if isinstance(each, Directive))
        return {each.arguments[0]: each.arguments[-1] for each in directives if each.name == "alias" and each.arguments}

    def new_batch(self, threads: Threads) -> Batch:
        return Batch(self, threads)

    def run(self) -> None:
        """Raises `FaultError`. A batch that polls in vain is set aside, as it may be waiting for later blocks."""
        waiting: list[Batch] = []
        for threads in self.geometry.batches(self.settings):
            batch = self.new_batch(threads)
            for observer in batch.observers:
                observer.started(batch)
            if not self._finishes(batch):
                waiting.append(batch)
            if len(waiting) * threads.count > _MOST_WAITING_THREADS:
                waiting = self._still_waiting(waiting)
                if len(waiting) * threads.count > _MOST_WAITING_THREADS:
                    raise FaultError(deadlock_of(waiting[0]))
        if waiting := self._still_waiting(waiting):
            fault = deadlock_of(waiting[0])
            if not self.geometry.is_whole:
                raise UndecidedError("threads may be waiting for blocks that `only_blocks` leaves out", fault.line)
            raise FaultError(fault)

    def _finishes(self, batch: Batch) -> bool:
        if batch.run():
            for observer in batch.observers:
                observer.ended(batch)
            return True
        if not batch.polls_global_memory:
            raise FaultError(deadlock_of(batch))
        return False

    def _still_waiting(self, waiting: list[Batch]) -> list[Batch]:
        """Runs them in turn for as long as any changes something."""
        while waiting:
            changes = [batch.scheduler.changes for batch in waiting]
            waiting = [batch for batch in waiting if not self._finishes(batch)]
            if changes == [batch.scheduler.changes for batch in waiting]:
                break
        return waiting
