"""Kernels that ptxas 13.0 miscompiles are wrong on a Hopper GPU, and right after their fix."""

import numpy as np
import pytest
from support.kernels import kernel
from support.launches import buffer, launch
from support.programs import program_of
from support.rules import fixed
from support.toolchain import ptxas_of

from ptxrw.gpu.images import Assembler

pytestmark = pytest.mark.gpu


def before_and_after(gpu, text, arguments):
    if gpu.device.capability != 90:
        pytest.skip("the faults were seen on sm_90")
    ptxas = ptxas_of((13, 0))
    texts = text, fixed(text, "ptxas", ptxas_release=ptxas.release)
    return [gpu.run(program_of(each), arguments, Assembler(ptxas)).buffers["arg0"].to_array() for each in texts]


def test_a_pair_that_is_computed_again_for_one_half(gpu):
    """Both halves are read. The words in between use up the registers, so that ptxas repeats the addition."""
    loads = "".join(f"ld.volatile.global.b32 %r{10 + index}, [%d0+{32 + 4 * index}];" for index in range(18))
    stores = "".join(f"st.volatile.global.b32 [%d0+{32 + 4 * index}], %r{27 - index};" for index in range(18))
    body = f"""
        ld.param.u64 %d0, [out]; cvta.to.global.u64 %d0, %d0; mov.u32 %r0, %tid.x; mad.wide.u32 %d0, %r0, 128, %d0;
        ld.global.v2.b32 {{%r1, %r2}}, [%d0];
        mov.b32 %r3, 0x00030005; add.s16x2 %r4, %r1, %r3; mov.b32 {{%h1, %h2}}, %r4;
        st.volatile.global.b16 [%d0+8], %h1; st.volatile.global.b16 [%d0+10], %h2;
        {loads} {stores}
        st.volatile.global.b16 [%d0+12], %h1; st.volatile.global.b16 [%d0+14], %h2;
        st.volatile.global.b32 [%d0+16], %r1; st.volatile.global.b32 [%d0+20], %r2;
    """
    text = kernel(body, "u64 out", version="8.0", directives=".maxnreg 24")
    before, after = before_and_after(gpu, text, launch(buffer("u16", 64, fill=100), block=1))
    assert after[4:8].tolist() == [105, 103, 105, 103]
    assert before[4:8].tolist() != [105, 103, 105, 103]


def test_a_fragment_that_is_computed_under_a_running_product(gpu):
    """B is all ones, and A is all `step % 4`. Each step adds 16 times that, four times over."""
    steps, blocks = 30, 528
    sums = ", ".join(f"%sum{index}" for index in range(128))
    fragment = "{%r20, %r21, %r22, %r23}"
    product = f"wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {{{sums}}}, {fragment}, %d1, 1, 1, 1, 0;"
    body = f"""
        .reg .f32 %sum<128>; .shared .align 128 .b8 ones[8192]; .shared .align 16 .b8 table[64];
        ld.param.u32 %r2, [steps]; mov.u32 %r0, %tid.x; mov.u32 %r1, ones; mad.lo.u32 %r3, %r0, 64, %r1;
        mov.b32 %r4, 0x3C003C00;
        {"".join(f"st.shared.v4.b32 [%r3+{16 * index}], {{%r4, %r4, %r4, %r4}};" for index in range(4))}
        and.b32 %r5, %r0, 3; cvt.rn.f32.u32 %f1, %r5; cvt.rn.f16x2.f32 %r4, %f1, %f1;
        mov.u32 %r6, table; mad.lo.u32 %r7, %r5, 16, %r6; setp.lt.u32 %p2, %r0, 4;
        @%p2 st.shared.v4.b32 [%r7], {{%r4, %r4, %r4, %r4}};
        fence.proxy.async.shared::cta; bar.sync 0;
        shr.u32 %r1, %r1, 4; and.b32 %r1, %r1, 0x3FFF; cvt.u64.u32 %d1, %r1; or.b64 %d1, %d1, 0x1000080000;
        {"".join(f"mov.f32 %sum{index}, 0.0;" for index in range(128))}
        again: .pragma "nounroll";
        and.b32 %r5, %r2, 3; mad.lo.u32 %r7, %r5, 16, %r6; ld.shared.v4.b32 {{%r10, %r11, %r12, %r13}}, [%r7];
        wgmma.wait_group.sync.aligned 0;
        mov.b32 %r20, %r10; mov.b32 %r21, %r11; mov.b32 %r22, %r12; mov.b32 %r23, %r13;
        wgmma.fence.sync.aligned; {product * 4} wgmma.commit_group.sync.aligned;
        sub.u32 %r2, %r2, 1; setp.ne.u32 %p1, %r2, 0; @%p1 bra again;
        wgmma.wait_group.sync.aligned 0;
        ld.param.u64 %d0, [out]; mov.u32 %r8, %ctaid.x; mad.lo.u32 %r8, %r8, 128, %r0; mad.wide.u32 %d0, %r8, 4, %d0;
        st.global.f32 [%d0], %sum0;
    """
    text = kernel(body, "u64 out, u32 steps", target="sm_90a", version="8.0", directives=".reqntid 128")
    arguments = launch(buffer("f32", 128 * blocks, fill=0), steps, grid=blocks, block=128)
    before, after = before_and_after(gpu, text, arguments)
    expected = 64 * sum(step % 4 for step in range(1, steps + 1))
    assert np.all(after == expected)
    assert np.any(before != expected)
