"""The fix loop: it finds faults, validates their fixes, applies them, and checks again."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from ptxrw.deadline import Deadline
from ptxrw.findings import Finding, Fix, Report
from ptxrw.isa.binding import bind
from ptxrw.isa.program import PtxProgram
from ptxrw.rewrite.batches import compatible, decide_each
from ptxrw.rewrite.catalogue import selected_rules
from ptxrw.rewrite.options import Options
from ptxrw.rewrite.passes import Remedy, node_at
from ptxrw.rewrite.runner import Detection, Reporter, parts_of, report_of, run_rules
from ptxrw.rewrite.validation import FixDecision, FixValidator, Proposal, fix_of
from ptxrw.syntax.parser import parse
from ptxrw.syntax.source import Source
from ptxrw.undecided import Cause, Undecided

# One edit can make way for the next, and users' rules can undo each other for ever.
MAX_ROUNDS = 40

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
        return {proposal: offered[proposal] for proposal in compatible(offered)}

    def _apply(self, candidates: dict[Proposal, list[Detection]]) -> None:
        validator = FixValidator(self._program, self._options, self._budget)
        decisions = decide_each(validator, list(candidates))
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
