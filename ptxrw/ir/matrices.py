"""The steps that work on whole tiles, and the ways in which threads and memory hold a tile.

A tile is a matrix of *cells*. A cell of a factor holds one or more elements that are neighbours along the depth, the
first in its lowest bits. Both factors have their depth along the rows, so the right one is given transposed. A cell of
an accumulator is one element.
"""

from collections.abc import Sequence
from typing import TypeAlias

from ptxrw.ir.arithmetic import chosen, ones_in, saturated
from ptxrw.records import record
from ptxrw.terms import floats
from ptxrw.terms.dot_products import DotProduct
from ptxrw.terms.floats import Integers, Rounding
from ptxrw.terms.term import TRUE, Term, constant

TILE_UNIT = 16  # bytes, in which a tile in shared memory is laid out and swizzled
DESCRIPTOR_REACH = 1 << 18  # the shared addresses that a matrix descriptor can name
_LINE_SIZES = (TILE_UNIT, 128, 64, 32)  # by the swizzle mode of a descriptor


@record
class IntegerDot:
    """A dot product in 32 bits, which wraps unless it saturates."""

    left: Integers
    right: Integers
    saturates: bool = False
    counts_differences: bool = False  # single bits are combined by xor, and not multiplied

    def term(self, addend: Term, row: Sequence[Term], column: Sequence[Term]) -> Term:
        if self.left.width == 1:
            words = (a ^ b if self.counts_differences else a & b for a, b in zip(row, column, strict=True))
            return sum(map(ones_in, words), addend)
        first, *rest = (a * b for a, b in zip(_widened(row, self.left), _widened(column, self.right), strict=True))
        products = sum(rest, first)
        if not self.saturates:
            return products + addend
        return saturated(products.resized(64, signed=True) + addend.resized(64, signed=True), 32, signed=True)


def _widened(words: Sequence[Term], source: Integers) -> list[Term]:
    return [element.resized(32, signed=source.signed) for word in words for element in word.split(source.width)]


@record
class FmaChain:
    """A dot product of doubles, which is rounded after each product is added."""

    rounding: Rounding

    def term(self, addend: Term, row: Sequence[Term], column: Sequence[Term]) -> Term:
        for a, b in zip(row, column, strict=True):
            addend = floats.fma(floats.F64, a, b, addend, self.rounding)
        return addend


Dot: TypeAlias = DotProduct | IntegerDot | FmaChain
"""The arithmetic of one element of a product. `term` takes words of 32 bits, or doubles."""


@record
class FragmentLayout:
    """Where the values of a group of threads lie among the cells of its tiles, which are numbered row by row.

    Value `v` of thread `t` is the cell `offsets[v]`, plus `strides[i]` for each bit `i` that is set in `t`. Where
    a stride is zero, threads share their cells, and the values count of the one whose such bits are those of `owner`.
    """

    rows: int
    columns: int
    strides: tuple[int, ...]
    offsets: tuple[int, ...]
    tiles: int = 1  # of one group, if it makes several products
    owner: int = 0

    @property
    def threads(self) -> int:
        return 1 << len(self.strides)


@record
class Fragment:
    """A thread's share of a tile that lies in registers."""

    layout: FragmentLayout
    values: tuple[Term, ...]  # equally wide


@record
class SharedTile:
    """A factor in the block's own shared memory. Its terms are the same in all threads of a group, and count bytes.

    It is made of *core matrices* of eight lines. A line is a row of the tile, or a column if the tile is transposed.
    """

    rows: int
    row_size: int  # in bytes
    start: Term  # from the start of the block's shared memory
    leading: Term  # the ISA's leading dimension byte offset
    stride: Term  # its stride dimension byte offset
    swizzle: Term  # the length of a line: 32, 64 or 128, or `TILE_UNIT` for no swizzle
    base_offset: Term  # the line of the swizzle's pattern at which the tile starts, which is a count of lines
    transposed_size: int | None = None  # of an element, if neighbours in memory are neighbours in a column
    swizzled_units: int = 1  # that stay together. With two, a core matrix has only four lines

    @classmethod
    def described_by(cls, descriptor: Term, rows: int, row_size: int, transposed_size: int | None) -> "SharedTile":
        """Decodes the fields that the matrix descriptors of Hopper and of Blackwell have in common."""
        start, leading, stride = (descriptor.bits(low, 14).resized(32) * TILE_UNIT for low in (0, 16, 32))
        swizzle = chosen(descriptor.bits(62, 2), [constant(size, 32) for size in _LINE_SIZES])
        return cls(rows, row_size, start, leading, stride, swizzle, descriptor.bits(49, 3).resized(32), transposed_size)


Factor: TypeAlias = Fragment | SharedTile


@record
class MatMul:
    """Each group of threads computes `left * right + addend`. Its threads must have met before this.

    A group is a warp or a warpgroup, as the layout of the result says. What an absent thread holds is undefined.

    If the left factor is sparse, it has only two of every four *pieces* of a row. A piece is an element, but at least
    8 and at most 16 bits. A cell of the metadata has two bits for each piece that is there: its place among the four.
    """

    dot: Dot
    left: Factor
    right: Factor
    addend: Fragment
    result: Fragment  # of results
    accumulates: Term = TRUE  # where this is false, the addend is zero
    negates: bool = False  # the product, but not the addend
    metadata: Fragment | None = None

    @property
    def shared_tiles(self) -> list[SharedTile]:
        return [factor for factor in (self.left, self.right) if isinstance(factor, SharedTile)]


@record
class Redistribute:
    """The lanes of a warp, which must have met before this, pass a tile from one layout to another."""

    source: Fragment
    result: Fragment  # of results
