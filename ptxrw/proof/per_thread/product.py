"""Keeps the two sides in step: pairs their events and their loops, and unrolls where that is the better way."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import islice, product

from ptxrw.proof.per_thread.bounds import matching_passes
from ptxrw.proof.per_thread.code import FINISHED, is_trap
from ptxrw.proof.per_thread.comparison import Comparison
from ptxrw.proof.per_thread.context import ProofContext, ProofGoal
from ptxrw.proof.per_thread.coverage import Coverage
from ptxrw.proof.per_thread.failures import FailureCause, ProofFailure
from ptxrw.proof.per_thread.frontier import CutPoint, LoopProgress, Worklist
from ptxrw.proof.per_thread.induction import Induction
from ptxrw.proof.per_thread.sketch import LoopSummary
from ptxrw.proof.per_thread.state import Path, beyond, both
from ptxrw.proof.per_thread.thread import Thread
from ptxrw.proof.per_thread.uniformity import Uniformity
from ptxrw.records import record
from ptxrw.terms.term import FALSE, Term, all_of
from ptxrw.undecided import UndecidedError

_MOST_PASSES_ALONE = 1024  # of a loop with a constant bound that has no partner
_MOST_PASSES_ON_TRIAL = 8  # of one whose bound only the solver can tell
_STOPS_SEARCHED = 8


@record
class Tactic:
    unrolls: int = 16  # a loop is unrolled if it has at most so many iterations
    peels: tuple[int, int] = (0, 0)  # the iterations that each side runs alone before two loops are paired
    matches_strides: bool = True
    cut_off: int | None = None  # unrolls every loop so often and disregards the rest, which proves nothing
    trusts_divisors: bool = False

    @property
    def is_fit_for_candidates(self) -> bool:
        """The others are long shots, whose failures say little about the kernels."""
        return self == Tactic(cut_off=self.cut_off, trusts_divisors=self.trusts_divisors)


class Product:
    def __init__(self, judge: ProofContext, threads: tuple[Thread, Thread], tactic: Tactic) -> None:
        self._judge, self._threads, self._tactic = judge, threads, tactic
        self._comparison = Comparison(judge, threads)
        self._uniformity = Uniformity(judge.world.normalise)
        self._sketches: dict[CutPoint, LoopSummary] = {}
        self.has_met_a_loop = False
        self.cut_at: str | None = None

    def prove(self, arguments: Sequence[Term]) -> None:
        judge = self._judge
        frontiers = [Worklist(thread, log, judge.budget) for thread, log in zip(self._threads, judge.logs, strict=True)]
        for frontier in frontiers:
            try:
                frontier.put(*frontier.thread.start(arguments))
            except UndecidedError as error:
                raise ProofFailure.within(error, frontier.thread.side.program.path) from None
        self._run(*frontiers)
        second = self._threads[1].side
        self._rule_out_traps(frontiers[1])
        ours, theirs = (frontier.take(FINISHED) for frontier in frontiers)
        end = second.place(second.kernel.operations[-1].line) if second.kernel.operations else second.place(1)
        if ours is not None and theirs is not None:
            judge.require(self._comparison.equal_memory(ours, theirs, end), both(ours.path, theirs.path))
        elif self.cut_at is None:
            raise ProofFailure(FailureCause.UNSUPPORTED, "A never ends without a fault", None)
        coverage = Coverage(judge.world, judge.logs[0].touches, second)
        judge.require((duty for touch in judge.logs[1].touches for duty in coverage.duties(touch)), ())
        self._uniformity.check_promises(judge.logs, second)

    def _rule_out_traps(self, second: Worklist) -> None:
        traps = ((place, state) for place, states in second.waiting.items() if is_trap(place) for state in states)
        where = second.thread.side.place
        self._judge.require(
            (ProofGoal(~all_of(each.path), "B traps where A does not", where(at[1])) for at, each in traps), ()
        )

    def _run(self, first: Worklist, second: Worklist) -> None:
        while True:
            stops = [stop for frontier in (first, second) if (stop := frontier.first_stop()) is not None]
            self._excuse_traps(first)
            if not stops:
                return
            if not (
                self._unroll(stops)
                or self._pair(stops)
                or self._drop(stops)
                or self._pair_others(first, second)
                or self._peel(stops)
            ):
                self._rule_out_traps(second)
                self._give_up(stops[-1])

    def _excuse_traps(self, first: Worklist) -> None:
        for place in list(filter(is_trap, first.waiting)):
            self._judge.assume(all_of(~all_of(state.path) for state in first.waiting.pop(place)))

    def _sketch(self, stop: CutPoint) -> LoopSummary:
        self.has_met_a_loop = True
        if stop not in self._sketches:
            self._sketches = dict(list(self._sketches.items())[-_STOPS_SEARCHED:])
            self._sketches[stop] = LoopSummary(stop, self._tactic.unrolls)
        return self._sketches[stop]

    def _unroll(self, stops: Sequence[CutPoint]) -> bool:
        loops = [stop for stop in stops if stop.is_loop]
        if (cut_off := self._tactic.cut_off) is not None:
            for stop in loops:
                self._unroll_or_cut(stop, cut_off)
            return bool(loops)
        if self._drop([stop for stop in loops if stop.visit.passes_granted]):
            return True
        passes = self._counted(loops, is_alone=len(stops) == 1) or self._left_over(loops) or self._peeled(loops)
        for stop, count in passes.items():
            stop.unroll(count)
        return bool(passes)

    def _counted(self, loops: Sequence[CutPoint], *, is_alone: bool) -> dict[CutPoint, int]:
        """The loops whose bounds are plain. If one is short, its partner has to be unrolled too."""
        fresh, short = [stop for stop in loops if stop.visit == LoopProgress()], self._tactic.unrolls
        has_short = any(self._sketch(stop).passes_needed(short) for stop in fresh)
        limit = _MOST_PASSES_ALONE if is_alone else short * short if has_short else 0
        return {stop: passes for stop in fresh if (passes := self._sketch(stop).passes_needed(limit))}

    def _left_over(self, loops: Sequence[CutPoint]) -> dict[CutPoint, int]:
        """The loops with less than a round to go after an induction, unless the other side has a tail loop for that."""
        for stop in loops:
            passes = stop.visit.passes_per_round
            if passes and self._ends_within(stop, passes):
                others = [other for other in loops if other is not stop and other.visit == LoopProgress()]
                stop.visit.passes_per_round = 0
                return {} if passes > 1 and others and self._is_tail(others[0], stop, passes) else {stop: passes}
        return {}

    def _is_tail(self, other: CutPoint, stop: CutPoint, passes: int) -> bool:
        ours, theirs = matching_passes(self._sketch(stop), self._sketch(other))
        return self._ends_within(other, -(-passes * theirs // ours))

    def _ends_within(self, stop: CutPoint, passes: int) -> bool:
        sketch = self._sketch(stop)
        return self._judge.holds(~all_of(islice(sketch.goes_round(sketch.again), passes)), stop.state.path)

    def _peeled(self, loops: Sequence[CutPoint]) -> dict[CutPoint, int]:
        wanted = zip(loops, self._tactic.peels, strict=True) if len(loops) == 2 else ()
        return {stop: passes for stop, passes in wanted if passes and stop.visit == LoopProgress()}

    def _unroll_or_cut(self, stop: CutPoint, passes: int) -> None:
        if not stop.visit.passes_granted:
            stop.unroll(self._sketch(stop).passes_needed(self._tactic.unrolls) or passes)
        else:
            self.cut_at = self.cut_at or stop.where
            self._judge.assume(~all_of(stop.leave().path))

    def _drop(self, stops: Sequence[CutPoint]) -> bool:
        impossible = [stop for stop in stops if self._judge.is_impossible(stop.state.path)]
        for stop in impossible:
            stop.leave()
        return bool(impossible)

    def _pair_others(self, first: Worklist, second: Worklist) -> bool:
        """The sides may lay out the arms of a branch in different orders."""
        ours, theirs = (list(islice(frontier.stops(), _STOPS_SEARCHED)) for frontier in (first, second))
        self._excuse_traps(first)
        return any(map(self._pair, islice(product(ours, theirs), 1, None)))

    def _peel(self, stops: Sequence[CutPoint]) -> bool:
        for stop in stops:
            if stop.is_loop:
                passes = self._sketch(stop).passes_needed(_MOST_PASSES_ALONE) or 1
                if stop.visit.passes_granted < _MOST_PASSES_ON_TRIAL and self._tactic.cut_off is None:
                    stop.unroll(passes)
                    return True
        return False

    def _give_up(self, stop: CutPoint) -> None:
        what = "loop" if stop.is_loop else stop.event.operation.spelling
        other = "B" if stop.thread is self._threads[0] else "A"
        reason = f"{other} has nothing that lines up with this {what}"
        self._judge.require([ProofGoal(FALSE, reason, stop.where)], stop.state.path, FailureCause.OUT_OF_STEP)
        stop.leave()

    def _pair(self, stops: Sequence[CutPoint]) -> bool:
        if (
            len(stops) < 2
            or not _can_pair(stops[0], stops[1])
            or (stops[0].is_loop and self._tactic.cut_off is not None)
        ):
            return False
        path = both(stops[0].state.path, stops[1].state.path)
        extras = [beyond(path, stop.state.path) for stop in stops]
        is_whole = [
            self._judge.holds(all_of(extra), stop.state.path) for stop, extra in zip(stops, extras, strict=True)
        ]
        if not all(is_whole) and self._judge.is_impossible(path):
            return False
        if not is_whole[0] and not stops[0].is_loop and stops[0].event.is_convergent:
            self._check_stay_together(stops[1], extras[0], path)
        for stop, extra, whole in zip(stops, extras, is_whole, strict=True):
            state = stop.leave()
            if not whole:
                stop.frontier.put(stop.place, state.on((*state.path, ~all_of(extra))))
        implied = [extra if whole else () for extra, whole in zip(extras, is_whole, strict=True)]
        (self._pair_loops if stops[0].is_loop else self._pair_events)(stops, path, implied)
        return True

    def _check_stay_together(self, theirs: CutPoint, extra: Path, path: Path) -> None:
        """B comes here only where `extra` holds too. That must not part the threads that meet in A."""
        varying = tuple(filter(self._uniformity.varies, extra))
        duty = ProofGoal(
            all_of(varying), "threads that meet at one instruction in A do not all come here", theirs.where
        )
        self._judge.require([duty], beyond(path, varying), FailureCause.OUT_OF_STEP)

    def _pair_events(self, stops: Sequence[CutPoint], path: Path, implied: Sequence[Path]) -> None:
        ours, theirs = stops
        event, place = theirs.event, theirs.where
        if event.is_convergent:
            self._uniformity.check_meeting(ours, theirs)
        operands = dict.fromkeys(zip(ours.event.operands, event.operands, strict=True))
        claim = all_of(self._comparison.equal_values(*pair) for pair in operands)
        duties = [ProofGoal(claim, f"{event.operation.spelling} is given other operands in B than in A", place)]
        if event.orders_memory:
            duties += self._comparison.equal_memory(ours.state, theirs.state, place)
        self._judge.require(duties, (*path, *ours.event.facts, *event.facts))
        results: dict[Hashable, Term] = {}
        for stop, known in zip(stops, implied, strict=True):
            stop.state.path = beyond(both(stop.state.path, path), known)
            stop.frontier.arrive(*stop.event.completed(stop.state, results))

    def _pair_loops(self, stops: Sequence[CutPoint], path: Path, implied: Sequence[Path]) -> None:
        sketches = [self._sketch(stop) for stop in stops]
        passes = matching_passes(*sketches) if self._tactic.matches_strides else (1, 1)
        outcomes = Induction(self._judge, self._comparison, sketches, passes, path).prove(self._run, self._uniformity)
        for stop, other, each, waiting, known in zip(stops, stops[::-1], passes, outcomes, implied, strict=True):
            stop.visit.passes_per_round = each
            stop.visit.partners.add(other.place)
            for place, states in waiting.items():
                for state in states:
                    state.path = beyond(state.path, known)
                    (stop.frontier.put if place <= stop.place else stop.frontier.arrive)(place, state)


def _can_pair(ours: CutPoint, theirs: CutPoint) -> bool:
    if ours.is_loop and theirs.is_loop:
        return theirs.place not in ours.visit.partners or ours.place not in theirs.visit.partners
    return not ours.is_loop and not theirs.is_loop and ours.event.shape == theirs.event.shape
