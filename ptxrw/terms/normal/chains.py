"""One shape for every order and bracketing of an associative, commutative operation.

The operands are the leaves of a radix tree on their keys. Its shape depends on the set of leaves alone, and adding
one rebuilds only a path, so that a chain of n operations costs n log n however many of its prefixes are used.
"""

from collections.abc import Callable
from typing import NamedTuple

from ptxrw.terms.term import Term


class _Node(NamedTuple):
    key: int  # of any leaf below
    level: int  # the keys below agree from this bit up
    size: int
    children: tuple[Term, ...]


def _serial(leaf: Term) -> int:
    return leaf.serial


def _either(leaf: Term, _: Term) -> Term:
    return leaf


class Chains:
    """The chains of one operation. `collide` combines two leaves that have one key; None is the empty chain."""

    def __init__(
        self,
        join: Callable[[Term, Term], Term],
        collide: Callable[[Term, Term], Term | None] = _either,
        key: Callable[[Term], int] = _serial,
    ) -> None:
        self._join = join
        self._collide = collide
        self._key = key
        self._nodes: dict[Term, _Node] = {}

    def __contains__(self, term: Term) -> bool:
        return term in self._nodes

    def size(self, chain: Term | None) -> int:
        if chain is None:
            return 0
        return self._nodes[chain].size if chain in self._nodes else 1

    def leaves(self, chain: Term | None) -> list[Term]:
        if chain is None:
            return []
        if chain not in self._nodes:
            return [chain]
        left, right = self._nodes[chain].children
        return self.leaves(left) + self.leaves(right)

    def merged(self, first: Term | None, second: Term | None) -> Term | None:
        if first is None or second is None:
            return second if first is None else first
        level = self._overlap(first, second)
        if level is None:
            return self._linked(first, second)
        if level == 0:
            return self._collide(first, second)
        return self._linked(*map(self.merged, self._halves(first, level), self._halves(second, level)))

    def partition(self, first: Term | None, second: Term | None) -> tuple[Term | None, Term | None, Term | None]:
        """The chains of the leaves that both have, that only the first has, and that only the second has."""
        if first is second:
            return first, None, None
        if first is None or second is None or not (level := self._overlap(first, second)):
            return None, first, second
        lows, highs = zip(self._halves(first, level), self._halves(second, level), strict=True)
        common, only_first, only_second = map(self._linked, self.partition(*lows), self.partition(*highs))
        return common, only_first, only_second

    def _overlap(self, first: Term, second: Term) -> int | None:
        """The level of the higher root, if the keys of the other chain fall under it."""
        one, other = self._node(first), self._node(second)
        level = max(one.level, other.level)
        return level if one.key >> level == other.key >> level else None

    def _halves(self, chain: Term, level: int) -> tuple[Term | None, ...]:
        """The leaves on either side of a node at that level."""
        node = self._node(chain)
        if node.level == level:
            return node.children
        return (None, chain) if node.key >> level - 1 & 1 else (chain, None)

    def _node(self, chain: Term) -> _Node:
        return self._nodes.get(chain) or _Node(self._key(chain), 0, 1, ())

    def _linked(self, first: Term | None, second: Term | None) -> Term | None:
        if first is None or second is None:
            return second if first is None else first
        left, right = self._node(first), self._node(second)
        children = (first, second) if left.key < right.key else (second, first)
        joined = self._join(*children)
        if joined.value is None and joined not in children:
            level = (left.key ^ right.key).bit_length()
            self._nodes.setdefault(joined, _Node(left.key, level, left.size + right.size, children))
        return joined
