"""PTX against its machine code. All kernels share one cubin, since each call of nvdisasm is slow."""

import json
import re
from functools import cache

import pytest
from support.kernels import elementwise, kernel, line_of
from support.launches import buffer, launch
from support.programs import program_of
from support.random_kernels.generation import generated_kernel, joined
from support.toolchain import assert_assembles, new_ptxas, program

import ptxrw
from ptxrw.budget import SECOND, Budget
from ptxrw.cache import Store
from ptxrw.findings import Verdict
from ptxrw.proof.problem import Problem, Side
from ptxrw.proof.strategies import decide
from ptxrw.rewrite.assembling import AssemblerSetup, validate_build
from ptxrw.sass.binding import read_cubin
from ptxrw.toolchain import Ptxas

_OTHER = "ld.global.b32 %r3, [%d2+1024];"
_POINTER_LOOP = """ld.param.u64 %d0, [src]; ld.param.u64 %d1, [dst]; ld.param.u32 %r0, [n]; mov.u32 %r1, %tid.x;
    mad.wide.u32 %d0, %r1, 4, %d0; mad.wide.u32 %d1, %r1, 4, %d1; mov.u32 %r2, 0;
    LOOP: .pragma "nounroll"; ld.global.u32 %r3, [%d0]; mad.lo.u32 %r2, %r2, 3, %r3; add.u64 %d0, %d0, STEP;
    sub.u32 %r0, %r0, 1; setp.gt.s32 %p0, %r0, 0; @%p0 bra LOOP;
    st.global.u32 [%d1], %r2;"""
_EXCHANGE = """.shared .align 4 .b8 near[4096]; .shared .align 4 .b8 far[4096];
    mov.u32 %r3, near; mov.u32 %r4, far; mad.lo.u32 %r5, %r0, 4, %r3; mad.lo.u32 %r6, %r0, 4, %r4;
    st.shared.u32 [%r5], %r1; st.shared.u32 [%r6], %r0; bar.sync 0;
    ld.shared.u32 %r7, [%r3]; ld.shared.u32 %r8, [FROM]; add.u32 %r2, %r7, %r8;"""
_PACK = """ld.param.u64 %d0, [src]; ld.param.u64 %d1, [dst]; ld.param.u32 %r0, [n]; mov.u32 %r1, %tid.x;
    mad.wide.u32 %d0, %r1, 4, %d0; mad.wide.u32 %d1, %r1, 4, %d1; setp.lt.u32 %p0, %r1, %r0; FIRST
    ld.global.b16 %h0, [%d0]; @%p0 ld.global.b16 %h1, [%d0+2];
    cvt.u32.u16 %r2, %h0; cvt.u32.u16 %r3, %h1; shl.b32 %r2, %r2, 16; or.b32 %r4, %r2, %r3;
    mov.b32 {%h2, %h3}, %r4; st.global.b16 [%d1], %h3; @%p0 st.global.b16 [%d1+2], %h2;"""
_RARE = "setp.eq.u32 %p0, %r1, 0x5eed1234; @%p0 mov.u32 %r2, 0;"
_SUMS = """mul.f32 %f0, %r1, %r3; mul.f32 %f1, %r1, %r1; add.f32 %f2, %f0, %f1;
    mul.f32 %f3, %f2, %r3; add.f32 %f4, %f3, %r1; max.f32 %r2, %f4, %f3;"""

_ASSEMBLED = {
    "pointer_loop": kernel(_POINTER_LOOP.replace("STEP", "512")),
    "exchange": elementwise(_EXCHANGE.replace("FROM", "%r4")),
    "sums": elementwise(_OTHER + _SUMS),
    "by_constant": elementwise("div.u32 %r2, %r1, 10;"),
    "by_variable": elementwise(_OTHER + "div.u32 %r2, %r1, %r3;"),
    "by_variable_but_once": elementwise(_OTHER + "div.u32 %r2, %r1, %r3;" + _RARE),
    "float_division": elementwise(_OTHER + "div.rn.f32 %r2, %r1, %r3;"),
    "rough_division": elementwise(_OTHER + "div.full.f32 %r2, %r1, %r3;"),
    "exponential": elementwise("ex2.approx.f32 %r2, %r1;"),
    "saturated_magnitude": elementwise("abs.s32 %r3, %r1; cvt.sat.u8.s32 %r2, %r3;"),
    "saturated_value": elementwise("cvt.sat.u8.s32 %r2, %r1;"),
    "zeroed_pack": kernel(_PACK.replace("FIRST", "mov.b16 %h1, 0;")),
    "leaking_pack": kernel(_PACK.replace("FIRST", "")),
}


@cache
def _cubin():
    program("nvdisasm")
    return read_cubin(new_ptxas().assemble(joined(_ASSEMBLED), "sm_90").cubin, "k.cubin")


def _validated(name, text=None, given=None):
    """Compares a module, by default the one that the kernel comes from, with that kernel of the cubin."""
    ptx = program_of(text or _ASSEMBLED[name])
    sides = Side("A", ptx, ptx.kernels[0], given), Side("B", _cubin(), _cubin().routines[name], given)
    return decide(Problem(*sides, budget=Budget(work=5 * SECOND)))


def _is_tested(report):
    return any("not proved" in each for each in report.assumptions)


@pytest.mark.parametrize("name", ["pointer_loop", "exchange", "sums", "by_constant", "saturated_value", "zeroed_pack"])
def test_right_code_is_proved_for_every_launch(name):
    report = _validated(name)
    assert (report.verdict, report.demands, _is_tested(report)) == (Verdict.EQUIVALENT, (), False)


@pytest.mark.parametrize("name", ["by_variable", "float_division", "exponential"])
def test_a_verdict_says_that_a_sequence_is_only_tested(name):
    report = _validated(name)
    assert (report.verdict, _is_tested(report)) == (Verdict.EQUIVALENT, True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("exchange", elementwise(_EXCHANGE.replace("FROM", "%r3"))),
        ("by_variable_but_once", _ASSEMBLED["by_variable"]),
        ("sums", elementwise(_OTHER + re.sub(r"(mul|add)\.", r"\1.rn.", _SUMS))),
    ],
    ids=lambda value: value if value in _ASSEMBLED else "",
)
def test_the_code_of_another_kernel_is_refuted(name, text):
    assert _validated(name, text).verdict is Verdict.DIFFERENT


def test_a_pointer_that_advances_otherwise_is_refuted():
    given = launch(buffer("u32", 512), buffer("u32", 2), 3, block=2)
    assert _validated("pointer_loop", kernel(_POINTER_LOOP.replace("STEP", "516")), given).verdict is Verdict.DIFFERENT


def test_an_approximate_sequence_is_no_exact_division():
    given = launch(buffer("f32", 260), buffer("f32", 4), block=4)
    assert _validated("rough_division", _ASSEMBLED["float_division"], given).verdict is not Verdict.EQUIVALENT


def test_a_miscompile_that_shows_on_one_value_is_refuted():
    """ptxas 13.5 takes a magnitude to be positive, and that of the least integer is not."""
    assert _validated("saturated_magnitude").counterexample.details["values"] == ["0x0", "0xff"]


def test_the_stale_bits_of_a_register_are_the_machine_codes_to_choose():
    assert _validated("leaking_pack").counterexample.details["undefined_bits"] == "ones"


def test_line_tables_put_each_instruction_beside_its_line(tmp_path):
    program("nvdisasm")
    text = elementwise("xor.b32 %r3, %r1, 77;\nmul.lo.u32 %r2, %r3, 1001;")
    cubin = tmp_path / "k.cubin"
    cubin.write_bytes(new_ptxas().assemble(text.replace("1001", "1003"), "sm_90", options=["-lineinfo"]).cubin)
    report = ptxrw.compare(text, cubin)
    (row,) = (row for row in report.counterexample.details["side_by_side"] if row[0] and row[0]["diverges"])
    assert (row[0]["line"], row[1]["text"].split()[0]) == (line_of(text, "1001"), "IMAD")
    assert re.search(r"> +\d+ mul\.lo.* \| > +\d+ IMAD.*0x3eb", str(report))


def test_a_build_is_validated_once(tmp_path, monkeypatch):
    program("nvdisasm")
    module, setup = (
        program_of(joined({"wrong": _ASSEMBLED["saturated_magnitude"], "right": _ASSEMBLED["saturated_value"]})),
        AssemblerSetup(new_ptxas()),
    )
    first = validate_build(module, setup, cache=Store(tmp_path))
    monkeypatch.delattr(Ptxas, "assemble")
    again = validate_build(module, setup, cache=Store(tmp_path))
    assert {name: each.verdict for name, each in again.items()} == {"wrong": "different", "right": "equivalent"}
    assert json.dumps(again["wrong"].counterexample.launches) == json.dumps(first["wrong"].counterexample.launches)


def test_the_random_kernels_assemble():
    assert_assembles(joined({f"k{seed}": generated_kernel(seed) for seed in range(12)}))


def test_a_module_that_ptxas_refuses_is_unknown():
    (report,) = validate_build(program_of(kernel("add.u32 %r0, %d0, 1;")), AssemblerSetup(new_ptxas())).values()
    assert (report.verdict, report.undecided[0].line) == (Verdict.UNKNOWN, 8)
