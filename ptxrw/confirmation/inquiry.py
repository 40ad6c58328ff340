"""Judges one kernel under many launches, and sums up."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import groupby, islice

from ptxrw.confirmation.cpu_check import CpuCheck, examine
from ptxrw.confirmation.differences import Buffers
from ptxrw.confirmation.verdicts import Agreement, Blame, Judgement, OwnFault, Row
from ptxrw.deadline import Deadline
from ptxrw.findings import Finding
from ptxrw.inputs.guessing import STEP_LIMIT
from ptxrw.inputs.variation import varied
from ptxrw.launch import Launch
from ptxrw.records import record

_LEAST_LAUNCHES = 3
_SECONDS_FOR_FURTHER_LAUNCHES = 30


class Provenance(StrEnum):
    GIVEN = "given"
    VARIED = "varied"  # the given one with other contents
    INFERRED = "inferred"


@record
class Attempt:
    launch: Launch
    provenance: Provenance
    judgement: Judgement


@dataclass(frozen=True)
class KernelReport:
    path: str
    kernel: str
    findings: tuple[Finding, ...] = ()  # of the lint, which may explain what is seen
    assemblies: tuple[Row, ...] = ()  # what each ptxas does with the module, before any run
    attempts: tuple[Attempt, ...] = ()
    known_fault: OwnFault | None = None  # one that needs no run
    doubts: tuple[str, ...] = ()  # why agreement is not the last word

    @property
    def rows(self) -> list[Row]:
        """For each assembler, the worst that it did."""
        run = [row for attempt in self.attempts for row in attempt.judgement.rows]
        ran = {row.assembler for row in run}
        rows = [*run, *(row for row in self.assemblies if row.assembler not in ran)]
        order = list(dict.fromkeys(row.assembler for row in (*self.assemblies, *rows)))
        return [max((row for row in rows if row.assembler == each), key=_gravity) for each in order]

    @property
    def telling(self) -> Attempt | None:
        """The first of the attempts that show the most."""
        shown = [each for each in self.attempts if not each.judgement.doubt or each.judgement.culprits]
        return max(shown or self.attempts, key=lambda each: each.judgement.blame.weight, default=None)

    @property
    def judgement(self) -> Judgement:
        """Of all the attempts together."""
        telling = self.telling.judgement if self.telling else Judgement()
        doubt = next(iter(self.doubts), telling.doubt)
        return replace(telling, rows=tuple(self.rows), own_fault=self.known_fault or telling.own_fault, doubt=doubt)

    @property
    def blame(self) -> Blame:
        return self.judgement.blame

    @property
    def conclusion(self) -> str:
        judgement = self.judgement
        match judgement.blame:
            case Blame.PTX:
                return f"the PTX is at fault: {judgement.own_fault}"
            case Blame.MISCOMPILE | Blame.CRASH:
                return "; ".join(_charges(judgement))
            case Blame.INCONCLUSIVE:
                odd = (row for row in judgement.rows if row.blame is Blame.INCONCLUSIVE)
                reasons = (f"with {row.assembler}, {row.detail}" for row in odd)
                return f"inconclusive: {judgement.doubt or next(reasons)}"
        if not judgement.rows:
            return "it runs on the CPU without a fault"
        return "all agree with each other" if judgement.without_executor else "all agree with the CPU"


@dataclass
class KernelResults:
    """What is learnt of one kernel, as it comes in."""

    report: KernelReport
    bases: list[Launch] = field(default_factory=list)  # the launches that were inferred
    results: list[tuple[Launch, Mapping[str, Buffers]]] = field(default_factory=list)  # by where they ran


def _gravity(row: Row) -> tuple[int, bool]:
    return row.conduct.weight, bool(row.detail)


def _charges(judgement: Judgement) -> Iterator[str]:
    for name, levels in groupby(judgement.culprits, lambda assembler: assembler.name):
        yield f"{name} miscompiles it at {' and '.join(f'-O{assembler.level}' for assembler in levels)}"
    yield from (f"{row.assembler} crashes {row.detail}" for row in judgement.rows if row.conduct is Agreement.CRASHES)


def with_variations(bases: Iterable[CpuCheck], provenance: Provenance) -> Iterator[tuple[CpuCheck, Provenance]]:
    """Each launch, and then its variations. One that the kernel was not written for is left out."""
    examinations = _all_examinations(bases, provenance)
    yield from islice(examinations, _LEAST_LAUNCHES)
    patience = Deadline.after(_SECONDS_FOR_FURTHER_LAUNCHES)
    while patience.seconds_left and (further := next(examinations, None)):
        yield further


def _all_examinations(bases: Iterable[CpuCheck], provenance: Provenance) -> Iterator[tuple[CpuCheck, Provenance]]:
    for base in bases:
        yield base, provenance
        reference = base.reference
        for launch in varied(reference.launch, is_watched=not base.without_executor):
            if (examination := examine(reference.program, launch, reference.budget, STEP_LIMIT)).is_sound:
                yield examination, Provenance.VARIED if provenance is Provenance.GIVEN else provenance
