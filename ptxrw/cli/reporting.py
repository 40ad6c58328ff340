"""Prints a report as the user asked, and gives its exit status."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import ptxrw
from ptxrw.cli.formats.documents import errors_in, report_document
from ptxrw.cli.formats.github import annotations
from ptxrw.cli.status import Status, status_of, status_of_errors
from ptxrw.cli.terminal import complain, say, say_json
from ptxrw.findings import Category, Finding, Report, Severity
from ptxrw.limits import lift_limits
from ptxrw.rewrite.options import Options
from ptxrw.undecided import Cause


@dataclass(frozen=True, kw_only=True)
class Reporting:
    options: Options
    output_format: str
    notes: bool
    fail_on: str
    strict: bool
    configuration: Path | None = None
    compared: tuple[str, str] | None = None  # the paths of A and B, if the report is not about one module
    has_saved_launches: bool = False

    def deliver(self, report: Report, as_text: Callable[[Sequence[Finding]], Iterable[str]], **extra: object) -> Status:
        """`as_text` is given the findings to show, and `extra` is added to JSON."""
        lift_limits()
        shown = self.shown(report)
        match self.output_format:
            case "json":
                say_json(self.document(report) | extra)
            case "sarif":
                from ptxrw.cli.formats.sarif import sarif_log

                say_json(
                    sarif_log(report, shown, ptxrw.rules(self.options.rule_files), errors_in(report), self.compared)
                )
            case "github":
                say(annotations(report, shown))
            case _:
                say(as_text(shown))
        self.name_configuration()
        for error in errors_in(report):
            complain(str(error))
        return status_of_errors(errors_in(report)) if errors_in(report) else self.status(report)

    def document(self, report: Report) -> dict[str, object]:
        return report_document(report) | {"configuration": self.configuration and str(self.configuration)}

    def name_configuration(self) -> None:
        """A pull request can bring a configuration that hides findings, so the reader is told of it."""
        if self.configuration is not None:
            complain(f"the settings are from {self.configuration}", "note")

    def status(self, report: Report) -> Status:
        """A check that did not finish fails under `--strict`, and under a launch if it could start on this machine."""
        status = status_of(report, self.fail_on)
        if status is Status.FOUND or (self.compared and status is Status.UNDECIDED):
            return status
        is_launched = self.options.launch is not None or self.has_saved_launches
        fails = any(self.strict or (is_launched and gap.kind is not Cause.UNAVAILABLE) for gap in report.undecided)
        return Status.UNDECIDED if fails else Status.OK

    def shown(self, report: Report) -> list[Finding]:
        return [each for each in report.findings if each.severity is not Severity.NOTE or self._wants(each)]

    def _wants(self, note: Finding) -> bool:
        """Whoever selects a rule by name, or the cleanups, is asking for its notes."""
        is_asked_for = note.rule in self.options.select or note.category is Category.CLEANUP
        return self.notes or self.fail_on == "note" or is_asked_for
