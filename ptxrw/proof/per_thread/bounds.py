"""Guesses from a loop's sketch: how far its counters get, and how many iterations match one of the other side's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from fractions import Fraction
from itertools import product
from typing import NamedTuple, TypeAlias

from ptxrw.proof.model import Model
from ptxrw.proof.per_thread.regions import AbstractRegion, made_since
from ptxrw.proof.per_thread.sketch import LoopSummary, substituted
from ptxrw.terms.normal import Normaliser
from ptxrw.terms.operators import COMPARISONS, Operator, mask, to_signed
from ptxrw.terms.term import Term, constant
from ptxrw.terms.walk import inputs, rebuilt, subterms

COUNT_WIDTH = 64
_MOST_PASSES = 64
_MODEST_INPUT = 768

Ladder: TypeAlias = tuple[Term, ...]
"""Guesses of which one is enough, the strongest first."""


class _Approach(NamedTuple):
    """A counter that an exit test compares with a limit."""

    moving: Term
    limit: Term
    step: int


def guessed_invariants(sketch: LoopSummary, count: Term, passes: int, normalise: Normaliser) -> Iterator[Ladder]:
    """Conditions on the sketch's symbols, and on the count of rounds of `passes` iterations that have gone before."""
    current = {following: name for name, following in sketch.nexts.items() if following.value is None}
    for test in sketch.exit_tests:
        for part in _parts(test):
            if approaches := [each for each in _approaches(sketch, part) if _moves_by_constants(sketch, each.moving)]:
                yield from (_stays_short(sketch, each, count, passes, normalise) for each in approaches)
            elif made_since(sketch.mark, passed := _replaced(part, current)) <= sketch.firsts.keys():
                yield from ((passed,), (~passed,))
    for name, following in sketch.nexts.items():
        if name not in sketch.strides and name.width > 1:
            greatest = max(normalise.bounds(value).unsigned.high for value in (sketch.firsts[name], following))
            if greatest < mask(name.width):
                yield (name.less(greatest + 1),)


def _parts(test: Term) -> list[Term]:
    """The tests that one branch combines."""
    bare = test.operands[0] if test.operator is Operator.NOT else test
    combines = bare.operator in (Operator.AND, Operator.OR)
    return [part for operand in bare.operands for part in _parts(operand)] if combines else [bare]


def _replaced(root: Term, replacements: Mapping[Term, Term]) -> Term:
    forms = dict(replacements)
    for term in subterms([root], known=replacements):
        forms[term] = rebuilt(term, [forms[operand] for operand in term.operands])
    return forms[root]


def _approaches(sketch: LoopSummary, test: Term) -> Iterator[_Approach]:
    for moving, limit in (test.operands, test.operands[::-1]) if test.operator in COMPARISONS else ():
        if sketch.is_steady(limit) and sketch.rests_on_counters(moving) and (step := _step(sketch, moving)):
            yield _Approach(moving, limit, step)


def _moves_by_constants(sketch: LoopSummary, term: Term) -> bool:
    return all(sketch.strides[name].value is not None for name in made_since(sketch.mark, term))


def _at(sketch: LoopSummary, term: Term, iteration: int) -> Term:
    return substituted(sketch.counters_at(constant(iteration, COUNT_WIDTH)))(term)


def _step(sketch: LoopSummary, term: Term) -> int:
    """How far the term moves from one early iteration to the next, while all inputs are modest."""
    difference = _at(sketch, term, 1) - _at(sketch, term, 0)
    model = Model({leaf: _MODEST_INPUT & mask(leaf.width) for leaf in inputs([difference])})
    return to_signed(model.value(difference), term.width)


def _stays_short(sketch: LoopSummary, approach: _Approach, count: Term, passes: int, normalise: Normaliser) -> Ladder:
    """The counter has not reached its limit, or else not passed it, and has not wrapped around on the way."""
    stride, guesses = abs(approach.step) * passes, []
    is_tested_first = set(sketch.nexts.values()).isdisjoint(subterms([approach.moving]))
    for iteration in (0, -1) if is_tested_first else (-1,):
        start = _at(sketch, approach.moving, iteration)
        distance = approach.limit - start if approach.step > 0 else start - approach.limit
        farthest, covered = normalise.bounds(distance).unsigned.high, count.resized(distance.width) * stride
        below, upto = (~constant(most // stride, COUNT_WIDTH).less(count) for most in (max(farthest - 1, 0), farthest))
        is_short = covered.less(distance)
        guesses.append(is_short & below)
        if not is_tested_first:  # then nothing need guard the first iteration
            guesses.append((is_short | count.equals(0)) & below)
        guesses.append(~distance.less(covered) & upto)
    return tuple(guesses)


def matching_passes(first: LoopSummary, second: LoopSummary) -> tuple[int, int]:
    """How many iterations of each go as far as so many of the other: through memory, or else towards their limits."""
    ours, theirs = _steps_through_memory(first), _steps_through_memory(second)
    pairs = [(ours[region], theirs[region]) for region in ours if region in theirs]
    pairs += product(_steps_to_limits(first), _steps_to_limits(second))
    for our_step, their_step in pairs:
        ratio = abs(Fraction(their_step, our_step))
        if max(ratio.numerator, ratio.denominator) <= _MOST_PASSES:
            return ratio.numerator, ratio.denominator
    return 1, 1


def _steps_to_limits(sketch: LoopSummary) -> list[int]:
    return [each.step for test in sketch.exit_tests for part in _parts(test) for each in _approaches(sketch, part)]


def _steps_through_memory(sketch: LoopSummary) -> dict[AbstractRegion, int]:
    steps: dict[AbstractRegion, int] = {}
    for touch in sketch.log.touches:
        is_new = touch.region not in steps and sketch.rests_on_counters(touch.offset.term)
        if is_new and (step := _step(sketch, touch.offset.term)):
            steps[touch.region] = step
    return steps
