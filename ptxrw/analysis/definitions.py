"""Which writes a read can see: static single assignment, worked out for a register when it is first asked about."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import networkx as nx

from ptxrw.analysis.control_flow import Block, ControlFlow
from ptxrw.isa.forms import Effect
from ptxrw.isa.operands import Register, atoms
from ptxrw.isa.program import Operation

# Where a register's content comes from: a write, a block at whose start several ways meet, or the entry block.
Definition: TypeAlias = Operation | Block


class _Sites(NamedTuple):
    """The blocks that define one register, in dominator pre-order."""

    places: list[int]
    blocks: list[Block]
    above: dict[Block, Block]  # the nearest of them that strictly dominates each
    writes: dict[Block, list[Operation]]
    merges: set[Block]


class Definitions:
    """Code that cannot be reached is left out, and must not be asked about."""

    def __init__(self, flow: ControlFlow) -> None:
        self.flow = flow
        self._sites: dict[Register, _Sites] = {}

    @cached_property
    def writers(self) -> Mapping[Register, Sequence[Operation]]:
        return self._index(lambda operation: operation.writes)

    @cached_property
    def readers(self) -> Mapping[Register, Sequence[Operation]]:
        return self._index(lambda operation: operation.reads)

    def _index(self, registers_of: Callable[[Operation], Iterable[Register]]) -> Mapping[Register, list[Operation]]:
        index = defaultdict(list)
        for operation in self.flow.operations:
            for register in registers_of(operation):
                index[register].append(operation)
        return index

    @cached_property
    def given(self) -> frozenset[Register]:
        """The registers that are parameters."""
        parameters = self.flow.routine.parameters
        return frozenset(atom for parameter in parameters for atom in atoms(parameter) if isinstance(atom, Register))

    def before(self, operation: Operation, register: Register) -> Definition:
        return self._nearest(self.flow.block_of(operation), operation.position, register)

    def at_end(self, block: Block, register: Register) -> Definition:
        return self._nearest(block, block.start + len(block.operations), register)

    def reaching(self, operation: Operation, register: Register) -> list[Definition]:
        """The writes that the operation may see, and the entry block if it may see none of them."""
        found, seen, pending = [], set(), [self.before(operation, register)]
        while pending:
            if (definition := pending.pop()) not in seen:
                seen.add(definition)
                if isinstance(definition, Operation) or definition is self.flow.entry:
                    found.append(definition)
                pending += self.overwritten(definition, register)
        return found

    def overwritten(self, definition: Definition, register: Register) -> list[Definition]:
        """The earlier definitions that may show through this one."""
        if isinstance(definition, Block):
            return [self.at_end(source, register) for source in self.flow.graph.predecessors(definition)]
        return [] if definition.guard is None else [self.before(definition, register)]

    def sole_writer(self, operation: Operation, register: Register) -> Operation | None:
        """The unguarded write that the operation is certain to see."""
        definition = self.before(operation, register)
        return definition if isinstance(definition, Operation) and definition.guard is None else None

    def users(self, writer: Operation, register: Register) -> list[Operation]:
        """The operations that may read what `writer` puts in the register."""
        return [reader for reader in self.readers[register] if writer in self.reaching(reader, register)]

    def downstream(self, writers: Iterable[Operation]) -> set[Operation]:
        """A cheap superset of the operations that the writers' results flow to. Memory stops the flow."""
        reached: set[Operation] = set()
        followed: set[Register] = set()
        pending = [register for writer in writers for register in writer.writes]
        while pending:
            if (register := pending.pop()) not in followed:
                followed.add(register)
                for reader in self.readers[register]:
                    if reader not in reached:
                        reached.add(reader)
                        pending += () if reader.signature in self._reading_memory else reader.writes
        return reached

    @cached_property
    def _reading_memory(self) -> set[Hashable]:
        return self.flow.routine.signatures_where(lambda operation: Effect.READS_MEMORY in operation.effects)

    def upstream(self, readers: Iterable[Operation]) -> set[Operation]:
        """The operations whose results flow to the readers. Memory stops the flow."""
        reached: set[Operation] = set()
        pending = list(readers)
        while pending:
            reader = pending.pop()
            sources = {source for register in reader.reads for source in self.reaching(reader, register)}
            new = {source for source in sources if isinstance(source, Operation)} - reached
            reached |= new
            pending += (writer for writer in new if writer.signature not in self._reading_memory)
        return reached

    @cached_property
    def graph(self) -> nx.DiGraph[Operation]:
        """The def-use graph. An edge leads from a write to a read, and its `registers` say through what."""
        graph: nx.DiGraph[Operation] = nx.DiGraph()
        graph.add_nodes_from(self.flow.operations)
        for reader in self.flow.operations:
            for register in dict.fromkeys(reader.reads):
                for writer in self.reaching(reader, register):
                    if isinstance(writer, Operation):
                        graph.add_edge(writer, reader)
                        graph.edges[writer, reader].setdefault("registers", []).append(register)
        return graph

    def _nearest(self, block: Block, position: int, register: Register) -> Definition:
        writers = self.writers[register]
        if len(writers) == 1 and (home := self.flow.block_of(writers[0])) in self.flow.rank:
            follows = writers[0].position < position if home is block else self.flow.dominates(home, block)
            if follows:
                return writers[0]
        sites = self._sites.get(register) or self._sites.setdefault(register, self._find_sites(register))
        site = sites.blocks[bisect_right(sites.places, self.flow.dominated[block].start) - 1]
        while not self.flow.dominates(site, block):
            site = sites.above[site]
        while True:
            writes = sites.writes.get(site, [])
            count = bisect_left(writes, position, key=lambda write: write.position) if site is block else len(writes)
            if count:
                return writes[count - 1]
            if site in sites.merges:
                return site
            site = sites.above[site]

    def _find_sites(self, register: Register) -> _Sites:
        flow = self.flow
        writes = defaultdict(list)
        for writer in self.writers[register]:
            writes[flow.block_of(writer)].append(writer)
        merges, pending = {flow.entry}, list(writes)
        while pending:
            new = set(flow.frontiers.get(pending.pop(), ())) - merges
            merges |= new
            pending += new
        blocks = sorted(merges | set(writes), key=lambda block: flow.dominated[block].start)
        above, open_sites = {}, [flow.entry]
        for block in blocks[1:]:
            while not flow.dominates(open_sites[-1], block):
                open_sites.pop()
            above[block] = open_sites[-1]
            open_sites.append(block)
        return _Sites([flow.dominated[block].start for block in blocks], blocks, above, writes, merges)
