"""Runs a module before and after its fix on the same inputs, for `verify --gpu`."""

from ptxrw.gpu.driver import Device
from ptxrw.gpu.images import Assembler
from ptxrw.gpu.outcomes import Failed, RunOutcome
from ptxrw.gpu.runner import Gpu
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Launch, format_launch, launch_to_json
from ptxrw.launch.comparison import BufferComparison, compare_runs
from ptxrw.records import record


@record
class FixComparison:
    """What the GPU showed. Buffers are compared if both runs finished, with the fixed one as the expected side."""

    device: Device
    assembler: Assembler
    original_failure: Failed | None = None
    fixed_failure: Failed | None = None
    buffers: tuple[BufferComparison, ...] = ()
    guessed_launch: Launch | None = None  # set where the user gave none

    @property
    def differs(self) -> bool:
        """Whether the fix changed what the kernel does."""
        failures = {failed and failed.failure for failed in (self.original_failure, self.fixed_failure)}
        return len(failures) > 1 or not all(buffer.agrees for buffer in self.buffers)

    def describe(self) -> list[str]:
        failures = {"original": self.original_failure, "fixed": self.fixed_failure}
        details = [f"{side}: {failed}" for side, failed in failures.items() if failed]
        if details:
            verdict = "the results cannot be compared"
        elif self.differs:
            verdict = "the original and the fixed kernel give different results"
        else:
            verdict = "the original and the fixed kernel give the same results on this launch"
        details += [
            line for buffer in self.buffers if not buffer.agrees for line in buffer.describe("fixed", "original")
        ]
        if self.guessed_launch is not None:
            details += ["the launch was guessed:", *format_launch(self.guessed_launch).splitlines()]
        return [f"on {self.device} with {self.assembler}, {verdict}", *(f"  {line}" for line in details)]

    def to_json(self) -> dict[str, object]:
        return {
            "device": str(self.device),
            "assembler": str(self.assembler),
            "differs": self.differs,
            "original_failure": self.original_failure and str(self.original_failure),
            "fixed_failure": self.fixed_failure and str(self.fixed_failure),
            "buffers": [buffer.to_json() for buffer in self.buffers],
            "guessed_launch": self.guessed_launch and launch_to_json(self.guessed_launch),
        }


def try_fix(gpu: Gpu, original: PtxProgram, fixed: PtxProgram, launch: Launch, assembler: Assembler) -> FixComparison:
    before, after = (gpu.run(program, launch, assembler) for program in (original, fixed))
    if isinstance(before, Failed) or isinstance(after, Failed):
        return FixComparison(gpu.device, assembler, _failure(before), _failure(after))
    return FixComparison(gpu.device, assembler, buffers=compare_runs(after.buffers, before.buffers))


def _failure(outcome: RunOutcome) -> Failed | None:
    return outcome if isinstance(outcome, Failed) else None
