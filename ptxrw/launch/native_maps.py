"""The hardware's encoding of a tensor map, in which machine code reads and writes its fields.

It is known as far as ptxas shows it for `tensormap.replace`. The other fields, and the signature, stay where the
executor's encoding has them, which is beyond all of these.
"""

from functools import lru_cache

from ptxrw.launch.tensor_maps import (
    LARGEST_RANK,
    MAP_FIELDS,
    MAP_SIZE,
    SIGNATURE,
    UNIT,
    TensorLayout,
    encode_map,
)

_NATIVE_SIGNATURE = int.from_bytes(b"nmap", "little")
_SHARED_FIELDS = ("global_address", "swizzle_atomicity", "l2_promotion", "kind", "lower_corner", "upper_corner")
_TF32_BIT = 80
_TF32_TYPES = {11: 7, 12: 8}  # each is the f32 type of that number, with the bit set
_NEWER_TYPES = {13: 11, 14: 12, 15: 13}

# For each entry of a field, the lowest bit and the width of each of its pieces, from the lowest up.
_PLACES: dict[str, list[list[tuple[int, int]]]] = {
    "rank": [[(68, 3)]],
    "elemtype": [[(71, 4)]],
    "interleave_layout": [[(75, 2)]],
    "swizzle_mode": [[(77, 2), (86, 1)]],
    "fill_mode": [[(79, 1)]],
    "global_stride": [[(96 + 32 * axis, 32), (224 + 4 * axis, 4)] for axis in range(LARGEST_RANK - 1)],
    "global_dim": [[(256 + 32 * axis, 32)] for axis in range(LARGEST_RANK)],
    "element_stride": [[(416 + 3 * axis, 3)] for axis in range(LARGEST_RANK)],
    "box_dim": [[(440 + 8 * axis, 8)] for axis in range(LARGEST_RANK)],
}
_UNITS = {"global_stride": UNIT}


def _with_shared_fields(image: bytes, signature: int) -> bytearray:
    copied = bytearray(MAP_SIZE)
    for field in map(MAP_FIELDS.__getitem__, _SHARED_FIELDS):
        field.write(copied, field.read(image, field.count))
    MAP_FIELDS["signature"].write(copied, [signature])
    return copied


def encode_native_map(layout: TensorLayout, address: int) -> bytes:
    """The pixels of a column of im2col do not fit the box, so such a map stays in the executor's encoding."""
    image = encode_map(layout, address)
    if max(layout.box) > 1 << 8:
        return image
    bits = int.from_bytes(_with_shared_fields(image, _NATIVE_SIGNATURE), "little")
    for name, entries in _PLACES.items():
        field = MAP_FIELDS[name]
        for pieces, value in zip(entries, field.read(image, field.count), strict=True):
            held = (value - field.bias) // _UNITS.get(name, 1)
            if name == "elemtype":
                bits |= (held in _TF32_TYPES) << _TF32_BIT
                held = (_TF32_TYPES | _NEWER_TYPES).get(held, held)
            for low, width in pieces:
                held, piece = divmod(held, 1 << width)
                bits |= piece << low
    return bits.to_bytes(MAP_SIZE, "little")


@lru_cache(maxsize=1024)
def from_native(image: bytes) -> bytes:
    """Returns the executor's encoding of a map that is in the hardware's, and any other bytes as they are.

    A map that a kernel has built on zeros has no signature, and nothing else in its second half.
    """
    is_built = any(image) and not any(image[MAP_SIZE // 2 :])
    if not is_built and MAP_FIELDS["signature"].read(image, 1) != (_NATIVE_SIGNATURE,):
        return image
    bits, translated = int.from_bytes(image, "little"), _with_shared_fields(image, SIGNATURE)
    for name, entries in _PLACES.items():
        values = [_joined(bits, pieces) * _UNITS.get(name, 1) + MAP_FIELDS[name].bias for pieces in entries]
        if name == "elemtype":
            renumbered = _NEWER_TYPES | (_TF32_TYPES if bits >> _TF32_BIT & 1 else {})
            values = [next((own for own, native in renumbered.items() if [native] == values), values[0])]
        MAP_FIELDS[name].write(translated, values)
    return bytes(translated)


def _joined(bits: int, pieces: list[tuple[int, int]]) -> int:
    value = 0
    for low, width in reversed(pieces):
        value = value << width | (bits >> low) % (1 << width)
    return value
