"""Notices kernels that share the work out differently among their threads, so that no one launch suits both."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from ptxrw.budget import SECOND
from ptxrw.errors import InputError
from ptxrw.ir.effects import Effect
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Atomic
from ptxrw.launch import Buffer, Dimensions, Launch, Scalar
from ptxrw.launch.model import with_buffers
from ptxrw.proof.counterexample.candidates import changed, constraints_of, thinned
from ptxrw.proof.counterexample.evidence import Evidence
from ptxrw.proof.counterexample.trials import TrialInputs
from ptxrw.proof.problem import NEEDS_TWO_LAUNCHES, Candidate, Problem, Side
from ptxrw.sanitizer.execution import Cell
from ptxrw.undecided import Undecided, UndecidedError

_COOPERATING = Effect.SYNCHRONISES | Effect.EXCHANGES
_MOST_COMPARED = 32  # elements of one output
_LARGE_BUFFER = 1 << 30
_ROWS = tuple(Dimensions(size) for size in (32, 64, 128, 256, 512, 1024))
_TILES = tuple(Dimensions(*sides) for sides in ((8, 8), (16, 16), (32, 8), (32, 32)))
_LARGE_SIZE = 1 << 14  # beyond the share of any one block
_PROBED_BLOCKS = 4
_PROBED_GUESSES = 4
_WORK_FOR_A_PROBE = SECOND


def ask_for_launches(problem: Problem) -> Iterator[Undecided]:
    """Asks for a launch of each kernel, if runs show that other threads of B than of A store the same results."""
    if shares_work_differently(problem):
        yield NEEDS_TWO_LAUNCHES


def shares_work_differently(problem: Problem) -> bool:
    """Tries guessed launches, each also with sizes so large that several blocks have work to do."""
    trials = TrialInputs(problem)
    for template in islice(trials.templates(), _PROBED_GUESSES):
        inputs = [each for launch in (template, _with_large_sizes(template)) for each in trials.draws(launch)[:1]]
        probes = [evidence for each in inputs if (evidence := _probe(problem, _with_more_blocks(each)))]
        if any(any(_common_cells(evidence)) for evidence in probes):
            return any(map(_have_other_writers, probes))
    return False


def independent_of_launch(evidence: Evidence, cells: list[Cell]) -> list[Cell]:
    """Keeps the cells that are likely to differ under any launch, where the user has given none."""
    problem, has_faulted = evidence.problem, evidence.second.plain.fault is not None
    whole = evidence.on(changed(evidence.candidate, _with_large_buffers)) if has_faulted else evidence
    stored_by_both = [cell for cell in cells if all(evidence.writers(cell))]
    is_one_sided = not (stored_by_both or whole.second.plain.fault)
    if _writers_differ(whole) or (is_one_sided and _is_left_to_other_blocks(whole)):
        if is_one_sided:
            raise NEEDS_TWO_LAUNCHES.as_error()
        cells = stored_by_both
    elif problem.has_machine_code or _cooperation(problem.first) == _cooperation(problem.second):
        return cells
    if any(map(_agrees, _with_other_block_shapes(whole))):
        raise NEEDS_TWO_LAUNCHES.as_error()
    return cells


def _is_left_to_other_blocks(evidence: Evidence) -> bool:
    """Whether what one side does not store may be the share of blocks that this grid lacks."""
    wider = _probe(evidence.problem, _with_more_blocks(changed(evidence.candidate, _with_large_buffers)))
    return bool(wider and _have_other_writers(wider)) or shares_work_differently(evidence.problem)


def _probe(problem: Problem, candidate: Candidate) -> Evidence | None:
    """Returns None unless both sides run to their ends on this input, with little work."""
    if constraints_of(problem).broken_by(candidate.first):
        return None
    try:
        evidence = Evidence.of(replace(problem, budget=problem.budget.part(_WORK_FOR_A_PROBE)), candidate)
    except (UndecidedError, InputError):
        problem.budget.check()
        return None
    return None if evidence.first.plain.fault or evidence.second.plain.fault else evidence


def _with_more_blocks(candidate: Candidate) -> Candidate:
    def widened(launch: Launch) -> Launch:
        grid = launch.grid._replace(x=launch.grid.x * -(-_PROBED_BLOCKS // launch.grid.x))
        return launch if launch.only_blocks else replace(launch, grid=grid)

    return changed(candidate, widened)


def _with_large_sizes(launch: Launch) -> Launch:
    def is_size(argument: Scalar) -> bool:
        return isinstance(argument.value, int) and argument.type is not None and argument.type.width >= 32

    args = (
        replace(each, value=_LARGE_SIZE) if isinstance(each, Scalar) and is_size(each) else each for each in launch.args
    )
    return replace(launch, args=tuple(args))


def _with_large_buffers(launch: Launch) -> Launch:
    def grown(name: str, buffer: Buffer) -> Buffer:
        return replace(buffer, count=max(buffer.count, _LARGE_BUFFER // buffer.type.size))

    return with_buffers(launch, grown)


def _common_cells(evidence: Evidence) -> Iterator[Cell]:
    for output in evidence.outputs:
        first, second = (log.written(output.name, output.type.size) for log in evidence.logs)
        yield from (Cell(output, index) for index in thinned(np.intersect1d(first, second), _MOST_COMPARED).tolist())


def _moved_cells(evidence: Evidence) -> Iterator[Cell]:
    """Yields cells that both sides store to, from different threads."""
    for cell in _common_cells(evidence):
        first, second = evidence.writers(cell)
        if first and second and first.thread != second.thread:
            yield cell


def _writers_differ(evidence: Evidence) -> bool:
    return any(_moved_cells(evidence))


def _have_other_writers(evidence: Evidence) -> bool:
    """Whether the same results come from different threads. A wrong index moves other values instead."""
    moved = list(_moved_cells(evidence))
    return bool(moved) and all(evidence.is_close(cell) for cell in moved)


def _cooperation(side: Side) -> tuple[Counter[Hashable], list[int]]:
    """Sums up how a side's threads cooperate. Sides that differ in this may each need their own block shape."""
    functions = (routine for routine in side.program.routines.values() if not routine.is_kernel)
    operations = (each for routine in (side.kernel, *functions) for each in routine.operations_where(_cooperates))
    meetings = Counter(operation.untyped_kind for operation in operations)
    variables = (*side.program.variables.values(), *side.kernel.variables)
    return meetings, sorted(variable.size or 0 for variable in variables if variable.space == "shared")


def _cooperates(operation: Operation) -> bool:
    if Effect.WRITES_MEMORY in operation.effects and not operation.effects & _COOPERATING:
        steps = operation.steps()
        return steps is None or any(isinstance(step, Atomic) for step in steps)
    return bool(operation.effects & _COOPERATING)


def _with_other_block_shapes(evidence: Evidence) -> Iterator[Evidence]:
    launch, constraints = evidence.candidate.first, constraints_of(evidence.problem)
    large = changed(evidence.candidate, _with_large_buffers)
    for block in _TILES if launch.block.y > 1 else _ROWS:
        candidate = changed(large, partial(replace, block=block))
        if block != launch.block and constraints.broken_by(candidate.first) is None:
            try:
                yield evidence.on(candidate)
            except InputError:  # a kernel's directives forbid that shape
                continue


def _agrees(evidence: Evidence) -> bool:
    """Whether the sides have both stored somewhere, and agree wherever they have."""
    if evidence.first.plain.fault or evidence.second.plain.fault:
        return False
    return any(_common_cells(evidence)) and not any(all(evidence.writers(cell)) for cell in evidence.cells)
