"""Copies of a run of bytes."""

import numpy as np

from ptxrw.ir.steps import Access, Copy, Queue, Step
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.domain import Purpose
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.lanes import Indices, first
from ptxrw.machine.memory.access import AccessRequest
from ptxrw.machine.transfers import active_lanes, read, write

_LARGEST_COPY = 1 << 20  # more than any shared memory holds


def copy(context: InstructionContext, step: Copy) -> bool:
    if (part := active_lanes(context, step.target)) is None:
        return True
    filled = part.integers(step.filled, Purpose.COUNT)
    copied = np.minimum(part.integers(step.copied, Purpose.COUNT), filled) * part.holds(step.source.when)
    if (excessive := filled > _LARGEST_COPY).any():
        raise part.fault(FaultKind.OUT_OF_BOUNDS, first(excessive), f"copies {filled[first(excessive)]} bytes")
    if context.queue is Queue.BULK and (ragged := filled % step.target.alignment != 0).any():
        message = f"copies {filled[first(ragged)]} bytes, which is no multiple of {step.target.alignment}"
        raise part.fault(FaultKind.MISALIGNED, first(ragged), message)
    unit = 1 if ((copied | filled) & 3).any() else 4
    nothing = np.zeros_like(copied)
    if copied.any():
        values = read(*pieces(part, step, step.source, (nothing, copied), unit, writes=False))
        write(*pieces(part, step, step.target, (nothing, copied), unit, writes=True), values)
    if (copied < filled).any():
        zeros = context.domain.of_numbers(np.zeros(1, np.uint64), 8 * unit)
        write(*pieces(part, step, step.target, (copied, filled), unit, writes=True), [zeros])
    return True


def pieces(
    context: InstructionContext, step: Step, access: Access, span: tuple[Indices, Indices], unit: int, *, writes: bool
) -> tuple[InstructionContext, Step, Access, AccessRequest]:
    """Cuts each lane's span of bytes into accesses of `unit` bytes. Returns the arguments for `read` or `write`."""
    starts, stops = span
    bases = context.integers(access.address, Purpose.ADDRESS)
    if (misaligned := (bases % access.alignment != 0) & (starts < stops)).any():
        stray = context.narrowed(np.flatnonzero(misaligned))
        stray.resolve(AccessRequest(access.space, bases[misaligned].view(np.uint64), unit, access.alignment, writes))
    counts = (stops - starts) // unit
    rows = np.repeat(np.arange(len(counts)), counts)
    numbers = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    addresses = ((bases + starts)[rows] + numbers * unit).view(np.uint64)
    return context.narrowed(rows), step, access, AccessRequest(access.space, addresses, unit, unit, writes)
