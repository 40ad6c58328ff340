"""What accesses ask for beyond their addresses. It changes nothing in a run over terms, but may in a real one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Access, Atomic, MemoryStore
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.symbolic.places import AccessTarget
from ptxrw.machine.symbolic.refusals import check_global_access
from ptxrw.machine.threads import Threads

UNORDERED = "relaxed"


@dataclass
class AccessRequirements:
    """Each with the first operation that makes it."""

    alignments: dict[tuple[Region, int], Operation] = field(default_factory=dict)  # beyond what the region asks for
    read_only: dict[str, Operation] = field(default_factory=dict)  # by the name of the region
    writes: dict[tuple[str, str], Operation] = field(default_factory=dict)  # by region, and order for other grids
    late: Operation | None = None  # a load after an ordered atomic, or such an atomic below its thread's last one
    _last_ordered: dict[Threads, dict[int, tuple[str, int]]] = field(default_factory=dict)  # of each lane

    def note(self, context: InstructionContext, access: Access, region: Region) -> None:
        operation = context.operation
        if access.alignment > region.alignment:
            self.alignments.setdefault((region, access.alignment), operation)
        if region.space != "global":
            return
        check_global_access(context, access)
        if isinstance(context.current_step, MemoryStore | Atomic):
            self.writes.setdefault((region.name, _order_of(access)), operation)
        elif context.threads in self._last_ordered:
            self.late = self.late or operation
        if not access.is_coherent:
            self.read_only.setdefault(region.name, operation)

    def note_turns(self, context: InstructionContext, access: Access, places: Sequence[AccessTarget]) -> None:
        """If ordered atomics go upwards in every thread of both kernels, B has no two the other way round."""
        for place in places if _order_of(access) != UNORDERED else ():
            if place.region.space == "global":
                lasts, lane = self._last_ordered.setdefault(context.threads, {}), int(context.lanes[place.row])
                if isinstance(place.offset, int):
                    if lasts.get(lane, ()) > (here := (place.region.name, place.offset)):
                        self.late = self.late or context.operation
                    lasts[lane] = here


def _order_of(access: Access) -> str:
    return access.order if access.scope == "gpu" else UNORDERED
