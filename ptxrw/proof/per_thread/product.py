"""Builds the product program: pairs the events and loops of the two sides, and unrolls loops where that is better."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, product

from ptxrw.proof.per_thread.code import FINISHED, ProgramPoint, Stop, is_trap, stop_at
from ptxrw.proof.per_thread.comparison import StateComparison
from ptxrw.proof.per_thread.context import ProofContext, ProofGoal, implies
from ptxrw.proof.per_thread.coverage import AccessCoverage
from ptxrw.proof.per_thread.failures import FailureCause, ProofFailure, SourceLine, failure_at
from ptxrw.proof.per_thread.induction import Induction
from ptxrw.proof.per_thread.invariants import matching_iterations
from ptxrw.proof.per_thread.state import Path, conjoin, without
from ptxrw.proof.per_thread.summary import LoopSummary
from ptxrw.proof.per_thread.thread import SymbolicThread
from ptxrw.proof.per_thread.uniformity import ConvergenceCheck
from ptxrw.proof.per_thread.worklist import CutPoint, LoopProgress, Worklist
from ptxrw.records import record
from ptxrw.terms.term import FALSE, Term, all_of, any_of
from ptxrw.undecided import UndecidedError

_MOST_UNROLLED_ALONE = 1024  # of a loop with a constant bound that has no partner
_MOST_PEELED = 8  # of a loop whose bound only the solver can tell
_CUTS_SEARCHED = 8


@record
class Tactic:
    """Says how one attempt at the proof aligns the loops."""

    unrolls: int = 16  # a loop is unrolled if it has at most so many iterations
    peels: tuple[int, int] = (0, 0)  # the iterations that each side runs alone before two loops are paired
    matches_strides: bool = True  # a round may be several iterations of one side
    unroll_bound: int | None = None  # unrolls every loop so often and disregards the rest, which proves nothing
    assumes_nonzero_divisors: bool = False  # assumes that no divisor that A takes from its input is zero

    @property
    def is_fit_for_candidates(self) -> bool:
        """Whether a failure is worth replaying. Tactics that are unlikely to fit fail on equivalent kernels too."""
        return self == Tactic(unroll_bound=self.unroll_bound, assumes_nonzero_divisors=self.assumes_nonzero_divisors)


class ProductProgram:
    def __init__(self, context: ProofContext, threads: tuple[SymbolicThread, SymbolicThread], tactic: Tactic) -> None:
        self._context, self._threads, self._tactic = context, threads, tactic
        self._comparison = StateComparison(context, threads)
        self._uniformity = ConvergenceCheck(context.env.normalise)
        self._summaries: dict[CutPoint, LoopSummary] = {}
        self.has_met_a_loop = False
        self.bounded_at: SourceLine | None = None  # the first loop whose later iterations were disregarded

    def prove(self, arguments: Sequence[Term]) -> None:
        context = self._context
        worklists = [Worklist(thread, log) for thread, log in zip(self._threads, context.logs, strict=True)]
        for worklist in worklists:
            try:
                worklist.put(*worklist.thread.start(arguments))
            except UndecidedError as error:
                raise failure_at(SourceLine(worklist.thread.side, None), error) from None
        self._run(*worklists)
        second = self._threads[1].side
        self._require_same_traps(*worklists)
        ours, theirs = (worklist.take(FINISHED) for worklist in worklists)
        end = SourceLine(second, second.kernel.operations[-1].line if second.kernel.operations else 1)
        if ours is not None and theirs is not None:
            context.require(self._comparison.equal_memory(ours, theirs, end), conjoin(ours.path, theirs.path))
        elif self.bounded_at is None:
            raise ProofFailure(FailureCause.UNSUPPORTED, "A never ends without a fault", None)
        coverage = AccessCoverage(context.env, context.logs[0].accesses, second)
        context.require((goal for access in context.logs[1].accesses for goal in coverage.goals(access)), ())
        self._uniformity.check_uniform_values(context.logs, second)

    def _require_same_traps(self, first: Worklist, second: Worklist) -> None:
        for point in list(filter(is_trap, first.waiting)):
            self._context.require(self._trap_goals(point, first, second), ())
            self._context.assume(~_reaches(first, [point]))
            del first.waiting[point]
        traps = ((point, state) for point, states in second.waiting.items() if is_trap(point) for state in states)
        side = second.thread.side
        self._context.require(
            (ProofGoal(~all_of(each.path), "B traps where A does not", SourceLine(side, at[1])) for at, each in traps),
            (),
        )

    def _run(self, first: Worklist, second: Worklist) -> None:
        while True:
            cuts = [cut for worklist in (first, second) if (cut := worklist.first_cut()) is not None]
            self._drop_common_traps(first, second)
            if not cuts:
                return
            if not (
                self._unroll(cuts)
                or self._pair(cuts)
                or self._drop_unreachable(cuts)
                or self._pair_others(first, second)
                or self._peel(cuts)
            ):
                self._require_same_traps(first, second)
                self._give_up(cuts[-1])

    def _drop_common_traps(self, first: Worklist, second: Worklist) -> None:
        """Leaves out the inputs on which both sides trap. A trap that B has yet to reach stays on the worklist."""
        for point in list(filter(is_trap, first.waiting)):
            if self._context.holds(all_of(goal.claim for goal in self._trap_goals(point, first, second)), ()):
                self._context.assume(~_reaches(first, [point]))
                del first.waiting[point]

    def _trap_goals(self, point: ProgramPoint, first: Worklist, second: Worklist) -> Iterator[ProofGoal]:
        """States that B stops in the same way wherever A comes to that trap, and that it does not fault before."""
        if (stop := stop_at(point)) is Stop.UNDEFINED:
            return
        context, side = self._context, second.thread.side
        traps = _reaches(first, [point])
        alike = _reaches(second, [each for each in second.waiting if is_trap(each) and stop_at(each) is stop])
        yield ProofGoal(implies([traps], alike), "B goes on where A aborts", SourceLine(first.thread.side, point[1]))
        coverage = AccessCoverage(context.env, context.logs[0].accesses, side)
        for goal in (goal for access in context.logs[1].accesses for goal in coverage.goals(access)):
            yield replace(goal, claim=implies([traps], goal.claim))

    def _summary(self, cut: CutPoint) -> LoopSummary:
        self.has_met_a_loop = True
        if cut not in self._summaries:
            self._summaries = dict(list(self._summaries.items())[-_CUTS_SEARCHED:])
            self._summaries[cut] = LoopSummary(cut, self._tactic.unrolls)
        return self._summaries[cut]

    def _unroll(self, cuts: Sequence[CutPoint]) -> bool:
        loops = [cut for cut in cuts if cut.is_loop]
        if (unroll_bound := self._tactic.unroll_bound) is not None:
            for cut in loops:
                self._unroll_to_bound(cut, unroll_bound)
            return bool(loops)
        if self._drop_unreachable([cut for cut in loops if cut.progress.iterations_unrolled]):
            return True
        iterations = (
            self._bounded_loops(loops, is_alone=len(cuts) == 1) or self._left_over(loops) or self._peeled(loops)
        )
        for cut, count in iterations.items():
            cut.unroll(count)
        return bool(iterations)

    def _bounded_loops(self, loops: Sequence[CutPoint], *, is_alone: bool) -> dict[CutPoint, int]:
        """Returns the loops with constant trip counts to unroll. If one is short, its partner is unrolled too."""
        untouched, short = [cut for cut in loops if cut.progress == LoopProgress()], self._tactic.unrolls
        has_short = any(self._summary(cut).trip_count(short) for cut in untouched)
        limit = _MOST_UNROLLED_ALONE if is_alone else short * short if has_short else 0
        return {cut: iterations for cut in untouched if (iterations := self._summary(cut).trip_count(limit))}

    def _left_over(self, loops: Sequence[CutPoint]) -> dict[CutPoint, int]:
        """Returns a loop with less than a round to go after an induction, unless the other side has a tail loop."""
        for cut in loops:
            iterations = cut.progress.iterations_per_round
            if iterations and self._ends_within(cut, iterations):
                others = [other for other in loops if other is not cut and other.progress == LoopProgress()]
                cut.progress.iterations_per_round = 0
                return (
                    {} if iterations > 1 and others and self._is_tail(others[0], cut, iterations) else {cut: iterations}
                )
        return {}

    def _is_tail(self, other: CutPoint, cut: CutPoint, iterations: int) -> bool:
        ours, theirs = matching_iterations(self._summary(cut), self._summary(other))
        return self._ends_within(other, -(-iterations * theirs // ours))

    def _ends_within(self, cut: CutPoint, iterations: int) -> bool:
        summary = self._summary(cut)
        return self._context.holds(
            ~all_of(islice(summary.continuation_conditions(summary.continues), iterations)), cut.state.path
        )

    def _peeled(self, loops: Sequence[CutPoint]) -> dict[CutPoint, int]:
        wanted = zip(loops, self._tactic.peels, strict=True) if len(loops) == 2 else ()
        return {cut: iterations for cut, iterations in wanted if iterations and cut.progress == LoopProgress()}

    def _unroll_to_bound(self, cut: CutPoint, iterations: int) -> None:
        if not cut.progress.iterations_unrolled:
            cut.unroll(self._summary(cut).trip_count(self._tactic.unrolls) or iterations)
        else:
            self.bounded_at = self.bounded_at or cut.where
            self._context.assume(~all_of(cut.leave().path))

    def _drop_unreachable(self, cuts: Sequence[CutPoint]) -> bool:
        impossible = [cut for cut in cuts if self._context.is_impossible(cut.state.path)]
        for cut in impossible:
            cut.leave()
        return bool(impossible)

    def _pair_others(self, first: Worklist, second: Worklist) -> bool:
        """Tries to pair later cut points, since the sides may lay out the arms of a branch in different orders."""
        ours, theirs = (list(islice(worklist.cuts(), _CUTS_SEARCHED)) for worklist in (first, second))
        self._drop_common_traps(first, second)
        return any(map(self._pair, islice(product(ours, theirs), 1, None)))

    def _peel(self, cuts: Sequence[CutPoint]) -> bool:
        for cut in cuts:
            if cut.is_loop:
                iterations = self._summary(cut).trip_count(_MOST_UNROLLED_ALONE) or 1
                if cut.progress.iterations_unrolled < _MOST_PEELED and self._tactic.unroll_bound is None:
                    cut.unroll(iterations)
                    return True
        return False

    def _give_up(self, cut: CutPoint) -> None:
        what = "loop" if cut.is_loop else cut.event.operation.kind
        other = "B" if cut.thread is self._threads[0] else "A"
        reason = f"{other} has nothing that lines up with this {what}"
        self._context.require([ProofGoal(FALSE, reason, cut.where)], cut.state.path, FailureCause.UNPAIRED)
        cut.leave()

    def _pair(self, cuts: Sequence[CutPoint]) -> bool:
        if (
            len(cuts) < 2
            or not _can_pair(cuts[0], cuts[1])
            or (cuts[0].is_loop and self._tactic.unroll_bound is not None)
        ):
            return False
        path = conjoin(cuts[0].state.path, cuts[1].state.path)
        extras = [without(path, cut.state.path) for cut in cuts]
        is_whole = [self._context.holds(all_of(extra), cut.state.path) for cut, extra in zip(cuts, extras, strict=True)]
        if not all(is_whole) and self._context.is_impossible(path):
            return False
        if not is_whole[0] and not cuts[0].is_loop and cuts[0].event.is_convergent:
            self._check_convergence(cuts[1], extras[0], path)
        for cut, extra, whole in zip(cuts, extras, is_whole, strict=True):
            state = cut.leave()
            if not whole:
                cut.worklist.put(cut.point, state.on((*state.path, ~all_of(extra))))
        implied = [extra if whole else () for extra, whole in zip(extras, is_whole, strict=True)]
        (self._pair_loops if cuts[0].is_loop else self._pair_events)(cuts, path, implied)
        return True

    def _check_convergence(self, theirs: CutPoint, extra: Path, path: Path) -> None:
        """Requires that `extra`, B's further condition for coming here, does not separate threads that meet in A."""
        varying = tuple(filter(self._uniformity.varies, extra))
        goal = ProofGoal(
            all_of(varying), "threads that meet at one instruction in A do not all come here", theirs.where
        )
        self._context.require([goal], without(path, varying), FailureCause.UNPAIRED)

    def _pair_events(self, cuts: Sequence[CutPoint], path: Path, implied: Sequence[Path]) -> None:
        ours, theirs = cuts
        event, where = theirs.event, theirs.where
        if event.is_convergent:
            self._uniformity.check_copies(ours, theirs)
        operands = dict.fromkeys(zip(ours.event.operands, event.operands, strict=True))
        claim = all_of(self._comparison.equal_values(*pair) for pair in operands)
        goals = [ProofGoal(claim, f"{event.operation.kind} is given other operands in B than in A", where)]
        goals += self._inherited_requirements(ours, theirs)
        if event.orders_memory:
            goals += self._comparison.equal_memory(ours.state, theirs.state, where)
        self._context.require(goals, (*path, *ours.event.facts, *event.facts))
        results: dict[Hashable, Term] = {}
        for cut, known in zip(cuts, implied, strict=True):
            cut.state.path = without(conjoin(cut.state.path, path), known)
            cut.worklist.arrive(*cut.event.completed(cut.state, results))

    def _inherited_requirements(self, ours: CutPoint, theirs: CutPoint) -> Iterator[ProofGoal]:
        """Yields the goals that the preconditions of B's event follow from those of A's, whose operands it has."""
        given, needed = ours.event.requirements, theirs.event.requirements
        if given is None or needed is None:
            return
        claims = {demand: implies([*given.conditions.values()], each) for demand, each in needed.conditions.items()}
        for demand, value in needed.agreements.items():
            if demand not in given.agreements and (value is None or self._uniformity.varies(value)):
                claims[demand] = FALSE
        for demand, claim in claims.items():
            reason = f"{theirs.event.operation.kind} requires that {demand}, and A does not"
            yield ProofGoal(claim, reason, theirs.where)

    def _pair_loops(self, cuts: Sequence[CutPoint], path: Path, implied: Sequence[Path]) -> None:
        summaries = [self._summary(cut) for cut in cuts]
        iterations = matching_iterations(*summaries) if self._tactic.matches_strides else (1, 1)
        outcomes = Induction(self._context, self._comparison, summaries, iterations, path).prove(
            self._run, self._uniformity
        )
        for cut, other, each, waiting, known in zip(cuts, cuts[::-1], iterations, outcomes, implied, strict=True):
            cut.progress.iterations_per_round = each
            cut.progress.partners.add(other.point)
            for point, states in waiting.items():
                for state in states:
                    state.path = without(state.path, known)
                    (cut.worklist.put if point <= cut.point else cut.worklist.arrive)(point, state)


def _reaches(worklist: Worklist, points: Sequence[ProgramPoint]) -> Term:
    return any_of(all_of(state.path) for point in points for state in worklist.waiting[point])


def _can_pair(ours: CutPoint, theirs: CutPoint) -> bool:
    if ours.is_loop and theirs.is_loop:
        return theirs.point not in ours.progress.partners or ours.point not in theirs.progress.partners
    return not ours.is_loop and not theirs.is_loop and ours.event.shape == theirs.event.shape
