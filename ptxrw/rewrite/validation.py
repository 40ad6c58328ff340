"""The one gateway for edits: it applies them to the text, parses that again, and trusts nothing that the rule said."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from ptxrw.budget import Budget
from ptxrw.errors import InputError
from ptxrw.findings import Category, Fix, Severity
from ptxrw.isa.binding import bind
from ptxrw.isa.program import PtxProgram
from ptxrw.proof.outcomes import Proved, Refuted
from ptxrw.rewrite.catalogue import all_rules, selected_rules
from ptxrw.rewrite.options import Options
from ptxrw.rewrite.passes import Remedy, Rule
from ptxrw.rewrite.patches import diff_of
from ptxrw.rewrite.runner import Detection, run_rules
from ptxrw.syntax.edits import Edit, apply_edits
from ptxrw.syntax.parser import parse
from ptxrw.syntax.source import Source
from ptxrw.syntax.tree import Function
from ptxrw.undecided import UndecidedError


class Proposal(NamedTuple):
    rule: Rule
    function: str
    remedy: Remedy


class FixDecision(NamedTuple):
    accepted: bool
    evidence: str


def fix_of(source: Source, remedy: Remedy, decision: FixDecision) -> Fix:
    is_proved = decision.accepted and remedy.safe
    return Fix(remedy.description, diff_of(source, remedy.edits), remedy.safe, is_proved, decision.evidence)


def edits_of(proposals: Iterable[Proposal]) -> list[Edit]:
    """Returns the edits without duplicates, since several findings may share one."""
    return list(dict.fromkeys(edit for proposal in proposals for edit in proposal.remedy.edits))


def by_function(proposals: Iterable[Proposal]) -> dict[str, list[Proposal]]:
    groups: dict[str, list[Proposal]] = {}
    for proposal in proposals:
        groups.setdefault(proposal.function, []).append(proposal)
    return groups


class _Faults(NamedTuple):
    """Counts the errors and warnings of one function by rule."""

    every: Counter[Rule]
    wrong_by_the_isa: Counter[Rule]  # the hazards whose remedies are all unsafe
    gaps: list[str]


class FixValidator:
    """Accepts or refuses proposed edits of one program."""

    def __init__(self, program: PtxProgram, options: Options, budget: Budget) -> None:
        self._program = program
        self._options = options
        self._budget = budget
        self._faults_before: dict[tuple[str, tuple[Rule, ...]], _Faults] = {}
        self._last: tuple[set[Edit], PtxProgram] = set(), program

    def edited(self, proposals: Iterable[Proposal]) -> PtxProgram:
        """Returns the edited program. The last one is cached, as it is needed again if its edits are accepted."""
        edits = edits_of(proposals)
        if set(edits) != self._last[0]:
            self._last = set(edits), bind(parse(apply_edits(self._program.source, edits)))
        return self._last[1]

    def validate(self, proposals: Sequence[Proposal]) -> dict[str, FixDecision]:
        """Decides on all the proposals for each function together. They must not overlap."""
        groups = by_function(proposals)
        try:
            self._budget.check()
            after = self.edited(proposals)
        except (InputError, UndecidedError) as error:
            return dict.fromkeys(groups, FixDecision(False, f"the edit could not be tried: {error}"))
        if _outside_bodies(after, groups) != _outside_bodies(self._program, groups):
            return dict.fromkeys(groups, FixDecision(False, "the edit reaches outside its function's body"))
        return {function: self._decide(after, function, own) for function, own in groups.items()}

    def _decide(self, after: PtxProgram, function: str, proposals: Sequence[Proposal]) -> FixDecision:
        from ptxrw.proof.edit import check_refinement  # `lint` never pays for the prover

        try:
            if reason := self._reason_to_refuse(after, function, proposals):
                return FixDecision(False, reason)
            if not all(proposal.remedy.safe for proposal in proposals):
                return FixDecision(True, "it changes behaviour; the finding is gone and no new one appears")
            outcome = check_refinement(self._program, after, function, self._budget)
        except UndecidedError as error:
            return FixDecision(False, f"not proved: {error}")
        if isinstance(outcome, Proved):
            return FixDecision(True, "the new code refines the old for every input and launch")
        return FixDecision(False, f"refuted: {outcome.explanation}" if isinstance(outcome, Refuted) else outcome.reason)

    def _reason_to_refuse(self, after: PtxProgram, function: str, proposals: Sequence[Proposal]) -> str | None:
        """Returns a reason to refuse an edit that leaves its finding in place, introduces another or hides one."""
        fixed = Counter(proposal.rule for proposal in proposals if proposal.rule.category is not Category.CLEANUP)
        safe = all(proposal.remedy.safe for proposal in proposals)
        rules = tuple(rule for rule in self._guarding_rules if rule in fixed or not (safe and rule.deep))
        if (function, rules) not in self._faults_before:
            self._faults_before[function, rules] = self._faults(self._program, function, rules)
        before, left = self._faults_before[function, rules], self._faults(after, function, rules)
        if introduced := left.every - before.every:
            return f"the edit brings a finding of {next(iter(introduced)).name}"
        if any(left.every[rule] > max(0, before.every[rule] - count) for rule, count in fixed.items()):
            return "the finding is still there after the edit"
        if safe and (hidden := before.wrong_by_the_isa - left.every):
            return f"the edit hides a finding of {next(iter(hidden)).name}, whose fix is not safe"
        return f"the edited code could not be checked: {left.gaps[0]}" if left.gaps and not safe else None

    @cached_property
    def _guarding_rules(self) -> list[Rule]:
        """The rules that an edit must not newly break: the selected ones, the default ones, and all `isa` rules."""
        wanted = {*selected_rules(self._options), *selected_rules(replace(self._options, select=()))}
        return [
            rule
            for rule in all_rules(self._options.rule_files)
            if rule.category is Category.ISA or (rule in wanted and rule.category is not Category.CLEANUP)
        ]

    def _faults(self, program: PtxProgram, function: str, rules: Sequence[Rule]) -> _Faults:
        found = run_rules(program, [function], rules, self._options, self._budget)
        self._budget.check()
        faults = [detection for detection in found.detections if detection.diagnosis.severity is not Severity.NOTE]
        wrong = Counter(detection.rule for detection in filter(_needs_the_author, faults))
        return _Faults(Counter(detection.rule for detection in faults), wrong, list(map(str, found.undecided)))


def _needs_the_author(detection: Detection) -> bool:
    remedies = detection.diagnosis.remedies
    is_hazard = detection.rule.category is Category.HAZARD
    return is_hazard and bool(remedies) and not any(remedy.safe for remedy in remedies)


def _outside_bodies(program: PtxProgram, functions: Iterable[str]) -> list[str]:
    """Returns the text around the bodies of these functions."""
    names, text = set(functions), program.source.text
    pieces, start = [], 0
    for statement in program.module.statements:
        if isinstance(statement, Function) and statement.name in names and statement.body is not None:
            pieces.append(text[start : statement.body.start])
            start = statement.body.end
    return [*pieces, text[start:]]
