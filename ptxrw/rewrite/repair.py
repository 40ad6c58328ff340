"""The fix loop: it finds faults, validates their fixes, applies them, and checks again."""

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

# Identifies a remedy even after other edits have moved it.
_RemedyKey: TypeAlias = tuple[str | None, ...]


@dataclass(frozen=True)
class Repair:
    """The outcome of fixing one file."""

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
        self._refused: dict[_RemedyKey, FixDecision] = {}

    def run(self) -> Repair:
        parts = parts_of(self._program, self._options)
        found = run_rules(self._program, parts, self._rules, self._options, self._budget)
        detections, unfinished = found.detections, []
        for _ in range(MAX_ROUNDS):
            if not (candidates := self._candidates(detections)):
                break
            self._apply(candidates)
            edited = dict.fromkeys(proposal.function for proposal in candidates)
            detections = run_rules(self._program, edited, self._rules, self._options, self._budget).detections
        else:
            unfinished = [
                Undecided(f"fixing stopped after {MAX_ROUNDS} rounds, with edits still on offer", Cause.WORK_LIMIT)
            ]
        if self._applied:
            # The report on the result gets a time limit of its own, since fixing may have used up the first.
            found = run_rules(self._program, parts, self._rules, self._options, Deadline.after(self._options.timeout))
        reporter = Reporter(self._program)
        left = [reporter.finding(detection, self._refused_fix(detection)) for detection in found.detections]
        found.undecided += unfinished
        return Repair(self._program.source, tuple(self._applied), report_of(left, found))

    def _candidates(self, detections: Iterable[Detection]) -> dict[Proposal, list[Detection]]:
        """Returns the best untried remedy of each detection, as far as they can be validated together."""
        offered: dict[Proposal, list[Detection]] = {}
        for detection in detections:
            remedies = (remedy for remedy in detection.diagnosis.remedies if remedy.safe or self._options.unsafe_fixes)
            remedy = next((remedy for remedy in remedies if self._key_of(detection, remedy) not in self._refused), None)
            if remedy is not None and detection.function is not None:
                offered.setdefault(Proposal(detection.rule, detection.function, remedy), []).append(detection)
        return {proposal: offered[proposal] for proposal in _compatible(offered)}

    def _apply(self, candidates: dict[Proposal, list[Detection]]) -> None:
        validator = FixValidator(self._program, self._options, self._budget)
        decisions = _decide(validator, list(candidates))
        reporter = Reporter(self._program)
        for proposal, decision in decisions.items():
            for detection in candidates[proposal]:
                if decision.accepted:
                    self._applied.append(
                        reporter.finding(detection, fix_of(self._program.source, proposal.remedy, decision))
                    )
                else:
                    self._refused[self._key_of(detection, proposal.remedy)] = decision
        self._program = validator.edited(proposal for proposal, decision in decisions.items() if decision.accepted)

    def _key_of(self, detection: Detection, remedy: Remedy) -> _RemedyKey:
        node = node_at(detection.diagnosis.place)
        statement = self._program.source.text[node.start : node.end]
        return (
            detection.rule.name,
            detection.function,
            statement,
            remedy.description,
            *(edit.text for edit in remedy.edits),
        )

    def _refused_fix(self, detection: Detection) -> Fix | None:
        for remedy in detection.diagnosis.remedies:
            if decision := self._refused.get(self._key_of(detection, remedy)):
                return fix_of(self._program.source, remedy, decision)
        return None


def _compatible(proposals: Iterable[Proposal]) -> list[Proposal]:
    """Picks proposals that do not overlap. An unsafe one, which no proof covers, has its function to itself."""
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


def _decide(validator: FixValidator, proposals: Sequence[Proposal]) -> dict[Proposal, FixDecision]:
    """Accepts or refuses each proposal. That takes one proof for each function if all its proposals hold."""
    together = validator.validate(proposals)
    decisions: dict[Proposal, FixDecision] = {}
    for function, own in by_function(proposals).items():
        decision = together[function]
        # An edit to another function may be why the text does not parse.
        decisions |= _bisect(validator, own, decision if decision.accepted or len(together) == 1 else None)
    return decisions


def _bisect(
    validator: FixValidator, proposals: list[Proposal], known: FixDecision | None
) -> dict[Proposal, FixDecision]:
    """Bisects the proposals for one function until those at fault are isolated."""
    decisions: dict[Proposal, FixDecision] = {}
    refusals: Counter[Rule] = Counter()
    kept: list[Proposal] = []
    pending = [proposals]
    while pending:
        group = pending.pop()
        skipped = [each for each in group if refusals[each.rule] >= MAX_REFUSED_CLEANUPS]
        decisions |= dict.fromkeys(
            skipped, FixDecision(False, "not tried: several edits of this rule were refused here")
        )
        if not (group := [each for each in group if each not in decisions]):
            continue
        decision, known = known or validator.validate(kept + group)[group[0].function], None
        if decision.accepted:
            decisions |= dict.fromkeys(group, decision)
            kept += group
        elif len(group) == 1:
            decisions[group[0]] = decision
            refusals[group[0].rule] += group[0].rule.category is Category.CLEANUP
        else:
            pending += [group[len(group) // 2 :], group[: len(group) // 2]]
    return decisions
