"""What a run over terms leaves open: the inputs on which it does not stand."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from ptxrw.ir.program import Operation
from ptxrw.machine.threads import ThreadId
from ptxrw.records import record
from ptxrw.terms.term import FALSE, Term


@record
class ConflictingAccess:
    operation: Operation
    thread: ThreadId
    verb: str
    is_plain: bool  # neither atomic nor volatile, so that nothing excuses a race


@record
class SymbolicConflict:
    """Two accesses to one place that nothing orders, and whose order may matter."""

    earlier: ConflictingAccess
    later: ConflictingAccess
    space: str
    place: str
    values_differ: Term


@dataclass
class SideConditions:
    """Faults, strays and conflicts are keyed by the conditions under which they happen."""

    faults: dict[Term, Operation] = field(default_factory=dict)
    strays: dict[Term, Operation] = field(default_factory=dict)  # accesses that leave a variable, perhaps for another
    conflicts: dict[Term, SymbolicConflict] = field(default_factory=dict)
    on_fault: Callable[[Term, Operation], None] = lambda condition, operation: None

    def fault(self, condition: Term, operation: Operation) -> None:
        if condition is not FALSE and condition not in self.faults:
            self.faults[condition] = operation
            self.on_fault(condition, operation)


class RaceError(Exception):
    """Ends a run at a conflict that no input avoids."""

    def __init__(self, conflict: SymbolicConflict) -> None:
        super().__init__(conflict)
        self.conflict = conflict
