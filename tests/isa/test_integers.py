"""What the hardware recording cannot show: constants, undefined results, and forms that sm_90 lacks."""

import random

import pytest
from support.programs import assignments_of, evaluate, operation_of

from ptxrw.ir.symbols import content
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import concat, constant
from ptxrw.terms.walk import subterms

SLICING = {Operator.SYMBOL, Operator.CONSTANT, Operator.EXTRACT, Operator.CONCAT, Operator.SIGN_EXTEND}


@pytest.mark.parametrize(
    ("statement", "row", "result"),
    [
        ("add.sat.u32 %r0, %r1, %r2;", (0xFFFF_FFF0, 0x11), 0xFFFF_FFFF),
        ("add.sat.s16x2 %r0, %r1, %r2;", (0x7FFF_8001, 0x0001_FFF0), 0x7FFF_8000),
        ("add.u8x4 %r0, %r1, %r2;", (0x01FF_80FF, 0x0101_8002), 0x0200_0001),
        ("sub.sat.u8x4 %r0, %r1, %r2;", (0x0110_00FF, 0x0201_0001), 0x000F_00FE),
        ("sub.sat.s8x4 %r0, %r1, %r2;", (0x807F_0005, 0x01FF_0107), 0x807F_FFFE),
        ("neg.s8x4 %r0, %r1;", (0x8001_00FF,), 0x80FF_0001),
        ("min.relu.s8x4 %r0, %r1, %r2;", (0x7F80_0503, 0x0101_04FF), 0x0100_0400),
        ("max.u8x4 %r0, %r1, %r2;", (0x7F80_0503, 0x0101_04FF), 0x7F80_05FF),
        ("clmad.lo.u64 %d0, %d1, %d2, %d3;", (0b11, 0b111, 0b1), 0b1000),
        ("clmad.hi.u64 %d0, %d1, %d2, %d3;", (1 << 63 | 1, 1 << 63 | 2, 0), 1 << 62 | 1),
        ("sub.cc.u32 %r0, %r1, %r2;", (1, 2), (0xFFFF_FFFF, 0)),
        ("subc.u32 %r0, %r1, %r2;", (5, 2, 0), 2),
        ("bfe.u64 %d0, %d1, %r1, %r2;", (0xFF, 0x100, 8), 0),
        ("bfe.u32 %r0, %r1, %r2, %r3;", (0xFF, 0x100, 8), 0xFF),
    ],
)
def test_results(statement, row, result):
    assert evaluate(statement, [row]) == [result]


@pytest.mark.parametrize("opcode", ["div", "rem"])
def test_only_a_division_by_zero_is_undefined(opcode):
    by_zero, by_seven = (assignments_of(f"{opcode}.s32 %r0, %r1, {divisor};")["%r0"] for divisor in (0, 7))
    assert by_zero.operator is Operator.UNDEFINED
    assert Operator.UNDEFINED not in {term.operator for term in subterms([by_seven])}


def test_a_constant_selector_gives_the_very_slices():
    operation = operation_of("prmt.b32 %r0, %r1, %r2, 0x5432;")
    a, b = map(content, operation.reads)
    assert operation.steps()[0].value is concat([a.bits(16, 16), b.bits(0, 16)])
    operation = operation_of("bfe.u32 %r0, %r1, 8, 4;")
    assert operation.steps()[0].value is concat([content(*operation.reads).bits(8, 4), constant(0, 28)])


@pytest.mark.parametrize(
    ("start", "highest"),
    [
        ("prmt.b32 %r0, %r1, %r2", [0xFFFF]),
        ("prmt.b32.b4e %r0, %r1, %r2", [7]),
        ("bfe.s32 %r0, %r1", [40, 40]),
        ("bfe.u64 %d0, %d1", [70, 70]),
        ("bfi.b32 %r0, %r1, %r2", [40, 40]),
        ("bfi.b64 %d0, %d1, %d2", [70, 70]),
        ("szext.clamp.s32 %r0, %r1", [40]),
        ("shf.l.wrap.b32 %r0, %r1, %r2", [70]),
        ("shf.r.clamp.b32 %r0, %r1, %r2", [40]),
        ("shr.s16 %h0, %h1", [20]),
    ],
)
def test_constants_fold_to_slices_that_agree_with_the_general_form(start, highest):
    generator = random.Random(start)
    general = f"{start}, {', '.join(f'%r{8 + index}' for index in range(len(highest)))};"
    for _ in range(25):
        constants = [generator.randint(0, limit) for limit in highest]
        rows = [[generator.getrandbits(64) for _ in range(start.count(","))] for _ in range(4)]
        folded = f"{start}, {', '.join(map(str, constants))};"
        assert {term.operator for term in subterms(assignments_of(folded).values())} <= SLICING
        assert evaluate(folded, rows) == evaluate(general, [row + constants for row in rows])


def test_lop3_of_the_three_magic_constants_gives_its_own_table():
    for table in range(256):
        assert evaluate(f"lop3.b32 %r0, %r1, %r2, %r3, {table};", [(0xF0, 0xCC, 0xAA)])[0] & 0xFF == table


@pytest.mark.parametrize(
    "statement",
    [
        "vadd.u32.u32.u32.min %r0, %r1, %r2, %r3;",
        "vadd.u32.u32.u32.sat.add %r0, %r1, %r2, %r3;",
        "vsub.u32.u32.u32 %r0.h1, %r1, %r2, %r3;",
        "vmad.u32.u32.u32.shr7 %r0, %r1, %r2, %r3;",
    ],
)
def test_video_forms_on_which_the_isa_and_the_hardware_disagree_are_opaque(statement):
    operation = operation_of(statement)
    assert operation.form is not None
    assert operation.steps() is None
