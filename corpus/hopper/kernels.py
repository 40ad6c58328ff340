"""The layers of a transformer, with their sizes as arguments. bin/build-corpus compiles those in `CASES`."""

import triton
import triton.language as tl
from cases import Cases, integer, result, single, source

CASES = Cases(capability=90, num_warps=4)
CHUNK = tl.constexpr(128)
TILE = tl.constexpr(64)
DEPTH = tl.constexpr(32)
KEYS = tl.constexpr(32)
HEAD = tl.constexpr(64)
LOG2_E = tl.constexpr(1.4426950408889634)


@CASES.add(source("f32", 600), result("f32", 600), integer(200), grid=[3])
@triton.jit
def softmax(rows, out, width):
    start = tl.program_id(0) * width
    peak, total = float("-inf"), 0.0
    for first in range(0, width, CHUNK):
        columns = first + tl.arange(0, CHUNK)
        values = tl.load(rows + start + columns, mask=columns < width, other=float("-inf"))
        higher = tl.maximum(peak, tl.max(values))
        peak, total = higher, total * tl.exp(peak - higher) + tl.sum(tl.exp(values - higher))
    for first in range(0, width, CHUNK):
        columns = first + tl.arange(0, CHUNK)
        values = tl.load(rows + start + columns, mask=columns < width, other=0.0)
        tl.store(out + start + columns, tl.exp(values - peak) / total, mask=columns < width)


@CASES.add(
    source("f32", 600), source("f32", 200), source("f32", 200), result("f32", 600), integer(200), single(1e-5), grid=[3]
)
@triton.jit
def layer_norm(rows, weights, biases, out, width, epsilon):
    """A row has at most 256 elements."""
    columns = tl.arange(0, 2 * CHUNK)
    inside, offsets = columns < width, tl.program_id(0) * width + columns
    values = tl.load(rows + offsets, mask=inside, other=0.0)
    centred = tl.where(inside, values - tl.sum(values) / width, 0.0)
    normal = centred * tl.rsqrt(tl.sum(centred * centred) / width + epsilon)
    weight, bias = tl.load(weights + columns, mask=inside, other=0.0), tl.load(biases + columns, mask=inside, other=0.0)
    tl.store(out + offsets, normal * weight + bias, mask=inside)


@triton.jit
def multiply(a, b, c, width, depth):
    """C = A * B, all row-major. The sides of C are multiples of 64, and the depth is one of 32."""
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    sums = tl.zeros((TILE, TILE), tl.float32)
    for first in range(0, depth, DEPTH):
        steps = first + tl.arange(0, DEPTH)
        sums = tl.dot(tl.load(a + rows * depth + steps[None, :]), tl.load(b + steps[:, None] * width + columns), sums)
    tl.store(c + rows * width + columns, sums.to(tl.float16))


MATRICES = source("f16", 8192), source("f16", 16384), result("f16", 8192), integer(128), integer(128)


@CASES.add(*MATRICES, grid=[1, 2], aligned=True, capability=80)
@triton.jit
def matmul_mma(a, b, c, width, depth):
    multiply(a, b, c, width, depth)


@CASES.add(*MATRICES, grid=[1, 2], aligned=True)
@triton.jit
def matmul_wgmma(a, b, c, width, depth):
    multiply(a, b, c, width, depth)


@CASES.add(*[source("f16", 8192)] * 3, result("f16", 8192), integer(128), single(0.125), grid=[2, 1], aligned=True)
@triton.jit
def attention(queries, keys, values, out, length, scale):
    """Flash attention over arrays of [heads, length, 64]. The grid is [length / 64, heads]."""
    head = tl.program_id(1) * length * HEAD + tl.arange(0, HEAD)[None, :]
    mine = head + (tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]) * HEAD
    query = tl.load(queries + mine)
    peak, total = tl.full((TILE,), float("-inf"), tl.float32), tl.zeros((TILE,), tl.float32)
    sums = tl.zeros((TILE, HEAD), tl.float32)
    for first in range(0, length, KEYS):
        theirs = head + (first + tl.arange(0, KEYS)[:, None]) * HEAD
        scores = tl.dot(query, tl.load(keys + theirs).T) * (scale * LOG2_E)
        higher = tl.maximum(peak, tl.max(scores, axis=1))
        weights, decay = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        sums = tl.dot(weights.to(tl.float16), tl.load(values + theirs), sums * decay[:, None])
        peak, total = higher, total * decay + tl.sum(weights, axis=1)
    tl.store(out + mine, (sums * (1 / total)[:, None]).to(tl.float16))
