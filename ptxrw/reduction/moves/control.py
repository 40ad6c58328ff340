"""Moves on loops, branches and blocks."""

from collections.abc import Iterator

from ptxrw.reduction.changes import Change
from ptxrw.reduction.moves.instructions import removal, unguarded
from ptxrw.reduction.specimen import Specimen


def loops(specimen: Specimen) -> Iterator[Change]:
    for definitions in specimen.definitions.values():
        for loop in definitions.flow.loops.values():
            yield removal(operation for block in loop.blocks for operation in block.operations)


def branches_never_taken(specimen: Specimen) -> Iterator[Change]:
    """Without its branch back, a loop runs once."""
    return (Change.deleting(each.instruction) for each in reversed(specimen.operations) if each.targets)


def branches_always_taken(specimen: Specimen) -> Iterator[Change]:
    for operation in reversed(specimen.operations):
        targets = operation.targets
        if operation.guard is not None and targets and min(targets) > operation.position:
            yield unguarded(operation)


def blocks(specimen: Specimen) -> Iterator[Change]:
    for definitions in specimen.definitions.values():
        yield from (removal(block.operations) for block in reversed(definitions.flow.order) if block.operations)
