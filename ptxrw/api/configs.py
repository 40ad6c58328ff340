"""Holds the configurations of an autotuned Triton kernel against each other."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import Any

from ptxrw.api.calls import KernelCall
from ptxrw.api.capture import captured_configs
from ptxrw.api.equivalence import compare
from ptxrw.api.reports import PrintableReport
from ptxrw.errors import UsageError
from ptxrw.findings import Finding, Report, Verdict
from ptxrw.launch import Launch
from ptxrw.launch.model import with_buffers
from ptxrw.records import record
from ptxrw.undecided import Cause, Undecided


@record
class ConfigsReport(PrintableReport):
    """The verdict is `different` if any configuration is, and `equivalent` only if all are."""

    reference: str = ""  # the first configuration, as in "BLOCK=64, num_warps=4, num_ctas=1, num_stages=3"
    reports: Mapping[str, Report] = field(default_factory=dict, hash=False)  # on each of the others
    skipped: tuple[str, ...] = ()  # those that do not compile, with the cause

    def lines(self, shown: Sequence[Finding]) -> Iterator[str]:
        from ptxrw.api.printing.text import comparison_text, listed

        for config, report in self.reports.items():
            *evidence, summary = comparison_text(report, (), f"[{self.reference}]", f"[{config}]")
            yield from () if report.verdict is Verdict.EQUIVALENT else evidence
            yield from (summary.replace("assumptions above", "assumptions below"), "")
        yield from listed("passed over by the autotuner", self.skipped)
        yield from listed("assuming", self.assumptions)


def compare_configs(kernel: Any, grid: Any, /, *args: Any, target: str | None = None, **meta: Any) -> ConfigsReport:
    """Compares every configuration with the first, on the arguments that `capture` takes.

    Each is compared bit for bit, and else over the real numbers, since tiles of another size round differently.
    """
    first, reference, reports, unusable = None, "", dict[str, Report](), []
    for config, call in captured_configs(kernel, grid, args, meta, target, prefers_tuned=False):
        if not isinstance(call, KernelCall):
            unusable.append(f"{config}: {type(call).__name__}")
        elif first is None:
            first, reference = call, config
        else:
            name = config if config not in (reference, *reports) else f"{config} (number {len(reports) + 2})"
            reports[name] = _compared(first, call)
    if not reports:
        raise UsageError("the kernel has fewer than two configurations that compile, so there is nothing to compare")
    return _summary(reference, reports, tuple(unusable))


def _compared(first: KernelCall, second: KernelCall) -> Report:
    if first.launch.labels != second.launch.labels:
        reason = "the configurations pass different parameters, since Triton specialises the kernel on their values"
        return Report(Verdict.UNKNOWN, undecided=(Undecided(reason, Cause.NEEDS_INPUT),))
    filled = list(_filled_by_one_hook(first.launch, second.launch))
    first, second = _with_fills_of(second, first, filled), _with_fills_of(first, second, filled)
    # The launcher's scratch memory is no result. Unlike the user's arrays, it holds no copy of anything.
    own = [name for name, buffer in first.launch.buffers.items() if buffer.holds_array]
    has_scratch = any(len(each.launch.buffers) > len(own) for each in (first, second))
    outputs = own if has_scratch and own else None
    try:
        report = compare(first, second, outputs=outputs)
        if report.verdict is not Verdict.EQUIVALENT and report.over_reals is not Verdict.DIFFERENT:
            report = _with_reals(report, compare(first, second, outputs=outputs, reals=True))
    except UsageError as error:  # such as a scalar that the configurations give different values
        return Report(Verdict.UNKNOWN, undecided=(Undecided(str(error), Cause.NEEDS_INPUT),))
    if filled and report.verdict is Verdict.EQUIVALENT:
        names = ", ".join(map(first.launch.label_of, filled))
        reason = f"they agree if both start with {names} as one's pre_hook leaves it, but the other has no such hook"
        return replace(report, verdict=Verdict.UNKNOWN, undecided=(Undecided(reason, Cause.NEEDS_INPUT),))
    return report


def _with_reals(exact: Report, over_reals: Report) -> Report:
    """A difference in bits stands as no more than a hint while rounding may explain it."""
    if over_reals.verdict is Verdict.UNKNOWN and exact.counterexample is not None:
        return replace(over_reals, counterexample=exact.counterexample)
    return over_reals


def _filled_by_one_hook(first: Launch, second: Launch) -> Iterator[str]:
    for name, ours in first.buffers.items():
        if (theirs := second.buffers.get(name)) and ours.holds_array and ours != theirs:
            yield name


def _with_fills_of(other: KernelCall, call: KernelCall, names: list[str]) -> KernelCall:
    """A buffer that a hook has filled is no sample."""
    theirs = other.launch.buffers
    launch = with_buffers(call.launch, lambda name, ours: theirs[name] if name in names and ours.is_sample else ours)
    return replace(call, launch=launch)


def _summary(reference: str, reports: Mapping[str, Report], unusable: tuple[str, ...]) -> ConfigsReport:
    verdicts = {report.verdict for report in reports.values()}
    verdict = next(each for each in (Verdict.DIFFERENT, Verdict.UNKNOWN, Verdict.EQUIVALENT) if each in verdicts)
    decisive = next(report for report in reports.values() if report.verdict is verdict)
    proved = (report for report in reports.values() if report.verdict is Verdict.EQUIVALENT)
    assumptions = (assumption for report in proved for assumption in report.assumptions)
    return ConfigsReport(
        verdict,
        assumptions=tuple(dict.fromkeys(assumptions)),
        undecided=tuple(gap.within(config) for config, report in reports.items() for gap in report.undecided),
        counterexample=decisive.counterexample,
        demands=tuple(dict.fromkeys(demand for report in reports.values() for demand in report.demands)),
        reals=any(report.reals for report in reports.values()),
        reference=reference,
        reports=reports,
        skipped=unusable,
    )
