"""Tensor copies against numpy, in the forms that a recording from one block of an sm_90 GPU cannot show."""

import numpy as np
import pytest
from support import tensor_kernels as tk
from support.hardware.tensor_copies import Case, im2col, tiled
from support.launches import buffer
from support.running import run, words

from ptxrw.machine.grid import run_grid

COUNTING = np.arange(1024).reshape(32, 32)
COPY_OUT = f"{tk.expect()} {tk.load()} {tk.WAIT} {tk.SHOW}"


def test_each_block_loads_its_own_box():
    body = f"mul.lo.u32 %r11, %r3, 13; {tk.expect()} {tk.load('%r10, %r11')} {tk.WAIT} {tk.SHOW}"
    padded = np.pad(COUNTING, ((0, 8), (0, 0)))
    expected = [padded[13 * block :][:8, :16] for block in range(3)]
    assert words(run(tk.tensor_kernel(body), tk.tensor_launch(grid=3))) == np.ravel(expected).tolist()


@pytest.mark.parametrize(
    ("parameter", "find", "argument", "options"),
    [
        ("align 64 .b8 map[192]", f"{tk.BY_VALUE} add.u64 %d0, %d0, 64;", {"struct": [{"u8": 1}, tk.tensor_map()]}, {}),
        ("u64 map", tk.BY_ADDRESS, {"buffer": "u8", "holds": [tk.tensor_map()]}, {}),
        ("u32 unused", "mov.u64 %d0, map; cvta.const.u64 %d0, %d0;", 1, {"before": ".const .align 64 .b8 map[128];"}),
        ("u32 unused", "mov.u64 %d0, map;", 1, {"before": ".global .align 64 .b8 map[128];"}),
    ],
)
def test_a_map_may_lie_in_a_struct_a_buffer_or_a_variable(parameter, find, argument, options):
    launch = tk.tensor_launch(argument, globals={"map": tk.tensor_map()} if options else {})
    outcome = run(tk.tensor_kernel(COPY_OUT, parameter, find, **options), launch)
    assert words(outcome) == COUNTING[:8, :16].ravel().tolist()


def test_blocks_may_use_maps_of_different_layouts():
    maps = {"buffer": "u8", "holds": [tk.tensor_map(), tk.tensor_map(box=[32, 4], buffer={"pointer": "arg0.0"})]}
    text = tk.tensor_kernel(f"mad.wide.u32 %d0, %r3, 128, %d0; {COPY_OUT}", "u64 map", tk.BY_ADDRESS)
    assert words(run(text, tk.tensor_launch(maps, grid=2))) == [*COUNTING[:8, :16].ravel(), *COUNTING[:4].ravel()]


def test_a_kernel_builds_its_own_map():
    building = f"add.u64 %d3, %d0, 128; {tk.built_map(tk.PLAIN_FIELDS)} {tk.PUBLISH} {tk.ACQUIRE}"
    launch = tk.tensor_launch(buffer("u32", 1056, values=list(range(1056))))
    outcome = run(tk.tensor_kernel(building + COPY_OUT, "u64 map", tk.BY_ADDRESS), launch)
    assert words(outcome) == (COUNTING[:8, :16] + 32).ravel().tolist()


def test_a_multicast_reaches_the_blocks_of_its_mask():
    body = f"""and.b32 %r6, %r3, 1; setp.eq.u32 %p2, %r6, 1; @!%p2 st.shared.u32 [%r2], 7;
        and.pred %p3, %p0, %p2; @%p3 mbarrier.arrive.expect_tx.shared.b64 _, [full], 512;
        barrier.cluster.arrive; barrier.cluster.wait; setp.eq.u32 %p0, %r4, 0;
        {tk.load(modifiers=".multicast::cluster", rest=", 10")} @!%p2 bra SHOWN; {tk.WAIT} SHOWN: {tk.SHOW}"""
    outcome = run(tk.tensor_kernel(body), tk.tensor_launch(grid=4, cluster=4))
    assert words(outcome) == 2 * [*[7] * 128, *COUNTING[:8, :16].ravel()]


def test_a_pair_of_blocks_counts_a_multicast_on_one_mbarrier():
    body = f"""setp.eq.u32 %p0, %r4, 0; {tk.expect(1024)} barrier.cluster.arrive; barrier.cluster.wait;
        {tk.load(modifiers=".multicast::cluster.cta_group::2", rest=", 3")} @!%p0 bra SEEN; {tk.WAIT}
        SEEN: barrier.cluster.arrive; barrier.cluster.wait; {tk.SHOW}"""
    outcome = run(tk.tensor_kernel(body, target="sm_100a", version="8.6"), tk.tensor_launch(grid=2, cluster=2))
    assert words(outcome) == 2 * COUNTING[:8, :16].ravel().tolist()


def test_the_reductions_of_blocks_add_up():
    outcome = run(tk.tensor_kernel(f"{tk.FILL} {tk.store(reduction='.add')} {tk.DRAIN}"), tk.tensor_launch(grid=3))
    expected = COUNTING.copy()
    expected[:8, :16] += 3 * np.arange(128).reshape(8, 16)
    assert words(outcome, "arg0") == expected.ravel().tolist()


def after(case, dtype=np.uint16):
    """The tensor and shared memory, whose halves of words count from 1 and from 0x8001 before the copy."""
    outcome = run_grid(case.program, case.launch)
    assert words(outcome, "arg2") == [case.action == "load"]
    return (outcome.buffers[name].read().view(dtype) for name in ("arg0", "arg1"))


def test_four_rows_are_gathered_and_scattered():
    rows, tensor = (5, 0, 9, 2), tiled("u16", [16, 8], [8, 1], pad=0)
    _, tile = after(Case("load", tensor, (8, *rows), size=64, mode="tile::gather4"))
    assert tile[:32].tolist() == [(16 * row + column + 1) * (row < 8) for row in rows for column in range(8, 16)]
    stored, _ = after(Case("store", tensor, (8, *rows), mode="tile::scatter4"))
    assert {int(at): int(stored[at]) for at in np.flatnonzero(stored > 0x8000)} == {
        16 * row + 8 + column: 0x8001 + 8 * index + column
        for index, row in enumerate(rows)
        for column in range(8)
        if row < 8
    }


def test_a_wide_column_stays_in_its_row_and_has_a_halo():
    tensor = im2col([32, 4, 3, 3], 6, [-1], [0], channels=32, swizzle=64, pad=0)
    tensor["im2col"]["wide"] = "w"
    _, tile = after(Case("load", tensor, (0, 1, 2, 0), (2, 1), size=8 * 64, mode="im2col::w"))
    pixels = [(2, 0), (3, 0), None, (0, 1), (1, 1), (2, 1), (3, 1), None]
    firsts = [32 * (each[0] + 4 * 2 + 12 * each[1]) + 1 if each else 0 for each in pixels]
    assert tile[:256].reshape(8, 32).min(axis=1).tolist() == firsts


@pytest.mark.parametrize(
    ("atomicity", "second_line"),
    [
        ("32B", [4, 5, 6, 7, 0, 1, 2, 3, 12, 13, 14, 15, 8, 9, 10, 11]),
        ("32B_flip_8B", [5, 4, 7, 6, 1, 0, 3, 2, 13, 12, 15, 14, 9, 8, 11, 10]),
        ("64B", [*range(8, 16), *range(8)]),
    ],
)
def test_a_swizzle_keeps_its_atoms_whole(atomicity, second_line):
    _, tile = after(
        Case("load", tiled("u16", [64, 2], [64, 2], pad=0, swizzle=128, swizzle_atomicity=atomicity), (0, 0))
    )
    assert (tile[:128:4] // 4).tolist() == [*range(16), *(16 + each for each in second_line)]


@pytest.mark.parametrize(("element", "size"), [("b4x16", 16), ("b4x16_p64", 8), ("b6x16_p32", 12)])
def test_packed_elements_are_loaded_with_their_padding(element, size):
    tensor = {"type": element, "shape": [256], "strides": [], "box": [128]}
    source, tile = after(Case("load", tensor, (128,)), np.uint8)
    row = 64 if size == 16 else 8 * size
    assert tile[: row // size * 16].reshape(-1, 16)[:, :size].ravel().tolist() == source[row : 2 * row].tolist()


def test_a_store_packs_elements_of_six_bits():
    stored, tile = after(
        Case("store", {"type": "b6x16_p32", "shape": [128], "strides": [], "box": [128]}, (0,)), np.uint8
    )
    bits = np.unpackbits(tile[:128, None], axis=1, bitorder="little")[:, :6]
    assert stored[:96].tolist() == np.packbits(bits, bitorder="little").tolist()
