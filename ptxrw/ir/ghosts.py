"""Rewrites what the operations of a routine assign, with ghost registers for what the new terms must remember."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ptxrw.ir.program import Operation, Routine
from ptxrw.ir.steps import Assign, Atomic, Step
from ptxrw.ir.symbols import Register
from ptxrw.terms.term import Term
from ptxrw.terms.walk import inputs


class RoutineRewrite:
    """Collects changes to the operations of a routine. Their accesses, guards and positions stay as they are."""

    def __init__(self, routine: Routine) -> None:
        self._routine = routine
        self._ghosts: dict[tuple[Register, str], Register] = {}
        self._changes: dict[Operation, list[Callable[[Term], Term]]] = defaultdict(list)
        self._updates: dict[Operation, Callable[[Term], Term]] = {}
        self._added: dict[Operation, dict[Register, Term]] = defaultdict(dict)

    def ghost(self, register: Register, role: str) -> Register:
        """Returns the ghost that has this role for a register, and is as wide."""
        index = len(self._routine.registers) + len(self._ghosts)
        return self._ghosts.setdefault((register, role), Register(index, f"{register.name}:{role}", register.type))

    def change(self, operation: Operation, change: Callable[[Term], Term]) -> None:
        """Changes each value that the operation assigns, after any changes that were asked for earlier."""
        self._changes[operation].append(change)

    def change_update(self, operation: Operation, change: Callable[[Term], Term]) -> None:
        """Changes each value that the operation's atomics leave in memory."""
        self._updates[operation] = change

    def assign(self, operation: Operation, ghost: Register, value: Term) -> None:
        self._added[operation][ghost] = value

    def routine(self) -> Routine:
        if not (self._changes or self._updates or self._added):
            return self._routine
        operations = tuple(map(self._rewritten, self._routine.operations))
        return replace(
            self._routine, operations=operations, registers=(*self._routine.registers, *self._ghosts.values())
        )

    def steps(self, operation: Operation) -> tuple[Step, ...] | None:
        if (steps := operation.steps()) is None:
            return None
        for change in self._changes.get(operation, ()):
            steps = tuple(
                Assign(each.register, change(each.value)) if isinstance(each, Assign) else each for each in steps
            )
        if update := self._updates.get(operation):
            steps = tuple(replace(each, new=update(each.new)) if isinstance(each, Atomic) else each for each in steps)
        return *steps, *(Assign(*pair) for pair in self._added.get(operation, {}).items())

    def _rewritten(self, operation: Operation) -> Operation:
        if all(operation not in each for each in (self._changes, self._updates, self._added)):
            return operation
        steps = self.steps(operation) if self._ghosts else None
        keys = (leaf.attribute for leaf in inputs(step.value for step in steps or () if isinstance(step, Assign)))
        read = tuple(key for key in keys if isinstance(key, Register) and key not in operation.reads)
        return operation.with_steps(partial(self.steps, operation), read, tuple(self._added.get(operation, ())))
