"""How a kernel goes wrong on the GPU, beyond the fact that it does."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ptxrw.budget import UNLIMITED
from ptxrw.confirmation.bench import POISONS, unoptimised
from ptxrw.confirmation.cpu_check import STEP_LIMIT
from ptxrw.confirmation.differences import Buffers, Difference, Flags, differences, narrowed
from ptxrw.confirmation.leeway import Leeway
from ptxrw.confirmation.reference import Reference
from ptxrw.gpu.images import Assembler
from ptxrw.gpu.outcomes import Failed, Finished, GpuFailure, RunOutcome
from ptxrw.gpu.runner import Gpu
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Launch
from ptxrw.records import record


@dataclass(frozen=True)
class Showing:
    """Runs of a kernel that has ended well on the CPU. Each is made when it is first needed."""

    gpu: Gpu
    assembler: Assembler
    program: PtxProgram
    launch: Launch
    expected: Buffers

    @cached_property
    def outcome(self) -> RunOutcome:
        return self.gpu.run(self.program, self.launch, self.assembler)

    @cached_property
    def control(self) -> RunOutcome:
        return self.gpu.run(self.program, self.launch, unoptimised(self.assembler))

    @property
    def failure(self) -> GpuFailure | None:
        return self.outcome.failure if isinstance(self.outcome, Failed) else None

    @property
    def is_right(self) -> bool:
        return self._is_expected(self.outcome)

    @property
    def is_right_unoptimised(self) -> bool:
        return self._is_expected(self.control)

    @cached_property
    def depends_on_poison(self) -> bool:
        """Whether the results change with what an earlier kernel left in the registers."""
        if isinstance(self.outcome, Failed):
            return False
        other = self.gpu.run(self.program, self.launch, self.assembler, poison=POISONS[1])
        return isinstance(other, Failed) or bool(differences(self.outcome.buffers, other.buffers))

    def _is_expected(self, outcome: RunOutcome) -> bool:
        return isinstance(outcome, Finished) and not differences(self.expected, outcome.buffers)

    def telling_elements(self) -> list[Difference]:
        """The wrong ones. A script compares bits, so those that are right to the bit at -O0 serve it best."""
        if isinstance(self.outcome, Failed):
            return []
        leeway = Leeway(Reference(self.program, self.launch, UNLIMITED, STEP_LIMIT))
        wrong, control = leeway.weigh(self.outcome.buffers).unexplained, self.control
        if isinstance(control, Failed):
            return wrong

        def is_right_in_control(each: Difference) -> Flags:
            flags: Flags = control.buffers[each.name].at(each.indices) == each.expected.at(each.indices)
            return flags

        return narrowed(wrong, is_right_in_control) or wrong


@record
class Manner:
    """The traits of a miscompile that candidates must keep, lest the search slip to another fault."""

    failure: GpuFailure | None = None
    depends_on_poison: bool = False
    is_right_unoptimised: bool = False

    def is_kept_in(self, showing: Showing) -> bool:
        return (
            not showing.is_right
            and showing.failure is self.failure
            and (not self.depends_on_poison or showing.depends_on_poison)
            and (not self.is_right_unoptimised or showing.is_right_unoptimised)
        )
