"""The race detector passes over reads that cannot race. These kernels race just where each shortcut ends."""

import pytest
from support.running import launch_of, threaded
from support.twins import right_and_wrong

from ptxrw.budget import UNLIMITED
from ptxrw.isa.binding import bind
from ptxrw.sanitizer.checked_runs import run_checked
from ptxrw.sanitizer.defects import DefectKind
from ptxrw.syntax.parser import parse_text

MEMORY = ".global .u32 table[4096]; .shared .align 16 .b8 tile[2048];"
# %r12 is the thread's own word of the tile, %r13 that of a thread of the other warp, and %r14 that of the next lane.
SETUP = """mov.u32 %r10, %tid.x; mov.u32 %r11, tile; mad.lo.u32 %r12, %r10, 4, %r11;
xor.b32 %r13, %r12, 128; xor.b32 %r14, %r12, 4; mov.u32 %r15, %ctaid.x;
setp.lt.u32 %p11, %r10, 32; setp.eq.u32 %p12, %r15, 0;
"""
FILL, REFILL = "st.shared.u32 [%r12], %r10; bar.sync 0;", "add.u32 %r6, %r10, 99; st.shared.u32 [%r12], %r6;"
SHARED = {
    "a store after a read": f"{FILL} ld.shared.u32 %r5, [%r13]; <<bar.sync 0;>> {REFILL}",
    "a store elsewhere in between": f"""{FILL} ld.shared.u32 %r5, [%r13]; st.shared.u32 [%r12+1024], %r10;
        <<bar.sync 0;>> {REFILL}""",
    "a later read by the writer": f"""{FILL} ld.shared.u32 %r5, [%r13]; <<bar.sync 0;>> ld.shared.u32 %r5, [%r12];
        {REFILL}""",
    "reads that a warp barrier orders": f"""{FILL} ld.shared.u32 %r5, [%r13]; <<bar.sync 0;>> ld.shared.u32 %r5, [%r14];
        bar.warp.sync -1; ld.shared.u32 %r5, [%r12]; {REFILL}""",
    "a barrier that one block skips": f"{FILL} ld.shared.u32 %r5, [%r13]; <<|@%p12>> bar.sync 0; {REFILL}",
    "a barrier for each warp": f"""{FILL} ld.shared.u32 %r5, [%r13]; selp.u32 %r7, 1, 2, %p11;
        <<bar.sync 0;|bar.sync %r7, 32;>> {REFILL}""",
    "a narrow read": f"{FILL} ld.shared.u8 %r5, [%r13+3]; <<bar.sync 0;>> {REFILL}",
    "a read after the second store": f"{FILL} {REFILL} <<bar.sync 0;>> ld.shared.u32 %r5, [%r13];",
}


def twins(body, launch):
    programs = (bind(parse_text(threaded(SETUP + side, before=MEMORY))) for side in right_and_wrong(body))
    runs = [run_checked(program, program.kernels[0], launch, UNLIMITED) for program in programs]
    assert [run.gaps for run in runs] == [[], []]
    return [[defect.kind for defect in run.defects] for run in runs]


@pytest.mark.parametrize("name", SHARED)
def test_a_deferred_read_still_races(name):
    assert twins(SHARED[name], launch_of(64, grid=2)) == [[], [DefectKind.SHARED_RACE]]


def test_a_late_store_races_with_reads_of_what_seemed_read_only():
    """Only the last of many reads meets the store."""
    body = """mov.u64 %d8, table; mad.wide.u32 %d8, %r10, 4, %d8; mov.u32 %r7, 0; mov.u32 %r6, 0;
    LOOP: setp.eq.u32 %p0, %r7, 15; selp.u64 %d9, 4096, 0, %p0; add.u64 %d9, %d9, %d8;
    ld.global.u32 %r5, [%d9]; add.u32 %r6, %r6, %r5; add.u32 %r7, %r7, 1; @!%p0 bra LOOP;
    <<bar.sync 0;>> xor.b64 %d9, %d9, 128; add.u32 %r6, %r6, 1; st.global.u32 [%d9], %r6;"""
    assert twins(body, launch_of(1024)) == [[], [DefectKind.GLOBAL_RACE]]
