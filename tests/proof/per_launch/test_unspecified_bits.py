"""No verdict depends on bits that the ISA leaves unspecified: addresses, windows, stack marks and mbarrier states."""

import pytest
from support.launched import open_launch
from support.running import launch_of
from support.twins import right_and_wrong
from support.verdicts import COPY, LOAD, PUT, STORE, TILE, assert_unknown, report_on, verdict_on

from ptxrw.findings import Verdict

ALONE = launch_of(block=1)
FEW = open_launch(4)
SHAPES = open_launch(4), open_launch(2, grid=2)
PLACES = ".shared .u32 left; .shared .u32 right; .local .u32 own; mov.u32 %r10, left; mov.u32 %r11, right;"
UNFIXED = {
    "a shared address": PLACES + "mov.u32 %r4, %r10;",
    "a local address": PLACES + "mov.u32 %r4, own;",
    "a distance": PLACES + "sub.u32 %r4, %r11, %r10;",
    "an order": PLACES + "set.lt.u32.u32 %r4, %r10, %r11;",
    "a null address": PLACES + "set.ne.u32.u32 %r4, %r10, 0;",
    "the low bits of an address": PLACES + "and.b32 %r4, %r10, 4; xor.b32 %r4, %r4, 4;",
    "the high half of an address": "mov.u64 %d5, total; mov.b64 {%r5, %r4}, %d5;",
    "the address of a function": "mov.u64 %d5, idle; cvt.u32.u64 %r4, %d5;",
}
MBARRIER = ".shared .align 8 .b64 gate; st.shared.u64 [gate], 0; mbarrier.init.shared.b64 [gate], 1;"
ARRIVE = MBARRIER + "mbarrier.arrive.shared.b64 %d5, [gate];"
OPAQUE = {
    "a stack mark": "stacksave.u32 %r4;",
    "an mbarrier's state": ARRIVE + "cvt.u32.u64 %r4, %d5;",
    "the high half of that": MBARRIER + "mbarrier.arrive.noComplete.shared.b64 %d5, [gate], 0; mov.b64 {_, %r4}, %d5;",
    "the bytes of an mbarrier": MBARRIER + "ld.shared.u32 %r4, [gate];",
    "a window": TILE + "cvta.shared.u64 %d5, tile; mov.b64 {_, %r4}, %d5;",
}


@pytest.mark.parametrize("name", UNFIXED | OPAQUE)
def test_no_difference_rests_on_an_address_or_on_opaque_bits(name):
    first, second = (UNFIXED | OPAQUE)[name] + STORE, f"mov.u32 %r4, {7 if name in OPAQUE else 0};" + STORE
    assert verdict_on(first, second, ALONE, before=".global .u32 total; .func idle() { ret; }") is Verdict.UNKNOWN


def test_no_fault_rests_on_where_the_executor_puts_a_variable():
    staged = PUT + "<<|and.b32 %r11, %r11, 0x3FFF;>> ld.shared.u32 %r4, [%r11];" + STORE
    assert_unknown(report_on(*right_and_wrong(staged), FEW), "address")


def test_no_proof_rests_on_a_stack_mark():
    stored = "stacksave.u32 %r4;" + STORE, "mov.u32 %r4, 0;" + STORE
    assert verdict_on(*stored, FEW) is verdict_on(*reversed(stored), FEW) is Verdict.UNKNOWN
    scratch = "stacksave.u64 %d5; alloca.u64 %d6, 4, 4; st.local.u32 [%d6], %r4; ld.local.u32 %r4, [%d6];"
    assert verdict_on(COPY, LOAD + scratch + "stackrestore.u64 %d5;" + STORE, *SHAPES) is Verdict.EQUIVALENT
    assert verdict_on(COPY, LOAD + scratch + "stackrestore.u64 0;" + STORE, *SHAPES) is Verdict.UNKNOWN


WAIT = "mbarrier.test_wait.shared.b64 %p1, [gate], %d5; selp.u32 %r4, 1, 0, %p1;"
COUNT = MBARRIER.replace(", 1;", ", 5;") + "mbarrier.arrive.noComplete.shared.b64 %d5, [gate], 1;"


@pytest.mark.parametrize(
    "body",
    [ARRIVE + "<<|xor.b64 %d5, %d5, 2;>>" + WAIT, COUNT + "<<mbarrier.pending_count.b64 %r4,|mov.b64 {_, %r4},>> %d5;"],
    ids=["the phase", "the pending count"],
)
def test_no_proof_rests_on_how_the_state_of_an_mbarrier_is_encoded(body):
    assert verdict_on(*right_and_wrong(body + STORE), ALONE) is Verdict.UNKNOWN


@pytest.mark.parametrize("body", [ARRIVE + WAIT, COUNT + "mbarrier.pending_count.b64 %r4, %d5;"])
def test_what_is_read_from_the_state_of_an_mbarrier_counts(body):
    assert verdict_on(body + STORE, "mov.u32 %r4, 0;" + STORE, ALONE) is Verdict.DIFFERENT


STAGED = ".shared .align 4 .u32 tile[8]; mov.u32 %r10, tile; mad.lo.u32 %r11, %r0, 8, %r10;" + LOAD
BY_ADDRESS = {
    "a value": STAGED + "and.b32 %r5, %r10, 4; add.u32 %r4, %r4, %r5;",
    "a rare branch": STAGED + "setp.eq.u32 %p1, %r10, 0x1230; @%p1 mov.u32 %r4, 0;",
    "a swizzle": STAGED + "st.shared.u32 [%r11+4], %r4; xor.b32 %r11, %r11, 4; ld.shared.u32 %r4, [%r11];",
    "a wide access": STAGED + "st.shared.v2.u32 [%r11], {%r4, %r4}; ld.shared.u32 %r4, [%r11];",
    "a wide copy": STAGED.replace(".align 4 .u32 tile[8]", ".b8 tile[32]")
    + "cp.async.ca.shared.global [%r11], [%d2], 4; cp.async.wait_all;",
    "a number for an address": STAGED + "mad.lo.u32 %r11, %r0, 4, 0x4000; st.shared.u32 [%r11], %r4;",
    "a step to the next variable": STAGED
    + ".shared .u32 next[8]; mov.u32 %r12, next; st.shared.u32 [%r11+0x8000], %r4;",
    "allocated memory": LOAD + "alloca.u32 %r5, 8, 4; and.b32 %r5, %r5, 16; add.u32 %r4, %r4, %r5;",
    "a function": LOAD + "mov.u64 %d5, idle; setp.eq.u64 %p1, %d5, 0x1230; @%p1 mov.u32 %r4, 0;",
}


@pytest.mark.parametrize("name", BY_ADDRESS)
def test_no_proof_rests_on_an_address(name):
    assert verdict_on(COPY, BY_ADDRESS[name] + STORE, *SHAPES, before=".func idle() { ret; }") is Verdict.UNKNOWN


WHEREVER = {
    "a swizzle within the alignment": PUT + "or.b32 %r11, %r10, 0; xor.b32 %r12, %r0, 1; xor.b32 %r12, %r12, 1;"
    "shl.b32 %r12, %r12, 2; xor.b32 %r11, %r11, %r12; ld.shared.u32 %r4, [%r11];",
    "a loop up to a pointer": PUT + "mov.u32 %r12, %r10; on: setp.lt.u32 %p1, %r12, %r11; @%p1 add.u32 %r12, %r12, 4;"
    "@%p1 bra on; ld.shared.u32 %r4, [%r12];",
    "a choice of variable": PUT + ".shared .u32 other[4]; mov.u32 %r12, other; mad.lo.u32 %r12, %r0, 4, %r12;"
    "st.shared.u32 [%r12], %r4; setp.eq.u32 %p1, %r4, 9; selp.u32 %r12, %r11, %r12, %p1; ld.shared.u32 %r4, [%r12];",
    "a generic pointer on the stack": PUT + ".local .u64 slot; cvt.u64.u32 %d5, %r11; cvta.shared.u64 %d5, %d5;"
    "st.local.u64 [slot], %d5; ld.local.u64 %d6, [slot]; ld.u32 %r4, [%d6];",
    "a call through a pointer": LOAD + "shape: .callprototype _ (); mov.u64 %d5, idle; call %d5, (), shape;",
}


@pytest.mark.parametrize("name", WHEREVER)
def test_what_holds_wherever_variables_lie_is_proved(name):
    assert verdict_on(COPY, WHEREVER[name] + STORE, *SHAPES, before=".func idle() { ret; }") is Verdict.EQUIVALENT


def test_b_may_count_on_the_alignment_that_a_counts_on():
    wide = BY_ADDRESS["a wide access"] + STORE
    assert verdict_on(wide, wide, *SHAPES) is Verdict.EQUIVALENT
    assert_unknown(report_on(COPY, wide, *SHAPES), "aligned to 8 bytes")


def test_a_proof_says_when_it_takes_an_address_from_an_initialiser():
    before = ".global .u32 seven = 7; .global .u64 link = generic(seven);"
    indirect = "ld.global.u64 %d5, [link]; ld.u32 %r4, [%d5];" + STORE
    report = report_on("mov.u32 %r4, 7;" + STORE, indirect, *SHAPES, before=before)
    assert report.verdict is Verdict.EQUIVALENT
    assert "initialiser" in " ".join(report.assumptions)


GENERIC = PUT + "cvt.u64.u32 %d5, %r11; cvta.shared.u64 %d5, %d5;"
CONVERTED = {
    "shared to global": GENERIC + "<<|cvta.to.global.u64 %d5, %d5;>> ld.u32 %r4, [%d5];",
    "shared from global": GENERIC + "<<|cvta.global.u64 %d5, %d5;>> ld.u32 %r4, [%d5];",
    "global through shared": "<<|cvta.to.shared.u64 %d2, %d2; cvta.shared.u64 %d2, %d2;>> ld.u32 %r4, [%d2];",
    "a result that A leaves unused": GENERIC + "cvta.to.global.u64 %d6, %d5; ld.u32 %r4, [<<%d5|%d6>>];",
    "a pointer from the stack": GENERIC + ".local .u64 slot; st.local.u64 [slot], %d5; ld.local.u64 %d7, [slot];"
    "cvta.to.global.u64 %d6, %d7; ld.u32 %r4, [<<%d7|%d6>>];",
}


@pytest.mark.parametrize("launches", [(), (FEW,)], ids=["any launch", "one launch"])
@pytest.mark.parametrize("name", CONVERTED)
def test_no_proof_rests_on_a_conversion_to_the_wrong_state_space(name, launches):
    assert verdict_on(*right_and_wrong(CONVERTED[name] + STORE), *launches) is Verdict.UNKNOWN


def test_nor_does_a_difference():
    _, wrong = right_and_wrong(CONVERTED["shared to global"] + STORE)
    assert_unknown(report_on(wrong, "st.global.u32 [%d3], 7;", FEW), "A is not well defined")
