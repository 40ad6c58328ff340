"""`tcgen05.mma` against numpy, on small integers, so that every sum is exact."""

from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
import pytest
from support.tensor_memory import SHARED_SIZE, cells_after, descriptor, outcome_of, packed, place_tile, random_cells

from ptxrw.machine.concrete import ConcreteDomain
from ptxrw.machine.domain import Domain
from ptxrw.undecided import UndecidedError

# The dtype and the code in an instruction descriptor.
TYPES = {
    "f16": (np.float16, 0),
    "bf16": (ml_dtypes.bfloat16, 1),
    "tf32": (np.float32, 2),
    "u8": (np.uint8, 0),
    "s8": (np.int8, 1),
    "e4m3": (ml_dtypes.float8_e4m3fn, 0),
    "e5m2": (ml_dtypes.float8_e5m2, 1),
    "e2m3": (ml_dtypes.float6_e2m3fn, 3),
    "e3m2": (ml_dtypes.float6_e3m2fn, 4),
    "e2m1": (ml_dtypes.float4_e2m1fn, 5),
}
SUMS = {np.float16: 0, np.float32: 1, np.int32: 2}
A_COLUMN, METADATA_COLUMN, A_SCALES_COLUMN, B_SCALES_COLUMN = 64, 72, 76, 80
B_START = 4096
PAIRS = np.array([(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)])


@dataclass(frozen=True)
class Product:
    kind: str = "f16"
    types: tuple[str, str] = ("f16", "f16")
    sums: type = np.float32
    m: int = 128
    n: int = 32
    blocks: int = 1
    lane: int = 0
    a_in_tmem: bool = False
    sparse: bool = False
    ws: bool = False
    scales: int = 0  # for each row
    scale_type: type = ml_dtypes.float8_e8m0fnu
    bits: int = 0  # further ones of the instruction descriptor
    before: str = ""  # the operands before and after the predicate
    after: str = ""
    modifiers: str = ""

    @property
    def is_dense_fp4(self):
        return self.kind in ("mxf4", "mxf4nvf4")

    @property
    def depth(self):
        return (64 if self.is_dense_fp4 else 32 // np.dtype(TYPES[self.types[0]][0]).itemsize) * (1 + self.sparse)

    @property
    def parts(self):
        return 128 * self.blocks // self.m if self.ws or self.blocks == 2 else 1

    def places(self):
        """Returns the block, the lane and the column of each element of D, by the ISA's layouts A to G."""
        m, n = np.indices((self.m, self.n))
        (block, row), (part, column) = np.divmod(m, self.m // self.blocks), np.divmod(n, self.n // self.parts)
        if self.m == 64 and not self.ws:
            return block, row // 16 * 32 + row % 16 + self.lane, column
        return block, row + part * 128 // self.parts, column

    def statement(self, accumulates=1):
        codes = [1 if self.is_dense_fp4 else TYPES[name][1] for name in self.types]
        fields = self.bits | self.sparse << 2 | codes[0] << 7 | codes[1] << 10 | self.n >> 3 << 17 | self.m >> 4 << 24
        fields |= (self.scale_type is ml_dtypes.float8_e8m0fnu) << 23 if self.scales else SUMS[self.sums] << 4
        block = f".block_scale.block{16 if self.scales == 4 else 32}" if self.scales else ""
        name = f"mma{'.ws' * self.ws}{'.sp' * self.sparse}.cta_group::{self.blocks}.kind::{self.kind}{block}"
        a = f"[%r10+{A_COLUMN + (self.lane << 16)}]" if self.a_in_tmem else "%d10"
        metadata = f"[%r10+{METADATA_COLUMN}], " * self.sparse
        scales = f"[%r10+{A_SCALES_COLUMN}], [%r10+{B_SCALES_COLUMN}], " * bool(self.scales)
        return f"""{descriptor("%d10", 0)} {descriptor("%d11", B_START)} mov.b32 %r14, {fields};
            setp.ne.u32 %p4, {accumulates}, 0;
            @%p1 tcgen05.{name}{self.modifiers} [%r10+{self.lane << 16}], {a}, %d11, {metadata}%r14,
            {scales}{self.before}%p4{self.after};"""


class Operands:
    """Random operands of a product, as matrices and as the contents of memory."""

    def __init__(self, product, spare_columns=0):
        self.product, self._generator = product, np.random.default_rng(0)
        self.cells = random_cells(self._generator, product.blocks)
        self.shared = np.zeros((product.blocks, SHARED_SIZE), np.uint8)
        self.a = self._numbers(product.types[0], product.m, product.depth // (1 + product.sparse))
        self.b = self._numbers(product.types[1], product.n + spare_columns, product.depth)
        self.d = self._numbers("s8", product.m, product.n)
        self.sums(self.cells)[product.places()] = self.d
        self._place_factors()
        if product.sparse:
            self._make_sparse()
        if product.scales:
            self._scale()

    def sums(self, cells):
        return cells.view(self.product.sums)[..., :: 4 // np.dtype(self.product.sums).itemsize]

    def _numbers(self, name, *shape):
        return self._generator.integers(0 if name == "u8" else -4, 5, shape).astype(np.float64)

    def _bytes(self, numbers, name, *, in_tmem=False):
        codes = numbers.astype(TYPES[name][0]).view(np.uint8)
        if name not in ("e2m1", "e2m3", "e3m2"):
            return codes
        width = 4 if name == "e2m1" else 6
        if self.product.is_dense_fp4:
            return packed(codes, 4, unit=8)
        return codes << 6 - width if in_tmem else packed(codes, width)

    def _put_rows(self, column, words):
        """Puts a row of words into each lane that has that row of D."""
        block, lane, _ = self.product.places()
        self.cells[block, lane, column : column + words.shape[1]] = words[:, None]

    def _place_factors(self):
        product = self.product
        self._put_rows(A_COLUMN, self._bytes(self.a, product.types[0], in_tmem=True).view(np.uint32))
        for start, numbers, name in zip((0, B_START), (self.a, self.b), product.types, strict=True):
            for memory, share in zip(self.shared, np.split(numbers, product.blocks), strict=True):
                if start or not product.a_in_tmem:
                    place_tile(memory, start, self._bytes(share, name))

    def _make_sparse(self):
        product = self.product
        if product.kind == "tf32":
            places = self._generator.integers(0, 2, (product.m, 8, 1))
            nibbles, among = np.where(places[..., 0], 0b1110, 0b0100), 2
        else:
            places = self._generator.choice(PAIRS, (product.m, 8 if product.kind == "f16" else 16))
            nibbles, among = places[..., 0] | places[..., 1] << 2, 4
        dense = np.zeros((*nibbles.shape, among, 1 + product.is_dense_fp4))
        np.put_along_axis(dense, places[..., None], self.a.reshape(*places.shape, -1), axis=2)
        self.a, metadata = dense.reshape(product.m, -1), (nibbles[:, ::2] | nibbles[:, 1::2] << 4).astype(np.uint8)
        if product.kind in ("f16", "tf32"):  # each 16 rows are stored with the halves of rows and of cells exchanged
            metadata = metadata.view(np.uint16).reshape(-1, 2, 8, 2).swapaxes(1, 3).reshape(-1, 2)
        self._put_rows(METADATA_COLUMN + product.bits % 4, np.ascontiguousarray(metadata).view(np.uint32))

    def _scale(self):
        product, (block, lane, column) = self.product, self.product.places()
        of_a, of_b = (2.0 ** self._generator.integers(-2, 3, (len(each), product.scales)) for each in (self.a, self.b))
        row, in_bytes = np.arange(product.m)[:, None] % (product.m // product.blocks), self.cells.view(np.uint8)
        for scales, index, first, low in (
            (of_a[:, None], row, A_SCALES_COLUMN, 29),
            (of_b, column, B_SCALES_COLUMN, 4),
        ):
            for each in range(product.scales):
                byte = 4 * (first + index // 32) + (product.bits >> low & 3) + each
                codes = scales[..., each].astype(product.scale_type).view(np.uint8)
                in_bytes[block, lane // 32 * 32 + index % 32, byte] = codes
        self.a, self.b = (
            each * scales.repeat(product.depth // product.scales, 1)
            for each, scales in ((self.a, of_a), (self.b, of_b))
        )

    def check(self, expected, accumulates=1, **settings):
        """Holds all of tensor memory to what it should be."""
        cells = self.cells.copy()
        self.sums(cells)[self.product.places()] = expected
        after = cells_after(self.product.statement(accumulates), self.cells, self.shared, **settings)
        np.testing.assert_array_equal(after, cells)


FP8, FP4 = ("e4m3", "e5m2"), ("e2m1", "e2m1")
PRODUCTS = {
    "layout A": Product(m=256, blocks=2),
    "layout B": Product(blocks=2, a_in_tmem=True),
    "layout D": Product(types=("bf16", "bf16"), n=24),
    "layout E": Product(m=64, n=64, ws=True, a_in_tmem=True),
    "layout F": Product(m=64, lane=16, a_in_tmem=True),
    "layout G": Product(m=32, n=128, ws=True),
    "sums of f16": Product(sums=np.float16),
    "tf32": Product("tf32", ("tf32", "tf32"), m=64),
    "integers": Product("i8", ("u8", "s8"), np.int32),
    "fp8": Product("f8f6f4", FP8),
    "fp6": Product("f8f6f4", ("e2m3", "e3m2"), np.float16),
    "fp4 in bytes": Product("f8f6f4", FP4, a_in_tmem=True),
    "sparse f16": Product(sparse=True, bits=1, m=256, blocks=2),
    "sparse tf32": Product("tf32", ("tf32", "tf32"), sparse=True),
    "sparse integers": Product("i8", ("s8", "s8"), np.int32, m=64, n=64, ws=True, sparse=True),
    "mxf8f6f4": Product("mxf8f6f4", ("e4m3", "e2m1"), n=64, scales=1, bits=3 << 29 | 1 << 4),
    "mxf4 in a pair": Product("mxf4", FP4, n=128, blocks=2, scales=2, bits=2 << 4),
    "nvf4": Product("mxf4nvf4", FP4, a_in_tmem=True, scales=4, scale_type=ml_dtypes.float8_e4m3fn),
    "sparse mxf4": Product("mxf4", FP4, sparse=True, scales=2),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product(name):
    given = Operands(PRODUCTS[name])
    given.check(given.a @ given.b.T + given.d)


@pytest.mark.parametrize("name", ["sparse mxf4", "mxf8f6f4"])
def test_the_term_of_a_scaled_product_has_the_same_value(name, monkeypatch):
    monkeypatch.setattr(ConcreteDomain, "matmul", Domain.matmul)
    given = Operands(PRODUCTS[name])
    given.check(given.a @ given.b.T + given.d)


def test_the_predicate_drops_the_accumulator_even_if_the_work_lands_late():
    given = Operands(Product(bits=1 << 13))
    given.check(0 - given.a @ given.b.T, accumulates=0, late_work=True)


def test_disabled_lanes_keep_their_cells_and_the_others_are_scaled():
    given = Operands(Product(m=256, blocks=2, before="{5, 0, 0, 0, 0, 0, 0, 0x80000000}, ", after=", 3"))
    given.check(np.where(np.isin(np.arange(256), (0, 2, 255))[:, None], given.d, given.a @ given.b.T + given.d / 8))


def test_zero_columns_as_in_the_last_example_of_the_isa():
    mask = 0x01020100 | 0b0011 << 32 | 1 << 39 | 2 << 40 | 3 << 48 | 2 << 56
    given = Operands(Product(m=32, n=64, ws=True, after=f", {mask}"), spare_columns=2)
    parts = (0b1100001110000111, 0b1110000111000011, 0b0000111000011100, 0b0001110000111000)
    is_zero = (np.array(parts)[:, None] >> np.arange(16) & 1).ravel()
    given.check(given.a @ (given.b[2:].T * (1 - is_zero)) + given.d)


def test_a_is_shifted_after_the_product():
    given = Operands(Product(a_in_tmem=True, modifiers=".ashift"))
    (after,) = cells_after(given.product.statement(), given.cells, given.shared)
    np.testing.assert_array_equal(given.sums(after)[:, :32], given.a @ given.b.T + given.d)
    np.testing.assert_array_equal(after[:31, A_COLUMN], given.cells[0, 1:32, A_COLUMN])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"m": 256}, "the shape M = 256, N = 32"),
        ({"bits": 4}, "says that A is sparse"),
        ({"types": ("tf32", "f16")}, "the type code 2"),
        ({"lane": 16}, "starts at lane 16"),
    ],
)
def test_a_product_that_the_isa_lacks_is_a_fault(change, words):
    given = Operands(Product())
    assert words in outcome_of(replace(given.product, **change).statement(), given.cells).fault.message


@pytest.mark.parametrize(
    ("product", "words"),
    [(Product("mxf4", FP4, scales=2, bits=1 << 31), "a depth of 96"), (Product(m=64, sparse=True), "its metadata")],
)
def test_a_product_that_has_no_meaning_is_named(product, words):
    with pytest.raises(UndecidedError, match=words):
        outcome_of(product.statement(), random_cells(np.random.default_rng(0)))
