"""The variables, the log and the exit statuses of a build, with a script for an assembler."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support.builds import HAZARD, PTXRW, WRAPPER, script
from support.cli import document
from support.kernels import CORPUS, elementwise

import ptxrw
from ptxrw.launch import launch_from_json

BANNER = "ptxas: NVIDIA (R) Ptx optimizing assembler\nCuda compilation tools, release 12.9, V12.9.86"
LOST_NEGATION = "neg.s32 %r3, %r1; max.s32 %r4, %r0, %r3; ld.global.b32 %r5, [%d3]; max.s32 %r2, %r4, %r5;"


@pytest.fixture
def ptxas(tmp_path):
    return script(tmp_path / "toolkit/bin/ptxas", f'if [ "$1" = --version ]; then echo "{BANNER}"; fi')


def started(*command, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def entries(log):
    return [json.loads(line) for line in Path(log).read_text().splitlines()]


def test_the_log(ptxas):
    Path("k.ptx").write_text(HAZARD)
    assert started(WRAPPER, "k.ptx", PTXRW_PTXAS=ptxas).returncode == 0
    (entry,) = entries("cache/builds.jsonl")
    assert {"time", "input", "findings", "not_checked"} <= entry.keys()
    assert (entry["ptxas"], entry["release"]) == (str(ptxas), "12.9.86")
    assert (entry["outcome"], entry["kernels"]) == ("fixed", ["halve_rows"])
    (applied,) = entry["applied"]
    assert (applied["function"], applied["rule"]) == ("halve_rows", "leaking-pack")
    assert {"diff", "evidence"} <= applied["fix"].keys()


def test_the_variables_of_the_wrapper(ptxas):
    Path("k.ptx").write_text(elementwise("mov.u8 %h1, 0; mov.b32 %r2, %r1;"))
    Path("lenient.toml").write_text('ignore = ["isa"]')
    settings = {"PTXRW_PTXAS": ptxas, "PTXRW_LOG": "log.jsonl", "PTXRW_STRICT": 1, "PTXRW_NO_CACHE": 1}
    assert started(WRAPPER, "k.ptx", PTXRW_CONFIG="lenient.toml", **settings).returncode == 0
    assert started(WRAPPER, "k.ptx", PTXRW_TIMEOUT=1e-6, **settings).returncode == 2
    log = entries("log.jsonl")
    assert [(entry["outcome"], "cause" in entry) for entry in log] == [("unchanged", False), ("failed", True)]
    assert list(Path("cache").rglob("*")) == []


def test_each_option_of_exec_sets_its_variable(ptxas, tmp_path):
    Path("mine.toml").write_text("deep = true")
    options = ["--strict", "--log", "log", "--timeout", "7", "--ptxas", ptxas, "--config", "mine.toml", "--no-cache"]
    names = ["STRICT", "LOG", "TIMEOUT", "PTXAS", "CONFIG", "NO_CACHE"]
    process = started(PTXRW, "exec", *options, "--", "printenv", *(f"PTXRW_{name}" for name in names))
    strict, log, timeout, assembler, config, no_cache = process.stdout.splitlines()
    assert (strict, float(timeout), no_cache) == ("1", 7, "1")
    assert [Path(log), Path(assembler), Path(config)] == [tmp_path / "log", ptxas, tmp_path / "mine.toml"]


@pytest.mark.parametrize(("command", "status"), [("./plain", 126), ("./missing", 127)])
def test_a_command_that_cannot_be_started(command, status):
    Path("plain").touch()
    assert started(PTXRW, "exec", "--", command).returncode == status


def test_the_variables_that_lead_compilers_to_the_wrapper(ptxas, monkeypatch, tmp_path):
    nvcc = script(ptxas.with_name("nvcc"), f"printf '#$ %s={ptxas.parent}\\n' _HERE_ PATH >&2")
    nvcc.with_name("nvcc.profile").touch()
    given = {"CUDA_HOME": nvcc.parents[1], "CUDA_PATH": nvcc.parents[1], "CUDACXX": nvcc, "NVCC": nvcc}
    for name, value in given.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("TORCH_COMPILE_CACHE_KEY_TAG", "mine")
    monkeypatch.delenv("CMAKE_CUDA_COMPILER_LAUNCHER", raising=False)
    environment = ptxrw.prepare_build(["make"]).environment
    names = [*given, "TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH", "CMAKE_CUDA_COMPILER_LAUNCHER"]
    assert [name for name in names if not Path(environment[name]).is_relative_to(tmp_path / "share/ptxrw")] == []
    assert environment["TORCH_COMPILE_CACHE_KEY_TAG"].startswith("mine")
    assert environment["TORCH_COMPILE_CACHE_KEY_TAG"] != "mine"


@pytest.mark.parametrize("variable", ["PTXRW_PTXAS", "PATH", "CUDA_HOME", "CUDA_PATH"])
def test_where_ptxas_is_looked_for(variable, ptxas, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "nowhere"))
    monkeypatch.delenv("CUDA_HOME", raising=False)
    monkeypatch.delenv("CUDA_PATH", raising=False)
    monkeypatch.setenv(variable, str({"PTXRW_PTXAS": ptxas, "PATH": ptxas.parent}.get(variable, ptxas.parents[1])))
    ptxas.write_text(ptxas.read_text().replace("if [", ": > asked; if ["))
    findings = ptxrw.lint(elementwise(LOST_NEGATION)).findings
    assert [finding.rule for finding in findings] == ["ptxas-lost-negation"]
    assert Path("asked").exists()


def test_what_confirm_says_of_an_assembler_that_crashes(ptxas):
    script(ptxas, f'if [ "$1" = --version ]; then echo "{BANNER}"; else ulimit -c 0; kill -SEGV $$; fi')
    masked = CORPUS / "triton/masked"
    report = document("confirm", f"{masked}.ptx", "--launch", f"{masked}.json", "--ptxas", ptxas, "--tries", 1)
    assert report["verdict"] == "crash"
    assert {"name", "level", "result", "detail", "buffers"} <= report["kernels"][0]["assemblers"][0].keys()


def test_the_variables_of_a_reductions_test(ptxas):
    launch = launch_from_json({"grid": [1], "block": [1], "args": [{"buffer": "u32", "count": 1}] * 2})
    test = 'grep -q grid "$PTXRW_LAUNCH" && test -d "$TMPDIR" && grep -q popc "$PTXRW_CANDIDATE" && test -f {}'
    ptxrw.reduce(elementwise("popc.b32 %r2, %r1;"), "out", test=test, launch=launch, ptxas=ptxas, jobs=1)
    assert "popc" in Path("out/reduced.ptx").read_text()
    assert isinstance(ptxrw.load_launch("out/launch.json"), ptxrw.Launch)
