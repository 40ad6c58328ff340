"""Checks that a difference lies in the kernels themselves, and else raises `UndecidedError`.

A run can differ for three other reasons: a choice that the ISA leaves open, blocks that have not run, and a guessed
launch that suits only one of two kernels which divide their work differently (`work_sharing`).
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from ptxrw.budget import SECOND
from ptxrw.inputs.sampling import thread_count
from ptxrw.ir.steps import MemoryLoad, MemoryStep
from ptxrw.launch.elements import FloatType
from ptxrw.machine.faults import Fault, FaultError, FaultKind
from ptxrw.machine.grid import Grid
from ptxrw.machine.nondeterminism import Nondeterminism
from ptxrw.machine.perturbation import ErrorDirection
from ptxrw.machine.settings import Choices, Settings
from ptxrw.machine.symbolic.domain import UndefinedBits
from ptxrw.machine.symbolic.values import TermBytes
from ptxrw.proof.counterexample.candidates import SideRuns, changed
from ptxrw.proof.counterexample.evidence import Evidence
from ptxrw.proof.counterexample.float_choices import FloatChoices, computes_a_nan
from ptxrw.proof.counterexample.thread_order import OrderTaint
from ptxrw.proof.counterexample.trials import MOST_THREADS
from ptxrw.proof.counterexample.work_sharing import independent_of_launch, shares_work_differently
from ptxrw.proof.machine_code.nearest import nearest_runs
from ptxrw.proof.outcomes import Outcome, Proved, Refuted
from ptxrw.proof.problem import NEEDS_TWO_LAUNCHES, Candidate
from ptxrw.sanitizer.execution import Cell, Execution, Output, may_see_order, needs_convergence, region_of
from ptxrw.sanitizer.sensitivity import ERROR_MARGIN, Sensitivity, distance
from ptxrw.terms.term import Term
from ptxrw.undecided import OutOfBudgetError, UndecidedError

_UNFIXED = "the address of a variable or the bits of an opaque value, which are not fixed"
_WORK_OF_WHOLE_GRID = 20 * SECOND  # to see whether other blocks undo a difference
_MOST_SYMBOLIC_THREADS = 1 << 12  # beyond this or that work, the runs with other undefined bits must suffice
_WORK_OF_SYMBOLIC_RUN = 3 * SECOND


def valid_cells(evidence: Evidence) -> list[Cell]:
    """Returns the differing cells that the launch is not to blame for, or none if the sides end differently."""
    problem, launch = evidence.problem, evidence.candidate.first
    if evidence.loses_abort:
        _check_abort_is_lost(evidence)
        return []
    cells = [] if evidence.second.plain.fault else [cell for cell in evidence.cells if any(evidence.writers(cell))]
    if not (cells or evidence.second.plain.fault):
        raise UndecidedError(f"the modules give {evidence.cells[0]} different initial values")
    if not problem.is_launched:
        cells = independent_of_launch(evidence, cells)
    whole = _with_all_blocks(evidence)
    if whole.first == launch:
        return cells
    if thread_count(whole.first) > MOST_THREADS:
        return _stored_by_both(evidence, cells)
    try:
        full = replace(evidence, problem=replace(problem, budget=problem.budget.part(_WORK_OF_WHOLE_GRID))).on(whole)
    except OutOfBudgetError:
        problem.budget.check()
        return _stored_by_both(evidence, cells)
    kept = [cell for cell in cells if full.values(cell) == evidence.values(cell)]
    if full.first.plain.fault and not problem.is_launched:  # the buffers were made for those blocks alone
        return _stored_by_both(evidence, cells)
    if full.first.plain.fault or not (kept or (full.second.plain.fault and not cells)):
        raise UndecidedError("the sides differ after some blocks, but not in that way once the whole grid has run")
    return kept


def _with_all_blocks(evidence: Evidence) -> Candidate:
    given = evidence.problem.first.launch
    wanted = given.only_blocks if given else None
    if evidence.candidate.first.only_blocks == wanted:
        return evidence.candidate
    return changed(evidence.candidate, lambda each: replace(each, only_blocks=wanted))


def _check_abort_is_lost(evidence: Evidence) -> None:
    """Checks that no other thread of B is left to abort in place of the one that does in A."""
    problem, whole = evidence.problem, _with_all_blocks(evidence).second
    if not problem.second.may_abort:
        return
    if not problem.is_launched and shares_work_differently(problem):
        raise NEEDS_TWO_LAUNCHES.as_error()
    if whole != evidence.candidate.second and (
        thread_count(whole) > MOST_THREADS or evidence.second.under(whole).plain.fault
    ):
        raise UndecidedError("only A aborts in some blocks, but B may do so in others")


def independent_of_choices(evidence: Evidence, cells: list[Cell]) -> list[Cell]:
    """Keeps the cells that differ whatever the open choices are. The error for none gives the last cell's reason."""
    if evidence.loses_abort:
        _check_abort_is_certain(evidence)
        return []
    _check_well_defined(evidence.first)
    if evidence.second.plain.fault:
        _check_fault_is_certain(evidence)
        return []
    for reason, is_kept in _choice_tests(evidence):
        if not (kept := list(filter(is_kept, cells))):
            raise UndecidedError(f"the sides differ at {cells[0]} in one run, but {reason}")
        cells = kept
    return cells


def check_repeatable(evidence: Evidence, cell: Cell) -> None:
    """Checks a difference that intervals have shown, which leaves the choices about floats and undefined bits out.

    Without a race, the schedule can show only through a strong access or a question about the warp.
    """
    sides = evidence.first, evidence.second
    is_open = any(
        runs.has(Nondeterminism.CLOCK, Nondeterminism.PLACEMENT)
        or any(may_see_order(each) or needs_convergence(each) for each in runs.reached)
        for runs in sides
    )
    if is_open or not isinstance(cell.output.type, FloatType):  # an integer may be an address
        independent_of_choices(evidence, [cell])
    others = (*evidence.first.with_other_leaders, *evidence.first.with_other_division)
    if not Sensitivity(evidence.first).is_stable(cell, others=[each for each in others if not each.fault]):
        raise UndecidedError(f"the sides differ at {cell} in one run, but that rests on a choice of the machine")


def _check_well_defined(first: SideRuns) -> None:
    """Checks that A has defined and repeatable behaviour on this input."""
    path = first.program.path
    if first.defects:
        raise UndecidedError("A is not well defined on this input", first.defects[0].operation.line, path=path)
    for execution in (*first.with_other_undefined_bits, *first.with_other_schedules, *first.with_lanes_apart):
        if execution.fault:
            raise UndecidedError("A can fault on the input that tells the sides apart", execution.fault.line, path=path)
    for source in (Nondeterminism.CLOCK, Nondeterminism.PLACEMENT):
        if operation := first.plain.nondeterminism.get(source):
            reason = f"the sides differ in one run, but A is not repeatable: {source}"
            raise UndecidedError(reason, operation.line, path=path)


def _check_abort_is_certain(evidence: Evidence) -> None:
    """Rejects an abort of A that some choice avoids. B has to get through on one schedule only."""
    first, second = evidence.first, evidence.second
    others = (
        *first.with_other_undefined_bits,
        *first.with_other_schedules,
        *first.with_lanes_in_turn,
        *first.with_late_phases,
        *first.with_lanes_apart,
        *first.with_other_leaders,
        *first.with_other_division,
        *first.with_other_addresses,
        *first.with_errors,
        *first.with_other_nans,
        *first.with_fusion,
    )
    is_certain = all(each.fault and each.fault.is_abort for each in others)
    is_repeatable = not first.has(Nondeterminism.CLOCK, Nondeterminism.PLACEMENT)
    if not (is_certain and is_repeatable) or any(each.fault for each in second.with_errors):
        raise UndecidedError("only A aborts in one run, but that rests on something that the ISA leaves open")


def _check_fault_is_certain(evidence: Evidence) -> None:
    """Rejects a fault of B that needs the executor's own approximations or addresses. Any one schedule is enough."""
    first, second = evidence.first, evidence.second
    if evidence.problem.is_translation and (fault := second.plain.fault) and not _faults_on_hardware(fault):
        reason = f"B ends in a fault ({fault.kind}) on the CPU, but machine code may count on more than is modelled"
        raise UndecidedError(reason, fault.line, path=second.program.path)
    if any(each.fault for each in first.with_errors) or not all(each.fault for each in second.with_errors):
        raise UndecidedError("B faults in one run, but that rests on the last bits of an inexact result")
    if any(each.fault for each in (*first.with_other_leaders, *first.with_other_division)):
        raise UndecidedError("B faults in one run, but so may A with another leader or another signed division")
    if not FloatChoices(evidence).keep_the_fault:
        raise UndecidedError("B faults in one run, but that rests on the bits of a NaN or on what ptxas fuses")
    if not all(theirs.fault for _, theirs in _with_other_addresses(evidence)):
        raise UndecidedError(f"B faults in one run, but that rests on {_UNFIXED}")


def _faults_on_hardware(fault: Fault) -> bool:
    """ptxas widens and hoists loads within the memory that a block is given, and knows how a warp is scheduled."""
    accesses = [step for step in fault.operation.steps() or () if isinstance(step, MemoryStep)]
    is_wild = any(step.access.space in ("global", "generic") or not isinstance(step, MemoryLoad) for step in accesses)
    return fault.is_abort or fault.kind is FaultKind.MISALIGNED or (fault.kind is FaultKind.OUT_OF_BOUNDS and is_wild)


def _with_other_addresses(evidence: Evidence) -> Iterator[tuple[Execution, Execution]]:
    """Pairs the sides' runs, less those in which A faults: kernels often need more alignment than they declare."""
    pairs = zip(evidence.first.with_other_addresses, evidence.second.with_other_addresses, strict=True)
    return ((ours, theirs) for ours, theirs in pairs if not ours.fault)


def _choice_tests(evidence: Evidence) -> Iterator[tuple[str, Callable[[Cell], bool]]]:
    """Yields for each open choice the reason to give, and the test that a cell must pass."""
    first, second = Sensitivity(evidence.first), Sensitivity(evidence.second)
    taints = OrderTaint(evidence.first), OrderTaint(evidence.second)

    def differs_at_any_address(cell: Cell) -> bool:
        bits, pairs = first.runs.plain.bits(cell), _with_other_addresses(evidence)
        return all(ours.bits(cell) == bits and (theirs.fault or theirs.bits(cell) != bits) for ours, theirs in pairs)

    @cache
    def moves_in_first(output: Output) -> bool:
        further = (each for each in (*first.runs.with_lanes_in_turn, *first.runs.with_late_phases) if not each.fault)
        return first.depends_on_schedule(output, further)

    @cache
    def moves_in_second(output: Output) -> bool:
        # The sanitizer has found no race in B, and its other schedules would cost more than all else here.
        return second.communicates and second.depends_on_schedule(output)

    def survives_schedules(cell: Cell) -> bool:
        sides = zip((moves_in_first, moves_in_second), taints, strict=True)
        return all(not moves(cell.output) or taint.survives_any_order(cell) for moves, taint in sides)

    def differs_on_any_machine(cell: Cell) -> bool:
        if evidence.problem.is_translation:  # B has made its choice
            return all(each.bits(cell) != second.runs.plain.bits(cell) for each in first.runs.with_other_division)
        return first.is_stable(cell, first.runs.with_other_division)

    @cache
    def errors_of_second() -> list[Execution]:
        # Machine code corrects an estimate that is an ulp off to an exact quotient, and A's errors cover the rest.
        if evidence.problem.is_translation and second.runs.is_inexact:
            return [second.runs.run(choices=replace(second.runs.choices, error=ErrorDirection.LAST_BIT))]
        return second.runs.with_errors

    def exceeds_errors(cell: Cell) -> bool:
        bound = first.error_bound(cell) + second.spread(cell, errors_of_second())
        return bound == 0 or distance(cell, first.runs.plain, second.runs.plain) > ERROR_MARGIN * bound

    if first.runs.program.is_machine_code != second.runs.program.is_machine_code:
        ptx = second.runs.plain if first.runs.program.is_machine_code else first.runs.plain
        yield "that is in a tensor map, which machine code encodes its own way", lambda cell: not ptx.lies_in_map(cell)
    yield "A stores undefined bits there", partial(first.is_stable, others=first.runs.with_other_undefined_bits)
    yield f"that rests on {_UNFIXED}", differs_at_any_address
    is_convergent = partial(first.is_stable, others=first.runs.with_lanes_apart)
    yield "what A leaves there depends on which lanes happen to run together", is_convergent
    yield "what is left there depends on the order of the threads", survives_schedules
    yield "what A leaves there may depend on which thread wins an exchange", taints[0].survives_any_winner
    leaders = [each for each in first.runs.with_other_leaders if not each.fault]
    yield "what A leaves there depends on the lane that `elect` picks", partial(first.is_stable, others=leaders)
    yield (
        "that rests on a negative remainder or a quotient that overflows, which are up to the machine",
        differs_on_any_machine,
    )
    yield "it looks like rounding: `.approx`, tensor cores or float atomics can be that far off", exceeds_errors
    floats = FloatChoices(evidence)
    yield "that rests on the bits of a NaN, which arithmetic leaves open", floats.differs_with_any_nan
    yield f"it looks like rounding: {Nondeterminism.FUSIBLE}", floats.exceeds_fusion
    if evidence.problem.is_translation and first.runs.plain.nondeterminism:
        ours, theirs = nearest_runs(evidence.problem, first.runs, second.runs)
        yield (
            "A leaves the same once it fuses and approximates as B does",
            lambda cell: ours.bits(cell) != theirs.bits(cell),
        )


def check_independent_of_undefined_bits(evidence: Evidence, cell: Cell | None) -> None:
    """Shows by symbolic execution that no value of A's undefined bits undoes the difference. Runs can miss one.

    With no cell, it shows only that those bits do not steer A.
    """
    outcome = _search_for_agreement(evidence, cell, Choices())
    if outcome is not None and not isinstance(outcome, Proved):
        raise UndecidedError(f"the sides differ at {cell} in one run, but what A stores there rests on undefined bits")


def check_independent_of_nans(evidence: Evidence, cell: Cell | None) -> None:
    """Searches for payloads of A's NaNs that undo the difference. Runs try only a few."""
    if cell is None or not computes_a_nan(evidence.problem.first, evidence.first):
        return
    outcome = None
    with suppress(UndecidedError):  # a NaN steers A, as it does in any branch on a comparison
        outcome = _search_for_agreement(evidence, cell, Choices(undefined_nans=True))
    evidence.problem.budget.check()
    if isinstance(outcome, Refuted) and not outcome.approximate:
        raise UndecidedError(f"the sides differ at {cell} in one run, but that rests on the bits of a NaN")


def _search_for_agreement(evidence: Evidence, cell: Cell | None, choices: Choices) -> Outcome | None:
    """Asks for undefined bits with which A leaves what B does. Returns None if no such bits are seen in the cell."""
    runs = evidence.first
    if thread_count(runs.launch) > _MOST_SYMBOLIC_THREADS:
        return None
    settings = Settings(deadline=runs.budget.part(_WORK_OF_SYMBOLIC_RUN)).choosing(choices)
    grid = Grid(runs.program, runs.kernel, runs.launch, settings, UndefinedBits(runs.launch))
    try:
        grid.run()
    except FaultError:  # A aborts, as in the other runs
        return None
    except OutOfBudgetError:
        runs.budget.check()
        return None
    except UndecidedError as error:
        raise error.at(path=runs.program.path) from None
    if cell is None:
        return None
    storage = grid.memory.storage(region_of(grid, cell.output))
    assert isinstance(storage, TermBytes)
    if not isinstance(value := storage.get(cell.offset, cell.output.type.size), Term):
        return None
    from ptxrw.proof.ladder import Prover

    budget = runs.budget.part(_WORK_OF_SYMBOLIC_RUN) if choices.undefined_nans else evidence.problem.budget
    return Prover((), budget).find_example(value.equals(evidence.values(cell)[1]), effort=3)


def _stored_by_both(evidence: Evidence, cells: list[Cell]) -> list[Cell]:
    """Keeps the cells that both sides store to in a run of some blocks. Another block could only race with that."""
    if evidence.second.plain.fault:
        return cells
    kept = [cell for cell in cells if all(evidence.writers(cell))]
    if not kept or any(log.has_atomics for log in evidence.logs):
        raise UndecidedError(f"the sides differ at {cells[0]} after some blocks, and the grid is too large to run all")
    return kept
