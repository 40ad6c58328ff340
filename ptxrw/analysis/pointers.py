"""Pointer provenance of a kernel's parameters: which fields are read, which are pointers, and to what type.

It is a flow-insensitive heuristic, by which launches are guessed.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from ptxrw.analysis.dataflow import reachable
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.program import Operation, Routine, parameters_of
from ptxrw.ir.spaces import ADDRESS_WIDTH
from ptxrw.ir.steps import Assign, Copy, Fence, MemoryLoad, MemoryStore, Precondition, Step
from ptxrw.ir.structure import accesses_in, flattened
from ptxrw.ir.symbols import Register, Variable
from ptxrw.ir.types import TYPES, Type, TypeKind, lane_type
from ptxrw.records import record
from ptxrw.terms.operators import COMPARISONS, DIVISIONS, Operator, to_signed
from ptxrw.terms.term import Term, constant, symbol
from ptxrw.terms.walk import Substitution, inputs

_MOST_COPIES = 32  # registers that are followed to learn the type of what is loaded or stored
_SMALLEST_STRIDE = 4  # bytes
_SCALING = DIVISIONS | {Operator.MULTIPLY, Operator.SHIFT_LEFT}


@record
class ParameterField:
    """The bytes of a parameter that are loaded into one register."""

    parameter: Variable
    offset: int
    size: int


class ParameterUses:
    """Finds the fields that each load `reads`, the `types` as which they are used, and the `pointees` of pointers."""

    def __init__(self, kernel: Routine) -> None:
        self._parameters = parameters_of(kernel)
        self._steps: Callable[[Operation], tuple[Step, ...]] = cache(lambda operation: operation.steps() or ())
        self._readers: dict[Register, list[Operation]] = defaultdict(list)
        self._writers: dict[Register, list[Operation]] = defaultdict(list)
        for operation in kernel.operations:
            for register in operation.reads:
                self._readers[register].append(operation)
            for register in operation.writes:
                self._writers[register].append(operation)
        products = kernel.operations_where(lambda each: Trait.MATRIX_PRODUCT in each.traits and len(each.types) > 2)
        self._factor = next((_stored_as(each.types[1]) for each in products), None)
        self.reads: dict[Operation, list[ParameterField]] = defaultdict(list)
        self.types: dict[ParameterField, Type] = {}
        self._holders: dict[ParameterField, set[Register]] = defaultdict(set)
        for operation in kernel.operations_where(lambda each: each.effects is Effect.READS_MEMORY):
            if any(map(self._parameter_named_by, operation.symbols())):
                for step in self._steps(operation):
                    if isinstance(step, MemoryLoad):
                        self._add_fields(operation, step)
        self.pointees = self._find_pointers()

    def strides_of(self, accesses: Iterable[Operation]) -> tuple[ParameterField, ...]:
        """Returns the integers that go into the addresses of these accesses, and that nothing is compared with."""
        bases = {base for access in accesses for base in self._bases(access)}
        strides = []
        for field, holders in self._holders.items():
            if field not in self.pointees and field.size >= _SMALLEST_STRIDE:
                computed = set(reachable(holders, self._computed_from))
                if computed & bases and all(each.type.kind is not TypeKind.PREDICATE for each in computed):
                    strides.append(field)
        return tuple(strides)

    def _computed_from(self, register: Register) -> Iterator[Register]:
        return (each for reader in self._readers[register] if reader.effects is Effect.NONE for each in reader.writes)

    def _parameter_named_by(self, base: object) -> Variable | None:
        """Returns the parameter that the base of an address is, or whose address is all that it ever holds."""
        if isinstance(base, Register) and len(writers := self._writers[base]) == 1:
            values = self._assigned(writers[0]) if Trait.REPACKS in writers[0].traits else []
            named = (
                each for each in self._parameters if symbol(each, ADDRESS_WIDTH).resized(base.type.width) in values
            )
            return next(named, None)
        return base if isinstance(base, Variable) and base in self._parameters else None

    def _fields_loaded(self, step: MemoryLoad) -> Iterator[ParameterField]:
        """Yields a field for each result, if the step loads from a fixed place in a parameter."""
        if len(bases := inputs([step.access.address])) != 1:
            return
        parameter = self._parameter_named_by(bases[0].attribute)
        start = Substitution(lambda base: constant(0, base.width))(step.access.address).value
        if parameter is not None and start is not None:
            size = step.results[0].width // 8
            for index in range(len(step.results)):
                yield ParameterField(parameter, to_signed(start, bases[0].width) + index * size, size)

    def _add_fields(self, load: Operation, step: MemoryLoad) -> None:
        if not (fields := list(self._fields_loaded(step))):
            return
        loaded = load.types[0]
        holders = {inputs([each.value])[0]: each.register for each in self._steps(load) if isinstance(each, Assign)}
        for field, result in zip(fields, step.results, strict=True):
            size = field.size
            self.reads[load].append(field)
            self.types[field] = loaded if size == loaded.size else TYPES[f"b{result.width}"]
            if size == loaded.size and (holder := holders.get(result)):
                self._holders[field].add(holder)
                self.types[field] = self._float_type(holder) or loaded

    def _find_pointers(self) -> dict[ParameterField, Counter[Type]]:
        """Counts the types of the accesses through each pointer. An offset that is added to a pointer is no pointer."""
        derived = {
            field: set(reachable(holders, self._derived_from))
            for field, holders in self._holders.items()
            if 8 * field.size == ADDRESS_WIDTH
        }
        certain = {field for field in derived if self._is_certain_pointer(field)}
        pointees = {}
        for field, registers in derived.items():
            accesses = [each for base in registers for each in self._readers[base] if base in self._bases(each)]
            is_offset = any(registers & derived[other] for other in certain) or self._is_scaled(field)
            escapes = self.types[field].kind is not TypeKind.FLOAT and any(map(self._escapes, self._reading(registers)))
            if field in certain or (not is_offset and (accesses or escapes)):
                pointees[field] = Counter(filter(None, map(self._element_type, accesses)))
        return pointees

    def _reading(self, registers: Iterable[Register]) -> Iterator[Operation]:
        return (reader for register in registers for reader in self._readers[register])

    def _assigned(self, operation: Operation) -> list[Term]:
        return [step.value for step in self._steps(operation) if isinstance(step, Assign)]

    def _derived_from(self, pointer: Register) -> Iterator[Register]:
        for reader in self._readers[pointer]:
            for step in self._steps(reader):
                if isinstance(step, Assign) and pointer in _provenance(step.value):
                    yield step.register

    def _is_certain_pointer(self, field: ParameterField) -> bool:
        """Whether the field is declared to be a pointer, or is converted between state spaces."""
        required = (each.kind for reader in self._reading(self._holders[field]) for each in reader.requirements())
        return field.parameter.is_pointer or Precondition.STATE_SPACE in required

    def _is_scaled(self, field: ParameterField) -> bool:
        return any(_scales(value) for reader in self._reading(self._holders[field]) for value in self._assigned(reader))

    def _escapes(self, reader: Operation) -> bool:
        """Whether the operation passes its operands to a function or spills them, as unoptimised code does."""
        spaces = {step.access.space for step in self._steps(reader) if isinstance(step, MemoryStore)}
        return Trait.CALLS in reader.traits or bool(spaces - {"global", "shared"})

    def _bases(self, operation: Operation) -> set[object]:
        """Returns what the operation's addresses are made from. For an opaque one, it guesses from the widths."""
        if steps := self._steps(operation):
            return {leaf.attribute for leaf in inputs(address for step in steps for address in _addresses(step))}
        if operation.effects is Effect.NONE or Trait.CALLS in operation.traits:
            return set()
        wide = [source for source in operation.sources if source.type.width == ADDRESS_WIDTH]
        has_wide_data = any(each.width == ADDRESS_WIDTH for each in operation.types)
        return set(wide[:1] if has_wide_data else wide)

    def _element_type(self, access: Operation) -> Type | None:
        declared, bases = next(iter(access.types), None), self._bases(access)
        if declared is None:  # an asynchronous copy, which in a kernel that multiplies matrices brings their tiles
            return self._factor if any(isinstance(step, Copy) for step in flattened(self._steps(access))) else None
        stored = [source for source in access.sources if source not in bases]
        # An opaque store may take coordinates before its data.
        data = next(iter(access.writes or (stored if self._steps(access) else reversed(stored))), None)
        if declared.kind is TypeKind.FLOAT or data is None:
            return lane_type(declared)
        return self._float_type(data, forwards=data in access.writes) or declared

    def _float_type(self, start: Register, *, forwards: bool = True) -> Type | None:
        """Returns the float type as which a register's bits are next used, or else were last computed."""
        copies = [start]
        for register in copies:
            for operation in (self._readers if forwards else self._writers)[register]:
                if Trait.REPACKS in operation.traits:
                    onwards = operation.writes if forwards else operation.reads
                    copies += [each for each in onwards if each not in copies][: _MOST_COPIES - len(copies)]
                elif forwards and self._factor and self._feeds_a_product(operation, register):
                    return self._factor
                elif operation.types and Trait.FRAGMENT_LAYOUT not in operation.traits:
                    used = operation.types[-1 if forwards else 0]
                    if used.kind is TypeKind.FLOAT:
                        return lane_type(used)
        return None

    def _feeds_a_product(self, reader: Operation, register: Register) -> bool:
        """Whether the reader takes the register as a factor, or stages it in shared memory as a tile of one."""
        if Trait.MATRIX_PRODUCT in reader.traits:
            return register not in reader.sources[-len(reader.writes) :]
        is_staged = any(isinstance(step, MemoryStore) and step.access.space == "shared" for step in self._steps(reader))
        is_untyped = all(each.kind is not TypeKind.FLOAT for each in reader.types)
        return is_staged and is_untyped and register not in self._bases(reader)


def _stored_as(factor: Type) -> Type:
    return TYPES["f32"] if factor.name == "tf32" else factor


def _addresses(step: Step) -> list[Term]:
    if isinstance(step, Fence):
        return [] if step.address is None else [step.address]
    return [access.address for access in accesses_in(step)]


def _provenance(value: Term) -> list[object]:
    """Returns the keys of the inputs that make the value a pointer if they are one."""
    match value.operator, value.operands:
        case Operator.SYMBOL, _:
            return [value.attribute]
        case Operator.SUBTRACT, (minuend, _):
            return _provenance(minuend)
        case (Operator.ADD, (a, b)) | (Operator.SELECT, (Term(operator=Operator.SYMBOL), a, b)):
            return _provenance(a) + _provenance(b)
    return []


def _scales(value: Term) -> bool:
    """Whether the value is a product, a left shift, a quotient, a remainder, a minimum or a maximum."""
    match value.operator, value.operands:
        case Operator.CONCAT, (Term(value=0), *_):  # a left shift by a constant
            return True
        case Operator.EXTRACT, (whole,):
            return _scales(whole)
        case Operator.SELECT, (condition, a, b):
            return (condition.operator in COMPARISONS and set(condition.operands) == {a, b}) or _scales(a) or _scales(b)
    return value.operator in _SCALING
