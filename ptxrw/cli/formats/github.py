"""Workflow commands, which GitHub Actions shows as annotations on the lines of a pull request."""

from collections.abc import Iterator, Sequence

from ptxrw.api.printing.escaping import inert
from ptxrw.api.printing.places import in_ptx, in_source, other_frames, other_sources, shortened
from ptxrw.cli.formats.documents import errors_in
from ptxrw.findings import Counterexample, Finding, Report, Severity, Verdict

_LEVELS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.NOTE: "notice"}
_IN_MESSAGES = {ord("%"): "%25", ord("\n"): "%0A"}
_IN_PROPERTIES = _IN_MESSAGES | {ord(":"): "%3A", ord(","): "%2C"}


def annotations(report: Report, shown: Sequence[Finding]) -> Iterator[str]:
    yield from map(_annotation, shown)
    for error in errors_in(report):
        yield _command("error", [error.cause], file=shortened(error.path), line=error.line, title="ptxrw: bad input")
    if (counterexample := report.counterexample) is not None:
        yield _difference(counterexample)
    if report.not_checked:
        level = "warning" if report.verdict is Verdict.UNKNOWN else "notice"
        yield _command(level, report.not_checked, title="ptxrw: not checked")


def _annotation(finding: Finding) -> str:
    place = in_source(finding) or in_ptx(finding)
    lines = [
        *finding.message.split("\n"),
        f"{in_ptx(finding)}: {finding.excerpt.strip()}",
        *(f"PTX line {related.line}: {related.message}" for related in finding.related),
        *(f"{role} {other}" for role, other in other_sources(finding)),
    ]
    title = f"ptxrw ({finding.rule})"
    return _command(_LEVELS[finding.severity], lines, file=place.path, line=place.line, col=place.column, title=title)


def _difference(counterexample: Counterexample) -> str:
    lines, title = [counterexample.summary, *counterexample.explanation], "ptxrw: counterexample"
    for citation in counterexample.citations:
        if (place := in_source(citation)) is not None:
            lines += (f"{role} {frame}" for role, frame in other_frames(citation))
            return _command("error", lines, file=place.path, line=place.line, col=place.column, title=title)
    return _command("error", lines, title=title)


def _command(level: str, lines: Sequence[str], **properties: str | int | None) -> str:
    given = {name: inert(str(value)) for name, value in properties.items() if value is not None}
    spelled = ",".join(f"{name}={value.translate(_IN_PROPERTIES)}" for name, value in given.items())
    message = "\n".join(map(inert, lines)).translate(_IN_MESSAGES)
    return f"::{level} {spelled}::{message}"
