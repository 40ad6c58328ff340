"""What real assemblers and a real GPU are free to do must blame nobody."""

from dataclasses import replace

import pytest
from support.kernels import CORPUS, elementwise
from support.launches import buffer, launch
from support.programs import program_of

from ptxrw import confirm, fix
from ptxrw.confirmation.detector import MiscompileDetector
from ptxrw.confirmation.verdicts import Agreement
from ptxrw.gpu.images import Assembler
from ptxrw.toolchain import require_ptxas

pytestmark = pytest.mark.gpu

FUSIBLE = "mul.f32 %f0, %r1, 0f3F8CCCCD; sub.f32 %f1, %f0, %r1;"
FREE_RESULTS = {
    "fused": f"{FUSIBLE} mov.b32 %r3, %f1;",
    "fused halves": "mul.f16x2 %r4, %r1, %r1; add.f16x2 %r3, %r4, %r1;",
    "folded product": "mul.rn.f32 %r3, %r1, 0f3F800000;",
    "folded sum": "add.f32 %r3, %r1, 0f80000000;",
    "double negation": "neg.f32 %f0, %r1; neg.f32 %r3, %f0;",
    "own maximum": "max.f32 %r3, %r1, %r1;",
    "sine": "sin.approx.f32 %r3, %r1;",
    "logarithm": "lg2.approx.f32 %f0, %r1; ex2.approx.f32 %r3, %f0;",
    "tanh of halves": "tanh.approx.f16x2 %r3, %r1;",
    "folded root": "rsqrt.approx.f32 %f0, 0f40E00000; mul.rn.f32 %r3, %f0, %r1;",
    "quotient by a constant": "div.approx.f32 %f0, %r1, 0f40400000; add.f32 %r3, %f0, %r1;",
    "full quotient": "add.rn.f32 %f1, %r1, 0f40400000; div.full.f32 %f0, %r1, %f1; add.rn.f32 %r3, %f0, %r1;",
    "cancelling roots": "sqrt.approx.f32 %f0, %r1; fma.rn.f32 %f1, %f0, %f0, 0f00000000; sub.rn.f32 %r3, %f1, %r1;",
    "ticket": "atom.global.add.u32 %r3, [%d1+4096], 1;",
    "float sum": "red.global.add.f32 [%d1+4096], %r1; mov.b32 %r3, %r1;",
    "half sum": "red.global.add.noftz.f16x2 [%d1+4096], %r1; mov.b32 %r3, %r1;",
    "last writer": "atom.global.exch.b32 %r4, [%d1+4096], %r1; mov.b32 %r3, %r1;",
    "address": "cvt.u32.u64 %r3, %d3;",
}
USES = {
    "as a float": ("mov.b32 %r2, %r3;", "f32"),
    "hashed": ("mul.lo.u32 %r2, %r3, 2654435761;", "u32"),
    "its last bit": ("and.b32 %r2, %r3, 1;", "u32"),
    "compared": ("setp.gt.f32 %p0, %r3, %r1; selp.f32 %r2, 0f3F800000, 0f00000000, %p0;", "f32"),
    "narrowed": ("cvt.rn.bf16x2.f32 %r2, %r3, %r3;", "u32"),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("result", FREE_RESULTS)
def test_open_choices_blame_no_assembler(gpu, result, use):
    ending, element = USES[use]
    program = program_of(elementwise(FREE_RESULTS[result] + ending, version="8.0"))
    judge = MiscompileDetector(gpu, [Assembler(require_ptxas(), level) for level in (0, 3)])
    moderate = launch(buffer("f32", 1024), buffer(element, 1025), block=1024)
    for inputs in (moderate, replace(moderate, random="edges")):
        judgement = judge.judge(program, inputs)
        assert judgement.kernel_fault is None
        assert [row.agreement in (Agreement.AGREES, Agreement.DIFFERS) for row in judgement.rows] == [True, True], (
            judgement
        )


def test_a_leaking_pack_is_blamed_on_ptxas_and_its_fix_is_cleared():
    hazard = CORPUS / "masked_pack.ptx"
    original, fixed = confirm(hazard, fix(hazard).source, tries=1).kernels
    assert [assembler.level for assembler in original.judgement.culprits] == [3]
    assert fixed.blame == "agree"
