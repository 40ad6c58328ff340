import os
from pathlib import Path

import pytest
from support.cli import document, ptxrw
from support.demo_rules import FIXABLE, NOTE, UNDECIDED, UNFIXABLE, UNSAFELY_FIXABLE


def test_a_diagnostic_in_full(write):
    Path("k.py").write_text("import triton\n    y = unlucky(x)\n")
    path = write("k.ptx", ".loc 1 2 9", f"\t{FIXABLE} // why", "mov.u32 %r2, 0;", before='.file 1 "k.py"')
    outcome = ptxrw("verify", path)
    assert outcome.exit_code == 1
    assert outcome.stdout.startswith("""\
error[unlucky-constant]: this constant is unlucky
  --> k.ptx:9:2, in k
   |
 9 | mov.u32 %r1, 7001; // why
   | ^^^^^^^^^^^^^^^^^^
...
11 | ret;
   | ---- the kernel ends here
   |
   = source: k.py:2:9
         y = unlucky(x)
   = cause: It was picked to be found.
   = fix, proved: add it up instead
""")
    assert "-   mov.u32 %r1, 7001; // why\n       +   add.u32 %r1, 7000, 1; // why\n" in outcome.stdout
    assert outcome.stdout.endswith("k.ptx: 1 error\n`ptxrw fix` applies the 1 proved fix.\n")


def test_an_unsafe_fix_is_not_called_proved(write):
    printed = ptxrw("verify", write("k.ptx", UNSAFELY_FIXABLE)).stdout
    assert "= unsafe fix: use zero" in printed
    assert "proved" not in printed


def test_the_marker_stands_under_its_own_statement(write):
    lines = ptxrw("lint", write("k.ptx", f"mov.u32 %r2, 0;\t{UNFIXABLE} mov.u32 %r3, 0;")).stdout.splitlines()
    code, marker = lines[3:5]
    assert code[marker.index("^") : len(marker)] == UNFIXABLE


@pytest.mark.parametrize("before", [10, 1000])
def test_a_huge_line_is_clipped(write, before):
    filler = "mov.u32 %r2, 0; "
    printed = ptxrw("lint", write("k.ptx", filler * before + UNFIXABLE + filler * 1000)).stdout
    assert "error[unlucky-constant]" in printed
    assert max(map(len, printed.splitlines())) < 160


def test_a_users_text_is_inert(write):
    path = write("k\x1b[2J.ptx", f"{UNFIXABLE} // \x1b]0;title\x07 \u202e [bold]x[/bold]")
    printed = ptxrw("lint", path).stdout
    assert "[bold]x[/bold]" in printed
    assert not set(printed) & set("\x1b\x07\u202e")


def test_a_source_that_is_no_regular_file_is_not_read(write):
    os.mkfifo("k.py")
    printed = ptxrw("lint", write("k.ptx", ".loc 1 2 0", UNFIXABLE, before='.file 1 "k.py"')).stdout
    assert "= source: k.py:2:1\n  = cause" in printed


def test_notes_are_hidden_unless_asked_for(write):
    path = write("k.ptx", NOTE)
    assert ptxrw("lint", path).stdout == "k.ptx: clean (1 note hidden; --notes shows it)\n"
    for asking in (["--notes"], ["--select", "unlucky-constant"]):
        outcome = ptxrw("lint", path, *asking)
        assert (outcome.exit_code, outcome.stdout[:5]) == (0, "note[")
    assert [finding["severity"] for finding in document("lint", path)["findings"]] == ["note"]


@pytest.mark.parametrize("command", ["lint", "verify", "fix"])
def test_what_was_not_checked_is_said_and_fails_only_when_strict(write, command):
    path = write("k.ptx", UNDECIDED)
    outcome = ptxrw(command, path)
    assert "not checked:\n  - k: line 8: luck cannot be decided (unlucky-constant)" in outcome.output
    assert "unknown: no findings in what was checked" in outcome.output
    assert document(command, path)["verdict"] == "unknown"
    assert (outcome.exit_code, ptxrw(command, path, "--strict").exit_code) == (0, 3)


def test_the_lack_of_a_ptxas_is_said(write, monkeypatch):
    monkeypatch.setattr("ptxrw.api.checking.find_ptxas", lambda: None)
    path = write("k.ptx")
    assert "--ptxas-version" in document("lint", path)["not_checked"][0]
    for settled in (["--ptxas-version", "12.9"], ["--ignore", "ptxas"], ["--select", "unlucky-constant"]):
        assert document("lint", path, *settled)["not_checked"] == []


def test_under_a_launch_only_a_check_that_could_start_fails(write, monkeypatch):
    monkeypatch.setattr("ptxrw.api.checking.find_ptxas", lambda: None)
    Path("k.json").write_text('{"grid": [1], "block": [1], "args": [0, 0, 0]}')
    launch, runs, stops = ("--launch", "k.json"), write("runs.ptx"), write("stops.ptx", "brkpt;")
    assert [document("verify", path, *launch)["verdict"] for path in (runs, stops)] == ["unknown", "unknown"]
    assert [ptxrw("verify", path, *launch).exit_code for path in (runs, stops)] == [0, 3]
    assert document("verify", runs, *launch, "--ignore", "ptxas")["verdict"] == "clean"


def test_rules_and_explain():
    (listed,) = (line for line in ptxrw("rules").stdout.splitlines() if line.startswith("unlucky-constant"))
    assert listed.split()[1:] == ["hazard", "A", "constant", "is", "unlucky."]
    assert "unlucky-constant" in [rule["name"] for rule in document("rules")["rules"]]
    assert "Tests plant these." in ptxrw("explain", "unlucky-constant").stdout
    assert ptxrw("explain", "unlucky").exit_code == 2
