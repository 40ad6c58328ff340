"""Compares what the accesses of two runs require, and lists what a proof about those runs assumes."""

from collections.abc import Iterator

from ptxrw.machine.memory.layout import DYNAMIC_SHARED_ALIGNMENT
from ptxrw.machine.symbolic.context import UNORDERED, AccessRequirements
from ptxrw.machine.symbolic.execution import AbstractGrid
from ptxrw.machine.symbolic.inputs import BUFFER_ALIGNMENT
from ptxrw.proof.assumptions import alignment_demand, read_only_demand
from ptxrw.proof.problem import Equivalent, Problem
from ptxrw.undecided import Undecided


def answer_to_equal_results(problem: Problem, first: AbstractGrid, second: AbstractGrid) -> Equivalent | Undecided:
    """Returns the proof, unless B's accesses require more than A's."""
    unmet = _unmet_requirements(problem, first.requirements, second.requirements)
    return next(unmet, Equivalent(tuple(_assumptions_of(first, second)), tuple(_demands_of(first, second))))


def _unmet_requirements(problem: Problem, first: AccessRequirements, second: AccessRequirements) -> Iterator[Undecided]:
    """Yields each way in which B orders less than A does, or requires more."""
    yield from _lost_orderings(problem, first, second)
    written = {region for region, _ in second.writes}
    for name, operation in second.read_only.items():
        if name in written and name not in first.read_only:
            reason = f"B reads {name} as if it were read-only, although the kernel writes it"
            yield problem.second.undecided(reason, operation.line)
    for (region, alignment), operation in second.alignments.items():
        if not any(own.space == region.space and wanted >= alignment for own, wanted in first.alignments):
            reason = f"B takes {region} to be aligned to {alignment} bytes, and declares only {region.alignment}"
            yield problem.second.undecided(reason, operation.line)


def _lost_orderings(problem: Problem, first: AccessRequirements, second: AccessRequirements) -> Iterator[Undecided]:
    # The threads may differ, so atomics that acquire or release must have nothing to order but earlier loads.
    order = next((order for _, order in first.writes if order != UNORDERED), None)
    if order is None:
        return
    for side, requirements in zip(problem.sides, (first, second), strict=True):
        others = (operation for (_, own), operation in requirements.writes.items() if own != order)
        if operation := next(others, requirements.out_of_order):
            reason = f"other grids may count on how the .{order} atomics of A order this access"
            yield side.undecided(f"{reason}, which only a proof thread by thread shows", operation.line)
    for (name, own), operation in first.writes.items():
        if (name, own) not in second.writes:
            reason = f"other grids may count on this .{order}, and no atomic of B on {name} has it"
            yield problem.first.undecided(reason, operation.line)


def _demands_of(first: AbstractGrid, second: AbstractGrid) -> Iterator[str]:
    """Yields what B needs of the buffers and A does not. The launch grants it, and another one may not."""
    ours, theirs = first.requirements, second.requirements
    for name in second.memory.layout.buffers:
        if theirs.widest.get(name, 1) > ours.widest.get(name, 1):
            yield alignment_demand(name, theirs.widest[name])
        if name in theirs.read_only and name not in ours.read_only:
            yield read_only_demand(name)


def _assumptions_of(first: AbstractGrid, second: AbstractGrid) -> Iterator[str]:
    grids = first, second
    yield f"each buffer is aligned to {BUFFER_ALIGNMENT} bytes, and is reached only through its own pointer"
    yield "nothing outside the launch touches its memory while it runs"
    regions = (region for grid in grids for region in grid.memory.storages)
    if names := sorted({each.name for each in regions if isinstance(each.initial, bytes) and any(each.initial)}):
        yield f"these variables hold their initial values: {', '.join(names)}"
    if names := sorted({region.name for region, _ in second.requirements.alignments}):
        yield f"these variables have the alignment that their accesses need, as those of A must: {', '.join(names)}"
    if any(grid.memory.layout.has_addresses_in_initialisers for grid in grids):
        yield "no result or fault depends on the value of an address in an initialiser"
    if any(grid.uses_windows for grid in grids):
        yield "no result or fault depends on where a state space lies among generic addresses"
    if any(grid.has_elections for grid in grids):
        yield "an election picks the lowest lane, as the hardware does"
    dynamic = (grid.memory.layout.dynamic_shared for grid in grids)
    if (alignment := max((region.alignment for region in dynamic if region), default=0)) > DYNAMIC_SHARED_ALIGNMENT:
        yield f"dynamic shared memory is aligned to {alignment:,} bytes, as it is with no static variable before it"
