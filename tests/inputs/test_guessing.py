"""Launches that are guessed from a kernel."""

import pytest
from support.kernels import CORPUS, kernel
from support.programs import program_of
from support.running import threaded

from ptxrw.inputs.guessing import candidate_launches, fitted_launches
from ptxrw.launch import Buffer, Scalar, launch_from_json, launch_to_json
from ptxrw.machine.grid import run_grid
from ptxrw.undecided import UndecidedError


def guessed(text, **options):
    program = program_of(text)
    launch = next(fitted_launches(program, candidate_launches(program, program.kernels[0], **options)))
    run = run_grid(program, launch_from_json(launch_to_json(launch)))
    assert run.fault is None
    return launch, run


MASKED = """
    setp.lt.u32 %p0, %r1, %r2; @%p0 ld.global.b32 %r4, [%d2]; mov.b32 {%h0, %h1}, %r4;
    cvt.f32.f16 %f0, %h0; @%p0 st.global.f32 [%d3], %f0;
"""


def test_pointers_get_buffers_of_their_type_and_masks_are_partly_off():
    launch, run = guessed(threaded(MASKED))
    assert [buffer.type.name for buffer in launch.buffers.values()] == ["f16", "f32"]
    assert 0 < run.extents["arg1"].end < 4 * launch.grid.volume * launch.block.volume
    assert launch.args[1].size < 2 * run.extents["arg1"].end


def test_directives_and_given_scalars_are_kept():
    text = threaded(MASKED, directives=".reqntid 8, 4 .reqnctapercluster 4")
    launch, run = guessed(text, scalars={2: Scalar(3)})
    assert (launch.block, launch.grid, run.extents["arg1"].end) == ((8, 4, 1), (4, 1, 1), 12)


def test_a_64_bit_size_is_no_pointer():
    body = """
        ld.param.u64 %d0, [out]; ld.param.u64 %d1, [offset]; cvta.to.global.u64 %d0, %d0;
        add.u64 %d0, %d0, %d1; st.global.u8 [%d0], 1;
    """
    launch, _ = guessed(kernel(body, "u64 out, u64 offset"))
    assert [type(argument) for argument in launch.args] == [Buffer, Scalar]


def test_the_fields_of_a_struct():
    body = "ld.param.f32 %f0, [job+4]; ld.param.u64 %d0, [job+16]; st.global.f32 [%d0], %f0;"
    _, run = guessed(kernel(body, "align 8 .b8 job[24]"))
    (written,) = run.buffers.values()
    assert written.read(0, 4).view("f4")[0] > 0


def test_indices_are_tamed_and_dynamic_shared_memory_is_measured():
    body = """
        ld.global.u32 %r4, [%d2]; mad.wide.u32 %d4, %r4, 4, %d1; st.global.u32 [%d4], 1;
        mov.u32 %r5, more; mad.lo.u32 %r5, %r0, 4, %r5; st.shared.u32 [%r5], 1;
    """
    launch, _ = guessed(threaded(body, before=".extern .shared .b8 more[];", directives=".maxntid 64"))
    assert (launch.args[0].repeated[:3], launch.shared) == ((0, 1, 2), 256)


def test_a_kernel_that_always_faults_has_no_launch():
    with pytest.raises(UndecidedError, match="trap"):
        guessed(threaded("trap;"))


def test_the_leaking_pack_needs_no_launch_file():
    _, run = guessed((CORPUS / "masked_pack.ptx").read_text())
    assert any(extent.written for extent in run.extents.values())


def test_a_double_that_is_kept_on_the_stack_is_no_pointer():
    body = ".local .f64 kept; ld.param.f64 %d1, [scale]; st.local.f64 [kept], %d1;"
    launch, _ = guessed(kernel(body, "f64 scale"))
    assert launch.buffers == {}


def test_tiles_that_are_staged_in_shared_memory_get_the_type_of_the_product():
    body = """
        mov.u32 %r10, tile; mad.lo.u32 %r10, %r0, 8, %r10; ld.global.b32 %r4, [%d2]; st.shared.b32 [%r10], %r4;
        cp.async.ca.shared.global [%r10+4], [%d3], 4;
        mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {%f0, %f1, %f2, %f3},
            {%r5, %r6}, {%r7}, {%f0, %f1, %f2, %f3};
    """
    program = program_of(threaded(body, before=".shared .align 8 .b8 tile[1024];"))
    launch = next(candidate_launches(program, program.kernels[0]))
    assert [buffer.type.name for buffer in launch.buffers.values()] == ["bf16", "bf16"]


def test_blocks_and_grids_extend_along_the_axes_that_are_read():
    program = program_of(kernel("mov.u32 %r0, %tid.y; mov.u32 %r1, %ctaid.z;", directives=".maxntid 128"))
    launch = next(candidate_launches(program, program.kernels[0]))
    assert (launch.block, launch.grid) == ((32, 4, 1), (1, 1, 2))
