"""The results of `confirm`: for one assembler, for one launch, and for one kernel under all its launches."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import groupby

from ptxrw.findings import Finding
from ptxrw.gpu.images import Assembler
from ptxrw.launch import Dimensions, Launch
from ptxrw.launch.comparison import BufferComparison
from ptxrw.launch.differences import Buffers
from ptxrw.records import record
from ptxrw.sanitizer.undefined_behaviour import KernelFault


class Blame(StrEnum):
    """Who is at fault, from the weakest conclusion to the one that overrides all others."""

    NOBODY = "agree"
    INCONCLUSIVE = "inconclusive"
    CRASH = "crash"
    MISCOMPILE = "miscompile"
    PTX = "ptx-at-fault"

    @property
    def weight(self) -> int:
        return list(Blame).index(self)


class Agreement(StrEnum):
    """How the code of one assembler did, from best to worst."""

    AGREES = "agrees"
    ASSEMBLES = "assembles"  # its code was not run
    NOT_RUN = "not run"
    DIFFERS = "differs"  # but nothing shows that the assembler is to blame
    CRASHES = "crashes"  # the assembler itself does
    WRONG = "wrong"

    @property
    def weight(self) -> int:
        return list(Agreement).index(self)


_BLAMES = {Agreement.AGREES: Blame.NOBODY, Agreement.CRASHES: Blame.CRASH, Agreement.WRONG: Blame.MISCOMPILE}


@record
class AssemblerRow:
    """What one assembler did, as a row of the report."""

    assembler: Assembler
    agreement: Agreement
    detail: str = ""
    buffers: tuple[BufferComparison, ...] = ()  # those that differ

    @property
    def blame(self) -> Blame:
        return _BLAMES.get(self.agreement, Blame.INCONCLUSIVE)


@record
class Judgement:
    """The result for one kernel under one launch."""

    rows: tuple[AssemblerRow, ...] = ()
    kernel_fault: KernelFault | None = None
    doubt: str | None = None  # why agreement would be inconclusive
    without_executor: str | None = None  # why the levels were compared with each other and not with the CPU

    @property
    def blame(self) -> Blame:
        if self.kernel_fault:
            return Blame.PTX
        least = Blame.INCONCLUSIVE if self.doubt else Blame.NOBODY
        return max([least, *(row.blame for row in self.rows)], key=lambda blame: blame.weight)

    @property
    def culprits(self) -> tuple[Assembler, ...]:
        """The assemblers that miscompile the kernel."""
        return tuple(row.assembler for row in self.rows if row.agreement is Agreement.WRONG)


class LaunchSource(StrEnum):
    GIVEN = "given"
    VARIED = "varied"  # the given one with other contents
    INFERRED = "inferred"
    ENLARGED = "enlarged"  # one of those, with blocks enough to share the multiprocessors


@record
class LaunchResult:
    launch: Launch
    origin: LaunchSource
    judgement: Judgement
    compared_blocks: tuple[Dimensions, ...] | None = None  # the first of each cluster, if the CPU has not computed all


@dataclass(frozen=True)
class KernelReport:
    path: str
    kernel: str
    findings: tuple[Finding, ...] = ()  # from the lint; they may explain the results
    assemblies: tuple[AssemblerRow, ...] = ()  # what each ptxas does with the module, before any run
    attempts: tuple[LaunchResult, ...] = ()
    known_fault: KernelFault | None = None  # one that was found without a run
    doubts: tuple[str, ...] = ()  # why agreement would be inconclusive
    why_not_enlarged: str | None = None  # why no grid was tried on which blocks share a multiprocessor

    @property
    def rows(self) -> list[AssemblerRow]:
        """The worst result of each assembler."""
        run = [row for attempt in self.attempts for row in attempt.judgement.rows]
        ran = {row.assembler for row in run}
        rows = [*run, *(row for row in self.assemblies if row.assembler not in ran)]
        order = list(dict.fromkeys(row.assembler for row in (*self.assemblies, *rows)))
        return [max((row for row in rows if row.assembler == each), key=_severity) for each in order]

    @property
    def decisive(self) -> LaunchResult | None:
        """The first of the attempts with the gravest result."""
        shown = [each for each in self.attempts if not each.judgement.doubt or each.judgement.culprits]
        return max(shown or self.attempts, key=lambda each: each.judgement.blame.weight, default=None)

    @property
    def judgement(self) -> Judgement:
        """The result of all the attempts together."""
        decisive = self.decisive.judgement if self.decisive else Judgement()
        doubt = next(iter(self.doubts), decisive.doubt)
        return replace(
            decisive, rows=tuple(self.rows), kernel_fault=self.known_fault or decisive.kernel_fault, doubt=doubt
        )

    @property
    def blame(self) -> Blame:
        return self.judgement.blame

    @property
    def conclusion(self) -> str:
        judgement = self.judgement
        match judgement.blame:
            case Blame.PTX:
                return f"the PTX is at fault: {judgement.kernel_fault}"
            case Blame.MISCOMPILE | Blame.CRASH:
                return "; ".join(_assembler_faults(judgement))
            case Blame.INCONCLUSIVE:
                odd = (row for row in judgement.rows if row.blame is Blame.INCONCLUSIVE)
                reasons = (f"with {row.assembler}, {row.detail}" for row in odd)
                return f"inconclusive: {judgement.doubt or next(reasons)}"
        if not judgement.rows:
            return "it runs on the CPU without a fault"
        return "all agree with each other" if judgement.without_executor else "all agree with the CPU"


@dataclass
class KernelResults:
    """Collects the report and the buffers of one kernel while its launches run."""

    report: KernelReport
    bases: list[Launch] = field(default_factory=list)  # the launches that were inferred
    results: list[tuple[Launch, Mapping[str, Buffers]]] = field(default_factory=list)  # by where they ran


def _severity(row: AssemblerRow) -> tuple[int, bool]:
    return row.agreement.weight, bool(row.detail)


def _assembler_faults(judgement: Judgement) -> Iterator[str]:
    for name, levels in groupby(judgement.culprits, lambda assembler: assembler.name):
        yield f"{name} miscompiles it at {' and '.join(f'-O{assembler.level}' for assembler in levels)}"
    yield from (f"{row.assembler} crashes {row.detail}" for row in judgement.rows if row.agreement is Agreement.CRASHES)
