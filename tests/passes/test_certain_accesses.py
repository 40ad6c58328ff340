"""What `lint` says of shared and local accesses without running the kernel."""

import pytest
from support.kernels import kernel, line_of
from support.rules import findings

from ptxrw.findings import Severity

START = """
    .shared .align 16 .b8 tile[256]; .local .align 8 .b8 frame[16];
    ld.param.u32 %r1, [n]; mov.u32 %r2, %tid.x; mov.u32 %r3, tile; mad.lo.u32 %r4, %r2, 4, %r3;
    setp.lt.u32 %p1, %r2, 64; setp.lt.u32 %p2, %r2, %r1;
"""


@pytest.mark.parametrize(
    ("access", "directives", "rule"),
    [
        ("st.shared.u32 [tile+2], 1;", "", "misaligned-access"),
        ("st.shared.v2.u32 [%r4], {1, 2};", ".reqntid 32", "misaligned-access"),
        ("ld.local.u64 %d1, [frame+16];", "", "out-of-bounds-access"),
        ("ld.shared.u32 %r5, [%r4+-4];", "", "out-of-bounds-access"),
        ("st.shared.u32 [%r4], 1;", ".reqntid 128", "out-of-bounds-access"),
        ("st.shared.u32 [%r4], 1;", ".reqntid 64", None),
        ("st.shared.u32 [%r4], 1;", ".maxntid 128", None),
        ("@%p1 st.shared.u32 [%r4], 1;", ".reqntid 128", None),
        ("@%p2 st.shared.u32 [%r4+256], 1;", "", None),
    ],
)
def test_only_a_fault_of_every_launch_is_an_error(access, directives, rule):
    text = kernel(f"{START}\n{access}", directives=directives)
    found = [(each.rule, each.severity, each.line) for each in findings(text, "hazard")]
    assert found == ([(rule, Severity.ERROR, line_of(text, access))] if rule else [])


@pytest.mark.parametrize("layout", ["{skipped}\n{made}", "bra FIRST; LATER: {skipped} ret;\nFIRST: {made} bra LATER;"])
def test_an_access_that_may_be_skipped_does_not_hide_one_to_the_same_place(layout):
    made = "st.shared.u32 [tile+256], 2;"
    text = kernel(f"{START}\n{layout.format(skipped='@%p2 st.shared.u32 [tile+256], 1;', made=made)}")
    assert [(each.rule, each.line) for each in findings(text, "hazard")] == [
        ("out-of-bounds-access", line_of(text, made))
    ]
