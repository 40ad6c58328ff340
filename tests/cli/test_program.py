"""What all commands share: statuses, failures, standard streams and start-up."""

import ast
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.shell_completion import ShellComplete
from click.testing import CliRunner
from support.cli import document, ptxrw
from support.demo_rules import BUG
from support.kernels import kernel

import ptxrw as package
from ptxrw.cli.main import program

PROGRAM = [sys.executable, "-m", "ptxrw"]
BAD_INPUTS = {
    "empty": b"",
    "truncated": kernel("mov.u32 %r1, 1;").encode()[:-8],
    "binary": bytes(range(256)),
    "cubin": b"\x7fELF\x02\x01\x01".ljust(18, b"\0") + b"\xbe\0" + bytes(44),
    "pasted": kernel("| mov.u32 %r1, 1; |").encode(),
}


def test_the_version():
    assert ptxrw("--version").stdout == f"ptxrw {package.__version__}\n"


@pytest.mark.parametrize("name", program.list_commands(None))
def test_every_command_has_help(name):
    assert f"Usage: ptxrw {name}" in ptxrw(name, "--help").stdout


def test_a_misspelt_command_gets_a_suggestion():
    outcome = ptxrw("lnit")
    assert outcome.exit_code == 2
    assert "'lint'" in outcome.stderr


@pytest.mark.parametrize("command", ["lint", "verify", "fix", "fmt"])
@pytest.mark.parametrize("kind", BAD_INPUTS)
def test_bad_input_is_one_line_with_file_and_line(command, kind):
    Path("bad.ptx").write_bytes(BAD_INPUTS[kind])
    outcome = ptxrw(command, "bad.ptx")
    (line,) = outcome.stderr.splitlines()
    cause = line.removeprefix("ptxrw: error: bad.ptx:")
    # `verify` reads machine code, which has no lines.
    assert cause.startswith(" is a cubin that") if (command, kind) == ("verify", "cubin") else cause[0].isdigit()
    assert (outcome.exit_code, outcome.stdout) == (2, "")


def test_a_failure_is_json_too():
    failure = document("verify", "missing.ptx")
    assert failure["verdict"] == "unknown"
    assert [(error["path"], error["message"]) for error in failure["errors"]] == [
        ("missing.ptx", "cannot be read: No such file or directory")
    ]


def test_a_failure_in_no_file_has_every_field(write):
    (error,) = document("lint", write("k.ptx"), "--ptxas-version", "new")["errors"]
    assert (error["path"], error["line"], error["column"]) == (None, None, None)
    assert "not a ptxas release" in error["message"]


def test_a_failure_is_sarif_too():
    (run,) = document("lint", "missing.ptx", output_format="sarif")["runs"]
    assert (run["results"], run["invocations"][0]["executionSuccessful"]) == ([], False)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--select", "unlucky-konstant"], "did you mean unlucky-constant?"),
        (["--timeout", "nan"], "positive number"),
        (["--ptxas-version", "new"], "not a ptxas release"),
        (["--assume", "n <"], "--assume"),
        (["--kernel", "other"], "no function named 'other'"),
        (["--ptxas", "no-such-program"], "not a program"),
        (["-j", "0"], "range"),
    ],
)
def test_bad_usage(write, arguments, cause):
    outcome = ptxrw("lint", write("k.ptx"), *arguments)
    assert outcome.exit_code == 2
    assert cause in outcome.stderr


def test_a_bug_is_never_a_pass(write):
    outcome = CliRunner(env={"PTXRW_DEBUG": None}).invoke(program, ["lint", str(write("k.ptx", BUG))])
    (line,) = outcome.stderr.splitlines()
    assert "a bug in ptxrw (ZeroDivisionError" in line
    assert line.startswith("ptxrw: error: k.ptx: ")
    assert (outcome.exit_code, outcome.stdout) == (70, "")


def test_fmt_reads_standard_input():
    text = kernel("mov.u32   %r1,1;")
    assert "mov.u32 %r1, 1;" in " ".join(ptxrw("fmt", "-", stdin=text).stdout.split())
    assert ptxrw("fmt", "-", stdin=text).stdout == package.fmt(text)


def test_a_closed_pipe_is_quiet(write):
    reading, writing = os.pipe()
    os.close(reading)
    finished = subprocess.run([*PROGRAM, "fmt", write("k.ptx")], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (finished.returncode, finished.stderr) == (141, b"")


def test_ctrl_c_is_quiet():
    os.mkfifo("k.ptx")
    child = subprocess.Popen([*PROGRAM, "lint", "k.ptx", "--ignore", "ptxas"], stderr=subprocess.PIPE)
    with Path("k.ptx").open("wb"):  # returns once the command is reading
        child.send_signal(signal.SIGINT)
        assert (child.communicate()[1], child.returncode) == (b"", 130)


def test_colour_on_a_terminal_only():
    command = [*PROGRAM, "lint", "missing.ptx"]
    screen, terminal = pty.openpty()
    subprocess.run(command, stderr=terminal, env=os.environ | {"NO_COLOR": ""})
    assert b"\x1b[31m" in os.read(screen, 4096)
    os.close(screen), os.close(terminal)
    assert b"\x1b" not in subprocess.run(command, capture_output=True).stderr


def modules_after(code):
    script = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules, file=sys.stderr)"
    return set(subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.split())


def test_the_package_and_its_store_import_next_to_nothing():
    added = modules_after("import ptxrw.cache") - modules_after("import os")
    assert added <= {"ptxrw", "ptxrw.cache", "ptxrw.version", "_blake2"}
    assert "ptxrw.cache" in added


def test_lint_imports_no_more_than_it_needs(write):
    lint = f"from ptxrw.cli.main import program; program(['lint', '{write('k.ptx')}'])"
    first, again = modules_after(lint), modules_after(lint)
    assert "pyparsing" in first
    assert not first & {"numpy", "z3", "rich", "cuda", "multiprocessing"}
    assert not again & {"pyparsing", "networkx"}


def test_type_checkers_see_the_names_that_are_exported():
    tree = ast.parse(Path(package.__file__).read_text())
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.module.startswith("ptxrw"))
    declared = {alias.name: node.module for node in imports for alias in node.names}
    assert declared == {name: f"ptxrw.{home}" for name, home in (package._HOMES | {"__version__": "version"}).items()}
    assert all(getattr(package, name) for name in package.__all__)


@pytest.mark.parametrize(
    ("before", "typed", "offered"),
    [
        ([], "veri", "verify"),
        (["lint"], "--fail", "--fail-on"),
        (["explain"], "unluck", "unlucky-constant"),
        (["lint", "-", "--select"], "isa,unluck", "isa,unlucky-constant"),
    ],
)
def test_completion(before, typed, offered):
    completions = ShellComplete(program, {}, "ptxrw", "_PTXRW_COMPLETE").get_completions(before, typed)
    assert [item.value for item in completions] == [offered]


def test_the_completion_script():
    assert "_PTXRW_COMPLETE=zsh_complete" in ptxrw("completion", "zsh").stdout
