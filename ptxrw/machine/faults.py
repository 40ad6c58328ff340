"""The faults that end a run."""

from collections.abc import Mapping
from dataclasses import field
from enum import StrEnum

from ptxrw.dimensions import Dimensions
from ptxrw.errors import PtxrwError
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Step
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import ThreadId
from ptxrw.records import record
from ptxrw.wording import counted


class FaultKind(StrEnum):
    OUT_OF_BOUNDS = "out-of-bounds access"
    MISALIGNED = "misaligned access"
    WRONG_SPACE = "wrong state space"
    MEMBER_MASK = "bad member mask"
    BARRIER = "bad barrier"
    MBARRIER = "bad mbarrier operation"
    TENSOR_COPY = "bad tensor copy"
    TENSOR_MEMORY = "bad use of tensor memory"
    BAD_TARGET = "bad branch or call target"
    REGISTERS = "bad change of the number of registers"
    TRAP = "trap"
    ASSERTION = "failed assertion"
    DEADLOCK = "deadlock"
    STEP_LIMIT = "step limit"  # the kernel may yet have ended, so this shows nothing about it


@record
class Stall:
    """Threads that cannot go on from one operation."""

    operation: Operation
    first: ThreadId
    count: int
    reason: str  # what they are doing, such as "waiting at barrier 1"
    step: Step | None = None  # the barrier or exchange that they wait at; None if they are spinning
    # The mbarriers that the operation last found incomplete, each with a lane that tested it.
    polled: Mapping[Mbarrier, int] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        return f"{counted(self.count, 'thread')} {'is' if self.count == 1 else 'are'} {self.reason}"


@record
class Fault:
    kind: FaultKind
    operation: Operation
    culprit: ThreadId
    message: str
    address: int | None = None  # of a bad access
    stalls: tuple[Stall, ...] = ()  # of a deadlock: where each thread of the culprit's cluster is

    @property
    def line(self) -> int:
        return self.operation.line

    @property
    def is_abort(self) -> bool:
        """Whether the kernel has ended itself on purpose. That is a result, and no undefined behaviour."""
        return self.kind in (FaultKind.TRAP, FaultKind.ASSERTION)

    @property
    def block(self) -> Dimensions:
        return self.culprit.block

    @property
    def thread(self) -> Dimensions:
        return self.culprit.thread

    def __str__(self) -> str:
        return f"line {self.line}: {self.kind} in {self.culprit}: {self.message}"


class FaultError(PtxrwError):
    """Ends a run. `run_grid` turns it into `Run.fault`."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault
