"""Freedoms that an instruction gives ptxas, and that its meaning does not show. An edit may grant no new one."""

from ptxrw.ir.effects import FUSIBLE
from ptxrw.ir.program import Operation
from ptxrw.proof.edit.pairing import Pairing
from ptxrw.proof.edit.sides import RoutineVersion


def _licence(operation: Operation | None) -> str | None:
    if operation is None:
        return None
    if operation.traits & FUSIBLE:
        return "has no rounding modifier, so ptxas may fuse it with a neighbour"
    if operation.opcode == "cvta":
        return f"lets ptxas take the state space of an address for granted (`{operation.spelling}`)"
    return None


def new_licence(old: RoutineVersion, new: RoutineVersion, pairing: Pairing) -> str | None:
    """Says which instruction grants one, if any does."""
    old_texts = {old.text_of(operation) for operation in old.operations if _licence(operation)}
    for operation in new.operations:
        licence = _licence(operation)
        is_new = licence is not None and new.text_of(operation) not in old_texts
        if is_new and licence != _licence(pairing.operations.get(operation)):
            return f"line {operation.line} of the new code {licence}"
    return None
