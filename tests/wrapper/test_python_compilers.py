"""`ptxrw exec` over the compilers that a Python program calls: real Triton and NVRTC, and CuPy and Numba if present."""

import subprocess
import sys
from importlib.metadata import distributions

import pytest
from support.builds import BARE_HAZARD_IN_CUDA, TRITON_SCRIPT, Workshop, script, summary_of, with_each_triton
from support.toolchain import new_ptxas

import ptxrw
from ptxrw.api.bypasses import BypassSampler

# As torch's own: it names the assembler that comes with torch, unless the user has named one.
INDUCTOR = """
import functools, os, pathlib

@functools.cache
def _set_triton_ptxas_path():
    if os.environ.get("TRITON_PTXAS_PATH") is None:
        os.environ["TRITON_PTXAS_PATH"] = str(pathlib.Path(__file__).absolute().parents[2] / "bin/ptxas")
"""
COPIES = """
import hashlib, os, sys, triton, triton.language as tl
from triton.backends.compiler import GPUTarget
from torch._inductor.runtime.compile_tasks import _set_triton_ptxas_path

@triton.jit
def copy(source, target, size: tl.constexpr):
    tl.store(target + tl.arange(0, size), tl.load(source + tl.arange(0, size)))

def build(size):
    signature = {"source": "*fp32", "target": "*fp32", "size": "constexpr"}
    source = triton.compiler.ASTSource(copy, signature, {"size": size})
    print(hashlib.sha256(triton.compile(source, target=GPUTarget("cuda", 80, 32)).asm["cubin"]).hexdigest())

build(128)
_set_triton_ptxas_path()
build(256)
os.environ["TRITON_PTXAS_PATH"] = sys.argv[1]
build(512)
"""
BY_CTYPES = """
import ctypes, glob, sys
from cuda.pathfinder import load_nvidia_dynamic_lib
path = load_nvidia_dynamic_lib("nvrtc").abs_path
nvrtc, program = ctypes.CDLL(path), ctypes.c_void_p()
for builtins in glob.glob(path.rpartition("/")[0] + "/libnvrtc-builtins.so.*"):
    ctypes.CDLL(builtins)  # as torch does, whether or not it will compile
if sys.argv[1] == "compile":
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), b"__global__ void k() {}", b"k.cu", 0, None, None)
    assert nvrtc.nvrtcCompileProgram(program, 0, None) == 0
"""
BY_BINDINGS = """
from cuda.bindings import nvrtc
for _ in range(3):
    _, program = nvrtc.nvrtcCreateProgram(b"__global__ void k() {}", b"k.cu", 0, [], [])
    assert not nvrtc.nvrtcCompileProgram(program, 0, [])[0]
"""
BY_CUPY = """
import sys
from cupy.cuda.compiler import _NVRTCProgram
method, arch, output = sys.argv[1:]
open(output, "wb").write(_NVRTCProgram(open("k.cu").read(), "k.cu", method=method).compile((f"-arch={arch}",))[0])
"""
BY_NUMBA = """
from numba import cuda, float32
def double(values):
    values[cuda.grid(1)] *= 2
cuda.compile_ptx(double, (float32[:],), cc=(8, 0))
"""


def needs_package(name):
    is_installed = any(name in package.name for package in distributions())
    return pytest.mark.skipif(not is_installed, reason=f"{name} is not installed")


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path)


@with_each_triton
@pytest.mark.parametrize("capability", ["80", "100"])
def test_triton_is_fixed_by_its_own_ptxas_in_spite_of_a_warm_cache(shop, python, capability):
    shop.run(python, TRITON_SCRIPT, capability, "plain")
    for stem in ("wrapped", "again"):
        shop.exec(python, TRITON_SCRIPT, capability, stem, options=["--strict"])
    (entry,) = shop.log
    assert (entry["outcome"], entry["kernels"]) == ("fixed", ["halve_rows"])
    assert entry["ptxas"].endswith("triton/backends/nvidia/bin/ptxas" + "-blackwell" * (capability == "100"))
    assert shop.read("plain.ptx") == shop.read("wrapped.ptx")
    assert shop.read("plain.cubin") != shop.read("wrapped.cubin") == shop.read("again.cubin")


@with_each_triton
def test_each_assembler_that_a_program_chooses_is_kept(shop, python):
    tasks = shop.folder / "torch/_inductor/runtime/compile_tasks.py"
    tasks.parent.mkdir(parents=True)
    tasks.write_text(INDUCTOR)
    (shop.folder / "torch/__init__.py").touch()
    text = f'echo ${{PYTHONHOME-unset}} > home; exec {new_ptxas().path} "$@"'
    torchs, own = (script(shop.folder / name, text) for name in ("torch/bin/ptxas", "own"))
    shop.write("copies.py", COPIES)
    plain, wrapped = (run(python, "copies.py", own) for run in (shop.run, shop.exec))
    # A shim would have left its PYTHONHOME behind. With nothing to fix, a warm worker has made it needless.
    assert shop.read("home") == b"unset\n"
    assert (wrapped.stdout, summary_of(wrapped)) == (plain.stdout, "3 modules checked, 0 fixed")
    tritons, *others = (entry["ptxas"] for entry in shop.log)
    assert tritons.endswith("triton/backends/nvidia/bin/ptxas")
    assert others == [str(torchs), str(own)]


@with_each_triton
def test_a_module_that_went_unchecked_is_not_served_from_tritons_cache(shop, python):
    def build(*options):
        return shop.exec(python, TRITON_SCRIPT, "80", "k", options=options, PTXRW_CACHE_DIR=shop.folder / "cache")

    hurried = build("--timeout", "1e-6")
    assert "goes to ptxas unchecked" in hurried.stderr
    assert summary_of(hurried) == "0 modules checked, 0 fixed, 1 unchecked"
    assert summary_of(build()) == "1 module checked, 1 fixed"


@with_each_triton
def test_triton_is_reached_without_the_start_up_hook(shop, python):
    assert summary_of(shop.exec(python, "-E", TRITON_SCRIPT, "80", "k")) == "1 module checked, 1 fixed"


def test_the_users_own_start_up_hook_still_runs(shop):
    shop.write("sitecustomize.py", "OWNER = 'user'")
    show = (sys.executable, "-P", "-c", "import sys; print(sys.modules['sitecustomize'].OWNER)")
    assert shop.exec(*show, PYTHONPATH=shop.folder).stdout == "user\n"


@needs_package("nvidia-cuda-nvrtc")
def test_each_compilation_by_nvrtc_is_a_bypass(shop):
    lenient = shop.exec(sys.executable, "-c", BY_BINDINGS)
    assert lenient.stderr.count("warning") == 1
    assert summary_of(lenient) == "0 modules checked, 0 fixed, 3 bypassed (NVRTC)"
    assert [(entry["outcome"], entry["cause"]) for entry in shop.log] == [("bypassed", "NVRTC")] * 3


@needs_package("nvidia-cuda-nvrtc")
def test_nvrtc_is_noticed_whatever_calls_it_but_not_if_it_is_only_loaded(shop):
    command = (sys.executable, "-c", BY_CTYPES)
    assert summary_of(shop.exec(*command, "compile", options=["--strict"], status=2)).endswith("1 bypassed (NVRTC)")
    assert summary_of(shop.exec(*command, "load", options=["--strict"])) == "0 modules checked, 0 fixed"


@needs_package("nvidia-cuda-nvrtc")
def test_nvrtc_is_detected_in_a_process_with_no_hook():
    program = [sys.executable, "-E", "-c", f"{BY_CTYPES}print(flush=True); sys.stdin.read()", "compile"]
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert [bypass["route"] for bypass in BypassSampler().sample(process.pid)] == ["NVRTC"]


@needs_package("cupy")
def test_cupys_ptx_is_fixed_and_its_machine_code_is_checked(shop):
    shop.write("k.cu", BARE_HAZARD_IN_CUDA)
    command = (sys.executable, "-c", BY_CUPY)
    assert summary_of(shop.exec(*command, "ptx", "compute_80", "k.ptx")) == "1 module checked, 1 fixed"
    assert "leaking-pack" not in {finding.rule for finding in ptxrw.lint(shop.folder / "k.ptx").findings}
    assert "leaking-pack" in shop.exec(*command, "cubin", "sm_80", "k.cubin", options=["--strict"], status=1).stderr
    shop.write("k.cu", "__global__ void k(int *out) { *out = 1; }")
    shop.run(*command, "cubin", "sm_80", "plain")
    assert summary_of(shop.exec(*command, "cubin", "sm_80", "wrapped")) == "1 module checked, 0 fixed"
    assert shop.read("plain") == shop.read("wrapped")


@needs_package("numba-cuda")
def test_numba_is_a_bypass(shop):
    if subprocess.run([sys.executable, "-c", BY_NUMBA], capture_output=True).returncode:
        pytest.skip("Numba does not work here")
    result = shop.exec(sys.executable, "-c", BY_NUMBA, options=["--strict"], status=2)
    assert summary_of(result) == "0 modules checked, 0 fixed, 1 bypassed (Numba)"
