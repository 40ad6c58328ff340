import pytest
from support.kernels import kernel, line_of
from support.rules import findings


@pytest.mark.parametrize(
    ("load", "use", "is_fault"),
    [
        ("ld.global.b16 %f1, [%d1];", "add.f32 %f2, %f1, %f1;", True),
        ("ld.global.v2.b16 {%f0, %f1}, [%d1];", "setp.lt.f32 %p1, %f1, 1.0;", True),
        ("ld.global.u16 %r1, [%d1];", "mov.b32 %f1, %r1; cvt.rn.f16.f32 %h1, %f1;", True),
        ("ld.global.b32 %d2, [%d1];", "mul.f64 %d3, %d2, %d2;", True),
        ("ld.global.u16 %r1, [%d1];", "shl.b32 %r2, %r1, 16; add.f32 %f2, %r2, %r2;", False),
        ("ld.global.u16 %r1, [%d1];", "cvt.rn.f32.u32 %f2, %r1;", False),
        ("ld.global.u16 %r1, [%d1];", "add.f16x2 %r2, %r1, %r1;", False),
        ("ld.global.b16 %f1, [%d1];", "st.global.f32 [%d1], %f1;", True),
        ("ld.global.b16 %f1, [%d1];", "st.global.b32 [%d1], %f1;", False),
        ("ld.global.u16 %h1, [%d1];", "cvt.u32.u16 %r1, %h1; add.f32 %f2, %r1, %r1;", True),
        ("ld.global.u16 %h1, [%d1];", "cvt.u32.u16 %r1, %h1; mov.b32 %r2, {0, %h1}; add.f32 %f2, %r2, %r2;", False),
        ("ld.global.b16 %f1, [%d1];", "mov.f32 %f1, 1.0; add.f32 %f2, %f1, %f1;", False),
    ],
)
def test_padded_bits_are_no_float(load, use, is_fault):
    text = kernel(f"ld.param.u64 %d1, [src];\n{load}\n{use}")
    assert [each.line for each in findings(text, "narrow-load-as-float")] == [line_of(text, load)] * is_fault
