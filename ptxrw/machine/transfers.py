"""The steps that read and write memory."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ptxrw.ir.steps import Access, Atomic, Copy, MemoryLoad, MemoryStore, Step
from ptxrw.machine.domain import Purpose, picked, spread
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.frames import InstructionContext, first
from ptxrw.machine.memory import AccessRequest, ResolvedAccess
from ptxrw.machine.observer import MemoryAccess
from ptxrw.machine.threads import Indices
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.term import TRUE, Term

_LARGEST_COPY = 1 << 20  # more than any shared memory holds


def request_of(context: InstructionContext, access: Access, *, writes: bool) -> AccessRequest:
    return AccessRequest(
        access.space, context.numbers(access.address, Purpose.ADDRESS), access.size, access.alignment, writes
    )


def taking_part(context: InstructionContext, access: Access) -> InstructionContext | None:
    return context if access.when is TRUE else context.where(context.holds(access.when))


def _give_back(
    context: InstructionContext, part: InstructionContext, results: Sequence[Term], values: Sequence[Lanes]
) -> None:
    """Lanes that took no part get undefined results."""
    for result, value in zip(results, values, strict=True):
        if part is context:
            context.results[result] = value
        else:
            whole = spread(context.value(result), len(context.lanes)).copy()
            whole[np.searchsorted(context.lanes, part.lanes)] = value
            context.results[result] = whole


def _joined(reaches: Sequence[ResolvedAccess], parts: Sequence[Lanes]) -> Lanes:
    if len(reaches) == 1:
        return parts[0]
    rows = np.concatenate([reach.rows for reach in reaches if reach.rows is not None])
    return np.concatenate(parts)[np.argsort(rows)]


def _share(values: Lanes, reach: ResolvedAccess) -> Lanes:
    return spread(values if reach.rows is None else picked(values, reach.rows), len(reach.offsets))


def _report(
    context: InstructionContext, step: Step, access: Access, size: int, reach: ResolvedAccess, **values: Sequence[Lanes]
) -> None:
    if context.batch.observers:
        lanes = context.lanes if reach.rows is None else context.lanes[reach.rows]
        shown = {name: tuple(spread(part, len(lanes)) for part in parts) for name, parts in values.items()}
        touch = MemoryAccess(step, access, reach.region, lanes, spread(reach.offsets, len(lanes)), size, **shown)
        for observer in context.batch.observers:
            observer.accessed(context, touch)


def read(
    context: InstructionContext, step: Step, access: Access, request: AccessRequest, count: int = 1
) -> list[Lanes]:
    """The `count` equally wide elements at each address."""
    size, reaches = request.size // count, context.batch.memory.resolve(context, request)
    parts = []
    for reach in reaches:
        parts.append([reach.storage.load(reach.offsets + start, size) for start in range(0, request.size, size)])
        _report(context, step, access, request.size, reach, read=parts[-1])
    return [_joined(reaches, element) for element in zip(*parts, strict=True)]


def write(
    context: InstructionContext, step: Step, access: Access, request: AccessRequest, elements: Sequence[Lanes]
) -> None:
    size, order = request.size // len(elements), context.batch.lane_order
    for reach in context.batch.memory.resolve(context, request):
        shares = [_share(element, reach) for element in elements]
        for index, share in enumerate(shares):
            reach.storage.store(reach.offsets[order] + index * size, size, share[order])
        context.batch.note_change(private=reach.region.space == "local")
        _report(context, step, access, request.size, reach, written=shares)


def load(context: InstructionContext, step: MemoryLoad) -> bool:
    if part := taking_part(context, step.access):
        request = request_of(part, step.access, writes=False)
        _give_back(context, part, step.results, read(part, step, step.access, request, len(step.results)))
    return True


def store(context: InstructionContext, step: MemoryStore) -> bool:
    if part := taking_part(context, step.access):
        write(part, step, step.access, request_of(part, step.access, writes=True), part.values(step.values))
    return True


def atomic(context: InstructionContext, step: Atomic) -> bool:
    if part := taking_part(context, step.access):
        reaches = context.batch.memory.resolve(part, request_of(part, step.access, writes=True))
        _give_back(context, part, [step.old], [_joined(reaches, [_update(part, step, reach) for reach in reaches])])
    return True


def _update(context: InstructionContext, step: Atomic, reach: ResolvedAccess) -> Lanes:
    batch, size = context.batch, step.access.size
    # Registers are read in ascending lanes, so the operands are taken before the accesses are shuffled.
    operands = {term: context.value(term) for term in batch.inputs_of(step.new) if term is not step.old}
    rows = (np.arange(len(context.lanes)) if reach.rows is None else reach.rows)[batch.lane_order]

    def new_values(accesses: Indices, old: Lanes) -> Lanes:
        chosen = {term: picked(values, rows[accesses]) for term, values in operands.items()} | {step.old: old}
        return spread(batch.domain.evaluate((step.new,), chosen.__getitem__)[0], len(accesses))

    old = batch.domain.update(reach.storage, reach.offsets[batch.lane_order], step, new_values)
    new = new_values(np.arange(len(rows)), old)
    if (reach.storage.load(reach.offsets[batch.lane_order], size) != old).any():
        batch.note_change()
    _report(context, step, step.access, size, reach, read=[old[batch.lane_order]], written=[new[batch.lane_order]])
    return old[batch.lane_order]


def copy(context: InstructionContext, step: Copy) -> bool:
    """The bytes land at once, which is one of the moments that are allowed."""
    if (part := taking_part(context, step.target)) is None:
        return True
    filled = part.integers(step.filled, Purpose.COUNT)
    copied = np.minimum(part.integers(step.copied, Purpose.COUNT), filled) * part.holds(step.source.when)
    if (excessive := filled > _LARGEST_COPY).any():
        raise part.fault(FaultKind.OUT_OF_BOUNDS, first(excessive), f"copies {filled[first(excessive)]} bytes")
    if step.bulk and (ragged := filled % step.target.alignment != 0).any():
        message = f"copies {filled[first(ragged)]} bytes, which is no multiple of {step.target.alignment}"
        raise part.fault(FaultKind.MISALIGNED, first(ragged), message)
    unit = 1 if ((copied | filled) & 3).any() else 4
    nothing = np.zeros_like(copied)
    if copied.any():
        values = read(*pieces(part, step, step.source, (nothing, copied), unit, writes=False))
        write(*pieces(part, step, step.target, (nothing, copied), unit, writes=True), values)
    if (copied < filled).any():
        zeros = context.batch.domain.of_numbers(np.zeros(1, np.uint64), 8 * unit)
        write(*pieces(part, step, step.target, (copied, filled), unit, writes=True), [zeros])
    if step.signal is not None:
        context.batch.mbarriers.land(part, step.signal, filled)
    return True


def pieces(
    context: InstructionContext, step: Copy, access: Access, span: tuple[Indices, Indices], unit: int, *, writes: bool
) -> tuple[InstructionContext, Step, Access, AccessRequest]:
    """Each lane's bytes from the start of its span to the end, as accesses of `unit` bytes."""
    starts, stops = span
    bases = context.integers(access.address, Purpose.ADDRESS)
    if (misaligned := (bases % access.alignment != 0) & (starts < stops)).any():
        stray = context.narrowed(np.flatnonzero(misaligned))
        context.batch.memory.resolve(
            stray, AccessRequest(access.space, bases[misaligned].view(np.uint64), unit, access.alignment, writes)
        )
    counts = (stops - starts) // unit
    rows = np.repeat(np.arange(len(counts)), counts)
    numbers = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    addresses = ((bases + starts)[rows] + numbers * unit).view(np.uint64)
    return context.narrowed(rows), step, access, AccessRequest(access.space, addresses, unit, unit, writes)
