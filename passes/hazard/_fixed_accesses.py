"""Evaluates the shared and local addresses that a thread's id alone decides.

That shows, without a run, the accesses that are misaligned or out of bounds on every launch.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

from ptxrw.analysis.values import Values
from ptxrw.dimensions import WARP_SIZE
from ptxrw.findings import Severity
from ptxrw.ir.effects import Effect
from ptxrw.ir.spaces import Window
from ptxrw.ir.steps import Access
from ptxrw.ir.symbols import Register, Special, Variable
from ptxrw.isa.accesses import space_of
from ptxrw.isa.operands import Address, PtxVariable
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.terms.operators import to_signed
from ptxrw.terms.term import Term, constant
from ptxrw.terms.walk import Substitution, inputs

_VARIABLE_ALIGNMENT = 1024
_WINDOW_START = 1 << 40


class FixedAddresses:
    """Evaluates terms for a thread of the first block, with the variables laid out one after another."""

    def __init__(self, values: Values[PtxOperation]) -> None:
        self.values = values
        self.shape = values.flow.routine.bounds.required_block
        self._threads: dict[int, Substitution] = {}
        self._starts: dict[Variable, int] = {}
        self._next_start = _VARIABLE_ALIGNMENT

    def value(self, term: Term, thread: int) -> int | None:
        """Returns the term's value in a thread, or None if it depends on more than the thread's id."""
        if thread not in self._threads:
            self._threads[thread] = Substitution(partial(self._input, thread))
        return self._threads[thread](term).value

    def start_of(self, variable: Variable) -> int:
        if variable not in self._starts:
            self._starts[variable] = self._next_start
            self._next_start += (variable.size or 0) // _VARIABLE_ALIGNMENT * _VARIABLE_ALIGNMENT + _VARIABLE_ALIGNMENT
        return self._starts[variable]

    def _input(self, thread: int, leaf: Term) -> Term:
        key = leaf.attribute
        if isinstance(key, Variable) and key.space in ("shared", "local"):
            return constant(self.start_of(key), leaf.width)
        if isinstance(key, Window):
            return constant(_WINDOW_START, leaf.width)
        value = self._specials(thread).get(key.name) if isinstance(key, Special) else None
        return leaf if value is None else constant(value, leaf.width)

    def _specials(self, thread: int) -> dict[str, int]:
        known = {"%laneid": thread % WARP_SIZE}
        for axis, size in zip("xyz", self.shape or (thread + 1, 1, 1), strict=True):
            thread, known[f"%tid.{axis}"] = divmod(thread, size)
            known[f"%ctaid.{axis}"] = 0
            if self.shape:
                known[f"%ntid.{axis}"] = size
        return known


class _FixedAccess(NamedTuple):
    """An access that a thread of every launch makes, `offset` bytes into a variable."""

    operation: PtxOperation
    access: Access
    variable: PtxVariable
    thread: int
    offset: int

    @property
    def is_misaligned(self) -> bool:
        return self.offset % min(self.access.alignment, self.variable.alignment) != 0

    @property
    def is_out_of_bounds(self) -> bool:
        size = self.variable.size
        return size is not None and size > 0 and not 0 <= self.offset <= size - self.access.size


class _FaultyAccesses:
    def __init__(self, values: Values[PtxOperation]) -> None:
        self._values = values
        self._addresses = FixedAddresses(values)

    def __iter__(self) -> Iterator[_FixedAccess]:
        """Yields the accesses that are misaligned or out of bounds, each with one thread that makes it."""
        for alike in self._candidates():
            if any(self._faults_of(alike[0])):
                faults = (fault for operation in alike for fault in self._faults_of(operation))
                yield from islice(filter(self._happens, faults), 1)

    def _faults_of(self, operation: PtxOperation) -> Iterator[_FixedAccess]:
        return (fixed for fixed in self._accesses_of(operation) if fixed.is_misaligned or fixed.is_out_of_bounds)

    def _candidates(self) -> Iterator[list[PtxOperation]]:
        """Yields lists of the accesses to one place.

        Of the accesses through one base with one size and alignment, the lowest and the highest stand for all.
        """
        by_base: dict[Hashable, dict[int, list[PtxOperation]]] = defaultdict(lambda: defaultdict(list))
        for operation in self._values.flow.operations_where(_is_shared_or_local_access):
            address = operation.operands[operation.opcode == "ld"]
            if isinstance(address, Address) and (
                isinstance(address.base, Variable) or address.base in self._fixed_registers
            ):
                size = operation.spelling.type.size * operation.spelling.vector_length
                by_base[address.base, size, address.offset % size][address.offset].append(operation)
        return (group[end] for group in by_base.values() for end in sorted({min(group), max(group)}))

    @cached_property
    def _fixed_registers(self) -> set[Register]:
        """The registers that are written once, from ids and constants."""
        fixed: set[Register] = set()
        writers = self._values.definitions.writers
        for operation in self._values.flow.operations:
            if fixed.issuperset(operation.reads) and operation.effects is Effect.NONE:
                fixed.update(register for register in operation.writes if len(writers[register]) == 1)
        return fixed

    def _accesses_of(self, operation: PtxOperation) -> Iterator[_FixedAccess]:
        for access in self._values.accesses(operation):
            variables = [leaf.attribute for leaf in inputs([access.address]) if isinstance(leaf.attribute, PtxVariable)]
            if len(variables) == 1 and variables[0].space == access.space:
                for thread in self._threads:
                    if (value := self._addresses.value(access.address, thread)) is not None:
                        offset = to_signed((value - self._addresses.start_of(variables[0])) % 2**32, 32)
                        yield _FixedAccess(operation, access, variables[0], thread, offset)

    @cached_property
    def _threads(self) -> list[int]:
        """A few threads that exist on every launch."""
        count = math.prod(self._addresses.shape or (1,))
        return sorted({thread % count for thread in (0, 1, 2, WARP_SIZE, -2, -1)})

    def _happens(self, fixed: _FixedAccess) -> bool:
        return self._addresses.value(self._values.runs(fixed.operation), fixed.thread) == 1


def _is_shared_or_local_access(operation: PtxOperation) -> bool:
    return operation.opcode in ("ld", "st") and space_of(operation.spelling) in ("shared", "local")


def misaligned_on_every_launch(subject: Subject) -> Iterator[Diagnosis]:
    for fixed in subject.shared(_faulty_accesses):
        if fixed.is_misaligned:
            yield _diagnosis(fixed, "this access is misaligned", f"which is no multiple of {fixed.access.alignment}")


def out_of_bounds_on_every_launch(subject: Subject) -> Iterator[Diagnosis]:
    for fixed in subject.shared(_faulty_accesses):
        if fixed.is_out_of_bounds:
            yield _diagnosis(fixed, "this access is out of bounds", f"which has {fixed.variable.size} bytes")


def _faulty_accesses(subject: Subject) -> list[_FixedAccess]:
    can_tell = subject.routine.is_kernel and subject.flow.is_reducible
    return list(_FaultyAccesses(subject.values)) if can_tell else []


def _diagnosis(fixed: _FixedAccess, headline: str, reason: str) -> Diagnosis:
    place = f"{fixed.access.size} bytes at offset {fixed.offset} of {fixed.variable}"
    message = f"{headline}. On every launch thread {fixed.thread} accesses {place}, {reason}."
    return Diagnosis(Severity.ERROR, fixed.operation, message, ((fixed.variable.declaration, "declared here"),))
