"""One small kernel for each of Triton's basic operations. bin/build-corpus compiles those in `CASES`."""

import triton
import triton.language as tl
from cases import Cases, integer, result, source

CASES = Cases(capability=80, num_warps=2)
BLOCK = tl.constexpr(128)
ROWS = tl.constexpr(16)
COLUMNS = tl.constexpr(32)


@triton.jit
def block_offsets():
    return tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def tile(rows: tl.constexpr, columns: tl.constexpr):
    return tl.arange(0, rows)[:, None] * columns + tl.arange(0, columns)[None, :]


@CASES.add(("i64", {"buffer": "f32", "count": 256}), result("f32", 256), grid=[2])
@triton.jit
def int_to_pointer(address, out):
    offsets = block_offsets()
    pointers = (address + 4 * offsets.to(tl.int64)).to(tl.pointer_type(tl.float32))
    tl.store(out + offsets, tl.load(pointers))


@CASES.add(source("f32", 256), ("*fp32", {"pointer": "arg0", "byte_offset": 64}), result("s64", 128))
@triton.jit
def pointer_to_int(start, inside, out):
    offsets = block_offsets()
    tl.store(out + offsets, (inside + offsets).to(tl.int64) - start.to(tl.int64))


@CASES.add(source("f64", 128), result("f32", 128), result("f16", 128), result("bf16", 128))
@triton.jit
def float_truncation(doubles, singles, halves, brain_floats):
    offsets = block_offsets()
    single = tl.load(doubles + offsets).to(tl.float32)
    tl.store(singles + offsets, single)
    tl.store(halves + offsets, single.to(tl.float16))
    tl.store(brain_floats + offsets, single.to(tl.bfloat16, fp_downcast_rounding="rtz"))


@CASES.add(source("s32", 40), result("s32", 4), integer(10), grid=[4])
@triton.jit
def scalar_pointer(rows, out, stride):
    row = rows + tl.program_id(0) * stride
    tl.store(out + tl.program_id(0), tl.load(row + stride - 1) - tl.load(row))


@CASES.add(source("f32", 640), result("f32", 512), integer(40))
@triton.jit
def tensor_pointer(matrix, transposed, stride):
    rows, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    tl.store(transposed + columns * ROWS + rows, tl.load(matrix + rows * stride + columns))


@CASES.add(source("f16", 256), result("f16", 256), grid=[2])
@triton.jit
def unmasked(values, out):
    offsets = block_offsets()
    tl.store(out + offsets, 2 * tl.load(values + offsets))


@CASES.add(source("f16", 200), result("f16", 256), integer(200), grid=[2])
@triton.jit
def masked(values, out, count):
    offsets = block_offsets()
    tl.store(out + offsets, 2 * tl.load(values + offsets, mask=offsets < count), mask=offsets < count)


@CASES.add(source("f16", 200), result("f16", 256), integer(200), grid=[2])
@triton.jit
def masked_other(values, out, count):
    offsets = block_offsets()
    tl.store(out + offsets, tl.load(values + offsets, mask=offsets < count, other=-1.5))


@CASES.add(source("s32", 128), result("s32", 128))
@triton.jit
def volatile_load(values, out):
    offsets = block_offsets()
    tl.store(out + offsets, tl.load(values + offsets, volatile=True) + 1)


@CASES.add(source("f32", 128), source("f32", 128), result("f32", 128))
@triton.jit
def eviction_hints(left, right, out):
    offsets = block_offsets()
    streamed = tl.load(left + offsets, eviction_policy="evict_first")
    kept = tl.load(right + offsets, eviction_policy="evict_last")
    tl.store(out + offsets, streamed + kept, cache_modifier=".cs")


@CASES.add(source("f32", 512), result("f32", 32))
@triton.jit
def sum_axis0(matrix, out):
    tl.store(out + tl.arange(0, COLUMNS), tl.sum(tl.load(matrix + tile(ROWS, COLUMNS)), axis=0))


@CASES.add(source("f32", 512), result("f32", 16))
@triton.jit
def max_axis1(matrix, out):
    tl.store(out + tl.arange(0, ROWS), tl.max(tl.load(matrix + tile(ROWS, COLUMNS)), axis=1))


@triton.jit
def multiply(left, right, out, precision: tl.constexpr):
    square = tile(ROWS, ROWS)
    tl.store(out + square, tl.dot(tl.load(left + square), tl.load(right + square), input_precision=precision))


@CASES.add(source("f32", 256), source("f32", 256), result("f32", 256))
@triton.jit
def dot_tf32(left, right, out):
    multiply(left, right, out, "tf32")


@CASES.add(source("f32", 256), source("f32", 256), result("f32", 256))
@triton.jit
def dot_ieee(left, right, out):
    multiply(left, right, out, "ieee")


@CASES.add(source("f16", 256), source("f16", 256), result("f32", 256))
@triton.jit
def dot_f16(left, right, out):
    multiply(left, right, out, "ieee")
