"""Calls, returns and exits."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from ptxrw.errors import UndecidedError
from ptxrw.isa.operands import Callee, Operand, Register, Variable, atoms
from ptxrw.isa.state import content
from ptxrw.isa.steps import Call, Leave
from ptxrw.machine.domain import Need, grouped, spread
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.frames import Activation, Frame, Registers
from ptxrw.machine.services import SERVICES
from ptxrw.machine.threads import Indices
from ptxrw.terms.evaluation import WORD, Lanes
from ptxrw.terms.term import Term, concat, constant, symbol

_DEEPEST = 1000

Holder: TypeAlias = Variable | Term
"""Where an argument or result is: a `.param` variable, registers side by side, or the result of a step."""


def call(site: Activation, step: Call) -> bool:
    if isinstance(step.callee, Callee):
        _enter(site, step, step.callee.name)
        return False
    for address, rows in grouped(site.integers(step.callee, Need.TARGET)):
        name = site.batch.memory.grid.layout.function_at(address)
        if name is None:
            raise site.fault(FaultKind.BAD_TARGET, rows[0], f"calls {address:#x}, where no function lies")
        _enter(site.narrowed(rows), step, name)
    return False


def _enter(site: Activation, step: Call, name: str) -> None:
    batch = site.batch
    routine = batch.grid.routine_named(name)
    if routine is None:
        _serve(site, step, name)
        return
    if len(site.frame.path) >= _DEEPEST:
        raise UndecidedError(f"calls nest more than {_DEEPEST} deep", site.operation.line)
    parameters = routine.parameters
    if len(step.arguments) < len(parameters) and isinstance(last := parameters[-1], Variable) and last.size is None:
        parameters = parameters[:-1]  # an array without a length may be left out
    if routine.is_kernel or (len(parameters), len(routine.results)) != (len(step.arguments), len(step.results)):
        raise site.fault(FaultKind.BAD_TARGET, 0, f"the arguments and results of this call do not fit {name}")
    frame = Frame(batch.grid.code_of(routine), Registers(batch.domain, batch.threads.count), len(site.lanes), site)
    inside = Activation(batch, frame, site.action, site.lanes)
    for argument, parameter in zip(step.arguments, parameters, strict=True):
        _pass(site, argument, inside, _holder(parameter))
    batch.scheduler.enter(frame, 0, site.lanes)


def _serve(site: Activation, step: Call, name: str) -> None:
    count, service = SERVICES.get(name, (None, None))
    if service is None or count != len(step.arguments):
        raise UndecidedError(f"{name} is called, and the module does not define it", site.operation.line)
    numbers = [site.batch.domain.numbers(_fetch(site, each, WORD), Need.ADDRESS, site) for each in step.arguments]
    arguments = np.stack([spread(each, len(site.lanes)) for each in numbers], axis=1).tolist()
    answers = [service(site.narrowed(np.array([row])), each) for row, each in enumerate(arguments)]
    for result in step.results:
        width = min(_width(result), WORD)
        _deliver(site, result, width, site.batch.domain.of_numbers(np.array(answers, np.uint64), width))
    site.batch.resume(site)


def leave(site: Activation, step: Leave) -> bool:
    if step.how == "trap":
        raise site.fault(FaultKind.TRAP, 0, "the kernel aborts")
    if step.how == "ret" and site.frame.caller is not None:
        _return(site, site.frame.caller)
        return False
    for frame in site.frame.with_callers():
        _depart(site, frame)
    site.batch.threads.retire(site.lanes)
    site.batch.note_change()
    for observer in site.batch.observers:
        observer.exited(site)
    return False


def _return(site: Activation, callers: Activation) -> None:
    caller = callers.narrowed(np.searchsorted(callers.lanes, site.lanes))
    step = caller.current_step
    assert isinstance(step, Call)
    for formal, result in zip(site.frame.code.routine.results, step.results, strict=True):
        _pass(site, _holder(formal), caller, result)
    _depart(site, site.frame)
    site.batch.resume(caller)


def _depart(site: Activation, frame: Frame) -> None:
    frame.remaining -= len(site.lanes)
    if frame.remaining == 0:
        for region in (*frame.regions.values(), *(allocation.region for allocation in frame.allocations)):
            site.batch.memory.release(region)


def _holder(formal: Operand) -> Holder:
    if isinstance(formal, Variable):
        return formal
    return concat(content(register) for register in atoms(formal) if isinstance(register, Register))


def _width(holder: Holder) -> int:
    return holder.width if isinstance(holder, Term) else 8 * (holder.size or 0)


def _pass(giver: Activation, source: Holder, taker: Activation, target: Holder) -> None:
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


def _fetch(site: Activation, source: Holder, width: int) -> Lanes:
    if isinstance(source, Term):
        return site.value(source.resized(width))
    pieces = {
        symbol(start, 8 * length): _load(site, source, start, length) for start, length in _pieces(source.size or 0)
    }
    whole = concat([constant(0, 0), *pieces]).resized(width)
    return site.batch.domain.evaluate((whole,), pieces.__getitem__)[0]


def _deliver(site: Activation, target: Holder, width: int, values: Lanes) -> None:
    whole = symbol("passed", width)

    def part(low: int, length: int) -> Lanes:
        return site.batch.domain.evaluate((whole.bits(low, length),), lambda _: values)[0]

    if isinstance(target, Variable):
        for start, length in _pieces(width // 8):
            _store(site, target, start, length, part(8 * start, 8 * length))
        return
    low = 0
    for holder in target.operands or (target,):
        if isinstance(holder.attribute, Register):
            site.frame.registers.write(holder.attribute, site.lanes, part(low, holder.width))
        else:
            site.results[holder] = part(low, holder.width)
        low += holder.width


def _offsets(site: Activation, variable: Variable, start: int) -> Indices:
    region = site.batch.region_of(site.frame, variable)
    return site.lanes * (region.stride if region.space == "local" else 0) + start


def _load(site: Activation, variable: Variable, start: int, length: int) -> Lanes:
    storage = site.batch.memory.storage(site.batch.region_of(site.frame, variable))
    return storage.load(_offsets(site, variable, start), length)


def _store(site: Activation, variable: Variable, start: int, length: int, values: Lanes) -> None:
    storage = site.batch.memory.storage(site.batch.region_of(site.frame, variable))
    storage.store(_offsets(site, variable, start), length, spread(values, len(site.lanes)))
