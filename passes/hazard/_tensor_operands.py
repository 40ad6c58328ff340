"""The shared memory that `wgmma` and tensor stores read while the threads go on."""

import math
from collections import defaultdict
from collections.abc import Iterator

from ptxrw.ir.symbols import Register, Variable
from ptxrw.isa.accesses import space_of
from ptxrw.isa.operands import Address, Vector, atoms
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.passes import Subject

from ._fixed_addresses import FixedAddresses
from ._pending import Transfer, in_groups, pending_at_each, until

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


def unfenced_stores(subject: Subject) -> dict[PtxOperation, list[PtxOperation]]:
    """For the first reader of each, the stores that no proxy fence follows on any way to it."""
    found, seen = defaultdict(list), set()
    if all_readers := set(subject.shared(readers)):
        transfer = until(stores_to_shared, lambda each: each.opcode in ("fence", "call") and _may_fence_proxy(each))
        for reader, stores in pending_at_each(subject.flow, transfer):
            for store in stores if reader in all_readers else ():
                if store not in seen and overlaps(subject, store, reader):
                    seen.add(store)
                    found[reader].append(store)
    return found


def _may_fence_proxy(operation: PtxOperation) -> bool:
    return operation.opcode == "call" or "proxy" in operation.spelling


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
