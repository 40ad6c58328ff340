"""The global bytes that one tensor copy accesses in each cluster of a group."""

from collections.abc import Iterator, Sequence

import numpy as np

from ptxrw.ir.steps import TensorCopy
from ptxrw.ir.tensors import TensorMode
from ptxrw.launch.native_maps import from_native
from ptxrw.launch.tensor_maps import MapKind, decode_layout
from ptxrw.machine.lanes import Indices, grouped
from ptxrw.machine.symmetry.values import GridValue
from ptxrw.machine.tensors.boxes import packed_size, units_of
from ptxrw.terms.evaluation import WORD, Lanes, signed_lanes
from ptxrw.undecided import UndecidedError


class TensorBox:
    """The map is the same in all clusters. Boxes that the tensor's edges clip alike differ only by a shift."""

    def __init__(self, step: TensorCopy, words: Lanes, coordinates: Sequence[GridValue]) -> None:
        try:
            self._layout = layout = decode_layout(from_native(words.tobytes()) if step.is_native else words.tobytes())
        except ValueError as error:
            raise UndecidedError(f"the tensor map is not valid: {error}") from None
        if layout.interleave or (step.mode, layout.kind, layout.rank) != (TensorMode.TILED, MapKind.TILED, step.rank):
            raise UndecidedError("only the boxes of tiled copies without an interleave are compared")
        self._step, self._address = step, words[:1]
        columns = np.broadcast_arrays(*(signed_lanes(each.table()[:, 0], each.width) for each in coordinates))
        self._corners: Indices = np.stack(columns, axis=1)  # a row for each cluster, or one for all

    def clipping(self) -> Lanes:
        """Returns how far the box lies outside on each side, and how it is aligned. It may raise `GroupSplit`."""
        layout, corners = self._layout, self._corners
        before, beyond = (np.clip(each, 0, layout.box) for each in (-corners, corners + layout.box - layout.shape))
        raggedness = corners[:, :1] * layout.type.width % (8 * packed_size(layout))
        table = np.hstack([before, beyond, raggedness]).view(np.uint64)
        return GridValue(WORD, table).alike(np.arange(table.shape[1]))

    def units(self) -> Iterator[tuple[GridValue, int]]:
        """Yields the addresses of the units within the tensor, with their size. A store writes only whole ones."""
        layout, moves = self._layout, self._corners - self._corners[0]
        units = units_of(layout, TensorMode.TILED, self._corners[:1], np.zeros((1, 0), np.int64))
        shifts = moves[:, 0] * layout.type.width // 8 + moves[:, 1:] @ np.array(layout.strides, np.int64)
        sizes = units.sizes[0] if self._step.is_load else np.sign(units.sizes[0]) * packed_size(layout)
        for size, rows in grouped(sizes):
            if size:
                addresses = self._address + units.offsets[0, rows].view(np.uint64)
                yield GridValue.shifted(WORD, addresses, shifts.view(np.uint64)), size
