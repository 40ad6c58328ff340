"""Branches, calls and the ways to leave."""

from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.spaces import ADDRESS_WIDTH
from ptxrw.ir.steps import Call, Jump, Leave
from ptxrw.ir.symbols import Callee, Register, Target, Variable, content
from ptxrw.ir.types import TYPES
from ptxrw.isa.builder import NoMeaningError, StepBuilder, value_of
from ptxrw.isa.forms import Form
from ptxrw.isa.initialisers import float_bits
from ptxrw.isa.operands import Group, Operand, PtxCallee, Sink, Vector, atoms
from ptxrw.isa.table import instruction, requires, trait
from ptxrw.syntax.tree import Float
from ptxrw.terms.term import Term, any_of, concat, constant

_CALL_EFFECTS = ~Effect.READS_CARRY


def _positions(labels: Operand) -> tuple[int, ...]:
    targets = list(atoms(labels))
    positions = tuple(target.position for target in targets if isinstance(target, Target))
    if len(positions) != len(targets):
        raise NoMeaningError
    return positions


@instruction(Form("bra {uni}", "label", effects=Effect.CONTROL))
def branch(builder: StepBuilder) -> None:
    builder.do(Jump(_positions(builder.operands[0]), constant(0, 32)))


@instruction(Form("brx idx {uni}", "u32, any", "6.0 sm_30", effects=Effect.CONTROL))
def branch_by_index(builder: StepBuilder) -> None:
    builder.do(Jump(_positions(builder.operands[1]), builder.read(0)))


def _argument(operand: Operand, parameter_type: str | None) -> Variable | Term:
    """An integer constant has 64 bits, whatever the parameter's type."""
    match operand:
        case Variable(space="param"):
            return operand
        case Register():
            return content(operand)
        case Float() if parameter_type is not None:
            return constant(float_bits(operand, as_single=parameter_type == "f32"), 64)
        case Float():
            raise NoMeaningError
        case Vector(items):
            return concat(content(item) for item in _registers(items))
    return value_of(operand, TYPES["b64"])


def _arguments(callee: Operand, rest: tuple[Operand, ...]) -> tuple[Variable | Term, ...]:
    """The types of the parameters are those of the callee, or of the prototype or the targets that follow."""
    passed = rest[0].items if rest and isinstance(rest[0], Group) else ()
    named = atoms(Group((callee, *rest[1:])))
    function = next((atom.function for atom in named if isinstance(atom, PtxCallee)), None)
    types = dict(enumerate(parameter.type for parameter in function.parameters)) if function else {}
    return tuple(_argument(operand, types.get(place)) for place, operand in enumerate(passed))


def _registers(operands: tuple[Operand, ...]) -> list[Register]:
    registers = [operand for operand in operands if isinstance(operand, Register)]
    if len(registers) != len(operands):
        raise NoMeaningError
    return registers


def _result(builder: StepBuilder, operand: Operand) -> Variable | Term:
    if isinstance(operand, Variable):
        return operand
    if isinstance(operand, Sink):
        return builder.result(64)
    return builder.result(sum(register.type.width for register in _registers(tuple(atoms(operand)))))


def _call(builder: StepBuilder, destinations: tuple[Operand, ...], callee: Operand, rest: tuple[Operand, ...]) -> None:
    results = tuple(_result(builder, destination) for destination in destinations)
    function = callee if isinstance(callee, Callee) else content(_registers((callee,))[0]).resized(ADDRESS_WIDTH)
    builder.do(Call(function, _arguments(callee, rest), results))
    for destination, result in zip(destinations, results, strict=True):
        if isinstance(result, Term) and not isinstance(destination, Sink):
            registers = _registers(tuple(atoms(destination)))
            for register, part in zip(registers, result.split(registers[0].type.width), strict=True):
                builder.assign(register, part)
    builder.set_carry(builder.undefined(1))  # it does not survive a call


@instruction(
    Form("call {uni}", "() = any, ()?, any?", effects=_CALL_EFFECTS),
    Form("call {uni}", "() = any, any", effects=_CALL_EFFECTS),
    Form("call {uni}", "any, ()?, any?", effects=_CALL_EFFECTS),
    Form("call {uni}", "any, any", effects=_CALL_EFFECTS),
)
def call(builder: StepBuilder) -> None:
    first, *rest = builder.operands
    if isinstance(first, Group):
        _call(builder, first.items, rest[0], tuple(rest[1:]))
    else:
        _call(builder, (), first, tuple(rest))


@instruction(Form("ret {uni}", effects=Effect.CONTROL))
def return_to_caller(builder: StepBuilder) -> None:
    builder.do(Leave("ret"))


@instruction(Form("exit", effects=Effect.CONTROL))
def end_thread(builder: StepBuilder) -> None:
    builder.do(Leave("exit"))


@instruction(Form("trap", effects=Effect.CONTROL))
def trap(builder: StepBuilder) -> None:
    builder.do(Leave("trap"))


def _pointer_called(builder: StepBuilder) -> Term | None:
    callee = next(operand for operand in builder.operands if not isinstance(operand, Group))
    return content(callee).resized(ADDRESS_WIDTH) if isinstance(callee, Register) else None


@requires("bra|brx|call|ret", where=lambda spelling: "uni" in spelling)
def no_divergence(builder: StepBuilder) -> None:
    builder.require_uniform_guard()
    if builder.spelling.opcode == "brx":
        builder.require_uniform(builder.read(0), "its target")
    elif builder.spelling.opcode == "call" and (pointer := _pointer_called(builder)) is not None:
        builder.require_uniform(pointer, "its target")


@requires("call")
def listed_target(builder: StepBuilder) -> None:
    """A call through a pointer may end in the name of a `.calltargets` list."""
    pointer, last = _pointer_called(builder), builder.operands[-1]
    if pointer is not None and isinstance(last, Group) and last.items:
        targets = [value_of(item, TYPES["u64"]) for item in last.items if isinstance(item, Callee)]
        if len(targets) == len(last.items):
            builder.require(any_of(map(pointer.equals, targets)), "the function is among its .calltargets")


trait(Trait.BRANCHES, "bra|brx")
trait(Trait.LEAVES, "ret|exit|trap")
trait(Trait.TRAPS, "trap")
trait(Trait.CALLS | Trait.MAY_POLL, "call")
