"""Calls, returns and exits."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from ptxrw.ir.steps import Call, Leave
from ptxrw.ir.symbols import Callee, Formal, Register, Variable, content
from ptxrw.machine.domain import Purpose, grouped, spread
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.frames import Frame, InstructionContext, Registers
from ptxrw.machine.services import SERVICES
from ptxrw.machine.threads import Indices
from ptxrw.terms.evaluation import WORD, Lanes
from ptxrw.terms.term import Term, concat, constant, symbol
from ptxrw.undecided import UndecidedError

_DEEPEST = 1000

Holder: TypeAlias = Variable | Term
"""Where an argument or result is: a `.param` variable, registers side by side, or the result of a step."""


def call(context: InstructionContext, step: Call) -> bool:
    if isinstance(step.callee, Callee):
        _enter(context, step, step.callee.name)
        return False
    for address, rows in grouped(context.integers(step.callee, Purpose.TARGET)):
        name = context.batch.memory.grid.layout.function_at(address)
        if name is None:
            raise context.fault(FaultKind.BAD_TARGET, rows[0], f"calls {address:#x}, where no function lies")
        _enter(context.narrowed(rows), step, name)
    return False


def _enter(context: InstructionContext, step: Call, name: str) -> None:
    batch = context.batch
    routine = batch.grid.routine_named(name)
    if routine is None:
        _serve(context, step, name)
        return
    if len(context.frame.path) >= _DEEPEST:
        raise UndecidedError(f"calls nest more than {_DEEPEST} deep", context.operation.line)
    parameters = routine.parameters
    if len(step.arguments) < len(parameters) and isinstance(last := parameters[-1], Variable) and last.size is None:
        parameters = parameters[:-1]  # an array without a length may be left out
    if routine.is_kernel or (len(parameters), len(routine.results)) != (len(step.arguments), len(step.results)):
        raise context.fault(FaultKind.BAD_TARGET, 0, f"the arguments and results of this call do not fit {name}")
    frame = Frame(
        batch.grid.code_of(routine), Registers(batch.domain, batch.threads.count), len(context.lanes), context
    )
    inside = InstructionContext(batch, frame, context.action, context.lanes)
    for argument, parameter in zip(step.arguments, parameters, strict=True):
        _pass(context, argument, inside, _holder(parameter))
    batch.scheduler.enter(frame, 0, context.lanes)


def _serve(context: InstructionContext, step: Call, name: str) -> None:
    count, service = SERVICES.get(name, (None, None))
    if service is None or count != len(step.arguments):
        raise UndecidedError(f"{name} is called, and the module does not define it", context.operation.line)
    numbers = [
        context.batch.domain.numbers(_fetch(context, each, WORD), Purpose.ADDRESS, context) for each in step.arguments
    ]
    arguments = np.stack([spread(each, len(context.lanes)) for each in numbers], axis=1).tolist()
    answers = [service(context.narrowed(np.array([row])), each) for row, each in enumerate(arguments)]
    for result in step.results:
        width = min(_width(result), WORD)
        _deliver(context, result, width, context.batch.domain.of_numbers(np.array(answers, np.uint64), width))
    context.batch.resume(context)


def leave(context: InstructionContext, step: Leave) -> bool:
    if step.how == "trap":
        raise context.fault(FaultKind.TRAP, 0, "the kernel aborts")
    if step.how == "ret" and context.frame.caller is not None:
        _return(context, context.frame.caller)
        return False
    for frame in context.frame.with_callers():
        _depart(context, frame)
    context.batch.threads.retire(context.lanes)
    context.batch.note_change()
    for observer in context.batch.observers:
        observer.exited(context)
    return False


def _return(context: InstructionContext, callers: InstructionContext) -> None:
    caller = callers.narrowed(np.searchsorted(callers.lanes, context.lanes))
    step = caller.current_step
    assert isinstance(step, Call)
    for formal, result in zip(context.frame.code.routine.results, step.results, strict=True):
        _pass(context, _holder(formal), caller, result)
    _depart(context, context.frame)
    context.batch.resume(caller)


def _depart(context: InstructionContext, frame: Frame) -> None:
    frame.remaining -= len(context.lanes)
    if frame.remaining == 0:
        for region in (*frame.regions.values(), *(allocation.region for allocation in frame.allocations)):
            context.batch.memory.release(region)


def _holder(formal: Formal) -> Holder:
    if isinstance(formal, Variable):
        return formal
    return concat(map(content, formal))


def _width(holder: Holder) -> int:
    return holder.width if isinstance(holder, Term) else 8 * (holder.size or 0)


def _pass(giver: InstructionContext, source: Holder, taker: InstructionContext, target: Holder) -> None:
    if isinstance(source, Variable) and isinstance(target, Variable):
        size = min(source.size or 0, target.size or source.size or 0)
        taker.batch.region_of(taker.frame, target, size)
        for start, length in _pieces(size):
            _store(taker, target, start, length, _load(giver, source, start, length))
    else:
        _deliver(taker, target, _width(target), _fetch(giver, source, _width(target)))


def _pieces(size: int) -> Iterator[tuple[int, int]]:
    """Starts and lengths that cover that many bytes."""
    start = 0
    for length in (8, 4, 2, 1):
        while size - start >= length:
            yield start, length
            start += length


def _fetch(context: InstructionContext, source: Holder, width: int) -> Lanes:
    if isinstance(source, Term):
        return context.value(source.resized(width))
    pieces = {
        symbol(start, 8 * length): _load(context, source, start, length) for start, length in _pieces(source.size or 0)
    }
    whole = concat([constant(0, 0), *pieces]).resized(width)
    return context.batch.domain.evaluate((whole,), pieces.__getitem__)[0]


def _deliver(context: InstructionContext, target: Holder, width: int, values: Lanes) -> None:
    whole = symbol("passed", width)

    def part(low: int, length: int) -> Lanes:
        return context.batch.domain.evaluate((whole.bits(low, length),), lambda _: values)[0]

    if isinstance(target, Variable):
        for start, length in _pieces(width // 8):
            _store(context, target, start, length, part(8 * start, 8 * length))
        return
    low = 0
    for holder in target.operands or (target,):
        if isinstance(holder.attribute, Register):
            context.frame.registers.write(holder.attribute, context.lanes, part(low, holder.width))
        else:
            context.results[holder] = part(low, holder.width)
        low += holder.width


def _offsets(context: InstructionContext, variable: Variable, start: int) -> Indices:
    region = context.batch.region_of(context.frame, variable)
    return context.lanes * (region.stride if region.space == "local" else 0) + start


def _load(context: InstructionContext, variable: Variable, start: int, length: int) -> Lanes:
    storage = context.batch.memory.storage(context.batch.region_of(context.frame, variable))
    return storage.load(_offsets(context, variable, start), length)


def _store(context: InstructionContext, variable: Variable, start: int, length: int, values: Lanes) -> None:
    storage = context.batch.memory.storage(context.batch.region_of(context.frame, variable))
    storage.store(_offsets(context, variable, start), length, spread(values, len(context.lanes)))
