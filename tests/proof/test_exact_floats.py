"""The Z3 lowering of the float cores gives the evaluator's bits."""

import z3
from support.float_cores import CORES, operands_for, rows_of

from ptxrw.proof.solver.bit_vectors import lower_float_core
from ptxrw.terms.floats import F32
from ptxrw.terms.floats.cores import Approximation


def lowered(core, context):
    symbols = [z3.BitVec(f"operand{index}", each.width, context) for index, each in enumerate(core.operand_formats)]
    return symbols, lower_float_core(core, symbols)


def as_circuit(agreement):
    """Z3 folds float constants with other code than it solves with. This is the form that it solves."""
    (goal,) = z3.Tactic("fpa2bv", agreement.ctx)(z3.simplify(agreement))
    return goal[0]  # the others only say that the theory's own encoding of a NaN is one


def wrong_rows(core, count, prepared=lambda agreement: agreement):
    context = z3.Context()
    symbols, result = lowered(core, context)
    answer = z3.BitVec("answer", result.size(), context)
    agreement, columns = prepared(answer == result), operands_for(core, count, seed=CORES.index(core))
    for row in rows_of([*columns, core.on_lanes(columns)]):
        model = z3.Model(context)
        for each, value in zip([*symbols, answer], row, strict=True):
            model.update_value(each, z3.BitVecVal(value, each.size(), context))
        if not z3.is_true(model.eval(agreement)):
            yield core, [hex(value) for value in row]


def test_on_constants():
    assert [row for core in CORES for row in wrong_rows(core, 16)] == []


def test_as_circuits():
    assert [row for core in CORES[::5] for row in wrong_rows(core, 12, as_circuit)] == []


def test_an_approximation_stays_uninterpreted():
    assert lowered(Approximation("ex2", F32, flushes=False), z3.Context())[1] is None
