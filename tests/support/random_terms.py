"""Seeded random terms, and their values by the plainest possible interpreter."""

import random

from ptxrw.terms.operators import COMPARISONS, ON_INTEGERS, Operator, mask, to_signed
from ptxrw.terms.term import binary, concat, constant, select, symbol

ARITHMETIC = [operator for operator in ON_INTEGERS if operator not in COMPARISONS]
COMMON = [Operator.ADD] * 5 + [Operator.SUBTRACT, Operator.MULTIPLY, Operator.AND, Operator.OR, Operator.XOR] * 2


def edge_value(generator, width):
    bit = 1 << generator.randrange(width)
    choices = [0, 1, 2, 3, -1, -2, bit, bit - 1, -bit, 1 << width - 1, mask(width - 1), generator.getrandbits(width)]
    return generator.choice(choices) & mask(width)


class Recipe:
    """Grows terms at random, and keeps beside each the values that it must have on a few inputs."""

    def __init__(self, seed, width, lanes=24, operators=ARITHMETIC + COMMON):
        self.random = random.Random(seed)
        self.width = width
        self.operators = operators
        self.inputs = {
            symbol(name, width): [edge_value(self.random, width) for _ in range(lanes)] for name in ("x", "y", "z")
        }
        self.lanes = lanes
        self.made = list(self.inputs.items())

    def grow(self, steps):
        kinds = [self._arithmetic] * 5 + [self._slice, self._slice, self._concat, self._select, self._invert]
        for _ in range(steps):
            term, values = self.random.choice(kinds)()
            self.made.append((term, [value & mask(term.width) for value in values]))
        return self.made

    def condition(self):
        a, a_values = self._pick()
        if self.random.random() < 0.25:
            bit = self.random.randrange(a.width)
            return a.bit(bit), [value >> bit & 1 for value in a_values]
        term, values = self._binary(self.random.choice(sorted(COMPARISONS)), a, a_values)
        return (term, values) if self.random.random() < 0.6 else (~term, [1 - value for value in values])

    def _pick(self, width=None):
        if width is not None and self.random.random() < 0.35:
            value = edge_value(self.random, width)
            return constant(value, width), [value] * self.lanes
        term, values = self.random.choice(self.made[-4:] if self.random.random() < 0.6 else self.made)
        width = width or self.random.choice([term.width, self.width, self.width, 2 * self.width])
        signed = self.random.random() < 0.4
        values = [(to_signed(value, term.width) if signed else value) & mask(width) for value in values]
        return term.resized(width, signed=signed), values

    def _binary(self, operator, a, a_values):
        b, b_values = self._pick(a.width)
        values = [int(ON_INTEGERS[operator](*pair, a.width)) for pair in zip(a_values, b_values, strict=True)]
        return binary(operator, a, b), values

    def _arithmetic(self):
        return self._binary(self.random.choice(self.operators), *self._pick())

    def _slice(self):
        term, values = self._pick()
        low = self.random.choice([0, self.random.randrange(term.width)])
        return term.bits(low, self.random.randint(1, term.width - low)), [value >> low for value in values]

    def _concat(self):
        (low, low_values), (high, high_values) = (self._pick(self.random.randint(1, self.width)) for _ in range(2))
        return concat([low, high]), [a | b << low.width for a, b in zip(low_values, high_values, strict=True)]

    def _invert(self):
        term, values = self._pick()
        return ~term, [~value for value in values]

    def _select(self):
        a, a_values = self._pick()
        b, b_values = self._pick(a.width)
        condition, truths = self.condition()
        if self.random.random() < 0.3:
            operator = self.random.choice(sorted(COMPARISONS))
            condition = binary(operator, a, b)
            truths = [int(ON_INTEGERS[operator](*pair, a.width)) for pair in zip(a_values, b_values, strict=True)]
        self.made.append((condition, truths))
        values = [first if truth else second for truth, first, second in zip(truths, a_values, b_values, strict=True)]
        return select(condition, a, b), values
