"""`run` and `verify` on a cubin. Each faulty kernel has its correct twin."""

import json

import numpy as np
import pytest
from support.cli import document, ptxrw
from support.machine_code import cubin_of, module_of
from support.toolchain import program

from ptxrw.rewrite.catalogue import selected_rules
from ptxrw.rewrite.cubin_inspection import RULE_NAMES
from ptxrw.rewrite.options import Options
from ptxrw.sanitizer.defects import DefectKind

EXCHANGE = """.shared .u32 cells[64]; mov.u32 %r5, cells; mad.lo.u32 %r6, %r0, 4, %r5; st.shared.u32 [%r6], %r0;
    {barrier} xor.b32 %r7, %r0, {distance}; mad.lo.u32 %r6, %r7, 4, %r5; ld.shared.u32 %r9, [%r6];
    st.global.u32 [%d3], %r9;"""
MASKED = """{first} setp.lt.u32 %p0, %r0, %r2; @%p0 ld.global.v4.u32 {{%r9, %r10, %r11, %r12}}, [%d0];
    xor.b32 %r9, %r9, %r10; mad.lo.u32 %r9, %r11, %r12, %r9; st.global.u32 [%d3], %r9;"""
FLAG = """.shared .u32 flag, data; setp.eq.u32 %p0, %r0, 0; @%p0 st.shared.u32 [flag], 0; bar.sync 0;
    @%p0 st.shared.u32 [data], %r2; @%p0 st.release.cta.shared.u32 [flag], 1; setp.lt.u32 %p1, %r0, 32; @%p1 ret;
    {wait} ld.shared.u32 %r9, [data]; st.global.u32 [%d3], %r9;"""
WIDENED = """.shared .align 16 .u32 cells[256]; mov.u32 %r5, cells; mad.lo.u32 %r6, %r0, 16, %r5;
    st.shared.v4.u32 [%r6], {{%r0, %r1, %r2, %r3}}; bar.sync 0; st.shared.u32 [%r6+12], %r1; xor.b32 %r7, %r0, 32;
    mad.lo.u32 %r6, %r7, 16, %r5; ld.shared.v4.u32 {{%r9, %r10, %r11, %r12}}, [%r6];
    mad.lo.u32 %r9, %r9, %r10, %r11; xor.b32 %r9, %r9, {last}; st.global.u32 [%d3], %r9;"""
BODIES = {
    "block_barrier": EXCHANGE.format(barrier="bar.sync 0;", distance=32),
    "warp_barrier": EXCHANGE.format(barrier="bar.warp.sync -1;", distance=1),
    "too_small_a_barrier": EXCHANGE.format(barrier="bar.warp.sync -1;", distance=32),
    "zeroed": MASKED.format(first="".join(f"mov.u32 %r{number}, 0;" for number in range(9, 13))),
    "stale": MASKED.format(first=""),
    "past_the_end": "st.global.u32 [%d3+4], %r0;",
    "awaited": FLAG.format(wait="spin: ld.acquire.cta.shared.u32 %r5, [flag]; setp.eq.u32 %p2, %r5, 0; @%p2 bra spin;"),
    "not_awaited": FLAG.format(wait=""),
    "atomic_loop": """.shared .align 8 .u64 most; setp.eq.u32 %p0, %r0, 0; @%p0 st.shared.u64 [most], 0; bar.sync 0;
        cvt.u64.u32 %d4, %r0; red.shared.max.u64 [most], %d4; bar.sync 0; ld.shared.u32 %r9, [most];
        st.global.u32 [%d3], %r9;""",
    "widened_load": WIDENED.format(last="%r11"),
    "wide_load": WIDENED.format(last="%r12"),
    "unknown_instruction": "pmevent 1;",
}
FINDINGS = {
    "wide_load": ("shared-race", "LDS.128"),
    "too_small_a_barrier": ("shared-race", "LDS"),
    "stale": ("undefined-value", "STG"),
    "past_the_end": ("out-of-bounds-access", "STG"),
    "not_awaited": ("shared-race", "LDS"),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    program("nvdisasm")
    folder = tmp_path_factory.mktemp("cubin")
    (cubin := folder / "k.cubin").write_bytes(cubin_of(module_of(BODIES)))
    buffers = [{"buffer": "u32", "count": 64}, {"buffer": "u32", "count": 64, "fill": 0}]
    (launch := folder / "k.json").write_text(json.dumps({"grid": [1], "block": [64], "args": [*buffers, 40]}))
    return cubin, "--launch", launch


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_run_executes_a_cubin(files, device, tmp_path):
    outcome = ptxrw("run", *files, "--kernel", "block_barrier", "--device", device, "-o", tmp_path / "out.npz")
    assert outcome.exit_code == 0, outcome.stderr
    assert np.load(tmp_path / "out.npz")["arg1"].tolist() == [thread ^ 32 for thread in range(64)]


def test_run_refuses_the_options_of_an_assembler(files):
    assert "assembled already" in ptxrw("run", *files, "--device", "gpu", "--jit").stderr


@pytest.mark.parametrize("name", [name for name in BODIES if name != "unknown_instruction"])
def test_verify_reports_the_faulty_kernels_and_no_others(files, name):
    report = document("verify", *files, "--kernel", name)
    found = [(each["rule"], each["severity"]) for each in report["findings"]]
    assert found == ([(FINDINGS[name][0], "error")] if name in FINDINGS else [])
    assert report["verdict"] == ("findings" if name in FINDINGS else "clean")
    assert all(FINDINGS[name][1] in each["excerpt"] for each in report["findings"])


def test_verify_guesses_a_launch(files):
    assert document("verify", files[0], "--kernel", "zeroed")["verdict"] == "clean"
    (finding,) = document("verify", files[0], "--kernel", "too_small_a_barrier")["findings"]
    assert finding["rule"] == "shared-race"


def test_an_unknown_instruction_makes_the_verdict_unknown_and_is_named(files):
    report = document("verify", *files, "--kernel", "unknown_instruction")
    assert report["verdict"] == "unknown"
    assert "PMTRIG" in " ".join(report["not_checked"])


def test_every_defect_is_reported_under_a_rule():
    assert set(RULE_NAMES) == set(DefectKind)
    assert set(RULE_NAMES.values()) <= {rule.name for rule in selected_rules(Options(deep=True))}
