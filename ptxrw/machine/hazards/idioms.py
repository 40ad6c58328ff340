"""Unordered accesses that are meant: the ways in which threads signal each other through memory."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ptxrw.analysis.control_flow import ControlFlow, branch_targets
from ptxrw.isa.operands import Address, Register
from ptxrw.isa.program import Operation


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
        return any(branch_targets(each) and derived.intersection(each.reads) for each in body)

    def _peeks_before(self, update: Accessor) -> bool:
        """Whether it only saves or prepares that atomic, as the first read of a compare-and-swap loop does."""
        if self.flow is not update.flow or not self.flow.always_precedes(self.operation, update.operation):
            return False
        return _address(self.operation) == _address(update.operation) and "add" not in update.operation.spelling

    def tolerates(self, writer: Accessor) -> bool:
        if self.kind == "read" and writer.kind == "update" and self._peeks_before(writer):
            return True
        if "weak" in (self.order, writer.order):
            return False
        # `volatile` on both sides is how code that counts on a warp's lock step is written, unless a flag is polled.
        return not (self.order == writer.order == "volatile") or (self.kind == "read" and self._polls)


def _address(operation: Operation) -> Address | None:
    return next((operand for operand in operation.operands if isinstance(operand, Address)), None)


def may_overlap(first: Accessor, second: Accessor) -> bool:
    return first.tolerates(second) or second.tolerates(first)
