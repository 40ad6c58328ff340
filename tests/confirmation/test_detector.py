import itertools

import pytest
from support import tensor_kernels as tk
from support.kernels import elementwise, line_of
from support.launches import buffer, launch
from support.pretend_gpu import PretendGpu
from support.programs import program_of
from support.toolchain import new_ptxas, old_ptxas

from ptxrw.confirmation.detector import MiscompileDetector
from ptxrw.confirmation.verdicts import Agreement, Blame
from ptxrw.gpu.images import Assembler
from ptxrw.machine.settings import Choices
from ptxrw.undecided import Undecided

LEVELS = (Assembler(None, 0), Assembler(None, 3))
UNWRITTEN = ".shared .u32 word; ld.shared.u32 %r3, [word];"


def judged(body, gpu, source="u32", result="u32", assemblers=LEVELS, grid=1, random="moderate", **settings):
    buffers = launch(buffer(source, 64), buffer(result, 64), block=64, grid=grid, random=random)
    return MiscompileDetector(gpu, assemblers, **settings).judge(program_of(elementwise(body)), buffers)


def agreements(judgement):
    return [row.agreement for row in judgement.rows]


def test_faithful_code_agrees():
    assemblers = [Assembler(new_ptxas(), level) for level in (0, 3)]
    judgement = judged("add.u32 %r2, %r1, 3;", PretendGpu(), assemblers=assemblers)
    assert (judgement.blame, agreements(judgement)) == (Blame.NOBODY, [Agreement.AGREES] * 2)


@pytest.mark.parametrize("quick", [False, True])
def test_a_wrong_integer_is_blamed_on_its_level(quick):
    judgement = judged("add.u32 %r2, %r1, 3;", PretendGpu({"%r1, 3": "%r1, 2"}), quick=quick)
    assert (judgement.blame, judgement.culprits) == (Blame.MISCOMPILE, LEVELS[1:])
    assert judgement.rows[1].detail == "64 of 64 elements of arg1"


def test_a_map_that_the_kernel_makes_may_have_other_bytes_on_the_gpu():
    building = f"add.u64 %d3, %d0, 128; {tk.built_map(tk.PLAIN_FIELDS)} {tk.PUBLISH} {tk.ACQUIRE}"
    text = tk.tensor_kernel(f"{building} {tk.expect()} {tk.load()} {tk.WAIT} {tk.SHOW}", "u64 map", tk.BY_ADDRESS)
    other_bytes = {"[draft], 1, 32;": "[draft], 1, 31;"}

    def judged_on(gpu):
        return MiscompileDetector(gpu, LEVELS).judge(program_of(text), tk.tensor_launch(buffer("u32", 1056)))

    assert agreements(judged_on(PretendGpu(always=other_bytes))) == [Agreement.AGREES] * 2
    assert judged_on(PretendGpu({"[draft], 1, 32;": "[draft], 1, 7;"})).culprits == LEVELS[1:]


def test_exact_code_can_be_wrong_at_every_level():
    assert judged("add.u32 %r2, %r1, 3;", PretendGpu(always={"%r1, 3": "%r1, 2"})).culprits == LEVELS


def test_one_ulp_in_one_half_is_blamed_even_beside_code_that_may_fuse():
    body = "mul.f16x2 %r3, %r1, %r1; add.f16x2 %r4, %r3, %r1; xor.b32 %r2, %r4, 0;"
    buffers = launch(buffer("f16", 128), buffer("f16", 128), block=64)
    judgement = MiscompileDetector(PretendGpu({"%r4, 0": "%r4, 0x10000"}), LEVELS).judge(
        program_of(elementwise(body)), buffers
    )
    assert judgement.culprits == LEVELS[1:]
    assert judgement.rows[1].buffers[0].largest_ulp == 1


def test_undefined_bits_that_never_reach_memory_do_not_excuse_the_assembler():
    body = "cvt.u32.u16 %r3, %h1; shl.b32 %r4, %r1, 16; or.b32 %r5, %r4, %r3; shr.u32 %r2, %r5, 16;"
    assert judged(body, PretendGpu({"cvt.u32.u16 %r3, %h1;": ""})).culprits == LEVELS[1:]


@pytest.mark.parametrize(
    ("use", "result"),
    [
        ("mov.b32 %r2, %f2;", "f32"),
        ("mul.lo.u32 %r2, %r4, 2654435761;", "u32"),
        ("setp.eq.f32 %p0, %f2, 0f00000000; selp.u32 %r2, 1, 0, %p0;", "u32"),
    ],
)
def test_fusion_is_no_miscompile_however_it_is_amplified(use, result):
    body = "mul.rn.f32 %f0, %r1, %r1; neg.f32 %f0, %f0; mul.f32 %f1, %r1, %r1; add.f32 %f2, %f1, %f0;"
    fusing = PretendGpu({"add.f32 %f2, %f1, %f0;": "fma.rn.f32 %f2, %r1, %r1, %f0;"})
    judgement = judged(f"{body} mov.b32 %r4, %f2; {use}", fusing, "f32", result)
    assert (judgement.rows[1].agreement, judgement.rows[1].detail) == (Agreement.AGREES, "fused multiply-add")


def test_a_miscompile_that_pinning_hides_is_not_passed_as_fusion():
    body = "mul.f32 %f1, %r1, %r1; add.f32 %f2, %f1, %f1; add.u32 %r2, %r1, 3;"
    judgement = judged(body, PretendGpu({"add.f32 %f2, %f1, %f1; add.u32": "sub.u32"}))
    assert (judgement.blame, agreements(judgement)) == (Blame.INCONCLUSIVE, [Agreement.AGREES, Agreement.DIFFERS])


APPROXIMATE = "ex2.approx.f32 %r3, %r1; add.u32 %r4, %r3, 0;"


@pytest.mark.parametrize(
    ("use", "result"),
    [("mov.b32 %r2, %r4;", "f32"), ("mul.lo.u32 %r2, %r4, 77;", "u32"), ("sub.rn.f32 %r2, %r4, 0f3F800000;", "f32")],
)
def test_the_last_bits_of_an_approximation_are_no_miscompile(use, result):
    judgement = judged(APPROXIMATE + use, PretendGpu({"%r3, 0": "%r3, 2"}), "f32", result)
    assert (judgement.blame, judgement.rows[1].detail) == (Blame.NOBODY, "the last bits of inexact results")


def test_the_very_last_bit_of_an_approximation_is_no_miscompile():
    judgement = judged(f"{APPROXIMATE} and.b32 %r2, %r4, 1;", PretendGpu({"%r3, 0": "%r3, 1"}), "f32")
    assert judgement.blame is Blame.NOBODY


def test_an_approximation_that_is_far_off_is_blamed_only_if_a_lower_level_has_it_right():
    body, error = f"{APPROXIMATE} mov.b32 %r2, %r4;", {"%r3, 0": "%r3, 4096"}
    assert judged(body, PretendGpu(error), "f32", "f32").culprits == LEVELS[1:]
    assert judged(body, PretendGpu(always=error), "f32", "f32").blame is Blame.INCONCLUSIVE


def test_nan_payloads_are_no_miscompile_even_as_integers():
    folding = PretendGpu({"mul.rn.f32 %r3, %r1, 0f3F800000": "mov.b32 %r3, %r1"})
    judgement = judged("mul.rn.f32 %r3, %r1, 0f3F800000; shr.u32 %r2, %r3, 9;", folding, "f32", random="edges")
    assert (judgement.blame, judgement.rows[1].detail) == (Blame.NOBODY, "NaN payloads")


def shuffling(**changes):
    seeds = itertools.count(100)
    return PretendGpu(choices=lambda junk: Choices(atomic_order=next(seeds)), **changes)


def atomic_judgement(body, gpu, element):
    buffers = launch(buffer(element, 64), buffer(element, 65), block=64)
    return MiscompileDetector(gpu, LEVELS).judge(program_of(elementwise(body)), buffers)


def test_the_order_of_atomics_is_no_miscompile():
    judgement = atomic_judgement("atom.global.add.u32 %r2, [%d1+256], 1;", shuffling(), "u32")
    assert (judgement.blame, judgement.rows[1].detail) == (Blame.NOBODY, "the order of atomics")


def test_the_order_of_atomics_excuses_only_the_elements_that_it_moves():
    body = "atom.global.add.u32 %r2, [%d0+256], 1; setp.eq.u32 %p0, %r0, 0; @%p0 st.global.u32 [%d1+256], 77;"
    buffers = launch(buffer("u32", 65), buffer("u32", 65), block=64)
    right, wrong = (
        MiscompileDetector(gpu, LEVELS).judge(program_of(elementwise(body)), buffers)
        for gpu in (shuffling(), shuffling(optimised={"256], 77": "256], 78"}))
    )
    assert (right.blame, wrong.culprits) == (Blame.NOBODY, LEVELS[1:])
    assert wrong.rows[1].detail == "1 of 65 elements of arg1"


def test_an_element_beside_those_that_atomics_move_is_neither_excused_nor_blamed():
    body = "atom.global.add.u32 %r3, [%d1+256], 1; setp.eq.u32 %p0, %r0, 5; selp.u32 %r2, 99, %r3, %p0;"
    judgement = atomic_judgement(body, shuffling(optimised={"%r2, 99": "%r2, 98"}), "u32")
    assert (judgement.blame, agreements(judgement)) == (Blame.INCONCLUSIVE, [Agreement.AGREES, Agreement.DIFFERS])


def test_no_assembler_is_blamed_for_a_kernel_that_verify_warns_of():
    body = "setp.lt.u32 %p0, %r0, {}; @%p0 bar.sync 0; add.u32 %r2, %r1, 3;"
    right, wrong = (judged(body.format(limit), PretendGpu({"%r1, 3": "%r1, 2"})) for limit in (64, 32))
    assert right.culprits == LEVELS[1:]
    assert (wrong.blame, wrong.culprits) == (Blame.INCONCLUSIVE, ())


@pytest.mark.parametrize(
    ("body", "result", "blame"),
    [
        ("add.rn.f32 %r2, %r1, 0f7FFFFFFF;", "f32", Blame.INCONCLUSIVE),
        ("add.rn.f32 %r2, %r1, 0f7FFFFFFF;", "u32", Blame.INCONCLUSIVE),
        ("sub.rn.f32 %r2, %r1, %r1;", "f32", Blame.INCONCLUSIVE),
        ("sqrt.rn.f32 %r2, %r1;", "f32", Blame.NOBODY),
    ],
)
def test_degenerate_results_are_inconclusive(body, result, blame):
    assert judged(body, PretendGpu(), "f32", result).blame is blame


def test_a_float_sum_may_round_but_not_lose_its_terms():
    body = "atom.global.add.f32 %r3, [%d1+256], %r1; mov.b32 %r2, 0;"
    assert atomic_judgement(body, shuffling(), "f32").blame is Blame.NOBODY
    assert atomic_judgement(body, shuffling(optimised={"256], %r1": "256], %r0"}), "f32").culprits == LEVELS[1:]


@pytest.mark.parametrize(
    ("body", "on_device", "doubt"),
    [
        ("mov.u32 %r3, %clock; add.u32 %r2, %r3, 0;", "optimised", "reads a clock"),
        ("activemask.b32 %r3; add.u32 %r2, %r3, 0;", "optimised", "which lanes happen to run together"),
        ("ld.global.nc.u32 %r3, [%d3]; add.u32 %r2, %r3, 0;", "optimised", "ld.global.nc"),
        ("cvt.u32.u64 %r3, %d2; add.u32 %r2, %r3, 0;", "always", "depend on an address"),
        ("ld.param.u32 %r3, [src]; add.u32 %r2, %r3, 0;", "always", "depend on an address"),
        ("setp.lt.u64 %p0, %d2, %d3; selp.u32 %r3, 1, 0, %p0; add.u32 %r2, %r3, 0;", "always", "depend on an address"),
    ],
)
def test_what_the_device_decides_blames_nobody(body, on_device, doubt):
    body += "st.global.u32 [%d2], 1;"
    judgement = judged(body, PretendGpu(**{on_device: {"%r3, 0": "%r3, 512"}}))
    assert judgement.blame is Blame.INCONCLUSIVE
    assert doubt in judgement.rows[1].detail


def test_a_fault_that_only_optimised_code_has_is_blamed():
    stray = {"[%d3]": "[%d3+4096]"}
    assert judged("mov.b32 %r2, %r1;", PretendGpu(stray)).culprits == LEVELS[1:]
    assert judged("mov.b32 %r2, %r1;", PretendGpu(always=stray)).blame is Blame.INCONCLUSIVE


@pytest.mark.parametrize(
    ("body", "grid", "message", "is_launched"),
    [
        ("add.u32 %r2, %r1, %r9;", 1, "an undefined value reaches arg1[0]", True),
        ("st.global.u32 [%d0], %r0; mov.b32 %r2, 0;", 1, "race", True),
        ("mov.u32 %r2, %ctaid.x;", 2, "data race in global memory", True),
        (UNWRITTEN + "mov.b32 %r2, %r3;", 1, "never written", True),
        (UNWRITTEN + "mad.wide.u32 %d4, %r3, 4, %d0; ld.global.u32 %r2, [%d4];", 1, "", False),
        ("ld.global.u32 %r2, [%d2+4096];", 1, "out-of-bounds", False),
        ("mov.b32 %r2, 0; setp.eq.u32 %p0, %r0, 3; @%p0 bra.uni on; mov.b32 %r2, 1; on:", 1, ".uni", False),
        ("mov.b32 %r2, 0; bar.sync 1, 128;", 1, "deadlock", False),
    ],
)
def test_a_fault_of_the_ptx_overrides_any_difference(body, grid, message, is_launched):
    gpu = PretendGpu({"st.global.b32 [%d3], %r2": "st.global.b32 [%d3], 7"})
    judgement = judged(body, gpu, grid=grid)
    assert (judgement.blame, judgement.culprits, bool(gpu.launched)) == (Blame.PTX, (), is_launched)
    assert message in judgement.kernel_fault.message
    assert judged(body, gpu, grid=grid, quick=True).blame is Blame.PTX


def test_a_kernel_that_outlasts_the_executor_is_not_launched():
    gpu = PretendGpu()
    body = "mov.b32 %r2, 1; again: add.u32 %r2, %r2, 1; setp.ne.u32 %p0, %r2, 0; @%p0 bra again;"
    judgement = judged(body, gpu, step_limit=300)
    assert (judgement.blame, gpu.launched) == (Blame.INCONCLUSIVE, [])
    assert "not launched" in judgement.doubt


def test_a_kernel_that_changes_nothing_clears_nobody():
    assert judged("ld.global.u32 %r2, [%d3];", PretendGpu()).blame is Blame.INCONCLUSIVE


OPAQUE = "mov.u32 %r2, %envreg3;"


def test_without_the_executor_levels_are_compared_and_nobody_is_blamed():
    agreeing = judged(OPAQUE, PretendGpu(always={"%envreg3": "5"}))
    assert agreeing.blame is Blame.NOBODY
    assert f"line {line_of(elementwise(OPAQUE), OPAQUE)}" in agreeing.without_executor
    differing = judged(OPAQUE, PretendGpu({"55": "56"}, {"%envreg3": "55"}))
    assert (differing.blame, agreements(differing)) == (Blame.INCONCLUSIVE, [Agreement.AGREES, Agreement.DIFFERS])


def test_without_the_executor_the_lint_keeps_a_hang_from_the_gpu():
    gpu = PretendGpu(always={"%envreg3": "5"})
    assert (judged(f"bar.sync 1, 33; {OPAQUE}", gpu).blame, gpu.launched) == (Blame.PTX, [])


def test_the_version_is_lowered_for_an_old_ptxas_where_that_is_legal():
    gpu, assemblers = PretendGpu(), [Assembler(old_ptxas())]
    assert judged("mov.b32 %r2, %r1;", gpu, assemblers=assemblers).blame is Blame.NOBODY
    assert gpu.launched[0].startswith(".version 8.0\n")
    too_new = judged("mov.b32 %r2, %r1; fence.proxy.tensormap::generic.release.gpu;", gpu, assemblers=assemblers)
    assert agreements(too_new) == [Agreement.NOT_RUN]


RACE = ".shared .u32 word; st.shared.u32 [word], %r0; ld.shared.u32 %r2, [word];"
EARLY_ARRIVAL = """.shared .align 8 .b64 gate; setp.eq.u32 %p1, %r0, 0; @%p1 mbarrier.init.shared.b64 [gate], 64;
    mbarrier.arrive.shared.b64 %d5, [gate]; mov.u32 %r2, %r1;"""


@pytest.mark.parametrize(
    ("body", "is_launched"),
    [
        (RACE + "add.u32 %r2, %r2, 1;", True),
        (EARLY_ARRIVAL, False),
        (RACE + "AGAIN: add.u32 %r2, %r2, 1; setp.ne.u32 %p1, %r2, 70; @%p1 bra AGAIN;", False),
        (RACE + "mad.wide.u32 %d4, %r2, 4, %d0; ld.global.u32 %r2, [%d4];", False),
    ],
)
def test_a_race_is_launched_only_if_it_can_neither_hang_nor_fault(body, is_launched):
    gpu = PretendGpu()
    assert judged(body, gpu).blame is Blame.PTX
    assert bool(gpu.launched) == is_launched


def test_a_kernel_that_the_sanitizer_checked_in_part_blames_nobody():
    detector = MiscompileDetector(PretendGpu({"%r1, 3": "%r1, 2"}), LEVELS)
    buffers = launch(buffer("u32", 64), buffer("u32", 64), block=64)
    cpu_check = detector.check_on_cpu(program_of(elementwise("add.u32 %r2, %r1, 3;")), buffers)
    cpu_check.reference.checked.gaps.append(Undecided("the run stopped early"))
    judgement = detector.compare(cpu_check)
    assert judgement.blame is Blame.INCONCLUSIVE
    assert "only partly checked" in judgement.rows[1].detail
