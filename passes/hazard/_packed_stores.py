"""The global stores whose data comes from a few global loads and has been in lanes: one quick sweep, with no terms."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple, TypeAlias

from ptxrw.analysis.control_flow import Block, ControlFlow
from ptxrw.isa.accesses import space_of
from ptxrw.isa.operands import Operand, Vector, atoms
from ptxrw.isa.program import PtxOperation

MOVING_FIELDS = frozenset({"prmt", "shf", "shl", "shr", "bfe", "bfi"})

_MOST_LOADS = 16  # a sum over a whole row has no lanes, and following it costs its square

_Loads: TypeAlias = tuple[PtxOperation, ...]


class _Content(NamedTuple):
    loads: _Loads  # those that it comes from
    is_packed: bool
    block: Block  # where it was written


def packed_stores(flow: ControlFlow) -> Iterator[PtxOperation]:
    """As in `analysis.values`, nothing is followed through memory or from one iteration of a loop to the next."""
    routine = flow.routine
    loading = routine.signatures_where(lambda each: _is_distant(each, "ld", "ldu"))
    storing = routine.signatures_where(lambda each: _is_distant(each, "st", "red", "atom"))
    if not loading or not storing:
        return
    handling_lanes = routine.signatures_where(_handles_lanes)
    held: dict[Operand, _Content] = {}
    for operation in flow.operations:
        signature = operation.signature
        if signature not in loading and held.keys().isdisjoint(operation.reads):
            continue
        has_lanes = signature in handling_lanes
        if signature in storing and _is_packed_data(_data_of(operation, held), has_lanes=has_lanes):
            yield operation
        written = _Content((operation,) if signature in loading else (), has_lanes, flow.block_of(operation))
        if signature not in routine.signatures_reading_memory:
            written = reduce(_merged, filter(None, map(held.get, operation.reads)), written)
        if written.loads:
            for register in operation.writes:
                held[register] = _written_over(held.get(register), written)


def _data_of(store: PtxOperation, held: Mapping[Operand, _Content]) -> list[_Content]:
    return [held[each] for each in atoms(store.operands[2 if store.opcode == "atom" else 1]) if each in held]


def _is_packed_data(data: Sequence[_Content], *, has_lanes: bool) -> bool:
    is_packed = has_lanes or any(content.is_packed for content in data)
    return is_packed and 0 < max((len(content.loads) for content in data), default=0) <= _MOST_LOADS


def _written_over(earlier: _Content | None, written: _Content) -> _Content:
    if earlier is None:
        return written
    if earlier.block is not written.block:
        return _merged(written, earlier)  # it may arrive by another way
    return written._replace(is_packed=written.is_packed or earlier.is_packed)


def _merged(content: _Content, other: _Content) -> _Content:
    return _Content(_joined(content.loads, other.loads), content.is_packed or other.is_packed, content.block)


def _joined(these: _Loads, those: _Loads) -> _Loads:
    """Past the most that count, any will do. Registers share their tuples wherever they can."""
    fewer, more = (these, those) if len(these) < len(those) else (those, these)
    return more if not fewer or len(more) > _MOST_LOADS else tuple(dict.fromkeys(more + fewer))


def _is_distant(access: PtxOperation, *opcodes: str) -> bool:
    return access.opcode in opcodes and access.form is not None and space_of(access.spelling) in ("global", "generic")


def _handles_lanes(operation: PtxOperation) -> bool:
    if operation.opcode in MOVING_FIELDS or any(each.lanes > 1 for each in operation.spelling.types):
        return True
    if operation.opcode in ("mul", "mad"):
        return "lo" in operation.spelling
    return any(isinstance(operand, Vector) and len(operand.items) > 1 for operand in operation.operands)
