"""Finds what the accesses of B need of the input and of the other threads, beyond what those of A need."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, dropwhile, starmap

from ptxrw.proof.assumptions import alignment_demand, read_only_demand
from ptxrw.proof.per_thread.contents import FIRST_VERSION
from ptxrw.proof.per_thread.context import WORK_PER_ACCESS, ProofContext
from ptxrw.proof.per_thread.coverage import AccessCoverage
from ptxrw.proof.per_thread.regions import AbstractRegion
from ptxrw.proof.per_thread.state import Path
from ptxrw.proof.per_thread.thread import ThreadAccess
from ptxrw.proof.problem import Side
from ptxrw.terms.term import Term, all_of, any_of


def have_same_accesses(context: ProofContext) -> bool:
    ours, theirs = (
        [(each.region, each.offset, each.size, each.writes) for each in log.accesses] for log in context.logs
    )
    return ours == theirs


def read_before_writing(context: ProofContext) -> bool:
    """Whether each side reads all that it does before it writes, and writes one region. Overlap cannot matter then."""
    if context.first_iterations:  # a loop repeats its accesses
        return False
    for log in context.logs:
        public = [each for each in log.accesses if not (each.region.is_private or each.region.is_constant)]
        later = list(dropwhile(lambda access: not access.writes, public))
        if not all(each.writes and each.region is later[0].region for each in later):
            return False
    return all(each.epoch is FIRST_VERSION for log in context.logs for each in log.accesses)


def demands_of_accesses(context: ProofContext, second: Side) -> Iterator[str]:
    for region in dict.fromkeys(access.region for access in context.logs[1].accesses if not access.region.is_private):
        ours, theirs = ([each for each in log.accesses if each.region is region] for log in context.logs)
        if region.is_buffer and _alignment(theirs) > _alignment(ours):
            yield alignment_demand(region.name, _alignment(theirs))
        if _is_noncoherent(theirs) and not _is_noncoherent(ours):
            yield read_only_demand(region.name)
        # Threads may store one value to one address without a race, but not if they read it or store others first.
        if _overwrites_more(context, region, ours, theirs) or _reads_back(context, second, ours, theirs):
            yield f"no two threads store to one element of {region.name} at once, not even the same value"


def _alignment(accesses: Sequence[ThreadAccess]) -> int:
    return max((access.step_access.alignment for access in accesses), default=1)


def _is_noncoherent(accesses: Sequence[ThreadAccess]) -> bool:
    return not all(access.step_access.is_coherent for access in accesses)


def _overwrites_more(
    context: ProofContext, region: AbstractRegion, ours: Sequence[ThreadAccess], theirs: Sequence[ThreadAccess]
) -> bool:
    """Whether a thread of B may store to some byte more often between two events than that of A does."""
    in_first, in_second = (region in regions for regions in context.stored_in_each_round)
    if in_second and not in_first:
        return True
    ours, theirs = ([each for each in accesses if each.writes] for accesses in (ours, theirs))
    if _overwritten(theirs) - _overwritten(ours):
        return True
    # B stores wherever A does, so it takes more stores to reach one byte through two offsets that look unlike.
    if sum(each.size for each in theirs) <= sum(each.size for each in ours):
        return False
    known = {each.offset.root for each in ours}
    pairs = [
        (one, other)
        for one, other in combinations(theirs, 2)
        if one.offset.root is not other.offset.root and not {one.offset.root, other.offset.root} <= known
    ]
    context.env.budget.charge(WORK_PER_ACCESS * len(pairs))
    return bool(pairs) and not context.holds(~any_of(starmap(_overlap, pairs)), ())


def _overwritten(writes: Sequence[ThreadAccess]) -> Counter[tuple[Term, int]]:
    """Counts how often a thread plainly stores to each byte again between two events."""
    counts, paths = Counter[tuple[Term, int]](), dict[tuple[Term, int, Term], list[Path]]()
    for write in writes:
        excluded = {~literal for literal in write.path}
        for step in range(write.offset.step, write.offset.step + write.size):
            earlier = paths.setdefault((write.offset.root, step, write.epoch), [])
            counts[write.offset.root, step] += any(map(excluded.isdisjoint, earlier))
            earlier.append(write.path)
    return counts


def _overlap(one: ThreadAccess, other: ThreadAccess) -> Term:
    distance = one.offset.term - other.offset.term + (one.size - 1)
    return all_of([*one.path, *other.path, one.epoch.equals(other.epoch), distance.less(one.size + other.size - 1)])


def _reads_back(
    context: ProofContext, second: Side, ours: Sequence[ThreadAccess], theirs: Sequence[ThreadAccess]
) -> bool:
    """Whether B may read what A only writes."""
    if not any(access.writes for access in ours):
        return False
    coverage = AccessCoverage(context.env, [access for access in ours if not access.writes], second)
    goals = (goal for access in theirs if not access.writes for goal in coverage.goals(access))
    return not context.holds(all_of(goal.claim for goal in goals), ())
