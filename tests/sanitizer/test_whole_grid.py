"""Every block of a large grid is checked, or one like it, or the report says that it was not."""

import re

import pytest
from support.kernels import CORPUS
from support.running import launch_of, threaded
from support.twins import right_and_wrong

from ptxrw.budget import SECOND, Budget
from ptxrw.isa.binding import bind
from ptxrw.launch import launch_from_json, load_launch
from ptxrw.machine.concrete import ConcreteDomain
from ptxrw.machine.settings import Settings, only_writes_registers
from ptxrw.machine.symmetry.classes import classify
from ptxrw.sanitizer.checked_runs import run_checked
from ptxrw.sanitizer.class_check import ClassCheck
from ptxrw.sanitizer.defects import DefectKind
from ptxrw.sanitizer.runner import CheckedRun, CheckedRunner
from ptxrw.syntax.parser import parse_text
from ptxrw.undecided import Cause

MEMORY = ".global .u32 total; .global .u32 spare[2]; .shared .align 256 .b8 tile[256];"
# %r11 is the thread's word of the tile, and %r12 one in the other warp. %p10 and %p11 hold outside the sample.
SETUP = """mov.u32 %r10, tile; mad.lo.u32 %r11, %r0, 4, %r10; xor.b32 %r12, %r11, 128;
mov.u32 %r13, %ctaid.x; setp.eq.u32 %p10, %r13, 7; setp.eq.u32 %p11, %r13, 613; setp.eq.u32 %p12, %r0, 0;
"""
LARGE = launch_of(64, grid=900, src={"buffer": "u32", "count": 64 * 900, "fill": 1})
COPY = "ld.global.u32 %r4, [%d2]; st.global.u32 [%d3], %r4;"
READS_A_CLOCK = "mov.u32 %r4, %clock; setp.eq.u32 %p0, %r4, 1; @%p0 ret;"
CASES = {
    "a barrier that one block skips": (
        DefectKind.SHARED_RACE,
        "st.shared.u32 [%r11], %r0; <<|@!%p11>> bar.sync 0; ld.shared.u32 %r4, [%r12];",
    ),
    "a shared address of one block": (
        DefectKind.SHARED_RACE,
        "st.shared.u32 [%r11], %r0; selp.u32 %r5, <<%r11|%r12>>, %r11, %p11; ld.shared.u32 %r4, [%r5];",
    ),
    "a global address of one block": (
        DefectKind.GLOBAL_RACE,
        "st.global.u32 [%d3], %r0; selp.u64 %d4, <<0|4>>, 0, %p11; xor.b64 %d4, %d4, %d3; ld.global.u32 %r4, [%d4];",
    ),
    "the values that one store leaves": (
        DefectKind.SHARED_RACE,
        "selp.u32 %r4, <<%r13|%r0>>, %r13, %p11; st.shared.u32 [tile], %r4;",
    ),
    "the values that two stores leave": (
        DefectKind.SHARED_RACE,
        "selp.u32 %r4, <<1|2>>, 1, %p11; st.shared.u32 [%r11], 1; st.shared.u32 [%r12], %r4;",
    ),
    "the mask of one block": (
        DefectKind.SHARED_RACE,
        """and.b32 %r4, %r0, 31; shl.b32 %r4, 1, %r4; selp.u32 %r4, <<-1|%r4>>, -1, %p11; xor.b32 %r5, %r11, 4;
        st.shared.u32 [%r11], %r0; bar.warp.sync %r4; ld.shared.u32 %r4, [%r5];""",
    ),
    "two blocks that meet": (
        DefectKind.GLOBAL_RACE,
        f"{COPY} @!%p12 ret; @%p10 ld.global.u32 %r5, [spare]; @%p11 st.global.u32 [spare+<<4|0>>], 5;",
    ),
    "two blocks that meet, with the store first": (
        DefectKind.GLOBAL_RACE,
        f"{COPY} @!%p12 ret; @%p10 st.global.u8 [spare+<<4|3>>], 5; @%p11 ld.global.u32 %r5, [spare];",
    ),
    "a sum that one block reads": (
        DefectKind.GLOBAL_RACE,
        "@!%p12 ret; red.add.u32 [total], 1; @%p11 ld.global.u32 %r5, [<<spare|total>>];",
    ),
    "a flag that one block does not wait for": (
        DefectKind.SHARED_RACE,
        """st.shared.u32 [%r11], 0; bar.sync 0; @!%p11 ret; @%p12 st.shared.u32 [tile+4], 5;
        @%p12 st.release.cta.shared.u32 [tile], 1; setp.ne.u32 %p0, %r0, 32; @%p0 ret;
        POLL: ld.acquire.cta.shared.u32 %r4, [tile]; setp.eq.u32 %p0, %r4, 0; <<@%p0 bra POLL;>>
        ld.shared.u32 %r5, [tile+4]; add.u32 %r5, %r5, %r4; st.global.u32 [%d3], %r5;""",
    ),
    **{
        f"what follows a wait for the host in {which}": (
            DefectKind.SHARED_RACE,
            f"""{skip} POLL: ld.volatile.u32 %r4, [total]; setp.eq.u32 %p0, %r4, 0; @%p0 bra POLL;
            st.shared.u32 [%r11], %r0; <<bar.sync 0;>> ld.shared.u32 %r4, [%r12];""",
        )
        for which, skip in (("every block", ""), ("one block", "@!%p11 ret;"))
    },
    "tickets": (
        DefectKind.GLOBAL_RACE,
        """atom.acq_rel.gpu.add.u32 %r4, [total], 1; <<|setp.eq.u32 %p0, %r4, 30000; selp.u32 %r4, 20000, %r4, %p0;>>
        mad.wide.u32 %d4, %r4, 4, %d1; st.global.u32 [%d4], %r1;""",
    ),
}


def checked(body, launch, budget):
    program = bind(parse_text(threaded(SETUP + body, before=MEMORY, target="sm_90a")))
    return run_checked(program, program.kernels[0], launch, budget, stand_in=only_writes_registers)


@pytest.mark.parametrize(
    ("name", "has_classes"), [(name, True) for name in CASES] + [(name, False) for name in list(CASES)[:9]]
)
def test_a_fault_outside_the_sample(name, has_classes):
    """Without classes the survey finds it. The later cases have none anyway."""
    kind, body = CASES[name]
    body = body if has_classes else READS_A_CLOCK + body
    right, wrong = (checked(side, LARGE, Budget(work=SECOND)) for side in right_and_wrong(body))
    assert (right.defects, right.gaps) == ([], [])
    assert [defect.kind for defect in wrong.defects] == [kind]


def test_the_tile_of_one_block():
    body = """.shared .align 1024 .b8 tiles[8192]; mov.u32 %r4, tiles; mad.lo.u32 %r5, %r0, 4, %r4;
        selp.u32 %r6, <<4096|0>>, 4096, %p11; add.u32 %r4, %r4, %r6;
        bfe.u32 %r4, %r4, 4, 14; or.b32 %r4, %r4, 0x80000; mov.b64 %d10, {%r4, 16};
        st.shared.u32 [%r5], %r0; wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0, %f1, %f2, %f3}, %d10, %d10, 0, 1, 1, 0, 0;
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
    right, wrong = (checked(side, launch_of(128, grid=900), Budget(work=SECOND)) for side in right_and_wrong(body))
    assert (right.defects, right.gaps) == ([], [])
    assert DefectKind.SHARED_RACE in [defect.kind for defect in wrong.defects]


def test_blocks_that_behave_alike_cost_far_less_than_blocks_that_do_not():
    body = "{}" + "st.shared.u32 [%r11], %r0; bar.sync 0; ld.shared.u32 %r4, [%r10]; bar.sync 0;" * 8
    shuffled = "xor.b32 %r4, %r13, %r0; mul.lo.u32 %r4, %r4, %r13; shr.u32 %r4, %r4, 4; and.b32 %r4, %r4, 0xf0;"
    alike, unlike = Budget(), Budget()
    assert checked(body.format(""), LARGE, alike).gaps == []
    assert checked(body.format(shuffled + "add.u32 %r10, %r10, %r4;"), LARGE, unlike).gaps == []
    assert 2 * alike.spent < unlike.spent


def test_a_grid_beyond_the_budget_is_a_gap():
    launch = launch_of(64, grid=1 << 22)
    (gap,) = checked(COPY, launch, Budget(work=SECOND)).gaps
    assert gap.kind is Cause.WORK_LIMIT
    assert "only 4 of the launch's 4,194,304 blocks were checked" in gap.reason


def test_no_product_is_computed_for_a_grid_without_suspects(monkeypatch):
    products = []
    monkeypatch.setattr(ConcreteDomain, "matmul", lambda _, product: products.append(product) or product.addend.cells)
    body = """mov.b32 %r4, 0; mov.b32 %f0, 0; mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32
        {%f0, %f1, %f2, %f3}, {%r4, %r4}, {%r4}, {%f0, %f0, %f0, %f0}; st.global.f32 [%d3], %f0;"""
    assert checked(body, LARGE, Budget()) == CheckedRun()
    assert not products
    assert checked(body, launch_of(64, grid=2), Budget()) == CheckedRun()
    assert products


# Block x takes x % 8 + 1 rounds, as in causal attention. %p13 holds in one round of one block.
ROUNDS = """mov.u32 %r14, %ctaid.y; mad.lo.u32 %r15, %r14, 32, %r13; mad.lo.u32 %r1, %r15, 64, %r0;
    mad.wide.u32 %d2, %r1, 4, %d0; mad.wide.u32 %d3, %r1, 4, %d1; mov.u32 %r5, 0; mov.f32 %f0, 0.0;
    ROUND: setp.eq.u32 %p13, %r15, 517; setp.eq.and.u32 %p13, %r5, 3, %p13; mov.u64 %d4, %d2; {load}
    ld.global.f32 %f1, [%d4]; st.shared.f32 [%r11], %f1; bar.sync 0; ld.shared.f32 %f1, [%r12]; add.f32 %f0, %f0, %f1;
    {barrier} bar.sync 0; add.u32 %r5, %r5, 1; and.b32 %r6, %r13, 7; setp.le.u32 %p0, %r5, %r6; @%p0 bra ROUND;
    shfl.sync.bfly.b32 %f1, %f0, 1, 31, -1; {combine} %f0, %f0, %f1; and.b64 %d3, %d3, -8;
    setp.eq.u32 %p13, %r1, 200000; {store} st.global.f32 [%d3], %f0;"""


@pytest.mark.parametrize(
    ("change", "kinds"),
    [
        ({}, []),
        ({"load": "@%p13 add.u64 %d4, %d4, 1048576;"}, [DefectKind.OUT_OF_BOUNDS]),
        ({"barrier": "@!%p13"}, [DefectKind.SHARED_RACE]),
        ({"store": "@%p13 sub.u64 %d3, %d3, 8;"}, [DefectKind.GLOBAL_RACE]),
        ({"combine": "sub.f32"}, [DefectKind.GLOBAL_RACE]),
    ],
)
def test_one_round_of_one_block_in_a_grid_that_is_too_large_to_run(change, kinds):
    body = ROUNDS.format(**{"load": "", "barrier": "", "store": "", "combine": "add.f32"} | change)
    buffer = {"buffer": "f32", "count": 64 * 32 * 128}
    launch = launch_from_json({"grid": [32, 128], "block": [64], "args": [buffer, buffer, 0]})
    run = checked(body, launch, Budget(work=SECOND))
    assert [defect.kind for defect in run.defects] == kinds
    assert kinds or not run.gaps


@pytest.mark.parametrize(
    ("row", "kinds"), [("%r13", []), ("%r14", [DefectKind.COPY_RACE]), ("%r15", [DefectKind.BAD_TENSOR_COPY])]
)
def test_the_box_of_one_block(row, kinds):
    body = f"""selp.u32 %r14, 7, %r13, %p11; selp.u32 %r15, -1, %r13, %p11; mov.u64 %d4, map; cvta.param.u64 %d4, %d4;
        st.shared.u32 [%r11], %r1; fence.proxy.async; bar.sync 0; @!%p12 ret; mov.u32 %r4, 0;
        cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%d4, {{%r4, {row}}}], [tile];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    text = threaded(SETUP + body, before=MEMORY, target="sm_90a")
    program = bind(parse_text(text.replace(" n)", " n, .param .align 64 .b8 map[128])")))
    buffer = {"buffer": "u32", "count": 64 * 900}
    tensor = {"buffer": buffer, "type": "u32", "shape": [64, 900], "strides": [256], "box": [64, 1]}
    launch = launch_from_json({"grid": [900], "block": [64], "args": [buffer, buffer, 0, {"tensor_map": tensor}]})
    classes = classify(program, program.kernels[0], launch, Settings())
    assert (len(classes.members), bool(classes.meetings)) == (1 + (row == "%r15"), row == "%r14")
    run = run_checked(program, program.kernels[0], launch, Budget(work=SECOND))
    assert [defect.kind for defect in run.defects] == kinds


TILE = """.shared .align 1024 .b8 tiles[2048]; mov.u32 %r4, tiles; mad.lo.u32 %r5, %r0, 16, %r4;
bfe.u32 %r4, %r4, 4, 14; or.b32 %r4, %r4, 0x80000; mov.b64 %d10, {%r4, 16};
st.shared.v4.u32 [%r5], {%r0, %r0, %r0, %r0}; fence.proxy.async; bar.sync 0; setp.eq.u32 %p1, %r13, 7;"""
FENCE, WAIT = "wgmma.fence.sync.aligned;", "wgmma.wait_group.sync.aligned 0;"
PRODUCT = """wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0, %f1, %f2, %f3}, %d10, %d10, 0, 1, 1, 0, 0;
wgmma.commit_group.sync.aligned;"""
IN_USE, UNFENCED = DefectKind.REGISTER_IN_USE, DefectKind.MISSING_REGISTER_FENCE
ACCUMULATORS = {
    "a sum": (IN_USE, f"<<{WAIT}>> add.f32 %f4, %f0, %f1; {WAIT}"),
    "a sum of a copy": (IN_USE, f"mov.b32 %f5, %f0; <<{WAIT}>> add.f32 %f4, %f5, %f5; {WAIT}"),
    "a sum that one block makes": (IN_USE, f"<<{WAIT}>> @%p1 add.f32 %f4, %f0, %f1; {WAIT}"),
    "a sum that one block branches to": (IN_USE, f"<<{WAIT}>> @!%p1 bra ON; add.f32 %f4, %f0, %f1; ON: {WAIT}"),
    "a write that one block branches to": (
        UNFENCED,
        f"{WAIT} @!%p1 bra ON; add.f32 %f0, %f0, %f1; ON: <<{FENCE}>> {PRODUCT} {WAIT}",
    ),
}


@pytest.fixture
def no_grid_is_cheap(monkeypatch):
    for module in ("class_check", "survey_check"):
        monkeypatch.setattr(f"ptxrw.sanitizer.{module}.CHEAP_GRID", 0)


@pytest.mark.parametrize(
    ("name", "prefix"), [*((name, "") for name in ACCUMULATORS), ("a sum that one block makes", READS_A_CLOCK)]
)
def test_arithmetic_on_an_accumulator_is_seen_in_every_block(name, prefix, no_grid_is_cheap):
    kind, use = ACCUMULATORS[name]
    body = f"{prefix} {TILE} {FENCE} {PRODUCT} {use} st.global.f32 [%d3], %f4;"
    right, wrong = (checked(side, launch_of(128, grid=12), Budget()) for side in right_and_wrong(body))
    assert right == CheckedRun()
    assert [defect.kind for defect in wrong.defects] == [kind]


def test_the_blocks_of_a_cluster_load_different_values_from_one_address_of_their_own():
    body = """@!%p12 ret; shr.u32 %r5, %r13, 1; st.shared.u32 [tile], <<%r5|%r13>>; ld.shared.u32 %r4, [tile];
        mad.wide.u32 %d4, %r5, 4, %d1; st.global.u32 [%d4], %r4;"""
    right, wrong = (checked(side, launch_of(32, grid=20, cluster=[2]), Budget()) for side in right_and_wrong(body))
    assert right == CheckedRun(has_equal_stores=True)
    assert [defect.kind for defect in wrong.defects] == [DefectKind.GLOBAL_RACE]


@pytest.mark.parametrize("prefix", ["", READS_A_CLOCK], ids=["classes", "survey"])
def test_unwritten_memory_that_one_block_selects(prefix, no_grid_is_cheap):
    body = f"""{prefix} <<st.shared.u32 [%r11], 0;>> ld.shared.u32 %r4, [%r11]; selp.u32 %r4, %r4, 1, %p11;
        st.global.u32 [%d3], %r4;"""
    right, wrong = (checked(side, LARGE, Budget(work=SECOND)) for side in right_and_wrong(body))
    assert right == CheckedRun()
    assert [defect.kind for defect in wrong.defects] == [DefectKind.UNINITIALISED_READ]


def test_classes_show_what_a_run_of_all_blocks_shows_of_each_dropped_synchronisation(no_grid_is_cheap):
    path = CORPUS / "hopper" / "wgmma_cp_async.ptx"
    text, launch = path.read_text(), load_launch(path.with_suffix(".json"))
    shown = set()
    for found in re.finditer(r"^\s*(bar\.|\S*(wait_group|fence|commit_group)).*;", text, re.MULTILINE):
        program = bind(parse_text(text[: found.start()] + text[found.end() :]))
        runner = CheckedRunner(program, program.kernels[0], launch, Settings(deadline=Budget()))
        by_class = ClassCheck(runner)
        assert by_class.covers()
        ours, all_blocks = ({each.kind for each in run.defects} for run in (by_class.checked, runner.check(launch)))
        assert ours == all_blocks, found[0]
        shown |= ours
    assert len(shown) > 1
