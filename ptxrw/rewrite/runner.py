"""Runs rules over a program, and turns their diagnoses into findings, which do not refer to the program."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from ptxrw.budget import TIME_IS_UP, Budget
from ptxrw.errors import UsageError
from ptxrw.findings import Finding, Fix, Origin, Related, Report, Severity, Verdict
from ptxrw.isa.program import PtxOperation, PtxProgram
from ptxrw.isa.source_map import SourceMap, authors_line
from ptxrw.rewrite.options import Options
from ptxrw.rewrite.passes import Diagnosis, ModuleSubject, Place, Rule, Subject, node_at
from ptxrw.syntax.source import Source
from ptxrw.undecided import Cause, Undecided, UndecidedError


class Detection(NamedTuple):
    """A diagnosis, with the rule that made it and the function that it is about."""

    rule: Rule
    function: str | None
    diagnosis: Diagnosis


@dataclass
class RuleResults:
    detections: list[Detection] = field(default_factory=list)
    undecided: list[Undecided] = field(default_factory=list)


def parts_of(program: PtxProgram, options: Options) -> list[str | None]:
    """Returns the parts that are checked one by one: None for the module itself, and each function by name."""
    if options.kernel is None:
        return [None, *program.routines]
    if options.kernel not in program.routines:
        defined = ", ".join(program.routines) or "none"
        raise UsageError(f"{program.source.path} has no function named {options.kernel!r}; it defines: {defined}")
    return [None, options.kernel]


def run_rules(
    program: PtxProgram, parts: Iterable[str | None], rules: Sequence[Rule], options: Options, budget: Budget
) -> RuleResults:
    found = RuleResults()
    for part in parts:
        if part is None:
            subject = ModuleSubject(program, options, budget)
        else:
            subject = Subject(program, options, budget, program.routines[part])
        _run_on_part(subject, part, rules, found)
    return found


def _run_on_part(subject: ModuleSubject, part: str | None, rules: Sequence[Rule], found: RuleResults) -> None:
    source, missed_before = subject.source, len(subject.deadline.missed)
    stopped: dict[Undecided, list[str]] = {}
    for rule in rules:
        try:
            subject.deadline.check()
            for diagnosis in (
                rule.check_function(subject) if isinstance(subject, Subject) else rule.check_module(subject)
            ):
                if not _is_suppressed(source, source.line_of(node_at(diagnosis.place).start), rule):
                    found.detections.append(Detection(rule, part, diagnosis))
        except UndecidedError as error:
            stopped.setdefault(error.undecided, []).append(rule.name)
    gaps = [Undecided(gap) if isinstance(gap, str) else gap for gap in dict.fromkeys(subject.gaps)]
    gaps += (replace(gap, reason=f"{gap.reason} ({', '.join(names)})") for gap, names in stopped.items())
    if len(subject.deadline.missed) > missed_before and all(gap.kind is not Cause.TIME_LIMIT for gap in gaps):
        gaps.append(Undecided(f"a search stopped early: {TIME_IS_UP}", Cause.TIME_LIMIT))
    found.undecided += [gap if part is None else gap.within(part) for gap in gaps]


_SUPPRESSION = re.compile(r"//\s*ptxrw:\s*ignore\[([^\[\]]*)\]")


def _is_suppressed(source: Source, line: int, rule: Rule) -> bool:
    """Whether `// ptxrw: ignore[rule, ...]` ends the line, or stands alone on the line before."""
    comments = [_SUPPRESSION.search(source.line_text(line))]
    if line > 1:
        comments.append(_SUPPRESSION.match(source.line_text(line - 1).lstrip()))
    names = {name.strip() for comment in comments if comment for name in comment[1].split(",")}
    return rule.name in names or rule.category in names


_EXCERPT_LENGTH = 500


class Reporter:
    def __init__(self, program: PtxProgram) -> None:
        self._program = program
        self._source = program.source

    def finding(self, detection: Detection, fix: Fix | None = None) -> Finding:
        diagnosis = detection.diagnosis
        line, frames = self._line(diagnosis.place), self._frames(diagnosis.place)
        return Finding(
            rule=detection.rule.name,
            category=detection.rule.category,
            severity=diagnosis.severity,
            path=self._source.path,
            line=line,
            column=self._source.column_of(node_at(diagnosis.place).start),
            message=diagnosis.message,
            excerpt=self._excerpt(line),
            function=detection.function,
            origin=authors_line(frames),
            related=tuple(self._related(place, message) for place, message in diagnosis.related),
            fix=fix,
            witness=diagnosis.witness,
            frames=frames,
        )

    def _line(self, place: Place) -> int:
        return self._source.line_of(node_at(place).start)

    def _excerpt(self, line: int) -> str:
        return self._source.line_text(line)[:_EXCERPT_LENGTH]

    def _related(self, place: Place, message: str) -> Related:
        return Related(self._line(place), message, self._excerpt(self._line(place)), authors_line(self._frames(place)))

    def _frames(self, place: Place) -> tuple[Origin, ...]:
        if not (isinstance(place, PtxOperation) and place.location):
            return ()
        return self._source_map.frames_at(node_at(place).start)

    @cached_property
    def _source_map(self) -> SourceMap:
        return SourceMap(self._source, self._program.module)


def report_of(findings: Iterable[Finding], results: RuleResults) -> Report:
    ordered = tuple(sorted(findings, key=lambda finding: (finding.line, finding.column, finding.rule)))
    faulty = any(finding.severity is not Severity.NOTE for finding in ordered)
    return Report(Verdict.FINDINGS if faulty else Verdict.CLEAN, ordered, undecided=tuple(results.undecided))
