"""Calls and returns. A callee runs as if it were inlined."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ptxrw.ir.program import Operation, Routine
from ptxrw.ir.steps import Call
from ptxrw.ir.symbols import Callee, Formal, Variable
from ptxrw.machine.preconditions import check_may_return
from ptxrw.proof.per_thread.code import FINISHED, Place, trap_at
from ptxrw.proof.per_thread.contents import VERSION_WIDTH, RegionContents, Write
from ptxrw.proof.per_thread.state import ThreadState
from ptxrw.terms.term import Term, concat, constant
from ptxrw.undecided import UndecidedError

if TYPE_CHECKING:
    from ptxrw.proof.per_thread.thread import Arrival, Thread

_WORD_SIZE = 8


def enter(thread: Thread, place: Place, operation: Operation, step: Call, state: ThreadState) -> Arrival:
    if not isinstance(step.callee, Callee):
        raise UndecidedError("a function is called through a pointer")
    name, routines = step.callee.name, thread.side.program.routines
    if name not in routines:
        if name == "__assertfail":
            return trap_at(operation), state.ended()
        raise UndecidedError(f"{name} is called, and the module does not define it")
    routine, world = routines[name], thread.world
    if routine.is_kernel or (len(routine.parameters), len(routine.results)) != (len(step.arguments), len(step.results)):
        raise UndecidedError(f"the arguments and results of this call do not fit {name}")
    entry, value = thread.entry(place, routine), thread.evaluator(operation, state, {})
    given = [value(each) if isinstance(each, Term) else _fetch(thread, state, each) for each in step.arguments]
    state.callers, state.registers = (*state.callers, state.registers), {}
    for variable in _private_variables(routine):
        state.memory[world.layout.region_of(variable)] = RegionContents(world.names.symbol(VERSION_WIDTH))
    for parameter, argument in zip(routine.parameters, given, strict=True):
        _deliver(thread, state, parameter, argument)
    return entry, state


def leave(thread: Thread, place: Place, state: ThreadState) -> Arrival:
    if not (call := place[:-1]):
        return FINISHED, state.ended()
    routine, operation = thread.code_at(place).routine, thread.slot_at(call)
    assert isinstance(operation, Operation)
    check_may_return(routine)
    steps = thread.code_at(call).steps(operation) or ()
    assert isinstance(steps[0], Call)
    returned = [_fetch(thread, state, result) for result in routine.results]
    for variable in _private_variables(routine):
        state.memory.pop(thread.world.layout.region_of(variable), None)
    state.callers, state.registers = state.callers[:-1], dict(state.callers[-1])
    results = {}
    for target, value in zip(steps[0].results, returned, strict=True):
        if isinstance(target, Term):
            results[target] = _fitted(value, target.width)
        else:
            _deliver(thread, state, target, value)
    thread.assign(steps, thread.evaluator(operation, state, results), state)
    return thread.after(call, operation), state


def _private_variables(routine: Routine) -> list[Variable]:
    named = (*routine.parameters, *routine.results, *routine.variables)
    return [each for each in named if isinstance(each, Variable) and each.space in ("local", "param")]


def _fetch(thread: Thread, state: ThreadState, holder: Formal) -> Term:
    if not isinstance(holder, Variable):
        return concat(thread.content(state, register) for register in holder)
    if not holder.size:
        raise UndecidedError(f"{holder.name} has no size")
    world, piece = thread.world, min(_WORD_SIZE, holder.size & -holder.size)
    region = world.layout.region_of(holder)
    offsets = (world.reader.offset(constant(start, 64)) for start in range(0, holder.size, piece))
    return concat(world.reader.read(region, world.contents(state, region), at, piece, state.path) for at in offsets)


def _deliver(thread: Thread, state: ThreadState, holder: Formal, value: Term) -> None:
    if isinstance(holder, Variable):
        world = thread.world
        region = world.layout.region_of(holder)
        write = Write(world.reader.offset(constant(0, 64)), _fitted(value, 8 * (holder.size or 0)))
        state.memory[region] = world.contents(state, region).after(write)
        return
    registers = holder
    width = registers[0].type.width
    state.registers.update(zip(registers, _fitted(value, width * len(registers)).split(width), strict=True))


def _fitted(value: Term, width: int) -> Term:
    """A constant is passed as 64 bits, whatever its type."""
    if value.width != width and value.value is None:
        raise UndecidedError(f"{value.width} bits are passed where {width} are expected")
    return value.resized(width)
