"""Checks that an edit neither makes nor breaks a chance to fuse a product and a sum.

Whether ptxas fuses the two depends on all that reads the product, on their guards and on the branches between them. So
these must stay as they are. Only moves and dead code are free to change, since ptxas removes them first.
"""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property

from ptxrw.analysis.dataflow import reachable
from ptxrw.analysis.definitions import Definition
from ptxrw.analysis.fusion import ProductFlow, ProductRead, copied_by, has_trait
from ptxrw.ir.effects import CARRY_EFFECTS, Effect, Trait
from ptxrw.ir.program import Operation
from ptxrw.ir.symbols import Register, registers_of
from ptxrw.proof.edit.pairing import Pairing
from ptxrw.proof.edit.versions import RoutineVersion


def changed_fusion(old: RoutineVersion, new: RoutineVersion, pairing: Pairing) -> str | None:
    """Describes a product whose chances the edit changes, if there is one."""
    before = _Chances(old, lambda operation: operation).by_origin()
    after = _Chances(new, lambda operation: pairing.operations.get(operation, operation)).by_origin()
    for own, other, code in ((before, after, "old"), (after, before, "new")):
        for chances, line in own.items():
            if chances not in other:
                return f"the edit may change what ptxas fuses with the product at line {line} of the {code} code"
    return None


class _Chances:
    """Describes the surroundings of each product that may be fused, in terms of the old version's operations."""

    def __init__(self, version: RoutineVersion, in_old: Callable[[Operation], Operation]) -> None:
        self._routine = routine = version.routine
        self._definitions = version.values.definitions
        self._in_old = in_old
        self._meets_others = not routine.is_kernel or has_trait(routine, Trait.CALLS)
        self._flow = ProductFlow(self._definitions, elsewhere=self._meets_others)

    def by_origin(self) -> dict[Hashable, int]:
        """Returns each description with a line to name."""
        flow = self._flow
        if not (self._meets_others or flow.open_sums):
            return {}
        may_return = self._meets_others or any(map(flow.sums_of, flow.bringing_back))
        escaping = self._live.intersection(flow.escaping if may_return else ())
        return {
            self._surroundings(origin): origin.line
            if isinstance(origin, Operation)
            else min(each.line for each in sums)
            for origin in flow.origins
            if (sums := flow.sums_of(origin) & self._live) or origin in escaping
        }

    def _surroundings(self, origin: Definition[Operation]) -> Hashable:
        reads = (each for each in self._flow.reads_of(origin) if each.operation in self._live)
        return self._key(origin), frozenset(
            self._read(origin, each) for each in reads if copied_by(each.operation) is None
        )

    @cached_property
    def _live(self) -> set[Operation]:
        results = set(registers_of(self._routine.results))
        operations = self._definitions.flow.operations
        roots = [each for each in operations if each.effects & ~CARRY_EFFECTS or not results.isdisjoint(each.writes)]
        return self._definitions.upstream(roots).union(roots)

    @cached_property
    def _branches(self) -> list[Operation]:
        transfers = self._routine.operations_where(lambda operation: Effect.CONTROL in operation.effects)
        return list(filter(self._definitions.flow.is_reachable, transfers))

    def _key(self, definition: Definition[Operation]) -> Hashable:
        if not isinstance(definition, Operation):
            return None
        return self._in_old(definition), definition.kind, definition.guard is None

    def _read(self, origin: Definition[Operation], read: ProductRead) -> Hashable:
        reader, register = read
        ends = sorted([origin.position if isinstance(origin, Operation) else 0, reader.position])
        start, stop = (bisect_left(self._branches, end, key=lambda branch: branch.position) for end in ends)
        places = tuple(place for place, source in enumerate(reader.sources) if source is register)
        writers = frozenset(map(self._key, self._writers(reader, register)))
        return self._key(reader), places, writers, tuple(map(self._key, self._branches[start:stop]))

    def _writers(self, reader: Operation, register: Register) -> Iterator[Definition[Operation]]:
        """Yields the definitions that a read may see, through any moves."""

        def copied(definition: Definition[Operation]) -> list[Definition[Operation]]:
            source = copied_by(definition)
            if source is None or source.value is not None or not isinstance(definition, Operation):
                return []
            return self._definitions.reaching(definition, source.attribute)

        return (each for each in reachable(self._definitions.reaching(reader, register), copied) if not copied(each))
