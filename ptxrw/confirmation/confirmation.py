"""The whole of `confirm`: the lint, the assemblers alone, the runs under each launch, and the comparisons."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ptxrw.budget import Budget
from ptxrw.confirmation.bench import GpuRunner
from ptxrw.confirmation.cpu_check import CpuCheck, examine_given
from ptxrw.confirmation.crashes import count_crashes
from ptxrw.confirmation.differences import Buffers
from ptxrw.confirmation.inference import Inference
from ptxrw.confirmation.inquiry import Attempt, KernelReport, KernelResults, Provenance, with_variations
from ptxrw.confirmation.judge import MiscompileDetector
from ptxrw.confirmation.matching import OutputComparison
from ptxrw.confirmation.own_faults import fault_among, lint_findings
from ptxrw.confirmation.verdicts import Agreement, Blame, OwnFault, Row
from ptxrw.errors import UnavailableError
from ptxrw.findings import Category, Finding
from ptxrw.gpu.driver import Device
from ptxrw.gpu.images import Assembler, architecture
from ptxrw.gpu.outcomes import Finished
from ptxrw.gpu.runner import SECONDS_PER_KERNEL, Gpu
from ptxrw.isa.program import PtxProgram, PtxRoutine
from ptxrw.launch import Launch
from ptxrw.rewrite.options import Options
from ptxrw.undecided import OutOfBudgetError, UndecidedError

ON_THE_CPU = "the CPU"


@dataclass(frozen=True)
class Confirmation:
    kernels: tuple[KernelReport, ...]
    device: Device | None = None
    matches: tuple[OutputComparison, ...] = ()
    uncompared: str | None = None  # why a comparison that was asked for could not be made

    @property
    def verdict(self) -> str:
        """The gravest `Blame`; "different" where there is none but a comparison fails."""
        least = Blame.INCONCLUSIVE if self.uncompared else Blame.NOBODY
        blame = max(least, *(kernel.blame for kernel in self.kernels), key=lambda each: each.weight)
        is_different = not all(match.agrees for match in self.matches)
        return "different" if is_different and blame.weight <= Blame.INCONCLUSIVE.weight else blame

    @property
    def launch(self) -> Launch | None:
        """The one that shows the most."""
        if self.verdict == "different":
            return next(match.launch for match in self.matches if not match.agrees)
        gravest = max(self.kernels, key=lambda kernel: kernel.blame.weight)
        return gravest.telling.launch if gravest.telling else None


@dataclass(frozen=True)
class KernelUnderTest:
    """A kernel, and the launch that the user gave for it."""

    program: PtxProgram
    kernel: PtxRoutine
    launch: Launch | None


@dataclass(frozen=True)
class Inquirer:
    gpu: Gpu | None
    assemblers: Sequence[Assembler]
    tries: int
    budget: Budget
    progress: Callable[[str], None]
    keeps_results: bool  # for a comparison

    def inquire(self, side: KernelUnderTest, bases: Sequence[Launch] = ()) -> KernelResults:
        """`bases` were inferred for another kernel. What stops the work early is among the report's doubts."""
        record = KernelResults(KernelReport(side.program.source.path, side.kernel.name))
        try:
            arch = self._architecture(side.program, record)
            self._check(side, arch, record)
            if not record.report.known_fault:
                self._run(side, bases, self.gpu if arch else None, record)
            self._name_known_faults(side, record)
        except UndecidedError as error:
            found_no_launch = not record.report.attempts and not isinstance(error, OutOfBudgetError)
            fault = fault_among(record.report.findings) if found_no_launch else None
            record.report = replace(record.report, known_fault=fault, doubts=(*record.report.doubts, str(error)))
        return record

    def _architecture(self, program: PtxProgram, record: KernelResults) -> str | None:
        """What to assemble for, if there is a GPU that can run the module."""
        try:
            return architecture(program, self.gpu.device) if self.gpu else None
        except UnavailableError as error:
            record.report = replace(record.report, doubts=(str(error),))
            return None

    def _check(self, side: KernelUnderTest, arch: str | None, record: KernelResults) -> None:
        self.progress(f"checking {record.report.path}")
        options = Options(select=(Category.ISA, Category.HAZARD), deep=not side.launch, kernel=side.kernel.name)
        findings = tuple(lint_findings(side.program, options, self.budget))
        record.report = replace(record.report, findings=findings)
        for assembler in self.assemblers:
            if assembler.ptxas:
                row = self._assemble(assembler, side.program, arch)
                record.report = replace(record.report, assemblies=(*record.report.assemblies, row))
        record.report = replace(record.report, known_fault=_illegality(findings, record.report.assemblies))

    def _assemble(self, assembler: Assembler, program: PtxProgram, arch: str | None) -> Row:
        """For the module's own target, as its build does; for the GPU if the release has dropped that target."""
        self.progress(f"assembling with {assembler}")
        row = count_crashes(assembler, program, program.target, self.tries, self.budget)
        if row.conduct is Agreement.NOT_RUN and arch and arch != program.target:
            return count_crashes(assembler, program, arch, self.tries, self.budget)
        return row

    def _run(self, side: KernelUnderTest, bases: Sequence[Launch], gpu: Gpu | None, record: KernelResults) -> None:
        failing = {row.assembler for row in record.report.assemblies if row.conduct is not Agreement.ASSEMBLES}
        working = [assembler for assembler in self.assemblers if assembler not in failing]
        judge = MiscompileDetector(gpu, working, self.budget)
        provenance = Provenance.GIVEN if side.launch else Provenance.INFERRED
        self.progress(f"running {record.report.path} on the CPU")
        for examination, origin in with_variations(self._bases(side, bases, record), provenance):
            launch = examination.reference.launch
            self.progress(f"running {record.report.path}, launch {len(record.report.attempts) + 1}")
            attempt = Attempt(launch, origin, judge.hear(examination))
            record.report = replace(record.report, attempts=(*record.report.attempts, attempt))
            if self.keeps_results and examination.is_safe_to_launch:
                record.results.append((launch, dict(_results(examination, gpu, working))))
            if not examination.is_safe_to_launch or examination.own_fault:
                return
        if side.launch is None and (fault := fault_among(record.report.findings)):
            doubt = f"no inferred launch shows the fault that the lint finds at line {fault.line}"
            record.report = replace(record.report, doubts=(*record.report.doubts, doubt))

    def _bases(self, side: KernelUnderTest, borrowed: Sequence[Launch], record: KernelResults) -> Iterator[CpuCheck]:
        if side.launch:
            yield examine_given(side.program, side.launch, self.budget)
            return
        inference = Inference(side.program, side.kernel, record.report.findings, self.budget)
        for examination in inference.launches(borrowed):
            record.bases.append(examination.reference.launch)
            yield examination

    def _name_known_faults(self, side: KernelUnderTest, record: KernelResults) -> None:
        rows = (row for row in record.report.rows if row.conduct in (Agreement.WRONG, Agreement.CRASHES))
        for release in sorted({row.assembler.ptxas.release for row in rows if row.assembler.ptxas}):
            options = Options(select=(Category.PTXAS,), kernel=side.kernel.name, ptxas_release=release)
            known = {(finding.rule, finding.line) for finding in record.report.findings}
            found = lint_findings(side.program, options, self.budget)
            new = (finding for finding in found if (finding.rule, finding.line) not in known)
            record.report = replace(record.report, findings=(*record.report.findings, *new))


def _illegality(findings: Iterable[Finding], assemblies: Sequence[Row]) -> OwnFault | None:
    """A ptxas that takes the module has the last word."""
    if any(row.conduct is not Agreement.NOT_RUN for row in assemblies):
        return None
    return next((OwnFault(each.message, each.line) for each in findings if each.category is Category.ISA), None)


def _results(examination: CpuCheck, gpu: Gpu | None, assemblers: Sequence[Assembler]) -> Iterator[tuple[str, Buffers]]:
    reference = examination.reference
    if not examination.without_executor:
        yield ON_THE_CPU, reference.plain.buffers
    for assembler in assemblers:
        if gpu and assembler.level:
            outcome = GpuRunner(gpu, SECONDS_PER_KERNEL).run(reference.program, reference.launch, assembler)
            if isinstance(outcome, Finished):
                yield f"the GPU with {assembler}", outcome.buffers
