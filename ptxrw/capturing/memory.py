"""Copies the memory behind a call's arrays into buffers. Arrays that overlap share one."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import prod
from typing import Any, Self

import numpy as np

from ptxrw.capturing.arrays import ArrayStorage, ArrayView
from ptxrw.launch import ELEMENT_TYPES, ArgumentLabel, Buffer, ElementType, Pointer
from ptxrw.launch.elements import FloatType

_ALIGNMENT = 16  # Triton specialises on this, so a buffer keeps its addresses modulo it
_ELEMENT_NAMES = {
    **{f"int{width}": f"s{width}" for width in (8, 16, 32, 64)},
    **{f"uint{width}": f"u{width}" for width in (8, 16, 32, 64)},
    **{f"float{width}": f"f{width}" for width in (16, 32, 64)},
    "bool": "u8",
    "bfloat16": "bf16",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    # Triton's own names, which `triton.reinterpret` gives.
    **{f"fp{width}": f"f{width}" for width in (16, 32, 64)},
    "bf16": "bf16",
    "fp8e4nv": "e4m3",
    "fp8e5": "e5m2",
}


def element_type(view: ArrayView) -> ElementType:
    """A type that launches have no name for is taken as bits."""
    return ELEMENT_TYPES.get(_ELEMENT_NAMES.get(view.type_name, f"b{8 * view.itemsize}"), ELEMENT_TYPES["b8"])


@dataclass(eq=False)
class _Copy:
    """The bytes of allocations that overlap, from the address `start` on."""

    device: str
    start: int
    image: bytearray = field(default_factory=bytearray)
    types: set[ElementType] = field(default_factory=set)
    owner: str | None = None  # the argument whose buffer it is
    end: int = 0
    is_filled: bool = False  # by a hook, so that the kernel may rely on its contents

    def add(self, allocation: ArrayStorage) -> None:
        """Allocations come in order of address, the longest first."""
        if allocation.addresses.stop > self.end:
            self.image += bytes(allocation.addresses.stop - self.start - len(self.image))
            self.image[allocation.addresses.start - self.start :] = allocation.read()
            self.end = allocation.addresses.stop

    @property
    def type(self) -> ElementType:
        """Views of several types share untyped bits, since a float among them may be an index to another."""
        size = min(each.size for each in self.types)
        if len(self.image) % size:
            return ELEMENT_TYPES["b8"]
        return next(iter(self.types)) if len(self.types) == 1 else ELEMENT_TYPES[f"b{8 * size}"]


class MemorySnapshot:
    """The contents of some arrays at one moment. The arrays themselves are never written."""

    def __init__(self, views: Iterable[ArrayView]) -> None:
        self._copies: dict[ArrayView, _Copy] = {}
        copy = None
        for view in sorted(views, key=_by_address):
            device, start = view.allocation.device, view.allocation.addresses.start
            if copy is None or copy.device != device or start >= copy.end:
                copy = _Copy(device, start - start % _ALIGNMENT)
            copy.add(view.allocation)
            copy.types.add(element_type(view))
            self._copies[view] = copy

    def argument(self, view: ArrayView, name: str) -> Buffer | Pointer:
        """Returns a buffer for the first argument that lies in it, and a pointer into that for each later one."""
        copy = self._copies[view]
        offset = min(view.address - copy.start, len(copy.image))  # an empty view may lie anywhere
        if copy.owner is not None:
            return Pointer(copy.owner, offset)
        copy.owner, element = name, copy.type
        data, is_sample = bytes(copy.image) or None, isinstance(element, FloatType) and not copy.is_filled
        return Buffer(element, len(copy.image) // element.size, data=data, is_sample=is_sample, byte_offset=offset)

    def label(self, view: ArrayView, name: str) -> ArgumentLabel | None:
        """A label counts in the elements of its buffer, so a view of wider ones has none."""
        return ArgumentLabel(name, view.shape, view.strides) if self._copies[view].type.size == view.itemsize else None

    def tensor(self, view: ArrayView) -> "SnapshotTensor":
        return SnapshotTensor(view, self._copies[view])


def _by_address(view: ArrayView) -> tuple[str, int, int]:
    return view.allocation.device, view.allocation.addresses.start, -len(view.allocation.addresses)


class SnapshotTensor:
    """What a configuration's `pre_hook` gets for an array. It fills the snapshot, and so spares the user's data."""

    def __init__(self, view: ArrayView, copy: _Copy) -> None:
        self._view, self._copy = view, copy
        self.dtype, self.shape, self.ndim = view.dtype, view.shape, len(view.shape)

    def numel(self) -> int:
        return prod(self.shape)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def stride(self, dim: int | None = None) -> Any:
        return self._view.strides if dim is None else self._view.strides[dim]

    def zero_(self) -> Self:
        return self.fill_(0)

    def fill_(self, value: float) -> Self:
        if self.numel():
            element, offset = element_type(self._view), self._view.address - self._copy.start
            strides = [stride * element.size for stride in self._view.strides]
            np.ndarray(self.shape, element.bits_dtype, self._copy.image, offset, strides)[...] = element.encode(value)
            self._copy.is_filled = True
        return self

    fill = fill_  # as numpy and CuPy spell it
