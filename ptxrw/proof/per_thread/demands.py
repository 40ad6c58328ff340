"""Finds what the accesses of B need of the input and of the other threads, beyond what those of A need."""

import math
from collections.abc import Iterator, Sequence

from ptxrw.proof.assumptions import alignment_demand, read_only_demand
from ptxrw.proof.per_thread.context import ProofContext
from ptxrw.proof.per_thread.coverage import AccessCoverage
from ptxrw.proof.per_thread.regions import AbstractRegion
from ptxrw.proof.per_thread.state import Path
from ptxrw.proof.per_thread.thread import ThreadAccess
from ptxrw.proof.problem import Side
from ptxrw.terms.term import Term, all_of


def have_same_accesses(context: ProofContext) -> bool:
    ours, theirs = (
        [(each.region, each.offset, each.size, each.writes) for each in log.accesses] for log in context.logs
    )
    return ours == theirs


def demands_of_accesses(context: ProofContext, second: Side) -> Iterator[str]:
    for region in dict.fromkeys(access.region for access in context.logs[1].accesses if not access.region.is_private):
        ours, theirs = ([each for each in log.accesses if each.region is region] for log in context.logs)
        if region.is_buffer and _alignment(theirs) > _alignment(ours):
            yield alignment_demand(region.name, _alignment(theirs))
        if _is_noncoherent(theirs) and not _is_noncoherent(ours):
            yield read_only_demand(region.name)
        # Threads may store one value to one address without a race, but not if they read it or store others first.
        overwrites = _overwritten(context, 1, region, theirs) > _overwritten(context, 0, region, ours)
        if overwrites or _reads_back(context, second, ours, theirs):
            yield f"no two threads store to one element of {region.name} at once, not even the same value"


def _alignment(accesses: Sequence[ThreadAccess]) -> int:
    return max((access.step_access.alignment for access in accesses), default=1)


def _is_noncoherent(accesses: Sequence[ThreadAccess]) -> bool:
    return not all(access.step_access.is_coherent for access in accesses)


def _overwritten(context: ProofContext, side: int, region: AbstractRegion, accesses: Sequence[ThreadAccess]) -> float:
    """Counts the bytes that a thread plainly stores to again between two events."""
    if region in context.stored_in_each_round[side]:
        return math.inf
    count, paths = 0, dict[tuple[Term, int, Term], list[Path]]()
    for write in (access for access in accesses if access.writes):
        excluded = {~literal for literal in write.path}
        for step in range(write.offset.step, write.offset.step + write.size):
            earlier = paths.setdefault((write.offset.root, step, write.epoch), [])
            count += any(map(excluded.isdisjoint, earlier))
            earlier.append(write.path)
    return count


def _reads_back(
    context: ProofContext, second: Side, ours: Sequence[ThreadAccess], theirs: Sequence[ThreadAccess]
) -> bool:
    """Whether B may read what A only writes."""
    if not any(access.writes for access in ours):
        return False
    coverage = AccessCoverage(context.env, [access for access in ours if not access.writes], second)
    goals = (goal for access in theirs if not access.writes for goal in coverage.goals(access))
    return not context.holds(all_of(goal.claim for goal in goals), ())
