"""Replays a candidate input on both sides. This is the only way to the verdict "different"."""

from contextlib import suppress
from dataclasses import replace

from ptxrw.errors import InputError
from ptxrw.findings import Counterexample
from ptxrw.launch import Dimensions
from ptxrw.proof.counterexample.candidates import changed, constraints_of
from ptxrw.proof.counterexample.evidence import DifferenceKind, Evidence, kind_of, summarise
from ptxrw.proof.counterexample.explanation import Explanation
from ptxrw.proof.counterexample.races import race_in
from ptxrw.proof.counterexample.shrinking import Shrinker
from ptxrw.proof.counterexample.validation import (
    check_independent_of_undefined_bits,
    valid_cells,
)
from ptxrw.proof.problem import Candidate, Problem, RaceFound
from ptxrw.sanitizer.execution import Cell
from ptxrw.undecided import Cause, OutOfBudgetError, Undecided, UndecidedError


def replay(problem: Problem, candidate: Candidate) -> Counterexample | RaceFound | Undecided:
    """Raises `UndecidedError` if a side cannot be run to its end."""
    if broken := constraints_of(problem).broken_by(candidate.first):
        return Undecided(
            f"an input that may tell the sides apart does not meet the assumption {broken}", Cause.NOT_PROVED
        )
    evidence = Evidence.best_of(problem, candidate)
    if fault := evidence.first.plain.fault:
        return problem.first.undecided(f"A faults on an input that may tell the sides apart: {fault.kind}", fault.line)
    if not evidence.shows_difference:
        return Undecided(
            "an input that the solver found does not tell the sides apart when they are run", Cause.NOT_PROVED
        )
    checked = (evidence.first,) if evidence.second.plain.fault else (evidence.first, evidence.second)
    for side, runs in zip(problem.sides, checked, strict=False):
        if race := race_in(side, runs, is_given=problem.is_launched):
            return _in_one_block(problem, candidate) or race
    try:
        cells = valid_cells(evidence)
    except OutOfBudgetError:
        raise
    except UndecidedError as error:
        seen = None if evidence.second.plain.fault else summarise(evidence)
        distance = (
            f" (at most {seen.largest_ulp:,} ulp were seen)" if seen and seen.kind is DifferenceKind.ROUNDING else ""
        )
        return replace(error.undecided, reason=f"{error.reason}{distance}")
    cell = min(cells, key=lambda each: _precedence(evidence, each), default=None)
    small = Shrinker(evidence, cell).shrunk()
    check_independent_of_undefined_bits(small, cell)
    if cell is not None:
        return Explanation(small).of_memory(cell, summarise(evidence))
    assert small.second.plain.fault is not None
    return Explanation(small).of_fault(small.second.plain.fault)


def _in_one_block(problem: Problem, candidate: Candidate) -> Counterexample | None:
    """Retries a guessed launch with one block, since the race may come only from having too many."""
    if problem.is_launched or candidate.first.grid.volume == 1:
        return None
    alone = changed(candidate, lambda launch: replace(launch, grid=Dimensions(1), only_blocks=None))
    with suppress(InputError):  # the kernel asks for clusters
        if isinstance(outcome := replay(problem, alone), Counterexample):
            return outcome
    return None


def _precedence(evidence: Evidence, cell: Cell) -> tuple[bool, int]:
    """Ranks first the earliest store that differs, unless a later one differs by more than rounding."""
    time = min(writer.time for writer in evidence.writers(cell) if writer)
    return kind_of(cell.output.type, *evidence.values(cell)) is not DifferenceKind.VALUE, time
