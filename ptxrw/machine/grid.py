"""Runs a launch, batch by batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from weakref import WeakKeyDictionary

from ptxrw.ir.program import Operation, Program, Routine
from ptxrw.ir.structure import map_atomics, map_terms
from ptxrw.launch import Launch
from ptxrw.launch.contents import contents_of
from ptxrw.launch.results import FinalBuffer, changed_chunks
from ptxrw.machine.batch import Batch
from ptxrw.machine.concrete import ConcreteDomain
from ptxrw.machine.context import BatchState
from ptxrw.machine.data_free import without_data
from ptxrw.machine.decoding import DecodedOperation, DecodedRoutine
from ptxrw.machine.domain import Domain
from ptxrw.machine.faults import Fault, FaultError
from ptxrw.machine.kernels import check_shape, cluster_of, kernel_named
from ptxrw.machine.memory.access import Extent, GridMemory
from ptxrw.machine.memory.layout import Layout
from ptxrw.machine.memory.pages import PagedBytes
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.nondeterminism import Nondeterminism, nondeterminism_in
from ptxrw.machine.perturbation import (
    fused_operations,
    with_errors,
    with_other_bits,
    with_other_division,
    with_other_leader,
    with_undefined_nans,
)
from ptxrw.machine.runtime import Runtime
from ptxrw.machine.settings import Order, Settings
from ptxrw.machine.threads import Geometry
from ptxrw.terms.term import Term
from ptxrw.undecided import UndecidedError

_DECODING_WORK = 100
_MOST_WAITING_THREADS = 1 << 19  # more than any GPU holds at once

# A check runs a kernel many times, and each operation is decoded for the first run alone.
_decoded: WeakKeyDictionary[Routine, dict[Operation, DecodedOperation]] = WeakKeyDictionary()


class MissingBlocksError(UndecidedError):
    """A run of some of the blocks cannot end without the others."""


@dataclass(frozen=True)
class Run:
    """The result of a launch. After a fault, memory is as it was at the fault."""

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


def run_grid(program: Program, launch: Launch, settings: Settings | None = None, kernel: Routine | None = None) -> Run:
    """Runs `kernel`, or else the one that the launch names.

    Raises `InputError` for a launch that does not fit the kernel, and `UndecidedError` when a thread reaches something
    that the executor cannot run, or when the budget is spent.
    """
    settings = settings or Settings()
    grid = Grid(program, kernel or kernel_named(program, launch.kernel), launch, settings, ConcreteDomain(settings))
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
        printed="".join(grid.runtime.printed),
        reached=grid.reached,
    )


def _bytes_of(memory: GridMemory, regions: Mapping[str, Region]) -> dict[str, PagedBytes]:
    storages = {name: memory.storage(region) for name, region in regions.items()}
    return {name: storage for name, storage in storages.items() if isinstance(storage, PagedBytes)}


def _decode(
    choices: Settings,
    domain: Domain,
    fused: Sequence[Operation],
    known: dict[Operation, DecodedOperation],
    operation: Operation,
) -> DecodedOperation:
    """Builds the choices about results into the terms. As a method, this would tie the grid into a cycle."""
    if fused[operation.position] is operation:
        decoded = known.get(operation) or known.setdefault(operation, DecodedOperation.of(operation))
    else:
        decoded = replace(DecodedOperation.of(fused[operation.position]), operation=operation)
    domain.work += _DECODING_WORK
    if choices.access_slice:
        decoded = without_data(decoded, choices.access_slice)

    def changed(value: Term) -> Term:
        value = value if choices.error is None else with_errors(value, choices.error)
        value = value if choices.fusion is None else with_other_bits(value, operation, choices.fusion)
        value = with_undefined_nans(value, operation) if choices.undefined_nans else value
        value = with_other_leader(value, operation, choices.first_candidate) if choices.first_candidate else value
        value = with_other_division(value) if choices.other_division else value
        return value if choices.nan_payload is None else with_other_bits(value, operation, choices.nan_payload)

    changes_floats = choices.error or choices.nan_payload or choices.undefined_nans or choices.fusion
    if decoded.effects is None or not (changes_floats or choices.first_candidate or choices.other_division):
        return decoded
    effects, error = decoded.effects, choices.error
    if error is not None:
        effects = map_atomics(effects, lambda step: replace(step, new=with_errors(step.new, error, is_atomic=True)))
    return replace(decoded, effects=effects, assignments=map_terms(decoded.assignments, changed))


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
        self.runtime = Runtime()
        self._routines: dict[Routine, DecodedRoutine] = {}

    def decoded_routine(self, routine: Routine) -> DecodedRoutine:
        if routine not in self._routines:
            fused = fused_operations(routine, self.settings.fusion)
            decode = partial(_decode, self.settings, self.domain, fused, _decoded.setdefault(routine, {}))
            self._routines[routine] = DecodedRoutine(routine, decode)
        return self._routines[routine]

    @property
    def reached(self) -> tuple[DecodedOperation, ...]:
        """The operations that some thread has come to."""
        return tuple(decoded for routine in self._routines.values() for decoded in routine.decoded.values())

    def new_batch(self, state: BatchState) -> Batch:
        return Batch(state, self.kernel, self.decoded_routine, self.runtime)

    def run(self) -> None:
        """Raises `FaultError`. A batch that spins on global memory is suspended: it may await later blocks."""
        waiting: list[Batch] = []
        backwards = self.settings.last_cluster_first or self.settings.order is Order.BACKWARD
        batches = self.geometry.batches(self.settings.batch_threads, backwards=backwards)
        if self.settings.cancels_clusters:
            batches = self.runtime.pending.batches = self.geometry.batches(1, backwards=backwards)
        for threads in batches:
            batch = self.new_batch(BatchState(self.program, self.settings, self.memory, threads))
            for observer in self.settings.observers:
                observer.started(threads)
            if not self._finishes(batch):
                waiting.append(batch)
            if len(waiting) * threads.count > _MOST_WAITING_THREADS:
                waiting = self._still_waiting(waiting)
                if len(waiting) * threads.count > _MOST_WAITING_THREADS:
                    raise FaultError(waiting[0].deadlock())
        host = self.settings.host if self.geometry.is_whole else None
        while (waiting := self._still_waiting(waiting)) and host and host(self.memory):
            pass
        if waiting:
            fault = waiting[0].deadlock()
            if not self.geometry.is_whole:
                raise MissingBlocksError("threads may be waiting for blocks that `only_blocks` leaves out", fault.line)
            raise FaultError(fault)

    def _finishes(self, batch: Batch) -> bool:
        if batch.run():
            batch.sync.columns.check_at_exit()
            for observer in self.settings.observers:
                observer.ended(batch.state.threads, batch.sync.mbarriers.objects.values())
            batch.handlers.clear()  # they refer to the batch, and the cycle would keep its registers in memory
            return True
        if not batch.polls_global_memory:
            raise FaultError(batch.deadlock())
        return False

    def _still_waiting(self, waiting: list[Batch]) -> list[Batch]:
        """Runs the suspended batches for as long as any changes something, and returns those that are left."""
        while waiting:
            changes = [batch.state.changes for batch in waiting]
            waiting = [batch for batch in waiting if not self._finishes(batch)]
            is_stuck = not any(batch.has_yielded for batch in waiting)
            if is_stuck and changes == [batch.state.changes for batch in waiting]:
                break
        return waiting


def buffers_after(run: Run, launch: Launch) -> dict[str, FinalBuffer]:
    """Returns the buffers in the form that a run on the GPU gives too."""
    buffers = {}
    for name, initial in contents_of(launch).items():
        memory = run.buffers[name]
        buffers[name] = FinalBuffer(initial, changed_chunks(initial, memory.read, memory.written_ranges))
    return buffers
