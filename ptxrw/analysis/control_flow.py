"""A routine's control-flow graph, with its dominators and loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import networkx as nx

from ptxrw.ir.effects import Trait
from ptxrw.ir.program import Operation, Routine


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    """Operations that run from first to last. The entry block and the exit block have none."""

    start: int  # the position of its first operation
    operations: tuple[Operation, ...] = ()

    def __repr__(self) -> str:
        return f"<block at line {self.operations[0].line}>" if self.operations else "<empty block>"


@dataclass(frozen=True, slots=True, eq=False)
class Loop:
    header: Block
    latches: tuple[Block, ...]
    blocks: frozenset[Block]  # those of inner loops too


class ControlFlow:
    """`graph` holds the blocks that can be reached. Every way out of the routine is an edge to `exit`."""

    def __init__(self, routine: Routine) -> None:
        self.routine = routine
        operations = routine.operations
        self.entry, self.exit = Block(-1), Block(len(operations))
        blocks = [Block(start, operations[start:end]) for start, end in pairwise(_boundaries(routine))]
        self._block_at = [block for block in blocks for _ in block.operations] + [self.exit]
        self.graph: nx.DiGraph[Block] = nx.DiGraph()
        pending = [self.entry]
        while pending:
            block = pending.pop()
            for successor in self._successors(block):
                if successor not in self.graph:
                    pending.append(successor)
                self.graph.add_edge(block, successor)

    def _successors(self, block: Block) -> Iterator[Block]:
        if block is self.entry:
            yield self._block_at[0]
        elif block is not self.exit:
            last = block.operations[-1]
            yield from map(self.block_at, last.targets)
            if Trait.LEAVES in last.traits:
                yield self.exit
            if last.falls_through:
                yield self._block_at[last.position + 1]

    def block_at(self, position: int) -> Block:
        return self._block_at[position]

    def block_of(self, operation: Operation) -> Block:
        return self._block_at[operation.position]

    def is_reachable(self, operation: Operation) -> bool:
        return self.block_of(operation) in self.rank

    @cached_property
    def order(self) -> list[Block]:
        """Reverse post-order: only the edges that close a cycle point backwards in it."""
        return list(nx.dfs_postorder_nodes(self.graph, self.entry))[::-1]

    @cached_property
    def rank(self) -> Mapping[Block, int]:
        return {block: rank for rank, block in enumerate(self.order)}

    @cached_property
    def operations(self) -> list[Operation]:
        """Those that can be reached, in the order of `order`."""
        return [operation for block in self.order for operation in block.operations]

    def operations_where(self, test: Callable[[Operation], object]) -> list[Operation]:
        """As `Routine.operations_where`, but only those of `operations` that have a form, and in that order."""
        found = self.routine.operations_where(lambda operation: operation.is_known and test(operation))
        rank, block_at = self.rank, self._block_at
        reachable = (operation for operation in found if block_at[operation.position] in rank)
        return sorted(reachable, key=lambda operation: rank[block_at[operation.position]])

    def is_back_edge(self, source: Block, target: Block) -> bool:
        return self.rank[target] <= self.rank[source]

    def forward_predecessors(self, block: Block) -> list[Block]:
        return [source for source in self.graph.predecessors(block) if not self.is_back_edge(source, block)]

    @cached_property
    def immediate_dominator(self) -> Mapping[Block, Block]:
        return _immediate_dominators(self.graph, self.entry)

    @cached_property
    def immediate_post_dominator(self) -> Mapping[Block, Block]:
        """Blocks from which no way leads out have none."""
        return _immediate_dominators(self.graph.reverse(copy=False), self.exit) if self.exit in self.graph else {}

    @cached_property
    def dominated(self) -> Mapping[Block, range]:
        """For each block, the places of all that it dominates in a pre-order of the dominator tree; it is the first."""
        sizes = dict.fromkeys(self.order, 1)
        for block in reversed(self.order[1:]):
            sizes[self.immediate_dominator[block]] += sizes[block]
        spans = {self.entry: range(len(sizes))}
        next_place = {self.entry: 1}
        for block in self.order[1:]:
            parent = self.immediate_dominator[block]
            spans[block] = range(next_place[parent], next_place[parent] + sizes[block])
            next_place[parent], next_place[block] = spans[block].stop, spans[block].start + 1
        return spans

    @cached_property
    def frontiers(self) -> Mapping[Block, list[Block]]:
        """The blocks at which each one's dominance ends. networkx would work the dominators out again."""
        frontiers: dict[Block, list[Block]] = {}
        for meeting, parent in self.immediate_dominator.items():
            for block in self.graph.predecessors(meeting):
                while block is not parent and frontiers.setdefault(block, [])[-1:] != [meeting]:
                    frontiers[block].append(meeting)
                    block = self.immediate_dominator[block]
        return frontiers

    def dominates(self, first: Block, second: Block) -> bool:
        return self.dominated[second].start in self.dominated[first]

    def always_precedes(self, first: Operation, second: Operation) -> bool:
        """Whether every path to `second` passes `first`."""
        before, after = self.block_of(first), self.block_of(second)
        return first.position < second.position if before is after else self.dominates(before, after)

    @cached_property
    def is_reducible(self) -> bool:
        """Whether every cycle has one way in. If not, `loops` misses some."""
        return all(self.dominates(to, source) for source, to in self.graph.edges if self.is_back_edge(source, to))

    @cached_property
    def loops(self) -> Mapping[Block, Loop]:
        """The natural loops by their headers, outer ones first."""
        loops = {}
        for header in self.order:
            latches = tuple(block for block in self.graph.predecessors(header) if self.dominates(header, block))
            if latches:
                loops[header] = Loop(header, latches, self._loop_body(header, latches))
        return loops

    def _loop_body(self, header: Block, latches: tuple[Block, ...]) -> frozenset[Block]:
        body, pending = {header}, list(latches)
        while pending:
            if (block := pending.pop()) not in body:
                body.add(block)
                pending += self.graph.predecessors(block)
        return frozenset(body)

    def loops_around(self, block: Block) -> list[Loop]:
        return [loop for loop in self.loops.values() if block in loop.blocks]


def _boundaries(routine: Routine) -> list[int]:
    boundaries = {0, len(routine.operations)}
    for operation in routine.operations_where(
        lambda each: not each.is_known or each.traits & (Trait.BRANCHES | Trait.LEAVES)
    ):
        targets = operation.targets
        if targets or Trait.LEAVES in operation.traits:
            boundaries.update(targets, [operation.position + 1])
    return sorted(boundaries)


def _immediate_dominators(graph: nx.DiGraph[Block], root: Block) -> dict[Block, Block]:
    return {block: parent for block, parent in nx.immediate_dominators(graph, root).items() if block is not root}
