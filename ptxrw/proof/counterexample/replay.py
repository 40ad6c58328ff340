"""Replays a candidate input on both sides. This is the only way to the verdict "different"."""

from contextlib import suppress
from dataclasses import replace

from ptxrw.errors import InputError
from ptxrw.findings import Counterexample
from ptxrw.launch import Dimensions
from ptxrw.proof.counterexample.candidates import changed, constraints_of
from ptxrw.proof.counterexample.evidence import DifferenceKind, Evidence, summarise
from ptxrw.proof.counterexample.explanation import Explanation
from ptxrw.proof.counterexample.shrinking import Shrinker, in_blocks_behind
from ptxrw.proof.counterexample.validation import (
    check_independent_of_nans,
    check_independent_of_undefined_bits,
    independent_of_choices,
    valid_cells,
)
from ptxrw.proof.definedness import ill_defined, races_among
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
    if (fault := evidence.first.plain.fault) and not evidence.loses_abort:
        return problem.first.undecided(f"A faults on an input that may tell the sides apart: {fault.kind}", fault.line)
    if not evidence.shows_difference:
        return Undecided(
            "an input that the solver found does not tell the sides apart when they are run", Cause.NOT_PROVED
        )
    try:
        return _validated(evidence)
    except OutOfBudgetError:
        raise
    except UndecidedError as error:
        seen = None if evidence.fault else summarise(evidence)
        distance = (
            f" (at most {seen.largest_ulp:,} ulp were seen)" if seen and seen.kind is DifferenceKind.ROUNDING else ""
        )
        kind = Cause.OPEN_RESULT if seen and error.kind is Cause.UNSUPPORTED else error.kind
        return replace(error.undecided, reason=f"{error.reason}{distance}", kind=kind)


def _validated(evidence: Evidence) -> Counterexample | RaceFound | Undecided:
    """Validates the gravest difference in the few blocks behind it, which is far quicker, and failing that in all."""
    problem = evidence.problem
    stored = [] if evidence.fault else [cell for cell in evidence.cells if any(evidence.writers(cell))]
    gravest = evidence.by_gravity(stored)[:1]
    narrow = in_blocks_behind(evidence, next(iter(gravest), None))
    if defect := ill_defined_side(narrow or evidence):
        return _in_one_block(problem, evidence.candidate) or defect
    cells = valid_cells(evidence)
    if narrow and (evidence.fault or gravest[0] in cells):
        try:
            return _explained(evidence, narrow, gravest)
        except OutOfBudgetError:
            raise
        except UndecidedError:
            if evidence.fault or evidence.is_close(gravest[0]):  # no other difference is more than rounding
                raise
    if narrow and (defect := ill_defined_side(evidence)):
        return defect
    return _explained(evidence, evidence, cells)


def ill_defined_side(evidence: Evidence) -> RaceFound | Undecided | None:
    """Puts both sides to the sanitizer. Of B's defects only a race counts: with any other, B may rightly differ."""
    first, second = evidence.problem.sides
    if defects := evidence.first.defects:
        return ill_defined(first, defects)
    if evidence.fault:
        return None
    races = races_among(evidence.second.defects)
    return ill_defined(second, races) if races else None


def _explained(whole: Evidence, part: Evidence, cells: list[Cell]) -> Counterexample:
    """Raises unless one of the cells, or else the fault, is independent of all choices in that part of the grid."""
    cell = next(iter(whole.by_gravity(independent_of_choices(part, cells))), None)
    check_independent_of_undefined_bits(part, cell)
    check_independent_of_nans(part, cell)
    small = Shrinker(part, cell).shrunk(whole)
    if cell is not None:
        return Explanation(small).of_memory(cell, summarise(whole))
    assert small.fault is not None
    return Explanation(small).of_fault(small.fault)


def _in_one_block(problem: Problem, candidate: Candidate) -> Counterexample | None:
    """Retries a guessed launch with one block, since a race may come only from having too many."""
    if problem.is_launched or candidate.first.grid.volume == 1:
        return None
    alone = changed(candidate, lambda launch: replace(launch, grid=Dimensions(1), only_blocks=None))
    with suppress(InputError):  # the kernel asks for clusters
        if isinstance(outcome := replay(problem, alone), Counterexample):
            return outcome
    return None
