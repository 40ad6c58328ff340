import sys

import pytest
from support.kernels import kernel, line_of
from support.toolchain import assemble, new_ptxas, old_ptxas

from ptxrw import programs
from ptxrw.deadline import Deadline
from ptxrw.errors import UnavailableError, UsageError
from ptxrw.toolchain import AssemblyOutcome, Ptxas, Release, find_all_ptxas, find_ptxas, require_program
from ptxrw.undecided import OutOfBudgetError


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def announcing(path, release):
    return script(path, f"echo 'Cuda compilation tools, release {release.rpartition('.')[0]}, V{release}'")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A machine whose only programs are those that a test puts under the returned folder."""
    monkeypatch.setenv("PATH", f"{tmp_path}/first:{tmp_path}/second")
    monkeypatch.setenv("CUDA_HOME", f"{tmp_path}/toolkit")
    monkeypatch.delenv("CUDA_PATH", raising=False)
    monkeypatch.delenv("PTXRW_PTXAS", raising=False)
    monkeypatch.setattr(sys, "path", [f"{tmp_path}/packages"])
    monkeypatch.setattr(programs, "_USUAL_TOOLKIT", f"{tmp_path}/usual")
    return tmp_path


def test_releases_sort_by_number():
    texts = ["12.0.76", "12.0.140", "12.9", "12.9.86", "12.10", "13.0.88"]
    assert [str(release) for release in sorted(map(Release.parse, reversed(texts)))] == texts


@pytest.mark.parametrize("text", ["", "12", "twelve", "12.9.86.1", "12.9-rc"])
def test_a_bad_release_is_refused(text):
    with pytest.raises(UsageError, match="not a ptxas release"):
        Release.parse(text)


def test_real_assemblers_tell_their_release():
    assert (str(old_ptxas()), new_ptxas().release.series) == ("ptxas 12.0.76", (13, 5))


def test_order_of_discovery(machine, monkeypatch):
    assert find_ptxas() is None
    places = ["packages/nvidia/cuda_nvcc/bin", "packages/nvidia/cu13/bin", "toolkit/bin", "second", "first"]
    for minor, place in enumerate(places):
        path = announcing(machine / place / "ptxas", f"12.{minor}.1")
        assert find_ptxas().path == path
    monkeypatch.setenv("PTXRW_PTXAS", str(announcing(machine / "chosen", "12.5.1")))
    assert find_ptxas().path == machine / "chosen"
    assert find_ptxas(machine / "second/ptxas").path == machine / "second/ptxas"
    assert [ptxas.release.minor for ptxas in find_all_ptxas()] == [5, 4, 3, 2, 1, 0]


def test_the_list_has_each_working_release_once(machine):
    first = announcing(machine / "first/ptxas", "12.9.86")
    announcing(machine / "second/ptxas", "12.9.86")
    script(machine / "toolkit/bin/ptxas", "echo something else")
    assert find_all_ptxas() == [Ptxas(first)]


def test_our_wrapper_is_never_taken(machine):
    wrapper = announcing(machine / "ptxrw-ptxas", "13.0.88")
    script(machine / "second/ptxas", f'exec {wrapper} "$@"')
    (machine / "first").mkdir()
    (machine / "first/ptxas").symlink_to(wrapper)
    real = script(machine / "toolkit/bin/ptxas", 'exec /src/ptxrw/.venv/bin/ptxas "$@"')
    assert find_ptxas().path == real
    with pytest.raises(UsageError, match="own wrapper"):
        find_ptxas(wrapper)


def test_missing_programs_are_named(machine):
    with pytest.raises(UsageError, match=r"--ptxas: .*nowhere is not a program"):
        find_ptxas(machine / "nowhere")
    with pytest.raises(UnavailableError, match="cuobjdump was not found"):
        require_program("cuobjdump")


def test_assembles_a_file_as_people_save_it():
    assembly = assemble("\ufeff" + kernel("// café").replace("\n", "\r\n"))
    assert (assembly.outcome, assembly.cubin[:4]) == (AssemblyOutcome.ASSEMBLED, b"\x7fELF")


def test_a_refusal_has_line_and_cause():
    text = kernel("add.u32 %r1, %r2;")
    assembly = assemble(text)
    assert (assembly.outcome, assembly.line) == (AssemblyOutcome.REFUSED, line_of(text, "add.u32"))
    assert "'add'" in assembly.cause


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("kill -SEGV $$", "killed by signal 11"),
        ("exit 139", "exit status 139"),
        ("echo 'ptxas fatal   : (C7907) Internal compiler error.'; exit 255", "(C7907) Internal compiler error."),
    ],
)
def test_a_crash_is_not_a_refusal(tmp_path, body, cause):
    assembly = Ptxas(script(tmp_path / "ptxas", body)).assemble(kernel(""), "sm_90")
    assert (assembly.outcome, assembly.cause) == (AssemblyOutcome.CRASHED, cause)


def test_an_assembler_killed_from_outside_has_not_crashed(tmp_path):
    with pytest.raises(UnavailableError, match="killed from outside"):
        Ptxas(script(tmp_path / "ptxas", "kill -KILL $$")).assemble(kernel(""), "sm_90")


def test_a_hanging_assembler_is_stopped(tmp_path):
    with pytest.raises(OutOfBudgetError):
        Ptxas(script(tmp_path / "ptxas", "exec sleep 60")).assemble(kernel(""), "sm_90", budget=Deadline.after(0.1))
