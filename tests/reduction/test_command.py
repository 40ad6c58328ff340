"""`--test`, and with it the folder, the limits and the command line."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support.cli import document, ptxrw
from support.kernels import kernel
from support.launches import buffer

TEXT = kernel("ld.param.u32 %r1, [n]; popc.b32 %r2, %r1; brev.b32 %r3, %r2; clz.b32 %r4, %r3;")
# Passes while `popc` is there. Without it, it leaves a child behind and hangs.
HANGING = "grep -q popc {} || { sleep 600 & echo $! >> pids; wait; }"


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.ptx").write_text(TEXT)


def reduce(*arguments):
    return ptxrw("reduce", "k.ptx", "-o", "out", *arguments)


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


def children_have_ended():
    states = subprocess.run(["ps", "-o", "stat=", *Path("pids").read_text().split()], capture_output=True).stdout
    return all(state.startswith(b"Z") for state in states.split())


@pytest.mark.parametrize("command", ["grep -q brev", "cat {} | grep -q brev", 'grep -q brev "{}"'])
def test_the_path_is_one_word_whatever_it_holds(command, monkeypatch, tmp_path):
    (odd := tmp_path / "a b;$(touch hit)'\"").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(odd))
    assert document("reduce", "k.ptx", "-o", "out", "--test", command)["instructions"] == 1
    assert not Path("hit").exists()
    assert not list(odd.iterdir())


def test_an_original_that_fails_the_test():
    result = reduce("--test", "echo no such thing; grep -q atom")
    assert result.exit_code == 2
    assert "k.ptx: nothing to reduce: the test exits with status 1, not 0; its output ends: no such" in result.stderr


def test_a_file_as_people_save_it_gives_the_same_result():
    reduce("--test", "grep -q brev")
    clean = Path("out/reduced.ptx").read_bytes()
    Path("k.ptx").write_bytes(f"\ufeff// café\n{TEXT}".rstrip().replace("\n", "\r\n").encode())
    assert reduce("--test", "grep -q brev").exit_code == 0
    assert Path("out/reduced.ptx").read_bytes() == clean


def test_a_module_that_is_illegal_keeps_that_fault_alone():
    Path("k.ptx").write_text(TEXT.replace("brev.b32", "brev.f32"))
    assert document("reduce", "k.ptx", "-o", "out", "--test", "grep -q brev.f32")["instructions"] <= 2


def test_what_only_ptxas_would_refuse_is_not_kept():
    Path("ptxas").write_text("#!/bin/sh\ngrep -q clz module.ptx && touch module.cubin\n")
    Path("ptxas").chmod(0o755)
    assert reduce("--test", "grep -q brev", "--ptxas", Path("ptxas").absolute()).exit_code == 0
    assert "clz" in Path("out/reduced.ptx").read_text()


def test_the_launch_is_handed_over_and_its_data_is_copied():
    Path("k.ptx").write_text(kernel("ld.param.u64 %d1, [dst]; ld.global.u32 %r1, [%d1];"))
    np.save("data.npy", np.arange(7, 71, dtype=np.uint32))
    arguments = [0, {"buffer": "u32", "file": "data.npy"}, 3]
    Path("k.json").write_text(json.dumps({"grid": [8], "block": [32], "args": arguments}))
    command = 'grep -q ld.global {} && grep -q npy "$PTXRW_LAUNCH"'
    assert reduce("--test", command, "--launch", "k.json").exit_code == 0
    assert json.loads(Path("out/launch.json").read_text())["args"] == [buffer("u32", 1, file="launch-arg0.npy")]
    assert [np.load(file).tolist() for file in Path("out").glob("*.npy")] == [[7]]


def test_a_candidate_that_hangs_is_dropped_with_its_children():
    result = document("reduce", "k.ptx", "-o", "out", "--test", HANGING, "--candidate-timeout", "0.5", "-j", "4")
    assert result["complete"]
    assert "popc" in Path("out/reduced.ptx").read_text()
    wait_until(children_have_ended)


def test_the_time_limit_leaves_the_best_so_far():
    result = reduce("--test", HANGING, "--timeout", "3")
    assert result.exit_code == 3
    assert "stopped at the time limit" in result.stdout
    assert "popc" in Path("out/reduced.ptx").read_text()
    assert Path("out/report.md").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_an_interruption_leaves_the_best_so_far_and_no_process(number):
    command = [sys.executable, "-m", "ptxrw", "reduce", "k.ptx", "-o", "out", "--test", HANGING]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: Path("pids").exists() and Path("pids").read_text())
        os.kill(process.pid, number)
        assert "the best so far" in process.communicate()[1]
    assert process.returncode == 130
    assert sorted(file.name for file in Path("out").iterdir()) == ["reduced.ptx", "report.md"]
    wait_until(children_have_ended)


def test_files_of_the_user_are_not_overwritten():
    Path("out").mkdir()
    Path("out/launch.json").write_text("mine")
    assert "launch.json: would be overwritten" in reduce("--test", "true").stderr
    Path("out/reduced.ptx").write_text(TEXT)
    assert "is an input" in ptxrw("reduce", "out/reduced.ptx", "-o", "out", "--test", "true").stderr
    assert "k.ptx: is not a folder" in ptxrw("reduce", "k.ptx", "-o", "k.ptx", "--test", "true").stderr
    assert Path("out/launch.json").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give one of"),
        (["--crash", "--test", "true"], "give one of"),
        (["--test", " "], "needs a command"),
        (["--crash", "--launch", "k.json"], "takes no --launch"),
        (["--crash", "--jit"], "--jit needs --miscompile"),
        (["--test", "true", "--ptxas-option", "-g"], "--ptxas-option needs --crash"),
    ],
)
def test_usage(arguments, message):
    result = reduce(*arguments)
    assert result.exit_code == 2
    assert message in result.stderr
