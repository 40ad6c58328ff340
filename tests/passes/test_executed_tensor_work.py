"""Runs that go on past `wgmma` and tensor copies, and see what those access. `// here` is the line of the finding."""

import pytest
from support.kernels import line_of
from support.running import launch_of, threaded
from support.twins import right_and_wrong

from ptxrw.rewrite.catalogue import PASSES
from ptxrw.rewrite.inspection import inspect
from ptxrw.rewrite.options import Options
from ptxrw.syntax.source import Source

SETUP = """
.shared .align 1024 .b8 tile[4096]; .shared .u64 full;
mov.u32 %r10, tile; mad.lo.u32 %r11, %r0, 4, %r10; setp.eq.u32 %p10, %r0, 0;
bfe.u32 %r12, %r10, 4, 14; or.b32 %r12, %r12, 0x80000; mov.b64 %d10, {%r12, 16};
mov.f32 %f0, 0.0; mov.f32 %f1, 0.0; mov.f32 %f2, 0.0; mov.f32 %f3, 0.0;
@%p10 mbarrier.init.shared.b64 [full], 1; bar.sync 0;
"""
MULTIPLY = (
    "wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0, %f1, %f2, %f3}, "
    "%d10, %d10, 1, 1, 1, 0, 0; wgmma.commit_group.sync.aligned;"
)
FINISH = "wgmma.wait_group.sync.aligned 0;"
POLL = "POLL: mbarrier.try_wait.parity.shared.b64 %p0, [full], 0; @!%p0 bra POLL;"
CASES = {
    "a copy into an operand": (
        "async-copy-race",
        f"cp.async.ca.shared.global [%r11], [%d2], 4; <<cp.async.wait_all;>> fence.proxy.async; bar.sync 0;\n"
        f"{MULTIPLY} // here\n{FINISH}",
    ),
    "no barrier before a product": (
        "shared-race",
        f"st.shared.u32 [%r11], %r0; fence.proxy.async; <<bar.sync 0;>>\n{MULTIPLY} // here\n{FINISH}",
    ),
    "a store far into a tile": (
        "missing-async-wait",
        f"{MULTIPLY} <<{FINISH}>>\nst.shared.u32 [%r11+1536], %r0; // here\n{FINISH}",
    ),
    "a store beside a tile": (
        "missing-async-wait",
        f"{MULTIPLY} bar.sync 0;\nst.shared.u32 [%r11+<<2048|1536>>], %r0; // here\n{FINISH}",
    ),
    "a bulk reduction": (
        "missing-proxy-fence",
        """st.shared.u32 [%r11], %r0; <<fence.proxy.async;>> bar.sync 0;
        @%p10 cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%d1], [tile], 512; // here
        cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;""",
    ),
}


def found_in(text):
    report = inspect(Source("k.ptx", text), Options(select=("hazard",), launch=launch_of(128), deep=True))
    return [(finding.rule, finding.line) for finding in report.findings]


@pytest.mark.parametrize("name", CASES)
def test_the_fault_is_found_and_its_twin_is_clean(name):
    rule, body = CASES[name]
    good, bad = (threaded(SETUP + side, target="sm_90a") for side in right_and_wrong(body))
    assert found_in(good) == []
    assert found_in(bad) == [(rule, line_of(bad, "// here"))]


def test_under_a_costly_launch_an_unsafe_fix_is_tried_only_on_request(monkeypatch):
    _, wrong = right_and_wrong(CASES["no barrier before a product"][1])
    source = Source("k.ptx", threaded(SETUP + wrong, target="sm_90a"))

    def has_fix(**options):
        (finding,) = inspect(
            source, Options(select=("shared-race",), launch=launch_of(128), **options), fixes=True
        ).findings
        return finding.fix is not None

    assert has_fix()
    monkeypatch.setattr(f"{PASSES}.hazard._executed._MOST_WORK_TO_TRY_REMEDIES", 0)
    assert not has_fix()
    assert has_fix(unsafe_fixes=True)
