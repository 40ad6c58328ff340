"""The proof by templates covers every element of a large launch, and claims nothing that one traced run cannot show."""

import pytest
from support.launched import outcome_of, problem_of
from support.launches import buffer, launch

from ptxrw.findings import Counterexample
from ptxrw.proof.open_floats import with_open_floats
from ptxrw.proof.per_launch.by_templates import prove_by_templates
from ptxrw.proof.problem import Equivalent

COUNT = 1 << 11
LOAD, STORE = "ld.global.u32 %r4, [%d2];", "st.global.u32 [%d3], %r4;"
COPY = LOAD + STORE
AT_ONE = "setp.eq.u32 %p1, %r1, 1777;"
TILE = ".shared .align 4 .b8 tile[512]; mov.u32 %r10, tile; mad.lo.u32 %r11, %r0, 4, %r10;"
NEIGHBOUR = "xor.b32 %r5, %r1, 33; mad.wide.u32 %d2, %r5, 4, %d0;"
THROUGH_TILE = (
    f"{TILE} {LOAD} st.shared.u32 [%r11], %r4; BARRIER xor.b32 %r5, %r0, 33; mad.lo.u32 %r11, %r5, 4, %r10;"
    f"ld.shared.u32 %r4, [%r11]; {STORE}"
)
BIAS = "rem.u32 %r5, %r1, {}; mad.wide.u32 %d4, %r5, 4, %d0; ld.global.u32 %r6, [%d4];" + LOAD
ROW = f"{LOAD} shr.u32 %r5, %r1, 7;"
CLAMPED = f"{LOAD} min.u32 %r4, %r4, 9; {STORE}"
NESTED = (
    f"{LOAD} setp.le.u32 %p1, %r4, 5; @%p1 bra DONE; setp.le.u32 %p2, %r4, {{}}; @%p2 bra DONE; mov.u32 %r4, 9; DONE:"
)
HALVES = "ld.global.u16 %h0, [%d2]; ld.global.u16 %h1, [%d2+2]; st.global.u16 [%d3+2], %h{};"
ADDED = f"{LOAD} red.global.add.u32 [%d3], %r4;"


def proved(first, second, source=None, n=0):
    arguments = source or buffer("u32", COUNT), buffer("u32", COUNT), n
    launches = (launch(*arguments, grid=COUNT // block, block=block) for block in (64, 128))
    return outcome_of(with_open_floats(prove_by_templates), problem_of(first, second, *launches))


@pytest.mark.parametrize(
    ("first", "right", "wrong"),
    [
        pytest.param(
            f"{BIAS.format(1000)} sub.u32 %r4, %r4, %r6; {STORE}",
            f"{BIAS.format(1000)} neg.s32 %r6, %r6; add.u32 %r4, %r6, %r4; {STORE}",
            f"{BIAS.format(1000)} {AT_ONE} @%p1 ld.global.u32 %r6, [%d4+4]; sub.u32 %r4, %r4, %r6; {STORE}",
            id="a broadcast",
        ),
        pytest.param(
            f"{ROW} add.u32 %r4, %r4, %r5; {STORE}",
            f"{ROW} add.u32 %r5, %r5, 7; add.u32 %r4, %r4, %r5; sub.u32 %r4, %r4, 7; {STORE}",
            f"{ROW} {AT_ONE} selp.b32 %r5, 0, %r5, %p1; add.u32 %r4, %r4, %r5; {STORE}",
            id="the index as data",
        ),
        pytest.param(CLAMPED, NESTED.format(9) + STORE, NESTED.format(10) + STORE, id="branches on data"),
        pytest.param(
            NEIGHBOUR + COPY,
            THROUGH_TILE.replace("BARRIER", "bar.sync 0;"),
            THROUGH_TILE.replace("BARRIER", "bar.sync 0;").replace("33", "32"),
            id="shared memory",
        ),
        pytest.param(COPY, COPY + HALVES.format(1), COPY + HALVES.format(0), id="narrower stores"),
        pytest.param(COPY, f"{COPY} {AT_ONE} @%p1 {STORE}", f"{LOAD} {AT_ONE} @!%p1 {STORE}", id="a missing store"),
        pytest.param(ADDED, f"{AT_ONE} {ADDED}", f"{AT_ONE} @%p1 add.u64 %d2, %d2, 4; {ADDED}", id="lone atomics"),
    ],
)
def test_the_right_twin_is_proved_and_the_wrong_one_refuted(first, right, wrong):
    assert isinstance(proved(first, right), Equivalent)
    assert isinstance(proved(first, wrong), Counterexample)


def test_a_free_scalar_is_any_value():
    scaled = f"{LOAD} mul.lo.u32 %r4, %r4, %r2; {STORE}"
    assert isinstance(proved(scaled, f"{LOAD} mul.lo.u32 %r4, %r2, %r4; {STORE}", n=None), Equivalent)
    assert isinstance(
        proved(scaled, f"setp.eq.u32 %p1, %r2, 77; @%p1 mov.u32 %r2, 0; {scaled}", n=None), Counterexample
    )


def test_given_contents_are_numbers():
    assert isinstance(proved(COPY, CLAMPED, buffer("u32", COUNT, values=[1, 9, 4])), Equivalent)
    assert isinstance(proved(COPY, CLAMPED, buffer("u32", COUNT, values=[1, 10, 4])), Counterexample)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param(NEIGHBOUR + COPY, THROUGH_TILE.replace("BARRIER", ""), id="a race in a block"),
        pytest.param(
            COPY,
            f"{COPY} xor.b32 %r5, %r1, 512; mad.wide.u32 %d4, %r5, 4, %d1; ld.global.u32 %r6, [%d4];",
            id="a race between blocks",
        ),
        pytest.param(COPY, f"{LOAD} setp.ne.u32 %p1, %r4, 77; @%p1 {STORE}", id="a guard on data"),
        pytest.param(
            COPY,
            f"{LOAD} shr.u64 %d4, %d0, 50; cvt.u32.u64 %r5, %d4; add.u32 %r4, %r4, %r5; {STORE}",
            id="bits of an address",
        ),
        pytest.param(COPY, f"add.u64 %d3, %d2, {2 << 37}; {COPY}", id="one buffer through another"),
        pytest.param(
            COPY, f"{LOAD} setp.eq.u32 %p1, %r4, 77; @%p1 bra.uni DONE; DONE: {STORE}", id="a precondition on data"
        ),
        pytest.param(COPY, f"{COPY} ld.global.nc.u32 %r4, [%d3]; {STORE}", id="a load that is not coherent"),
        pytest.param(ADDED.replace("%d3", "%d1"), ADDED.replace("%d3", "%d1"), id="the order of atomics"),
    ],
)
def test_what_one_traced_run_cannot_show_is_left_open(first, second):
    assert proved(first, second) is None


def test_a_race_is_seen_in_blocks_that_fall_into_no_classes():
    indexed = f"{TILE} st.shared.u32 [%r11], %r1; ld.shared.u32 %r5, [%r11]; mad.wide.u32 %d2, %r5, 4, %d0; {COPY}"
    assert isinstance(proved(COPY, indexed), Equivalent)
    rarely_unequal = "setp.eq.u32 %p1, %r4, 77777; selp.b32 %r6, 1, 0, %p1; bar.sync 0; st.shared.u32 [%r10], %r6;"
    assert proved(COPY, indexed + rarely_unequal) is None


def test_undefined_bits_are_not_taken_for_zeros():
    assert not isinstance(proved(COPY, f"{LOAD} or.b32 %r4, %r4, %r9; {STORE}"), Equivalent)
