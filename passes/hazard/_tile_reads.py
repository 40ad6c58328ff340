"""Spells out a warp's steps on whole tiles as reads of other lanes, so that a single bit can be followed through them.

In a warp's layouts, each bit of a cell's number is a bit of the lane or of the value's index.
"""

from collections.abc import Iterator, Sequence

from ptxrw.ir.arithmetic import chosen
from ptxrw.ir.matrices import Factor, Fragment, FragmentLayout, MatMul, Redistribute
from ptxrw.ir.steps import Exchange, LaneRead, Result, Step
from ptxrw.ir.structure import map_terms
from ptxrw.isa.lanes import LANE_BITS, lane_id
from ptxrw.terms.term import FALSE, Term, concat, constant, symbol
from ptxrw.terms.walk import replaced


def with_lane_reads(steps: Sequence[Step]) -> tuple[Step, ...]:
    spelt: list[Step] = []
    values: dict[Term, Term] = {}
    warp = _Warp()
    for given in steps:
        step = map_terms(given, lambda term: replaced(term, replacements=values)) if values else given
        if isinstance(step, Redistribute):
            values.update(zip(step.result.values, warp.moved(step), strict=True))
        elif isinstance(step, MatMul) and step.metadata is None and not step.shared_tiles:
            values.update(zip(step.result.values, warp.product(step), strict=True))
        else:
            spelt.append(step)
    reads = tuple(warp.reads.values())
    return tuple(
        Exchange(step.members, step.present, reads) if reads and isinstance(step, Exchange) else step for step in spelt
    )


class _Warp:
    def __init__(self) -> None:
        self.reads: dict[tuple[Term, Term], LaneRead] = {}

    def moved(self, step: Redistribute) -> Iterator[Term]:
        return (self._cell(step.source, cell) for cell in _own_cells(step.result.layout))

    def product(self, step: MatMul) -> Iterator[Term]:
        layout = step.result.layout
        for cell, addend in zip(_own_cells(layout), step.addend.values, strict=True):
            row_start, tile_start = _bits(layout.columns), _bits(layout.columns * layout.rows)
            column, row, tile = cell[:row_start], cell[row_start:tile_start], cell[tile_start:]
            yield step.dot.term(addend, self._words(step.left, row + tile), self._words(step.right, column + tile))

    def _words(self, factor: Factor, row: list[Term]) -> list[Term]:
        assert isinstance(factor, Fragment)
        columns = factor.layout.columns
        cells = [self._cell(factor, _constant_bits(column, _bits(columns)) + row) for column in range(columns)]
        return cells if cells[0].width >= 32 else concat(cells).split(32)

    def _cell(self, fragment: Fragment, cell: list[Term]) -> Term:
        layout = fragment.layout
        lane = concat(cell[_bits(stride)] if stride else FALSE for stride in layout.strides)
        index = [cell[_bits(layout.offsets[1 << bit])] for bit in range(_bits(len(layout.offsets)))]
        candidates = [self._read(value, lane) for value in fragment.values]
        return chosen(concat(index), candidates) if index else candidates[0]

    def _read(self, value: Term, lane: Term) -> Term:
        result = symbol(Result(-1 - len(self.reads)), value.width)
        return self.reads.setdefault((value, lane), LaneRead(result, value, lane)).result


def _own_cells(layout: FragmentLayout) -> Iterator[list[Term]]:
    """Yields the bits of the number of each cell that this lane holds."""
    of_lane = {_bits(layout.strides[bit]): lane_id().bit(bit) for bit in range(LANE_BITS) if layout.strides[bit]}
    for offset in layout.offsets:
        bits = _constant_bits(offset, _bits(layout.tiles * layout.rows * layout.columns))
        yield [of_lane.get(place, bit) for place, bit in enumerate(bits)]


def _constant_bits(number: int, count: int) -> list[Term]:
    return [constant(number >> bit, 1) for bit in range(count)]


def _bits(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1
