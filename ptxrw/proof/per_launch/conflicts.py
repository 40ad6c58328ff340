"""Puts accesses whose order matters into words."""

from ptxrw.machine.symbolic.ledger import SymbolicConflict
from ptxrw.proof.counterexample.races import racing
from ptxrw.proof.problem import RaceFound, Side
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.undecided import Undecided


def as_race(side: Side, conflict: SymbolicConflict) -> RaceFound:
    """For a conflict of plain accesses that happens whatever the input."""
    earlier = conflict.earlier
    message = f"data race in {conflict.space} memory. Here {_story(conflict)}, and nothing orders the two."
    related = ((earlier.operation, f"{earlier.thread} {earlier.verb} it here"),)
    hazard = DefectKind.SHARED_RACE if conflict.space == "shared" else DefectKind.GLOBAL_RACE
    return racing(side, [Defect(hazard, conflict.later.operation, message, related)])


def as_doubt(side: Side, conflict: SymbolicConflict, *, is_certain: bool) -> Undecided:
    when = "" if is_certain else "for some data "
    reason = f"the result of {side.label} may depend on the order of its threads: {when}{_story(conflict)}"
    return side.undecided(reason, conflict.later.operation.line)


def _story(conflict: SymbolicConflict) -> str:
    earlier, later = conflict.earlier, conflict.later
    return (
        f"{later.thread} {later.verb} {conflict.place}, "
        f"which {earlier.thread} {earlier.verb} at line {earlier.operation.line}"
    )
