"""Runs one kernel under one launch, again and again, with each choice that the ISA leaves open made differently."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from ptxrw.budget import SECOND, Budget
from ptxrw.dimensions import WARP_SIZE
from ptxrw.inputs.sampling import thread_count
from ptxrw.ir.effects import Trait
from ptxrw.ir.program import Operation, Program, Routine
from ptxrw.ir.steps import Async, Atomic, Exchange, MbarrierTest, MemoryStep
from ptxrw.launch import ElementType, Launch
from ptxrw.launch.contents import contents_of
from ptxrw.launch.differences import Buffers
from ptxrw.launch.labels import TensorView, element_name
from ptxrw.launch.results import FinalBuffer, changed_chunks
from ptxrw.launch.tensor_maps import MAP_ALIGNMENT, MAP_SIZE, is_map
from ptxrw.machine.concrete import ConcreteDomain
from ptxrw.machine.decoding import DecodedOperation
from ptxrw.machine.faults import Fault, FaultError
from ptxrw.machine.grid import Grid
from ptxrw.machine.lanes import Indices
from ptxrw.machine.memory.pages import PagedBytes
from ptxrw.machine.memory.regions import Arrangement, Region
from ptxrw.machine.nondeterminism import Nondeterminism, nondeterminism_in
from ptxrw.machine.observer import Observer
from ptxrw.machine.perturbation import ErrorDirection, Fusion, NanPayload
from ptxrw.machine.settings import Choices, Order, Settings
from ptxrw.records import record
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.operators import Operator
from ptxrw.terms.walk import subterms

_DEFAULT_CHOICES = Choices()
_JUNK_SEEDS = (1, 2)
_ATOMIC_ORDER_SEEDS = (1, 2, 3)
_MOST_SERIALISED_THREADS = 1 << 11  # up to this many, another schedule runs one cluster after another
_WORK_OF_OTHER_LEADERS = 2 * SECOND
_FEWEST_BATCHES = 16  # of a larger launch, so that its blocks are reordered too


@record
class Output:
    """A buffer or a `.global` variable."""

    name: str
    type: ElementType
    views: tuple[TensorView, ...] = field(default=(), compare=False)


@record
class Cell:
    """One element of an output."""

    output: Output
    index: int

    @property
    def offset(self) -> int:
        return self.index * self.output.type.size

    def __str__(self) -> str:
        return element_name(self.output.name, self.output.views, self.index)


def region_of(grid: Grid, output: Output) -> Region:
    layout = grid.memory.layout
    return layout.buffers.get(output.name) or layout.region_of(grid.program.variables[output.name])


@dataclass(frozen=True)
class Execution:
    """The final state of one run. After a fault, memory is as it was at the fault."""

    launch: Launch
    grid: Grid
    fault: Fault | None

    def elements(self, output: Output, indices: Indices) -> Lanes:
        return self._memory(output).load(indices * output.type.size, output.type.size)

    def lies_in_map(self, cell: Cell) -> bool:
        """Says whether the cell is part of a tensor map in the executor's encoding."""
        memory, half = self._memory(cell.output), cell.offset - cell.offset % MAP_ALIGNMENT
        starts = (start for start in (half - MAP_ALIGNMENT, half) if 0 <= start <= memory.size - MAP_SIZE)
        return any(is_map(memory.read(start, start + MAP_SIZE).tobytes()) for start in starts)

    def bits(self, cell: Cell) -> int:
        return int(self.elements(cell.output, np.array([cell.index]))[0])

    def differences(self, other: Execution, output: Output) -> Indices:
        """Returns the indices of the elements whose bits differ."""
        if not any(region_of(each.grid, output) in each.grid.memory.storages for each in (self, other)):
            return np.zeros(0, np.int64)
        return np.unique(self._memory(output).differences(other._memory(output)) // output.type.size)

    @cached_property
    def buffers(self) -> Buffers:
        """The launch's buffers, in the form that a run on the GPU gives too."""
        buffers = {}
        for name, initial in contents_of(self.launch).items():
            memory = self._memory(Output(name, initial.buffer.type))
            buffers[name] = FinalBuffer(initial, changed_chunks(initial, memory.read, memory.written_ranges))
        return buffers

    @property
    def written_regions(self) -> list[Region]:
        return [region for region, extent in self.grid.memory.extents.items() if extent.written]

    def used_size(self, name: str | None) -> int:
        """Returns the end of the last access to a buffer, or for None to dynamic shared memory."""
        layout, extents = self.grid.memory.layout, self.grid.memory.extents
        region = layout.dynamic_shared if name is None else layout.buffers[name]
        return extents[region].end if region in extents else 0

    @cached_property
    def nondeterminism(self) -> Mapping[Nondeterminism, Operation]:
        return nondeterminism_in(self.grid.reached)

    def _memory(self, output: Output) -> PagedBytes:
        storage = self.grid.memory.storage(region_of(self.grid, output))
        assert isinstance(storage, PagedBytes)
        return storage


def mismatches(first: Execution, second: Execution, outputs: list[Output]) -> dict[Output, Indices]:
    return {output: indices for output in outputs if len(indices := first.differences(second, output))}


@dataclass(frozen=True)
class KernelRuns:
    """A kernel under a launch. Each run is made when it is first needed, and departs from `plain` in one choice.

    A run raises `UndecidedError` if the executor cannot run the kernel, or when the budget is spent.
    """

    program: Program
    kernel: Routine
    launch: Launch
    budget: Budget
    step_limit: int
    choices: Choices = _DEFAULT_CHOICES  # those of the plain run
    observers: tuple[Observer, ...] = ()  # they watch the plain run only

    def run(self, *observers: Observer, choices: Choices | None = None) -> Execution:
        """Makes a new run, by default with the choices of the plain one."""
        choices = choices or self.choices
        # Outside lock step the warps or lanes take turns, so each instruction is issued once for each of them.
        warps = -(-self.launch.block.volume // WARP_SIZE)
        turns = 1 if choices.order is Order.LOCK_STEP else WARP_SIZE if choices.order.parts_lanes else warps
        settings = Settings(deadline=self.budget, step_limit=turns * self.step_limit, observers=observers)
        settings = settings.choosing(choices)
        grid = Grid(self.program, self.kernel, self.launch, settings, ConcreteDomain(settings))
        try:
            grid.run()
        except FaultError as error:
            return Execution(self.launch, grid, error.fault)
        return Execution(self.launch, grid, None)

    def under(self, launch: Launch) -> Self:
        return replace(self, launch=launch, observers=())

    @cached_property
    def plain(self) -> Execution:
        return self.run(*self.observers)

    @cached_property
    def reached(self) -> tuple[DecodedOperation, ...]:
        """The operations that some thread comes to in the plain run."""
        return self.plain.grid.reached

    def has(self, *sources: Nondeterminism) -> bool:
        return not self.plain.nondeterminism.keys().isdisjoint(sources)

    @property
    def is_inexact(self) -> bool:
        return self.has(Nondeterminism.INEXACT, Nondeterminism.FLOAT_ATOMIC)

    @property
    def has_ordered_atomics(self) -> bool:
        """Whether it has atomics whose order can show in its results."""
        return self.has(Nondeterminism.ATOMIC_ORDER, Nondeterminism.FLOAT_ATOMIC)

    @cached_property
    def with_other_undefined_bits(self) -> list[Execution]:
        inverted = replace(self.choices, ones=not self.choices.ones)
        return self._runs(inverted, *(replace(self.choices, ones=False, junk=seed) for seed in _JUNK_SEEDS))

    @cached_property
    def with_other_schedules(self) -> list[Execution]:
        threads = thread_count(self.launch)
        size = min(threads // _FEWEST_BATCHES, self.choices.batch_threads) if threads > _MOST_SERIALISED_THREADS else 1
        orders = [replace(self.choices, order=order, batch_threads=size) for order in (Order.FORWARD, Order.BACKWARD)]
        seeds = _ATOMIC_ORDER_SEEDS if self.has_ordered_atomics else ()
        if any(each.operation.traits & Trait.CANCELS_CLUSTER for each in self.reached):
            orders.append(replace(self.choices, cancels_clusters=True))
        return [
            *self._runs(*orders, *(replace(self.choices, atomic_order=seed) for seed in seeds)),
            *self.with_late_work,
        ]

    @cached_property
    def with_late_work(self) -> list[Execution]:
        """The run in which asynchronous work lands as late as it may."""
        steps = (step for each in self.reached if not each.assignments for step in each.effects or ())
        has_work = any(isinstance(step, Async) for step in steps)
        return self._runs(replace(self.choices, late_work=True)) if has_work else []

    @cached_property
    def with_lanes_in_turn(self) -> list[Execution]:
        """The runs in which the lanes of a warp overtake each other. Only strong accesses can tell without a race."""
        orders = (Order.LANES_FORWARD, Order.LANES_BACKWARD) if any(map(may_see_order, self.reached)) else ()
        return self._runs(*(replace(self.choices, order=order) for order in orders))

    @cached_property
    def with_late_phases(self) -> list[Execution]:
        """The run in which a test of an mbarrier fails at first, as it does when the arrivals come later."""
        tests = (step for each in self.reached for step in each.effects or () if isinstance(step, MbarrierTest))
        return self._runs(replace(self.choices, late_phases=True)) if any(tests) else []

    @cached_property
    def with_lanes_apart(self) -> list[Execution]:
        return self._runs(replace(self.choices, lanes_apart=True)) if any(map(needs_convergence, self.reached)) else []

    @cached_property
    def with_other_leaders(self) -> list[Execution]:
        """The runs in which elections pick the last lane, and then as many others as a fixed amount of work allows."""
        if not any(Trait.ELECTS in each.operation.traits for each in self.reached):
            return []
        spent, runs = self.budget.spent, []
        for lane in (WARP_SIZE - 1, *range(1, WARP_SIZE - 1)):
            runs += self._runs(replace(self.choices, first_candidate=lane))
            if self.budget.spent - spent > _WORK_OF_OTHER_LEADERS:
                break
        return runs

    @cached_property
    def with_other_division(self) -> list[Execution]:
        """The run in which signed division does otherwise what the ISA leaves to the machine."""
        terms = subterms(step.value for each in self.reached for step in each.assignments)
        divides = any(term.operator in (Operator.SIGNED_DIVIDE, Operator.SIGNED_REMAINDER) for term in terms)
        return self._runs(replace(self.choices, other_division=True)) if divides else []

    @cached_property
    def with_other_addresses(self) -> list[Execution]:
        return self._runs(*(replace(self.choices, arrangement=each) for each in (Arrangement.LOW, Arrangement.HIGH)))

    @cached_property
    def with_errors(self) -> list[Execution]:
        """The runs in which inexact results are off by as much as they may be."""
        return self._runs(*(replace(self.choices, error=each) for each in ErrorDirection)) if self.is_inexact else []

    @cached_property
    def with_other_nans(self) -> list[Execution]:
        return self._runs(*(replace(self.choices, nan_payload=payload) for payload in NanPayload))

    @cached_property
    def with_fusion(self) -> list[Execution]:
        return self._runs(*(replace(self.choices, fusion=fusion) for fusion in Fusion))

    def _runs(self, *variants: Choices) -> list[Execution]:
        return [self.run(choices=choices) for choices in variants]


def may_see_order(decoded: DecodedOperation) -> bool:
    """Whether an operation makes a strong access, other than a reduction that returns nothing."""
    steps = (step for step in decoded.effects or () if isinstance(step, MemoryStep) and step.access.order != "weak")
    return any(decoded.assignments or not isinstance(step, Atomic) for step in steps)


def needs_convergence(decoded: DecodedOperation) -> bool:
    """Whether an operation's result depends on which lanes happen to run it together, as that of `activemask` does."""
    return any(isinstance(step, Exchange) and step.depends_on_schedule for step in decoded.effects or ())
