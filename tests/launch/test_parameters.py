import struct

import pytest
from support.launches import buffer, launch

from ptxrw.errors import InputError
from ptxrw.launch.parameters import Free, ParameterSlot, fill_globals, fill_parameters

POINTER, COUNT, SCALE = (
    ParameterSlot("data", "u64", 8),
    ParameterSlot("count", "u32", 4),
    ParameterSlot("scale", "f32", 4),
)
ADDRESSES = {"arg0": 0x1000, "arg1.1": 0x2000}


def packed(arguments, slots):
    return [filled.to_bytes(ADDRESSES) for filled in fill_parameters(launch(*arguments), slots)]


def test_a_number_takes_the_type_of_its_parameter():
    slots = [
        COUNT,
        SCALE,
        ParameterSlot("untyped", "b32", 4),
        ParameterSlot("untyped", "b32", 4),
        ParameterSlot("half", "b8", 2),
    ]
    expected = struct.pack("<iffIe", -2, 2, 2, 2, 1.5)
    assert b"".join(packed([-2, 2, 2.0, 2, 1.5], slots)) == expected


def test_a_struct_is_laid_out_as_in_c():
    fields = [{"u8": 1}, buffer("u8", 4), {"f16": [1, 2, 3]}, {"s32": -1}, {"pointer": "arg0", "byte_offset": 3}]
    _, image = packed([buffer("u8", 4), {"struct": fields}], [POINTER, ParameterSlot("settings", "b8", 48)])
    assert image == struct.pack("<B7xQ3e2xi4xQ8x", 1, 0x2000, 1, 2, 3, -1, 0x1003)


def test_null_is_free_and_runs_as_something_other_than_zero():
    for filled in fill_parameters(launch(None, None, None), [COUNT, SCALE, ParameterSlot("settings", "b8", 12)]):
        assert all(isinstance(piece.content, Free) and piece.content.sample for piece in filled.pieces)
        assert sum(piece.size for piece in filled.pieces) == filled.slot.size


def test_hidden_trailing_pointers_may_be_left_out_or_left_over():
    assert packed([5], [COUNT, POINTER]) == [b"\5\0\0\0", bytes(8)]
    assert packed([5, 0, None], [COUNT]) == [b"\5\0\0\0"]


@pytest.mark.parametrize(
    ("arguments", "slots", "cause"),
    [
        ([0], [POINTER, COUNT], r"1 given, but the kernel takes 2: \(.u64 data, .u32 count\)"),
        ([1, 2], [COUNT], "2 given"),
        ([2**32], [COUNT], r"args\[0\]: 4294967296 does not fit in u32 \(for count\)"),
        ([0.5], [COUNT], "not an integer"),
        ([buffer("u8", 1)], [COUNT], "an address takes 8 bytes, but .u32 count has 4"),
        ([{"f16": 1}], [SCALE], "takes 2 bytes"),
        ([1], [ParameterSlot("settings", "b8", 24)], "give a struct"),
        ([{"struct": [{"u8": 1}, {"u64": 1}]}], [ParameterSlot("settings", "b8", 12)], "takes 16 bytes"),
    ],
)
def test_a_mismatch_is_explained(arguments, slots, cause):
    with pytest.raises(InputError, match=cause):
        packed(arguments, slots)


def test_globals():
    variables = [ParameterSlot("limit", "u32", 4), ParameterSlot("table", "s16", 6)]
    (table,) = fill_globals(launch(globals={"table": [1, -1]}), variables)
    assert table.to_bytes({}) == struct.pack("<3h", 1, -1, 0)
    with pytest.raises(InputError, match="did you mean 'limit'"):
        fill_globals(launch(globals={"limits": 1}), variables)
