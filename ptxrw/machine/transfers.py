"""Loads, stores and atomics."""

from collections.abc import Sequence

import numpy as np

from ptxrw.ir.steps import Access, Atomic, MemoryLoad, MemoryStore, Step
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.domain import Purpose
from ptxrw.machine.lanes import Indices, broadcast, picked
from ptxrw.machine.memory.access import AccessRequest, ResolvedAccess
from ptxrw.machine.observer import MemoryAccess
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.term import TRUE, Term

# The work of an access to one region, and of each of its bytes. Observers add to it, and the race detector
# charges by itself for what it must look at cell by cell.
_ACCESS_WORK, _BYTE_WORK = 40, 0.003
_OBSERVED_ACCESS_WORK, _OBSERVED_BYTE_WORK = 30, 0.004


def request_of(context: InstructionContext, access: Access, *, writes: bool) -> AccessRequest:
    return AccessRequest(
        access.space, context.numbers(access.address, Purpose.ADDRESS), access.size, access.alignment, writes
    )


def active_lanes(context: InstructionContext, access: Access) -> InstructionContext | None:
    return context if access.when is TRUE else context.where(context.holds(access.when))


def _set_results(
    context: InstructionContext, part: InstructionContext, results: Sequence[Term], values: Sequence[Lanes]
) -> None:
    """Sets the results of the lanes in `part`. Those of the other lanes are undefined."""
    for result, value in zip(results, values, strict=True):
        if part is context:
            context.results[result] = value
        else:
            whole = broadcast(context.value(result), len(context.lanes)).copy()
            whole[np.searchsorted(context.lanes, part.lanes)] = value
            context.results[result] = whole


def _joined(resolved: Sequence[ResolvedAccess], parts: Sequence[Lanes]) -> Lanes:
    if len(resolved) == 1:
        return parts[0]
    rows = np.concatenate([target.rows for target in resolved if target.rows is not None])
    return np.concatenate(parts)[np.argsort(rows)]


def _part_for(values: Lanes, target: ResolvedAccess) -> Lanes:
    return broadcast(values if target.rows is None else picked(values, target.rows), len(target.offsets))


def account_for(
    context: InstructionContext,
    step: Step,
    access: Access,
    size: int,
    target: ResolvedAccess,
    read: Sequence[Lanes] = (),
    written: Sequence[Lanes] = (),
    overwritten: Sequence[Lanes] = (),
) -> None:
    state, region, offsets = context.state, target.region, target.offsets
    state.domain.work += _ACCESS_WORK + len(offsets) * size * _BYTE_WORK
    if not state.listeners.accessed:
        return
    if region.space in ("shared", "global", "tensor"):  # only these are checked for races
        observing = _OBSERVED_ACCESS_WORK + len(offsets) * size * _OBSERVED_BYTE_WORK
        state.domain.work += state.listeners.access_price * observing
    lanes = context.lanes if target.rows is None else context.lanes[target.rows]
    if len(offsets) < len(lanes):  # all read one address
        offsets, read = broadcast(offsets, len(lanes)), [broadcast(part, len(lanes)) for part in read]
    event = MemoryAccess(
        step,
        access,
        region,
        lanes,
        offsets,
        target.span,
        size,
        context.queue,
        tuple(read),
        tuple(written),
        tuple(overwritten),
    )
    for accessed in state.listeners.accessed:
        accessed(context, event)


def _elements(target: ResolvedAccess, size: int, count: int) -> list[Lanes]:
    """Loads that many consecutive elements from each offset, in one gather."""
    if count == 1:
        return [target.storage.load(target.offsets, size)]
    offsets = np.arange(0, count * size, size)[:, None] + target.offsets
    return list(target.storage.load(offsets.ravel(), size).reshape(count, -1))


def read(
    context: InstructionContext, step: Step, access: Access, request: AccessRequest, count: int = 1
) -> list[Lanes]:
    """Returns the `count` equally wide elements at each address."""
    resolved, parts = context.resolve(request), []
    for target in resolved:
        parts.append(_elements(target, request.size // count, count))
        account_for(context, step, access, request.size, target, read=parts[-1])
    return parts[0] if len(parts) == 1 else [_joined(resolved, element) for element in zip(*parts, strict=True)]


def write(
    context: InstructionContext, step: Step, access: Access, request: AccessRequest, elements: Sequence[Lanes]
) -> None:
    size, order = request.size // len(elements), context.state.lane_order
    for target in context.resolve(request):
        parts = [_part_for(element, target) for element in elements]
        before = _elements(target, size, len(elements)) if _may_be_stale(context, access) else ()
        for index, part in enumerate(parts):
            target.storage.store(target.offsets[order] + index * size, size, part[order])
        context.note_change(private=target.region.space == "local")
        account_for(context, step, access, request.size, target, written=parts, overwritten=before)


def _may_be_stale(context: InstructionContext, access: Access) -> bool:
    return access.order != "weak" and context.state.settings.stale_loads is not None


def _load_stale(context: InstructionContext, part: InstructionContext, step: MemoryLoad) -> InstructionContext | None:
    """Serves the lanes that get a stale value, which no observer is told of. Returns the other lanes."""
    target, *others = part.resolve(request_of(part, step.access, writes=False))
    stale_values = context.state.settings.stale_loads
    if others or len(step.results) > 1 or stale_values is None:
        return part
    is_stale, values = stale_values(part, step, target.region, broadcast(target.offsets, len(part.lanes)))
    if stale := part.where(is_stale):
        _set_results(context, stale, step.results, [values[is_stale]])
        context.note_change()  # a loop that polls will get another value
    return part.where(~is_stale)


def load(context: InstructionContext, step: MemoryLoad) -> bool:
    part = active_lanes(context, step.access)
    if part and _may_be_stale(context, step.access):
        part = _load_stale(context, part, step)
    if part:
        request = request_of(part, step.access, writes=False)
        _set_results(context, part, step.results, read(part, step, step.access, request, len(step.results)))
    return True


def store(context: InstructionContext, step: MemoryStore) -> bool:
    if part := active_lanes(context, step.access):
        write(part, step, step.access, request_of(part, step.access, writes=True), part.values(step.values))
    return True


def atomic(context: InstructionContext, step: Atomic) -> bool:
    if part := active_lanes(context, step.access):
        _set_results(context, part, [step.old], [update(part, step, request_of(part, step.access, writes=True))])
    return True


def update(context: InstructionContext, step: Atomic, request: AccessRequest) -> Lanes:
    """Runs the atomic at each address, and returns what it found there."""
    resolved = context.resolve(request)
    return _joined(resolved, [_update(context, step, target) for target in resolved])


def _update(context: InstructionContext, step: Atomic, target: ResolvedAccess) -> Lanes:
    state, size = context.state, step.access.size
    # Registers are read in ascending lanes, so the operands are taken before the accesses are shuffled.
    operands = {term: context.value(term) for term in state.inputs_of(step.new) if term is not step.old}
    rows = (np.arange(len(context.lanes)) if target.rows is None else target.rows)[state.lane_order]

    def new_values(accesses: Indices, old: Lanes) -> Lanes:
        chosen = {term: picked(values, rows[accesses]) for term, values in operands.items()} | {step.old: old}
        return broadcast(state.domain.evaluate((step.new,), chosen.__getitem__)[0], len(accesses))

    old = state.domain.update(target.storage, target.offsets[state.lane_order], step, new_values)
    new = new_values(np.arange(len(rows)), old)
    if (target.storage.load(target.offsets[state.lane_order], size) != old).any():
        context.note_change()
    account_for(context, step, step.access, size, target, read=[old[state.lane_order]], written=[new[state.lane_order]])
    return old[state.lane_order]
