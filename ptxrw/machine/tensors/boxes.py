"""Finds the units of a box in its tensor, and their places in a tile.

Arrays have a row for each copy. A *row of the box* runs along the innermost dimension; in im2col it is one pixel.
"""

from dataclasses import replace
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from ptxrw.ir.tensors import TensorMode
from ptxrw.launch.tensor_maps import UNIT, MapKind, TensorLayout
from ptxrw.machine.lanes import Flags, Indices
from ptxrw.records import record
from ptxrw.undecided import UndecidedError

_LINE = 128  # bytes of shared memory, within which a swizzle permutes
_ATOM_SIZES = {"16B": 16, "32B": 32, "32B_flip_8B": 32, "64B": 64}
_WIDE_PIXELS = 128

RowIndices: TypeAlias = list[Indices]
"""For each dimension after the first, the index of each row of each box."""


@record
class Units:
    """The units of some boxes, in the order of their tiles."""

    offsets: Indices  # in bytes, from the start of the tensor
    sizes: Indices  # how many of each unit's bytes lie within the tensor
    per_row: int


def unfolded(layout: TensorLayout) -> TensorLayout:
    """Returns an interleaved layout with one more dimension, the slice, in front. The rest of this module needs that.

    A copy moves one slice of each pixel, whatever the box says of the last dimension but one, which counts the slices.
    """
    channels = 8 * layout.interleave // layout.type.width
    box = (*layout.box[:-2], 1, layout.box[-1]) if layout.kind is MapKind.TILED else layout.box[1:]
    return replace(
        layout,
        shape=(channels, *layout.shape),
        strides=(layout.interleave, *layout.strides),
        box=(channels, *box),
        element_strides=(1, *layout.element_strides),
    )


def packed_size(layout: TensorLayout) -> int:
    """Returns the bytes of global memory that make one unit of a tile. Only a padded type has fewer than a unit."""
    return UNIT * layout.type.width // layout.type.tile_width


def units_of(layout: TensorLayout, mode: TensorMode, coordinates: Indices, offsets: Indices) -> Units:
    size, per_row = packed_size(layout), layout.box[0] * layout.type.tile_width // (8 * UNIT)
    columns = coordinates[:, :1] * layout.type.width // 8 + size * np.arange(per_row)
    column_sizes = np.clip(layout.row_size - columns, 0, size) * (columns >= 0)
    starts, is_inside = _located(layout, _rows(layout, mode, coordinates, offsets), len(coordinates))
    return Units(
        (starts[:, :, None] + columns[:, None, :]).reshape(len(coordinates), -1),
        (is_inside[:, :, None] * column_sizes[:, None, :]).reshape(len(coordinates), -1),
        per_row,
    )


def _located(layout: TensorLayout, rows: RowIndices, count: int) -> tuple[Indices, Flags]:
    """Returns the offset of each row in the tensor, and whether it lies within it."""
    starts, is_inside = np.zeros((count, 1), np.int64), np.ones((count, 1), np.bool_)
    for indices, extent, stride in zip(rows, layout.shape[1:], layout.strides, strict=True):
        starts, is_inside = starts + indices * stride, is_inside & (indices >= 0) & (indices < extent)
    return starts, is_inside


def _rows(layout: TensorLayout, mode: TensorMode, coordinates: Indices, offsets: Indices) -> RowIndices:
    if mode is TensorMode.TILED:
        steps = _steps_through(layout.box[1:], layout.element_strides[1:])
        return [coordinates[:, axis, None] + each for axis, each in enumerate(steps, 1)]
    if mode is TensorMode.FOUR_ROWS:
        return [coordinates[:, 1:]]
    if mode is TensorMode.IM2COL:
        return _pixels(layout, coordinates, offsets, layout.box[1])
    halo = int(offsets[0, 0])
    if mode is TensorMode.WIDE_128 and halo:
        raise UndecidedError("the ISA does not say where the halos of a column of 128 pixels lie in the tile")
    return _pixels(
        layout, coordinates, offsets[:, 1:], layout.box[1] + halo if mode is TensorMode.WIDE else _WIDE_PIXELS
    )


@lru_cache(maxsize=64)
def _steps_through(box: tuple[int, ...], strides: tuple[int, ...]) -> list[Indices]:
    """Returns for each dimension how far each row lies from the corner of the box."""
    axes = [np.arange(0, extent, stride) for extent, stride in zip(box, strides, strict=True)]
    return [each.ravel(order="F") for each in np.meshgrid(*axes, indexing="ij")]


def bounding_box(layout: TensorLayout) -> list[range]:
    """Returns the places that the filter's corner takes in each dimension of an im2col map that has corners."""
    corners = zip(layout.lower_corner, layout.upper_corner, layout.shape[1:], strict=False)
    return [range(lower, extent + upper) for lower, upper, extent in corners]


def _pixels(layout: TensorLayout, coordinates: Indices, offsets: Indices, count: int) -> RowIndices:
    """Walks the bounding box as an odometer does: each dimension wraps to its lower corner, and carries to the next."""
    rows = [coordinates[:, axis, None] for axis in range(1, layout.rank)]
    steps = np.arange(count)[None, :]
    for axis, bounds in enumerate(bounding_box(layout)):
        start, stride = rows[axis], layout.element_strides[axis + 1]
        after_wrap = steps + (start - bounds.stop) // stride
        laps, places = np.divmod(after_wrap, len(bounds[::stride]))
        rows[axis] = np.where(after_wrap < 0, start + steps * stride, bounds.start + places * stride)
        rows[axis] += offsets[:, axis, None] if offsets.size else 0
        steps = np.where(after_wrap < 0, 0, laps + 1)
    rows[-1] = rows[-1] + steps * layout.element_strides[-1]
    return rows


def tile_addresses(layout: TensorLayout, starts: Indices, units: Units) -> Indices:
    """Returns the shared address of each unit. A swizzle goes by the address, and not by the offset in the tile."""
    least_pitch = 0 if layout.interleave else layout.swizzle  # a narrower row is padded to the swizzle's width
    addresses: Indices = starts[:, None] + _tile_offsets(units.offsets.shape[1], units.per_row, least_pitch)
    if not layout.swizzle:
        return addresses
    return addresses ^ addresses % _swizzle_period(layout) // _LINE * _ATOM_SIZES[layout.swizzle_atomicity]


def _swizzle_period(layout: TensorLayout) -> int:
    """Returns the bytes of shared memory after which the pattern repeats."""
    lines = 2 if layout.swizzle == 96 else layout.swizzle // _ATOM_SIZES[layout.swizzle_atomicity]
    return max(lines, 1) * _LINE


@lru_cache(maxsize=64)
def _tile_offsets(count: int, per_row: int, least_pitch: int) -> Indices:
    units = np.arange(count)
    return units // per_row * max(per_row * UNIT, least_pitch) + units % per_row * UNIT


def flipped_units(layout: TensorLayout, addresses: Indices) -> Flags | None:
    """Marks the units whose halves change places, if the swizzle has any."""
    return addresses // _LINE % 2 == 1 if layout.swizzle_atomicity == "32B_flip_8B" else None
