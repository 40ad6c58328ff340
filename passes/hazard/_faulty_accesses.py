"""Shared and local accesses that are misaligned or out of bounds on every launch, found without running."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from ptxrw.analysis.values import Values
from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.effects import Effect
from ptxrw.ir.steps import Access
from ptxrw.ir.symbols import Register, Variable
from ptxrw.isa.accesses import space_of
from ptxrw.isa.operands import Address
from ptxrw.isa.program import PtxOperation
from ptxrw.terms.operators import to_signed
from ptxrw.terms.walk import inputs

from ._fixed_addresses import FixedAddresses


class FixedAccess(NamedTuple):
    """An access that a thread of every launch makes, `offset` bytes into a variable."""

    operation: PtxOperation
    access: Access
    variable: Variable
    thread: int
    offset: int

    @property
    def is_misaligned(self) -> bool:
        return self.offset % min(self.access.alignment, self.variable.alignment) != 0

    @property
    def is_out_of_bounds(self) -> bool:
        size = self.variable.size
        return size is not None and size > 0 and not 0 <= self.offset <= size - self.access.size


class FaultyAccesses:
    def __init__(self, values: Values) -> None:
        self._values = values
        self._addresses = FixedAddresses(values)

    def __iter__(self) -> Iterator[FixedAccess]:
        """Those that are misaligned or out of bounds, one thread for each."""
        for alike in self._candidates():
            if any(self._faults_of(alike[0])):
                faults = (fault for operation in alike for fault in self._faults_of(operation))
                yield from islice(filter(self._happens, faults), 1)

    def _faults_of(self, operation: PtxOperation) -> Iterator[FixedAccess]:
        return (made for made in self._made_by(operation) if made.is_misaligned or made.is_out_of_bounds)

    def _candidates(self) -> Iterator[list[PtxOperation]]:
        """Of the plain accesses through one fixed register, those at the ends, or oddly placed, stand for all.

        Each list holds the accesses to one place.
        """
        by_base: dict[Hashable, dict[int, list[PtxOperation]]] = defaultdict(lambda: defaultdict(list))
        for operation in self._values.flow.operations_where(_is_plain_own_access):
            address = operation.operands[operation.opcode == "ld"]
            if isinstance(address, Address) and (isinstance(address.base, Variable) or address.base in self._fixed):
                size = operation.spelling.type.size * operation.spelling.vector_length
                by_base[address.base, size, address.offset % size][address.offset].append(operation)
        return (group[end] for group in by_base.values() for end in sorted({min(group), max(group)}))

    @cached_property
    def _fixed(self) -> set[Register]:
        """The registers that are written once, from ids and constants."""
        fixed: set[Register] = set()
        writers = self._values.definitions.writers
        for operation in self._values.flow.operations:
            if fixed.issuperset(operation.reads) and operation.effects is Effect.NONE:
                fixed.update(register for register in operation.writes if len(writers[register]) == 1)
        return fixed

    def _made_by(self, operation: PtxOperation) -> Iterator[FixedAccess]:
        for access in self._values.accesses(operation):
            variables = [leaf.attribute for leaf in inputs([access.address]) if isinstance(leaf.attribute, Variable)]
            if len(variables) == 1 and variables[0].space == access.space:
                for thread in self._threads:
                    if (value := self._addresses.value(access.address, thread)) is not None:
                        offset = to_signed((value - self._addresses.start_of(variables[0])) % 2**32, 32)
                        yield FixedAccess(operation, access, variables[0], thread, offset)

    @cached_property
    def _threads(self) -> list[int]:
        """Some that exist on every launch."""
        count = math.prod(self._addresses.shape or (1,))
        return sorted({thread % count for thread in (0, 1, 2, WARP_SIZE, -2, -1)})

    def _happens(self, made: FixedAccess) -> bool:
        return self._addresses.value(self._values.runs(made.operation), made.thread) == 1


def _is_plain_own_access(operation: PtxOperation) -> bool:
    return operation.opcode in ("ld", "st") and space_of(operation.spelling) in ("shared", "local")
