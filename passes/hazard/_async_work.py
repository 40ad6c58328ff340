"""Follows work that an operation starts and a later one settles: by a wait, say, or a fence.

Work counts as pending only if it is so on *every* way from where it was started. A kernel may skip a wait under the
very condition that skips the work, so one way without a wait shows nothing.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from ptxrw.analysis.control_flow import Block, ControlFlow
from ptxrw.ir.symbols import Register, Variable
from ptxrw.isa.accesses import space_of
from ptxrw.isa.operands import Address, Vector, atoms
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.passes import Subject
from ptxrw.syntax.tree import Integer

from ._fixed_accesses import FixedAddresses

# How far the work that each operation last started has come, from 0 up.
Progress: TypeAlias = Mapping[PtxOperation, int]
Transfer: TypeAlias = Callable[[PtxOperation, Progress], Progress]

SETTLED = 16


def pending_at_each(flow: ControlFlow, transfer: Transfer) -> Iterator[tuple[PtxOperation, Progress]]:
    """The operations before which work is pending, each with that work."""
    at_start: dict[Block, dict[PtxOperation, int]] = {block: {} for block in flow.order}
    changed = True
    while changed:
        changed = False
        for block in flow.order:
            progress: Progress = at_start[block]
            for operation in block.operations:
                progress = transfer(operation, progress)
            for successor in flow.graph.successors(block):
                known = at_start[successor]
                further = {work: stage for work, stage in progress.items() if stage > known.get(work, -1)}
                known.update(further)
                changed |= bool(further) and flow.is_back_edge(block, successor)
    for block in flow.order:
        progress = at_start[block]
        for operation in block.operations:
            if pending := {work: stage for work, stage in progress.items() if stage < SETTLED}:
                yield operation, pending
            progress = transfer(operation, progress)


def in_groups(family: Callable[[PtxOperation], bool], starts: Callable[[PtxOperation], bool]) -> Transfer:
    """For work that `commit_group` gathers and `wait_group` awaits. Its stage is the number of commits since."""

    def transfer(operation: PtxOperation, progress: Progress) -> Progress:
        if not family(operation):
            return progress
        if "commit_group" in operation.spelling:
            return {work: min(stage + 1, SETTLED) for work, stage in progress.items()}
        if "wait_group" in operation.spelling:
            left = next((operand.value for operand in operation.operands if isinstance(operand, Integer)), 0)
            return {work: SETTLED if stage > left else stage for work, stage in progress.items()}
        return {**progress, operation: 0} if starts(operation) else progress

    return transfer


def until(starts: Callable[[PtxOperation], bool], settles: Callable[[PtxOperation], bool]) -> Transfer:
    def transfer(operation: PtxOperation, progress: Progress) -> Progress:
        if settles(operation):
            return dict.fromkeys(progress, SETTLED)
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


MULTIPLICATIONS: Transfer = in_groups(is_wgmma, multiplies)
TENSOR_STORES: Transfer = in_groups(_is_bulk, stores_tensor)


def readers(subject: Subject) -> list[PtxOperation]:
    return subject.routine.operations_where(lambda operation: multiplies(operation) or stores_tensor(operation))


def fragments(work: PtxOperation) -> set[Register]:
    """The accumulators, and the left operand if it is in registers."""
    vectors = (operand for operand in work.operands if isinstance(operand, Vector))
    return {atom for vector in vectors for atom in atoms(vector) if isinstance(atom, Register)}


def is_copy(operation: PtxOperation) -> bool:
    """Compilers copy accumulators about freely, and ptxas gives both sides one register."""
    return operation.opcode == "mov" and isinstance(operation.operands[-1], Register | Vector)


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
    """How far a tile reaches lies in a tensor map or in strides; its first row is read in any case."""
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
