"""Guesses from a loop's sketch: how far its counters get, and how many iterations match one of the other side's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from ptxrw.proof.equivalence.threads.regions import Region, made_since
from ptxrw.proof.equivalence.threads.sketch import Sketch, substituted
from ptxrw.proof.model import Model
from ptxrw.terms.normal import Normaliser, conjuncts
from ptxrw.terms.operators import COMPARISONS, Operator, mask, to_signed
from ptxrw.terms.term import Term, constant
from ptxrw.terms.walk import inputs, rebuilt, subterms

COUNT_WIDTH = 64
_MOST_PASSES = 64
_MODEST_INPUT = 768


class _Approach(NamedTuple):
    """A counter that an exit test compares with a limit."""

    moving: Term
    limit: Term
    step: int


def guessed_invariants(sketch: Sketch, count: Term, passes: int, normalise: Normaliser) -> Iterator[Term]:
    """Conditions on the sketch's symbols, and on the count of rounds of `passes` iterations that have gone before."""
    current = {following: name for name, following in sketch.nexts.items() if following.value is None}
    for test in sketch.exit_tests:
        passed = _replaced(test, current)
        if made_since(sketch.mark, passed) <= sketch.firsts.keys():
            yield from (*conjuncts(passed), *conjuncts(~passed))
    for approach in _approaches(sketch):
        yield from _stays_short(sketch, approach, count, passes, normalise)
    for name, following in sketch.nexts.items():
        if name not in sketch.strides and name.width > 1:
            greatest = max(normalise.bounds(value).unsigned.high for value in (sketch.firsts[name], following))
            if greatest < mask(name.width):
                yield name.less(greatest + 1)


def _replaced(root: Term, replacements: Mapping[Term, Term]) -> Term:
    forms = dict(replacements)
    for term in subterms([root], known=replacements):
        forms[term] = rebuilt(term, [forms[operand] for operand in term.operands])
    return forms[root]


def _approaches(sketch: Sketch) -> Iterator[_Approach]:
    for test in sketch.exit_tests:
        for comparison in _comparisons(test):
            for moving, limit in (comparison.operands, comparison.operands[::-1]):
                if sketch.is_steady(limit) and sketch.rests_on_counters(moving) and (step := _step(sketch, moving)):
                    yield _Approach(moving, limit, step)


def _comparisons(condition: Term) -> Iterator[Term]:
    pending = [condition]
    while pending:
        if (term := pending.pop()).operator in COMPARISONS:
            yield term
        elif term.operator in (Operator.AND, Operator.OR, Operator.NOT, Operator.XOR):
            pending += term.operands


def _at(sketch: Sketch, term: Term, iteration: int) -> Term:
    return substituted(sketch.counters_at(constant(iteration, COUNT_WIDTH)))(term)


def _step(sketch: Sketch, term: Term) -> int:
    """How far the term moves from one early iteration to the next, while all inputs are modest."""
    difference = _at(sketch, term, 1) - _at(sketch, term, 0)
    model = Model({leaf: _MODEST_INPUT & mask(leaf.width) for leaf in inputs([difference])})
    return to_signed(model.value(difference), term.width)


def _stays_short(
    sketch: Sketch, approach: _Approach, count: Term, passes: int, normalise: Normaliser
) -> Iterator[Term]:
    """The counter has not passed its limit, nor wrapped around on the way."""
    if any(sketch.strides[name].value is None for name in made_since(sketch.mark, approach.moving)):
        return
    start, width = _at(sketch, approach.moving, -1), approach.moving.width
    distance = approach.limit - start if approach.step > 0 else start - approach.limit
    stride = abs(approach.step) * passes
    for farthest in {normalise.bounds(distance).unsigned.high, mask(width - 1), mask(width)}:
        yield ~constant(farthest // stride, COUNT_WIDTH).less(count)
    covered = count.resized(width) * stride
    yield from (covered.less(distance), ~distance.less(covered))


def matching_passes(first: Sketch, second: Sketch) -> tuple[int, int]:
    """How many iterations of each go as far as so many of the other: through memory, or else towards their limits."""
    ours, theirs = _steps_through_memory(first), _steps_through_memory(second)
    pairs = [(ours[region], theirs[region]) for region in ours if region in theirs]
    pairs += [(one.step, other.step) for one in _approaches(first) for other in _approaches(second)]
    for our_step, their_step in pairs:
        ratio = abs(Fraction(their_step, our_step))
        if max(ratio.numerator, ratio.denominator) <= _MOST_PASSES:
            return ratio.numerator, ratio.denominator
    return 1, 1


def _steps_through_memory(sketch: Sketch) -> dict[Region, int]:
    steps: dict[Region, int] = {}
    for touch in sketch.log.touches:
        is_new = touch.region not in steps and sketch.rests_on_counters(touch.offset.term)
        if is_new and (step := _step(sketch, touch.offset.term)):
            steps[touch.region] = step
    return steps
