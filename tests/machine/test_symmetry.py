"""Clusters are in one class only if they behave alike, and the values that show it are exact."""

import random

import numpy as np
import pytest
from support.running import launch_of, threaded

from ptxrw.budget import UNLIMITED, Budget
from ptxrw.isa.binding import bind
from ptxrw.machine.lanes import grouped
from ptxrw.machine.settings import Settings
from ptxrw.machine.symmetry.classes import classify
from ptxrw.machine.symmetry.footprints import AccessKind, Footprints, Intervals
from ptxrw.machine.symmetry.groups import ClusterGroup
from ptxrw.machine.symmetry.values import GridValue, GroupSplit
from ptxrw.syntax.parser import parse_text
from ptxrw.terms.evaluation import Formula
from ptxrw.terms.operators import COMPARISONS, ON_INTEGERS, mask
from ptxrw.terms.term import binary, concat, constant, select, symbol
from ptxrw.undecided import UndecidedError

CLUSTERS, LANES = 12, 8
MEMORY = ".shared .align 256 .b8 tile[256]; .shared .align 8 .b64 bar; .global .u32 total;"
SETUP = "mov.u32 %r13, %ctaid.x; mov.u32 %r10, tile; mad.lo.u32 %r11, %r0, 4, %r10;"


def random_term(rng, width, depth):
    if not depth:
        number = rng.choice([1, 3, 8, 16, 24, 63, -8, -1, rng.getrandbits(width)])
        return symbol(rng.randrange(3), 64).resized(width) if rng.random() < 0.7 else constant(number, width)
    one, other = (random_term(rng, width, rng.randrange(depth)) for _ in range(2))
    cut, operator = rng.randrange(1, width), rng.choice(list(ON_INTEGERS))
    combined = binary(operator, one, other)
    if operator in COMPARISONS:
        return select(combined, *(random_term(rng, width, 0) for _ in range(2)))
    sliced = one.bits(cut, width - cut).resized(width, signed=rng.random() < 0.5)
    narrowed = one.bits(0, cut).resized(width, signed=rng.random() < 0.5)
    return rng.choice(
        [combined, combined, combined, ~one, sliced, narrowed, concat([one.bits(0, cut), other.bits(cut, width - cut)])]
    )


def random_value(rng, width):
    start = rng.choice([0, 0, 5, -20, (1 << width - 1) - 30])
    across, down = rng.choice([0, 1, 1, 2, -1, 64]), rng.choice([0, 1, 8, 8, 16, 24, -8, 1 << width - 2])
    lanes = np.array([start + across * lane & mask(64) for lane in range(LANES if across else 1)], np.uint64)
    return GridValue.shifted(64, lanes, np.array([down * each & mask(64) for each in range(CLUSTERS)], np.uint64))


def table_by_groups(term, values, count=CLUSTERS):
    try:
        value = ClusterGroup(np.arange(count), {}).evaluate(term, lambda leaf: values[leaf.attribute])
    except GroupSplit as split:
        table = np.zeros((count, LANES), np.uint64)
        for _, rows in grouped(split.labels):
            assert len(rows) < count
            table[rows] = table_by_groups(term, [each.in_clusters(rows) for each in values], len(rows))
        return table
    return np.broadcast_to(value.table(), (count, LANES))


@pytest.mark.parametrize("width", [8, 32, 64])
def test_values_equal_those_of_each_thread(width):
    rng = random.Random(width)
    for _ in range(500):
        term, values = random_term(rng, width, 3), [random_value(rng, width) for _ in range(3)]
        formula, tables = Formula([term]), [np.broadcast_to(each.table(), (CLUSTERS, LANES)) for each in values]
        (expected,) = formula([tables[leaf.attribute].ravel() for leaf in formula.inputs])
        assert (table_by_groups(term, values).ravel() == expected).all(), term


def test_footprints_meet_where_their_bytes_do():
    rng, outcomes = random.Random(1), set()
    for _ in range(300):
        footprints, users = Footprints(), {kind: [] for kind in AccessKind}
        origins = np.cumsum([rng.choice([1, 8, 12, 12, 12, 16]) for _ in range(3)])
        for kind in (AccessKind.WRITE, rng.choice([AccessKind.READ, AccessKind.REDUCTION])):
            starts = np.array([rng.randrange(12) for _ in range(2)])
            footprints.add(kind, np.arange(3), origins, Intervals.union([Intervals(starts, starts + 2)]))
            users[kind] = [
                (each, origins[each] + start + byte) for each in range(3) for start in starts for byte in (0, 1)
            ]
        pairs = {
            frozenset((one, other))
            for one, written in users[AccessKind.WRITE]
            for accesses in users.values()
            for other, place in accesses
            if one != other and place == written
        }
        meeting = footprints.meeting(UNLIMITED)
        assert frozenset(meeting) in pairs if pairs else meeting is None
        outcomes.add(bool(pairs))
    assert outcomes == {False, True}


def classes_of(body, launch=None, budget=UNLIMITED):
    program = bind(parse_text(threaded(SETUP + body, before=MEMORY, target="sm_90a")))
    return classify(program, program.kernels[0], launch or launch_of(64, grid=100), Settings(deadline=budget))


@pytest.mark.parametrize(
    ("body", "sizes"),
    [
        ("ld.global.u32 %r4, [%d2]; st.global.u32 [%d3], %r4;", [100]),
        ("setp.lt.u32 %p0, %r1, 6300; @%p0 st.global.u32 [%d3], 1;", [1, 1, 98]),
        (
            "and.b32 %r4, %r13, 3; L: bar.sync 0; sub.u32 %r4, %r4, 1; setp.ge.s32 %p0, %r4, 0; @%p0 bra L;",
            [25] * 4,
        ),
        ("shfl.sync.idx.b32 %r4, %r1, 0, 31, -1; setp.eq.u32 %p0, %r4, 640; @%p0 st.shared.u32 [%r11], 1;", [1, 99]),
        ("ld.global.u32 %r4, [%d2]; setp.eq.u32 %p0, %r4, 4000; @%p0 bar.sync 0;", [1, 99]),
        ("setp.eq.u32 %p0, %r13, 9; selp.u32 %r4, 1, 0, %p0; bar.sync %r4;", [1, 99]),
        # A branch that decides only data makes no class.
        (
            """ld.shared.u32 %r4, [%r11]; setp.lt.u32 %p0, %r4, %r13; @%p0 bra END; mov.u32 %r4, 0;
            END: st.global.u32 [%d3], %r4;""",
            [100],
        ),
        ("WAIT: mbarrier.try_wait.parity.shared.b64 %p0, [bar], 1; @%p0 bra END; bra WAIT; END: ret;", [100]),
    ],
)
def test_the_sizes_of_the_classes(body, sizes):
    assert [len(each) for each in classes_of(body).members] == sizes


@pytest.mark.parametrize(
    "body",
    [
        "ld.shared.u32 %r4, [%r11]; setp.eq.u32 %p0, %r4, 0; @%p0 bar.sync 0;",
        "ld.global.u32 %r4, [%d3]; setp.eq.u32 %p0, %r4, 0; @%p0 st.global.u32 [%d3], 1;",
        "atom.add.u32 %r4, [total], 1; setp.eq.u32 %p0, %r4, 0; @%p0 st.global.u32 [%d3], 1;",
        "ld.volatile.u32 %r4, [total]; setp.eq.u32 %p0, %r4, 0; @%p0 st.global.u32 [%d3], 1;",
        "mov.u32 %r4, %clock; setp.eq.u32 %p0, %r4, 0; @%p0 st.global.u32 [%d3], 1;",
        "activemask.b32 %r4; setp.eq.u32 %p0, %r4, 1; @%p0 st.global.u32 [%d3], 1;",
        "mbarrier.try_wait.parity.shared.b64 %p0, [bar], 1; @!%p0 st.global.u32 [%d3], 1;",
        """mov.u32 %r4, 0; WAIT: add.u32 %r4, %r4, 1; mbarrier.try_wait.parity.shared.b64 %p0, [bar], 1; @!%p0 bra WAIT;
        setp.eq.u32 %p1, %r4, 2; @%p1 st.global.u32 [%d3], 1;""",
        "ld.volatile.shared.u32 %r4, [tile]; add.u32 %r4, %r4, %r0; st.volatile.shared.u32 [tile], %r4;",
        "FOREVER: st.global.u32 [%d3], 1; bra FOREVER;",
    ],
)
def test_no_classes_rest_on_data_or_on_the_schedule(body):
    with pytest.raises(UndecidedError):
        classes_of(body)


@pytest.mark.parametrize(("offset", "faulting"), [(0, None), (2, 61), (1 << 20, 61), (-1 << 20, 61)])
def test_the_one_block_that_faults(offset, faulting):
    body = (
        f"setp.eq.u32 %p0, %r13, 61; selp.u64 %d4, {offset}, 0, %p0; add.u64 %d4, %d4, %d2; ld.global.u32 %r4, [%d4];"
    )
    assert classes_of(body).faulting == faulting


def test_the_work_does_not_grow_with_the_threads_of_the_grid():
    body = """mov.u32 %r4, 0; AGAIN: ld.global.u32 %r5, [%d2]; add.u32 %r4, %r4, 1; setp.lt.u32 %p0, %r4, 20;
        @%p0 bra AGAIN; st.global.u32 [%d3], %r5;"""
    small, large = Budget(), Budget()
    for budget, grid in ((small, 10), (large, 10_000)):
        assert classes_of(body, launch_of(1024, grid=grid), budget).meetings == {}
    assert large.spent < 3 * small.spent


BUTTERFLY = "ld.global.f32 %f0, [%d2]; shfl.sync.bfly.b32 %f1, %f0, 1, 31, -1;"


@pytest.mark.parametrize(
    ("body", "is_replicated"),
    [
        (f"{BUTTERFLY} add.f32 %f0, %f0, %f1;", True),
        (f"{BUTTERFLY} max.f32 %f0, %f1, %f0; ex2.approx.f32 %f0, %f0;", True),
        (f"{BUTTERFLY} sub.f32 %f0, %f0, %f1;", False),
        (f"{BUTTERFLY.replace(' 1, 31', ' 2, 31')} add.f32 %f0, %f0, %f1;", False),
        ("and.b64 %d4, %d2, -8; ld.global.f32 %f0, [%d4];", True),
        ("ld.global.f32 %f0, [%d2];", False),
        ("mov.b32 %f0, %r13;", True),
        # These are equal in the first block alone.
        ("mul.lo.u32 %r4, %r13, %r0; mov.b32 %f0, %r4;", False),
        ("mov.b32 %f0, 0; setp.eq.u32 %p0, %r1, 4001; @%p0 mov.b32 %f0, 1;", False),
        ("mov.b32 %f0, 0; setp.ne.u32 %p0, %r1, 4001; @%p0 bra END; mov.b32 %f0, 1; END:", False),
    ],
)
def test_two_lanes_that_store_to_one_word(body, is_replicated):
    classes = classes_of(body + "and.b32 %r11, %r11, -8; st.shared.f32 [%r11], %f0;")
    assert len(classes.replicated_stores) == is_replicated
