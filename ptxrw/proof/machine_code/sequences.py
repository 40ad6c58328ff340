"""Replaces each sequence of machine instructions that is a division, a root or an approximation of A by that.

A sequence grows from a *seed*, an instruction with an approximate result. Each computation that depends on the seed is
written as a term over a small cut of its data flow, and tested against the instructions of A. The earliest that agrees
is replaced, so all that follows it is still proved. The operands wait in ghost registers until then. That is sound in
static single assignment form, where each value of the term is read at an operation that dominates the computation.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations, product
from typing import NamedTuple, TypeAlias

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definitions import Definition, Definitions
from ptxrw.budget import Budget
from ptxrw.ir.derived import derived, spliced
from ptxrw.ir.effects import Trait
from ptxrw.ir.ghosts import RoutineRewrite
from ptxrw.ir.program import Operation, Routine
from ptxrw.ir.steps import Jump
from ptxrw.ir.symbols import Register, content
from ptxrw.proof.machine_code.computations import Computation, computations, steps_assigning
from ptxrw.proof.machine_code.testing import (
    QUICK,
    THOROUGH,
    WORD,
    Summary,
    agrees,
    relevant_inputs,
    summaries_of,
    with_undefined_bits,
    word,
)
from ptxrw.proof.problem import Answer, Equivalent, Problem, Side, Strategy
from ptxrw.records import record
from ptxrw.terms.term import Term, concat, constant, symbol
from ptxrw.terms.walk import Substitution, inputs, replaced, subterms

_LONGEST_SEQUENCE = 16  # computations on the shortest way from the seed
_DEEPEST_CUT = 3  # computations behind those that depend on the seed
_MOST_LEAVES = 12
_WORK_PER_TERM = 20  # that is tested quickly

Cut: TypeAlias = frozenset[Term]


@record
class _Value:
    """The key of a symbol for what a definition leaves in a register."""

    definition: Definition[Operation]
    register: Register


class _Match(NamedTuple):
    summary: Summary
    results: tuple[Register, ...]
    operands: Mapping[Term, Term]  # by the words of the summary
    readers: Mapping[Term, Operation]  # at which each value may be copied
    value: Term  # over words


def with_sequences_summarised(strategy: Strategy) -> Strategy:
    def answers(problem: Problem) -> Iterator[Answer]:
        summarised, assumed = _summarised(problem)
        for answer in strategy(summarised):
            yield (
                replace(answer, assumptions=(*answer.assumptions, *assumed))
                if isinstance(answer, Equivalent)
                else answer
            )

    return answers


def _summarised(problem: Problem) -> tuple[Problem, list[str]]:
    """Returns the problem with the sequences of B replaced, and the assumption that this makes, if any."""
    first, second = problem.sides
    summaries = list(dict.fromkeys(each for routine in first.routines for each in summaries_of(routine)))
    matcher = _Matcher(second.kernel, summaries, problem.budget)
    if not (matches := matcher.matches() if summaries else {}):
        return problem, []
    kinds = ", ".join(sorted({str(match.summary.operation.kind) for match in matches.values()}))
    assumption = f"the sequences of B for {kinds} are right: each was tested on {THOROUGH:,} inputs, and is not proved"
    second = _with_routines(second, [_Rewrite(second.kernel).routine(matches)])
    first = _with_routines(first, [_with_quotients_of_ones(each) for each in first.routines])
    return replace(problem, first=first, second=second), [assumption]


def _with_routines(side: Side, routines: Sequence[Routine]) -> Side:
    named = {routine.name: routine for routine in routines}
    return replace(side, program=side.program.with_routines(named), kernel=named[side.kernel.name])


def _with_quotients_of_ones(routine: Routine) -> Routine:
    """A may give any bits for a division by zero, and takes those of the sequences."""
    rewrite = RoutineRewrite(routine)
    for summary in summaries_of(routine):
        rewrite.change(summary.operation, partial(with_undefined_bits, bits=-1))
    return rewrite.routine()


class _Matcher:
    def __init__(self, routine: Routine, summaries: Sequence[Summary], budget: Budget) -> None:
        self._definitions = Definitions(ControlFlow(routine))
        self._summaries, self._budget = summaries, budget
        self._operations: dict[Definition[Operation], Computation] = {}
        self._distances: dict[Computation, dict[Computation, int]] = defaultdict(dict)  # from each seed
        self._matches: dict[Computation, _Match] = {}

    def matches(self) -> dict[Computation, _Match]:
        """Returns the matches that no region around them has taken in."""
        for computation in computations(self._definitions.flow):
            if computation.join is None:
                self._operations[computation.start] = computation
            self._distances[computation] = self._seeds_of(computation)
            if not self._is_instruction(computation) and (match := next(self._matches_of(computation), None)):
                self._matches[computation] = match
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

    def _matches_of(self, computation: Computation) -> Iterator[_Match]:
        # Only a division of 64 bits holds another sequence. Any other such region is the kernel's own, and is proved.
        narrowest = max(
            (len(own.results) for each, own in self._matches.items() if each.start in computation.inside), default=0
        )
        registers = [each for each in computation.values if each.type.width == WORD]
        seeds = self._distances[computation]
        # A region is a sequence together with what leads up to it, which may have a seed of its own.
        for members in dict.fromkeys([*(frozenset([seed]) for seed in seeds), frozenset(seeds)] if seeds else ()):
            for width in sorted({each.value.width for each in self._summaries if each.value.width > WORD * narrowest}):
                for results in permutations(registers, width // WORD):
                    yield from self._matches_for(computation, results, members)

    def _matches_for(
        self, computation: Computation, results: tuple[Register, ...], seeds: frozenset[Computation]
    ) -> Iterator[_Match]:
        readers: dict[Term, Operation] = {}
        root = self._over_values(computation, concat(map(computation.values.__getitem__, results)), readers)
        while pending := [each for each in inputs([root]) if self._depends(each, seeds)]:
            root = replaced(root, {leaf: self._expanded(leaf, readers) for leaf in pending})
        self._budget.check(work=_WORK_PER_TERM * len(subterms([root])))
        if len(inputs([root])) > _MOST_LEAVES:
            return
        summaries = [each for each in self._summaries if each.value.width == root.width]
        leaves = relevant_inputs(root) if computation.join else inputs([root])
        for cut, term in self._cuts(root, leaves, _DEEPEST_CUT, readers):
            words = [part for leaf in sorted(cut, key=lambda each: each.serial) for part in _words_of(leaf, term)]
            for summary, order in product(summaries, permutations(words) if len(words) <= 4 else ()):
                if summary.words == len(order) and (value := self._agreeing(term, order, summary)) is not None:
                    yield _Match(summary, results, {word(at): each for at, each in enumerate(order)}, readers, value)

    def _agreeing(self, term: Term, order: Sequence[Term], summary: Summary) -> Term | None:
        """Returns the value that may stand for the term, if the tests show one."""
        words = {part: word(number) for number, part in enumerate(order)}
        renamed = replaced(term, words)
        junk = [leaf for leaf in inputs([renamed]) if leaf not in words.values()]
        renamed = replaced(renamed, {leaf: word(at).resized(leaf.width) for at, leaf in enumerate(junk, len(words))})
        self._budget.check(work=_WORK_PER_TERM * len(subterms([renamed])))
        for value in dict.fromkeys([with_undefined_bits(summary.value, -1), summary.value]):
            if all(agrees(renamed, value, summary.format, summary.operand_width, each) for each in (QUICK, THOROUGH)):
                return value
        return None

    def _cuts(
        self, root: Term, leaves: Sequence[Term], depth: int, readers: dict[Term, Operation]
    ) -> Iterator[tuple[Cut, Term]]:
        """Yields the sets of few values that the root can be written over, each with that term, the nearest first."""
        most = max(each.words for each in self._summaries)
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
        source = self._operations.get(leaf.attribute.definition) if isinstance(leaf.attribute, _Value) else None
        return None if source in self._matches else source

    def _depends(self, leaf: Term, seeds: frozenset[Computation]) -> bool:
        return (source := self._source_of(leaf)) is not None and not seeds.isdisjoint(self._distances[source])

    def _expanded(self, leaf: Term, readers: dict[Term, Operation]) -> Term:
        source = self._operations[leaf.attribute.definition]
        return self._over_values(source, source.values[leaf.attribute.register], readers)

    def _over_values(self, computation: Computation, term: Term, readers: dict[Term, Operation]) -> Term:
        def value_of(leaf: Term) -> Term:
            if not isinstance(register := leaf.attribute, Register):
                return leaf
            value = symbol(_Value(self._definitions.before(computation.start, register), register), leaf.width)
            readers.setdefault(value, computation.start)
            return value

        return Substitution(value_of)(term)


def _words_of(leaf: Term, term: Term) -> list[Term]:
    """Returns the words of a value that the term reads. It reads a wide constant in halves."""
    used = set(subterms([term]))
    return [part for part in leaf.split(WORD) if part in used] if leaf.width % WORD == 0 else []


class _Rewrite:
    def __init__(self, routine: Routine) -> None:
        self._routine = routine
        self._ghosts: list[Register] = []
        self._copies: dict[Operation, dict[Register, Term]] = defaultdict(dict)  # that are made before each

    def routine(self, matches: Mapping[Computation, _Match]) -> Routine:
        new = {computation.start: self._replacement(computation, match) for computation, match in matches.items()}
        for reader, copies in self._copies.items():
            new[reader] = [derived(reader, steps_assigning(copies)), *new.get(reader, [reader])]
        return spliced(self._routine, new, self._ghosts)

    def _replacement(self, computation: Computation, match: _Match) -> list[Operation]:
        start, model = computation.start, match.summary.operation
        saved = Substitution(partial(self._saved, match.readers))
        value = replaced(match.value, {each: saved(operand) for each, operand in match.operands.items()})
        results = dict(zip(match.results, value.split(WORD), strict=True))
        others = {register: each for register, each in computation.values.items() if register not in results}
        return [
            derived(start, steps_assigning(others)),
            derived(start, steps_assigning(results), traits=model.traits & Trait.COMPUTES_FLOAT, types=model.types),
            *([derived(start, [Jump((computation.join.start,), constant(0, WORD))])] if computation.join else []),
        ]

    def _saved(self, readers: Mapping[Term, Operation], leaf: Term) -> Term:
        if not isinstance(key := leaf.attribute, _Value):
            return leaf
        ghost = Register(len(self._routine.registers) + len(self._ghosts), f"{key.register}:operand", key.register.type)
        self._ghosts.append(ghost)
        self._copies[readers[leaf]][ghost] = content(key.register)
        return content(ghost)
