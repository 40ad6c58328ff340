"""What a candidate must pass on the CPU before it may be launched."""

from __future__ import annotations

from ptxrw.budget import Budget
from ptxrw.confirmation.cpu_check import STEP_LIMIT, examine
from ptxrw.confirmation.differences import Buffers
from ptxrw.confirmation.reference import Reference
from ptxrw.launch import Launch
from ptxrw.machine.frames import InstructionContext
from ptxrw.machine.observer import Observer
from ptxrw.records import record
from ptxrw.reduction.specimen import Specimen
from ptxrw.rewrite.inspection import inspect
from ptxrw.rewrite.options import Options

_STEP_MARGIN = 64  # over the original's steps in lock step: the warps of a block may be run one by one


@record
class Screen:
    step_limit: int = STEP_LIMIT
    undefined_values: int = 0  # how many findings of that rule are put up with

    @classmethod
    def fitted_to(cls, original: Reference) -> Screen:
        original.watched_by(counter := _StepCounter())
        return cls(min(_STEP_MARGIN * counter.steps, STEP_LIMIT), _undefined_values(original))

    def results_of(self, text: str, launch: Launch, budget: Budget) -> Buffers | None:
        """What a kernel leaves in its buffers, if it ends and has no fault of its own."""
        examination = examine(Specimen(text).program, launch, budget, self.step_limit, quick=True)
        if examination.own_fault or examination.is_too_long or examination.without_executor:
            return None
        reference = examination.reference
        return reference.plain.buffers if _undefined_values(reference) <= self.undefined_values else None


def _undefined_values(reference: Reference) -> int:
    """A search finds the undefined value that a few runs with junk happen to miss, so the solver is asked too."""
    budget, launch = reference.budget, reference.launch
    timeout = budget.timeout
    options = Options(select=("undefined-value",), kernel=launch.kernel, launch=launch, timeout=timeout)
    report = inspect(reference.program.source, options)
    return len(report.findings) + len(report.not_checked)


class _StepCounter(Observer):
    steps = 1

    def issued(self, context: InstructionContext) -> None:
        self.steps += 1
