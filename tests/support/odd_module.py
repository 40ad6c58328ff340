"""A module that ptxas accepts, written with every form of syntax that compilers seldom use."""

ODD_MODULE = """\
/* A block comment
   over two lines. */
# 1 "odd.cu"
.version 8.5 .target sm_90a, texmode_independent
.address_size/**/64
.file 1 "a // b;{.cu", 1700000000, 42
.pragma "nounroll";

.extern .func (.param .b32 status) vprintf(.param .b64 format, .param .b64 values)
.extern .func stop() .noreturn;
.global .attribute(.managed) .align 8 .u32 table[2][2] = {{1, -2}, {0x3, 0b100 << 1}}, spare[WARP_SZ];
.align 4 .const .f64 reals[] = {1.5, -.5e-3, 0d3FF0000000000000, (1.0 + 2.0) / 4.0};
.global .u64 pointers[2] = {generic(table) + 4, table};
.global .u8 bytes[] = {0xFF(table), 0xFF00(generic(table) + 1), 017, 5 % 3, 1 < 2 ? 3 : (.u64)4};
.global .texref image;
.global .samplerref sampler = {addr_mode_0 = clamp_to_border, filter_mode = nearest};
.global .surfref surface;
.extern .shared .align 16 .b8 dynamic[];

.visible .func (.reg .b32 twice) double(.reg .b32 once) { add.s32 twice, once, once; ret; }
.visible .func (.reg .b32 twice) doubled(.reg .b32 once);
.alias doubled, double;

.visible .entry odd( // the kernel
    .param .u64 .ptr.global.align 16 out, // written
    .param .align 8 .b8 pair[16] /* by value */
) .maxntid 64, 1, 1 .minnctapersm 2 .pragma "nounroll";
{
    .reg.b32 %r<9>; .reg .b64 %d<4>; .reg .pred %p<3>; .reg .f32 %f<5>; .reg .v2 .b32 both;
    .loc 1 7 3
    .loc 1 2 5, function_name $name + 1, inlined_at 1 7 3
    ld.param.u64 %d1, [out]; mov.u32 %r1, %tid .x;
    add /* inside */ .s32%r2,
        %r1, // across lines
        -4;
    setp.lt.and.s32 %p1|%p2, %r1, WARP_SZ * 2, !%p0;
    @ ! %p1 bra done;
    ld.global.L1::evict_last.L2::128B.v2.b32 {%r3, _}, [%d1+-8];
    ld.global.u32 both.x, spare[3];
    vadd.s32.u32.s32.sat %r4, %r1.b0, %r2.h1;
    tex.2d.v4.f32.s32 {%f1, %f2, %f3, %f4}|%p2, [image, sampler, {%r1, %r2}];
    sust.b.1d.b32.trap [surface, {%r1}], {%r3};
    cp.async.bulk.prefetch.tensor.2d.L2.global [%d1, {%r1, %r2}];
    mov.u64 %d2, double;
    {
        shape : .callprototype (.reg .b32 _) _ (.reg .b32 _);
        callees: .calltargets double;
        call (%r5), %d2, (%r4), shape;
        call.uni (%r6), %d2, (%r5), callees;
        {}
    }
    cases: .branchtargets case<2>, done;
    brx.idx %r6, cases;
case0: case1: mov.f32 %f1, 0f3F800000;
    st.global.f32 [%d1], %f1;
done: ret; // the end
}
.section .debug_str { $name: .b8 95, 102, 0 $end: }
.section .debug_loc {
.b32 $end - $name .b64 .debug_str+1 // an offset
.b8 -1
}
"""
