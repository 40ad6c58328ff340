"""The proof under a launch: what it proves, and the traps in which one symbolic run would mislead it."""

from dataclasses import replace

import pytest
from support.launched import open_launch, outcome_of, problem_of
from support.launches import buffer, launch

from ptxrw.budget import SECOND, Budget
from ptxrw.findings import Counterexample
from ptxrw.machine.symbolic.paths import representatives
from ptxrw.proof.per_launch.proof import prove_launched
from ptxrw.proof.problem import Equivalent, RaceFound
from ptxrw.terms.free import free_application
from ptxrw.terms.term import constant, symbol
from ptxrw.undecided import Cause, Undecided

LOAD = "ld.global.u32 %r4, [%d2];"
STORE = "st.global.u32 [%d3], %r4;"
COPY = LOAD + STORE
TILE = ".shared .align 16 .u32 tile[64]; mov.u32 %r10, tile; mad.lo.u32 %r11, %r0, 4, %r10;"
NEIGHBOUR = "xor.b32 %r5, %r0, 1; mad.wide.u32 %d4, %r5, 4, %d0; ld.global.u32 %r4, [%d4];" + STORE
READ_NEIGHBOURS_WORD = "xor.b32 %r12, %r11, 4; ld.shared.u32 %r4, [%r12];" + STORE
HISTOGRAM = LOAD + "and.b32 %r5, %r4, 3; mad.wide.u32 %d4, %r5, 4, %d1; red.global.add.u32 [%d4], 1;"
HALVE = """
.func (.param .u32 half) halve(.param .u32 whole) {
    .reg .u32 %x; ld.param.u32 %x, [whole]; shr.u32 %x, %x, 1; st.param.u32 [half], %x; ret;
}"""


def proved(first, second, *launches, **options):
    return outcome_of(prove_launched, problem_of(first, second, *(launches or [open_launch()]), **options))


def through_shared(between):
    return TILE + LOAD + f"st.shared.u32 [%r11], %r4; {between}" + READ_NEIGHBOURS_WORD


def private_histogram(flush):
    return f"""{TILE} st.shared.u32 [%r11], 0; bar.sync 0; {LOAD}
        and.b32 %r5, %r4, 3; mad.lo.u32 %r12, %r5, 4, %r10; atom.shared.add.u32 %r20, [%r12], 1; bar.sync 0;
        ld.shared.u32 %r6, [%r11]; mad.wide.u32 %d4, %r0, 4, %d1; {flush}"""


@pytest.mark.parametrize(
    "second",
    [
        through_shared("bar.sync 0;"),
        through_shared("bar.warp.sync 15;"),
        LOAD + "shfl.sync.bfly.b32 %r4, %r4, 1, 31, 15;" + STORE,
        LOAD + "xor.b32 %r5, %r0, 1; mad.wide.u32 %d3, %r5, 4, %d1;" + STORE,
        TILE + "cp.async.ca.shared.global [%r11], [%d2], 4; cp.async.wait_all; bar.sync 0;" + READ_NEIGHBOURS_WORD,
    ],
    ids=["barrier", "warp barrier", "shuffle", "scatter", "asynchronous copy"],
)
def test_ways_to_swap_neighbours_are_equivalent(second):
    assert isinstance(proved(NEIGHBOUR, second), Equivalent)


def test_one_thread_with_a_vector_does_the_work_of_four():
    vector = "ld.global.v4.u32 {%r4, %r5, %r6, %r7}, [%d0]; st.global.v4.u32 [%d1], {%r4, %r5, %r6, %r7};"
    assert isinstance(proved(COPY, vector, open_launch(2, grid=2), open_launch(1, count=4)), Equivalent)


@pytest.mark.parametrize(
    "flush", ["red.global.add.u32 [%d4], %r6;", "setp.ne.u32 %p1, %r6, 0; @%p1 red.global.add.u32 [%d4], %r6;"]
)
def test_a_privatised_histogram_is_equivalent(flush):
    assert isinstance(proved(HISTOGRAM, private_histogram(flush), open_launch(4, grid=2)), Equivalent)


def test_a_loop_on_the_data_is_followed_to_its_end():
    counting = """and.b32 %r5, %r4, 7; mov.u32 %r4, 0;
        again: setp.eq.u32 %p1, %r5, 0; @%p1 bra done; add.u32 %r4, %r4, 3; sub.u32 %r5, %r5, 1; bra again; done:"""
    assert isinstance(
        proved(LOAD + counting + STORE, LOAD + "and.b32 %r4, %r4, 7; mul.lo.u32 %r4, %r4, 3;" + STORE), Equivalent
    )


def test_a_loop_with_no_bound_is_unknown():
    loop = LOAD + "again: add.u32 %r4, %r4, 1; setp.ne.u32 %p1, %r4, 0; @%p1 bra again;" + STORE
    assert "more than 80 deep" in proved(loop, loop, open_launch(1)).reason


def test_a_switch_on_the_data_takes_every_path():
    switch = """and.b32 %r5, %r4, 1; ways: .branchtargets even, odd; brx.idx %r5, ways;
        even: mov.u32 %r4, 10; bra done; odd: mov.u32 %r4, 11; done:"""
    arithmetic = LOAD + "and.b32 %r4, %r4, 1; add.u32 %r4, %r4, {};" + STORE
    assert isinstance(proved(LOAD + switch + STORE, arithmetic.format(10)), Equivalent)
    assert isinstance(proved(LOAD + switch + STORE, arithmetic.format(11)), Counterexample)


def test_a_table_in_shared_memory_is_the_table_that_it_copies():
    direct = LOAD + "and.b32 %r5, %r4, 31; mad.wide.u32 %d4, %r5, 4, %d0; ld.global.u32 %r4, [%d4];" + STORE
    cached = f"""{TILE} {LOAD} st.shared.u32 [%r11], %r4; bar.sync 0;
        and.b32 %r5, %r4, 31; mad.lo.u32 %r12, %r5, 4, %r10; ld.shared.u32 %r4, [%r12]; {STORE}"""
    assert isinstance(proved(direct, cached, open_launch(32)), Equivalent)


def test_a_shuffle_whose_lane_comes_from_the_data_is_a_lookup():
    direct = LOAD + "and.b32 %r5, %r4, 31; mad.wide.u32 %d4, %r5, 4, %d0; ld.global.u32 %r4, [%d4];" + STORE
    shuffled = LOAD + "shfl.sync.idx.b32 %r4, %r4, %r4, 31, -1;" + STORE
    assert isinstance(proved(direct, shuffled, open_launch(32)), Equivalent)
    assert isinstance(proved(direct, shuffled, open_launch(64)), Counterexample)


def test_the_ones_of_a_ballot_count_its_votes():
    test = LOAD + "setp.gt.u32 %p1, %r4, 100;"
    balloted = (
        test
        + """vote.sync.ballot.b32 %r5, %p1, -1; and.b32 %r5, %r5, {}; popc.b32 %r5, %r5;
        setp.eq.u32 %p2, %r0, 0; @%p2 red.global.add.u32 [%d1], %r5;"""
    )
    singly = test + "@%p1 red.global.add.u32 [%d1], 1;"
    assert isinstance(proved(singly, balloted.format(-1), open_launch(32)), Equivalent)
    assert isinstance(proved(singly, balloted.format(-2), open_launch(32)), Counterexample)


def test_a_remainder_by_multiplication_is_seen_to_stay_within_its_variable():
    lookup = f"""{TILE} .shared .u32 other[4]; st.shared.u32 [other], 1; {LOAD}
        mul.hi.u32 %r6, %r4, 0xAAAAAAAB; shr.u32 %r6, %r6, 1; mad.lo.u32 %r5, %r6, -3, %r4;
        mad.lo.u32 %r12, %r5, 4, %r10; ld.shared.u32 %r9, [%r12]; {STORE}"""
    assert isinstance(proved(COPY, lookup, open_launch(1)), Equivalent)


def test_a_null_size_is_covered_with_the_barrier_behind_it():
    leave = "setp.eq.u32 %p1, %r2, 0; @%p1 ret;"
    assert isinstance(proved(leave + NEIGHBOUR, leave + through_shared("bar.sync 0;"), open_launch(n=None)), Equivalent)


def test_one_value_in_four_billion_is_found():
    rare = LOAD + "setp.eq.u32 %p1, %r4, 0xDEADBEEF; @%p1 mov.u32 %r4, 0;" + STORE
    assert "0xdeadbeef" in proved(COPY, rare).summary


def test_a_null_scalar_is_chosen_within_the_assumptions():
    rare = LOAD + "setp.eq.u32 %p1, %r2, 1000; @%p1 add.u32 %r4, %r4, 1;" + STORE
    assert proved(COPY, rare, open_launch(n=None)).launches[0]["args"][2] == 1000
    assert isinstance(proved(COPY, rare, open_launch(n=None), assume=["n < 1000"]), Equivalent)


def test_only_the_given_contents_are_covered():
    given = launch(buffer("u32", 4, fill=5), buffer("u32", 4), 0, block=4)
    assert isinstance(proved(COPY, "mov.u32 %r4, 5;" + STORE, given), Equivalent)


def test_a_difference_in_the_last_thread_alone_is_not_hidden_by_the_symmetry_of_the_others():
    last = LOAD + "setp.eq.u32 %p1, %r4, 77; setp.eq.and.u32 %p1, %r1, 63, %p1; selp.u32 %r4, 0, %r4, %p1;" + STORE
    assert "arg1[63]" in proved(COPY, last, open_launch(32, grid=2)).summary


@pytest.mark.parametrize(
    "fault", ["@%p1 trap;", "@%p1 ld.global.u32 %r9, [%d0+16];", "@%p1 ld.global.u32 %r9, [%d0+2];"]
)
def test_b_may_fault_only_where_a_does(fault):
    faulting = LOAD + "setp.eq.u32 %p1, %r4, 12345;" + fault + STORE
    assert proved(COPY, faulting).details["cause"] == "fault"
    if "trap" in fault:
        assert proved(faulting, COPY).details["cause"] == "lost-abort"
    else:
        assert isinstance(proved(faulting, COPY), Equivalent)
    assert isinstance(proved(faulting, faulting), Equivalent)


def test_an_index_from_the_data_may_leave_its_buffer():
    peek = LOAD + "and.b32 %r5, %r4, {}; mad.wide.u32 %d4, %r5, 4, %d0; ld.global.u32 %r9, [%d4];" + STORE
    assert isinstance(proved(COPY, peek.format(3)), Equivalent)
    assert proved(COPY, peek.format(4)).details["cause"] == "fault"


def test_nothing_is_proved_where_a_always_faults():
    assert "without a fault" in proved("st.global.u32 [%d3+64], 1;", COPY).reason


def test_a_choice_between_two_buffers_is_no_fault_of_a():
    either = (
        LOAD
        + "setp.eq.u32 %p1, %r4, 9; selp.b64 %d4, %d0, %d1, %p1; mad.wide.u32 %d4, %r1, 4, %d4; st.global.u32 [%d4], 0;"
    )
    assert isinstance(proved(either, "st.global.u32 [%d3], 0;"), Counterexample)


def test_an_index_that_may_reach_another_variable_is_no_fault_of_a():
    two = TILE + ".shared .u32 other[64]; st.shared.u32 [other], 1;"
    wild = two + LOAD + "mad.lo.u32 %r12, %r4, 4, %r10; ld.shared.u32 %r9, [%r12];" + STORE
    assert "may leave its variable" in proved(wild, COPY, open_launch(1)).reason


@pytest.mark.parametrize("bits", ["and.b64 %d5, %d0, 4096;", "shr.u64 %d5, %d0, 48;"])
def test_no_proof_rests_on_where_the_executor_puts_a_buffer(bits):
    assert isinstance(proved(COPY, LOAD + bits + "cvt.u32.u64 %r5, %d5; add.u32 %r4, %r4, %r5;" + STORE), Undecided)


def test_buffers_are_aligned_and_a_pointer_may_count_a_loop():
    walking = """and.b64 %d5, %d0, 15; setp.ne.u64 %p1, %d5, 0; @%p1 trap; add.u64 %d6, %d0, 16;
        again: ld.global.u32 %r4, [%d0]; st.global.u32 [%d1], %r4; add.u64 %d0, %d0, 4; add.u64 %d1, %d1, 4;
        setp.lt.u64 %p2, %d0, %d6; @%p2 bra again;"""
    assert isinstance(proved(COPY, walking, open_launch(4), open_launch(1, count=4)), Equivalent)


def test_a_variable_with_no_initial_value_may_hold_anything():
    scaled = LOAD + "ld.const.u32 %r5, [offset]; add.u32 %r4, %r4, %r5;" + STORE
    assert isinstance(proved(COPY, scaled, before=".const .u32 offset;"), Undecided)
    assert isinstance(
        proved(COPY, scaled, open_launch(globals={"offset": 0}), before=".const .u32 offset;"), Equivalent
    )


def test_variables_are_results_too():
    outcome = proved("st.global.u32 [total], 1;", "st.global.u32 [total], 2;", before=".global .u32 total;")
    assert "total[0]" in outcome.summary


def test_b_may_choose_where_a_is_undefined_and_not_the_reverse():
    assert isinstance(proved(STORE, COPY), Equivalent)
    assert proved("mov.u32 %r4, 0;" + STORE, STORE).details["undefined_bits"] == "ones"


def test_one_undefined_value_stored_twice_is_not_two_choices():
    twice = "st.global.v2.u32 [%d1], {%r4, %r4};"
    assert isinstance(proved(twice, "st.global.v2.u32 [%d1], {1, 2};", open_launch(1, count=2)), Undecided)


def test_a_call_on_one_path_leaves_the_other_path_its_result():
    guarded = f"""{LOAD} .param .u32 given; .param .u32 result; st.param.u32 [given], %r4; st.param.u32 [result], 7;
        setp.lt.u32 %p1, %r4, 100; @%p1 call (result), halve, (given); ld.param.u32 %r4, [result]; {STORE}"""
    chosen = LOAD + "setp.lt.u32 %p1, %r4, 100; shr.u32 %r4, %r4, 1; selp.u32 %r4, %r4, 7, %p1;" + STORE
    assert isinstance(proved(guarded, chosen, before=HALVE), Equivalent)
    assert isinstance(proved(guarded, LOAD + "shr.u32 %r4, %r4, 1;" + STORE, before=HALVE), Counterexample)


@pytest.mark.parametrize(
    ("second", "rule"),
    [
        (through_shared(""), "shared-race"),
        (through_shared("bar.sync 0;") + "st.shared.u32 [%r11], 0;", "shared-race"),
        (TILE + "cp.async.ca.shared.global [%r11], [%d2], 4; bar.sync 0;" + READ_NEIGHBOURS_WORD, "shared-race"),
        (NEIGHBOUR + "st.global.u32 [%d2], 0;", "global-race"),
    ],
    ids=["read after write", "write after read", "copy in flight", "global"],
)
def test_a_race_of_b_is_reported_though_lock_step_hides_it(second, rule):
    outcome = proved(NEIGHBOUR, second)
    assert isinstance(outcome, RaceFound)
    assert [finding.rule for finding in outcome.findings] == [rule]


def test_blocks_race_with_each_other():
    last_wins = "mov.u32 %r4, %ctaid.x; st.global.u32 [%d1], %r4;"
    outcome = proved("st.global.u32 [%d1], 1;", last_wins, open_launch(1, grid=2))
    assert [finding.rule for finding in outcome.findings] == ["global-race"]


def test_stores_of_one_value_do_not_race():
    flag = LOAD + "setp.eq.u32 %p1, %r4, 3; @%p1 st.global.u32 [%d1], 1;"
    voted = LOAD + "setp.eq.u32 %p1, %r4, 3; vote.sync.any.pred %p2, %p1, 15; @%p2 st.global.u32 [%d1], 1;"
    assert isinstance(proved(flag, voted), Equivalent)


def test_a_race_on_some_data_is_not_proved_away():
    scatter = LOAD + "and.b32 %r5, %r4, 3; mad.wide.u32 %d4, %r5, 4, %d1; st.global.u32 [%d4], %r0;"
    assert "for some data" in proved(scatter, scatter).reason


def test_a_barrier_that_only_some_data_reaches_orders_nothing():
    sometimes = through_shared("setp.eq.u32 %p1, %r2, 0; @%p1 bra past; bar.sync 0; past:")
    assert isinstance(proved(NEIGHBOUR, sometimes, open_launch(n=None)), Undecided)


@pytest.mark.parametrize(
    "body",
    [
        "ld.global.f32 %f1, [%d2]; red.global.add.f32 [%d1], %f1;",
        "atom.global.add.u32 %r4, [%d0], 1;" + STORE,
        "atom.global.exch.b32 %r4, [%d1], %r0;",
        "red.global.add.u32 [%d1], 1; red.global.xor.b32 [%d1], 1;",
        "red.global.min.u32 [%d1], %r0; red.global.min.s32 [%d1], -1;",
        "red.global.add.u32 [%d0], 1; ld.relaxed.cta.global.u32 %r4, [%d0];" + STORE,
    ],
    ids=["float sum", "ticket", "exchange", "two operations", "two orderings", "peek"],
)
def test_what_depends_on_the_order_of_atomics_is_never_proved(body):
    assert "order of its threads" in proved(body, body).reason


def test_atomics_of_one_block_alone_do_not_commute_across_blocks():
    summing = "red{}.global.add.u32 [%d1], 1;"
    assert isinstance(proved(summing.format(""), summing.format(".cta"), open_launch(2)), Equivalent)
    assert isinstance(proved(summing.format(""), summing.format(".cta"), open_launch(2, grid=2)), Undecided)


@pytest.mark.parametrize("source", ["mov.u32 %r4, %clock;", "mov.u32 %r4, %smid;", "activemask.b32 %r4;"])
def test_what_the_launch_does_not_fix_is_never_proved(source):
    assert isinstance(proved(source + STORE, source + STORE), Undecided)


def test_a_load_that_is_not_coherent_may_miss_a_store():
    reread = "st.global.u32 [%d2], 1; ld.global{}.u32 %r4, [%d2];" + STORE
    assert "not coherent" in proved(reread.format(""), reread.format(".nc")).reason


def test_approximate_results_are_equal_only_to_themselves():
    exact, approximate = (
        f"mov.f32 %f1, 0f40800000; sqrt.{how}.f32 %f1, %f1; st.global.f32 [%d3], %f1;" for how in ("rn", "approx")
    )
    assert isinstance(proved(approximate, approximate), Equivalent)
    assert isinstance(proved(exact, approximate), Undecided)


def test_building_terms_is_charged_to_the_budget():
    squares = LOAD + "mul.lo.u32 %r4, %r4, %r4;" * 20 + STORE
    problem = replace(problem_of(squares, squares, open_launch(1024)), budget=Budget(work=SECOND / 10))
    assert outcome_of(prove_launched, problem).kind is Cause.WORK_LIMIT


def test_a_launch_that_the_budget_does_not_cover_is_given_up_after_a_block():
    problem = replace(problem_of(COPY, COPY, open_launch(32, grid=4096)), budget=Budget())
    assert outcome_of(prove_launched, problem).kind is Cause.WORK_LIMIT
    assert problem.budget.spent < SECOND / 10


ODD = "and.b32 %r9, %r0, 1; setp.eq.u32 %p1, %r9, 1;"


@pytest.mark.parametrize(
    ("body", "plain", "requiring"),
    [
        ("{}.global.u32 %r4, [%d2];" + STORE, "ld", "ldu"),
        (ODD + "@%p1 {} past;" + COPY + "past:", "bra", "bra.uni"),
        (ODD + "@%p1 bra odd; {0} 0; bra past; odd: {0} 0; past:" + COPY, "barrier.sync", "bar.sync"),
    ],
    ids=["ldu", "bra.uni", "aligned barrier"],
)
def test_lanes_that_are_required_to_agree_must_do_so(body, plain, requiring):
    assert isinstance(proved(body.format(plain), body.format(plain)), Equivalent)
    assert "lanes of a warp" in proved(body.format(plain), body.format(requiring)).reason


def test_a_precondition_that_holds_is_no_obstacle():
    body = "setp.eq.u32 %p1, %r2, 0; @%p1 {} past; {}.global.u32 %r4, [%d0];" + STORE + "past:"
    assert isinstance(proved(body.format("bra", "ld"), body.format("bra.uni", "ldu"), open_launch(n=None)), Equivalent)


def test_a_claim_about_a_function_of_the_data_stands_for_no_other():
    one, first, second, third = constant(1, 32), *(symbol(name, 32) for name in "xyz")
    claims = [
        free_application("f", 32, one, first).equals(free_application("f", 32, one, other)) for other in (second, third)
    ]
    assert representatives(claims, []) == claims
