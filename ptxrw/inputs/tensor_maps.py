"""Guesses the tensor maps of a kernel that comes without a launch, from how its runs fail.

A copy that finds no map shows where one must lie, and its rank. The map gets the smallest box. A wait that then
never ends shows how many bytes are missing, and the distances between tiles say how the maps share them. Nothing shows
the size of a store's box, so that stays the smallest.

The type, the shape and the swizzle stay unknown. They decide which value lands where in a tile, but not which bytes
the tile covers, and that is all that the checks of a protocol need.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ptxrw.ir.program import Operation
from ptxrw.ir.spaces import BLOCK_SHARED_STRIDE
from ptxrw.ir.steps import MbarrierInit, Step, TensorCopy
from ptxrw.ir.tensors import TensorMode
from ptxrw.launch.tensor_maps import MAP_ALIGNMENT, TENSOR_TYPES, UNIT, TensorLayout, violations
from ptxrw.machine.domain import Purpose
from ptxrw.machine.faults import Fault
from ptxrw.machine.lanes import Indices
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.tensors.requests import fetches_map
from ptxrw.undecided import Cause, Undecided

_ELEMENT_BITS = 27  # a guessed tensor has two to the power of this many elements, which fills a guessed buffer
_LONGEST_SIDE = 256
_MOST_MAPS = 16


class MapPlace(NamedTuple):
    owner: str  # the name of a parameter, or that of a buffer in the launch
    offset: int


class MapProbe(Observer):
    """Notes, in one run, where each copy finds its map, where it puts its tile, and which phase counts it."""

    access_price = 0.0

    def __init__(self) -> None:
        self.unfinished: tuple[MapPlace, TensorCopy] | None = None  # the copy at which the run has stopped
        self.stores: dict[MapPlace, Operation] = {}
        self.tiles: dict[MapPlace, set[int]] = defaultdict(set)  # their offsets in shared memory
        self.bounds: set[int] = set()  # likewise, of mbarriers and of the ends of variables
        self.loads: dict[tuple[Mbarrier, int], Counter[MapPlace]] = defaultdict(Counter)  # by phase
        self._places: dict[int, MapPlace] = {}  # by lane, of the copy that is under way
        self._written: set[str] = set()

    def issued(self, view: InstructionView) -> None:
        self._places = {}

    def completed(self, view: InstructionView) -> None:
        self.unfinished = None

    def accessed(self, view: InstructionView, event: MemoryAccess) -> None:
        if event.written:
            self._written.add(event.region.name)
            if event.region.space == "shared":
                self.bounds.add(event.region.base + event.region.size)
        elif fetches_map(view, event) and event.region.name not in self._written:
            lanes, offsets = event.lanes.tolist(), event.offsets.tolist()
            self._places |= {lane: MapPlace(event.region.name, at) for lane, at in zip(lanes, offsets, strict=True)}

    def stepping(self, view: InstructionView, step: Step) -> None:
        if isinstance(step, MbarrierInit):
            self.bounds.update((view.integers(step.access.address, Purpose.ADDRESS) % BLOCK_SHARED_STRIDE).tolist())
        elif isinstance(step, TensorCopy):
            starts = view.integers(step.tile.address, Purpose.ADDRESS) % BLOCK_SHARED_STRIDE
            for lane, start in zip(view.lanes.tolist(), starts.tolist(), strict=True):
                if place := self._places.get(lane):
                    self.unfinished = place, step
                    if step.is_load:
                        self.tiles[place].add(start)
                    else:
                        self.stores.setdefault(place, view.operation)

    def signalled(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        if places := [self._places[lane] for lane in lanes.tolist() if lane in self._places]:
            self.loads[mbarrier, mbarrier.phase].update(places)

    def room(self, place: MapPlace) -> int:
        """Returns the most bytes that a tile of this map can have without reaching another tile or a bound."""
        starts = self.bounds.union(*self.tiles.values())
        gaps = (other - own for own in self.tiles[place] for other in starts if other > own)
        return min(gaps, default=BLOCK_SHARED_STRIDE)


@dataclass
class GuessedMaps:
    """What the runs so far have shown."""

    layouts: dict[MapPlace, TensorLayout] = field(default_factory=dict)
    are_exact: bool = True  # the tiles of the loads can have no other sizes
    _modes: dict[MapPlace, TensorMode] = field(default_factory=dict)
    _sized: set[MapPlace] = field(default_factory=set)
    _stores: dict[MapPlace, Operation] = field(default_factory=dict)

    def within(self, owner: str) -> dict[int, TensorLayout]:
        return {place.offset: layout for place, layout in self.layouts.items() if place.owner == owner}

    @property
    def gaps(self) -> list[Undecided]:
        reason = f"give a launch: without its tensor map, only the first {UNIT} bytes of this store's tile are checked"
        unsized = [store for place, store in self._stores.items() if place not in self._sized]
        return [Undecided(reason, Cause.NEEDS_INPUT, store.line) for store in unsized[:1]]

    def learn(self, probe: MapProbe, fault: Fault | None) -> bool:
        """Returns whether the run has changed the guess, so that it is worth running again."""
        self._stores |= probe.stores
        if probe.unfinished:
            return self._add(*probe.unfinished)
        starved = [each for stall in fault.stalls for each in stall.polled if each.pending_bytes > 0] if fault else []
        return any(self._enlarge(probe, mbarrier) for mbarrier in starved)

    def _add(self, place: MapPlace, copy: TensorCopy) -> bool:
        is_guessable = copy.mode in (TensorMode.TILED, TensorMode.FOUR_ROWS) and place.offset % MAP_ALIGNMENT == 0
        if place in self.layouts or not is_guessable or len(self.layouts) == _MOST_MAPS:
            return False
        # With the widest type, every coordinate that is aligned for the true type is aligned too.
        element, side = (
            TENSOR_TYPES["u32" if copy.reduction in ("inc", "dec") else "u64"],
            1 << _ELEMENT_BITS // copy.rank,
        )
        strides = tuple(element.width // 8 * side**axis for axis in range(1, copy.rank))
        box = (8 * UNIT // element.width, *[1] * (copy.rank - 1))
        self.layouts[place] = TensorLayout(element, (side,) * copy.rank, strides, box, (1,) * copy.rank)
        self._modes[place] = copy.mode
        return True

    def _enlarge(self, probe: MapProbe, mbarrier: Mbarrier) -> bool:
        loads = probe.loads[mbarrier, mbarrier.phase]
        counts = {place: count for place, count in loads.items() if place in self.layouts.keys() - self._sized}
        total = mbarrier.pending_bytes + sum(count * self._smallest(place) for place, count in counts.items())
        rooms = {place: probe.room(place) for place in counts}
        for sizes in _shares(total, counts, rooms):
            layouts = {place: self._with_tile(place, size) for place, size in sizes.items()}
            if all(layouts.values()):
                self.layouts |= {place: layout for place, layout in layouts.items() if layout}
                self._sized |= sizes.keys()
                self.are_exact &= len(sizes) == 1 or sizes == rooms
                return True
        return False

    def _smallest(self, place: MapPlace) -> int:
        return 4 * UNIT if self._modes[place] is TensorMode.FOUR_ROWS else UNIT

    def _with_tile(self, place: MapPlace, size: int) -> TensorLayout | None:
        """Returns the map with a box of that many bytes, if there is one."""
        layout, (units, rest) = self.layouts[place], divmod(size, self._smallest(place))
        has_rows = layout.rank > 1 and self._modes[place] is TensorMode.TILED
        for rows in range(1, _LONGEST_SIDE + 1 if has_rows else 2):
            box = (units // rows * layout.box[0], rows, *layout.box[2:])[: layout.rank]
            if not (rest or units % rows or any(violations(enlarged := replace(layout, box=box)))):
                return enlarged
        return None


def _shares(total: int, counts: Mapping[MapPlace, int], rooms: Mapping[MapPlace, int]) -> Iterator[dict[MapPlace, int]]:
    """Yields sizes of tiles that add up to the total: all but the roomiest fill their room, or else all are equal."""
    if not counts:
        return
    *others, roomiest = sorted(counts, key=rooms.__getitem__)
    size, rest = divmod(total - sum(counts[place] * rooms[place] for place in others), counts[roomiest])
    if not rest and size > 0:
        yield {**{place: rooms[place] for place in others}, roomiest: size}
    if total % sum(counts.values()) == 0:
        yield dict.fromkeys(counts, total // sum(counts.values()))
