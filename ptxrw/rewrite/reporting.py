"""Turns what rules observed into findings, which stand without the program."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from ptxrw.findings import Finding, Fix, Origin, Related, Report, Severity, Verdict
from ptxrw.isa.program import PtxOperation, PtxProgram
from ptxrw.rewrite.passes import Place, node_at
from ptxrw.rewrite.survey import Observation, Survey
from ptxrw.syntax.tree import Directive

_EXCERPT_LENGTH = 500


class Reporter:
    def __init__(self, program: PtxProgram) -> None:
        self._program = program
        self._source = program.source

    def finding(self, observation: Observation, fix: Fix | None = None) -> Finding:
        diagnosis = observation.diagnosis
        line = self._line(diagnosis.place)
        return Finding(
            rule=observation.rule.name,
            category=observation.rule.category,
            severity=diagnosis.severity,
            path=self._source.path,
            line=line,
            column=self._source.column_of(node_at(diagnosis.place).start),
            message=diagnosis.message,
            excerpt=self._excerpt(line),
            function=observation.function,
            origin=self._origin(diagnosis.place),
            related=tuple(self._related(place, message) for place, message in diagnosis.related),
            fix=fix,
            witness=diagnosis.witness,
        )

    def _line(self, place: Place) -> int:
        return self._source.line_of(node_at(place).start)

    def _excerpt(self, line: int) -> str:
        return self._source.line_text(line)[:_EXCERPT_LENGTH]

    def _related(self, place: Place, message: str) -> Related:
        return Related(self._line(place), message, self._excerpt(self._line(place)))

    def _origin(self, place: Place) -> Origin | None:
        match place.location.arguments[:3] if isinstance(place, PtxOperation) and place.location else ():
            # Line 0 marks code that no source line stands behind.
            case (file, line, column) if file in self._files and line.isdecimal() and column.isdecimal() and int(line):
                return Origin(self._files[file], int(line), int(column))
        return None

    @cached_property
    def _files(self) -> dict[str, str]:
        directives = (statement for statement in self._program.module.statements if isinstance(statement, Directive))
        entries = (directive.arguments for directive in directives if directive.name == "file")
        return {entry[0]: entry[1].strip('"').replace("\\\\", "\\") for entry in entries if len(entry) > 1}


def report_of(findings: Iterable[Finding], survey: Survey) -> Report:
    ordered = tuple(sorted(findings, key=lambda finding: (finding.line, finding.column, finding.rule)))
    faulty = any(finding.severity is not Severity.NOTE for finding in ordered)
    verdict = Verdict.FINDINGS if faulty else Verdict.UNKNOWN if survey.cut_short else Verdict.CLEAN
    return Report(verdict, ordered, undecided=tuple(survey.undecided))
