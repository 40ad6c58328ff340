"""The products that a domain is asked for, and two ways to compute them: by terms, and on arrays of numbers."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from ptxrw.ir.arithmetic import chosen
from ptxrw.ir.matrices import Dot, FmaChain, IntegerDot
from ptxrw.records import record
from ptxrw.terms.dot_formats import sign_bits, stored_width
from ptxrw.terms.dot_product_lanes import exact_product, on_elements, unpacked
from ptxrw.terms.dot_products import DotProduct
from ptxrw.terms.evaluation import Lanes, signed_lanes
from ptxrw.terms.floats import Integers
from ptxrw.terms.operators import mask
from ptxrw.terms.term import Term, concat, symbol

_INDEX_BITS = 2  # of metadata, for each piece
_KEPT, _AMONG = 2, 4  # pieces of a sparse row


class Tiles(NamedTuple):
    """A stack of tiles of values. The axes are the tile, the row, and the cell in the row."""

    cells: Lanes
    width: int  # of a cell

    def part(self, tiles: slice) -> "Tiles":
        return Tiles(self.cells[tiles], self.width)


@record
class TileProduct:
    """The operands of a `MatMul`, for many groups of threads. The result has the shape and the width of the addend."""

    dot: Dot
    left: Tiles
    right: Tiles
    addend: Tiles
    negates: bool = False
    metadata: Tiles | None = None
    scales: tuple[Tiles, ...] = ()  # those of the left factor and of the right one, if the dot product has any

    @property
    def multiplications(self) -> int:
        depth: int = self.left.cells.shape[-1] * self.left.width // _element_width(self.dot)
        return self.addend.cells.size * depth


def _element_width(dot: Dot) -> int:
    if isinstance(dot, FmaChain):
        return 64
    return dot.left.width if isinstance(dot, IntegerDot) else stored_width(dot.left)


def _piece_width(dot: Dot) -> int:
    return min(max(_element_width(dot), 8), 16)


def as_term(product: TileProduct) -> tuple[Term, Callable[[Term], Lanes]]:
    """Returns the term for an element of the result, and the values of its inputs with a lane for each element."""
    factors = (product.left, product.right, *product.scales, *([product.metadata] if product.metadata else []))
    sizes = tuple((each.cells.shape[-1], each.width) for each in factors)
    shape, of_columns = product.addend.cells.shape, (1, 3) if product.scales else (1,)

    def value_of(term: Term) -> Lanes:
        if term.attribute == "addend":
            return product.addend.cells.ravel()
        factor, index = term.attribute
        cells = factors[factor].cells[:, :, index]
        return np.broadcast_to(cells[:, None] if factor in of_columns else cells[:, :, None], shape).ravel()

    return _element(product.dot, product.addend.width, sizes, negates=product.negates), value_of


@cache
def _element(dot: Dot, width: int, sizes: tuple[tuple[int, int], ...], *, negates: bool) -> Term:
    word = max(_element_width(dot), 32)
    row, column, *metadata = (
        _joined([symbol((factor, index), cell) for index in range(count)], word)
        for factor, (count, cell) in enumerate(sizes)
    )
    scales: list[list[Term]] = [[], []]
    if isinstance(dot, DotProduct) and dot.scale is not None:
        scales, metadata = [[each.resized(word)] for (each,) in metadata[:2]], metadata[2:]
    if metadata:
        pieces = [piece for each in column for piece in each.split(_piece_width(dot))]
        indices = enumerate(concat(metadata[0]).split(_INDEX_BITS))
        column = _joined([chosen(index, pieces[kept // _KEPT * _AMONG :][:_AMONG]) for kept, index in indices], word)
    if negates:
        assert isinstance(dot, DotProduct)
        row = [each ^ sign_bits(dot.left, word) for each in row]
    return dot.term(symbol("addend", width), row + scales[0], column + scales[1])


def _joined(cells: list[Term], width: int) -> list[Term]:
    count = width // cells[0].width
    return [concat(cells[start : start + count]) for start in range(0, len(cells), count)]


def on_numbers(product: TileProduct) -> Lanes:
    """Computes a product of integers or of narrow floats, whose cells are uint64."""
    dot, left, right, addend = product.dot, product.left, product.right, product.addend.cells
    assert not isinstance(dot, FmaChain)
    if product.negates:
        assert isinstance(dot, DotProduct)
        left = Tiles(left.cells ^ np.uint64(sign_bits(dot.left, left.width)), left.width)
    rows = unpacked(*left, _element_width(dot))
    scales = []
    if product.scales:
        of_rows, of_columns = (each.cells.transpose(2, 0, 1) for each in product.scales)
        scales = [of_rows[..., None], of_columns[:, :, None]]
    if product.metadata is not None:
        columns = _selected(right, product.metadata, dot)
        if isinstance(dot, IntegerDot):
            return _accumulated(
                dot, (_integers(rows, dot.left)[:, :, None] * _integers(columns, dot.right)).sum(-1), addend
            )
        return on_elements(dot, rows.transpose(2, 0, 1)[..., None], columns.transpose(3, 0, 1, 2), addend, scales)
    columns = unpacked(*right, _element_width(dot))
    if isinstance(dot, IntegerDot):
        return _accumulated(dot, _integer_product(dot, rows, columns), addend)
    if scales:
        return on_elements(
            dot, rows.transpose(2, 0, 1)[..., None], columns.transpose(2, 0, 1)[:, :, None], addend, scales
        )
    exact = exact_product(dot, rows, columns, addend)
    return _float_product(dot, rows, columns, addend) if exact is None else exact


def without_signs(product: TileProduct) -> TileProduct:
    """Returns the product of the magnitudes of some floats."""
    dot = product.dot
    assert isinstance(dot, DotProduct)
    left, right, addend = (
        Tiles(tiles.cells & ~np.uint64(sign_bits(element, tiles.width)), tiles.width)
        for tiles, element in ((product.left, dot.left), (product.right, dot.right), (product.addend, dot.result))
    )
    return TileProduct(dot, left, right, addend, metadata=product.metadata, scales=product.scales)


def _float_product(dot: DotProduct, rows: Lanes, columns: Lanes, addend: Lanes) -> Lanes:
    """Puts the longer of two axes last, since numpy is fast only along that one."""
    if len(addend) <= addend.shape[-1]:
        return on_elements(dot, rows.transpose(2, 0, 1)[..., None], columns.transpose(2, 0, 1)[:, :, None], addend)
    result = on_elements(dot, rows.T[:, :, None], columns.T[:, None], addend.transpose(1, 2, 0))
    return result.transpose(2, 0, 1)


def _selected(right: Tiles, metadata: Tiles, dot: Dot) -> Lanes:
    """Returns, for each row and each column, the column's elements that meet those of the sparse row."""
    width, indices = _piece_width(dot), unpacked(*metadata, _INDEX_BITS)
    places = indices + np.arange(indices.shape[-1]) // _KEPT * _AMONG
    pieces = np.take_along_axis(unpacked(*right, width)[:, None], places[:, :, None], axis=-1)
    return unpacked(pieces, width, _element_width(dot))


def _integers(encodings: Lanes, source: Integers) -> Lanes:
    """Returns the values as doubles, in which every sum of their products is exact."""
    sign = source.signed << source.width - 1
    return (encodings ^ sign).astype(np.float64) - sign


def _integer_product(dot: IntegerDot, rows: Lanes, columns: Lanes) -> Lanes:
    a, b = _integers(rows, dot.left), _integers(columns, dot.right).swapaxes(1, 2)
    return np.asarray(a @ (1 - b) + (1 - a) @ b if dot.counts_differences else a @ b)


def _accumulated(dot: IntegerDot, products: Lanes, addend: Lanes) -> Lanes:
    total = products.astype(np.int64) + signed_lanes(addend, 32)
    total = total.clip(-(1 << 31), mask(31)) if dot.saturates else total
    return (total & mask(32)).astype(np.uint64)
