"""What values are. All else in the machine only moves them about, so it runs as well over terms as over numbers.

Values travel as `Lanes`: a numpy array of any element type, with one entry for each lane, or one for all.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np

from ptxrw.ir.steps import Atomic
from ptxrw.machine.regions import Region
from ptxrw.machine.threads import Indices
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.term import Term

if TYPE_CHECKING:
    from ptxrw.machine.frames import InstructionContext

NewValues: TypeAlias = Callable[[Indices, Lanes], Lanes]
"""What the accesses at these indices write, given what they have read."""


class Purpose(StrEnum):
    """Why the machine must know a value as a number."""

    CONDITION = "condition"
    ADDRESS = "address"
    TARGET = "branch or call target"
    LANE = "lane or member mask"
    COUNT = "count"
    MARK = "stack mark"


class Storage(Protocol):
    """The bytes of a region. Offsets lie within it and are multiples of the size: 1, 2, 4, 8 or 16 bytes."""

    def load(self, offsets: Indices, size: int) -> Lanes: ...

    def store(self, offsets: Indices, size: int, values: Lanes) -> None:
        """There is one value for each offset. Of equal offsets, the last wins."""


class Domain(ABC):
    @abstractmethod
    def evaluate(self, terms: Sequence[Term], value_of: Callable[[Term], Lanes]) -> list[Lanes]:
        """The values of an instruction's terms, given those of their inputs. No array is changed afterwards."""

    @abstractmethod
    def of_numbers(self, numbers: Lanes, width: int) -> Lanes:
        """The values of these uint64 numbers, which fit the width."""

    def addresses(self, region: Region, offsets: Indices, width: int) -> Lanes:
        """The values of addresses in a region whose place the launch does not fix."""
        return self.of_numbers((region.base + offsets).astype(np.uint64), width)

    def handle(self, number: int, width: int, need: Purpose) -> Lanes:
        """The value of a number that the executor has made up, and that is good for nothing but that need."""
        return self.of_numbers(np.array([number], np.uint64), width)

    @abstractmethod
    def numbers(self, values: Lanes, need: Purpose, context: InstructionContext) -> Lanes:
        """The values as uint64. Raises `UndecidedError` if they are not known."""

    @abstractmethod
    def undefined(self, width: int, count: int) -> Lanes:
        """New undefined bits for that many lanes."""

    def absent(self, width: int, count: int) -> Lanes:
        """What is read from a lane that takes no part in an exchange."""
        return self.undefined(width, count)

    @abstractmethod
    def storage(self, region: Region, size: int) -> Storage:
        """New storage with the region's initial contents; `size` covers every block's or thread's copy."""

    def update(self, storage: Storage, offsets: Indices, step: Atomic, new_values: NewValues) -> Lanes:
        """Carries out atomic accesses, one after another where they collide, and gives what each has read."""
        read: list[Lanes] = []
        turns = turns_of(offsets)
        for turn in turns:
            old = storage.load(offsets[turn], step.access.size)
            storage.store(offsets[turn], step.access.size, new_values(turn, old))
            read.append(spread(old, len(turn)))
        return np.concatenate(read)[np.argsort(np.concatenate(turns))]


def spread(values: Lanes, count: int) -> Lanes:
    """One entry for each lane."""
    return values if len(values) == count else values.repeat(count)


def picked(values: Lanes, rows: Indices) -> Lanes:
    return values if len(values) == 1 else values[rows]


def collisions(keys: Indices) -> tuple[Indices, Indices]:
    """The indices in order of their keys, and where in that order each run of equal keys starts."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    return order, np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))


def turns_of(offsets: Indices) -> list[Indices]:
    """The indices of the first access to each offset, those of the second, and so on."""
    order, starts = collisions(offsets)
    places = np.arange(len(order)) - np.repeat(starts, np.diff(starts, append=len(order)))
    return np.split(order[np.argsort(places, kind="stable")], np.cumsum(np.bincount(places))[:-1])


def grouped(keys: Lanes) -> list[tuple[int, Indices]]:
    """Each distinct key, in order, with the indices that hold it."""
    order, starts = collisions(keys)
    return list(zip(keys[order[starts]].tolist(), np.split(order, starts[1:]), strict=True))
