"""Decodes the maps and operands of a tensor copy, and refuses those for which it is undefined."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from ptxrw.ir.effects import Trait
from ptxrw.ir.steps import TensorCopy
from ptxrw.ir.tensors import TILE_ALIGNMENT, TensorMode
from ptxrw.launch.native_maps import from_native
from ptxrw.launch.tensor_maps import MAP_SIZE, UNIT, MapKind, TensorLayout, decode_layout, is_map
from ptxrw.machine.domain import Purpose
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.lanes import Flags, Indices, first, grouped
from ptxrw.machine.observer import InstructionView, MemoryAccess
from ptxrw.machine.tensors.boxes import bounding_box, packed_size, unfolded
from ptxrw.records import record
from ptxrw.terms.term import Term
from ptxrw.undecided import Cause, UndecidedError

_MAP_KINDS = {
    TensorMode.TILED: MapKind.TILED,
    TensorMode.FOUR_ROWS: MapKind.TILED,
    TensorMode.IM2COL: MapKind.IM2COL,
    TensorMode.WIDE: MapKind.WIDE,
    TensorMode.WIDE_128: MapKind.WIDE_128,
}
_OFFSET_LIMITS = {3: 1 << 16, 4: 1 << 8, 5: 1 << 5}  # of im2col, by rank
_WIDE_LIMITS = {TensorMode.WIDE: (512, 32), TensorMode.WIDE_128: (32, 32)}  # of the halo and the offset
_REDUCIBLE = {
    "add": ("u32", "s32", "u64", "f16", "bf16", "f32", "f64"),
    **dict.fromkeys(("min", "max"), ("u32", "s32", "u64", "s64", "f16", "bf16")),
    **dict.fromkeys(("inc", "dec"), ("u32",)),
    **dict.fromkeys(("and", "or", "xor"), ("u32", "s32", "u64")),
}

Violation: TypeAlias = tuple[Flags, str]
"""The copies that break a rule, and the cause."""


class InvalidCopyError(Exception):
    """`row` is the index of the copy among the lanes."""

    def __init__(self, row: int, message: str, kind: FaultKind = FaultKind.TENSOR_COPY) -> None:
        super().__init__(message)
        self.row, self.message, self.kind = int(row), message, kind


@record
class TensorRequest:
    """The copies of some lanes, whose tiles have one shape. Arrays have a row for each."""

    layout: TensorLayout
    rows: Indices  # among the lanes
    tensors: Indices  # their addresses
    tiles: Indices
    coordinates: Indices
    offsets: Indices


def requests_of(view: InstructionView, step: TensorCopy) -> Iterator[TensorRequest]:
    """Raises `InvalidCopyError` for the first copy that is undefined."""
    words, offsets = _columns(view, step.map[1:], Purpose.TENSOR_MAP), _columns(view, step.offsets, Purpose.COORDINATE)
    coordinates = _columns(view, step.coordinates, Purpose.COORDINATE).astype(np.int32).astype(np.int64)
    halos = offsets[:, : step.mode in _WIDE_LIMITS]
    for rows in _equal_rows(np.hstack([words, halos])):
        image = bytes(words.itemsize) + words[rows[0]].tobytes()
        if not is_map(image := from_native(image) if step.is_native else image):
            reason = "give a `tensor_map` in the launch: neither it nor the kernel has put a map where this copy looks"
            raise UndecidedError(reason, view.operation.line, kind=Cause.NEEDS_INPUT)
        try:
            layout = decode_layout(image)
        except ValueError as error:
            raise InvalidCopyError(rows[0], f"the tensor map is not valid: {error}") from None
        for cause in _mismatches(layout, step):
            raise InvalidCopyError(rows[0], cause)
        tensors, tiles = (view.integers(each, Purpose.ADDRESS)[rows] for each in (step.map[0], step.tile.address))
        request = TensorRequest(layout, rows, tensors, tiles, coordinates[rows], offsets[rows])
        if layout.interleave:
            request = replace(request, layout=unfolded(layout), coordinates=np.pad(coordinates[rows], ((0, 0), (1, 0))))
        if (is_misaligned := tiles % TILE_ALIGNMENT != 0).any():
            cause = f"its tile is not aligned to {TILE_ALIGNMENT} bytes"
            raise InvalidCopyError(rows[first(is_misaligned)], cause, FaultKind.MISALIGNED)
        for breaks, cause in _violations(request, step):
            if breaks.any():
                at = ", ".join(map(str, coordinates[rows[first(breaks)]]))
                raise InvalidCopyError(rows[first(breaks)], f"the box at ({at}) {cause}")
        yield request


def fetches_map(view: InstructionView, event: MemoryAccess) -> bool:
    """Says whether the access is the load by which a tensor copy gets its map."""
    return event.size == MAP_SIZE and event.queue is None and Trait.USES_TENSOR_MAP in view.operation.traits


def _columns(view: InstructionView, terms: tuple[Term, ...], purpose: Purpose) -> Indices:
    columns = np.empty((len(view.lanes), len(terms)), np.int64)
    for index, term in enumerate(terms):
        columns[:, index] = view.integers(term, purpose)
    return columns


def _equal_rows(table: Indices) -> list[Indices]:
    if (table == table[0]).all():
        return [np.arange(len(table))]
    return [rows for _, rows in grouped(np.unique(table, axis=0, return_inverse=True)[1].ravel())]


def _mismatches(layout: TensorLayout, step: TensorCopy) -> Iterator[str]:
    """Yields the reasons for which the instruction cannot use this map."""
    if layout.rank != step.rank:
        yield f"the tensor map has a rank of {layout.rank}, and the instruction one of {step.rank}"
    if layout.kind is not _MAP_KINDS[step.mode]:
        yield f"the tensor map was not made for the {step.mode.value} mode"
    if step.mode is TensorMode.FOUR_ROWS and layout.box[1] != 1:
        yield f"a copy of four rows needs a box that is one row high, not {layout.box[1]}"
    if layout.interleave and step.mode not in (TensorMode.TILED, TensorMode.IM2COL):
        yield f"the {step.mode.value} mode cannot use an interleaved map"
    if not step.is_load and (min(layout.lower_corner, default=0) < 0 or max(layout.upper_corner, default=0) > 0):
        yield "the bounding box of the map reaches outside its tensor, which it may only for a load"
    if step.reduction and layout.type.arithmetic not in _REDUCIBLE[step.reduction]:
        yield f"the tensor map holds {layout.type.name}, for which there is no reduction by {step.reduction}"
    if not step.is_load and layout.swizzle_atomicity == "32B_flip_8B":
        yield "only a load can use a swizzle that flips 8 bytes"
    if not step.is_load and layout.type.is_padded and layout.type.width == 4:
        yield f"only a load can use a map of {layout.type.name}"


def _violations(request: TensorRequest, step: TensorCopy) -> Iterator[Violation]:
    layout, coordinates = request.layout, request.coordinates
    yield request.tensors % layout.alignment != 0, f"is in a tensor that is not aligned to {layout.alignment} bytes"
    is_ragged = coordinates[:, 0] * layout.type.width % (8 * packed_size(layout)) != 0
    yield is_ragged, f"starts within a row at no multiple of {UNIT} bytes"
    if not step.is_load:
        yield coordinates.min(axis=1) < 0, "has a negative coordinate, which only a load may have"
    for axis, bounds in enumerate(bounding_box(layout), 1):
        # The wide forms may start to the left of the bounding box.
        is_before = (coordinates[:, axis] < bounds.start) & (step.mode is TensorMode.IM2COL)
        yield is_before | (coordinates[:, axis] >= bounds.stop), "starts outside the bounding box of its map"
    if step.offsets:
        limits = np.array(_WIDE_LIMITS.get(step.mode) or _OFFSET_LIMITS[step.rank])
        yield (request.offsets - limits).max(axis=1) >= 0, "has an im2col offset that is too large"
