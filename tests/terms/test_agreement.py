"""Constructors, evaluators, normal forms and ranges all give the bits of a plain interpreter."""

import numpy as np
import pytest
from support.random_terms import ARITHMETIC, COMMON, Recipe

from ptxrw.terms.evaluation import Evaluation, Formula, lanes_of
from ptxrw.terms.normal import Normaliser
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import constant
from ptxrw.terms.walk import Substitution

WIDTHS = [2, 4, 8, 32, 64]
POLYNOMIAL = [Operator.ADD, Operator.SUBTRACT, Operator.MULTIPLY]


def spread(lanes, count):
    return [int(value) for value in np.broadcast_to(lanes, count)]


@pytest.mark.parametrize("width", WIDTHS)
def test_both_evaluators_give_the_bits_of_the_interpreter(width):
    for seed in range(20):
        recipe = Recipe(seed, width)
        terms, expected = zip(*recipe.grow(30), strict=True)
        lanes = {term: lanes_of(values, width) for term, values in recipe.inputs.items()}
        formula = Formula(terms)
        for results in (map(Evaluation(lanes.get), terms), formula(map(lanes.get, formula.inputs))):
            assert [spread(result, recipe.lanes) for result in results] == list(expected), seed


@pytest.mark.parametrize("width", WIDTHS)
def test_constructors_fold_constants_to_those_bits(width):
    for seed in range(20):
        recipe = Recipe(seed, width, lanes=1)
        folded = Substitution({term: constant(value, width) for term, (value,) in recipe.inputs.items()}.get)
        for term, (value,) in recipe.grow(30):
            assert folded(term).value == value, (seed, term)


@pytest.mark.parametrize("operators", [ARITHMETIC + COMMON, COMMON, POLYNOMIAL], ids=["all", "common", "polynomial"])
@pytest.mark.parametrize("width", WIDTHS)
def test_normal_forms_and_bounds_hold_wherever_the_facts_do(width, operators):
    for seed in range(20):
        recipe = Recipe(seed, width, lanes=40, operators=operators)
        conditions = [recipe.condition() for _ in range(seed % 4)]
        made = recipe.grow(25)
        conditions += [recipe.condition() for _ in range(seed % 2)]
        alike = [lane for lane in range(recipe.lanes) if all(truths[lane] == truths[0] for _, truths in conditions)]
        normaliser = Normaliser([fact if truths[0] else ~fact for fact, truths in conditions])
        lanes = {term: lanes_of([values[lane] for lane in alike], width) for term, values in recipe.inputs.items()}
        evaluation = Evaluation(lanes.get)
        assert all(evaluation(literal).all() for literal in normaliser.literals), seed
        for term, values in made:
            expected = [values[lane] for lane in alike]
            assert spread(evaluation(normaliser(term)), len(alike)) == expected, (seed, term)
            assert all(map(normaliser.bounds(term).admits, expected)), (seed, term)
