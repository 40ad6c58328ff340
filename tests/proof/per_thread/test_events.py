"""Barriers, shuffles, atomics and opaque instructions."""

from support.per_thread import each_pair, is_proved, module

TILE = """
    .shared .align 4 .b8 tile[4096]; mov.u32 %r10, tile;
    mad.lo.u32 %r11, %r1, 4, %r10; xor.b32 %r12, %r1, 1; mad.lo.u32 %r12, %r12, 4, %r10;
"""
LOAD = "ld.global.u32 %r3, [%d1];"
PUT, GET, BARRIER = "st.shared.u32 [%r11], %r3;", "ld.shared.u32 %r4, [%r12];", "bar.sync 0;"
STORE = "st.global.u32 [%d2], %r4;"
SWAP = TILE + LOAD + PUT + BARRIER + GET + STORE
SHUFFLE = "shfl.sync.bfly.b32 %r4, %r3, 1, 31, -1;"
ODD = "and.b32 %r5, %r1, 1; setp.eq.u32 %p1, %r5, 1;"
LARGE = "setp.gt.u32 %p1, %r2, 9;"
TWO_BARRIERS = f"@%p1 bra other; {BARRIER} bra done; other: {BARRIER} done:"
FETCH = "tex.1d.v4.u32.s32 {%r4, %r5, %r6, %r7}, [%d3, {%r8}];"
OWN = "ld.global.u32 %r4, [%d2];"


def ring(body):
    return f"mov.u32 %r6, 0; again: {body} add.u32 %r6, %r6, 1; setp.lt.u32 %p2, %r6, %r2; @%p2 bra again;"


EQUIVALENT = {
    "a shared tile by another name": (
        SWAP,
        SWAP.replace("tile", "exchange").replace("bar.sync", "barrier.sync.aligned"),
    ),
    "an unwritten buffer read after the barrier": (
        LOAD + BARRIER + "st.u32 [%d2], %r3;",
        BARRIER + LOAD + "st.u32 [%d2], %r3;",
    ),
    "a store moved over a shuffle": (
        LOAD + "st.u32 [%d1], 0;" + SHUFFLE + STORE,
        LOAD + SHUFFLE + "st.u32 [%d1], 0;" + STORE,
    ),
    "atom and red": (ODD + "@%p1 atom.global.add.u32 %r4, [%d4], %r2;", ODD + "@!%p1 ret; red.add.u32 [%d4], %r2;"),
    "a generic float atomic": ("red.global.add.f32 [%d4], 0f3F800000;", "red.add.f32 [%d4], 0f3F800000;"),
    "arms in the other order": (
        ODD + "@%p1 bra odd; red.add.u32 [%d4], 1; ret; odd: red.max.u32 [%d3], 2;",
        ODD + "@!%p1 bra even; red.max.u32 [%d3], 2; ret; even: red.add.u32 [%d4], 1;",
    ),
    "a barrier copied under a uniform branch": (BARRIER, LARGE + TWO_BARRIERS),
    "an opaque instruction": ("shl.b32 %r8, %r1, 1;" + FETCH + STORE, "add.u32 %r8, %r1, %r1;" + FETCH + STORE),
    "barriers in a loop": (
        TILE + LOAD + ring(PUT + BARRIER + GET + "add.u32 %r3, %r4, %r4;" + BARRIER) + STORE,
        TILE + LOAD + ring(PUT + BARRIER + GET + BARRIER + "shl.b32 %r3, %r4, 1;") + STORE,
    ),
}

NOT_PROVED = {
    "no barrier": (SWAP, SWAP.replace(BARRIER, "")),
    "another barrier": (SWAP, SWAP.replace("sync 0", "sync 1")),
    "a load moved before the barrier": (SWAP, TILE + LOAD + PUT + GET + BARRIER + STORE),
    "a store moved after the barrier": (SWAP, TILE + LOAD + BARRIER + PUT + GET + STORE),
    "a store repeated in another phase": (TILE + LOAD + PUT + BARRIER, TILE + LOAD + PUT + BARRIER + PUT),
    "a value kept across a barrier": (OWN + BARRIER + OWN + STORE, OWN + BARRIER + STORE),
    "a value kept across a fence": (
        LOAD + "membar.gl;" + LOAD + "st.u32 [%d2], %r3;",
        LOAD + "membar.gl; st.u32 [%d2], %r3;",
    ),
    "a smaller tile": (SWAP, SWAP.replace("4096", "64")),
    "a less aligned tile": (SWAP, SWAP.replace(".align 4", ".align 1")),
    "another lane": (LOAD + SHUFFLE + STORE, LOAD + SHUFFLE.replace("1, 31", "2, 31") + STORE),
    "another value to shuffle": (LOAD + SHUFFLE + STORE, LOAD + SHUFFLE.replace("%r3", "%r1") + STORE),
    "a barrier copied under a divergent branch": (BARRIER, ODD + TWO_BARRIERS),
    "a barrier that threads reach in different iterations": (
        BARRIER,
        f"""and.b32 %r9, %r1, 1; mov.u32 %r5, 0; again: setp.eq.u32 %p2, %r5, %r9; @%p2 {BARRIER}
        add.u32 %r5, %r5, 1; setp.lt.u32 %p3, %r5, 2; @%p3 bra again;""",
    ),
    "a barrier that some threads skip": (BARRIER, ODD + "@%p1 " + BARRIER),
    "a plain update for an atomic one": ("red.add.u32 [%d2], 1;", OWN + "add.u32 %r4, %r4, 1;" + STORE),
    "one volatile load for two": (
        "ld.volatile.u32 %r3, [%d1]; ld.volatile.u32 %r4, [%d1];" + STORE,
        "ld.volatile.u32 %r4, [%d1];" + STORE,
    ),
    "one reading of the clock for two": (
        "mov.u32 %r3, %clock; mov.u32 %r4, %clock; sub.u32 %r4, %r4, %r3;" + STORE,
        "mov.u32 %r3, %clock; mov.u32 %r4, %clock; mov.u32 %r4, 0;" + STORE,
    ),
    "another operand of an opaque instruction": (
        "mov.u32 %r8, %r1;" + FETCH + STORE,
        "mov.u32 %r8, %r2;" + FETCH + STORE,
    ),
    "an unknown instruction": ("frobnicate.b32 %r4, %r1;" + STORE, "frobnicate.b32 %r4, %r1;" + STORE),
    "the lanes that happen to be active": (
        "activemask.b32 %r4;" + STORE,
        ODD + "@%p1 bra on; on: activemask.b32 %r4;" + STORE,
    ),
}


@each_pair(proved=EQUIVALENT, not_proved=NOT_PROVED)
def test_pair(first, second, expected):
    assert is_proved(first, second) is expected


def test_arrays_of_dynamic_shared_memory_are_one():
    declared = ".extern .shared .align 4 .b8 one[]; .extern .shared .align 4 .b8 other[];"
    first = module(
        "st.shared.u32 [one], 1; st.shared.u32 [other], 2; ld.shared.u32 %r4, [one];" + STORE, before=declared
    )
    assert is_proved(first, first.replace(STORE, "st.global.u32 [%d2], 2;"))
    assert not is_proved(first, first.replace(STORE, "st.global.u32 [%d2], 1;"))
