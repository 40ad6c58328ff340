"""The symbolic state of one side's thread, and the merging of states where paths join."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from ptxrw.budget import Budget
from ptxrw.ir.symbols import Register
from ptxrw.proof.per_thread.contents import FIRST_VERSION, MemoryReader, RegionContents
from ptxrw.proof.per_thread.memory_model import MemoryModel
from ptxrw.proof.per_thread.regions import AbstractRegion, FreshSymbols
from ptxrw.terms.normal import Normaliser
from ptxrw.terms.term import TRUE, Term, all_of, select

Path: TypeAlias = tuple[Term, ...]
"""A path condition is a conjunction of literals."""

Registers: TypeAlias = dict[Register, Term]

_WORK_PER_MERGED_REGISTER = 2


def conjoin(one: Path, other: Iterable[Term]) -> Path:
    return tuple(dict.fromkeys((*one, *other)))


def without(path: Path, known: Path) -> Path:
    """Returns the literals of the path that are not already known."""
    return tuple(literal for literal in path if literal not in known)


@dataclass(slots=True, eq=False)
class ThreadState:
    path: Path = ()
    registers: Registers = field(default_factory=dict)
    callers: tuple[Registers, ...] = ()
    memory: dict[AbstractRegion, RegionContents] = field(default_factory=dict)
    epoch: Term = FIRST_VERSION  # the version of shared and global memory after the last event that orders memory

    def on(self, path: Path) -> ThreadState:
        """Returns a copy with that path condition."""
        return replace(self, path=path, registers=dict(self.registers), memory=dict(self.memory))

    def ended(self) -> ThreadState:
        """Returns what is left once the thread has ended: the memory that other threads can see."""
        memory = {region: contents for region, contents in self.memory.items() if not region.is_private}
        return ThreadState(self.path, memory=memory, epoch=self.epoch)


class ProofEnvironment:
    """Holds what both sides share in one attempt at the proof."""

    def __init__(self, memory_model: MemoryModel, normalise: Normaliser, budget: Budget) -> None:
        self.budget = budget
        self.memory_model = memory_model
        self.normalise = normalise
        self.reader = MemoryReader(memory_model, normalise, budget)
        self.fresh = FreshSymbols()

    def contents(self, state: ThreadState, region: AbstractRegion) -> RegionContents:
        if (known := state.memory.get(region)) is not None:
            return known
        is_renewed = state.epoch is not FIRST_VERSION and not region.is_private and self.memory_model.is_written(region)
        return RegionContents(state.epoch if is_renewed else FIRST_VERSION)

    def merged(self, states: Sequence[ThreadState], side: str) -> ThreadState:
        """Merges the states, those of the latest branches first, so that their conditions drop out of the path."""
        rest = sorted(states, key=lambda state: [min(each.serial, (~each).serial) for each in state.path])
        while len(rest) > 1:
            index = max(range(1, len(rest)), key=lambda at: len({*rest[at - 1].path} & {*rest[at].path}))
            rest[index - 1 : index + 1] = [self._merged_pair(rest[index - 1], rest[index], side)]
        return rest[0]

    def _merged_pair(self, one: ThreadState, other: ThreadState, side: str) -> ThreadState:
        ours, theirs = without(one.path, other.path), without(other.path, one.path)
        is_one = next((literal for literal in ours if ~literal in theirs), all_of(ours))
        either = self.normalise(all_of(ours) | all_of(theirs))
        frames = zip((*one.callers, one.registers), (*other.callers, other.registers), strict=True)
        *callers, registers = (self._merged_registers(is_one, *frame, side) for frame in frames)
        memory = {
            region: self.contents(one, region).merged(is_one, self.contents(other, region))
            for region in one.memory | other.memory
        }
        path = conjoin(without(one.path, ours), () if either is TRUE else [either])
        return ThreadState(path, registers, tuple(callers), memory, select(is_one, one.epoch, other.epoch))

    def _merged_registers(self, is_one: Term, one: Registers, other: Registers, side: str) -> Registers:
        if one is other:
            return one
        self.budget.charge(_WORK_PER_MERGED_REGISTER * len(one))
        merged = {}
        for register, value in (other | one).items():
            unset = value if register in one and register in other else self.fresh.undefined(value.width, side)
            merged[register] = select(is_one, one.get(register, unset), other.get(register, unset))
        return merged
