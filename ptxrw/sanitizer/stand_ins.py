"""What a search for hazards does in place of instructions that have no meaning here.

Their results stay unknown. But they make the accesses that they are certain to make, and take their part in the
protocols of waiting, so that the run can go on and a race with them shows.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.spaces import BLOCK_SHARED_STRIDE
from ptxrw.ir.steps import Access, AwaitCopies, CommitCopies, Copy, Step
from ptxrw.ir.symbols import content
from ptxrw.ir.types import TYPES
from ptxrw.isa.accesses import access_at
from ptxrw.isa.builder import value_of
from ptxrw.isa.families.copies import COUNTS_BYTES
from ptxrw.isa.operands import Address
from ptxrw.machine import transfers
from ptxrw.machine.domain import Purpose, grouped
from ptxrw.machine.frames import InstructionContext
from ptxrw.machine.memory import AccessRequest
from ptxrw.machine.threads import WARPGROUP_WARPS, Indices
from ptxrw.sanitizer.tiles import DESCRIPTOR_REACH, UNIT, Tile, tiles_of
from ptxrw.syntax.tree import Integer
from ptxrw.terms.term import constant
from ptxrw.undecided import UndecidedError

_COMPUTING = frozenset({"wgmma", "mma", "setmaxnreg", "tex", "tld4", "txq", "suld", "suq"})
_WORD = 4
_NOTHING = constant(0, 32)
_SOMEWHERE = Access("shared", constant(0, 64), 0, UNIT)


def stand_in(context: InstructionContext) -> bool:
    if context.operation.opcode == "cp":
        return "prefetch" in context.operation.spelling or _copy(context)
    return context.operation.opcode == "tensormap" or stand_in_for_computation(context)


def stand_in_for_computation(context: InstructionContext) -> bool:
    """Only for what writes no memory, so that a run still shows how far each buffer is used."""
    if context.operation.opcode == "wgmma":
        _take_part_in_a_product(context)
    return context.operation.opcode in _COMPUTING


def shortfall_of(operation: Operation) -> str | None:
    """What stays unchecked of an operation that had a stand-in."""
    spelling = operation.spelling
    if "tensor" in spelling and "prefetch" not in spelling:
        return f"line {operation.line}: only the first {UNIT} bytes of a tensor copy's tile are checked for races"
    if operation.opcode in ("tex", "tld4", "suld") or (operation.opcode == "wgmma" and "sp" in spelling):
        return f"line {operation.line}: `{operation.opcode}` was passed over, so what it reads is not checked for races"
    return None


def _begun(context: InstructionContext, step: Step) -> InstructionContext:
    """The same lanes, as if the operation consisted of that step."""
    begun = InstructionContext(context.batch, context.frame, replace(context.action, effects=(step,)), context.lanes)
    begun.done = 1
    for observer in context.batch.observers:
        observer.stepping(begun, step)
    return begun


def _take_part_in_a_product(context: InstructionContext) -> None:
    spelling = context.operation.spelling
    match context.operation.operands:
        case () if "commit_group" in spelling:
            _begun(context, CommitCopies(bulk=True))
        case (Integer(pending),):
            _begun(context, AwaitCopies(bulk=True, pending=pending))
        case _ if "mma_async" in spelling and "sp" not in spelling and context.batch.observers:
            threads = context.batch.threads
            for _, rows in grouped(threads.warpgroup[context.lanes]):
                leaders = rows[threads.in_warp[context.lanes[rows]] == 0]
                if len(leaders) == WARPGROUP_WARPS:
                    _multiply(context.narrowed(leaders))


def _multiply(leaders: InstructionContext) -> None:
    """Each warp reads its own rows of the left tile. The first one reads the right tile for all."""
    step = Copy(_SOMEWHERE, _SOMEWHERE, _NOTHING, _NOTHING, bulk=True)
    leaders = _begun(leaders, step)
    for tile in tiles_of(leaders.operation):
        addresses, rows = _units_of(leaders, tile)
        if len(addresses):
            readers = leaders.narrowed(rows * WARPGROUP_WARPS // tile.rows * tile.is_left)
            request = AccessRequest("shared", addresses.view(np.uint64), UNIT, UNIT, writes=False)
            transfers.read(readers, step, step.source, request, UNIT // _WORD)


def _units_of(leaders: InstructionContext, tile: Tile) -> tuple[Indices, Indices]:
    """Those within the variable where the tile starts: a kernel may multiply junk beyond it, and drop the result."""
    descriptor = int(leaders.integers(content(tile.descriptor), Purpose.ADDRESS)[0])
    addresses, rows = tile.units(descriptor)
    # The executor leaves gaps between variables, so one may lie further out than a descriptor can say.
    variables = leaders.batch.memory.grid.layout.spaces["shared"].regions
    holders = [each for each in variables if (addresses[0] - each.base) % DESCRIPTOR_REACH < each.size]
    start, size = (holders[0].base, holders[0].size) if len(holders) == 1 else (0, 0)
    is_inside = (addresses >= start) & (addresses + UNIT <= start + size)
    own_block = leaders.batch.threads.rank[leaders.lanes[0]] * BLOCK_SHARED_STRIDE
    return addresses[is_inside] + own_block, rows[is_inside]


def _copy(context: InstructionContext) -> bool:
    """A tensor map says how far a copy reaches. Its first unit of shared memory is accessed in any case."""
    operation, spelling = context.operation, context.operation.spelling
    if any(modifier.startswith(("multicast", "cp_mask", "cta_group")) for modifier in spelling.modifiers):
        return False
    state, is_tensor = operation._builder(), "tensor" in spelling
    match operation.operands:
        case (Address(), Address(), *others) if "bulk_group" in spelling and (is_tensor or others):
            size = constant(UNIT, 32) if is_tensor else value_of(others[0], TYPES["u32"])
            source = replace(access_at(state, 1, 0, "shared"), alignment=UNIT)
            step = Copy(_SOMEWHERE, source, size, size, bulk=True)
            spans = (np.zeros_like(context.lanes), context.integers(size, Purpose.COUNT))
            transfers.read(*transfers.pieces(_begun(context, step), step, source, spans, _WORD, writes=False))
        case (Address(), Address(), Address(), *_) if COUNTS_BYTES in spelling and is_tensor:
            _load_tensor(context, access_at(state, 0, UNIT, "shared"), access_at(state, 2, 8, "shared"))
        case _:
            return False
    return True


def _load_tensor(context: InstructionContext, target: Access, signal: Access) -> None:
    step = Copy(target, _SOMEWHERE, _NOTHING, _NOTHING, bulk=True, signal=signal)
    if not context.batch.mbarriers.owe_what_is_expected(context, signal):
        raise UndecidedError("the size of this tensor copy lies in its map, and no `expect_tx` before it gives one")
    context = _begun(context, step)
    made_up = np.array([context.batch.scheduler.steps], np.uint64)
    transfers.write(
        context, step, target, transfers.request_of(context, target, writes=True), [made_up] * (UNIT // _WORD)
    )
    context.batch.mbarriers.land(context, signal, np.zeros_like(context.lanes))
