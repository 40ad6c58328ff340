"""SARIF 2.1.0, with what GitHub code scanning asks for: described rules, regions and fingerprints."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from ptxrw.api.baseline import Identity
from ptxrw.api.printing.places import ReportedLocation, in_ptx, in_source, located, shortened
from ptxrw.cache import key_of
from ptxrw.errors import InputError
from ptxrw.findings import Citation, Counterexample, Finding, Report
from ptxrw.rewrite.passes import Rule
from ptxrw.version import __version__

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_ROOT = "%SRCROOT%"
_DIFFERENCE_HELP = "On the input that is given, the second module leaves a result that the first cannot leave."
_DIFFERENCE: dict[str, object] = {
    "id": "difference",
    "shortDescription": {"text": "Two modules are not equivalent."},
    "fullDescription": {"text": _DIFFERENCE_HELP},
    "help": {"text": f"{_DIFFERENCE_HELP} `--save-counterexample` writes it as a launch file for `ptxrw run`."},
}


def sarif_log(
    report: Report,
    shown: Sequence[Finding],
    rules: Sequence[Rule],
    errors: Sequence[InputError],
    compared: tuple[str, str] | None = None,
) -> dict[str, object]:
    used = {finding.rule for finding in shown}
    described = [_rule(rule) for rule in rules if rule.name in used]
    results = list(_results(shown))
    if compared and report.counterexample:
        described.append(_DIFFERENCE)
        results.append(_difference(report.counterexample, *compared))
    run = {
        "tool": {"driver": {"name": "ptxrw", "version": __version__, "rules": described}},
        "originalUriBaseIds": {_ROOT: {"uri": Path.cwd().as_uri().removesuffix("/") + "/"}},
        "columnKind": "unicodeCodePoints",
        "invocations": [
            {"executionSuccessful": not errors, "toolExecutionNotifications": list(_notifications(report, errors))}
        ],
        "results": results,
        "properties": {"verdict": report.verdict, "assumptions": report.assumptions},
    }
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _rule(rule: Rule) -> dict[str, object]:
    opening = " ".join(" ".join(rule.page.split("\n\n")[:2]).split())
    return {
        "id": rule.name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": opening[:1024]},  # GitHub's limit
        "help": {"text": rule.page, "markdown": rule.page},
        "properties": {"tags": [rule.category]},
    }


def _results(findings: Sequence[Finding]) -> Iterator[dict[str, object]]:
    seen: Counter[tuple[str, Identity]] = Counter()
    for finding in findings:
        identity = Identity.of(finding)
        seen[finding.path, identity] += 1
        functions = [{"name": finding.function, "kind": "function"}] if finding.function else []
        yield {
            "ruleId": finding.rule,
            "level": finding.severity,
            "message": _message(finding.message),
            "locations": [_location(in_source(finding) or in_ptx(finding)) | {"logicalLocations": functions}],
            "relatedLocations": [{"id": number, **each} for number, each in enumerate(_related(finding), 1)],
            "partialFingerprints": {"ptxrw/v1": f"{key_of(*identity)}:{seen[finding.path, identity]}"},
            **_stacks(finding),
        }


def _difference(counterexample: Counterexample, first: str, second: str) -> dict[str, object]:
    """Places a difference on B's line of the first divergence, or else of the fault or the store, or on its source."""
    match counterexample.details:
        case {"parting_lines": [int(line_in_a), int(line_in_b)]}:
            lines = line_in_a, line_in_b
        case {"fault": {"line": int(line_in_b)}}:
            lines = 1, line_in_b
        case {"store_lines": [store_in_a, store_in_b]}:
            lines = store_in_a if isinstance(store_in_a, int) else 1, store_in_b if isinstance(store_in_b, int) else 1
        case _:
            lines = 1, 1
    in_a, in_b = (
        _location(ReportedLocation(shortened(path), line, 1)) for path, line in zip((first, second), lines, strict=True)
    )
    related = [in_a | {"message": _message("the module that it is compared with")}]
    sources = [(each, place) for each in counterexample.citations if (place := in_source(each))]
    if sources:
        related.append(in_b | {"message": _message("the PTX")})
        related += (_noted(f"{each.side}'s {each.role}", place) for each, place in sources)
    return {
        "ruleId": _DIFFERENCE["id"],
        "level": "error",
        "message": _message("\n".join([counterexample.summary, *counterexample.explanation])),
        "locations": [_location(sources[0][1]) if sources else in_b],
        "relatedLocations": [{"id": number, **each} for number, each in enumerate(related, 1)],
        "partialFingerprints": {"ptxrw/v1": key_of(Path(first).name, Path(second).name)},
        **(_stacks(sources[0][0]) if sources else {}),
    }


def _related(finding: Finding) -> Iterator[dict[str, object]]:
    ptx = in_ptx(finding)
    if finding.origin is not None:
        yield _location(ptx) | {"message": _message(f"the PTX: {finding.excerpt.strip()}")}
    for related in finding.related:
        yield _location(ReportedLocation(ptx.path, related.line, 1)) | {"message": _message(related.message)}


def _stacks(subject: Finding | Citation) -> dict[str, object]:
    """The calls that a line was inlined through are a stack, which SARIF lists from the innermost out."""
    frames = [{"location": _location(located(each, subject.path))} for each in reversed(subject.frames)]
    return {"stacks": [{"message": _message("inlined calls"), "frames": frames}]} if len(frames) > 1 else {}


def _noted(text: str, place: ReportedLocation) -> dict[str, object]:
    return _location(place) | {"message": _message(text)}


def _notifications(report: Report, errors: Sequence[InputError]) -> Iterator[dict[str, object]]:
    for error in errors:
        place = ReportedLocation(shortened(error.path), error.line or 1, error.column or 1)
        yield {
            "level": "error",
            "message": _message(error.cause),
            "locations": [_location(place)] if error.path else [],
        }
    for gap in report.not_checked:
        yield {"level": "warning", "message": _message(f"not checked: {gap}")}


def _location(place: ReportedLocation) -> dict[str, object]:
    path = Path(place.path)
    artifact = {"uri": path.as_uri()} if path.is_absolute() else {"uri": quote(os.fsencode(path)), "uriBaseId": _ROOT}
    region = {"startLine": place.line, "startColumn": place.column}
    return {"physicalLocation": {"artifactLocation": artifact, "region": region}}


def _message(text: str) -> dict[str, str]:
    """In a SARIF message, `{0}` is a placeholder and `[a](b)` is a link."""
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "] (")}
