"""The bytes that a buffer holds before a run. Any part costs only its own size, and is the same on every device."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from ptxrw.errors import InputError
from ptxrw.launch.datafiles import open_elements
from ptxrw.launch.elements import ElementType, FloatType
from ptxrw.launch.labels import TensorView, element_name
from ptxrw.launch.model import Buffer, Launch, RandomKind

# Saved launches replay these very numbers, so nothing below may change the random contents.
_MODERATE_EXPONENTS = range(-3, 2)  # magnitudes from 1/8 up to 4
_EDGE_SHARE = 4  # one element in this many


@dataclass(frozen=True)
class Contents:
    """One buffer's initial contents. Free elements are a seeded function of the buffer's name and their index."""

    name: str
    buffer: Buffer
    seed: int = 0
    random: RandomKind = "moderate"
    maps: bytes = b""  # the buffer's tensor maps, once a run has encoded them
    views: tuple[TensorView, ...] = ()

    @property
    def label(self) -> str:
        return self.views[0].name if self.views else self.name

    def element_name(self, index: int) -> str:
        """Names an element in the terms of the kernel's author, if the launch has them."""
        return element_name(self.name, self.views, index)

    def holding(self, maps: bytes) -> "Contents":
        return replace(self, maps=maps)

    def read(self, start: int, stop: int) -> NDArray[np.uint8]:
        """A new array of the bytes from `start` up to `stop`, or to the buffer's end if that is sooner."""
        size = self.buffer.type.size
        first = start // size
        elements = self.elements(first, (stop + size - 1) // size)
        return elements.view(np.uint8)[start - first * size : stop - first * size]

    def elements(self, start: int, stop: int) -> NDArray[np.unsignedinteger]:
        """As `read`, but counting in elements and giving their bits."""
        stop = max(start, min(stop, self.buffer.count))
        elements = self._unpatched(start, stop).astype(self.buffer.type.bits_dtype)
        patches = self.buffer.patches
        first = max(bisect_right(patches, start, key=lambda patch: patch.index) - 1, 0)
        for patch in patches[first : bisect_right(patches, stop, key=lambda patch: patch.index)]:
            low, high = max(start, patch.index), min(stop, patch.index + len(patch.elements))
            if low < high:
                elements[low - start : high - start] = patch.elements[low - patch.index : high - patch.index]
        if held := self.maps[start * elements.itemsize : stop * elements.itemsize]:
            elements[: len(held) // elements.itemsize] = np.frombuffer(held, elements.dtype)
        return elements

    def _unpatched(self, start: int, stop: int) -> NDArray[np.unsignedinteger]:
        if self.buffer.is_free:
            return self._random(np.arange(start, stop, dtype=np.uint64))
        if len(self._given) == 1:
            return np.broadcast_to(self._given, stop - start)
        if stop <= len(self._given):
            return np.asarray(self._given[start:stop])
        return self._given[np.arange(start, stop) % len(self._given)]

    @cached_property
    def _given(self) -> NDArray[np.unsignedinteger]:
        if self.buffer.data is not None:
            return np.frombuffer(self.buffer.data, self.buffer.type.bits_dtype)
        if self.buffer.file is None:
            return np.array(self.buffer.repeated, self.buffer.type.bits_dtype)
        try:
            return open_elements(self.buffer.file, self.buffer.type)
        except ValueError as error:
            raise InputError(str(self.buffer.file), str(error)) from error

    def _random(self, indices: NDArray[np.uint64]) -> NDArray[np.uint64]:
        key = int.from_bytes(blake2b(f"{self.seed} {self.name}".encode(), digest_size=8).digest(), "little")
        noise = _scramble(indices * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key))
        element = self.buffer.type
        drawn = _moderate_floats(noise, element) if isinstance(element, FloatType) else noise
        if self.random == "moderate":
            return drawn
        edges = np.array(edge_values(element), np.uint64)
        choices = _scramble(noise) % np.uint64(len(edges) * _EDGE_SHARE)
        return np.where(choices < len(edges), edges[choices % np.uint64(len(edges))], drawn)


def contents_of(launch: Launch) -> dict[str, Contents]:
    """The contents of every buffer, by its name in `Launch.buffers`."""
    return {
        name: Contents(name, buffer, launch.seed, launch.random, views=launch.views_of(name))
        for name, buffer in launch.buffers.items()
    }


def edge_values(element: ElementType) -> list[int]:
    """The bits of the values at which arithmetic on a type changes its behaviour."""
    sign = element.sign_bit
    if not isinstance(element, FloatType):
        half = 1 << (element.width // 2)
        return [0, 1, 2, half - 1, half, sign - 1, sign, sign + 1, 2 * sign - 2, 2 * sign - 1]
    least_normal = 1 << element.fraction_width
    finite = [0, 1, least_normal - 1, least_normal, element.encode(0.5), element.encode(1), element.largest]
    magnitudes = [*finite, element.last_number, element.nan]
    return [*magnitudes, *(sign | magnitude for magnitude in magnitudes)]


def _scramble(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The output function of SplitMix64."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def _moderate_floats(noise: NDArray[np.uint64], element: FloatType) -> NDArray[np.uint64]:
    least = (element.format.bias + _MODERATE_EXPONENTS.start) << element.fraction_width
    magnitudes = noise % np.uint64(len(_MODERATE_EXPONENTS) << element.fraction_width) + np.uint64(least)
    return np.where(noise >> np.uint64(63), magnitudes + np.uint64(element.sign_bit), magnitudes)
