import pytest
from support.kernels import kernel, line_of
from support.rules import findings, fixed
from support.toolchain import assert_assembles

from ptxrw.toolchain import Release

RULE = "ptxas-dropped-copy"
LOAD = "ld.shared.v4.b32 {%r10, %r11, %r12, %r13}, [%r1];"
PRODUCT = """wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0, %f1, %f2, %f3}, {%r20, %r21, %r22, %r23}, %d1, 1, 1, 1, 0;
    wgmma.commit_group.sync.aligned;"""


def wait(groups):
    return f"wgmma.wait_group.sync.aligned {groups};"


def copy(form="mov.b32 {}, {};", to=20, source=10):
    return "\n".join(form.format(f"%r{to + index}", f"%r{source + index}") for index in range(4))


def loop(*statements, before=""):
    body = "\n".join(statements)
    return kernel(
        f"""ld.param.u64 %d0, [dst]; ld.param.u64 %d1, [src]; ld.param.u32 %r2, [n]; mov.u32 %r1, tile;
        setp.eq.u32 %p2, %r2, 9; mov.f32 %f0, 0.0; mov.f32 %f1, 0.0; mov.f32 %f2, 0.0; mov.f32 %f3, 0.0; {before}
        again:\n{body}
        add.u32 %r1, %r1, 16; sub.u32 %r2, %r2, 1; setp.ne.u32 %p1, %r2, 0; @%p1 bra again;
        {wait(0)} st.global.v4.f32 [%d0], {{%f0, %f1, %f2, %f3}};""",
        target="sm_90a",
        version="8.0",
        before=".shared .align 128 .b8 tile[4096];",
    )


PREFETCHING = loop(LOAD, wait(0), copy(), PRODUCT)


def found(text, release="13.0.88"):
    return findings(text, RULE, notes=True, ptxas_release=Release.parse(release))


@pytest.mark.parametrize(
    "text",
    [
        PREFETCHING,
        loop(LOAD, wait(0), copy(), PRODUCT, wait(1)),
        loop(LOAD, wait(0), copy("add.s32 {}, {}, 0;"), PRODUCT),
        loop(LOAD, copy(to=30), wait(0), copy(source=30), PRODUCT),
        loop(copy(to=30), LOAD, wait(0), copy(source=30), PRODUCT, before=LOAD),
        loop(LOAD, wait(0), copy(), PRODUCT, "@%p2 bra on;", wait(0), "on:"),
    ],
    ids=["plain", "short wait", "adds zero", "two copies", "carried", "wait on one path"],
)
def test_a_copy_that_protects_a_running_product_is_kept(text):
    assert [each.severity for each in found(text)] == ["warning"]
    repaired = fixed(text, RULE, ptxas_release=Release.parse("13.0.88"))
    assert repaired.count("prmt.b32") == 4
    assert found(repaired) == []
    assert_assembles(repaired)


def test_the_finding_names_the_copy_the_load_and_the_product():
    (finding,) = found(PREFETCHING, "12.4")
    lines = [line_of(PREFETCHING, part) for part in ("mov.b32 %r20", LOAD, "mma_async")]
    assert [finding.line, *(each.line for each in finding.related)] == lines


@pytest.mark.parametrize(
    "text",
    [
        loop(wait(0), LOAD, copy(), PRODUCT),
        loop(LOAD, copy(), PRODUCT, wait(0)),
        loop(wait(0), copy(), PRODUCT, before=LOAD),
        loop(LOAD, wait(0), copy("xor.b32 {}, {}, %r2;"), PRODUCT),
        loop(LOAD, copy(), PRODUCT, LOAD, wait(0), copy(), PRODUCT, wait(0)),
        loop(copy("mov.b32 {}, 7; // {}", to=10), wait(0), copy(), PRODUCT),
    ],
    ids=["waits first", "waits last", "invariant", "computed", "another load", "constant"],
)
def test_a_source_that_is_not_written_under_the_product_is_sound(text):
    assert found(text) == []


def test_a_sound_release_is_silent():
    assert found(PREFETCHING, "13.3.73") == []
