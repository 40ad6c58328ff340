"""Each operation on intervals contains the exact result, for any numbers that its operands contain."""

import operator
from fractions import Fraction

import numpy as np
import pytest

from ptxrw.machine.intervals.arithmetic import Range, calculated
from ptxrw.terms.floats import BF16, F16, F32, F64
from ptxrw.terms.floats.formats import E4M3

EXACT = {"add": operator.add, "mul": operator.mul, "div": operator.truediv, "fma": lambda a, b, c: a * b + c}


def random_range(random, form):
    scale = np.exp2(random.integers(-form.bias - 8, form.bias, 100) // random.choice([1, 2, 16], 100))
    ends = random.normal(size=100) * scale
    other = ends * random.choice([1, 1, 1.01, -0.5], 100)
    return Range.of(Range.around(ends, other).rounded_outwards(form), form)


@pytest.mark.parametrize("form", [F16, BF16, F32, F64], ids=str)
@pytest.mark.parametrize("operation", EXACT)
@np.errstate(all="ignore")
def test_arithmetic_encloses_the_exact_result(operation, form):
    random = np.random.default_rng(0)
    operands = [random_range(random, form) for _ in range(3 if operation == "fma" else 2)]
    low, high = Range.of(calculated(operation, form, operands).rounded_outwards(form), form)
    lanes = np.flatnonzero(~np.isnan(low) & np.isfinite(operands).all(axis=(0, 1)))
    assert len(lanes) > 40
    for lane in lanes:
        exact = EXACT[operation](*(Fraction(each[random.integers(2)][lane]) for each in operands))
        assert float(low[lane]) <= exact <= float(high[lane])


@np.errstate(all="ignore")
def test_what_a_format_without_an_infinity_cannot_hold_is_unknown():
    low, high = Range.of(Range.around(np.array([1.1, -1e-9, 500.0])).rounded_outwards(E4M3), E4M3)
    assert (low[:2].tolist(), high[:2].tolist()) == ([1, -(2**-9)], [1.125, 0])
    assert np.isnan(low[2])
