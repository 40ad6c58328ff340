"""`ptxrw exec` over real nvcc, CMake and ccache."""

import os
import shutil

import pytest
from support.builds import BARE_HAZARD_IN_CUDA, Workshop, needs, script, summary_of

import ptxrw

NVCC = shutil.which("nvcc")
CLEAN = 'extern "C" __global__ void scale(float *values) { values[threadIdx.x] = values[threadIdx.x] / 3 + 1; }'
# ptxas loses the negation when it makes one instruction of the two, which it does for sm_90 and not for sm_80.
NEGATION = """
extern "C" __global__ void least(const int *in, int *out) {
    const int *row = in + 3 * threadIdx.x;
    out[threadIdx.x] = min(min(row[0], -row[1]), row[2]);
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.18)
set(CMAKE_CUDA_ARCHITECTURES 80)
set(CMAKE_CUDA_COMPILER_FORCED TRUE)
project(pack CUDA)
add_library(pack OBJECT pack.cu)
"""
pytestmark = needs("nvcc", "g++")


@pytest.fixture
def shop(tmp_path):
    shop = Workshop(tmp_path)
    shop.write("pack.cu", BARE_HAZARD_IN_CUDA)
    shop.write("CMakeLists.txt", PROJECT)
    return shop


def rules_broken_in(path):
    report = ptxrw.lint(path)
    assert not report.errors
    return {finding.rule for finding in report.findings if finding.severity == "error"}


@pytest.mark.parametrize("flags", [[], ["--keep", "--threads=2"]], ids=["temporary", "kept"])
def test_nvcc_embeds_the_fixed_ptx(shop, flags):
    targets = ["-gencode=arch=compute_80,code=[sm_80,sm_86,compute_80]", "-gencode=arch=compute_90,code=compute_90"]
    shop.exec("sh", "-c", 'nvcc "$@"', "sh", "-fatbin", *targets, *flags, "pack.cu")
    assert shop.outcomes.count("fixed") >= 2
    assert rules_broken_in(shop.folder / "pack.fatbin") == set()


def test_nvcc_by_its_path_leaves_a_users_ptx_alone(shop):
    shop.run("nvcc", "-arch=sm_80", "-fatbin", "--keep", "pack.cu")
    assert rules_broken_in(shop.folder / "pack.fatbin") == {"leaking-pack"}
    before = shop.read("pack.ptx")
    shop.write("flags", "-arch=sm_80 -cubin pack.ptx")
    for words in (["-arch=sm_80", "-cubin", "pack.ptx"], ["--options-file", "flags"]):
        shop.exec(NVCC, *words)
    assert shop.outcomes == ["fixed", "fixed"]
    assert shop.read("pack.ptx") == before


@needs("cmake", "make")
@pytest.mark.parametrize("is_named", [False, True], ids=["found", "named"])
def test_a_cmake_folder_goes_on_fixing_without_exec(shop, is_named):
    compiler = [f"-DCMAKE_CUDA_COMPILER={NVCC}"] if is_named else []
    shop.exec("cmake", "-S", ".", "-B", "out", *compiler)
    shop.run("cmake", "--build", "out", PTXRW_CACHE_DIR=shop.folder / "another cache")
    assert (shop.log[-1]["kernels"], shop.outcomes[-1]) == (["pack"], "fixed")
    assert rules_broken_in(next(shop.folder.glob("out/**/pack.cu.o"))) == set()


@needs("cmake", "make")
def test_a_cmake_folder_from_before_with_a_launcher_of_its_own_is_reached(shop):
    launcher = script(shop.folder / "launcher", ': > launched; exec "$@"')
    shop.run("cmake", "-S", ".", "-B", "out", f"-DCMAKE_CUDA_COMPILER_LAUNCHER={launcher}")
    assert summary_of(shop.exec("cmake", "--build", "out", options=["--strict"])) == "1 module checked, 1 fixed"
    assert rules_broken_in(next(shop.folder.glob("out/**/pack.cu.o"))) == set()
    assert (shop.folder / "out/launched").exists()


def test_a_launcher_in_the_environment_is_kept(shop):
    ours, theirs = shop.exec(
        "printenv", "CMAKE_CUDA_COMPILER_LAUNCHER", CMAKE_CUDA_COMPILER_LAUNCHER="env"
    ).stdout.split(";")
    shop.run(ours, theirs.strip(), NVCC, "-cubin", "pack.cu")
    assert (theirs, shop.outcomes) == ("env\n", ["fixed"])


@needs("ccache")
def test_ccache_does_not_serve_what_was_built_without_ptxrw(shop):
    command, cache = ("ccache", NVCC, "-c", "pack.cu", "-o", "pack.o"), shop.folder / "ccache"
    shop.run(*command, CCACHE_DIR=cache)
    summaries = [summary_of(shop.exec(*command, CCACHE_DIR=cache)) for _ in range(2)]
    assert summaries == ["1 module checked, 1 fixed", "0 modules checked, 0 fixed"]
    assert rules_broken_in(shop.folder / "pack.o") == set()


@needs("ccache")
def test_ccache_repeats_the_warning_for_an_object_that_went_unchecked(shop):
    command = ("ccache", NVCC, "-c", "pack.cu", "-o", "pack.o")
    command += ("-Xptxas=--override-directive-values",)
    results = [shop.exec(*command, CCACHE_DIR=shop.folder / "ccache") for _ in range(2)]
    assert list(map(summary_of, results)) == ["0 modules checked, 0 fixed, 1 unchecked", "0 modules checked, 0 fixed"]
    assert [result.stderr.count("goes to ptxas unchecked") for result in results] == [1, 1]


def test_assemblers_that_share_a_file_keep_each_others_fixes(shop):
    shop.write("both.cu", BARE_HAZARD_IN_CUDA + NEGATION)
    shop.exec("nvcc", "--threads=2", "-gencode=arch=compute_80,code=[sm_80,sm_90,compute_80]", "-fatbin", "both.cu")
    applied = sorted(finding["rule"] for entry in shop.log for finding in entry["applied"])
    assert applied == ["leaking-pack", "ptxas-lost-negation"]
    assert ptxrw.lint(shop.folder / "both.fatbin").findings == ()


@pytest.mark.parametrize("place", ["command", "NVCC_PREPEND_FLAGS"])
def test_a_host_compiler_that_is_named_need_not_be_on_path(shop, place):
    broken = script(shop.folder / "bin/gcc", "exit 1")
    flag, variables = f"-ccbin={shutil.which('g++')}", {"PATH": f"{broken.parent}:{os.environ['PATH']}"}
    words, variables = ([flag], variables) if place == "command" else ([], variables | {place: flag})
    result = shop.exec("nvcc", *words, "-cubin", "pack.cu", options=["--strict"], **variables)
    assert result.stderr == "ptxrw: 1 module checked, 1 fixed\n"


def test_nvccs_table_of_times_has_each_step_once(shop):
    shop.exec("nvcc", "-cubin", "pack.cu", "--time", "times.csv")
    assert shop.read("times.csv").count(b", ptxas ,") == 1


def test_a_source_on_standard_input_is_checked_once_for_its_own_gpu(shop):
    result = shop.exec("nvcc", "-arch=sm_80", "-cubin", "-x", "cu", "-", "-o", "least.cubin", stdin=NEGATION)
    assert summary_of(result) == "1 module checked, 0 fixed"


def test_nvcc_by_its_full_path_in_a_script_is_reached(shop):
    result = shop.exec(
        "sh", "-c", f"{NVCC} -fatbin pack.cu", XDG_DATA_HOME=shop.folder / "my data", NVCC_APPEND_FLAGS="-O2"
    )
    assert summary_of(result) == "1 module checked, 1 fixed"
    assert rules_broken_in(shop.folder / "pack.fatbin") == set()


@pytest.mark.parametrize(("code", "rules"), [("sm_90", ["ptxas-lost-negation"]), ("sm_80", [])])
def test_the_rules_go_by_the_architecture_that_is_assembled_for(shop, code, rules):
    shop.write("least.cu", NEGATION)
    shop.exec("nvcc", "-gencode", f"arch=compute_80,code={code}", "-cubin", "least.cu", options=["--strict"])
    (entry,) = shop.log
    assert (entry["arch"], [finding["rule"] for finding in entry["applied"]]) == (code, rules)


def test_with_nothing_to_fix_the_code_is_the_same_and_a_scripts_flags_are_kept(shop):
    shop.write("clean.cu", CLEAN)
    own = script(shop.folder / "bin/nvcc", f'exec {NVCC} --use_fast_math "$@"')
    path = os.pathsep.join([str(own.parent), os.environ["PATH"]])
    for run, output in ((shop.run, "plain"), (shop.exec, "wrapped")):
        run("nvcc", "-arch=sm_90", "-fatbin", "clean.cu", "-o", output, PATH=path)
    assert shop.outcomes == ["unchanged"]
    assert shop.read("plain") == shop.read("wrapped")


@pytest.mark.parametrize(
    ("flags", "output"),
    [
        (["-ptx"], "pack.ptx"),
        (["-ptx", "-arch=sm_90", "-o", "named.ptx"], "named.ptx"),
        (["-fatbin", "-gencode=arch=compute_80,code=compute_80"], "pack.fatbin"),
    ],
    ids=["no ptxas runs", "ptxas checks the syntax", "embedded"],
)
def test_ptx_that_is_not_assembled_has_the_fix_that_is_logged(shop, flags, output):
    assert summary_of(shop.exec("nvcc", *flags, "pack.cu")) == "1 module checked, 1 fixed"
    assert rules_broken_in(shop.folder / output) == set()


def test_an_output_that_is_a_link_stays_one(shop):
    (shop.folder / "link.ptx").symlink_to("target.ptx")
    shop.exec("nvcc", "-ptx", "pack.cu", "-o", "link.ptx")
    assert shop.read("link.ptx") == shop.read("target.ptx")
    assert rules_broken_in(shop.folder / "target.ptx") == set()


def test_no_fix_is_logged_for_a_users_ptx_that_is_embedded_as_it_is(shop):
    shop.run("nvcc", "-ptx", "-arch=sm_90", "pack.cu")
    result = shop.exec("nvcc", "-fatbin", "-gencode=arch=compute_90,code=compute_90", "pack.ptx")
    assert "leaking-pack in pack has a proved fix, which cannot reach" in result.stderr
    assert [(entry["outcome"], entry["applied"]) for entry in shop.log] == [("unchanged", [])]


def test_a_strict_build_leaves_no_refused_ptx_for_make_to_find(shop):
    shop.write("bad.cu", '__global__ void k() { asm volatile("{ .shared .b8 tile[4]; st.shared.u8 [tile+8], 0; }"); }')
    result = shop.exec("nvcc", "-ptx", "bad.cu", options=["--strict"], status=1)
    assert summary_of(result) == "1 module checked, 0 fixed, 1 refused"
    assert not (shop.folder / "bad.ptx").exists()


def test_link_time_optimisation_is_a_bypass(shop):
    shop.write("clean.cu", CLEAN)
    compile_it, link = ("nvcc", "-arch=sm_80", "-dlto", "-dc", "clean.cu"), ("nvcc", "-arch=sm_80", "-dlink", "clean.o")
    bypassed = "0 fixed, 1 bypassed (link-time optimisation)"
    assert summary_of(shop.exec(*compile_it, options=["--strict"], status=2)) == f"0 modules checked, {bypassed}"
    assert summary_of(shop.exec(*compile_it)) == f"1 module checked, {bypassed}"
    assert summary_of(shop.exec(*link, "-dlto", options=["--strict"], status=1)) == f"0 modules checked, {bypassed}"
    assert summary_of(shop.exec(*link, options=["--strict"])) == "0 modules checked, 0 fixed"
