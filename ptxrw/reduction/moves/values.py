"""Moves that give a register its value in a simpler way."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from ptxrw.analysis.definitions import Definitions
from ptxrw.ir.symbols import CARRY, Register
from ptxrw.ir.types import TYPES
from ptxrw.isa.operands import Immediate
from ptxrw.isa.program import PtxOperation
from ptxrw.launch import Bits, Scalar
from ptxrw.reduction.changes import Change, NewParameter
from ptxrw.reduction.dead_code import feeders_of
from ptxrw.reduction.moves.instructions import as_constants, assignment, literal, results_of
from ptxrw.reduction.samples import sample_values
from ptxrw.reduction.specimen import Specimen
from ptxrw.syntax import tree

_PARAMETER_WIDTHS = (8, 16, 32, 64)
_NOWHERE = -1  # the place in the text of a new declaration
_NEAREST_SOURCES = 3
_MOST_ANCESTORS = 64


def observed_constants(specimen: Specimen) -> Iterator[Change]:
    """A result becomes the constant that it was in a run."""
    samples = sample_values(specimen)
    for operation in reversed(specimen.operations):
        if operation in samples:
            yield as_constants(operation, samples[operation].__getitem__)


def ones(specimen: Specimen) -> Iterator[Change]:
    """For where zero lets the assembler drop too much."""
    return (as_constants(each, lambda _: 1) for each in reversed(specimen.operations) if results_of(each))


def parameters(specimen: Specimen) -> Iterator[Change]:
    """A result comes from a new parameter, which, unlike a constant, the assembler cannot see through."""
    samples = sample_values(specimen)
    names = (name for number in count() if (name := f"value{number}") not in specimen.text)
    for kernel in specimen.program.kernels:
        if specimen.launch is not None and specimen.launch.kernel != kernel.name:
            continue
        for operation in reversed(kernel.operations):
            results = results_of(operation)
            if operation.reads and results and all(each.type.width in _PARAMETER_WIDTHS for each in results):
                bits = samples.get(operation, {})
                loads = [_loaded(kernel.name, operation, each, next(names), bits.get(each, 0)) for each in results]
                yield Change({operation.instruction.start: [load for load, _ in loads]}, [new for _, new in loads])


def _loaded(
    kernel: str, operation: PtxOperation, register: Register, name: str, bits: int
) -> tuple[tree.Instruction, NewParameter]:
    element = f"b{register.type.width}"
    operands = tree.Name(register.name), tree.Brackets((tree.Name(name),))
    load = replace(operation.instruction, guard=None, spelling=f"ld.param.{element}", operands=operands)
    declaration = tree.Declaration(_NOWHERE, _NOWHERE, "param", element, (tree.Declarator(name),))
    return load, NewParameter(kernel, declaration, Scalar(Bits(bits)))


def shortcuts(specimen: Specimen) -> Iterator[Change]:
    """A result becomes a copy of a value that it was computed from, so that the steps between them go."""
    for definitions in specimen.definitions.values():
        for operation in reversed(definitions.flow.operations):
            for result in results_of(operation)[:1]:
                sources = [each for each in _ancestors(operation, definitions) if _can_stand_for(each, result)]
                for source in dict.fromkeys([*sources[-1:], *sources[:_NEAREST_SOURCES]]):
                    copy = assignment(operation, result, tree.Name(source.name))
                    yield Change.replacing(operation.instruction, *([] if source is result else [copy]))


def _can_stand_for(source: Register, result: Register) -> bool:
    return source is not CARRY and source.type.width == result.type.width


def _ancestors(operation: PtxOperation, definitions: Definitions) -> list[Register]:
    """The registers that flow into an operation, nearest first."""
    found = [operation]
    for reader in found:
        if len(found) < _MOST_ANCESTORS:
            found.extend(feeder for feeder in feeders_of(reader, definitions) if feeder not in found)
    return list(dict.fromkeys(register for reader in found for register in reader.reads))


def copies(specimen: Specimen) -> Iterator[Change]:
    """The readers of a copy take its source, which is a register or a constant."""
    for definitions in specimen.definitions.values():
        for operation in reversed(definitions.flow.operations):
            match operation.opcode, operation.operands:
                case "mov", (Register() as copy, Register() | tree.Integer() | tree.Float() as source):
                    readers = definitions.users(operation, copy)
                    yield Change.revising(*(_reading(reader, copy, source) for reader in readers))


def _reading(reader: PtxOperation, copy: Register, source: Register | Immediate) -> tree.Instruction:
    instruction, old = reader.instruction, tree.Name(copy.name)
    operands = list(instruction.operands)
    for index, role in enumerate(reader.roles):
        if role.read and not role.written:
            is_float = role.type_in(reader.spelling) in (TYPES["f32"], TYPES["f64"])
            operands[index] = _substituted(operands[index], old, _spelled(source, copy.type.width, is_float=is_float))
    guard = instruction.guard
    if guard == old and isinstance(source, Register):
        guard = tree.Name(source.name)
    return replace(instruction, guard=guard, operands=tuple(operands))


def _spelled(source: Register | Immediate, width: int, *, is_float: bool) -> tree.Expression:
    """A constant keeps its bits, in the notation that its new place asks for."""
    match source:
        case Register():
            return tree.Name(source.name)
        case tree.Integer(value) if is_float and width in (32, 64):
            return tree.Float(value % 2**width, width)
        case tree.Float(bits) if not is_float and source.width == width:
            return literal(bits)
    return source


def _substituted(expression: tree.Expression, old: tree.Name, new: tree.Expression) -> tree.Expression:
    def within(items: Sequence[tree.Expression]) -> tuple[tree.Expression, ...]:
        return tuple(_substituted(item, old, new) for item in items)

    match expression:
        case tree.Braces(items) | tree.Parentheses(items):
            return replace(expression, items=within(items))
        case tree.Brackets(items) if isinstance(new, tree.Name):
            return replace(expression, items=within(items))
        case tree.Binary(operator, left, right):
            return tree.Binary(operator, *within([left, right]))
        case tree.Unary(operator, operand):
            return tree.Unary(operator, *within([operand]))
    return new if expression == old else expression
