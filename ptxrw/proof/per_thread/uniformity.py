"""That B keeps together the threads which must run one instruction together. No single thread can tell."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ptxrw.ir.program import Operation
from ptxrw.ir.specials import Varies, entry_of
from ptxrw.ir.symbols import Special
from ptxrw.isa.forms import Spelling
from ptxrw.proof.per_thread.code import Place
from ptxrw.proof.per_thread.contents import VERSION_WIDTH
from ptxrw.proof.per_thread.failures import FailureCause, ProofFailure
from ptxrw.proof.per_thread.frontier import CutPoint
from ptxrw.proof.per_thread.regions import AbstractRegion, Fresh
from ptxrw.proof.per_thread.state import Path, beyond
from ptxrw.proof.per_thread.thread import Log
from ptxrw.proof.problem import Side
from ptxrw.terms.free import UninterpretedFunction
from ptxrw.terms.normal import Normaliser
from ptxrw.terms.term import Term
from ptxrw.terms.walk import subterms


class _Promise(NamedTuple):
    """`.uni` and `ldu` are undefined where the lanes of a warp disagree on a condition or an address."""

    operation: Operation
    value: Term
    path: Path


class Uniformity:
    def __init__(self, normalise: Normaliser) -> None:
        self.counts: set[Term] = set()  # of the rounds of loops that all threads of a block go through together
        self._normalise = normalise
        self._ways: dict[Place, dict[Place, frozenset[Term]]] = {}
        self._spellings: dict[Spelling, Spelling] = {}  # from A to B, of meetings to which not all threads come

    def varies(self, condition: Term) -> bool:
        """Whether it may differ between the threads of a block."""
        return any(map(self._is_per_thread, subterms([self._normalise(condition)])))

    def _is_per_thread(self, term: Term) -> bool:
        match key := term.attribute:
            case Special():
                return entry_of(key).varies >= Varies.BY_THREAD
            case Fresh():
                return term.width != VERSION_WIDTH and term not in self.counts
            case UninterpretedFunction(AbstractRegion() as region):
                return region.is_private
        return False

    def check_meeting(self, ours: CutPoint, theirs: CutPoint) -> None:
        """B may have several copies of one barrier or shuffle of A, if all threads choose the same copy."""
        ways = self._ways.setdefault(ours.place, {})
        way = frozenset(filter(self.varies, theirs.state.path))
        if any(place != theirs.place and other != way for place, other in ways.items()):
            reason = "threads that meet at one instruction in A may come to different copies of it in B"
            raise ProofFailure(FailureCause.OUT_OF_STEP, reason, theirs.where)
        ways[theirs.place] = way
        before, after = (stop.event.operation.spelling for stop in (ours, theirs))
        if way and self._spellings.setdefault(before, after) != after:
            reason = f"lanes that meet across a branch at {before} in A may wait at different instructions in B"
            raise ProofFailure(FailureCause.OUT_OF_STEP, reason, theirs.where)

    def check_promises(self, logs: tuple[Log, Log], second: Side) -> None:
        """B may promise that lanes agree where they must, or where A promises the same on the same way."""
        made: dict[Term, list[Path]] = {}
        for promise in self._promises(logs[0]):
            made.setdefault(promise.value, []).append(promise.path)
        for operation, value, path in self._promises(logs[1]):
            is_new = all(beyond(way, path) for way in made.get(value, ()))
            if is_new and self.varies(value):
                reason = f"{operation.spelling} promises that the lanes of a warp agree, and A makes no such promise"
                raise ProofFailure(FailureCause.UNSUPPORTED, reason, second.place(operation.line))

    def _promises(self, log: Log) -> Iterator[_Promise]:
        for branch in log.branches:
            if "uni" in branch.operation.spelling:
                tests = map(self._normalise, (branch.condition, ~branch.condition))
                yield from (_Promise(branch.operation, test, branch.path) for test in tests)
        for touch in log.touches:
            if touch.operation.opcode == "ldu":
                yield _Promise(touch.operation, touch.offset.term, touch.path)
