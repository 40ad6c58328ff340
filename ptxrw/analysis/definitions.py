"""Reaching definitions, as static single assignment that is built for a register when it is first asked about."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeAlias

import networkx as nx

from ptxrw.analysis.control_flow import Block, ControlFlow
from ptxrw.analysis.dataflow import reachable
from ptxrw.ir.program import Op, Operation
from ptxrw.ir.symbols import Register, registers_of

# Where a register's content comes from: a write, a join block (a phi node), or the entry block.
Definition: TypeAlias = Op | Block[Op]


class _Site(NamedTuple, Generic[Op]):
    """A block that defines a register."""

    block: Block[Op]
    number: int  # in a pre-order of the dominator tree
    parent: int  # the index of the register's nearest site that strictly dominates it
    writes: tuple[Op, ...]
    has_phi: bool


class Definitions(Generic[Op]):
    """Tells which writes each read can see. Unreachable code is left out, and must not be asked about."""

    def __init__(self, flow: ControlFlow[Op]) -> None:
        self.flow = flow
        self._sites: dict[Register, tuple[_Site[Op], ...]] = {}

    @cached_property
    def writers(self) -> Mapping[Register, Sequence[Op]]:
        return self._index(attrgetter("writes"))

    @cached_property
    def readers(self) -> Mapping[Register, Sequence[Op]]:
        return self._index(attrgetter("reads"))

    def _index(self, registers_of: Callable[[Operation], Iterable[Register]]) -> Mapping[Register, list[Op]]:
        index = defaultdict(list)
        for operation in self.flow.operations:
            for register in registers_of(operation):
                index[register].append(operation)
        return index

    @cached_property
    def parameters(self) -> frozenset[Register]:
        """The registers that are parameters."""
        return frozenset(registers_of(self.flow.routine.parameters))

    def before(self, operation: Operation, register: Register) -> Definition[Op]:
        """Returns the definition of the register that holds just before the operation."""
        return self._nearest(self.flow.block_of(operation), operation.position, register)

    def at_end(self, block: Block[Op], register: Register) -> Definition[Op]:
        return self._nearest(block, block.start + len(block.operations), register)

    def reaching(self, operation: Operation, register: Register) -> list[Definition[Op]]:
        """Returns the writes that the operation may see, and the entry block if it may see none of them."""
        nearest = self.before(operation, register)
        if isinstance(nearest, Operation) and nearest.guard is None:
            return [nearest]  # nearly always
        visible = reachable([nearest], lambda each: self.overwritten(each, register))
        return [each for each in visible if isinstance(each, Operation) or each is self.flow.entry]

    def overwritten(self, definition: Definition[Op], register: Register) -> list[Definition[Op]]:
        """Returns the earlier definitions that this one may pass on: a phi's operands, or what a guard may keep."""
        if isinstance(definition, Block):
            return [self.at_end(source, register) for source in self.flow.graph.predecessors(definition)]
        return [] if definition.guard is None else [self.before(definition, register)]

    def sole_writer(self, operation: Operation, register: Register) -> Op | None:
        """Returns the unguarded write that the operation is certain to see, if there is one."""
        definition = self.before(operation, register)
        return definition if isinstance(definition, Operation) and definition.guard is None else None

    def users(self, writer: Operation, register: Register) -> list[Op]:
        """Returns the operations that may read what `writer` puts in the register."""
        return [reader for reader in self.readers[register] if writer in self.reaching(reader, register)]

    def downstream(self, writers: Iterable[Operation]) -> set[Op]:
        """Returns a cheap superset of the operations that the writers' results flow to, not through memory."""
        if self.flow.routine.reuses_registers:
            return self._downstream_by_definition(writers)
        reached: set[Op] = set()
        followed: set[Register] = set()
        reading_memory = self.flow.routine.signatures_reading_memory
        pending = [register for writer in writers for register in writer.writes]
        while pending:
            if (register := pending.pop()) not in followed:
                followed.add(register)
                for reader in self.readers[register]:
                    if reader not in reached:
                        reached.add(reader)
                        pending += () if reader.signature in reading_memory else reader.writes
        return reached

    def _downstream_by_definition(self, writers: Iterable[Operation]) -> set[Op]:
        """Where each register holds many values in turn, following its name would reach nearly everything."""
        graph: nx.DiGraph[Any] = self.graph
        users = [user for writer in writers if writer in graph for user in graph.successors(writer)]
        return set(reachable(users, lambda each: () if each.loads_its_results else graph.successors(each)))

    def upstream(self, readers: Iterable[Operation]) -> set[Op]:
        """Returns the operations whose results flow to the readers, not through memory."""
        reached: set[Op] = set()
        pending = list(readers)
        while pending:
            reader = pending.pop()
            sources = {source for register in reader.reads for source in self.reaching(reader, register)}
            new = {source for source in sources if isinstance(source, Operation)} - reached
            reached |= new
            pending += (writer for writer in new if not writer.loads_its_results)
        return reached

    @cached_property
    def graph(self) -> nx.DiGraph[Op]:
        """The def-use graph. An edge leads from a write to a read, and lists the `registers` that connect them."""
        graph: nx.DiGraph[Op] = nx.DiGraph()
        graph.add_nodes_from(self.flow.operations)
        for reader in self.flow.operations:
            for register in dict.fromkeys(reader.reads):
                for writer in self.reaching(reader, register):
                    if isinstance(writer, Operation):
                        graph.add_edge(writer, reader)
                        graph.edges[writer, reader].setdefault("registers", []).append(register)
        return graph

    def _nearest(self, block: Block[Op], position: int, register: Register) -> Definition[Op]:
        writers = self.writers[register]
        if len(writers) == 1 and (home := self.flow.block_of(writers[0])) in self.flow.rank:
            follows = writers[0].position < position if home is block else self.flow.dominates(home, block)
            if follows:
                return writers[0]
        sites = self._sites.get(register) or self._sites.setdefault(register, self._find_sites(register))
        site = sites[bisect_right(sites, self.flow.dominated[block].start, key=attrgetter("number")) - 1]
        while not self.flow.dominates(site.block, block):
            site = sites[site.parent]
        while True:
            writes = site.writes
            count = bisect_left(writes, position, key=attrgetter("position")) if site.block is block else len(writes)
            if count:
                return writes[count - 1]
            if site.has_phi:
                return site.block
            site = sites[site.parent]

    def _find_sites(self, register: Register) -> tuple[_Site[Op], ...]:
        """Places phi nodes at the iterated dominance frontier, and returns the sites in pre-order."""
        flow = self.flow
        writes = defaultdict(list)
        for writer in self.writers[register]:
            writes[flow.block_of(writer)].append(writer)
        frontier = [join for block in writes for join in flow.frontiers.get(block, ())]
        joins = {flow.entry, *reachable(frontier, lambda block: flow.frontiers.get(block, ()))}
        sites: list[_Site[Op]] = []
        for block in sorted(joins.union(writes), key=lambda block: flow.dominated[block].start):
            parent = len(sites) - 1
            while parent > 0 and not flow.dominates(sites[parent].block, block):
                parent = sites[parent].parent
            sites.append(_Site(block, flow.dominated[block].start, parent, tuple(writes[block]), block in joins))
        return tuple(sites)
