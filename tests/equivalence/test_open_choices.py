"""No difference rests on a choice that the ISA leaves to A, even if only one of very many gives what B does."""

import pytest
from support.launched import open_launch
from support.verdicts import LOAD, STORE, WARP, verdict_on

from ptxrw.findings import Verdict

FLAG = "selp.u32 %r4, 1, 0, %p1;"
NAN = "or.b32 %r4, %r4, 0x7fc00000; add.rn.f32 %r4, %r4, %r4;"
WINNER = ".shared .u32 word; atom.shared.exch.b32 %r5, [word], %r0; bar.sync 0; ld.shared.u32 %r5, [word];"
CLEARED = ".shared .u32 word; st.shared.u32 [word], 0; bar.sync 0;"
SWAP = CLEARED + "add.u32 %r6, %r0, 1; atom.shared.cas.b32 %r5, [word], 0, %r6; bar.sync 0; ld.shared.u32 %r5, [word];"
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
    "winner of a swap": (SWAP + "setp.eq.u32 %p1, %r5, 14;" + FLAG, "mov.u32 %r4, 1;"),
    "winner of a flag": (
        CLEARED
        + """atom.shared.exch.b32 %r5, [word], 1; xor.b32 %r6, %r0, 13; or.b32 %r5, %r5, %r6;
        setp.eq.u32 %p1, %r5, 0;"""
        + FLAG,
        "setp.eq.u32 %p1, %r0, 13;" + FLAG,
    ),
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


def test_a_swap_that_is_retried_hides_no_difference():
    total = (
        CLEARED
        + """ld.shared.u32 %r5, [word]; AGAIN: mov.u32 %r6, %r5; add.u32 %r7, %r6, {};
        atom.shared.cas.b32 %r5, [word], %r6, %r7; setp.ne.u32 %p1, %r5, %r6; @%p1 bra AGAIN;
        bar.sync 0; ld.shared.u32 %r4, [word];"""
        + STORE
    )
    assert verdict_on(total.format(1), total.format(2), open_launch(4)) is Verdict.DIFFERENT


@pytest.mark.parametrize(("address", "verdict"), [("%d1", Verdict.DIFFERENT), ("%d9", Verdict.UNKNOWN)])
def test_an_element_that_moves_with_the_schedule_discounts_only_those_that_it_can_reach(address, verdict):
    body = f"""{CLEARED} atom.shared.add.u32 %r5, [word], 1; mad.wide.u32 %d9, %r5, 4, %d1;
        atom.global.exch.b32 %r6, [{address}], %r0; st.global.u32 [%d3+128], {{}};"""
    assert verdict_on(body.format(1), body.format(2), open_launch(32, count=64)) is verdict
