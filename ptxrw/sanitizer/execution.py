"""Runs a kernel on the CPU, and reads what the run leaves."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.launch import ElementType
from ptxrw.machine.faults import Fault
from ptxrw.machine.grid import Grid
from ptxrw.machine.lanes import Indices
from ptxrw.machine.memory.pages import PagedBytes
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.nondeterminism import Nondeterminism, nondeterminism_in
from ptxrw.records import record
from ptxrw.terms.evaluation import Lanes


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


def region_of(grid: Grid, output: Output) -> Region:
    layout = grid.memory.layout
    return layout.buffers.get(output.name) or layout.region_of(grid.program.variables[output.name])


def mismatches(first: Execution, second: Execution, outputs: list[Output]) -> dict[Output, Indices]:
    return {output: indices for output in outputs if len(indices := first.differences(second, output))}
