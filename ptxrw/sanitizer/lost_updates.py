"""Finds a strong load and a strong store that stand where an atomic is needed, as in `if (!*lock) *lock = 1`.

Such accesses are morally strong, so they make no data race. But two threads can both load before either stores.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import MemoryLoad, MemoryStore
from ptxrw.machine.happens_before.synchronisation import Synchronisation
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.threads import Threads
from ptxrw.sanitizer.defects import Defect
from ptxrw.sanitizer.idioms import Accessor
from ptxrw.sanitizer.race_reports import Race, RacingAccess, lost_update


@dataclass
class _Location:
    """Each thread that has loaded it is in one of the two dictionaries, until that thread stores."""

    checks: dict[int, RacingAccess] = field(default_factory=dict)
    outdated: dict[int, tuple[RacingAccess, RacingAccess, int]] = field(default_factory=dict)  # by a store of a value


class LostUpdateChecker(Observer):
    access_price, watches_tiles = 0.0, False

    def __init__(self, synchronisation_of: Callable[[Threads], Synchronisation]) -> None:
        self._synchronisation_of = synchronisation_of
        self._found: dict[Operation, Defect] = {}
        self._locations: dict[tuple[Region, Threads | None, int], _Location] = defaultdict(_Location)
        self._accessors_in = cache(_checks_and_sets)

    @property
    def defects(self) -> list[Defect]:
        return list(self._found.values())

    def accessed(self, view: InstructionView, event: MemoryAccess) -> None:
        if event.access.order == "weak" or event.region.space not in ("global", "shared"):
            return
        if (accessor := self._accessors_in(view.flow).get(view.operation)) is None:
            return
        synchronisation = self._synchronisation_of(view.threads)
        batch = None if event.region.space == "global" else view.threads
        for row, (lane, offset) in enumerate(zip(event.lanes.tolist(), event.offsets.tolist(), strict=True)):
            location = self._locations[event.region, batch, offset]
            access = RacingAccess(accessor, lane + synchronisation.ordering.first, view.time)
            outdated = location.outdated.pop(access.thread, None)
            if event.read:
                location.checks[access.thread] = access
                continue
            value = int(event.written[0][row])
            if outdated and view.operation not in self._found:
                check, rival, offered = outdated
                if check.accessor.decides_on(accessor) and (value != offered or check.accessor.claims_by(accessor)):
                    race = Race(synchronisation.grid.numbering, event.region, offset, rival, access)
                    self._found[view.operation] = lost_update(race, check.operation)
            if location.checks.pop(access.thread, None) and (checks := list(location.checks.values())):
                threads, times = np.array([(each.thread, each.stamp) for each in checks]).T
                is_ordered = synchronisation.ordering.knows(np.full(len(checks), lane), threads, times)
                unordered = (each for each, is_before in zip(checks, is_ordered, strict=True) if not is_before)
                location.outdated.update((each.thread, (each, access, value)) for each in unordered)
                location.checks.clear()


def _checks_and_sets(flow: ControlFlow) -> dict[Operation, Accessor]:
    """Returns the strong loads that decide on a strong store, and those stores."""
    accessors = [
        Accessor(
            operation,
            flow,
            "read" if isinstance(step, MemoryLoad) else "write",
            step.access,
            step,
            step.access.size,
            None,
        )
        for operation in flow.operations_where(_may_be_strong)
        for step in operation.steps() or ()
        if isinstance(step, MemoryLoad | MemoryStore) and step.access.order != "weak"
    ]
    loads, stores = ([each for each in accessors if each.kind == kind] for kind in ("read", "write"))
    pairs = ((load, store) for load in loads for store in stores if load.decides_on(store))
    return {each.operation: each for pair in pairs for each in pair}


def _may_be_strong(operation: Operation) -> bool:
    return Trait.MAY_POLL in operation.traits or Effect.WRITES_MEMORY in operation.effects
