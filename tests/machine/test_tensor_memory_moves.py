"""Where `tcgen05.ld`, `st`, `cp` and `shift` put each cell."""

import numpy as np
import pytest
from support.tensor_memory import SHARED_SIZE, cells_after, descriptor, packed, place_tile, random_cells

# The lane and the column of a thread's register, as the ISA's figures have them.
PLACES = {
    "32x32b.x4": lambda thread, index: (thread, index),
    "16x64b.x4": lambda thread, index: (thread // 4 + thread % 2 * 8, 2 * index + thread // 2 % 2),
    "16x128b.x2": lambda thread, index: (thread // 4 + index % 2 * 8, index // 2 * 4 + thread % 4),
    "16x256b.x1": lambda thread, index: (thread // 4 + index // 2 * 8, thread % 4 * 2 + index % 2),
    "16x32bx2.x4": lambda thread, index: (thread % 16, index),
}
SPLIT = 12
FOUR = "{%r20, %r21, %r22, %r23}"
KEEP = f"tcgen05.st.sync.aligned.32x32b.x4.b32 [%r11+64], {FOUR}; tcgen05.wait::st.sync.aligned;"


def places_of(shape, *, in_halves):
    """Returns the lane and the first column of each register of each thread, from column 8 and the last lanes on."""
    threads = np.arange(128)[:, None]
    lanes, columns = PLACES[shape](threads % 32, np.arange(4))
    split = threads // 16 % 2 * SPLIT if "x2." in shape else 0
    return lanes + threads // 32 * 32 + 16 * shape.startswith("16"), 8 + columns * (1 + in_halves) + split


def operands_of(shape):
    return f"[%r11+{8 + (16 << 16) * shape.startswith('16')}]" + (f", {SPLIT}" if "x2." in shape else "")


@pytest.mark.parametrize("pack", ["", ".pack::16b"])
@pytest.mark.parametrize("shape", PLACES)
def test_a_load(shape, pack):
    (cells,) = before = random_cells(np.random.default_rng(0))
    (after,) = cells_after(f"tcgen05.ld.sync.aligned.{shape}{pack}.b32 {FOUR}, {operands_of(shape)}; {KEEP}", before)
    lanes, columns = places_of(shape, in_halves=bool(pack))
    expected = cells[lanes, columns] & 0xFFFF | cells[lanes, columns + 1] << 16 if pack else cells[lanes, columns]
    np.testing.assert_array_equal(after[:, 64:68], expected)


@pytest.mark.parametrize("unpack", ["", ".unpack::16b"])
@pytest.mark.parametrize("shape", PLACES)
def test_a_store(shape, unpack):
    before = random_cells(np.random.default_rng(1))
    body = f"""tcgen05.ld.sync.aligned.32x32b.x4.b32 {FOUR}, [%r11+64];
        tcgen05.st.sync.aligned.{shape}{unpack}.b32 {operands_of(shape)}, {FOUR}; tcgen05.wait::st.sync.aligned;"""
    expected, (lanes, columns) = before[0].copy(), places_of(shape, in_halves=bool(unpack))
    if unpack:
        halves = expected.view(np.uint16)
        halves[lanes, 2 * columns], halves[lanes, 2 * columns + 2] = halves[:, 128:136:2], halves[:, 129:136:2]
    else:
        expected[lanes, columns] = expected[:, 64:68]
    np.testing.assert_array_equal(cells_after(body, before)[0], expected)


@pytest.mark.parametrize(
    ("modifiers", "dtype", "reduce"),
    [
        ("min.u32", np.uint32, np.minimum.reduce),
        ("max.s32", np.int32, np.maximum.reduce),
        ("max.f32", np.float32, np.fmax.reduce),
        ("min.abs.NaN.f32", np.float32, lambda values: np.minimum.reduce(np.abs(values))),
    ],
)
def test_a_load_that_reduces(modifiers, dtype, reduce):
    before = np.random.default_rng(2).normal(size=(1, 128, 96)).astype(np.float32)
    before[0, 5, 2] = np.nan
    body = f"tcgen05.ld.red.sync.aligned.32x32b.x4.{modifiers} {FOUR}, %r24, [%r11]; mov.b32 %r20, %r24; {KEEP}"
    (after,) = cells_after(body, before).view(dtype)
    np.testing.assert_array_equal(after[:, 64], reduce(before[0, :, :4].view(dtype).T))


LANE = np.arange(128)


@pytest.mark.parametrize(
    ("shape", "blocks", "lanes", "rows"),
    [
        ("128x256b", 2, LANE, LANE),
        ("128x128b", 1, LANE, LANE),
        ("4x256b", 1, LANE[::32], LANE[:4]),
        ("64x128b.warpx2::02_13", 1, LANE, LANE % 64),
        ("64x128b.warpx2::01_23", 1, LANE, LANE // 64 * 32 + LANE % 32),
        ("32x128b.warpx4", 1, LANE, LANE % 32),
    ],
)
def test_a_copy(shape, blocks, lanes, rows):
    generator, shared = np.random.default_rng(3), np.zeros((blocks, SHARED_SIZE), np.uint8)
    tiles = generator.integers(0, 256, (blocks, 128, 32 if "256b" in shape else 16), np.uint8)
    for memory, tile in zip(shared, tiles, strict=True):
        place_tile(memory, 4096, tile)
    expected = (before := random_cells(generator, blocks)).copy()
    expected[:, lanes, 8 : 8 + tiles.shape[-1] // 4] = tiles.view(np.uint32)[:, rows]
    body = f"{descriptor('%d10', 4096)} @%p1 tcgen05.cp.cta_group::{blocks}.{shape} [%r10+8], %d10;"
    np.testing.assert_array_equal(cells_after(body, before, shared), expected)


@pytest.mark.parametrize(("source", "width"), [("b4x16_p64", 4), ("b6x16_p32", 6)])
def test_a_copy_that_decompresses(source, width):
    generator, shared = np.random.default_rng(4), np.zeros((1, SHARED_SIZE), np.uint8)
    codes = generator.integers(0, 1 << width, (128, 32), np.uint8)
    place_tile(shared[0], 0, packed(codes, width))
    body = f"{descriptor('%d10', 0)} @%p1 tcgen05.cp.cta_group::1.128x256b.b8x16.{source} [%r10], %d10;"
    (after,) = cells_after(body, random_cells(generator), shared)
    np.testing.assert_array_equal(after.view(np.uint8)[:, :32], codes << 6 - width)


def test_a_shift_stays_within_each_quarter():
    expected = (before := random_cells(np.random.default_rng(5), 2)).copy()
    expected.reshape(8, 32, -1)[:, :-1, 16:24] = before.reshape(8, 32, -1)[:, 1:, 16:24]
    np.testing.assert_array_equal(cells_after("@%p1 tcgen05.shift.cta_group::2.down [%r10+16];", before), expected)
