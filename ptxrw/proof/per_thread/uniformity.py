"""Checks that threads which must converge at an instruction in A do so in B. No single thread can show that."""

from collections.abc import Hashable, Iterator
from functools import cache
from typing import NamedTuple

from ptxrw.ir.program import Operation
from ptxrw.ir.specials import Varies, entry_of
from ptxrw.ir.steps import Precondition
from ptxrw.ir.symbols import Special
from ptxrw.proof.per_thread.code import ProgramPoint
from ptxrw.proof.per_thread.contents import VERSION_WIDTH
from ptxrw.proof.per_thread.failures import FailureCause, ProofFailure, SourceLine
from ptxrw.proof.per_thread.regions import AbstractRegion, Fresh
from ptxrw.proof.per_thread.state import Path, without
from ptxrw.proof.per_thread.thread import ThreadLog
from ptxrw.proof.per_thread.worklist import CutPoint
from ptxrw.proof.problem import Side
from ptxrw.terms.free import UninterpretedFunction
from ptxrw.terms.normal import Normaliser
from ptxrw.terms.term import Term
from ptxrw.terms.walk import subterms


class _UniformValue(NamedTuple):
    """A precondition that the lanes of a warp agree on a value: the guard of a `.uni`, or the address of an `ldu`."""

    operation: Operation
    value: Term
    path: Path


class ConvergenceCheck:
    def __init__(self, normalise: Normaliser) -> None:
        self.counts: set[Term] = set()  # the round counters of loops that all threads of a block run together
        self._normalise = normalise
        self._copies: dict[ProgramPoint, dict[ProgramPoint, frozenset[Term]]] = {}
        self._kinds: dict[Hashable, Hashable] = {}  # from A to B, of convergent events under divergent branches

    def varies(self, condition: Term) -> bool:
        """Says whether the condition may differ between the threads of a block."""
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

    def check_copies(self, ours: CutPoint, theirs: CutPoint) -> None:
        """Allows B several copies of one barrier or shuffle of A only if all threads choose the same copy."""
        copies = self._copies.setdefault(ours.point, {})
        divergent = frozenset(filter(self.varies, theirs.state.path))
        if any(point != theirs.point and other != divergent for point, other in copies.items()):
            reason = "threads that meet at one instruction in A may come to different copies of it in B"
            raise ProofFailure(FailureCause.UNPAIRED, reason, theirs.where)
        copies[theirs.point] = divergent
        before, after = (cut.event.operation.kind for cut in (ours, theirs))
        if divergent and self._kinds.setdefault(before, after) != after:
            reason = f"lanes that meet across a branch at {before} in A may wait at different instructions in B"
            raise ProofFailure(FailureCause.UNPAIRED, reason, theirs.where)

    def check_uniform_values(self, logs: tuple[ThreadLog, ThreadLog], second: Side) -> None:
        """Allows B to require a uniform value only if it is one, or if A requires the same on that path."""
        in_first: dict[Term, list[Path]] = {}
        for each in self._uniform_values(logs[0]):
            in_first.setdefault(each.value, []).append(each.path)
        for operation, value, path in self._uniform_values(logs[1]):
            is_new = all(without(other, path) for other in in_first.get(value, ()))
            if is_new and self.varies(value):
                reason = f"{operation.kind} requires that the lanes of a warp agree, and nothing in A does"
                raise ProofFailure(FailureCause.UNSUPPORTED, reason, SourceLine(second, operation.line))

    def _uniform_values(self, log: ThreadLog) -> Iterator[_UniformValue]:
        required = cache(lambda operation: {each.kind for each in operation.requirements()})
        for branch in log.branches:
            if Precondition.UNIFORM_GUARD in required(branch.operation):
                tests = map(self._normalise, (branch.condition, ~branch.condition))
                yield from (_UniformValue(branch.operation, test, branch.path) for test in tests)
        for access in log.accesses:
            if Precondition.UNIFORM in required(access.operation):
                yield _UniformValue(access.operation, access.offset.term, access.path)
