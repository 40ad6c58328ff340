"""Follows work that an operation starts and a later one settles: by a wait, say, or a fence.

Work counts as pending only if it is so on *every* way from where it was started. A kernel may skip a wait under the
very condition that skips the work, so one way without a wait shows nothing.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from ptxrw.analysis.control_flow import Block, ControlFlow
from ptxrw.isa.program import PtxOperation
from ptxrw.syntax.tree import Integer

# How far the work that each operation last started has come, from 0 up.
Progress: TypeAlias = Mapping[PtxOperation, int]
Transfer: TypeAlias = Callable[[PtxOperation, Progress], Progress]

SETTLED = 16


def pending_at_each(flow: ControlFlow, transfer: Transfer) -> Iterator[tuple[PtxOperation, Progress]]:
    """The operations before which work is pending, each with that work."""
    at_start: dict[Block, dict[PtxOperation, int]] = {block: {} for block in flow.order}
    changed = True
    while changed:
        changed = False
        for block in flow.order:
            progress: Progress = at_start[block]
            for operation in block.operations:
                progress = transfer(operation, progress)
            for successor in flow.graph.successors(block):
                known = at_start[successor]
                further = {work: stage for work, stage in progress.items() if stage > known.get(work, -1)}
                known.update(further)
                changed |= bool(further) and flow.is_back_edge(block, successor)
    for block in flow.order:
        progress = at_start[block]
        for operation in block.operations:
            if pending := {work: stage for work, stage in progress.items() if stage < SETTLED}:
                yield operation, pending
            progress = transfer(operation, progress)


def in_groups(family: Callable[[PtxOperation], bool], starts: Callable[[PtxOperation], bool]) -> Transfer:
    """For work that `commit_group` gathers and `wait_group` awaits. Its stage is the number of commits since."""

    def transfer(operation: PtxOperation, progress: Progress) -> Progress:
        if not family(operation):
            return progress
        if "commit_group" in operation.spelling:
            return {work: min(stage + 1, SETTLED) for work, stage in progress.items()}
        if "wait_group" in operation.spelling:
            left = next((operand.value for operand in operation.operands if isinstance(operand, Integer)), 0)
            return {work: SETTLED if stage > left else stage for work, stage in progress.items()}
        return {**progress, operation: 0} if starts(operation) else progress

    return transfer


def until(starts: Callable[[PtxOperation], bool], settles: Callable[[PtxOperation], bool]) -> Transfer:
    def transfer(operation: PtxOperation, progress: Progress) -> Progress:
        if settles(operation):
            return dict.fromkeys(progress, SETTLED)
        return {**progress, operation: 0} if starts(operation) else progress

    return transfer
