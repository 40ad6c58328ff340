"""The defects that a run can show, and the report on a kernel. Importing this module does not import numpy."""

from collections.abc import Hashable
from enum import Enum, auto

from ptxrw.findings import Severity
from ptxrw.ir.program import Operation
from ptxrw.records import record
from ptxrw.undecided import Undecided

MOST_RELATED = 6  # places that one defect names


class DefectKind(Enum):
    SHARED_RACE = auto()
    GLOBAL_RACE = auto()
    COPY_RACE = auto()
    TILE_IN_USE = auto()  # by a `wgmma` or a tensor store
    REGISTER_IN_USE = auto()  # by a `wgmma`
    MISSING_REGISTER_FENCE = auto()
    REGISTER_POOL = auto()
    MISSING_PROXY_FENCE = auto()
    EARLY_READ = auto()  # before the wait for the previous grid
    MIXED_PHASES = auto()  # of a named barrier
    DIVERGENT_BARRIER = auto()
    MEMBER_MASK = auto()
    MBARRIER = auto()
    MBARRIER_PARITY = auto()
    DEADLOCK = auto()
    OUT_OF_BOUNDS = auto()
    MISALIGNED = auto()
    WRONG_SPACE = auto()
    INDEX_OVERFLOW = auto()
    UNINITIALISED_READ = auto()
    BAD_TARGET = auto()
    BAD_TENSOR_COPY = auto()
    TENSOR_OVERHANG = auto()  # a store writes past the end of a tensor's row
    MISSING_MAP_FENCE = auto()
    TENSOR_MEMORY = auto()  # it is leaked, not allocated or out of reach
    TENSOR_MEMORY_RACE = auto()
    MISSING_TMEM_FENCE = auto()
    LOST_WORK = auto()  # of a cluster that is cancelled
    PRECONDITION = auto()  # one that no other kind covers


class Span(Enum):
    """The smallest group that holds two threads."""

    THREAD = auto()
    WARP = auto()
    BLOCK = auto()
    CLUSTER = auto()
    GRID = auto()


@record
class RacingPair:
    """Two conflicting accesses, neither of which happens before the other."""

    earlier: Operation
    later: Operation
    span: Span
    is_signalled: bool = False  # a flag or an mbarrier would order them, but for an acquire or a scope


@record
class Defect:
    """A hazard that a run has shown. The first sentence of the message can stand alone as a headline."""

    kind: DefectKind
    operation: Operation
    message: str
    related: tuple[tuple[Operation, str], ...] = ()
    conflicts: tuple[RacingPair, ...] = ()  # for a race: all pairs that one missing synchronisation may explain
    address: int | None = None  # for a faulting access
    is_certain: bool = True  # False for what is legal, though very likely a mistake
    is_customary: bool = False  # compilers emit it and GPUs run it as meant, so it keeps no kernel from being compared

    @property
    def key(self) -> Hashable:
        """Identifies the defect across runs."""
        return self.kind, self.operation, self.address

    @property
    def is_race(self) -> bool:
        """Whether the run's values depended on its schedule. Accesses that lack only a proxy fence were in order."""
        return bool(self.conflicts) and self.kind is not DefectKind.MISSING_PROXY_FENCE

    @property
    def operations(self) -> list[Operation]:
        return [self.operation, *(operation for operation, _ in self.related)]


@record
class RatedDefect:
    defect: Defect
    severity: Severity
    qualification: str = ""  # a sentence that says why it is not an error


@record
class SanitizerReport:
    defects: list[RatedDefect]
    gaps: list[Undecided]  # what was not checked
    work: float = 0  # that the check of a given launch took
