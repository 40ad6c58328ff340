"""`confirm` and `reduce` hold kernels with wgmma and tensor maps against the CPU."""

from dataclasses import replace

import pytest
from support.kernels import CORPUS
from support.pretend_gpu import PretendGpu
from support.programs import program_of
from support.toolchain import new_ptxas

from ptxrw import Blame, confirm
from ptxrw.budget import UNLIMITED
from ptxrw.confirmation.cpu_check import Reference, check_on_cpu
from ptxrw.confirmation.detector import MiscompileDetector
from ptxrw.confirmation.large_grids import check_filling_grid
from ptxrw.confirmation.verdicts import Agreement
from ptxrw.gpu.images import Assembler
from ptxrw.launch import Scalar, load_launch
from ptxrw.reduction.conditions.miscompile import Miscompile
from ptxrw.reduction.testcase import TestCase as Case
from ptxrw.toolchain import require_ptxas
from ptxrw.undecided import UndecidedError

NEGATED = {"1, 1, 1, 0, 0;": "1, -1, 1, 0, 0;"}
TEXT = (CORPUS / "hopper/wgmma_specialised.ptx").read_text()
LAUNCH = load_launch(CORPUS / "hopper/wgmma_specialised.json")
ONE_STEP = replace(LAUNCH, args=(*LAUNCH.args[:2], replace(LAUNCH.args[2], repeated=()), Scalar(16), Scalar(32)))


def test_a_product_that_is_wrong_only_on_a_full_gpu_is_blamed(monkeypatch):
    monkeypatch.setattr("ptxrw.inputs.variation._MOST_SEEDS", 0)
    monkeypatch.setattr("ptxrw.api.confirm.Gpu", lambda _: PretendGpu(crowded=NEGATED))
    (report,) = confirm(TEXT.replace(".version 9.0", ".version 8.5"), launches=[ONE_STEP], jit=True).kernels
    assert [attempt.judgement.blame for attempt in report.attempts] == [Blame.NOBODY, Blame.MISCOMPILE]
    assert report.judgement.without_executor is None


def test_a_faulty_pipeline_is_not_launched():
    gpu, faulty = PretendGpu(), TEXT.replace("@!done bra AGAIN;", "")
    judgement = MiscompileDetector(gpu, [Assembler(new_ptxas())]).judge(program_of(faulty), LAUNCH)
    assert (judgement.blame, gpu.launched) == (Blame.PTX, [])


def test_a_reduction_keeps_the_wrong_product_and_its_maps():
    condition = Miscompile(PretendGpu(NEGATED), Assembler(new_ptxas()), UNLIMITED, lambda task: task())
    reproduction = condition.calibrate(Case(TEXT, ONE_STEP), UNLIMITED)
    assert "elements of arg2 came out wrong" in reproduction.seen
    assert b"cuTensorMapEncodeTiled" in reproduction.files()["reproduce.py"]


def test_a_grid_that_reduces_into_a_tensor_is_not_repeated():
    path = CORPUS / "hopper/tma_transpose.ptx"
    store = "async.bulk.tensor.2d.global.shared::cta"
    adding = program_of(path.read_text().replace(f"cp.{store}", f"cp.reduce.{store}.add"))
    small = Reference.of(adding, load_launch(path.with_suffix(".json")), UNLIMITED)
    with pytest.raises(UndecidedError, match="communicate"):
        check_filling_grid(small, PretendGpu.device)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["cp_async_sum", "tma_transpose", "wgmma_cp_async", "wgmma_specialised", "attention"])
def test_the_corpus_agrees_with_the_cpu_on_a_full_gpu(gpu, name):
    path = CORPUS / f"hopper/{name}.ptx"
    small = check_on_cpu(program_of(path.read_text()), load_launch(path.with_suffix(".json")))
    detector = MiscompileDetector(gpu, [Assembler(require_ptxas())])
    for check in (small, large := check_filling_grid(small.reference, gpu.device)):
        judgement = detector.compare(check)
        assert (judgement.blame, [row.agreement for row in judgement.rows]) == (Blame.NOBODY, [Agreement.AGREES])
    assert large.launch.grid.volume > 2 * gpu.device.processors
