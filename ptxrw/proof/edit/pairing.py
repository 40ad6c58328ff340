"""Guesses which operations, events and registers of the two versions correspond.

A bad guess can only make the proof fail: soundness needs only that paired events keep their shape and order.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from operator import attrgetter
from typing import TypeAlias, TypeVar

from ptxrw.ir.program import Operation
from ptxrw.ir.structure import outline
from ptxrw.ir.symbols import CARRY, Register
from ptxrw.proof.edit.versions import EditEvent, RoutineVersion

Item = TypeVar("Item")
Key: TypeAlias = Callable[[Item], Hashable]


def _aligned(old: Sequence[Item], new: Sequence[Item], keys: Sequence[Key[Item]]) -> Iterator[tuple[Item, Item]]:
    """Pairs, in order, the items that agree in the first key, and in the gaps those that agree in the next."""
    if not (keys and old and new):
        return
    matcher = SequenceMatcher(None, list(map(keys[0], old)), list(map(keys[0], new)), autojunk=len(keys) > 1)
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        olds, pending = old[old_start:old_end], new[new_start:new_end]
        yield from zip(olds, pending, strict=True) if tag == "equal" else _aligned(olds, pending, keys[1:])


def _unguarded(operation: Operation) -> Hashable:
    return operation.kind, outline(operation.operands, attrgetter("name"))


def _destinations(operation: Operation) -> Hashable:
    return tuple(register.name for register in operation.writes) or operation.untyped_kind


class Pairing:
    """Maps the operations, events and registers of the new version to those of the old."""

    def __init__(self, old: RoutineVersion, new: RoutineVersion) -> None:
        keys: list[Key[Operation]] = [attrgetter("text"), _unguarded, _destinations]
        self.operations = {after: before for before, after in _aligned(old.operations, new.operations, keys)}
        self.unchanged = {after for after, before in self.operations.items() if after.text == before.text}
        self.events = {
            after: before
            for before, after in _aligned(old.events, new.events, (self._shape_and_operation, attrgetter("shape")))
        }
        self.registers = self._paired_registers(old, new)

    def _shape_and_operation(self, event: EditEvent) -> Hashable:
        operation = event.operation or event.block.operations[-1]
        return event.shape, self.operations.get(operation, operation)

    def _paired_registers(self, old: RoutineVersion, new: RoutineVersion) -> dict[Register, Register]:
        """Pairs registers of one name, first within paired operations, since several scopes may declare that name."""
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
