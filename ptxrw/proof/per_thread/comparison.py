"""Builds the goals that the two sides hold the same values, in registers or in memory."""

from collections.abc import Iterable, Iterator

from ptxrw.proof.per_thread.contents import RegionContents, Write
from ptxrw.proof.per_thread.context import ProofContext, ProofGoal, implies
from ptxrw.proof.per_thread.failures import SourceLine
from ptxrw.proof.per_thread.regions import AbstractRegion, Fresh, made_since
from ptxrw.proof.per_thread.state import Path, ThreadState, conjoin
from ptxrw.proof.per_thread.thread import SymbolicThread
from ptxrw.terms.floats.open_nans import comparable
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import TRUE, Term, all_of, any_of
from ptxrw.terms.walk import inputs, subterms


def _is_undefined_in_first(leaf: Term) -> bool:
    return isinstance(leaf.attribute, Fresh) and leaf.attribute.side == "A"


class StateComparison:
    def __init__(self, context: ProofContext, threads: tuple[SymbolicThread, SymbolicThread]) -> None:
        self._context = context
        self._threads = threads

    def equal_values(self, ours: Term, theirs: Term) -> Term:
        """Returns the claim that two values are equal, after choosing A's undefined bits to be what B has there."""
        if ours is not theirs and (unchosen := set(filter(_is_undefined_in_first, inputs([ours])))):
            unchosen.difference_update(inputs(self._context.facts))  # an earlier choice is among the facts
            for leaf, choice in _counterparts(ours, theirs, unchosen).items():
                if self._may_choose(leaf, choice):
                    self._context.assume(leaf.equals(choice))
        return Term.equals(*comparable(ours, theirs))

    def _may_choose(self, leaf: Term, choice: Term) -> bool:
        """Says whether a choice is allowed. Bits from before a loop cannot be chosen anew in each iteration."""
        later = [mark for mark in self._context.loops if mark >= leaf.attribute.number]
        return not any(map(_is_undefined_in_first, inputs([choice]))) and not (later and made_since(later[0], choice))

    def equal_memory(
        self, ours: ThreadState, theirs: ThreadState, where: SourceLine, regions: Iterable[AbstractRegion] | None = None
    ) -> Iterator[ProofGoal]:
        """Yields the goals that the given regions are equal, or else all that other threads can see."""
        if regions is None:
            regions = [region for region in ours.memory | theirs.memory if not region.is_private]
            yield ProofGoal(ours.epoch.equals(theirs.epoch), "A and B have not met the same barriers", where)
        for region in regions:
            claim = self.equal_region(region, ours, theirs)
            yield ProofGoal(
                claim, f"a thread leaves other values in {region} in B than in A", self._last_write(region) or where
            )

    def equal_region(self, region: AbstractRegion, ours: ThreadState, theirs: ThreadState) -> Term:
        env = self._context.env
        first, second = env.contents(ours, region), env.contents(theirs, region)
        if first == second or region.is_constant:
            return TRUE
        claim = first.version.equals(second.version)
        path = conjoin(ours.path, theirs.path)
        return claim & all_of(self._equal_writes(region, first, second, path))

    def _equal_writes(
        self, region: AbstractRegion, first: RegionContents, second: RegionContents, path: Path
    ) -> Iterator[Term]:
        reader, normalise = self._context.env.reader, self._context.env.normalise

        def is_same(a: Write, b: Write) -> bool:
            if a.offset != b.offset or a.when is not b.when or a.size != b.size:
                return False
            return a.value is b.value or normalise(a.value) is normalise(b.value)

        pairs = enumerate(zip(first.writes, second.writes, strict=False))
        start = next((index for index, pair in pairs if not is_same(*pair)), min(len(first.writes), len(second.writes)))
        conditions: dict[tuple[Term, int], list[Write]] = {}
        for write in (*first.writes[start:], *second.writes[start:]):
            conditions.setdefault((write.offset.term, write.size), []).append(write)
        for (_, size), writes in conditions.items():
            written = any_of(write.when for write in writes)
            known = (*path, written)
            values = (reader.read(region, contents, writes[0].offset, size, known) for contents in (first, second))
            yield implies([written], self.equal_values(*values))

    def _last_write(self, region: AbstractRegion) -> SourceLine | None:
        for thread, log in zip(self._threads[::-1], self._context.logs[::-1], strict=True):
            for access in reversed(log.accesses):
                if access.writes and access.region is region:
                    return SourceLine(thread.side, access.operation.line)
        return None


def _counterparts(ours: Term, theirs: Term, leaves: set[Term]) -> dict[Term, Term]:
    """Maps some of the leaves to the parts of B's term that stand where they stand in A's."""
    containing: set[Term] = set()
    for term in subterms([ours]):
        if term in leaves or not containing.isdisjoint(term.operands):
            containing.add(term)
    found: dict[Term, Term] = {}
    pending = [(ours, theirs)]
    while pending:
        one, other = pending.pop()
        if one in containing:
            containing.remove(one)
            if one in leaves:
                found[one] = other
            pending += _corresponding_operands(one, other)
    return found


def _corresponding_operands(one: Term, other: Term) -> list[tuple[Term, Term]]:
    def outline(term: Term) -> tuple[object, ...]:
        return term.operator, term.attribute, [operand.width for operand in term.operands]

    if outline(one) == outline(other):
        return list(zip(one.operands, other.operands, strict=True))
    if one.operator is Operator.SELECT:
        return [(arm, other) for arm in one.operands[1:]]
    pairs, low = [], 0
    for part in one.operands if one.operator is Operator.CONCAT else ():
        pairs.append((part, other.bits(low, part.width)))
        low += part.width
    return pairs
