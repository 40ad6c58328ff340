import io
import random

import numpy as np
import pytest
from support.launches import buffer, launch

from ptxrw.launch import ELEMENT_TYPES
from ptxrw.launch.contents import contents_of, edge_values
from ptxrw.launch.results import FinalBuffer, changed_chunks, to_npz


def contents(argument, **settings):
    return contents_of(launch(argument, **settings))["arg0"]


@pytest.mark.parametrize("given", [{}, {"fill": 3}, {"values": [1, 2, 3]}])
def test_any_range_is_a_slice_of_the_whole(given):
    patched = contents(buffer("u32", 50, at={"0": 9, "10": [9, 9, 9], "13": 8, "49": 7}, **given))
    whole = patched.read(0, 200)
    assert whole.view("<u4")[[0, 10, 12, 13, 49]].tolist() == [9, 9, 9, 8, 7]
    generator = random.Random(0)
    for _ in range(200):
        start, stop = sorted(generator.choices(range(220), k=2))
        assert patched.read(start, stop).tolist() == whole[start:stop].tolist()


def test_values_repeat():
    assert contents(buffer("s8", 5, values=[1, -1])).read(0, 5).tolist() == [1, 255, 1, 255, 1]


def test_the_far_end_of_a_huge_buffer_is_read_alone():
    huge = contents(buffer("u64", 2**37, at={str(2**37 - 1): 5}))
    assert huge.elements(2**37 - 2, 2**37 + 9).tolist()[1:] == [5]


def test_given_and_free_bytes():
    free, filled = launch(buffer("f32", 9, at={"2": [1, 2]}), buffer("f32", 9, fill=0)).buffers.values()
    assert (free.given_ranges, filled.given_ranges) == ((range(8, 16),), (range(36),))


def test_random_contents_never_change():
    """Saved launches replay by seed, so these numbers are part of the file format."""
    assert contents(buffer("u16", 5)).elements(0, 5).tolist() == [7427, 30269, 45387, 35800, 3120]
    assert contents(buffer("f16", 5), seed=1, random="edges").elements(0, 5).tolist() == [17262, 1, 17396, 47939, 32768]


def test_buffers_and_seeds_differ():
    runs = [contents_of(launch(buffer("u32", 4), buffer("u32", 4), seed=seed)) for seed in (0, 1)]
    assert len({each.read(0, 16).tobytes() for run in runs for each in run.values()}) == 4


@pytest.mark.parametrize("name", ["f16", "bf16", "f32", "f64", "e4m3", "e5m2"])
def test_random_floats_are_moderate_unless_edges_are_asked_for(name):
    element = ELEMENT_TYPES[name]
    numbers = [element.decode(bits) for bits in contents(buffer(name, 500)).elements(0, 500).tolist()]
    assert all(0.125 <= abs(number) < 4 for number in numbers)
    assert min(numbers) < -2 < 2 < max(numbers)
    assert set(contents(buffer(name, 2000), random="edges").elements(0, 2000).tolist()) > set(edge_values(element))


def test_a_huge_result_is_saved_as_its_changes():
    before, after = (contents(buffer("f16", 2**32, at=patches)) for patches in ({}, {"3000000000": [8, 9]}))
    changed = changed_chunks(before, after.read, [range(10, 20), range(6_000_000_000, 6_000_000_004)])
    small = contents(buffer("s8", 2, fill=-1))
    saved = np.load(io.BytesIO(to_npz({"arg0": FinalBuffer(before, changed), "file": FinalBuffer(small, {})})))
    assert len(changed) == 1
    assert {name: array.tolist() for name, array in saved.items()} == {
        "arg0.index": [3_000_000_000, 3_000_000_001],
        "arg0.value": [8.0, 9.0],
        "file": [-1, -1],
    }
