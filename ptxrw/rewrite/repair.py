"""The fix loop: find, prove, apply, and look again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ptxrw.deadline import Deadline
from ptxrw.findings import Category, Finding, Fix, Report
from ptxrw.isa.binding import bind
from ptxrw.isa.program import PtxProgram
from ptxrw.rewrite.catalogue import selected_rules
from ptxrw.rewrite.options import Options
from ptxrw.rewrite.passes import Remedy, Rule, node_at
from ptxrw.rewrite.runner import Detection, Reporter, parts_of, report_of, run_rules
from ptxrw.rewrite.validation import FixDecision, FixValidator, Proposal, by_function, fix_of
from ptxrw.syntax.parser import parse
from ptxrw.syntax.source import Source
from ptxrw.undecided import Cause, Undecided

# One edit can make way for the next, and users' rules can undo each other for ever.
MAX_ROUNDS = 40
# Singling out an edit takes several proofs of its whole function, and a wrong rule may offer thousands.
MAX_REFUSED_CLEANUPS = 4

# A remedy as it can be known again after other edits have moved it.
_Identity: TypeAlias = tuple[str | None, ...]


@dataclass(frozen=True)
class Repair:
    source: Source
    applied: tuple[Finding, ...]  # each with its fix, and its line in the text that the fix was applied to
    remaining: Report  # about the repaired text


def repair(source: Source, options: Options) -> Repair:
    return _FixLoop(bind(parse(source)), options).run()


class _FixLoop:
    def __init__(self, program: PtxProgram, options: Options) -> None:
        self._program = program
        self._options = options
        self._rules = selected_rules(options)
        self._budget = Deadline.after(options.timeout)
        self._applied: list[Finding] = []
        self._refused: dict[_Identity, FixDecision] = {}

    def run(self) -> Repair:
        parts = parts_of(self._program, self._options)
        found = run_rules(self._program, parts, self._rules, self._options, self._budget)
        observations, unfinished = found.observations, []
        for _ in range(MAX_ROUNDS):
            if not (candidates := self._candidates(observations)):
                break
            self._apply(candidates)
            busy = dict.fromkeys(proposal.function for proposal in candidates)
            observations = run_rules(self._program, busy, self._rules, self._options, self._budget).observations
        else:
            unfinished = [
                Undecided(f"fixing stopped after {MAX_ROUNDS} rounds, with edits still on offer", Cause.WORK_LIMIT)
            ]
        if self._applied:
            # What is said of the result must not suffer from time spent on the way there.
            found = run_rules(self._program, parts, self._rules, self._options, Deadline.after(self._options.timeout))
        reporter = Reporter(self._program)
        left = [reporter.finding(seen, self._refused_fix(seen)) for seen in found.observations]
        found.undecided += unfinished
        return Repair(self._program.source, tuple(self._applied), report_of(left, found))

    def _candidates(self, observations: Iterable[Detection]) -> dict[Proposal, list[Detection]]:
        """The best untried remedy of each observation, as far as they can be judged together."""
        offered: dict[Proposal, list[Detection]] = {}
        for seen in observations:
            remedies = (remedy for remedy in seen.diagnosis.remedies if remedy.safe or self._options.unsafe_fixes)
            remedy = next((remedy for remedy in remedies if self._identity(seen, remedy) not in self._refused), None)
            if remedy is not None and seen.function is not None:
                offered.setdefault(Proposal(seen.rule, seen.function, remedy), []).append(seen)
        return {proposal: offered[proposal] for proposal in _compatible(offered)}

    def _apply(self, candidates: dict[Proposal, list[Detection]]) -> None:
        trial = FixValidator(self._program, self._options, self._budget)
        rulings = _sift(trial, list(candidates))
        reporter = Reporter(self._program)
        for proposal, ruling in rulings.items():
            for seen in candidates[proposal]:
                if ruling.accepted:
                    self._applied.append(reporter.finding(seen, fix_of(self._program.source, proposal.remedy, ruling)))
                else:
                    self._refused[self._identity(seen, proposal.remedy)] = ruling
        self._program = trial.edited(proposal for proposal, ruling in rulings.items() if ruling.accepted)

    def _identity(self, seen: Detection, remedy: Remedy) -> _Identity:
        node = node_at(seen.diagnosis.place)
        statement = self._program.source.text[node.start : node.end]
        return (seen.rule.name, seen.function, statement, remedy.description, *(edit.text for edit in remedy.edits))

    def _refused_fix(self, seen: Detection) -> Fix | None:
        for remedy in seen.diagnosis.remedies:
            if ruling := self._refused.get(self._identity(seen, remedy)):
                return fix_of(self._program.source, remedy, ruling)
        return None


def _compatible(proposals: Iterable[Proposal]) -> list[Proposal]:
    """Those that touch no text twice. An unsafe one, which no proof covers, has its function to itself."""
    chosen: list[Proposal] = []
    first_in: dict[str, Proposal] = {}
    claimed: dict[int, object] = {}
    for proposal in sorted(proposals, key=lambda proposal: not proposal.remedy.safe):
        if first_in.setdefault(proposal.function, proposal) is not proposal and not proposal.remedy.safe:
            continue
        claims = {offset: edit for edit in proposal.remedy.edits for offset in range(edit.start, edit.end)}
        inserted = (edit for edit in proposal.remedy.edits if edit.start == edit.end)
        if any(claimed.get(offset, edit) != edit for offset, edit in claims.items()):
            continue
        if any(edit.start in claimed and claimed.get(edit.start - 1) is claimed[edit.start] for edit in inserted):
            continue
        claimed |= claims
        chosen.append(proposal)
    return chosen


def _sift(trial: FixValidator, proposals: Sequence[Proposal]) -> dict[Proposal, FixDecision]:
    """One proof for each function, if all its proposals hold."""
    together = trial.judge(proposals)
    rulings: dict[Proposal, FixDecision] = {}
    for function, own in by_function(proposals).items():
        ruling = together[function]
        # An edit to another function may be why the text does not parse.
        rulings |= _bisect(trial, own, ruling if ruling.accepted or len(together) == 1 else None)
    return rulings


def _bisect(trial: FixValidator, proposals: list[Proposal], known: FixDecision | None) -> dict[Proposal, FixDecision]:
    """Halves the proposals for one function until those at fault stand alone."""
    rulings: dict[Proposal, FixDecision] = {}
    refusals: Counter[Rule] = Counter()
    kept: list[Proposal] = []
    pending = [proposals]
    while pending:
        group = pending.pop()
        hopeless = [each for each in group if refusals[each.rule] >= MAX_REFUSED_CLEANUPS]
        rulings |= dict.fromkeys(
            hopeless, FixDecision(False, "not tried: several edits of this rule were refused here")
        )
        if not (group := [each for each in group if each not in rulings]):
            continue
        ruling, known = known or trial.judge(kept + group)[group[0].function], None
        if ruling.accepted:
            rulings |= dict.fromkeys(group, ruling)
            kept += group
        elif len(group) == 1:
            rulings[group[0]] = ruling
            refusals[group[0].rule] += group[0].rule.category is Category.CLEANUP
        else:
            pending += [group[len(group) // 2 :], group[: len(group) // 2]]
    return rulings
