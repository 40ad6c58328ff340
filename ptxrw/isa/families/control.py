"""Branches, calls and the ways to leave."""

from ptxrw.isa.forms import Effect, Form
from ptxrw.isa.operands import Callee, Group, Operand, Register, Sink, Target, Variable, Vector, atoms
from ptxrw.isa.state import ADDRESS_WIDTH, NoMeaningError, State, content, value_of
from ptxrw.isa.steps import Call, Jump, Leave
from ptxrw.isa.table import instruction
from ptxrw.isa.types import TYPES
from ptxrw.syntax.tree import Float
from ptxrw.terms.term import Term, concat, constant

# The carry does not survive a call, but nothing sets it either.
_CALL_EFFECTS = ~(Effect.READS_CARRY | Effect.WRITES_CARRY)


def _positions(labels: Operand) -> tuple[int, ...]:
    targets = list(atoms(labels))
    positions = tuple(target.position for target in targets if isinstance(target, Target))
    if len(positions) != len(targets):
        raise NoMeaningError
    return positions


@instruction(Form("bra {uni}", "label", effects=Effect.CONTROL))
def branch(state: State) -> None:
    state.do(Jump(_positions(state.operands[0]), constant(0, 32)))


@instruction(Form("brx idx {uni}", "u32, any", "6.0 sm_30", effects=Effect.CONTROL))
def branch_by_index(state: State) -> None:
    state.do(Jump(_positions(state.operands[1]), state.read(0)))


def _argument(operand: Operand) -> Variable | Term:
    """An integer constant has 64 bits, whatever the parameter's type."""
    match operand:
        case Variable(space="param"):
            return operand
        case Register():
            return content(operand)
        case Float(bits, width):
            return constant(bits, width)
        case Vector(items):
            return concat(content(item) for item in _registers(items))
    return value_of(operand, TYPES["b64"])


def _registers(operands: tuple[Operand, ...]) -> list[Register]:
    registers = [operand for operand in operands if isinstance(operand, Register)]
    if len(registers) != len(operands):
        raise NoMeaningError
    return registers


def _result(state: State, operand: Operand) -> Variable | Term:
    if isinstance(operand, Variable):
        return operand
    if isinstance(operand, Sink):
        raise NoMeaningError
    return state.result(sum(register.type.width for register in _registers(tuple(atoms(operand)))))


def _call(state: State, destinations: tuple[Operand, ...], callee: Operand, rest: tuple[Operand, ...]) -> None:
    passed = rest[0].items if rest and isinstance(rest[0], Group) else ()
    results = tuple(_result(state, destination) for destination in destinations)
    function = callee if isinstance(callee, Callee) else content(_registers((callee,))[0]).resized(ADDRESS_WIDTH)
    state.do(Call(function, tuple(_argument(operand) for operand in passed), results))
    for destination, result in zip(destinations, results, strict=True):
        if isinstance(result, Term):
            registers = _registers(tuple(atoms(destination)))
            for register, part in zip(registers, result.split(registers[0].type.width), strict=True):
                state.assign(register, part)


@instruction(
    Form("call {uni}", "() = any, ()?, any?", effects=_CALL_EFFECTS),
    Form("call {uni}", "() = any, any", effects=_CALL_EFFECTS),
    Form("call {uni}", "any, ()?, any?", effects=_CALL_EFFECTS),
    Form("call {uni}", "any, any", effects=_CALL_EFFECTS),
)
def call(state: State) -> None:
    first, *rest = state.operands
    if isinstance(first, Group):
        _call(state, first.items, rest[0], tuple(rest[1:]))
    else:
        _call(state, (), first, tuple(rest))


@instruction(Form("ret {uni}", effects=Effect.CONTROL))
def return_to_caller(state: State) -> None:
    state.do(Leave("ret"))


@instruction(Form("exit", effects=Effect.CONTROL))
def end_thread(state: State) -> None:
    state.do(Leave("exit"))


@instruction(Form("trap", effects=Effect.CONTROL))
def trap(state: State) -> None:
    state.do(Leave("trap"))
