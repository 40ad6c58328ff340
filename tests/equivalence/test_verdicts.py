"""Pairs on which the executor and the ISA part, put to the whole of `verify`: with a launch and without."""

import pytest
from support.launched import open_launch, problem_of
from support.launches import buffer, launch
from support.running import launch_of, threaded
from support.twins import right_and_wrong
from support.verdicts import (
    COPY,
    GET,
    LOAD,
    MEET,
    ODD,
    PAIRED,
    PARTNER,
    PUT,
    STORE,
    TILE,
    WARP,
    assert_unknown,
    report_on,
    verdict_on,
)

from ptxrw.errors import UsageError
from ptxrw.findings import Verdict
from ptxrw.proof.per_thread.proof import prove_per_thread, prove_quickly
from ptxrw.proof.problem import Equivalent

FLAG = "red.release.gpu.global.add.u32 [%d0], 1;"
FOR_OTHERS = {
    "mmio load": "ld<<.mmio>>.relaxed.sys.global.u32 %r4, [%d2];" + STORE,
    "mmio store": LOAD + "st<<.mmio>>.relaxed.sys.global.u32 [%d3], %r4;",
    "new mmio": LOAD + "st<<|.mmio>>.relaxed.sys.global.u32 [%d3], %r4;",
    "volatile": "ld<<.volatile>>.global.u32 %r4, [%d2];" + STORE,
    "volatile load that nothing uses": "<<ld.volatile.u32 %r9, [%d2];>>" + COPY,
    "acquire": "ld.<<acquire|relaxed>>.gpu.global.u32 %r4, [%d2];" + STORE,
    "release": COPY + "red.<<release|relaxed>>.gpu.global.add.u32 [%d2], 1;",
    "scope of a release": LOAD + "st.release.<<gpu|cta>>.global.u32 [%d3], %r4;",
    "scope of an atomic": "red.<<sys|gpu>>.global.add.u32 [%d1], 1;",
    "no wait for the grid before": "<<griddepcontrol.wait;>>" + COPY,
    "late wait for the grid before": "<<griddepcontrol.wait;>>" + LOAD + "<<|griddepcontrol.wait;>>" + STORE,
    "early start of the grid after": "<<|griddepcontrol.launch_dependents;>>" + COPY,
    "fence": COPY + "<<membar.gl;>> st.relaxed.gpu.global.u32 [%d2], 1;",
    "scope of a fence": COPY + "membar.<<sys|gl>>; st.relaxed.gpu.global.u32 [%d2], 1;",
    "proxy fence": "st.global.u32 [%d3], 1; <<fence.proxy.alias;>>" + COPY,
    "tensor map fence": "<<fence.proxy.tensormap::generic.acquire.gpu [%d0], 128;>>" + COPY,
    "wait for registers": "<<|setmaxnreg.inc.sync.aligned.u32 256;>>" + COPY,
}


@pytest.mark.parametrize("launches", [(), (WARP,)], ids=["any launch", "one launch"])
@pytest.mark.parametrize("name", FOR_OTHERS)
def test_what_is_meant_for_others_than_the_launch_must_stay(name, launches):
    first, second = right_and_wrong(FOR_OTHERS[name])
    assert verdict_on(first, second, *launches, target="sm_90a") is Verdict.UNKNOWN
    assert verdict_on(first, first + "mov.u32 %r20, 0;", *launches, target="sm_90a") is Verdict.EQUIVALENT


def test_two_launches_may_share_an_order_and_drop_one_that_stays_inside():
    adding = LOAD + "atom.acq_rel.gpu.global.add.u32 %r5, [%d1], %r4;"
    shapes = open_launch(2, grid=2), open_launch(4)
    report = report_on(adding, adding, *shapes)
    assert report.verdict is Verdict.EQUIVALENT
    assert "nothing outside the launch" in " ".join(report.assumptions)
    upwards = FLAG + FLAG.replace("%d0", "%d0+4")
    assert verdict_on(upwards, upwards, *shapes) is Verdict.EQUIVALENT
    inside = TILE + LOAD + "st<<.volatile>>.shared.u32 [%r11], %r4; <<membar.cta;>> ld.shared.u32 %r4, [%r11];" + STORE
    assert verdict_on(*right_and_wrong(inside), *shapes) is Verdict.EQUIVALENT


ORDERED = {
    "a store after the release": f"<<|{FLAG}>> st.global.u32 [%d3], 1; <<{FLAG}>>",
    "an atomic after the release": f"<<|{FLAG}>> red.global.add.u32 [%d0+4], 1; <<{FLAG}>>",
    "two releases swapped": f"<<|{FLAG}>> red.release.gpu.global.add.u32 [%d0+4], 1; <<{FLAG}>>",
    "a load after the release": f"<<|{FLAG}>> ld.global.u32 %r4, [%d3]; <<{FLAG}>> red.global.add.u32 [%d0+4], %r4;",
    "a load before the acquire": (
        "<<|ld.global.u32 %r4, [%d3];>> atom.acquire.gpu.global.add.u32 %r5, [%d0], 1; <<ld.global.u32 %r4, [%d3];>>"
        + STORE.replace("%r4", "%r0")
    ),
    "another counter": "red<<.release>>.global.add.u32 [%d0], 1; red<<|.release>>.global.add.u32 [%d0+4], 1;",
    "a release after a barrier": (
        "setp.eq.u32 %p1, %r0, 0; @!%p1 st.global.u32 [%d3], 1; <<bar.sync 0;>>" + f"@%p1 {FLAG}"
    ),
}


@pytest.mark.parametrize("name", ORDERED)
def test_an_atomic_keeps_ordering_what_it_orders(name):
    assert verdict_on(*right_and_wrong(ORDERED[name]), open_launch(4)) is Verdict.UNKNOWN


@pytest.mark.parametrize(
    ("space", "scope", "shape", "verdict"),
    [
        ("global", "cta", open_launch(2, grid=2), Verdict.UNKNOWN),
        ("global", "cta", open_launch(2), Verdict.DIFFERENT),
        ("global", "cluster", open_launch(2, grid=4, cluster=[2]), Verdict.UNKNOWN),
        ("global", "cluster", open_launch(2, grid=2, cluster=[2]), Verdict.DIFFERENT),
        ("shared::cluster", "cta", open_launch(2, grid=2, cluster=[2]), Verdict.UNKNOWN),
        ("shared::cluster", "cluster", open_launch(2, grid=4, cluster=[2]), Verdict.DIFFERENT),
    ],
)
def test_no_difference_rests_on_atomics_that_meet_beyond_their_scope(space, scope, shape, verdict):
    adding = f"red.relaxed.{scope}.{space}.add.u32 [{'%d1' if space == 'global' else '%r12'}], <<1|2>>;"
    if space != "global":
        first_tile = TILE + "st.shared.u32 [%r11], 0; mapa.shared::cluster.u32 %r12, %r10, 0;"
        adding = first_tile + MEET + adding + MEET + OWN
    assert verdict_on(*right_and_wrong(adding), shape) is verdict


@pytest.mark.parametrize(("scope", "verdict"), [("cta", Verdict.UNKNOWN), ("gpu", Verdict.DIFFERENT)])
def test_nor_on_a_flag_between_blocks_that_a_fence_for_one_block_guards(scope, verdict):
    fence = f"fence.acq_rel.{scope};"
    sending = f"st.global.u32 [%d0+4], <<1|2>>; {fence} st.relaxed.gpu.global.u32 [%d0], 1; ret;"
    waiting = f"wait: ld.relaxed.gpu.global.u32 %r5, [%d0]; setp.eq.u32 %p2, %r5, 0; @%p2 bra wait; {fence}"
    passing = "setp.eq.u32 %p1, %r1, 1; @%p1 bra wait;" + sending + waiting + COPY
    assert verdict_on(*right_and_wrong(passing), launch_of(block=1, grid=2)) is verdict


OWN = "ld.shared.u32 %r4, [%r11];" + STORE
IN_A_CLUSTER = {
    "a block that may have gone": PUT + MEET + GET + STORE + f"<<{MEET}>>",
    "a block that may not have started": f"{TILE}{PARTNER} <<{MEET}>> st.shared::cluster.u32 [%r12], 1; {MEET}{OWN}",
    "a load for one's own block": f"{PUT}{MEET}{PARTNER} ld.shared<<::cluster>>.u32 %r4, [%r12]; {STORE}{MEET}",
    "an atomic for one's own block": f"{PUT}{MEET}{PARTNER} red.shared<<::cluster>>.add.u32 [%r12], 1; {MEET}{OWN}",
    "a fence for one's own block": (
        f"{PUT} fence.<<cluster|cta>>; barrier.cluster.arrive.relaxed; barrier.cluster.wait; {GET}{STORE}{MEET}"
    ),
    "an exit for a release": (
        "mov.u32 %r6, %cluster_ctarank; setp.eq.u32 %p1, %r6, 1; @%p1 st.global.u32 [%d2], 5; <<|@%p1 ret;>>"
        f"{MEET} @%p1 ret; ld.global.u32 %r4, [%d2+16]; {STORE}"
    ),
    "atomics of the scope of a block": "red.<<cluster|cta>>.global.add.u32 [%d1], 1;",
}


@pytest.mark.parametrize("name", IN_A_CLUSTER)
def test_the_blocks_of_a_cluster_are_not_one_block(name):
    assert verdict_on(*right_and_wrong(IN_A_CLUSTER[name]), PAIRED) is Verdict.UNKNOWN


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("setp.eq.u32 %p1, %r4, 0xDEADBEEF; @!%p1 barrier.sync 0; bar.warp.sync -1;", "holds at a barrier"),
        ("setp.lt.u32 %p1, %r0, 32; @%p1 bar.sync 0; @!%p1 bar.red.or.pred %p2, 0, %p1;", "with .red"),
    ],
)
def test_b_must_get_past_its_barriers_even_if_it_stores_no_more(ending, words):
    assert_unknown(report_on(COPY, COPY + ending, open_launch(64)), words)


def test_a_swap_through_the_cluster_is_proved():
    direct = "xor.b32 %r5, %r1, 4; mad.wide.u32 %d4, %r5, 4, %d0; ld.global.u32 %r4, [%d4];" + STORE
    report = report_on(direct, PUT + MEET + GET + STORE + MEET, PAIRED)
    assert report.verdict is Verdict.EQUIVALENT
    assert "rank of its block" in " ".join(report.assumptions)


def test_memory_is_read_only_for_the_whole_kernel_or_not_at_all():
    plain, read_only = right_and_wrong("ld.global<<|.nc>>.u32 %r4, [%d2]; st.global.u32 [%d2], 0;" + STORE)
    assert verdict_on(plain, read_only, WARP) is Verdict.UNKNOWN
    assert verdict_on(read_only, read_only, WARP, open_launch(16, grid=2)) is Verdict.EQUIVALENT


def test_a_copy_may_not_read_more_than_it_writes():
    copying = TILE + "cp.async.ca.shared.global [%r11], [%d2], 4, %r2; cp.async.wait_all; ld.shared.u32 %r4, [%r11];"
    assert verdict_on(COPY, copying + STORE, open_launch(n=4)) is Verdict.EQUIVALENT
    assert_unknown(report_on(COPY, copying + STORE, open_launch(n=8)), "more bytes")


UNDEFINED = {
    "bra.uni": ODD + "mov.u32 %r4, 1; @%p1 bra.uni past; mov.u32 %r4, 2; past:",
    "brx.idx.uni": ODD + "ways: .branchtargets a, b; mov.u32 %r4, 1; brx.idx.uni %r9, ways; a: mov.u32 %r4, 2; b:",
    "ret.uni": ODD + "mov.u32 %r4, 1; @%p1 ret.uni;",
    "ldu": "ldu.global.u32 %r4, [%d2];",
    "an aligned barrier": ODD + "mov.u32 %r4, 1; @%p1 bra odd; bar.sync 0; bra past; odd: bar.sync 0; past:",
    "the lanes that run together": ODD
    + "@%p1 bra on; add.u32 %r9, %r9, 1; on: activemask.b32 %r4; xor.b32 %r4, %r4, 1;",
    "a cache policy": "createpolicy.fractional.L2::evict_last.b64 %d5; cvt.u32.u64 %r4, %d5; not.b32 %r4, %r4;",
}


@pytest.mark.parametrize("name", UNDEFINED)
def test_no_difference_rests_on_what_a_leaves_open(name):
    assert verdict_on(UNDEFINED[name] + STORE, "mov.u32 %r4, 0;" + STORE, launch_of()) is Verdict.UNKNOWN


def test_a_promise_that_a_warp_breaks_is_kept_by_a_lone_thread():
    pair = UNDEFINED["bra.uni"] + STORE, "mov.u32 %r4, 0;" + STORE
    assert_unknown(report_on(*pair, directives=".reqntid 32"), "lanes of a warp")
    assert verdict_on(*pair, directives=".reqntid 1") is Verdict.DIFFERENT


def test_a_difference_beside_an_address_or_a_kept_promise_counts():
    body = TILE + "setp.eq.u32 %p1, %r2, 9; @%p1 bra.uni past; st.global.u32 [%d2], %r10; past: mov.u32 %r4, <<1|2>>;"
    assert verdict_on(*right_and_wrong(body + STORE), WARP) is Verdict.DIFFERENT
    assert verdict_on(*right_and_wrong(PUT + "ld.shared.u32 %r5, [%r11<<|+4>>];"), open_launch(32)) is Verdict.DIFFERENT


def test_a_race_that_ends_alike_forwards_and_backwards_is_no_difference():
    racing = "and.b32 %r4, %r1, 1; st.global.u32 [%d1], %r4;"
    assert_unknown(report_on(racing, "st.global.u32 [%d1], 1;", open_launch(1, grid=3)), "A has a data race")


def test_a_race_between_many_blocks_is_no_difference():
    counting = "and.b32 %r5, %r1, 0x1FF; setp.ne.u32 %p1, %r5, 96; @%p1 ret;"  # in none of the blocks that are watched
    racing = counting + "ld.global.u32 %r4, [%d1]; add.u32 %r4, %r4, 1; st.global.u32 [%d1], %r4;"
    assert verdict_on(racing, counting + "red.global.add.u32 [%d1], 1;", open_launch(32, grid=128)) is Verdict.UNKNOWN


@pytest.mark.parametrize("scalar", [(), (2,), (None,)], ids=["any launch", "an integer", "null"])
def test_both_kernels_get_the_same_bits_for_a_scalar(scalar):
    first, second = (
        threaded(f"{detour} st.global.u32 [%d3], %r2;", parameters=f"u64 src, u64 dst, {kind} n")
        for kind, detour in (("f32", ""), ("b32", "shfl.sync.bfly.b32 %r2, %r2, 0, 31, -1;"))
    )
    launches = [launch(buffer("u32", 32), buffer("u32", 32), value, block=32) for value in scalar]
    assert verdict_on(first, second, *launches) is (Verdict.EQUIVALENT if launches else Verdict.UNKNOWN)


def test_two_launches_agree_on_their_last_argument_too():
    with pytest.raises(UsageError, match="not in their input"):
        report_on(COPY, "st.global.u32 [%d3], %r2;", open_launch(n=None), open_launch(n=0))


FIFTH = "setp.eq.u32 %p1, %r0, 5;" + LOAD + "<<|@%p1 mov.u32 %r4, 0;>>" + STORE


@pytest.mark.parametrize(
    "assumption", ["tid.x != 5", "5 != tid.x", "n != tid.x", "tid.x % 31 == 0", "ctaid.x % 2 == 0", "tid.x >= ctaid.x"]
)
def test_an_assumption_may_not_pick_threads_out(assumption):
    with pytest.raises(UsageError, match="every thread"):
        report_on(*right_and_wrong(FIFTH), WARP, assume=[assumption])


def test_a_bound_on_an_index_is_one_on_the_launch():
    assert verdict_on(*right_and_wrong(FIFTH), assume=["tid.x < 5"]) is Verdict.EQUIVALENT
    chosen = open_launch(grid=8, only_blocks=[[3], [4]])
    assert verdict_on(COPY, COPY, chosen, assume=["3 <= ctaid.x <= 4"]) is Verdict.EQUIVALENT
    with pytest.raises(UsageError, match="cannot hold"):
        report_on(COPY, COPY, chosen, assume=["ctaid.x == 3"])


@pytest.mark.parametrize("launches", [(), (WARP,), (WARP, open_launch(16, grid=2))], ids=["none", "one", "two"])
@pytest.mark.parametrize("assumption", ["src == dst", "src % 4 == 2"])
def test_an_assumption_may_not_contradict_those_on_buffers(assumption, launches):
    late = f"<<{LOAD}>> st.global.u32 [%d3], 0; <<|{LOAD}>>" + STORE
    with pytest.raises(UsageError, match="distinct"):
        report_on(*right_and_wrong(late), *launches, assume=[assumption])
    assert verdict_on(*right_and_wrong(late), *launches, assume=["src % 16 == 0", "src < dst"]) is Verdict.EQUIVALENT


@pytest.mark.parametrize("divisor", ["0", "%r0"])
def test_no_proof_supposes_that_a_division_by_zero_which_always_happens_does_not(divisor):
    rare = "setp.eq.u32 %p1, %r4, 0xDEADBEEF; setp.eq.and.u32 %p1, %r0, 0, %p1; <<|@%p1 mov.u32 %r4, 0;>>"
    first, second = right_and_wrong(f"{LOAD} div.u32 %r9, %r4, {divisor}; {rare} {STORE}")
    assert not any(isinstance(answer, Equivalent) for answer in prove_per_thread(problem_of(first, second)))


def test_lanes_meet_across_a_branch_only_at_instructions_of_one_spelling():
    arms = "@%p1 bra odd; vote.sync.any.pred %p2, %p1, -1; bra past; odd: {} past: selp.u32 %r4, 1, 0, %p2;"
    plain, ballot = "vote.sync.any.pred %p2, %p1, -1;", "vote.sync.ballot.b32 %r5, %p1, -1; setp.ne.u32 %p2, %r5, 0;"
    first, second = (ODD + arms.format(each) + STORE for each in (plain, ballot))
    assert not list(prove_quickly(problem_of(first, second)))
    assert list(prove_quickly(problem_of(first, first.replace(plain, ballot))))


@pytest.mark.parametrize("launches", [(), (WARP,)], ids=["any launch", "one launch"])
def test_a_function_that_promises_not_to_return_must_not(launches):
    first, second = right_and_wrong(threaded("call idle;" + COPY, before=".func idle() <<|.noreturn>> { ret; }"))
    assert_unknown(report_on(first, second, *launches), ".noreturn")


@pytest.mark.parametrize("value", [2, [2], None])
def test_both_kernels_get_the_same_bits_for_a_variable(value):
    reading = "ld.const.u32 %r4, [scale];" + STORE
    first, second = right_and_wrong(threaded(reading, before=".const .align 4 .<<f32 scale|b8 scale[4]>>;"))
    assert verdict_on(first, second, open_launch(globals={"scale": value})) is Verdict.EQUIVALENT
