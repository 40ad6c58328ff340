"""The call stack: frames, the passing of arguments and results, and `alloca`."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from ptxrw.ir.program import Routine
from ptxrw.ir.steps import Allocate, Call, RestoreStack, SaveStack
from ptxrw.ir.symbols import Callee, Formal, Register, Variable, content
from ptxrw.machine.context import Allocation, Frame, InstructionContext, Registers
from ptxrw.machine.decoding import DecodedRoutine
from ptxrw.machine.domain import Purpose
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.lanes import Indices, broadcast, grouped
from ptxrw.machine.runtime import Runtime
from ptxrw.terms.evaluation import WORD, Lanes
from ptxrw.terms.term import Term, concat, constant, symbol
from ptxrw.undecided import UndecidedError

_DEEPEST = 1000
_LARGEST_STACK = 512 << 10  # bytes of local memory that a thread can have

Holder: TypeAlias = Variable | Term
"""Where an argument or result is: a `.param` variable, registers side by side, or the result of a step."""


def callees(context: InstructionContext, step: Call) -> Iterator[tuple[InstructionContext, str]]:
    """Yields each function that is called, with the lanes that call it."""
    if isinstance(step.callee, Callee):
        yield context, step.callee.name
        return
    for address, rows in grouped(context.integers(step.callee, Purpose.TARGET)):
        name = context.memory.grid.layout.function_at(address)
        if name is None:
            raise context.fault(FaultKind.BAD_TARGET, rows[0], f"calls {address:#x}, where no function lies")
        yield context.narrowed(rows), name


def push_frame(context: InstructionContext, step: Call, code: DecodedRoutine) -> Frame:
    """Makes the callee's frame, and passes the arguments into it."""
    routine = code.routine
    if len(context.frame.path) >= _DEEPEST:
        raise UndecidedError(f"calls nest more than {_DEEPEST} deep")
    parameters = routine.parameters
    if len(step.arguments) < len(parameters) and isinstance(last := parameters[-1], Variable) and last.size is None:
        parameters = parameters[:-1]  # an array without a length may be left out
    if routine.is_kernel or (len(parameters), len(routine.results)) != (len(step.arguments), len(step.results)):
        raise context.fault(
            FaultKind.BAD_TARGET, 0, f"the arguments and results of this call do not fit {routine.name}"
        )
    if isinstance(step.callee, Term):
        _check_prototype(context, step, routine)
    frame = Frame(code, Registers(context.domain, context.threads.count), len(context.lanes), context)
    inside = InstructionContext(context.state, frame, context.decoded, context.lanes)
    for argument, parameter in zip(step.arguments, parameters, strict=True):
        _pass(context, argument, inside, _holder(parameter))
    return frame


def _check_prototype(context: InstructionContext, step: Call, routine: Routine) -> None:
    """Only a run shows whether the function behind a pointer has the sizes that the call's prototype promises."""
    for noun, holders, formals in (
        ("argument", step.arguments, routine.parameters),
        ("result", step.results, routine.results),
    ):
        for number, (holder, formal) in enumerate(zip(holders, formals, strict=False), 1):
            given, wanted = _width(holder), _width(_holder(formal))
            # A constant and a discarded result have no width of their own.
            is_sized = isinstance(holder, Variable) or (noun == "argument" and holder.value is None)
            if is_sized and wanted and given != wanted:
                message = f"calls {routine.name}, whose {noun} {number} has {wanted} bits and not {given}"
                raise context.fault(FaultKind.BAD_TARGET, 0, message)


def call_runtime(context: InstructionContext, step: Call, name: str, runtime: Runtime) -> None:
    """Runs a function that the driver supplies, for one lane after another."""
    count, function = runtime.functions.get(name, (None, None))
    if function is None or count != len(step.arguments):
        raise UndecidedError(f"{name} is called, and the module does not define it")
    numbers = [context.domain.numbers(_fetch(context, each, WORD), Purpose.ARGUMENT) for each in step.arguments]
    arguments = np.stack([broadcast(each, len(context.lanes)) for each in numbers], axis=1).tolist()
    answers = [function(context.narrowed(np.array([row])), each) for row, each in enumerate(arguments)]
    for result in step.results:
        width = min(_width(result), WORD)
        _deliver(context, result, width, context.domain.of_numbers(np.array(answers, np.uint64), width))


def pop_frame(context: InstructionContext, callers: InstructionContext) -> InstructionContext:
    """Passes the results back, and returns the context in which these lanes made the call."""
    caller = callers.narrowed(np.searchsorted(callers.lanes, context.lanes))
    step = caller.current_step
    assert isinstance(step, Call)
    for formal, result in zip(context.frame.code.routine.results, step.results, strict=True):
        _pass(context, _holder(formal), caller, result)
    _leave_frame(context, context.frame)
    return caller


def exit_threads(context: InstructionContext) -> None:
    for frame in context.frame.with_callers():
        _leave_frame(context, frame)
    context.threads.retire(context.lanes)
    context.note_change()
    for observer in context.state.observers:
        observer.exited(context)


def _leave_frame(context: InstructionContext, frame: Frame) -> None:
    frame.remaining -= len(context.lanes)
    if frame.remaining == 0:
        for region in (*frame.regions.values(), *(allocation.region for allocation in frame.allocations)):
            context.memory.release(region)


def _holder(formal: Formal) -> Holder:
    if isinstance(formal, Variable):
        return formal
    return concat(map(content, formal))


def _width(holder: Holder) -> int:
    return holder.width if isinstance(holder, Term) else 8 * (holder.size or 0)


def _pass(sender: InstructionContext, source: Holder, receiver: InstructionContext, target: Holder) -> None:
    if isinstance(source, Variable) and isinstance(target, Variable):
        size = min(source.size or 0, target.size or source.size or 0)
        receiver.state.region_of(receiver.frame, target, size)
        for start, length in _pieces(size):
            _store(receiver, target, start, length, _load(sender, source, start, length))
    else:
        _deliver(receiver, target, _width(target), _fetch(sender, source, _width(target)))


def _pieces(size: int) -> Iterator[tuple[int, int]]:
    """Yields the starts and lengths of aligned accesses that cover that many bytes."""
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
    return context.domain.evaluate((whole,), pieces.__getitem__)[0]


def _deliver(context: InstructionContext, target: Holder, width: int, values: Lanes) -> None:
    whole = symbol("passed", width)

    def part(low: int, length: int) -> Lanes:
        return context.domain.evaluate((whole.bits(low, length),), lambda _: values)[0]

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
    region = context.state.region_of(context.frame, variable)
    return context.lanes * (region.stride if region.space == "local" else 0) + start


def _load(context: InstructionContext, variable: Variable, start: int, length: int) -> Lanes:
    storage = context.memory.storage(context.state.region_of(context.frame, variable))
    return storage.load(_offsets(context, variable, start), length)


def _store(context: InstructionContext, variable: Variable, start: int, length: int, values: Lanes) -> None:
    storage = context.memory.storage(context.state.region_of(context.frame, variable))
    storage.store(_offsets(context, variable, start), length, broadcast(values, len(context.lanes)))


def allocate(context: InstructionContext, step: Allocate) -> bool:
    frame, stack = context.frame, context.memory.stack
    domain, width = context.domain, step.address.width
    addresses = domain.of_numbers(np.zeros(len(context.lanes), np.uint64), width)
    for size, rows in grouped(context.integers(step.size, Purpose.COUNT).view(np.uint64)):
        if size > _LARGEST_STACK:
            raise UndecidedError(f"the executor's stack cannot hold {size} bytes")
        region = stack.allocate(f"memory from line {context.operation.line}", size, alignment=step.alignment)
        frame.allocations.append(Allocation(frame.allocations_made, region, context.lanes[rows]))
        addresses[rows] = domain.addresses(region, np.zeros(1, np.int64), width)
    frame.allocations_made += 1
    context.results[step.address] = addresses
    context.note_change(private=True)
    return True


def save_stack(context: InstructionContext, step: SaveStack) -> bool:
    """A stack mark is the number of allocations that the frame has made."""
    mark = context.frame.allocations_made ^ context.state.settings.arrangement.inverted_bits(step.mark.width)
    context.results[step.mark] = context.domain.handle(mark, step.mark.width, Purpose.MARK)
    return True


def restore_stack(context: InstructionContext, step: RestoreStack) -> bool:
    inverted = np.uint64(context.state.settings.arrangement.inverted_bits(step.mark.width))
    marks, allocations = context.integers(step.mark, Purpose.MARK).view(np.uint64) ^ inverted, context.frame.allocations
    if (marks > context.frame.allocations_made).any():
        raise UndecidedError(
            "the stack is restored to a value that no `stacksave` of this call gave", context.operation.line
        )
    for allocation in allocations:
        allocation.lanes = np.setdiff1d(allocation.lanes, context.lanes[marks <= allocation.number])
        if not len(allocation.lanes):
            context.memory.release(allocation.region)
    allocations[:] = [allocation for allocation in allocations if len(allocation.lanes)]
    return True
