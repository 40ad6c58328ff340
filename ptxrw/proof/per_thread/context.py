"""Holds the facts that are known so far, and puts goals to the solver under them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ptxrw.proof.ladder import Prover
from ptxrw.proof.outcomes import Outcome, Proved, Refuted, Rung
from ptxrw.proof.per_thread.failures import FailureCause, ProofFailure, SourceLine, Witness
from ptxrw.proof.per_thread.regions import AbstractRegion
from ptxrw.proof.per_thread.state import Path, ProofEnvironment
from ptxrw.proof.per_thread.thread import ThreadAccess, ThreadLog
from ptxrw.records import record
from ptxrw.terms.normal import Normaliser
from ptxrw.terms.term import FALSE, TRUE, Term, all_of
from ptxrw.undecided import Undecided

_EFFORT_FOR_GUESSES = 2
WORK_PER_ACCESS = 20  # that a goal or a fact is built from


@record
class ProofGoal:
    claim: Term
    failure: str  # what may be the case if the claim is false
    where: SourceLine


class Checkpoint(NamedTuple):
    """Records the sizes of a context's lists, so that a failed round of an induction can be undone."""

    fresh: int
    facts: int
    first_iterations: int
    lengths: tuple[tuple[int, int, int], ...]  # of the lists in each log


def implies(path: Iterable[Term], claim: Term) -> Term:
    return TRUE if claim is TRUE else ~all_of(path) | claim


def is_aligned(access: ThreadAccess) -> Term:
    """States that an access is aligned. A buffer's start is assumed to be; a variable's base shows it."""
    address = access.offset.term if access.region.is_buffer else access.offset.term + access.region.base
    return (address & access.size - 1).equals(0)


def is_inside(access: ThreadAccess) -> Term:
    size = access.region.size
    return FALSE if size is None or size < access.size else access.offset.term.less(size - access.size + 1)


class ProofContext:
    def __init__(self, env: ProofEnvironment, prover: Prover, effort: int, *, assumes_nonzero_divisors: bool) -> None:
        self.env = env
        self.prover = prover
        self.budget = env.budget
        self.logs = ThreadLog(), ThreadLog()
        self.facts: list[Term] = []
        self.loops: list[int] = []  # the count of fresh symbols before each loop that is being proved
        self.first_iterations: list[Term] = []  # conditions under which the states of those loops are reachable
        self.divergences: list[tuple[Term, ...]] = []  # conditions under which an iteration gives different values
        self.stored_in_each_round: tuple[set[AbstractRegion], ...] = set(), set()  # at one address, by each side
        self.has_given_up = False  # on a guess, which more effort might prove
        self._effort = effort
        self._assumes_nonzero_divisors = assumes_nonzero_divisors

    def assume(self, fact: Term) -> None:
        if fact is not TRUE:
            self.facts.append(fact)

    def mark(self) -> Checkpoint:
        lengths = tuple((len(log.accesses), len(log.branches), len(log.zero_divisors)) for log in self.logs)
        return Checkpoint(self.env.fresh.count, len(self.facts), len(self.first_iterations), lengths)

    def roll_back(self, mark: Checkpoint) -> None:
        self.env.fresh.count = mark.fresh
        del self.facts[mark.facts :], self.first_iterations[mark.first_iterations :]
        for log, (accesses, branches, divisors) in zip(self.logs, mark.lengths, strict=True):
            del log.accesses[accesses:], log.branches[branches:], log.zero_divisors[divisors:]

    def given(self, path: Path) -> tuple[Term, ...]:
        excluded = self.logs[0].avoidable_zeros if self._assumes_nonzero_divisors else ()
        return (*self.facts, *(~condition for condition in excluded), *path)

    def normaliser(self, path: Path) -> Normaliser:
        return self.prover.normaliser(self.given(path))

    def guess(self, claim: Term, path: Path, *, is_unlikely: bool = False) -> Outcome:
        """Makes a brief attempt at a claim that the proof can do without."""
        effort = max(self._effort - 1, 1 if is_unlikely else _EFFORT_FOR_GUESSES)
        outcome = self._prove(claim, self.given(path), effort)
        self.has_given_up |= isinstance(outcome, Undecided)
        return outcome

    def holds(self, claim: Term, path: Path) -> bool:
        return isinstance(self.guess(claim, path), Proved)

    def is_impossible(self, path: Path) -> bool:
        return self.holds(~all_of(path), ())

    def require(self, goals: Iterable[ProofGoal], path: Path, cause: FailureCause = FailureCause.REFUTED) -> None:
        """Raises `ProofFailure` unless all goals hold on the path, wherever A does not fault."""
        open_goals = [goal for goal in goals if goal.claim is not TRUE]
        claim, given = all_of(goal.claim for goal in open_goals), self.given(path)
        outcome = self._prove(claim, given, self._effort)
        if isinstance(outcome, Refuted) and not outcome.model.value(all_of(safety := self._safety_of_first())):
            outcome = self._prove(claim, given := (*given, *safety), self._effort)
            if isinstance(outcome, Proved) and self.is_impossible(tuple(safety)):
                raise ProofFailure(
                    FailureCause.UNSUPPORTED, "an access of A is misaligned or out of bounds on every input", None
                )
        if isinstance(outcome, Refuted):
            failed = next(goal for goal in open_goals if not outcome.model.value(goal.claim))
            raise ProofFailure(cause, failed.failure, failed.where, Witness((*given, ~failed.claim), outcome.model))
        if not isinstance(outcome, Proved):
            normalise = self.prover.normaliser(given)
            hard = next((goal for goal in open_goals if normalise(goal.claim) is not TRUE), open_goals[0])
            raise ProofFailure(
                FailureCause.TOO_HARD, f"it may be that {hard.failure}: {outcome.reason}", hard.where, kind=outcome.kind
            )

    def _prove(self, claim: Term, given: Sequence[Term], effort: int) -> Outcome:
        if claim is TRUE:
            return Proved(Rung.NORMAL_FORM)
        outcome = self.prover.prove(claim, given=given, effort=effort)
        self.budget.check()
        return outcome

    def _safety_of_first(self) -> list[Term]:
        """Returns the facts that no access of A so far is a fault. Most proofs need none of them."""
        self.budget.charge(WORK_PER_ACCESS * len(self.logs[0].accesses))
        facts: dict[Term, None] = {}
        for access in self.logs[0].accesses:
            for condition in (is_aligned(access), TRUE if access.region.size is None else is_inside(access)):
                facts[implies(access.path, self.env.normalise(condition))] = None
        return [fact for fact in facts if fact is not TRUE]
