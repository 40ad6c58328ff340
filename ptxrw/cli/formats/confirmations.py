"""What `confirm` found, as text and as JSON."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from click import style

from ptxrw.api.printing.diagnostics import clipped, diagnostic, wrapped
from ptxrw.api.printing.escaping import inert
from ptxrw.confirmation.confirmation import Confirmation
from ptxrw.confirmation.matching import OutputComparison
from ptxrw.confirmation.verdicts import Agreement, AssemblerRow, Blame, KernelReport, LaunchSource
from ptxrw.launch import format_launch, launch_to_json
from ptxrw.machine.threads import index_text
from ptxrw.wording import counted

_MOST_FINDINGS = 3
_MOST_BLOCKS = 6
_AGREEMENT_WIDTH = max(map(len, Agreement))
_COLOURS = {Blame.NOBODY: "green", Blame.INCONCLUSIVE: "yellow"}
_LAUNCH_TITLES = {
    LaunchSource.INFERRED: "inferred launch",
    LaunchSource.VARIED: "the given launch with other inputs",
    LaunchSource.ENLARGED: "a launch that fills the GPU",
}


def confirmation_text(confirmation: Confirmation) -> Iterator[str]:
    for report in confirmation.kernels:
        yield from _kernel_text(report, str(confirmation.device or "the CPU"))
    attempts = (attempt for report in confirmation.kernels for attempt in report.attempts)
    shown = next((attempt for attempt in attempts if attempt.launch is confirmation.launch), None)
    if shown and shown.origin in _LAUNCH_TITLES:
        yield style(f"{_LAUNCH_TITLES[shown.origin]} (--save-launch FILE writes it):", bold=True)
        yield from (f"  {clipped(inert(line))}" for line in format_launch(shown.launch).splitlines())
        yield ""
    for match in confirmation.matches:
        yield from _match_text(match)
    if confirmation.uncompared:
        yield confirmation.uncompared
    for report in confirmation.kernels:
        name = style(f"{inert(report.path)}: ", fg=_COLOURS.get(report.blame, "red"), bold=True)
        yield name + inert(report.conclusion)


def _kernel_text(report: KernelReport, device: str) -> Iterator[str]:
    for finding in report.findings[:_MOST_FINDINGS]:
        yield from (*diagnostic(finding), "")
    if len(report.findings) > _MOST_FINDINGS:
        yield from (f"`ptxrw verify` shows {counted(len(report.findings) - _MOST_FINDINGS, 'more finding')}.", "")
    launches = counted(len(report.attempts), "launch", "launches")
    yield style(inert(f"{report.path}, kernel {report.kernel}: {launches} on {device}"), bold=True)
    if reason := report.judgement.without_executor:
        yield from wrapped(f"The levels are compared with each other, not with the CPU: {reason}.", "  ", "  ")
    width = max((len(str(row.assembler)) for row in report.rows), default=0)
    for row in report.rows:
        yield from _row_text(row, width, "expected" if reason else "CPU")
    for attempt in report.attempts:
        if blocks := attempt.compared_blocks:
            listed = ", ".join([*map(index_text, blocks[:_MOST_BLOCKS]), *["..."] * (len(blocks) > _MOST_BLOCKS)])
            scope = f"Of {attempt.launch.grid.volume:,} blocks, the results of {len(blocks):,} were compared"
            yield from wrapped(f"{scope}, each with its cluster if it has one: {listed}", "  ", "  ")
    if report.why_not_enlarged:
        yield from wrapped(f"No grid that fills the GPU was tried: {inert(report.why_not_enlarged)}", "  ", "  ")
    yield ""


def _row_text(row: AssemblerRow, width: int, baseline: str) -> Iterator[str]:
    colour = None if row.agreement is Agreement.ASSEMBLES else _COLOURS.get(row.blame, "red")
    agreement = style(row.agreement, fg=colour) + " " * (_AGREEMENT_WIDTH - len(row.agreement))
    detail = f"up to {row.detail}" if row.agreement is Agreement.AGREES and row.detail else row.detail
    yield f"  {row.assembler!s:<{width}}  {agreement}  {inert(detail)}".rstrip()
    for buffer in row.buffers:
        for example in buffer.examples:
            values = f"{baseline} {buffer.show(example.expected)}, GPU {buffer.show(example.actual)}"
            yield inert(f"      {buffer.element(example.index)}: {values}")


def _match_text(match: OutputComparison) -> Iterator[str]:
    tolerated = any(buffer.tolerated for buffer in match.buffers)
    closeness = f" within the tolerance (at most {match.largest_ulp:,} ulp apart)" if tolerated else ""
    relation = f"matches {match.expected}{closeness}" if match.agrees else f"differs from {match.expected}"
    extent = f", on {counted(match.launches, 'launch', 'launches')}: tested, not proved" if match.agrees else ""
    yield inert(f"on {match.ran_on}, {match.actual} {relation}{extent}")
    names = (Path(match.expected).name, Path(match.actual).name)
    sides = names if len(set(names)) > 1 else ("first", "second")
    yield from (f"  {inert(line)}" for buffer in match.buffers if not buffer.agrees for line in buffer.describe(*sides))


def confirmation_document(confirmation: Confirmation) -> dict[str, object]:
    doubts = (doubt for report in confirmation.kernels for doubt in report.doubts)
    return {
        "verdict": confirmation.verdict,
        "device": confirmation.device and str(confirmation.device),
        "kernels": [_kernel_document(report) for report in confirmation.kernels],
        "comparisons": [_match_document(match) for match in confirmation.matches],
        "findings": [asdict(finding) for report in confirmation.kernels for finding in report.findings],
        "not_checked": list(dict.fromkeys(filter(None, [*doubts, confirmation.uncompared]))),
    }


def _kernel_document(report: KernelReport) -> dict[str, object]:
    judgement, decisive = report.judgement, report.decisive
    return {
        "path": report.path,
        "kernel": report.kernel,
        "verdict": report.blame,
        "conclusion": report.conclusion,
        "fault": judgement.kernel_fault
        and {"line": judgement.kernel_fault.line, "message": judgement.kernel_fault.message},
        "without_executor": judgement.without_executor,
        "assemblers": [_row_document(row) for row in report.rows],
        "launches": len(report.attempts),
        "launch": decisive and launch_to_json(decisive.launch),
        "launch_is": decisive and decisive.origin,
        "samples": [
            {"grid": list(each.launch.grid), "compared_blocks": list(map(list, each.compared_blocks))}
            for each in report.attempts
            if each.compared_blocks
        ],
        "why_not_enlarged": report.why_not_enlarged,
    }


def _row_document(row: AssemblerRow) -> dict[str, object]:
    ptxas = row.assembler.ptxas
    return {
        "name": row.assembler.name,
        "path": ptxas and str(ptxas.path),
        "level": row.assembler.level,
        "flags": list(row.assembler.flags),
        "result": row.agreement,
        "detail": row.detail,
        "buffers": [buffer.to_json() for buffer in row.buffers],
    }


def _match_document(match: OutputComparison) -> dict[str, object]:
    return {
        "actual": match.actual,
        "expected": match.expected,
        "ran_on": match.ran_on,
        "agrees": match.agrees,
        "proved": False,
        "launches": match.launches,
        "launch": launch_to_json(match.launch),
        "buffers": [buffer.to_json() for buffer in match.buffers],
    }
