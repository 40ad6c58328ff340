"""What a pull request's files can name, ptxrw neither runs, shows nor writes outside the project."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.cli import document, ptxrw
from support.demo_rules import FIXABLE, FIXED, UNFIXABLE
from support.kernels import elementwise, kernel

from ptxrw import find_config, load_config
from ptxrw.toolchain.nvcc_flags import first_unsafe

SECRET = "hunter2"


@pytest.fixture(autouse=True)
def outside(tmp_path, _empty_project):
    Path(".git").mkdir()
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/secret").write_text(f"{SECRET}\n")
    return tmp_path / "outside"


def report_on_line_of(name, module="k.ptx"):
    Path(module).parent.mkdir(exist_ok=True)
    Path(module).write_text(kernel(f".loc 1 1 1\n{UNFIXABLE}") + f'.file 1 "{name}"\n')
    outcome = ptxrw("lint", module)
    assert outcome.exit_code == 1
    return outcome.output


def test_source_is_shown_from_the_project_and_from_beside_the_ptx(outside):
    Path("k.cu").write_text("in the project")
    assert "in the project" in report_on_line_of(Path("k.cu").absolute(), outside / "k.ptx")
    assert SECRET in report_on_line_of("secret", outside / "k.ptx")


@pytest.mark.parametrize(
    "name", ["{outside}/secret", "../outside/secret", "link.cu", "door/secret", ".git/config", ".env"]
)
def test_no_other_file_is_shown(outside, name):
    Path("link.cu").symlink_to(outside / "secret")
    Path("door").symlink_to(outside)
    Path(".git/config").write_text(SECRET), Path(".env").write_text(SECRET)
    assert SECRET not in report_on_line_of(name.format(outside=outside))


def test_a_folder_can_be_trusted(outside, monkeypatch):
    monkeypatch.setenv("PTXRW_TRUSTED", str(outside))
    assert SECRET in report_on_line_of(outside / "secret")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH")
def test_a_found_configuration_starts_no_program(write):
    Path("cc").write_text("#!/bin/sh\ntouch started\nexit 1\n"), Path("cc").chmod(0o755)
    Path("ptxrw.toml").write_text('\nnvcc-flags = ["-ccbin", "./cc"]')
    Path("k.cu").write_text("__global__ void k() {}")
    for command in ("lint", "verify", "fix"):
        outcome = ptxrw(command, "k.cu")
        assert (outcome.exit_code, "ptxrw.toml:2: nvcc-flags: '-ccbin'" in outcome.stderr) == (2, True)
    assert (ptxrw("lint", write("k.ptx")).exit_code, find_config().nvcc_flags) == (0, ())
    assert not Path("started").exists()
    ptxrw("lint", "k.cu", "--config", "ptxrw.toml")
    assert Path("started").exists()


@pytest.mark.parametrize(
    "flags",
    [
        "-ccbin=cc", "--compiler-bindir cc", "-Xcompiler -fplugin=p.so", "--options-file more", "-optf more", "-run",
        "-o ../out", "-keep", "-MF ../out", "-DX=$(id)", "-DX=`id`", "-D X;id", '-DX="', "-I -ccbin",
        "-Ia,-B.", "-I@more", "-O3x;id", "-std", "--include-path-x y", "@more", "other.cu",
    ],
)  # fmt: skip
def test_flags_that_need_trust(flags):
    assert first_unsafe(["-DOK", *flags.split()]) is not None


def test_flags_that_only_choose_how_to_compile():
    flags = "-DROWS=4 -D N=-1 -Iinclude -I /opt/cutlass -std=c++17 -O3 --use_fast_math --expt-relaxed-constexpr"
    assert first_unsafe([*flags.split(), "-gencode", "arch=compute_90,code=sm_90", "--fmad=false"]) is None


@pytest.mark.parametrize(
    "setting",
    ['rules = ["../outside/secret"]', 'rules = ["link"]', 'baseline = "{outside}/secret"', 'target = "sm_90 $(id)"'],
)
def test_a_found_configuration_names_nothing_outside(write, outside, setting):
    Path("link").symlink_to(outside / "secret")
    Path("ptxrw.toml").write_text(setting.format(outside=outside))
    outcome = ptxrw("lint", write("k.ptx"))
    assert (outcome.exit_code, "ptxrw.toml:1" in outcome.stderr, SECRET in outcome.output) == (2, True, False)


def test_a_configuration_that_is_a_link_to_another_kind_of_file_must_be_named(write, outside):
    (outside / "shared").write_text('baseline = "../outside/known"')
    Path("ptxrw.toml").symlink_to(outside / "shared")
    assert "is a link that leads out" in ptxrw("lint", write("k.ptx")).stderr
    assert load_config("ptxrw.toml").baseline.name == "known"


def test_a_configuration_may_share_its_rules_and_baseline_with_other_projects(write, outside):
    ptxrw("lint", write("k.ptx", UNFIXABLE), "--write-baseline", outside / "known.json")
    (outside / "team.rules").write_text("")
    (outside / "team.toml").write_text(f'baseline = "{outside}/known.json"\nrules = ["{outside}/team.rules"]')
    Path("ptxrw.toml").symlink_to(outside / "team.toml")
    assert ptxrw("lint", "k.ptx").exit_code == 0


def test_the_search_stops_at_the_root_and_the_file_is_named(write, monkeypatch):
    Path("../ptxrw.toml").write_text('ignore = ["hazard"]')
    write("src/k.ptx", UNFIXABLE)
    monkeypatch.chdir("src")
    assert (ptxrw("lint", "k.ptx").exit_code, document("lint", "k.ptx")["configuration"]) == (1, None)
    used = Path("../../ptxrw.toml").rename("../ptxrw.toml").resolve()
    for command in ("lint", "verify", "fix"):
        outcome = ptxrw(command, "k.ptx", "--format", "json")
        assert (outcome.exit_code, json.loads(outcome.stdout)["configuration"]) == (0, str(used))
        assert f"the settings are from {used}" in outcome.stderr


def test_a_folder_is_not_left_by_a_link(write, outside):
    fixable = [write(name, FIXABLE) for name in (outside / "far.ptx", "near.ptx", "kernels/own.ptx")]
    Path("kernels/far.ptx").symlink_to(fixable[0]), Path("kernels/near.ptx").symlink_to("../near.ptx")
    Path("kernels/secret.ptx").symlink_to(outside / "secret"), Path("kernels/door").symlink_to(outside)
    report = document("lint", "kernels", "-j", 1)
    assert [error["path"] for error in report["errors"]] == ["kernels/far.ptx", "kernels/secret.ptx"]
    assert (report["modules"], SECRET in str(report)) == (["kernels/near.ptx"], False)
    assert ptxrw("fix", "--in-place", "kernels", "-j", 1).exit_code == 2
    assert [FIXED in path.read_text() for path in fixable] == [False, False, True]


@pytest.mark.parametrize("arguments", ["lint k.ptx --write-baseline out", "fmt k.ptx -o out", "fix --in-place out"])
def test_nothing_is_written_through_a_link_out_of_the_project(write, outside, arguments):
    write("k.ptx")
    before = (target := write(outside / "precious", FIXABLE)).read_text()
    Path("out").symlink_to(target)
    assert (ptxrw(*arguments.split()).exit_code, target.read_text()) == (2, before)


@pytest.mark.parametrize("named", ["door", "door/far.ptx"])
def test_a_fix_in_place_does_not_go_through_a_link_to_a_folder(write, outside, monkeypatch, named):
    far = write(outside / "far.ptx", FIXABLE)
    Path("door").symlink_to(outside)
    assert (ptxrw("fix", "--in-place", named).exit_code, FIXED in far.read_text()) == (2, False)
    monkeypatch.setenv("PTXRW_TRUSTED", str(outside))
    assert (ptxrw("fix", "--in-place", named).exit_code, FIXED in far.read_text()) == (0, True)


@pytest.mark.parametrize("command", ["lint", "fix", "verify", "fmt"])
def test_a_link_that_is_named_is_read_but_not_quoted(write, outside, command):
    Path("far.ptx").symlink_to(write(outside / "far", FIXABLE))
    Path("token.ptx").symlink_to(outside / "secret")
    assert ptxrw(command, "far.ptx").exit_code != 2
    result = ptxrw(command, "token.ptx")
    assert (result.exit_code, "is a link" in result.output, SECRET in result.output) == (2, True, False)


def test_a_fix_in_place_keeps_hard_links(write):
    os.link(path := write("k.ptx", FIXABLE), "twin")
    ptxrw("fix", "--in-place", path)
    assert (FIXED in Path("twin").read_text(), path.samefile("twin")) == (True, True)
    assert sorted(map(str, Path().iterdir())) == [".git", "k.ptx", "twin"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize("may_give_away", [True, False])
def test_a_fix_in_place_keeps_the_owner(write, monkeypatch, may_give_away):
    def refuse(*_):
        raise PermissionError

    os.chown(path := write("k.ptx", FIXABLE), 1234, 5678)
    path.chmod(0o640)
    if not may_give_away:
        monkeypatch.setattr(os, "fchown", refuse)
    ptxrw("fix", "--in-place", path)
    status = path.stat()
    assert (FIXED in path.read_text(), status.st_uid, status.st_gid, status.st_mode & 0o777) == (
        True,
        1234,
        5678,
        0o640,
    )


@pytest.mark.parametrize(
    ("name", "status"),
    [("../data", 0), ("../../outside/x.bin", 0), ("../../outside/.x.bin", 2), ("../../outside/secret", 2), ("link", 2)],
)
def test_a_launch_reads_only_plain_data_from_outside_the_project(outside, name, status):
    (outside / "x.bin").write_bytes(bytes(8)), (outside / ".x.bin").write_bytes(bytes(8))
    Path("launches").mkdir(), Path("data").write_bytes(bytes(8)), Path("launches/link").symlink_to(outside / "secret")
    Path("k.ptx").write_text(elementwise("mov.b32 %r2, %r1;"))
    arguments = [{"buffer": "u32", "file": name}, {"buffer": "u32", "count": 2}]
    Path("launches/k.json").write_text(json.dumps({"grid": [1], "block": [2], "args": arguments}))
    outcome = ptxrw("run", "k.ptx", "--launch", "launches/k.json")
    assert (outcome.exit_code, "lies outside the project" in outcome.stderr) == (status, bool(status))


def test_a_spawned_worker_imports_nothing_from_the_working_folder(write):
    Path("multiprocessing.py").write_text("open('imported', 'w')")
    script = """import ptxrw, threading
threading.Thread(target=threading.Event().wait, daemon=True).start()  # rules a fork out
print(ptxrw.lint("a.ptx", "b.ptx", jobs=2, options=ptxrw.Options(select=("isa",))).verdict)"""
    write("a.ptx"), write("b.ptx", "mov.u32 %r1, 1;")
    Path("../main.py").write_text("if __name__ == '__main__':\n    " + script.replace("\n", "\n    "))
    finished = subprocess.run([sys.executable, "../main.py"], capture_output=True, text=True)
    assert (finished.stdout, Path("imported").exists()) == ("clean\n", False)


def test_running_as_a_module_imports_nothing_from_the_working_folder(write):
    Path("click.py").write_text("open('imported', 'w')")
    finished = subprocess.run([sys.executable, "-m", "ptxrw", "fmt", write("k.ptx")], capture_output=True)
    assert (finished.returncode, Path("imported").exists()) == (0, False)
