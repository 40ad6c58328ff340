"""The vectorised cores against the rational reference, and the identities against both."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from support.float_cores import CORES, FORMATS, operands_for, rows_of

from ptxrw.terms import floats
from ptxrw.terms.evaluation import Evaluation, lanes_of
from ptxrw.terms.floats import BF16, F16, F32, F64, Rounding
from ptxrw.terms.floats.cores import Arithmetic, Conversion
from ptxrw.terms.term import constant, select, symbol

pytestmark = pytest.mark.filterwarnings("error")


def test_lanes_give_the_bits_of_the_rational_reference():
    for core in CORES:
        columns = operands_for(core, 160 if isinstance(core, Arithmetic) else 80)
        assert core.on_lanes(columns).tolist() == [core.fold(row) for row in rows_of(columns)], core


@pytest.mark.parametrize("rounding", Rounding)
def test_a_double_fma_is_exact_where_it_cancels_underflows_or_overflows(rounding):
    core = Arithmetic("fma", F64, rounding)
    columns = operands_for(core, 1500, seed=1)
    assert core.on_lanes(columns).tolist() == [core.fold(row) for row in rows_of(columns)]


def test_one_lane_stands_for_all_and_operands_are_left_alone():
    for core in CORES:
        first, *others = operands_for(core, 16)
        before = first.copy()
        results = core.on_lanes([first, *(other[:1] for other in others)])
        assert results.dtype == np.uint64
        assert results.tolist() == [
            core.fold([value, *(int(other[0]) for other in others)]) for value in first.tolist()
        ]
        assert (first == before).all()


def test_building_and_folding_terms_does_not_import_numpy():
    script = (
        "import sys; from ptxrw.terms import floats, term; one = term.constant(floats.F32.one, 32);"
        "print(hex(floats.add(floats.F32, one, one).value), 'numpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0x40000000 False\n"


def values_of(term, symbols, columns):
    return Evaluation(dict(zip(symbols, columns, strict=True)).get)(term)


def notable_constants(form):
    magnitudes = [0, form.one, form.one + 1, form.smallest_normal, form.infinity, form.nan]
    magnitudes += map(form.power_of_two, (1, -3, form.bias - 1, form.bias))
    return [magnitude | sign for magnitude in magnitudes for sign in (0, form.sign_bit)]


@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_identities_with_a_constant_operand_change_no_bit(form):
    used = set()
    for core in (core for core in CORES if isinstance(core, Arithmetic) and core.format is form):
        columns = operands_for(core, 100)
        symbols = [symbol(index, form.width) for index in range(len(columns))]
        for index, value in itertools.product(range(len(columns)), notable_constants(form)):
            simpler = core.simplified([*symbols[:index], constant(value, form.width), *symbols[index + 1 :]])
            if simpler is not None:
                wanted = core.on_lanes([*columns[:index], lanes_of([value], form.width), *columns[index + 1 :]])
                assert (values_of(simpler, symbols, columns) == wanted).all(), (core, index, hex(value))
                used.add(core.operation)
    assert used == {"add", "mul", "fma", "div"}


def with_signs_changed(form, value):
    """By instructions, by hand, and by a select that only looks like one of those."""
    unrelated = select(floats.is_nan(form, value ^ 1), constant(form.nan, form.width), value)
    return [value, value ^ form.sign_bit, floats.negate(form, value), floats.absolute(form, value), unrelated]


@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_no_core_tells_one_nan_from_another(form):
    value = symbol("a", form.width)
    for core in (core for core in CORES[::3] if core.operand_formats[0] is form):
        first, *others = operands_for(core, 200)
        symbols = [value, *(symbol(index, form.width) for index in range(len(others)))]
        for operand in with_signs_changed(form, value)[2:]:
            wanted = core.on_lanes([values_of(operand, [value], [first]), *others])
            assert (values_of(core(operand, *symbols[1:]), symbols, [first, *others]) == wanted).all(), core


@pytest.mark.parametrize("half", [F16, BF16], ids=str)
@pytest.mark.parametrize("operation", ["add", "mul"])
@pytest.mark.parametrize("rounding", Rounding)
def test_half_arithmetic_done_in_f32_is_the_half_operation(half, operation, rounding):
    direct, narrowing = Arithmetic(operation, half, rounding), Conversion(F32, half, rounding)
    symbols, columns = [symbol("a", 16), symbol("b", 16)], operands_for(direct, 20_000)
    single = Arithmetic(operation, F32, rounding)(*(floats.convert(half, F32, each) for each in symbols))
    assert narrowing(single) is direct(*symbols)
    assert (narrowing.on_lanes([values_of(single, symbols, columns)]) == direct.on_lanes(columns)).all()


@pytest.mark.parametrize("half", [F16, BF16], ids=str)
def test_widening_and_narrowing_again_changes_no_number(half):
    value, columns = symbol("a", 16), [np.arange(2**16, dtype=np.uint64)]
    narrowing = Conversion(F32, half, Rounding.UP)
    for single in with_signs_changed(F32, floats.convert(half, F32, value)):
        wanted = narrowing.on_lanes([values_of(single, [value], columns)])
        assert (values_of(narrowing(single), [value], columns) == wanted).all()


@pytest.mark.parametrize(
    "operands",
    [
        (1 + 2**-12, 1 + 2**-12, 2**-60),
        (1 + 2**-12, 1 + 3 * 2**-12, -(2**-60)),
        (2**-75 + 2**-98, 2**-75 - 2**-98, 2**-127 + 2**-149),
    ],
)
def test_a_single_fma_that_lands_halfway_as_a_double_is_rounded_once(operands):
    core, row = Arithmetic("fma", F32, Rounding.NEAREST_EVEN), np.float32(operands).view(np.uint32).tolist()
    a, b, c = operands
    assert core.fold(row) != np.float32(a * b + c).view(np.uint32)
    assert core.on_lanes([lanes_of([bits], 32) for bits in row]).tolist() == [core.fold(row)]
