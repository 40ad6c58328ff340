"""Follows 8- and 16-bit loads to the arithmetic that packs them beside other fields.

On a GPU every register has 32 bits, and a narrow load clears the upper ones. So ptxas drops a later zero-extension
or mask as needless, and a pack by `or`, `xor`, `add` or `mad` relies on those *spare* bits being zero.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ptxrw.analysis.bit_sources import BitSources
from ptxrw.analysis.values import Values
from ptxrw.isa.operands import Register, Vector
from ptxrw.isa.program import Operation
from ptxrw.isa.state import steps_of
from ptxrw.isa.steps import Assign
from ptxrw.isa.types import Kind
from ptxrw.terms.operators import mask
from ptxrw.terms.term import Term, constant
from ptxrw.terms.walk import Substitution

_REGISTER_WIDTH = 32
_COPYING = frozenset({"mov", "cvt", "selp"})
_MERGING = frozenset({"or", "xor", "add", "mad"})


@dataclass(frozen=True, slots=True)
class Field:
    """A narrow load's value, somewhere on its way."""

    load: Operation
    writer: Operation
    register: Register
    bits: int  # as a mask
    spare: int
    last_alone: tuple[Operation, Register] | None = None  # the read at which it first met a neighbour


@dataclass(frozen=True, slots=True)
class Pack:
    """`operation` puts other bits where the field's spare ones lie."""

    operation: Operation
    field: Field
    at_risk: int

    def own_value(self, values: Values) -> Term:
        return values.before(*self.field.last_alone or (self.operation, self.field.register))

    def neighbours(self, values: Values) -> Term | None:
        return _result_with(values, self.operation, self.field.register, 0)


def narrow_loads(values: Values) -> Iterator[Field]:
    for operation in values.flow.operations:
        if operation.opcode in ("ld", "ldu") and operation.form and operation.spelling.vector_length == 1:
            width = operation.spelling.type.width
            if width < _REGISTER_WIDTH:
                spare = mask(_REGISTER_WIDTH) ^ mask(width)
                yield from (Field(operation, operation, register, mask(width), spare) for register in operation.writes)


class PackFinder:
    def __init__(self, values: Values, within: set[Operation]) -> None:
        """Past its first copies, a field is followed only through the operations `within`."""
        self._values = values
        self._within = within
        self._bits = BitSources()

    def packs_of(self, start: Field) -> Iterator[Pack]:
        pending, seen = [start], set()
        while pending:
            field = pending.pop()
            for user in self._values.definitions.users(field.writer, field.register):
                if user in seen or not _is_integer_formula(user):
                    continue
                seen.add(user)
                if (moved := self._moved(field, user)) is None:
                    continue
                if user.opcode in _MERGING:
                    others = self._others(field, user)
                    if others & moved.bits:
                        continue  # a sum, not a pack
                    if others & moved.spare:
                        yield Pack(user, field, others & moved.spare)
                    moved = replace(moved, last_alone=field.last_alone or (user, field.register))
                if moved.spare:
                    pending.append(moved)

    def _others(self, field: Field, merge: Operation) -> int:
        others = _result_with(self._values, merge, field.register, 0)
        return -1 if others is None else self._bits.possible_ones(others)

    def _moved(self, field: Field, user: Operation) -> Field | None:
        """The field in the user's result, if it arrives there whole."""
        (result,) = user.writes
        moved = replace(field, writer=user, register=result)
        if user.opcode in _COPYING:
            return moved if field.bits <= mask(result.type.width) else None
        if user not in self._within:
            return None
        if user.opcode in _MERGING and (user.opcode != "mad" or user.operands[3] is field.register):
            return moved
        if user.opcode not in ("and", "bfe", "shl", "mul", "mad") or "hi" in user.spelling:
            return None
        image = _result_with(self._values, user, field.register, field.bits, without_addend=True)
        if image is None or not image.value:
            return None
        shift = image.value.bit_length() - field.bits.bit_length()
        if shift < 0 or image.value != field.bits << shift:
            return None
        return replace(moved, bits=image.value, spare=field.spare << shift & mask(result.type.width))


def _is_integer_formula(operation: Operation) -> bool:
    """With one result, from registers that are not in vectors: `mov.b32 d, {a, b}` trusts no spare bits."""
    if operation.form is None or len(operation.writes) != 1 or not operation.spelling.types:
        return False
    if any(isinstance(operand, Vector) and len(operand.items) > 1 for operand in operation.operands):
        return False
    types = operation.spelling.types
    return operation.opcode in ("mov", "selp") or all(each.kind is not Kind.FLOAT and each.lanes == 1 for each in types)


def _result_with(
    values: Values, operation: Operation, register: Register, content: int, *, without_addend: bool = False
) -> Term | None:
    """What the operation would give if the register held `content`."""
    addend = operation.operands[3] if without_addend and operation.opcode == "mad" else None

    def value_of(leaf: Term) -> Term:
        if leaf.attribute is register or (addend is not None and leaf.attribute is addend):
            return constant(content if leaf.attribute is register else 0, leaf.width)
        return values.before(operation, leaf.attribute) if isinstance(leaf.attribute, Register) else leaf

    match steps_of(operation):
        case (Assign(_, value),):
            return Substitution(value_of)(value)
    return None
