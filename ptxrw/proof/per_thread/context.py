"""Holds what is known so far, and decides what must be shown."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ptxrw.budget import Budget
from ptxrw.proof.ladder import Prover
from ptxrw.proof.outcomes import Outcome, Proved, Refuted, Rung
from ptxrw.proof.per_thread.failures import FailureCause, ProofFailure, Witness
from ptxrw.proof.per_thread.state import Path, World
from ptxrw.proof.per_thread.thread import Log, ThreadAccess
from ptxrw.records import record
from ptxrw.terms.normal import Normaliser
from ptxrw.terms.term import FALSE, TRUE, Term, all_of
from ptxrw.undecided import Undecided

_PATIENCE_FOR_GUESSES = 2


@record
class ProofGoal:
    claim: Term
    failure: str  # what may be the case if the claim is false
    place: str


class Mark(NamedTuple):
    names: int
    facts: int
    first_iterations: int
    lengths: tuple[tuple[int, int, int], ...]  # of the lists in each log


def implies(path: Iterable[Term], claim: Term) -> Term:
    return TRUE if claim is TRUE else ~all_of(path) | claim


def is_aligned(touch: ThreadAccess) -> Term:
    """A buffer's own alignment is taken for granted, and a variable's shows in its base."""
    address = touch.offset.term if touch.region.is_buffer else touch.offset.term + touch.region.base
    return (address & touch.size - 1).equals(0)


def is_inside(touch: ThreadAccess) -> Term:
    size = touch.region.size
    return FALSE if size is None or size < touch.size else touch.offset.term.less(size - touch.size + 1)


class ProofContext:
    def __init__(self, world: World, prover: Prover, budget: Budget, effort: int, *, trusts_divisors: bool) -> None:
        self.world = world
        self.prover = prover
        self.budget = budget
        self.logs = Log(), Log()
        self.facts: list[Term] = []
        self.loops: list[int] = []  # the count of names before each loop whose iteration is being proved
        self.first_iterations: list[Term] = []  # conditions under which those loops are in states that can be reached
        self.partings: list[tuple[Term, ...]] = []  # conditions under which an iteration gives different values
        self.has_given_up = False  # on a guess, which more patience might prove
        self._patience = effort
        self._trusts_divisors = trusts_divisors

    def assume(self, fact: Term) -> None:
        if fact is not TRUE:
            self.facts.append(fact)

    def mark(self) -> Mark:
        lengths = tuple((len(log.touches), len(log.branches), len(log.zero_divisors)) for log in self.logs)
        return Mark(self.world.names.count, len(self.facts), len(self.first_iterations), lengths)

    def go_back(self, mark: Mark) -> None:
        self.world.names.count = mark.names
        del self.facts[mark.facts :], self.first_iterations[mark.first_iterations :]
        for log, (touches, branches, divisors) in zip(self.logs, mark.lengths, strict=True):
            del log.touches[touches:], log.branches[branches:], log.zero_divisors[divisors:]

    def given(self, path: Path) -> tuple[Term, ...]:
        excluded = self.logs[0].avoidable_zeros if self._trusts_divisors else ()
        return (*self.facts, *(~condition for condition in excluded), *path)

    def normaliser(self, path: Path) -> Normaliser:
        return self.prover.normaliser(self.given(path))

    def guess(self, claim: Term, path: Path, *, is_long_shot: bool = False) -> Outcome:
        """A brief try, for a claim that the proof might do without."""
        effort = max(self._patience - 1, 1 if is_long_shot else _PATIENCE_FOR_GUESSES)
        outcome = self._prove(claim, self.given(path), effort)
        self.has_given_up |= isinstance(outcome, Undecided)
        return outcome

    def holds(self, claim: Term, path: Path) -> bool:
        return isinstance(self.guess(claim, path), Proved)

    def is_impossible(self, path: Path) -> bool:
        return self.holds(~all_of(path), ())

    def require(self, duties: Iterable[ProofGoal], path: Path, cause: FailureCause = FailureCause.REFUTED) -> None:
        """Raises `ProofFailure` unless all hold wherever A does not fault."""
        open_duties = [duty for duty in duties if duty.claim is not TRUE]
        claim, given = all_of(duty.claim for duty in open_duties), self.given(path)
        outcome = self._prove(claim, given, self._patience)
        if isinstance(outcome, Refuted) and not outcome.model.value(all_of(safety := self._safety_of_first())):
            outcome = self._prove(claim, given := (*given, *safety), self._patience)
            if isinstance(outcome, Proved) and self.is_impossible(tuple(safety)):
                raise ProofFailure(
                    FailureCause.UNSUPPORTED, "an access of A is misaligned or out of bounds on every input", None
                )
        if isinstance(outcome, Refuted):
            failed = next(duty for duty in open_duties if not outcome.model.value(duty.claim))
            raise ProofFailure(cause, failed.failure, failed.place, Witness((*given, ~failed.claim), outcome.model))
        if not isinstance(outcome, Proved):
            normalise = self.prover.normaliser(given)
            hard = next((duty for duty in open_duties if normalise(duty.claim) is not TRUE), open_duties[0])
            raise ProofFailure(FailureCause.TOO_HARD, f"it may be that {hard.failure}: {outcome.reason}", hard.place)

    def _prove(self, claim: Term, given: Sequence[Term], effort: int) -> Outcome:
        if claim is TRUE:
            return Proved(Rung.NORMAL_FORM)
        outcome = self.prover.prove(claim, given=given, effort=effort)
        self.budget.check()
        return outcome

    def _safety_of_first(self) -> list[Term]:
        """That no access of A so far is a fault. Most proofs need none of it."""
        facts: dict[Term, None] = {}
        for touch in self.logs[0].touches:
            for condition in (is_aligned(touch), TRUE if touch.region.size is None else is_inside(touch)):
                facts[implies(touch.path, self.world.normalise(condition))] = None
        return [fact for fact in facts if fact is not TRUE]
