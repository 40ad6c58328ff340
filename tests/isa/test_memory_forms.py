"""What the table says of instructions on memory, control, warps and tensor cores, without running them."""

import pytest
from support.kernels import kernel
from support.programs import operation_of, routine_of

from ptxrw.ir.effects import Effect
from ptxrw.ir.steps import Atomic, Call, Jump, Sample
from ptxrw.terms.operators import Operator


def names(registers):
    return " ".join(register.name for register in registers)


@pytest.mark.parametrize(
    ("statement", "writes", "reads"),
    [
        ("mov.b32 {_, %h1}, %r1;", "%h1", "%r1"),
        ("ld.global.L2::cache_hint.v2.b32 {%r0, %r1}, [%d0+8], %d1;", "%r0 %r1", "%d0 %d1"),
        ("bar.red.popc.u32 %r0, %r1, %r2, !%p0;", "%r0", "%r1 %r2 %p0"),
        ("mbarrier.try_wait.phase_type::primary.b64 %p0|%p1, %b0, [%d0], %d1;", "%p0 %p1 %b0", "%d0 %d1"),
        (
            "tex.level.2d.v4.f32.f32 {%f0, %f1, %f2, %f3}|%p0, [%d0, {%f4, %f5}], %f6;",
            "%f0 %f1 %f2 %f3 %p0",
            "%d0 %f4 %f5 %f6",
        ),
        ("sust.b.1d.b32.trap [%d0, {%r0}], {%r1};", "", "%d0 %r0 %r1"),
        (
            "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%r0, %r1}, %d0, %d1, %p0, 1, 1, 0, 0;",
            "%r0 %r1",
            "%r0 %r1 %d0 %d1 %p0",
        ),
        ("tcgen05.ld.red.sync.aligned.32x32b.x2.max.u32 {%r0, %r1}, %r2, [%r3];", "%r0 %r1 %r2", "%r3"),
        ("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r0, 32;", "", "%r0"),
        ("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%d0, {%r0}], [%r1];", "", "%d0 %r0 %r1"),
        ("multimem.ld_reduce.add.v2.f32 {%f0, %f1}, [%d0];", "%f0 %f1", "%d0"),
    ],
)
def test_registers_written_and_read(statement, writes, reads):
    operation = operation_of(statement)
    assert (names(operation.writes), names(operation.reads)) == (writes, reads)


@pytest.mark.parametrize(
    "statement",
    [
        "mov.u8 %h0, 0;",
        "ld.relaxed.global.u32 %r0, [%d0];",
        "ld.acquire.gpu.local.u32 %r0, [%d0];",
        "ld.global.ca.L1::evict_last.u32 %r0, [%d0];",
        "ld.shared.v4.b64 {%d0, %d1, %d2, %d3}, [%r0];",
        "ld.global.u32 %r0, [%d0], %d1;",
        "st.const.u32 [%d0], %r0;",
        "atom.add.s64 %d0, [%d1], 1;",
        "red.shared.add.v2.f32 [%r0], {%f0, %f1};",
        "mbarrier.arrive.release.b64 _, [%d0];",
        "cp.async.ca.global.shared [%d0], [%r0], 4;",
        "mma.sync.aligned.m8n8k16.col.row.s32.s8.s8.s32 {%r0, %r1}, {%r2}, {%r3}, {%r0, %r1};",
    ],
)
def test_refused_spellings_fit_no_form(statement):
    assert operation_of(statement).form is None


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("bar.sync 16;", "the barrier's number must be from 0 to 15, not 16"),
        ("bar.red.or.pred %p0, 0, 33, %p1;", "the number of threads must be a multiple of 32, not 33"),
        ("bar.red.or.pred %p0, 0, 1;", None),
        ("cp.async.cg.shared.global [%r0], [%d0], 8;", "it copies 16 bytes, not 8"),
        ("cp.async.ca.shared.global [%r0], [%d0], 4, 8;", "the size of the source must be from 0 to 4, not 8"),
        ("cp.async.ca.shared.global.L2::cache_hint [%r0], [%d0], 4, 8;", None),
    ],
)
def test_constants_out_of_range(statement, cause):
    operation = operation_of(statement)
    assert operation.form.check(operation) == cause


@pytest.mark.parametrize("special", ["%clock", "%globaltimer_lo", "%warpid", "%smid"])
def test_a_changing_special_is_sampled(special):
    operation = operation_of(f"mov.u32 %r0, {special};")
    sample, assignment = operation.steps()
    assert isinstance(sample, Sample)
    assert assignment.value is sample.result
    assert Effect.OTHER in operation.effects


def test_a_vector_atomic_is_aligned_as_a_whole_and_atomic_by_element():
    steps = operation_of("red.global.add.v2.f32 [%d0], {%f0, %f1};").steps()
    assert [(type(step), step.access.size, step.access.alignment) for step in steps] == [(Atomic, 4, 8), (Atomic, 4, 4)]


def test_an_indexed_branch_lists_its_positions():
    routine = routine_of(kernel("table: .branchtargets two, one;\nbrx.idx %r0, table;\none: exit;\ntwo: trap;"))
    (jump,) = routine.operations[0].steps()
    assert isinstance(jump, Jump)
    assert jump.positions == (2, 1)


def test_a_call_writes_its_results_and_spoils_the_carry():
    text = kernel("call (%r0), f, (%r1, 7);", before=".func (.reg .b32 out) f(.reg .b32 a, .reg .b32 b);")
    operation = routine_of(text).operations[0]
    call, assignment, carry = operation.steps()
    assert isinstance(call, Call)
    assert (names(operation.writes), names(operation.reads), call.arguments[1].value) == ("%r0 CC.CF", "%r1", 7)
    assert assignment.value is call.results[0]
    assert carry.value.operator is Operator.UNDEFINED
