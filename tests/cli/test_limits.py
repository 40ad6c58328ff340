"""Time, memory and signals. What never ends is planted, so no test depends on the machine's speed to pass."""

import gc
import json
import os
import resource
import select
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.cli import document, ptxrw
from support.demo_rules import ENDLESS, FIXABLE, FIXED, GREEDY, STUCK, UNFIXABLE
from support.kernels import elementwise, kernel

import ptxrw as package
from ptxrw.budget import TIME_IS_UP
from ptxrw.children import interrupting_other_threads
from ptxrw.machine.batch import Batch
from ptxrw.machine.grid import Grid
from ptxrw.undecided import Cause

LIMITS = (1, 4, 16, 40)  # in seconds; the next is tried if a busy machine has not even done the quick part
LAUNCH = '{"grid": [1], "block": [1], "args": [0, 0, 0]}'


@pytest.fixture
def _warm(write, monkeypatch):
    """Loads the rules, so that a short limit is not spent on that."""
    ptxrw("verify", write("warm.ptx", FIXABLE), "--no-cache")
    monkeypatch.setattr("ptxrw.limits.GRACE_SECONDS", 0.2)


@pytest.fixture
def endless_tool(tmp_path, monkeypatch):
    """Makes nvcc and ptxas programs with a temporary file and a child. Gives a pipe that the child holds open."""
    tools, scratch, pipe = tmp_path / "tools", tmp_path / "scratch", tmp_path / "pipe"
    tools.mkdir(), scratch.mkdir(), os.mkfifo(pipe)
    for name in ("nvcc", "slow-ptxas"):
        script = f'#!/bin/sh\n[ "$1" = --version ] || mktemp\n(echo started; exec sleep 100) > {pipe} &\nwait\n'
        (tools / name).write_text(script)
        (tools / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    Path("k.cu").write_text("__global__ void k() {}")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as reader:
        yield reader
    assert list(scratch.iterdir()) == []


def next_from(pipe):
    """What the child writes next, which is nothing once it is gone."""
    assert select.select([pipe], [], [], 60)[0]
    return pipe.read(100)


@pytest.mark.usefixtures("_warm")
@pytest.mark.parametrize(("fault", "jobs"), [(ENDLESS, 1), (STUCK, 2)])
def test_an_endless_module_is_unknown_and_the_others_are_checked(write, fault, jobs):
    others = [write(f"k{number}.ptx", f"mov.u32 %r2, {number};", UNFIXABLE) for number in range(8)]
    for seconds in LIMITS:
        report = document("lint", write("endless.ptx", fault), *others, "--timeout", seconds, "-j", jobs, "--no-cache")
        if len(report["not_checked"]) == 1:
            break
    assert [finding["path"] for finding in report["findings"]] == list(map(str, others))
    assert report["not_checked"] == [f"endless.ptx: {TIME_IS_UP}"]


@pytest.mark.usefixtures("_warm")
@pytest.mark.parametrize("command", ["lint", "verify", "fix"])
def test_a_rule_that_ignores_its_budget_is_stopped(write, command):
    outcome = ptxrw(command, write("k.ptx", ENDLESS), "--timeout", 0.3, "--strict", "--format", "json")
    assert (outcome.exit_code, json.loads(outcome.stdout)["verdict"]) == (3, "unknown")
    assert signal.getsignal(signal.SIGALRM) is signal.SIG_DFL


@pytest.mark.usefixtures("_warm")
def test_the_limit_of_a_configuration_is_for_each_module(write):
    for seconds in LIMITS:
        Path("ptxrw.toml").write_text(f"timeout = {seconds / 2}")
        outcome = ptxrw("fix", "-i", write("a.ptx", ENDLESS), path := write("b.ptx", FIXABLE), "-j", 1, "--strict")
        if FIXED in path.read_text():
            break
    assert (outcome.exit_code, FIXED in path.read_text()) == (3, True)


@pytest.mark.usefixtures("_warm")
def test_the_time_limit_covers_reading_the_configuration():
    os.mkfifo("pipe.rules")
    Path("ptxrw.toml").write_text('rules = ["pipe.rules"]\nselect = ["mine"]')
    assert ptxrw("lint", "warm.ptx", "--timeout", 0.1).exit_code == 3


@pytest.mark.usefixtures("_warm")
def test_python_can_set_the_limits():
    with package.limited(seconds=0.3):
        report = package.lint(kernel(ENDLESS))
    assert {gap.kind for gap in report.undecided} == {Cause.TIME_LIMIT}


def test_a_baseline_is_not_written_from_an_unfinished_check(write):
    ptxrw("lint", path := write("k.ptx", UNFIXABLE), "--write-baseline", "known.json", "--no-cache")
    before = Path("known.json").read_text()
    ptxrw("lint", path, "--write-baseline", "known.json", "--no-cache", "--timeout", 1e-9, "--ignore", "ptxas")
    assert Path("known.json").read_text() == before


@pytest.mark.usefixtures("_warm")
@pytest.mark.parametrize(
    "arguments",
    [
        "lint k.cu --strict",
        "lint warm.ptx --strict --ptxas slow-ptxas",
        "verify warm.ptx k.cu",
        "fix k.cu",
        "run k.cu --launch launch.json",
        "confirm k.cu",
        "reduce k.cu -o out --test true",
    ],
)
def test_the_time_limit_covers_child_programs(endless_tool, arguments):
    Path("launch.json").write_text(LAUNCH)
    for seconds in LIMITS:
        outcome = ptxrw(*arguments.split(), "--timeout", seconds)
        if said := endless_tool.read(100):
            break
    assert (outcome.exit_code, "time limit" in outcome.output) == (3, True)
    assert (said, next_from(endless_tool)) == (b"started\n", b"")


@pytest.mark.usefixtures("_warm")
@pytest.mark.parametrize("command", ["prove", "verify", "confirm"])
def test_the_time_limit_covers_an_input_that_never_comes(command):
    os.mkfifo("pipe")
    outcome = ptxrw(command, "pipe", "--timeout", 0.1)
    assert (outcome.exit_code, TIME_IS_UP in outcome.stderr) == (3, True)


@pytest.mark.parametrize(
    ("number", "arguments"),
    [
        (signal.SIGTERM, "lint k.cu"),
        (signal.SIGINT, "fix --diff k.cu k.ptx -j 2"),
        (signal.SIGHUP, "fmt k.cu"),
        (signal.SIGKILL, "fix --diff k.cu k.ptx -j 2"),
    ],
)
def test_a_signal_leaves_no_child_and_no_file(write, endless_tool, number, arguments):
    write("k.ptx")
    with subprocess.Popen([sys.executable, "-m", "ptxrw", *arguments.split()], stderr=subprocess.PIPE) as process:
        assert next_from(endless_tool) == b"started\n"
        process.send_signal(number)
        assert process.communicate(timeout=60)[1] == b""
    assert process.returncode == (130 if number == signal.SIGINT else -number)
    assert next_from(endless_tool) == b""


@pytest.mark.usefixtures("_warm")
@pytest.mark.parametrize("jobs", [1, 2])
def test_a_module_past_the_memory_limit_is_unknown_and_is_not_cached(write, jobs):
    paths = write("greedy.ptx", GREEDY), write("k.ptx", UNFIXABLE)
    report = document("lint", *paths, "--memory-limit", 0.05, "-j", jobs)
    assert [finding["path"] for finding in report["findings"]] == ["k.ptx"]
    assert report["not_checked"] == ["greedy.ptx: the memory limit of 0.05 GiB was reached; --memory-limit allows more"]
    assert len(list(Path(os.environ["PTXRW_CACHE_DIR"]).glob("*/*"))) == 1


def test_ctrl_c_reaches_a_program_that_another_thread_waits_for(endless_tool):
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(package.as_source, "k.cu")
        assert next_from(endless_tool) == b"started\n"
        with pytest.raises(KeyboardInterrupt), interrupting_other_threads():
            raise KeyboardInterrupt
        assert next_from(endless_tool) == b""
    assert isinstance(waiting.exception(), package.InputError)


def test_a_slow_reader_gets_the_whole_report(write):
    command = [sys.executable, "-u", "-m", "ptxrw", "lint", write("k.ptx", *["teleport;"] * 400), "--format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert select.select([process.stdout], [], [], 60)[0]
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.4)  # the pipe is full, for several ticks of the timer
        assert len(json.load(process.stdout)["findings"]) == 400


def within_address_space(megabytes, *arguments):
    return subprocess.run(
        [sys.executable, "-m", "ptxrw", *map(str, arguments)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (megabytes * 2**20,) * 2),
        env=os.environ | {"OPENBLAS_NUM_THREADS": "64"},
        capture_output=True,
        text=True,
    )


def test_a_small_lint_fits_in_512_megabytes(write):
    path = write("k.ptx", "ld.param.u64 %d1, [dst]; st.global.u32 [%d1], %r1;")  # it takes the solver
    finished = within_address_space(512, "lint", path)
    assert (finished.returncode, "undefined-value" in finished.stdout) == (1, True)


def test_a_run_frees_its_batches_without_the_collector():
    launch = {"grid": [100], "block": [1024], "args": [{"buffer": "u32", "count": 1024}] * 2}
    gc.collect()
    gc.disable()
    try:
        package.run(elementwise("add.u32 %r2, %r1, 1;"), launch)
        assert [each for each in gc.get_objects() if type(each) in (Batch, Grid)] == []
    finally:
        gc.enable()
