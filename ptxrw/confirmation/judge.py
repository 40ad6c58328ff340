"""Says whose fault it is, for one kernel under one launch."""

from collections.abc import Sequence
from dataclasses import replace

from ptxrw.budget import UNLIMITED, Budget
from ptxrw.confirmation.assembler_check import AssemblerCheck
from ptxrw.confirmation.bench import POISONS, GpuRunner
from ptxrw.confirmation.cpu_check import STEP_LIMIT, CpuCheck, examine
from ptxrw.confirmation.leeway import Leeway
from ptxrw.confirmation.levels import compare_levels, row_against
from ptxrw.confirmation.own_faults import fault_of_order
from ptxrw.confirmation.reference import EndlessError, Reference
from ptxrw.confirmation.verdicts import Agreement, Judgement, Row
from ptxrw.gpu.images import Assembler
from ptxrw.gpu.runner import SECONDS_PER_KERNEL, Gpu
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Launch


class MiscompileDetector:
    """Runs a kernel on the CPU first, and launches only one that ends well there.

    With no `gpu`, only faults of the PTX can be found. A `quick` judge is for searches: it stops at the first fault
    that it sees, runs each assembler's code once unless that differs, and launches no kernel that is at fault.
    """

    def __init__(
        self,
        gpu: Gpu | None,
        assemblers: Sequence[Assembler],
        budget: Budget = UNLIMITED,
        *,
        quick: bool = False,
        step_limit: int = STEP_LIMIT,
        seconds: float = SECONDS_PER_KERNEL,
    ) -> None:
        self._bench = GpuRunner(gpu, seconds) if gpu and assemblers else None
        self._assemblers = assemblers
        self._budget = budget
        self._is_quick = quick
        self._step_limit = step_limit

    def judge(self, program: PtxProgram, launch: Launch) -> Judgement:
        """Raises `InputError` for a launch that does not fit the kernel, and `OutOfBudgetError` at the deadline."""
        return self.hear(self.examine(program, launch))

    def examine(self, program: PtxProgram, launch: Launch) -> CpuCheck:
        return examine(program, launch, self._budget, self._step_limit, quick=self._is_quick)

    def hear(self, examination: CpuCheck) -> Judgement:
        reference, bench = examination.reference, self._bench
        so_far = Judgement((), examination.own_fault, examination.doubt, examination.without_executor)
        if bench is None and examination.without_executor:
            return replace(so_far, doubt=examination.without_executor)
        if bench is None or not examination.is_safe_to_launch or (self._is_quick and examination.own_fault):
            return so_far
        if examination.without_executor:
            compared = compare_levels(bench, reference.program, reference.launch, self._assemblers)
            return replace(compared, without_executor=examination.without_executor)
        if examination.own_fault:
            return replace(so_far, rows=self._effects(bench, reference))
        judgement = replace(so_far, rows=self._rows(bench, reference))
        return _unless_racing(judgement, reference) if judgement.culprits else judgement

    def _rows(self, bench: GpuRunner, reference: Reference) -> tuple[Row, ...]:
        hearing = AssemblerCheck(bench, Leeway(reference), reference.program, POISONS[: 1 if self._is_quick else 2])
        rows = []
        for assembler in self._assemblers:
            rows.append(row := hearing.row_of(assembler))
            if self._is_quick and row.conduct is Agreement.WRONG:
                break
        return tuple(rows)

    def _effects(self, bench: GpuRunner, reference: Reference) -> tuple[Row, ...]:
        """What a fault of the PTX does to the results."""
        outcomes = {each: bench.run(reference.program, reference.launch, each) for each in self._assemblers}
        return tuple(row_against(reference.plain.buffers, *each) for each in outcomes.items())


def _unless_racing(judgement: Judgement, reference: Reference) -> Judgement:
    """The last check before a blame, and the slowest: all threads run in other orders."""
    try:
        fault = fault_of_order(reference)
    except EndlessError as error:
        return Judgement(doubt=str(error))
    return Judgement(own_fault=fault) if fault else judgement
