"""What one side's thread holds on some of its paths, and how two such states become one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from ptxrw.ir.symbols import Register
from ptxrw.proof.per_thread.contents import FIRST_VERSION, Reader, RegionContents
from ptxrw.proof.per_thread.layout import MemoryModel
from ptxrw.proof.per_thread.regions import AbstractRegion, FreshSymbols
from ptxrw.terms.normal import Normaliser
from ptxrw.terms.term import TRUE, Term, all_of, select

Path: TypeAlias = tuple[Term, ...]
"""Conditions that all hold. The states of one side exclude each other."""

Registers: TypeAlias = dict[Register, Term]


def both(one: Path, other: Iterable[Term]) -> Path:
    return tuple(dict.fromkeys((*one, *other)))


def beyond(path: Path, known: Path) -> Path:
    return tuple(literal for literal in path if literal not in known)


@dataclass(slots=True, eq=False)
class ThreadState:
    path: Path = ()
    registers: Registers = field(default_factory=dict)
    callers: tuple[Registers, ...] = ()
    memory: dict[AbstractRegion, RegionContents] = field(default_factory=dict)
    epoch: Term = FIRST_VERSION  # the version of what other threads may have written before the last event

    def on(self, path: Path) -> ThreadState:
        """A copy for that path."""
        return replace(self, path=path, registers=dict(self.registers), memory=dict(self.memory))

    def ended(self) -> ThreadState:
        """What is left of it once the thread has gone."""
        memory = {region: contents for region, contents in self.memory.items() if not region.is_private}
        return ThreadState(self.path, memory=memory, epoch=self.epoch)


class World:
    """What both sides share."""

    def __init__(self, layout: MemoryModel, normalise: Normaliser) -> None:
        self.layout = layout
        self.normalise = normalise
        self.reader = Reader(layout, normalise)
        self.names = FreshSymbols()

    def contents(self, state: ThreadState, region: AbstractRegion) -> RegionContents:
        if (known := state.memory.get(region)) is not None:
            return known
        is_renewed = state.epoch is not FIRST_VERSION and not region.is_private and self.layout.is_written(region)
        return RegionContents(state.epoch if is_renewed else FIRST_VERSION)

    def merged(self, states: Sequence[ThreadState], side: str) -> ThreadState:
        """Undoes the latest branches first, so that their conditions drop out of the path."""
        rest = sorted(states, key=lambda state: [min(each.serial, (~each).serial) for each in state.path])
        while len(rest) > 1:
            index = max(range(1, len(rest)), key=lambda at: len({*rest[at - 1].path} & {*rest[at].path}))
            rest[index - 1 : index + 1] = [self._merged_pair(rest[index - 1], rest[index], side)]
        return rest[0]

    def _merged_pair(self, one: ThreadState, other: ThreadState, side: str) -> ThreadState:
        ours, theirs = beyond(one.path, other.path), beyond(other.path, one.path)
        is_one = next((literal for literal in ours if ~literal in theirs), all_of(ours))
        either = self.normalise(all_of(ours) | all_of(theirs))
        frames = zip((*one.callers, one.registers), (*other.callers, other.registers), strict=True)
        *callers, registers = (self._merged_registers(is_one, *frame, side) for frame in frames)
        memory = {
            region: self.contents(one, region).merged(is_one, self.contents(other, region))
            for region in one.memory | other.memory
        }
        path = both(beyond(one.path, ours), () if either is TRUE else [either])
        return ThreadState(path, registers, tuple(callers), memory, select(is_one, one.epoch, other.epoch))

    def _merged_registers(self, is_one: Term, one: Registers, other: Registers, side: str) -> Registers:
        if one is other:
            return one
        merged = {}
        for register, value in (other | one).items():
            unset = value if register in one and register in other else self.names.undefined(value.width, side)
            merged[register] = select(is_one, one.get(register, unset), other.get(register, unset))
        return merged
