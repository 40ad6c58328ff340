"""The environment that `ptxrw exec` gives its command."""

import signal
import sys
from pathlib import Path

import pytest
from support.builds import HAZARD, PTXRW, Workshop, script
from support.toolchain import new_ptxas

import ptxrw


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path)


def test_the_commands_streams_status_and_signals_are_kept(shop):
    result = shop.exec("sh", "-c", 'cat; echo "$0" >&2; exit 42', "--strict", stdin="in", status=42)
    assert (result.stdout, result.stderr) == ("in", "--strict\nptxrw: 0 modules checked, 0 fixed\n")
    shop.exec("sh", "-c", "kill -PIPE $$", status=-signal.SIGPIPE)
    assert "no-such-program cannot be run" in shop.exec("no-such-program", status=127).stderr


def test_an_empty_command_is_bad_usage():
    with pytest.raises(ptxrw.UsageError, match="no command"):
        ptxrw.prepare_build([""])


def test_a_log_with_no_folder_is_warned_of_before_a_compiler_can_hide_it(shop):
    assert "nothing is logged" in shop.exec("true", options=("--log", "gone/log.jsonl")).stderr


def test_a_ptxas_in_the_working_folder_is_not_taken_for_the_one_on_path(shop):
    here, on_path = script(shop.folder / "ptxas", ""), script(shop.folder / "tools" / "ptxas", "")
    for named, meant in (("./ptxas", here), ("ptxas", on_path)):
        show = (sys.executable, "-c", "import os; print(os.environ['PTXRW_PTXAS'], end='')")
        assert meant.samefile(shop.exec(*show, options=("--ptxas", named), PATH=on_path.parent).stdout)


def test_nesting_changes_no_assembler(shop):
    show = (
        "sh",
        "-c",
        'echo "$PATH $TRITON_PTXAS_PATH $TRITON_PTXAS_BLACKWELL_PATH $CUDA_HOME $NVCC_APPEND_FLAGS $PYTHONPATH"',
    )
    assert shop.exec(PTXRW, "exec", *show).stdout == shop.exec(*show).stdout


def test_torchs_graph_cache_is_told_of_the_configuration(tmp_path, monkeypatch):
    def tag(**settings):
        return ptxrw.prepare_build(["true"], **settings).environment["TORCH_COMPILE_CACHE_KEY_TAG"]

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("TORCH_COMPILE_CACHE_KEY_TAG", "mine")
    (tmp_path / "other.toml").write_text('ignore = ["ptxas"]')
    assert tag() == tag()
    assert tag().startswith("mine")
    assert len({"mine", tag(), tag(strict=True), tag(config=tmp_path / "other.toml")}) == 4


def test_an_assembler_that_the_user_gave_to_triton_stays_and_outlives_ptxrw(shop):
    odd = shop.folder / "it's $odd" / "ptxas"
    odd.parent.mkdir()
    odd.symlink_to(new_ptxas().path)
    shop.write("k.ptx", HAZARD)
    stand_in = Path(shop.exec("printenv", "TRITON_PTXAS_PATH", TRITON_PTXAS_PATH=odd).stdout.strip())
    shop.run(stand_in, "-arch=sm_80", "k.ptx", PYTHONHOME="/nowhere")
    stand_in.write_text(stand_in.read_text().replace("ptxrw.wrapper", "uninstalled"))
    assert "nothing is checked" in shop.run(stand_in, "-arch=sm_80", "k.ptx").stderr
    stand_in.write_text(stand_in.read_text().replace(sys.executable, "/nowhere/python"))
    shop.run(stand_in, "-arch=sm_80", "k.ptx", "-o", "last.cubin")
    assert shop.read("last.cubin")
    assert [(entry["ptxas"], entry["outcome"]) for entry in shop.log] == [(str(odd), "fixed")]


def test_an_nvcc_that_cannot_be_wrapped_is_reported(shop):
    nvcc = script(shop.folder / "nvcc", "exit 0")
    assert "will not be checked" in shop.exec(nvcc).stderr
    assert "does not say where" in shop.exec(nvcc, options=["--strict"], status=2).stderr
