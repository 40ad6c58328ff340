"""What the caller of a run may choose, beyond the launch."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import TYPE_CHECKING, TypeAlias

from ptxrw.budget import UNLIMITED, Budget
from ptxrw.records import record

if TYPE_CHECKING:
    from ptxrw.machine.frames import InstructionContext
    from ptxrw.machine.observer import Observer

# Acts for an opaque operation, if it can, and says so. The results are then undefined, instead of a refusal.
StandIn: TypeAlias = Callable[["InstructionContext"], bool]


class Order(Enum):
    """Who runs first where the kernel leaves it open. A kernel without races gives one result under all."""

    LOCK_STEP = auto()  # all warps run each instruction together; by far the quickest
    FORWARD = auto()  # each warp of a block runs as far as it can before the next
    BACKWARD = auto()  # the same from the last block, warp and lane


class Arrangement(Enum):
    """What the assembler and the device choose: where variables, functions and windows lie, and how stack marks and
    the states of mbarriers are encoded. Buffers stay where they are."""

    APART = auto()  # so far that a stray access hits nothing
    LOW = auto()  # close together, from the lowest address on
    HIGH = auto()  # from the highest address down, and no more aligned than they ask for

    def inverted_bits(self, width: int) -> int:
        """Of an opaque value."""
        return 0 if self is Arrangement.APART else (1 << width) - 1


@record
class Settings:
    deadline: Budget = UNLIMITED
    junk: int | None = None  # seeds what undefined registers, shared and local memory hold; None makes it zero
    order: Order = Order.LOCK_STEP
    batch_threads: int = 1 << 15  # about how many threads run side by side; 1 runs one cluster after another
    step_limit: int = 5_000_000  # instructions issued to one batch
    stand_in: StandIn | None = None
    observers: tuple[Observer, ...] = ()
    arrangement: Arrangement = Arrangement.APART
    lanes_apart: bool = False  # `activemask` finds each lane alone
