"""What a verdict covers: the blocks, threads and clusters that it speaks of, and the functions that it rests on."""

from dataclasses import replace

import pytest
from support.launched import open_launch, problem_of
from support.per_thread import is_proved, module, problem

from ptxrw.budget import Budget
from ptxrw.deadline import Deadline
from ptxrw.errors import InputError, UsageError
from ptxrw.findings import Verdict
from ptxrw.launch import Dimensions
from ptxrw.proof.assumptions import check_assumptions, check_shapes, declared_demands, standing_assumptions
from ptxrw.proof.problem import check_sides
from ptxrw.proof.strategies import decide
from ptxrw.proof.syntactic import prove_edit, prove_same
from ptxrw.undecided import Cause, UndecidedError

COPY = "ld.global.u32 %r4, [%d2]; st.global.u32 [%d3], %r4;"
TWO_BLOCKS = open_launch(grid=2)
FIRST_BLOCK = replace(TWO_BLOCKS, only_blocks=(Dimensions(0, 0, 0),))


def test_a_proof_for_some_blocks_says_so():
    report = decide(problem_of(COPY, COPY, FIRST_BLOCK))
    assert report.verdict is Verdict.EQUIVALENT
    assert "only the 1 that `only_blocks` lists" in report.assumptions[0]


def test_one_kernel_differs_from_itself_in_fewer_blocks():
    assert decide(problem_of(COPY, COPY, TWO_BLOCKS, FIRST_BLOCK)).verdict is Verdict.DIFFERENT


@pytest.mark.parametrize(
    ("assumption", "launches"),
    [("tid.x == 5", ()), ("ctaid.x > 0", ()), ("tid.x == 0", (TWO_BLOCKS,)), ("ctaid.x < 1", (TWO_BLOCKS,))],
)
def test_an_assumption_must_hold_in_every_thread(assumption, launches):
    check_assumptions(problem_of(COPY, COPY, *launches, assume=["tid.x < 4"]))
    with pytest.raises(UsageError, match="cannot hold"):
        check_assumptions(problem_of(COPY, COPY, *launches, assume=[assumption]))


@pytest.mark.parametrize("directive", [".explicitcluster", ".maxclusterrank 2"])
def test_what_only_b_asks_of_clusters_is_printed(directive):
    plain, asking = module(""), module("", directives=directive)
    (demand,) = declared_demands(problem(plain, asking))
    assert "cluster" in demand
    assert not list(declared_demands(problem(asking, plain)))


def test_a_grid_of_clusters_is_no_grid_of_blocks():
    shape = ".reqntid 32 .reqnctapercluster 2"
    sides = (module("", version="9.0", directives=each) for each in (shape, f"{shape} .blocksareclusters"))
    with pytest.raises(UndecidedError, match="blocksareclusters"):
        check_shapes(problem(*sides))


def test_no_edit_may_take_the_body_from_a_function():
    call = "call (%r4), one, (); st.global.u32 [%d2], %r4;"
    defined, declared = (
        module(call, before=f".func (.reg .b32 result) one() {rest}") for rest in ("{ mov.b32 result, 1; ret; }", ";")
    )
    assert list(prove_edit(problem(defined, defined)))
    assert not list(prove_edit(problem(defined, declared)))


def test_a_launch_is_asked_for_once():
    pairs = "mad.wide.u32 %d2, %r1, 8, %d0; mad.wide.u32 %d3, %r1, 8, %d1; ld.global.v2.u32 {%r4, %r5}, [%d2];"
    report = decide(problem_of(COPY, pairs + "st.global.v2.u32 [%d3], {%r4, %r5};"))
    assert sum("a launch is needed" in reason for reason in report.not_checked) == 1


def test_a_launch_whose_clusters_are_too_large_is_refused():
    paired = replace(TWO_BLOCKS, cluster=Dimensions(2))
    check_sides(*problem_of(COPY, COPY, paired, directives=".maxclusterrank 2").sides)
    with pytest.raises(InputError, match="maxclusterrank"):
        check_sides(*problem_of(COPY, COPY, paired, directives=".maxclusterrank 1").sides)


@pytest.mark.parametrize("prototype", ["_ (.param .align 8 .b8 _[8])", "_ (.param .align 4 .b8 _[8]) .noreturn"])
def test_calls_through_other_prototypes_are_not_the_same(prototype):
    call = ".param .align 8 .b8 pair[8]; ld.global.u64 %d5, [%d3]; kind: .callprototype {}; call %d5, (pair), kind;"
    first = call.format("_ (.param .align 4 .b8 _[8])")
    assert list(prove_same(problem(first, first)))
    assert not list(prove_same(problem(first, call.format(prototype))))


@pytest.mark.parametrize(
    "variables",
    [
        ".global .u32 inner = {}; .global .u64 outer = inner;",
        ".global .u32 inner = {}; .global .u64 outer = 4 + inner;",
        ".global .samplerref outer = {{ filter_mode = nearest, force_unnormalized_coords = {} }};",
    ],
)
def test_all_that_an_initialiser_holds_or_names_must_be_the_same(variables):
    body = "mov.u64 %d5, outer; st.global.u64 [%d4], %d5;"
    first, second = (module(body, before=variables.format(value)) for value in (0, 1))
    assert list(prove_same(problem(first, first)))
    assert not list(prove_same(problem(first, second)))


@pytest.mark.parametrize("call", ["call f;", "ld.global.u64 %d5, [%d3]; kind: .callprototype _ (); call %d5, kind;"])
def test_the_assumptions_cover_the_functions_that_may_be_called(call):
    function = ".func f() { .reg .b32 x; mapa.shared::cluster.u32 x, x, 0; ret; }"
    assert "rank of its block" in " ".join(standing_assumptions(problem(call, call, before=function)))


@pytest.mark.parametrize("dividend", ["%r2", "7"])
def test_a_division_by_a_literal_zero_does_not_let_b_store_anything(dividend):
    store = "st.global.u32 [%d2], %r4;"
    assert not is_proved(f"div.u32 %r4, {dividend}, 0; {store}", f"mov.u32 %r4, 5; {store}")


@pytest.mark.parametrize(
    ("budget", "kind"), [(Deadline.after(0), Cause.TIME_LIMIT), (Budget(work=0), Cause.WORK_LIMIT)]
)
def test_the_report_says_which_limit_was_reached(budget, kind):
    report = decide(replace(problem_of(COPY, "add.u32 %r5, %r1, 1;" + COPY), budget=budget))
    assert [reason.kind for reason in report.undecided] == [kind]
