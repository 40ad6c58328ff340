"""Products that Triton gives to `tcgen05`. bin/build-corpus compiles those in `CASES`."""

import triton
import triton.language as tl
from cases import Cases, integer, result, source, tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell

OPTIONS = {"ptx_version": 88}  # the first with `.block32`
CASES = Cases(capability=100, num_warps=4, aligned=True, options=OPTIONS)
ROWS = tl.constexpr(128)
COLUMNS = tl.constexpr(32)
DEPTH = tl.constexpr(64)
HEAD = tl.constexpr(32)


def exponents(count):
    return "*u8", {"buffer": "u8", "count": count, "values": [127, 125, 128, 126, 127, 124, 126]}


def tiled(blocks):
    rows = 128 * blocks
    factors = tensor("f16", [rows, 256], [128, 64]), tensor("f16", [32, 256], [32, 64])
    return *factors, tensor("f32", [rows, 32], [128, 32]), integer(256)


@triton.jit
def by_pointers(left, right, out, depth):
    rows, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(0, depth, DEPTH):
        inner = first + tl.arange(0, DEPTH)
        a, b = tl.load(left + rows * depth + inner[None, :]), tl.load(right + columns * depth + inner[:, None])
        sums = tl.dot(a, b, sums)
    tl.store(out + rows * COLUMNS + columns, sums)


@CASES.add(source("f16", 128 * 256), source("f16", 32 * 256), result("f32", 128 * 32), integer(256))
@triton.jit
def matmul_f16(left, right, out, depth):
    by_pointers(left, right, out, depth)


@CASES.add(source("e4m3", 128 * 256), source("e4m3", 32 * 256), result("f32", 128 * 32), integer(256))
@triton.jit
def matmul_fp8(left, right, out, depth):
    by_pointers(left, right, out, depth)


@triton.jit
def by_tma(left, right, out, depth, is_specialised: tl.constexpr):
    row, sums = tl.program_id(0) * ROWS, tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in tl.range(0, depth, DEPTH, warp_specialize=is_specialised):
        sums = tl.dot(left.load([row, first]), right.load([0, first]).T, sums)
    out.store([row, 0], sums)


@CASES.add(*tiled(1))
@triton.jit
def matmul_specialised(left, right, out, depth):
    by_tma(left, right, out, depth, is_specialised=True)


@CASES.add(*tiled(2), grid=[2], options=OPTIONS | {"clc": True})
@triton.jit
def matmul_stealing(left, right, out, depth):
    """A block that is done cancels another, and computes its tile."""
    by_tma(left, right, out, depth, is_specialised=False)


@CASES.add(source("e4m3", 128 * 128), source("u8", 32 * 64), exponents(512), exponents(128), result("f32", 128 * 32))
@triton.jit
def matmul_scaled(left, right, left_scales, right_scales, out):
    """MXFP8 by MXFP4, at a depth of 128."""
    rows, columns, blocks = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[:, None], tl.arange(0, 4)[None, :]
    a = tl.load(left + rows * 128 + tl.arange(0, 128)[None, :])
    b = tl.load(right + columns * 64 + tl.arange(0, 64)[None, :])
    of_rows, of_columns = tl.load(left_scales + rows * 4 + blocks), tl.load(right_scales + columns * 4 + blocks)
    tl.store(out + rows * COLUMNS + columns.T, tl.dot_scaled(a, of_rows, "e4m3", b.T, of_columns, "e2m1"))


@CASES.add(source("f16", 128 * 32), source("f16", 96 * 32), source("f16", 96 * 32), result("f32", 4096), integer(96))
@triton.jit
def attention(queries, keys, values, out, length):
    """The weights reach the second product through tensor memory. The softmax is to the base two."""
    head = tl.arange(0, HEAD)[None, :]
    mine = head + tl.arange(0, ROWS)[:, None] * HEAD
    query, sums = tl.load(queries + mine), tl.zeros((ROWS, HEAD), tl.float32)
    peak, total = tl.full((ROWS,), float("-inf"), tl.float32), tl.zeros((ROWS,), tl.float32)
    for first in range(0, length, COLUMNS):
        theirs = head + (first + tl.arange(0, COLUMNS)[:, None]) * HEAD
        scores = tl.dot(query, tl.load(keys + theirs).T)
        higher = tl.maximum(peak, tl.max(scores, axis=1))
        weights, decay = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        sums = tl.dot(weights.to(tl.float16), tl.load(values + theirs), sums * decay[:, None])
        peak, total = higher, total * decay + tl.sum(weights, axis=1)
    tl.store(out + mine, sums / total[:, None])


@gluon.jit
def offsets(rows: gl.constexpr, columns: gl.constexpr, layout: gl.constexpr):
    starts = gl.arange(0, rows, gl.SliceLayout(1, layout)) * columns
    return starts[:, None] + gl.arange(0, columns, gl.SliceLayout(0, layout))[None, :]


@gluon.jit
def staged(matrix, rows: gl.constexpr, columns: gl.constexpr, split: gl.constexpr):
    tile = gl.load(matrix + offsets(rows, columns, gl.BlockedLayout([1, 8], [8, 4], [4, 1], [1, 0], cga_layout=split)))
    return gl.allocate_shared_memory(gl.float16, [rows, columns], gl.NVMMASharedLayout(64, 16, cga_layout=split), tile)


@CASES.add(
    source("f16", 256 * 32),
    source("f16", 32 * 64),
    result("f32", 256 * 64),
    grid=[2],
    options=OPTIONS | {"num_ctas": 2},
)
@gluon.jit
def matmul_pair(left, right, out):
    """Two blocks share one product, with `cta_group::2`."""
    a, b = staged(left, 256, 32, [[1, 0]]), staged(right, 32, 64, [[0, 1]])
    layout: gl.constexpr = blackwell.TensorMemoryLayout([128, 64], 1, cga_layout=[[1, 0]], two_ctas=True)
    accumulator, done = (
        blackwell.allocate_tensor_memory(gl.float32, [256, 64], layout),
        blackwell.mbarrier.allocate_mbarrier(),
    )
    blackwell.mbarrier.init(done, 1)
    blackwell.fence_async_shared()
    gl.barrier(cluster=True)
    blackwell.tcgen05_mma(a, b, accumulator, use_acc=False, mbarriers=[done])
    blackwell.mbarrier.wait(done, 0)
    blackwell.mbarrier.invalidate(done)
    sums = accumulator.load()
    gl.store(out + offsets(256, 64, sums.type.layout), sums)
