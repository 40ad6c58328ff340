"""Kernels with tensor copies are compared for all contents of their tensors."""

import pytest
from support import tensor_kernels as tk
from support.launches import buffer

import ptxrw


def verdict_on(tmp_path, first, second, argument):
    paths = [tmp_path / name for name in ("a.ptx", "b.ptx")]
    for path, text in zip(paths, (first, second), strict=True):
        path.write_text(text)
    return ptxrw.compare(*paths, launches=tk.tensor_launch(argument)).verdict


def free_tensor(**changes):
    return tk.tensor_map(buffer=buffer("u32", 1024), **changes)


@pytest.mark.parametrize(("skipped", "verdict"), [(1, "equivalent"), (2, "different")])
def test_a_box_one_row_further_is_made_up_for_in_the_tile(tmp_path, skipped, verdict):
    tail = f"setp.lt.u32 %p2, %r0, 64; @!%p2 ret; {tk.SHOW}"
    first = f"mov.u32 %r11, 1; {tk.expect()} {tk.load('%r10, %r11')} {tk.WAIT} {tail}"
    second = f"add.u32 %r2, %r2, {64 * skipped}; {tk.expect()} {tk.load()} {tk.WAIT} {tail}"
    sides = (tk.tensor_kernel(body, "u64 map", tk.BY_ADDRESS) for body in (first, second))
    assert verdict_on(tmp_path, *sides, {"buffer": "u8", "holds": [free_tensor()]}) == verdict


def test_a_swizzled_tile_that_loses_its_alignment_is_not_proved_the_same(tmp_path):
    text = tk.tensor_kernel(f"{tk.expect()} {tk.load()} {tk.WAIT} {tk.SHOW}")
    loosened = text.replace(".align 1024", ".align 128")
    assert verdict_on(tmp_path, text, loosened, free_tensor()) == "equivalent"
    assert verdict_on(tmp_path, text, loosened, free_tensor(swizzle=64)) != "equivalent"
