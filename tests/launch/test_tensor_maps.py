import json
from dataclasses import replace

import pytest
from support.launches import buffer, launch

from ptxrw.errors import InputError
from ptxrw.launch import Pointer, format_launch, launch_from_json, load_launch
from ptxrw.launch.model import with_buffers
from ptxrw.launch.parameters import ParameterSlot, fill_held_maps, fill_parameters
from ptxrw.launch.tensor_maps import decode_layout, encode_map

CUBE = {"shape": [32, 6, 5], "strides": [64, 384]}
IM2COL = {**CUBE, "box": None, "im2col": {"channels": 16, "pixels": 8, "lower_corner": [-1], "upper_corner": [-2]}}


def tensor_map(**changes):
    plain = {"buffer": buffer("f16", 960), "type": "f16", "shape": [30, 30], "strides": [64], "box": [16, 4]}
    return {"tensor_map": {key: value for key, value in (plain | changes).items() if value is not None}}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"shape": [2**32], "strides": None, "box": [256]},
        {"swizzle": 128, "swizzle_atomicity": "32B", "oob_fill": "nan", "l2_promotion": 256, "byte_offset": 16},
        {**CUBE, "box": [8, 2, 2], "interleave": 32, "swizzle": 32, "element_strides": [2, 1, 8]},
        {"type": "b6x16_p32", "shape": [128, 4], "strides": [96], "box": [128, 2]},
        IM2COL,
        {**IM2COL, "swizzle": 64, "im2col": {"channels": 16, "pixels": 8, "wide": "w128"}},
    ],
)
def test_a_map_survives_saving_and_encoding(changes):
    given = launch(tensor_map(**changes))
    assert launch_from_json(json.loads(format_launch(given))) == given
    assert decode_layout(encode_map(given.args[0].layout, 0x1000)) == given.args[0].layout


@pytest.mark.parametrize(
    ("changes", "key", "cause"),
    [
        ({"strides": [60]}, "strides", "a stride of 60 bytes is no multiple of 16"),
        ({"strides": [64, 64]}, "strides", "expected a list of 1"),
        ({"shape": [0, 4]}, "shape", "an extent must be from 1 to 4294967296, not 0"),
        ({"shape": [1] * 6}, "shape", "at most 5 dimensions"),
        ({"box": [12, 4]}, "box", "a row of the box has 24 bytes, which is no multiple of 16"),
        ({"box": [16, 257]}, "box", "from 1 to 256, not 257"),
        ({"box": [32, 4], "swizzle": 32}, "box", "64 bytes, which is more than the swizzle's 32"),
        ({"swizzle": 48}, "swizzle", "expected one of 0, 32, 64, 128"),
        ({"swizzle": 64, "swizzle_atomicity": "32B"}, "swizzle_atomicity", "only a swizzle of 128"),
        ({"element_strides": [1, 9]}, "element_strides", "from 1 to 8"),
        ({"interleave": 16}, "shape", "an interleaved map needs at least 3 dimensions"),
        ({"type": "u16", "oob_fill": "nan"}, "oob_fill", "u16 has no NaN"),
        ({"type": "half"}, "type", "'half' is unknown"),
        ({"byte_offset": 8}, "byte_offset", "starts at byte 8 of its buffer"),
        ({"buffer": {"pointer": "arg7"}}, "buffer", "'arg7' is not a buffer"),
        ({**IM2COL, "im2col": {"channels": 8, "pixels": 8, "upper_corner": [-6]}}, "im2col", "leave no pixel"),
    ],
)
def test_a_map_that_the_driver_would_refuse_is_reported_at_its_line(tmp_path, changes, key, cause):
    members = tensor_map(**changes)["tensor_map"]
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in members.items())
    path = tmp_path / "launch.json"
    path.write_text('{"grid": 1, "block": 1, "args": [{"tensor_map": {\n' + lines + "}}]}")
    with pytest.raises(InputError) as raised:
        load_launch(path)
    assert f"launch.json:{2 + list(members).index(key)}: args[0].tensor_map.{key}: " in str(raised.value)
    assert cause in str(raised.value)


def test_buffers_are_named_for_where_their_maps_stand():
    shared = tensor_map(buffer={"pointer": "arg0", "byte_offset": 32}, byte_offset=16)
    given = launch(
        tensor_map(), {"struct": [{"u32": 1}, tensor_map()]}, {"buffer": "u8", "holds": [shared, tensor_map()]}
    )
    assert list(given.buffers) == ["arg0", "arg1.1", "arg2", "arg2.1"]
    assert launch_from_json(json.loads(format_launch(given))) == given
    (held,) = fill_held_maps(given)
    assert [(each.offset, each.start) for each in held.maps] == [(0, Pointer("arg0", 48)), (128, Pointer("arg2.1"))]
    shrunk = with_buffers(given, lambda _, each: replace(each, count=8, maps=()))
    assert [each.count for each in shrunk.buffers.values()] == [8, 8, 256, 8]


@pytest.mark.parametrize("alignment", [64, 128])
def test_a_map_in_a_struct_is_aligned_as_the_struct_is(alignment):
    given = launch({"struct": [{"u32": 1}, tensor_map()]})
    (filled,) = fill_parameters(given, [ParameterSlot("settings", "b8", 256, alignment)])
    image = filled.to_bytes({"arg0.1": 0x1000}, lambda layout, address: address.to_bytes(128, "big"))
    assert image[alignment:][:128] == (0x1000).to_bytes(128, "big")


def test_a_map_does_not_fit_a_pointer():
    with pytest.raises(InputError, match=r"this takes 128 bytes, but \.u64 data has 8"):
        fill_parameters(launch(tensor_map()), [ParameterSlot("data", "u64", 8)])
