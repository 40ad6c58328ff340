"""Proves a pair of loops. A round is some iterations of each, and rounds go on while both sides come back.

Afterwards the hypothesis's symbols stand for the last round, in which at least one side has left its loop. So B cannot
loop for ever unless A does, and a side that is still at its head goes on from there.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ptxrw.proof.per_thread.bounds import COUNT_WIDTH
from ptxrw.proof.per_thread.code import Place
from ptxrw.proof.per_thread.comparison import Comparison
from ptxrw.proof.per_thread.context import Mark, ProofContext, ProofGoal, implies
from ptxrw.proof.per_thread.coverage import Coverage
from ptxrw.proof.per_thread.failures import FailureCause, ProofFailure
from ptxrw.proof.per_thread.footprint import MemoryCell
from ptxrw.proof.per_thread.frontier import Worklist
from ptxrw.proof.per_thread.hypothesis import CandidateInvariants
from ptxrw.proof.per_thread.partitions import true_ones
from ptxrw.proof.per_thread.regions import made_since
from ptxrw.proof.per_thread.sketch import LoopSummary, substituted
from ptxrw.proof.per_thread.state import Path, ThreadState, beyond, both
from ptxrw.proof.per_thread.thread import Log, ThreadAccess
from ptxrw.proof.per_thread.uniformity import Uniformity
from ptxrw.terms.term import FALSE, TRUE, Term, all_of, constant


class Induction:
    def __init__(
        self,
        judge: ProofContext,
        comparison: Comparison,
        sketches: Sequence[LoopSummary],
        passes: Sequence[int],
        path: Path,
    ) -> None:
        self._judge, self._comparison = judge, comparison
        self._sketches, self._passes, self._path = sketches, passes, path
        self._place = sketches[1].stop.where
        self._note_first_iteration()
        self._before = judge.world.names.count
        self._hypothesis = CandidateInvariants(judge, comparison, sketches, passes, path)

    def _note_first_iteration(self) -> None:
        """B may load ahead of its loop what A loads in the first iteration."""
        sketch, log = self._sketches[0], Log()
        sketch.stop.frontier.around(sketch.stop.place, sketch.entry.on(self._path), 1, log).first_stop()
        self._judge.logs[0].touches += [touch for touch in log.touches if not touch.region.is_private]

    def prove(
        self, run: Callable[[Worklist, Worklist], None], uniformity: Uniformity
    ) -> list[dict[Place, list[ThreadState]]]:
        """Gives the states in which the last round leaves each side."""
        judge, hypothesis = self._judge, self._hypothesis
        public = [region for region in hypothesis.swept if not region.is_private]
        entries = [sketch.entry for sketch in self._sketches]
        judge.require(self._comparison.equal_memory(entries[0], entries[1], self._place, public), self._path)
        judge.loops.append(self._before)
        uniformity.counts.add(hypothesis.count)
        mark = judge.mark()
        while True:
            frontiers, backs = self._round(run)
            if len(backs) < 2 or self._is_inductive(backs, mark):
                break
            judge.go_back(mark)
        again = both(backs[0].path, backs[1].path) if len(backs) == 2 else (FALSE,)
        if len(backs) == 2:
            self._require(list(self._comparison.equal_memory(backs[0], backs[1], self._place, public)), again)
            _replace_in_registers(frontiers, hypothesis.shared_results(backs))
        if uniformity.varies(all_of(beyond(again, self._path))):
            uniformity.counts.remove(hypothesis.count)
        judge.loops.pop()
        return self._last_round(frontiers, again)

    def _is_inductive(self, backs: Sequence[ThreadState], mark: Mark) -> bool:
        """The accesses come early: a weaker hypothesis would not mend them, and they give the best counterexamples."""
        again = both(backs[0].path, backs[1].path)
        if self._hypothesis.weaken_counting(backs, again):
            return False
        self._check_accesses(mark, again)
        return not self._hypothesis.weaken_equalities(backs, again)

    def _round(self, run: Callable[[Worklist, Worklist], None]) -> tuple[list[Worklist], list[ThreadState]]:
        hypothesis = self._hypothesis
        hypothesis.hold_on_entry()
        on_entry = substituted({hypothesis.count: constant(0, COUNT_WIDTH)})
        invariants = dict.fromkeys(hypothesis.invariants)
        # Where the loops are not entered the count is free, and so may be zero.
        everywhere = tuple(invariant for invariant in invariants if on_entry(invariant) is TRUE)
        self._judge.assume(all_of(everywhere))
        self._judge.assume(implies(self._path, all_of(beyond(tuple(invariants), everywhere))))
        self._judge.first_iterations.append(hypothesis.is_first_round)
        starts = [hypothesis.start(side) for side in range(2)]
        frontiers = [
            sketch.stop.frontier.around(sketch.stop.place, start.on(start.path), passes)
            for sketch, start, passes in zip(self._sketches, starts, self._passes, strict=True)
        ]
        with self._judge.world.reader.knowing(self._before, self._judge.normaliser(self._path)):
            run(*frontiers)
        backs = []
        for sketch, start, frontier in zip(self._sketches, starts, frontiers, strict=True):
            if (back := frontier.take(sketch.stop.place)) is not None:
                self._check_footprint(sketch, start, back)
                frontier.put(sketch.stop.place, back)
                backs.append(back)
        return frontiers, backs

    def _check_footprint(self, sketch: LoopSummary, start: ThreadState, back: ThreadState) -> None:
        """The hypothesis takes all that the sketch did not see change to stay as it is."""
        swept = [
            region for region in self._hypothesis.swept if not region.is_private or region in sketch.footprint.swept
        ]
        for change in sketch.footprint.changes(start, back, self._before):
            whole = change.region if isinstance(change, MemoryCell) else change
            if change not in sketch.symbols and whole not in swept:
                raise ProofFailure(
                    FailureCause.OUT_OF_STEP, f"it is not known how this loop changes {whole}", sketch.stop.where
                )

    def _check_accesses(self, mark: Mark, again: Path) -> None:
        """Those of the last round are checked later. So is one at a fixed address, which A may make after its loop."""
        judge = self._judge
        touches = judge.logs[1].touches
        ours, second = judge.logs[0].touches, self._sketches[1].stop.thread.side
        coverage = Coverage(judge.world, ours, second)
        if not all(map(coverage.is_plain, touches[mark.lengths[1][0] :])):
            ours += self._reads_of_the_round_before(ours[mark.lengths[0][0] :], again)
            coverage = Coverage(judge.world, ours, second)
        duties = []
        for touch in touches[mark.lengths[1][0] :]:
            owed = list(coverage.duties(touch))
            is_fixed = not made_since(self._before, touch.offset.term, touch.epoch)
            if is_fixed and not judge.holds(all_of(duty.claim for duty in owed), again):
                steady = (literal for literal in touch.path if not made_since(self._before, literal))
                touches.append(replace(touch, path=tuple(steady)))
            else:
                duties += owed
        self._require(duties, again)

    def _reads_of_the_round_before(self, touches: Sequence[ThreadAccess], again: Path) -> list[ThreadAccess]:
        """A may keep in a register what B loads again."""
        count, reader = self._hypothesis.count, self._judge.world.reader
        earlier, path = substituted({count: count - 1}), (*self._path, ~count.equals(0))
        return [
            replace(touch, offset=reader.offset(earlier(touch.offset.term)), path=path)
            for touch in touches
            if not touch.writes and not beyond(touch.path, again)
            if made_since(self._before, touch.offset.term, touch.epoch) == {count}
        ]

    def _require(self, duties: Sequence[ProofGoal], again: Path) -> None:
        """A failure is best shown in the last round, after which A has no more chances to fault."""
        try:
            self._judge.require(duties, again)
        except ProofFailure as failure:
            if failure.witness is not None:
                self._judge.require(duties, (*self._path, ~all_of(again)))
            raise

    def _last_round(self, frontiers: Sequence[Worklist], again: Path) -> list[dict[Place, list[ThreadState]]]:
        """Drops the states that cannot be. What all the others of a side have in their paths becomes a fact."""
        judge = self._judge
        for frontier, sketch, passes in zip(frontiers, self._sketches, self._passes, strict=True):
            if passes > 1:
                self._drop_impossible(frontier, frontier.waiting.keys() - {sketch.stop.place})
        implied = tuple(literal for frontier in frontiers for literal in self._settle(frontier))
        judge.assume(implies(self._path, ~all_of(beyond(again, (*self._path, *implied)))))
        for frontier, sketch in zip(frontiers, self._sketches, strict=True):
            self._drop_impossible(frontier, frontier.waiting.keys() & {sketch.stop.place})
            judge.assume(implies(self._path, all_of(self._settle(frontier))))
        return [frontier.waiting for frontier in frontiers]

    def _drop_impossible(self, frontier: Worklist, places: set[Place]) -> None:
        claims = {
            state: ~all_of(beyond(state.path, self._path))
            for place in sorted(places)
            for state in frontier.waiting[place]
        }
        impossible = true_ones(self._judge, claims, self._path)
        possible = {
            place: [each for each in states if each not in impossible] for place, states in frontier.waiting.items()
        }
        frontier.waiting = {place: states for place, states in possible.items() if states}

    def _settle(self, frontier: Worklist) -> Path:
        """Takes out of the paths what all of them have. As one of the states must be, that follows from the facts."""
        states = [state for each in frontier.waiting.values() for state in each]
        ways = [beyond(state.path, self._path) for state in states]
        settled = tuple(literal for literal in ways[0] if all(literal in way for way in ways)) if ways else ()
        for state in states:
            state.path = beyond(state.path, settled)
        return settled


def _replace_in_registers(frontiers: Sequence[Worklist], equals: Mapping[Term, Term]) -> None:
    for state in (state for frontier in frontiers for states in frontier.waiting.values() for state in states):
        state.registers = {register: equals.get(value, value) for register, value in state.registers.items()}
