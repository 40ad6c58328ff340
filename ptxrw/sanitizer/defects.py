"""What a run has shown."""

from collections.abc import Hashable
from enum import Enum, auto

from ptxrw.findings import Severity
from ptxrw.ir.program import Operation
from ptxrw.records import record


class DefectKind(Enum):
    SHARED_RACE = auto()
    GLOBAL_RACE = auto()
    COPY_RACE = auto()
    TILE_IN_USE = auto()  # by a `wgmma` or a tensor store
    MISSING_PROXY_FENCE = auto()
    DIVERGENT_BARRIER = auto()
    MEMBER_MASK = auto()
    MBARRIER = auto()
    DEADLOCK = auto()
    OUT_OF_BOUNDS = auto()
    MISALIGNED = auto()
    WRONG_SPACE = auto()
    INDEX_OVERFLOW = auto()


class Span(Enum):
    """The smallest group that holds two threads."""

    THREAD = auto()
    WARP = auto()
    BLOCK = auto()
    CLUSTER = auto()


@record
class RacingPair:
    """Two accesses that nothing orders."""

    earlier: Operation
    later: Operation
    span: Span


@record
class Defect:
    """The message's first sentence stands alone, as a headline."""

    hazard: DefectKind
    operation: Operation
    message: str
    related: tuple[tuple[Operation, str], ...] = ()
    conflicts: tuple[RacingPair, ...] = ()  # of a race: all that the same missing synchronisation may explain
    address: int | None = None  # of a faulting access
    is_certain: bool = True  # False for what is legal, though very likely a mistake

    @property
    def key(self) -> Hashable:
        """Equal when two runs show the same thing."""
        return self.hazard, self.operation, self.address

    @property
    def operations(self) -> list[Operation]:
        return [self.operation, *(operation for operation, _ in self.related)]


@record
class RatedDefect:
    defect: Defect
    severity: Severity
    reservation: str = ""  # why it is no error


@record
class SanitizerReport:
    judged: list[RatedDefect]
    gaps: list[str]
