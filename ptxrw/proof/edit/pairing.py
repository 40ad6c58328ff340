"""Guesses which operations, events and registers of the two sides belong together.

A bad guess can only make the proof fail: it relies on no more than that paired events keep their shape and order.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import TypeAlias, TypeVar

from ptxrw.ir.program import Operation
from ptxrw.ir.symbols import CARRY, Register
from ptxrw.proof.edit.sides import EditEvent, RoutineVersion

Item = TypeVar("Item")
Key: TypeAlias = Callable[[Item], Hashable]


def _lined_up(old: Sequence[Item], new: Sequence[Item], keys: Sequence[Key[Item]]) -> Iterator[tuple[Item, Item]]:
    """Pairs in order: those equal in the first key, and between them those equal in the next."""
    if not (keys and old and new):
        return
    matcher = SequenceMatcher(None, list(map(keys[0], old)), list(map(keys[0], new)), autojunk=len(keys) > 1)
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        olds, news = old[old_start:old_end], new[new_start:new_end]
        yield from zip(olds, news, strict=True) if tag == "equal" else _lined_up(olds, news, keys[1:])


def _names(registers: Sequence[Register]) -> tuple[str, ...]:
    return tuple(register.name for register in registers)


class Pairing:
    """Each mapping leads from the new side to the old."""

    def __init__(self, old: RoutineVersion, new: RoutineVersion) -> None:
        texts = {operation: side.text_of(operation) for side in (old, new) for operation in side.operations}

        def destinations(operation: Operation) -> Hashable:
            return _names(operation.writes) or operation.opcode

        def unguarded(operation: Operation) -> Hashable:
            return operation.instruction.spelling, operation.instruction.operands

        keys = texts.__getitem__, unguarded, destinations
        self.operations = {after: before for before, after in _lined_up(old.operations, new.operations, keys)}
        self.unchanged = {after for after, before in self.operations.items() if texts[after] == texts[before]}
        self.events = {
            after: before for before, after in _lined_up(old.events, new.events, (self._anchored, _shape_of))
        }
        self.registers = self._paired_registers(old, new)

    def _anchored(self, event: EditEvent) -> Hashable:
        operation = event.operation or event.block.operations[-1]
        return event.shape, self.operations.get(operation, operation)

    def _paired_registers(self, old: RoutineVersion, new: RoutineVersion) -> dict[Register, Register]:
        """By the places where they stand under one name, since scopes may hold many of that name."""
        paired = {CARRY: CARRY}
        for after, before in self.operations.items():
            named = {register.name: register for register in (*before.reads, *before.writes)}
            for register in (*after.reads, *after.writes):
                if register.name in named:
                    paired.setdefault(register, named[register.name])
        taken = set(paired.values())
        named = {register.name: register for register in reversed(old.routine.registers) if register not in taken}
        for register in new.routine.registers:
            if register not in paired and register.name in named:
                paired[register] = named.pop(register.name)
        return {after: before for after, before in paired.items() if after.type.width == before.type.width}


def _shape_of(event: EditEvent) -> Hashable:
    return event.shape
