"""Pairs on which the executor and the ISA part, put to the whole of `verify`: with a launch and without."""

import pytest
from support.launched import open_launch, problem_of
from support.launches import buffer, launch
from support.running import threaded
from support.twins import right_and_wrong

from ptxrw.api.equivalence import compare
from ptxrw.errors import UsageError
from ptxrw.findings import Verdict
from ptxrw.proof.equivalence.problem import Equivalent
from ptxrw.proof.equivalence.threads.proof import prove_briskly, prove_per_thread
from ptxrw.syntax.source import Source

LOAD = "ld.global.u32 %r4, [%d2];"
STORE = "st.global.u32 [%d3], %r4;"
COPY = LOAD + STORE
WARP = open_launch(32)
ODD = "and.b32 %r9, %r0, 1; setp.eq.u32 %p1, %r9, 1;"
TILE = ".shared .align 16 .u32 tile[32]; mov.u32 %r10, tile; mad.lo.u32 %r11, %r0, 4, %r10;"
MEET = "barrier.cluster.arrive; barrier.cluster.wait;"
PARTNER = "mov.u32 %r5, %cluster_ctarank; xor.b32 %r5, %r5, 1; mapa.shared::cluster.u32 %r12, %r11, %r5;"
PUT, GET = TILE + LOAD + "st.shared.u32 [%r11], %r4;", PARTNER + "ld.shared::cluster.u32 %r4, [%r12];"
PAIRED = open_launch(32, grid=2, cluster=[2])


def report_on(first, second, *launches, assume=(), **header):
    texts = (text if ".entry" in text else threaded(text, **header) for text in (first, second))
    sources = [Source(path, text) for path, text in zip(("a.ptx", "b.ptx"), texts, strict=True)]
    return compare(*sources, launches=launches, assumptions=assume, timeout=60)


def verdict_on(*arguments, **options):
    return report_on(*arguments, **options).verdict


def assert_unknown(report, words):
    assert report.verdict is Verdict.UNKNOWN
    assert words in " ".join(report.not_checked)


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
    inside = TILE + LOAD + "st<<.volatile>>.shared.u32 [%r11], %r4; <<membar.cta;>> ld.shared.u32 %r4, [%r11];" + STORE
    assert verdict_on(*right_and_wrong(inside), *shapes) is Verdict.EQUIVALENT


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
        f"{MEET} @%p1 ret; ld.global.u32 %r4, [%d2+128]; {STORE}"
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
    direct = "xor.b32 %r5, %r1, 32; mad.wide.u32 %d4, %r5, 4, %d0; ld.global.u32 %r4, [%d4];" + STORE
    assert verdict_on(direct, PUT + MEET + GET + STORE + MEET, PAIRED) is Verdict.EQUIVALENT


def test_memory_is_read_only_for_the_whole_kernel_or_not_at_all():
    plain, read_only = right_and_wrong("ld.global<<|.nc>>.u32 %r4, [%d2]; st.global.u32 [%d2], 0;" + STORE)
    assert verdict_on(plain, read_only, WARP) is Verdict.UNKNOWN
    assert verdict_on(read_only, read_only, WARP, open_launch(16, grid=2)) is Verdict.EQUIVALENT


def test_a_copy_may_not_read_more_than_it_writes():
    copying = TILE + "cp.async.ca.shared.global [%r11], [%d2], 4, %r2; cp.async.wait_all; ld.shared.u32 %r4, [%r11];"
    assert verdict_on(COPY, copying + STORE, open_launch(n=4)) is Verdict.EQUIVALENT
    assert_unknown(report_on(COPY, copying + STORE, open_launch(n=8)), "more bytes")


PLACES = ".shared .u32 left; .shared .u32 right; .local .u32 own; mov.u32 %r10, left; mov.u32 %r11, right;"
UNFIXED = {
    "a shared address": PLACES + "mov.u32 %r4, %r10;",
    "a local address": PLACES + "mov.u32 %r4, own;",
    "a distance": PLACES + "sub.u32 %r4, %r11, %r10;",
    "an order": PLACES + "set.lt.u32.u32 %r4, %r10, %r11;",
    "a null address": PLACES + "set.ne.u32.u32 %r4, %r10, 0;",
    "the low bits of an address": PLACES + "and.b32 %r4, %r10, 4; xor.b32 %r4, %r4, 4;",
    "the high half of an address": "mov.u64 %d5, total; mov.b64 {%r5, %r4}, %d5;",
    "the address of a function": "mov.u64 %d5, idle; cvt.u32.u64 %r4, %d5;",
}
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


@pytest.mark.parametrize("name", [*UNFIXED, *UNDEFINED])
def test_no_difference_rests_on_what_a_leaves_open(name):
    first, before = (UNFIXED | UNDEFINED)[name] + STORE, ".global .u32 total; .func idle() { ret; }"
    assert verdict_on(first, "mov.u32 %r4, 0;" + STORE, WARP, before=before) is Verdict.UNKNOWN


def test_a_promise_that_a_warp_breaks_is_kept_by_a_lone_thread():
    pair = UNDEFINED["bra.uni"] + STORE, "mov.u32 %r4, 0;" + STORE
    assert_unknown(report_on(*pair, directives=".reqntid 32"), "lanes of a warp")
    assert verdict_on(*pair, directives=".reqntid 1") is Verdict.DIFFERENT


def test_no_fault_rests_on_where_the_executor_puts_a_variable():
    staged = PUT + "<<|and.b32 %r11, %r11, 0x3FFF;>> ld.shared.u32 %r4, [%r11];" + STORE
    assert_unknown(report_on(*right_and_wrong(staged), WARP), "address")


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
    assert not list(prove_briskly(problem_of(first, second)))
    assert list(prove_briskly(problem_of(first, first.replace(plain, ballot))))


@pytest.mark.parametrize("launches", [(), (WARP,)], ids=["any launch", "one launch"])
def test_a_function_that_promises_not_to_return_must_not(launches):
    first, second = right_and_wrong(threaded("call idle;" + COPY, before=".func idle() <<|.noreturn>> { ret; }"))
    assert_unknown(report_on(first, second, *launches), ".noreturn")


@pytest.mark.parametrize("value", [2, [2], None])
def test_both_kernels_get_the_same_bits_for_a_variable(value):
    reading = "ld.const.u32 %r4, [scale];" + STORE
    first, second = right_and_wrong(threaded(reading, before=".const .align 4 .<<f32 scale|b8 scale[4]>>;"))
    assert verdict_on(first, second, open_launch(globals={"scale": value})) is Verdict.EQUIVALENT
