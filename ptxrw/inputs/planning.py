"""Plans a series of launches for a kernel that comes without one: narrow and wide grids, small and large sizes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from ptxrw.budget import Budget
from ptxrw.inputs.guessing import STEP_LIMIT, LaunchGuesser, fitted_launches
from ptxrw.inputs.shapes import ThreadLayout
from ptxrw.ir.effects import Trait
from ptxrw.ir.program import Program, Routine, parameters_of
from ptxrw.launch import ELEMENT_TYPES, Argument, Dimensions, Launch, Scalar
from ptxrw.launch.elements import FloatType
from ptxrw.machine.settings import only_writes_registers
from ptxrw.undecided import UndecidedError

_WIDE_GRID = 67  # blocks, so that the stale registers of many processors take part
_LARGE_SIZE = 1031  # more than one iteration of most loops, and a prime, so that masks are partly off
_GRID_FOR_LARGE_SIZES = 9
_STEPS_FOR_LARGE_SIZES = 8_000  # a thread that loops over a whole size has been tried on the small ones
_MOST_SHAPES = 8
_MOST_WITNESSES = 2
_MOST_THREADS = 1 << 17
_MOST_BYTES = 1 << 26


@dataclass(frozen=True)
class LaunchPlan:
    """The parts of a launch that are fixed. The rest is guessed."""

    grid: Dimensions
    shape: ThreadLayout
    scalars: Mapping[int, Argument] | None = None
    step_limit: int = STEP_LIMIT


@dataclass(frozen=True)
class LaunchPlanner:
    program: Program
    kernel: Routine

    def first_plans(self) -> Iterator[LaunchPlan]:
        """Yields alternatives for the first launch, the likeliest first."""
        for operation in self.kernel.operations:
            if Trait.USES_HANDLE in operation.traits:
                raise UndecidedError("no launch can be inferred for a texture or a tensor map", operation.line)
        for shape in self._guesser.shapes[:_MOST_SHAPES]:
            grids = (self._guesser.grid(shape), self._cluster(shape))
            yield from (LaunchPlan(grid, shape) for grid in dict.fromkeys(grids))

    def further_plans(self, first: Launch, witnesses: Iterable[Mapping[str, int]]) -> Iterator[LaunchPlan]:
        """Yields plans that keep the block of the first launch. A witness is an input on which a lint rule fires."""
        shape, grid_of = ThreadLayout(first.block, first.cluster), self._guesser.grid
        for witness in islice(witnesses, _MOST_WITNESSES):
            yield self._plan_for(witness, shape)
        is_single_block = first.grid.volume < grid_of(shape).volume  # two blocks raced, so it is meant to have one
        if not is_single_block:
            yield LaunchPlan(grid_of(shape, _WIDE_GRID), shape)
        large = {position: Scalar(_LARGE_SIZE, each.type) for position, each in _sizes(first)}
        grid = first.grid if is_single_block else grid_of(shape, _GRID_FOR_LARGE_SIZES)
        yield LaunchPlan(grid, shape, large, _STEPS_FOR_LARGE_SIZES)

    def launches(self, plan: LaunchPlan, budget: Budget) -> Iterator[Launch]:
        """Yields the launches of a plan that run without a fault and fit in memory."""
        candidates = [replace(each, grid=plan.grid) for each in self._guesser.candidates(plan.shape, plan.scalars)]
        if candidates[0].grid.volume * candidates[0].block.volume > _MOST_THREADS:
            return
        for launch in fitted_launches(self.program, candidates, budget, only_writes_registers, plan.step_limit):
            if sum(buffer.size for buffer in launch.buffers.values()) <= _MOST_BYTES:
                yield replace(launch, shared=max(launch.shared, self._guesser.metadata.shared or 0))

    def _plan_for(self, witness: Mapping[str, int], shape: ThreadLayout) -> LaunchPlan:
        scalars: dict[int, Argument] = {
            position: Scalar(witness[parameter.name], ELEMENT_TYPES[f"u{parameter.type.width}"])
            for position, parameter in enumerate(parameters_of(self.kernel))
            if parameter.name in witness and parameter.size == parameter.type.size
        }
        sides = (witness.get(f"%nctaid.{axis}", witness.get(f"%ctaid.{axis}", 0) + 1) for axis in "xyz")
        wanted = map(max, sides, self._guesser.grid(shape, _WIDE_GRID))
        whole = (side + -side % step for side, step in zip(wanted, self._cluster(shape), strict=True))
        return LaunchPlan(Dimensions(*whole), shape, scalars)

    def _cluster(self, shape: ThreadLayout) -> Dimensions:
        return shape.cluster or self.kernel.bounds.required_cluster or Dimensions(1)

    @cached_property
    def _guesser(self) -> LaunchGuesser:
        return LaunchGuesser(self.program, self.kernel)


def _sizes(launch: Launch) -> Iterator[tuple[int, Scalar]]:
    """Yields the integer arguments that are in use and wider than a flag, with their positions."""
    for position, argument in enumerate(launch.args):
        element = argument.type if isinstance(argument, Scalar) else None
        if isinstance(argument, Scalar) and element and element.size > 1 and not isinstance(element, FloatType):
            yield position, argument
