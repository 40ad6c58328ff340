"""`reals=True` tells rounding from faults, and a comparison of bits goes on to say which of the two it has found."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support.launched import open_launch, problem_of
from support.mutants.reals import MODE, twins
from support.running import threaded

import ptxrw
from ptxrw import Verdict
from ptxrw.findings import Counterexample
from ptxrw.launch import launch_from_json
from ptxrw.proof.reals.search import look_at_last_blocks, search_over_reals
from ptxrw.proof.strategies import decide

LAUNCH = open_launch(4, element="f32", count=8)
LOAD = "ld.global.f32 %r4, [%d2]; ld.global.f32 %r5, [%d2+4]; ld.global.f32 %r6, [%d2+8];"
STORE = "st.global.f32 [%d3], %r4;"
LEFT = "add.rn.f32 %r4, %r4, %r5; add.rn.f32 %r4, %r4, %r6;"
RIGHT = "add.rn.f32 %r5, %r5, %r6; add.rn.f32 %r4, %r4, %r5;"
THROUGH = "{{ .reg .b16 half; cvt.rn.{0}.f32 half, %r4; cvt.f32.{0} %r4, half; }}"
HUGE = "0f53800000"


def report_on(first, second, launches=LAUNCH, **options):
    return ptxrw.compare(*(threaded(LOAD + each + STORE) for each in (first, second)), launches=launches, **options)


def is_refuted(first, second):
    problem = replace(problem_of(LOAD + first + STORE, LOAD + second + STORE, LAUNCH), reals=True)
    return any(isinstance(answer, Counterexample) for answer in search_over_reals(problem))


def test_a_sum_in_another_order_is_equal_with_a_stated_chance_of_error():
    report = report_on(LEFT, RIGHT, reals=True)
    assert (report.verdict, report.reals, report.narrowing) == (Verdict.EQUIVALENT, True, ())
    assert report.chance_of_error < 2**-40
    assert "at most 2^-" in report.assumptions[-1]


def test_the_narrower_side_is_named():
    narrower = LEFT + THROUGH.format("f16") + "add.rn.f32 %r4, %r4, %r4;"
    wider = LEFT + "mul.rn.f32 %r4, %r4, 2.0;"
    assert report_on(wider, narrower, reals=True).narrowing[0].startswith("B rounds through f16")
    assert report_on(narrower, wider, reals=True).narrowing[0].startswith("A rounds through f16")


def test_rounding_to_tf32_is_no_fault_but_rectifying_is():
    assert not is_refuted("cvt.rn.relu.tf32.f32 %r4, %r4;", "max.f32 %r4, %r4, 0f00000000;")
    assert is_refuted("cvt.rn.relu.tf32.f32 %r4, %r4;", "cvt.rn.tf32.f32 %r4, %r4;")


def test_without_a_launch_only_equal_bits_and_faults_are_decided():
    assert report_on(LEFT, LEFT.replace("%r4, %r5;", "%r5, %r4;"), (), reals=True).verdict is Verdict.EQUIVALENT
    assert report_on(LEFT, LEFT.replace("add", "sub"), (), reals=True).verdict is Verdict.DIFFERENT
    report = report_on(LEFT, RIGHT, (), reals=True)
    assert report.verdict is Verdict.UNKNOWN
    assert "give --launch" in report.not_checked[0]


@pytest.mark.parametrize("side", [0, 1])
def test_a_race_on_either_side_keeps_a_proof_from_counting(side):
    tile = ".shared .f32 tile[8]; mov.u32 %r7, tile; mad.lo.u32 %r7, %r0, 4, %r7; xor.b32 %r8, %r7, 4;"
    swapped = tile + "st.shared.f32 [%r7], %r4; {} ld.shared.f32 %r4, [%r8];"
    bodies = [LEFT + swapped.format("bar.sync 0;"), RIGHT + swapped.format("bar.sync 0;")]
    assert report_on(*bodies, reals=True).verdict is Verdict.EQUIVALENT
    bodies[side] = bodies[side].replace("bar.sync 0;", "")
    report = report_on(*bodies, reals=True)
    assert (report.verdict, report.findings[0].rule) == (Verdict.UNKNOWN, "shared-race")


def stored_by(thread, value="%r4", order=""):
    return f"setp.eq.u32 %p2, %r0, {thread}; @%p2 st{order}.global.f32 [%d1], {value};"


def verdict_on_stores(first, second):
    return ptxrw.compare(*(threaded(LOAD + each) for each in (first, second)), launches=LAUNCH, reals=True).verdict


@pytest.mark.parametrize("stores", ["st.global.f32 [%d1], %r4;", stored_by(0) + stored_by(3)], ids=["one", "two"])
def test_unordered_stores_must_be_equal_for_all_data(stores):
    rare = "setp.eq.f32 %p1, %r4, 42.0; selp.f32 %r4, %r5, 0.0, %p1;"
    shared = "ld.global.f32 %r4, [%d0]; ld.global.f32 %r5, [%d0+4];" + rare
    assert verdict_on_stores(shared + stored_by(3), shared + stores) is Verdict.EQUIVALENT
    assert verdict_on_stores(rare + stored_by(3), rare + stores) is Verdict.UNKNOWN


def test_a_strong_store_need_not_come_before_the_atomics():
    total = "red.global.add.f32 [%d1], %r4;"
    ordered = stored_by(0, "0.0") + "bar.sync 0;" + total
    assert verdict_on_stores(LEFT + ordered, RIGHT + ordered) is Verdict.EQUIVALENT
    assert verdict_on_stores(LEFT + ordered, RIGHT + stored_by(0, "0.0", ".relaxed.gpu") + total) is Verdict.UNKNOWN


@pytest.mark.parametrize(
    "partial",
    ["mul.rn.f32 %r4, %r4, %r5; div.rn.f32 %r4, %r4, %r5;", "sqrt.rn.f32 %r5, %r5; fma.rn.f32 %r4, %r5, 0.0, %r4;"],
    ids=["divisor", "root"],
)
def test_a_nan_that_only_b_makes_is_a_difference(partial):
    assert report_on("", partial, reals=True).verdict is Verdict.DIFFERENT
    assert report_on(partial, "", reals=True).verdict is Verdict.EQUIVALENT


@pytest.mark.parametrize(("wanted", "is_proved"), [(40, True), (232, False)])
def test_each_side_is_held_to_its_own_limit_on_registers(wanted, is_proved):
    resize = f"setmaxnreg.dec.sync.aligned.u32 24; setmaxnreg.inc.sync.aligned.u32 {wanted};"
    first, second = (threaded(LOAD + each + STORE).replace("sm_90", "sm_90a") for each in (LEFT, resize + RIGHT))
    launch = open_launch(128, element="f32", count=256)
    report = ptxrw.compare(first, second.replace("{", ".maxnreg 64 {", 1), launches=launch, reals=True)
    assert (report.verdict is Verdict.EQUIVALENT) is is_proved


def test_a_magic_number_rounds_to_an_integer():
    to_integer = "add.rn.f32 %r4, %r4, 12582912.0; sub.rn.f32 %r4, %r4, 12582912.0;"
    assert report_on(LEFT + to_integer, RIGHT + to_integer, reals=True).verdict is Verdict.EQUIVALENT
    for faulty in ("", to_integer.replace("add.rn", "add.rm")):
        assert report_on(to_integer, faulty, reals=True).verdict is not Verdict.EQUIVALENT


@pytest.mark.parametrize(
    "rewrite",
    [
        f"add.rn.f32 %r4, %r4, {HUGE}; sub.rn.f32 %r4, %r4, {HUGE};",
        f"add.rn.f32 %r7, %r4, {HUGE}; sub.rn.f32 %r7, %r7, {HUGE}; setp.eq.f32 %p1, %r7, %r4; @!%p1 mov.f32 %r4, 9.0;",
        f"div.rn.f32 %r4, %r4, {HUGE}; {THROUGH.format('f16')} mul.rn.f32 %r4, %r4, {HUGE};",
        f"mul.rn.f32 %r4, %r4, {HUGE}; {THROUGH.format('f16')} div.rn.f32 %r4, %r4, {HUGE};",
        "mul.ftz.f32 %r4, %r4, 0f00800000; mul.ftz.f32 %r4, %r4, 0f7E800000;",
        f"add.rn.f32 %r4, %r4, 100.0; {THROUGH.format('bf16')} sub.rn.f32 %r4, %r4, 100.0;",
        "add.rn.f32 %r4, %r4, 100.0; and.b32 %r4, %r4, 0xffffe000; sub.rn.f32 %r4, %r4, 100.0;",
        "mul.rn.f32 %r7, %r4, 3.0; div.rn.f32 %r7, %r7, 3.0; cvt.rna.tf32.f32 %r4, %r7;",
        "{ .reg .b16 q, h; cvt.rn.satfinite.e4m3x2.f32 q, %r5, %r4; cvt.rn.f16x2.e4m3x2 %r7, q;"
        "mov.b32 {h, q}, %r7; cvt.f32.f16 %r4, h; }",
        "add.u32 %r4, %r4, 0x7fff; shr.u32 %r4, %r4, 16; shl.b32 %r4, %r4, 16;",
        "mul.rn.f32 %r7, %r5, 0f3EAAAAAB; fma.rn.f32 %r7, %r7, -3.0, %r5; fma.rn.f32 %r4, %r7, 1e9, %r4;",
    ],
    ids=[
        "absorbed",
        "compared",
        "underflow",
        "overflow",
        "flushed",
        "bf16",
        "masked",
        "tf32",
        "fp8",
        "rounded by hand",
        "a third",
    ],
)
def test_a_badly_conditioned_or_narrower_rewrite_is_never_different(rewrite):
    assert not is_refuted("", rewrite)


@pytest.mark.parametrize(
    "magnitude", ["and.b32 %r4, %r4, 0x7fffffff;", "or.b32 %r4, %r4, 0x80000000;", "copysign.f32 %r4, 1.0, %r4;"]
)
def test_the_magnitude_of_a_rounding_error_may_be_zero(magnitude):
    error = "mul.rn.f32 %r7, %r4, 3.0; div.rn.f32 %r7, %r7, 3.0; sub.rn.f32 %r4, %r4, %r7;"
    narrow = "mov.f32 %r7, %r4;" + THROUGH.format("f16") + "mov.f32 %r8, %r4; mov.f32 %r4, %r7;"
    narrow += THROUGH.format("f16").replace("rn", "rz") + "sub.rn.f32 %r4, %r4, %r8;"
    assert not is_refuted(error + magnitude, narrow + magnitude)


@pytest.mark.parametrize(
    "faulty",
    [
        "abs.f32 %r7, %r4; setp.lt.f32 %p1, %r7, 0.01; @%p1 mov.f32 %r4, 0.0;",
        "setp.eq.f32 %p1, %r5, 0.0; @%p1 add.f32 %r4, %r4, 1.0;",
        "min.f32 %r4, %r4, 4.5;",
        "mul.f32 %r4, %r4, 1.001;",
        f"{THROUGH.format('bf16')} mul.f32 %r4, %r4, 1.5;",
        "st.global.f32 [%d3+4096], %r4;",
        "sub.f32 %r4, %r4, 0fFF800000; ex2.approx.f32 %r4, %r4; div.rn.f32 %r4, %r4, %r4;",
        "div.rn.f32 %r4, %r4, %r20; sub.f32 %r4, %r4, %r4;",
    ],
    ids=["tiny numbers", "zeros", "large numbers", "slight", "narrower too", "fault", "infinity", "not a number"],
)
def test_a_fault_that_needs_some_shape_of_data_is_found(faulty):
    assert is_refuted("", faulty)


def test_the_last_block_shows_nothing_alone_if_another_completes_its_work():
    large = open_launch(1, grid=2, element="f32", count=1 << 22)
    whole = f"setp.eq.u32 %p1, %r1, 0; @%p1 ret; {LOAD} add.f32 %r4, %r4, %r4; {STORE}"
    helper = "WAIT: ld.acquire.gpu.u32 %r7, [%d0+64]; setp.ne.u32 %p2, %r7, 1; @%p2 bra WAIT;"
    helper += "ld.global.f32 %r4, [%d1+4]; add.f32 %r4, %r4, %r4; st.global.f32 [%d1+4], %r4; ret;"
    split = f"setp.eq.u32 %p1, %r1, 1; @%p1 bra LAST; {helper} LAST: {LOAD} {STORE} st.release.gpu.u32 [%d0+64], 1;"
    problem = replace(problem_of(whole, split, large), reals=True, outputs=("arg1",))
    assert not list(look_at_last_blocks(problem))
    assert list(look_at_last_blocks(replace(problem_of(whole, LOAD + STORE, large), reals=True)))


def test_the_counterexample_replays_with_a_gross_gap():
    texts = [threaded(LOAD + each + STORE) for each in (LEFT, RIGHT + "min.f32 %r4, %r4, 13.0;")]
    example = ptxrw.compare(*texts, launches=LAUNCH, reals=True).counterexample
    launches = (launch_from_json(json.loads(json.dumps(each))) for each in example.launches)
    first, second = (ptxrw.run(*each).buffers["arg1"].to_array() for each in zip(texts, launches, strict=True))
    assert not np.isclose(first[example.details["index"]], second[example.details["index"]], rtol=1e-2)


def test_by_default_a_difference_in_bits_is_told_from_a_fault():
    rounding = report_on(LEFT, RIGHT)
    assert (rounding.verdict, rounding.over_reals) == (Verdict.DIFFERENT, Verdict.EQUIVALENT)
    hidden = report_on(LEFT, RIGHT + "min.f32 %r4, %r4, 13.0;")
    assert (hidden.verdict, hidden.over_reals) == (Verdict.DIFFERENT, Verdict.DIFFERENT)
    assert hidden.counterexample.details["cause"] == "value"


def test_an_infinite_input_is_no_counterexample_over_the_reals():
    report = report_on(
        "mul.rn.f32 %r4, %r4, 0.0; add.rn.f32 %r4, %r4, 1.0; max.f32 %r4, %r4, 0.0;", "mov.f32 %r4, 1.0;"
    )
    assert report.verdict is Verdict.DIFFERENT
    assert report.over_reals is not Verdict.DIFFERENT


def test_a_pair_with_no_floats_is_not_asked_about_rounding():
    stages = []
    texts = (threaded(f"st.global.u32 [%d3], {value};") for value in (1, 2))
    report = ptxrw.compare(*texts, launches=open_launch(), progress=stages.append)
    assert (report.verdict, report.over_reals) == (Verdict.DIFFERENT, None)
    assert not any("reals" in stage for stage in stages)


def test_a_kernel_of_the_corpus_equals_its_twin():
    (pair,) = twins("twins/layer_norm.ptx")
    assert decide(pair.problem()).verdict is Verdict.EQUIVALENT


def test_no_mutant_of_a_twin_that_differs_is_proved():
    (pair,) = twins("twins/layer_norm.ptx")
    for record in (pair.record(pair.mutant(seed), seconds=5) for seed in range(2)):
        assert (record["executor"], record["verdicts"], record["errors"]) == ("differs", {MODE: "refuted"}, [])
