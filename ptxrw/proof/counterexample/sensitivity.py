"""Whether a difference is the kernels' own, or rests on something that the ISA leaves open.

Each side runs again with those things chosen otherwise: undefined bits, the places of variables, the order of threads,
inexact results. A differing element is *firm* if it stays put, or moves by far less than the two sides lie apart.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from ptxrw.inputs.sampling import thread_count
from ptxrw.launch.elements import FloatType
from ptxrw.machine.memory.regions import Arrangement
from ptxrw.machine.nondeterminism import Nondeterminism
from ptxrw.machine.perturbation import ErrorDirection
from ptxrw.machine.preconditions import PreconditionChecker
from ptxrw.machine.settings import Choices, Order, Settings
from ptxrw.proof.counterexample.endings import Runner
from ptxrw.sanitizer.execution import Cell, Execution, Output
from ptxrw.sanitizer.scopes import ScopeChecker
from ptxrw.undecided import UndecidedError

_UNFIXED = "the address of a variable or the bits of an opaque value, which are not fixed"
_MARGIN = 4  # how many times further apart the sides must lie than the open choices can move them
_JUNK_SEEDS = (1, 2)
_ORDER_SEEDS = (1, 2, 3)
_MOST_REORDERED_THREADS = 1 << 11
_FEWEST_BATCHES = 16  # of a larger launch, so that its blocks too come one before another


@dataclass(frozen=True)
class Variations:
    """The runs of one side under one launch, each made when it is first needed."""

    runner: Runner
    plain: Execution

    @cached_property
    def with_junk(self) -> list[Execution]:
        skews = [Choices(ones=not self.runner.skew.ones), *(Choices(junk=seed) for seed in _JUNK_SEEDS)]
        return [self.runner.skewed(skew).run() for skew in skews]

    @cached_property
    def rearranged(self) -> list[Execution]:
        return [self.runner.run(arrangement=arrangement) for arrangement in (Arrangement.LOW, Arrangement.HIGH)]

    @cached_property
    def with_lanes_apart(self) -> list[Execution]:
        return [self.runner.run(lanes_apart=True)] if "activemask" in self.runner.side.program.source.text else []

    @cached_property
    def reordered(self) -> list[Execution]:
        threads = thread_count(self.runner.launch)
        size = 1 if threads <= _MOST_REORDERED_THREADS else min(threads // _FEWEST_BATCHES, Settings().batch_threads)
        endings = [self.runner.run(order=order, batch_threads=size) for order in (Order.FORWARD, Order.BACKWARD)]
        if Nondeterminism.ATOMIC_ORDER in self.plain.caveats:
            endings += [self.runner.skewed(replace(self.runner.skew, atomic_order=seed)).run() for seed in _ORDER_SEEDS]
        return endings

    @cached_property
    def leaning(self) -> list[Execution]:
        is_inexact = not self.plain.caveats.keys().isdisjoint({Nondeterminism.INEXACT, Nondeterminism.FLOAT_ATOMIC})
        return [
            self.runner.skewed(replace(self.runner.skew, error=lean)).run() for lean in ErrorDirection if is_inexact
        ]

    def is_at_the_mercy_of_order(self, output: Output) -> bool:
        """If any element is, all may be: a few orders can agree on one by chance. Sums of floats only round."""
        only_rounds = isinstance(output.type, FloatType) and Nondeterminism.FLOAT_ATOMIC in self.plain.caveats
        moved = (Cell(output, int(index)) for each in self.reordered for index in self.plain.differences(each, output))
        return any(
            not only_rounds
            or _reach(cell, self.plain, self.reordered) > _MARGIN * _reach(cell, self.plain, self.leaning)
            for cell in moved
        )


def check_first_ends_well(first: Variations) -> None:
    """Raises `UndecidedError` unless the first side has one answer for this input."""
    side = first.runner.side
    scopes = ScopeChecker()
    for ending in (
        first.runner.run(PreconditionChecker(), scopes),
        *first.with_junk,
        *first.reordered,
        *first.with_lanes_apart,
    ):
        if ending.fault:
            raise UndecidedError(
                f"{side.place(ending.fault.line)}: A can fault on the input that tells the sides apart"
            )
    if operation := scopes.too_narrow():
        reason = f"A may have a data race: threads meet beyond the scope of this {operation.spelling}"
        raise UndecidedError(f"{side.place(operation.line)}: {reason}")
    for caveat in (Nondeterminism.CLOCK, Nondeterminism.PLACEMENT):
        if operation := first.plain.caveats.get(caveat):
            raise UndecidedError(
                f"{side.place(operation.line)}: the sides differ in one run, but A is not repeatable: {caveat}"
            )


def check_fault_is_firm(first: Variations, second: Variations) -> None:
    """A fault that B can meet in some order, or with some junk, counts. One that needs our very `.approx` does not."""
    if any(ending.fault for ending in first.leaning) or not all(ending.fault for ending in second.leaning):
        raise UndecidedError("B faults in one run, but that rests on the last bits of an inexact result")
    if not all(theirs.fault for _, theirs in _rearranged(first, second)):
        raise UndecidedError(f"B faults in one run, but that rests on {_UNFIXED}")


def _rearranged(first: Variations, second: Variations) -> Iterator[tuple[Execution, Execution]]:
    """Less the runs in which A faults: many a kernel counts on more alignment than it declares."""
    return ((ours, theirs) for ours, theirs in zip(first.rearranged, second.rearranged, strict=True) if not ours.fault)


def firm_cells(cells: list[Cell], first: Variations, second: Variations) -> list[Cell]:
    """Raises `UndecidedError`, with the last cause that any element had, if none is firm."""
    for cause, is_firm in _tests(first, second):
        if not (kept := list(filter(is_firm, cells))):
            raise UndecidedError(f"the sides differ at {cells[0]} in one run, but {cause}")
        cells = kept
    return cells


def _tests(first: Variations, second: Variations) -> Iterator[tuple[str, Callable[[Cell], bool]]]:
    def stays_in(endings: list[Execution]) -> Callable[[Cell], bool]:
        return lambda cell: all(ending.bits(cell) == first.plain.bits(cell) for ending in endings)

    def differs_wherever_variables_lie(cell: Cell) -> bool:
        bits, pairs = first.plain.bits(cell), _rearranged(first, second)
        return all(ours.bits(cell) == bits and (theirs.fault or theirs.bits(cell) != bits) for ours, theirs in pairs)

    unordered: dict[Output, bool] = {}

    def is_ordered(cell: Cell) -> bool:
        if cell.output not in unordered:
            unordered[cell.output] = any(side.is_at_the_mercy_of_order(cell.output) for side in (first, second))
        return not unordered[cell.output]

    def is_beyond_inexactness(cell: Cell) -> bool:
        reach = sum(_reach(cell, side.plain, side.leaning) for side in (first, second))
        return reach == 0 or _distance(cell, first.plain, second.plain) > _MARGIN * reach

    yield "A stores undefined bits there", stays_in(first.with_junk)
    yield f"that rests on {_UNFIXED}", differs_wherever_variables_lie
    yield "what A leaves there depends on which lanes happen to run together", stays_in(first.with_lanes_apart)
    yield "what is left there depends on the order of the threads", is_ordered
    yield "it looks like rounding: `.approx`, tensor cores or float atomics can be that far off", is_beyond_inexactness


def _reach(cell: Cell, plain: Execution, others: list[Execution]) -> float:
    return max((_distance(cell, plain, other) for other in others), default=0)


def _distance(cell: Cell, one: Execution, other: Execution) -> float:
    """Zero only for equal bits. Integers are near nothing else, as they may be packed floats or hashes."""
    element, bits = cell.output.type, (one.bits(cell), other.bits(cell))
    if bits[0] == bits[1]:
        return 0
    distance = abs(element.decode(bits[0]) - element.decode(bits[1])) if isinstance(element, FloatType) else math.inf
    return math.inf if math.isnan(distance) else max(distance, math.ulp(0))
