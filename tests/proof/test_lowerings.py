"""Both lowerings to Z3 give the bits of a plain interpreter."""

import pytest
import z3
from support.random_terms import COMMON, Recipe

from ptxrw.budget import UNLIMITED
from ptxrw.proof.solver.bit_vectors import BitVectorLowering
from ptxrw.proof.solver.integers import IntegerLowering
from ptxrw.terms.operators import DIVISIONS, Operator

SPELLED_OUT_OVER_INTEGERS = [Operator.ADD, Operator.SUBTRACT, Operator.MULTIPLY, *sorted(DIVISIONS)]


def assert_agrees(recipe, lowering, numeral):
    made = recipe.grow(20)
    expressions = [lowering.unsigned(term) for term, _ in made]
    for lane in range(recipe.lanes):
        values = [(lowering(term), values[lane]) for term, values in recipe.inputs.items()]
        pairs = [numeral(lowered, value) for lowered, value in values]
        for (term, expected), expression in zip(made, expressions, strict=True):
            assert z3.simplify(z3.substitute(expression, *pairs)).as_long() == expected[lane], term


@pytest.mark.parametrize("width", [3, 8, 32])
def test_bit_vectors(width):
    for seed in range(8):
        recipe = Recipe(seed, width, lanes=4) if seed % 2 else Recipe(seed, width, lanes=4, operators=COMMON)
        assert_agrees(recipe, BitVectorLowering(UNLIMITED), lambda name, value: (name, name.sort().cast(value)))


@pytest.mark.parametrize("width", [3, 8, 32])
def test_integers(width):
    for seed in range(8):
        recipe = Recipe(seed, width, lanes=4, operators=SPELLED_OUT_OVER_INTEGERS)
        assert_agrees(
            recipe,
            IntegerLowering(UNLIMITED, {}),
            lambda name, value: (name.expression, name.expression.sort().cast(value)),
        )
