"""Symmetry reduction of a problem: cuts both launches down to a few blocks that stand for all.

Two clusters, of either side, are linked if they write the same byte of an output. A connected *component* of that graph
is a problem by itself: no other cluster writes its outputs, or changes anything that it reads. Every cluster, and so
every output element that is written at all, lies in one component.

Two components are alike if their clusters pair off into congruent ones (see `machine.symmetry.congruence`), and in each
region the origins of all pairs differ by one and the same distance. The one is then the other with the elements of each
buffer renumbered, so the sides agree in it on all inputs exactly if they do in the other. That takes a buffer whose
elements are all free or all equal; in any other region the distance must be zero. One component of each kind is kept.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ptxrw.budget import SECOND, Budget
from ptxrw.launch.contents import Contents
from ptxrw.machine.lanes import Flags, Indices, run_starts
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.settings import Settings
from ptxrw.machine.symmetry.congruence import NOT_ACCESSED, Congruence, check_layout_is_immaterial, congruence_of
from ptxrw.proof.problem import Problem, Side, with_bits_of_first
from ptxrw.undecided import UndecidedError

_SHARE_OF_TIME = 1 / 2
_WORK_FOR_A_SIDE = 20 * SECOND
_LINK_WORK, _COMPONENT_WORK = 0.03, 1


def with_representatives(problem: Problem) -> Problem:
    """Returns a problem with the same answer. That is the given one, unless blocks are shown to stand for others."""
    if problem.may_alias or not problem.is_launched:
        return problem
    problem.progress("sorting the blocks into classes")
    budget = problem.budget.share(_SHARE_OF_TIME)
    try:
        sides = [_congruence(problem, side, budget.unless_timed(_WORK_FOR_A_SIDE)) for side in problem.sides]
        is_kept = _in_representatives(sides, _components(problem, sides, budget), budget)
    except UndecidedError:
        problem.budget.check()
        return problem
    if is_kept.all():
        return problem
    first, second = map(_cut_down, problem.sides, sides, np.split(is_kept, [len(sides[0].classes)]))
    return replace(problem, first=first, second=second)


def _congruence(problem: Problem, side: Side, budget: Budget) -> Congruence:
    assert side.launch is not None
    launch = with_bits_of_first(side.launch, problem.first, side)
    if not problem.reals:  # there the buffers are taken to lie where the executor puts them
        check_layout_is_immaterial(side.kernel, launch)
    return congruence_of(side.program, side.kernel, launch, Settings(deadline=budget))


def _cut_down(side: Side, congruence: Congruence, is_kept: Flags) -> Side:
    geometry = congruence.geometry
    blocks = geometry.first_blocks([geometry.cluster_numbers[row] for row in np.flatnonzero(is_kept).tolist()])
    assert side.launch is not None
    return replace(side, launch=replace(side.launch, only_blocks=blocks))


def _components(problem: Problem, sides: Sequence[Congruence], budget: Budget) -> Indices:
    """Labels the clusters of A, and after them those of B, each with the first cluster of its component."""
    labels = np.arange(sum(len(side.classes) for side in sides))
    for name in sorted({region.name for side in sides for region in side.changes if problem.compares(region.name)}):
        ones, others = _links(sides, name)
        while (is_open := labels[ones] != labels[others]).any():
            budget.check(work=_LINK_WORK * (len(ones) + len(labels)))
            ones, others = ones[is_open], others[is_open]
            ends = labels[ones], labels[others]
            np.minimum.at(labels, np.maximum(*ends), np.minimum(*ends))
            while (labels[labels] != labels).any():
                labels = labels[labels]
    return labels


def _links(sides: Sequence[Congruence], name: str) -> tuple[Indices, Indices]:
    """Returns pairs of clusters, which between them connect all that write the same bytes of a region."""
    written = [
        (each.starts, each.stops, each.owners + first_row)
        for first_row, side in zip((0, len(sides[0].classes)), sides, strict=True)
        for region, changes in side.changes.items()
        for each in changes
        if region.name == name
    ]
    starts, stops, owners = map(np.concatenate, zip(*written, strict=True))
    order = np.argsort(starts, kind="stable")
    overlaps = starts[order][1:] < np.maximum.accumulate(stops[order])[:-1]
    return owners[order][:-1][overlaps], owners[order][1:][overlaps]


def _in_representatives(sides: Sequence[Congruence], labels: Indices, budget: Budget) -> Flags:
    """Marks the clusters of the first component of each kind."""
    classes = np.concatenate([2 * side.classes + index for index, side in enumerate(sides)])
    table = np.stack([classes, *_relative_origins(sides, labels)], axis=1)
    order = np.lexsort((*table.T, labels))
    table, starts = table[order], np.flatnonzero(run_starts(labels[order])).tolist()
    budget.check(work=_COMPONENT_WORK * len(starts))
    kinds: dict[bytes, int] = {}
    for start, stop in pairwise([*starts, len(order)]):
        kinds.setdefault(table[start:stop].tobytes(), start)
    return np.isin(labels, labels[order[list(kinds.values())]])


def _relative_origins(sides: Sequence[Congruence], labels: Indices) -> Iterator[Indices]:
    """Yields for each region the origins of all clusters, counted from the lowest element of those in the component."""
    by_name = [{region.name: region for region in side.origins} for side in sides]
    if any(len(regions) < len(side.origins) for regions, side in zip(by_name, sides, strict=True)):
        raise UndecidedError("two variables have one name")
    for name in sorted(by_name[0].keys() | by_name[1].keys()):
        regions = [each.get(name) for each in by_name]
        origins = np.concatenate(
            [
                side.origins[region] if region else np.full_like(side.classes, NOT_ACCESSED)
                for region, side in zip(regions, sides, strict=True)
            ]
        )
        units = {_unit_of_shifts(region) for region in regions if region}
        if len(units) == 1 and (unit := units.pop()):
            rows, lowest = np.flatnonzero(origins != NOT_ACCESSED), np.full_like(origins, origins.max())
            np.minimum.at(lowest, labels[rows], origins[rows])
            origins[rows] -= lowest[labels[rows]] // unit * unit
        yield origins


def _unit_of_shifts(region: Region) -> int | None:
    """Returns the size of the region's elements, if any of them can stand for any other."""
    if not isinstance(region.initial, Contents):
        return None
    buffer = region.initial.buffer
    is_uniform = len(buffer.repeated) <= 1 and not (buffer.file or buffer.patches or buffer.maps)
    return buffer.type.size if is_uniform else None
