"""Divergence, reconvergence, calls and the ways in which a run ends."""

from dataclasses import replace

import pytest
from support.kernels import line_of
from support.running import launch_of, run, threaded, words

from ptxrw.deadline import Deadline
from ptxrw.errors import InputError
from ptxrw.launch import Dimensions
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.nondeterminism import Nondeterminism
from ptxrw.machine.printf import formatted
from ptxrw.machine.settings import Order
from ptxrw.undecided import OutOfBudgetError, UndecidedError

ALL = 0xFFFFFFFF
COLLATZ = """
    add.u32 %r4, %r1, 1; mov.u32 %r5, 0;
    TEST: setp.eq.u32 %p0, %r4, 1; @%p0 bra DONE;
    add.u32 %r5, %r5, 1; and.b32 %r6, %r4, 1; setp.eq.u32 %p1, %r6, 1; @%p1 bra ODD;
    shr.u32 %r4, %r4, 1; bra TEST;
    DONE: st.global.u32 [%d3], %r5; ret;
    ODD: mad.lo.u32 %r4, %r4, 3, 1; bra TEST;
"""


def collatz(number):
    return 0 if number == 1 else 1 + collatz(3 * number + 1 if number % 2 else number // 2)


@pytest.mark.parametrize("order", Order)
@pytest.mark.parametrize("batch_threads", [1, 1000])
def test_divergent_loops_give_one_result_however_they_are_scheduled(order, batch_threads):
    outcome = run(threaded(COLLATZ), launch_of(block=35, grid=2), order=order, batch_threads=batch_threads)
    assert words(outcome) == [collatz(number) for number in range(1, 71)]


def test_lanes_meet_again_after_a_loop_whose_body_lies_after_its_exit():
    body = COLLATZ.replace("DONE:", "DONE: activemask.b32 %r5;")
    assert words(run(threaded(body))) == [ALL] * 32


def test_lanes_that_continue_early_wait_for_the_rest_of_the_round():
    body = """
        mov.u32 %r4, 0; mov.u32 %r5, -1; setp.lt.u32 %p0, %r0, 5;
        HEAD: activemask.b32 %r6; and.b32 %r5, %r5, %r6;
        add.u32 %r4, %r4, 1; setp.gt.u32 %p1, %r4, 3; @%p1 bra DONE;
        @%p0 bra HEAD;
        add.u32 %r7, %r4, 1; bra HEAD;
        DONE: st.global.u32 [%d3], %r5;
    """
    assert words(run(threaded(body))) == [ALL] * 32


def test_a_loop_with_two_ways_in():
    body = """
        mov.u32 %r4, 0; setp.lt.u32 %p0, %r0, 2; @%p0 bra SECOND;
        FIRST: add.u32 %r4, %r4, 1;
        SECOND: add.u32 %r4, %r4, 10; setp.lt.u32 %p1, %r4, 30; @%p1 bra FIRST;
        st.global.u32 [%d3], %r4;
    """
    assert words(run(threaded(body), launch_of(4))) == [32, 32, 33, 33]


def test_an_indexed_branch_and_one_past_its_table():
    text = threaded("""
        TABLE: .branchtargets A, B;
        brx.idx %r0, TABLE;
        A: st.global.u32 [%d3], 7; ret;
        B: st.global.u32 [%d3], 9;
    """)
    assert words(run(text, launch_of(2))) == [7, 9]
    fault = run(text, launch_of(3)).fault
    assert (fault.kind, fault.culprit.thread.x) == (FaultKind.BAD_TARGET, 2)


FIBONACCI = """
.func (.param .b32 out) fib(.param .b32 in) {
    .reg .b32 %n, %a, %b; .reg .pred %small; .local .b32 kept;
    ld.param.b32 %n, [in]; st.param.b32 [out], %n; setp.lt.u32 %small, %n, 2; @%small ret;
    { .param .b32 x; .param .b32 y; sub.u32 %a, %n, 1; st.param.b32 [x], %a; call (y), fib, (x); ld.param.b32 %a, [y]; }
    st.local.b32 [kept], %a;
    { .param .b32 x; .param .b32 y; sub.u32 %b, %n, 2; st.param.b32 [x], %b; call (y), fib, (x); ld.param.b32 %b, [y]; }
    ld.local.b32 %a, [kept]; add.u32 %a, %a, %b; st.param.b32 [out], %a;
}"""


def test_recursion_gives_each_call_its_own_registers_and_local_memory():
    text = threaded("call (%r4), fib, (%r0); st.global.u32 [%d3], %r4;", before=FIBONACCI)
    assert words(run(text, launch_of(9))) == [0, 1, 1, 2, 3, 5, 8, 13, 21]


def test_an_indirect_call_through_an_initialised_table():
    before = """
        .func (.reg .b32 %y) twice(.reg .b32 %x) { add.u32 %y, %x, %x; }
        .func (.reg .b32 %y) square(.reg .b32 %x) { mul.lo.u32 %y, %x, %x; ret; }
        .global .u64 table[2] = {twice, square};
    """
    body = """
        mov.u64 %d4, table; and.b32 %r4, %r0, 1; mad.wide.u32 %d4, %r4, 8, %d4; ld.global.u64 %d5, [%d4];
        SHAPE: .callprototype (.reg .b32 _) _ (.reg .b32 _);
        call (%r5), %d5, (%r0), SHAPE; st.global.u32 [%d3], %r5;
    """
    assert words(run(threaded(body, before=before), launch_of(6))) == [0, 1, 4, 9, 8, 25]


def test_an_exit_inside_a_function_ends_only_its_threads():
    before = ".func stop(.reg .b32 %x) { .reg .pred %q; setp.eq.u32 %q, %x, 1; @%q exit; } .func nothing() { }"
    text = threaded("call stop, (%r0); call nothing; bar.sync 0; st.global.u32 [%d3], 1;", before=before)
    assert words(run(text, launch_of(3))) == [1, 0, 1]


def test_endless_recursion_is_refused():
    with pytest.raises(UndecidedError, match="calls nest"):
        run(threaded("call again;", before=".func again() { call again; }"), launch_of(1))


def text_variable(name, text):
    return f".global .b8 {name}[{len(text) + 1}] = {{{', '.join(str(byte) for byte in text.encode())}}};"


def test_printf():
    before = text_variable("form", "%d|%5.2f|%s|%llx%%\n") + text_variable("word", "hi")
    before += ".extern .func (.param .b32 count) vprintf(.param .b64 form, .param .b64 values);"
    body = """
        .local .align 8 .b8 values[32];
        sub.u32 %r4, %r0, 1; st.local.u32 [values], %r4; st.local.f64 [values+8], 1.5;
        cvta.global.u64 %d4, word; st.local.u64 [values+16], %d4; st.local.u64 [values+24], 0xabc00000000;
        cvta.global.u64 %d4, form; cvta.local.u64 %d5, values;
        call (%r5), vprintf, (%d4, %d5); st.global.u32 [%d3], %r5;
    """
    outcome = run(threaded(body, before=before), launch_of(2))
    assert (outcome.printed, words(outcome)) == ("-1| 1.50|hi|abc00000000%\n0| 1.50|hi|abc00000000%\n", [4, 4])


def test_a_failed_assertion_quotes_its_condition():
    before = text_variable("condition", "i < 3") + text_variable("path", "k.cu")
    before += ".extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e);"
    body = """
        cvta.global.u64 %d4, condition; cvta.global.u64 %d5, path; setp.ge.u32 %p0, %r0, 3;
        @%p0 call __assertfail, (%d4, %d5, 12, %d5, 1);
    """
    fault = run(threaded(body, before=before)).fault
    assert "failed assertion in thread 3 of block 0: 'i < 3' at 'k.cu', line 12" in str(fault)


def test_allocated_memory_is_usable_until_it_is_freed():
    before = ".extern .func (.param .b64 at) malloc(.param .b64 size); .extern .func free(.param .b64 at);"
    body = "call (%d4), malloc, (8); st.u32 [%d4+4], %r0; ld.u32 %r4, [%d4+4]; st.u32 [%d3], %r4; call free, (%d4);"
    assert words(run(threaded(body, before=before), launch_of(3))) == [0, 1, 2]
    assert run(threaded(f"{body} ld.u32 %r4, [%d4];", before=before)).fault.kind is FaultKind.OUT_OF_BOUNDS


def test_a_function_of_another_module_is_refused():
    with pytest.raises(UndecidedError, match="elsewhere is called, and the module does not define it"):
        run(threaded("call elsewhere;", before=".extern .func elsewhere();"))


def test_an_opaque_instruction_is_refused_only_where_it_runs():
    text = threaded("setp.lt.u32 %p0, %r0, %r2;\n@%p0 suq.width.b32 %r3, [%d0];")
    assert run(text).fault is None
    with pytest.raises(UndecidedError, match="cannot run `suq") as refusal:
        run(text, launch_of(n=1))
    assert refusal.value.line == line_of(text, "suq")


COUNTING = "AGAIN: add.u32 %r2, %r2, 1; setp.ne.u32 %p0, %r2, 0; @%p0 bra AGAIN;"


def test_a_long_loop_meets_the_step_limit_or_the_deadline_and_is_no_deadlock():
    assert run(threaded(COUNTING), step_limit=200).fault.kind is FaultKind.STEP_LIMIT
    with pytest.raises(OutOfBudgetError):
        run(threaded(COUNTING), deadline=Deadline.after(0))


def test_a_trap_names_its_thread():
    text = threaded("setp.eq.u32 %p0, %r1, 70;\n@%p0 trap;")
    assert str(run(text, launch_of(grid=3)).fault).startswith(
        f"line {line_of(text, 'trap')}: trap in thread 6 of block 2"
    )


@pytest.mark.parametrize(
    ("directive", "cause"),
    [(".reqntid 64", "reqntid asks for"), (".maxntid 4, 4", "at most 16"), (".reqnctapercluster 2", "whole number")],
)
def test_a_launch_against_the_directives_is_refused(directive, cause):
    with pytest.raises(InputError, match=cause):
        run(threaded("", directives=directive))


def test_thread_and_block_indices_in_three_dimensions():
    body = """
        mov.u32 %r4, %tid.y; mov.u32 %r5, %tid.z; mov.u32 %r6, %ctaid.y; mov.u32 %r7, %laneid;
        mad.lo.u32 %r8, %r5, 3, %r4; mad.lo.u32 %r8, %r8, 2, %r0; mad.lo.u32 %r8, %r6, 36, %r8;
        mad.wide.u32 %d4, %r8, 4, %d1; st.global.u32 [%d4], %r7;
    """
    launch = replace(launch_of(72), block=Dimensions(2, 3, 6), grid=Dimensions(1, 2))
    assert words(run(threaded(body), launch)) == [*range(32), *range(4)] * 2


@pytest.mark.parametrize(
    ("body", "caveats"),
    [
        ("mul.rn.f32 %f0, %f1, %f1; add.f32 %f0, %f0, %f0; red.global.add.u32 [%d1], 1;", set()),
        ("mul.f32 %f0, %f1, %f1; add.f32 %f0, %f0, %f0;", {Nondeterminism.FUSIBLE}),
        ("ex2.approx.f32 %f0, %f1;", {Nondeterminism.INEXACT}),
        ("bra OVER; ex2.approx.f32 %f0, %f1; OVER:", set()),
        ("red.global.add.f32 [%d1], %f0;", {Nondeterminism.FLOAT_ATOMIC}),
        ("atom.global.add.u32 %r4, [%d1], 1;", {Nondeterminism.ATOMIC_ORDER}),
        ("mov.u64 %d4, %clock64; mov.u32 %r4, %smid;", {Nondeterminism.CLOCK, Nondeterminism.PLACEMENT}),
    ],
)
def test_caveats(body, caveats):
    assert set(run(threaded(body)).caveats) == caveats


@pytest.mark.parametrize(
    ("pattern", "arguments", "expected"),
    [
        ("%#o|%#x|%#X|%+u|%.0d|", [8, 0, 255, 1, 0], "010|0|0XFF|1||"),
        ("%*d|%*d|%.*f|%-3x|", [4, 7, 2**32 - 3, 1, 1, 0x3FF8 << 48, 10], "   7|1  |1.5|a  |"),
        ("%05d|%06.3d|% d|%hhd|%#06x", [2**32 - 4, 5, 6, 255, 1], "-0004|   005| 6|-1|0x0001"),
        ("%6p|%.2s|%3c", [0, 1, 65], " (nil)|te|  A"),
    ],
)
def test_printf_formats_as_c_does(pattern, arguments, expected):
    assert formatted(pattern, lambda size: arguments.pop(0), lambda address: "text") == expected


@pytest.mark.parametrize(
    ("parameter", "literal", "expected"), [("f32", "1.5", 0x3FC00000), ("f32", "0f00000007", 7), ("b32", "1.5", 0)]
)
def test_a_float_argument_takes_the_type_of_its_parameter(parameter, literal, expected):
    before = f".func (.reg .b32 same) pass(.reg .{parameter} given) {{ mov.b32 same, given; }}"
    body = f"call (_), pass, ({literal}); call (%r4), pass, ({literal}); st.global.u32 [%d3], %r4;"
    assert words(run(threaded(body, before=before), launch_of(1))) == [expected]


def test_a_single_literal_is_not_widened_for_a_double():
    assert words(run(threaded("st.global.f64 [%d1], 0f3F800000;"), launch_of(2))) == [0x3F800000, 0]


def test_floats_that_an_old_target_flushes_are_refused():
    assert words(run(threaded("st.global.u32 [%d3], 1;", target="sm_13"), launch_of(1))) == [1]
    with pytest.raises(UndecidedError, match="float arithmetic of sm_13"):
        run(threaded("add.f32 %f0, %f0, %f0;", target="sm_13"))


ALLOCATING = """
    mul.wide.u32 %d4, %r0, 4; add.u64 %d5, %d4, 4;
    alloca.u64 %d6, %d5, 8; add.u64 %d6, %d6, %d4; st.local.u32 [%d6], %r0;
    stacksave.u64 %d7; alloca.u64 %d8, 4; st.local.u32 [%d8], 10;
    setp.lt.u32 %p0, %r0, 2; @%p0 stackrestore.u64 %d7;
    mov.u32 %r5, 0; @!%p0 ld.local.u32 %r5, [%d8];
    cvta.local.u64 %d9, %d6; ld.u32 %r4, [%d9]; add.u32 %r4, %r4, %r5; st.global.u32 [%d3], %r4;
"""


def test_each_thread_allocates_and_frees_its_own_stack():
    assert words(run(threaded(ALLOCATING), launch_of(4))) == [0, 1, 12, 13]


@pytest.mark.parametrize("misuse", ["ld.local.u32 %r4, [%d6+4];", "stackrestore.u64 %d7; ld.local.u32 %r4, [%d8];"])
def test_stack_memory_ends_at_its_size_and_when_it_is_freed(misuse):
    assert run(threaded(ALLOCATING + misuse), launch_of(4)).fault.kind is FaultKind.OUT_OF_BOUNDS


def test_an_array_without_a_length_may_be_left_out_of_a_call():
    before = ".func (.reg .b32 same) pass(.param .b32 given, .param .b8 more[]) { ld.param.b32 same, [given]; }"
    assert words(run(threaded("call (%r4), pass, (%r0); st.u32 [%d3], %r4;", before=before), launch_of(2))) == [0, 1]
