"""Layouts at and just past each limit of the driver's encoders, to hold `violations` against."""

from dataclasses import replace
from itertools import product

from ptxrw.launch.tensor_maps import TENSOR_TYPES, MapKind, TensorLayout

_TILED = TensorLayout(TENSOR_TYPES["f16"], (64, 8, 4), (128, 1024), (16, 4, 2), (1, 1, 1))
_SHARED_CHANGES = {
    "shape": [(0, 8, 4), (1, 1, 1), (2**32, 8, 4), (2**32 + 1, 8, 4), (64, 8, 2**32), (64, 8, 2**32 + 1), (64, 0, 4)],
    "strides": [(0, 0), (16, 16), (8, 1024), (128, 1032), (1024, 128), (128, 2**40 - 16), (128, 2**40)],
    "element_strides": [(0, 1, 1), (1, 0, 1), (8, 8, 8), (9, 1, 1), (1, 1, 9), (3, 1, 1)],
    "l2_promotion": [64, 128, 256],
}
_BOXES = [(0, 4, 2), (16, 0, 2), (4, 4, 2), (12, 4, 2), (256, 1, 1), (264, 1, 1), (8, 256, 1), (8, 257, 1)]
# These grow past the shared memory of a block.
_LARGE_BOXES = [(256, 227, 2), (256, 228, 2), (256, 229, 2), (256, 256, 2), (256, 256, 256), (8, 57, 256), (8, 58, 256)]
_COLUMNS = [(4, 8), (12, 8), (256, 8), (264, 8), (8, 1024), (8, 1025), (8, 0), (256, 454), (256, 456), (256, 457)]


def _im2col(rank, lower=0, upper=0, extent=8):
    shape, strides = (64, *[extent] * (rank - 1)), tuple(128 * 8**axis for axis in range(rank - 1))
    corners = {"lower_corner": (lower,) * (rank - 2), "upper_corner": (upper,) * (rank - 2)}
    return TensorLayout(_TILED.type, shape, strides, (16, 8), (1,) * rank, kind=MapKind.IM2COL, **corners)


def layouts():
    for base in (_TILED, _im2col(3)):
        yield from (replace(base, **{key: value}) for key, values in _SHARED_CHANGES.items() for value in values)
        for element, fill in product(list(TENSOR_TYPES.values())[:13], ("zero", "nan")):
            yield replace(base, type=element, oob_fill=fill)
        for interleave, swizzle, width in product((0, 16, 32), (0, 32, 64, 128), (3, 8, 16, 24, 32, 64, 72)):
            yield replace(base, interleave=interleave, swizzle=swizzle, box=(width, *base.box[1:]))
        yield replace(base, interleave=32, swizzle=32, strides=(144, 1024))
    yield from (replace(_TILED, box=box) for box in (*_BOXES, *_LARGE_BOXES))
    yield from (replace(_TILED, box=box, element_strides=(1, 2, 1)) for box in _LARGE_BOXES)
    yield from (replace(_im2col(4), box=box) for box in _COLUMNS)
    yield from (replace(_TILED, box=(256, rows, 2), element_strides=(2, 1, 1)) for rows in (228, 229))
    yield from (replace(_TILED, box=(256, rows, 4), element_strides=(1, 2, 1)) for rows in (228, 229, 230))
    yield from (replace(_TILED, box=(256, rows, 2), interleave=16) for rows in (1, 228, 229))
    yield TensorLayout(_TILED.type, (64, 8), (128,), (16, 4), (1, 1), interleave=16)
    yield TensorLayout(_TILED.type, (64,), (), (16,), (1,))
    for shape in ((4, 8, 8), (8, 4, 8)):
        yield replace(_im2col(3, 2, -3), shape=shape, interleave=16)
    for rank, reach in ((3, 2**15), (4, 2**7), (5, 2**4)):
        for corners in ((-reach, reach - 1), (-reach - 1, 0), (0, reach), (3, -4), (4, -4), (5, -4), (0, -8), (8, 1)):
            yield _im2col(rank, *corners)
