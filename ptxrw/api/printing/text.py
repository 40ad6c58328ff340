"""A whole report as text."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from click import style

from ptxrw.api.printing.diagnostics import cited_sources, clipped, diagnostic, wrapped
from ptxrw.api.printing.escaping import inert
from ptxrw.api.printing.places import shortened
from ptxrw.findings import Finding, Report, Severity, Verdict
from ptxrw.wording import counted

_MOST_LISTED = 20
_MOST_NAMED = 3
_WIDEST_INSTRUCTION = 44
_COLOURS = {Verdict.CLEAN: "green", Verdict.EQUIVALENT: "green", Verdict.UNKNOWN: "yellow"}
_OVER_REALS = {
    Verdict.EQUIVALENT: "; it differs only in rounding: proved equal over the reals",
    Verdict.DIFFERENT: "; that input shows more than rounding",
    Verdict.UNKNOWN: "; whether only in rounding is not known",
}


def module_text(report: Report, shown: Sequence[Finding], name: str, observations: Sequence[str] = ()) -> Iterator[str]:
    """The report on one module. `observations` are lines about a run of it."""
    yield from _body(report, shown)
    if observations:
        yield from (*map(inert, observations), "")
    yield f"{inert(name)}: {_outcome(report, shown)}"
    if proved := sum(finding.fix is not None and finding.fix.proved for finding in shown):
        yield f"`ptxrw fix` applies the {counted(proved, 'proved fix', 'proved fixes')}."


def lint_text(report: Report, shown: Sequence[Finding], modules: Sequence[str], asides: Sequence[str]) -> Iterator[str]:
    """The report on any number of modules. `asides` end its summary."""
    yield from _body(report, shown)
    if len(modules) > 1 and shown:
        yield from _by_rule(shown)
    subject = modules[0] if len(modules) == 1 else counted(len(modules), "module")
    yield "; ".join([f"{inert(subject)}: {_outcome(report, shown)}", *asides])
    if faults := [finding for finding in shown if finding.severity is not Severity.NOTE]:
        advice = "" if any(each.fix for each in faults) else ", and `ptxrw verify` builds and proves fixes"
        yield f"`ptxrw explain {inert(faults[0].rule)}` says more{advice}."


def comparison_text(report: Report, shown: Sequence[Finding], first: str, second: str) -> Iterator[str]:
    """The report on two modules."""
    yield from _body(report, shown, "undecided" if report.verdict is Verdict.UNKNOWN else "not checked")
    relation = {
        Verdict.EQUIVALENT: "is proved equivalent to",
        Verdict.DIFFERENT: "differs from",
    }.get(report.verdict, "was neither proved equivalent to nor shown to differ from")
    is_proved = Verdict.EQUIVALENT in (report.verdict, report.over_reals)
    conditions = " under the assumptions above" if is_proved and report.assumptions else ""
    if report.demands:
        conditions += f", but only B requires that {inert('; and that '.join(report.demands))}"
    if report.narrowing:
        conditions += f"; but {inert('; and '.join(report.narrowing))}"
    scope = f" in {inert(', '.join(report.outputs))}" if report.outputs else ""
    if report.reals:
        scope += " over the reals"
    elif report.over_reals is Verdict.EQUIVALENT and report.verdict is Verdict.UNKNOWN:
        scope += " in its bits; it is proved equal over the reals"
    elif report.over_reals is not None:
        scope += _OVER_REALS[report.over_reals]
    yield f"{_verdict(report.verdict)}: {inert(second)} {relation} {inert(first)}{scope}{conditions}"


def listed(title: str, items: Sequence[str]) -> Iterator[str]:
    if not items:
        return
    yield style(f"{title}:", bold=True)
    for item in items[:_MOST_LISTED]:
        yield from wrapped(item, "  - ", "    ")
    if len(items) > _MOST_LISTED:
        yield f"  and {len(items) - _MOST_LISTED:,} more; --format json lists all"
    yield ""


def _body(report: Report, shown: Sequence[Finding], gaps_title: str = "not checked") -> Iterator[str]:
    for finding, elsewhere in _folded(shown):
        yield from diagnostic(finding)
        if elsewhere:
            named = ", ".join(inert(shortened(path)) for path in elsewhere[:_MOST_NAMED])
            unnamed = len(elsewhere) - _MOST_NAMED
            yield f"    also in {named} and {unnamed:,} more" if unnamed > 0 else f"    also in {named}"
        yield ""
    if (counterexample := report.counterexample) is not None:
        yield from wrapped(counterexample.summary, style("counterexample: ", fg="red", bold=True), "  ")
        for line in counterexample.explanation:
            yield from wrapped(line, "  - ", "    ")
        yield from cited_sources(counterexample.citations)
        yield ""
        if isinstance(rows := counterexample.details.get("side_by_side"), list):
            yield from _side_by_side(rows)
    yield from listed("assuming", report.assumptions)
    yield from listed(gaps_title, report.not_checked)


def _side_by_side(rows: Sequence[Sequence[Mapping[str, object] | None]]) -> Iterator[str]:
    """The instructions of A and of B that lead up to a difference, each with its result. `>` marks the divergence."""
    cells = [["A", "B"], *([_listed_instruction(entry) for entry in row] for row in rows)]
    width = max(len(left) for left, _ in cells)
    yield from (f"  {left:{width}} | {right}".rstrip() for left, right in cells)
    yield ""


def _listed_instruction(entry: Mapping[str, object] | None) -> str:
    if entry is None:
        return ""
    text = clipped(inert(str(entry["text"])), _WIDEST_INSTRUCTION)
    return f"{'>' if entry['diverges'] else ' '}{entry['line']:>4} {text} = {entry['value']}"


def _folded(findings: Sequence[Finding]) -> list[tuple[Finding, list[str]]]:
    """Variants of one kernel, as autotuning leaves them, share a fault: it is shown once, with the other modules."""
    if len({finding.path for finding in findings}) < 2:
        return [(finding, []) for finding in findings]
    from ptxrw.api.baseline import Identity

    firsts: dict[object, tuple[str, list[str]]] = {}
    folded = []
    for finding in findings:
        path, elsewhere = firsts.setdefault((Identity.of(finding), finding.origin), (finding.path, []))
        if path == finding.path:
            folded.append((finding, elsewhere))
        elif finding.path not in elsewhere[-1:]:
            elsewhere.append(finding.path)
    return folded


def _by_rule(findings: Sequence[Finding]) -> Iterator[str]:
    counts = Counter((finding.rule, finding.severity) for finding in findings)
    width = max(len(rule) for rule, _ in counts)
    for (rule, severity), count in counts.most_common():
        modules = {finding.path for finding in findings if (finding.rule, finding.severity) == (rule, severity)}
        yield f"{count:>7,}  {inert(rule):<{width}}  {severity:<7}  in {counted(len(modules), 'module')}"
    yield ""


def _verdict(verdict: Verdict, text: str = "") -> str:
    return style(text or verdict, fg=_COLOURS.get(verdict, "red"), bold=True)


def _outcome(report: Report, shown: Sequence[Finding]) -> str:
    counts = Counter(finding.severity for finding in shown)
    tally = ", ".join(counted(counts[severity], severity) for severity in Severity if counts[severity])
    nothing = "unknown: no findings in what was checked" if report.verdict is Verdict.UNKNOWN else "clean"
    hidden = len(report.findings) - len(shown)
    hint = f" ({counted(hidden, 'note')} hidden; --notes shows {'it' if hidden == 1 else 'them'})" if hidden else ""
    return _verdict(report.verdict, tally or nothing) + hint
