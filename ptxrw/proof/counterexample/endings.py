"""Runs one side on the CPU, and compares what two runs leave."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypedDict, Unpack

import numpy as np

from ptxrw.budget import Budget
from ptxrw.ir.program import Operation
from ptxrw.launch import ELEMENT_TYPES, ElementType, Launch
from ptxrw.machine.concrete import ConcreteDomain
from ptxrw.machine.faults import Fault, FaultError, FaultKind
from ptxrw.machine.grid import Grid
from ptxrw.machine.kernels import settable_variables, slots_of
from ptxrw.machine.lanes import Indices
from ptxrw.machine.memory.pages import PagedBytes
from ptxrw.machine.memory.regions import Arrangement, Region
from ptxrw.machine.nondeterminism import Nondeterminism, nondeterminism_in
from ptxrw.machine.observer import Observer
from ptxrw.machine.settings import Choices, Order, Settings
from ptxrw.proof.problem import Candidate, Problem, Side
from ptxrw.records import record
from ptxrw.terms.evaluation import Lanes
from ptxrw.undecided import OutOfBudgetError, UndecidedError

_STEP_LIMIT = 400_000
_PLAIN = Choices()


@record
class Output:
    """A buffer, or a `.global` variable that both modules have."""

    name: str
    type: ElementType


@record
class Cell:
    output: Output
    index: int

    @property
    def offset(self) -> int:
        return self.index * self.output.type.size

    def __str__(self) -> str:
        return f"{self.output.name}[{self.index}]"


@dataclass(frozen=True)
class Execution:
    grid: Grid
    fault: Fault | None

    def region(self, output: Output) -> Region:
        return region_of(self.grid, output)

    def memory(self, output: Output) -> PagedBytes:
        storage = self.grid.memory.storage(self.region(output))
        assert isinstance(storage, PagedBytes)
        return storage

    def elements(self, output: Output, indices: Indices) -> Lanes:
        return self.memory(output).load(indices * output.type.size, output.type.size)

    def bits(self, cell: Cell) -> int:
        return int(self.elements(cell.output, np.array([cell.index]))[0])

    def differences(self, other: Execution, output: Output) -> Indices:
        """The indices of the elements that differ."""
        if not any(each.region(output) in each.grid.memory.storages for each in (self, other)):
            return np.zeros(0, np.int64)
        return np.unique(self.memory(output).differences(other.memory(output)) // output.type.size)

    @property
    def caveats(self) -> Mapping[Nondeterminism, Operation]:
        return nondeterminism_in(self.grid.reached)


class _Choices(TypedDict, total=False):
    """Those of the `Settings` that a run may vary."""

    order: Order
    batch_threads: int
    arrangement: Arrangement
    lanes_apart: bool


@dataclass(frozen=True)
class Runner:
    """One side under one launch."""

    side: Side
    launch: Launch
    budget: Budget
    step_limit: int = _STEP_LIMIT
    skew: Choices = _PLAIN

    def run(self, *observers: Observer, **choices: Unpack[_Choices]) -> Execution:
        """Raises `UndecidedError` if the run cannot be finished."""
        settings = Settings(deadline=self.budget, step_limit=self.step_limit, observers=observers).choosing(
            replace(self.skew, **choices)
        )
        try:
            grid = Grid(self.side.program, self.side.kernel, self.launch, settings, ConcreteDomain(settings))
            grid.run()
        except FaultError as error:
            if error.fault.kind is FaultKind.STEP_LIMIT:
                raise UndecidedError(f"{self.side.place(error.fault.line)}: {error.fault.message}") from None
            return Execution(grid, error.fault)
        except UndecidedError as error:
            raise placed(error, self.side) from None
        return Execution(grid, None)

    def under(self, launch: Launch) -> Runner:
        return replace(self, launch=launch)

    def skewed(self, skew: Choices) -> Runner:
        return replace(self, skew=skew)


def placed(error: UndecidedError, side: Side) -> UndecidedError:
    """The error, saying in which of the two files its line is."""
    rebuilt = OutOfBudgetError if isinstance(error, OutOfBudgetError) else UndecidedError
    return error if error.line is None else rebuilt(f"{side.place(error.line)}: {error.reason}")


def runners_of(problem: Problem, candidate: Candidate, *, ones: bool) -> tuple[Runner, Runner]:
    """Undefined bits are all ones or all zeros."""
    return (
        Runner(problem.first, candidate.first, problem.budget, skew=Choices(ones=ones)),
        Runner(problem.second, candidate.second, problem.budget, skew=Choices(ones=ones)),
    )


def region_of(grid: Grid, output: Output) -> Region:
    layout = grid.memory.layout
    return layout.buffers.get(output.name) or layout.region_of(grid.program.variables[output.name])


def outputs_of(problem: Problem, launch: Launch) -> list[Output]:
    first, second = (
        slots_of(
            variable
            for variable in settable_variables(side.program)
            if variable.space == "global"
            and (variable.declaration.linkage != "extern" or variable.name in launch.globals)
        )
        for side in problem.sides
    )
    sizes = {slot.name: slot.size for slot in second}
    common = [slot for slot in first if sizes.get(slot.name) == slot.size and slot.name not in launch.buffers]
    return [
        *(Output(name, buffer.type) for name, buffer in launch.buffers.items()),
        *(Output(slot.name, ELEMENT_TYPES.get(slot.type, ELEMENT_TYPES["b8"])) for slot in common),
    ]


def mismatches(first: Execution, second: Execution, outputs: list[Output]) -> dict[Output, Indices]:
    return {output: indices for output in outputs if len(indices := first.differences(second, output))}


def thinned(indices: Indices, most: int) -> Indices:
    """No more than that many, evenly spread, from the first on."""
    return indices[:: -(-len(indices) // most) or 1]
