"""Reports as JSON."""

from dataclasses import asdict, fields

from ptxrw.errors import InputError
from ptxrw.findings import Report


def report_document(report: Report) -> dict[str, object]:
    """Every field of the report, those of a subclass too, and `errors` whether or not it has any."""
    names = (field.name for field in fields(report) if field.name != "subjects")
    document: dict[str, object] = {name: getattr(report, name) for name in names}
    del document["undecided"]
    return document | {
        "not_checked": report.not_checked,
        "findings": [asdict(finding) for finding in report.findings],
        "counterexample": report.counterexample and asdict(report.counterexample),
        "errors": [error_entry(error) for error in errors_in(report)],
    }


def errors_in(report: Report) -> tuple[InputError, ...]:
    """The inputs that could not be used, which only a report on several can have."""
    return getattr(report, "errors", ())


def error_entry(error: InputError) -> dict[str, object]:
    """A failure that lies in no file has null for its place."""
    return {"path": error.path or None, "line": error.line, "column": error.column, "message": error.cause}
