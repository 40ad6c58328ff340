"""The float, comparison and cvt forms against real ptxas, and the reasons given for refusals."""

import random

import pytest
from support.hardware.statements import operations_of, refused_by, spellings_of, statements_of
from support.kernels import kernel, line_of
from support.rules import findings
from support.toolchain import new_ptxas

from ptxrw.isa.table import forms_by_opcode, has_meaning

OPCODES = "add sub mul fma mad div rcp sqrt rsqrt ex2 tanh abs neg min max set setp slct testp cvt"
FORMS = [form for opcode in OPCODES.split() for form in forms_by_opcode()[opcode] if has_meaning(form)]
ALIEN_MODIFIERS = ["rn", "rz", "rp", "rni", "ftz", "sat", "relu", "satfinite"]


def sample_statements(draw, count):
    chosen = ((form, draw.choice(spellings)) for form in FORMS for spellings in [spellings_of(form)] * count)
    return list(dict.fromkeys(statements_of(form, spelling)[0] for form, spelling in chosen))


def mutated(statement, draw):
    """With one modifier more, or without the first."""
    opcode, _, rest = (*statement.split(".", 2), "")[:3]
    added = draw.choice(ALIEN_MODIFIERS)
    if rest and (draw.random() < 0.3 or f".{added}." in statement):
        return f"{opcode}.{rest}"
    return statement.replace(".", f".{added}.", 1)


STATEMENTS = sample_statements(random.Random(0), 3)


def test_every_form_gives_a_meaning():
    assert [each.instruction.spelling for each in operations_of(STATEMENTS) if not each.steps()] == []


@pytest.mark.parametrize(
    ("target", "version"), [("sm_75", "7.0"), ("sm_89", "8.1"), ("sm_100a", "9.1"), ("sm_107a", "9.4")]
)
def test_refusals_are_those_of_ptxas(target, version):
    draw = random.Random(1)
    statements = list(dict.fromkeys([*STATEMENTS, *(mutated(statement, draw) for statement in STATEMENTS)]))
    text = kernel("\n".join(statements), target=target, version=version)
    first_line = line_of(text, ".reg .pred") + 1
    ours = {statements[finding.line - first_line] for finding in findings(text, "isa")}
    assert ours ^ refused_by(new_ptxas(), statements, target, version) == set()


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("cvt.f16.f32 %h0, %r1;", "needs .rn, .rz, .rm or .rp"),
        ("cvt.rn.s32.f32 %r0, %r1;", "needs .rni, .rzi, .rmi or .rpi"),
        ("cvt.rn.f32.f16 %r0, %h1;", "is exact, so it takes no .rn"),
        ("cvt.rn.f32.f32 %r0, %r1;", "can only round to an integral value"),
        ("cvt.rzi.s32.s16 %r0, %h1;", "rounds nothing"),
        ("cvt.sat.s32.u16 %r0, %h1;", ".s32 holds every .u16"),
        ("cvt.rn.ftz.f16.f64 %h0, %d1;", ".ftz needs .f32"),
        ("cvt.sat.f32.bf16 %r0, %h1;", "although the ISA allows it"),
        ("cvt.f32.bf16 %d0, %h1;", "allows a wider register"),
        ("cvt.rz.ftz.f32.f64 %d0, %d1;", "allows a wider register"),
        ("cvt.f32.f16 %r0, %f1;", "allows a wider register"),
        ("cvt.rn.e4m3x2.f32 %h0, %r1, %r2;", "satfinite"),
        ("cvt.ftz.f32.f64 %r0, %d1;", ".rn"),
        ("cvt.rs.f16x2.f32 %r0, %r1, %r2, 1;", "random bits must come in a .b32 register"),
        ("setp.lo.s32 %p0, %r1, %r2;", ".lo does not compare signed values"),
        ("setp.lt.ftz.f64 %p0, %d1, %d2;", ".ftz applies only to"),
        ("min.xorsign.f32 %r0, %r1, %r2;", "come only together"),
    ],
)
def test_a_refusal_says_why(statement, reason):
    (finding,) = findings(kernel(statement, target="sm_100a", version="8.7"), "isa")
    assert reason in finding.message
