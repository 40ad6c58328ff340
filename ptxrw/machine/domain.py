"""The value domain. The rest of the machine only moves values about, so it runs over terms as well as over numbers.

Values travel as `Lanes`: a numpy array of any element type, with one entry for each lane, or one for all.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Protocol, TypeAlias

import numpy as np

from ptxrw.ir.steps import Atomic
from ptxrw.machine.lanes import Indices, broadcast, collisions
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.products import TileProduct, as_term
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.term import Term

NewValues: TypeAlias = Callable[[Indices, Lanes], Lanes]
"""Returns what the atomics at these indices write, given what they have read."""


class Purpose(StrEnum):
    """Why the machine must know a value as a number."""

    CONDITION = "condition"
    ADDRESS = "address"
    ARGUMENT = "argument of a runtime function"
    TARGET = "branch or call target"
    LANE = "lane or member mask"
    COUNT = "count"
    COORDINATE = "coordinate of a box"
    TENSOR_MAP = "tensor map"
    MARK = "stack mark"


class Storage(Protocol):
    """The bytes of a region. Offsets lie within it and are multiples of the size: 1, 2, 4, 8 or 16 bytes."""

    def load(self, offsets: Indices, size: int) -> Lanes: ...

    def store(self, offsets: Indices, size: int, values: Lanes) -> None:
        """There is one value for each offset. Of equal offsets, the last wins."""


class Domain(ABC):
    work = 0.0  # done since the batch last charged it to the budget

    @abstractmethod
    def evaluate(self, terms: Sequence[Term], value_of: Callable[[Term], Lanes]) -> list[Lanes]:
        """Evaluates an instruction's terms, given the values of their inputs. No array is changed afterwards."""

    @abstractmethod
    def of_numbers(self, numbers: Lanes, width: int) -> Lanes:
        """Turns uint64 numbers that fit the width into values."""

    def addresses(self, region: Region, offsets: Indices, width: int) -> Lanes:
        """Returns addresses within a region whose base the launch does not fix."""
        return self.of_numbers((region.base + offsets).astype(np.uint64), width)

    def handle(self, number: int, width: int, purpose: Purpose) -> Lanes:
        """Returns an opaque value, such as a function's address, that is valid only for that purpose."""
        return self.of_numbers(np.array([number], np.uint64), width)

    @abstractmethod
    def numbers(self, values: Lanes, purpose: Purpose) -> Lanes:
        """Turns values into uint64 numbers. Raises `UndecidedError` if they are not known."""

    @abstractmethod
    def undefined(self, width: int, count: int) -> Lanes:
        """Returns new undefined bits for that many lanes."""

    def absent(self, width: int, count: int) -> Lanes:
        """Returns what is read from lanes that take no part in an exchange."""
        return self.undefined(width, count)

    @abstractmethod
    def storage(self, region: Region, size: int) -> Storage:
        """Makes storage with the region's initial contents. `size` covers every block's or thread's copy."""

    def matmul(self, product: TileProduct) -> Lanes:
        """Multiplies stacks of tiles, and returns the cells of the results."""
        element, value_of = as_term(product)
        addend = product.addend.cells
        return broadcast(self.evaluate((element,), value_of)[0], addend.size).reshape(addend.shape)

    def update(self, storage: Storage, offsets: Indices, step: Atomic, new_values: NewValues) -> Lanes:
        """Performs atomic accesses, one after another where they collide, and returns what each has read."""
        read: list[Lanes] = []
        rounds = _rounds_of(offsets)
        for accesses in rounds:
            old = storage.load(offsets[accesses], step.access.size)
            storage.store(offsets[accesses], step.access.size, new_values(accesses, old))
            read.append(broadcast(old, len(accesses)))
        return np.concatenate(read)[np.argsort(np.concatenate(rounds))]


def _rounds_of(offsets: Indices) -> list[Indices]:
    """Returns the indices of the first access to each offset, those of the second, and so on."""
    order, starts = collisions(offsets)
    places = np.arange(len(order)) - np.repeat(starts, np.diff(starts, append=len(order)))
    return np.split(order[np.argsort(places, kind="stable")], np.cumsum(np.bincount(places))[:-1])
