"""The transformations that make a test case smaller. `MOVES` lists them from coarse to fine.

A move need not preserve meaning, nor ensure that its result is legal or smaller: the search checks all that.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, pairwise
from pathlib import PureWindowsPath

from ptxrw.analysis.definitions import Definitions
from ptxrw.ir.symbols import CARRY, Register
from ptxrw.ir.types import TYPES
from ptxrw.isa.legality.names import statements_in
from ptxrw.isa.operands import Immediate
from ptxrw.isa.program import PtxOperation
from ptxrw.launch import Argument, Bits, Buffer, Dimensions, Launch, Patch, Scalar
from ptxrw.records import record
from ptxrw.reduction.changes import Change, NewParameter
from ptxrw.reduction.samples import sample_values
from ptxrw.reduction.testcase import TestCase, call_parameter_users, has_effect, producers_of, variables_in
from ptxrw.syntax import tree

_PARAMETER_WIDTHS = (8, 16, 32, 64)
_NO_OFFSET = -1  # a new declaration has no position in the text
_NEAREST_SOURCES = 3
_MOST_ANCESTORS = 64
_WORD = re.compile(r"[%$\w]+")
_DEBUG_DIRECTIVES = ("file", "loc", "loc_intermediate", "nv_intermediate_source_section", "@@DWARF")
_LABELLED_LISTS = ("branchtargets", "calltargets")
_DIVISORS = (1024, 32, 2)


# Loops, branches and blocks.


def loops(testcase: TestCase) -> Iterator[Change]:
    for definitions in testcase.definitions.values():
        for loop in definitions.flow.loops.values():
            yield _removal(operation for block in loop.blocks for operation in block.operations)


def branches_never_taken(testcase: TestCase) -> Iterator[Change]:
    """Deletes branches. A loop without its back edge runs once."""
    return (Change.deleting(each.instruction) for each in reversed(testcase.operations) if each.targets)


def branches_always_taken(testcase: TestCase) -> Iterator[Change]:
    for operation in reversed(testcase.operations):
        targets = operation.targets
        if operation.guard is not None and targets and min(targets) > operation.position:
            yield _unguarded(operation)


def blocks(testcase: TestCase) -> Iterator[Change]:
    for definitions in testcase.definitions.values():
        yield from (_removal(block.operations) for block in reversed(definitions.flow.order) if block.operations)


# Instructions and their guards. Later ones come first, since they keep the earlier ones alive.


def slices(testcase: TestCase) -> Iterator[Change]:
    """Deletes a store, a call or a barrier, with the backward slice that feeds nothing else."""
    for routine in reversed(list(testcase.program.routines.values())):
        users = call_parameter_users(routine)
        for operation in filter(has_effect, reversed(routine.operations)):
            passing = (user for variable in variables_in(operation) for user in users.get(variable, ()))
            yield _removal([operation, *passing])


def each_instruction(testcase: TestCase) -> Iterator[Change]:
    return (_removal([operation]) for operation in reversed(testcase.operations))


def guards(testcase: TestCase) -> Iterator[Change]:
    for operation in reversed(testcase.operations):
        # An unguarded branch may make a loop endless; `branches_always_taken` knows which do not.
        if operation.guard is not None and operation.opcode not in ("bra", "brx"):
            yield _unguarded(operation)


def _unguarded(operation: PtxOperation) -> Change:
    return Change.revising(replace(operation.instruction, guard=None))


def _removal(operations: Iterable[PtxOperation]) -> Change:
    """Removes operations, and sets to zero those of their results that are still read."""
    return Change.of_all([_as_constants(operation, lambda _: 0) for operation in operations])


def _as_constants(operation: PtxOperation, bits_of: Callable[[Register], int]) -> Change:
    moves = (_assignment(operation, register, _literal(bits_of(register))) for register in _results_of(operation))
    return Change.replacing(operation.instruction, *moves)


def _results_of(operation: PtxOperation) -> list[Register]:
    return [register for register in operation.writes if register is not CARRY]


def _literal(bits: int) -> tree.Integer:
    return tree.Integer(bits, written=hex(bits) if bits > 0xFF else "")


def _assignment(operation: PtxOperation, register: Register, value: tree.Expression) -> tree.Instruction:
    """Returns an instruction that replaces the operation and copies a value to a register."""
    width = register.type.width
    if width == 128 and isinstance(value, tree.Integer):
        value = tree.Braces((value, tree.Integer(0)))
    spelling = {1: "mov.pred", 8: "cvt.u8.u8"}.get(width, f"mov.b{width}")
    return replace(operation.instruction, guard=None, spelling=spelling, operands=(tree.Name(register.name), value))


# Simpler ways to give a register its value.


def observed_constants(testcase: TestCase) -> Iterator[Change]:
    """Replaces a result by the value that it had in a run."""
    samples = sample_values(testcase)
    for operation in reversed(testcase.operations):
        if operation in samples:
            yield _as_constants(operation, samples[operation].__getitem__)


def ones(testcase: TestCase) -> Iterator[Change]:
    """Replaces a result by one, for where zero lets the assembler fold too much away."""
    return (_as_constants(each, lambda _: 1) for each in reversed(testcase.operations) if _results_of(each))


def parameters(testcase: TestCase) -> Iterator[Change]:
    """Loads a result from a new parameter, which, unlike a constant, the assembler cannot fold."""
    samples = sample_values(testcase)
    names = (name for number in count() if (name := f"value{number}") not in testcase.text)
    for kernel in testcase.program.kernels:
        if testcase.launch is not None and testcase.launch.kernel != kernel.name:
            continue
        for operation in reversed(kernel.operations):
            results = _results_of(operation)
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
    declaration = tree.Declaration(_NO_OFFSET, _NO_OFFSET, "param", element, (tree.Declarator(name),))
    return load, NewParameter(kernel, declaration, Scalar(Bits(bits)))


def shortcuts(testcase: TestCase) -> Iterator[Change]:
    """Replaces a result by a value that it was computed from, so that the steps between them die."""
    for definitions in testcase.definitions.values():
        for operation in reversed(definitions.flow.operations):
            for result in _results_of(operation)[:1]:
                sources = [each for each in _ancestors(operation, definitions) if _can_stand_for(each, result)]
                for source in dict.fromkeys([*sources[-1:], *sources[:_NEAREST_SOURCES]]):
                    copy = _assignment(operation, result, tree.Name(source.name))
                    yield Change.replacing(operation.instruction, *([] if source is result else [copy]))


def _can_stand_for(source: Register, result: Register) -> bool:
    return source is not CARRY and source.type.width == result.type.width


def _ancestors(operation: PtxOperation, definitions: Definitions[PtxOperation]) -> list[Register]:
    """Returns the registers that flow into an operation, nearest first."""
    found = [operation]
    for reader in found:
        if len(found) < _MOST_ANCESTORS:
            found.extend(producer for producer in producers_of(reader, definitions) if producer not in found)
    return list(dict.fromkeys(register for reader in found for register in reader.reads))


def copies(testcase: TestCase) -> Iterator[Change]:
    """Propagates a copied register or constant into the instructions that read the copy."""
    for definitions in testcase.definitions.values():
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
    """Returns the source as an operand. A constant keeps its bits, in the notation that its reader needs."""
    match source:
        case Register():
            return tree.Name(source.name)
        case tree.Integer(value) if is_float and width in (32, 64):
            return tree.Float(value % 2**width, width)
        case tree.Float(bits) if not is_float and source.width == width:
            return _literal(bits)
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


# Declarations and directives. A name counts as used wherever it appears in the text.


def debug_data(testcase: TestCase) -> Iterator[Change]:
    """Deletes all debug data, or else only the DWARF sections and the folders in the names of source files."""
    statements = testcase.program.module.statements
    everywhere = [*statements, *(each for function in _functions(testcase) for each in statements_in(function.body))]
    sections = [each for each in statements if isinstance(each, tree.Section)]
    directives = [each for each in everywhere if isinstance(each, tree.Directive)]
    targets = [
        Change.replacing(each, replace(each, arguments=tuple(word for word in each.arguments if word != "debug")))
        for each in directives
        if each.name == "target"
    ]
    places = [each for each in directives if each.name in _DEBUG_DIRECTIVES]
    yield Change.of_all([*targets, Change.deleting(*sections, *places)])
    yield Change.of_all([*targets, Change.deleting(*(each for each in sections if each.name != "debug_str"))])
    yield Change.of_all([_without_folder(each) for each in places if each.name == "file"])


def _without_folder(file: tree.Directive) -> Change:
    index, path, *_ = file.arguments
    name = PureWindowsPath(path.strip('"')).name  # it knows both kinds of slash
    return Change.replacing(file, replace(file, arguments=(index, f'"{name}"')))


def unused_in_module(testcase: TestCase) -> Iterator[Change]:
    """Deletes the functions and variables that nothing else names, except the launched kernel."""
    statements = testcase.program.module.statements
    words = _words(testcase, *statements)
    functions = defaultdict(list)
    for statement in statements:
        if isinstance(statement, tree.Function):
            functions[statement.name].append(statement)
    for name, declared in functions.items():
        is_launched = testcase.launch is not None and testcase.launch.kernel == name
        if words[name] == _words(testcase, *declared)[name] and not is_launched:
            yield Change.deleting(*declared)
    yield from _unused_declarators(statements, words)


def unused_in_bodies(testcase: TestCase) -> Iterator[Change]:
    sections = (each for each in testcase.program.module.statements if isinstance(each, tree.Section))
    debug_words = _words(testcase, *sections)
    for function in _functions(testcase):
        for scope in _scopes_from(function.body):
            words = _words(testcase, scope)
            yield from _unused_declarators(scope.statements, words)
            for label, following in pairwise([*scope.statements, None]):
                if isinstance(label, tree.Label) and words[label.name] == 1 and label.name not in debug_words:
                    yield Change.deleting(label, *([following] if following and _needs_label(following) else []))


def _needs_label(statement: tree.Statement) -> bool:
    if isinstance(statement, tree.Function):
        return statement.kind == "callprototype"
    return isinstance(statement, tree.Directive) and statement.name in _LABELLED_LISTS


def _unused_declarators(statements: tuple[tree.Statement, ...], words: Counter[str]) -> Iterator[Change]:
    prefixes = {word.rstrip("0123456789") for word in words if word[-1].isdigit()}
    for declaration in statements:
        if isinstance(declaration, tree.Declaration):
            used = tuple(
                each
                for each in declaration.declarators
                if (words[each.name] > 1 if each.count is None else each.name in prefixes)
            )
            if used != declaration.declarators:
                yield Change.replacing(declaration, *([replace(declaration, declarators=used)] if used else []))


def unused_parameters(testcase: TestCase) -> Iterator[Change]:
    for function in _functions(testcase):
        words = _words(testcase, function)
        for parameter in reversed([*function.results, *function.parameters]):
            if words[parameter.declarators[0].name] == 1:
                yield Change.deleting(parameter)


def directives(testcase: TestCase) -> Iterator[Change]:
    """Deletes the directives that only advise or describe: `.maxntid` and its like, `.pragma`, `.loc` and `.alias`."""
    statements = list(testcase.program.module.statements)
    for function in _functions(testcase):
        yield from map(Change.deleting, function.directives)
        statements += statements_in(function.body)
    found = [
        each for each in statements if isinstance(each, tree.Directive) and each.name in ("pragma", "loc", "alias")
    ]
    # ptxas wants a `.loc` for each place that another one is inlined at.
    inlining_places = {each.arguments[-3:] for each in found if "inlined_at" in each.arguments}
    yield from (Change.deleting(each) for each in found if each.arguments[:3] not in inlining_places)


def scopes(testcase: TestCase) -> Iterator[Change]:
    """Removes the braces of inner scopes and keeps their statements."""
    for function in _functions(testcase):
        _, *inner = _scopes_from(function.body)
        yield from (Change.replacing(scope, *scope.statements) for scope in inner)


def _functions(testcase: TestCase) -> list[tree.Function]:
    return [routine.function for routine in testcase.program.routines.values()]


def _scopes_from(body: tree.Scope | None) -> list[tree.Scope]:
    found = [body] if body else []
    for scope in found:
        found.extend(statement for statement in scope.statements if isinstance(statement, tree.Scope))
    return found


def _words(testcase: TestCase, *nodes: tree.Node) -> Counter[str]:
    return Counter(word for node in nodes for word in _WORD.findall(testcase.text, node.start, node.end))


# The launch: fewer threads, smaller numbers, shorter buffers.


def smaller_launches(testcase: TestCase) -> Iterator[Change]:
    if testcase.launch is not None:
        yield from (Change(launch=launch) for launch in _smaller(testcase.launch))


def _smaller(launch: Launch) -> Iterator[Launch]:
    if launch.only_blocks is None:
        yield from (replace(launch, grid=grid) for grid in _smaller_shapes(launch.grid))
    else:
        yield replace(launch, grid=launch.cluster or Dimensions(1), only_blocks=None)
        yield from (replace(launch, only_blocks=(block,)) for block in launch.only_blocks)
    yield from (replace(launch, block=block) for block in _smaller_shapes(launch.block))
    yield from (replace(launch, shared=size) for size in (0, launch.shared // 2))
    for position, argument in enumerate(launch.args):
        before, after = launch.args[:position], launch.args[position + 1 :]
        yield from (replace(launch, args=(*before, smaller, *after)) for smaller in _smaller_arguments(argument))


def _fractions(number: int) -> list[int]:
    """Returns smaller numbers, always equally many, so that after a success the search resumes at the same divisor."""
    return [1, *(max(1, number // divisor) for divisor in _DIVISORS)]


def _smaller_shapes(shape: Dimensions) -> Iterator[Dimensions]:
    for axis, length in shape._asdict().items():
        yield from (shape._replace(**{axis: shorter}) for shorter in _fractions(length))


def _smaller_arguments(argument: Argument) -> Iterator[Argument]:
    match argument:
        case Scalar(int(value)) if value > 1:
            yield from (replace(argument, value=smaller) for smaller in _fractions(value))
        case Buffer(count=count):
            least = -(-argument.byte_offset // argument.type.size)
            yield from (_truncated(argument, shorter) for shorter in _fractions(count) if least <= shorter < count)


def _truncated(buffer: Buffer, count: int) -> Buffer:
    patches = (Patch(each.index, each.elements[: count - each.index]) for each in buffer.patches if each.index < count)
    return replace(buffer, count=count, repeated=buffer.repeated[:count], patches=tuple(patches))


@record
class Move:
    name: str
    propose: Callable[[TestCase], Iterable[Change]]
    in_chunks: bool = True  # whether its changes are tried all together, then in halves, before each alone
    removes_dead_code: bool = True  # whether the code that it leaves dead is removed too


MOVES = (
    Move("debug data", debug_data, in_chunks=False),
    Move("functions", unused_in_module),
    Move("launch", smaller_launches, in_chunks=False),
    Move("loops", loops),
    Move("branches", branches_never_taken),
    Move("branches", branches_always_taken),
    Move("blocks", blocks),
    Move("slices", slices),
    Move("guards", guards),
    Move("constants", observed_constants),
    Move("instructions", each_instruction),
    Move("parameters", parameters),
    Move("shortcuts", shortcuts, in_chunks=False),
    Move("copies", copies),
    Move("constants", ones),
    Move("instructions", each_instruction, removes_dead_code=False),
    Move("directives", directives),
    Move("declarations", unused_in_bodies),
    Move("parameters", unused_parameters),
    Move("scopes", scopes),
)
