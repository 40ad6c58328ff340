import math
import random

import ml_dtypes
import numpy as np
import pytest

from ptxrw.launch import ELEMENT_TYPES, Bits

FORMATS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}


def patterns(element):
    generator = random.Random(0)
    return range(256) if element.width == 8 else [generator.getrandbits(element.width) for _ in range(500)]


@pytest.mark.parametrize("name", FORMATS)
def test_floats_decode_as_numpy_does(name):
    element = ELEMENT_TYPES[name]
    bits = patterns(element)
    with np.errstate(invalid="ignore"):
        expected = np.array(bits, element.bits_dtype).view(FORMATS[name]).astype(np.float64)
    np.testing.assert_array_equal([element.decode(each) for each in bits], expected)


@pytest.mark.parametrize("name", ["f16", "bf16", "e4m3", "e5m2"])
def test_floats_round_as_numpy_does(name):
    element = ELEMENT_TYPES[name]
    below = [bits % element.largest for bits in patterns(element)]
    numbers = [
        element.decode(bits) * (1 - share) + element.decode(bits + 1) * share
        for bits in below
        for share in (0.25, 0.5, 0.75)
    ]
    expected = np.array(numbers).astype(FORMATS[name]).view(element.bits_dtype)
    assert [element.encode(number) for number in numbers] == expected.tolist()


@pytest.mark.parametrize("element", ELEMENT_TYPES.values(), ids=ELEMENT_TYPES)
def test_the_readable_value_keeps_every_bit(element):
    bits = [*patterns(element), element.sign_bit, element.sign_bit - 1]
    assert [element.encode(element.value_of(each)) for each in bits] == bits


@pytest.mark.parametrize(
    ("name", "value", "bits"),
    [
        ("u32", -1, 0xFFFFFFFF),
        ("u32", 1e6, 1_000_000),
        ("b32", 1, 1),
        ("b32", 1.0, 0x3F800000),
        ("f32", 1, 0x3F800000),
        ("f32", 0.1, 0x3DCCCCCD),
        ("f16", -0.0, 0x8000),
        ("f16", 65519, 0x7BFF),
        ("f16", -math.inf, 0xFC00),
        ("f16", math.nan, 0x7FFF),
        ("f32", Bits(0x7FC00001), 0x7FC00001),
        ("f64", 5e-324, 1),
        ("e4m3", 448, 0x7E),
    ],
)
def test_encoding(name, value, bits):
    assert ELEMENT_TYPES[name].encode(value) == bits


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("u8", 256),
        ("s8", -129),
        ("u32", 0.5),
        ("s32", math.nan),
        ("u64", math.inf),
        ("f16", 65520),
        ("f16", Bits(0x10000)),
        ("f64", 10**400),
        ("e4m3", math.inf),
        ("e4m3", 480),
    ],
)
def test_what_does_not_fit_is_refused(name, value):
    with pytest.raises(ValueError, match=name):
        ELEMENT_TYPES[name].encode(value)
