"""That B's accesses are neither faults nor races, given that A's are not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ptxrw.proof.per_thread.contents import Offset
from ptxrw.proof.per_thread.context import ProofGoal, implies, is_aligned, is_inside
from ptxrw.proof.per_thread.regions import AbstractRegion
from ptxrw.proof.per_thread.state import World, beyond
from ptxrw.proof.per_thread.thread import ThreadAccess
from ptxrw.proof.problem import Side
from ptxrw.terms.term import FALSE, TRUE, Term, all_of, any_of


class Coverage:
    """An access of B is safe if A makes one that includes it, between the same two events."""

    def __init__(self, world: World, first: Sequence[ThreadAccess], second: Side) -> None:
        self._world = world
        self._second = second
        self._by_region: dict[AbstractRegion, list[ThreadAccess]] = {}
        self._by_root: dict[tuple[AbstractRegion, Term], list[ThreadAccess]] = {}
        for touch in first:
            self._by_region.setdefault(touch.region, []).append(touch)
            self._by_root.setdefault((touch.region, touch.offset.root), []).append(touch)

    def is_plain(self, touch: ThreadAccess) -> bool:
        near = self._serving(touch, self._by_root.get((touch.region, touch.offset.root), []))
        return any(self._plainly_includes(other, touch) for other in near)

    def duties(self, touch: ThreadAccess) -> Iterator[ProofGoal]:
        if self.is_plain(touch):
            return
        place, normalise = self._second.place(touch.operation.line), self._world.normalise
        yield ProofGoal(implies(touch.path, normalise(is_aligned(touch))), "this access of B is misaligned", place)
        is_shared = not touch.region.is_private and self._world.layout.is_written(touch.region)
        inside = FALSE if is_shared else normalise(is_inside(touch))
        if inside is not TRUE:
            others = self._serving(touch, self._by_region.get(touch.region, []))
            claim = inside | self._included(touch, others)
            yield ProofGoal(implies(touch.path, claim), self._complaint(touch), place)

    def _complaint(self, touch: ThreadAccess) -> str:
        if touch.region.is_private:
            return f"B goes beyond {touch.region}"
        verb = "writes" if touch.writes else "reads"
        if promises := self._promises(touch):
            return f"B {verb} a part of {touch.region} as if it were {' and '.join(sorted(promises))}, and A does not"
        return f"a thread of B {verb} a part of {touch.region} that the same thread of A does not"

    def _serving(self, touch: ThreadAccess, others: Sequence[ThreadAccess]) -> list[ThreadAccess]:
        if promises := self._promises(touch):
            others = [other for other in others if promises <= self._promises(other)]
        return [other for other in others if other.writes or not touch.writes]

    def _promises(self, touch: ThreadAccess) -> frozenset[str]:
        return self._world.layout.promises(touch.operation.spelling, touch.region)

    def _in_one_phase(self, other: ThreadAccess, touch: ThreadAccess) -> Term:
        if other.epoch is touch.epoch or touch.region.is_private or not self._world.layout.is_written(touch.region):
            return TRUE
        return other.epoch.equals(touch.epoch)

    def _plainly_includes(self, other: ThreadAccess, touch: ThreadAccess) -> bool:
        """If so, the alignment of one follows from that of the other, too."""
        distance = touch.offset.distance_from(other.offset)
        if distance is None or distance not in range(0, other.size - touch.size + 1, touch.size):
            return False
        return not beyond(other.path, touch.path) and self._in_one_phase(other, touch) is TRUE

    def _included(self, touch: ThreadAccess, others: Sequence[ThreadAccess]) -> Term:
        size = min(each.size for each in (touch, *others))
        pieces = (self._world.reader.moved(touch.offset, start) for start in range(0, touch.size, size))
        return all_of(any_of(self._includes(other, touch, piece, size) for other in others) for piece in pieces)

    def _includes(self, other: ThreadAccess, touch: ThreadAccess, piece: Offset, size: int) -> Term:
        if (distance := piece.distance_from(other.offset)) is not None:
            within = TRUE if 0 <= distance <= other.size - size else FALSE
        else:
            within = any_of(piece.term.equals(other.offset.term + start) for start in range(0, other.size, size))
        return within & self._in_one_phase(other, touch) & all_of(beyond(other.path, touch.path))
