"""Tries one tactic after another, and offers inputs to replay where a goal fails."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from ptxrw.budget import SECOND
from ptxrw.proof.assumptions import ProblemInputs, check_buffers, check_shapes
from ptxrw.proof.ladder import Prover
from ptxrw.proof.per_thread.context import ProofContext
from ptxrw.proof.per_thread.demands import demands_of_accesses, have_same_accesses, read_before_writing
from ptxrw.proof.per_thread.failures import FailureCause, ProofFailure
from ptxrw.proof.per_thread.memory_model import MemoryModel, RestartError
from ptxrw.proof.per_thread.product import ProductProgram, Tactic
from ptxrw.proof.per_thread.state import ProofEnvironment
from ptxrw.proof.per_thread.thread import SymbolicThread
from ptxrw.proof.problem import MAY_NEED_A_LAUNCH, Answer, Equivalent, Problem
from ptxrw.records import record
from ptxrw.terms.term import Term, any_of
from ptxrw.undecided import Cause, Undecided, UndecidedError

_OTHER_TACTICS = (
    Tactic(unrolls=0),
    Tactic(unrolls=64),
    Tactic(matches_strides=False),
    Tactic(peels=(1, 0)),
    Tactic(peels=(0, 1)),
)
_WORK_WITH_OVERLAP = 2 * SECOND
_UNROLL_BOUNDS = (2, 9)
_LOW_EFFORT, _USUAL_EFFORT, _HIGH_EFFORT = 1, 2, 4  # the solver's effort


def prove_quickly(problem: Problem) -> Iterator[Answer]:
    """Tries only the default tactic, and yields nothing if it fails."""
    proof = _Proof(problem)
    if (attempt := proof.attempt(Tactic(), _USUAL_EFFORT)).failure is None:
        yield proof.success(attempt)


def prove_per_thread(problem: Problem) -> Iterator[Answer]:
    return _Proof(problem).answers()


@record
class _Attempt:
    tactic: Tactic
    context: ProofContext
    product: ProductProgram
    failure: ProofFailure | None

    @property
    def needs_more_effort(self) -> bool:
        return self.failure is not None and (self.failure.cause is FailureCause.TOO_HARD or self.context.has_given_up)

    @property
    def divides_by_zero(self) -> bool:
        """Whether A divides by zero in the model that refutes this attempt."""
        witness = self.failure.witness if self.failure else None
        return witness is not None and witness.model.value(any_of(self.context.logs[0].avoidable_zeros)) == 1


class _Proof:
    def __init__(self, problem: Problem, facts: Iterable[Term] = ()) -> None:
        self._problem = problem
        check_shapes(problem)
        self._inputs = ProblemInputs(problem)
        self._memory_model = MemoryModel(problem)
        given = [*self._inputs.relevant_shape_facts, *self._inputs.assumed, *self._memory_model.facts, *facts]
        self._prover = Prover(given, problem.budget)

    def answers(self) -> Iterator[Answer]:
        failed: list[_Attempt] = []
        for attempt in self._attempts(failed):
            if attempt.failure is None and attempt.product.bounded_at is None:
                yield self.success(attempt)
                return
            if attempt.failure and attempt.failure.witness and attempt.tactic.is_fit_for_candidates:
                from ptxrw.proof.per_thread.candidates import candidates

                yield from candidates(self._problem, self._inputs, attempt.context, attempt.failure.witness)
            failed.append(attempt)
        yield from self._reasons(failed)

    def _attempts(self, failed: list[_Attempt]) -> Iterator[_Attempt]:
        """Yields the attempts, each chosen by how those before it have failed."""
        yield (first := self.attempt(Tactic(), _USUAL_EFFORT))
        if assumes_nonzero_divisors := first.divides_by_zero:
            failed.clear()
            yield (first := self.attempt(Tactic(assumes_nonzero_divisors=True), _USUAL_EFFORT))
        if first.product.has_met_a_loop and first.failure and first.failure.cause is not FailureCause.UNSUPPORTED:
            for tactic in _OTHER_TACTICS:
                yield self.attempt(replace(tactic, assumes_nonzero_divisors=assumes_nonzero_divisors), _USUAL_EFFORT)
            for iterations in _UNROLL_BOUNDS:
                yield self.attempt(
                    Tactic(unroll_bound=iterations, assumes_nonzero_divisors=assumes_nonzero_divisors), _LOW_EFFORT
                )
        hard = (each.tactic for each in failed if each.needs_more_effort)
        if (hardest := next(hard, None)) is not None and hardest.unroll_bound is None:
            self._problem.progress("proving thread by thread, with more effort")
            failed[:] = [each for each in failed if each.tactic != hardest]
            yield self.attempt(hardest, _HIGH_EFFORT)

    def attempt(self, tactic: Tactic, effort: int) -> _Attempt:
        problem = self._problem
        while True:
            self._memory_model.restart()
            env = ProofEnvironment(self._memory_model, self._prover.normaliser(), problem.budget)
            context = ProofContext(env, self._prover, effort, assumes_nonzero_divisors=tactic.assumes_nonzero_divisors)
            product = ProductProgram(
                context, (SymbolicThread(problem.first, env), SymbolicThread(problem.second, env)), tactic
            )
            try:
                product.prove(self._inputs.arguments)
            except RestartError:
                continue
            except ProofFailure as failure:
                return _Attempt(tactic, context, product, failure)
            return _Attempt(tactic, context, product, None)

    def success(self, attempt: _Attempt) -> Equivalent:
        alignments = {region.base: alignment for region, alignment in self._memory_model.buffers.items()}
        check_buffers(self._problem, self._prover, alignments)
        assumptions = list(self._buffer_assumptions())
        if attempt.tactic.assumes_nonzero_divisors:
            assumptions.append("A never divides an integer by zero")
        elif attempt.context.logs[1].zero_divisors:
            assumptions.append("an integer division by zero gives a value that depends only on the dividend")
        demands = [*demands_of_accesses(attempt.context, self._problem.second), *self._overlap_demand(attempt)]
        return Equivalent(tuple(assumptions), tuple(demands))

    def _overlap_demand(self, attempt: _Attempt) -> Iterator[str]:
        """Names the buffers if the same proof fails once they may overlap, as it does after `__restrict__`."""
        problem, names = self._problem, self._buffer_names()
        if problem.is_launched or len(names) < 2 or have_same_accesses(attempt.context):
            return
        if read_before_writing(attempt.context):
            return
        overlapping = replace(problem, may_alias=True, budget=problem.budget.share(1 / 2).part(_WORK_WITH_OVERLAP))
        aligned = [(each.base & alignment - 1).equals(0) for each, alignment in self._memory_model.buffers.items()]
        with suppress(UndecidedError):
            failure = _Proof(overlapping, aligned).attempt(attempt.tactic, _USUAL_EFFORT).failure
            if failure and failure.cause is not FailureCause.TOO_HARD:
                yield f"{', '.join(names[:-1])} and {names[-1]} do not overlap (__restrict__)"

    def _buffer_names(self) -> list[str]:
        return sorted((region.name for region in self._memory_model.buffers), key=lambda name: (len(name), name))

    def _buffer_assumptions(self) -> Iterator[str]:
        buffers = self._memory_model.buffers
        if buffers and not self._problem.is_launched:
            *others, last = self._buffer_names()
            alignment = max(buffers.values())
            subject = (
                f"{', '.join(others)} and {last} point to distinct buffers" if others else f"{last} points to a buffer"
            )
            yield f"{subject}, aligned to {alignment} byte{'s' * (alignment > 1)}"
            yield "an address that is derived from a pointer stays inside its buffer"

    def _reasons(self, failed: list[_Attempt]) -> Iterator[Undecided]:
        failures = [each.failure for each in failed if each.failure and each.tactic.unroll_bound is None]
        failure = next((each for each in failures if each.cause is FailureCause.TOO_HARD), failures[0])
        prefix = "it could not be ruled out that " if failure.cause is FailureCause.REFUTED else ""
        yield replace(failure.undecided, reason=prefix + failure.undecided.reason)
        if bounded := [(each.tactic.unroll_bound, each.product.bounded_at) for each in failed if each.failure is None]:
            count, where = bounded[-1]
            assert where is not None
            reason = f"the kernels are equivalent only as far as is proved: for {count} iterations"
            yield Undecided(
                f"{reason} of this loop and of any other", Cause.NOT_PROVED, where.line, where.side.program.path
            )
        elif failure.cause in (FailureCause.REFUTED, FailureCause.UNPAIRED) and not self._problem.is_launched:
            yield MAY_NEED_A_LAUNCH
