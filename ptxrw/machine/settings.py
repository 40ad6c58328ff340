"""What the caller of a run chooses, beyond the launch."""

from collections.abc import Callable
from dataclasses import fields, replace
from enum import Enum, auto
from typing import Self, TypeAlias

from ptxrw.analysis.slicing import AccessSlice
from ptxrw.budget import UNLIMITED, Budget
from ptxrw.ir.effects import Trait
from ptxrw.ir.steps import MemoryLoad
from ptxrw.ir.symbols import Register
from ptxrw.machine.lanes import Flags, Indices
from ptxrw.machine.memory.access import GridMemory
from ptxrw.machine.memory.regions import Arrangement, Region
from ptxrw.machine.observer import InstructionView, Observer
from ptxrw.machine.perturbation import ErrorDirection, Fusion, NanPayload
from ptxrw.records import record
from ptxrw.terms.evaluation import Lanes

StandIn: TypeAlias = Callable[[InstructionView], bool]
"""Says whether the run may go on past an opaque operation, whose results are then undefined."""

HostAction: TypeAlias = Callable[[GridMemory], bool]
"""Acts for the host when the whole grid waits for global memory to change. Says whether it has stored anything."""

StaleValues: TypeAlias = Callable[[InstructionView, MemoryLoad, Region, Indices], tuple[Flags, Lanes]]
"""Says which lanes of a strong load get an older value than memory holds at their offsets, and gives those values."""


def only_writes_registers(view: InstructionView) -> bool:
    """The `StandIn` of a search for hazards: it accepts the operations that change no memory and order nothing."""
    return Trait.ONLY_WRITES_REGISTERS in view.operation.traits


class Order(Enum):
    """The schedule. A kernel without races gives the same result under each."""

    LOCK_STEP = auto()  # all warps run each instruction together; by far the quickest
    FORWARD = auto()  # each warp of a block runs as far as it can before the next
    BACKWARD = auto()  # the same from the last block, warp and lane
    LANES_FORWARD = auto()  # lane 0 of every warp runs as far as it can, then lane 1, and so on
    LANES_BACKWARD = auto()

    @property
    def parts_lanes(self) -> bool:
        return self in (Order.LANES_FORWARD, Order.LANES_BACKWARD)


@record
class Choices:
    """All that the ISA leaves open in a run. A result that changes with one of these is not defined by the ISA."""

    junk: int | None = None  # seeds what undefined registers, shared and local memory hold; None makes them zero
    ones: bool = False  # they are all ones instead, which random bits hardly ever are
    poisoned: frozenset[Register] = frozenset()  # these registers of the kernel start as junk in any case
    poisons_absent_lanes: bool = False  # so does a value that is read from a lane which takes no part in an exchange
    poisoned_memory: frozenset[str] = frozenset()  # and so do the shared and local regions with these names
    poison: bytes | None = None  # that is repeated to fill those regions; None is random bits
    order: Order = Order.LOCK_STEP
    batch_threads: int = 1 << 15  # about how many threads run side by side; 1 runs one cluster after another
    last_cluster_first: bool = False  # the batches run in reverse, as they do under `Order.BACKWARD` anyway
    cancels_clusters: bool = False  # clusters run one at a time, and can cancel the later ones. Otherwise that fails
    takes_turns: bool = False  # a batch that polls global memory lets others run, even if its state never repeats
    lanes_apart: bool = False  # `activemask` finds each lane alone
    late_phases: bool = False  # a thread's first few tests of each phase of an mbarrier fail
    late_work: bool = False  # asynchronous work lands as late as it may. No race detector can follow such a run
    atomic_order: int | None = None  # seeds the order of the atomics that collide; None is the order of the lanes
    arrangement: Arrangement = Arrangement.APART
    error: ErrorDirection | None = None  # inexact results are off by as much as they may be
    nan_payload: NanPayload | None = None
    undefined_nans: bool = False  # the sign and payload of each NaN of arithmetic are undefined bits
    fusion: Fusion | None = None
    first_candidate: int = 0  # an election picks the lowest lane from this one on, if there is any
    other_division: bool = False  # a signed remainder has the divisor's sign, and a quotient that overflows is inverted


@record
class Settings(Choices):
    """The choices of a run, with its limits and its observers."""

    deadline: Budget = UNLIMITED
    step_limit: int = 5_000_000  # instructions issued to one batch
    stand_in: StandIn | None = None
    host: HostAction | None = None
    stale_loads: StaleValues | None = None
    observers: tuple[Observer, ...] = ()
    access_slice: AccessSlice | None = None  # if there is one, nothing outside it is computed

    def choosing(self, choices: Choices) -> Self:
        return replace(self, **{field.name: getattr(choices, field.name) for field in fields(Choices)})
