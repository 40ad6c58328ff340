"""The quick search, what counts as a difference, and how one is told."""

from itertools import islice

import numpy as np
import pytest
from support.kernels import line_of
from support.launched import open_launch, outcome_of, problem_of
from support.launches import buffer, launch
from support.running import run, threaded
from support.verdicts import report_on

from ptxrw.findings import Counterexample
from ptxrw.launch import launch_from_json
from ptxrw.proof.counterexample.replay import replay
from ptxrw.proof.counterexample.search import search_by_running, search_whole_grid
from ptxrw.proof.problem import NEEDS_TWO_LAUNCHES, Candidate, RaceFound
from ptxrw.undecided import Undecided

LOAD = "ld.global.u32 %r4, [%d2];"
STORE = "st.global.u32 [%d3], %r4;"
COPY = LOAD + STORE
INCREMENT = LOAD + "add.u32 %r4, %r4, 1;" + STORE
FLOATS = open_launch(64, element="f32")


def searched(first, second, *launches, **options):
    return outcome_of(search_by_running, problem_of(first, second, *launches, **options))


def on_floats(statements):
    return f"ld.global.f32 %f1, [%d2];\n{statements}\nst.global.f32 [%d3], %f1;"


def test_equal_kernels_show_nothing():
    assert searched(COPY, COPY, open_launch()) is None
    assert searched(COPY, COPY) is None


def test_a_difference_is_traced_to_where_the_sides_part_and_replays():
    first, second = (
        f"{LOAD}\nmul.lo.u32 %r5, %r4, 3;\nshr.{kind}32 %r6, %r5, 7;\nxor.b32 %r4, %r6, 85;\n{STORE}" for kind in "us"
    )
    found = searched(first, second, open_launch(32, grid=3))
    assert found.details["parting_lines"] == [line_of(threaded(first), "shr.u32"), line_of(threaded(second), "shr.s32")]
    assert found.details["store_lines"] == [line_of(threaded(first), "st.global")] * 2
    small = launch_from_json(found.launches[0])
    assert len(small.only_blocks) == 1
    assert sum(len(patch.elements) for each in small.buffers.values() for patch in each.patches) == 1
    start = 4 * found.details["index"]
    left = [run(threaded(body), small).buffers["arg1"].read(start, start + 4) for body in (first, second)]
    assert [hex(int.from_bytes(word, "little")) for word in left] == found.details["values"]


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ("xor.b32 %f1, %f1, 0x80000000;", "neg.f32 %f1, %f1;", "nan-payload"),
        ("mul.f32 %f1, %f1, 0f3F800000;", "add.f32 %f1, %f1, 0f00000000;", "sign-of-zero"),
        ("mul.rn.f32 %f1, %f1, %f1;", "mul.rz.f32 %f1, %f1, %f1;", "rounding"),
        ("", "neg.f32 %f1, %f1;", "value"),
    ],
)
def test_the_kind_of_a_difference_is_named(first, second, cause):
    found = searched(on_floats(first), on_floats(second), open_launch(256, element="f32"))
    assert found.details["cause"] == cause
    assert found.details["largest_ulp"] == (cause == "rounding")


def test_the_last_bits_of_an_approximation_do_not_count_and_a_wrong_one_does():
    exact = on_floats("abs.f32 %f1, %f1; sqrt.rn.f32 %f1, %f1; rcp.rn.f32 %f1, %f1;")
    assert (
        "looks like rounding"
        in searched(exact, on_floats("abs.f32 %f1, %f1; rsqrt.approx.f32 %f1, %f1;"), FLOATS).reason
    )
    assert isinstance(searched(exact, on_floats("abs.f32 %f1, %f1; rcp.approx.f32 %f1, %f1;"), FLOATS), Counterexample)


def test_the_sine_of_a_huge_number_may_be_anything():
    huge = launch(buffer("f32", 1, fill=1e30), buffer("f32", 1), 0)
    assert isinstance(
        searched(on_floats("sin.approx.f32 %f1, %f1;"), on_floats("mov.f32 %f1, 0f00000000;"), huge), Undecided
    )


def test_the_order_of_a_float_sum_does_not_count_and_a_lost_term_does():
    adding = "ld.global.f32 %f1, [%d2]; red.global.add.f32 [%d1], %f1;"
    backwards = "xor.b32 %r5, %r0, 63; mad.wide.u32 %d2, %r5, 4, %d0;" + adding
    assert "looks like rounding" in searched(adding, backwards, FLOATS).reason
    assert isinstance(searched(adding, "setp.eq.u32 %p1, %r0, 5; @%p1 ret;" + adding, FLOATS), Counterexample)


def test_tickets_handed_out_in_another_order_do_not_count():
    queue = "atom.global.add.u32 %r5, [%d0], 1; mad.wide.u32 %d4, %r5, 4, %d1; st.global.u32 [%d4], %r0;"
    given = launch(buffer("u32", 1, fill=0), buffer("u32", 5), 0, block=5)
    rotated = "add.u32 %r0, %r0, 1; rem.u32 %r0, %r0, 5;" + queue
    assert "order of the threads" in searched(queue, rotated, given).reason


def test_undefined_bits_of_a_do_not_count():
    assert "undefined bits" in searched(STORE, COPY, open_launch()).reason
    compared = "setp.eq.u32 %p1, %r9, 12345; selp.u32 %r4, 1, 0, %p1;" + STORE
    assert "undefined bits" in searched(compared, "mov.u32 %r4, 1;" + STORE, open_launch()).reason


def test_a_clock_and_the_address_of_a_variable_do_not_count():
    assert "clock" in searched("mov.u32 %r4, %clock;" + STORE, COPY, open_launch()).reason
    leak = ".shared .u32 tile; mov.u64 %d5, tile; cvta.shared.u64 %d5, %d5; st.global.u64 [%d1], %d5;"
    assert (
        "address of a variable"
        in searched(leak, ".shared .u32 pad; mov.u64 %d6, pad;" + leak, open_launch(1, count=2)).reason
    )


def test_a_race_of_a_ends_the_comparison():
    outcome = searched("st.global.u32 [%d1], %r0;", COPY, open_launch())
    assert isinstance(outcome, RaceFound)
    assert [finding.rule for finding in outcome.findings] == ["global-race"]


def test_a_fault_counts_only_in_b():
    beyond = "ld.global.u32 %r9, [%d2+4];" + COPY
    assert searched(COPY, beyond, open_launch()).details["fault"]["kind"] == "out-of-bounds access"
    assert searched(beyond, INCREMENT, open_launch()) is None


def test_contents_that_serve_as_indices_are_tamed():
    gather = LOAD + "mad.wide.u32 %d4, %r4, 4, %d0; ld.global.u32 %r4, [%d4];"
    assert isinstance(searched(gather + STORE, gather + "not.b32 %r4, %r4;" + STORE, open_launch()), Counterexample)


def test_guesses_respect_the_assumptions():
    odd = "and.b32 %r5, %r2, 1;" + LOAD + "add.u32 %r4, %r4, %r5;" + STORE
    assert searched(COPY, odd, assume=["n % 2 == 0"]) is None
    found = searched(COPY, odd, assume=["n > 5000", "n % 2 == 1", "ntid.x == 48"]).launches[0]
    assert (found["args"][2] > 5000, found["block"][0]) == (True, 48)


def test_a_candidate_outside_the_assumptions_is_refused():
    problem = problem_of(COPY, INCREMENT, assume=["n > 0"])
    assert isinstance(replay(problem, Candidate(open_launch(), open_launch())), Undecided)


def test_sharing_the_work_out_differently_is_no_difference():
    pairs = "mad.wide.u32 %d2, %r1, 8, %d0; mad.wide.u32 %d3, %r1, 8, %d1; ld.global.v2.u32 {%r4, %r5}, [%d2];"
    assert "a launch is needed" in searched(COPY, pairs + "st.global.v2.u32 [%d3], {%r4, %r5};").reason
    assert isinstance(searched(COPY, pairs + "st.global.v2.u32 [%d3], {%r5, %r4};"), Counterexample)


def test_a_kernel_that_counts_on_the_size_of_its_block_needs_a_launch():
    staged = f""".shared .u32 tile[64]; mov.u32 %r10, tile; mad.lo.u32 %r11, %r0, 4, %r10;
        {LOAD} st.shared.u32 [%r11], %r4; bar.sync 0; ld.shared.u32 %r4, [%r11]; {STORE}"""
    assert "a launch is needed" in searched(COPY, staged).reason
    assert isinstance(searched(INCREMENT, staged), Counterexample)


@pytest.mark.parametrize("grid", [64, 1 << 24])
def test_what_other_blocks_may_mend_is_no_difference(grid):
    other_block = "xor.b32 %r1, %r1, 1; mad.wide.u32 %d2, %r1, 4, %d0; mad.wide.u32 %d3, %r1, 4, %d1;" + COPY
    whole, part = open_launch(1, grid=grid), open_launch(1, grid=grid, only_blocks=[[3]])
    assert "after some blocks" in replay(problem_of(COPY, other_block, whole), Candidate(part, part)).reason
    assert isinstance(replay(problem_of(COPY, INCREMENT, whole), Candidate(part, part)), Counterexample)


def test_an_index_that_wraps_is_named_with_the_assumption_that_excludes_it():
    wide = "mul.wide.u32 %d4, %r1, %r2; mad.lo.u64 %d2, %d4, 4, %d0;" + COPY
    narrow = "mul.lo.u32 %r5, %r1, %r2;\nmad.wide.u32 %d2, %r5, 4, %d0;" + COPY
    large = launch(buffer("u32", 1 << 33), buffer("u32", 8), 1 << 30, block=8)
    found = replay(problem_of(wide, narrow), Candidate(large, large))
    assert found.details["cause"] == "index-wrap"
    (assumption,) = found.details["assume"]
    assert isinstance(replay(problem_of(wide, narrow, assume=[assumption]), Candidate(large, large)), Undecided)


def test_the_largest_difference_is_reported_among_many_of_one_ulp():
    exact, cut = (f"mul.{mode}.f32 %f1, %f1, %f1;" for mode in ("rn", "rz"))
    wrong = cut + "setp.eq.u32 %p1, %r1, 7001; @%p1 add.rn.f32 %f1, %f1, 0f42C80000;"
    wide, narrow = (open_launch(block, grid=8192 // block, element="f32") for block in (256, 128))
    found = searched(on_floats(exact), on_floats(wrong), wide, narrow)
    assert (found.details["cause"], found.details["index"]) == ("value", 7001)
    assert found.details["largest_difference"] == pytest.approx(100)
    assert [each.get("only_blocks") for each in found.launches] == [None, None]


def test_shrinking_does_not_make_a_difference_smaller():
    total = "".join(f"ld.global.f32 %f2, [%d0+{4 * index}]; fma.rn.f32 %f1, %f2, %f2, %f1;" for index in range(16))
    found = searched(on_floats(total), on_floats(""), open_launch(1, count=16, element="f32"))
    ours, theirs = np.array([int(each, 16) for each in found.details["values"]], np.uint32).view(np.float32)
    assert ours - theirs >= 0.99 * found.details["largest_difference"]


def test_a_fault_that_moderate_floats_hide_is_found_with_rising_ones():
    exact = on_floats("abs.f32 %f1, %f1; sqrt.rn.f32 %f1, %f1; rcp.rn.f32 %f1, %f1;")
    clamped = on_floats("abs.f32 %f1, %f1; min.f32 %f1, %f1, 0f41000000; rsqrt.approx.f32 %f1, %f1;")
    problem = problem_of(exact, clamped, FLOATS)
    moderate, rising = islice(search_by_running(problem), 2)
    assert "looks like rounding" in replay(problem, moderate).reason
    assert not rising.first.buffers["arg0"].is_free
    assert isinstance(replay(problem, rising), Counterexample)


def test_a_difference_in_one_block_of_many_is_found_by_running_them_all():
    wrong = LOAD + "setp.eq.u32 %p1, %r1, 5000; @%p1 not.b32 %r4, %r4;" + STORE
    problem = problem_of(COPY, wrong, open_launch(256, grid=65))
    assert outcome_of(search_by_running, problem) is None
    assert outcome_of(search_whole_grid, problem).details["index"] == 5000


@pytest.mark.parametrize(("barrier", "outcome"), [("", Undecided), ("bar.sync 0;", Counterexample)])
def test_the_lanes_of_a_warp_may_overtake_each_other(barrier, outcome):
    flag = "setp.eq.u32 %p1, %r0, 0; @%p1 st.relaxed.gpu.global.u32 [%d0], 1;"
    first = flag + barrier + "ld.relaxed.gpu.global.u32 %r4, [%d0];" + STORE
    given = launch(buffer("u32", 1, fill=0), buffer("u32", 32), 0, block=32)
    assert isinstance(searched(first, f"{flag} selp.u32 %r4, 1, 0, %p1; {STORE}", given), outcome)


def masked_tile(size):
    """Each block of 32 threads copies that many elements, as a Triton kernel with that BLOCK does."""
    start = f"mov.u32 %r5, %ctaid.x; mad.lo.u32 %r5, %r5, {size}, %r0;"
    row = "setp.lt.u32 %p1, %r5, %r2; mad.wide.u32 %d2, %r5, 4, %d0; mad.wide.u32 %d3, %r5, 4, %d1;"
    return start + f"{row} @%p1 {LOAD} @%p1 {STORE} add.u32 %r5, %r5, 32;" * (size // 32)


@pytest.mark.parametrize("sizes", [(192, 256), (256, 192)])
def test_another_tile_size_needs_a_launch_for_each_kernel(sizes):
    report = report_on(*map(masked_tile, sizes), directives=".reqntid 32")
    assert report.undecided == (NEEDS_TWO_LAUNCHES,)


def test_a_fault_is_not_passed_off_as_the_rounding_beside_it():
    exact, cut = (f"mov.f32 %f2, %f1; mul.{mode}.f32 %f1, %f1, %f1;" for mode in ("rn", "rz"))
    wrong = cut + "setp.eq.f32 %p1, %f2, 0fBF800000; @%p1 neg.f32 %f1, %f1;"
    assert searched(on_floats(exact), on_floats(wrong), FLOATS).details["cause"] == "value"


def test_a_test_of_an_mbarrier_may_come_too_early():
    tested = """.shared .b64 gate; setp.eq.u32 %p2, %r0, 0; @%p2 mbarrier.init.shared.b64 [gate], 32; bar.sync 0;
        mbarrier.arrive.shared.b64 %d9, [gate]; mbarrier.test_wait.shared.b64 %p1, [gate], %d9;
        selp.u32 %r4, 1, 0, %p1;"""
    assert "order of the threads" in searched(tested + STORE, "mov.u32 %r4, 0;" + STORE, open_launch(32)).reason
    assert isinstance(searched(tested + COPY, INCREMENT, open_launch(32)), Counterexample)
