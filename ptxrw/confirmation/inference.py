"""Makes up launches under which a fault has a chance to show."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, product, starmap
from pathlib import Path

from ptxrw.budget import Budget
from ptxrw.confirmation.cpu_check import CpuCheck, examine
from ptxrw.confirmation.freedoms import operations_of
from ptxrw.confirmation.own_faults import is_borne_out
from ptxrw.dimensions import WARP_SIZE
from ptxrw.errors import InputError
from ptxrw.findings import Finding
from ptxrw.inputs.guessing import STEP_LIMIT, candidate_launches, fitted_launches
from ptxrw.ir.program import parameters_of
from ptxrw.ir.symbols import Special
from ptxrw.isa.operands import atoms
from ptxrw.isa.program import PtxProgram, PtxRoutine
from ptxrw.launch import ELEMENT_TYPES, Argument, Dimensions, Launch, Scalar
from ptxrw.launch.elements import FloatType
from ptxrw.machine.stand_ins import writes_no_memory
from ptxrw.undecided import OutOfBudgetError, UndecidedError

_WIDE_GRID = 67  # blocks, so that many processors' stale registers take part
_LARGE_SIZE = 1031  # more than one round of most loops, and a prime, so that masks are partly off
_GRID_FOR_LARGE_SIZES = 9
_STEPS_FOR_LARGE_SIZES = 8_000  # a thread that loops over all of a size has been tried on the small ones
_LINEAR_BLOCKS = ((128,), (256,), (32,), (64,), (1024,))
_FLAT_BLOCKS = ((16, 16), (32, 8), (32, 32), (8, 8))
_TRIED_PER_PLAN = 3
_MOST_WITNESSES = 2
_MOST_THREADS = 1 << 17
_MOST_BYTES = 1 << 26
_WITH_HANDLES = ("tex", "tld4", "txq", "suld", "sust", "sured", "suq", "tensormap")


@dataclass(frozen=True)
class _Plan:
    """What to fix of a launch. The rest is guessed."""

    grid: Dimensions
    scalars: Mapping[int, Argument] | None = None
    block: Dimensions | None = None
    step_limit: int = STEP_LIMIT


@dataclass(frozen=True)
class Inference:
    """A launch under which the kernel is at fault shows the guess wrong, unless the `findings` say so too."""

    program: PtxProgram
    kernel: PtxRoutine
    findings: Sequence[Finding]
    budget: Budget

    def launches(self, borrowed: Sequence[Launch] = ()) -> Iterator[CpuCheck]:
        """Those of another kernel that suit this one, or else new ones. Raises `UndecidedError` if there is none."""
        if suitable := list(filter(None, map(self._borrow, borrowed))):
            yield from suitable
            return
        first = self._first()
        yield first
        seen = [first.reference.launch]
        for plan in self._further_plans(first.reference.launch):
            found = self._search(replace(plan, block=seen[0].block))
            if isinstance(found, CpuCheck) and found.reference.launch not in seen:
                seen.append(found.reference.launch)
                yield found

    def _borrow(self, launch: Launch) -> CpuCheck | None:
        try:
            examination = examine(self.program, replace(launch, kernel=self.kernel.name), self.budget, STEP_LIMIT)
        except InputError:  # it has other parameters, or asks for another block
            return None
        return examination if self._is_usable(examination) else None

    def _is_usable(self, examination: CpuCheck) -> bool:
        fault = examination.own_fault
        return any(is_borne_out(fault, each) for each in self.findings) if fault else examination.is_safe_to_launch

    def _first(self) -> CpuCheck:
        for operation in self.kernel.operations:
            if operation.opcode in _WITH_HANDLES or "tensor" in operation.spelling:
                raise UndecidedError("no launch can be inferred for a texture or a tensor map", operation.line)
        objections = []
        for block, grid in product(self._blocks(), dict.fromkeys([self._grid(2), Dimensions(1)])):
            found = self._search(_Plan(grid, block=block))
            if isinstance(found, CpuCheck):
                return found
            objections.append(found)
        raise UndecidedError(f"no launch could be inferred, so give one with --launch: {objections[0]}")

    def _blocks(self) -> Iterator[Dimensions | None]:
        if self.kernel.bounds.required_block:
            yield None
        elif warps := self._metadata.get("num_warps"):
            yield Dimensions(warps * WARP_SIZE)
        else:
            if self.kernel.bounds.largest_block:
                yield None
            shapes = starmap(Dimensions, _FLAT_BLOCKS if "%tid.y" in self._specials else _LINEAR_BLOCKS)
            yield from (shape for shape in shapes if shape.volume <= self.kernel.bounds.most_threads)

    def _further_plans(self, first: Launch) -> Iterator[_Plan]:
        witnesses = (dict(finding.witness) for finding in self.findings if finding.witness)
        yield from map(self._plan_of, islice(witnesses, _MOST_WITNESSES))
        is_alone = first.grid.volume < self._grid(2).volume  # blocks race, so the kernel is meant to have one
        if not is_alone:
            yield _Plan(self._grid(_WIDE_GRID))
        large = {place: Scalar(_LARGE_SIZE, each.type) for place, each in _sizes(first)}
        grid = first.grid if is_alone else self._grid(_GRID_FOR_LARGE_SIZES)
        yield _Plan(grid, large, step_limit=_STEPS_FOR_LARGE_SIZES)

    def _plan_of(self, witness: Mapping[str, int]) -> _Plan:
        scalars: dict[int, Argument] = {
            place: Scalar(witness[parameter.name], ELEMENT_TYPES[f"u{parameter.type.width}"])
            for place, parameter in enumerate(parameters_of(self.kernel))
            if parameter.name in witness and parameter.size == parameter.type.size
        }
        sides = (witness.get(f"%nctaid.{axis}", witness.get(f"%ctaid.{axis}", 0) + 1) for axis in "xyz")
        return _Plan(Dimensions(*map(max, sides, self._grid(_WIDE_GRID))), scalars)

    def _grid(self, width: int) -> Dimensions:
        """Blocks that the kernel cannot tell apart would only race with each other."""
        tells_apart = [not self._specials.isdisjoint({f"%ctaid.{axis}", f"%clusterid.{axis}"}) for axis in "xyz"]
        return Dimensions(width if tells_apart[0] else 1, 1 + tells_apart[1], 1 + tells_apart[2])

    def _search(self, plan: _Plan) -> CpuCheck | str:
        """The first launch of a plan that can be used, or why there is none."""
        objections = []
        try:
            for launch in islice(self._fitted(plan), _TRIED_PER_PLAN):
                examination = examine(self.program, launch, self.budget, STEP_LIMIT)
                if self._is_usable(examination):
                    return examination
                objections.append(f"under a guessed one, {examination.objection}")
        except OutOfBudgetError:
            raise
        except UndecidedError as error:
            objections.append(str(error))
        return next(iter(objections), "each guess needs too much memory")

    def _fitted(self, plan: _Plan) -> Iterator[Launch]:
        candidates = [self._shaped(launch, plan) for launch in candidate_launches(self.kernel, plan.scalars)]
        if candidates[0].grid.volume * candidates[0].block.volume > _MOST_THREADS:
            return
        fitted = fitted_launches(self.program, candidates, self.budget, writes_no_memory, plan.step_limit)
        for launch in fitted:
            if sum(buffer.size for buffer in launch.buffers.values()) <= _MOST_BYTES:
                yield replace(launch, shared=max(launch.shared, self._metadata.get("shared", 0)))

    def _shaped(self, launch: Launch, plan: _Plan) -> Launch:
        cluster = self.kernel.bounds.required_cluster or Dimensions(1)
        grid = Dimensions(*(side + -side % step for side, step in zip(plan.grid, cluster, strict=True)))
        return replace(launch, grid=grid, block=plan.block or launch.block)

    @cached_property
    def _specials(self) -> set[str]:
        operands = (operand for operation in operations_of(self.program) for operand in operation.operands)
        return {atom.name for operand in operands for atom in atoms(operand) if isinstance(atom, Special)}

    @cached_property
    def _metadata(self) -> dict[str, int]:
        """The numbers in the `.json` that Triton keeps beside a `.ptx`. Any other file of that name says nothing."""
        with suppress(OSError, ValueError, RecursionError):
            document = json.loads(Path(self.program.source.path).with_suffix(".json").read_bytes())
            if isinstance(document, dict) and document.get("name") == self.kernel.name:
                limits = {"num_warps": self.kernel.bounds.most_threads // WARP_SIZE, "shared": _MOST_BYTES}
                numbers = {key: value for key, value in document.items() if key in limits and type(value) is int}
                return {key: value for key, value in numbers.items() if 0 <= value <= limits[key]}
        return {}


def _sizes(launch: Launch) -> Iterable[tuple[int, Scalar]]:
    """The integer arguments that are in use and wider than a flag."""
    for place, argument in enumerate(launch.args):
        element = argument.type if isinstance(argument, Scalar) else None
        if isinstance(argument, Scalar) and element and element.size > 1 and not isinstance(element, FloatType):
            yield place, argument
