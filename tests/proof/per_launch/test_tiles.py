"""Tensor copies and the products of warpgroups under a launch, on kernels of the corpus."""

import re
from dataclasses import replace

import pytest
from support.kernels import CORPUS, kernel
from support.launched import open_launch, outcome_of
from support.programs import program_of
from support.running import threaded

import ptxrw
from ptxrw.budget import UNLIMITED
from ptxrw.launch import Scalar, load_launch
from ptxrw.proof.edit import check_refinement
from ptxrw.proof.outcomes import Proved, Refuted
from ptxrw.proof.per_launch.proof import prove_launched
from ptxrw.proof.problem import Equivalent, Problem, Side
from ptxrw.undecided import Undecided


def text_of(name):
    return (CORPUS / f"hopper/{name}.ptx").read_text()


def launch_of(name, last_argument=None):
    launch = load_launch(CORPUS / f"hopper/{name}.json")
    args = launch.args if last_argument is None else (*launch.args[:-1], Scalar(last_argument))
    return replace(launch, args=args, only_blocks=None)


def outcome(first, second, *launches):
    programs = map(program_of, (first, second))
    sides = zip("AB", programs, (launches[0], launches[-1]), strict=True)
    problem = Problem(*(Side(label, each, each.kernels[0], given) for label, each, given in sides), budget=UNLIMITED)
    return outcome_of(prove_launched, problem)


def changed(text, pattern, replacement):
    edited, count = re.subn(pattern, replacement, text, count=1, flags=re.DOTALL)
    assert count
    return edited


SPECIALISED, TRANSPOSE = text_of("wgmma_specialised"), text_of("tma_transpose")
THREE_STEPS = launch_of("wgmma_specialised", 96)


def test_a_matmul_is_the_same_with_more_stages():
    assert isinstance(outcome(SPECIALISED, text_of("wgmma_specialised_deep"), THREE_STEPS), Equivalent)


def test_a_transpose_by_tma_is_the_plain_one():
    plain = kernel(
        """ld.param.u64 %d0, [src]; ld.param.u64 %d1, [dst]; mov.u32 %r0, %tid.x; mov.u32 %r1, %ctaid.x;
        mad.lo.u32 %r2, %r1, 12, %r0; mad.wide.u32 %d0, %r2, 4, %d0; ld.global.u32 %r4, [%d0];
        mad.lo.u32 %r3, %r0, 20, %r1; mad.wide.u32 %d1, %r3, 4, %d1; st.global.u32 [%d1], %r4;""",
        "u64 src, u64 dst",
    )
    tiled = launch_of("tma_transpose")
    by_rows = replace(tiled, grid=tiled.grid._replace(x=20, y=1), block=tiled.block._replace(x=12))
    by_rows = replace(by_rows, args=tuple(tiled.buffers.values()))
    assert ptxrw.compare(plain, TRANSPOSE, launches=[by_rows, tiled]).verdict is ptxrw.Verdict.EQUIVALENT


def test_the_search_finds_a_wrong_box():
    wrong = changed(TRANSPOSE, r"(bulk_group \[%rd\d+, \{)(%r\d+), (%r\d+)", r"\1\3, \2")
    assert ptxrw.compare(TRANSPOSE, wrong, launches=[launch_of("tma_transpose")]).verdict is ptxrw.Verdict.DIFFERENT


@pytest.mark.parametrize(
    ("pattern", "replacement", "cause"),
    [
        (r"wgmma.fence.sync.aligned;", "", "no fence"),
        (r"wait_group.sync.aligned 0", "wait_group.sync.aligned 1", "may still hold"),
        (r"(wgmma.wait_group.*?;)", r"add.f32 %f89, %f89, %f89; \1", "may still hold"),
        (r"(wgmma.commit_group.*?;)", r"\1 setp.lt.u32 %p0, %r1, 32; @%p0 \1", "warps of a warpgroup differ"),
        (r"\.align 512", ".align 128", "swizzle depends on where"),
        (r"(%r33, %r32), 261632", r"\1, 130560", "not the address of one variable"),
        (
            r"(%r23, %r30, %r29;)",
            r"\1 setp.ge.u32 %p0, %r1, 32; @%p0 bra PASS;",
            "order of its",
        ),
        (r"(ld.param.u64)", r"ld.param.u32 %r0, [wgmma_specialised_param_0+8]; \1", "opaque"),
    ],
)
def test_a_breach_of_the_protocol_is_unknown(pattern, replacement, cause):
    faulty = changed(changed(SPECIALISED, "wgmma.fence", "PASS: wgmma.fence"), pattern, replacement)
    answer = outcome(faulty, faulty, launch_of("wgmma_specialised", 32))
    assert isinstance(answer, Undecided)
    assert cause in answer.reason


@pytest.mark.parametrize(
    ("shrunk", "directives", "cause"),
    [(40, ".maxnreg 64", None), (48, ".maxnreg 64", "more registers than"), (40, "", "depends on the assembler")],
)
def test_registers_may_be_resized_if_every_schedule_finds_enough(shrunk, directives, cause):
    body = f"""setp.lt.u32 %p1, %r0, 128; @%p1 bra GROW; setmaxnreg.dec.sync.aligned.u32 {shrunk}; ret;
        GROW: setmaxnreg.inc.sync.aligned.u32 88; st.global.u32 [%d3], %r0;"""
    text = threaded(body, target="sm_90a", directives=directives)
    answer = outcome(text, text, open_launch(block=256))
    assert cause in answer.reason if cause else isinstance(answer, Equivalent)


def test_an_edit_beside_products_and_tensor_copies_is_proved_for_every_launch():
    before = program_of(SPECIALISED)
    for factor, outcome_type in ((64, Proved), (32, Refuted)):
        after = program_of(changed(SPECIALISED, r"shl.b32\s+(%r5, %r62), 6", rf"mul.lo.u32 \1, {factor}"))
        assert isinstance(check_refinement(before, after, "wgmma_specialised", UNLIMITED), outcome_type)
