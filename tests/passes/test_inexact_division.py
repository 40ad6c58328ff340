import re

import pytest
from support.kernels import kernel
from support.rules import findings

UNSIGNED = "mul.hi.u32 %r2, %r1, {}; shr.u32 %r9, %r2, {};"
WIDE = "mul.wide.u32 %d2, %r1, {}; shr.u64 %d3, %d2, {}; cvt.u32.u64 %r9, %d3;"
LONG = (
    "mul.hi.u32 %r2, %r1, {}; sub.s32 %r3, %r1, %r2; shr.u32 %r4, %r3, 1; add.s32 %r5, %r4, %r2; shr.u32 %r9, %r5, {};"
)
SIGNED = "mul.hi.s32 %r2, %r1, {}; shr.u32 %r3, %r2, 31; shr.s32 %r4, %r2, {}; add.s32 %r9, %r4, %r3;"
SIGNED_LONG = "mad.hi.s32 %r2, %r1, {}, %r1; shr.u32 %r3, %r2, 31; shr.s32 %r4, %r2, {}; add.s32 %r9, %r4, %r3;"
BY_SEVEN = UNSIGNED.format(0x92492493, 2)


def found_in(body):
    text = kernel(f"ld.param.u64 %d0, [dst]; ld.param.u32 %r1, [n];\n{body}\nst.global.u32 [%d0], %r9;")
    return findings(text, "inexact-division")


@pytest.mark.parametrize(
    "body",
    [
        UNSIGNED.format(0xAAAAAAAB, 1),
        WIDE.format(-858993459, 35),
        LONG.format(0x24924925, 2),
        SIGNED.format(715827883, 1),
        SIGNED_LONG.format(-1840700269, 2),
        f"shr.u32 %r1, %r1, 1; {BY_SEVEN}",
        f"setp.gt.u32 %p1, %r1, 1000000; @%p1 ret; {BY_SEVEN}",
        UNSIGNED.format(0xD2511F53, 7),
    ],
)
def test_exact_divisions_and_hashes_are_silent(body):
    assert found_in(body) == []


@pytest.mark.parametrize(
    ("body", "divisor"),
    [
        (BY_SEVEN, 7),
        (WIDE.format(0xCCCCCCCC, 35), 10),
        (LONG.format(0x24924924, 2), 7),
        (SIGNED.format(715827882, 1), 12),
        (SIGNED_LONG.format(-1840700270, 2), 7),
        ("add.u32 %r7, %r1, 1; mul.hi.u32 %r2, %r7, 0x92492492; shr.u32 %r9, %r2, 2;", 7),
    ],
)
def test_a_wrong_constant_is_shown_by_an_input(body, divisor):
    (finding,) = found_in(body)
    numbers = re.search(r"by (\d+) .* %r1 is (-?\d+) it gives (-?\d+), and the quotient is (-?\d+)", finding.message)
    named, value, computed, exact = map(int, numbers.groups())
    assert (named, exact) == (divisor, int(value / divisor))
    assert computed != exact
