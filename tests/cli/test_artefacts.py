"""Binaries and Triton caches are judged by the ptxas that built them. Real assemblers make every artefact."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.cli import document, ptxrw
from support.kernels import kernel
from support.launches import buffer, launch
from support.pretend_gpu import PretendGpu
from support.toolchain import new_ptxas, old_ptxas, program

from ptxrw import run
from ptxrw.toolchain.cubins import machine_code, provenance_of_cubin
from ptxrw.toolchain.provenance import Provenance


def module(body, target="sm_80"):
    start = "ld.param.u64 %d0, [src]; ld.global.u16 %h1, [%d0]; ld.global.v2.u32 {%r1, %r2}, [%d0+8];"
    return kernel(f"{start}\n{body}\nst.global.u32 [%d0+4], %r9;", "u64 src", target=target, version="8.0")


# ptxas 12.0 gets this wrong, and 13.5 does not.
WIDENED = module("neg.s16 %h3, %h1; cvt.s32.s16 %r9, %h3;")
# Releases 12.6 to 13.3 get this wrong for sm_90, and not for sm_80.
THREE_WAY = module("neg.s32 %r3, %r1; max.s32 %r4, %r1, %r3; max.s32 %r9, %r4, %r2;")
SOUND = module("add.u32 %r9, %r1, %r2;")


def cubin(text, ptxas, arch="sm_80", level=3, flags=()):
    return ptxas.assemble(text, arch, level, options=flags).cubin


def fat_binary(name, text, ptxas=None, archs=("sm_80",), keeps_ptx=True, **settings):
    images = []
    for arch in archs if ptxas else ():
        Path(f"{arch}.cubin").write_bytes(cubin(text, ptxas, arch, **settings))
        images.append(f"--image3=kind=elf,sm={arch[3:]},file={arch}.cubin")
    if keeps_ptx:
        Path("module.txt").write_text(text)
        images.append("--image3=kind=ptx,sm=80,file=module.txt")
    subprocess.run([program("cuobjdump").with_name("fatbinary"), f"--create={name}", *images], check=True)
    return Path(name)


def cache_entry(folder, text, ptxas, flags=(), **settings):
    entry = Path(folder).absolute()
    entry.mkdir(parents=True)
    (entry / "k.ptx").write_text(text)
    (entry / "k.cubin").write_bytes(cubin(text, ptxas, flags=["-lineinfo", *flags]))
    (entry / "k.json").write_text(json.dumps({"hash": "0", "target": {"backend": "cuda", "arch": 80}, **settings}))
    (entry / "__grp__k.json").write_text(json.dumps({"child_paths": {"k.cubin": str(entry / "k.cubin")}}))
    return entry


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def library(name, *parts):
    Path(name).write_bytes(b"\x7fELF".ljust(64, b"\0") + b"".join(parts))
    return name


def found(*arguments):
    report = document(*arguments, "--select", "ptxas", "-j", 1)
    return [(finding["path"], finding["rule"]) for finding in report["findings"]]


@pytest.fixture
def installed(monkeypatch):
    return lambda ptxas: monkeypatch.setenv("PTXRW_PTXAS", str(ptxas.path))


@pytest.mark.parametrize("command", ["lint", "verify"])
def test_a_binary_is_judged_by_its_own_ptxas(command, installed):
    old, new = fat_binary("old", WIDENED, old_ptxas()), fat_binary("new", WIDENED, new_ptxas())
    installed(new_ptxas())
    assert found(command, old) == [("old#1.sm_80.ptx", "ptxas-wide-negation")]
    assert found(command, old, "--ptxas-version", "13.5") == []
    assert "the machine code that runs is what ptxas 12.0 builds for sm_80" in document(command, old)["assumptions"]
    installed(old_ptxas())
    assert found(command, new) == []
    assert len(found(command, fat_binary("for-the-driver", WIDENED))) == 1


def test_a_binary_is_fixed_for_its_own_ptxas(installed):
    installed(new_ptxas())
    assert "neg.s16" not in ptxrw("fix", fat_binary("old", WIDENED, old_ptxas())).stdout
    installed(old_ptxas())
    assert "neg.s16" in ptxrw("fix", fat_binary("new", WIDENED, new_ptxas())).stdout


@pytest.mark.parametrize(("archs", "count"), [(["sm_80"], 0), (["sm_80", "sm_90"], 1), (["sm_90a"], 1), ([], 1)])
def test_a_binary_is_judged_for_its_own_gpus(archs, count):
    assert len(found("lint", fat_binary("k", THREE_WAY, new_ptxas(), archs), "--ptxas-version", "13.0")) == count


def test_the_architecture_can_be_named():
    Path("k.ptx").write_text(THREE_WAY)
    lint = ("lint", "k.ptx", "--ptxas-version", "13.0", "--ptxas-arch")
    assert [len(found(*lint, archs)) for archs in ("sm_80", "sm_90", "sm_80,sm_100a")] == [0, 1, 1]
    assert "'90' is not an architecture" in ptxrw(*lint, "90").stderr


def test_each_fat_binary_of_a_library_has_its_own_ptxas():
    parts = (fat_binary("part", WIDENED, ptxas).read_bytes() for ptxas in (new_ptxas(), old_ptxas()))
    assert found("lint", library("k.so", *parts)) == [("k.so#2.sm_80.ptx", "ptxas-wide-negation")]


def test_an_archive_names_its_members_that_have_no_ptx():
    nvcc = program("nvcc")
    for name, code in (("portable", "compute_80"), ("a_member_with_only_machine_code", "sm_80")):
        Path(f"{name}.cu").write_text(f'extern "C" __global__ void {name[:8]}(int *out) {{ *out = 1; }}')
        subprocess.run([nvcc, "-c", f"{name}.cu", "-gencode", f"arch=compute_80,code={code}"], check=True)
    subprocess.run(["ar", "rcs", "k.a", "a_member_with_only_machine_code.o", "portable.o"], check=True)
    report = document("lint", "k.a", "-j", 1)
    assert (report["verdict"], report["modules"]) == ("unknown", ["k.a#1.sm_80.ptx"])
    assert report["not_checked"] == [
        "k.a: a_member_with_only_machine_code.o: holds only machine code, and no PTX, for a_member"
    ]
    assert ptxrw("lint", "k.a", "--strict").exit_code == 3
    assert document("lint", "portable.o")["verdict"] == "clean"
    subprocess.run(["ar", "d", "k.a", "portable.o"], check=True)
    assert "no PTX in it (a_member_with_only_machine_code.o: only machine code)" in ptxrw("lint", "k.a").stderr
    Path("k.a").write_bytes(Path("k.a").read_bytes()[:-100])
    assert "is a damaged archive" in ptxrw("lint", "k.a").stderr


def test_a_cubin_with_no_kernel_is_no_gap():
    empty = fat_binary("empty", ".version 8.0\n.target sm_80\n.address_size 64\n", new_ptxas(), keeps_ptx=False)
    whole = fat_binary("whole", SOUND, new_ptxas())
    assert document("lint", library("k.so", empty.read_bytes(), whole.read_bytes()))["verdict"] == "clean"


def test_a_fat_binary_that_is_cut_short_is_not_clean():
    whole = fat_binary("whole", SOUND, new_ptxas()).read_bytes()
    assert "cut short" in document("lint", library("k.so", whole, whole[:-40]))["not_checked"][0]


@pytest.mark.parametrize("between", [b"\0", b"", b"expected {} but found {}", b'.file 1 "k}.cu"\n\0\xff'])
def test_ptx_in_plain_strings(between):
    name = library("k.so", b"// {\n", SOUND.encode(), between, WIDENED.encode(), between)
    report = document("lint", name, "--ptxas-version", "12.9", "-j", 1)
    assert (report["modules"], report["not_checked"]) == (["k.so#1.sm_80.ptx", "k.so#2.sm_80.ptx"], [])
    assert [(each["path"], each["line"]) for each in report["findings"]] == [("k.so#2.sm_80.ptx", 9)]


def test_a_string_that_is_no_whole_module_is_named():
    header = b".version 8.0\n.target sm_80\n"
    report = document("lint", library("k.so", header, b"\0", header, b".entry %s() { ret\0", SOUND.encode()))
    assert report["not_checked"] == ["k.so: the string at byte 92 begins as PTX, but is no whole module"]
    assert report["modules"] == ["k.so#1.sm_80.ptx"]


def test_each_entry_of_a_cache_is_judged_by_its_own_ptxas(installed):
    installed(new_ptxas())
    cache_entry("cache/A", WIDENED, new_ptxas()), cache_entry("cache/B", WIDENED, old_ptxas())
    assert found("lint", "cache") == [("cache/B/k.ptx", "ptxas-wide-negation")]


def test_a_cubin_beside_ptx_of_no_cache_says_nothing(installed):
    installed(old_ptxas())
    (cache_entry("build", WIDENED, new_ptxas()) / "k.json").unlink()
    assert len(found("lint", "build")) == 1


def test_a_damaged_cubin_records_nothing_false():
    whole = cubin(SOUND, new_ptxas())
    built = provenance_of_cubin(whole)
    assert (built.release, built.archs) == (new_ptxas().release, ("sm_80",))
    for size in range(0, len(whole), 199):
        assert provenance_of_cubin(whole[:size]) in (built, Provenance())
    for offset in (*range(32, 64, 2), *range(len(whole) - 1000, len(whole), 23)):
        damaged = whole[:offset] + b"\xff" * 8 + whole[offset + 8 :]
        assert provenance_of_cubin(damaged).release in (built.release, None)
        assert set(machine_code(damaged)) <= {".text.k"}


def test_fixing_a_cache_rebuilds_the_cubin(installed):
    installed(new_ptxas())
    entry = cache_entry("cache/A", WIDENED, old_ptxas(), ["-O2"], ptx_options="-O2")
    assert "1 proved fix" in ptxrw("fix", "--in-place", "cache").stderr
    text = (entry / "k.ptx").read_text()
    assert "neg.s16" not in text
    assert machine_code((entry / "k.cubin").read_bytes()) == machine_code(cubin(text, old_ptxas(), level=2))


@pytest.mark.parametrize("trouble", ["a copy", "unknown flags", "another release"])
def test_a_cache_whose_cubin_cannot_be_rebuilt_is_left_alone(trouble):
    entry = cache_entry("A", WIDENED, old_ptxas(), ["-O0"] if trouble == "unknown flags" else [])
    if trouble == "a copy":
        entry = shutil.copytree(entry, "B")
    elif trouble == "another release":
        made = (entry / "k.cubin").read_bytes()
        (entry / "k.cubin").write_bytes(made[:20] + bytes([118]) + made[21:])  # the header's version: 11.8
    before = contents(entry)
    outcome = ptxrw("fix", "--in-place", entry)
    assert (outcome.exit_code, contents(entry)) == (2, before)
    assert "Triton loads k.cubin" in outcome.stderr
    assert "proved fix" not in outcome.stderr


TRITON = """
import sys, triton, triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def k(narrow, wide):
    at = tl.arange(0, 128)
    tl.store(wide + at, (-tl.load(narrow + at)).to(tl.int32))

source = triton.compiler.ASTSource(k, {"narrow": "*i16", "wide": "*i32"})
sys.stdout.buffer.write(triton.compile(source, target=GPUTarget("cuda", 80, 32)).asm["cubin"])
"""


def test_triton_loads_the_fixed_cubin(installed):
    pytest.importorskip("triton")
    installed(new_ptxas())
    Path("build.py").write_text(TRITON)

    def loaded():
        environment = os.environ | {"TRITON_CACHE_DIR": str(Path("cache").absolute())}
        return subprocess.run([sys.executable, "build.py"], env=environment, capture_output=True, check=True).stdout

    before = loaded()
    assert [rule for _, rule in found("lint", "cache")] == ["ptxas-wide-negation"]
    assert ptxrw("fix", "--in-place", "cache").exit_code == 0
    assert machine_code(loaded()) != machine_code(before)
    assert found("lint", "cache") == []


def assemblers(*arguments):
    rows = document("confirm", *arguments, "--tries", 1)["kernels"][0]["assemblers"]
    return [(row["name"], row["level"], row["flags"]) for row in rows]


def test_confirm_takes_the_flags_of_the_build_unless_it_is_given_others(installed):
    installed(old_ptxas())
    binary, name = fat_binary("k", SOUND, new_ptxas(), level=2, flags=["--fmad=false"]), str(new_ptxas())
    assert assemblers(binary) == [(name, 0, ["-fmad=false"]), (name, 2, ["-fmad=false"])]
    given = ("--ptxas-option=-O1", "--ptxas-option=--maxrregcount=32")
    assert assemblers(binary, *given) == [(name, 0, ["--maxrregcount=32"]), (name, 1, ["--maxrregcount=32"])]


def test_run_takes_the_flags_of_the_build(monkeypatch):
    monkeypatch.setattr("ptxrw.gpu.runner.Gpu", lambda _: PretendGpu())
    entry, arguments = cache_entry("A", SOUND, old_ptxas(), enable_fp_fusion=False), launch(buffer("u32", 4))
    assert run(entry / "k.ptx", arguments, device="gpu").ran_on.endswith(f"{old_ptxas()} -O3 -lineinfo -fmad=false")
    assert run(entry / "k.ptx", arguments, device="gpu", jit=True).ran_on.endswith("driver JIT -O3")
    Path("launch.json").write_text('{"grid": 1, "block": 1, "args": [{"buffer": "u32", "count": 4}]}')
    outcome = ptxrw("run", entry / "k.ptx", "--launch", "launch.json", "--device", "gpu", "--ptxas-option=--no-such")
    assert "Unknown option" in outcome.stderr


def test_reduce_takes_the_flags_of_the_build():
    binary = fat_binary("k", SOUND, new_ptxas(), ["sm_90"], level=1, flags=["--maxrregcount=32"])
    Path("ptxas").write_text('#!/bin/sh\necho "release 13.5"\ntest "$1" = --version || { echo "error : $*"; exit 1; }')
    Path("ptxas").chmod(0o755)
    outcome = ptxrw("reduce", binary, "--crash", "--ptxas", "./ptxas", "-o", "out")
    assert "refuses it: -arch=sm_90 -O1 -maxrregcount=32 module.ptx" in outcome.stderr
