"""The call of the driver that encodes a tensor map. It is data, so that a reproducer's script can make it too."""

from typing import NamedTuple, TypeAlias

from ptxrw.launch.tensor_maps import ATOMICITIES, FILLS, INTERLEAVES, PROMOTIONS, SWIZZLES, MapKind, TensorLayout

# In the order of `CUtensorMapDataType`.
_DRIVER_TYPES = (
    *("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f64", "bf16", "f32_ftz", "tf32", "tf32_ftz"),
    *("b4x16", "b4x16_p64", "b6x16_p32"),
)

TypedArgument: TypeAlias = tuple[str, int | tuple[int, ...]]
"""The name of a type of cuda-python, or `int`, with one value of it or a list."""


class EncoderCall(NamedTuple):
    function: str
    before_address: list[TypedArgument]
    after_address: list[TypedArgument]


def encoder_call(layout: TensorLayout) -> EncoderCall:
    box: list[TypedArgument]
    mode: list[TypedArgument] = []
    if layout.kind is MapKind.TILED:
        function, box = "cuTensorMapEncodeTiled", [("cuuint32_t", layout.box)]
    elif layout.kind is MapKind.IM2COL:
        function, box = "cuTensorMapEncodeIm2col", [("int", layout.lower_corner), ("int", layout.upper_corner)]
        box += [("int", count) for count in layout.box]
    else:
        function = "cuTensorMapEncodeIm2colWide"
        box = [("int", number) for number in (*layout.lower_corner, *layout.upper_corner, *layout.box)]
        mode = [("CUtensorMapIm2ColWideMode", int(layout.kind is MapKind.WIDE_128))]
    return EncoderCall(
        function,
        [("CUtensorMapDataType", _DRIVER_TYPES.index(layout.type.name)), ("int", layout.rank)],
        [
            ("cuuint64_t", layout.shape),
            ("cuuint64_t", layout.strides or (0,)),  # the driver refuses a null pointer, even for one dimension
            *box,
            ("cuuint32_t", layout.element_strides),
            ("CUtensorMapInterleave", INTERLEAVES.index(layout.interleave)),
            *mode,
            ("CUtensorMapSwizzle", SWIZZLES.index(layout.swizzle) + ATOMICITIES.index(layout.swizzle_atomicity)),
            ("CUtensorMapL2promotion", PROMOTIONS.index(layout.l2_promotion)),
            ("CUtensorMapFloatOOBfill", FILLS.index(layout.oob_fill)),
        ],
    )
