"""Shared and local accesses that are misaligned or out of bounds on every launch, found without running."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from ptxrw.analysis.fixed_addresses import FixedAddresses
from ptxrw.analysis.values import Values
from ptxrw.isa.accesses import space_of
from ptxrw.isa.forms import Effect
from ptxrw.isa.operands import Address, Register, Variable
from ptxrw.isa.program import Operation
from ptxrw.isa.steps import WARP_SIZE, Access
from ptxrw.terms.operators import to_signed
from ptxrw.terms.walk import inputs


class FixedAccess(NamedTuple):
    """An access that a thread of every launch makes, `offset` bytes into a variable."""

    operation: Operation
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
        for operation in self._candidates():
            faults = (each for each in self._made_by(operation) if each.is_misaligned or each.is_out_of_bounds)
            if fault := next((each for each in faults if self._happens(each)), None):
                yield fault

    def _candidates(self) -> Iterable[Operation]:
        """Of the plain accesses through one fixed register, those at the ends, or oddly placed, stand for all."""
        by_base: dict[Hashable, dict[int, Operation]] = {}
        for operation in self._values.flow.operations_where(_is_plain_own_access):
            address = operation.operands[operation.opcode == "ld"]
            if isinstance(address, Address) and (isinstance(address.base, Variable) or address.base in self._fixed):
                size = operation.spelling.type.size * operation.spelling.vector_length
                by_base.setdefault((address.base, size, address.offset % size), {}).setdefault(
                    address.offset, operation
                )
        return dict.fromkeys(group[end(group)] for group in by_base.values() for end in (min, max))

    @cached_property
    def _fixed(self) -> set[Register]:
        """The registers that are written once, from ids and constants."""
        fixed: set[Register] = set()
        writers = self._values.definitions.writers
        for operation in self._values.flow.operations:
            if fixed.issuperset(operation.reads) and operation.effects is Effect.NONE:
                fixed.update(register for register in operation.writes if len(writers[register]) == 1)
        return fixed

    def _made_by(self, operation: Operation) -> Iterator[FixedAccess]:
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


def _is_plain_own_access(operation: Operation) -> bool:
    return operation.opcode in ("ld", "st") and space_of(operation.spelling) in ("shared", "local")
