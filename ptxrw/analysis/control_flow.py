"""A routine's control-flow graph, with its dominators and loops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Generic

import networkx as nx

from ptxrw.analysis.dataflow import reachable
from ptxrw.ir.effects import Trait
from ptxrw.ir.program import Op, Operation, Routine


@dataclass(frozen=True, slots=True, eq=False)
class Block(Generic[Op]):
    """A basic block. The entry block and the exit block have no operations."""

    start: int  # the position of its first operation
    operations: tuple[Op, ...] = ()

    def __repr__(self) -> str:
        return f"<block at line {self.operations[0].line}>" if self.operations else "<empty block>"


@dataclass(frozen=True, slots=True, eq=False)
class Loop(Generic[Op]):
    """A natural loop. Its latches are the blocks with a back edge to its header."""

    header: Block[Op]
    latches: tuple[Block[Op], ...]
    blocks: frozenset[Block[Op]]  # including the blocks of inner loops


class ControlFlow(Generic[Op]):
    """A routine's control-flow graph. `graph` holds the reachable blocks, and every way out leads to `exit`."""

    def __init__(self, routine: Routine[Op]) -> None:
        self.routine = routine
        operations = routine.operations
        self.entry: Block[Op] = Block(-1)
        self.exit: Block[Op] = Block(len(operations))
        self._jumps = _jumps(routine)
        after_jumps = (jump.position + 1 for jump, targets in self._jumps.items() if targets)
        boundaries = sorted({0, len(operations), *after_jumps, *chain.from_iterable(self._jumps.values())})
        blocks = [Block(start, operations[start:end]) for start, end in pairwise(boundaries)]
        self._block_at = [block for block in blocks for _ in block.operations] + [self.exit]
        self.graph: nx.DiGraph[Block[Op]] = nx.DiGraph()
        pending = [self.entry]
        while pending:
            block = pending.pop()
            for successor in self._successors(block):
                if successor not in self.graph:
                    pending.append(successor)
                self.graph.add_edge(block, successor)

    def _successors(self, block: Block[Op]) -> Iterator[Block[Op]]:
        if block is self.entry:
            yield self._block_at[0]
        elif block is not self.exit:
            last = block.operations[-1]
            yield from map(self.block_at, self._jumps.get(last, ()))
            if last not in self._jumps or last.falls_through:
                yield self._block_at[last.position + 1]

    def block_at(self, position: int) -> Block[Op]:
        return self._block_at[position]

    def block_of(self, operation: Operation) -> Block[Op]:
        return self._block_at[operation.position]

    def is_reachable(self, operation: Operation) -> bool:
        return self.block_of(operation) in self.rank

    @cached_property
    def order(self) -> list[Block[Op]]:
        """The blocks in reverse post-order, in which only the edges that close a cycle point backwards."""
        return list(nx.dfs_postorder_nodes(self.graph, self.entry))[::-1]

    @cached_property
    def rank(self) -> Mapping[Block[Op], int]:
        """Maps each reachable block to its index in `order`."""
        return {block: rank for rank, block in enumerate(self.order)}

    @cached_property
    def operations(self) -> list[Op]:
        """The reachable operations, in the order of `order`."""
        return [operation for block in self.order for operation in block.operations]

    def operations_where(self, test: Callable[[Op], object]) -> list[Op]:
        """Filters `operations` as `Routine.operations_where` does, and leaves out the unknown ones."""
        found = self.routine.operations_where(lambda operation: operation.is_known and test(operation))
        rank, block_at = self.rank, self._block_at
        reachable = (operation for operation in found if block_at[operation.position] in rank)
        return sorted(reachable, key=lambda operation: rank[block_at[operation.position]])

    def is_back_edge(self, source: Block[Op], target: Block[Op]) -> bool:
        return self.rank[target] <= self.rank[source]

    def forward_predecessors(self, block: Block[Op]) -> list[Block[Op]]:
        return [source for source in self.graph.predecessors(block) if not self.is_back_edge(source, block)]

    @cached_property
    def immediate_dominator(self) -> Mapping[Block[Op], Block[Op]]:
        return _immediate_dominators(self.graph, self.entry)

    @cached_property
    def immediate_post_dominator(self) -> Mapping[Block[Op], Block[Op]]:
        """Maps each block to the nearest one on all its paths to the exit. A block with no such path is left out."""
        return self._post_dominators(self.graph.edges)

    @cached_property
    def post_dominator_ignoring_traps(self) -> Mapping[Block[Op], Block[Op]]:
        """The immediate post-dominators if no trap is taken. They are where divergent threads reconverge."""
        traps = {(self.block_of(trap), self.exit) for trap in self.operations_where(_may_trap)}
        return self._post_dominators(edge for edge in self.graph.edges if edge not in traps)

    @cached_property
    def post_dominator_within_iteration(self) -> Mapping[Block[Op], Block[Op]]:
        """The immediate post-dominators if every back edge leads to the exit instead."""
        return self._post_dominators((a, self.exit if self.is_back_edge(a, b) else b) for a, b in self.graph.edges)

    @cached_property
    def control_dependences(self) -> Mapping[Block[Op], list[Block[Op]]]:
        """Maps each block to those whose last operation decides whether it runs.

        A block with no path to the exit is given an edge to it, so that endless loops have dependences too.
        """
        endless = [block for block in self.order if block not in self.immediate_post_dominator]
        edges = [*self.graph.edges, *((block, self.exit) for block in endless if block is not self.exit)]
        frontiers = _frontiers(self._reversed(edges), self._post_dominators(edges))
        return {block: [each for each in frontiers.get(block, ()) if each.operations] for block in self.order}

    def _post_dominators(self, edges: Iterable[tuple[Block[Op], Block[Op]]]) -> dict[Block[Op], Block[Op]]:
        return _immediate_dominators(self._reversed(edges), self.exit)

    def _reversed(self, edges: Iterable[tuple[Block[Op], Block[Op]]]) -> nx.DiGraph[Block[Op]]:
        graph: nx.DiGraph[Block[Op]] = nx.DiGraph()
        graph.add_node(self.exit)  # no edge may lead there
        graph.add_edges_from((target, source) for source, target in edges)
        return graph

    @cached_property
    def dominated(self) -> Mapping[Block[Op], range]:
        """Maps each block to the pre-order numbers of its subtree of the dominator tree. Its own comes first."""
        sizes = dict.fromkeys(self.order, 1)
        for block in reversed(self.order[1:]):
            sizes[self.immediate_dominator[block]] += sizes[block]
        spans = {self.entry: range(len(sizes))}
        next_number = {self.entry: 1}
        for block in self.order[1:]:
            parent = self.immediate_dominator[block]
            spans[block] = range(next_number[parent], next_number[parent] + sizes[block])
            next_number[parent], next_number[block] = spans[block].stop, spans[block].start + 1
        return spans

    @cached_property
    def frontiers(self) -> Mapping[Block[Op], list[Block[Op]]]:
        """The dominance frontier of each block that has one."""
        return _frontiers(self.graph, self.immediate_dominator)

    def dominates(self, first: Block[Op], second: Block[Op]) -> bool:
        return self.dominated[second].start in self.dominated[first]

    def always_precedes(self, first: Operation, second: Operation) -> bool:
        """Whether every path to `second` passes `first`."""
        before, after = self.block_of(first), self.block_of(second)
        return first.position < second.position if before is after else self.dominates(before, after)

    @cached_property
    def is_reducible(self) -> bool:
        """Whether every cycle has a single entry. If not, `loops` misses some cycles."""
        return all(self.dominates(to, source) for source, to in self.graph.edges if self.is_back_edge(source, to))

    @cached_property
    def loops(self) -> Mapping[Block[Op], Loop[Op]]:
        """The natural loops by their headers, outer ones first."""
        loops = {}
        for header in self.order:
            latches = tuple(block for block in self.graph.predecessors(header) if self.dominates(header, block))
            if latches:
                loops[header] = Loop(header, latches, self._loop_body(header, latches))
        return loops

    def _loop_body(self, header: Block[Op], latches: tuple[Block[Op], ...]) -> frozenset[Block[Op]]:
        inside = reachable(latches, lambda block: () if block is header else self.graph.predecessors(block))
        return frozenset([header, *inside])

    def loops_around(self, block: Block[Op]) -> list[Loop[Op]]:
        return [loop for loop in self.loops.values() if block in loop.blocks]


def _jumps(routine: Routine) -> dict[Operation, list[int]]:
    """Maps each operation that may branch or leave to the positions it may go to. To leave is to go to the end."""
    leaving = routine.signatures_where(lambda each: Trait.LEAVES in each.traits)
    jumps = routine.operations_where(lambda each: not each.is_known or each.traits & (Trait.BRANCHES | Trait.LEAVES))
    return {jump: jump.targets + [len(routine.operations)] * (jump.signature in leaving) for jump in jumps}


def _immediate_dominators(graph: nx.DiGraph[Block[Op]], root: Block[Op]) -> dict[Block[Op], Block[Op]]:
    return {block: parent for block, parent in nx.immediate_dominators(graph, root).items() if block is not root}


def _frontiers(
    graph: nx.DiGraph[Block[Op]], dominator: Mapping[Block[Op], Block[Op]]
) -> dict[Block[Op], list[Block[Op]]]:
    """Returns the dominance frontiers. networkx would compute the dominators again."""
    frontiers: dict[Block[Op], list[Block[Op]]] = {}
    for join, parent in dominator.items():
        for block in graph.predecessors(join):
            while block is not parent and frontiers.setdefault(block, [])[-1:] != [join]:
                frontiers[block].append(join)
                block = dominator[block]
    return frontiers


def _may_trap(operation: Operation) -> bool:
    return Trait.TRAPS in operation.traits
