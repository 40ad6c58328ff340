"""Runs the partial meanings of opaque operations, so that a search for hazards can go on past them.

Their results stay undefined. But they make the accesses that they are certain to make, and take part in the protocols
of waiting, so a race with them shows. Observers see each access as a piece of a `Copy`.
"""

from dataclasses import replace

import numpy as np

from ptxrw.ir.matrices import TILE_UNIT
from ptxrw.ir.steps import (
    Access,
    Async,
    Copy,
    MbarrierUpdate,
    MemoryLoad,
    PartialStep,
    Queue,
    ReadSource,
    Step,
    TensorLoad,
)
from ptxrw.machine import transfers
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.copies import pieces
from ptxrw.machine.domain import Purpose
from ptxrw.machine.observer import InstructionView
from ptxrw.machine.sync.mbarrier_steps import Mbarriers
from ptxrw.terms.term import constant
from ptxrw.undecided import UndecidedError

_WORD = 4
_NO_BYTES = constant(0, 32)
_UNKNOWN = Access("shared", constant(0, 64), 0, TILE_UNIT)


def has_partial_meaning(view: InstructionView) -> bool:
    return view.decoded.partial_meaning is not None


def writes_no_memory(view: InstructionView) -> bool:
    """Accepts only the operations past which a run still shows how far each buffer is used."""
    meaning = view.decoded.partial_meaning
    return meaning is not None and not meaning.writes_memory


def run_partial_step(context: InstructionContext, step: Step | PartialStep, mbarriers: Mbarriers) -> None:
    match step:
        case ReadSource(source, size, is_tile):
            copy: Step = MemoryLoad(source, ()) if is_tile else Copy(_UNKNOWN, source, size, size)
            spans = (np.zeros_like(context.lanes), context.integers(size, Purpose.COUNT))
            transfers.read(*pieces(_begun(context, Async(Queue.BULK, ())), copy, source, spans, _WORD, writes=False))
        case TensorLoad(target, signal):
            _load_tensor(context, target, signal, mbarriers)
        case _:
            _begun(context, step)


def _begun(context: InstructionContext, step: Step) -> InstructionContext:
    """Returns the context as if the operation consisted of that step, which has just begun."""
    begun = InstructionContext(context.state, context.frame, replace(context.decoded, effects=(step,)), context.lanes)
    begun.done = 1
    for observer in context.state.observers:
        observer.stepping(begun, step)
    return begun


def _load_tensor(context: InstructionContext, target: Access, signal: Access, mbarriers: Mbarriers) -> None:
    if not mbarriers.defer_landing(context, signal):
        raise UndecidedError("the size of this tensor copy lies in its map, and no `expect_tx` before it gives one")
    copy, landing = (
        Copy(target, _UNKNOWN, _NO_BYTES, _NO_BYTES),
        MbarrierUpdate(signal, _NO_BYTES, _NO_BYTES, _NO_BYTES),
    )
    context = _begun(context, Async(Queue.BULK, (), landing))
    words = [np.array([context.time], np.uint64)] * (TILE_UNIT // _WORD)
    transfers.write(context, copy, target, transfers.request_of(context, target, writes=True), words)
    mbarriers.update(context, landing)
