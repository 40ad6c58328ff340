"""A few blocks stand for a grid only where all others compute the same, so no fault hides in one that is left out."""

from dataclasses import replace

import pytest
from support.launched import problem_of
from support.launches import buffer, launch

from ptxrw.findings import Verdict
from ptxrw.proof.representatives import with_representatives
from ptxrw.proof.strategies import decide

COUNT = 1 << 17
LOAD, STORE = "ld.global.u32 %r4, [%d2];", "st.global.u32 [%d3], %r4;"
COPY = LOAD + STORE
AT_ONE = "setp.eq.u32 %p1, %r1, 77777;"


def launches(source=None, target=None, n=COUNT, blocks=(64, 128)):
    arguments = source or buffer("u32", COUNT), target or buffer("u32", COUNT), n
    return [launch(*arguments, grid=COUNT // block, block=block) for block in blocks]


def kept(first, second, *given, **fields):
    problem = with_representatives(replace(problem_of(first, second, *(given or launches())), **fields))
    return [side.launch.only_blocks and [block.x for block in side.launch.only_blocks] for side in problem.sides]


def test_blocks_that_write_the_same_elements_are_kept_together():
    assert kept(COPY, COPY) == [[0, 1], [0]]


def test_the_ragged_end_is_a_class_of_its_own():
    guarded = f"setp.ge.u32 %p1, %r1, %r2; @%p1 ret; {COPY}"
    assert kept(guarded, guarded, *launches(n=COUNT - 3)) == [[0, 1, 2046, 2047], [0, 1023]]


def test_all_blocks_that_add_to_an_element_are_kept_together():
    added = f"{LOAD} and.b32 %r5, %r1, {COUNT // 2 - 1}; mad.wide.u32 %d3, %r5, 4, %d1; red.global.add.u32 [%d3], %r4;"
    assert kept(added, added) == [[0, 1, 1024, 1025], [0, 512]]


def test_the_verdict_speaks_of_the_whole_launch():
    report = decide(problem_of(COPY, f"{LOAD} not.b32 %r4, %r4; not.b32 %r4, %r4; {STORE}", *launches()))
    assert report.verdict is Verdict.EQUIVALENT
    assert "a grid of 2048 and blocks of 64 for A" in report.assumptions[0]


@pytest.mark.parametrize(
    "faulty",
    [
        f"{AT_ONE} {LOAD} @!%p1 {STORE}",
        f"{AT_ONE} @%p1 add.u64 %d2, %d2, 4; {COPY}",
        f"{AT_ONE} {LOAD} selp.b32 %r4, 0, %r4, %p1; {STORE}",
        f"{AT_ONE} {LOAD} @!%p1 bra DONE; add.u32 %r4, %r4, 1; DONE: {STORE}",
        f"{LOAD} setp.ne.u32 %p2, %r4, 5; @%p2 bra DONE; {AT_ONE} @%p1 mov.u32 %r4, 0; DONE: {STORE}",
        f"shr.u32 %r5, %r1, 7; setp.eq.u32 %p1, %r5, 600; @%p1 add.u64 %d2, %d2, 512; {COPY}",
    ],
    ids=["store", "address", "select", "branch", "branch on data", "shift of a whole block"],
)
def test_a_fault_in_one_block_is_found(faulty):
    report = decide(problem_of(COPY, faulty, *launches()))
    assert report.verdict is Verdict.DIFFERENT


@pytest.mark.parametrize(
    "body",
    [
        f"{LOAD} add.u32 %r4, %r4, %r1; {STORE}",
        f"{LOAD} mov.u32 %r5, %ctaid.x; xor.b32 %r4, %r4, %r5; {STORE}",
        f"{LOAD} setp.eq.u32 %p1, %r4, 5; @%p1 {STORE}",
        f"{LOAD} and.b32 %r5, %r1, 4095; mad.wide.u32 %d3, %r5, 4, %d1; {STORE}",
        f"{LOAD} mul.lo.u32 %r5, %r1, %r9; setp.eq.u32 %p1, %r5, 0; @%p1 {STORE}",
        f"{LOAD} shr.u64 %d4, %d3, 50; setp.eq.u64 %p1, %d4, 0; @%p1 {STORE}",
    ],
    ids=["index in data", "block in data", "guard on data", "race", "undefined bits", "bits of an address"],
)
def test_no_block_stands_for_another_that_may_compute_something_else(body):
    assert kept(COPY, body) == [None, None]


def test_given_contents_tie_a_block_to_its_place_unless_they_are_all_equal():
    assert kept(COPY, COPY, *launches(source=buffer("u32", COUNT, fill=3))) == [[0, 1], [0]]
    assert kept(COPY, COPY, *launches(source=buffer("u32", COUNT, values=[1, 2, 3]))) == [None, None]


def test_a_free_scalar_may_reach_the_data_but_no_guard():
    assert kept(COPY, f"{LOAD} add.u32 %r4, %r4, %r2; {STORE}", *launches(n=None)) == [[0, 1], [0]]
    assert kept(COPY, f"setp.eq.u32 %p1, %r1, %r2; @%p1 ret; {COPY}", *launches(n=None)) == [None, None]


def test_over_the_reals_a_fault_in_one_block_is_found_and_rounding_is_none():
    def verdict(second):
        first = f"{LOAD} mul.rn.f32 %r4, %r4, 0f40400000; mul.rn.f32 %r4, %r4, 0f40A00000; {STORE}"
        problem = problem_of(first, second, *launches(buffer("f32", COUNT), buffer("f32", COUNT)))
        return decide(replace(problem, reals=True)).verdict

    assert verdict(f"{LOAD} mul.rn.f32 %r4, %r4, 0f41700000; {STORE}") is Verdict.EQUIVALENT
    assert verdict(f"{LOAD} {AT_ONE} @!%p1 mul.rn.f32 %r4, %r4, 0f41700000; {STORE}") is Verdict.DIFFERENT
