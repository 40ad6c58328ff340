"""Builds the goals that B's accesses are neither faults nor races, given that A's are not."""

from collections.abc import Iterator, Sequence

from ptxrw.proof.per_thread.contents import Offset
from ptxrw.proof.per_thread.context import WORK_PER_ACCESS, ProofGoal, implies, is_aligned, is_inside
from ptxrw.proof.per_thread.failures import SourceLine
from ptxrw.proof.per_thread.regions import AbstractRegion
from ptxrw.proof.per_thread.state import ProofEnvironment, without
from ptxrw.proof.per_thread.thread import ThreadAccess
from ptxrw.proof.problem import Side
from ptxrw.terms.term import FALSE, TRUE, Term, all_of, any_of


class AccessCoverage:
    """Covers each access of B by accesses of A to the same bytes, between the same two events."""

    def __init__(self, env: ProofEnvironment, first: Sequence[ThreadAccess], second: Side) -> None:
        self._env = env
        self._second = second
        self._by_region: dict[AbstractRegion, list[ThreadAccess]] = {}
        self._by_root: dict[tuple[AbstractRegion, Term], list[ThreadAccess]] = {}
        for access in first:
            self._by_region.setdefault(access.region, []).append(access)
            self._by_root.setdefault((access.region, access.offset.root), []).append(access)

    def is_trivially_covered(self, access: ThreadAccess) -> bool:
        near = self._able_to_cover(access, self._by_root.get((access.region, access.offset.root), []))
        return any(self._trivially_includes(other, access) for other in near)

    def goals(self, access: ThreadAccess) -> Iterator[ProofGoal]:
        if self.is_trivially_covered(access):
            return
        where, normalise = SourceLine(self._second, access.operation.line), self._env.normalise
        yield ProofGoal(implies(access.path, normalise(is_aligned(access))), "this access of B is misaligned", where)
        is_shared = not access.region.is_private and self._env.memory_model.is_written(access.region)
        inside = FALSE if is_shared else normalise(is_inside(access))
        if inside is not TRUE:
            others = self._able_to_cover(access, self._by_region.get(access.region, []))
            claim = inside | self._included(access, others)
            yield ProofGoal(implies(access.path, claim), self._failure_message(access), where)

    def _failure_message(self, access: ThreadAccess) -> str:
        if access.region.is_private:
            return f"B goes beyond {access.region}"
        verb = "writes" if access.writes else "reads"
        if preconditions := self._preconditions(access):
            assumed = " and ".join(sorted(preconditions))
            return f"B {verb} a part of {access.region} as if it were {assumed}, and A does not"
        return f"a thread of B {verb} a part of {access.region} that the same thread of A does not"

    def _able_to_cover(self, access: ThreadAccess, others: Sequence[ThreadAccess]) -> list[ThreadAccess]:
        """Returns the accesses that can cover this one: they write if it does, and have all its preconditions."""
        self._env.budget.charge(len(others))
        if preconditions := self._preconditions(access):
            others = [other for other in others if preconditions <= self._preconditions(other)]
        return [other for other in others if other.writes or not access.writes]

    def _preconditions(self, access: ThreadAccess) -> frozenset[str]:
        return self._env.memory_model.preconditions(access.step_access, access.region)

    def _in_same_epoch(self, other: ThreadAccess, access: ThreadAccess) -> Term:
        if (
            other.epoch is access.epoch
            or access.region.is_private
            or not self._env.memory_model.is_written(access.region)
        ):
            return TRUE
        return other.epoch.equals(access.epoch)

    def _trivially_includes(self, other: ThreadAccess, access: ThreadAccess) -> bool:
        """Says whether one access includes the other without a solver. Its alignment then implies the other's."""
        distance = access.offset.distance_from(other.offset)
        if distance is None or distance not in range(0, other.size - access.size + 1, access.size):
            return False
        return not without(other.path, access.path) and self._in_same_epoch(other, access) is TRUE

    def _included(self, access: ThreadAccess, others: Sequence[ThreadAccess]) -> Term:
        self._env.budget.charge(WORK_PER_ACCESS * len(others))
        size = min(each.size for each in (access, *others))
        pieces = (self._env.reader.moved(access.offset, start) for start in range(0, access.size, size))
        return all_of(any_of(self._includes(other, access, piece, size) for other in others) for piece in pieces)

    def _includes(self, other: ThreadAccess, access: ThreadAccess, piece: Offset, size: int) -> Term:
        if (distance := piece.distance_from(other.offset)) is not None:
            within = TRUE if 0 <= distance <= other.size - size else FALSE
        else:
            within = any_of(piece.term.equals(other.offset.term + start) for start in range(0, other.size, size))
        return within & self._in_same_epoch(other, access) & all_of(without(other.path, access.path))
