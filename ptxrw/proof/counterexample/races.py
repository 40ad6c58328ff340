"""Looks for data races, since a race on either side leaves nothing to compare."""

from collections.abc import Iterable
from dataclasses import replace

from ptxrw.findings import Category, Finding, Related, Severity
from ptxrw.inputs.sampling import some_blocks
from ptxrw.proof.counterexample.candidates import SideRuns
from ptxrw.proof.problem import RaceFound, Side
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.sanitizer.races import RaceDetector
from ptxrw.undecided import Undecided

_BATCH_THREADS = 1 << 12  # races between blocks are seen only within a batch
_RULES = {
    DefectKind.SHARED_RACE: "shared-race",
    DefectKind.GLOBAL_RACE: "global-race",
    DefectKind.COPY_RACE: "async-copy-race",
    DefectKind.MISSING_PROXY_FENCE: "missing-proxy-fence",
}


def race_in(side: Side, runs: SideRuns, *, is_given: bool) -> RaceFound | Undecided | None:
    """Checks a few blocks. A race is reported only under a launch that the user gave."""
    detector = RaceDetector()
    runs.under(some_blocks(runs.launch)).run(detector, choices=replace(runs.choices, batch_threads=_BATCH_THREADS))
    if not detector.defects:
        return None
    race = racing(side, detector.defects)
    return race if is_given else replace(race.undecided, reason=f"{race.undecided.reason} under a guessed launch")


def racing(side: Side, defects: Iterable[Defect]) -> RaceFound:
    findings = tuple(_finding(side, defect) for defect in defects)
    return RaceFound(side.undecided(f"{side.label} has a data race", findings[0].line), findings)


def _finding(side: Side, defect: Defect) -> Finding:
    program, operation = side.program, defect.operation
    return Finding(
        _RULES[defect.kind],
        Category.HAZARD,
        Severity.ERROR,
        program.path,
        operation.line,
        operation.column,
        defect.message,
        program.line_text(operation.line),
        side.kernel.name,
        related=tuple(Related(place.line, message, program.line_text(place.line)) for place, message in defect.related),
    )
