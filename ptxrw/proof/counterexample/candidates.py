"""Builds candidate inputs for both sides of a problem, and runs the sides on them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from ptxrw.budget import SECOND
from ptxrw.inputs.constraints import (
    LaunchConstraints,
)
from ptxrw.ir.program import parameters_of
from ptxrw.launch import ELEMENT_TYPES, Launch
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.kernels import settable_variables, slots_of
from ptxrw.machine.lanes import Indices
from ptxrw.machine.observer import Observer
from ptxrw.machine.settings import Choices
from ptxrw.proof.problem import Candidate, Problem, arguments_for_second, with_bits_of_first
from ptxrw.sanitizer.defects import Defect
from ptxrw.sanitizer.execution import Execution, KernelRuns, Output
from ptxrw.sanitizer.undefined_behaviour import certain_defects
from ptxrw.undecided import UndecidedError

_STEP_LIMIT = 400_000
_WORK_OF_THE_SANITIZER = 10 * SECOND


class SideRuns(KernelRuns):
    """The runs of one side. One that cannot finish raises an `UndecidedError` that names the side's file."""

    def run(self, *observers: Observer, choices: Choices | None = None) -> Execution:
        try:
            execution = super().run(*observers, choices=choices)
        except UndecidedError as error:
            raise error.at(path=self.program.path) from None
        if (fault := execution.fault) and fault.kind is FaultKind.STEP_LIMIT:
            raise UndecidedError(fault.message, fault.line, path=self.program.path)
        return execution

    @cached_property
    def defects(self) -> list[Defect]:
        """What the sanitizer finds, in as many blocks as a fixed amount of work allows."""
        return certain_defects(self, _WORK_OF_THE_SANITIZER)


def runs_of(problem: Problem, candidate: Candidate, *, ones: bool) -> list[SideRuns]:
    """Returns the runs of A and of B, with undefined bits all ones or all zeros."""
    return [
        SideRuns(side.program, side.kernel, launch, problem.budget, _STEP_LIMIT, Choices(ones=ones))
        for side, launch in zip(problem.sides, (candidate.first, candidate.second), strict=True)
    ]


def constraints_of(problem: Problem) -> LaunchConstraints:
    return LaunchConstraints(problem.first.kernel, problem.assumptions, problem.first.launch)


def changed(candidate: Candidate, change: Callable[[Launch], Launch]) -> Candidate:
    return Candidate(change(candidate.first), change(candidate.second))


def on_both_sides(problem: Problem, launch: Launch) -> Candidate:
    """Gives B the input of a launch of A, in the shape of B's own launch."""
    other = problem.second.launch or replace(launch, kernel=problem.second.kernel.name)
    blocks = launch.only_blocks if problem.has_one_shape else other.only_blocks
    args = arguments_for_second(launch.args, *problem.sides)
    other = replace(other, args=(*args, *other.args[len(args) :]), globals=launch.globals)
    if len(launch.args) > len(parameters_of(problem.second.kernel)):  # unused, so B's list ends before them
        other = replace(other, args=other.args[: len(parameters_of(problem.second.kernel))])
    other = with_bits_of_first(other, *problem.sides)
    return Candidate(launch, replace(other, only_blocks=blocks, seed=launch.seed, random=launch.random))


def outputs_of(problem: Problem, launch: Launch) -> list[Output]:
    """Returns the buffers, and the `.global` variables that both modules have, as far as they are compared."""
    first, second = (
        slots_of(
            variable
            for variable in settable_variables(side.program)
            if variable.space == "global" and (not variable.is_extern or variable.name in launch.globals)
        )
        for side in problem.sides
    )
    sizes = {slot.name: slot.size for slot in second}
    common = [slot for slot in first if sizes.get(slot.name) == slot.size and slot.name not in launch.buffers]
    outputs = [
        *(Output(name, buffer.type, launch.views_of(name)) for name, buffer in launch.buffers.items()),
        *(Output(slot.name, ELEMENT_TYPES.get(slot.type, ELEMENT_TYPES["b8"])) for slot in common),
    ]
    return [output for output in outputs if problem.compares(output.name)]


def thinned(indices: Indices, most: int) -> Indices:
    """Returns at most that many of the indices, evenly spread, and starting with the first."""
    return indices[:: -(-len(indices) // most) or 1]
