"""That B keeps together the threads which must run one instruction together. No single thread can tell."""

from __future__ import annotations

from ptxrw.isa.operands import Special
from ptxrw.isa.specials import Varies, entry_of
from ptxrw.proof.equivalence.problem import Side
from ptxrw.proof.equivalence.threads.code import Place
from ptxrw.proof.equivalence.threads.contents import VERSION_WIDTH
from ptxrw.proof.equivalence.threads.failures import Cause, Failure
from ptxrw.proof.equivalence.threads.frontier import Stop
from ptxrw.proof.equivalence.threads.regions import Fresh, Region
from ptxrw.proof.equivalence.threads.thread import Log
from ptxrw.terms.free import FreeFunction
from ptxrw.terms.normal import Normaliser
from ptxrw.terms.term import Term
from ptxrw.terms.walk import subterms


class Uniformity:
    def __init__(self, normalise: Normaliser) -> None:
        self.counts: set[Term] = set()  # of the rounds of loops that all threads of a block go through together
        self._normalise = normalise
        self._ways: dict[Place, dict[Place, frozenset[Term]]] = {}

    def varies(self, condition: Term) -> bool:
        """Whether it may differ between the threads of a block."""
        return any(map(self._is_per_thread, subterms([self._normalise(condition)])))

    def _is_per_thread(self, term: Term) -> bool:
        match key := term.attribute:
            case Special():
                return entry_of(key).varies >= Varies.BY_THREAD
            case Fresh():
                return term.width != VERSION_WIDTH and term not in self.counts
            case FreeFunction(Region() as region):
                return region.is_private
        return False

    def check_meeting(self, ours: Stop, theirs: Stop) -> None:
        """B may have several copies of one barrier or shuffle of A, if all threads choose the same copy."""
        ways = self._ways.setdefault(ours.place, {})
        way = frozenset(filter(self.varies, theirs.state.path))
        if any(place != theirs.place and other != way for place, other in ways.items()):
            reason = "threads that meet at one instruction in A may come to different copies of it in B"
            raise Failure(Cause.OUT_OF_STEP, reason, theirs.where)
        ways[theirs.place] = way

    def check_promises(self, logs: tuple[Log, Log], second: Side) -> None:
        self._check_branches(logs, second)
        self._check_loads(logs, second)

    def _check_loads(self, logs: tuple[Log, Log], second: Side) -> None:
        """`ldu` is undefined where the lanes' addresses differ."""
        ours, theirs = ([each for each in log.touches if each.operation.opcode == "ldu"] for log in logs)
        promised = {(touch.region, touch.offset.term) for touch in ours}
        for touch in theirs:
            if (touch.region, touch.offset.term) not in promised and self.varies(touch.offset.term):
                reason = "ldu promises that all lanes read one address, and A makes no such promise"
                raise Failure(Cause.UNSUPPORTED, reason, second.place(touch.operation.line))

    def _check_branches(self, logs: tuple[Log, Log], second: Side) -> None:
        """A branch marked `.uni` is undefined where the lanes disagree."""
        promised = {self._normalise(test) for operation, test in logs[0].branches if "uni" in operation.spelling}
        for operation, test in logs[1].branches:
            is_new = "uni" in operation.spelling and promised.isdisjoint(map(self._normalise, (test, ~test)))
            if is_new and self.varies(test):
                reason = f"{operation.spelling} promises that all lanes go the same way, and A makes no such promise"
                raise Failure(Cause.UNSUPPORTED, reason, second.place(operation.line))
