"""The elements in which two runs differ, in a form that can be narrowed as some of them are explained."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ptxrw.launch.comparison import BufferComparison, compare_elements, distances, unequal_indices
from ptxrw.launch.results import FinalBuffer

Buffers: TypeAlias = Mapping[str, FinalBuffer]
Flags: TypeAlias = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Difference:
    """The elements of one buffer in which a run departs from the expected one."""

    expected: FinalBuffer
    actual: FinalBuffer
    indices: NDArray[np.intp]

    @property
    def name(self) -> str:
        return self.expected.initial.name

    @property
    def gaps(self) -> NDArray[np.float64]:
        return self.distances_to(self.actual)

    def distances_to(self, other: FinalBuffer) -> NDArray[np.float64]:
        """Returns how far from the expected values another run has left these elements."""
        return distances(self.expected.type, self.expected.at(self.indices), other.at(self.indices))

    def spread(self, runs: Iterable[Buffers]) -> NDArray[np.float64]:
        """Returns the farthest that any of the runs has moved each element."""
        moves = (self.distances_to(run[self.name]) for run in runs)
        return reduce(np.maximum, moves, np.zeros(len(self.indices)))

    def is_repeated_in(self, run: Buffers) -> Flags:
        return ~distances(self.actual.type, self.actual.at(self.indices), run[self.name].at(self.indices)).astype(bool)

    def summary(self) -> BufferComparison:
        sides = (self.expected.at(self.indices), self.actual.at(self.indices))
        compared = compare_elements(self.name, self.expected.type, *sides)
        examples = tuple(replace(each, index=int(self.indices[each.index])) for each in compared.examples)
        initial = self.expected.initial
        return replace(compared, count=initial.buffer.count, examples=examples, views=initial.views)


def differences(expected: Buffers, actual: Buffers) -> list[Difference]:
    """Returns a difference for each buffer that differs by more than the payloads of its NaNs."""
    unequal = (Difference(each, actual[name], unequal_indices(each, actual[name])) for name, each in expected.items())
    return narrowed(unequal, lambda difference: difference.gaps > 0)


def narrowed(found: Iterable[Difference], is_kept: Callable[[Difference], Flags]) -> list[Difference]:
    kept = (replace(each, indices=each.indices[is_kept(each)]) for each in found if len(each.indices))
    return [each for each in kept if len(each.indices)]


def has_changes(buffers: Buffers) -> bool:
    return any(buffer.changed for buffer in buffers.values())
