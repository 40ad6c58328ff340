"""What the CPU alone can say of a kernel under a launch. Nothing is launched before this."""

from ptxrw.budget import UNLIMITED, Budget
from ptxrw.confirmation.differences import NOTHING_WRITTEN, has_changes
from ptxrw.confirmation.own_faults import executed_fault, fault_among, lint_findings, race_between_blocks
from ptxrw.confirmation.reference import EndlessError, Reference
from ptxrw.confirmation.verdicts import OwnFault
from ptxrw.findings import Category
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Launch
from ptxrw.records import record
from ptxrw.rewrite.options import Options
from ptxrw.undecided import OutOfBudgetError, UndecidedError

STEP_LIMIT = 1_000_000


@record
class CpuCheck:
    reference: Reference
    own_fault: OwnFault | None = None
    doubt: str | None = None  # why a run on the GPU would show nothing
    without_executor: str | None = None  # why the executor cannot run it, so that only the lint has looked
    is_too_long: bool = False

    @property
    def is_sound(self) -> bool:
        return self.own_fault is None and self.doubt is None

    @property
    def is_safe_to_launch(self) -> bool:
        return self.own_fault.is_safe_to_launch if self.own_fault else not self.is_too_long

    @property
    def objection(self) -> str:
        """Why it is not sound."""
        return str(self.own_fault or self.doubt)


def examine(
    program: PtxProgram,
    launch: Launch,
    budget: Budget = UNLIMITED,
    step_limit: int = STEP_LIMIT,
    *,
    quick: bool = False,
) -> CpuCheck:
    """A `quick` one does not look for races between blocks. Raises `InputError` for a launch that does not fit."""
    reference = Reference(program, launch, budget, step_limit)
    try:
        if fault := executed_fault(reference) or (None if quick else race_between_blocks(reference)):
            return CpuCheck(reference, fault)
    except OutOfBudgetError:
        raise
    except EndlessError as error:
        return CpuCheck(reference, doubt=f"{error}, so it was not launched", is_too_long=True)
    except UndecidedError as error:
        return _by_the_lint(reference, str(error))
    return CpuCheck(reference, doubt=None if has_changes(reference.plain.buffers) else NOTHING_WRITTEN)


def examine_given(program: PtxProgram, launch: Launch, budget: Budget) -> CpuCheck:
    """A user's own launch that outlasts the executor is far more likely large than endless."""
    examination = examine(program, launch, budget)
    if examination.is_too_long:
        return _by_the_lint(examination.reference, "this launch takes too long on the CPU")
    return examination


def _by_the_lint(reference: Reference, reason: str) -> CpuCheck:
    launch = reference.launch
    options = Options(select=(Category.HAZARD,), deep=True, kernel=launch.kernel, launch=launch)
    findings = lint_findings(reference.program, options, reference.budget)
    return CpuCheck(reference, fault_among(findings), without_executor=reason)
