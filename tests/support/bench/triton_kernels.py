"""Compiles 50 Triton kernels for sm_90, with no GPU: ten of a transformer's training step, in five variants each."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

VARIANTS = (("fp32", 256), ("fp16", 512), ("bf16", 1024), ("fp16", 2048), ("fp32", 1024))


@triton.jit
def residual(x, y, out, n, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


@triton.jit
def bias_gelu(x, y, out, n, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    value = tl.load(x + at, at < n).to(tl.float32) + tl.load(y + at % 768).to(tl.float32)
    tl.store(out + at, 0.5 * value * (1 + tl.erf(value * 0.70710678)), at < n)


@triton.jit
def softmax(x, y, out, n, block: tl.constexpr):
    column, row = tl.arange(0, block), tl.program_id(0) * n
    value = (tl.load(x + row + column, column < n, -1e4) + tl.load(y + column, column < n, 0)).to(tl.float32)
    power = tl.exp(value - tl.max(value))
    tl.store(out + row + column, power / tl.sum(power), column < n)


@triton.jit
def layer_norm(x, y, out, n, block: tl.constexpr):
    column, row = tl.arange(0, block), tl.program_id(0) * n
    value = tl.load(x + row + column, column < n, 0).to(tl.float32)
    centred = tl.where(column < n, value - tl.sum(value) / n, 0)
    scale = tl.rsqrt(tl.sum(centred * centred) / n + 1e-5)
    tl.store(out + row + column, centred * scale * tl.load(y + column, column < n), column < n)


@triton.jit
def bias_gradient(x, y, out, n, block: tl.constexpr):
    column, rows = tl.program_id(0) * 32 + tl.arange(0, 32), tl.arange(0, block // 32)
    total = tl.zeros((block // 32, 32), tl.float32)
    for first in range(0, n, block // 32):
        at, inside = (first + rows)[:, None] * 768 + column[None, :], (first + rows)[:, None] < n
        total += tl.load(x + at, inside, 0) * tl.load(y + at, inside, 0)
    tl.store(out + column, tl.sum(total, 0))


@triton.jit
def dropout(x, y, out, n, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    kept = tl.where(tl.rand(n, at) > 0.1, tl.load(x + at, at < n) / 0.9, 0)
    tl.store(out + at, kept + tl.load(y + at, at < n), at < n)


@triton.jit
def log_sum_exp(x, y, out, n, block: tl.constexpr):
    peak, total = tl.full((), -1e30, tl.float32), tl.zeros((), tl.float32)
    for first in range(0, n, block):
        column = first + tl.arange(0, block)
        value = tl.load(x + tl.program_id(0) * n + column, column < n, -1e4).to(tl.float32)
        higher = tl.maximum(peak, tl.max(value))
        total, peak = total * tl.exp(peak - higher) + tl.sum(tl.exp(value - higher)), higher
    tl.store(out + tl.program_id(0), peak + tl.log(total) - tl.load(y + tl.program_id(0)))


@triton.jit
def adam(x, y, out, n, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    gradient = tl.load(x + at, at < n).to(tl.float32)
    variance = 0.99 * tl.load(y + at, at < n).to(tl.float32) + 0.01 * gradient * gradient
    tl.store(y + at, variance, at < n)
    tl.store(out + at, tl.load(out + at, at < n) - 1e-3 * gradient / (tl.sqrt(variance) + 1e-8), at < n)


@triton.jit
def matmul(x, y, out, n, block: tl.constexpr):
    width: tl.constexpr = 128 if block > 512 else 64
    rows, columns = tl.program_id(0) * 64 + tl.arange(0, 64), tl.program_id(1) * width + tl.arange(0, width)
    total = tl.zeros((64, width), tl.float32)
    for first in range(0, n, 32):
        inner = first + tl.arange(0, 32)
        left = tl.load(x + rows[:, None] * n + inner[None, :])
        total = tl.dot(left, tl.load(y + inner[:, None] * n + columns[None, :]), total)
    tl.store(out + rows[:, None] * n + columns[None, :], total)


@triton.jit
def attention(x, y, out, n, block: tl.constexpr):
    step: tl.constexpr = 64 if block > 512 else 32
    tile = (tl.program_id(0) * 64 + tl.arange(0, 64))[:, None] * 64 + tl.arange(0, 64)[None, :]
    query = tl.load(x + tile)
    peak, total, result = tl.full((64,), -1e30, tl.float32), tl.zeros((64,), tl.float32), tl.zeros((64, 64), tl.float32)
    for first in range(0, n, step):
        keys = y + (first + tl.arange(0, step))[:, None] * 128 + tl.arange(0, 64)[None, :]
        scores = tl.dot(query, tl.trans(tl.load(keys)))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        result = tl.dot(weights.to(query.dtype), tl.load(keys + 64), result * decay[:, None])
        total, peak = total * decay + tl.sum(weights, 1), higher
    tl.store(out + tile, result / total[:, None])


KERNELS = (residual, bias_gelu, softmax, layer_norm, bias_gradient, dropout, log_sum_exp, adam, matmul, attention)

if __name__ == "__main__":
    aligned = {(position,): [["tt.divisibility", 16]] for position in range(4)}  # as a launch would find them
    for kernel in KERNELS:
        for element, block in VARIANTS:
            signature = {**dict.fromkeys(("x", "y", "out"), f"*{element}"), "n": "i32", "block": "constexpr"}
            source = triton.compiler.ASTSource(kernel, signature, {"block": block}, aligned)
            triton.compile(source, target=GPUTarget("cuda", 90, 32))
