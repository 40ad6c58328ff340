"""Branches, memory and calls. Beside each proof stands the nearest pair that must not be proved."""

import pytest
from support.per_thread import answers, each_pair, is_proved, module

from ptxrw.proof.problem import Equivalent

COPY = "ld.global.u32 %r3, [%d1]; st.global.u32 [%d2], %r3;"
MASK = "setp.lt.u32 %p1, %r1, %r2;"
MASKED_COPY = f"{MASK} @%p1 ld.global.u32 %r3, [%d1]; @%p1 st.global.u32 [%d2], %r3;"
WIDE = "mul.wide.u32 %d5, %r1, 8; add.u64 %d6, %d3, %d5; add.u64 %d7, %d4, %d5;"
TWO_WORDS = (
    "ld.global.u32 %r3, [%d6]; ld.global.u32 %r4, [%d6+4]; st.global.u32 [%d7], %r3; st.global.u32 [%d7+4], %r4;"
)
ONE_PAIR = "ld.global.v2.u32 {%r3, %r4}, [%d6]; st.global.v2.u32 [%d7], {%r3, %r4};"
SKEWED = WIDE.replace("%r1, 8", "%r1, 12")
STORE_THEN_LOAD = "st.global.u32 [%d2], 7; ld.global.u32 %r3, [%d1]; st.global.u32 [%d2], %r3;"
LOAD_THEN_STORE = "ld.global.u32 %r3, [%d1]; st.global.u32 [%d2], 7; st.global.u32 [%d2], %r3;"
SLOTS = ".local .align 4 .b8 slots[8]; mov.u64 %d8, slots; cvta.local.u64 %d9, %d8;"
INDEXED = "and.b32 %r5, %r2, MASK; mul.wide.u32 %d10, %r5, 4; add.u64 %d10, %d9, %d10; ld.u32 %r6, [%d10];"
FROM_SLOTS = f"{SLOTS} st.u32 [%d9], 5; st.u32 [%d9+4], 5; {INDEXED} st.global.u32 [%d2], %r6;"
DOUBLE = """
    .func (.param .b32 out) double(.param .b32 in)
    { .reg .b32 %t; ld.param.b32 %t, [in]; add.u32 %t, %t, %t; st.param.b32 [out], %t; ret; }
"""
CALL = """
    { .param .b32 x; .param .b32 y; st.param.b32 [x], %r2; call (y), double, (x); ld.param.b32 %r3, [y]; }
    st.global.u32 [%d2], %r3;
"""

EQUIVALENT = {
    "branch and selp": (
        f"{MASK} mov.u32 %r3, 1; @%p1 bra done; mov.u32 %r3, 2; done: st.global.u32 [%d2], %r3;",
        f"{MASK} selp.u32 %r3, 1, 2, %p1; st.global.u32 [%d2], %r3;",
    ),
    "early exit and guards": (f"{MASK} @!%p1 exit; {COPY}", MASKED_COPY),
    "two words and one vector": (WIDE + TWO_WORDS, WIDE + ONE_PAIR),
    "a word and its bytes": (
        COPY,
        "ld.global.u16 %h1, [%d1]; ld.global.u8 %h2, [%d1+2]; ld.global.u8 %h3, [%d1+3];"
        "st.global.u8 [%d2+3], %h3; st.global.u8 [%d2+2], %h2; st.global.u16 [%d2], %h1;",
    ),
    "a store that is overwritten": (STORE_THEN_LOAD, COPY),
    "a load moved over a store to another buffer": (STORE_THEN_LOAD, LOAD_THEN_STORE),
    "the thread's own store read back": (
        "st.global.u32 [%d2], %r2; ld.global.u16 %h1, [%d2+2]; st.global.u16 [%d2], %h1;",
        "mov.b32 {%h0, %h1}, %r2; st.global.v2.u16 [%d2], {%h1, %h1};",
    ),
    "a load that A makes in vain": (f"ld.global.u32 %r3, [%d1]; {MASK} @%p1 st.global.u32 [%d2], %r3;", MASKED_COPY),
    "generic addresses": (COPY, COPY.replace(".global", "")),
    "a read-only load": (COPY, COPY.replace("ld.global", "ld.global.nc")),
    "local memory": ("st.global.u32 [%d2], 5;", FROM_SLOTS.replace("MASK", "1")),
    "a call": ("shl.b32 %r3, %r2, 1; st.global.u32 [%d2], %r3;", module(CALL, before=DOUBLE)),
    "B chooses what A leaves undefined": (
        f"{MASK} @%p1 ld.global.u32 %r3, [%d1]; st.global.u32 [%d2], %r3;",
        f"{MASK} mov.u32 %r3, 9; @%p1 ld.global.u32 %r3, [%d1]; st.global.u32 [%d2], %r3;",
    ),
    "both trap": (f"{MASK} @!%p1 trap; {COPY}", f"{MASK} @%p1 bra fine; trap; fine: {COPY}"),
    "a jump table": (
        "and.b32 %r3, %r2, 1; add.u32 %r3, %r3, 4; st.global.u32 [%d2], %r3;",
        "and.b32 %r3, %r2, 1; ways: .branchtargets even, odd; brx.idx %r3, ways;"
        "even: st.global.u32 [%d2], 4; ret; odd: st.global.u32 [%d2], 5;",
    ),
}

NOT_PROVED = {
    "a mask that is off by one": (MASKED_COPY, MASKED_COPY.replace(".lt.", ".le.")),
    "B loads where A does not": (MASKED_COPY, f"ld.global.u32 %r3, [%d1]; {MASK} @%p1 st.global.u32 [%d2], %r3;"),
    "B writes back what A only reads": (COPY, f"{COPY} st.global.u32 [%d1], %r3;"),
    "B stores a wider word": (
        "st.global.u16 [%d2], 1;",
        "ld.global.u16 %h1, [%d2+2]; st.global.v2.u16 [%d2], {1, %h1};",
    ),
    "B leaves a store out": (COPY, "ld.global.u32 %r3, [%d1];"),
    "B's vector may be misaligned": (SKEWED + TWO_WORDS, SKEWED + ONE_PAIR),
    "stores that may overlap change places": (
        "mul.wide.u32 %d5, %r2, 4; add.u64 %d5, %d4, %d5; st.global.u32 [%d2], 1; st.global.u32 [%d5], 2;",
        "mul.wide.u32 %d5, %r2, 4; add.u64 %d5, %d4, %d5; st.global.u32 [%d5], 2; st.global.u32 [%d2], 1;",
    ),
    "a loaded pointer may point anywhere": (
        "ld.global.u64 %d5, [%d3]; st.global.u32 [%d2], 7; ld.global.u32 %r3, [%d5]; st.global.u32 [%d2], %r3;",
        "ld.global.u64 %d5, [%d3]; ld.global.u32 %r3, [%d5]; st.global.u32 [%d2], %r3;",
    ),
    "a pointer chosen from two": (
        f"{MASK} selp.u64 %d1, %d1, %d2, %p1; {STORE_THEN_LOAD}",
        f"{MASK} selp.u64 %d1, %d1, %d2, %p1; {LOAD_THEN_STORE}",
    ),
    "one buffer reached from the other": (
        f"sub.u64 %d5, %d4, %d3; add.u64 %d1, %d1, %d5; {STORE_THEN_LOAD}",
        f"sub.u64 %d5, %d4, %d3; add.u64 %d1, %d1, %d5; {LOAD_THEN_STORE}",
    ),
    "a read-only load of what the kernel writes": (
        "st.global.u32 [%d2], 7; ld.global.u32 %r3, [%d2]; st.global.u32 [%d1], %r3;",
        "st.global.u32 [%d2], 7; ld.global.nc.u32 %r3, [%d2]; st.global.u32 [%d1], %r3;",
    ),
    "B goes beyond a local array": ("st.global.u32 [%d2], 5;", FROM_SLOTS.replace("MASK", "3").replace("%r6;", "5;")),
    "B is undefined where A is not": ("st.global.u32 [%d2], 0;", "st.global.u32 [%d2], %r9;"),
    "one undefined value is stored twice": (
        "st.global.u32 [%d1], %r9; st.global.u32 [%d2], %r9;",
        "st.global.u32 [%d1], 1; st.global.u32 [%d2], 2;",
    ),
    "undefined bits cannot mend defined ones": (
        "and.b32 %r3, %r9, 255; st.global.u32 [%d2], %r3;",
        "st.global.u32 [%d2], 256;",
    ),
    "B goes on where A traps": (f"{MASK} @!%p1 trap; {COPY}", MASKED_COPY),
    "B loads before it traps": (
        f"{MASK} @!%p1 trap; {COPY}",
        f"{MASK} ld.global.u32 %r9, [%d1]; @!%p1 trap; {COPY}",
    ),
    "B traps": (MASKED_COPY, f"{MASK} @!%p1 trap; {COPY}"),
    "B jumps beyond its table": (COPY, f"ways: .branchtargets go, go; brx.idx %r2, ways; go: {COPY}"),
    "B promises a uniform branch": (MASKED_COPY, f"{MASK} @!%p1 bra.uni done; {COPY} done:"),
    "A always traps": ("trap;", COPY),
}


@each_pair(proved=EQUIVALENT, not_proved=NOT_PROVED)
def test_pair(first, second, expected):
    assert is_proved(first, second) is expected


def test_pointers_that_may_alias_keep_their_order():
    assert not is_proved(STORE_THEN_LOAD, LOAD_THEN_STORE, may_alias=True)
    assert is_proved(COPY, COPY.replace(".global", ""), may_alias=True)


def test_the_buffers_are_named_with_the_alignment_that_is_needed():
    assert answers(WIDE + TWO_WORDS, WIDE + ONE_PAIR) == [
        Equivalent(
            (
                "arg0 and arg1 point to distinct buffers, aligned to 8 bytes",
                "an address that is derived from a pointer stays inside its buffer",
            ),
            demands=("arg0 is aligned to 8 bytes", "arg1 is aligned to 8 bytes"),
        )
    ]


def test_tables_must_start_with_the_same_contents():
    def reading(values):
        return module("ld.const.u32 %r3, [table+4]; st.u32 [%d2], %r3;", before=f".const .u32 table[2] = {{{values}}};")

    assert is_proved(reading("1, 2"), reading("1, 2"))
    assert not is_proved(reading("1, 2"), reading("1, 3"))


def test_a_remainder_by_subtraction_assumes_a_divisor_and_says_so():
    by_subtraction = "div.u32 %r3, %r1, %r2; mul.lo.u32 %r3, %r3, %r2; sub.u32 %r3, %r1, %r3; st.u32 [%d2], %r3;"
    proof = answers(by_subtraction, "rem.u32 %r3, %r1, %r2; st.u32 [%d2], %r3;")[-1]
    assert "A never divides an integer by zero" in proof.assumptions


def test_a_uniform_load_needs_a_uniform_address():
    load = "{}.global.u32 %r3, [{}]; st.global.u32 [%d2], %r3;"
    assert is_proved(load.format("ld", "%d3"), load.format("ldu", "%d3"))
    assert is_proved(load.format("ldu", "%d1"), load.format("ldu", "%d1"))
    assert not is_proved(load.format("ld", "%d1"), load.format("ldu", "%d1"))


@pytest.mark.parametrize("offset", ["and.b64 %d9, %d9, 12;", "and.b64 %d9, %d9, 0xffffc;", "sub.u64 %d9, %d9, %d4;"])
def test_an_offset_taken_from_one_pointer_does_not_move_another_into_its_buffer(offset):
    start = f"ld.param.u64 %d8, [src]; cvta.to.global.u64 %d9, %d8; {offset} add.u64 %d9, %d9, %d2;"
    one, other = "st.global.u32 [%d9], 1;", "st.global.u32 [%d1], 2; st.global.u32 [%d2], 3;"
    assert not is_proved(start + one + other, start + other + one)


def test_nothing_follows_from_a_kernel_that_always_faults():
    store = "ld.global.u32 %r3, [%d1+1]; st.global.u32 [%d2], {};"
    assert not is_proved(store.format(1), store.format(2))


def test_a_promise_of_a_holds_only_where_a_makes_it():
    everywhere = f"{MASK} @%p1 bra.uni past; {COPY} past:"
    sometimes = f"{MASK} setp.eq.u32 %p2, %r2, 7; @%p2 bra plain; {everywhere} ret; plain: @%p1 ret; {COPY}"
    assert is_proved(everywhere, everywhere)
    assert is_proved(everywhere, everywhere.replace("@%p1 bra.uni past;", "@!%p1 bra.uni on; ret; on:"))
    assert not is_proved(sometimes, everywhere)


def test_a_loaded_generic_address_may_be_that_of_a_constant():
    body = "ld.global.u64 %d5, [%d3]; ld.u32 %r3, [%d5]; st.global.u32 [%d2], %r3;"
    declared = ".const .u32 limit; .global .u64 pointer = generic(limit);"
    first = module(body, before=declared)
    assert not is_proved(first, first.replace("ld.u32", "ld.global.u32"))
