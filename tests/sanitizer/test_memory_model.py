"""Litmus tests of the memory model. Each faulty kernel stands beside its correct twin."""

from itertools import product

import pytest
from support.running import launch_of, threaded
from support.twins import right_and_wrong

from ptxrw.budget import UNLIMITED
from ptxrw.inputs.shapes import ShapeGuesser
from ptxrw.isa.binding import bind
from ptxrw.machine.settings import only_writes_registers
from ptxrw.sanitizer.checked_runs import run_checked
from ptxrw.sanitizer.defects import DefectKind
from ptxrw.syntax.parser import parse_text

MEMORY = """.global .u32 data[256]; .global .u32 flag; .global .u32 other;
.shared .align 1024 .b8 tile[4096]; .shared .u64 full; .shared .u32 word;"""
# %p10 holds in thread 0 of each block, %p11 in its first warp, and %p12 in block 0.
SETUP = """mov.u32 %r10, %ctaid.x; mov.u32 %r11, %nctaid.x; mov.u32 %r12, tile;
setp.eq.u32 %p10, %r0, 0; setp.lt.u32 %p11, %r0, 32; setp.eq.u32 %p12, %r10, 0;
"""
# In each launch, threads 0 and 32 of the grid are as far apart as its scope says.
LAUNCHES = {
    "cta": launch_of(64),
    "cluster": launch_of(32, grid=2, cluster=[2]),
    "gpu": launch_of(32, grid=2),
}
SCOPES = ("cta", "cluster", "gpu", "sys")
GLOBAL_RACE, SHARED_RACE = [DefectKind.GLOBAL_RACE], [DefectKind.SHARED_RACE]


def checked(body, launch, functions=""):
    program = bind(parse_text(threaded(SETUP + body, before=MEMORY + functions, target="sm_90a", version="8.7")))
    return run_checked(program, program.kernels[0], launch, UNLIMITED, stand_in=only_writes_registers)


def kinds(body, launch):
    run = checked(body, launch)
    assert run.gaps == []
    return [defect.kind for defect in run.defects]


def twins(body, launch):
    return [kinds(side, launch) for side in right_and_wrong(body)]


def agents(*bodies):
    """The first thread of each warp of the grid runs one of the bodies."""
    jumps = " ".join(f"setp.eq.u32 %p9, %r1, {32 * number}; @%p9 bra AGENT{number};" for number in range(len(bodies)))
    return f"{jumps} ret;\n" + "\n".join(f"AGENT{number}: {body} ret;" for number, body in enumerate(bodies))


def poll(read, value=1, label="POLL"):
    return f"{label}: {read}; setp.ne.u32 %p0, %r4, {value}; @%p0 bra {label};"


WRITE, READ = "st.global.u32 [data], 42;", "ld.global.u32 %r5, [data]; st.global.u32 [%d3], %r5;"
RELEASE, ACQUIRE = "st.release.gpu.u32 [flag], 1;", poll("ld.acquire.gpu.u32 %r4, [flag]")
RELAXED_POLL = poll("ld.relaxed.sys.u32 %r4, [flag]")
RELEASES = {
    "store": "st.release.{}.u32 [flag], 1;",
    "reduction": "red.release.{}.add.u32 [flag], 1;",
    "fence": "fence.acq_rel.{}; st.relaxed.sys.u32 [flag], 1;",
    "one-way fence": "fence.release.{}; st.volatile.u32 [flag], 1;",
}
ACQUIRES = {
    "load": poll("ld.acquire.{}.u32 %r4, [flag]"),
    "atomic": poll("atom.acquire.{}.or.b32 %r4, [flag], 0"),
    "fence": RELAXED_POLL + "fence.sc.{};",
    "second load": RELAXED_POLL + "ld.acquire.{}.u32 %r6, [flag];",
}


def message_passing(release, acquire):
    return agents(WRITE + release, acquire + READ)


def expected(distance, scope):
    return set() if SCOPES.index(scope) >= SCOPES.index(distance) else {DefectKind.GLOBAL_RACE}


@pytest.mark.parametrize(("distance", "scope"), list(product(LAUNCHES, SCOPES)))
def test_both_halves_of_message_passing_need_a_scope_that_holds_both_threads(distance, scope):
    bodies = [message_passing(release.format(scope), ACQUIRE) for release in RELEASES.values()]
    bodies += [message_passing(RELEASE, acquire.format(scope)) for acquire in ACQUIRES.values()]
    assert [set(kinds(body, LAUNCHES[distance])) for body in bodies] == [expected(distance, scope)] * len(bodies)


@pytest.mark.parametrize(("distance", "scope"), list(product(LAUNCHES, SCOPES)))
def test_atomics_and_store_buffering_need_such_a_scope_too(distance, scope):
    buffering = [
        f"st.relaxed.{scope}.u32 [{own}], 1; ld.relaxed.{scope}.u32 %r4, [{theirs}]; st.global.u32 [%d3], %r4;"
        for own, theirs in (("flag", "other"), ("other", "flag"))
    ]
    for body in (f"red.relaxed.{scope}.add.u32 [flag], 1;", agents(*buffering)):
        assert set(kinds(body, LAUNCHES[distance])) == expected(distance, scope)


CRITICAL = "ld.global.u32 %r5, [data]; add.u32 %r5, %r5, 1; st.global.u32 [data], %r5;"
PAIRS = {
    "no release": message_passing("st.<<release|relaxed>>.gpu.u32 [flag], 1;", ACQUIRE),
    "no acquire": message_passing(RELEASE, RELAXED_POLL + "<<fence.acquire.gpu;>>"),
    "a volatile poll": message_passing(RELEASE, poll("ld.volatile.u32 %r4, [flag]") + "<<membar.gl;>>"),
    "a fence of the other direction": message_passing(RELEASE, RELAXED_POLL + "fence.<<acquire|release>>.gpu;"),
    "a fence before the poll": message_passing(RELEASE, f"membar.gl; {RELAXED_POLL} <<membar.gl;>>"),
    "a store after the fence": agents(f"membar.gl; {WRITE} <<membar.gl;>> st.volatile.u32 [flag], 1;", ACQUIRE + READ),
    "a weak flag": message_passing("membar.gl; st<<.relaxed.gpu>>.u32 [flag], 1;", ACQUIRE),
    "a reduction never acquires": message_passing(
        RELEASE + "st.relaxed.gpu.u32 [other], 1;",
        poll("ld.relaxed.gpu.u32 %r4, [other]", label="GO")
        + "<<"
        + RELAXED_POLL
        + "|red.add.u32 [flag], 2;>> membar.gl;",
    ),
    "a flag that is not looked at": message_passing(RELEASE, f"<<{ACQUIRE}|ld.acquire.gpu.u32 %r4, [flag];>>"),
    "a flag that is only stored": message_passing(
        RELEASE, "ld.acquire.gpu.u32 %r4, [flag]; st.u32 [other], %r4; setp.eq.u32 %p0, %r4, 0; <<@%p0 ret;>>"
    ),
    "a poll that gives up": message_passing(
        RELEASE,
        """mov.u32 %r6, 0; TRY: ld.acquire.gpu.u32 %r4, [flag]; setp.eq.u32 %p0, %r4, 1; @%p0 bra GO;
        add.u32 %r6, %r6, 1; setp.lt.u32 %p0, %r6, 2; @%p0 bra TRY; <<ret;>> GO:""",
    ),
    "a poll that counts its tries": message_passing(
        RELEASE, "mov.u32 %r6, 0;" + poll("add.u32 %r6, %r6, 1; ld.<<acquire|relaxed>>.gpu.u32 %r4, [flag]")
    ),
    "a reply that is not waited for": agents(f"{READ} {RELEASE}", f"<<{ACQUIRE}>> {WRITE}"),
    "store buffering": agents(
        "st<<.relaxed.gpu>>.u32 [flag], 1; fence.sc.gpu; ld.relaxed.gpu.u32 %r4, [other]; st.u32 [%d3], %r4;",
        "st.relaxed.gpu.u32 [other], 1; fence.sc.gpu; ld.relaxed.gpu.u32 %r4, [flag]; st.u32 [%d3], %r4;",
    ),
    "a lock with no acquire": "@!%p11 ret; and.b32 %r6, %r0, 15; setp.ne.u32 %p1, %r6, 0; @%p1 ret;"
    + poll("atom<<.acquire>>.cas.b32 %r4, [flag], 0, 1", 0)
    + f"{CRITICAL} st.release.gpu.u32 [flag], 0;",
    "a lock with no release": "and.b32 %r6, %r0, 15; setp.ne.u32 %p1, %r6, 0; @%p1 ret;"
    + poll("atom.exch.b32 %r4, [flag], 1", 0)
    + f"membar.gl; {CRITICAL} <<membar.gl;>> atom.exch.b32 %r4, [flag], 0;",
    "volatile data with no release": agents(
        "st.volatile.u32 [data], 42; <<membar.gl;>> st.volatile.u32 [flag], 1;",
        poll("ld.volatile.u32 %r4, [flag]") + "ld.volatile.u32 %r5, [data]; st.u32 [%d3], %r5;",
    ),
    "volatile data behind a flag that is not waited for": agents(
        "st.volatile.u32 [data], 42; membar.gl; st.volatile.u32 [flag], 1;",
        f"<<{RELAXED_POLL}>> ld.volatile.u32 %r5, [data]; st.u32 [%d3], %r5;",
    ),
    "a read that does not steer the atomic after it": agents(
        "red.max.u32 [data], 5;",
        "ld.u32 %r4, [data]; setp.lt.u32 %p0, %r4, 7; <<@%p0|st.u32 [%d3], %r4;>> red.max.u32 [data], 7;",
    ),
    "a read whose branch ends before the atomic": agents(
        "red.max.u32 [data], 5;",
        """ld.u32 %r4, [data]; setp.ge.u32 %p0, %r4, 7; @%p0 bra PAST; st.u32 [%d3], 1;
        <<|PAST:>> red.max.u32 [data], 7; <<PAST:>>""",
    ),
    "a flag that is reset once it is seen": agents(
        "st.relaxed.gpu.u32 [flag], 1;", f"<<{RELAXED_POLL}>> st.u32 [flag], 0;"
    ),
}


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize("distance", ["cta", "gpu"])
def test_two_threads(name, distance):
    right, wrong = twins(PAIRS[name], LAUNCHES[distance])
    assert (right, set(wrong)) == ([], {DefectKind.GLOBAL_RACE})


def test_volatile_data_needs_no_acquire_but_a_release_of_its_scope():
    body = agents(
        "st.volatile.u32 [data], 42; membar.<<gl|cta>>; st.volatile.u32 [flag], 1;",
        RELAXED_POLL + "ld.volatile.u32 %r5, [data]; st.u32 [%d3], %r5;",
    )
    assert twins(body, LAUNCHES["gpu"]) == [[], GLOBAL_RACE]


SHUFFLE = "shfl.sync.idx.b32 %r4, %r4, 0, 31, -1;"
SHUFFLED = {
    "what a lane has acquired": f"""@%p12 bra READER; @!%p10 ret; {WRITE} {RELEASE} ret;
        READER: mov.u32 %r4, 0; @!%p10 bra MET; {poll("ld.<<acquire|relaxed>>.gpu.u32 %r4, [flag]")}
        MET: {SHUFFLE} {READ}""",
    "not what a lane has stored": f"""@%p12 bra READER; @%p10 {RELEASE} ret;
        READER: mov.u32 %r4, 0; @!%p10 bra MET; {ACQUIRE} {WRITE} MET: {SHUFFLE} <<bar.warp.sync -1;>> {READ}""",
}


@pytest.mark.parametrize("name", SHUFFLED)
def test_a_shuffle_passes_on(name):
    assert twins(SHUFFLED[name], LAUNCHES["gpu"]) == [[], GLOBAL_RACE]


AWAIT_TWO = poll("ld.acquire.gpu.u32 %r4, [flag]", 2, "LAST")
TRIPLES = {
    "a release sequence": (
        WRITE + RELEASE,
        RELAXED_POLL + "<<red.add.u32 [flag], 1|st.relaxed.gpu.u32 [flag], 2>>;",
        AWAIT_TWO + READ,
    ),
    "cumulativity": (
        WRITE + RELEASE,
        poll("ld.<<acquire|relaxed>>.gpu.u32 %r4, [flag]") + "st.release.gpu.u32 [other], 1;",
        poll("ld.acquire.gpu.u32 %r4, [other]", label="LAST") + READ,
    ),
}


@pytest.mark.parametrize("name", TRIPLES)
@pytest.mark.parametrize("launch", [launch_of(96), launch_of(32, grid=3)], ids=["warps", "blocks"])
def test_three_threads(name, launch):
    assert twins(agents(*TRIPLES[name]), launch) == [[], GLOBAL_RACE]


def test_a_count_that_is_reached_by_luck():
    count = "red.release.gpu.add.u32 [flag], 1;"
    wait = "LAST: ld.acquire.gpu.u32 %r4, [flag]; setp.lt.u32 %p0, %r4, <<2|1>>; @%p0 bra LAST;"
    assert twins(agents(WRITE + count, wait + READ, count), launch_of(32, grid=3)) == [[], GLOBAL_RACE]


def test_an_order_that_leaves_a_block_and_comes_back():
    relay = poll("ld.<<acquire|relaxed>>.gpu.u32 %r4, [flag]") + "st.release.gpu.u32 [other], 1;"
    last = poll("ld.acquire.gpu.u32 %r4, [other]", label="LAST") + READ
    assert twins(agents(WRITE + RELEASE, last, relay), launch_of(64, grid=2)) == [[], GLOBAL_RACE]


LAST_BLOCK = """
    st.global.u32 [%d3], %r1; {release} {barrier}
    @%p10 atom.global.add.u32 %r4, [flag], 1; @%p10 st.shared.u32 [word], %r4; bar.sync 0;
    ld.shared.u32 %r4, [word]; sub.u32 %r5, %r11, {last}; setp.ne.u32 %p0, %r4, %r5; @%p0 ret; {acquire}
    mov.u64 %d4, %d1; mad.wide.u32 %d4, %r0, 4, %d4; mov.u32 %r6, 0;
    SUM: ld.global.u32 %r5, [%d4]; add.u64 %d4, %d4, 256; add.u32 %r6, %r6, 1; setp.lt.u32 %p0, %r6, %r11; @%p0 bra SUM;
    @%p10 st.global.u32 [flag], 0;
"""


@pytest.mark.parametrize("grid", [3, 12])
def test_the_last_block(grid):
    right = {"release": "membar.gl;", "barrier": "bar.sync 0;", "last": 1, "acquire": "membar.gl;"}
    assert kinds(LAST_BLOCK.format(**right), launch_of(64, grid)) == []
    for fault in ({"release": "membar.cta;"}, {"barrier": ""}, {"acquire": ""}, {"last": 2}):
        assert set(kinds(LAST_BLOCK.format(**right | fault), launch_of(64, grid))) == {DefectKind.GLOBAL_RACE}, fault


def test_a_barrier_across_the_grid_by_the_first_thread_of_each_block():
    body = """st.global.u32 [%d3], %r1; bar.sync 0; @!%p10 bra MET; red.release.gpu.add.u32 [flag], 1;
        POLL: ld.acquire.gpu.u32 %r4, [flag]; setp.ne.u32 %p0, %r4, %r11; @%p0 bra POLL;
        MET: <<bar.sync 0;>> mad.wide.u32 %d4, %r0, 4, %d1; ld.global.u32 %r5, [%d4+256]; st.global.u32 [%d2], %r5;"""
    assert twins(body, launch_of(64, grid=12)) == [[], GLOBAL_RACE]


@pytest.mark.parametrize("grid", [3, 12])
def test_the_barrier_of_a_cooperative_launch(grid):
    body = """mov.u32 %r6, %envreg2; mov.u32 %r7, %envreg1; mov.b64 %d5, {%r6, %r7};
        <<st.global.u32 [%d3], %r1;>> bar.sync 0; @!%p10 bra MET; red.release.gpu.add.u32 [%d5+4], 1;
        POLL: ld.acquire.gpu.u32 %r4, [%d5+4]; setp.ne.u32 %p0, %r4, %r11; @%p0 bra POLL;
        MET: bar.sync 0; <<|st.global.u32 [%d3], %r1; bar.sync 0;>>
        ld.global.u32 %r5, [%d1+256]; st.global.u32 [%d2], %r5;"""
    assert twins(body, launch_of(64, grid)) == [[], GLOBAL_RACE]


@pytest.mark.parametrize(("use", "height"), [("atom.add.u32 %r8, [flag], %r7;", 1), ("st.u32 [%d3], %r7;", 2)])
def test_an_index_that_only_the_barrier_of_a_grid_reads_is_not_guessed_at(use, height):
    program = bind(parse_text(threaded(f"mov.u32 %r6, %envreg1; mov.u32 %r7, %ctaid.y; {use}", before=MEMORY)))
    guesser = ShapeGuesser(program, program.kernels[0])
    assert guesser.grid(guesser.shapes[0]).y == height


def test_a_bulk_copy_of_what_another_block_has_stored():
    consumer = f"""{ACQUIRE} <<fence.proxy.async.global;>> mbarrier.init.shared.b64 [full], 1;
        mbarrier.arrive.expect_tx.shared.b64 _, [full], 16;
        cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%d1], 16, [full];
        WAIT: mbarrier.try_wait.parity.shared.b64 %p0, [full], 0; @!%p0 bra WAIT;"""
    body = agents("st.global.u32 [%d1], 1;" + RELEASE, consumer)
    assert twins(body, LAUNCHES["gpu"]) == [[], [DefectKind.MISSING_PROXY_FENCE]]


def test_a_bulk_store_must_be_complete_before_its_release():
    producer = """st.shared.v4.u32 [tile], {1, 2, 3, 4}; fence.proxy.async;
        cp.async.bulk.global.shared::cta.bulk_group [%d1], [tile], 16;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group<<|.read>> 0;"""
    body = agents(producer + RELEASE, ACQUIRE + "ld.global.u32 %r5, [%d1]; st.global.u32 [data], %r5;")
    assert twins(body, LAUNCHES["gpu"]) == [[], [DefectKind.COPY_RACE]]


MEET = "barrier.cluster.arrive; barrier.cluster.wait;"
# %r13 is the other block's tile, and %r14 its mbarrier.
PEERS = f"""@%p10 mbarrier.init.shared.b64 [full], 1; @%p10 st.shared.u32 [tile], 0; {MEET}
xor.b32 %r15, %r10, 1; mapa.shared::cluster.u32 %r13, %r12, %r15; mov.u32 %r14, full;
mapa.shared::cluster.u32 %r14, %r14, %r15;
"""
REMOTE_MESSAGE = """@%p10 st.shared::cluster.u32 [%r13], 5; @%p10 mbarrier.arrive{}.shared::cluster.b64 _, [%r14];
WAIT: mbarrier.try_wait.parity{}.shared.b64 %p0, [full], 0; @!%p0 bra WAIT; {} ld.shared.u32 %r5, [tile];"""
RELAXED_SIGNAL = """@%p10 mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [%r14];
WAIT: mbarrier.try_wait.parity.relaxed.cluster.shared.b64 %p0, [full], 0; @!%p0 bra WAIT;"""
RESTRICTED_RELEASE = "fence.release.sync_restrict::shared::cta.cluster;"
RESTRICTED_ACQUIRE = "fence.acquire.sync_restrict::shared::cluster.cluster;"
CLUSTER = {
    "a narrow arrival": REMOTE_MESSAGE.format(".release.<<cluster|cta>>", ".acquire.cluster", ""),
    "a narrow test": REMOTE_MESSAGE.format(".release.cluster", "<<.acquire.cluster>>", ""),
    "a relaxed test": REMOTE_MESSAGE.format(".release.cluster", ".relaxed.cluster", "fence.acquire.<<cluster|cta>>;"),
    "a stage that is handed back": """@%p10 ld.shared.u32 %r5, [tile];
        @%p10 mbarrier.arrive.shared::cluster.b64 _, [%r14];
        WAIT: mbarrier.try_wait.parity.shared.b64 %p0, [full], 0; <<@!%p0 bra WAIT;>>
        @%p10 st.shared::cluster.u32 [%r13], 5;""",
    "an asynchronous store": """@%p10 mbarrier.arrive.expect_tx.shared.b64 _, [full], 4;
        @%p10 st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%r13], %r3, [%r14];
        WAIT: mbarrier.try_wait.parity.shared.b64 %p0, [full], 0; <<@!%p0 bra WAIT;>> ld.shared.u32 %r5, [tile];""",
    "a narrow fence before a relaxed barrier": """@%p10 st.shared::cluster.u32 [%r13], 5; fence.acq_rel.<<cluster|cta>>;
        barrier.cluster.arrive.relaxed; barrier.cluster.wait; ld.shared.u32 %r5, [tile];""",
    "a restricted release of a remote store": f"""@%p10 st.shared::cluster.u32 [%r13], 5;
        fence.release<<|.sync_restrict::shared::cta>>.cluster; {RELAXED_SIGNAL} {RESTRICTED_ACQUIRE}
        ld.shared.u32 %r5, [tile];""",
    "a store between two phases": """<<@%p10 st.shared::cluster.u32 [%r13], 5;>> barrier.cluster.arrive;
        @%p12 bra EARLY; bar.sync 0; bar.sync 0; barrier.cluster.wait; ld.shared.u32 %r5, [tile]; bra END;
        EARLY: barrier.cluster.wait; <<|@%p10 st.shared::cluster.u32 [%r13], 5;>> END:""",
    "restricted fences around a block's own store": f"""@%p10 st.shared.u32 [tile], 5; <<{RESTRICTED_RELEASE}>>
        {RELAXED_SIGNAL} {RESTRICTED_ACQUIRE} ld.shared::cluster.u32 %r5, [%r13];""",
    "a narrow atomic": "red.relaxed.<<cluster|cta>>.shared::cluster.add.u32 [%r13], 1; red.shared.add.u32 [tile], 1;",
}


@pytest.mark.parametrize("name", CLUSTER)
def test_the_blocks_of_a_cluster(name):
    assert twins(PEERS + CLUSTER[name] + MEET, LAUNCHES["cluster"]) == [[], SHARED_RACE]


@pytest.mark.parametrize(
    "fences",
    [
        f"<<fence.release.cluster;|{RESTRICTED_RELEASE}>> {RELAXED_SIGNAL} fence.acquire.cluster;",
        f"fence.release.cluster; {RELAXED_SIGNAL} <<fence.acquire.cluster;|{RESTRICTED_ACQUIRE}>>",
    ],
    ids=["release", "acquire"],
)
def test_a_fence_for_shared_memory_does_not_order_global_memory(fences):
    body = f"{PEERS} setp.eq.u32 %p1, %r1, 0; @%p1 {WRITE} {fences} @%p12 bra END; {READ} END: {MEET}"
    assert twins(body, LAUNCHES["cluster"]) == [[], GLOBAL_RACE]


@pytest.mark.parametrize(
    "start",
    [MEET, "barrier.cluster.arrive.relaxed; @%p11 barrier.cluster.wait; bar.sync 0; @!%p11 barrier.cluster.wait;"],
)
def test_another_block_must_have_started(start):
    body = f"""<<{start}>> xor.b32 %r15, %r10, 1; mapa.shared::cluster.u32 %r13, %r12, %r15;
        @%p10 st.shared::cluster.u32 [%r13], 5; {MEET}"""
    assert twins(body, launch_of(64, grid=2, cluster=[2])) == [[], SHARED_RACE]


def test_an_asynchronous_store_needs_a_cluster():
    body = """@!%p10 ret; mbarrier.init.shared.b64 [full], 1; mbarrier.arrive.expect_tx.shared.b64 _, [full], 4;
        st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%r12], %r0, [full];
        POLL: mbarrier.try_wait.parity.shared.b64 %p0, [full], 0; @!%p0 bra POLL;"""
    assert [kinds(body, LAUNCHES[scope]) for scope in ("cluster", "gpu")] == [[], [DefectKind.PRECONDITION]]


BULK_LOAD = """@%p10 mbarrier.init.shared.b64 [full], 1; bar.sync 0;
@%p10 mbarrier.arrive.expect_tx.shared.b64 _, [full], 16;
@%p10 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%d0], 16, [full];
"""
TEST = "mbarrier.try_wait.parity.shared.b64 %p0, [full], 0;"
# The first two threads of each word add one to their byte, and the others store theirs.
BYTE_ATOMIC = """add.u32 %r13, %r12, %r0; st.shared.u8 [%r13], 0; bar.sync 0;
and.b32 %r14, %r13, -4; and.b32 %r15, %r0, 3; setp.ge.u32 %p1, %r15, 2; shl.b32 %r15, %r15, 3; shl.b32 %r16, 1, %r15;
{before} @%p1 bra OTHERS; ld.relaxed.cta.shared.u32 %r4, [%r14];
SWAP: add.u32 %r5, %r4, %r16; atom.relaxed.cta.shared.cas.b32 %r6, [%r14], %r4, %r5;
setp.ne.u32 %p0, %r6, %r4; mov.u32 %r4, %r6; @%p0 bra SWAP;
OTHERS: {after}"""
NEIGHBOUR = "@%p1 st.shared.u8 [%r13<<|+-2>>], 7;"
ROUNDS = "mov.u32 %r6, 0; AGAIN: {} add.u32 %r6, %r6, 1; setp.lt.u32 %p0, %r6, 3; @%p0 bra AGAIN;"
BLOCK = {
    "a test that only picks a value": (
        DefectKind.COPY_RACE,
        f"{BULK_LOAD} WAIT: {TEST} <<@!%p0 bra WAIT;>> selp.u32 %r4, 1, 2, %p0; ld.shared.u32 %r5, [tile];"
        "add.u32 %r5, %r5, %r4; st.global.u32 [%d3], %r5;",
    ),
    "a second test that is not repeated": (
        DefectKind.COPY_RACE,
        f"{BULK_LOAD} {TEST} @%p0 bra GO; WAIT: {TEST} <<@!%p0 bra WAIT;>> GO: ld.shared.u32 %r5, [tile];",
    ),
    "an exit during a bulk store": (
        DefectKind.COPY_RACE,
        """@!%p10 ret; st.shared.v4.u32 [tile], {1, 2, 3, 4}; fence.proxy.async;
        cp.async.bulk.global.shared::cta.bulk_group [%d1], [tile], 16; <<cp.async.bulk.commit_group;>>
        cp.async.bulk.wait_group.read 0;""",
    ),
    "a byte before a byte atomic": (DefectKind.SHARED_RACE, BYTE_ATOMIC.format(before=NEIGHBOUR, after="")),
    "a byte after a byte atomic": (DefectKind.SHARED_RACE, BYTE_ATOMIC.format(before="", after=NEIGHBOUR)),
    "an arrival that comes round again": (
        DefectKind.MIXED_PHASES,
        ROUNDS.format("@%p11 bar.sync 1, 128; @!%p11 bar.arrive 1, 128; <<bar.sync 2, 128;>>"),
    ),
    "two pairs of warps at one barrier": (
        DefectKind.MIXED_PHASES,
        "shr.u32 %r4, %r0, <<6|7>>; bar.sync %r4, 64;",
    ),
    "two counts at one barrier": (
        DefectKind.DIVERGENT_BARRIER,
        "@%p11 bar.arrive 1, <<128|256>>; @!%p11 bar.sync 1, 128;",
    ),
    "an mbarrier that is invalidated during a wait": (
        DefectKind.MBARRIER,
        f"{BULK_LOAD} WAIT: {TEST} @!%p0 bra WAIT; <<bar.sync 0;>> @%p10 mbarrier.inval.shared.b64 [full];",
    ),
    "an mbarrier that expects too few": (
        DefectKind.SHARED_RACE,
        f"""@%p10 mbarrier.init.shared.b64 [full], <<128|96>>; bar.sync 0; @%p10 st.shared.u32 [word], 1;
        mbarrier.arrive.shared.b64 _, [full]; WAIT: {TEST} @!%p0 bra WAIT; ld.shared.u32 %r5, [word];""",
    ),
    "a store after one arrival and before another": (
        DefectKind.SHARED_RACE,
        """@!%p11 bra LATER; <<@%p10 st.shared.u32 [word], 1;>> bar.arrive 1, 128;
        <<|@%p10 st.shared.u32 [word], 1;>> bar.arrive 2, 128; ret;
        LATER: bar.sync 3, 96; bar.sync 3, 96; bar.sync 1, 128; ld.shared.u32 %r5, [word]; bar.sync 2, 128;""",
    ),
}


@pytest.mark.parametrize("name", BLOCK)
def test_within_a_block(name):
    kind, body = BLOCK[name]
    right, wrong = twins(body, launch_of(128))
    assert (right, set(wrong)) == ([], {kind})


def test_blocks_may_be_at_barriers_of_different_forms():
    body = "@%p12 bra PLAIN; <<|@%p11 bra PLAIN;>> bar.red.or.pred %p0, 0, %p10; ret; PLAIN: bar.sync 0;"
    assert twins(body, launch_of(64, grid=2)) == [[], [DefectKind.DIVERGENT_BARRIER]]


def test_a_counter_that_is_reset_while_others_poll_it():
    body = """@!%p10 ret; red.release.gpu.add.u32 [flag], 1;
        POLL: ld.acquire.gpu.u32 %r4, [flag]; setp.ne.u32 %p0, %r4, %r11; @%p0 bra POLL;
        <<atom.acq_rel.gpu.inc.u32 %r5, [other], 2; setp.eq.u32 %p12, %r5, 2;>> @%p12 st.relaxed.gpu.u32 [flag], 0;"""
    assert twins(body, launch_of(32, grid=3)) == [[], [DefectKind.DEADLOCK]]


def test_a_product_needs_its_whole_warpgroup():
    body = """<<|@!%p11 ret;>> bfe.u32 %r13, %r12, 4, 14; or.b32 %r13, %r13, 0x80000; mov.b64 %d10, {%r13, 16};
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0, %f1, %f2, %f3}, %d10, %d10, 0, 1, 1, 0, 0;
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
    assert twins(body, launch_of(256)) == [[], [DefectKind.DIVERGENT_BARRIER]]


GRID_WAIT = "griddepcontrol.wait;"
INDEXED = "mad.wide.u32 %d4, %r4, 4, %d0; ld.global.u32 %r5, [%d4]; st.global.u32 [%d3], %r5;"
SCALED = "ld.global.u32 %r5, [%d2]; mul.lo.u32 %r5, %r5, %r4; st.global.u32 [%d3], %r5;"
DEPENDENT = {
    "an index": f"<<{GRID_WAIT}>> ld.global.u32 %r4, [data]; {GRID_WAIT} {INDEXED}",
    "an index that is declared constant": f"ld.global<<.nc>>.u32 %r4, [data]; {GRID_WAIT} {INDEXED}",
    "weights, or an output": f"ld.global.u32 %r4, [<<data|%d3>>]; {GRID_WAIT} {SCALED}",
    "every input": f"<<{GRID_WAIT}>> ld.global.nc.u32 %r4, [%d2]; {GRID_WAIT} st.global.u32 [%d3], %r4;",
    "one thread's wait": f"@%p10 {GRID_WAIT} <<bar.sync 0;>> ld.global.u32 %r4, [data]; {GRID_WAIT} {INDEXED}",
}


@pytest.mark.parametrize("name", DEPENDENT)
def test_a_load_before_the_wait_for_the_previous_grid(name):
    assert twins(DEPENDENT[name], launch_of(64, grid=2)) == [[], [DefectKind.EARLY_READ]]


@pytest.mark.parametrize("value", [1, 0xBEEF, "%r2"])
@pytest.mark.parametrize("read", ["ld.volatile", "ld.acquire.sys"])
def test_the_code_after_a_flag_of_the_host_is_checked(read, value):
    body = poll(f"{read}.global.u32 %r4, [flag]", value) + "st.global.u32 [<<%d3|%d1>>], %r1;"
    assert twins(body, launch_of(32, grid=2, n=77)) == [[], GLOBAL_RACE]


@pytest.mark.parametrize(
    "body",
    [
        poll("ld.acquire.gpu.u32 %r4, [flag]"),
        poll("ld.volatile.shared.u32 %r4, [word]"),
        "@%p10 red.add.u32 [flag], 1;" + poll("ld.volatile.u32 %r4, [flag]", 3),
        agents("st.volatile.u32 [flag], 2;", poll("ld.volatile.u32 %r4, [flag]")),
    ],
    ids=["a narrower scope", "shared memory", "the kernel's own counter", "the kernel's own flag"],
)
def test_a_flag_that_is_not_the_hosts(body):
    assert kinds(body, LAUNCHES["gpu"]) == [DefectKind.DEADLOCK]


def test_a_wait_for_the_host_that_no_value_ends_is_a_gap():
    run = checked(
        "POLL: ld.volatile.u32 %r4, [flag]; mul.lo.u32 %r4, %r4, %r4; setp.ne.u32 %p0, %r4, 3; @%p0 bra POLL;",
        launch_of(),
    )
    assert (run.defects, ["waits here for the host" in gap.reason for gap in run.gaps]) == ([], [True])


def dekker(first, second):
    """Each agent raises its flag, and enters only if that of the other is down."""
    entry = """st.relaxed.gpu.u32 [{0}], 1; {2} ld.relaxed.gpu.u32 %r4, [{1}]; setp.ne.u32 %p0, %r4, 0; @%p0 ret;"""
    return agents(entry.format("flag", "other", first) + CRITICAL, entry.format("other", "flag", second) + CRITICAL)


@pytest.mark.parametrize(
    ("first", "second", "distance", "is_right"),
    [
        ("fence.sc.gpu;", "membar.gl;", "gpu", True),
        ("fence.sc.cta;", "fence.sc.cta;", "cta", True),
        ("fence.sc.cta;", "fence.sc.cta;", "gpu", False),
        ("fence.acq_rel.gpu;", "fence.acq_rel.gpu;", "gpu", False),
        ("fence.sc.gpu;", "fence.acq_rel.gpu;", "gpu", False),
        ("", "fence.sc.gpu;", "cta", False),
    ],
)
def test_dekkers_lock_needs_a_sequentially_consistent_fence_on_both_sides(first, second, distance, is_right):
    run = checked(dekker(first, second), LAUNCHES[distance])
    assert (run.gaps, [defect.kind for defect in run.defects]) == ([], [] if is_right else GLOBAL_RACE)
    assert all("misses another thread's store" in defect.message for defect in run.defects)


def test_a_section_that_only_stale_loads_enter_is_checked_too():
    body = """@!%p10 ret; mov.u64 %d5, data; mad.wide.u32 %d6, %r10, 4, %d5; xor.b64 %d7, %d6, 4;
        st.volatile.global.u32 [%d6], 1; fence.<<sc|acq_rel>>.gpu; ld.volatile.global.u32 %r4, [%d7];
        setp.ne.u32 %p0, %r4, 0; @%p0 ret; ld.global.u32 %r5, [flag]; add.u32 %r5, %r5, 1; st.global.u32 [flag], %r5;"""
    assert twins(body, LAUNCHES["gpu"]) == [[], GLOBAL_RACE]


def test_a_stale_load_can_make_an_access_fault():
    index = "ld.relaxed.gpu.u32 %r5, [other]; sub.u32 %r5, %r5, 1; mad.wide.u32 %d5, %r5, 4, %d1; st.u32 [%d5], 7;"
    body = agents("st.relaxed.gpu.u32 [other], 1; st.<<release|relaxed>>.gpu.u32 [flag], 1;", ACQUIRE + index)
    assert twins(body, LAUNCHES["gpu"]) == [[], [DefectKind.OUT_OF_BOUNDS]]


def test_blocks_that_wait_for_each_others_flags_need_no_such_fence():
    body = agents(
        WRITE + "st.release.gpu.u32 [flag], 1;" + poll("ld.acquire.gpu.u32 %r4, [other]", label="FIRST"),
        "st.release.gpu.u32 [other], 1;" + ACQUIRE + READ,
    )
    assert kinds(body, LAUNCHES["gpu"]) == []


LEADERS = "@!%p10 ret;"
CHECKS_AND_SETS = {
    "run once": LEADERS
    + """<<atom.exch.b32 %r4, [flag], 1|ld.volatile.u32 %r4, [flag]>>; setp.ne.u32 %p0, %r4, 0; @%p0 bra DONE;
    <<|st.volatile.u32 [flag], 1;>> red.add.u32 [other], 1; DONE:""",
    "a check that is joined with another": """mov.pred %p0, 0; @!%p10 bra JOIN; add.u32 %r5, %r10, 1;
    ld.volatile.u32 %r4, [flag]; setp.gt.u32 %p0, %r5, %r4; JOIN: @%p0 <<red.max|st.volatile>>.u32 [flag], %r5;""",
    "a maximum": LEADERS
    + """add.u32 %r5, %r10, 1; ld.volatile.u32 %r4, [flag]; setp.gt.u32 %p0, %r5, %r4;
    @%p0 <<red.max|st.volatile>>.u32 [flag], %r5;""",
    "a relaxed counter": LEADERS
    + "<<red.add.u32 [flag], 1;|ld.relaxed.gpu.u32 %r4, [flag]; add.u32 %r4, %r4, 1; st.relaxed.gpu.u32 [flag], %r4;>>",
    "a flag that guards nothing": LEADERS
    + """ld.volatile.u32 %r4, [flag]; setp.ne.u32 %p0, %r4, 0; @%p0 bra DONE;
    st.volatile.u32 [flag], 1; <<|red.add.u32 [other], 1;>> DONE:""",
    "a turn that is passed on": LEADERS
    + poll("ld.volatile.u32 %r4, [flag]", "<<%r10|0>>")
    + "add.u32 %r5, %r10, 1; st.volatile.u32 [flag], %r5;",
}


@pytest.mark.parametrize("body", CHECKS_AND_SETS.values(), ids=CHECKS_AND_SETS)
def test_a_strong_load_and_a_strong_store_make_no_atomic(body):
    assert twins(body, LAUNCHES["gpu"]) == [[], GLOBAL_RACE]


def test_a_warp_barrier_on_the_active_mask_orders_only_lanes_that_happen_to_be_converged():
    body = """mad.lo.u32 %r5, %r0, 4, %r12; xor.b32 %r6, %r5, 4; st.shared.u32 [%r5], %r0;
        <<mov.b32 %r7, -1|activemask.b32 %r7>>; bar.warp.sync %r7; ld.shared.u32 %r4, [%r6]; st.u32 [%d3], %r4;"""
    assert twins(body, launch_of(32)) == [[], SHARED_RACE]


def test_lanes_that_share_data_only_within_the_active_mask_are_ordered():
    body = """mad.lo.u32 %r5, %r0, 4, %r12; st.shared.u32 [%r5], %r0; activemask.b32 %r7; bar.warp.sync %r7;
        bfind.u32 %r8, %r7; mad.lo.u32 %r6, %r8, 4, %r12; ld.shared.u32 %r4, [%r6]; st.u32 [%d3], %r4;"""
    assert kinds(body, launch_of(32)) == []


VOLATILE_PARTS = (
    LEADERS
    + """mov.u64 %d5, data; mad.wide.u32 %d6, %r10, 4, %d5; add.u32 %r5, %r10, 1; st.volatile.global.u32 [%d6], %r5;
    <<membar.gl;>> atom.inc.u32 %r4, [flag], 9; setp.ne.u32 %p0, %r4, 1; @%p0 ret;
    PART: ld.volatile.global.u32 %r6, [%d5];"""
)


@pytest.mark.parametrize("loop", ["", "add.u32 %r2, %r2, 1; setp.lt.u32 %p1, %r2, 2; @%p1 bra PART;"])
def test_volatile_data_behind_a_counter_needs_a_release_even_if_it_decides_a_branch(loop):
    body = VOLATILE_PARTS + "setp.eq.u32 %p0, %r6, 0; @%p0 bra SKIP; st.u32 [%d3], %r6; SKIP:" + loop
    assert twins(body, LAUNCHES["gpu"]) == [[], GLOBAL_RACE]


def test_a_read_before_a_call_prepares_an_atomic_only_if_the_callee_has_one():
    functions = """.func put(.reg .b64 %a, .reg .b32 %v) { .reg .b32 %o; atom.global.exch.b32 %o, [%a], %v; ret; }
        .func idle(.reg .b64 %a, .reg .b32 %v) { ret; }"""
    body = "mov.u64 %d5, data;" + agents(
        "call put, (%d5, %r1);", "ld.global.u32 %r6, [%d5]; call <<put|idle>>, (%d5, %r6); st.u32 [%d3], %r6;"
    )
    found = [
        [each.kind for each in checked(side, LAUNCHES["gpu"], functions).defects] for side in right_and_wrong(body)
    ]
    assert found == [[], GLOBAL_RACE]


@pytest.mark.parametrize("between", ["<<barrier.cluster.wait;>>", "@%p11 barrier.cluster.wait; <<bar.sync 0;>>"])
def test_a_second_arrival_at_the_clusters_barrier_follows_some_wait_for_the_first(between):
    body = f"barrier.cluster.arrive.relaxed; {between} barrier.cluster.arrive; barrier.cluster.wait;"
    assert twins(body, launch_of(64, grid=2, cluster=[2])) == [[], [DefectKind.MIXED_PHASES]]
