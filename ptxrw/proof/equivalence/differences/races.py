"""A race on either side leaves nothing to compare."""

from collections.abc import Iterable
from dataclasses import replace

from ptxrw.findings import Category, Finding, Related, Severity
from ptxrw.isa.program import Operation
from ptxrw.machine.hazards.races import RaceDetector
from ptxrw.machine.hazards.sightings import Hazard, Sighting
from ptxrw.proof.equivalence.differences.endings import Runner
from ptxrw.proof.equivalence.differences.inputs import some_blocks
from ptxrw.proof.equivalence.problem import Side, Undecided

_MOST_WATCHED_TOGETHER = 1 << 12  # threads; races between blocks are seen only within a batch
_RULES = {
    Hazard.SHARED_RACE: "shared-race",
    Hazard.GLOBAL_RACE: "global-race",
    Hazard.COPY_RACE: "async-copy-race",
    Hazard.MISSING_PROXY_FENCE: "missing-proxy-fence",
}


def race_in(runner: Runner, *, is_given: bool) -> Undecided | None:
    """Watches a few blocks. A race is reported only under a launch that the user gave."""
    detector = RaceDetector()
    runner.under(some_blocks(runner.launch)).run(detector, batch_threads=_MOST_WATCHED_TOGETHER)
    if not detector.sightings:
        return None
    doubt = racing(runner.side, detector.sightings)
    return (
        doubt
        if is_given
        else replace(doubt, reason=f"{doubt.reason} under a guessed launch", findings=(), is_final=False)
    )


def racing(side: Side, sightings: Iterable[Sighting]) -> Undecided:
    findings = tuple(_finding(side, sighting) for sighting in sightings)
    return Undecided(f"{side.label} has a data race", side.place(findings[0].line), findings, is_final=True)


def _finding(side: Side, sighting: Sighting) -> Finding:
    source, operation = side.program.source, sighting.operation

    def excerpt(place: Operation) -> str:
        return source.line_text(place.line)

    return Finding(
        _RULES[sighting.hazard],
        Category.HAZARD,
        Severity.ERROR,
        source.path,
        operation.line,
        source.column_of(operation.instruction.start),
        sighting.message,
        excerpt(operation),
        side.kernel.name,
        related=tuple(Related(place.line, message, excerpt(place)) for place, message in sighting.related),
    )
