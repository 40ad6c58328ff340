"""Finds the sequences of machine instructions that are a division, a root or an approximation of A.

A sequence grows from a *seed*, an instruction with an approximate result. Each computation that depends on the seed is
written as a term over a small cut of its data flow, and compared with the instructions of A.

- The reciprocal of a constant is refined to the same bits whichever way it is an ulp off. Those bits are folded, and
  the rest of such a division is exact, so it is proved.
- Any other sequence is tested. The earliest computation that passes is the match, so all that follows is still proved.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import permutations, product
from typing import NamedTuple, TypeAlias

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definitions import Definition, Definitions
from ptxrw.budget import Budget
from ptxrw.ir.program import Operation, Routine
from ptxrw.ir.symbols import Register
from ptxrw.proof.ladder import Prover
from ptxrw.proof.machine_code.computations import Computation, computations, has_approximation
from ptxrw.proof.machine_code.testing import (
    QUICK,
    WORD,
    Summary,
    agrees,
    relevant_inputs,
    stable_constant,
    with_undefined_bits,
    word,
)
from ptxrw.proof.outcomes import Proved
from ptxrw.records import record
from ptxrw.terms.term import Term, concat, symbol
from ptxrw.terms.walk import Substitution, inputs, replaced, subterms

_LONGEST_SEQUENCE = 16  # computations on the shortest way from the seed
_DEEPEST_CUT = 3  # computations behind those that depend on the seed
_MOST_LEAVES = 12
_MOST_WORDS = 4
_WORK_PER_TERM = 20  # that is tested quickly
_EFFORT = 2

Cut: TypeAlias = frozenset[Term]


@record
class DefinedValue:
    """The key of a symbol for what a definition leaves in a register."""

    definition: Definition[Operation]
    register: Register


class SequenceMatch(NamedTuple):
    """Says that the `results` of a computation, side by side, are `value`."""

    results: tuple[Register, ...]
    value: Term  # over defined values
    readers: dict[Term, Operation]  # at which each of those may be copied
    summary: Summary | None = None  # None for a constant
    is_tested: bool = False  # and not proved


class SequenceMatcher:
    def __init__(self, routine: Routine, summaries: Sequence[Summary], budget: Budget) -> None:
        self._definitions = Definitions(ControlFlow(routine))
        self._summaries, self._budget = summaries, budget
        self._prover = Prover((), budget)
        self._operations: dict[Definition[Operation], Computation] = {}
        self._distances: dict[Computation, dict[Computation, int]] = {}  # from each seed
        self._matches: dict[Computation, SequenceMatch] = {}

    def matches(self) -> dict[Computation, SequenceMatch]:
        """Returns the matches that no region around them has taken in."""
        for computation in computations(self._definitions.flow):
            if computation.join is None:
                self._operations[computation.start] = computation
            self._distances[computation] = self._seeds_of(computation)
            if not self._is_instruction(computation) and (match := next(self._matches_of(computation), None)):
                self._matches[computation] = match
                if match.is_tested:
                    self._distances[computation] = {}
        covered = {operation for each in self._matches for operation in each.inside}
        return {each: match for each, match in self._matches.items() if each.start not in covered}

    def _is_instruction(self, computation: Computation) -> bool:
        """Says whether the seed is all of an approximation of A, which the provers see by themselves."""
        functions = {term.attribute for term in subterms(computation.values.values())}
        return computation.join is None and any(each.approximations & functions for each in self._summaries)

    def _seeds_of(self, computation: Computation) -> dict[Computation, int]:
        distances = {computation: 0} if computation.is_approximate else {}
        for leaf in inputs(computation.values.values()):
            if isinstance(leaf.attribute, Register):
                source = self._operations.get(self._definitions.before(computation.start, leaf.attribute))
                for seed, distance in self._distances[source].items() if source else ():
                    distances[seed] = min(distances.get(seed, _LONGEST_SEQUENCE), distance + 1)
        return {seed: distance for seed, distance in distances.items() if distance < _LONGEST_SEQUENCE}

    def _matches_of(self, computation: Computation) -> Iterator[SequenceMatch]:
        if not (seeds := self._distances[computation]):
            return
        # Only a division of 64 bits holds another sequence. Any other such region is the kernel's own, and is proved.
        inner = [match for each, match in self._matches.items() if match.summary and each.start in computation.inside]
        taken = max((match.value.width for match in inner), default=0)
        widths = sorted({each.value.width for each in self._summaries if each.value.width > taken})
        registers = [each for each in computation.values if each.type.width == WORD]
        # A region is a sequence together with what leads up to it, which may have a seed of its own.
        for members in dict.fromkeys([*(frozenset([seed]) for seed in seeds), frozenset(seeds)]):
            for results in (each for width in widths for each in permutations(registers, width // WORD)):
                yield from self._matches_for(computation, results, members)

    def _matches_for(
        self, computation: Computation, results: tuple[Register, ...], seeds: frozenset[Computation]
    ) -> Iterator[SequenceMatch]:
        readers: dict[Term, Operation] = {}
        root = self._over_values(computation, concat(map(computation.values.__getitem__, results)), readers)
        while pending := [each for each in inputs([root]) if self._depends(each, seeds)]:
            root = replaced(root, {leaf: self._expanded(leaf, readers) for leaf in pending})
        self._budget.check(work=_WORK_PER_TERM * len(subterms([root])))
        if len(inputs([root])) > _MOST_LEAVES:
            return
        leaves = relevant_inputs(root) if computation.join else inputs([root])
        for _, term in self._cuts(root, leaves, _DEEPEST_CUT, readers):
            if inputs([term]):
                for summary, value, is_tested in self._agreements(
                    term, leaves=relevant_inputs(term) if computation.join else inputs([term])
                ):
                    yield SequenceMatch(results, value, readers, summary, is_tested)
            elif (bits := stable_constant(term)) is not None:
                yield SequenceMatch(results, bits, readers)

    def _agreements(self, term: Term, leaves: Sequence[Term]) -> Iterator[tuple[Summary, Term, bool]]:
        """Yields each summary that the term agrees with, its value, and whether that is only tested."""
        used = set(subterms([term]))  # a wide constant is read in halves
        parts = [part for leaf in leaves if leaf.width % WORD == 0 for part in leaf.split(WORD) if part in used]
        summaries = [each for each in self._summaries if (each.value.width, each.words) == (term.width, len(parts))]
        is_tested = has_approximation([term])
        for summary, order in product(summaries, permutations(parts) if summaries else ()):
            renamed, operands = _over_words(term, order), {word(number): part for number, part in enumerate(order)}
            self._budget.check(work=_WORK_PER_TERM * len(used))
            for value in dict.fromkeys([with_undefined_bits(summary.value, -1), summary.value]):
                passes = partial(agrees, renamed, value, summary.format, summary.operand_width)
                if passes(QUICK) and (
                    passes(summary.thorough_count) if is_tested else self._is_proved(renamed.equals(value))
                ):
                    yield summary, replaced(value, operands), is_tested

    def _is_proved(self, claim: Term) -> bool:
        return isinstance(self._prover.prove(claim, effort=_EFFORT), Proved)

    def _cuts(
        self, root: Term, leaves: Sequence[Term], depth: int, readers: dict[Term, Operation]
    ) -> Iterator[tuple[Cut, Term]]:
        """Yields the sets of few values that the root can be written over, each with that term, the nearest first."""
        most = min(max(each.words for each in self._summaries), _MOST_WORDS)
        cuts: dict[Cut, dict[Term, Term]] = {frozenset(): {}}
        for leaf in leaves:
            options = [(frozenset([leaf]), leaf)]
            if depth and self._source_of(leaf):
                inner = self._expanded(leaf, readers)
                options += self._cuts(inner, inputs([inner]), depth - 1, readers)
            grown = ((cut | own, {**terms, leaf: term}) for cut, terms in cuts.items() for own, term in options)
            cuts = {}
            for cut, terms in grown:
                if len(cut) <= most:
                    cuts.setdefault(cut, terms)
        return ((cut, replaced(root, terms)) for cut, terms in cuts.items())

    def _source_of(self, leaf: Term) -> Computation | None:
        source = self._operations.get(leaf.attribute.definition) if isinstance(leaf.attribute, DefinedValue) else None
        return None if source in self._matches and self._matches[source].is_tested else source

    def _depends(self, leaf: Term, seeds: frozenset[Computation]) -> bool:
        return (source := self._source_of(leaf)) is not None and not seeds.isdisjoint(self._distances[source])

    def _expanded(self, leaf: Term, readers: dict[Term, Operation]) -> Term:
        source = self._operations[leaf.attribute.definition]
        if (match := self._matches.get(source)) and match.results == (leaf.attribute.register,):
            readers.update(match.readers | readers)
            return match.value
        return self._over_values(source, source.values[leaf.attribute.register], readers)

    def _over_values(self, computation: Computation, term: Term, readers: dict[Term, Operation]) -> Term:
        def value_of(leaf: Term) -> Term:
            if not isinstance(register := leaf.attribute, Register):
                return leaf
            value = symbol(DefinedValue(self._definitions.before(computation.start, register), register), leaf.width)
            readers.setdefault(value, computation.start)
            return value

        return Substitution(value_of)(term)


def _over_words(term: Term, operands: Sequence[Term]) -> Term:
    """Renames the operands to the first words, and any other inputs to those after them."""
    words = {part: word(number) for number, part in enumerate(operands)}
    renamed = replaced(term, words)
    junk = [leaf for leaf in inputs([renamed]) if leaf not in words.values()]
    return replaced(renamed, {leaf: word(at).resized(leaf.width) for at, leaf in enumerate(junk, len(words))})
