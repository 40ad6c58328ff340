"""The domain in which values are intervals."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from ptxrw.ir.matrices import IntegerDot
from ptxrw.machine.concrete import ConcreteDomain
from ptxrw.machine.domain import Domain, Purpose
from ptxrw.machine.intervals.arithmetic import tile_product
from ptxrw.machine.intervals.evaluation import IntervalFormula
from ptxrw.machine.intervals.values import Enclosure, IntervalBytes
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.products import TileProduct, Tiles
from ptxrw.machine.settings import Choices
from ptxrw.terms.dot_products import DotProduct
from ptxrw.terms.evaluation import Lanes, lanes_of
from ptxrw.terms.operators import mask
from ptxrw.terms.term import Term
from ptxrw.undecided import Cause, UndecidedError

_FORMULA_WORK, _STEP_WORK, _DOUBLING_LANES = 15, 15, 1000
_PRODUCT_WORK, _CELL_WORK = 200, 0.04


class IntervalDomain(Domain):
    """Undefined bits are unknown, so that a result holds for all of them. With `picks_zeros` they are zero."""

    def __init__(self, *, picks_zeros: bool) -> None:
        self._picks_zeros = picks_zeros
        self._numbers = ConcreteDomain(Choices())
        self._compiled = cache(IntervalFormula)

    def evaluate(self, terms: Sequence[Term], value_of: Callable[[Term], Lanes]) -> list[Lanes]:
        formula = self._compiled(tuple(terms))
        values = [each.as_lanes() for each in formula([Enclosure.of(value_of(leaf)) for leaf in formula.inputs])]
        self.work += (_FORMULA_WORK + _STEP_WORK * formula.step_count) * (1 + len(values[0]) / _DOUBLING_LANES)
        return values

    def of_numbers(self, numbers: Lanes, width: int) -> Lanes:
        return Enclosure.point(self._numbers.of_numbers(numbers, width)).as_lanes()

    def numbers(self, values: Lanes, purpose: Purpose) -> Lanes:
        if not (interval := Enclosure.of(values)).is_point:
            raise UndecidedError(f"this {purpose} rests on rounding or on undefined bits", kind=Cause.NOT_PROVED)
        return interval.one.copy()

    def undefined(self, width: int, count: int) -> Lanes:
        zero = lanes_of([0], width)
        return Enclosure(zero, zero, zero if self._picks_zeros else lanes_of([mask(width)], width)).as_lanes()

    def storage(self, region: Region, size: int) -> IntervalBytes:
        is_defined = self._picks_zeros or region.initial is not None
        return IntervalBytes(self._numbers.storage(region, size), is_defined=is_defined)

    @np.errstate(all="ignore")
    def matmul(self, product: TileProduct) -> Lanes:
        dot = product.dot
        self.work += _PRODUCT_WORK + _CELL_WORK * product.addend.cells.size
        if isinstance(dot, DotProduct) and product.metadata is None and not product.scales:
            return tile_product(product, dot).as_lanes()
        if isinstance(dot, DotProduct):
            raise UndecidedError("intervals do not cover sparse or scaled products of floats")
        if not isinstance(dot, IntegerDot):
            return super().matmul(product)
        left, right, addend = map(self._known, (product.left, product.right, product.addend))
        metadata = product.metadata and self._known(product.metadata)
        exact = self._numbers.matmul(replace(product, left=left, right=right, addend=addend, metadata=metadata))
        return Enclosure.point(exact).as_lanes()

    def _known(self, tiles: Tiles) -> Tiles:
        if not (interval := Enclosure.of(tiles.cells)).is_point:
            raise UndecidedError("a product of integers rests on rounding or on undefined bits", kind=Cause.NOT_PROVED)
        return Tiles(interval.one, tiles.width)
