"""Right edits are proved, and wrong ones are refused with the goal that fails."""

import pytest
from support.kernels import CORPUS, kernel
from support.programs import program_of

from ptxrw.deadline import Deadline
from ptxrw.proof.edit import check_refinement
from ptxrw.proof.outcomes import Proved, Refuted, Rung
from ptxrw.undecided import Cause, Undecided

START = """
ld.param.u64 %d0, [src]; ld.param.u64 %d1, [dst]; ld.param.u32 %r0, [n];
mov.u32 %r1, %tid.x;
setp.lt.u32 %p0, %r1, %r0;
"""

PACK = kernel(
    START
    + """
    @%p0 ld.global.b16 %h0, [%d0];
    ld.global.b16 %h1, [%d0+2];
    cvt.u32.u16 %r2, %h0;
    cvt.u32.u16 %r3, %h1;
    shl.b32 %r4, %r3, 16;
    or.b32 %r5, %r4, %r2;
    st.global.b32 [%d1], %r5;
    """
)

LOOP = kernel(
    START
    + """
    mov.u32 %r2, 0;
    mov.u32 %r6, 0;
    again:
    setp.lt.u32 %p1, %r2, %r1;
    @%p1 ld.global.b16 %h0, [%d0];
    mul.lo.u32 %r3, %r2, 4;
    st.global.b16 [%d1], %h0;
    add.u32 %r6, %r6, %r3;
    add.u32 %r2, %r2, 1;
    setp.lt.u32 %p2, %r2, %r0;
    @%p2 bra again;
    st.global.b32 [%d1+4], %r6;
    """
)

EFFECTS = kernel(
    START
    + """
    ld.global.b32 %r2, [%d0];
    ld.global.b32 %r9, [%d0+8];
    ld.volatile.global.b32 %r10, [%d0+12];
    st.global.b32 [%d1], %r1;
    st.global.b32 [%d1+4], %r0;
    bar.sync 0;
    shfl.sync.bfly.b32 %r3, %r2, 1, 31, -1;
    mov.u32 %r11, %clock;
    setp.gt.u32 %p1, %r1, 127;
    @%p1 atom.global.add.u32 %r4, [%d1], 1;
    @%p0 atom.global.add.u32 %r5, [%d1], 2;
    @!%p0 bra skip;
    st.global.b32 [%d1+8], %r3;
    skip:
    nanosleep.u32 %r1;
    """,
    directives=".maxntid 64, 2",
)

ARITHMETIC = kernel(
    START
    + """
    add.cc.u32 %r2, %r0, %r1;
    div.u32 %r3, %r0, 12;
    div.u32 %r7, %r0, %r1;
    addc.u32 %r4, %r3, 0;
    tex.2d.v4.u32.s32 {%r5, %r10, %r11, %r12}, [%d0, {%r4, %r2}];
    st.global.v2.b32 [%d1], {%r5, %r7};
    """
)

IRREDUCIBLE = kernel(
    START
    + """
    mov.u32 %r2, 0;
    @%p0 bra second;
    first: mul.lo.u32 %r2, %r2, 2;
    @%p0 ld.global.b32 %r3, [%d0];
    second: add.u32 %r2, %r2, 1;
    setp.lt.u32 %p1, %r2, %r0;
    @%p1 bra first;
    st.global.v2.b32 [%d1], {%r2, %r3};
    """
)

ASYNCHRONOUS = kernel(
    START
    + """
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0, %f1, %f2, %f3}, %d0, %d1, %p0, 1, 1, 0, 0;
    wgmma.commit_group.sync.aligned;
    wgmma.wait_group.sync.aligned 0;
    mov.f32 %f4, %f0;
    st.global.f32 [%d1], %f4;
    """,
    target="sm_90a",
)

FUNCTION = """
.version 8.5
.target sm_90
.address_size 64
.extern .func (.param .b32 out) other(.param .b32 in);
.func (.reg .b32 result) k(.reg .b32 first, .reg .b32 second)
{
    .reg .pred zero;
    setp.eq.u32 zero, first, 0;
    mul.lo.u32 result, second, 8;
    @zero ret;
    { .param .b32 argument; .param .b32 answer;
      st.param.b32 [argument], first;
      call (answer), other, (argument);
      ld.param.b32 result, [answer]; }
    ret;
}
"""

HINTED = kernel(
    START
    + """
    createpolicy.fractional.L2::evict_last.b64 %d2;
    st.global.L2::cache_hint.b32 [%d1], %r1, %d2;
    first: .calltargets one; second: .calltargets other;
    call %d0, (%r0), first;
    add.cc.u32 %r2, %r0, %r1;
    addc.u32 %r3, 0, 0;
    mul.rn.f32 %f0, %r2, %r3;
    add.f32 %f1, %f0, %f0;
    st.f32 [%d1], %f1;
    """,
    before=".extern .func one(.reg .b32 a); .extern .func other(.reg .b32 a);",
)

OR = "or.b32 %r5, %r4, %r2;"
ENTRY = "ld.param.u64 %d0"
MAGIC = "{ .reg .b32 high; mul.hi.u32 high, %r0, 0xAAAAAAAB; shr.u32 %r3, high, 3; }"
FIRST_STORE, SECOND_STORE = "st.global.b32 [%d1], %r1;", "st.global.b32 [%d1+4], %r0;"
WAIT, COPY = "wgmma.wait_group.sync.aligned 0;", "mov.f32 %f4, %f0;"

RIGHT = {
    "pack with mov": (PACK, {OR: "mov.b32 %r5, {%h0, %h1};"}),
    "pack with bfi": (PACK, {OR: "bfi.b32 %r5, %r2, %r4, 0, 16;"}),
    "pack with prmt": (PACK, {OR: "prmt.b32 %r5, %r2, %r3, 0x5410;"}),
    "zero at entry": (PACK, {ENTRY: f"mov.b16 %h0, 0; {ENTRY}"}),
    "any constant before the load": (PACK, {"@%p0 ld": "mov.b16 %h0, 77; @%p0 ld"}),
    "a branch for a guard": (PACK, {"@%p0 ld.global.b16 %h0, [%d0];": "@!%p0 bra on; ld.global.b16 %h0, [%d0]; on:"}),
    "zero ahead of the loop": (LOOP, {ENTRY: f"mov.b16 %h0, 0; {ENTRY}"}),
    "shift in a loop": (LOOP, {"mul.lo.u32 %r3, %r2, 4;": "shl.b32 %r3, %r2, 2;"}),
    "inverted latch": (LOOP, {"setp.lt.u32 %p2": "setp.ge.u32 %p2", "@%p2 bra": "@!%p2 bra"}),
    "idle write in a loop": (LOOP, {"again:": "again: add.u32 %r1, %r1, 0;"}),
    "dead load": (EFFECTS, {"ld.global.b32 %r9, [%d0+8];": ""}),
    "atomic that .maxntid rules out": (EFFECTS, {"@%p1 atom.global.add.u32 %r4, [%d1], 1;": ""}),
    "guard for a branch": (EFFECTS, {"@!%p0 bra skip;": "@%p0"}),
    "folded address": (EFFECTS, {SECOND_STORE: "add.u64 %d2, %d1, 4; st.global.u32 [%d2], %r0;"}),
    "magic division": (ARITHMETIC, {"div.u32 %r3, %r0, 12;": MAGIC}),
    "shift in an irreducible loop": (IRREDUCIBLE, {"mul.lo.u32 %r2, %r2, 2;": "shl.b32 %r2, %r2, 1;"}),
    "zero ahead of an irreducible loop": (IRREDUCIBLE, {ENTRY: f"mov.b32 %r3, 0; {ENTRY}"}),
    "copy after the wait": (ASYNCHRONOUS, {COPY: "mov.b32 %f4, %f0;"}),
    "unrounded product for an unrounded sum": (HINTED, {"add.f32 %f1, %f0, %f0;": "mul.f32 %f1, %f0, 2.0;"}),
    "returned shift": (FUNCTION, {"mul.lo.u32 result, second, 8;": "shl.b32 result, second, 3;"}),
}

WRONG = {
    "swapped halves": (PACK, {OR: "mov.b32 %r5, {%h1, %h0};"}, "the value of `st.global.b32 [%d1], %r5;` at line"),
    "wrong shift": (PACK, {"%r3, 16;": "%r3, 15;"}, "the value of `st"),
    "wrong guard": (PACK, {"@%p0 ld": "@!%p0 ld"}, "whether `@%p0 ld.global.b16 %h0, [%d0];`"),
    "dropped guard": (PACK, {"@%p0 ld": "ld"}, "runs was false and is now true"),
    "guard wrong at one value": (PACK, {"setp.lt": "setp.le"}, "runs was false and is now true"),
    "wrong address": (PACK, {"[%d0+2]": "[%d0+4]"}, "the address of `ld"),
    "narrower store": (PACK, {"st.global.b32": "st.global.b16"}, "nothing like it"),
    "clobbered register": (PACK, {OR: f"mov.u64 %d1, 0; {OR}"}, "the address of `st"),
    "captured destination": (PACK, {OR: f"{{ .reg .b32 %r5; {OR} }}"}, "the value of `st"),
    "captured source": (PACK, {OR: f"{{ .reg .b32 %r4; {OR} }}"}, "the undefined %r4"),
    "zero after the load": (PACK, {"cvt.u32.u16 %r2": "mov.b16 %h0, 0; cvt.u32.u16 %r2"}, "the value of `st"),
    "less defined": (LOOP, {"mov.u32 %r6, 0;": ""}, "%r6 on entry to the loop"),
    "zero inside the loop": (LOOP, {"@%p1 ld": "mov.b16 %h0, 0; @%p1 ld"}, "the value of `st.global.b16"),
    "right in the first iteration only": (LOOP, {"%r6, %r6, %r3;": "%r6, %r3, 0;"}, "%r6"),
    "wrong step": (LOOP, {"%r2, %r2, 1;": "%r2, %r2, 2;"}, "%r2 at line"),  # going round, or the last store
    "wrong bound": (LOOP, {"setp.lt.u32 %p2": "setp.le.u32 %p2"}, "whether"),
    "clobbered for the next iteration": (LOOP, {"@%p2 bra": "mov.u32 %r1, 5; @%p2 bra"}, "%r1 for the next iteration"),
    "no loop": (LOOP, {"@%p2 bra again;": ""}, "the loop at line"),
    "endless loop": (PACK, {OR: f"{OR} spin: @%p0 bra spin;"}, "of the new code can run"),
    "captured label": (EFFECTS, {"@!%p0 bra skip;": "{ @!%p0 bra skip; skip: }"}, "whether `st.global.b32 [%d1+8]"),
    "dropped store": (EFFECTS, {FIRST_STORE: ""}, f"`{FIRST_STORE}` at line"),
    "added store": (EFFECTS, {"bar.sync": f"{FIRST_STORE} bar.sync"}, "of the new code can run"),
    "swapped stores": (EFFECTS, {FIRST_STORE: "", SECOND_STORE: f"{SECOND_STORE} {FIRST_STORE}"}, "`st.global"),
    "dropped barrier": (EFFECTS, {"bar.sync 0;": ""}, "`bar.sync 0;`"),
    "other barrier": (EFFECTS, {"bar.sync 0;": "bar.sync 1;"}, "the number of `bar.sync 0;`"),
    "store past a barrier": (EFFECTS, {SECOND_STORE: "", "shfl": f"{SECOND_STORE} shfl"}, "nothing like it"),
    "load past a store": (
        EFFECTS,
        {"ld.global.b32 %r2, [%d0];": "", SECOND_STORE: f"ld.global.b32 %r2, [%d0]; {SECOND_STORE}"},
        "of the new code can run",
    ),
    "dropped live load": (EFFECTS, {"ld.global.b32 %r2, [%d0];": ""}, "the value of `shfl"),
    "dropped volatile load": (EFFECTS, {"ld.volatile.global.b32 %r10, [%d0+12];": ""}, "`ld.volatile"),
    "dropped clock": (EFFECTS, {"mov.u32 %r11, %clock;": ""}, "%clock"),
    "dropped atomic": (EFFECTS, {"@%p0 atom.global.add.u32 %r5, [%d1], 2;": ""}, "`@%p0 atom"),
    "other atomic": (EFFECTS, {"add.u32 %r5": "max.u32 %r5"}, "`@%p0 atom"),
    "other lane": (EFFECTS, {"%r2, 1, 31": "%r2, 2, 31"}, "the lane of `shfl"),
    "other pause": (EFFECTS, {"nanosleep.u32 %r1": "nanosleep.u32 %r0"}, "the operand %r1 of `nanosleep"),
    "inverted branch": (EFFECTS, {"@!%p0 bra": "@%p0 bra"}, "whether `st.global.b32 [%d1+8]"),
    "new precondition of uniformity": (EFFECTS, {"bra skip": "bra.uni skip"}, "`@!%p0 bra.uni skip;`"),
    "new cache hint": (EFFECTS, {"ld.global.b32 %r2": "ld.global.cs.b32 %r2"}, "of the new code can run"),
    "new store hint": (EFFECTS, {FIRST_STORE: "st.global.wt.b32 [%d1], %r1;"}, "nothing like it"),
    "non-coherent load": (EFFECTS, {"ld.global.b32 %r2": "ld.global.nc.b32 %r2"}, "of the new code can run"),
    "no longer volatile": (EFFECTS, {"ld.volatile.global": "ld.global"}, "`ld.volatile"),
    "no longer aligned": (EFFECTS, {"bar.sync 0;": "barrier.sync 0;"}, "`bar.sync 0;`"),
    "early exit": (EFFECTS, {"skip:": "skip: @%p0 ret;"}, "whether `nanosleep"),
    "wrong magic": (ARITHMETIC, {"div.u32 %r3, %r0, 12;": MAGIC.replace("AB", "AC")}, "%r4"),
    "clobbered carry": (ARITHMETIC, {"addc": "add.cc.u32 %r9, %r0, 1; addc"}, "%r4"),
    "swapped opaque operands": (ARITHMETIC, {"{%r4, %r2}": "{%r2, %r4}"}, "the operand %r4 of `tex"),
    "other opaque type": (ARITHMETIC, {"v4.u32.s32": "v4.s32.s32"}, "`tex"),
    "swapped opaque results": (ARITHMETIC, {"{%r5, %r10,": "{%r10, %r5,"}, "the value of `st"),
    "wrong in an irreducible loop": (IRREDUCIBLE, {"%r2, %r2, 2;": "%r2, %r2, 3;"}, "%r2 on the way to line"),
    "zero inside an irreducible loop": (IRREDUCIBLE, {"@%p0 ld": "mov.b32 %r3, 0; @%p0 ld"}, "%r3 on the way to line"),
    "branch of an irreducible loop": (IRREDUCIBLE, {"@%p0 bra": "@!%p0 bra"}, "goes on to"),
    "copy before the wait": (ASYNCHRONOUS, {COPY: "", WAIT: f"{COPY} {WAIT}"}, "nothing like it"),
    "wrong result": (FUNCTION, {"second, 8;": "first, 8;"}, "the returned result"),
    "wrong argument": (FUNCTION, {"[argument], first": "[argument], second"}, "`st.param"),
    "swapped call variables": (FUNCTION, {"(answer), other, (argument)": "(argument), other, (answer)"}, "`call"),
    "carry across a call": (
        HINTED,
        {"add.cc.u32 %r2, %r0, %r1;": "", "call %d0": "add.cc.u32 %r2, %r0, %r1; call %d0"},
        "`st.f32",
    ),
    "other call targets": (HINTED, {"(%r0), first": "(%r0), second"}, "`call"),
    "undefined cache policy": (HINTED, {"%r1, %d2;": "%r1, %d3;"}, "the operand %d2"),
    "parameter type": (PACK, {".u32 n": ".s32 n"}, "the signature"),
    "launch bound": (EFFECTS, {".maxntid 64, 2": ".maxntid 64"}, "the directives"),
    "new variable": (PACK, {OR: f"{{ .local .b32 spare; {OR} }}"}, "the variables"),
    "target": (PACK, {"sm_90": "sm_80"}, "target"),
}


def check(before, after, name="k"):
    return check_refinement(program_of(before), program_of(after), name, Deadline.after(60))


def edited(text, replacements):
    for old, new in replacements.items():
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return text


@pytest.mark.parametrize(("text", "replacements"), RIGHT.values(), ids=RIGHT)
def test_a_right_edit_is_proved(text, replacements):
    outcome = check(text, edited(text, replacements))
    assert isinstance(outcome, Proved), outcome


@pytest.mark.parametrize(("text", "replacements", "words"), WRONG.values(), ids=WRONG)
def test_a_wrong_edit_is_refuted(text, replacements, words):
    outcome = check(text, edited(text, replacements))
    assert isinstance(outcome, Refuted), outcome
    assert words in outcome.explanation


def test_a_refutation_gives_both_values_and_the_inputs():
    before = kernel("mov.u32 %r1, %tid.x;\nst.global.b32 [0], %r1;")
    outcome = check(before, before.replace("st.global", "min.u32 %r1, %r1, 1022; st.global"))
    assert outcome.explanation == (
        "the value of `st.global.b32 [0], %r1;` at line 9 was 0x3ff and is now 0x3fe, with %tid.x = 0x3ff"
    )


def test_maxntid_bounds_only_the_product_of_the_dimensions():
    before = EFFECTS.replace("%r1, 127", "%r1, 63")
    assert isinstance(check(before, before.replace("@%p1 atom.global.add.u32 %r4, [%d1], 1;", "")), Refuted)


def test_of_two_launch_bounds_the_last_counts():
    before = EFFECTS.replace(".maxntid 64, 2", ".maxntid 64 .maxntid 256")
    assert isinstance(check(before, before.replace("@%p1 atom.global.add.u32 %r4, [%d1], 1;", "")), Refuted)


@pytest.mark.parametrize(
    ("replacements", "words"),
    [
        ({"mul.rn.f32": "mul.f32"}, "what ptxas fuses"),
        ({"st.f32": "cvta.to.global.u64 %d1, %d1; cvta.global.u64 %d1, %d1; st.f32"}, "assume the state space"),
    ],
)
def test_an_edit_gives_ptxas_no_new_freedom(replacements, words):
    assert words in check(HINTED, edited(HINTED, replacements)).reason


def test_a_barrier_stays_outside_a_loop_that_lanes_leave_at_different_times():
    before = edited(LOOP, {"%p2, %r2, %r0;": "%p2, %r2, %r1;", "bra again;": "bra again; bar.sync 0;"})
    after = edited(before, {"@%p2 bra again; bar.sync 0;": "@!%p2 bar.sync 0; @%p2 bra again;"})
    assert "moves `bar.sync`" in check(before, after).reason


@pytest.mark.parametrize("is_reversed", [False, True])
def test_a_uniform_call_is_reached_by_the_same_lanes(is_reversed):
    call = "call %d0, (%r0), first;"
    uniform = call.replace("call", "call.uni")
    versions = [edited(HINTED, {call: text}) for text in (f"@%p0 {uniform}", f"@!%p0 bra on; {uniform} on:")]
    assert "is reached" in check(*(versions[::-1] if is_reversed else versions)).explanation


def test_floats_that_an_old_target_flushes_are_undecided():
    before = kernel("ld.global.f32 %f0, [0]; min.f32 %f1, %f0, %f0; st.global.f32 [0], %f1;", target="sm_13")
    assert check(before, before) == Undecided("the float arithmetic of sm_13 is not modelled")


def test_the_only_write_in_a_loop_may_go_if_it_changes_nothing():
    assert isinstance(check(LOOP.replace("again:", "again: add.u32 %r1, %r1, 0;"), LOOP), Proved)


def test_a_register_may_differ_between_iterations_where_nothing_sees_it():
    before = edited(
        LOOP, {"@%p1 ld.global.b16 %h0, [%d0];": "cvt.u16.u32 %h0, %r2;", "st.global.b16": "@%p1 st.global.b16"}
    )
    assert isinstance(check(before, before.replace("cvt.u16.u32", "@%p1 cvt.u16.u32")), Proved)


def test_the_undefined_quotient_of_each_iteration_is_not_that_of_the_first():
    division = "div.u32 %r3, %r0, %r1;"
    outside = edited(LOOP, {"mul.lo.u32 %r3, %r2, 4;": "", "again:": f"{division} again:"})
    assert isinstance(
        check(outside, edited(LOOP, {"mul.lo.u32 %r3, %r2, 4;": "", "again:": f"again: {division}"})), Refuted
    )


def test_new_branches_in_an_irreducible_loop_are_undecided():
    outcome = check(IRREDUCIBLE, IRREDUCIBLE.replace("second: ", "second: @%p0 bra on; on: "))
    assert outcome == Undecided("the edit changes the branches of a routine that has an irreducible loop")


def test_running_out_of_time_proves_nothing():
    outcome = check_refinement(program_of(PACK), program_of(PACK), "k", Deadline.after(0))
    assert outcome == Undecided("the time limit was reached", Cause.TIME_LIMIT)


def test_many_edits_beside_opaque_instructions_are_proved_at_once():
    def chain(step):
        link = f"{step} novel.b32 %r3, %r2; mad.lo.u32 %r0, %r3, %r2, %r0;\n"
        return kernel(f"{START} {link * 120} st.global.b32 [%d1], %r0;")

    before, after = chain("div.u32 %r2, %r0, 12;"), chain(MAGIC.replace("%r3", "%r2"))
    assert check(before, after) == Proved(Rung.INTEGERS)
    head, _, tail = after.rpartition("high, 3;")
    assert isinstance(check(before, f"{head}high, 2;{tail}"), Refuted)


@pytest.mark.parametrize("path", sorted(CORPUS.glob("cuda/*.ptx")), ids=lambda path: path.stem)
def test_compiled_code_refines_itself_by_identity(path):
    before, after = program_of(path.read_text()), program_of(path.read_text())
    for name in before.routines:
        assert check_refinement(before, after, name, Deadline.after(60)) == Proved(Rung.NORMAL_FORM)
