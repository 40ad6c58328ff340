"""What a kernel's code shows of its parameters: which parts are read, which are pointers, and to what."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ptxrw.ir.program import Operation, Routine, parameters_of
from ptxrw.ir.symbols import Register, Variable
from ptxrw.ir.types import Type, TypeKind, lane_type
from ptxrw.isa.operands import Address, Operand, atoms
from ptxrw.records import record

_POINTER_WIDTH = 64
_REPACKING = frozenset({"mov", "selp", "prmt"})
_LONGEST_TRAIL = 32  # registers that are followed to learn the type of what is loaded or stored


@record
class ParameterField:
    """What one load reads of a parameter."""

    parameter: Variable
    offset: int
    size: int


class ParameterUses:
    def __init__(self, kernel: Routine) -> None:
        self._kernel = kernel
        self._users: dict[Register, list[Operation]] = defaultdict(list)
        self._writers: dict[Register, list[Operation]] = defaultdict(list)
        for operation in kernel.operations:
            for register in operation.reads:
                self._users[register].append(operation)
            for register in operation.writes:
                self._writers[register].append(operation)
        self.reads: dict[Operation, list[ParameterField]] = defaultdict(list)
        self.types: dict[ParameterField, Type] = {}
        self._holders: dict[ParameterField, set[Register]] = defaultdict(set)
        self._find_reads()
        self.pointees = self._find_pointers()

    def _find_reads(self) -> None:
        parameters = parameters_of(self._kernel)
        for operation in self._kernel.operations:
            match operation.operands if operation.opcode == "ld" and operation.spelling.types else ():
                case (destination, Address(base, offset), *_) if (
                    whole := self._named_by(base)
                ) and whole in parameters:
                    self._add_read(operation, destination, ParameterField(whole, offset, operation.spelling.type.size))

    def _add_read(self, load: Operation, destination: Operand, first: ParameterField) -> None:
        for index, register in enumerate(atoms(destination)):
            part = replace(first, offset=first.offset + index * first.size)
            self.reads[load].append(part)
            self.types[part] = load.spelling.type
            if isinstance(register, Register):
                self._holders[part].add(register)
                self.types[part] = self._float_type(register) or load.spelling.type

    def _named_by(self, base: object) -> Variable | None:
        """The variable itself, or the one whose address a register was given."""
        if isinstance(base, Register) and len(writers := self._writers[base]) == 1 and writers[0].opcode == "mov":
            base = writers[0].operands[-1]
        return base if isinstance(base, Variable) else None

    def _find_pointers(self) -> dict[ParameterField, Counter[Type]]:
        """Each with the types of the accesses through it. A number that is added to a pointer is none."""
        reaches = {part: self._derived(held) for part, held in self._holders.items() if 8 * part.size == _POINTER_WIDTH}
        marked = {part for part in reaches if self._is_marked(part)}
        pointees = {}
        for part, derived in reaches.items():
            accesses = list(self._accesses(derived))
            is_offset = any(derived & reaches[other] for other in marked) or self._is_counted_with(self._holders[part])
            is_passed_on = self.types[part].kind is not TypeKind.FLOAT and self._escapes(derived)
            if part in marked or (not is_offset and (accesses or is_passed_on)):
                pointees[part] = Counter(self._element_type(access) for access in accesses if access.spelling.types)
        return pointees

    def _derived(self, registers: set[Register]) -> set[Register]:
        derived, pending = set(registers), list(registers)
        while pending:
            for user in self._users[register := pending.pop()]:
                if register in _carried_by(user):
                    fresh = {each for each in user.writes if each.type.width == _POINTER_WIDTH} - derived
                    derived |= fresh
                    pending += fresh
        return derived

    def _is_marked(self, part: ParameterField) -> bool:
        if any(attribute.name == "ptr" for attribute in part.parameter.declaration.attributes):
            return True
        return any(user.opcode == "cvta" for register in self._holders[part] for user in self._users[register])

    def _is_counted_with(self, registers: set[Register]) -> bool:
        opcodes = {user.opcode for register in registers for user in self._users[register]}
        return not opcodes.isdisjoint({"mul", "shl", "div", "rem", "min", "max"})

    def _escapes(self, derived: set[Register]) -> bool:
        """Whether it is handed to a function or kept on the stack, as unoptimised code does."""
        stores = (user for register in derived for user in self._users[register] if user.opcode in ("st", "call"))
        return any("global" not in user.spelling and "shared" not in user.spelling for user in stores)

    def _accesses(self, derived: set[Register]) -> Iterator[Operation]:
        for register in derived:
            for user in self._users[register]:
                if any(isinstance(operand, Address) and operand.base is register for operand in user.operands):
                    yield user

    def _element_type(self, access: Operation) -> Type:
        data = (atom for operand in access.operands if not isinstance(operand, Address) for atom in atoms(operand))
        register = next((atom for atom in data if isinstance(atom, Register)), None)
        declared = access.spelling.type
        if declared.kind is TypeKind.FLOAT or register is None:
            return lane_type(declared)
        return self._float_type(register, forwards=register in access.writes) or declared

    def _float_type(self, start: Register, *, forwards: bool = True) -> Type | None:
        """The float type as which a register's bits are next used, or were last made."""
        trail = [start]
        for register in trail:
            for operation in (self._users if forwards else self._writers)[register]:
                types = operation.spelling.types
                if operation.opcode in _REPACKING:
                    onwards = operation.writes if forwards else operation.reads
                    trail += [each for each in onwards if each not in trail][: _LONGEST_TRAIL - len(trail)]
                elif (
                    operation.opcode != "wmma"
                    and types
                    and (used := types[-1 if forwards else 0]).kind is TypeKind.FLOAT
                ):
                    return lane_type(used)
        return None


def _carried_by(operation: Operation) -> tuple[Operand, ...]:
    """The operands that make the result a pointer if they are one."""
    match operation.opcode:
        case "mov" | "cvta" | "add" | "selp":
            return operation.operands[1:]
        case "sub":
            return operation.operands[1:2]
        case "mad":
            return operation.operands[-1:]
    return ()
