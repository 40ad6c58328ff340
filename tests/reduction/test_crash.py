import os
import shlex
import subprocess
from random import Random

import pytest
from support.cli import document, ptxrw
from support.kernels import kernel
from support.toolchain import new_ptxas, old_ptxas

from ptxrw.reduction.conditions.crash import CrashRate

# ptxas 12.0 dies, in about half of its runs, on a half-precision atomic whose operand is the top of a vector load.
ATOMIC = kernel(
    """
    ld.param.u64 %d1, [src]; ld.param.u64 %d2, [dst];
    ld.global.v4.b32 {%r4, %r5, %r6, %r7}, [%d1];
    mov.b32 {%h1, %h2}, %r4;
    atom.global.add.noftz.f16 %h3, [%d2], %h2;
    st.global.b32 [%d2+8], %r5;
    """,
    target="sm_80",
    version="8.5",
)
TWO_FAULTS = kernel("ld.param.u32 %r1, [n]; popc.b32 %r2, %r1; brev.b32 %r3, %r2; clz.b32 %r4, %r3;")


def pretend_ptxas(folder, script):
    """A script that sees the module as `module.ptx`, and that assembles it unless it exits first."""
    path = folder / "ptxas"
    path.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec echo V12.1.0\n{script}\ntouch module.cubin\n')
    path.chmod(0o755)
    return path


def reproduce(folder, ptxas):
    script = ["sh", folder / "reproduce.sh"]
    return subprocess.run(script, env=os.environ | {"PTXAS": str(ptxas.path)}, capture_output=True, text=True)


def test_the_script_shows_a_real_crash(tmp_path):
    (source := tmp_path / "k.ptx").write_text(ATOMIC)
    folder = tmp_path / "bug report"
    # The crash is random, and a good candidate is lost one time in ten, so the size of the result is not asserted.
    assert document("reduce", source, "--crash", "--ptxas", old_ptxas().path, "-o", folder, "-j", 1)["complete"]
    assert "SIGSEGV" in (folder / "report.md").read_text()
    assert (folder / "reduced.ptx").read_text().startswith(".version 8.0")
    assert "failed with status 139" in reproduce(folder, old_ptxas()).stdout
    assert reproduce(folder, new_ptxas()).returncode == 0
    assert not any(
        str(place) in file.read_text() for file in folder.iterdir() for place in (tmp_path, old_ptxas().path)
    )


def test_a_crash_in_every_other_run_is_reduced(tmp_path):
    (source := tmp_path / "k.ptx").write_text(TWO_FAULTS)
    toggle = shlex.quote(str(tmp_path / "crashed"))
    script = f"grep -q brev module.ptx && ! rm {toggle} 2>/dev/null && touch {toggle} && kill -SEGV $$"
    ptxas = pretend_ptxas(tmp_path, script)
    result = document("reduce", source, "--crash", "--ptxas", ptxas, "-o", tmp_path / "out", "-j", 1)
    assert (result["instructions_before"], result["instructions"]) == (5, 1)
    assert "brev" in (tmp_path / "out/reduced.ptx").read_text()


def test_another_crash_does_not_count(tmp_path):
    (source := tmp_path / "k.ptx").write_text(TWO_FAULTS)
    ptxas = pretend_ptxas(tmp_path, "grep -q brev module.ptx && kill -SEGV $$\nkill -ABRT $$")
    assert document("reduce", source, "--crash", "--ptxas", ptxas, "-o", tmp_path / "out")["instructions"] == 1
    assert "brev" in (tmp_path / "out/reduced.ptx").read_text()


def test_options_reach_ptxas_and_the_script(tmp_path):
    (source := tmp_path / "k.ptx").write_text(TWO_FAULTS)
    ptxas = pretend_ptxas(tmp_path, '[ "$1 $2 $3" = "-arch=sm_90a -O1 --flag=a b" ] && kill -SEGV $$')
    settings = ["--target", "sm_90a", "-O", "1", "--ptxas-option", "--flag=a b"]
    assert ptxrw("reduce", source, "--crash", "--ptxas", ptxas, *settings, "-o", tmp_path / "out").exit_code == 0
    assert "-arch=sm_90a -O1 '--flag=a b'" in (tmp_path / "out/reproduce.sh").read_text()


@pytest.mark.parametrize(
    ("script", "cause"),
    [("", "did not crash in 100 runs"), ("echo 'ptxas fatal : no good'; exit 255", "refuses it: no good")],
)
def test_an_original_that_does_not_crash(tmp_path, script, cause):
    (source := tmp_path / "k.ptx").write_text(TWO_FAULTS)
    result = ptxrw("reduce", source, "--crash", "--ptxas", pretend_ptxas(tmp_path, script), "-o", tmp_path / "out")
    assert result.exit_code == 2
    assert cause in result.stderr
    assert not (tmp_path / "out").exists()


def share_accepted(original, rate):
    random, accepted = Random(1), 0
    for _ in range(1000):
        seen = CrashRate()
        while (verdict := seen.matches(original)) is None:
            seen = seen.after(crashed=random.random() < rate)
        accepted += verdict
    return accepted / 1000


@pytest.mark.parametrize("original", [CrashRate(12, 12), CrashRate(12, 24), CrashRate(5, 100)], ids=str)
def test_candidates_must_crash_about_as_often_as_the_original(original):
    rate = original.crashes / original.runs
    assert share_accepted(original, rate) > 0.88
    assert share_accepted(original, rate / 4) < 0.02


def test_a_certain_crash_costs_one_run_to_rule_out():
    assert CrashRate(0, 1).matches(CrashRate(12, 12)) is False
