"""Grids on which blocks share a multiprocessor. The pretend GPU has two, so eight blocks fill it."""

import pytest
from support.cli import document, ptxrw
from support.launches import buffer, launch
from support.pretend_gpu import PretendGpu
from support.running import threaded
from support.toolchain import new_ptxas

from ptxrw import Blame, confirm
from ptxrw.budget import UNLIMITED
from ptxrw.confirmation.verdicts import LaunchSource
from ptxrw.gpu.images import Assembler
from ptxrw.launch import save_launch
from ptxrw.reduction.conditions.miscompile import Miscompile
from ptxrw.reduction.testcase import TestCase as Case

ADD = "ld.global.u32 %r4, [%d2]; add.u32 %r4, %r4, 3; st.global.u32 [%d3], %r4;"
GUARDED = "setp.ge.u32 %p1, %r1, %r2; @%p1 ret;" + ADD
WRONG_SUM = {"%r4, %r4, 3": "%r4, %r4, 2"}
TWO_BLOCKS = launch(buffer("u32", 64), buffer("u32", 64), 64, grid=2, block=32)
EIGHT_BLOCKS = launch(buffer("u32", 256), buffer("u32", 256), 256, grid=8, block=32)


@pytest.fixture(autouse=True)
def _one_variation(monkeypatch):
    monkeypatch.setattr("ptxrw.inputs.variation._MOST_SEEDS", 0)


@pytest.fixture
def slow_cpu(monkeypatch):
    monkeypatch.setattr("ptxrw.confirmation.large_grids._WORK_FOR_RESULTS", 0)
    monkeypatch.setattr("ptxrw.confirmation.large_grids._MOST_WORK_IN_FULL", -1e9)


@pytest.fixture
def confirmed(monkeypatch):
    def report(body, given=TWO_BLOCKS, **faults):
        monkeypatch.setattr("ptxrw.api.confirm.Gpu", lambda _: PretendGpu(**faults))
        return confirm(threaded(body), launches=[given], jit=True).kernels[0]

    return report


@pytest.mark.parametrize(("body", "grid", "count"), [(ADD, (8, 1, 1), 256), (GUARDED, (2, 1, 4), 64)])
def test_a_miscompile_that_needs_a_full_gpu_is_found(confirmed, body, grid, count):
    assert confirmed(body).blame is Blame.NOBODY
    report = confirmed(body, crowded=WRONG_SUM)
    assert (report.blame, report.decisive.origin) == (Blame.MISCOMPILE, LaunchSource.ENLARGED)
    assert (report.decisive.launch.grid, report.decisive.launch.buffers["arg1"].count) == (grid, count)


IN_THE_MIDDLE = "mov.u32 %r5, %ctaid.y; mov.u32 %r6, %ctaid.z; setp.eq.u32 %p1, %r1, 100;"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (ADD + "red.global.add.u32 [%d2], 1;", "communicate"),
        (GUARDED.replace("[%d2]", "[%d3]"), "race"),
        (IN_THE_MIDDLE + "@%p1 trap;" + ADD, "trap"),
        (IN_THE_MIDDLE + "SPIN: @%p1 nanosleep.u32 9; @%p1 bra SPIN;" + ADD, "loop"),
    ],
)
def test_a_larger_launch_that_is_not_well_defined_stays_off_the_gpu(confirmed, monkeypatch, body, cause):
    monkeypatch.setattr("ptxrw.confirmation.large_grids._WORK_FOR_RESULTS", 0)
    report = confirmed(body, crowded=WRONG_SUM)
    assert (report.blame, [each.origin for each in report.attempts]) == (Blame.NOBODY, [LaunchSource.GIVEN])
    assert cause in report.why_not_enlarged


@pytest.mark.usefixtures("slow_cpu")
def test_only_the_blocks_that_the_cpu_has_computed_are_compared(confirmed, tmp_path):
    assert confirmed(ADD, EIGHT_BLOCKS).blame is Blame.NOBODY
    report = confirmed(ADD, EIGHT_BLOCKS, crowded=WRONG_SUM)
    assert (report.blame, report.decisive.launch.only_blocks) == (Blame.MISCOMPILE, None)
    assert report.rows[1].buffers[0].differing == 64
    (tmp_path / "k.ptx").write_text(threaded(ADD))
    save_launch(EIGHT_BLOCKS, tmp_path / "k.json")
    arguments = "confirm", tmp_path / "k.ptx", "--launch", tmp_path / "k.json", "--jit"
    assert "Of 8 blocks, the results of 2 were compared" in ptxrw(*arguments).stdout
    (sample,) = document(*arguments)["kernels"][0]["samples"]
    assert sample == {"grid": [8, 1, 1], "compared_blocks": [[0, 0, 0], [7, 0, 0]]}


@pytest.mark.usefixtures("slow_cpu")
def test_a_reduction_starts_from_a_sample():
    condition = Miscompile(PretendGpu(crowded=WRONG_SUM), Assembler(new_ptxas()), UNLIMITED, lambda task: task())
    reproduction = condition.calibrate(Case(threaded(ADD), EIGHT_BLOCKS), UNLIMITED)
    assert reproduction.seen.startswith("64 of 256 elements of arg1")
    assert b"(8, 1, 1)" in reproduction.files()["reproduce.py"]
