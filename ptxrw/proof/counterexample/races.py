"""A race on either side leaves nothing to compare."""

from collections.abc import Iterable
from dataclasses import replace

from ptxrw.findings import Category, Finding, Related, Severity
from ptxrw.inputs.sampling import some_blocks
from ptxrw.ir.program import Operation
from ptxrw.proof.counterexample.endings import Runner
from ptxrw.proof.problem import RaceFound, Side
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.sanitizer.races import RaceDetector
from ptxrw.undecided import Undecided

_MOST_WATCHED_TOGETHER = 1 << 12  # threads; races between blocks are seen only within a batch
_RULES = {
    DefectKind.SHARED_RACE: "shared-race",
    DefectKind.GLOBAL_RACE: "global-race",
    DefectKind.COPY_RACE: "async-copy-race",
    DefectKind.MISSING_PROXY_FENCE: "missing-proxy-fence",
}


def race_in(runner: Runner, *, is_given: bool) -> RaceFound | Undecided | None:
    """Watches a few blocks. A race is reported only under a launch that the user gave."""
    detector = RaceDetector()
    runner.under(some_blocks(runner.launch)).run(detector, batch_threads=_MOST_WATCHED_TOGETHER)
    if not detector.defects:
        return None
    race = racing(runner.side, detector.defects)
    return race if is_given else replace(race.undecided, reason=f"{race.undecided.reason} under a guessed launch")


def racing(side: Side, defects: Iterable[Defect]) -> RaceFound:
    findings = tuple(_finding(side, defect) for defect in defects)
    return RaceFound(side.undecided(f"{side.label} has a data race", findings[0].line), findings)


def _finding(side: Side, defect: Defect) -> Finding:
    source, operation = side.program.source, defect.operation

    def excerpt(place: Operation) -> str:
        return source.line_text(place.line)

    return Finding(
        _RULES[defect.kind],
        Category.HAZARD,
        Severity.ERROR,
        source.path,
        operation.line,
        source.column_of(operation.instruction.start),
        defect.message,
        excerpt(operation),
        side.kernel.name,
        related=tuple(Related(place.line, message, excerpt(place)) for place, message in defect.related),
    )
