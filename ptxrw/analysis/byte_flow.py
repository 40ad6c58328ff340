"""Tracks which loaded bytes each stored byte is computed from, and where in memory both lie."""

from __future__ import annotations

import random
from collections.abc import Hashable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from ptxrw.analysis.bit_sources import MAY_BE_ONE, BitSources, union
from ptxrw.analysis.values import OperationResult, Values
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Access, Atomic, MemoryLoad, MemoryStore
from ptxrw.records import record
from ptxrw.terms.operators import Operator, to_signed
from ptxrw.terms.term import Term, concat, constant
from ptxrw.terms.walk import Substitution

_SAMPLES = 3
_LOADS_CACHED = 64
_MOST_NUMBERS = 2048


@record
class ByteAddress:
    """An abstract address. Two with the same `row` lie a constant distance apart, unless an index wraps."""

    row: Hashable
    offset: int
    stride: int  # how far it moves from one thread or iteration to the next

    def __add__(self, distance: int) -> ByteAddress:
        return ByteAddress(self.row, self.offset + distance, self.stride)


@record
class LoadedByte:
    operation: Operation
    index: int  # among the bytes that the operation gives
    address: ByteAddress | None  # None for what a shuffle or an opaque operation gave


class StoredBytes(NamedTuple):
    operation: Operation
    address: ByteAddress
    sources: tuple[frozenset[LoadedByte], ...]  # for each byte


class ByteFlow:
    """Compares addresses by their values on a few sample inputs, which is evidence for a warning but no proof."""

    def __init__(self, values: Values) -> None:
        self._steps = lru_cache(_LOADS_CACHED)(values.steps)  # each element of a load asks, in each sample
        self._loaded: list[LoadedByte] = []
        self._bits = BitSources(self._numbered)
        self._random = random.Random(0)
        self._sampled: dict[tuple[Hashable, int], int] = {}
        self._samples = [Substitution(partial(self._sample, number)) for number in range(_SAMPLES + 1)]

    def stored_by(self, operation: Operation) -> StoredBytes | None:
        """Returns the sources of a store or an atomic that may go to global memory, and None for anything else."""
        match self._steps(operation):
            case ((MemoryStore(access) | Atomic(access)) as step, *_) if access.space in ("global", "generic"):
                if (address := self._address_of(access)) is not None:
                    bits = self._numbers(stored_bits(step))
                    sources = tuple(self._decoded(bits[low : low + 8]) for low in range(0, len(bits), 8))
                    return StoredBytes(operation, address, sources)
        return None

    def sources(self, term: Term) -> frozenset[LoadedByte]:
        return self._decoded(self._numbers(term))

    def _numbers(self, term: Term) -> Sequence[int]:
        # A set of sources is as long as its highest number, so a long kernel starts counting again.
        if len(self._loaded) > _MOST_NUMBERS:
            self._loaded, self._bits = [], BitSources(self._numbered)
        return self._bits(term)

    def _decoded(self, bits: Sequence[int]) -> frozenset[LoadedByte]:
        numbers, found = union(bits) >> 1, []
        while numbers:
            found.append(self._loaded[numbers.bit_length() - 1])
            numbers ^= 1 << numbers.bit_length() - 1
        return frozenset(found)

    def _numbered(self, leaf: Term) -> Sequence[int]:
        load = self._load_behind(leaf)
        is_result = leaf.operator is Operator.SYMBOL and isinstance(leaf.attribute, OperationResult)
        if not is_result or (load is not None and load.access.space == "param"):
            return [MAY_BE_ONE] * leaf.width
        start = load and self._address_of(load.access)
        first = load.results.index(leaf) * leaf.width // 8 if load else 0
        bits = []
        for index in range(first, first + (leaf.width + 7) // 8):
            self._loaded.append(LoadedByte(leaf.attribute.operation, index, start + index if start else None))
            bits += [MAY_BE_ONE | 1 << len(self._loaded)] * 8
        return bits[: leaf.width]

    def _load_behind(self, leaf: Term) -> MemoryLoad | None:
        steps = self._steps(leaf.attribute.operation) if isinstance(leaf.attribute, OperationResult) else None
        return next((step for step in steps or () if isinstance(step, MemoryLoad) and leaf in step.results), None)

    def _address_of(self, access: Access) -> ByteAddress | None:
        addresses = [address for sample in self._samples if (address := sample(access.address).value) is not None]
        if len(addresses) < len(self._samples):
            return None
        first, *others, stepped = addresses
        return ByteAddress(tuple(other - first for other in others), first, to_signed((stepped - first) % 2**64, 64))

    def _sample(self, number: int, leaf: Term) -> Term:
        """Returns an input's value in one sample. The last sample is the first with every id and counter one higher."""
        load = self._load_behind(leaf)
        argument = (load.access.address, load.results.index(leaf)) if load and load.access.space == "param" else None
        key = (argument or leaf, number % _SAMPLES)
        if key not in self._sampled:
            self._sampled[key] = self._random.randrange(1, 1 << 40 if leaf.width > 32 else 1 << 10) * 2
        return constant(self._sampled[key] + (number == _SAMPLES and argument is None), leaf.width)


def stored_bits(step: MemoryStore | Atomic) -> Term:
    """Returns the data that a store or an atomic writes."""
    if isinstance(step, MemoryStore):
        return concat(step.values)
    # Memory may hold anything, and on zero an update by addition, exchange or maximum shows its operand.
    return Substitution(lambda leaf: constant(0, leaf.width) if leaf is step.old else leaf)(step.new)
