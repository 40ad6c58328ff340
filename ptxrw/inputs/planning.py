"""Plans a series of launches for a kernel that comes without one: narrow and wide grids, small and large sizes."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, product, starmap
from pathlib import Path

from ptxrw.budget import Budget
from ptxrw.dimensions import WARP_SIZE
from ptxrw.inputs.guessing import STEP_LIMIT, candidate_launches, fitted_launches
from ptxrw.ir.effects import Trait
from ptxrw.ir.program import Program, Routine, parameters_of
from ptxrw.ir.symbols import Special
from ptxrw.launch import ELEMENT_TYPES, Argument, Dimensions, Launch, Scalar
from ptxrw.launch.elements import FloatType
from ptxrw.machine.stand_ins import writes_no_memory
from ptxrw.undecided import UndecidedError

_WIDE_GRID = 67  # blocks, so that the stale registers of many processors take part
_LARGE_SIZE = 1031  # more than one iteration of most loops, and a prime, so that masks are partly off
_GRID_FOR_LARGE_SIZES = 9
_STEPS_FOR_LARGE_SIZES = 8_000  # a thread that loops over a whole size has been tried on the small ones
_LINEAR_BLOCKS = ((128,), (256,), (32,), (64,), (1024,))
_FLAT_BLOCKS = ((16, 16), (32, 8), (32, 32), (8, 8))
_MOST_WITNESSES = 2
_MOST_THREADS = 1 << 17
_MOST_BYTES = 1 << 26


@dataclass(frozen=True)
class LaunchPlan:
    """The parts of a launch that are fixed. The rest is guessed."""

    grid: Dimensions
    block: Dimensions | None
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
        for block, grid in product(self._blocks(), dict.fromkeys([self._grid(2), Dimensions(1)])):
            yield LaunchPlan(grid, block)

    def further_plans(self, first: Launch, witnesses: Iterable[Mapping[str, int]]) -> Iterator[LaunchPlan]:
        """Yields plans that keep the block of the first launch. A witness is an input on which a lint rule fires."""
        for witness in islice(witnesses, _MOST_WITNESSES):
            yield self._plan_for(witness, first.block)
        is_single_block = first.grid.volume < self._grid(2).volume  # two blocks raced, so it is meant to have one
        if not is_single_block:
            yield LaunchPlan(self._grid(_WIDE_GRID), first.block)
        large = {position: Scalar(_LARGE_SIZE, each.type) for position, each in _sizes(first)}
        grid = first.grid if is_single_block else self._grid(_GRID_FOR_LARGE_SIZES)
        yield LaunchPlan(grid, first.block, large, _STEPS_FOR_LARGE_SIZES)

    def launches(self, plan: LaunchPlan, budget: Budget) -> Iterator[Launch]:
        """Yields the launches of a plan that run without a fault and fit in memory."""
        candidates = [self._shaped(launch, plan) for launch in candidate_launches(self.kernel, plan.scalars)]
        if candidates[0].grid.volume * candidates[0].block.volume > _MOST_THREADS:
            return
        for launch in fitted_launches(self.program, candidates, budget, writes_no_memory, plan.step_limit):
            if sum(buffer.size for buffer in launch.buffers.values()) <= _MOST_BYTES:
                yield replace(launch, shared=max(launch.shared, self._triton_metadata.get("shared", 0)))

    def _blocks(self) -> Iterator[Dimensions | None]:
        """Yields block shapes. None stands for the one that the kernel declares."""
        if self.kernel.bounds.required_block:
            yield None
        elif warps := self._triton_metadata.get("num_warps"):
            yield Dimensions(warps * WARP_SIZE)
        else:
            if self.kernel.bounds.largest_block:
                yield None
            shapes = starmap(Dimensions, _FLAT_BLOCKS if "%tid.y" in self._specials else _LINEAR_BLOCKS)
            yield from (shape for shape in shapes if shape.volume <= self.kernel.bounds.most_threads)

    def _plan_for(self, witness: Mapping[str, int], block: Dimensions) -> LaunchPlan:
        scalars: dict[int, Argument] = {
            position: Scalar(witness[parameter.name], ELEMENT_TYPES[f"u{parameter.type.width}"])
            for position, parameter in enumerate(parameters_of(self.kernel))
            if parameter.name in witness and parameter.size == parameter.type.size
        }
        sides = (witness.get(f"%nctaid.{axis}", witness.get(f"%ctaid.{axis}", 0) + 1) for axis in "xyz")
        return LaunchPlan(Dimensions(*map(max, sides, self._grid(_WIDE_GRID))), block, scalars)

    def _grid(self, width: int) -> Dimensions:
        """Returns a grid that extends only along axes whose index the kernel reads. Identical blocks would race."""
        is_read = [not self._specials.isdisjoint({f"%ctaid.{axis}", f"%clusterid.{axis}"}) for axis in "xyz"]
        return Dimensions(width if is_read[0] else 1, 1 + is_read[1], 1 + is_read[2])

    def _shaped(self, launch: Launch, plan: LaunchPlan) -> Launch:
        cluster = self.kernel.bounds.required_cluster or Dimensions(1)
        grid = Dimensions(*(side + -side % step for side, step in zip(plan.grid, cluster, strict=True)))
        return replace(launch, grid=grid, block=plan.block or launch.block)

    @cached_property
    def _specials(self) -> set[str]:
        symbols = (symbol for operation in self.program.operations() for symbol in operation.symbols())
        return {symbol.name for symbol in symbols if isinstance(symbol, Special)}

    @cached_property
    def _triton_metadata(self) -> dict[str, int]:
        """The numbers in the `.json` that Triton keeps beside a `.ptx`. Any other file of that name is ignored."""
        with suppress(OSError, ValueError, RecursionError):
            document = json.loads(Path(self.program.path).with_suffix(".json").read_bytes())
            if isinstance(document, dict) and document.get("name") == self.kernel.name:
                limits = {"num_warps": self.kernel.bounds.most_threads // WARP_SIZE, "shared": _MOST_BYTES}
                numbers = {key: value for key, value in document.items() if key in limits and type(value) is int}
                return {key: value for key, value in numbers.items() if 0 <= value <= limits[key]}
        return {}


def _sizes(launch: Launch) -> Iterator[tuple[int, Scalar]]:
    """Yields the integer arguments that are in use and wider than a flag, with their positions."""
    for position, argument in enumerate(launch.args):
        element = argument.type if isinstance(argument, Scalar) else None
        if isinstance(argument, Scalar) and element and element.size > 1 and not isinstance(element, FloatType):
            yield position, argument
