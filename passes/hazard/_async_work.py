"""Follows asynchronous work, `wgmma` and tensor stores, from its start to the wait or fence that completes it.

Work counts as pending only if it is so on *every* path from its start. A kernel may skip a wait under the very
condition that skips the work, so one path without a wait shows nothing.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from ptxrw.analysis.control_flow import Block, ControlFlow
from ptxrw.analysis.dataflow import solve
from ptxrw.ir.symbols import Register, Variable
from ptxrw.isa.accesses import space_of
from ptxrw.isa.operands import Address, Vector
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.passes import Subject
from ptxrw.syntax.tree import Integer

from ._fixed_accesses import FixedAddresses

# How far the work that each operation last started has come, from 0 up.
Progress: TypeAlias = Mapping[PtxOperation, int]
Transfer: TypeAlias = Callable[[PtxOperation, Progress], Progress]

COMPLETE = 16


def pending_work(
    flow: ControlFlow[PtxOperation], transfer: Transfer, *, on_any_path: bool = False
) -> Iterator[tuple[PtxOperation, Progress]]:
    """Yields the operations before which work is pending, on every path or on any, each with that work."""

    def through(block: Block[PtxOperation], progress: Progress) -> Progress:
        for operation in block.operations:
            progress = transfer(operation, progress)
        return progress

    nothing: Progress = {}
    join = _least_far if on_any_path else _furthest
    at_start, _ = solve(dict.fromkeys(flow.order, nothing), flow.graph.successors, through, join)
    for block in flow.order:
        progress = at_start[block]
        for operation in block.operations:
            if pending := {work: stage for work, stage in progress.items() if stage < COMPLETE}:
                yield operation, pending
            progress = transfer(operation, progress)


def _furthest(known: Progress, arriving: Progress) -> Progress:
    return {**known, **{work: stage for work, stage in arriving.items() if stage > known.get(work, -1)}}


def _least_far(known: Progress, arriving: Progress) -> Progress:
    return {**known, **{work: stage for work, stage in arriving.items() if stage < known.get(work, math.inf)}}


def _in_groups(family: Callable[[PtxOperation], bool], starts: Callable[[PtxOperation], bool]) -> Transfer:
    """Models work that `commit_group` gathers and `wait_group` awaits. Its stage is the number of commits since."""

    def transfer(operation: PtxOperation, progress: Progress) -> Progress:
        if not family(operation):
            return progress
        if "commit_group" in operation.spelling:
            return {work: min(stage + 1, COMPLETE) for work, stage in progress.items()}
        if "wait_group" in operation.spelling:
            left = next((operand.value for operand in operation.operands if isinstance(operand, Integer)), 0)
            return {work: COMPLETE if stage > left else stage for work, stage in progress.items()}
        return {**progress, operation: 0} if starts(operation) else progress

    return transfer


def until(starts: Callable[[PtxOperation], bool], completes: Callable[[PtxOperation], bool]) -> Transfer:
    """Models work that is pending from an operation that `starts` it to one that `completes` it."""

    def transfer(operation: PtxOperation, progress: Progress) -> Progress:
        if completes(operation):
            return dict.fromkeys(progress, COMPLETE)
        return {**progress, operation: 0} if starts(operation) else progress

    return transfer


_WARPGROUP = 128
_DESCRIPTOR_ADDRESS_MASK, _DESCRIPTOR_UNIT, _DESCRIPTOR_SWIZZLE_AT = 0x3FFF, 16, 62
_CORE_MATRIX_ROWS = 8


def is_wgmma(operation: PtxOperation) -> bool:
    return operation.opcode == "wgmma"


def multiplies(operation: PtxOperation) -> bool:
    return is_wgmma(operation) and "mma_async" in operation.spelling and operation.form is not None


def _is_bulk(operation: PtxOperation) -> bool:
    return operation.opcode == "cp" and "bulk" in operation.spelling


def stores_tensor(operation: PtxOperation) -> bool:
    return _is_bulk(operation) and "tensor" in operation.spelling and "bulk_group" in operation.spelling


MULTIPLICATIONS: Transfer = _in_groups(is_wgmma, multiplies)
TENSOR_STORES: Transfer = _in_groups(_is_bulk, stores_tensor)


def async_readers(subject: Subject) -> list[PtxOperation]:
    """Returns the operations that read shared memory while the threads go on."""
    return subject.routine.operations_where(lambda operation: multiplies(operation) or stores_tensor(operation))


def is_register_copy(operation: PtxOperation) -> bool:
    """Whether it only copies registers. Compilers copy accumulators freely, and ptxas coalesces the copies."""
    return (
        operation.opcode == "mov"
        and operation.form is not None
        and isinstance(operation.operands[-1], Register | Vector)
    )


def stores_to_shared(operation: PtxOperation) -> bool:
    return operation.opcode in ("st", "stmatrix") and space_of(operation.spelling) == "shared"


def overlaps(subject: Subject, store: PtxOperation, reader: PtxOperation) -> bool:
    """Whether some thread is certain to write, if it gets there, a byte that the reader is certain to read."""
    addresses = subject.shared(_addresses)
    read = list(_first_bytes_read(addresses, reader))
    for access in subject.values.accesses(store) if read else ():
        for thread in range(math.prod(addresses.shape or (_WARPGROUP,))) if access.space == "shared" else ():
            start = addresses.value(access.address, thread)
            if start is None:
                break
            if any(start < span.stop and span.start < start + access.size for span in read):
                return addresses.value(subject.values.runs(store) & access.when, thread) != 0
    return False


def _addresses(subject: Subject) -> FixedAddresses:
    return FixedAddresses(subject.values)


def _first_bytes_read(addresses: FixedAddresses, reader: PtxOperation) -> Iterator[range]:
    """Yields the first row of each tile. How far a tile reaches depends on a tensor map or on strides."""
    for operand in reader.operands:
        match operand:
            case Register() if multiplies(reader) and operand.type.width == 64:
                descriptor = addresses.value(addresses.values.before(reader, operand), 0)
                if descriptor is not None:
                    start = (descriptor & _DESCRIPTOR_ADDRESS_MASK) * _DESCRIPTOR_UNIT
                    rows = 1 if descriptor >> _DESCRIPTOR_SWIZZLE_AT else _CORE_MATRIX_ROWS
                    yield range(start, start + rows * _DESCRIPTOR_UNIT)
            case Address(Variable() as base, offset, ()):
                yield _row_at(addresses.start_of(base) + offset)
            case Address(Register() as base, offset, ()):
                if (value := addresses.value(addresses.values.before(reader, base), 0)) is not None:
                    yield _row_at(value + offset)


def _row_at(start: int) -> range:
    return range(start, start + _DESCRIPTOR_UNIT)
