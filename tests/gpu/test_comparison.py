import math

import numpy as np
import pytest
from support.launches import buffer, launch

from ptxrw.errors import UsageError
from ptxrw.launch import ELEMENT_TYPES, Bits
from ptxrw.launch.comparison import Tolerance, compare_elements, compare_runs
from ptxrw.launch.contents import contents_of
from ptxrw.launch.results import FinalBuffer, changed_chunks


def compare(name, expected, actual, **tolerance):
    element = ELEMENT_TYPES[name]
    sides = (np.array([element.encode(value) for value in side], element.bits_dtype) for side in (expected, actual))
    return compare_elements("out", element, *sides, Tolerance(**tolerance))


def run_that_wrote(patches, count=2**34, fill=0):
    before, after = (contents_of(launch(buffer("u32", count, fill=fill, at=at)))["arg0"] for at in ({}, patches))
    return {"arg0": FinalBuffer(before, changed_chunks(before, after.read, written(patches)))}


def written(patches):
    return [range(4 * int(index), 4 * int(index) + 4) for index in patches]


def test_differences_are_shown_as_bits_and_numbers():
    comparison = compare("f16", [1, -0.125, 0.0, math.nan], [1, Bits(0xFFFF), -0.0, Bits(0x7E00)])
    assert comparison.describe() == [
        "out: 2 of 4 elements differ; 1 are NaNs with other bits",
        "  [1] expected 0xb000 (-0.125), found 0xffff (nan)",
        "  [2] expected 0x0000 (0.0), found 0x8000 (-0.0)",
    ]


@pytest.mark.parametrize(
    ("name", "expected", "actual", "tolerance", "agrees"),
    [
        ("f32", 100, 101, {"rtol": 0.01}, True),
        ("f32", 100, 101.1, {"rtol": 0.01}, False),
        ("bf16", 0.25, -0.25, {"atol": 0.5}, True),
        ("bf16", 0.25, -0.25, {"atol": 0.4}, False),
        ("f64", 5e-324, -5e-324, {"ulp": 2}, True),
        ("f64", 5e-324, -5e-324, {"ulp": 1}, False),
        ("f64", 1e308, -1e308, {"ulp": 5}, False),
        ("e4m3", 416, 448, {"ulp": 1}, True),
        ("f16", 65504, math.inf, {"ulp": 5, "rtol": 1}, False),
        ("f16", math.inf, math.nan, {"ulp": 5000}, False),
        ("s32", 100, 101, {"atol": 5}, False),
    ],
)
def test_tolerances(name, expected, actual, tolerance, agrees):
    assert compare(name, [expected], [actual], **tolerance).agrees == agrees


def test_the_largest_distance_leaves_out_what_is_not_finite():
    assert compare("f16", [1, 1024, 1], [1, 1027, math.inf]).largest_ulp == 3


def test_huge_runs_are_compared_where_either_wrote():
    (comparison,) = compare_runs(run_that_wrote({"7": 1, "9000000000": 2}), run_that_wrote({"7": 1, "5000000000": 3}))
    assert [(each.index, each.expected, each.actual) for each in comparison.examples] == [
        (5 * 10**9, 0, 3),
        (9 * 10**9, 2, 0),
    ]


def test_runs_from_other_contents_are_compared_everywhere():
    (comparison,) = compare_runs(run_that_wrote({}, 100_000, fill=0), run_that_wrote({"0": 0}, 100_000, fill=1))
    assert (comparison.differing, len(comparison.examples)) == (99_999, 4)


def test_other_buffers_cannot_be_compared():
    with pytest.raises(UsageError, match="cannot be compared"):
        compare_runs(run_that_wrote({}, 4), run_that_wrote({}, 5))
