"""The contents of a region: an uninterpreted version, and the thread's own writes on top of it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from ptxrw.budget import Budget
from ptxrw.proof.model import Model
from ptxrw.proof.per_thread.memory_model import MemoryModel
from ptxrw.proof.per_thread.regions import AbstractRegion, made_since
from ptxrw.terms.free import free_application
from ptxrw.terms.normal import Normaliser
from ptxrw.terms.operators import to_signed
from ptxrw.terms.term import FALSE, TRUE, Term, concat, constant, select

VERSION_WIDTH = 24  # that of no register, so that a version is never taken for one
FIRST_VERSION = constant(0, VERSION_WIDTH)
_WORK_PER_READ = 20


class Offset(NamedTuple):
    """An offset in a region. `term` is `root + step`, so offsets with one root are compared without a solver."""

    term: Term
    root: Term
    step: int

    def distance_from(self, other: Offset) -> int | None:
        return to_signed((self.step - other.step) % (1 << 64), 64) if self.root is other.root else None


@dataclass(frozen=True, slots=True, eq=False)
class Write:
    offset: Offset
    value: Term
    when: Term = TRUE

    @property
    def size(self) -> int:
        return self.value.width // 8


class RegionContents(NamedTuple):
    version: Term
    writes: tuple[Write, ...] = ()

    def after(self, *writes: Write) -> RegionContents:
        return RegionContents(self.version, self.writes + writes)

    def shared_length(self, other: RegionContents) -> int:
        """Returns the length of the common prefix of the two lists of writes."""
        pairs = enumerate(zip(self.writes, other.writes, strict=False))
        return next((index for index, (a, b) in pairs if a is not b), min(len(self.writes), len(other.writes)))

    def merged(self, condition: Term, other: RegionContents) -> RegionContents:
        """Returns these contents where the condition holds, and the others elsewhere."""
        if self is other:
            return self
        shared = self.shared_length(other)
        ways = (condition, self), (~condition, other)
        rest = (Write(each.offset, each.value, way & each.when) for way, side in ways for each in side.writes[shared:])
        return RegionContents(select(condition, self.version, other.version), (*self.writes[:shared], *rest))


class _Scope(NamedTuple):
    mark: int  # the count of fresh symbols before the loop
    normalise: Normaliser
    offsets: dict[Term, Offset]


class MemoryReader:
    """Reads over writes. It is exact for naturally aligned accesses; `coverage` rules out the others."""

    def __init__(self, memory_model: MemoryModel, normalise: Normaliser, budget: Budget) -> None:
        self._memory_model = memory_model
        self._budget = budget
        self._normalise = normalise
        self._all_zero = Model({})
        self._scopes = [_Scope(0, normalise, {})]

    @contextmanager
    def within_loop(self, mark: int, normalise: Normaliser) -> Iterator[None]:
        """Normalises offsets that move with a loop under its invariants, so that both sides get the same terms."""
        self._scopes.append(_Scope(mark, normalise, {}))
        try:
            yield
        finally:
            self._scopes.pop()

    def offset(self, term: Term) -> Offset:
        _, normalise, known = next(
            (each for each in self._scopes[:0:-1] if made_since(each.mark, term)), self._scopes[0]
        )
        if term not in known:
            form = normalise(term)
            step = self._all_zero.value(form) if form.value is None else form.value
            known[term] = Offset(form, normalise(form - step), step)
        return known[term]

    def moved(self, offset: Offset, distance: int) -> Offset:
        if distance == 0:
            return offset
        return Offset(self._normalise(offset.term + distance), offset.root, offset.step + distance)

    def read(
        self, region: AbstractRegion, contents: RegionContents, offset: Offset, size: int, path: Collection[Term] = ()
    ) -> Term:
        self._budget.charge(_WORK_PER_READ + len(contents.writes))
        layers: list[tuple[Term, Term]] = []
        for write in reversed(contents.writes):
            distance = offset.distance_from(write.offset)
            if (distance is not None and not -size < distance < write.size) or ~write.when in path:
                continue
            if write.size < size or (distance is not None and not 0 <= distance <= write.size - size):
                halves = offset, self.moved(offset, size // 2)
                return concat(self.read(region, contents, half, size // 2, path) for half in halves)
            layers += self._layers(write, offset, size, TRUE if write.when in path else write.when)
            if layers and layers[-1][0] is TRUE:
                break
        value = (
            layers.pop()[1] if layers and layers[-1][0] is TRUE else self._read_version(region, contents, offset, size)
        )
        for condition, written in reversed(layers):
            value = select(condition, written, value)
        return value

    def _layers(self, write: Write, offset: Offset, size: int, when: Term) -> Iterator[tuple[Term, Term]]:
        """Yields the parts of a write that a read may find, each with the condition under which it does."""
        if (distance := offset.distance_from(write.offset)) is not None:
            yield when, write.value.bits(8 * distance, 8 * size)
            return
        for start in range(0, write.size - size + 1, size):
            if (meets := self._normalise(offset.term.equals(write.offset.term + start))) is not FALSE:
                yield when & meets, write.value.bits(8 * start, 8 * size)

    def _read_version(self, region: AbstractRegion, contents: RegionContents, offset: Offset, size: int) -> Term:
        cell = 1 if region.is_private else self._memory_model.cell_size(region, size)
        offsets = (self.moved(offset, start).term for start in range(0, size, cell))
        return concat(free_application(region, 8 * cell, contents.version, at) for at in offsets)
