"""Each statement is judged by ptxrw and by real ptxas."""

from random import Random

import pytest
from support.kernels import CORPUS, kernel, line_of
from support.legality.mutants import Generator
from support.legality.verdicts import Machine, compare, our_refusals, their_refusals
from support.rules import findings
from support.toolchain import new_ptxas

HOPPER = Machine("sm_90", "8.5")

REFUSED = {
    "mvo.b32 %r0, 1;": "there is no instruction `mvo`. Did you mean `mov`?",
    "mov.u8 %h0, 0;": "`mov` has no type `.u8`. The nearest legal spelling is `mov.u16`",
    "ld.globl.u32 %r0, [%d1];": "`ld` has no modifier `.globl`. The nearest legal spelling is `ld.global.u32`",
    "mul.s32 %r0, %r1, %r2;": "`mul.s32` needs .lo, .hi or .wide. The nearest legal spelling is `mul.lo.s32`",
    "add.rn.rz.f32 %r0, %r1, %r2;": ".rn and .rz exclude each other",
    "add.ftz.ftz.f32 %r0, %r1, %r2;": ".ftz is written twice",
    "add.sat.s16 %h0, %h1, %h2;": ".sat does not go with `add.s16`",
    "cvt.u16.f32 %h0, %r1;": "The nearest legal spelling is `cvt.rni.u16.f32`",
    "cvt.sat.f32.bf16 %r0, %h1;": "although the ISA allows it",
    "mul.s32.lo %r0, %r1, %r2;": "Write `mul.lo.s32`",
    "add.s32 %r0, %r1;": "`add.s32` takes 3 operands, not 2",
    "ld.v4.u32 {%r0, %r1}, [%d1];": "must be a vector of 4",
    "ld.u32 %r0, %d1;": "must be an address in brackets",
    "add.s32 %r0, %r1, %d2;": "operand 3 of `add.s32`, `%d2`, is a .b64 register, where .s32 or .b32 is needed",
    "add.f32 %r0, %r1, %u32_;": "is a .u32 register, where .f32 or .b32 is needed",
    "ld.u32 %h0, [%d1];": "is a .b16 register",
    "cvt.rn.bf16.f32 %h0, %d1;": "allows a wider register here, but ptxas refuses it",
    "cvt.f32.f16 %r0, %f32_;": "allows a wider register here, but ptxas refuses it",
    "add.f32 %r0, %r1, 1;": "needs a float such as 1.0",
    "add.s32 %r0, %r1, 1.5;": "is a 64-bit float",
    "add.f16 %h0, %h1, 0f3F800000;": "a .f16 operand takes none",
    "add.s32 1, %r1, %r2;": "must be a register",
    "add.s32 _, %r1, %r2;": "cannot be `_`",
    "add.s32 %r0, -%r1, %r2;": "Use `neg`",
    "add.u32 %r0, %tid.x, 1;": "only `mov` and `cvt` can read",
    "mov.u32 %r0, %clock64;": "is a .u64 special register",
    "add.u64 %d0, in_global, 1;": "take its address with `mov`",
    "mov.b64 %d0, {%r1, %h1};": "mixes registers of the types .b32 and .b16",
    "@%r1 ret;": "a guard must be a predicate register",
    "bfe.u32 %r0, %r1, 256, 1;": "the position must be from 0 to 255",
    "lop3.or.b32 %r0, %r1, %r2, %r3, 1, %p1;": "`d|p`",
    "vadd2.u32.u32.u32 %r0, %r1.h0, %r2, %r3;": ".h0 is no selector here",
    "atom.exch.b64 %d0, [%d1], %d2, %d3;": "a cache policy needs .L2::cache_hint",
    "wmma.store.d.sync.aligned.row.m8n8k4.f32 [%d2], {%r0, %r1};": ".m8n8k4 needs .f64",
    "ld.global.u32 %r0, [in_shared];": "is in .shared memory, but the instruction says .global",
    "ld.u32 %r0, [src];": "names no state space. Write .param",
    "ld.global.u32 %r0, [16];": "only .local memory takes",
    "ld.global.u32 %r0, [%d1-4];": "A negative offset is written `%d1+-4`",
    "st.param.u32 [n], %r1;": "the parameter `n` is read-only",
    "mov.b32 %r64, 0;": "`%r<64>` gives `%r0` to `%r63`",
    "mov.b32 %r0, %tid.q;": "`%tid` has no element `.q`",
    "bra targte;": "`targte` is not declared. Did you mean `target`?",
    "shfl.up.b32 %r0, %r1, 1, 0;": "needs .sync",
    "ldmatrix.sync.aligned.m8n8.x1.b16 %r0, [%d1];": "must be in braces",
    "wmma.load.c.sync.row.m8n8k4.f64 {%d0, %d1}, [%d2];": "from PTX 6.3, `wmma` needs .aligned",
    "wgmma.fence.sync.aligned;": "needs .target sm_90a; this module is for sm_90",
    "add.sat.u32 %r0, %r1, %r2;": "needs .target sm_107f or sm_120f; this module is for sm_90. It also needs .version",
}
ACCEPTED = [
    "add.s32.sat.sat %u32_, %s32_, 0x1FFFFFFFF;",
    "and.b32 %f32_, %r1, 0f3F800000;",
    "and.pred %p0, !%p1, 1;",
    "add.f32 %r0, %f32_, 0d3FF0000000000000;",
    "ld.global.s8 %d0, [%d1+-4];",
    "ld.shared.v2.u16 {%r0, _}, [%r1];",
    "st.b16 [in_shared+2], %f64_;",
    "st.local.u32 [16], {%r1};",
    "cvt.u32.u16 %r0, %tid.x;",
    "mov.u16 %h0, %ctaid.y;",
    "mov.u32 %r0, in_shared;",
    "mov.b64 %d0, {0, %r1};",
    "setp.eq.u32 _|%p1, %r1, %r2;",
    "atom.add.u32 _, [%d1], 1;",
    "atom.xor.b32 %r0, [%d1], %r1, %r2;",
    "fence.proxy.tensormap::generic.acquire.gpu [src], 128;",
    "fence.proxy.tensormap::generic.acquire.gpu [in_const], 128;",
    "wmma.load.c.sync.aligned.row.m8n8k32.f32 {%r0, %r1}, [%d2];",
    "@%is_explicit_cluster ret;",
    "vmad.s32.s32.u32 %r0, -%r1.h0, %r2.b3, %r3;",
]


@pytest.mark.parametrize(("statement", "message"), REFUSED.items())
def test_the_message_names_the_cause(statement, message):
    assert message in our_refusals([statement], HOPPER)[statement]


def test_ptxas_refuses_the_same():
    assert their_refusals(new_ptxas(), [*REFUSED, *ACCEPTED], HOPPER).keys() == REFUSED.keys()


def test_legal_statements_pass():
    assert our_refusals(ACCEPTED, HOPPER) == {}


@pytest.mark.parametrize("machine", [Machine("sm_80", "7.8"), Machine("sm_120a", "9.4")], ids=str)
def test_random_statements_are_judged_as_ptxas_judges_them(machine):
    opcodes = ["add", "mul", "mad", "fma", "min", "cvt", "setp", "shr", "bfe", "prmt", "lop3", "mov", "ld"]
    generator = Generator(Random(1), opcodes)
    found = compare(new_ptxas(), [generator.statement() for _ in range(300)], machine)
    assert found.false_errors == {}
    assert len(found.misses) <= found.refused / 50
    assert min(found.accepted, found.refused) > 50


def test_a_sound_statement_does_not_excuse_one_that_looks_alike():
    text = kernel("bfe.u32 %r0, %r1, 8, 8;\nbfe.u32 %r0, %r1, 8, 300;\nbfe.u32 %r0, %r1, 8, 301;")
    assert [finding.line for finding in findings(text, "isa")] == [line_of(text, "300"), line_of(text, "301")]


@pytest.mark.parametrize("path", sorted(CORPUS.rglob("*.ptx")), ids=lambda path: path.name)
def test_the_corpus_is_legal(path):
    assert findings(path.read_text(), "isa") == []


@pytest.mark.parametrize(("version", "is_error"), [("3.1", False), ("3.2", True)])
def test_mad_once_needed_no_rounding(version, is_error):
    statement = "mad.f32 %f0, %f1, %f2, %f3;"
    assert (our_refusals([statement], Machine("sm_30", version))[statement] is not None) == is_error
