"""The two fixed-point algorithms on which the analyses are built."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)
Fact = TypeVar("Fact")


def reachable(starts: Iterable[Node], successors: Callable[[Node], Iterable[Node]]) -> Iterator[Node]:
    """Yields the starts and every node that they lead to, once each and depth first."""
    seen: set[Node] = set()
    pending = list(starts)
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            yield node
            pending += successors(node)


def solve(
    initial: Mapping[Node, Fact],
    successors: Callable[[Node], Iterable[Node]],
    transfer: Callable[[Node, Fact], Fact],
    join: Callable[[Fact, Fact], Fact],
) -> tuple[dict[Node, Fact], dict[Node, Fact]]:
    """Returns the facts that enter and that leave each node in the least solution of a monotone dataflow problem.

    The nodes are visited round-robin in the order of `initial`. A backward problem passes predecessors as `successors`.
    """
    entering, leaving, stale = dict(initial), {}, set(initial)
    while stale:
        for node in filter(stale.__contains__, initial):
            stale.remove(node)
            leaving[node] = transfer(node, entering[node])
            for successor in successors(node):
                if (joined := join(entering[successor], leaving[node])) != entering[successor]:
                    entering[successor] = joined
                    stale.add(successor)
    return entering, leaving
