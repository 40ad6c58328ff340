"""Unordered accesses that are meant: the ways in which threads signal each other through memory."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definitions import Definitions
from ptxrw.ir.program import Operation
from ptxrw.ir.symbols import Register


@dataclass(frozen=True)
class Accessor:
    """An operation as one side of a conflict."""

    operation: Operation
    flow: ControlFlow
    kind: str  # read, write or update
    order: str

    @property
    def verb(self) -> str:
        return f"{self.kind}s"

    @cached_property
    def _polls(self) -> bool:
        """Whether what it reads decides a branch of the loop that it is in."""
        loops = self.flow.loops_around(self.flow.block_of(self.operation))
        body = [operation for block in (loops[-1].blocks if loops else ()) for operation in block.operations]
        derived: set[Register] = set(self.operation.writes)
        while more := {
            written for each in body if derived.intersection(each.reads) for written in each.writes
        }.difference(derived):
            derived |= more
        return any(each.targets and derived.intersection(each.reads) for each in body)

    @cached_property
    def guarded_outlets(self) -> frozenset[Operation]:
        """The stores through which alone what it loads can show, if they all have guards. Otherwise none."""
        if self.operation.opcode != "ld":
            return frozenset()
        outlets = {each for each in Definitions(self.flow).downstream([self.operation]) if each.effects}
        are_guarded = all(each.opcode in ("st", "red") and each.guard is not None for each in outlets)
        return frozenset(outlets if are_guarded and self.flow.routine.is_kernel else ())

    def _peeks_before(self, update: Accessor) -> bool:
        """Whether it only saves or prepares that atomic, as the first read of a compare-and-swap loop does."""
        if update.operation.spelling.choice("add|inc|dec"):
            return False
        if self.flow is update.flow:
            return self.flow.always_precedes(self.operation, update.operation)
        calls = (each for each in self.flow.operations if each.opcode == "call")
        return any(self.flow.always_precedes(self.operation, call) for call in calls)

    def tolerates(self, writer: Accessor) -> bool:
        if self.kind == "read" and writer.kind == "update" and self._peeks_before(writer):
            return True
        if "weak" in (self.order, writer.order):
            return False
        # `volatile` on both sides is how code that counts on a warp's lock step is written, unless a flag is polled.
        return not (self.order == writer.order == "volatile") or (self.kind == "read" and self._polls)


def may_overlap(first: Accessor, second: Accessor) -> bool:
    return first.tolerates(second) or second.tolerates(first)
