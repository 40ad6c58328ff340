"""Planted faults in pipelines of asynchronous copies. Each must be blamed on its cause, and on nothing else."""

import pytest
from support.kernels import line_of
from support.running import launch_of, threaded
from support.twins import right_and_wrong

from ptxrw.budget import UNLIMITED
from ptxrw.isa.binding import bind
from ptxrw.sanitizer.checked_runs import run_checked
from ptxrw.sanitizer.defects import DefectKind
from ptxrw.syntax.parser import parse_text

MEMORY = ".shared .align 16 .b8 tile[1024]; .shared .align 8 .b8 full[16], empty[16];"
SETUP = "mov.u32 %r10, tile; mad.lo.u32 %r11, %r0, 4, %r10; setp.eq.u32 %p10, %r0, 0;\n"
BULK = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
MEET = "barrier.cluster.arrive; barrier.cluster.wait;"
BLOCK = launch_of(64, src={"buffer": "u32", "count": 256, "values": list(range(256))})
PAIR = launch_of(32, grid=2, cluster=[2])


def defects(body, launch):
    text = threaded(SETUP + body, before=MEMORY, target="sm_90a", version="8.7")
    program = bind(parse_text(text))
    run = run_checked(program, program.kernels[0], launch, UNLIMITED)
    assert run.gaps == []
    return text, run.defects


def wording(defect):
    return " ".join([defect.message, *(note for _, note in defect.related)])


def poll(mbarrier, parity, label="POLL"):
    return (
        f"{label}: mbarrier.try_wait.parity.acquire.cluster.shared.b64 %p0, [{mbarrier}], {parity}; @!%p0 bra {label};"
    )


# A ring of two stages, which thread 32 fills with two copies each and the first warp reads, for six rounds.
STAGE = """and.b32 %r5, %r4, 1; bfe.u32 %r6, %r4, 1, 1; mov.u32 %r7, full; mad.lo.u32 %r7, %r5, 8, %r7;
    mov.u32 %r8, empty; mad.lo.u32 %r8, %r5, 8, %r8; xor.b32 %r9, %r6, 1;"""
RING = f"""
@%p10 mbarrier.init.shared.b64 [full], 1; @%p10 mbarrier.init.shared.b64 [full+8], 1;
@%p10 mbarrier.init.shared.b64 [empty], 32; @%p10 mbarrier.init.shared.b64 [empty+8], 32;
bar.sync 0; mov.u32 %r4, 0; setp.ge.u32 %p1, %r0, 32; @%p1 bra PRODUCER;
CONSUME: {STAGE} mad.lo.u32 %r12, %r5, 128, %r11;
{poll("%r7", "%r6", "FULL")} // full
ld.shared.u32 %r13, [%r12]; /* read */ mbarrier.arrive.shared.b64 _, [%r8]; // release
st.global.u32 [%d3], %r13; add.u32 %r4, %r4, 1; setp.lt.u32 %p2, %r4, 6; @%p2 bra CONSUME; ret;
PRODUCER: setp.ne.u32 %p1, %r0, 32; @%p1 ret;
PRODUCE: {STAGE} mad.lo.u32 %r12, %r5, 128, %r10; mad.wide.u32 %d4, %r4, 128, %d0;
{poll("%r8", "%r9", "EMPTY")} // empty
mbarrier.arrive.expect_tx.shared.b64 _, [%r7], 128; // expect
{BULK} [%r12], [%d4], 64, [%r7]; // first
{BULK} [%r12+64], [%d4+64], 64, [%r7];
add.u32 %r4, %r4, 1; setp.lt.u32 %p2, %r4, 6; @%p2 bra PRODUCE;
"""
READ, RELEASE = "ld.shared.u32 %r13, [%r12]; /* read */", "mbarrier.arrive.shared.b64 _, [%r8];"
PARITY, COUNT = DefectKind.MBARRIER_PARITY, DefectKind.MBARRIER
RING_FAULTS = {
    "the consumer starts with parity 1": ("[%r7], %r6", "[%r7], %r9", PARITY, "// full", "wrong parity"),
    "the consumer never flips": ("[%r7], %r6", "[%r7], 0", PARITY, "// full", "wrong parity"),
    "the consumer flips at each stage": ("[%r7], %r6", "[%r7], %r5", PARITY, "// full", "wrong parity"),
    "the producer starts with parity 0": ("[%r8], %r9", "[%r8], %r6", PARITY, "// empty", "takes parity 1"),
    "the producer never flips": ("[%r8], %r9", "[%r8], 1", PARITY, "// empty", "wrong parity"),
    "one copy is not announced": ("[%r7], 128", "[%r7], 64", COUNT, "// expect", "expect 64 bytes, and 128 are sent"),
    "too few bytes": ("[%r7], 128", "[%r7], 96", COUNT, "// expect", "expect 96 bytes, and 128 are sent"),
    "too many bytes": ("[%r7], 128", "[%r7], 256", COUNT, "// expect", "expect 256 bytes, and 128 are sent"),
    "no bytes": (".expect_tx.shared.b64 _, [%r7], 128", ".shared.b64 _, [%r7]", COUNT, "// first", "expect 0 bytes"),
    "too many readers": ("[empty], 32", "[empty], 33", COUNT, "// empty", "lacks 1 arrival"),
    "no release": (RELEASE, "", COUNT, "// full", "arrivals do not add up"),
    "an early release": (f"{READ} {RELEASE}", f"{RELEASE} {READ}", DefectKind.SHARED_RACE, "// first", "refills"),
}


def test_the_ring_is_clean():
    assert defects(RING, BLOCK)[1] == []


def test_a_wrong_parity_in_a_later_block_alone_is_blamed():
    flips = "mov.u32 %r14, %ctaid.x; setp.eq.u32 %p3, %r14, 2; selp.u32 %r6, 0, %r6, %p3; FULL:"
    text, found = defects(RING.replace("FULL:", flips), launch_of(64, grid=3))
    assert [(each.kind, each.operation.line) for each in found] == [(PARITY, line_of(text, "// full"))]
    assert "block 2" in found[0].message


@pytest.mark.parametrize("name", RING_FAULTS)
def test_a_fault_in_the_ring_is_blamed_on_its_cause(name):
    right, wrong, kind, place, words = RING_FAULTS[name]
    text, found = defects(RING.replace(right, wrong), BLOCK)
    assert [(each.kind, each.operation.line) for each in found] == [(kind, line_of(text, place))]
    assert words in wording(found[0])


def test_a_producer_that_does_not_wait_is_not_blamed_on_a_parity():
    _, found = defects(RING.replace(poll("%r8", "%r9", "EMPTY"), ""), BLOCK)
    assert found
    assert PARITY not in [each.kind for each in found]


COPY, COMMIT = "cp.async.ca.shared.global [%r11], [%d2], 4;", "cp.async.commit_group;"
USE = "\nld.shared.u32 %r4, [%r11]; st.global.u32 [%d3], %r4; // here\n"
INIT = "@%p10 mbarrier.init.shared.b64 [full], 1;"
EXPECT = "@%p10 mbarrier.arrive.expect_tx.shared.b64 _, [full], 128;"
PEER = """mov.u32 %r5, %cluster_ctarank; setp.eq.and.u32 %p11, %r5, 0, %p10; xor.b32 %r5, %r5, 1; mov.u32 %r7, full;
mapa.shared::cluster.u32 %r7, %r7, %r5; mapa.shared::cluster.u32 %r8, %r10, %r5;"""
FILL = "st.shared.u32 [%r11], %r1; fence.proxy.async; bar.sync 0;"
TWINS = {
    "a lax wait": (f"{COPY} {COMMIT} {COMMIT} cp.async.wait_group <<1|2>>; {USE}", BLOCK, "needs a count of 1"),
    "no commit": (f"{COPY} <<{COMMIT}>> cp.async.wait_group 0; {USE}", BLOCK, "has not been committed"),
    "a barrier before the wait": (
        f"{COPY} <<cp.async.wait_all; bar.sync 0;|bar.sync 0; cp.async.wait_all;>> xor.b32 %r11, %r11, 4; {USE}",
        BLOCK,
        "is waited for, but only after",
    ),
    "a wait for the reads alone": (
        f"""{FILL} @!%p10 ret; cp.async.bulk.global.shared::cta.bulk_group [%d1], [tile], 256;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group<<|.read>> 0;
        ld.global.u32 %r4, [%d1+4]; st.global.u32 [%d0], %r4; // here""",
        BLOCK,
        "which is .read",
    ),
    "a copy over ordinary stores": (
        f"""{INIT} st.shared.u32 [%r11], %r0; <<fence.proxy.async;>> bar.sync 0; {EXPECT}
        @%p10 {BULK} [tile], [%d0], 128, [full]; // here
        {poll("full", 0)}""",
        BLOCK,
        "overtaken by ordinary stores",
    ),
    "an exit during a load": (
        f"{INIT} bar.sync 0; {EXPECT}\n@%p10 {BULK} [tile], [%d0], 128, [full]; // here\n<<{poll('full', 0)}>>",
        BLOCK,
        "may still be writing shared memory when block 0 exits",
    ),
    "a receiver that exits": (
        f"""{INIT} {EXPECT} {PEER} {MEET}
        st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%r9], %r0, [%r7]; // here
        <<{poll("full", 0)}>> {MEET}""".replace(MEET, f"mad.lo.u32 %r9, %r0, 4, %r8; {MEET}", 1),
        PAIR,
        "may still be writing",
    ),
    "a sender that exits": (
        f"""{INIT} {EXPECT} {PEER} {FILL} {MEET}
        @%p10 {BULK.replace("global", "shared::cta")} [%r8+512], [tile], 128, [%r7]; // here
        {poll("full", 0)} <<{MEET}>>""",
        PAIR,
        "may still be reading",
    ),
    "an arrival at a block that exits": (
        f"{INIT} {PEER} {MEET}\n@%p10 mbarrier.arrive.shared::cluster.b64 _, [%r7]; // here\n<<{MEET}>>",
        PAIR,
        "a block that has exited",
    ),
    "a multicast into a tile that is in use": (
        f"""{INIT} {EXPECT} {PEER} {FILL} {MEET} ld.shared.u32 %r4, [%r11]; st.global.u32 [%d3], %r4;
        <<{MEET}|bar.sync 0;>>
        @%p11 {BULK}.multicast::cluster [tile], [%d0], 128, [full], 3; // here
        {poll("full", 0)}""",
        PAIR,
        "another block before that is ready",
    ),
    "a multicast before the initialisation": (
        f"""{INIT} {EXPECT} {PEER} <<{MEET}|bar.sync 0;>>
        @%p11 {BULK}.multicast::cluster [tile], [%d0], 128, [full], 3; // here
        {poll("full", 0)}""",
        PAIR,
        "before it is initialised",
    ),
    "a relaxed barrier after the initialisation": (
        f"""{INIT} // here
        <<fence.mbarrier_init.release.cluster;>> {PEER} barrier.cluster.arrive.relaxed; barrier.cluster.wait;
        @%p10 mbarrier.arrive.shared::cluster.b64 _, [%r7]; {poll("full", 0)}""",
        PAIR,
        "fence.mbarrier_init",
    ),
}


@pytest.mark.parametrize("name", TWINS)
def test_the_fault_is_named_and_its_twin_is_clean(name):
    body, launch, words = TWINS[name]
    right, wrong = right_and_wrong(body)
    assert defects(right, launch)[1] == []
    text, found = defects(wrong, launch)
    assert [each.operation.line for each in found] == [line_of(text, "// here")]
    assert words in wording(found[0])


def test_every_later_signal_covers_earlier_copies():
    arrive = "cp.async.mbarrier.arrive.noinc.shared.b64"
    body = f"""@%p10 mbarrier.init.shared.b64 [full], 64; @%p10 mbarrier.init.shared.b64 [empty], 64; bar.sync 0;
        {COPY} {arrive} [empty]; {arrive} [full]; {poll("full", 0)} {USE}"""
    assert defects(body, BLOCK)[1] == []


def test_a_wait_that_skips_a_phase_must_know_it_to_be_over():
    load = f"{EXPECT} @%p10 {BULK} [tile], [%d0], 128, [full];"
    body = f"""{INIT} bar.sync 0; setp.ge.u32 %p1, %r0, 32; @%p1 bra READER;
        {load} {poll("full", 0, "FIRST")} <<bar.sync 0;>> {load} {poll("full", 1, "SECOND")} ret;
        READER: <<bar.sync 0;>> {poll("full", 1)} // here
        ld.shared.u32 %r4, [tile]; st.global.u32 [%d3], %r4;"""
    right, wrong = right_and_wrong(body)
    assert defects(right, BLOCK)[1] == []
    text, found = defects(wrong, BLOCK)
    assert [(each.kind, each.operation.line) for each in found] == [(PARITY, line_of(text, "// here"))]


PROXY_FENCE, LANDED = "fence.proxy.async;", "cp.async.wait_all;"
FORWARD = """@%p10 cp.async.bulk.global.shared::cta.bulk_group [%d1], [tile], 256;
cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""


@pytest.mark.parametrize(
    "order",
    [
        f"{LANDED} <<{PROXY_FENCE}>> bar.sync 0;",
        f"{LANDED} bar.sync 0; <<{PROXY_FENCE}>>",
        f"<<{LANDED} {PROXY_FENCE}|{PROXY_FENCE} {LANDED}>> bar.sync 0;",
        f"{LANDED} fence.proxy.async.<<shared::cta|global>>; bar.sync 0;",
    ],
)
def test_what_a_copy_has_brought_needs_a_proxy_fence_after_the_wait(order):
    right, wrong = (defects(side, BLOCK)[1] for side in right_and_wrong(f"{COPY} {order} {FORWARD}"))
    assert right == []
    assert [(each.kind, each.is_certain) for each in wrong] == [(DefectKind.MISSING_PROXY_FENCE, False)]


def test_a_warning_of_a_proxy_fence_hides_no_error():
    body = f"{COPY} {LANDED} bar.sync 0; {FORWARD} ld.shared.u32 %r4, [%r11+<<0|512>>]; st.global.u32 [%d2], %r4;"
    right, wrong = ([each.kind for each in defects(side, BLOCK)[1]] for side in right_and_wrong(body))
    assert right == [DefectKind.MISSING_PROXY_FENCE]
    assert wrong == [DefectKind.MISSING_PROXY_FENCE, DefectKind.UNINITIALISED_READ]
