"""Says whose fault it is, for one kernel under one launch."""

from collections.abc import Sequence
from dataclasses import replace

from ptxrw.deadline import NEVER, Deadline
from ptxrw.errors import OutOfTimeError, UndecidedError
from ptxrw.gpu.blame.bench import DIRTS, Bench
from ptxrw.gpu.blame.hearing import Hearing
from ptxrw.gpu.blame.leeway import Leeway
from ptxrw.gpu.blame.levels import NOTHING_WRITTEN, compare_levels, has_changes, row_against
from ptxrw.gpu.blame.own_faults import EndlessError, executed_fault, fault_among, fault_of_order, lint_findings
from ptxrw.gpu.blame.reference import Reference
from ptxrw.gpu.blame.verdicts import Conduct, Judgement, OwnFault
from ptxrw.gpu.images import Assembler
from ptxrw.gpu.runner import SECONDS_PER_KERNEL, Gpu
from ptxrw.isa.program import Program
from ptxrw.launch import Launch
from ptxrw.machine.kernels import kernel_named

STEP_LIMIT = 1_000_000


class Judge:
    """Runs a kernel on the CPU first, and launches only one that ends well there.

    With no `gpu`, only faults of the PTX can be found. A `quick` judge is for searches: it stops at the first fault
    that it sees, runs each assembler's code once unless that differs, and launches no kernel that is at fault.
    """

    def __init__(
        self,
        gpu: Gpu | None,
        assemblers: Sequence[Assembler],
        deadline: Deadline = NEVER,
        *,
        quick: bool = False,
        step_limit: int = STEP_LIMIT,
        seconds: float = SECONDS_PER_KERNEL,
    ) -> None:
        self._bench = None if gpu is None else Bench(gpu, seconds)
        self._assemblers = assemblers
        self._deadline = deadline
        self._is_quick = quick
        self._step_limit = step_limit

    def judge(self, program: Program, launch: Launch) -> Judgement:
        """Raises `InputError` for a launch that does not fit the kernel, and `OutOfTimeError` at the deadline."""
        reference = Reference(program, launch, self._deadline, self._step_limit)
        try:
            return self._with_executor(reference)
        except OutOfTimeError:
            raise
        except EndlessError as error:
            return Judgement(doubt=f"{error}, so it was not launched")
        except UndecidedError as error:
            return replace(self._without_executor(program, launch), without_executor=str(error))

    def _with_executor(self, reference: Reference) -> Judgement:
        if fault := executed_fault(reference) or (None if self._is_quick else fault_of_order(reference)):
            return self._at_fault(reference, fault)
        doubt = None if has_changes(reference.plain.buffers) else NOTHING_WRITTEN
        if self._bench is None:
            return Judgement(doubt=doubt)
        hearing = Hearing(self._bench, Leeway(reference), reference.program, DIRTS[: 1 if self._is_quick else 2])
        rows = []
        for assembler in self._assemblers:
            rows.append(row := hearing.row_of(assembler))
            if self._is_quick and row.conduct is Conduct.WRONG:
                fault = fault_of_order(reference)
                return Judgement(own_fault=fault) if fault else Judgement(tuple(rows))
        return Judgement(tuple(rows), doubt=doubt)

    def _at_fault(self, reference: Reference, fault: OwnFault) -> Judgement:
        """The rows show what the fault does to the results."""
        if self._bench is None or self._is_quick or not fault.is_safe_to_launch:
            return Judgement(own_fault=fault)
        outcomes = {each: self._bench.run(reference.program, reference.launch, each) for each in self._assemblers}
        return Judgement(tuple(row_against(reference.plain.buffers, *each) for each in outcomes.items()), fault)

    def _without_executor(self, program: Program, launch: Launch) -> Judgement:
        kernel = kernel_named(program, launch.kernel)
        if fault := fault_among(lint_findings(program, kernel.name, launch, self._deadline)):
            return Judgement(own_fault=fault)
        return Judgement() if self._bench is None else compare_levels(self._bench, program, launch, self._assemblers)
