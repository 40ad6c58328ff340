"""What a tensor map describes, which descriptions are valid, and the 128 bytes that stand for one on the CPU.

The driver's encoding is opaque, so the executor has its own. As in the hardware's, an extent is held less one, and so a
map that a kernel builds on zeros has the same defaults. Machine code needs the encoding of `native_maps`.
"""

import struct
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import lru_cache
from math import prod
from typing import TypeAlias, TypeVar

from ptxrw.records import record

MAP_SIZE, MAP_ALIGNMENT = 128, 64
LARGEST_RANK = 5
UNIT = 16  # bytes, in which the hardware moves a row

Choice = TypeVar("Choice")


@record
class TensorType:
    name: str
    width: int  # bits in global memory
    tile_width: int  # bits in shared memory, with padding
    arithmetic: str  # the type that reductions compute in

    @property
    def is_float(self) -> bool:
        return "f" in self.arithmetic

    @property
    def is_padded(self) -> bool:
        return self.tile_width != self.width

    @property
    def flushes(self) -> bool:
        return self.name.endswith("_ftz")

    @property
    def is_tf32(self) -> bool:
        return self.name.startswith("tf32")


def _whole(name: str, width: int, arithmetic: str | None = None) -> TensorType:
    return TensorType(name, width, width, arithmetic or name)


# These tables are in the order in which `tensormap.replace` numbers their entries.
TENSOR_TYPES = {
    each.name: each
    for each in (
        *(_whole(name, int(name[1:])) for name in ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32")),
        _whole("f32_ftz", 32, "f32"),
        _whole("f64", 64),
        _whole("bf16", 16),
        _whole("tf32", 32, "f32"),
        _whole("tf32_ftz", 32, "f32"),
        _whole("b4x16", 4),
        TensorType("b4x16_p64", 4, 8, "b4"),
        TensorType("b6x16_p32", 6, 8, "b6"),
    )
}
INTERLEAVES = (0, 16, 32)
SWIZZLES = (0, 32, 64, 128, 96)
ATOMICITIES = ("16B", "32B", "32B_flip_8B", "64B")
FILLS = ("zero", "nan")
PROMOTIONS = (0, 64, 128, 256)


class MapKind(Enum):
    TILED = "tiled"
    IM2COL = "im2col"
    WIDE = "w"
    WIDE_128 = "w128"


@record
class TensorLayout:
    """All that a tensor map holds but the tensor's address. Dimensions go innermost first.

    The first dimension of an interleaved tensor counts slices of channels, of `interleave` bytes each.
    """

    type: TensorType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, of the dimensions after the first
    box: tuple[int, ...]  # for im2col, the channels of a pixel and the pixels of a column
    element_strides: tuple[int, ...]
    interleave: int = 0
    swizzle: int = 0
    swizzle_atomicity: str = "16B"
    oob_fill: str = "zero"
    l2_promotion: int = 0
    kind: MapKind = MapKind.TILED
    lower_corner: tuple[int, ...] = ()  # of the bounding box of im2col, from the first pixel
    upper_corner: tuple[int, ...] = ()  # from the last pixel

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def alignment(self) -> int:
        """The bytes of which the tensor's address and its strides are multiples."""
        return 2 * UNIT if self.interleave == 2 * UNIT or self.type.is_padded else UNIT

    @property
    def row_size(self) -> int:
        """The bytes of the tensor's innermost dimension."""
        return -(-self.shape[0] * self.type.width // 8)

    @property
    def size(self) -> int:
        """The bytes from the tensor's first element to the end of its last."""
        return self.row_size + sum((count - 1) * step for count, step in zip(self.shape[1:], self.strides, strict=True))


Violation: TypeAlias = tuple[str, str]
"""The key of a launch file's map that is at fault, and the cause."""

_LARGEST_TILE = 228 << 10
_CORNER_WIDTHS = {3: 16, 4: 8, 5: 5}  # by rank


def violations(layout: TensorLayout) -> Iterator[Violation]:
    """Yields the reasons for which `cuTensorMapEncodeTiled` and its im2col forms refuse the layout.

    The driver departs from its manual: a box must fit in shared memory, an interleaved box too has rows of whole units,
    and any interleave goes with any swizzle.
    """
    is_tiled = layout.kind is MapKind.TILED
    if layout.rank < 3 and (layout.interleave or not is_tiled):
        yield "shape", f"an {'interleaved' if is_tiled else 'im2col'} map needs at least 3 dimensions"
        return
    yield from _outside("shape", "an extent", layout.shape, range(1, 2**32 + 1))
    yield from _outside("strides", "a stride", layout.strides, range(2**40))
    for stride in layout.strides:
        if stride % layout.alignment:
            yield "strides", f"a stride of {stride} bytes is no multiple of {layout.alignment}"
    yield from _outside("element_strides", "an element stride", layout.element_strides, range(1, 9))
    if is_tiled:
        yield from _outside("box", "an extent of the box", layout.box, range(1, 257))
    else:
        yield from _im2col_violations(layout)
    yield from _tile_violations(layout, "box" if is_tiled else "im2col")
    if layout.oob_fill == "nan" and not layout.type.is_float:
        yield "oob_fill", f"{layout.type.name} has no NaN to fill with"
    if layout.type.width < 8:
        yield from _packing_violations(layout)


def _outside(key: str, noun: str, numbers: Sequence[int], allowed: range) -> Iterator[Violation]:
    for number in numbers:
        if number not in allowed:
            yield key, f"{noun} must be from {allowed[0]} to {allowed[-1]}, not {number}"


def _tile_violations(layout: TensorLayout, key: str) -> Iterator[Violation]:
    width, swizzle = layout.box[0] * layout.type.tile_width, layout.swizzle
    if width % (8 * UNIT):
        yield key, f"a row of the box has {width / 8:g} bytes, which is no multiple of {UNIT}"
    if not layout.interleave and swizzle and width > 8 * swizzle:
        yield key, f"a row of the box has {width // 8} bytes, which is more than the swizzle's {swizzle}"
    steps = layout.element_strides if layout.kind is MapKind.TILED else (1, 1)
    counts = (extent // max(step, 1) for extent, step in zip(layout.box, steps, strict=True))  # the driver rounds down
    if (size := prod(counts) * layout.type.tile_width // 8) > _LARGEST_TILE:
        yield key, f"the box has {size} bytes, which is more than the {_LARGEST_TILE} of shared memory"
    if layout.swizzle_atomicity != ATOMICITIES[0] and swizzle != 128:
        yield "swizzle_atomicity", f"only a swizzle of 128 bytes can have an atomicity of {layout.swizzle_atomicity}"


def _im2col_violations(layout: TensorLayout) -> Iterator[Violation]:
    is_wide = layout.kind is not MapKind.IM2COL
    yield from _outside("im2col", "the number of channels", layout.box[:1], range(1, 257))
    if layout.kind is not MapKind.WIDE_128:
        yield from _outside("im2col", "the number of pixels", layout.box[1:], range(1, 1025))
    reach = 1 << _CORNER_WIDTHS[3 if is_wide else layout.rank] - 1
    yield from _outside("im2col", "a corner", layout.lower_corner + layout.upper_corner, range(-reach, reach))
    pixels = layout.shape[0 if layout.interleave else 1 :]
    bounds = zip(layout.lower_corner, layout.upper_corner, pixels, strict=False)
    if any(low >= count + high for low, high, count in bounds):
        yield "im2col", "the corners leave no pixel in the bounding box"
    if is_wide and (layout.swizzle not in (64, 128) or layout.swizzle_atomicity not in ATOMICITIES[:2]):
        yield "swizzle", "a wide im2col map needs a swizzle of 64 or 128 bytes, with an atomicity of 16B or 32B"


def _packing_violations(layout: TensorLayout) -> Iterator[Violation]:
    name, multiple = layout.type.name, 128 if layout.type.is_padded else 2
    if layout.shape[0] % multiple:
        yield "shape", f"the first extent of a tensor of {name} must be a multiple of {multiple}"
    if not layout.type.is_padded:
        return
    if layout.box[0] != multiple:
        yield "type", f"a row of a box of {name} must have {multiple} elements"
    atomicities = ("16B", "32B", "64B") if layout.type.width == 6 else ("16B", "32B")
    if layout.swizzle not in (0, 128) or layout.swizzle_atomicity not in atomicities:
        yield "swizzle", f"{name} takes no swizzle, or one of 128 bytes with an atomicity of {' or '.join(atomicities)}"
    if layout.interleave and layout.type.width == 6:
        yield "interleave", f"{name} cannot be interleaved"


@record
class MapField:
    """Where the executor keeps a field of a map. Each of its `count` entries holds its value less `bias`."""

    offset: int
    code: str  # of one entry, for `struct`
    count: int = 1
    bias: int = 0

    @property
    def size(self) -> int:
        return struct.calcsize(self.code)

    def read(self, image: bytes, count: int) -> tuple[int, ...]:
        return tuple(each + self.bias for each in struct.unpack_from(f"<{count}{self.code}", image, self.offset))

    def write(self, image: bytearray, values: Sequence[int]) -> None:
        struct.pack_into(f"<{len(values)}{self.code}", image, self.offset, *(each - self.bias for each in values))


# Named as `tensormap.replace` names them, where it does.
MAP_FIELDS = {
    "global_address": MapField(0, "Q"),
    "global_stride": MapField(8, "Q", LARGEST_RANK - 1),
    "global_dim": MapField(40, "I", LARGEST_RANK, bias=1),
    "box_dim": MapField(60, "I", LARGEST_RANK, bias=1),
    "element_stride": MapField(80, "I", LARGEST_RANK, bias=1),
    "rank": MapField(100, "I"),  # counts from zero
    "elemtype": MapField(104, "B"),
    "interleave_layout": MapField(105, "B"),
    "swizzle_mode": MapField(106, "B"),
    "swizzle_atomicity": MapField(107, "B"),
    "fill_mode": MapField(108, "B"),
    "l2_promotion": MapField(109, "B"),
    "kind": MapField(110, "B"),
    "lower_corner": MapField(112, "h", LARGEST_RANK - 2),
    "upper_corner": MapField(118, "h", LARGEST_RANK - 2),
    "signature": MapField(124, "I"),
}
SIGNATURE = int.from_bytes(b"tmap", "little")  # tells a map from other bytes, such as those of the driver's encoding


def corner_count(kind: MapKind, rank: int) -> int:
    return {MapKind.TILED: 0, MapKind.IM2COL: max(rank - 2, 0)}.get(kind, 1)


def encode_map(layout: TensorLayout, address: int) -> bytes:
    values = {
        "global_address": [address],
        "global_stride": list(layout.strides),
        "global_dim": list(layout.shape),
        "box_dim": [max(extent, 1) for extent in layout.box],
        "element_stride": list(layout.element_strides),
        "rank": [layout.rank - 1],
        "elemtype": [list(TENSOR_TYPES).index(layout.type.name)],
        "interleave_layout": [INTERLEAVES.index(layout.interleave)],
        "swizzle_mode": [SWIZZLES.index(layout.swizzle)],
        "swizzle_atomicity": [ATOMICITIES.index(layout.swizzle_atomicity)],
        "fill_mode": [FILLS.index(layout.oob_fill)],
        "l2_promotion": [PROMOTIONS.index(layout.l2_promotion)],
        "kind": [list(MapKind).index(layout.kind)],
        "lower_corner": list(layout.lower_corner),
        "upper_corner": list(layout.upper_corner),
        "signature": [SIGNATURE],
    }
    image = bytearray(MAP_SIZE)
    for name, field in MAP_FIELDS.items():
        field.write(image, values[name])
    return bytes(image)


def is_map(image: bytes) -> bool:
    return MAP_FIELDS["signature"].read(image, 1) == (SIGNATURE,)


@lru_cache(maxsize=1024)
def decode_layout(image: bytes) -> TensorLayout:
    """Reads all of a map but its address. Raises `ValueError`, with the cause, if the bytes are no valid map."""

    def chosen(name: str, choices: Sequence[Choice]) -> Choice:
        (number,) = MAP_FIELDS[name].read(image, 1)
        if number >= len(choices):
            raise ValueError(f"its {name} field holds {number}")
        return choices[number]

    rank, kind = chosen("rank", range(1, LARGEST_RANK + 1)), chosen("kind", list(MapKind))
    layout = TensorLayout(
        type=chosen("elemtype", list(TENSOR_TYPES.values())),
        shape=MAP_FIELDS["global_dim"].read(image, rank),
        strides=MAP_FIELDS["global_stride"].read(image, rank - 1),
        box=MAP_FIELDS["box_dim"].read(image, rank if kind is MapKind.TILED else 2),
        element_strides=MAP_FIELDS["element_stride"].read(image, rank),
        interleave=chosen("interleave_layout", INTERLEAVES),
        swizzle=chosen("swizzle_mode", SWIZZLES),
        swizzle_atomicity=chosen("swizzle_atomicity", ATOMICITIES),
        oob_fill=chosen("fill_mode", FILLS),
        l2_promotion=chosen("l2_promotion", PROMOTIONS),
        kind=kind,
        lower_corner=MAP_FIELDS["lower_corner"].read(image, corner_count(kind, rank)),
        upper_corner=MAP_FIELDS["upper_corner"].read(image, corner_count(kind, rank)),
    )
    for _, cause in violations(layout):
        raise ValueError(cause)
    return layout
