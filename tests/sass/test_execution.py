"""Machine code leaves in memory what its PTX does. Each kernel turns the thread's word of src into %r9."""

import numpy as np
import pytest
from support.machine_code import machine_program, module_of
from support.programs import program_of
from support.running import launch_of, words

from ptxrw.machine.grid import run_grid
from ptxrw.machine.settings import Order, Settings

DECLARATIONS = r"""
.const .align 4 .u32 primes[4] = {2, 3, 5, 7};
.const .align 4 .u32 squares[4] = {1, 4, 9, 16};
.global .align 4 .u32 table[4] = {10, 20, 30, 40};
.global .align 8 .u64 pointer = generic(table);
.global .align 1 .b8 format[4] = {37, 100, 10, 0};
.extern .shared .align 16 .b8 dynamic[];
.extern .func (.param .b32 count) vprintf(.param .b64 text, .param .b64 values);
.func (.param .b32 y) twice(.param .b32 x)
{ .reg .b32 %x; ld.param.b32 %x, [x]; shl.b32 %x, %x, 1; st.param.b32 [y], %x; ret; }
.func (.param .b32 y) negated(.param .b32 x)
{ .reg .b32 %x; ld.param.b32 %x, [x]; neg.s32 %x, %x; st.param.b32 [y], %x; ret; }
.func (.param .b32 y) fibonacci(.param .b32 x)
{
.reg .b32 %x, %y, %z; .reg .pred %small;
ld.param.b32 %x, [x]; setp.lt.u32 %small, %x, 2; @%small bra done;
sub.u32 %y, %x, 1; { .param .b32 a, b; st.param.b32 [a], %y; call (b), fibonacci, (a); ld.param.b32 %y, [b]; }
sub.u32 %z, %x, 2; { .param .b32 a, b; st.param.b32 [a], %z; call (b), fibonacci, (a); ld.param.b32 %z, [b]; }
add.u32 %x, %y, %z;
done: st.param.b32 [y], %x; ret;
}
.global .align 8 .u64 functions[2] = {twice, negated};
"""
WIDE = "mul.lo.u32 %r5, %r4, 0x9e3779b9; mov.b64 %d4, {%r4, %r5}; mov.b64 %d5, {%r5, %r4};"
FOLDED = "mov.b64 {%r7, %r8}, %d6; xor.b32 %r9, %r7, %r8;"
BODIES = {
    "three_wide_addends": f"{WIDE} add.u64 %d6, %d4, %d5; not.b64 %d7, %d4; sub.u64 %d6, %d6, %d7; {FOLDED}",
    "scaled_difference": f"{WIDE} shl.b64 %d6, %d4, 3; sub.u64 %d6, %d5, %d6; {FOLDED}",
    "wide_comparison": f"{WIDE} setp.le.s64 %p0, %d4, %d5; selp.b64 %d6, %d4, 7, %p0; {FOLDED}",
    "uniform_arithmetic": """mov.u32 %r5, %ctaid.x; mad.lo.u32 %r5, %r5, %r2, 0xfffffff0; mul.wide.u32 %d4, %r5, %r5;
        add.u64 %d6, %d4, 0xffffffff; shr.u64 %d6, %d6, 5;"""
    + FOLDED,
    "packed_difference": """mov.b32 {%h0, %h1}, %r2; neg.s16 %h0, %h0; neg.s16 %h1, %h1; mov.b32 %r5, {%h0, %h1};
        add.s16x2 %r9, %r4, %r5;""",
    "special_registers": """mov.u32 %r5, %lanemask_lt; mov.u32 %r6, %nctaid.x; mov.u32 %r7, %dynamic_smem_size;
        mad.lo.u32 %r9, %r5, %r6, %r7; mov.u32 %r5, %laneid; add.u32 %r9, %r9, %r5;""",
    "constants": """and.b32 %r5, %r0, 3; mov.u64 %d4, squares; mad.wide.u32 %d4, %r5, 4, %d4; ld.const.u32 %r9, [%d4];
        ld.const.u32 %r6, [primes+8]; add.u32 %r9, %r9, %r6;""",
    "generic_spaces": """.shared .u32 cells[64]; .local .u32 own; mov.u64 %d4, cells; mad.wide.u32 %d4, %r0, 4, %d4;
        cvta.shared.u64 %d4, %d4; cvta.local.u64 %d5, own; cvta.const.u64 %d6, squares; st.u32 [%d4], %r0;
        st.u32 [%d5], %r4; and.b32 %r5, %r4, 3; setp.eq.u32 %p0, %r5, 0; setp.eq.u32 %p1, %r5, 1;
        selp.b64 %d4, %d4, %d5, %p0; selp.b64 %d4, %d6, %d4, %p1; ld.u32 %r9, [%d4];
        isspacep.shared %p2, %d4; @%p2 add.u32 %r9, %r9, 1000; isspacep.local %p2, %d4; @%p2 not.b32 %r9, %r9;""",
    "variables": "ld.global.u64 %d4, [pointer]; ld.u32 %r9, [%d4+4]; ld.u32 %r5, [table]; add.u32 %r9, %r9, %r5;",
    "narrow_accesses": "ld.global.s8 %r5, [%d2+3]; ld.global.u16 %r6, [%d2]; sub.u32 %r9, %r5, %r6;",
    "shared_memory": """.shared .u32 cells[64]; mov.u32 %r5, cells; mov.u32 %r6, dynamic; shl.b32 %r7, %r0, 2;
        add.u32 %r10, %r5, %r7; st.shared.u32 [%r10], %r4; add.u32 %r10, %r6, %r7; st.shared.u32 [%r10], %r0;
        bar.sync 0; xor.b32 %r7, %r7, 132; add.u32 %r5, %r5, %r7; add.u32 %r6, %r6, %r7;
        ld.shared.u32 %r5, [%r5]; ld.shared.u32 %r6, [%r6]; add.u32 %r9, %r5, %r6;""",
    "local_array": """.local .align 16 .u32 own[4]; st.local.v4.u32 [own], {%r0, %r1, %r2, %r4}; and.b32 %r5, %r4, 12;
        mov.u32 %r6, own; add.u32 %r6, %r6, %r5; ld.local.u32 %r9, [%r6];""",
    "stack_allocation": """and.b32 %r5, %r2, 0x78; cvt.u64.u32 %d4, %r5; alloca.u64 %d4, %d4, 8; and.b32 %r5, %r4, 12;
        st.local.v2.u32 [%d4], {%r0, %r4}; st.local.v2.u32 [%d4+8], {%r1, %r2}; cvt.u64.u32 %d5, %r5;
        add.u64 %d4, %d4, %d5; ld.local.u32 %r9, [%d4];""",
    "atomics": """.shared .align 8 .u64 total; st.shared.u64 [total], 0; bar.sync 0; cvt.u64.u32 %d4, %r4;
        atom.shared.max.u64 %d5, [total], %d4; bar.sync 0; ld.shared.u32 %r9, [total];
        atom.global.cas.b32 %r5, [%d3], 0, %r4; atom.global.min.s32 %r5, [%d3], 5; atom.global.inc.u32 %r6, [%d3], 9;
        add.u32 %r9, %r9, %r5; add.u32 %r9, %r9, %r6;""",
    "reducing_barriers": """setp.lt.s32 %p0, %r4, 0; bar.red.popc.u32 %r9, 0, %p0; bar.red.and.pred %p1, 1, 64, %p0;
        bar.red.or.pred %p2, 2, %p0; @%p1 add.u32 %r9, %r9, 100; @%p2 add.u32 %r9, %r9, 1000;""",
    "divergent_loop": """and.b32 %r5, %r4, 15; mov.u32 %r9, 1;
        again: mad.lo.u32 %r9, %r9, 3, %r5; sub.s32 %r5, %r5, 1; setp.gt.s32 %p0, %r5, 0; @%p0 bra again;""",
    "jump_table": """and.b32 %r5, %r4, 3; cases: .branchtargets a, b, c, b; mov.u32 %r9, %r4; brx.idx %r5, cases;
        a: ld.global.u32 %r9, [table]; b: mul.lo.u32 %r9, %r9, %r9; c:""",
    "recursion": """and.b32 %r5, %r4, 7;
        { .param .b32 a, b; st.param.b32 [a], %r5; call (b), fibonacci, (a); ld.param.b32 %r9, [b]; }""",
    "function_pointers": """and.b32 %r5, %r4, 1; mov.u64 %d4, functions; mad.wide.u32 %d4, %r5, 8, %d4;
        ld.global.u64 %d4, [%d4]; { .param .b32 a, b; shape: .callprototype (.param .b32 _) _ (.param .b32 _);
        st.param.b32 [a], %r4; call (b), %d4, (a), shape; ld.param.b32 %r9, [b]; }""",
    "printing": """.local .align 8 .u32 own[2]; st.local.u32 [own], %r1; cvta.local.u64 %d4, own;
        cvta.global.u64 %d5, format; { .param .b64 a, b; .param .b32 c; st.param.b64 [a], %d5; st.param.b64 [b], %d4;
        call (c), vprintf, (a, b); ld.param.b32 %r9, [c]; }""",
}
MODULE = module_of(
    {name: f"ld.global.u32 %r4, [%d2];\n{body}\nst.global.u32 [%d3], %r9;" for name, body in BODIES.items()},
    DECLARATIONS,
)
EDGES = [0, 1, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF]
SOURCE = {"buffer": "u32", "values": EDGES + np.random.default_rng(0).integers(2**32, size=123).tolist()}


@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize("name", BODIES)
def test_machine_code_computes_what_its_ptx_does(name, level):
    launch = launch_of(block=64, grid=2, n=0x12345678, src=SOURCE, kernel=name, shared=256)
    expected = run_grid(program_of(MODULE), launch, Settings())
    actual = run_grid(machine_program(MODULE, level), launch, Settings(junk=1))
    assert words(actual) == words(expected)
    assert any(words(actual))
    assert sorted(actual.printed.split()) == sorted(expected.printed.split())


LONG_DIVERGENCE = module_of(
    {
        "k": """mov.u32 %r9, 0; setp.ne.u32 %p0, %r0, 0; @%p0 bra joined;
        again: .pragma "nounroll"; mad.lo.u32 %r9, %r9, 3, 1; sub.u32 %r2, %r2, 1; setp.ne.u32 %p1, %r2, 0;
        @%p1 bra again;
        joined: shfl.sync.idx.b32 %r9, %r9, 0, 31, -1; st.global.u32 [%d3], %r9;"""
    }
)


@pytest.mark.parametrize("order", [Order.LOCK_STEP, Order.LANES_BACKWARD])
def test_lanes_wait_at_a_convergence_barrier_under_any_schedule(order, monkeypatch):
    monkeypatch.setattr("ptxrw.machine.scheduler._SLICE", 20)
    run = run_grid(machine_program(LONG_DIVERGENCE), launch_of(n=20), Settings(order=order))
    assert words(run) == [(3**20 - 1) // 2] * 32
