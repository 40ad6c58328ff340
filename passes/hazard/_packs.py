"""Follows 8- and 16-bit values to the arithmetic that packs them beside other fields.

On a GPU every register has 32 bits, and a narrow load or a mask clears the upper ones. So ptxas drops a later
zero-extension or mask as needless, and a pack by `or`, `xor`, `add` or `mad` relies on those *spare* bits being zero.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ptxrw.analysis.bit_sources import BitSources
from ptxrw.analysis.definedness import Taint
from ptxrw.analysis.values import Values
from ptxrw.ir.steps import Assign
from ptxrw.ir.symbols import Register
from ptxrw.ir.types import TypeKind
from ptxrw.isa.operands import Operand, Vector
from ptxrw.isa.program import PtxOperation
from ptxrw.records import record
from ptxrw.syntax.tree import Integer
from ptxrw.terms.operators import mask
from ptxrw.terms.term import Term, constant
from ptxrw.terms.walk import Substitution

_REGISTER_WIDTH = 32
_COPYING = frozenset({"mov", "cvt", "selp"})
_MOVING = frozenset({"and", "bfe", "shl", "mul", "mad"})
_MERGING_TABLES = frozenset({0xFC, 0xFA, 0xEE, 0xFE, 0x3C, 0x5A, 0x66, 0x96})  # of lop3: `or` and `xor`


@record
class Field:
    """A narrow value, somewhere on its way from the operation that cleared its spare bits."""

    origin: PtxOperation
    writer: PtxOperation
    register: Register
    bits: int  # as a mask
    spare: int
    usual_way: bool  # it has met only operations through which ptxas has been seen to trust the spare bits
    last_alone: tuple[PtxOperation, Register] | None = None  # the read at which it first met a neighbour


@record
class Pack:
    """`operation` puts other bits where the field's spare ones lie."""

    operation: PtxOperation
    field: Field
    at_risk: int

    def own_value(self, values: Values) -> Term:
        return values.before(*self.field.last_alone or (self.operation, self.field.register))

    def neighbours(self, values: Values) -> Term | None:
        return _result_with(values, self.operation, {self.field.register: 0})


class PackFinder:
    """Finds the packs of values that may be undefined."""

    def __init__(self, values: Values, taint: Taint) -> None:
        self._values = values
        self._taint = taint
        self._bits = BitSources()

    def packs(self) -> Iterator[Pack]:
        if any(_merges(operation) for operation in self._taint.operations):
            for operation in self._values.flow.operations_where(_may_narrow):
                if (field := self._field_from(operation)) is not None:
                    yield from self._packs_of(field)

    def _field_from(self, origin: PtxOperation) -> Field | None:
        width = origin.spelling.type.width
        if origin.opcode == "and":
            kept = origin.operands[2]
            if origin in self._taint.operations or not isinstance(kept, Integer) or kept.value <= 0:
                return None
            width = 8 * ((kept.value.bit_length() + 7) // 8)
        if width not in (8, 16):
            return None
        spare = mask(_REGISTER_WIDTH) ^ mask(width)
        return Field(origin, origin, origin.writes[0], mask(width), spare, usual_way=not origin.spelling.type.signed)

    def _packs_of(self, start: Field) -> Iterator[Pack]:
        pending, seen = [start], set()
        while pending:
            field = pending.pop()
            for user in self._values.definitions.users(field.writer, field.register):
                if user in seen or not _is_integer_formula(user) or (moved := self._moved(field, user)) is None:
                    continue
                seen.add(user)
                if _merges(user):
                    neighbours = _result_with(self._values, user, {field.register: 0})
                    others = -1 if neighbours is None else self._bits.possible_ones(neighbours)
                    if others & moved.bits:
                        continue  # a sum, not a pack
                    if others & moved.spare:
                        yield Pack(user, field, others & moved.spare)
                    moved = replace(moved, last_alone=field.last_alone or (user, field.register))
                if moved.spare:
                    pending.append(moved)

    def _moved(self, field: Field, user: PtxOperation) -> Field | None:
        """The field in the user's result, if it arrives there whole."""
        (result,) = user.writes
        moved = replace(field, writer=user, register=result, usual_way=field.usual_way and _is_usual(user))
        if user.opcode in _COPYING:
            return moved if all(field.bits <= mask(each.width) for each in user.spelling.types) else None
        if user not in self._taint.operations:
            return None
        addend = user.operands[3] if user.opcode == "mad" else None
        if _merges(user) and addend in (None, field.register):
            return moved
        if user.opcode not in _MOVING or "hi" in user.spelling or isinstance(addend, Integer):
            return None
        image = _result_with(self._values, user, {addend: 0, field.register: field.bits})
        bits = (image.value if image is not None else None) or 0
        shift = bits.bit_length() - field.bits.bit_length()
        if shift < 0 or bits != field.bits << shift:
            return None
        return replace(moved, bits=bits, spare=field.spare << shift & mask(result.type.width))


def _may_narrow(operation: PtxOperation) -> bool:
    is_narrow_load = operation.opcode in ("ld", "ldu") and operation.spelling.type.width < _REGISTER_WIDTH
    return (is_narrow_load or operation.opcode == "and") and len(operation.writes) == 1


def _merges(operation: PtxOperation) -> bool:
    if operation.opcode == "lop3":
        return any(isinstance(table, Integer) and table.value in _MERGING_TABLES for table in operation.operands[4:5])
    return operation.opcode in ("or", "xor", "add", "mad")


def _is_usual(operation: PtxOperation) -> bool:
    chooses = operation.opcode == "selp" or (operation.opcode == "mov" and operation.guard is not None)
    extends_sign = operation.opcode == "cvt" and operation.spelling.types[-1].signed
    return not (
        chooses or extends_sign or operation.opcode == "bfe" or operation.writes[0].type.width > _REGISTER_WIDTH
    )


def _is_integer_formula(operation: PtxOperation) -> bool:
    """With one result, from registers that are not in vectors: `mov.b32 d, {a, b}` trusts no spare bits."""
    types = operation.spelling.types
    if operation.form is None or len(operation.writes) != 1 or not types:
        return False
    if any(isinstance(operand, Vector) and len(operand.items) > 1 for operand in operation.operands):
        return False
    return operation.opcode in ("mov", "selp") or all(
        each.kind is not TypeKind.FLOAT and each.lanes == 1 for each in types
    )


def _result_with(values: Values, operation: PtxOperation, contents: dict[Operand | None, int]) -> Term | None:
    """What the operation would give if some of its registers held these constants."""

    def value_of(leaf: Term) -> Term:
        key = leaf.attribute
        if not isinstance(key, Register):
            return leaf
        return constant(contents[key], leaf.width) if key in contents else values.before(operation, key)

    match operation.steps():
        case (Assign(_, value),):
            return Substitution(value_of)(value)
    return None
