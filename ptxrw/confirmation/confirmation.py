"""Drives `confirm` for one kernel: the lint, the assemblers alone, and the runs under each launch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ptxrw.budget import Budget
from ptxrw.confirmation.assemblers import GpuRunner, count_crashes
from ptxrw.confirmation.cpu_check import CpuCheck, check_given_launch, fault_among, lint_findings
from ptxrw.confirmation.detector import MiscompileDetector
from ptxrw.confirmation.large_grids import check_filling_grid, check_if_large, fills
from ptxrw.confirmation.launches import LaunchInference, with_variations
from ptxrw.confirmation.matching import OutputComparison
from ptxrw.confirmation.verdicts import (
    Agreement,
    AssemblerRow,
    Blame,
    KernelReport,
    KernelResults,
    LaunchResult,
    LaunchSource,
)
from ptxrw.errors import UnavailableError
from ptxrw.findings import Category, Finding
from ptxrw.gpu.driver import Device
from ptxrw.gpu.images import Assembler, architecture
from ptxrw.gpu.outcomes import Finished
from ptxrw.gpu.runner import SECONDS_PER_KERNEL, Gpu
from ptxrw.isa.program import PtxProgram, PtxRoutine
from ptxrw.launch import Launch
from ptxrw.launch.differences import Buffers
from ptxrw.rewrite.options import Options
from ptxrw.sanitizer.undefined_behaviour import KernelFault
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
        """The gravest `Blame`, or "different" if nobody is blamed but a comparison fails."""
        least = Blame.INCONCLUSIVE if self.uncompared else Blame.NOBODY
        blame = max(least, *(kernel.blame for kernel in self.kernels), key=lambda each: each.weight)
        is_different = not all(match.agrees for match in self.matches)
        return "different" if is_different and blame.weight <= Blame.INCONCLUSIVE.weight else blame

    @property
    def launch(self) -> Launch | None:
        """The launch that shows the verdict."""
        if self.verdict == "different":
            return next(match.launch for match in self.matches if not match.agrees)
        gravest = max(self.kernels, key=lambda kernel: kernel.blame.weight)
        return gravest.decisive.launch if gravest.decisive else None


@dataclass(frozen=True)
class KernelUnderTest:
    """A kernel, and the launch that the user gave for it."""

    program: PtxProgram
    kernel: PtxRoutine
    launch: Launch | None


@dataclass(frozen=True)
class KernelTester:
    gpu: Gpu | None
    assemblers: Sequence[Assembler]
    tries: int
    budget: Budget
    progress: Callable[[str], None]
    keeps_results: bool  # for a comparison

    def test(self, side: KernelUnderTest, bases: Sequence[Launch] = ()) -> KernelResults:
        """Tries first the `bases` that were inferred for another kernel. An early stop is reported as a doubt."""
        record = KernelResults(KernelReport(side.program.source.path, side.kernel.name))
        try:
            arch = self._architecture(side.program, record)
            self._lint_and_assemble(side, arch, record)
            if not record.report.known_fault:
                self._run(side, bases, self.gpu if arch else None, record)
            self._add_known_ptxas_faults(side, record)
        except UndecidedError as error:
            found_no_launch = not record.report.attempts and not isinstance(error, OutOfBudgetError)
            fault = fault_among(record.report.findings) if found_no_launch else None
            record.report = replace(record.report, known_fault=fault, doubts=(*record.report.doubts, str(error)))
        return record

    def _architecture(self, program: PtxProgram, record: KernelResults) -> str | None:
        """Returns the architecture to assemble for, if there is a GPU that can run the module."""
        try:
            return architecture(program, self.gpu.device) if self.gpu else None
        except UnavailableError as error:
            record.report = replace(record.report, doubts=(str(error),))
            return None

    def _lint_and_assemble(self, side: KernelUnderTest, arch: str | None, record: KernelResults) -> None:
        self.progress(f"checking {record.report.path}")
        options = Options(select=(Category.ISA, Category.HAZARD), deep=not side.launch, kernel=side.kernel.name)
        findings = tuple(lint_findings(side.program, options, self.budget))
        record.report = replace(record.report, findings=findings)
        for assembler in self.assemblers:
            if assembler.ptxas:
                row = self._assemble(assembler, side.program, arch)
                record.report = replace(record.report, assemblies=(*record.report.assemblies, row))
        record.report = replace(record.report, known_fault=_illegality(findings, record.report.assemblies))

    def _assemble(self, assembler: Assembler, program: PtxProgram, arch: str | None) -> AssemblerRow:
        """Assembles for the module's own target, as its build does, or for the GPU if ptxas has dropped that target."""
        self.progress(f"assembling with {assembler}")
        row = count_crashes(assembler, program, program.target, self.tries, self.budget)
        if row.agreement is Agreement.NOT_RUN and arch and arch != program.target:
            return count_crashes(assembler, program, arch, self.tries, self.budget)
        return row

    def _run(self, side: KernelUnderTest, bases: Sequence[Launch], gpu: Gpu | None, record: KernelResults) -> None:
        failing = {row.assembler for row in record.report.assemblies if row.agreement is not Agreement.ASSEMBLES}
        working = [assembler for assembler in self.assemblers if assembler not in failing]
        detector = MiscompileDetector(gpu, working, self.budget)
        base_origin = LaunchSource.GIVEN if side.launch else LaunchSource.INFERRED
        self.progress(f"running {record.report.path} on the CPU")
        passed = []
        for cpu_check, origin in with_variations(self._bases(side, bases, gpu, record), base_origin):
            self._attempt(detector, cpu_check, origin, record)
            if self.keeps_results and cpu_check.is_safe_to_launch:
                record.results.append((cpu_check.launch, dict(_results(cpu_check, gpu, working))))
            if not cpu_check.is_safe_to_launch or cpu_check.kernel_fault:
                return
            if not (cpu_check.doubt or cpu_check.without_executor or cpu_check.launch.only_blocks):
                passed.append(cpu_check)
        if gpu and working and passed and record.report.blame is Blame.NOBODY:
            self._fill_gpu(detector, passed, gpu.device, record)
        if side.launch is None and (fault := fault_among(record.report.findings)):
            doubt = f"no inferred launch shows the fault that the lint finds at line {fault.line}"
            record.report = replace(record.report, doubts=(*record.report.doubts, doubt))

    def _attempt(
        self, detector: MiscompileDetector, cpu_check: CpuCheck, origin: LaunchSource, record: KernelResults
    ) -> None:
        self.progress(f"running {record.report.path}, launch {len(record.report.attempts) + 1}")
        compared = cpu_check.reference.launch.only_blocks if cpu_check.whole_launch else None
        attempt = LaunchResult(cpu_check.launch, origin, detector.compare(cpu_check), compared)
        record.report = replace(record.report, attempts=(*record.report.attempts, attempt))

    def _fill_gpu(
        self, detector: MiscompileDetector, passed: Sequence[CpuCheck], device: Device, record: KernelResults
    ) -> None:
        """Enlarges the largest of the launches that have passed: if possible one with random, moderate contents."""
        base = max(reversed(passed), key=lambda each: (each.launch.grid.volume, each.launch.random == "moderate"))
        if fills(device, base.launch):
            return
        try:
            cpu_check = check_filling_grid(base.reference, device)
        except UndecidedError as error:
            self.budget.check()
            record.report = replace(record.report, why_not_enlarged=str(error))
        else:
            self._attempt(detector, cpu_check, LaunchSource.ENLARGED, record)

    def _bases(
        self, side: KernelUnderTest, borrowed: Sequence[Launch], gpu: Gpu | None, record: KernelResults
    ) -> Iterator[CpuCheck]:
        if side.launch:
            sampled = check_if_large(side.program, side.launch, self.budget) if gpu else None
            yield sampled or check_given_launch(side.program, side.launch, self.budget)
            return
        inference = LaunchInference(side.program, side.kernel, record.report.findings, self.budget)
        for cpu_check in inference.launches(borrowed):
            record.bases.append(cpu_check.reference.launch)
            yield cpu_check

    def _add_known_ptxas_faults(self, side: KernelUnderTest, record: KernelResults) -> None:
        rows = (row for row in record.report.rows if row.agreement in (Agreement.WRONG, Agreement.CRASHES))
        for release in sorted({row.assembler.ptxas.release for row in rows if row.assembler.ptxas}):
            options = Options(select=(Category.PTXAS,), kernel=side.kernel.name, ptxas_release=release)
            known = {(finding.rule, finding.line) for finding in record.report.findings}
            found = lint_findings(side.program, options, self.budget)
            new = (finding for finding in found if (finding.rule, finding.line) not in known)
            record.report = replace(record.report, findings=(*record.report.findings, *new))


def _illegality(findings: Iterable[Finding], assemblies: Sequence[AssemblerRow]) -> KernelFault | None:
    """Returns the lint's first finding of illegal PTX, unless some ptxas accepts the module."""
    if any(row.agreement is not Agreement.NOT_RUN for row in assemblies):
        return None
    return next((KernelFault(each.message, each.line) for each in findings if each.category is Category.ISA), None)


def _results(cpu_check: CpuCheck, gpu: Gpu | None, assemblers: Sequence[Assembler]) -> Iterator[tuple[str, Buffers]]:
    reference = cpu_check.reference
    if not (cpu_check.without_executor or cpu_check.whole_launch):
        yield ON_THE_CPU, reference.plain.buffers
    for assembler in assemblers:
        if gpu and assembler.level:
            outcome = GpuRunner(gpu, SECONDS_PER_KERNEL).run(reference.program, cpu_check.launch, assembler)
            if isinstance(outcome, Finished):
                yield f"the GPU with {assembler}", outcome.buffers
