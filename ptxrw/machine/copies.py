"""Copies of a run of bytes, which may fill, mask or reduce."""

import numpy as np

from ptxrw.ir.steps import Access, Copy, ElementUpdate, Queue, Step
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.domain import Purpose
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.lanes import Indices, first
from ptxrw.machine.memory.access import AccessRequest
from ptxrw.machine.transfers import active_lanes, read, update, write
from ptxrw.terms.evaluation import Lanes

_LARGEST_COPY = 1 << 20  # more than any shared memory holds
_WORD = 4


def copy(context: InstructionContext, step: Copy) -> bool:
    if (part := active_lanes(context, step.target)) is None:
        return True
    filled = _checked_size(part, step)
    nothing = np.zeros_like(filled)
    start, end = (part.integers(each, Purpose.COUNT) for each in step.ignored) if step.ignored else (nothing, nothing)
    copied = np.minimum(part.integers(step.copied, Purpose.COUNT), filled) * part.holds(step.source.when)
    start = np.minimum(start, copied)
    stop = np.maximum(copied - end, start)
    unit = 1 if step.byte_mask is not None or ((start | stop | filled) % _WORD).any() else _WORD
    _move(part, step, (start, stop), unit if step.update is None else step.update.atomic.access.size)
    if (copied < filled).any():
        zeros = context.domain.of_numbers(np.zeros(1, np.uint64), 8 * unit)
        write(*_pieces(part, step, step.target, (copied, filled), unit, writes=True), [zeros])
    for span in ((nothing, start), (stop, copied)) if step.ignored else ():
        if count := int((span[1] - span[0]).sum()) // unit:
            write(*_pieces(part, step, step.target, span, unit, writes=True), [part.domain.undefined(8 * unit, count)])
    return True


def _checked_size(context: InstructionContext, step: Copy) -> Indices:
    sizes = context.integers(step.filled, Purpose.COUNT)
    if (excessive := sizes.view(np.uint64) > _LARGEST_COPY).any():
        raise context.fault(FaultKind.OUT_OF_BOUNDS, first(excessive), f"copies {sizes[first(excessive)]} bytes")
    if context.queue is Queue.BULK and (ragged := sizes % step.target.alignment != 0).any():
        message = f"copies {sizes[first(ragged)]} bytes, which is no multiple of {step.target.alignment}"
        raise context.fault(FaultKind.MISALIGNED, first(ragged), message)
    return sizes


def _move(context: InstructionContext, step: Copy, span: tuple[Indices, Indices], unit: int) -> None:
    if (span[0] == span[1]).all():
        return
    (values,) = read(*_pieces(context, step, step.source, span, unit, writes=False))
    writers, _, _, request = _pieces(context, step, step.target, span, unit, writes=True)
    if step.update is not None:
        _reduce_into(writers, step.update, request, values)
    elif step.byte_mask is None:
        write(writers, step, step.target, request, [values])
    else:
        masks = context.integers(step.byte_mask, Purpose.COUNT).repeat(span[1] - span[0])
        if len(kept := np.flatnonzero(masks >> request.addresses.view(np.int64) % step.byte_mask.width & 1)):
            chosen = AccessRequest(request.space, request.addresses[kept], unit, unit, writes=True)
            write(writers.narrowed(kept), step, step.target, chosen, [values[kept]])


def _reduce_into(context: InstructionContext, how: ElementUpdate, request: AccessRequest, elements: Lanes) -> None:
    """Combines each element with memory. The context has a row for each address, so it may name a lane many times."""
    context.results[how.element] = elements
    update(context, how.atomic, request)


def _pieces(
    context: InstructionContext, step: Step, access: Access, span: tuple[Indices, Indices], unit: int, *, writes: bool
) -> tuple[InstructionContext, Step, Access, AccessRequest]:
    """Cuts each lane's span of bytes into accesses of `unit` bytes. Returns the arguments for `read` or `write`."""
    starts, stops = span
    bases = context.integers(access.address, Purpose.ADDRESS)
    if (misaligned := (bases & access.alignment - 1 != 0) & (starts < stops)).any():
        stray = context.narrowed(np.flatnonzero(misaligned))
        stray.resolve(AccessRequest(access.space, bases[misaligned].view(np.uint64), unit, access.alignment, writes))
    counts = (stops - starts) // unit
    rows = np.arange(len(counts)).repeat(counts)
    origins = bases + starts - (counts.cumsum() - counts) * unit  # as if each lane's pieces began at row 0
    addresses = (origins.repeat(counts) + np.arange(0, len(rows) * unit, unit)).view(np.uint64)
    return context.narrowed(rows), step, access, AccessRequest(access.space, addresses, unit, unit, writes)
