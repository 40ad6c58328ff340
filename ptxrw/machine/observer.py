"""The interface through which a run is watched. An observer overrides what it wants to see, and changes nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ptxrw.isa.steps import Access, Barrier, Exchange, Step
from ptxrw.machine.regions import Region
from ptxrw.machine.threads import Indices
from ptxrw.records import record
from ptxrw.terms.evaluation import Lanes

if TYPE_CHECKING:
    from ptxrw.machine.batch import Batch
    from ptxrw.machine.frames import Activation
    from ptxrw.machine.mbarriers import Mbarrier


@record
class Touch:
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
    """Lanes are numbered within `site.batch`, and `site.batch.threads.identify(lane)` names one."""

    def started(self, batch: Batch) -> None:
        """A batch of blocks is about to run. One that waits for later blocks is resumed after those."""

    def ended(self, batch: Batch) -> None:
        """All its threads have exited."""

    def issued(self, site: Activation) -> None:
        """Lanes have reached an operation, whether or not its guard holds for them."""

    def stepping(self, site: Activation, step: Step) -> None:
        """Lanes begin a step other than an assignment."""

    def completed(self, site: Activation) -> None:
        """Lanes are about to go on to the next operation; `site.frame.registers` holds what this one wrote."""

    def touched(self, site: Activation, touch: Touch) -> None:
        """Memory has been read or written."""

    def exchanged(self, sites: Sequence[Activation], step: Exchange) -> None:
        """Lanes have met. In each site's results, `present` is the mask of those that a lane has met."""

    def met(self, sites: Sequence[Activation], step: Barrier) -> None:
        """A barrier has completed, once in each block or cluster that has lanes here. They include those that only
        arrived at a block barrier, but for a cluster barrier only those that waited."""

    def signalled(self, site: Activation, mbarrier: Mbarrier, lanes: Indices) -> None:
        """Lanes are about to change the counts of the current phase of an mbarrier."""

    def awaited(self, site: Activation, mbarrier: Mbarrier, lanes: Indices) -> None:
        """Lanes have seen that the last phase of an mbarrier is complete."""

    def exited(self, site: Activation) -> None:
        """Lanes have ended."""
