"""`lint` over folders, binaries and CUDA source."""

import json
import subprocess
from pathlib import Path

import pytest
from support import demo_rules
from support.cli import document, ptxrw
from support.demo_rules import UNFIXABLE, UNSAFELY_FIXABLE
from support.kernels import kernel
from support.toolchain import program


def test_a_triton_cache_as_it_is(write):
    for folder in ("AAAA", "BBBB"):
        write(f"cache/{folder}/k.ptx", UNFIXABLE)
        for stage in ("k.ttir", "k.cubin", "k.json", "launcher.so"):
            Path("cache", folder, stage).write_bytes(b"\x7fELF")
    write("cache/CCCC/k.ptx", "mov.u32 %r2, 64;", UNFIXABLE, UNSAFELY_FIXABLE)
    outcome = ptxrw("lint", "cache", "-j", 1)
    assert demo_rules.checked == ["k", "k"]
    assert outcome.stdout.count("error[unlucky-constant]") == 1
    assert "also in cache/CCCC/k.ptx" in outcome.stdout
    assert "      2  unlucky-constant  error    in 2 modules\n" in outcome.stdout
    assert "2 modules: 2 errors, 1 warning; 1 duplicate folded" in outcome.stdout
    assert outcome.exit_code == 1
    assert document("lint", "cache")["duplicates"] == {"cache/BBBB/k.ptx": "cache/AAAA/k.ptx"}


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_bad_file_does_not_stop_the_rest(write, jobs):
    write("a.ptx"), write("b.ptx", "?"), write("d.ptx", UNFIXABLE)
    Path("c.ptx").symlink_to("nowhere")
    assert ptxrw("lint", ".", "-j", jobs).exit_code == 2
    report = document("lint", ".", "-j", jobs)
    assert [(error["path"], error["line"]) for error in report["errors"]] == [("b.ptx", 8), ("c.ptx", None)]
    assert [finding["path"] for finding in report["findings"]] == ["d.ptx"]


def test_a_bad_file_beside_clean_ones_is_not_clean(write):
    assert document("lint", write("a.ptx"), "missing.ptx")["verdict"] == "unknown"


def test_a_folder_with_no_ptx_is_not_a_pass():
    outcome = ptxrw("lint", ".")
    assert (outcome.exit_code, outcome.stderr) == (2, "ptxrw: error: .: is a folder with no .ptx file in it\n")


def test_what_is_skipped(write):
    skipped = [".git/k.ptx", "env/lib/k.ptx", "src/build/k.ptx", "src/old/deep/k.ptx", "src/k.gen.ptx"]
    for number, name in enumerate([*skipped, "old/k.ptx", ".triton/k.ptx"]):
        write(name, f"mov.u32 %r1, {number};")
    Path("env/pyvenv.cfg").touch()
    Path("src/loop").symlink_to("..")
    report = document("lint", ".", "--exclude", "build/", "--exclude", "src/old", "--exclude", "*.gen.ptx", "-j", 1)
    assert report["modules"] == [".triton/k.ptx", "old/k.ptx"]


def test_the_modules_in_a_fat_binary(write):
    program("cuobjdump")
    write("old.ptx", target="sm_80"), write("new.ptx", UNFIXABLE)
    images = ["--image3=kind=ptx,sm=80,file=old.ptx", "--image3=kind=ptx,sm=90,file=new.ptx"]
    subprocess.run([program("cuobjdump").with_name("fatbinary"), "--create=k.fatbin", *images], check=True)
    report = document("lint", "k.fatbin", "-j", 1)
    assert report["modules"] == ["k.fatbin#1.sm_80.ptx", "k.fatbin#2.sm_90.ptx"]
    assert [(finding["path"], finding["line"]) for finding in report["findings"]] == [("k.fatbin#2.sm_90.ptx", 8)]
    assert "holds several PTX modules" in ptxrw("verify", "k.fatbin").stderr


def test_a_binary_with_no_ptx():
    outcome = ptxrw("lint", program("cuobjdump"))
    assert outcome.exit_code == 2
    assert "is a binary file with no PTX in it" in outcome.stderr


def test_cuda_source_is_compiled_and_findings_lead_back_to_it():
    program("nvcc")
    path = Path("it's $(odd).cu")
    path.write_text('__global__ void k(int *out) {\n  asm volatile("mov.u32 %0, %1;" : "=r"(*out) : "n"(N));\n}\n')
    (finding,) = document("lint", path, "--nvcc-flag", "-DN=7004", "--target", "sm_90")["findings"]
    assert (Path(finding["origin"]["path"]).name, finding["origin"]["line"]) == (path.name, 2)


def test_an_error_of_nvcc_names_its_line():
    program("nvcc")
    Path("k.cu").write_text('\n#include "missing.h"\n')
    assert ptxrw("lint", "k.cu").stderr.startswith("ptxrw: error: k.cu:2: nvcc: missing.h")


def test_triton_ir_needs_a_target():
    Path("k.ttir").write_text("module {}")
    assert "needs a --target" in ptxrw("lint", "k.ttir").stderr


def test_standard_input_beside_files(write):
    outcome = ptxrw("lint", write("k.ptx"), "-", "-j", 1, stdin=kernel(UNFIXABLE))
    assert (outcome.exit_code, "--> <stdin>:8:1" in outcome.stdout) == (1, True)


@pytest.mark.parametrize("how", ["option", "variable"])
def test_exclude_holds_for_the_files_that_pre_commit_names(write, monkeypatch, how):
    Path("ptxrw.toml").write_text('exclude = ["third_party", "build/old/*"]')
    skipped = [write(name, UNFIXABLE) for name in ("src/third_party/deep/k.ptx", "build/old/k.ptx")]
    assert ptxrw("lint", *skipped).exit_code == 1
    if how == "variable":
        monkeypatch.setenv("PRE_COMMIT", "1")
    forced = ["--force-exclude"] if how == "option" else []
    assert document("lint", *forced, *skipped, write("build/k.ptx"))["modules"] == ["build/k.ptx"]
    outcome = ptxrw("fix", "--in-place", *forced, *skipped)
    assert (outcome.exit_code, "every file is excluded" in outcome.stderr) == (0, True)


def test_the_deep_checks_take_the_launch_beside_each_kernel(write):
    store = (
        "ld.param.u64 %d0, [dst];",
        "ld.param.u32 %r0, [n];",
        "mad.wide.u32 %d1, %r0, 4, %d0;",
        "red.global.add.u32 [%d1], 1;",
    )
    for name, index in (("inside", 3), ("outside", 4)):
        arguments = [0, {"buffer": "u32", "count": 4}, index]
        write(f"k/{name}.ptx", *store).with_suffix(".json").write_text(
            json.dumps({"grid": 1, "block": 1, "args": arguments})
        )
    write("k/cached.ptx", *store).with_suffix(".json").write_text('{"name": "k", "num_warps": 4}')
    for command in (("lint", "--deep"), ("verify",)):
        report = document(*command, "k")
        assert report["launched"] == ["k/inside.ptx", "k/outside.ptx"]
        assert [each["path"] for each in report["findings"] if each["severity"] == "error"] == ["k/outside.ptx"]
    assert document("lint", "k")["launched"] == []
    Path("k/inside.json").write_text('{"grid": 1}')
    assert "k/inside.json:1: the key 'block' is missing" in ptxrw("verify", "k").stderr
