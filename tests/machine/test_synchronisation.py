"""Barriers, warp exchanges, mbarriers, clusters and fair progress."""

import pytest
from support.kernels import line_of
from support.running import launch_of, run, threaded, words

from ptxrw.machine.faults import FaultKind
from ptxrw.machine.settings import Order
from ptxrw.undecided import UndecidedError

SHARED = ".shared .align 16 .b8 tile[1024]; .shared .u64 full, empty;"
OWN_WORD = "mov.u32 %r10, tile; mad.lo.u32 %r11, %r0, 4, %r10;"
every_order = pytest.mark.parametrize("order", Order)


def shared(body, **options):
    return threaded(f"{OWN_WORD}\n{body}", before=SHARED, **options)


@every_order
def test_a_barrier_with_a_ragged_block_and_threads_that_have_left(order):
    body = """
        setp.ge.u32 %p0, %r0, 70; @%p0 ret;
        st.shared.u32 [%r11], %r1; bar.sync 0;
        sub.u32 %r4, 69, %r0; mad.lo.u32 %r4, %r4, 4, %r10; ld.shared.u32 %r5, [%r4]; st.global.u32 [%d3], %r5;
    """
    expected = [*range(69, -1, -1), *[0] * 30, *range(169, 99, -1), *[0] * 30]
    assert words(run(shared(body), launch_of(100, grid=2), order=order)) == expected


@every_order
def test_named_barriers_pass_values_from_a_producer_warp_to_a_consumer(order):
    body = """
        mov.u32 %r4, 0; mov.u32 %r5, 0; setp.ge.u32 %p0, %r0, 64; @%p0 bra END;
        setp.ge.u32 %p0, %r0, 32; @%p0 bra CONSUME;
        PRODUCE: add.u32 %r4, %r4, 1; st.shared.u32 [%r11], %r4; bar.arrive 1, 64; bar.sync 2, 64;
        setp.lt.u32 %p1, %r4, 4; @%p1 bra PRODUCE; bra END;
        CONSUME: bar.sync 1, 64; ld.shared.u32 %r6, [%r11+-128]; bar.arrive 2, 64; mad.lo.u32 %r5, %r5, 10, %r6;
        setp.lt.u32 %p1, %r6, 4; @%p1 bra CONSUME;
        END: bar.sync 0; st.global.u32 [%d3], %r5;
    """
    assert words(run(shared(body), launch_of(96, grid=2), order=order)) == ([0] * 32 + [1234] * 32 + [0] * 32) * 2


@every_order
def test_a_reducing_barrier_counts_each_block_by_itself(order):
    body = """
        setp.lt.u32 %p0, %r1, 50; bar.red.popc.u32 %r4, 0, %p0; bar.red.and.pred %p1, 0, %p0;
        @%p1 add.u32 %r4, %r4, 1000; st.global.u32 [%d3], %r4;
    """
    assert words(run(threaded(body), launch_of(40, grid=3), order=order)) == [1040] * 40 + [10] * 40 + [0] * 40


def test_shuffles_in_the_two_arms_of_a_branch_meet():
    body = """
        setp.lt.u32 %p0, %r0, 16; @%p0 bra LOW;
        add.u32 %r4, %r0, 100; shfl.sync.bfly.b32 %r5, %r4, 16, 31, -1; bra JOIN;
        LOW: shfl.sync.bfly.b32 %r5, %r0, 16, 31, -1;
        JOIN: st.global.u32 [%d3], %r5;
    """
    assert words(run(threaded(body))) == [*range(116, 132), *range(16)]


def test_lanes_with_different_masks_are_separate_parties():
    body = """
        setp.lt.u32 %p0, %r0, 8; selp.b32 %r4, 0xff, 0xffffff00, %p0;
        redux.sync.add.u32 %r5, %r0, %r4; st.global.u32 [%d3], %r5;
    """
    assert words(run(threaded(body))) == [sum(range(8))] * 8 + [sum(range(8, 32))] * 24


def test_a_vote_waits_for_the_missing_lanes_to_exit():
    body = "setp.ge.u32 %p0, %r0, 4; @%p0 bra END; vote.sync.ballot.b32 %r4, !%p0, -1; st.global.u32 [%d3], %r4; END:"
    assert words(run(threaded(body), launch_of(6))) == [15, 15, 15, 15, 0, 0]


@every_order
def test_a_spin_lock_lets_every_lane_through(order):
    body = """
        TRY: atom.acquire.gpu.global.cas.b32 %r4, [%d1], 0, 1; setp.ne.u32 %p0, %r4, 0; @%p0 bra TRY;
        ld.global.u32 %r5, [%d1+4]; add.u32 %r5, %r5, 1; st.global.u32 [%d1+4], %r5;
        st.release.gpu.global.u32 [%d1], 0;
    """
    assert words(run(threaded(body), launch_of(36, grid=2), order=order))[:2] == [0, 72]


WAIT_FOR_NEXT_BLOCK = """
    setp.eq.u32 %p0, %r1, 2; mov.u32 %r4, 1; @%p0 bra SET;
    POLL: ld.volatile.global.u32 %r4, [%d3+4]; setp.eq.u32 %p1, %r4, 0; @%p1 bra POLL;
    SET: add.u32 %r4, %r4, 1; st.volatile.global.u32 [%d3], %r4;
"""


def test_a_block_may_wait_for_one_in_a_later_batch():
    assert words(run(threaded(WAIT_FOR_NEXT_BLOCK), launch_of(1, grid=3), batch_threads=1)) == [4, 3, 2]


def test_waiting_for_a_block_that_is_left_out_is_no_deadlock():
    with pytest.raises(UndecidedError, match="only_blocks"):
        run(threaded(WAIT_FOR_NEXT_BLOCK), launch_of(1, grid=3, only_blocks=[0]))


def test_a_poller_that_keeps_changing_memory_does_not_starve_the_thread_it_waits_for(monkeypatch):
    monkeypatch.setattr("ptxrw.machine.scheduler._SLICE", 50)
    body = """
        setp.eq.u32 %p0, %r0, 1; @%p0 bra SET;
        POLL: red.global.add.u32 [%d0], 1; ld.volatile.global.u32 %r4, [%d1]; setp.eq.u32 %p1, %r4, 0; @%p1 bra POLL;
        SET: st.volatile.global.u32 [%d1], 5;
    """
    assert words(run(threaded(body), launch_of(2), step_limit=1000))[0] == 5


@every_order
def test_a_pipeline_of_bulk_copies_between_specialised_warps(order):
    body = """
        setp.eq.u32 %p0, %r0, 32; @%p0 mbarrier.init.shared.b64 [full], 1; @%p0 mbarrier.init.shared.b64 [empty], 32;
        bar.sync 0; mov.u32 %r4, 0; mov.u32 %r5, 0; setp.ge.u32 %p1, %r0, 32; @%p1 bra PRODUCER;
        CONSUME: mbarrier.try_wait.parity.shared.b64 %p2, [full], %r4; @!%p2 bra CONSUME;
        ld.shared.u32 %r6, [%r11]; add.u32 %r5, %r5, %r6; mbarrier.arrive.shared.b64 _, [empty];
        add.u32 %r4, %r4, 1; setp.lt.u32 %p2, %r4, 2; @%p2 bra CONSUME;
        st.global.u32 [%d3], %r5; ret;
        PRODUCER: @!%p0 ret;
        PRODUCE: xor.b32 %r6, %r4, 1; mbarrier.try_wait.parity.shared.b64 %p2, [empty], %r6; @!%p2 bra PRODUCE;
        mbarrier.arrive.expect_tx.shared.b64 _, [full], 128; mad.wide.u32 %d4, %r4, 128, %d0;
        cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%d4], 128, [full];
        add.u32 %r4, %r4, 1; setp.lt.u32 %p2, %r4, 2; @%p2 bra PRODUCE;
    """
    assert words(run(shared(body), launch_of(64), order=order))[:32] == [2 * lane + 32 for lane in range(32)]


BACK_OFF = """
    setp.eq.u32 %p0, %r0, 0; @%p0 mbarrier.init.shared.b64 [full], 33; bar.sync 0;
    mbarrier.arrive.shared.b64 %d4, [full]; mov.u32 %r4, 0; mov.u64 %d5, %globaltimer;
    WAIT: add.u32 %r4, %r4, 1; setp.lt.u32 %p1, %r4, 16; @%p1 bra TEST;
    mov.u64 %d6, %globaltimer; sub.u64 %d6, %d6, %d5; cvt.u32.u64 %r5, %d6; nanosleep.u32 %r5; {}
    TEST: mbarrier.try_wait.shared.b64 %p2, [full], %d4; {} @!%p2 bra WAIT;
"""


def test_a_wait_that_counts_reads_a_clock_and_sleeps_is_a_deadlock():
    fault = run(shared(BACK_OFF.format("", "")), step_limit=1000).fault
    assert fault.kind is FaultKind.DEADLOCK
    assert "lacks 1 arrival" in fault.message


@pytest.mark.parametrize(
    "way_out",
    [
        ("setp.gt.u32 %p3, %r4, 40; @%p3 ret;", ""),
        ("setp.gt.u32 %p3, %r4, 40; @%p3 bra END;", ""),
        ("", "setp.gt.or.u32 %p2, %r4, 40, %p2;"),
        ("setp.eq.and.u32 %p3, %r4, 40, %p0; @%p3 mbarrier.arrive.shared.b64 _, [full];", ""),
    ],
)
def test_a_wait_that_can_give_up_is_no_deadlock(way_out):
    assert run(shared(BACK_OFF.format(*way_out) + "END:")).fault is None


def test_an_arrival_gives_the_pending_count():
    body = """
        mbarrier.init.shared.b64 [full], 9; mbarrier.arrive.noComplete.shared.b64 %d4, [full], 2;
        mbarrier.pending_count.b64 %r4, %d4; st.global.u32 [%d3], %r4;
    """
    assert words(run(shared(body), launch_of(3))) == [9, 7, 5]


@every_order
def test_blocks_of_a_cluster_read_each_other(order):
    body = """
        st.shared.u32 [%r11], %r1; barrier.cluster.arrive; barrier.cluster.wait;
        mov.u32 %r4, %cluster_ctarank; xor.b32 %r4, %r4, 1; mapa.shared::cluster.u32 %r5, %r11, %r4;
        ld.shared::cluster.u32 %r6, [%r5]; st.global.u32 [%d3], %r6; barrier.cluster.arrive; barrier.cluster.wait;
    """
    assert words(run(shared(body), launch_of(2, grid=4, cluster=[2]), order=order)) == [2, 3, 0, 1, 6, 7, 4, 5]
    assert "in block 1 of a cluster of 1" in run(shared(body), launch_of(2)).fault.message


@pytest.mark.parametrize(
    ("body", "stuck", "reason"),
    [
        (
            "setp.lt.u32 %p0, %r0, 32;\n@%p0 bar.sync 1;\nbar.sync 0;",
            "sync 1",
            "32 threads are waiting at barrier 1 for all",
        ),
        ("bar.sync 1, 96;", "bar.sync", "64 threads are waiting at barrier 1 for 96 threads"),
        ("setp.lt.u32 %p0, %r0, 30;\n@%p0 bar.warp.sync -1;\nbar.sync 0;", "warp", "waiting for lanes 30-31"),
        ("barrier.cluster.wait;", "cluster", "waiting for the rest of the cluster"),
        ("POLL: ld.volatile.u32 %r4, [%d1];\nsetp.eq.u32 %p0, %r4, 0; @%p0 bra POLL;", "bra", "nothing changes"),
        ("POLL: bar.sync 0; ld.volatile.u32 %r4, [%d1];\nsetp.eq.u32 %p0, %r4, 0; @%p0 bra POLL;", "bra", "nothing"),
        (
            "mbarrier.init.shared.b64 [full], 65; mbarrier.arrive.shared.b64 %d4, [full];\n"
            "POLL: mbarrier.test_wait.shared.b64 %p0, [full], %d4;\n@!%p0 bra POLL;",
            "test_wait",
            "polling the mbarrier at full, whose phase 0 still lacks 1 arrival",
        ),
    ],
)
def test_deadlocks(body, stuck, reason):
    text = shared(body)
    fault = run(text, launch_of(64), step_limit=1000).fault
    assert (fault.kind, fault.line) == (FaultKind.DEADLOCK, line_of(text, stuck))
    assert reason in fault.message


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("bar.warp.sync 0xffff;", FaultKind.MEMBER_MASK),
        ("bar.sync %r0;", FaultKind.BARRIER),
        ("bar.sync 0, %r0;", FaultKind.BARRIER),
        ("mbarrier.arrive.shared.b64 _, [full];", FaultKind.MBARRIER),
        ("mbarrier.init.shared.b64 [full], %r2;", FaultKind.MBARRIER),
        ("mbarrier.init.b64 [%d1], 1;", FaultKind.WRONG_SPACE),
    ],
)
def test_undefined_synchronisation_is_a_fault(body, kind):
    assert run(shared(body)).fault.kind is kind


@pytest.mark.parametrize("blocks", ["5", "%h0"])
def test_a_multicast_copy_reaches_the_chosen_blocks(blocks):
    body = f"""
        .shared .align 16 .b32 tile[4]; .shared .b64 landed;
        mov.b16 %h0, 5; setp.eq.u32 %p0, %r1, 1; and.b32 %r4, %r1, 1; setp.eq.u32 %p1, %r4, 0;
        mbarrier.init.shared.b64 [landed], 1; mbarrier.arrive.expect_tx.shared.b64 _, [landed], 16;
        barrier.cluster.arrive; barrier.cluster.wait;
        @%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
            [tile], [%d0], 16, [landed], {blocks};
        wait: mbarrier.try_wait.parity.shared.b64 %p2, [landed], 0; and.pred %p2, !%p2, %p1; @%p2 bra wait;
        barrier.cluster.arrive; barrier.cluster.wait;
        ld.shared.u32 %r5, [tile+12]; st.global.u32 [%d3], %r5;
    """
    assert words(run(threaded(body), launch_of(1, 4, cluster=[4]))) == [3, 0, 3, 0]
