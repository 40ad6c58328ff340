"""Outputs, streams and inputs that are not the plain files that a command expects."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.cli import ptxrw

LAUNCH = '{"grid": [1], "block": [1], "args": [0, 0, 0]}'


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "k.ptx", "--launch", "launch.json", "-o", "k.ptx"),
        ("run", "k.ptx", "--launch", "launch.json", "-o", "./launch.json"),
        ("graph", "k.ptx", "-o", "k.ptx"),
        ("lint", "--write-baseline", "first.ptx", "k.ptx"),
    ],
)
def test_an_output_never_takes_the_place_of_an_input(write, arguments):
    Path("launch.json").write_text(LAUNCH)
    before = {path: path.read_text() for path in (write("k.ptx"), write("first.ptx"), Path("launch.json"))}
    outcome = ptxrw(*arguments)
    assert (outcome.exit_code, {path: path.read_text() for path in before}) == (2, before)
    assert "would take the place of" in outcome.stderr


@pytest.mark.parametrize("command", ["fix", "fmt", "graph"])
def test_an_output_that_links_to_itself(write, command):
    Path("loop").symlink_to("loop")
    outcome = ptxrw(command, write("k.ptx"), "-o", "loop")
    assert (outcome.exit_code, "loop: cannot be written" in outcome.stderr) == (2, True)


def test_a_pipe_is_not_rewritten_in_place():
    os.mkfifo("pipe")
    outcome = ptxrw("fix", "--in-place", "pipe")
    assert (outcome.exit_code, "pipe is none; use -o" in outcome.stderr) == (2, True)


def test_closed_streams_are_empty_ones():
    command = ["sh", "-c", '"$0" -m ptxrw fmt - <&- >&-', sys.executable]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (finished.returncode, "<stdin>:1" in finished.stderr) == (2, True)


@pytest.mark.parametrize("place", ["body", "module"])
def test_too_many_variables_are_refused(write, monkeypatch, place):
    monkeypatch.setattr("ptxrw.isa.binding.MAX_VARIABLES", 100)
    declarations = ".shared .u32 first<60>; .shared .u32 second<60>;"
    outcome = ptxrw("lint", write("k.ptx", declarations) if place == "body" else write("k.ptx", before=declarations))
    assert (outcome.exit_code, "past the limit of 100" in outcome.stderr) == (2, True)


def test_a_kernel_parameter_in_the_wrong_space_is_refused(write):
    Path("launch.json").write_text(LAUNCH)
    path = write("k.ptx")
    path.write_text(path.read_text().replace(".param .u32", ".local .u32"))
    outcome = ptxrw("run", path, "--launch", "launch.json")
    assert (outcome.exit_code, "no .local memory for n" in outcome.stderr) == (3, True)


@pytest.mark.parametrize(
    ("option", "content", "cause"),
    [
        ("--launch", f"// mine\n{LAUNCH}", "1:1: is not valid JSON: Expecting value; the format has no such comments"),
        ("--launch", f"```json\n{LAUNCH}\n```", "remove the Markdown fence"),
        ("--launch", LAUNCH.replace("]}", "],}"), "comma"),
        ("--baseline", "", "is empty"),
        ("--baseline", '{"version": "1", "findings": []}', "without quotes"),
        (
            "--baseline",
            '{"version": 1, "findings": [{"file": "k.ptx", "function": null}]}',
            "needs `function`, a string",
        ),
        ("--config", "deep =\u00a0true", "1:7: is not TOML: Invalid value; the character U+00A0"),
        ("--config", "# mine\rdeep = true\r", "must end in LF or CRLF"),
        ("--config", 'fail-on = "Error"', "found 'Error'"),
    ],
)
def test_a_slip_in_a_file_is_named(write, option, content, cause):
    Path("given").write_bytes(content.encode())
    outcome = ptxrw("lint", write("k.ptx"), option, "given")
    assert (outcome.exit_code, cause in outcome.stderr) == (2, True)


def test_an_instruction_with_no_operands_is_a_finding_and_no_bug(write):
    product = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0, %f1, %f2, %f3}, %d1, %d2, 1, 1, 1, 0, 0;"
    path = write("k.ptx", "mov.b64;", "wgmma.fence.sync.aligned;", product, target="sm_90a")
    outcome = ptxrw("lint", path)
    assert (outcome.exit_code, "error[illegal-operand]" in outcome.stdout) == (1, True)
