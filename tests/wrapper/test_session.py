"""What `ptxrw exec` does while its command runs: the warm workers, the signals and the report."""

import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path
from select import select

import pytest
from support.builds import HAZARD, PTXRW, Workshop, script, summary_of
from support.kernels import CORPUS, kernel, line_of

import ptxrw

ASSEMBLE = '"$TRITON_PTXAS_PATH" -arch=sm_90'
ROUNDING = (
    "ld.param.u64 %d0, [src]; ld.global.b16 %h1, [%d0]; fma.{}.bf16 %h2, %h1, %h1, %h1; st.global.b16 [%d0], %h2;"
)
# A plug-in's rule runs inside a worker. It notes the process, and acts on the kernel's name.
PLUG_IN = """
import ctypes, os
from ptxrw.findings import Category
from ptxrw.rewrite.passes import rule

@rule("spy", Category.HAZARD)
def spy(subject):
    "Notes the process that runs it."
    name = subject.routine.name
    if name != "k":
        with open(os.path.join(os.path.dirname(__file__), "processes"), "a") as notes:
            print(os.getpid(), file=notes)
    if name == "crash":
        ctypes.string_at(0)
    if name == "hang":
        ctypes.PyDLL(None).sleep(600)
    return iter(())
"""
COUNT_SIGNALS = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN, signal.SIGRTMAX])
print(flush=True)
count = 0
while signal.sigwait([signal.SIGRTMIN, signal.SIGRTMAX]) == signal.SIGRTMIN:
    count += 1
print(count)
"""


@pytest.fixture
def shop(tmp_path):
    ptxas = script(tmp_path / "ptxas", '[ "$1" != --version ] || echo "release 13.0, V13.0.88"')
    temporary = tmp_path / ("a long name for a folder, such that a socket's address could not hold it " * 2)
    temporary.mkdir()
    shop = Workshop(tmp_path, PTXRW_PTXAS=ptxas, TMPDIR=temporary)
    shop.temporary = temporary
    shop.write("hazard.ptx", HAZARD)
    shop.write("clean.ptx", (CORPUS / "llvm/gcd.ptx").read_text())
    return shop


def with_spy(shop, *names):
    """Returns the variables that install the plug-in, and a script that assembles an empty kernel of each name."""
    shop.write("spy.py", PLUG_IN)
    (shop.folder / "spy-1.dist-info").mkdir()
    shop.write("spy-1.dist-info/METADATA", "Name: spy\nVersion: 1\n")
    shop.write("spy-1.dist-info/entry_points.txt", "[ptxrw.passes]\nspy = spy\n")
    for name in names:
        shop.write(f"{name}.ptx", f".version 8.0\n.target sm_80\n.entry {name}() {{ ret; }}\n")
    path = os.pathsep.join(filter(None, [str(shop.folder), os.environ.get("PYTHONPATH")]))
    return {"PYTHONPATH": path}, " && ".join(f"{ASSEMBLE} {name}.ptx" for name in names)


def has_ended(process):
    try:
        handle = os.pidfd_open(int(process))
    except ProcessLookupError:
        return True
    with os.fdopen(handle, "rb", buffering=0) as watched:
        return bool(select([watched], [], [], 60)[0])


def parent_of(process):
    return int(Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[1])


def test_one_worker_serves_module_after_module_and_is_gone_at_the_end(shop):
    variables, build = with_spy(shop, "first", "second", "third")
    assert summary_of(shop.exec("sh", "-c", build, **variables)) == "3 modules checked, 0 fixed"
    (worker,) = set(shop.read("processes").split())
    assert has_ended(worker)
    assert list(shop.temporary.iterdir()) == []


@pytest.mark.parametrize(("name", "cause"), [("crash", "Segmentation fault"), ("hang", "did not finish within 1 s")])
def test_a_worker_that_fails_costs_one_module(shop, name, cause):
    variables, _ = with_spy(shop, name)
    limit = "PTXRW_TIMEOUT=1" if name == "hang" else ""
    build = f"{ASSEMBLE} clean.ptx && {limit} {ASSEMBLE} {name}.ptx && {ASSEMBLE} hazard.ptx"
    result = shop.exec("sh", "-c", build, **variables)
    assert cause in result.stderr
    assert summary_of(result) == "2 modules checked, 1 fixed, 1 unchecked"


def test_the_build_is_checked_all_the_same_once_the_server_is_dead(shop):
    variables, build = with_spy(shop, "first")
    build = f"{build}; echo; read line; {ASSEMBLE} hazard.ptx"
    with shop.start(PTXRW, "exec", "sh", "-c", build, **variables) as process:
        process.stdout.readline()
        os.kill(parent_of(int(shop.read("processes"))), signal.SIGKILL)
        assert process.communicate("\n", 120)[1] == "ptxrw: 2 modules checked, 1 fixed\n"
    assert list(shop.temporary.iterdir()) == []


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL), (os.killpg, signal.SIGKILL)],
)
def test_a_signal_ends_the_command_and_leaves_nothing(shop, send, number):
    variables, build = with_spy(shop, "first")
    with shop.start(PTXRW, "exec", "sh", "-c", f"{build}; echo $$; exec sleep 600", new_group=True, **variables) as run:
        command, worker = run.stdout.readline(), int(shop.read("processes"))
        server, (folder,) = parent_of(worker), shop.temporary.iterdir()
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        send(run.pid, number)
        assert run.wait(60) == -number
        assert all(map(has_ended, (command, worker, server)))
    assert list(shop.temporary.iterdir()) == []


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_command_once(shop, send):
    """Real-time signals queue, the lowest first, so a second delivery would be counted."""
    with shop.start(PTXRW, "exec", sys.executable, "-c", COUNT_SIGNALS, new_group=True) as process:
        process.stdout.readline()
        send(process.pid, signal.SIGRTMIN)
        os.kill(process.pid, signal.SIGRTMAX)
        assert process.communicate(timeout=60)[0] == "1\n"


def test_the_command_inherits_descriptors_and_is_seen_to_close_its_output(shop):
    build = f"{PTXRW} exec sh -c 'echo third >&3; exec 3>&- >&-; read line' 3>&1"
    with shop.start("sh", "-c", f"exec {build}") as process:
        assert process.stdout.read() == "third\n"
        process.stdin.write("\n")
    assert process.returncode == 0


def test_a_known_miscompile_is_printed_though_the_compiler_hides_it_and_fails_a_strict_build(shop):
    shop.write("k.ptx", text := kernel(ROUNDING.format("rz")))
    shop.write("twin.ptx", kernel(ROUNDING.format("rn")))
    hiding = ("sh", "-c", f'{ASSEMBLE} "$0" 2>/dev/null; true')
    assert f"warning: k.ptx:{line_of(text, 'fma')}: ptxas-bf16-rounding" in shop.exec(*hiding, "k.ptx").stderr
    strict = shop.exec(*hiding, "k.ptx", options=["--strict"], status=1)
    assert "error: k.ptx: errors are left" in strict.stderr
    assert summary_of(strict) == "1 module checked, 0 fixed, 1 refused"
    assert shop.exec(*hiding, "twin.ptx", options=["--strict"]).stderr == "ptxrw: 1 module checked, 0 fixed\n"


def test_an_inner_build_counts_for_the_outer_one(shop):
    result = shop.exec("sh", "-c", f"{ASSEMBLE} clean.ptx; {PTXRW} exec {ASSEMBLE} hazard.ptx")
    assert result.stderr.splitlines() == ["ptxrw: 1 module checked, 1 fixed", "ptxrw: 2 modules checked, 1 fixed"]


def test_a_compiler_that_runs_in_a_cleared_environment_is_detected(shop):
    (shop.folder / "tools").mkdir()
    cicc = shutil.copy("/bin/sh", shop.folder / "tools/cicc")
    with shop.start(PTXRW, "exec", "--strict", "env", "-i", "A=1", cicc, "-c", "read line") as process:
        assert "bypasses ptxrw (nvcc)" in process.stderr.readline()
        process.stdin.write("\n")
        process.stdin.flush()
        assert process.stderr.read().endswith("1 bypassed (nvcc)\n")
    assert process.returncode == 2


def test_a_session_from_python(shop, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(shop.folder / "data"))
    build = ptxrw.prepare_build(["sh", "-c", f"{ASSEMBLE} hazard.ptx"], ptxas=shop.folder / "ptxas")
    with ptxrw.BuildSession(build) as session:
        subprocess.run(build.command, env=session.environment, cwd=shop.folder, check=True)
    assert (session.summary.checked, session.summary.fixed, session.summary.strict_status) == (1, 1, 0)
