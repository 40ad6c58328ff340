"""Pairs of stored lanes that have changed places on the way from their loads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ptxrw.analysis.byte_flow import ByteAddress, LoadedByte, StoredBytes
from ptxrw.analysis.values import Values
from ptxrw.isa.program import PtxOperation
from ptxrw.terms.term import Term

_HALF = 2
_LANE_SIZES = (1, 2, 4)


class Lane(NamedTuple):
    """Some bytes of one store."""

    store: PtxOperation
    spot: ByteAddress
    by_byte: tuple[frozenset[LoadedByte], ...]

    @property
    def sources(self) -> frozenset[LoadedByte]:
        return frozenset().union(*self.by_byte)


class Crossing(NamedTuple):
    low: Lane
    high: Lane
    by_mask: bool  # it is the masks that show it, not the addresses

    @property
    def low_sources(self) -> frozenset[LoadedByte]:
        return self.low.sources - self.high.sources

    @property
    def high_sources(self) -> frozenset[LoadedByte]:
        return self.high.sources - self.low.sources


def crossings(values: Values, stores: Sequence[StoredBytes]) -> Iterator[Crossing]:
    seen = set()
    for crossing in (*_by_address(stores), *_by_mask(values, stores)):
        if (pair := frozenset([crossing.low, crossing.high])) not in seen:
            seen.add(pair)
            yield crossing


def _lanes(store: StoredBytes, size: int) -> list[Lane]:
    starts = range(0, len(store.sources) - size + 1, size)
    return [Lane(store.operation, store.spot + start, store.sources[start : start + size]) for start in starts]


def _by_address(stores: Sequence[StoredBytes]) -> Iterator[Crossing]:
    for size in _LANE_SIZES:
        rows: dict[Hashable, list[Lane]] = defaultdict(list)
        for store in stores:
            rows[store.spot.row] += _lanes(store, size)
        for row in rows.values():
            pairs = list(pairwise(sorted(row, key=lambda lane: lane.spot.offset)))
            descends = [False, *(_descends(low, high) for low, high in pairs), False]
            for index, (low, high) in enumerate(pairs):
                # Three lanes in falling order are a reversal, which nobody writes by mistake.
                if descends[index : index + 3] == [False, True, False]:
                    yield Crossing(low, high, by_mask=False)


def _descends(low: Lane, high: Lane) -> bool:
    """Whether, in every row that they load from, the two lanes take neighbouring elements the other way round."""
    from_low, from_high = _by_row(low.sources - high.sources), _by_row(high.sources - low.sources)
    if not from_low or from_low.keys() != from_high.keys() or None in from_low or _swaps_bytes(low):
        return False
    size, distance = len(low.by_byte), high.spot.offset - low.spot.offset
    for row, spots in from_low.items():
        back = distance * len(spots) // size
        if not back or {spot + -back for spot in spots} != from_high[row] or not _has_halves(size, len(spots)):
            return False
        # A kernel that reverses an array walks the two sides in opposite directions.
        if any(spot.heading * low.spot.heading < 0 for spot in spots):
            return False
    return True


def _has_halves(stored_size: int, loaded_size: int) -> bool:
    return min(stored_size, loaded_size) <= _HALF <= max(stored_size, loaded_size)


def _by_row(sources: Iterable[LoadedByte]) -> dict[Hashable, set[ByteAddress]]:
    rows: dict[Hashable, set[ByteAddress]] = defaultdict(set)
    for source in sources:
        if source.spot is None:
            rows[None] = set()
        else:
            rows[source.spot.row].add(source.spot)
    return rows


def _swaps_bytes(lane: Lane) -> bool:
    """A change of byte order crosses halves too."""
    offsets = [[source.spot.offset for source in byte if source.spot] for byte in lane.by_byte]
    return len(offsets) > 1 and all(len(byte) == 1 for byte in offsets) and offsets[0] > offsets[1]


def _by_mask(values: Values, stores: Sequence[StoredBytes]) -> Iterator[Crossing]:
    strays: dict[tuple[Term, Term], Lane] = {}
    for store in stores:
        (lane,) = _lanes(store, len(store.sources))
        own_mask = values.runs(store.operation)
        for source_mask in {values.runs(source.operation) for source in lane.sources} - {own_mask}:
            if other := strays.get((source_mask, own_mask)):
                crossing = Crossing(other, lane, by_mask=True)
                if _all_under(values, crossing.low_sources, own_mask) and _all_under(
                    values, crossing.high_sources, source_mask
                ):
                    yield crossing
            strays[own_mask, source_mask] = lane


def _all_under(values: Values, sources: frozenset[LoadedByte], mask: Term) -> bool:
    return {values.runs(source.operation) for source in sources} == {mask}
