"""Replaces each sequence of machine instructions that is a division, a root or an approximation of A by that.

The operands wait in ghost registers until the end of the sequence. That is sound in static single assignment form,
where each is read at an operation that dominates the end.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from ptxrw.ir.derived import derived, spliced
from ptxrw.ir.effects import Trait
from ptxrw.ir.ghosts import RoutineRewrite
from ptxrw.ir.program import Operation, Routine
from ptxrw.ir.steps import Jump
from ptxrw.ir.symbols import Register, content
from ptxrw.proof.machine_code.computations import Computation, steps_assigning
from ptxrw.proof.machine_code.matching import DefinedValue, SequenceMatch, SequenceMatcher
from ptxrw.proof.machine_code.testing import (
    WORD,
    summaries_of,
    with_undefined_bits,
)
from ptxrw.proof.problem import Answer, Equivalent, Problem, Side, Strategy
from ptxrw.terms.term import Term, constant
from ptxrw.terms.walk import Substitution

_latest: dict[tuple[Routine, Routine], Mapping[Computation, SequenceMatch]] = {}  # for the next prover


def with_sequences_summarised(strategy: Strategy) -> Strategy:
    def answers(problem: Problem) -> Iterator[Answer]:
        simpler, assumed = summarised(problem)
        for answer in strategy(simpler):
            yield (
                replace(answer, assumptions=(*answer.assumptions, *assumed))
                if isinstance(answer, Equivalent)
                else answer
            )

    return answers


def summarised(problem: Problem) -> tuple[Problem, list[str]]:
    """Returns the problem with the sequences of B replaced, and the assumption that this makes, if any."""
    first, second = problem.sides
    if not (matches := _matches(problem)):
        return problem, []
    tested = (match.summary for match in matches.values() if match.is_tested)
    kinds = ", ".join(sorted({str(summary.operation.kind) for summary in tested if summary}))
    assumption = f"the sequences of B for {kinds} are right: each was tested on thousands of inputs, and is not proved"
    second = _with_routines(second, [_Rewrite(second.kernel).routine(matches)])
    first = _with_routines(first, [_with_quotients_of_ones(each) for each in first.routines])
    return replace(problem, first=first, second=second), [assumption] if kinds else []


def _matches(problem: Problem) -> Mapping[Computation, SequenceMatch]:
    first, second = problem.sides
    key = first.kernel, second.kernel
    if (matches := _latest.get(key)) is None:
        summaries = list(dict.fromkeys(each for routine in first.routines for each in summaries_of(routine)))
        matches = SequenceMatcher(second.kernel, summaries, problem.budget).matches() if summaries else {}
        problem.budget.check()
        _latest.clear()
        _latest[key] = matches
    return matches


def _with_routines(side: Side, routines: Sequence[Routine]) -> Side:
    named = {routine.name: routine for routine in routines}
    return replace(side, program=side.program.with_routines(named), kernel=named[side.kernel.name])


def _with_quotients_of_ones(routine: Routine) -> Routine:
    """A may give any bits for a division by zero, and takes those of the sequences."""
    rewrite = RoutineRewrite(routine)
    for operation in {summary.operation for summary in summaries_of(routine)}:
        rewrite.change(operation, partial(with_undefined_bits, bits=-1))
    return rewrite.routine()


class _Rewrite:
    def __init__(self, routine: Routine) -> None:
        self._routine = routine
        self._ghosts: list[Register] = []
        self._copies: dict[Operation, dict[Register, Term]] = defaultdict(dict)  # that are made before each

    def routine(self, matches: Mapping[Computation, SequenceMatch]) -> Routine:
        new = {computation.start: self._replacement(computation, match) for computation, match in matches.items()}
        for reader, copies in self._copies.items():
            new[reader] = [derived(reader, steps_assigning(copies)), *new.get(reader, [reader])]
        return spliced(self._routine, new, self._ghosts)

    def _replacement(self, computation: Computation, match: SequenceMatch) -> list[Operation]:
        start, value = computation.start, Substitution(partial(self._saved, match.readers))(match.value)
        model = match.summary.operation if match.summary else start
        results = dict(zip(match.results, value.split(WORD), strict=True))
        others = {register: each for register, each in computation.values.items() if register not in results}
        return [
            derived(start, steps_assigning(others)),
            derived(start, steps_assigning(results), traits=model.traits & Trait.COMPUTES_FLOAT, types=model.types),
            *([derived(start, [Jump((computation.join.start,), constant(0, WORD))])] if computation.join else []),
        ]

    def _saved(self, readers: Mapping[Term, Operation], leaf: Term) -> Term:
        if not isinstance(key := leaf.attribute, DefinedValue):
            return leaf
        ghost = Register(len(self._routine.registers) + len(self._ghosts), f"{key.register}:operand", key.register.type)
        self._ghosts.append(ghost)
        self._copies[readers[leaf]][ghost] = content(key.register)
        return content(ghost)
