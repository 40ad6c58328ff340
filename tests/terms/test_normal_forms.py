"""Ways of writing one value that must become one term."""

import operator
import random
from functools import partial, reduce

import pytest

from ptxrw.terms import floats
from ptxrw.terms.free import memory_read
from ptxrw.terms.normal import Normaliser, conjuncts
from ptxrw.terms.term import FALSE, TRUE, concat, constant, select, symbol

X, Y, Z = (symbol(name, 32) for name in "xyz")
LOW, HIGH = symbol("low", 16), symbol("high", 16)
P, Q = symbol("p", 1), symbol("q", 1)
BASE = symbol("base", 64)


def wide(term):
    return term.resized(64, signed=True)


def signed_maximum(a, b):
    return select(a.less(b, signed=True), b, a)


ALIKE = {
    "or of disjoint fields": (LOW.resized(32) | HIGH.resized(32) << 16, concat([LOW, HIGH])),
    "xor of disjoint fields": (LOW.resized(32) ^ HIGH.resized(32) << 16, concat([LOW, HIGH])),
    "sum of disjoint fields": (HIGH.resized(32) * 65536 + LOW.resized(32), concat([LOW, HIGH])),
    "masks that cover a word": (X & 0xFF00FF00 | X & 0x00FF00FF, X),
    "mask and shift commute": ((X & 0xFF0) >> 4, X >> 4 & 0xFF),
    "warp and lane": (Y + (X >> 5) * 32 + (X & 31), X + Y),
    "slice of logic": ((X ^ Y).bits(8, 8), X.bits(8, 8) ^ Y.bits(8, 8)),
    "bytes of a choice": (concat(map(partial(select, P), X.split(8), Y.split(8))), select(P, X, Y)),
    "bytes of a sum": (concat((X + Y) >> shift & 0xFF for shift in (0, 8, 16, 24)).bits(32, 8), (Y + X).bits(8, 8)),
    "low half of a wide sum": ((wide(X) + wide(Y)).bits(0, 32), X + Y),
    "low half of a wide product": ((wide(X) * wide(Y)).bits(0, 32), X * Y),
    "shift as product": ((X << 2) + X, X * 5),
    "shifted sum": (X + Y << 3, X * 8 + Y * 8),
    "shifted logic": (((X ^ Y) << 2) + (X ^ Y), (X ^ Y) * 5),
    "distribution": ((X + Y) * (X - Y), X * X - Y * Y),
    "complement": (~X + 1, -X),
    "xor cancels": (X ^ Y ^ Z ^ X, Z ^ Y),
    "de morgan": (~(P | Q), ~P & ~Q),
    "ways that meet": (P & Q | P & ~Q, P),
    "nested guards": (select(P, select(Q, X, Y), Y), select(Q & P, X, Y)),
    "guarded addition": (select(P, X + Y, X), X + select(P, Y, 0)),
    "maximum either way": (signed_maximum(X, Y), select(Y.less(X, signed=True), X, Y)),
    "minimum with a constant": (select(X.less(5), X, 5), select(X.greater(5), constant(5, 32), X)),
    "sides of an equation": ((X + 1).equals(Y), (Y - X).equals(1)),
    "odd factor of an equation": ((X * 7).equals(Y * 7), X.equals(Y)),
    "comparison of extensions": (wide(X).less(wide(Y), signed=True), X.less(Y, signed=True)),
    "division by a power of two": (X.quotient(8) + X.remainder(8), (X >> 3) + (X & 7)),
    "extension of a small sum": (wide((X & 0xFF) + (Y & 0xFF) - 7), wide(X & 0xFF) + wide(Y & 0xFF) - 7),
    "reads at one address": (memory_read("m", BASE + 4 + wide(X), 8), memory_read("m", wide(X) + BASE + 4, 8)),
}

ALIKE_UNDER_FACTS = {
    "index that cannot wrap": (
        [X.less(1024), Y.less(Z), Z.less(1_000_000)],
        BASE + wide(Y * 197 + X + 64) * 2,
        BASE + wide(Y * 197 + X) * 2 + 128,
    ),
    "signed index that cannot wrap": (
        [X.less(100, signed=True), X.greater(-100, signed=True)],
        wide(X + 5),
        wide(X) + 5,
    ),
    "mask that hides nothing": ([X.less(64)], X & 63, X),
    "alignment": ([(X & 15).equals(0)], X | 3, X + 3),
    "guard that is false": ([X.less(128)], X.greater(127), FALSE),
    "constant operand of a float": (
        [memory_read("m", BASE, 32).equals(0x40400000)],
        floats.square_root(floats.F32, memory_read("m", BASE, 32)),
        constant(0x3FDDB3D7, 32),
    ),
    "chain of equalities": ([X.equals(Y + 1), Y.equals(Z * 2)], X, Z + Z + 1),
    "the fact itself": ([X.less(Y)], select(X.less(Y), Z, X), Z),
}


@pytest.mark.parametrize(("first", "second"), ALIKE.values(), ids=ALIKE)
def test_two_spellings_have_one_form(first, second):
    normal = Normaliser()
    assert normal(first) is normal(second)


@pytest.mark.parametrize(("facts", "first", "second"), ALIKE_UNDER_FACTS.values(), ids=ALIKE_UNDER_FACTS)
def test_two_spellings_have_one_form_only_under_the_facts(facts, first, second):
    informed, plain = Normaliser(facts), Normaliser()
    assert informed(first) is informed(second)
    assert plain(first) is not plain(second)


@pytest.mark.parametrize(
    ("combine", "count"),
    [
        (operator.add, 1024),
        (operator.xor, 200),
        (operator.or_, 200),
        (signed_maximum, 200),
        (partial(floats.maximum, floats.F32), 200),
    ],
    ids=["sum", "xor", "or", "maximum", "float maximum"],
)
def test_a_reduction_has_one_form_in_every_order(combine, count):
    terms = [symbol(number, 32) for number in range(count)]
    tree = random.Random(count).sample(terms, count)
    while len(tree) > 1:
        tree = [*tree[2:], combine(tree[0], tree[1])]
    normal = Normaliser()
    assert normal(reduce(combine, terms)) is normal(tree[0])
    assert normal(reduce(combine, terms[1:])) is not normal(tree[0])


def test_float_sums_keep_their_order():
    add = partial(floats.add, floats.F32)
    normal = Normaliser()
    assert normal(add(add(X, Y), Z)) is not normal(add(X, add(Y, Z)))


def test_slices_of_a_deep_term_do_not_overflow_the_stack():
    term = X
    for number in range(1500):
        term = select(symbol(number, 1), term ^ Y, Z)
    assert Normaliser()(term.bits(3, 5)).width == 5


def test_bounds_follow_from_facts_through_arithmetic():
    normal = Normaliser([X.less(Y), Y.less(101)])
    assert normal.bounds(X * 3 + 1).unsigned == (1, 298)
    assert normal.bounds(X - 50).signed == (-50, 49)


def test_facts_that_plainly_contradict_say_so():
    assert FALSE in Normaliser([X.less(5), X.greater(9)]).literals


def test_conjuncts_are_listed_once():
    assert set(conjuncts(P & ~(Q | ~P) & TRUE)) == {P, ~Q}
