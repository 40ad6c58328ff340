"""Proves a pair of loops by induction over rounds. A round is a fixed number of iterations of each loop.

Rounds go on while both sides come back to their heads. Afterwards the hypothesis's symbols stand for the last round, in
which at least one side has left its loop. So B cannot loop for ever unless A does, and a side that is still at its head
goes on from there.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ptxrw.proof.per_thread.code import ProgramPoint
from ptxrw.proof.per_thread.comparison import StateComparison
from ptxrw.proof.per_thread.context import Checkpoint, ProofContext, ProofGoal, implies
from ptxrw.proof.per_thread.coverage import AccessCoverage
from ptxrw.proof.per_thread.failures import FailureCause, ProofFailure
from ptxrw.proof.per_thread.invariants import COUNT_WIDTH, CandidateInvariants, provable
from ptxrw.proof.per_thread.regions import made_since
from ptxrw.proof.per_thread.state import Path, ThreadState, conjoin, without
from ptxrw.proof.per_thread.summary import LoopSummary, MemoryCell, substituted
from ptxrw.proof.per_thread.thread import ThreadAccess, ThreadLog
from ptxrw.proof.per_thread.uniformity import ConvergenceCheck
from ptxrw.proof.per_thread.worklist import Worklist
from ptxrw.terms.term import FALSE, TRUE, Term, all_of, constant


class Induction:
    def __init__(
        self,
        context: ProofContext,
        comparison: StateComparison,
        summaries: Sequence[LoopSummary],
        iterations: Sequence[int],
        path: Path,
    ) -> None:
        self._context, self._comparison = context, comparison
        self._summaries, self._iterations, self._path = summaries, iterations, path
        self._where = summaries[1].cut.where
        self._note_first_iteration()
        self._before = context.env.fresh.count
        self._hypothesis = CandidateInvariants(context, comparison, summaries, iterations, path)

    def _note_first_iteration(self) -> None:
        """Logs the accesses of A's first iteration, since B may hoist those loads out of its loop."""
        summary, log = self._summaries[0], ThreadLog()
        summary.cut.worklist.for_loop(summary.cut.point, summary.entry.on(self._path), 1, log).first_cut()
        self._context.logs[0].accesses += [access for access in log.accesses if not access.region.is_private]

    def prove(
        self, run: Callable[[Worklist, Worklist], None], uniformity: ConvergenceCheck
    ) -> list[dict[ProgramPoint, list[ThreadState]]]:
        """Returns the states in which the last round leaves each side."""
        context, hypothesis = self._context, self._hypothesis
        public = [region for region in hypothesis.havocked if not region.is_private]
        entries = [summary.entry for summary in self._summaries]
        context.require(self._comparison.equal_memory(entries[0], entries[1], self._where, public), self._path)
        context.loops.append(self._before)
        uniformity.counts.add(hypothesis.count)
        mark = context.mark()
        while True:
            worklists, back_states = self._round(run)
            if len(back_states) < 2 or self._is_inductive(back_states, mark):
                break
            context.roll_back(mark)
        continues = conjoin(back_states[0].path, back_states[1].path) if len(back_states) == 2 else (FALSE,)
        if len(back_states) == 2:
            self._require(
                list(self._comparison.equal_memory(back_states[0], back_states[1], self._where, public)), continues
            )
            _replace_in_registers(worklists, hypothesis.shared_results(back_states))
        if uniformity.varies(all_of(without(continues, self._path))):
            uniformity.counts.remove(hypothesis.count)
        context.loops.pop()
        return self._last_round(worklists, continues)

    def _is_inductive(self, back_states: Sequence[ThreadState], mark: Checkpoint) -> bool:
        """Weakens the hypothesis by what the round does not preserve, and says whether that was nothing.

        The accesses are checked early: a weaker hypothesis would not help them, and they give the best counterexamples.
        """
        continues = conjoin(back_states[0].path, back_states[1].path)
        if self._hypothesis.weaken_bounds(back_states, continues):
            return False
        self._check_accesses(mark, continues)
        return not self._hypothesis.weaken_equalities(back_states, continues)

    def _round(self, run: Callable[[Worklist, Worklist], None]) -> tuple[list[Worklist], list[ThreadState]]:
        hypothesis = self._hypothesis
        hypothesis.check_on_entry()
        on_entry = substituted({hypothesis.count: constant(0, COUNT_WIDTH)})
        invariants = dict.fromkeys(hypothesis.invariants)
        # Where the loops are not entered the count is free, and so may be zero.
        everywhere = tuple(invariant for invariant in invariants if on_entry(invariant) is TRUE)
        self._context.assume(all_of(everywhere))
        self._context.assume(implies(self._path, all_of(without(tuple(invariants), everywhere))))
        self._context.first_iterations.append(hypothesis.is_first_round)
        starts = [hypothesis.start(side) for side in range(2)]
        worklists = [
            summary.cut.worklist.for_loop(summary.cut.point, start.on(start.path), iterations)
            for summary, start, iterations in zip(self._summaries, starts, self._iterations, strict=True)
        ]
        with self._context.env.reader.within_loop(self._before, self._context.normaliser(self._path)):
            run(*worklists)
        back_states = []
        for summary, start, worklist in zip(self._summaries, starts, worklists, strict=True):
            if (back := worklist.take(summary.cut.point)) is not None:
                self._check_footprint(summary, start, back)
                worklist.put(summary.cut.point, back)
                back_states.append(back)
        return worklists, back_states

    def _check_footprint(self, summary: LoopSummary, start: ThreadState, back: ThreadState) -> None:
        """Checks that the round changes only what the summary saw change, since the hypothesis keeps the rest."""
        havocked = [
            region
            for region in self._hypothesis.havocked
            if not region.is_private or region in summary.footprint.havocked
        ]
        for change in summary.footprint.changes(start, back, self._before):
            whole = change.region if isinstance(change, MemoryCell) else change
            if change not in summary.symbols and whole not in havocked:
                raise ProofFailure(
                    FailureCause.UNPAIRED, f"it is not known how this loop changes {whole}", summary.cut.where
                )

    def _check_accesses(self, mark: Checkpoint, continues: Path) -> None:
        """Checks B's accesses in a round that is not the last.

        One at a fixed address may be left for later, since A may make it after its loop.
        """
        context = self._context
        for log, lengths, regions in zip(context.logs, mark.lengths, context.stored_in_each_round, strict=True):
            writes = (access for access in log.accesses[lengths[0] :] if access.writes)
            regions.update(each.region for each in writes if not made_since(self._before, each.offset.term, each.epoch))
        accesses = context.logs[1].accesses
        ours, second = context.logs[0].accesses, self._summaries[1].cut.thread.side
        coverage = AccessCoverage(context.env, ours, second)
        if not all(map(coverage.is_trivially_covered, accesses[mark.lengths[1][0] :])):
            ours += self._reads_of_the_round_before(ours[mark.lengths[0][0] :], continues)
            coverage = AccessCoverage(context.env, ours, second)
        goals = []
        for access in accesses[mark.lengths[1][0] :]:
            needed = list(coverage.goals(access))
            is_fixed = not made_since(self._before, access.offset.term, access.epoch)
            if is_fixed and not context.holds(all_of(goal.claim for goal in needed), continues):
                invariant = (literal for literal in access.path if not made_since(self._before, literal))
                accesses.append(replace(access, path=tuple(invariant)))
            else:
                goals += needed
        self._require(goals, continues)

    def _reads_of_the_round_before(self, accesses: Sequence[ThreadAccess], continues: Path) -> list[ThreadAccess]:
        """Returns A's reads as the previous round made them, since A may keep in a register what B loads again."""
        count, reader = self._hypothesis.count, self._context.env.reader
        earlier, path = substituted({count: count - 1}), (*self._path, ~count.equals(0))
        return [
            replace(access, offset=reader.offset(earlier(access.offset.term)), path=path)
            for access in accesses
            if not access.writes and not without(access.path, continues)
            if made_since(self._before, access.offset.term, access.epoch) == {count}
        ]

    def _require(self, goals: Sequence[ProofGoal], continues: Path) -> None:
        """Requires the goals. A witness in the last round is preferred, as A then has no more chances to fault."""
        try:
            self._context.require(goals, continues)
        except ProofFailure as failure:
            if failure.witness is not None:
                self._context.require(goals, (*self._path, ~all_of(continues)))
            raise

    def _last_round(
        self, worklists: Sequence[Worklist], continues: Path
    ) -> list[dict[ProgramPoint, list[ThreadState]]]:
        """Drops the unreachable states, and makes a fact of what the paths of all other states of a side share."""
        context = self._context
        for worklist, summary, iterations in zip(worklists, self._summaries, self._iterations, strict=True):
            if iterations > 1:
                self._drop_impossible(worklist, worklist.waiting.keys() - {summary.cut.point})
        implied = tuple(literal for worklist in worklists for literal in self._factor_out_common(worklist))
        context.assume(implies(self._path, ~all_of(without(continues, (*self._path, *implied)))))
        for worklist, summary in zip(worklists, self._summaries, strict=True):
            self._drop_impossible(worklist, worklist.waiting.keys() & {summary.cut.point})
            context.assume(implies(self._path, all_of(self._factor_out_common(worklist))))
        return [worklist.waiting for worklist in worklists]

    def _drop_impossible(self, worklist: Worklist, points: set[ProgramPoint]) -> None:
        claims = {
            state: ~all_of(without(state.path, self._path))
            for point in sorted(points)
            for state in worklist.waiting[point]
        }
        impossible = provable(self._context, claims, self._path)
        possible = {
            point: [each for each in states if each not in impossible] for point, states in worklist.waiting.items()
        }
        worklist.waiting = {point: states for point, states in possible.items() if states}

    def _factor_out_common(self, worklist: Worklist) -> Path:
        """Removes and returns the literals that all paths share. They are facts, as one of the paths is taken."""
        states = [state for each in worklist.waiting.values() for state in each]
        paths = [without(state.path, self._path) for state in states]
        common = tuple(literal for literal in paths[0] if all(literal in path for path in paths)) if paths else ()
        for state in states:
            state.path = without(state.path, common)
        return common


def _replace_in_registers(worklists: Sequence[Worklist], equals: Mapping[Term, Term]) -> None:
    for state in (state for worklist in worklists for states in worklist.waiting.values() for state in states):
        state.registers = {register: equals.get(value, value) for register, value in state.registers.items()}
