"""Unrolling and induction."""

from support.per_thread import answers, each_pair, is_proved

from ptxrw.proof.problem import Equivalent
from ptxrw.undecided import Undecided

STORE = "st.global.u32 [%d2], %r4;"
START = "mov.u32 %r3, 0; mov.u32 %r4, 1;"
LOAD = "mul.wide.u32 %d5, %r3, 4; add.u64 %d5, %d3, %d5; ld.global.u32 %r5, [%d5];"
MIX = "mad.lo.u32 %r4, %r4, 31, %r5;"
NEXT = "add.u32 %r3, %r3, 1;"
STEP = LOAD + MIX + NEXT


def at_the_top(body=STEP, limit="%r2", name="loop"):
    return f"{name}: setp.ge.u32 %p1, %r3, {limit}; @%p1 bra {name}_end; {body} bra {name}; {name}_end:"


def at_the_bottom(body=STEP):
    return f"setp.ge.u32 %p1, %r3, %r2; @%p1 bra end; again: {body} setp.lt.u32 %p1, %r3, %r2; @%p1 bra again; end:"


def summing(*loops):
    return START + "".join(loops) + STORE


ROLLED = summing(at_the_top())
PAIRS = "and.b32 %r6, %r2, -2;" + at_the_top(STEP * 2, "%r6", "pairs")
BY_POINTER = """
    mov.u64 %d5, %d3; mov.u32 %r6, %r2; setp.eq.u32 %p1, %r6, 0; @%p1 bra end;
    again: ld.global.u32 %r5, [%d5]; mad.lo.u32 %r4, %r4, 31, %r5; add.u64 %d5, %d5, 4; sub.u32 %r6, %r6, 1;
    setp.ne.u32 %p1, %r6, 0; @%p1 bra again; end:
"""
IN_MEMORY = f"ld.global.u32 %r4, [%d2]; {STEP} {STORE}"
FILL = "mul.wide.u32 %d6, %r3, 4; add.u64 %d6, %d4, %d6; st.global.u32 [%d6], VALUE;" + NEXT
HALVING = "shr.u32 %r2, %r2, 1; add.u32 %r4, %r4, %r2;"
HANG = "setp.eq.u32 %p2, %r2, 77; hang: @%p2 bra hang;"


def nested(inner):
    closing = "add.u32 %r7, %r7, 1; setp.lt.u32 %p3, %r7, %r1; @%p3 bra outer;"
    return summing(f"mov.u32 %r7, 0; outer: mov.u32 %r3, 0; {inner} {closing}")


EQUIVALENT = {
    "a constant bound": (summing(at_the_top(limit="3")), summing(STEP * 3)),
    "a long constant bound": (
        summing(at_the_top(MIX.replace("%r5", "%r3") + NEXT, "40")),
        summing((MIX.replace("%r5", "%r3") + NEXT) * 40),
    ),
    "tested at the top and at the bottom": (ROLLED, summing(at_the_bottom())),
    "a counter and a pointer": (ROLLED, summing(BY_POINTER)),
    "unrolled with a tail loop": (ROLLED, summing(PAIRS, at_the_top())),
    "rolled up from a tail branch": (summing(PAIRS, f"setp.eq.u32 %p1, %r3, %r2; @%p1 bra even; {STEP} even:"), ROLLED),
    "a sum kept in memory": (START + STORE + at_the_top(IN_MEMORY), summing(at_the_bottom())),
    "a store in each iteration": (
        START + at_the_top(FILL.replace("VALUE", "%r3")),
        START + at_the_bottom(FILL.replace("VALUE", "%r3")),
    ),
    "an exit that depends on the data": (
        summing(f"top: setp.eq.u32 %p1, %r2, 0; @%p1 bra end; {HALVING} bra top; end:"),
        summing(f"setp.eq.u32 %p1, %r2, 0; @%p1 bra end; top: {HALVING} setp.ne.u32 %p1, %r2, 0; @%p1 bra top; end:"),
    ),
    "one loop in another": (nested(at_the_top()), nested(at_the_bottom())),
}

NOT_PROVED = {
    "no tail": (ROLLED, summing(PAIRS)),
    "an iteration too many": (ROLLED, ROLLED.replace(".ge.", ".gt.")),
    "another start": (ROLLED, ROLLED.replace("%r4, 1;", "%r4, 2;")),
    "one late iteration differs": (
        ROLLED,
        summing(at_the_top(STEP + "setp.eq.u32 %p2, %r3, 100000; @%p2 mov.u32 %r4, 0;")),
    ),
    "one early store differs": (
        START + at_the_top(FILL.replace("VALUE", "0")),
        START
        + at_the_top(
            "sub.u32 %r8, %r2, %r3; setp.eq.u32 %p2, %r8, 5000; selp.u32 %r8, 1, 0, %p2;" + FILL.replace("VALUE", "%r8")
        ),
    ),
    "memory differs before the loop": (
        "st.global.u32 [%d4+4000], 1;" + START + at_the_top(FILL.replace("VALUE", "0")),
        "st.global.u32 [%d4+4000], 2;" + START + at_the_top(FILL.replace("VALUE", "0")),
    ),
    "B reads ahead": (ROLLED, summing(at_the_top(STEP + "ld.global.u32 %r8, [%d5+4];"))),
    "B reads behind": (ROLLED, summing(at_the_top(STEP + "ld.global.u32 %r8, [%d5-4];"))),
    "B hangs": (ROLLED, HANG + ROLLED),
    "B's counter can wrap past its limit": (summing(at_the_top(NEXT)), summing(at_the_top("add.u32 %r3, %r3, 2;"))),
    "B traps in a late iteration": (ROLLED, summing(at_the_top(STEP + "setp.eq.u32 %p2, %r3, 999; @%p2 trap;"))),
    "undefined bits stay the same in every iteration": (
        START + at_the_top(FILL.replace("VALUE", "%r9")),
        START + at_the_top(FILL.replace("VALUE", "%r3")),
    ),
    "a loop with two ways in": (
        ROLLED,
        "setp.eq.u32 %p2, %r2, 0; @%p2 bra inside;" + summing(at_the_top(STEP + "inside:")),
    ),
}


@each_pair(proved=EQUIVALENT, not_proved=NOT_PROVED)
def test_pair(first, second, expected):
    assert is_proved(first, second) is expected


def test_an_assumption_bounds_a_counter():
    narrow = summing(
        at_the_top(STEP.replace("mul.wide.u32 %d5, %r3", "and.b32 %r8, %r3, 65535; mul.wide.u32 %d5, %r8"))
    )
    assert not is_proved(ROLLED, narrow)
    assert is_proved(ROLLED, narrow, assume=["n <= 65536"])


def test_a_peeled_first_iteration_needs_a_second_tactic():
    peeled = summing(f"setp.eq.u32 %p1, %r2, 0; @%p1 bra none; {STEP} {at_the_top()} none:")
    assert isinstance(answers(ROLLED, peeled)[-1], Equivalent)


def test_a_bounded_proof_is_no_proof():
    counted = summing(at_the_top("add.u32 %r4, %r4, %r3;" + NEXT))
    closed = "mul.wide.u32 %d5, %r2, %r2; cvt.u64.u32 %d6, %r2; sub.u64 %d5, %d5, %d6; shr.u64 %d5, %d5, 1;"
    last = answers(counted, closed + "cvt.u32.u64 %r4, %d5; add.u32 %r4, %r4, 1;" + STORE)[-1]
    assert isinstance(last, Undecided)
    assert "9 iterations" in last.reason


def test_a_weaker_bound_must_hold_on_entry_too():
    """Every round keeps the counter below its limit plus 2, but a limit of -2 makes that false from the start."""
    loop = at_the_top("setp.lt.s32 %p3, %r2, 0; @%p3 bra loop_end; add.u32 %r3, %r3, 2;")
    assert is_proved(summing(loop), summing(loop))
    assert not is_proved(summing(loop), summing(loop, "setp.eq.s32 %p2, %r2, -2; @%p2 mov.u32 %r4, 0;"))
