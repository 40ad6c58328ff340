"""Whole reductions under conditions that cost nothing, and the legality of all that the moves propose."""

import re
from random import Random

import pytest
from support.kernels import CORPUS, kernel
from support.launches import buffer, launch
from support.programs import program_of
from support.toolchain import assert_assembles

import ptxrw
from ptxrw.budget import UNLIMITED
from ptxrw.launch import Bits, Dimensions, Pointer, Scalar, load_launch
from ptxrw.reduction.changes import Change, apply_change
from ptxrw.reduction.conditions import Reproduction
from ptxrw.reduction.moves import MOVES
from ptxrw.reduction.search import Reducer, ReductionState
from ptxrw.reduction.start import initial_testcase

EVIDENCE = Reproduction("title", "expected", "seen")


class Holds:
    def __init__(self, predicate):
        self.predicate = predicate

    def calibrate(self, testcase, budget):
        return EVIDENCE

    def check(self, candidate, limit):
        return EVIDENCE if self.predicate(candidate) else None


def reduced(text, predicate, given=None, jobs=1):
    start = ReductionState(initial_testcase(program_of(text), given), EVIDENCE)
    assert predicate(start.best)
    search = Reducer(start, Holds(predicate), jobs=jobs, budget=UNLIMITED, candidate_seconds=60)
    search.run(lambda _: None)
    assert_assembles(search.state.best.text)
    return search.state.best


def containing(*patterns):
    return lambda testcase: all(re.search(pattern, testcase.text) for pattern in patterns)


def spellings(testcase):
    return [operation.instruction.spelling for operation in testcase.operations]


LOOP = kernel(
    """
    .loc 1 3 0
    ld.param.u64 %d1, [src]; ld.param.u64 %d2, [dst]; ld.param.u32 %r1, [n];
    mov.u32 %r2, 0; mov.u32 %r3, 0;
    setp.eq.u32 %p1, %r1, 0;
    @%p1 bra done;
    again:
    ld.global.u32 %r4, [%d1];
    { .reg .b32 t; popc.b32 t, %r4; add.u32 %r3, %r3, t; }
    add.u64 %d1, %d1, 4; add.u32 %r2, %r2, 1;
    setp.lt.u32 %p2, %r2, %r1;
    @%p2 bra again;
    done:
    call helper;
    st.global.u32 [%d2], %r3;
    """,
    before='.file 1 "/home/someone/k.cu"\n.global .u32 table[4];\n.func helper() { st.global.u32 [table], 1; ret; }',
    directives=".maxntid 64",
)


def test_all_that_the_condition_does_not_need_goes():
    assert reduced(LOOP, containing("popc")).text.splitlines()[3:] == [
        ".visible .entry k()",
        "{",
        "    .reg .b32 t;",
        "    popc.b32 t, 0;",
        "}",
    ]


def test_a_function_outlives_its_caller():
    assert list(reduced(LOOP, containing(r"\[table\]")).program.functions) == ["helper"]


def test_a_call_goes_with_its_parameters():
    function = ".func (.param .b32 out) twice(.param .b32 in) { st.param.b32 [out], 2; }"
    call = "{ .param .b32 a, b; st.param.b32 [a], 1; call (b), twice, (a); ld.param.b32 %r1, [b]; } popc.b32 %r2, %r1;"
    text = kernel(call, before=function)
    assert spellings(reduced(text, containing("popc"))) == ["popc.b32"]
    assert "call" in spellings(reduced(text, containing(r"\[b\]")))


def test_a_loop_that_is_needed_stays():
    result = reduced(LOOP, containing(r"(?s)again:.*ld\.global.*@\S+ bra again"))
    assert sorted(spellings(result)) == ["bra", "ld.global.u32", "ld.param.u64", "mov.pred"]


def test_an_address_becomes_a_parameter_and_never_a_constant():
    body = "ld.param.u64 %d1, [src]; cvta.to.global.u64 %d2, %d1; add.u64 %d3, %d2, 8; red.global.add.u32 [%d3], 1;"
    assert [each.split(".")[:2] for each in spellings(reduced(kernel(body), containing("red.global")))] == [
        ["ld", "param"],
        ["red", "global"],
    ]


def test_debug_data_that_is_needed_loses_its_folders():
    text = reduced(LOOP, containing(r"\.loc")).text
    assert '.file 1 "k.cu"' in text


def test_a_place_that_code_is_inlined_at_stays():
    body = ".loc 1 3 0\nmov.u32 %r1, 1;\n.loc 1 9 0, function_name name, inlined_at 1 3 0\npopc.b32 %r2, %r1;"
    text = kernel(body, before='.file 1 "k.cu"') + ".section .debug_str { name: .b8 0 }"
    assert ".loc 1 3 0" in reduced(text, containing("inlined_at")).text


def test_no_register_is_left_unwritten():
    text = kernel("ld.param.u32 %r1, [n]; setp.eq.u32 %p1, %r1, 0; @%p1 trap;")
    assert spellings(reduced(text, containing(r"@\S+ trap"))) == ["mov.pred", "trap"]


def test_the_result_does_not_depend_on_the_number_of_jobs():
    predicate = containing("add.u32", "st.global")
    assert reduced(LOOP, predicate, jobs=1) == reduced(LOOP, predicate, jobs=5)


def stores(value):
    def predicate(testcase):
        try:
            return any(value in array for array in ptxrw.run(testcase.text, testcase.launch).values())
        except ptxrw.PtxrwError:
            return False

    return predicate


def test_a_value_becomes_what_it_was_in_a_run_and_the_launch_shrinks():
    body = """
        ld.param.u64 %d1, [src]; ld.param.u64 %d2, [dst]; ld.param.u32 %r1, [n];
        ld.global.u32 %r2, [%d1]; mad.lo.u32 %r3, %r2, %r1, 5; st.global.u32 [%d2], %r3;
    """
    given = launch(buffer("u32", 4096, fill=7), buffer("u32", 4096, fill=0), 11, grid=9, block=64)
    result = reduced(kernel(body), stores(82), given)
    assert "st.global.u32 [%d2], 82;" in result.text
    assert (result.launch.grid, result.launch.block) == (Dimensions(1), Dimensions(1))
    assert [argument.count for argument in result.launch.args] == [1]


def test_a_new_parameter_gets_its_argument():
    body = "ld.param.u64 %d2, [dst]; mov.u32 %r1, %ntid.x; add.u32 %r2, %r1, 40; st.global.u32 [%d2], %r2;"
    is_hidden = containing(r"ld\.param\.b32|%ntid")
    given = launch(0, buffer("u32", 1, fill=0), 0, block=2)
    result = reduced(kernel(body), lambda each: is_hidden(each) and stores(42)(each), given)
    assert len(result.operations) == 3
    assert result.launch.args[1] == Scalar(Bits(42))


def test_a_pointer_follows_its_buffer_and_keeps_it():
    text = kernel("ld.param.u64 %d1, [inner]; st.global.u32 [%d1], 3;", "u32 n, u64 whole, u64 inner")
    given = launch(1, buffer("u32", 4, fill=0), {"pointer": "arg1", "byte_offset": 4})
    assert reduced(text, stores(3), given).launch.args[1:] == (Pointer("arg0", 4),)


@pytest.mark.parametrize("path", Random(1).sample(sorted(CORPUS.glob("cuda/*.ptx")), 2), ids=lambda path: path.stem)
def test_ptxas_takes_every_candidate(path):
    """A seeded walk that accepts whatever it is offered."""
    random = Random(path.name)
    best = initial_testcase(program_of(path.read_text()), load_launch(path.with_suffix(".json")))
    first = best
    for move in random.sample(MOVES, len(MOVES)):
        changes = list(move.propose(best))
        change = Change.of_all(random.sample(changes, min(len(changes), 2 if move.in_chunks else 1)))
        candidate = apply_change(best, change, removes_dead_code=move.removes_dead_code)
        if candidate and candidate.improves_on(best):
            assert_assembles(candidate.text)
            best = candidate
    assert best.size < first.size
