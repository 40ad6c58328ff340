"""What bulk copies, reductions and fills leave in memory."""

import numpy as np
import pytest
from support.running import launch_of, run, threaded, words

from ptxrw.budget import UNLIMITED
from ptxrw.isa.binding import bind
from ptxrw.machine.faults import FaultKind
from ptxrw.sanitizer.execution import KernelRuns
from ptxrw.sanitizer.sensitivity import Sensitivity
from ptxrw.syntax.parser import parse_text

SHARED = ".shared .align 16 .b8 tile[256]; .shared .align 16 .b8 inbox[256]; .shared .u64 full;"
# Each thread's word of `tile` holds its word of src.
STAGE = """mov.u32 %r10, tile; mad.lo.u32 %r11, %r0, 4, %r10; setp.eq.u32 %p10, %r0, 0;
@%p10 mbarrier.init.shared.b64 [full], 1;
ld.global.u32 %r4, [%d2]; st.shared.u32 [%r11], %r4; fence.proxy.async; bar.sync 0;"""
FINISH = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
POLL = "POLL: mbarrier.try_wait.parity.shared.b64 %p0, [full], 0; @!%p0 bra POLL;"
MEET = "barrier.cluster.arrive; barrier.cluster.wait;"
SHOW = "bar.sync 0; ld.shared.u32 %r5, [%r11]; st.global.u32 [%d3], %r5;"


def staged(body):
    return threaded(STAGE + body, before=SHARED, target="sm_100a", version="9.4")


def holding(values):
    data = np.ascontiguousarray(values).view(np.uint32).tolist()
    return {"buffer": "u32", "count": len(data), "values": data}


@pytest.mark.parametrize(
    ("operation", "dtype", "expected"),
    [
        ("add.u32", np.uint32, np.add),
        ("add.u64", np.uint64, np.add),
        ("min.s32", np.int32, lambda a, b: np.minimum(0, np.minimum(a, b))),
        ("max.s64", np.int64, lambda a, b: np.maximum(0, np.maximum(a, b))),
        ("xor.b32", np.uint32, np.bitwise_xor),
        ("add.f32", np.float32, np.add),
        ("relaxed.sys.add.noftz.f32", np.float32, np.add),
        ("add.f64", np.float64, np.add),
        ("add.noftz.f16", np.float16, np.add),
        ("max.f16", np.float16, lambda a, b: np.maximum(0, np.maximum(a, b))),
    ],
)
def test_two_blocks_reduce_into_global_memory(operation, dtype, expected):
    values = np.random.default_rng(1).integers(-999, 999, (2, 128 // np.dtype(dtype).itemsize)).astype(dtype)
    body = f"@%p10 cp.reduce.async.bulk.global.shared::cta.bulk_group.{operation} [%d1], [tile], 128; {FINISH}"
    result = words(run(staged(body), launch_of(32, grid=2, src=holding(values.ravel()))))
    assert result == [*expected(*values).view(np.uint32).tolist(), *[0] * 32]


def test_a_sum_of_floats_flushes_subnormals():
    body = f"@%p10 cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%d1], [tile], 16; {FINISH}"
    source = holding(np.array([1, 0x7FFFFF, 0x800000, 0x3F800000], np.uint32))
    assert words(run(staged(body), launch_of(4, src=source))) == [0, 0, 0x800000, 0x3F800000]


@pytest.mark.parametrize(("copy", "suffix", "own"), [("cp", "", 0), ("cp.reduce", ".add.u32", 100)])
def test_blocks_send_their_tiles_to_each_other(copy, suffix, own):
    body = f"""mov.u32 %r12, inbox; mad.lo.u32 %r11, %r0, 4, %r12; st.shared.u32 [%r11], 100; fence.proxy.async;
        @%p10 mbarrier.arrive.expect_tx.shared.b64 _, [full], 16; {MEET}
        mov.u32 %r5, %cluster_ctarank; xor.b32 %r5, %r5, 1; mov.u32 %r13, full;
        mapa.shared::cluster.u32 %r12, %r12, %r5; mapa.shared::cluster.u32 %r13, %r13, %r5;
        @%p10 {copy}.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes{suffix}
            [%r12], [tile], 16, [%r13];
        {POLL} {MEET} {SHOW}"""
    result = words(run(staged(body), launch_of(4, grid=2, cluster=[2])))
    assert result == [own + each for each in (4, 5, 6, 7, 0, 1, 2, 3)]


def test_a_mask_picks_the_bytes_of_every_sixteen():
    body = "mov.b16 %h0, 0x80F1; @%p10 cp.async.bulk.global.shared::cta.bulk_group.cp_mask [%d1], [tile], 32, %h0;"
    result = words(run(staged(body + FINISH), launch_of(8, src=holding(np.full(8, 0x11223344, np.uint32)))))
    assert result == [0x44, 0x11223344, 0, 0x11000000] * 2


def test_ignored_ends_are_not_read_and_become_undefined():
    copy = "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes.ignore_oob [tile], [%d0], 32, 4, {}, [full];"
    body = f"@%p10 mbarrier.arrive.expect_tx.shared.b64 _, [full], 32; @%p10 {copy} {POLL} {SHOW}"
    assert words(run(staged(body.format(8)), launch_of(6), ones=True)) == [0xFFFFFFFF, 1, 2, 3, 4, 5]
    assert run(staged(body.format(4)), launch_of(6)).fault.kind is FaultKind.OUT_OF_BOUNDS


@pytest.mark.parametrize("size", ["16", "%r5", "%d5"])
def test_a_bulk_store_fills_with_zeros(size):
    body = f"mov.u32 %r5, 16; mov.u64 %d5, 16; @%p10 st.bulk.weak.shared::cta [tile+8], {size}, 0; {SHOW}"
    assert words(run(staged(body), launch_of(8))) == [0, 1, 0, 0, 0, 0, 6, 7]


def test_asynchronous_stores_and_reductions_reach_global_memory():
    body = "st.async.release.gpu.global.u32 [%d3], %r0; red.async.release.gpu.global.add.u32 [%d0], 2;"
    outcome = run(staged(body), launch_of(4))
    assert (words(outcome), words(outcome, "arg0")) == ([0, 1, 2, 3], [8, 1, 2, 3])


LOAD = """@%p10 mbarrier.arrive.expect_tx.shared.b64 _, [full], 16; add.u64 %d4, %d0, 16;
    @%p10 cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [tile], [%d4], 16, [full]; mov.u64 %d4, 0;"""
COPY = "add.u64 %d4, %d2, 16; cp.async.ca.shared.global [%r11], [%d4], 4; mov.u64 %d4, 0; cp.async.commit_group;"


@pytest.mark.parametrize(
    ("body", "has_landed"),
    [
        (LOAD + POLL, True),
        (LOAD, False),
        (LOAD + POLL.replace(", 0;", ", 1;").replace("@!%p0 bra POLL;", ""), False),
        (COPY + "cp.async.wait_group 0;", True),
        (COPY + "cp.async.wait_group 1;", False),
        (COPY + "cp.async.commit_group; cp.async.wait_group 1;", True),
        (
            COPY
            + "cp.async.mbarrier.arrive.shared.b64 [full]; bar.sync 0; @%p10 mbarrier.arrive.shared.b64 _, [full];"
            + POLL,
            True,
        ),
    ],
)
def test_late_work_lands_only_where_it_is_waited_for(body, has_landed):
    launch = launch_of(4, src=holding(np.arange(8, dtype=np.uint32)))
    assert words(run(staged(body + SHOW), launch)) == [4, 5, 6, 7]
    assert words(run(staged(body + SHOW), launch, late_work=True)) == ([4, 5, 6, 7] if has_landed else [0, 1, 2, 3])


def test_late_work_that_nobody_waits_for_lands_in_the_end():
    body = "@%p10 cp.async.bulk.global.shared::cta.bulk_group [%d1], [tile], 16; bar.sync 0; st.shared.u32 [%r11], 9;"
    assert words(run(staged(body), launch_of(4))) == [0, 1, 2, 3]
    assert words(run(staged(body), launch_of(4), late_work=True)) == [9] * 4


@pytest.mark.parametrize(("pending", "moved"), [(0, {}), (1, {"arg1": [0, 1, 2, 3]})])
def test_sensitivity_sees_a_result_that_depends_on_when_a_copy_lands(pending, moved):
    program = bind(parse_text(staged(f"{COPY} cp.async.wait_group {pending}; {SHOW}")))
    launch = launch_of(4, src=holding(np.arange(8, dtype=np.uint32)))
    sensitivity = Sensitivity(KernelRuns(program, program.kernels[0], launch, UNLIMITED, step_limit=1000))
    assert {name: each.tolist() for name, each in sensitivity.schedule_dependent_elements.items()} == moved
