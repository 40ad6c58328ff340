"""The interface through which a run is watched. An observer overrides what it wants to see, and changes nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ptxrw.ir.steps import Access, Barrier, Exchange, Step
from ptxrw.machine.regions import Region
from ptxrw.machine.threads import Indices
from ptxrw.records import record
from ptxrw.terms.evaluation import Lanes

if TYPE_CHECKING:
    from ptxrw.machine.batch import Batch
    from ptxrw.machine.frames import InstructionContext
    from ptxrw.machine.mbarriers import Mbarrier


@record
class MemoryAccess:
    """Accesses of one size to one region. A copy comes in pieces, so it names a lane many times."""

    step: Step
    access: Access
    region: Region
    lanes: Indices
    offsets: Indices  # in the region's storage: the owning block or lane times `region.stride`, plus the offset in it
    size: int
    read: tuple[Lanes, ...] = ()  # for each element of the access, from the lowest address, each lane's value
    written: tuple[Lanes, ...] = ()


class Observer:
    """Lanes are numbered within `context.batch`, and `context.batch.threads.identify(lane)` names one."""

    def started(self, batch: Batch) -> None:
        """A batch of blocks is about to run. One that waits for later blocks is resumed after those."""

    def ended(self, batch: Batch) -> None:
        """All its threads have exited."""

    def issued(self, context: InstructionContext) -> None:
        """Lanes have reached an operation, whether or not its guard holds for them."""

    def stepping(self, context: InstructionContext, step: Step) -> None:
        """Lanes begin a step other than an assignment."""

    def completed(self, context: InstructionContext) -> None:
        """Lanes are about to go on to the next operation; `context.frame.registers` holds what this one wrote."""

    def accessed(self, context: InstructionContext, touch: MemoryAccess) -> None:
        """Memory has been read or written."""

    def exchanged(self, contexts: Sequence[InstructionContext], step: Exchange) -> None:
        """Lanes have met. In each site's results, `present` is the mask of those that a lane has met."""

    def met(self, contexts: Sequence[InstructionContext], step: Barrier) -> None:
        """A barrier has completed, once in each block or cluster that has lanes here. They include those that only
        arrived at a block barrier, but for a cluster barrier only those that waited."""

    def signalled(self, context: InstructionContext, mbarrier: Mbarrier, lanes: Indices) -> None:
        """Lanes are about to change the counts of the current phase of an mbarrier."""

    def awaited(self, context: InstructionContext, mbarrier: Mbarrier, lanes: Indices) -> None:
        """Lanes have seen that the last phase of an mbarrier is complete."""

    def exited(self, context: InstructionContext) -> None:
        """Lanes have ended."""
