import json
from pathlib import Path

import numpy as np
import pytest
from support.builds import script
from support.cli import document, ptxrw
from support.drivers import no_driver
from support.kernels import elementwise, kernel
from support.launches import buffer
from support.pretend_gpu import PretendGpu
from support.programs import program_of
from support.toolchain import new_ptxas, old_ptxas

from ptxrw import Blame, Tolerance, confirm, load_launch, run
from ptxrw.confirmation.verdicts import Agreement
from ptxrw.inputs.guessing import candidate_launches, fitted_launches
from ptxrw.machine.grid import run_grid

ADD = elementwise("add.u32 %r2, %r1, 3;", directives=".reqntid 32")
LAUNCH = {"grid": 1, "block": 32, "args": [buffer("u32", 32, fill=1), buffer("u32", 32)]}
FLOATS = {"grid": 1, "block": 32, "args": [buffer("f32", 32), buffer("f32", 32)]}
THIRD = elementwise("div.rn.f32 %r2, %r1, 0f40400000;")
TIMES_A_THIRD = elementwise("mul.rn.f32 %r2, %r1, 0f3EAAAAAB;")


@pytest.fixture(autouse=True)
def _workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ptxrw.api.confirm.Gpu", lambda _: no_driver())
    monkeypatch.setattr("ptxrw.inputs.variation._MOST_SEEDS", 2)


@pytest.fixture
def pretend(monkeypatch):
    def install(*changes, **more):
        gpu = PretendGpu(*changes, **more)
        monkeypatch.setattr("ptxrw.api.confirm.Gpu", lambda _: gpu)
        return gpu

    return install


def saved(name, content):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return name


def test_a_miscompile_is_blamed_and_its_workaround_cleared(pretend):
    pretend({"add.u32 %r2, %r1, 3": "add.u32 %r2, %r1, 2"})
    files = saved("k.ptx", ADD), saved("fixed.ptx", ADD.replace("add.u32 %r2, %r1, 3", "sub.u32 %r2, %r1, -3"))
    ptxas = new_ptxas()
    outcome = ptxrw("confirm", *files, "--ptxas", ptxas.path, "--tries", 1, "--save-launch", "k.json")
    assert outcome.exit_code == 1
    assert outcome.stdout.endswith(f"k.ptx: {ptxas} miscompiles it at -O3\nfixed.ptx: all agree with the CPU\n")
    for shown in (f"{ptxas} -O0  agrees\n", "wrong      32 of", "inferred launch", "on the CPU, fixed.ptx matches"):
        assert shown in outcome.stdout
    replayed = document("confirm", "k.ptx", "--launch", "k.json", "--jit")
    assert (replayed["verdict"], replayed["kernels"][0]["launch_is"]) == ("miscompile", "given")
    assert [row["result"] for row in replayed["kernels"][0]["assemblers"]] == ["agrees", "wrong"]


def test_a_constant_input_is_varied_until_an_edge_value_shows_the_fault(pretend):
    pretend({"abs.s32 %r2, %r1;": "abs.s32 %r2, %r1; max.s32 %r2, %r2, 0;"})
    (report,) = confirm(elementwise("abs.s32 %r2, %r1;"), launches=[LAUNCH], jit=True).kernels
    assert (report.blame, report.decisive.origin) == (Blame.MISCOMPILE, "varied")
    assert report.rows[1].buffers[0].examples[0].expected == 0x80000000


def test_an_input_that_the_kernel_was_not_given_does_not_put_it_at_fault(pretend):
    pretend()
    gather = elementwise("mad.wide.u32 %d4, %r1, 4, %d0; ld.global.u32 %r2, [%d4];")
    assert confirm(gather, launches=[LAUNCH], jit=True).verdict == "agree"


LEAKING_PACK = """
ld.param.u64 %d0, [src]; ld.param.u64 %d1, [dst]; ld.param.u32 %r3, [n]; mov.u32 %r0, %tid.x;
mad.wide.u32 %d2, %r0, 4, %d0; mad.wide.u32 %d3, %r0, 2, %d1; setp.lt.u32 %p0, %r0, %r3;
@%p0 ld.global.u16 %h0, [%d2];
ld.global.u16 %r1, [%d2+2]; shl.b32 %r4, %r1, 16;
cvt.u32.u16 %r5, %h0;
or.b32 %r6, %r4, %r5; shr.u32 %r7, %r6, 16; st.global.u16 [%d3], %r7;
"""


def test_the_inferred_launch_shows_a_leaking_pack(pretend):
    pretend({"cvt.u32.u16 %r5, %h0;": "@%p0 cvt.u32.u16 %r5, %h0;"})
    confirmation = confirm(kernel(LEAKING_PACK, directives=".reqntid 64"), jit=True)
    assert confirmation.verdict == "miscompile"
    assert confirmation.kernels[0].findings[0].rule == "leaking-pack"


def test_no_tensor_map_is_made_up():
    prefetch = "cp.async.bulk.prefetch.tensor.1d.L2.global.tile [%d0, {%r0}]; mov.b32 %r2, 0;"
    assert "a tensor map" in confirm(elementwise(prefetch), device="cpu").kernels[0].conclusion


RARELY_UNDEFINED = """
ld.param.u64 %d1, [dst]; ld.param.u32 %r3, [n]; setp.ne.u32 %p0, %r3, 4242;
@%p0 mov.u32 %r2, 1;
st.global.u32 [%d1], %r2;
"""


def test_a_finding_lends_its_witness_to_the_launch():
    confirmation = confirm(kernel(RARELY_UNDEFINED, directives=".reqntid 1"), device="cpu")
    assert confirmation.verdict == "ptx-at-fault"
    assert confirmation.launch.args[2].value == 4242


def test_a_finding_that_no_inferred_launch_shows_is_not_cleared():
    body = "setp.ne.u32 %p0, %r1, 0x12345678; @%p0 mov.u32 %r2, 1;"
    (report,) = confirm(elementwise(body, directives=".reqntid 32"), device="cpu").kernels
    assert report.conclusion.startswith("inconclusive: no inferred launch shows the fault")


def test_a_guess_that_makes_threads_race_is_dropped():
    tile = """ld.param.u64 %d1, [dst]; mov.u32 %r0, %tid.x; and.b32 %r1, %r0, 31;
        mad.wide.u32 %d3, %r1, 4, %d1; st.global.u32 [%d3], %r0;"""
    confirmation = confirm(kernel(tile), device="cpu")
    assert (confirmation.verdict, confirmation.launch.block.volume) == ("agree", 32)


def test_with_no_usable_guess_the_ptx_is_not_blamed():
    (report,) = confirm(elementwise("trap;"), device="cpu").kernels
    assert report.blame is Blame.INCONCLUSIVE
    assert "give one with --launch" in report.conclusion


@pytest.mark.parametrize(
    ("metadata", "threads", "shared"),
    [({"name": "k", "num_warps": 2, "shared": 512}, 64, 512), ({"name": "k", "num_warps": "x"}, 128, 0), ([], 128, 0)],
)
def test_the_metadata_of_triton_gives_the_block(metadata, threads, shared):
    saved("k.json", metadata)
    launch = confirm(saved("k.ptx", elementwise("mov.b32 %r2, %r1;")), device="cpu").launch
    assert (launch.block.volume, launch.shared) == (threads, shared)


HALF_ATOMICS = """
ld.param.u64 %d0, [src]; ld.param.u64 %d1, [dst]; ld.param.u32 %r3, [n]; mov.u32 %r0, %tid.x;
mad.wide.u32 %d2, %r0, 4, %d0; mad.wide.u32 %d3, %r0, 4, %d1; setp.lt.u32 %p0, %r0, %r3;
ld.global.b32 %r1, [%d2]; mov.b32 {%h0, %h1}, %r1;
@%p0 atom.global.add.noftz.f16 %h2, [%d3], %h0;
@%p0 atom.global.add.noftz.f16 %h3, [%d3+2], %h1;
"""


@pytest.mark.parametrize("command", [("confirm", "--save-launch"), ("verify", "--save-counterexample")])
@pytest.mark.parametrize("victim", ["a.ptx", "k.json"])
def test_a_saved_launch_never_takes_the_place_of_an_input(command, victim):
    files = saved("a.ptx", THIRD), saved("b.ptx", TIMES_A_THIRD), "--launch", saved("k.json", FLOATS)
    before = Path(victim).read_text()
    outcome = ptxrw(*command, victim, *files)
    assert (outcome.exit_code, Path(victim).read_text()) == (2, before)
    assert "would take the place of" in outcome.stderr


def test_json_stays_one_object_when_the_launch_cannot_be_saved():
    report = document("confirm", saved("k.ptx", ADD), "--device", "cpu", "--save-launch", "gone/k.json")
    assert report["errors"][0]["path"] == "gone/k.json"


def test_kernels_that_share_no_inferred_launch_are_told_to_bring_one():
    other = ADD.replace("%r0, 4,", "%r0, 400,")
    confirmation = confirm(ADD, other, device="cpu")
    assert confirmation.verdict is Blame.INCONCLUSIVE
    assert "give one with --launch" in confirmation.uncompared


def test_a_ptxas_in_the_working_folder_is_the_one_that_is_tried():
    script(Path("ptxas"), '[ "$1" = --version ] && echo "release 12.0, V12.0.1" || kill -SEGV $$')
    outcome = ptxrw("confirm", saved("k.ptx", ADD), "--ptxas", "./ptxas", "--tries", 1)
    assert outcome.exit_code == 1
    assert "ptxas 12.0.1 -O3 crashes in 1 of 1 try" in outcome.stdout
    assert confirm("k.ptx", ptxas=[Path("./ptxas")], tries=1).verdict is Blame.CRASH


def test_crashes_are_counted_with_no_gpu_and_a_lowered_version():
    ptxas = old_ptxas()
    report = document("confirm", saved("k.ptx", kernel(HALF_ATOMICS)), "--ptxas", ptxas.path)
    assert report["verdict"] == "crash"
    assert report["kernels"][0]["conclusion"].startswith(f"{ptxas} -O3 crashes in ")


def test_with_no_gpu_nobody_is_cleared():
    outcome = ptxrw("confirm", saved("k.ptx", ADD), "--ptxas", new_ptxas().path, "--tries", 2)
    assert outcome.exit_code == 3
    assert "no crash in 2 tries" in outcome.stdout
    assert "inconclusive: no GPU can be used" in outcome.stdout
    assert ptxrw("confirm", "k.ptx", "--device", "gpu").exit_code == 2


def test_a_kernel_that_nothing_can_run_is_not_cleared():
    opaque = elementwise("mov.u32 %r2, %envreg3;")
    assert confirm(opaque, launches=[LAUNCH], device="cpu").verdict == "inconclusive"


def test_a_target_that_the_release_has_dropped_is_assembled_for_the_gpu(pretend):
    pretend()
    old = elementwise("mov.b32 %r2, %r1;", target="sm_60")
    assert confirm(old, launches=[LAUNCH], ptxas=[new_ptxas().path], tries=1).verdict == "agree"


def test_a_module_for_another_gpu_is_only_assembled(pretend):
    gpu = pretend()
    newer = elementwise("mov.b32 %r2, %r1;", target="sm_100a", version="8.7")
    (report,) = confirm(newer, launches=[LAUNCH], ptxas=[new_ptxas().path], tries=1).kernels
    assert ({row.agreement for row in report.rows}, gpu.launched) == ({Agreement.ASSEMBLES}, [])
    assert "cannot run" in report.conclusion


def test_a_module_that_ptxas_refuses_is_at_fault():
    illegal = elementwise("add.u32.sat.rn %r2, %r1, 3;")
    assert confirm(illegal, ptxas=[new_ptxas().path]).verdict == "ptx-at-fault"


def test_a_deadlock_is_not_launched_by_confirm_or_verify(pretend, monkeypatch):
    gpu = pretend()
    monkeypatch.setattr("ptxrw.api.fix_on_gpu.Gpu", lambda _: gpu)
    arguments = saved("k.ptx", elementwise("mov.b32 %r2, 0; bar.sync 1, 64;")), "--launch", saved("k.json", LAUNCH)
    assert "the PTX is at fault" in ptxrw("confirm", *arguments, "--jit").stdout
    assert "was not launched" in ptxrw("verify", *arguments, "--gpu").stdout
    assert gpu.launched == []


def test_two_kernels_are_tested_within_a_tolerance():
    arguments = ["confirm", saved("a.ptx", THIRD), saved("b.ptx", TIMES_A_THIRD), "--launch", saved("k.json", FLOATS)]
    near = ptxrw(*arguments, "--ulp", 1)
    assert near.exit_code == 0
    assert "matches a.ptx within the tolerance (at most 1 ulp apart), on 1 launch: tested, not proved" in near.stdout
    assert ptxrw(*arguments, "--rtol", 1e-9).exit_code == 1
    assert document(*arguments, "--device", "cpu")["verdict"] == "different"


def test_two_kernels_are_compared_on_inferred_launches_and_on_the_gpu(pretend):
    pretend()
    confirmation = confirm(THIRD, TIMES_A_THIRD, jit=True, tolerance=Tolerance(rtol=1e-6))
    assert confirmation.verdict == "agree"
    assert [match.ran_on for match in confirmation.matches] == ["the CPU", "the GPU with driver JIT -O3"]


def test_results_are_held_against_saved_arrays():
    source = run(THIRD, FLOATS)["arg0"]
    np.savez("near.npz", arg1=(source / 3 + 1e-4).reshape(4, 8))
    arguments = ["confirm", saved("k.ptx", THIRD), "--launch", saved("k.json", FLOATS), "--expect", "near.npz"]
    assert ptxrw(*arguments, "--atol", 2e-4).exit_code == 0
    exact = ptxrw(*arguments, "--save-launch", "again.json")
    assert (exact.exit_code, "32 of 32 elements differ" in exact.stdout) == (1, True)
    assert load_launch("again.json") == load_launch("k.json")


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"arg7": np.zeros(32, np.float32)}, "no buffer 'arg7'"),
        ({"arg1": np.zeros(31, np.float32)}, "has 31 elements"),
        ({"arg1": np.zeros(32)}, "holds float64"),
        ({"arg1": np.array([{}] * 32)}, "not a readable .npz"),
        ({}, "holds no arrays"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(arrays, cause):
    np.savez("bad.npz", **arrays)
    outcome = ptxrw("confirm", saved("k.ptx", THIRD), "--launch", saved("k.json", FLOATS), "--expect", "bad.npz")
    assert (outcome.exit_code, cause in outcome.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--ulp", "1"], "need a second kernel"),
        (["--rtol", "nan"], "from 0 up"),
        (["--expect", "k.ptx"], "needs the --launch"),
        (["--expect", "k.ptx", "--launch", "u.json"], "not a readable .npz"),
        (["--device", "cpu", "--jit"], "without an assembler"),
        (["--launch", "u.json", "--launch", "u.json"], "more often"),
        (["k.ptx", "--launch", "u.json", "--launch", "f.json"], "same types and counts"),
    ],
)
def test_bad_usage(arguments, cause):
    saved("u.json", LAUNCH)
    saved("f.json", FLOATS)
    outcome = ptxrw("confirm", saved("k.ptx", ADD), *arguments)
    assert (outcome.exit_code, cause in outcome.stderr) == (2, True)


def test_a_time_limit_is_inconclusive():
    assert confirm(ADD, device="cpu", timeout=1e-9).verdict == "inconclusive"


def test_inputs_that_make_every_result_nan_are_replaced(tmp_path):
    verdicts, numbers = [], {"buffer": "f32", "count": 32}
    (given := tmp_path / "launch.json").write_text(
        json.dumps({"grid": [1], "block": [32], "args": [numbers, numbers, 0]})
    )
    for bound in ("%r1", "0fBF800000"):
        body = f"shfl.sync.bfly.b32 %f0, %r1, 1, 31, -1; min.f32 %f0, %f0, {bound}; sqrt.rn.f32 %f1, %f0;"
        body += "".join(
            f"shfl.sync.bfly.b32 %f2, %f1, {step}, 31, -1; add.rn.f32 %f1, %f1, %f2;" for step in (2, 4, 8, 16)
        )
        (path := tmp_path / "k.ptx").write_text(elementwise(body + "mov.b32 %r2, %f1;", directives=".reqntid 32"))
        verdicts.append(document("confirm", path, "--launch", given, "--device", "cpu")["verdict"])
    assert verdicts == ["agree", "inconclusive"]


# Online softmax over 8 keys, one query a thread. Each word of src packs a key and its value as halves. They are
# staged in shared memory as integers, so a guessed launch gives random bits, and a score's logarithmic bias is NaN.
RESCALE = "fma.rn.f32 %f7, %f7, %f5, %f9;"
FLASH_ATTENTION = f"""
.shared .align 4 .b32 tile[64]; ld.param.u64 %d0, [src]; ld.param.u64 %d1, [dst]; mov.u32 %r0, %tid.x;
mad.wide.u32 %d2, %r0, 4, %d0; ld.global.u32 %r1, [%d2]; mov.u32 %r2, tile; mad.lo.u32 %r3, %r0, 4, %r2;
st.shared.u32 [%r3], %r1; bar.sync 0;
cvt.rn.f32.u32 %f0, %r0; mov.f32 %f3, 0fFF800000; mov.f32 %f6, 0.0; mov.f32 %f7, 0.0; mov.u32 %r4, 0;
KEY: mad.lo.u32 %r5, %r4, 4, %r2; ld.shared.u32 %r6, [%r5]; mov.b32 {{%h0, %h1}}, %r6;
cvt.f32.f16 %f1, %h0; cvt.f32.f16 %f8, %h1; lg2.approx.f32 %f2, %f1; fma.rn.f32 %f2, %f0, %f1, %f2; MASK
max.f32 %f4, %f3, %f2; sub.rn.f32 %f5, %f3, %f4; ex2.approx.f32 %f5, %f5; mov.f32 %f3, %f4;
sub.rn.f32 %f2, %f2, %f4; ex2.approx.f32 %f2, %f2; fma.rn.f32 %f6, %f6, %f5, %f2; mul.rn.f32 %f9, %f2, %f8; {RESCALE}
add.u32 %r4, %r4, 1; setp.lt.u32 %p0, %r4, 8; @%p0 bra KEY;
div.rn.f32 %f7, %f7, %f6; mad.wide.u32 %d3, %r0, 4, %d1; st.global.f32 [%d3], %f7;
"""
# Only one value of n, which no guess has, leaves any key unmasked.
MASKED = "ld.param.u32 %r7, [n]; setp.eq.u32 %p1, %r7, 0x5eed; selp.f32 %f2, %f2, 0fFF800000, %p1;"


@pytest.mark.parametrize(
    ("mask", "is_broken", "verdict"),
    [("", True, "miscompile"), ("", False, "agree"), (MASKED, True, "inconclusive")],
    ids=["broken", "right", "broken and always masked"],
)
def test_a_lost_rescale_does_not_pass_because_guessed_inputs_give_only_nans(
    pretend, monkeypatch, mask, is_broken, verdict
):
    monkeypatch.setattr("ptxrw.confirmation.launches._SECONDS_FOR_FURTHER_LAUNCHES", 0)
    pretend({RESCALE: "add.rn.f32 %f7, %f7, %f9;"} if is_broken else {})
    text = kernel(FLASH_ATTENTION.replace("MASK", mask), directives=".reqntid 64")
    program = program_of(text)
    guessed = next(fitted_launches(program, candidate_launches(program, program.kernels[0])))
    assert np.isnan(run_grid(program, guessed).buffers["arg1"].read(0, 256).view(np.float32)).all()
    assert confirm(text, jit=True).verdict == verdict
