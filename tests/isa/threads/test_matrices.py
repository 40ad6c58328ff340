import re

import numpy as np
import pytest

from ptxrw.ir.types import TYPES

GROUP, MEMBER = np.arange(32)[:, None] // 4, np.arange(32)[:, None] % 4
E4M3_INTEGERS = np.array([0x00, 0x38, 0x40, 0x44])


def encoded(values, element):
    """Small integers as the bits of a type."""
    if element == "e4m3":
        return E4M3_INTEGERS[np.abs(values)] | (values < 0) * 0x80
    if element[0] in "usb" and element != "bf16":
        return values & (1 << TYPES[element].width) - 1
    wide = {"f64": np.float64, "f16": np.float16, "e5m2": np.float16}.get(element, np.float32)
    bits = values.astype(wide).view(f"u{np.dtype(wide).itemsize}")
    return bits >> 8 * bits.itemsize - TYPES[element].width


def packed(values, element):
    """Rows of small integers as rows of words."""
    width = TYPES[element].width
    bits = encoded(values, element).astype(np.uint64)[..., None] >> np.arange(width, dtype=np.uint64) & 1
    return np.packbits(bits.astype(np.uint8).reshape(len(values), -1), axis=1, bitorder="little").view(np.uint32)


def small(random, element, *shape):
    return random.integers(*((0, 2) if element == "b1" else (0, 4) if element[0] == "u" else (-3, 4)), shape)


def held(matrix, run):
    """Each lane's elements of a matrix, in runs of so many neighbours."""
    rows, columns = matrix.shape
    corners = [(row, column) for column in range(0, columns, 4 * run) for row in range(0, rows, 8)]
    return np.hstack([matrix[row + GROUP, column + MEMBER * run + np.arange(run)] for row, column in corners])


def vector(prefix, first, count):
    return "{" + ", ".join(f"{prefix}{first + index}" for index in range(count)) + "}"


def product(device, spelling, a, b, c):
    """The words of the result of an `mma` on each lane's words."""
    counts = [each.shape[1] for each in (a, b, c)]
    prefix, source, target, before, after = "%r", 10, 50, "", ""
    if "f64" in spelling:
        prefix, source, target, counts = "%d", 5, 25, [count // 2 for count in counts]
        before = "".join(f"mov.b64 %d{5 + index}, {vector('%r', 10 + 2 * index, 2)};" for index in range(sum(counts)))
        after = "".join(f"mov.b64 {vector('%r', 50 + 2 * index, 2)}, %d{25 + index};" for index in range(counts[2]))
    operands = [vector(prefix, source + sum(counts[:index]), count) for index, count in enumerate(counts)]
    body = f"{before} mma.sync.aligned.{spelling} {vector(prefix, target, counts[2])}, {', '.join(operands)}; {after}"
    return device.on_registers(body, np.hstack([a, b, c]), c.shape[1])


FLOAT_PRODUCTS = [
    *(f"m16n8k{depth}.row.col.{result}.f16.f16.{result}" for depth in (8, 16) for result in ("f16", "f32")),
    *(f"m16n8k{depth}.row.col.f32.bf16.bf16.f32" for depth in (8, 16)),
    *(f"m16n8k{depth}.row.col.f32.tf32.tf32.f32" for depth in (4, 8)),
    *(f"{shape}.row.col.f64.f64.f64.f64" for shape in ("m8n8k4", "m16n8k4", "m16n8k8", "m16n8k16")),
]
PRODUCTS = [
    *FLOAT_PRODUCTS,
    "m16n8k32.row.col.f32.e4m3.e5m2.f32",
    "m16n8k16.row.col.f16.e5m2.e4m3.f16",
    *(f"{shape}.row.col.s32.s8.u8.s32" for shape in ("m8n8k16", "m16n8k16", "m16n8k32")),
    *(f"{shape}.row.col.s32.u4.s4.s32" for shape in ("m8n8k32", "m16n8k64")),
    *(f"{shape}.row.col.s32.b1.b1.s32.and.popc" for shape in ("m8n8k128", "m16n8k256")),
]


def parts_of(spelling):
    """The three sizes, and the types of the result and of the two factors."""
    return *map(int, re.findall(r"\d+", spelling)[:3]), *spelling.split(".")[3:6]


@pytest.mark.parametrize("spelling", PRODUCTS)
def test_products(device, random, spelling):
    rows, columns, depth, result, left, right = parts_of(spelling)
    a, b, c = small(random, left, rows, depth), small(random, right, depth, columns), small(random, result, rows, 8)
    run = max(32 // TYPES[left].width, 1)
    found = product(
        device, spelling, packed(held(a, run), left), packed(held(b.T, run), right), packed(held(c, 2), result)
    )
    assert (found == packed(held(a @ b + c, 2), result)).all()


def test_a_saturating_product(device):
    factors, addends = np.full((32, 1), 0x7F7F7F7F, np.uint32), np.full((32, 2), [0x7FFFFFF0, 0], np.uint32)
    found = product(device, "m8n8k16.row.col.satfinite.s32.s8.s8.s32", factors, factors, addends)
    assert found.tolist() == [[0x7FFFFFFF, 16 * 127 * 127]] * 32


@pytest.mark.parametrize("result", ["f16", "f32"])
@pytest.mark.parametrize("layouts", ["row.col", "col.row"])
def test_products_of_pairs_of_quads(device, random, layouts, result):
    a, b, c = small(random, "f16", 4, 8, 4), small(random, "f16", 4, 8, 4), small(random, result, 4, 8, 8)
    pair, upper, four, eight = GROUP % 4, GROUP // 4 * 4, np.arange(4), np.arange(8)
    factor = (pair, upper + MEMBER, four) if layouts == "row.col" else (pair, upper + four, MEMBER)
    scattered = (pair, upper + (MEMBER & 1) + (eight & 2), (eight & 5) + (MEMBER & 2))
    total = (pair, upper + MEMBER, eight) if result == "f16" else scattered
    operands = packed(a[factor], "f16"), packed(b[factor], "f16"), packed(c[total], result)
    found = product(device, f"m8n8k4.{layouts}.{result}.f16.f16.{result}", *operands)
    assert (found == packed((a @ b.transpose(0, 2, 1) + c)[total], result)).all()


def noise(random, element, count):
    """Each lane's words of so many random numbers in all, of varied sizes."""
    values = random.normal(size=(32, count // 32)) * 2.0 ** random.integers(-6, 4, (32, count // 32))
    return packed(values.astype(int) if element[0] == "s" else values, element)


@pytest.mark.gpu
@pytest.mark.parametrize("spelling", FLOAT_PRODUCTS)
def test_products_round_as_the_hardware_does(executor, hardware, random, spelling):
    rows, columns, depth, result, left, right = parts_of(spelling)
    operands = noise(random, left, rows * depth), noise(random, right, depth * columns), noise(random, result, rows * 8)
    assert (product(executor, spelling, *operands) == product(hardware, spelling, *operands)).all()


ROW_ADDRESS = "mov.u32 %r5, tile; mad.lo.u32 %r5, %r0, 16, %r5;"


@pytest.mark.parametrize("transposed", ["", ".trans"])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_loading_and_storing_matrices(device, count, transposed):
    matrices = np.arange(1, 257, dtype=np.uint16).reshape(4, 8, 8)
    fragments = np.hstack([held(matrix.T if transposed else matrix, 2) for matrix in matrices[:count]])
    modifiers = f"sync.aligned.m8n8.x{count}{transposed}.shared.b16"
    body = f"{ROW_ADDRESS} st.shared.v4.b32 [%r5], {vector('%r', 10, 4)}; bar.sync 0;"
    body += f"ldmatrix.{modifiers} {vector('%r', 50, count)}, [%r5];"
    assert (device.on_registers(body, matrices.reshape(32, 8), count).view(np.uint16) == fragments).all()
    body = f"{ROW_ADDRESS} st.shared.v4.b32 [%r5], {{0, 0, 0, 0}}; bar.sync 0;"
    body += f"stmatrix.{modifiers} [%r5], {vector('%r', 10, count)}; bar.sync 0;"
    body += f"ld.shared.v4.b32 {vector('%r', 50, 4)}, [%r5];"
    stored = device.on_registers(body, fragments, 4).view(np.uint16).reshape(4, 8, 8)
    assert (stored[:count] == matrices[:count]).all()
    assert not stored[count:].any()


def test_transposing_a_matrix(device):
    matrix = np.arange(64, dtype=np.uint16).reshape(8, 8)
    found = device.on_registers("movmatrix.sync.aligned.m8n8.trans.b16 %r50, %r10;", held(matrix, 2), 1)
    assert (found.view(np.uint16) == held(matrix.T, 2)).all()


WMMA_CASES = [
    (16, "f16", "f32", 8),
    (16, "f16", "f16", 8),
    (16, "bf16", "f32", 4),
    (8, "tf32", "f32", 4),
    (16, "s8", "s32", 2),
]


def wmma(depth, element, result, factor_registers, layout):
    """Multiplies the matrices at 0, 1024 and 2048 bytes. The fragments start at %r10, %r20, %r30 and %r40."""
    shape, total_registers = f"m16n16k{depth}", TYPES[result].width // 4
    a, b = (vector("%r", first, factor_registers) for first in (10, 20))
    c, d = (vector("%r", first, total_registers) for first in (30, 40))
    factors = "" if element == "f16" else f".{element}.{element}"
    return f"""
        wmma.load.a.sync.aligned.{layout}.{shape}.global.{element} {a}, [%d0];
        wmma.load.b.sync.aligned.{layout}.{shape}.{element} {b}, [%d0+1024];
        wmma.load.c.sync.aligned.{layout}.{shape}.global.{result} {c}, [%d0+2048], 16;
        wmma.mma.sync.aligned.{layout}.{layout}.{shape}.{result}{factors}.{result} {d}, {a}, {b}, {c};
        wmma.store.d.sync.aligned.{layout}.{shape}.global.{result} [%d1], {d}, 16;
    """


def side_by_side(*matrices):
    return np.concatenate([np.resize(matrix, 256) for matrix in matrices])


@pytest.mark.parametrize("layout", ["row", "col"])
@pytest.mark.parametrize("case", WMMA_CASES, ids=str)
def test_wmma(device, random, case, layout):
    depth, element, result, _ = case
    a, b, c = small(random, element, 16, depth), small(random, element, depth, 16), small(random, result, 16, 16)

    def laid_out(matrix, name):
        return packed(matrix if layout == "row" else np.ascontiguousarray(matrix.T), name).ravel()

    expected = laid_out(a @ b + c, result)
    source = side_by_side(laid_out(a, element), laid_out(b, element), laid_out(c, result))
    assert (device.on_memory(wmma(*case, layout), source, len(expected)) == expected).all()


def wmma_fragments(device, random, case, layout):
    """Each lane's registers of A, B, C and D, for random numbers."""
    _, element, result, factor_registers = case
    source = side_by_side(*(noise(random, name, 256) for name in (element, element, result)))
    counts = [factor_registers] * 2 + [TYPES[result].width // 4] * 2
    registers = [first + index for first, count in zip((10, 20, 30, 40), counts, strict=True) for index in range(count)]
    body = wmma(*case, layout) + f"mad.wide.u32 %d3, %r0, {4 * len(registers)}, %d1;"
    body += "".join(f"st.global.b32 [%d3+{1024 + 4 * index}], %r{number};" for index, number in enumerate(registers))
    return device.on_memory(body, source, 256 + 32 * len(registers))[256:].reshape(32, -1)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["row", "col"])
@pytest.mark.parametrize("case", WMMA_CASES, ids=str)
def test_wmma_fragments_are_those_of_the_hardware(executor, hardware, case, layout):
    ours, theirs = (wmma_fragments(device, np.random.default_rng(1), case, layout) for device in (executor, hardware))
    assert (ours == theirs).all(axis=0).tolist() == [True] * ours.shape[1]
