"""The strategy: tries one tactic after another, and offers an input to replay for a step that fails."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ptxrw.proof.assumptions import ProblemInputs, check_buffers, shape_assumptions
from ptxrw.proof.ladder import Prover
from ptxrw.proof.per_thread.context import ProofContext
from ptxrw.proof.per_thread.failures import FailureCause, ProofFailure
from ptxrw.proof.per_thread.layout import MemoryModel, StartAgainError
from ptxrw.proof.per_thread.product import Product, Tactic
from ptxrw.proof.per_thread.state import World
from ptxrw.proof.per_thread.thread import Thread
from ptxrw.proof.problem import MAY_NEED_A_LAUNCH, Answer, Equivalent, Problem
from ptxrw.records import record
from ptxrw.terms.term import any_of
from ptxrw.undecided import Cause, Undecided

_OTHER_TACTICS = (
    Tactic(unrolls=0),
    Tactic(unrolls=64),
    Tactic(matches_strides=False),
    Tactic(peels=(1, 0)),
    Tactic(peels=(0, 1)),
)
_CUT_OFFS = (2, 9)
_HASTY, _BRISK, _THOROUGH = 1, 2, 4  # the solver's patience


def prove_quickly(problem: Problem) -> Iterator[Answer]:
    """The likeliest tactic alone, which keeps quiet if it fails."""
    proof = _Proof(problem)
    if (attempt := proof.attempt(Tactic(), _BRISK)).failure is None:
        yield proof.success(attempt)


def prove_per_thread(problem: Problem) -> Iterator[Answer]:
    return _Proof(problem).answers()


@record
class _Attempt:
    tactic: Tactic
    judge: ProofContext
    product: Product
    failure: ProofFailure | None

    @property
    def wants_patience(self) -> bool:
        return self.failure is not None and (self.failure.cause is FailureCause.TOO_HARD or self.judge.has_given_up)

    @property
    def divides_by_zero(self) -> bool:
        """Whether A does, in the model that refutes it."""
        witness = self.failure.witness if self.failure else None
        return witness is not None and witness.model.value(any_of(self.judge.logs[0].avoidable_zeros)) == 1


class _Proof:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._of_shapes = list(shape_assumptions(problem))
        self._premises = ProblemInputs(problem)
        self._prover = Prover([*self._premises.of_shape_in_use, *self._premises.assumed], problem.budget)
        self._layout = MemoryModel(problem)

    def answers(self) -> Iterator[Answer]:
        failed: list[_Attempt] = []
        for attempt in self._attempts(failed):
            if attempt.failure is None and attempt.product.cut_at is None:
                yield self.success(attempt)
                return
            if attempt.failure and attempt.failure.witness and attempt.tactic.is_fit_for_candidates:
                from ptxrw.proof.per_thread.candidates import candidates

                yield from candidates(self._problem, self._premises, attempt.judge, attempt.failure.witness)
            failed.append(attempt)
        yield from self._excuses(failed)

    def _attempts(self, failed: list[_Attempt]) -> Iterator[_Attempt]:
        """Each depends on how those before it have failed."""
        yield (first := self.attempt(Tactic(), _BRISK))
        if trusts_divisors := first.divides_by_zero:
            failed.clear()
            yield (first := self.attempt(Tactic(trusts_divisors=True), _BRISK))
        if first.product.has_met_a_loop and first.failure and first.failure.cause is not FailureCause.UNSUPPORTED:
            for tactic in _OTHER_TACTICS:
                yield self.attempt(replace(tactic, trusts_divisors=trusts_divisors), _BRISK)
            for passes in _CUT_OFFS:
                yield self.attempt(Tactic(cut_off=passes, trusts_divisors=trusts_divisors), _HASTY)
        hard = (each.tactic for each in failed if each.wants_patience)
        if (hopeful := next(hard, None)) is not None and hopeful.cut_off is None:
            self._problem.progress("proving thread by thread, with more patience")
            failed[:] = [each for each in failed if each.tactic != hopeful]
            yield self.attempt(hopeful, _THOROUGH)

    def attempt(self, tactic: Tactic, effort: int) -> _Attempt:
        problem = self._problem
        while True:
            self._layout.start_again()
            world = World(self._layout, self._prover.normaliser())
            judge = ProofContext(world, self._prover, problem.budget, effort, trusts_divisors=tactic.trusts_divisors)
            product = Product(judge, (Thread(problem.first, world), Thread(problem.second, world)), tactic)
            try:
                product.prove(self._premises.arguments)
            except StartAgainError:
                continue
            except ProofFailure as failure:
                return _Attempt(tactic, judge, product, failure)
            return _Attempt(tactic, judge, product, None)

    def success(self, attempt: _Attempt) -> Equivalent:
        alignments = {region.base: alignment for region, alignment in self._layout.buffers.items()}
        check_buffers(self._problem, self._prover, alignments)
        assumptions = [*self._of_shapes, *self._of_buffers()]
        if attempt.tactic.trusts_divisors:
            assumptions.append("A never divides an integer by zero")
        elif attempt.judge.logs[1].zero_divisors:
            assumptions.append("an integer division by zero gives a value that depends only on the dividend")
        return Equivalent(tuple(assumptions))

    def _of_buffers(self) -> Iterator[str]:
        buffers = self._layout.buffers
        if buffers and not self._problem.is_launched:
            *others, last = sorted((region.name for region in buffers), key=lambda name: (len(name), name))
            alignment = max(buffers.values())
            subject = (
                f"{', '.join(others)} and {last} point to distinct buffers" if others else f"{last} points to a buffer"
            )
            yield f"{subject}, aligned to {alignment} byte{'s' * (alignment > 1)}"
            yield "an address that is derived from a pointer stays inside its buffer"

    def _excuses(self, failed: list[_Attempt]) -> Iterator[Undecided]:
        failures = [each.failure for each in failed if each.failure and each.tactic.cut_off is None]
        failure = next((each for each in failures if each.cause is FailureCause.TOO_HARD), failures[0])
        unsure = "" if failure.cause is not FailureCause.REFUTED else "it could not be ruled out that "
        yield Undecided(unsure + failure.reason, Cause.NOT_PROVED, scope=failure.place)
        if bounded := [each for each in failed if each.failure is None]:
            reason = f"the kernels are equivalent only as far as is proved: for {bounded[-1].tactic.cut_off} iterations"
            yield Undecided(
                f"{reason} of this loop and of any other", Cause.NOT_PROVED, scope=bounded[-1].product.cut_at
            )
        elif failure.cause in (FailureCause.REFUTED, FailureCause.OUT_OF_STEP) and not self._problem.is_launched:
            yield MAY_NEED_A_LAUNCH
