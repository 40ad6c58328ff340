"""Shows that a difference on one input is more than rounding. Over the reals, this is the only way to "different"."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TypeAlias

import numpy as np

from ptxrw.findings import Counterexample
from ptxrw.ir.steps import CancelCluster, MemoryStep
from ptxrw.ir.structure import flattened
from ptxrw.launch import AnyValue, Bits, Buffer, ElementType, Launch, Scalar, launch_from_json
from ptxrw.launch.elements import FloatType
from ptxrw.launch.model import Field
from ptxrw.machine.faults import FaultError, FaultKind
from ptxrw.machine.grid import Grid
from ptxrw.machine.intervals.arithmetic import Range
from ptxrw.machine.intervals.domain import IntervalDomain
from ptxrw.machine.intervals.values import Enclosure
from ptxrw.machine.lanes import Flags, Indices
from ptxrw.machine.settings import Settings
from ptxrw.proof.counterexample.candidates import SideRuns, constraints_of, outputs_of, runs_of, thinned
from ptxrw.proof.counterexample.evidence import DifferenceKind, Evidence, summarise
from ptxrw.proof.counterexample.explanation import Explanation
from ptxrw.proof.counterexample.replay import ill_defined_side, replay
from ptxrw.proof.counterexample.shrinking import in_blocks_behind
from ptxrw.proof.counterexample.validation import check_repeatable
from ptxrw.proof.counterexample.work_sharing import independent_of_launch
from ptxrw.proof.problem import Candidate, Problem, RaceFound
from ptxrw.sanitizer.execution import Cell, Output, region_of
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.floats.doubles import Floats
from ptxrw.terms.floats.lanes import decode
from ptxrw.undecided import Cause, Undecided, UndecidedError

MAY_BE_ROUNDING = Undecided("the sides differ in a run, but by no more than rounding can explain", Cause.OPEN_RESULT)

Suspects: TypeAlias = Mapping[str, Indices]
"""The elements of each output that may differ."""

_MARGIN = 4  # how many times the two intervals must fit into the gap
_LIBRARY_ERROR = 2.0**-16  # relative; a polynomial for `logf` is not the logarithm, and is meant to be
_MOST_SAMPLED = 4096


class IntervalRuns:
    """Both sides, run on intervals. Raises `UndecidedError` where rounding or undefined bits may steer a thread."""

    def __init__(self, problem: Problem, candidate: Candidate) -> None:
        if not _keeps_to_numbers(candidate.first, problem.first.launch):
            raise UndecidedError("the sides differ on an input with a NaN or an infinity", kind=Cause.OPEN_RESULT)
        first, second = runs_of(problem, candidate, ones=False)
        # B must not leave what A could, whatever A's undefined bits are. Its own may be any.
        ends = _on_intervals(first, picks_zeros=False), _on_intervals(second, picks_zeros=True)
        self._grids, self.faults = [grid for grid, _ in ends], tuple(faults for _, faults in ends)
        self._has_typed_input = all(isinstance(each.type, FloatType) for each in candidate.first.buffers.values())

    def intervals(self, output: Output, indices: Indices) -> list[Enclosure]:
        storages = (grid.memory.storage(region_of(grid, output)) for grid in self._grids)
        return [Enclosure.of(each.load(indices * output.type.size, output.type.size)) for each in storages]

    @np.errstate(all="ignore")
    def separate(self, output: Output, indices: Indices, values: tuple[Lanes, Lanes]) -> Flags:
        """Marks the elements at which the intervals lie far apart, and so do the `values` of the plain runs."""
        first, second = self.intervals(output, indices)
        if not isinstance(output.type, FloatType):
            are_known = (
                ~(first.is_uncertain | second.is_uncertain) & (first.one == values[0]) & (second.one == values[1])
            )
            return np.asarray(are_known & (_without_signed_zeros(first.one) != _without_signed_zeros(second.one)))
        form = output.type.format
        a, b = Range.of(first, form), Range.of(second, form)
        rounding = _width(a, output.type) + _width(b, output.type)
        seen = np.abs(decode(values[0], form) - decode(values[1], form))
        gap = np.minimum(np.maximum(a.low - b.high, b.low - a.high), np.where(np.isnan(seen), np.inf, seen))
        # A buffer of integers may hold NaNs, which B need not absorb as A does.
        is_nan = np.isnan(b.low) & (second.unknown == 0) & np.isnan(seen) & self._has_typed_input
        return np.asarray(np.isfinite(a.low + a.high) & ((gap > _MARGIN * rounding) | is_nan))

    def bounds(self, cell: Cell) -> list[tuple[float, float]]:
        if not isinstance(element := cell.output.type, FloatType):
            return []
        ranges = (Range.of(each, element.format) for each in self.intervals(cell.output, np.array([cell.index])))
        return [(float(low[0]), float(high[0])) for low, high in ranges]


def _keeps_to_numbers(launch: Launch, given: Launch | None) -> bool:
    """Says whether all floats are finite that the user has not chosen."""
    fixed = [part for _, _, part in given.fields()] if given else []
    for _, _, part in launch.fields():
        is_drawn = isinstance(part, AnyValue) or (isinstance(part, Buffer) and part.is_free)
        if (is_drawn and launch.random == "edges") or not (part in fixed or all(map(math.isfinite, _floats_in(part)))):
            return False
    return True


def _floats_in(part: Field) -> Iterator[float]:
    match part:
        case Buffer(FloatType() as element, repeated=repeated, patches=patches):
            yield from map(element.decode, chain(repeated, *(patch.elements for patch in patches)))
        case Scalar(Bits(bits), FloatType() as element):
            yield element.decode(bits)
        case Scalar(float(value)):
            yield value


def _on_intervals(runs: SideRuns, *, picks_zeros: bool) -> tuple[Grid, bool]:
    """Returns the final state, and whether the run ended in a fault."""
    settings = Settings(deadline=runs.budget, step_limit=runs.step_limit)
    grid = Grid(runs.program, runs.kernel, runs.launch, settings, IntervalDomain(picks_zeros=picks_zeros))
    try:
        grid.run()
    except UndecidedError as error:
        raise error.at(path=runs.program.path) from None
    except FaultError as error:
        if error.fault.kind is FaultKind.STEP_LIMIT:
            raise UndecidedError(error.fault.message, error.fault.line, path=runs.program.path) from None
        return grid, True
    return grid, False


def _width(bounds: Range, element: FloatType) -> Floats:
    """Returns the width of a range, and at least the error of one rounding. An infinite fill has none."""
    size = np.maximum(np.abs(bounds.low), element.decode(element.format.smallest_normal))
    width = np.maximum(bounds.high - bounds.low, size * max(2.0**-element.fraction_width, _LIBRARY_ERROR))
    return np.where(np.isinf(bounds.low) & (bounds.low == bounds.high), 0, width)


def _without_signed_zeros(words: Lanes) -> Lanes:
    """Integers may be packed floats, whose zeros have two encodings."""
    halves = words.copy().view(np.uint16)
    return np.where(halves == 1 << 15, 0, halves).astype(np.uint16).view(np.uint64)


class Discrepancy:
    """The elements in which the plain runs of both sides differ, each with the share of its size by which it does."""

    def __init__(self, problem: Problem, candidate: Candidate, suspects: Suspects | None = None) -> None:
        self._problem, self._suspects = problem, suspects
        self._evidence = Evidence.of(problem, candidate)
        given = (side.launch for side in problem.sides)
        self._is_partial = any(
            launch.only_blocks != (own and own.only_blocks)
            for own, launch in zip(given, (candidate.first, candidate.second), strict=True)
        )

    @property
    def is_fault(self) -> bool:
        return self._evidence.fault is not None

    @property
    def size(self) -> float:
        """The largest share. A fault counts as a whole."""
        if self.is_fault:
            return float(self._evidence.shows_difference)
        return max((float(shares.max()) for _, shares in self._shares.values()), default=0)

    @cached_property
    def _shares(self) -> Mapping[Output, tuple[Indices, Floats]]:
        evidence, found = self._evidence, {}
        if self._is_partial and any(map(_may_meet_other_blocks, (evidence.first, evidence.second))):
            return {}
        for output, differing in evidence.mismatches.items():
            # Of some blocks only what both sides store counts, since another block could only race with that.
            indices = np.intersect1d(differing, _stored(evidence, output, by_both=self._is_partial))
            if self._suspects is not None and output.name in evidence.candidate.first.buffers:
                indices = np.intersect1d(indices, self._suspects.get(output.name, indices[:0]))
            if len(indices):
                found[output] = indices, _relative_gaps(output.type, *_values(evidence, output, indices))
        return found

    def confirmed(self, contents: Mapping[str, str]) -> Counterexample | RaceFound | Undecided:
        """Raises `UndecidedError` if a run cannot end. `contents` says in words what some buffers hold."""
        problem, whole = self._problem, self._evidence
        if not self.size or constraints_of(problem).broken_by(whole.candidate.first):
            return MAY_BE_ROUNDING
        if whole.fault:
            is_certain = IntervalRuns(problem, whole.candidate).faults == (whole.loses_abort, not whole.loses_abort)
            return replay(problem, whole.candidate) if is_certain else MAY_BE_ROUNDING
        output, (indices, shares) = max(self._shares.items(), key=lambda item: item[1][1].max())
        widest = Cell(output, int(indices[shares.argmax()]))
        part = whole if self._is_partial else in_blocks_behind(whole, widest) or whole
        exact = IntervalRuns(problem, part.candidate)
        if any(exact.faults) or not (cell := self._widest_beyond_rounding(exact, part, widest)):
            return MAY_BE_ROUNDING
        if defect := ill_defined_side(part):
            return defect
        if not problem.is_launched:
            independent_of_launch(whole, [cell])
        check_repeatable(part, cell)
        differing = sum(len(indices) for indices, _ in self._shares.values())
        summary = replace(summarise(whole), count=differing, kinds=frozenset([DifferenceKind.VALUE]))
        return Explanation(whole).of_real_gap(cell, summary, exact.bounds(cell), contents)

    def _widest_beyond_rounding(self, exact: IntervalRuns, part: Evidence, widest: Cell) -> Cell | None:
        found = {}
        for output, (indices, shares) in self._shares.items():
            is_kept = exact.separate(output, indices, _values(self._evidence, output, indices))
            if part is not self._evidence:
                is_widest = (indices == widest.index) & (output == widest.output)
                is_kept &= np.isin(indices, _stored(part, output, by_both=True)) | is_widest
            if is_kept.any():
                found[Cell(output, int(indices[is_kept][shares[is_kept].argmax()]))] = shares[is_kept].max()
        return max(found, key=found.__getitem__, default=None)


def _may_meet_other_blocks(runs: SideRuns) -> bool:
    """Says whether the blocks that have run have an atomic or another strong access, or take over others' work."""
    steps = [step for each in runs.reached for step in flattened(each.effects)]
    accesses = (step.access for step in steps if isinstance(step, MemoryStep))
    return (
        runs.has_ordered_atomics
        or any(isinstance(step, CancelCluster) for step in steps)
        or any(access.order != "weak" and access.space != "shared" for access in accesses)
    )


def _stored(evidence: Evidence, output: Output, *, by_both: bool) -> Indices:
    first, second = (log.written(output.name, output.type.size) for log in evidence.logs)
    return np.intersect1d(first, second) if by_both else np.union1d(first, second)


def _values(evidence: Evidence, output: Output, indices: Indices) -> tuple[Lanes, Lanes]:
    return evidence.first.plain.elements(output, indices), evidence.second.plain.elements(output, indices)


@np.errstate(all="ignore")
def _relative_gaps(element: ElementType, first: Lanes, second: Lanes) -> Floats:
    """Measures a float against the usual size of its like too, as a sum that cancels is off by their ulps."""
    if not isinstance(element, FloatType):
        return np.ones(len(first))
    a, b = decode(first, element.format), decode(second, element.format)
    usual = np.median(np.nan_to_num(np.abs(a[thinned(np.arange(len(a)), _MOST_SAMPLED)]), posinf=0))
    shares = np.abs(a - b) / (np.maximum(np.abs(a), np.abs(b)) + usual + element.decode(element.format.smallest_normal))
    return np.where(np.isfinite(a), np.nan_to_num(shares, nan=2 * _LIBRARY_ERROR), 0)


def replay_over_reals(problem: Problem, candidate: Candidate) -> Counterexample | RaceFound | Undecided:
    return Discrepancy(problem, candidate).confirmed({})


def candidate_of(example: Counterexample) -> Candidate:
    return Candidate(*(launch_from_json(dict(each)) for each in example.launches))


def exceeds_rounding(problem: Problem, example: Counterexample) -> bool:
    """Says whether a counterexample to equal bits is one over the reals too."""
    candidate, details = candidate_of(example), example.details
    with suppress(UndecidedError):
        exact = IntervalRuns(problem, candidate)
        if "fault" in details or any(exact.faults):
            return "fault" in details and not all(exact.faults) and any(exact.faults)
        (output,) = (each for each in outputs_of(problem, candidate.first) if each.name == details["buffer"])
        values = details["values"]
        assert isinstance(values, list)
        first, second = (np.array([int(each, 16)], np.uint64) for each in values)
        return bool(exact.separate(output, np.array([details["index"]]), (first, second))[0])
    return False
