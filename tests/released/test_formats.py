"""Files that release 0.1.0 read or wrote open whole. Never regenerate those in data/: users still have theirs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.builds import script
from support.cli import document
from support.cli import ptxrw as command
from support.kernels import CORPUS, elementwise

import ptxrw
from ptxrw.launch import launch_from_json, launch_to_json, save_launch

DATA = Path(__file__).with_name("data")
ACCEPTED = DATA / "accepted_0007.ptx"
OPTIONS = ptxrw.Options(ptxas_release=ptxrw.Release.parse("12.8"))

# In the order in which echo.ptx stores them.
ECHOED = [200, 0x3F000000, 0x3C00, 0x3F00, 3, 0, 0x3FC00000, 0xFFFFFFFE, 1, 5, 9, 9, 5, 77, 48, 2, 2]
BUFFERS = {
    "arg0": np.uint32(ECHOED),
    "arg9": np.int32([1, -2, 3, 50, -2, 60, 70]),
    "arg10.1": np.uint8([8, 9]),
    "arg11": np.uint32([0x7FFFFFFF, 0x7F800000, 0xFF800000, 0x80000000, 0x7FC00001, 0x3DCCCCCD]).view(np.float32),
    "arg12": np.int16([1, -2, 3, 4]),
    "arg13": np.uint16([0x4241, 0x4443]),
    # These two are free, so they follow from `seed` and `random`.
    "arg14": np.frombuffer(
        bytes.fromhex("4a9d1cba01000080dbc8cd9216b96fe8f58fccac1ae87e1805fe8772f5650664"), np.uint32
    ),
    "arg15": np.frombuffer(bytes.fromhex("afb400380084ae330038a937be4103c2"), np.float16),
    "arg16": np.uint64([2**64 - 1]),
    "arg17": np.int8([-1]),
    "arg18": np.int64([-5]),
    "arg19": np.float64([0.1]),
    "arg20": np.uint16([0x3FC0]),
    "arg21": np.uint8([0x3C]),
    "arg22": np.uint8([0x3E]),
    "arg23": np.uint8([2]),
    "arg24": np.uint16([2, 0x4000]),
    "arg25": np.uint32([2, 0x40000000]),
    "arg26": np.uint64([2, 0x4000000000000000]),
    "spill": np.uint32([77]),
}
# A kernel's body, the rule that applies to it, and a piece of the replacement.
PEEPHOLES = [
    ("shl.b32 %r3, %r1, 2; shl.b32 %r2, %r3, 3;", "join-shifts", "shl.b32 %r2, %r1, 5;"),
    ("mul.lo.s32 %r2, 8, %r1;", "cheap-product", "shl.b32 %r2, %r1, 3;"),
    ("mul.lo.s32 %r2, %r1, -1;", "cheap-product", "neg.s32 %r2, %r1;"),
    ("mul.lo.u32 %r2, %r1, 3;", "cheap-product", "add.u32 %r2, "),
    ("max.u32 %r2, %r1, %r1;", "idempotent", "mov.b32 %r2, %r1;"),
    (
        "mov.b32 {%h1, %h2}, %r1; mov.b32 %r3, {%h2, %h1}; mov.b32 {%h3, _}, %r3; cvt.u32.u16 %r2, %h3;",
        "low-half",
        "mov.b16 %h3, %h2;",
    ),
    ("cvt.u16.u32 %h1, %r1; cvt.u32.u8 %r2, %h1;", "low-byte", "and.b32 %r2, "),
    ("sub.u32 %r2, %r0, %r0;", "thread-index", "mov.u32 %r2, 0;"),
]


def bits(buffers):
    return {name: (array.dtype, array.tobytes().hex()) for name, array in buffers.items()}


@pytest.mark.parametrize("name", ["launch.json", "launch_as_written.json"])
def test_every_field_of_a_launch_reaches_the_kernel(name):
    assert bits(ptxrw.run(DATA / "echo.ptx", DATA / name)) == bits(BUFFERS)


def test_a_launch_is_written_as_the_release_wrote_it():
    shutil.copytree(DATA, ".", dirs_exist_ok=True)
    written = json.loads(Path("launch_as_written.json").read_text())
    launch = ptxrw.load_launch("launch.json")
    save_launch(launch, "saved.json")
    assert json.loads(Path("saved.json").read_text()) == written
    assert launch_to_json(launch) == launch_to_json(launch_from_json(written)) == written


def test_every_rule_of_a_rules_file_is_proved():
    report = ptxrw.prove(DATA / "house.rules", timeout=60)
    assert isinstance(report, ptxrw.ProofReport)
    assert (report.verdict, len(report.rules)) == (ptxrw.Verdict.EQUIVALENT, 6)


@pytest.mark.parametrize(("body", "rule", "replacement"), PEEPHOLES)
def test_every_case_of_a_rules_file_applies(body, rule, replacement):
    repair = ptxrw.fix(elementwise(body), options=ptxrw.Options(select=(rule,), rule_files=(DATA / "house.rules",)))
    assert [(each.rule, each.category, each.severity) for each in repair.applied] == [(rule, "cleanup", "note")]
    assert replacement in repair.source.text


@pytest.mark.parametrize(
    "body",
    ["shl.b32 %r3, %r1, 20; shl.b32 %r2, %r3, 20;", "shl.b32 %r3, %r1, 2; shl.b32 %r4, %r3, 3; add.u32 %r2, %r3, %r4;"],
)
def test_each_condition_of_a_rule_counts(body):
    options = ptxrw.Options(select=("join-shifts",), rule_files=(DATA / "house.rules",))
    assert ptxrw.lint(elementwise(body), options=options).findings == ()


def test_the_explanation_of_a_rule():
    page = command("explain", "join-shifts", "--rules", DATA / "house.rules").stdout
    assert "Two shifts to the left are one.\n\nThe rest is **Markdown**." in page


@pytest.mark.parametrize(("name", "header"), [("ptxrw.toml", ""), ("pyproject.toml", "[tool.ptxrw]\n")])
def test_every_key_of_a_configuration_arrives(name, header, tmp_path):
    shutil.copy(DATA / "house.rules", ".")
    Path(name).write_text(header + (DATA / "ptxrw.toml").read_text())
    config = ptxrw.load_config(tmp_path / name)
    assert isinstance(config, ptxrw.Config)
    assert ptxrw.find_config() == config
    assert config.options == ptxrw.Options(
        select=("hazard", "ptxas", "join-shifts"),
        ignore=("crossed-halves",),
        rule_files=(tmp_path / "house.rules",),
        deep=True,
        unsafe_fixes=True,
        ptxas_release=ptxrw.Release.parse("12.8"),
        timeout=90.5,
    )


@pytest.fixture
def _configured(_empty_project):
    shutil.copytree(DATA, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("echo.ptx"))


@pytest.mark.usefixtures("_configured")
def test_the_keys_that_choose_what_is_checked_and_shown():
    for folder in ("src/third_party", "build/old"):
        Path(folder).mkdir(parents=True)
        shutil.copy(CORPUS / "masked_pack.ptx", folder)
    Path("shifts.ptx").write_text(elementwise(PEEPHOLES[0][0]))
    report = document("lint", ".", "--no-deep")
    assert ([finding["rule"] for finding in report["findings"]], report["baselined"]) == (["join-shifts"], 1)
    assert "index-overflow" in command("lint", CORPUS / "triton/scalar_pointer.ptx").stdout
    assert not Path("cache").exists()


@pytest.mark.usefixtures("_configured")
def test_the_keys_that_choose_the_exit_status():
    warned = ["lint", "-", "--select", "ptxas"]
    assert command(*warned, "--fail-on", "warning", stdin=ACCEPTED.read_text()).exit_code == 1
    assert command(*warned, stdin=ACCEPTED.read_text()).exit_code == 0
    assert command("lint", "-", stdin=elementwise("mov.b32 %r2, %r1; brkpt;")).exit_code == 3


@pytest.mark.usefixtures("_configured")
def test_the_keys_that_reach_nvcc(monkeypatch, tmp_path):
    nvcc = script(tmp_path / "bin/nvcc", f'echo "$@" > "{tmp_path}/asked"; exit 1')
    monkeypatch.setenv("PATH", str(nvcc.parent))
    Path("k.cu").write_text("__global__ void k() {}")
    command("lint", "k.cu")
    assert "sm_80" in Path("asked").read_text()
    assert "-DROWS=4" in Path("asked").read_text().split()


@pytest.mark.usefixtures("_configured")
def test_the_number_of_jobs_is_kept():
    config = ptxrw.find_config()
    Path("ptxrw.toml").write_text((DATA / "ptxrw.toml").read_text().replace("jobs = 1", "jobs = 2"))
    assert ptxrw.find_config() != config


def test_a_baseline_silences_its_findings():
    assert len(ptxrw.lint(ACCEPTED, options=OPTIONS).findings) == 5
    report = document("lint", ACCEPTED, "--ptxas-version", "12.8", "--baseline", DATA / "baseline.json")
    assert (report["verdict"], report["findings"], report["baselined"]) == ("clean", [], 5)


def test_a_baseline_outlasts_renumbering_and_counts_its_findings():
    text = ACCEPTED.read_text().replace("0123abcd", "fedc9876").replace("BB0_9", "BB1_2").replace("%rs1", "%rs3")
    moved = ptxrw.Source("elsewhere/accepted_0123.ptx", "\n" + text.replace("    bra", "    mov.u8 %rs0, 0;\n    bra"))
    report = ptxrw.lint(moved, options=OPTIONS, baseline=ptxrw.Baseline.load(DATA / "baseline.json"))
    assert ([finding.excerpt.strip() for finding in report.findings], report.baselined) == (["mov.u8 %rs0, 0;"], 5)


def test_a_baseline_is_written_as_the_release_wrote_it():
    command("lint", ACCEPTED, "--ptxas-version", "12.8", "--write-baseline", "written.json")
    assert Path("written.json").read_text() == (DATA / "baseline.json").read_text()
