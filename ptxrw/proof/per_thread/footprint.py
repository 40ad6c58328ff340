"""What an iteration of a loop changes."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from ptxrw.ir.symbols import Register
from ptxrw.proof.per_thread.contents import Offset, RegionContents, Write
from ptxrw.proof.per_thread.origins import joined
from ptxrw.proof.per_thread.regions import AbstractRegion, Origin, Unplaced, made_since
from ptxrw.proof.per_thread.state import ThreadState
from ptxrw.proof.per_thread.thread import Thread
from ptxrw.terms.term import Term


class MemoryCell(NamedTuple):
    """Memory that every iteration writes at the same address, as with a spilled register. It counts as a register."""

    region: AbstractRegion
    offset: Offset
    size: int


class Epoch(Enum):
    EPOCH = auto()


Location: TypeAlias = Register | MemoryCell | Epoch


def value_at(thread: Thread, state: ThreadState, location: Location) -> Term:
    match location:
        case Register():
            return thread.content(state, location)
        case MemoryCell(region, offset, size):
            return thread.world.reader.read(region, thread.world.contents(state, region), offset, size, state.path)
    return state.epoch


def with_values(
    thread: Thread, entry: ThreadState, values: Mapping[Location, Term], versions: Mapping[AbstractRegion, Term]
) -> ThreadState:
    """The state on entry to a loop, but for those values, and for regions that hold those versions."""
    state = entry.on(entry.path)
    state.epoch = values.get(Epoch.EPOCH, entry.epoch)
    state.memory.update({region: RegionContents(version) for region, version in versions.items()})
    for location, value in values.items():
        if isinstance(location, Register):
            state.registers[location] = value
        elif isinstance(location, MemoryCell) and location.region not in versions:
            contents = thread.world.contents(state, location.region)
            state.memory[location.region] = contents.after(Write(location.offset, value))
    return state


class Footprint:
    def __init__(self, thread: Thread, entry: ThreadState) -> None:
        self.origins: dict[Location, Origin] = {}  # of all that each location ever holds
        self.swept: dict[AbstractRegion, None] = {}  # written at addresses that move, or by other threads
        self._thread = thread
        self._entry = entry

    def add(self, location: Location, value: Term | None = None) -> None:
        if location not in self.origins:
            self.origins[location] = self._origin_of(value_at(self._thread, self._entry, location))
        if value is not None:
            self.origins[location] = joined(self.origins[location], self._origin_of(value))

    def _origin_of(self, value: Term) -> Origin:
        origin = self._thread.world.layout.origin_of(value)
        return Unplaced.NUMBER if origin is Unplaced.ANYWHERE and value.width < 64 else origin

    def widen(self, start: ThreadState, back: ThreadState, mark: int) -> bool:
        """Takes in what differs between the start of an iteration and its end. Says whether that was anything new."""
        before = dict(self.origins), dict(self.swept)
        for location in self.changes(start, back, mark):
            if isinstance(location, AbstractRegion):
                self.swept[location] = None
            else:
                self.add(location)
        for location in list(self.origins):
            if isinstance(location, MemoryCell) and location.region in self.swept:
                del self.origins[location]
            else:
                self.add(location, value_at(self._thread, back, location))
        return before != (self.origins, self.swept)

    def changes(self, start: ThreadState, back: ThreadState, mark: int) -> list[Location | AbstractRegion]:
        """`mark` is the count of names from before the loop."""
        found: list[Location | AbstractRegion] = [Epoch.EPOCH] if back.epoch is not start.epoch else []
        found += [register for register, value in start.registers.items() if back.registers.get(register) is not value]
        for region in start.memory | back.memory:
            old, new = (self._thread.world.contents(state, region) for state in (start, back))
            added = new.writes[len(old.writes) :]
            is_extended = old.version is new.version and old.shared_length(new) == len(old.writes)
            if is_extended and not made_since(mark, *(write.offset.term for write in added)):
                found += [MemoryCell(region, write.offset, write.size) for write in added]
            else:
                found.append(region)
        return found
