"""Memory comes in regions, one for each buffer and variable, with wide gaps so that a stray access hits nothing."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from operator import attrgetter
from typing import TypeAlias

from ptxrw.ir.spaces import BLOCK_SHARED_STRIDE, WINDOW_SIZE
from ptxrw.launch.contents import Contents
from ptxrw.launch.parameters import Filled, MapEncoder
from ptxrw.records import record
from ptxrw.undecided import UndecidedError

LARGEST_CLUSTER = 16  # blocks
_LARGEST_ELEMENT = 16
_NARROW_GAP = 256
_BASE = attrgetter("base")


class Arrangement(Enum):
    """Where variables, functions and windows lie, and how opaque values are encoded. Buffers stay where they are."""

    APART = auto()  # so far that a stray access hits nothing
    LOW = auto()  # close together, from the lowest address on
    HIGH = auto()  # from the highest address down, and no more aligned than they ask for

    def inverted_bits(self, width: int) -> int:
        """Returns the bits that are flipped in an opaque value, such as a stack mark or an mbarrier's state."""
        return 0 if self is Arrangement.APART else (1 << width) - 1


@record
class LaunchValue:
    """A parameter or variable that the launch sets, and where the buffers that it may point to lie."""

    filled: Filled
    addresses: Mapping[str, int]
    encode: MapEncoder


# Bytes are followed by zeros. None is undefined.
Initial: TypeAlias = Contents | LaunchValue | bytes | None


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
        """The distance in storage between two blocks' copies of a shared region, or two threads' of a local one."""
        return self.size + -self.size % _LARGEST_ELEMENT

    def element_at(self, offset: int) -> str | None:
        """Names the element that has this byte, if the launch says which tensors lie here."""
        if isinstance(self.initial, Contents) and self.initial.views:
            return self.initial.element_name(offset // self.initial.buffer.type.size)
        return None

    def place(self, offset: int, unit: str = "offset") -> str:
        return self.element_at(offset) or f"{unit} {offset} of {self}"

    def __str__(self) -> str:
        return f"buffer {self.initial.label}" if isinstance(self.initial, Contents) else f".{self.space} {self.name}"


@record
class AddressRange:
    """The addresses of a state space. No two areas overlap, so a pointer shows which space it was made for."""

    addresses: range
    gap: int  # at least this much lies between regions, and they are aligned to it


AREAS = {
    "shared": AddressRange(range(BLOCK_SHARED_STRIDE), 1 << 14),
    "const": AddressRange(range(0x2000_0000, 0x3000_0000), 1 << 14),
    "param": AddressRange(range(0x3000_0000, 0x3800_0000), 1 << 12),
    "local": AddressRange(range(0x4000_0000, 0x8000_0000), 1 << 10),
    "global": AddressRange(range(1 << 40, 1 << 62), 1 << 37),
}
FUNCTIONS = range(0x3800_0000, 0x4000_0000, 16)
_WINDOW_NUMBERS = {"shared": 0x40, "local": 0x42, "const": 0x44, "param": 0x46}


def windows_of(arrangement: Arrangement) -> dict[str, int]:
    """Returns the generic address at which each state space begins: all below global memory, or all above it."""
    return {space: (number ^ arrangement.inverted_bits(31)) * WINDOW_SIZE for space, number in _WINDOW_NUMBERS.items()}


class AddressSpace:
    def __init__(self, space: str, arrangement: Arrangement = Arrangement.APART) -> None:
        self.space = space
        self.area = AREAS[space]
        self.arrangement = arrangement  # applies to the regions that are allocated from now on
        self.regions: list[Region] = []  # in order of address

    def confine(self, end: int, requests: Sequence[tuple[int, int]]) -> None:
        """Keeps regions of these sizes and alignments below an address, with the widest gaps that allow it."""
        gap = self.area.gap
        while gap >= _LARGEST_ELEMENT:
            if sum(size + 2 * max(gap, alignment) + alignment for size, alignment in requests) < end:
                self.area = AddressRange(range(end), gap)
                return
            gap //= 2

    def allocate(self, name: str, size: int, initial: Initial = None, alignment: int = _LARGEST_ELEMENT) -> Region:
        region = Region(name, self.space, self._next_base(size, alignment), size, initial, alignment)
        if region.base not in self.area.addresses or region.base + size not in self.area.addresses:
            raise UndecidedError(f"the executor has no room left in .{self.space} memory for {name}")
        self.regions.insert(self._count_up_to(region.base), region)
        return region

    def place(self, name: str, offset: int, size: int, alignment: int) -> Region:
        """Adds a region at this offset in the area, whatever the arrangement."""
        region = Region(name, self.space, self.area.addresses.start + offset, size, None, alignment)
        self.regions.insert(self._count_up_to(region.base), region)
        return region

    def _next_base(self, size: int, alignment: int) -> int:
        addresses = self.area.addresses
        gap = max(min(_NARROW_GAP, self.area.gap) if self.arrangement is Arrangement.LOW else self.area.gap, alignment)
        if self.arrangement is Arrangement.HIGH:
            middle = (addresses.start + addresses.stop) // 2  # only buffers stay below it
            above = self.regions[self._count_up_to(middle) :] if self.space == "global" else self.regions
            start = (above[0].base if above else addresses.stop) - size - gap
            return start - start % gap - alignment
        if self.arrangement is Arrangement.LOW and not self.regions:
            return addresses.start
        end = self.regions[-1].base + self.regions[-1].size if self.regions else addresses.start
        return end + gap + -end % gap

    def release(self, region: Region) -> None:
        del self.regions[self._count_up_to(region.base) - 1]

    def nearest(self, address: int) -> Region | None:
        """Returns the region that holds the address, or else the closest."""
        after = self._count_up_to(address)
        if after and address - (below := self.regions[after - 1]).base < below.size:
            return below
        neighbours = self.regions[max(after - 1, 0) : after + 1]
        return min(neighbours, key=lambda region: _distance(region, address), default=None)

    def _count_up_to(self, address: int) -> int:
        return bisect_right(self.regions, address, key=_BASE)


def _distance(region: Region, address: int) -> int:
    return max(region.base - address, address - region.base - region.size)
