"""The state of clusters that have behaved alike so far, and the evaluation of terms in it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from hashlib import blake2b

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.symbols import Register
from ptxrw.machine.lanes import Flags, Indices
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.symmetry.footprints import AccessKind, Footprints, Intervals
from ptxrw.machine.symmetry.values import Elementwise, GridArithmetic, GridValue
from ptxrw.terms.evaluation import Formula, Lanes, lanes_of
from ptxrw.terms.term import Term, select, symbol
from ptxrw.terms.walk import is_input, rebuilt, subterms

_MOST_LOOSE_INTERVALS = 64  # arrays, before they are merged


@dataclass
class ClusterGroup:
    """Lanes are the threads of one cluster, and stand for the same threads of each."""

    clusters: Indices  # their numbers, in ascending order
    ready: dict[int, tuple[int, Flags]]  # by turn, a position and the lanes that are there
    # Each with the lanes that have written it, or None for all. In the others its value means nothing.
    registers: dict[Register, tuple[GridValue, Flags | None]] = field(default_factory=dict)
    origins: dict[Region, GridValue] = field(
        default_factory=dict
    )  # the first offset used in each region that is followed
    # What has been accessed there, counted from the origin.
    footprints: dict[tuple[Region, AccessKind], tuple[Intervals, ...]] = field(default_factory=dict)
    value_numbers: dict[Register, Lanes] = field(default_factory=dict)
    last_storers: dict[Operation, Flags] = field(default_factory=dict)  # of the stores that `replicas` examines
    trace: blake2b = field(default_factory=blake2b)  # a hash of all that makes clusters alike
    time: int = 0  # operations so far
    back_edges: int = 0
    snapshot: Hashable = None  # of the state at a recent back edge

    def __post_init__(self) -> None:
        self.arithmetic = GridArithmetic(len(self.clusters))

    def part(self, rows: Indices) -> ClusterGroup:
        return replace(
            self,
            clusters=self.clusters[rows],
            ready=dict(self.ready),
            registers={key: (value.in_clusters(rows), lanes) for key, (value, lanes) in self.registers.items()},
            origins={region: origin.in_clusters(rows) for region, origin in self.origins.items()},
            footprints=dict(self.footprints),
            value_numbers=dict(self.value_numbers),
            last_storers=dict(self.last_storers),
            trace=self.trace.copy(),
            snapshot=None,
        )

    def evaluate(self, root: Term, value_of: Callable[[Term], GridValue]) -> GridValue:
        values: dict[Term, GridValue] = {}
        for term, compute in _plan(root):
            if compute is None:
                values[term] = value_of(term)
            elif isinstance(compute, GridValue):
                values[term] = compute
            else:
                values[term] = self.arithmetic.node(term, compute, [values[each] for each in term.operands])
        self.arithmetic.nodes += len(values)
        return values[root].factored()

    def read(self, register: Register, lanes: Flags) -> GridValue:
        """A register that was never written is zero, as it is in the executor."""
        zero = scalar(0, register.type.width)
        value, written = self.registers.get(register, (zero, None))
        return value if written is None or not (lanes & ~written).any() else self._merged(written, value, zero)

    def has_written(self, register: Register, lanes: Flags) -> bool:
        _, written = self.registers.get(register, (None, ~lanes))
        return written is None or not (lanes & ~written).any()

    def after_write(self, register: Register, lanes: Flags, value: GridValue) -> tuple[GridValue, Flags | None]:
        """Returns what `registers` is to hold once these lanes have written the value."""
        if lanes.all():
            return value, None
        old, written = self.registers.get(register, (value, lanes))
        if written is not None and not (written & ~lanes).any():
            return value, lanes
        return self._merged(lanes, value, old), None if written is None else written | lanes

    def _merged(self, lanes: Flags, chosen: GridValue, other: GridValue) -> GridValue:
        values = [GridValue(1, lanes.astype(np.uint64)), chosen, other]
        symbols = [symbol(index, each.width) for index, each in enumerate(values)]
        return self.evaluate(select(*symbols), lambda leaf: values[leaf.attribute])

    def add_footprint(self, region: Region, kind: AccessKind, intervals: Intervals) -> None:
        parts = (*self.footprints.get((region, kind), ()), intervals)
        self.footprints[region, kind] = parts if len(parts) < _MOST_LOOSE_INTERVALS else (Intervals.union(parts),)

    def origins_in(self, region: Region) -> Indices:
        return np.broadcast_to(self.origins[region].table()[:, 0], len(self.clusters)).view(np.int64)

    def add_footprints_to(self, footprints: Mapping[Region, Footprints]) -> None:
        for (region, kind), parts in self.footprints.items():
            footprints[region].add(kind, self.clusters, self.origins_in(region), Intervals.union(parts))


def scalar(number: int, width: int) -> GridValue:
    return GridValue(width, lanes_of([number], width))


@lru_cache(1 << 14)
def _plan(root: Term) -> list[tuple[Term, Elementwise | GridValue | None]]:
    """Lists the subterms, operands first, each with its computation, its constant value, or None for an input."""
    return [
        (term, None if is_input(term) else _operator_of(term) if term.value is None else scalar(term.value, term.width))
        for term in subterms([root])
    ]


def _operator_of(term: Term) -> Elementwise:
    operands = [symbol(index, each.width) if each.value is None else each for index, each in enumerate(term.operands)]
    formula = Formula([rebuilt(term, operands)])
    indices = [leaf.attribute for leaf in formula.inputs]
    return lambda values: formula([values[index] for index in indices])[0]
