"""Shows that no choice of A's undefined bits mends a difference. Runs with junk can miss the one that does."""

from ptxrw.inputs.sampling import thread_count
from ptxrw.machine.grid import Grid
from ptxrw.machine.settings import Settings
from ptxrw.machine.symbolic.domain import UndefinedBits
from ptxrw.machine.symbolic.values import TermBytes
from ptxrw.proof.counterexample.evidence import Evidence
from ptxrw.sanitizer.execution import Cell, region_of
from ptxrw.terms.term import Term
from ptxrw.undecided import UndecidedError

_MOST_THREADS = 1 << 12  # beyond which the runs with junk must do


def check_no_choice_mends(evidence: Evidence, cell: Cell | None) -> None:
    """Raises `UndecidedError` if one may. With no cell, only that they do not steer A is checked."""
    runner = evidence.first.runner
    if thread_count(runner.launch) > _MOST_THREADS:
        return
    side = runner.side
    grid = Grid(
        side.program, side.kernel, runner.launch, Settings(deadline=runner.budget), UndefinedBits(runner.launch)
    )
    try:
        grid.run()
    except UndecidedError as error:
        raise error.at(path=side.program.path) from None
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
