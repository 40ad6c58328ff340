"""Pointer provenance in machine code, which splits a pointer into two words and uses each register many times.

So this follows reaching definitions, and only the low word of each address, back to the parameters that it is a sum of.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import TypeAlias

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.dataflow import reachable
from ptxrw.analysis.definitions import Definitions
from ptxrw.analysis.pointers import ParameterField, ParameterUses
from ptxrw.ir.effects import Trait
from ptxrw.ir.program import Operation, Routine
from ptxrw.ir.spaces import ADDRESS_WIDTH
from ptxrw.ir.steps import Assign, Copy, MemoryLoad, MemoryStore
from ptxrw.ir.structure import accesses_in, flattened
from ptxrw.ir.symbols import Register
from ptxrw.ir.types import TYPES, Type, TypeKind, lane_type
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term
from ptxrw.terms.walk import inputs

_POINTER_SIZE = ADDRESS_WIDTH // 8
_MOST_COPIES = 32  # values that are followed to learn the type of what is loaded or stored

_Value: TypeAlias = tuple[Operation, Term]
"""A register as an operation reads it, or a result of one of its steps."""


def parameter_uses(kernel: Routine) -> ParameterUses:
    return MachineParameterUses(kernel) if kernel.reuses_registers else ParameterUses(kernel)


class MachineParameterUses(ParameterUses):
    def __init__(self, kernel: Routine) -> None:
        self._definitions = Definitions(ControlFlow(kernel))
        self._fields: dict[_Value, ParameterField] = {}
        super().__init__(kernel)

    def _add_fields(self, load: Operation, step: MemoryLoad) -> None:
        if field := next(self._fields_loaded(step), None):
            self.reads[load].append(field)
            self._fields[load, step.results[0]] = field
            self.types.setdefault(field, TYPES[f"b{8 * field.size}"])

    def _find_pointers(self) -> dict[ParameterField, Counter[Type]]:
        """What goes to the stack may be a pointer too, and so may what goes into a tensor map in shared memory."""
        pointees: dict[ParameterField, Counter[Type]] = defaultdict(Counter)
        has_maps = any(Trait.USES_TENSOR_MAP in each.traits for each in self._definitions.flow.operations)
        holding_pointers = ("local", "generic", "shared") if has_maps else ("local", "generic")
        for operation in self._definitions.flow.operations:
            for step in self._steps(operation):
                for access in accesses_in(step):
                    if access.space in ("global", "generic"):
                        for field in self._pointers_in(operation, access.address):
                            pointees[field].update(filter(None, [self._element_type(operation)]))
                if isinstance(step, MemoryStore) and step.access.space in holding_pointers:
                    for field in self._pointers_in(operation, step.values[0]):
                        pointees[field].update(())
        for value, field in self._fields.items():
            if field not in pointees and (used := self._float_use(value[0])) and used.size == field.size:
                self.types[field] = used
        self.types.update(dict.fromkeys(pointees, TYPES["u64"]))
        self.types = dict(sorted(self.types.items(), key=lambda entry: entry[0] in pointees))
        return dict(pointees)

    def _pointers_in(self, operation: Operation, address: Term) -> Iterator[ParameterField]:
        """The words of a struct are loaded one by one, so a word that starts eight aligned bytes stands for them."""
        for value in reachable([(operation, each) for each in _addends(address)], self._sources):
            if (field := self._fields.get(value)) and field.offset % _POINTER_SIZE == 0:
                is_whole = field.offset + _POINTER_SIZE <= (field.parameter.size or 0)
                if is_whole and field.parameter.alignment >= _POINTER_SIZE:
                    yield ParameterField(field.parameter, field.offset, _POINTER_SIZE)

    def _sources(self, value: _Value) -> Iterator[_Value]:
        reader, register = value[0], value[1].attribute
        if isinstance(register, Register):
            reaching = self._definitions.reaching(reader, register)
            for writer in (each for each in reaching if isinstance(each, Operation)):
                for step in self._steps(writer):
                    if isinstance(step, Assign) and step.register is register:
                        yield from ((writer, each) for each in _addends(step.value))

    def _element_type(self, access: Operation) -> Type | None:
        steps = list(flattened(self._steps(access)))
        if any(isinstance(step, Copy) for step in steps) or not access.types:
            return self._factor
        if access.types[0].kind is TypeKind.FLOAT:
            return lane_type(access.types[0])
        stored = inputs(value for step in steps if isinstance(step, MemoryStore) for value in step.values[:1])
        makers = (self._definitions.sole_writer(access, each.attribute) for each in stored)
        made = [each.types[0] for each in makers if each and each.types and each.types[0].kind is TypeKind.FLOAT]
        return self._float_use(access) or (lane_type(made[0]) if made else access.types[0])

    def _float_use(self, load: Operation) -> Type | None:
        """Returns the float type as which what an operation loads is next used."""

        def users(writer: Operation) -> list[Operation]:
            is_copy = writer is load or Trait.REPACKS in writer.traits
            return [each for one in writer.writes[:1] if is_copy for each in self._definitions.users(writer, one)]

        for user in islice(reachable([load], users), _MOST_COPIES):
            if Trait.MATRIX_PRODUCT in user.traits and self._factor:
                return self._factor
            if user.types and user.types[-1].kind is TypeKind.FLOAT:
                return lane_type(user.types[-1])
        return None


def _addends(value: Term) -> list[Term]:
    """Returns the inputs that make the low bits of the value those of a pointer, if they are one."""
    match value.operator, value.operands:
        case Operator.SYMBOL, _:
            return [value]
        case ((Operator.SUBTRACT | Operator.CONCAT), (first, *_)):
            return _addends(first)
        case Operator.EXTRACT, (whole,) if value.attribute == 0:
            return _addends(whole)
        case (Operator.ADD, (a, b)) | (Operator.SELECT, (_, a, b)):
            return _addends(a) + _addends(b)
    return []
