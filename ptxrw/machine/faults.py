"""The ways in which a run ends badly."""

from enum import StrEnum

from ptxrw.errors import PtxrwError
from ptxrw.ir.program import Operation
from ptxrw.launch import Dimensions
from ptxrw.records import record
from ptxrw.wording import counted


class FaultKind(StrEnum):
    OUT_OF_BOUNDS = "out-of-bounds access"
    MISALIGNED = "misaligned access"
    WRONG_SPACE = "wrong state space"
    MEMBER_MASK = "bad member mask"
    BARRIER = "bad barrier"
    MBARRIER = "bad mbarrier operation"
    BAD_TARGET = "bad branch or call target"
    TRAP = "trap"
    ASSERTION = "failed assertion"
    DEADLOCK = "deadlock"
    STEP_LIMIT = "step limit"  # the kernel may yet have ended, so this shows nothing about it


@record
class ThreadId:
    block: Dimensions
    thread: Dimensions

    def __str__(self) -> str:
        return f"thread {index_text(self.thread)} of block {index_text(self.block)}"


def index_text(index: Dimensions) -> str:
    return str(index.x) if index.y == index.z == 0 else f"({index.x}, {index.y}, {index.z})"


@record
class Stall:
    """Threads that cannot go on from one operation."""

    operation: Operation
    first: ThreadId
    count: int
    reason: str  # what they are doing, such as "waiting at barrier 1"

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

    def __str__(self) -> str:
        return f"line {self.line}: {self.kind} in {self.culprit}: {self.message}"


class FaultError(PtxrwError):
    """Ends a run. `run_grid` turns it into `Run.fault`."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault
