"""No difference rests on a choice that the ISA leaves to A, even if only one of very many gives what B does."""

import pytest
from support.launched import open_launch
from support.verdicts import LOAD, STORE, WARP, verdict_on

from ptxrw.findings import Verdict

FLAG = "selp.u32 %r4, 1, 0, %p1;"
NAN = "or.b32 %r4, %r4, 0x7fc00000; add.rn.f32 %r4, %r4, %r4;"
WINNER = ".shared .u32 word; atom.shared.exch.b32 %r5, [word], %r0; bar.sync 0; ld.shared.u32 %r5, [word];"
CHOICES = {
    "leader": ("elect.sync %r4|%p1, -1;", "mov.u32 %r4, 7;"),
    "one leader": ("elect.sync %r5|%p2, -1; setp.eq.u32 %p1, %r5, 13;" + FLAG, "mov.u32 %r4, 1;"),
    "remainder": ("rem.s32 %r4, %r4, 8;", "and.b32 %r4, %r4, 7;"),
    "overflow": (
        "or.b32 %r5, %r0, -1; mov.u32 %r6, 0x80000000; div.s32 %r4, %r6, %r5;",
        "mov.u32 %r4, 0x7fffffff;",
    ),
    "overflow by a constant": ("mov.u32 %r6, 0x80000000; div.s32 %r4, %r6, -1;", "mov.u32 %r4, 0x7fffffff;"),
    "winner": (WINNER + "setp.eq.u32 %p1, %r5, 13;" + FLAG, "mov.u32 %r4, 1;"),
    "payload": (NAN + "setp.eq.u32 %p1, %r4, 0x7fc12345;" + FLAG, "mov.u32 %r4, 1;"),
}


@pytest.mark.parametrize("name", CHOICES)
def test_what_a_may_give_is_no_difference(name):
    assert verdict_on(*(LOAD + body + STORE for body in CHOICES[name]), WARP) is Verdict.UNKNOWN


@pytest.mark.parametrize("name", CHOICES)
def test_a_difference_beside_the_choice_counts(name):
    sides = (f"{LOAD} {CHOICES[name][0]} st.global.u32 [%d3], {value};" for value in (1, 2))
    assert verdict_on(*sides, WARP) is Verdict.DIFFERENT


def test_what_no_payload_gives_is_a_difference():
    first = NAN + "setp.eq.u32 %p1, %r4, 0x3fc12345;" + FLAG
    assert verdict_on(LOAD + first + STORE, "mov.u32 %r4, 1;" + STORE, open_launch()) is Verdict.DIFFERENT
