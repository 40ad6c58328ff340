"""Small Triton kernels. A constant makes the faulty twin of some, and a comment marks the line to blame."""

from pathlib import Path

import numpy as np
import pytest

import ptxrw

triton = pytest.importorskip("triton", reason="Triton, an optional extra, is not installed")
tl = triton.language


@pytest.fixture(scope="session", autouse=True)
def private_triton_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "triton"))
        patch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
        yield


EMPTY_KERNEL = ".version 8.0\n.target sm_90\n.address_size 64\n.entry scale(.param .u64 scale_param_0) { ret; }\n"


def captured(kernel, grid, *args, **meta):
    return ptxrw.capture(kernel, grid, *args, target="sm_90", **meta)


def numbers(*shape, dtype=np.float32):
    return np.arange(1, np.prod(shape) + 1).astype(dtype).reshape(shape)


def marked_line(mark):
    (line,) = (at for at, text in enumerate(Path(__file__).read_text().split("\n"), 1) if text.endswith(f"# {mark}"))
    return line


@triton.jit
def scale(x, out, factor, rows, columns, x_stride, out_stride, block: tl.constexpr, masked: tl.constexpr = True):
    row, column = tl.program_id(0), tl.arange(0, block)
    values = tl.load(x + row * x_stride + column, mask=column < columns if masked else None)  # load of a row
    tl.store(out + row * out_stride + column, values * factor, mask=column < columns)  # store of a row


@triton.jit
def gather(x, indices, out, n, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    index = tl.load(indices + at, mask=at < n, other=0)
    tl.store(out + at, tl.load(x + index), mask=at < n)


@triton.jit
def row_maxima(x, out, columns, block: tl.constexpr, padded: tl.constexpr):
    column = tl.arange(0, block)
    pointers = x + tl.program_id(0) * columns + column
    values = tl.load(pointers, mask=column < columns, other=float("-inf") if padded else None)  # load with no other
    tl.store(out + tl.program_id(0), tl.max(values))  # maximum of a row


@triton.jit
def total(x, out, block: tl.constexpr, atomic: tl.constexpr):
    part = tl.sum(tl.load(x + tl.program_id(0) * block + tl.arange(0, block)))
    if atomic:
        tl.atomic_add(out + 1, part)
    else:
        tl.store(out + 1, tl.load(out + 1) + part)  # racing update


@triton.jit
def last_rows(x, out, first, stride, wide: tl.constexpr):
    row = first + tl.program_id(0)
    offset = (row.to(tl.int64) if wide else row) * stride  # product that wraps
    tl.store(out + tl.program_id(0), tl.load(x + offset))  # load of a far row


@triton.jit
def copy_tiles(source, destination, rows: tl.constexpr):
    destination.store([tl.program_id(0) * rows, 0], source.load([tl.program_id(0) * rows, 0]) + 1)


@triton.jit
def copy_through_own_descriptor(x, out):
    tiles = tl.make_tensor_descriptor(x, [16, 32], [32, 1], [8, 32])
    row = tl.program_id(0) * 8
    tl.store(out + (row + tl.arange(0, 8)[:, None]) * 32 + tl.arange(0, 32), tiles.load([row, 0]))


@triton.jit
def scalars(out, pair, flag, wide, one, nothing, half: tl.float16, brain: tl.bfloat16):
    tl.store(out, tl.load(pair[0]) + pair[1] + flag + wide // 2**32 + one + half + brain)


@triton.jit
def increment(x, out, n, block: tl.constexpr, even: tl.constexpr, most: tl.constexpr = 1024):
    tl.static_assert(block <= 1024)
    at = tl.program_id(0) * block + tl.arange(0, block)
    mask = (tl.arange(0, block) < most) & (even | (at < n))
    tl.store(out + at, tl.load(x + at, mask=mask) + 1, mask=mask)  # store of a block


@triton.jit
def sum_in_steps(x, out, n: tl.constexpr, block: tl.constexpr):
    parts = tl.zeros([block], tl.float32)
    for start in tl.static_range(0, n, block):
        parts += tl.load(x + start + tl.arange(0, block))
    tl.store(out, tl.sum(parts))


@triton.jit
def product(a, b, out, depth, size: tl.constexpr):
    rows, steps = tl.arange(0, size), tl.arange(0, 16)
    total = tl.zeros([size, 16], tl.float32)
    for start in range(0, depth, 16):
        left = tl.load(a + rows[:, None] * depth + start + steps)
        total = tl.dot(left, tl.load(b + (start + steps[:, None]) * 16 + steps), total)
    tl.store(out + rows[:, None] * 16 + steps, total.to(tl.float16))


def tuned(kernel, *blocks, **options):
    configs = [triton.Config({"block": block}, num_warps=1, **options) for block in blocks]
    return triton.autotune(configs, key=["n"])(kernel)


def with_heuristic(kernel):
    return triton.heuristics({"even": lambda named: named["n"] % named["block"] == 0})(kernel)
