"""Random simulation: evaluates a query on edge values, its own constants and seeded random values, one a lane."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TypeAlias

import numpy as np

from ptxrw.budget import Budget
from ptxrw.proof.model import Model, model_of
from ptxrw.proof.solver.queries import Query
from ptxrw.terms.bounds import Bounds
from ptxrw.terms.evaluation import WORD, Evaluation, Lanes, lanes_of
from ptxrw.terms.free import is_unknown
from ptxrw.terms.normal import conjuncts
from ptxrw.terms.operators import Operator, mask
from ptxrw.terms.term import Primitive, Term

Pattern: TypeAlias = tuple[int, int]  # a value, and the mask of its bits that are drawn at random
Constraint: TypeAlias = tuple[Operator, int, Term]  # the bits from that one up are equal to, or less than, the term

_FRACTION_WIDTHS = {8: (3, 2), 16: (10, 7), 32: (23,), 64: (52,)}
_MOST_CONSTANTS = 64
_MOST_LANES, _FEWEST_LANES, _MOST_CELLS = 512, 16, 1 << 23
_LANES_REPORTED = 3
_LONGEST_CHAIN_OF_CONSTRAINTS = 16

_WORK_PER_TERM = 10  # beyond its evaluation: the query is scanned, and its models are confirmed
_WORK_PER_DRAW = 100
_WORK_PER_TABLE = 400


def _repeated(pattern: Pattern, width: int, times: int) -> Pattern:
    ones = mask(width * times) // mask(width)
    return pattern[0] * ones, pattern[1] * ones


def _ordinary_floats(width: int) -> list[Pattern]:
    """Returns floats near one, so that long computations stay finite. The last is near one in every format."""
    if width == 32:
        return [(0x3F00_0000, 0x80FF_FFFF), (0x4000_0000, 0x80FF_FFFF), (0x3C00_3C00, 0x83FF_83FF)]
    if width == 64:
        return [(0x3FE0_0000_3F00_0000, 0x801F_FFFF_80FF_FFFF)]
    return [_repeated((0x3C00, 0x83FF), 16, width // 16 + 1)] if width > 8 else [(0x3C, 0x83)]


def _float_edges(width: int) -> Iterator[Pattern]:
    sign = 1 << width - 1
    for fraction in _FRACTION_WIDTHS.get(width, ()):
        infinity = sign - (1 << fraction)
        one = infinity >> fraction + 1 << fraction
        for value in (0, 1, mask(fraction), 1 << fraction, one - 1, one, infinity - 1, infinity, infinity + 1):
            yield value, sign
        yield from ((0, sign | mask(fraction)), (infinity, sign | mask(fraction)))
        # With few bits of fraction, a rounding lands on a tie.
        yield from ((one, sign | mask(fraction + 3) & ~mask(fraction - kept)) for kept in (2, 8, 11) if kept < fraction)


@cache
def _edges(width: int) -> list[Pattern]:
    sign = 1 << width - 1
    powers = [1 << exponent for exponent in (3, 4, 5, 6, 7, 8, 15, 16, 24, 31, 32) if exponent < width]
    integers = [(0, 0), (1, 0), (-1, 0), (sign, 0), (sign - 1, 0)] * 3 + [(-4, 3), (sign - 64, 63), (-256, 255)]
    packed = [_repeated(pattern, 16, 2) for pattern in _float_edges(16)][::2] if width == 32 else []
    return [*integers, *((power - step, 0) for power in powers for step in (0, 1)), *_float_edges(width), *packed]


def _distributions(width: int, constants: Sequence[int]) -> list[list[Pattern]]:
    """Returns the sets of patterns that a lane may draw from. Those that give simple counterexamples come first."""
    small, anything = [(0, 3), (0, 15), (0, 255)], [(0, -1)]
    near_constants = [(value + step, 0) for value in constants for step in (0, 0, 1, -1)] or small
    floats, edges = _ordinary_floats(width), _edges(width)
    mixed = [*edges, *near_constants, *(small + anything + floats) * 10]
    return [
        [(0, 3)],
        small,
        floats,
        [(0, 255), (0, 0xFFF), (0, 0xFFFF)],
        near_constants + small,
        edges,
        mixed,
        anything,
    ]


def _hashed(lanes: Lanes) -> Lanes:
    for multiplier in (0xD6E8_FEB8_6659_FD93, 0x9E37_79B9_7F4A_7C15):
        lanes = (lanes ^ lanes >> 32) * np.uint64(multiplier)
    hashed: Lanes = lanes ^ lanes >> 29
    return hashed


def _within(bounds: Bounds, lanes: Lanes, noise: Lanes) -> Lanes:
    offsets = (lanes - (bounds.low & mask(bounds.width))) & mask(bounds.width)
    if bounds.span < mask(bounds.width):
        folded = np.where(noise >> 61 == 0, lanes_of([bounds.span], bounds.width), offsets % (bounds.span + 1))
        offsets = np.where(offsets <= bounds.span, offsets, folded)
    inside: Lanes = (offsets + bounds.low) & mask(bounds.width)
    return inside


def _constraints(query: Query) -> dict[Term, list[Constraint]]:
    """Finds the conjuncts that constrain a single unknown. Random values would seldom satisfy all of them."""
    constraints: dict[Term, list[Constraint]] = {}
    equated: set[Term] = set()
    pinned = {term for term, bounds in query.bounds.items() if bounds.value is not None}
    for literal in conjuncts(query.condition):
        if literal.operator in (Operator.EQUAL, Operator.LESS):
            a, b = literal.operands
            for side, other in ((b, a), (a, b)) if literal.operator is Operator.EQUAL else ((a, b),):
                whole, low = (side.operands[0], side.attribute) if side.operator is Operator.EXTRACT else (side, 0)
                if is_unknown(whole) and side not in equated and whole not in pinned:
                    constraints.setdefault(whole, []).append((literal.operator, low, other))
                    equated.update([side] if literal.operator is Operator.EQUAL else [])
                    break
    return constraints


class Samples:
    """The values of terms in each lane. A result of a free function is a hash of its operands."""

    def __init__(self, query: Query, budget: Budget, seed: int = 0) -> None:
        budget.charge(_WORK_PER_TERM * len(query.terms))
        self._query = query
        self._budget = budget
        self.count = min(max(_MOST_CELLS // len(query.terms), _FEWEST_LANES), _MOST_LANES)
        self._lanes = np.arange(self.count, dtype=np.uint64)
        self._lane_seeds = _hashed(self._lanes + (seed + 1 << 32))
        self._numbers: dict[Term | Primitive, int] = {}
        self._tables: dict[tuple[int, bool], tuple[Lanes, ...]] = {}
        constants = dict.fromkeys(term.attribute for term in reversed(query.terms) if term.value)
        self._constants = list(constants)[:_MOST_CONSTANTS]
        self._constraints = _constraints(query)
        self._in_progress: set[Term] = set()
        self._evaluation = Evaluation(self._constrained, self._constrained, budget)

    def __call__(self, term: Term) -> Lanes:
        return np.broadcast_to(self._evaluation(term), self.count)

    def models(self) -> Iterator[Model]:
        """Yields a candidate model for each of the first few lanes in which the condition is true."""
        for lane in np.flatnonzero(self(self._query.condition))[:_LANES_REPORTED]:
            yield self._model(int(lane))

    def _model(self, lane: int) -> Model:
        unknowns = sorted(
            self._query.unknowns, key=lambda unknown: unknown in self._constraints or unknown in self._query.bounds
        )
        return model_of(unknowns, lambda term: int(self(term)[lane]))

    def _constrained(self, unknown: Term, operands: Sequence[Lanes] = ()) -> Lanes:
        """Draws values and adjusts them to the constraints. Cyclic ones may stay unmet and give a spurious model."""
        lanes = self._drawn(unknown, operands)
        if unknown in self._in_progress or len(self._in_progress) == _LONGEST_CHAIN_OF_CONSTRAINTS:
            return lanes
        self._in_progress.add(unknown)
        for relation, low, other in self._constraints.get(unknown, ()):
            field, value = lanes >> low & mask(other.width), self._evaluation(other).astype(lanes.dtype)
            if relation is Operator.LESS:
                value = np.where(field < value, field, field % np.maximum(value, 1))
            lanes = lanes ^ (field ^ value) << low
        self._in_progress.remove(unknown)
        return lanes

    def _drawn(self, unknown: Term, operands: Sequence[Lanes] = ()) -> Lanes:
        self._budget.charge(_WORK_PER_DRAW)
        is_application = unknown.operator is Operator.APPLY
        number = self._numbers.setdefault(unknown.attribute if is_application else unknown, len(self._numbers))
        noise = _hashed(self._lane_seeds + number)
        for operand in operands:
            noise = _hashed(noise + (operand & mask(WORD)).astype(np.uint64))
        lanes = self._from_noise(noise, min(unknown.width, WORD), is_application)
        for low in range(WORD, unknown.width, WORD):
            upper = self._from_noise(_hashed(noise + low), min(unknown.width - low, WORD), is_application)
            lanes = lanes.astype(object) | upper.astype(object) << low
        bounds = self._query.bounds.get(unknown)
        return lanes if bounds is None else _within(bounds, lanes, noise)

    def _from_noise(self, noise: Lanes, width: int, is_application: bool) -> Lanes:
        if (width, is_application) not in self._tables:
            self._tables[width, is_application] = self._table(width, is_application)
        values, random_bits, starts, counts = self._tables[width, is_application]
        chosen = starts + _hashed(noise) % counts
        drawn: Lanes = values[chosen] ^ noise & random_bits[chosen]
        return drawn

    def _table(self, width: int, is_application: bool) -> tuple[Lanes, ...]:
        """Returns the values and masks of all patterns, and the start and length of each lane's distribution."""
        self._budget.charge(_WORK_PER_TABLE)
        distributions = _distributions(width, self._constants)
        columns = zip(*(pattern for distribution in distributions for pattern in distribution), strict=True)
        values, random_bits = (lanes_of((value & mask(width) for value in column), width) for column in columns)
        counts = lanes_of(map(len, distributions), WORD)
        # Memory and scalars draw from every pair of distributions, so that small sizes meet ordinary floats.
        chosen = (self._lanes + (self._lanes // len(distributions) + 1) * is_application) % len(distributions)
        return values, random_bits, (np.cumsum(counts) - counts)[chosen], counts[chosen]
