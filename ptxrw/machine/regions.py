"""Memory comes in regions, one for each buffer and variable, with wide gaps so that a stray access hits nothing."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from ptxrw.ir.spaces import BLOCK_SHARED_STRIDE, WINDOW_SIZE
from ptxrw.launch.contents import Contents
from ptxrw.launch.parameters import Filled
from ptxrw.machine.settings import Arrangement
from ptxrw.records import record
from ptxrw.undecided import UndecidedError

LARGEST_CLUSTER = 16  # blocks
_LARGEST_ELEMENT = 16
_NARROW_GAP = 256


@record
class Given:
    """A parameter or variable that the launch sets, and where the buffers that it may point to lie."""

    filled: Filled
    addresses: Mapping[str, int]


# Bytes are followed by zeros. None is undefined.
Initial: TypeAlias = Contents | Given | bytes | None


@dataclass(eq=False)
class Region:
    name: str  # of the variable, or of the buffer as in `Launch.buffers`
    space: str  # a function's `.param` variables are local
    base: int  # its address in that space
    size: int
    initial: Initial = field(default=None, repr=False)
    alignment: int = _LARGEST_ELEMENT  # that it asks for; its base may have more

    @property
    def stride(self) -> int:
        """In its storage, from one block's copy of a shared region, or one thread's of a local one, to the next."""
        return self.size + -self.size % _LARGEST_ELEMENT

    def __str__(self) -> str:
        return f"buffer {self.name}" if isinstance(self.initial, Contents) else f".{self.space} {self.name}"


@record
class Area:
    """The addresses of a state space. No two areas overlap, so a pointer shows which space it was made for."""

    addresses: range
    gap: int  # at least this much lies between regions, and they are aligned to it


AREAS = {
    "shared": Area(range(BLOCK_SHARED_STRIDE), 1 << 14),
    "const": Area(range(0x2000_0000, 0x3000_0000), 1 << 14),
    "param": Area(range(0x3000_0000, 0x3800_0000), 1 << 12),
    "local": Area(range(0x4000_0000, 0x8000_0000), 1 << 10),
    "global": Area(range(1 << 40, 1 << 62), 1 << 37),
}
FUNCTIONS = range(0x3800_0000, 0x4000_0000, 16)
_WINDOW_NUMBERS = {"shared": 0x40, "local": 0x42, "const": 0x44, "param": 0x46}


def windows_of(arrangement: Arrangement) -> dict[str, int]:
    """The generic addresses at which the state spaces begin: all below those of global memory, or all above."""
    return {space: (number ^ arrangement.inverted_bits(31)) * WINDOW_SIZE for space, number in _WINDOW_NUMBERS.items()}


class AddressSpace:
    def __init__(self, space: str, arrangement: Arrangement = Arrangement.APART) -> None:
        self.space = space
        self.area = AREAS[space]
        self.arrangement = arrangement  # of the regions to come
        self.regions: list[Region] = []  # in order of address

    def allocate(self, name: str, size: int, initial: Initial = None, alignment: int = _LARGEST_ELEMENT) -> Region:
        region = Region(name, self.space, self._next_base(size, alignment), size, initial, alignment)
        if region.base not in self.area.addresses or region.base + size not in self.area.addresses:
            raise UndecidedError(f"the executor has no room left in .{self.space} memory for {name}")
        self.regions.insert(self._count_up_to(region.base), region)
        return region

    def _next_base(self, size: int, alignment: int) -> int:
        addresses = self.area.addresses
        gap = max(_NARROW_GAP if self.arrangement is Arrangement.LOW else self.area.gap, alignment)
        if self.arrangement is Arrangement.HIGH:
            above = self.regions[self._count_up_to((addresses.start + addresses.stop) // 2) :]
            start = (above[0].base if above else addresses.stop) - size - gap
            return start - start % gap - alignment
        if self.arrangement is Arrangement.LOW and not self.regions:
            return addresses.start
        end = self.regions[-1].base + self.regions[-1].size if self.regions else addresses.start
        return end + gap + -end % gap

    def release(self, region: Region) -> None:
        del self.regions[self._count_up_to(region.base) - 1]

    def nearest(self, address: int) -> Region | None:
        """The region that holds the address, or else the closest."""
        after = self._count_up_to(address)
        neighbours = self.regions[max(after - 1, 0) : after + 1]
        return min(neighbours, key=lambda region: _distance(region, address), default=None)

    def _count_up_to(self, address: int) -> int:
        return bisect_right(self.regions, address, key=lambda region: region.base)


def _distance(region: Region, address: int) -> int:
    return max(region.base - address, address - region.base - region.size)
