import runpy
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from support import tensor_kernels as tk
from support.kernels import CORPUS, kernel
from support.launches import buffer, launch
from support.pretend_cuda import PretendCuda
from support.pretend_gpu import PretendGpu
from support.programs import program_of
from support.toolchain import new_ptxas

import ptxrw
from ptxrw.budget import UNLIMITED
from ptxrw.gpu.images import Assembler
from ptxrw.launch import save_launch
from ptxrw.reduction.conditions.miscompile import CpuFilter
from ptxrw.reduction.report import miscompile_script

START = """
    ld.param.u64 %d1, [src]; ld.param.u64 %d2, [dst]; ld.param.u32 %r1, [n];
    mov.u32 %r2, %tid.x; mul.wide.u32 %d3, %r2, 4; add.u64 %d1, %d1, %d3; add.u64 %d2, %d2, %d3;
"""
LARGEST = kernel(
    START
    + """
    mov.u32 %r3, 0; mov.u32 %r4, 0;
    again:
    ld.global.u32 %r5, [%d1];
    max.u32 %r4, %r4, %r5;
    add.u32 %r3, %r3, 1;
    setp.lt.u32 %p1, %r3, %r1;
    @%p1 bra again;
    st.global.u32 [%d2], %r4;
    """
)
LAUNCH = launch(buffer("u32", 8), buffer("u32", 8), 3, block=8)
FAULT = {"max.u32": "min.u32"}


@pytest.fixture
def reduce_on(monkeypatch, tmp_path):
    def reduce(gpu, text, given=LAUNCH, **settings):
        monkeypatch.setattr("ptxrw.api.reduce.Gpu", lambda deadline: gpu)
        return ptxrw.reduce(text, tmp_path, miscompile=True, launch=given, ptxas=new_ptxas().path, **settings)

    return reduce


def status_of_script(folder, gpu, monkeypatch):
    program = program_of((folder / "reduced.ptx").read_text())
    driver = PretendCuda(gpu, program, ptxrw.load_launch(folder / "launch.json"))
    monkeypatch.setitem(sys.modules, "cuda.bindings", SimpleNamespace(driver=driver))
    monkeypatch.setattr("signal.alarm", lambda seconds: None)
    monkeypatch.setenv("PTXAS", str(new_ptxas().path))
    with pytest.raises(SystemExit) as ending:
        runpy.run_path(str(folder / "reproduce.py"), run_name="__main__")
    return ending.value.code


def test_a_miscompile_is_reduced_and_the_script_shows_it(reduce_on, tmp_path, monkeypatch, capsys):
    reduction = reduce_on(PretendGpu(FAULT), LARGEST, jobs=2)
    opcodes = [operation.opcode for operation in reduction.reduced.operations]
    assert opcodes == ["ld", "max", "st"]
    assert reduction.reduced.launch.block.volume == 1
    assert "ptxas 13.5.37 -O3 miscompiles" in (tmp_path / "report.md").read_text()
    assert "ptxrw" not in (tmp_path / "reproduce.py").read_text()
    assert status_of_script(tmp_path, PretendGpu(FAULT), monkeypatch) == 1
    assert capsys.readouterr().out.startswith("-O0: right\n-O3: 1 wrong\n  arg1[0] is 0x0, not 0x")
    assert status_of_script(tmp_path, PretendGpu(), monkeypatch) == 0


def test_the_script_has_the_driver_encode_a_tensor_map(tmp_path, monkeypatch):
    text = tk.tensor_kernel(f"{tk.expect()} {tk.load()} {tk.WAIT} {tk.SHOW}")
    given = replace(tk.tensor_launch(), kernel="k")
    save_launch(given, tmp_path / "launch.json")
    files = miscompile_script(program_of(text), given, Assembler(None, 3), "sm_90a", [])
    for name, content in {"reduced.ptx": text.encode(), **files}.items():
        (tmp_path / name).write_bytes(content)
    assert status_of_script(tmp_path, PretendGpu(), monkeypatch) == 0


def test_the_flags_of_ptxas_reach_the_script(reduce_on, tmp_path, monkeypatch):
    short = kernel(START + "ld.global.u32 %r5, [%d1]; max.u32 %r4, %r1, %r5; st.global.u32 [%d2], %r4;")
    reduction = reduce_on(PretendGpu(FAULT), short, ptxas_options=["-O2", "--fmad=false"])
    assert "-O2 --fmad=false miscompiles" in reduction.evidence.title
    assert "2, ['--fmad=false']" in (tmp_path / "reproduce.py").read_text()
    assert status_of_script(tmp_path, PretendGpu(FAULT), monkeypatch) == 1


def test_the_search_does_not_slip_to_a_fault_of_another_kind(reduce_on):
    body = "ld.param.u64 %d1, [out]; not.b32 %r1, 5; brev.b32 %r2, %r1; st.global.v2.u32 [%d1], {%r1, %r2};"
    gpu = PretendGpu({"brev.b32 %r2,": "add.u32 %r2, %r60,", "not.b32": "neg.s32"})
    reduction = reduce_on(gpu, kernel(body, "u64 out"), launch(buffer("u32", 2)))
    assert "brev" in reduction.reduced.text
    assert "left in the registers" in reduction.evidence.seen


def test_a_launch_is_inferred(reduce_on):
    text = kernel("ld.param.u64 %d1, [out]; max.u32 %r1, 3, 4; st.global.u32 [%d1], %r1;", "u64 out")
    assert "max.u32" in reduce_on(PretendGpu(FAULT), text, None).reduced.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LARGEST.replace("max.u32", "add.u32"), "the GPU agrees with the CPU"),
        (LARGEST.replace("mov.u32 %r4, 0;", ""), "the PTX is at fault .an undefined value reaches arg1"),
    ],
    ids=["right", "at fault"],
)
def test_an_original_that_is_not_miscompiled(reduce_on, text, cause):
    with pytest.raises(ptxrw.InputError, match=cause):
        reduce_on(PretendGpu(FAULT), text)


@pytest.mark.parametrize(
    "body",
    [
        "st.global.u32 [%d2], %r9;",
        "setp.eq.u32 %p1, %r9, 0xdeadbeef; selp.u32 %r3, 1, 2, %p1; st.global.u32 [%d2], %r3;",
        "ld.param.u64 %d2, [dst]; st.global.u32 [%d2], %r2;",
        "st.global.u32 [%d2+4], %r2;",
        "st.global.u32 [%d2], %r2; spin: bra spin;",
        "st.global.u32 [%d2], %r2; tex.1d.v4.u32.s32 {%r4, %r5, %r6, %r7}, [%d1, {%r1}];",
    ],
    ids=["undefined", "undefined and rarely seen", "race", "out of bounds", "endless", "opaque"],
)
def test_a_candidate_with_a_fault_of_its_own_is_never_launched(body):
    cpu_filter = CpuFilter(step_limit=500)
    assert cpu_filter.results_of(kernel(START + "st.global.u32 [%d2], %r2;"), LAUNCH, UNLIMITED) is not None
    assert cpu_filter.results_of(kernel(START + body), LAUNCH, UNLIMITED) is None


@pytest.mark.gpu
def test_the_leaking_pack_on_a_gpu(tmp_path):
    source = CORPUS / "masked_pack.ptx"
    reduction = ptxrw.reduce(source, tmp_path, miscompile=True, launch=source.with_suffix(".json"), jobs=4)
    assert reduction.reduced.size.instructions <= 30
    assert subprocess.run([sys.executable, tmp_path / "reproduce.py"]).returncode == 1
