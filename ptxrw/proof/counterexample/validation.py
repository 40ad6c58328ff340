"""Checks that a difference lies in the kernels themselves, and else raises `UndecidedError`.

A run can differ for three other reasons: a choice that the ISA leaves open, blocks that have not run, and a guessed
launch that suits only one of two kernels which divide their work differently.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from ptxrw.errors import InputError
from ptxrw.inputs.sampling import thread_count
from ptxrw.ir.effects import Effect
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Atomic
from ptxrw.launch import Buffer, Dimensions, Launch
from ptxrw.launch.model import with_buffers
from ptxrw.machine.grid import Grid
from ptxrw.machine.nondeterminism import Nondeterminism
from ptxrw.machine.preconditions import PreconditionChecker
from ptxrw.machine.settings import Settings
from ptxrw.machine.symbolic.domain import UndefinedBits
from ptxrw.machine.symbolic.values import TermBytes
from ptxrw.proof.counterexample.candidates import SideRuns, changed, constraints_of, thinned
from ptxrw.proof.counterexample.evidence import Evidence
from ptxrw.proof.problem import Side
from ptxrw.sanitizer.execution import Cell, Execution, Output, region_of
from ptxrw.sanitizer.scopes import ScopeChecker
from ptxrw.sanitizer.sensitivity import ERROR_MARGIN, Sensitivity, distance
from ptxrw.terms.term import Term
from ptxrw.undecided import Cause, UndecidedError

_UNFIXED = "the address of a variable or the bits of an opaque value, which are not fixed"
_MOST_THREADS = 1 << 21  # of a grid that is run in full to see whether other blocks undo a difference
_MOST_SYMBOLIC_THREADS = 1 << 12  # beyond this, the runs with other undefined bits must suffice
_NEEDS_A_LAUNCH = "the kernels share the work out differently among their threads, so a launch is needed for each"
_COOPERATING = Effect.SYNCHRONISES | Effect.EXCHANGES
_MOST_COMPARED = 32  # elements of one output
_LARGE_BUFFER = 1 << 30
_ROWS = tuple(Dimensions(size) for size in (32, 64, 128, 256, 512, 1024))
_TILES = tuple(Dimensions(*sides) for sides in ((8, 8), (16, 16), (32, 8), (32, 32)))


def valid_cells(evidence: Evidence) -> list[Cell]:
    """Returns the differing cells that count, or none if B faults and that counts."""
    problem, launch = evidence.problem, evidence.candidate.first
    cells = [] if evidence.second.plain.fault else [cell for cell in evidence.cells if any(evidence.writers(cell))]
    if not (cells or evidence.second.plain.fault):
        raise UndecidedError(f"the modules give {evidence.cells[0]} different initial values")
    if not problem.is_launched:
        cells = _independent_of_launch(evidence, cells)
    cells = independent_of_choices(evidence, cells)
    wanted = problem.first.launch.only_blocks if problem.first.launch else None
    if launch.only_blocks == wanted:
        return cells
    whole = changed(evidence.candidate, lambda each: replace(each, only_blocks=wanted))
    if thread_count(whole.first) > _MOST_THREADS:
        return _stored_by_both(evidence, cells)
    full = evidence.on(whole)
    kept = [cell for cell in cells if full.values(cell) == evidence.values(cell)]
    if full.first.plain.fault and not problem.is_launched:  # the buffers were made for those blocks alone
        return _stored_by_both(evidence, cells)
    if full.first.plain.fault or not (kept or (full.second.plain.fault and not cells)):
        raise UndecidedError("the sides differ after some blocks, but not in that way once the whole grid has run")
    return kept


def independent_of_choices(evidence: Evidence, cells: list[Cell]) -> list[Cell]:
    """Keeps the cells that differ whatever the open choices are. The error for none gives the last cell's reason."""
    _check_well_defined(evidence.first)
    if evidence.second.plain.fault:
        _check_fault_is_certain(evidence)
        return []
    for reason, is_kept in _choice_tests(evidence):
        if not (kept := list(filter(is_kept, cells))):
            raise UndecidedError(f"the sides differ at {cells[0]} in one run, but {reason}")
        cells = kept
    return cells


def _check_well_defined(first: SideRuns) -> None:
    """Checks that A has defined and repeatable behaviour on this input."""
    path, scopes = first.program.path, ScopeChecker()
    checked = first.run(PreconditionChecker(), scopes)
    for execution in (checked, *first.with_other_undefined_bits, *first.with_other_schedules, *first.with_lanes_apart):
        if execution.fault:
            raise UndecidedError("A can fault on the input that tells the sides apart", execution.fault.line, path=path)
    if operation := scopes.too_narrow():
        reason = f"A may have a data race: threads meet beyond the scope of this {operation.kind}"
        raise UndecidedError(reason, operation.line, path=path)
    for source in (Nondeterminism.CLOCK, Nondeterminism.PLACEMENT):
        if operation := first.plain.nondeterminism.get(source):
            reason = f"the sides differ in one run, but A is not repeatable: {source}"
            raise UndecidedError(reason, operation.line, path=path)


def _check_fault_is_certain(evidence: Evidence) -> None:
    """Rejects a fault of B that needs the executor's own approximations or addresses. Any one schedule is enough."""
    first, second = evidence.first, evidence.second
    if any(each.fault for each in first.with_errors) or not all(each.fault for each in second.with_errors):
        raise UndecidedError("B faults in one run, but that rests on the last bits of an inexact result")
    if not all(theirs.fault for _, theirs in _with_other_addresses(evidence)):
        raise UndecidedError(f"B faults in one run, but that rests on {_UNFIXED}")


def _with_other_addresses(evidence: Evidence) -> Iterator[tuple[Execution, Execution]]:
    """Pairs the sides' runs, less those in which A faults: kernels often need more alignment than they declare."""
    pairs = zip(evidence.first.with_other_addresses, evidence.second.with_other_addresses, strict=True)
    return ((ours, theirs) for ours, theirs in pairs if not ours.fault)


def _choice_tests(evidence: Evidence) -> Iterator[tuple[str, Callable[[Cell], bool]]]:
    """Yields for each open choice the reason to give, and the test that a cell must pass."""
    first, second = sides = Sensitivity(evidence.first), Sensitivity(evidence.second)

    def differs_at_any_address(cell: Cell) -> bool:
        bits, pairs = first.runs.plain.bits(cell), _with_other_addresses(evidence)
        return all(ours.bits(cell) == bits and (theirs.fault or theirs.bits(cell) != bits) for ours, theirs in pairs)

    @cache
    def depends_on_schedule(output: Output) -> bool:
        return any(side.depends_on_schedule(output) for side in sides)

    def exceeds_errors(cell: Cell) -> bool:
        bound = first.error_bound(cell) + second.error_bound(cell)
        return bound == 0 or distance(cell, first.runs.plain, second.runs.plain) > ERROR_MARGIN * bound

    yield "A stores undefined bits there", partial(first.is_stable, others=first.runs.with_other_undefined_bits)
    yield f"that rests on {_UNFIXED}", differs_at_any_address
    is_convergent = partial(first.is_stable, others=first.runs.with_lanes_apart)
    yield "what A leaves there depends on which lanes happen to run together", is_convergent
    yield "what is left there depends on the order of the threads", lambda cell: not depends_on_schedule(cell.output)
    yield "it looks like rounding: `.approx`, tensor cores or float atomics can be that far off", exceeds_errors


def check_independent_of_undefined_bits(evidence: Evidence, cell: Cell | None) -> None:
    """Shows by symbolic execution that no value of A's undefined bits undoes the difference. Runs can miss one.

    With no cell, it shows only that those bits do not steer A.
    """
    runs = evidence.first
    if thread_count(runs.launch) > _MOST_SYMBOLIC_THREADS:
        return
    grid = Grid(runs.program, runs.kernel, runs.launch, Settings(deadline=runs.budget), UndefinedBits(runs.launch))
    try:
        grid.run()
    except UndecidedError as error:
        raise error.at(path=runs.program.path) from None
    if cell is None:
        return
    storage = grid.memory.storage(region_of(grid, cell.output))
    assert isinstance(storage, TermBytes)
    value = storage.get(cell.offset, cell.output.type.size)
    if isinstance(value, Term) and _may_hold(value.equals(evidence.values(cell)[1]), evidence):
        raise UndecidedError(f"the sides differ at {cell} in one run, but what A stores there rests on undefined bits")


def _may_hold(condition: Term, evidence: Evidence) -> bool:
    from ptxrw.proof.ladder import Prover
    from ptxrw.proof.outcomes import Proved

    return not isinstance(Prover((), evidence.problem.budget).find_example(condition, effort=3), Proved)


def _stored_by_both(evidence: Evidence, cells: list[Cell]) -> list[Cell]:
    """Keeps the cells that both sides store to in a run of some blocks. Another block could only race with that."""
    if evidence.second.plain.fault:
        return cells
    kept = [cell for cell in cells if all(evidence.writers(cell))]
    if not kept or any(log.has_atomics for log in evidence.logs):
        raise UndecidedError(f"the sides differ at {cells[0]} after some blocks, and the grid is too large to run all")
    return kept


def _independent_of_launch(evidence: Evidence, cells: list[Cell]) -> list[Cell]:
    """Keeps the cells that are likely to differ under any launch, where the user has given none."""
    has_faulted = evidence.second.plain.fault is not None
    whole = evidence.on(changed(evidence.candidate, _with_large_buffers)) if has_faulted else evidence
    if _writers_differ(whole):
        cells = [cell for cell in cells if all(evidence.writers(cell))]
        if not (cells or whole.second.plain.fault):
            raise UndecidedError(_NEEDS_A_LAUNCH, kind=Cause.NEEDS_INPUT)
    elif _cooperation(evidence.problem.first) == _cooperation(evidence.problem.second):
        return cells
    if any(map(_agrees, _with_other_block_shapes(whole))):
        raise UndecidedError(_NEEDS_A_LAUNCH, kind=Cause.NEEDS_INPUT)
    return cells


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


def _with_large_buffers(launch: Launch) -> Launch:
    def grown(name: str, buffer: Buffer) -> Buffer:
        return replace(buffer, count=max(buffer.count, _LARGE_BUFFER // buffer.type.size))

    return with_buffers(launch, grown)


def _common_cells(evidence: Evidence) -> Iterator[Cell]:
    for output in evidence.outputs:
        first, second = (log.written(output.name, output.type.size) for log in evidence.logs)
        yield from (Cell(output, index) for index in thinned(np.intersect1d(first, second), _MOST_COMPARED).tolist())


def _writers_differ(evidence: Evidence) -> bool:
    writers = map(evidence.writers, _common_cells(evidence))
    return any(first and second and first.thread != second.thread for first, second in writers)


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
