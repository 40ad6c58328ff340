"""Puts accesses whose order matters into words."""

from ptxrw.machine.hazards.sightings import Hazard, Sighting
from ptxrw.machine.symbolic.ledger import Conflict
from ptxrw.proof.equivalence.differences.races import racing
from ptxrw.proof.equivalence.problem import Side, Undecided


def as_race(side: Side, conflict: Conflict) -> Undecided:
    """For a conflict of plain accesses that happens whatever the input."""
    earlier = conflict.earlier
    message = f"data race in {conflict.space} memory. Here {_story(conflict)}, and nothing orders the two."
    related = ((earlier.operation, f"{earlier.thread} {earlier.verb} it here"),)
    hazard = Hazard.SHARED_RACE if conflict.space == "shared" else Hazard.GLOBAL_RACE
    return racing(side, [Sighting(hazard, conflict.later.operation, message, related)])


def as_doubt(side: Side, conflict: Conflict, *, is_certain: bool) -> Undecided:
    when = "" if is_certain else "for some data "
    reason = f"the result of {side.label} may depend on the order of its threads: {when}{_story(conflict)}"
    return Undecided(reason, side.place(conflict.later.operation.line))


def _story(conflict: Conflict) -> str:
    earlier, later = conflict.earlier, conflict.later
    return (
        f"{later.thread} {later.verb} {conflict.place}, "
        f"which {earlier.thread} {earlier.verb} at line {earlier.operation.line}"
    )
