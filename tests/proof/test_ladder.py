"""Each rung decides what it is there for, and no answer is wrong."""

import itertools
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.random_terms import Recipe

from ptxrw.budget import SECOND, UNLIMITED, Budget
from ptxrw.deadline import Deadline
from ptxrw.proof.ladder import Prover, find_example, prove
from ptxrw.proof.outcomes import Proved, Refuted, Rung
from ptxrw.proof.solver.queries import Query
from ptxrw.proof.solver.search import QuerySolver, sampled_model
from ptxrw.terms import floats
from ptxrw.terms.evaluation import Evaluation, lanes_of
from ptxrw.terms.floats.arithmetic import round_to_integral
from ptxrw.terms.floats.cores import Approximation
from ptxrw.terms.free import memory_read
from ptxrw.terms.term import FALSE, Term, all_of, constant, select, symbol, undefined
from ptxrw.undecided import Cause, Undecided

X, Y, Z = (symbol(name, 32) for name in "xyz")
HALF = symbol("half", 16)
F16, F32 = floats.F16, floats.F32
EXP2 = Approximation("ex2", F32, flushes=False)


def decide(claim, *given):
    return prove(claim, given=given, deadline=Deadline.after(120))


def high_product(term, factor, *, signed=False):
    wide_term, wide_factor = (
        part.resized(2 * term.width, signed=signed) for part in (term, constant(factor, term.width))
    )
    return (wide_term * wide_factor).bits(term.width, term.width)


def roundabout_sum(a, b):
    return (a & b) + (a | b)


def factoring():
    """True, since the number is prime, and far beyond any rung."""
    a, b = symbol("a", 64), symbol("b", 64)
    return ~(a.resized(128) * b.resized(128)).equals(2**89 - 1)


def signed_seventh():
    high = high_product(X, 0x92492493, signed=True) + X
    return high.shifted_right(2, signed=True) + (high >> 31)


TRUTHS = {
    "sum": ((X + Y - Y).equals(X), Rung.NORMAL_FORM),
    "guard on a float's operands": (
        ~(X.equals(0x3F800000) & Y.equals(0x40400000)) | floats.divide(F32, X, Y).equals(0x3EAAAAAB),
        Rung.NORMAL_FORM,
    ),
    "logic and arithmetic": (roundabout_sum(X, Y).equals(X + Y), Rung.BIT_VECTORS),
    "floats of equal operands": (
        floats.add(F32, roundabout_sum(X, Y), Z).equals(floats.add(F32, Z, X + Y)),
        Rung.BIT_VECTORS,
    ),
    "approximations of equal operands": (EXP2(roundabout_sum(X, Y)).equals(EXP2(X + Y)), Rung.BIT_VECTORS),
    "unsigned magic": (X.quotient(12).equals(high_product(X, 0xAAAAAAAB) >> 3), Rung.INTEGERS),
    "signed magic": (X.quotient(7, signed=True).equals(signed_seventh()), Rung.INTEGERS),
    "quotient and remainder": ((X.quotient(Y) * Y + X.remainder(Y)).equals(X), Rung.INTEGERS),
    "square of a half": (~floats.multiply(F16, HALF, HALF).sign, Rung.EXHAUSTION),
    "half in a wide context": (~floats.multiply(F16, *[(X * Y).bits(9, 16)] * 2).sign, Rung.EXACT_FLOATS),
    "rounding twice": (
        round_to_integral(F32, round_to_integral(F32, X)).equals(round_to_integral(F32, X)),
        Rung.EXACT_FLOATS,
    ),
}

FALSEHOODS = {
    "everywhere": (X + 1).equals(X),
    "at a constant of its own": ~X.equals(0xDEADBEEF),
    "at a sum that no sample hits": ~(
        (X * 0x9E3779B1 + Y).equals(123456789 * 0x9E3779B1 + (123456789 ^ 0x5555)) & Y.equals(X ^ 0x5555)
    ),
    "wrong magic": X.quotient(12).equals(high_product(X, 0xAAAAAAAC) >> 3),
    "negative zero": floats.add(F32, X, constant(0, 32)).equals(X) | floats.is_nan(F32, X),
    "float order": floats.add(F32, floats.add(F32, X, Y), Z).equals(floats.add(F32, X, floats.add(F32, Y, Z))),
    "floats on a narrow path": ~(Z * 0x9E3779B1).equals(12345)
    | floats.add(F32, X, Y).equals(floats.multiply(F32, X, Y)),
    "one square root": ~floats.square_root(F16, HALF).equals(0x4321),
    "undefined bits": undefined("bits", 32).equals(0),
}


@pytest.mark.parametrize(("claim", "rung"), TRUTHS.values(), ids=TRUTHS)
def test_a_truth_is_proved_by_the_lowest_rung_that_can(claim, rung):
    assert decide(claim) == Proved(rung)


@pytest.mark.parametrize("claim", FALSEHOODS.values(), ids=FALSEHOODS)
def test_a_falsehood_is_refuted_by_a_model(claim):
    outcome = decide(claim)
    assert isinstance(outcome, Refuted)
    assert not outcome.approximate
    assert not Evaluation(lambda term: lanes_of([outcome.model[term]], term.width))(claim)[0]


def test_answers_on_small_random_claims_are_those_of_enumeration():
    points = list(zip(*itertools.product(range(8), repeat=3), strict=True))
    verdicts = set()
    for seed in range(120):
        recipe = Recipe(seed, 3, lanes=1)
        recipe.grow(10)
        fact, first, second, third = (recipe.condition()[0] for _ in range(4))
        claim = first | second & third
        evaluation = Evaluation(dict(zip(recipe.inputs, (lanes_of(axis, 3) for axis in points), strict=True)).get)
        verdict = Proved if evaluation(~fact | claim).all() else Refuted
        assert isinstance(decide(claim, fact), verdict), seed
        verdicts.add(verdict)
    assert verdicts == {Proved, Refuted}


def test_a_model_satisfies_facts_that_have_nothing_to_do_with_the_claim():
    model = decide(~(X * 0x9E3779B1).equals(5), (Y * Z).equals(0x1234567), Z.greater(1000), Y.greater(1000)).model
    assert model[X] * 0x9E3779B1 % 2**32 == 5
    assert model[Y] * model[Z] % 2**32 == 0x1234567


def test_samples_meet_facts_that_chance_would_not():
    sizes = [symbol(number, 32) for number in range(12)]
    facts = [*map(Term.less, sizes, sizes[1:]), X.equals(sizes[0] * 3 + Y), Y.bits(0, 12).equals(0x123)]
    assert sampled_model(Query(all_of(facts)), UNLIMITED) is not None


def test_anything_follows_from_facts_that_contradict():
    assert isinstance(decide(X.equals(0), Y.less(Z), Z.less(Y)), Proved)
    assert isinstance(decide(FALSE, Y.less(Z), Z.less(Y)), Proved)


def test_an_example_is_a_model_of_the_condition():
    assert find_example((X * 3).equals(21), deadline=UNLIMITED).model[X] == 7
    assert isinstance(find_example((X * 2).equals(21), deadline=UNLIMITED), Proved)


def test_reads_of_one_address_agree():
    assert isinstance(decide(memory_read("m", X, 8).equals(memory_read("m", Y, 8)), ~X.less(Y), ~Y.less(X)), Proved)


def test_a_model_lists_the_memory_that_was_read():
    pointer = memory_read("m", X, 32)
    model = find_example(pointer.equals(1000) & memory_read("m", pointer, 32).equals(77), deadline=UNLIMITED).model
    assert {(entry.function.key, entry.address, entry.value) for entry in model.entries} == {
        ("m", model[X], 1000),
        ("m", 1000, 77),
    }


def test_a_difference_through_an_approximation_says_so():
    assert decide(EXP2(X).equals(EXP2(Y))).approximate


def test_an_approximation_that_is_not_chosen_does_not_count():
    assert not decide(select(Z.less(5), EXP2(X), X).equals(select(Z.less(5), EXP2(X), Y))).approximate


@pytest.mark.parametrize(
    "operand", [constant(0x3F800000, 32), HALF.bits(0, 4).resized(32)], ids=["constant", "few bits"]
)
def test_the_bits_of_an_approximation_are_never_proved(operand):
    assert isinstance(decide(~EXP2(operand).equals(0x12345678)), Undecided)


def test_inner_terms_that_are_equal_are_merged():
    plain = roundabout = X
    for _ in range(12):
        plain, roundabout = ((total * 0x9E3779B1) ^ total >> 13 for total in (plain + Y, roundabout_sum(roundabout, Y)))
    assert isinstance(decide(plain.equals(roundabout)), Proved)


def test_obligations_alike_up_to_renaming_are_solved_once(monkeypatch):
    solved = []
    solve = QuerySolver._by_bit_vectors
    monkeypatch.setattr(QuerySolver, "_by_bit_vectors", lambda *arguments: solved.append(1) or solve(*arguments))
    pairs = [(symbol(("a", number), 32), symbol(("b", number), 32)) for number in range(50)]
    assert decide(all_of(roundabout_sum(a, b).equals(a + b) for a, b in pairs)) == Proved(Rung.BIT_VECTORS)
    assert len(solved) == 1


def test_a_prover_keeps_the_facts_of_one_claim_from_the_next():
    prover = Prover([X.less(Y)], UNLIMITED)
    assert isinstance(prover.prove(X.less(Z), given=[Y.less(Z)]), Proved)
    assert isinstance(prover.prove(X.less(Z)), Refuted)


def test_threads_get_the_same_answers():
    claim = FALSEHOODS["at a sum that no sample hits"]
    with ThreadPoolExecutor(3) as threads:
        models = [dict(outcome.model) for outcome in threads.map(decide, [claim] * 3)]
    assert models[0] == models[1] == models[2]


def test_the_deadline_ends_a_proof():
    assert prove(factoring(), deadline=Deadline.after(0.3)) == Undecided("the time limit was reached", Cause.TIME_LIMIT)


def test_the_work_limit_ends_a_proof_soon_after_it_is_reached():
    budget = Budget(work=0.3 * SECOND)
    assert prove(factoring(), deadline=budget).kind is Cause.WORK_LIMIT
    assert budget.spent < 1.2 * budget.work


def test_a_proof_is_charged_the_same_on_every_run():
    budgets = [Budget(), Budget()]
    for budget in budgets:
        prove(TRUTHS["signed magic"][0], deadline=budget)
    assert budgets[0].spent == budgets[1].spent > 0


def test_little_effort_ends_a_proof():
    assert Prover([], UNLIMITED).prove(factoring(), effort=1) == Undecided("the solver gave up", Cause.NOT_PROVED)


def test_ctrl_c_ends_a_proof_and_its_solver():
    threads = threading.active_count()
    timer = threading.Timer(0.4, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        decide(factoring())
    timer.join()
    assert threading.active_count() == threads


def test_an_identity_needs_neither_z3_nor_numpy():
    script = (
        "import sys; from ptxrw.budget import UNLIMITED; from ptxrw.proof.ladder import prove;"
        "from ptxrw.terms.term import symbol; x = symbol('x', 8); prove((x + x).equals(x << 1), deadline=UNLIMITED);"
        "print([name for name in ('z3', 'numpy') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
