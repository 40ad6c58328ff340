"""Barriers, mbarriers and asynchronous work under a launch. Each faulty kernel is right in the schedule that is run."""

import pytest
from support.launched import open_launch, outcome_of, problem_of
from support.launches import buffer, launch

from ptxrw.proof.per_launch.proof import prove_launched
from ptxrw.proof.problem import Equivalent, RaceFound
from ptxrw.undecided import Undecided

LOAD, STORE = "ld.global.u32 %r4, [%d2];", "st.global.u32 [%d3], %r4;"
COPY = LOAD + STORE
# %r10 is a tile and %r11 the thread's word of it; %r12 and %r13 are mbarriers; %p1 holds in thread 0, %p2 in warp 0.
SHARED = """
.shared .align 16 .u32 tile[128]; .shared .align 8 .b64 full; .shared .align 8 .b64 empty;
mov.u32 %r10, tile; and.b32 %r14, %r0, 31; mad.lo.u32 %r11, %r14, 4, %r10; mov.u32 %r12, full; mov.u32 %r13, empty;
setp.eq.u32 %p1, %r0, 0; setp.lt.u32 %p2, %r0, 32;
"""
PUT, GET = "st.shared.u32 [%r11], %r4;", "ld.shared.u32 %r4, [%r11];"
BULK_LOAD = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"


def outcome(first, second, given=None):
    return outcome_of(prove_launched, problem_of(first, SHARED + second, given or open_launch(block=32)))


def reason(*arguments):
    answer = outcome(*arguments)
    assert isinstance(answer, Undecided), answer
    return answer.reason


def changed(text, old, new):
    assert old in text
    return text.replace(old, new)


def wait(mbarrier, parity):
    return f"{{ AGAIN: mbarrier.try_wait.parity.shared.b64 %p3, [{mbarrier}], {parity}; @!%p3 bra AGAIN; }}"


def initialised(full=1, empty=32):
    return f"@%p1 mbarrier.init.shared.b64 [%r12], {full}; @%p1 mbarrier.init.shared.b64 [%r13], {empty}; bar.sync 0;"


EXPECT = "@%p1 mbarrier.arrive.expect_tx.shared.b64 _, [%r12], 128;"
FETCH = f"@%p1 {BULK_LOAD} [%r10], [%d0], 128, [%r12];"
WAIT = wait("%r12", 0)
LOADED_IN_BULK = initialised() + EXPECT + FETCH + WAIT + GET + STORE
TEST = "mbarrier.try_wait.parity.shared.b64 %p3, [%r12], 0;"


@pytest.mark.parametrize(
    "waiting",
    [
        WAIT,
        f"AGAIN: {TEST} @%p3 bra DONE; nanosleep.u32 20; bra AGAIN; DONE:",
        f"AGAIN: mov.u32 %r12, full; {TEST} selp.u32 %r5, 1, 0, %p3; setp.eq.u32 %p4, %r5, 0; @%p4 bra AGAIN;",
        f"{TEST} @%p3 bra DONE; {WAIT} DONE:",
    ],
)
def test_a_bulk_load_is_a_copy_however_it_is_waited_for(waiting):
    assert isinstance(outcome(COPY, changed(LOADED_IN_BULK, WAIT, waiting)), Equivalent)


@pytest.mark.parametrize(
    "waiting",
    [
        TEST,
        f"{TEST} @%p3 bra DONE; {TEST} DONE:",
        f"{TEST} @!%p3 trap;",
        f"{TEST} @%p3 bra DONE; {wait('%r12', 1)} DONE:",
        f"{TEST} @%p3 bra DONE; add.u64 %d3, %d3, 4; {WAIT} DONE:",
        f"AGAIN: {TEST} @!%p3 add.u64 %d3, %d3, 4; @!%p3 bra AGAIN;",
        f"AGAIN: {TEST} @!%p3 st.global.u32 [%d2], 0; @!%p3 bra AGAIN;",
        f"mov.u32 %r5, 0; AGAIN: {TEST} add.u32 %r5, %r5, 1; setp.lt.and.u32 %p4, %r5, 99, !%p3; @%p4 bra AGAIN;",
    ],
)
def test_a_test_whose_failure_would_matter_is_unknown(waiting):
    assert "may fail" in reason(COPY, changed(LOADED_IN_BULK, WAIT, waiting))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (WAIT + GET, GET + WAIT, "order of its threads"),
        ("bar.sync 0;", "", "is initialised"),
        (WAIT, changed(WAIT, "parity", "parity.relaxed.cta"), "order of its threads"),
        (STORE, STORE + "@%p1 mbarrier.inval.shared.b64 [%r12];", "still in use"),
        (STORE, STORE + "bar.sync 0; st.shared.u32 [%r13], 0;", "has not been invalidated"),
        (STORE, STORE + "bar.sync 0;" + EXPECT + FETCH, "still exists"),
        (
            EXPECT,
            "@!%p1 bra ON; mbarrier.expect_tx.shared.b64 [%r12], 128; ON: setp.eq.u32 %p4, %r0, 1;"
            "@%p4 mbarrier.arrive.shared.b64 _, [%r12];",
            "before its bytes are announced",
        ),
        (
            EXPECT,
            "st.shared.u32 [%r11], 0; bar.sync 0;" + EXPECT,
            "no proxy fence",
        ),
        (WAIT, LOAD + f"setp.ne.u32 %p4, %r4, 12345; @!%p4 bra ON; {WAIT} ON:", "the data decides"),
    ],
)
def test_a_faulty_bulk_load_is_unknown(old, new, cause):
    assert cause in reason(COPY, changed(LOADED_IN_BULK, old, new))


def test_an_mbarrier_may_be_invalidated_after_a_barrier():
    ending = "bar.sync 0; @%p1 mbarrier.inval.shared.b64 [%r12]; @%p1 st.shared.u32 [%r12], 0;"
    assert isinstance(outcome(COPY, LOADED_IN_BULK + ending), Equivalent)


FENCE, FINISH = "fence.proxy.async;", "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"
STORED_IN_BULK = (
    f"{LOAD} {PUT} {FENCE} bar.sync 0; @%p1 cp.async.bulk.global.shared::cta.bulk_group [%d1], [%r10], 128; {FINISH}"
)


def test_a_bulk_store_is_a_copy():
    assert isinstance(outcome(COPY, STORED_IN_BULK), Equivalent)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (FENCE, "", "no proxy fence"),
        (FENCE, "fence.proxy.async.global;", "no proxy fence"),
        (FENCE, "setp.ne.u32 %p4, %r4, 12345; @%p4 " + FENCE, "no proxy fence"),
        (FINISH, "", "may exit"),
        (FINISH, FINISH + "@%p1 st.global.u32 [%d3], 0; @%p1 " + STORE, "order of its threads"),
    ],
)
def test_a_faulty_bulk_store_is_unknown(old, new, cause):
    assert cause in reason(COPY, changed(STORED_IN_BULK, old, new))


# Warp 1 adds up three rows of 32 words, which warp 0 hands over one by one.
THREE_ROWS = launch(buffer("u32", 96), buffer("u32", 64), 0, block=64)
SUM = (
    """setp.lt.u32 %p2, %r0, 32; @%p2 ret; ld.global.u32 %r4, [%d2+-128]; ld.global.u32 %r5, [%d2];
    ld.global.u32 %r6, [%d2+128]; add.u32 %r4, %r4, %r5; add.u32 %r4, %r4, %r6;"""
    + STORE
)


def pipeline(produce, consume, start=""):
    """%r20 counts the rows, %r21 is its parity and %r22 the other one."""
    loop = """{0}: and.b32 %r21, %r20, 1; xor.b32 %r22, %r21, 1; {1}
        add.u32 %r20, %r20, 1; setp.lt.u32 %p5, %r20, 3; @%p5 bra {0};"""
    producer = loop.format("PRODUCE", produce + "add.u64 %d2, %d2, 128;")
    consumer = loop.format("CONSUME", consume + "add.u32 %r6, %r6, %r4;")
    return f"""{start} mov.u32 %r20, 0; mov.u32 %r6, 0; @!%p2 bra CONSUME; {producer} ret;
        {consumer} st.global.u32 [%d3], %r6;"""


NAMED = pipeline(LOAD + PUT + "bar.arrive 1, 64; bar.sync 2, 64;", "bar.sync 1, 64;" + GET + "bar.arrive 2, 64;")
RELEASE, AWAIT_EMPTY = "mbarrier.arrive.shared.b64 _, [%r13];", wait("%r13", "%r22")
REFILL = f"@!%p1 bra ON; {AWAIT_EMPTY} {EXPECT} {BULK_LOAD} [%r10], [%d2], 128, [%r12]; ON:"
RING = pipeline(REFILL, wait("%r12", "%r21") + GET + RELEASE, initialised())
ELECTED = "setp.eq.u32 %p4, %r14, 0; @%p4 " + RELEASE


@pytest.mark.parametrize(
    "second",
    [
        NAMED,
        RING,
        pipeline(REFILL, wait("%r12", "%r21") + GET + "bar.warp.sync -1;" + ELECTED, initialised(empty=1)),
        pipeline(
            AWAIT_EMPTY
            + "cp.async.ca.shared.global [%r11], [%d2], 4; cp.async.mbarrier.arrive.noinc.shared.b64 [%r12];",
            wait("%r12", "%r21") + GET + RELEASE,
            initialised(full=32),
        ),
    ],
)
def test_a_pipeline_between_warps_is_the_plain_loop(second):
    assert isinstance(outcome(SUM, second, THREE_ROWS), Equivalent)


@pytest.mark.parametrize(
    "second",
    [
        changed(NAMED, GET + "bar.arrive 2, 64;", "bar.arrive 2, 64;" + GET),
        changed(NAMED, PUT + "bar.arrive 1, 64;", "bar.arrive 1, 64;" + PUT),
        changed(RING, GET + RELEASE, RELEASE + GET),
        changed(RING, AWAIT_EMPTY, ""),
        changed(RING, wait("%r12", "%r21"), wait("%r12", 0)),
        pipeline(REFILL, wait("%r12", "%r21") + GET + ELECTED, initialised(empty=1)),
    ],
)
def test_a_faulty_pipeline_is_never_proved(second):
    assert not isinstance(outcome(SUM, second, THREE_ROWS), Equivalent)


ARRIVE = "mbarrier.arrive.shared.b64 _, [%r12];"
IN_PHASES = initialised() + f"@%p1 {ARRIVE} {WAIT} bar.sync 0; @%p1 {ARRIVE} {wait('%r12', 1)} bar.sync 0;"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (WAIT + " bar.sync 0;", WAIT, "moved on by two phases"),
        (f"{WAIT} bar.sync 0; @%p1", "setp.eq.u32 %p4, %r0, 1; @%p4", "towards which phase"),
        (f"{WAIT} bar.sync 0;", "", "for which phase"),
    ],
)
def test_phases_must_not_depend_on_the_schedule_even_where_no_data_does(old, new, cause):
    assert isinstance(outcome(COPY, IN_PHASES + COPY), Equivalent)
    assert cause in reason(COPY, changed(IN_PHASES, old, new) + COPY)


def test_one_lane_answers_for_the_waits_of_a_warp_that_has_met():
    met = changed(IN_PHASES, WAIT + " bar.sync 0;", WAIT + "vote.sync.all.pred %p4, %p1, -1;")
    assert isinstance(outcome(COPY, met + COPY), Equivalent)


@pytest.mark.parametrize("barriers", ["bar.sync 1, 64;", "@%p2 bar.arrive 1, 64; @%p2 bar.arrive 1, 64;"])
def test_warps_that_may_pair_up_otherwise_are_unknown(barriers):
    assert "the schedule may decide" in reason(COPY, barriers + COPY, open_launch(block=128))


def test_an_exit_orders_nothing_for_a_barrier_of_fewer_threads():
    second = f"mov.u32 %r5, 32; @!%p2 bra READ; {LOAD} {PUT} ret; READ: bar.sync 1, %r5; {GET} {STORE}"
    first = "setp.lt.u32 %p2, %r0, 32; @%p2 ret; ld.global.u32 %r4, [%d2+-128];" + STORE
    assert isinstance(outcome(first, second, THREE_ROWS), RaceFound)
    assert isinstance(outcome(first, changed(second, "%r5, 32", "%r5, 64"), THREE_ROWS), Equivalent)


def test_the_state_of_an_arrival_serves_only_to_wait():
    arrival = initialised(full=32) + LOAD + PUT + "mbarrier.arrive.shared.b64 %d5, [%r12];"
    waited = arrival + "AGAIN: mbarrier.test_wait.shared.b64 %p3, [%r12], %d5; @!%p3 bra AGAIN;"
    neighbour = "xor.b32 %r5, %r0, 1; mad.wide.u32 %d2, %r5, 4, %d0;" + COPY
    assert isinstance(outcome(neighbour, waited + "xor.b32 %r11, %r11, 4;" + GET + STORE), Equivalent)
    assert isinstance(outcome("st.global.u32 [%d3], 0;", arrival + "cvt.u32.u64 %r4, %d5;" + STORE), Undecided)


PUBLISH = "fence.mbarrier_init.release.cluster;"
MULTICAST = f"""@%p1 mbarrier.init.shared.b64 [%r12], 1; {PUBLISH} barrier.cluster.arrive.relaxed; barrier.cluster.wait;
    {EXPECT} setp.eq.u32 %p4, %r1, 0; @%p4 {BULK_LOAD}.multicast::cluster [%r10], [%d0], 128, [%r12], 3;
    {WAIT} {GET} {STORE}"""


def test_a_multicast_is_a_copy_once_the_mbarriers_are_published():
    first, pair = "mad.wide.u32 %d2, %r0, 4, %d0;" + COPY, open_launch(block=32, grid=2, cluster=[2])
    assert isinstance(outcome(first, MULTICAST, pair), Equivalent)
    assert "is initialised" in reason(first, changed(MULTICAST, PUBLISH, ""), pair)


def test_one_lane_signals_nothing_about_the_copies_of_another():
    arrive = "cp.async.mbarrier.arrive.noinc.shared.b64"
    start = initialised(full=31, empty=1) + "cp.async.ca.shared.global [%r11], [%d2], 4;"
    start += f"@%p1 {arrive} [%r13]; @!%p1 {arrive} [%r12];" + WAIT
    assert "separately" in reason(COPY, start + GET + STORE + wait("%r13", 0))
