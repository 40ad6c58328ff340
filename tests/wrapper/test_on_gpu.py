"""Kernels with the packing hazard are wrong as their compiler builds them, and right under `ptxrw exec`."""

import shutil
import sys
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
import pytest
from support.builds import HAZARD, HAZARD_IN_CUDA, TRITON_SCRIPT, Workshop, needs, summary_of, with_each_triton
from support.launches import buffer, launch

from ptxrw.gpu.images import Assembler
from ptxrw.gpu.outcomes import Finished
from ptxrw.isa.binding import bind
from ptxrw.syntax.parser import parse_text

pytestmark = pytest.mark.gpu

ROWS, COLUMNS = 2048, 200
ELEMENTS = ROWS * COLUMNS


@dataclass(frozen=True)
class Built(Assembler):
    """What a compiler has already built."""

    image: bytes = b""

    def build(self, *_):
        return self.image


def wrong_elements(gpu, ptx, image, hidden_arguments=0):
    """The GPU's registers are filled with ones before each run."""
    arguments = [buffer("f16", ELEMENTS, fill=3), buffer("f16", ELEMENTS, fill=0), COLUMNS, *[0] * hidden_arguments]
    outcome = gpu.run(bind(parse_text(ptx)), launch(*arguments, grid=ROWS, block=128), Built(image=image))
    assert isinstance(outcome, Finished), outcome
    return np.count_nonzero(outcome.buffers["arg1"].to_array() != 1.5)


def assert_cured(what, plain, wrapped):
    print(f"{what}: {plain:,} of {ELEMENTS:,} elements are wrong without ptxrw, and {wrapped:,} with it")
    assert plain > 0
    assert wrapped == 0


@needs("nvcc", "g++")
@pytest.mark.parametrize("is_jit", [False, True], ids=["machine code", "embedded PTX"])
def test_nvcc(gpu, tmp_path, is_jit):
    shop, capability = Workshop(tmp_path), gpu.device.capability
    # The driver cannot use machine code for sm_75 on a later GPU, and so compiles the PTX beside it.
    command = ["nvcc", "-fatbin", "-arch=sm_75" if is_jit else f"-arch=sm_{capability}", HAZARD_IN_CUDA, "-o"]
    shop.run(*command, "plain")
    shop.exec(*command, "wrapped", options=["--strict"])
    counts = [wrong_elements(gpu, HAZARD, shop.read(name)) for name in ("plain", "wrapped")]
    assert_cured(f"{' '.join(command[:3])} on {gpu.device}", *counts)


@with_each_triton
def test_triton(gpu, tmp_path, python):
    shop, command = Workshop(tmp_path), [python, TRITON_SCRIPT, str(gpu.device.capability)]
    shop.run(*command, "plain")
    shop.exec(*command, "wrapped", options=["--strict"])
    ptx = shop.read("plain.ptx").decode()
    hidden = ptx.count(".param ") - 3
    counts = [wrong_elements(gpu, ptx, shop.read(f"{stem}.cubin"), hidden) for stem in ("plain", "wrapped")]
    assert_cured(f"Triton on {gpu.device}", *counts)


@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_torch_compile_with_a_warm_cache(tmp_path):
    shop = Workshop(tmp_path, TORCHINDUCTOR_CACHE_DIR=tmp_path / "inductor")
    plain, wrapped = (int(run(sys.executable, TRITON_SCRIPT, "torch").stdout) for run in (shop.run, shop.exec))
    # The registers are as the last kernel left them, so the plain run may be right by luck.
    print(f"torch.compile: {plain:,} of {ELEMENTS:,} elements are wrong without ptxrw, and {wrapped:,} with it")
    assert wrapped == 0
    assert any(entry["outcome"] == "fixed" and "halve_rows" in entry["kernels"][0] for entry in shop.log)


TRAINING_STEP = """
import torch
torch.manual_seed(0)
layers = torch.nn.Linear(256, 512), torch.nn.LayerNorm(512), torch.nn.GELU(), torch.nn.Linear(512, 10)
model = torch.nn.Sequential(*layers).cuda()
step = torch.compile(lambda batch, labels: torch.nn.functional.cross_entropy(model(batch), labels))
step(torch.randn(64, 256).cuda(), torch.randint(10, (64,)).cuda()).backward()
"""


@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
@pytest.mark.parametrize(
    ("flags", "threads"), [([], 1), ([], 4), (["-E"], 4)], ids=["in process", "workers", "no hook"]
)
def test_torch_compile_makes_the_same_cubins(tmp_path, flags, threads):
    cache = tmp_path / "inductor"  # the same for both, since a cubin names its source file
    settings = {"TORCHINDUCTOR_CACHE_DIR": cache, "TRITON_CACHE_DIR": None, "TORCHINDUCTOR_COMPILE_THREADS": threads}
    # Autotuning goes by timings, and so could try other variants in each run.
    shop = Workshop(tmp_path, TORCHINDUCTOR_DETERMINISTIC=1, **settings)

    def cubins():
        found = {(path.name, path.read_bytes()) for path in cache.rglob("*.cubin")}
        shutil.rmtree(cache)
        return found

    command = (sys.executable, *flags, "-c", TRAINING_STEP)
    shop.run(*command, TRITON_DISABLE_LINE_INFO=1)  # line tables hold the time at which the source was written
    plain = cubins()
    result = shop.exec(*command, options=["--strict"], TRITON_DISABLE_LINE_INFO=1)
    print(f"{len(plain)} cubins; {summary_of(result)}; by { ({entry['ptxas'] for entry in shop.log}) }")
    assert len(shop.log) >= len(plain) > 0
    assert set(shop.outcomes) == {"unchanged"}
    assert cubins() == plain


@pytest.mark.skipif(not find_spec("cupy"), reason="CuPy is not installed")
def test_cupy_is_checked_in_spite_of_a_warm_cache(tmp_path):
    shop = Workshop(tmp_path, CUPY_CACHE_DIR=tmp_path / "cupy")
    command = (sys.executable, "-c", "import cupy; print(cupy.arange(10) * 2)")
    assert shop.run(*command).stdout == shop.exec(*command, options=["--strict"]).stdout
    assert set(shop.outcomes) == {"unchanged"}
