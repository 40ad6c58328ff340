"""Runs one side on the CPU, and compares what two runs leave."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypedDict, Unpack

from ptxrw.budget import Budget
from ptxrw.launch import Launch
from ptxrw.machine.concrete import ConcreteDomain
from ptxrw.machine.faults import FaultError, FaultKind
from ptxrw.machine.grid import Grid
from ptxrw.machine.lanes import Indices
from ptxrw.machine.memory.regions import Arrangement
from ptxrw.machine.observer import Observer
from ptxrw.machine.settings import Choices, Order, Settings
from ptxrw.proof.problem import Candidate, Problem, Side
from ptxrw.sanitizer.execution import Execution
from ptxrw.undecided import UndecidedError

_STEP_LIMIT = 400_000
_PLAIN = Choices()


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
            raise error.at(path=self.side.program.path) from None
        return Execution(grid, None)

    def under(self, launch: Launch) -> Runner:
        return replace(self, launch=launch)

    def skewed(self, skew: Choices) -> Runner:
        return replace(self, skew=skew)


def runners_of(problem: Problem, candidate: Candidate, *, ones: bool) -> tuple[Runner, Runner]:
    """Undefined bits are all ones or all zeros."""
    return (
        Runner(problem.first, candidate.first, problem.budget, skew=Choices(ones=ones)),
        Runner(problem.second, candidate.second, problem.budget, skew=Choices(ones=ones)),
    )


def thinned(indices: Indices, most: int) -> Indices:
    """No more than that many, evenly spread, from the first on."""
    return indices[:: -(-len(indices) // most) or 1]
