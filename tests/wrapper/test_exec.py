"""`ptxrw exec` over real nvcc, CMake and Triton."""

import shutil
import signal
import sys
from pathlib import Path

import pytest
from support.builds import HAZARD, PTXRW, TRITON_SCRIPT, Workshop, needs, script, with_each_triton
from support.toolchain import new_ptxas

import ptxrw

# The hazard with no headers, which take nvcc most of its time.
PACK = r"""
extern "C" __global__ void pack(const short *in, unsigned *out, int count) {
    unsigned halved;
    asm volatile("{ .reg .pred p; .reg .b16 low, high; .reg .b32 a, b; setp.lt.s32 p, %2, %3;\n"
                 "ld.global.b16 high, [%1]; @p ld.global.b16 low, [%1+2];\n"
                 "cvt.u32.u16 a, high; cvt.u32.u16 b, low; shl.b32 a, a, 16; or.b32 a, a, b;\n"
                 "mul.f16x2 %0, a, a; }" : "=r"(halved) : "l"(in + 2 * threadIdx.x), "r"(threadIdx.x), "r"(count));
    out[threadIdx.x] = halved >> 16;
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.18)
set(CMAKE_CUDA_ARCHITECTURES 80)
set(CMAKE_CUDA_COMPILER_FORCED TRUE)
project(pack CUDA)
add_library(pack OBJECT pack.cu)
"""
with_nvcc = needs("nvcc", "g++")


@pytest.fixture
def shop(tmp_path):
    shop = Workshop(tmp_path)
    shop.write("pack.cu", PACK)
    shop.write("CMakeLists.txt", PROJECT)
    return shop


def rules_broken_in(path):
    report = ptxrw.lint(path)
    assert not report.errors
    return {finding.rule for finding in report.findings if finding.severity == "error"}


def test_the_commands_streams_status_and_signals_are_kept(shop):
    result = shop.exec("sh", "-c", 'cat; echo "$0" >&2; exit 42', "--strict", stdin="in", status=42)
    assert (result.stdout, result.stderr) == ("in", "--strict\n")
    shop.exec("sh", "-c", "kill -PIPE $$", status=-signal.SIGPIPE)
    assert "no-such-program cannot be run" in shop.exec("no-such-program", status=127).stderr


def test_an_empty_command_is_bad_usage():
    with pytest.raises(ptxrw.UsageError, match="no command"):
        ptxrw.prepare_build([""])


def test_a_log_with_no_folder_is_warned_of_before_a_compiler_can_hide_it(shop):
    assert "nothing is logged" in shop.exec("true", options=("--log", "gone/log.jsonl")).stderr


def test_a_ptxas_in_the_working_folder_is_not_taken_for_the_one_on_path(shop):
    here, on_path = script(shop.folder / "ptxas", ""), script(shop.folder / "tools" / "ptxas", "")
    for named, meant in (("./ptxas", here), ("ptxas", on_path)):
        show = (sys.executable, "-c", "import os; print(os.environ['PTXRW_PTXAS'], end='')")
        assert meant.samefile(shop.exec(*show, options=("--ptxas", named), PATH=on_path.parent).stdout)


def test_nesting_changes_no_assembler(shop):
    show = ("sh", "-c", 'echo "$PATH $TRITON_PTXAS_PATH $TRITON_PTXAS_BLACKWELL_PATH $CUDA_HOME"')
    assert shop.exec(PTXRW, "exec", *show).stdout == shop.exec(*show).stdout


def test_torchs_graph_cache_is_told_of_the_configuration(tmp_path, monkeypatch):
    def tag(**settings):
        return ptxrw.prepare_build(["true"], **settings).environment["TORCH_COMPILE_CACHE_KEY_TAG"]

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("TORCH_COMPILE_CACHE_KEY_TAG", "mine")
    (tmp_path / "other.toml").write_text('ignore = ["ptxas"]')
    assert tag() == tag()
    assert tag().startswith("mine")
    assert len({"mine", tag(), tag(strict=True), tag(config=tmp_path / "other.toml")}) == 4


def test_an_assembler_that_the_user_gave_to_triton_stays_and_outlives_ptxrw(shop):
    odd = shop.folder / "it's $odd" / "ptxas"
    odd.parent.mkdir()
    odd.symlink_to(new_ptxas().path)
    shop.write("k.ptx", HAZARD)
    stand_in = Path(shop.exec("printenv", "TRITON_PTXAS_PATH", TRITON_PTXAS_PATH=odd).stdout.strip())
    shop.run(stand_in, "-arch=sm_80", "k.ptx", PYTHONHOME="/nowhere")
    stand_in.write_text(stand_in.read_text().replace("ptxrw.wrapper", "uninstalled"))
    assert "nothing is checked" in shop.run(stand_in, "-arch=sm_80", "k.ptx").stderr
    stand_in.write_text(stand_in.read_text().replace(sys.executable, "/nowhere/python"))
    shop.run(stand_in, "-arch=sm_80", "k.ptx", "-o", "last.cubin")
    assert shop.read("last.cubin")
    assert [(entry["ptxas"], entry["outcome"]) for entry in shop.log] == [(str(odd), "fixed")]


def test_an_nvcc_that_cannot_be_wrapped_is_reported(shop):
    nvcc = script(shop.folder / "nvcc", "exit 0")
    assert "will not be checked" in shop.exec(nvcc).stderr
    assert "does not say where" in shop.exec(nvcc, options=["--strict"], status=2).stderr


@with_nvcc
@pytest.mark.parametrize("flags", [[], ["--keep", "--threads=2"]], ids=["temporary", "kept"])
def test_nvcc_embeds_the_fixed_ptx(shop, flags):
    targets = ["-gencode=arch=compute_80,code=[sm_80,sm_86,compute_80]", "-gencode=arch=compute_90,code=compute_90"]
    shop.exec("sh", "-c", 'nvcc "$@"', "sh", "-fatbin", *targets, *flags, "pack.cu")
    assert shop.outcomes.count("fixed") >= 2
    assert rules_broken_in(shop.folder / "pack.fatbin") == set()


@with_nvcc
def test_nvcc_by_its_path_leaves_a_users_ptx_alone(shop):
    shop.run("nvcc", "-arch=sm_80", "-fatbin", "--keep", "pack.cu")
    assert rules_broken_in(shop.folder / "pack.fatbin") == {"leaking-pack"}
    before = shop.read("pack.ptx")
    shop.write("flags", "-arch=sm_80 -cubin pack.ptx")
    for words in (["-arch=sm_80", "-cubin", "pack.ptx"], ["--options-file", "flags"]):
        shop.exec(shutil.which("nvcc"), *words)
    assert shop.outcomes == ["fixed", "fixed"]
    assert shop.read("pack.ptx") == before


@needs("nvcc", "g++", "cmake", "make")
@pytest.mark.parametrize("is_named", [False, True], ids=["found", "named"])
def test_a_cmake_folder_goes_on_fixing_without_exec(shop, is_named):
    compiler = [f"-DCMAKE_CUDA_COMPILER={shutil.which('nvcc')}"] if is_named else []
    shop.exec("cmake", "-S", ".", "-B", "out", *compiler)
    shop.run("cmake", "--build", "out", PTXRW_CACHE_DIR=shop.folder / "another cache")
    assert (shop.log[-1]["kernels"], shop.outcomes[-1]) == (["pack"], "fixed")
    assert rules_broken_in(next(shop.folder.glob("out/**/pack.cu.o"))) == set()
    assert shop.exec("true", "out").stderr == ""


def test_a_cmake_folder_from_before_is_reported(shop):
    shop.write("CMakeCache.txt", "CMAKE_CUDA_COMPILER:FILEPATH=/opt/cuda/bin/nvcc\n")
    assert "-DCMAKE_CUDA_COMPILER_LAUNCHER=" in shop.exec("true").stderr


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
