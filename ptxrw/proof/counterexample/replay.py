"""The one gate to the verdict "different"."""

from contextlib import suppress
from dataclasses import replace

from ptxrw.errors import InputError
from ptxrw.findings import Counterexample
from ptxrw.inputs.sampling import thread_count
from ptxrw.launch import Dimensions
from ptxrw.proof.counterexample.candidates import Admission, changed
from ptxrw.proof.counterexample.causes import DifferenceKind, kind_of, survey
from ptxrw.proof.counterexample.definedness import check_no_choice_mends
from ptxrw.proof.counterexample.evidence import Evidence
from ptxrw.proof.counterexample.explanation import Explanation
from ptxrw.proof.counterexample.races import race_in
from ptxrw.proof.counterexample.sharing import beyond_mending, whatever_the_sharing
from ptxrw.proof.counterexample.shrinking import Shrinker
from ptxrw.proof.problem import Candidate, Problem, RaceFound
from ptxrw.sanitizer.execution import Cell
from ptxrw.undecided import Cause, OutOfBudgetError, Undecided, UndecidedError

_MOST_THREADS = 1 << 21  # of a grid that is run in full to see whether other blocks mend a difference


def replay(problem: Problem, candidate: Candidate) -> Counterexample | RaceFound | Undecided:
    """Raises `UndecidedError` if a side cannot be run to its end."""
    if broken := Admission(problem).broken_by(candidate.first):
        return Undecided(
            f"an input that may tell the sides apart does not meet the assumption {broken}", Cause.NOT_PROVED
        )
    evidence = Evidence.best_of(problem, candidate)
    if fault := evidence.first.plain.fault:
        return problem.first.undecided(f"A faults on an input that may tell the sides apart: {fault.kind}", fault.line)
    if not evidence.shows_something:
        return Undecided(
            "an input that the solver found does not tell the sides apart when they are run", Cause.NOT_PROVED
        )
    racers = (evidence.first,) if evidence.second.plain.fault else (evidence.first, evidence.second)
    for side in racers:
        if race := race_in(side.runner, is_given=problem.is_launched):
            return _in_one_block(problem, candidate) or race
    try:
        cells = _counting_cells(evidence)
    except OutOfBudgetError:
        raise
    except UndecidedError as error:
        seen = None if evidence.second.plain.fault else survey(evidence)
        distance = (
            f" (at most {seen.largest_ulp:,} ulp were seen)" if seen and seen.kind is DifferenceKind.ROUNDING else ""
        )
        return replace(error.undecided, reason=f"{error.reason}{distance}")
    cell = min(cells, key=lambda each: _precedence(evidence, each), default=None)
    small = Shrinker(evidence, cell).shrunk()
    check_no_choice_mends(small, cell)
    if cell is not None:
        return Explanation(small).of_memory(cell, survey(evidence))
    assert small.second.plain.fault is not None
    return Explanation(small).of_fault(small.second.plain.fault)


def _in_one_block(problem: Problem, candidate: Candidate) -> Counterexample | None:
    """Where nobody gave the launch, the race may come only from having too many blocks."""
    if problem.is_launched or candidate.first.grid.volume == 1:
        return None
    alone = changed(candidate, lambda launch: replace(launch, grid=Dimensions(1), only_blocks=None))
    with suppress(InputError):  # the kernel asks for clusters
        if isinstance(outcome := replay(problem, alone), Counterexample):
            return outcome
    return None


def _counting_cells(evidence: Evidence) -> list[Cell]:
    problem, launch = evidence.problem, evidence.candidate.first
    cells = [] if evidence.second.plain.fault else [cell for cell in evidence.cells if any(evidence.writers(cell))]
    if not (cells or evidence.second.plain.fault):
        raise UndecidedError(f"the modules give {evidence.cells[0]} different initial values")
    if not problem.is_launched:
        cells = whatever_the_sharing(evidence, cells)
    cells = evidence.firm(cells)
    wanted = problem.first.launch.only_blocks if problem.first.launch else None
    if launch.only_blocks == wanted:
        return cells
    whole = changed(evidence.candidate, lambda each: replace(each, only_blocks=wanted))
    if thread_count(whole.first) > _MOST_THREADS:
        return beyond_mending(evidence, cells)
    full = evidence.on(whole)
    kept = [cell for cell in cells if full.values(cell) == evidence.values(cell)]
    if full.first.plain.fault and not problem.is_launched:  # the buffers were made for those blocks alone
        return beyond_mending(evidence, cells)
    if full.first.plain.fault or not (kept or (full.second.plain.fault and not cells)):
        raise UndecidedError("the sides differ after some blocks, but not in that way once the whole grid has run")
    return kept


def _precedence(evidence: Evidence, cell: Cell) -> tuple[bool, int]:
    """The first store that differs, unless a later one differs by more than rounding."""
    time = min(writer.time for writer in evidence.writers(cell) if writer)
    return kind_of(cell.output.type, *evidence.values(cell)) is not DifferenceKind.VALUE, time
