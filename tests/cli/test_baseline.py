from pathlib import Path

import pytest
from support.cli import document, ptxrw
from support.demo_rules import UNFIXABLE, UNSAFELY_FIXABLE


@pytest.fixture(autouse=True)
def _accepted(write):
    outcome = ptxrw("lint", write("dump/AAAA/module_0007.ptx", UNFIXABLE), "--write-baseline", "known.json")
    assert (outcome.exit_code, outcome.stderr) == (0, "ptxrw: note: known.json now holds 1 finding\n")


def new_lines(path):
    return [finding["line"] for finding in document("lint", path, "--baseline", "known.json")["findings"]]


def test_it_survives_moved_lines_renumbered_registers_and_other_paths(write):
    moved = write("other/BBBB/module_0031.ptx", "mov.u32 %r2, 0;", "\tmov.u32\t%r40,7004; // again")
    outcome = ptxrw("lint", moved, "--baseline", "known.json")
    assert (outcome.exit_code, outcome.stdout) == (0, f"{moved}: clean; 1 finding in the baseline\n")


def test_one_more_of_the_same_kind_is_new(write):
    assert new_lines(write("module_0007.ptx", UNFIXABLE, UNFIXABLE)) == [9]


def test_another_statement_kernel_or_file_is_new(write):
    path = write("module_0007.ptx", UNSAFELY_FIXABLE, UNFIXABLE)
    assert new_lines(path) == [8]
    path.write_text(path.read_text().replace(".entry k(", ".entry k2("))
    assert new_lines(path) == [8, 9]
    assert new_lines(write("handwritten.ptx", UNFIXABLE)) == [8]


def test_writing_again_keeps_what_the_old_baseline_hid():
    before = Path("known.json").read_text()
    ptxrw("lint", "dump", "--baseline", "known.json", "--write-baseline", "known.json")
    assert Path("known.json").read_text() == before


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"version": 2, "findings": []}', "of version 2"),
        ('{"version": 1,\n<<<<<<< HEAD', "known.json:2:1: is not JSON"),
        ('{"version": 1, "findings": [{"rule": "x"}]}', "finding 1 needs"),
        ("[]", "is not a baseline"),
        ("[" * 100_000, "is not JSON"),
    ],
    ids=range(5),
)
def test_a_file_that_is_no_baseline(content, cause):
    Path("known.json").write_text(content)
    outcome = ptxrw("lint", "dump", "--baseline", "known.json")
    assert outcome.exit_code == 2
    assert cause in outcome.stderr


def test_an_unusable_input_leaves_the_baseline_as_it_was(write):
    accepted = Path("known.json").read_text()
    Path("dump/AAAA/module_0007.ptx").write_text(".version")
    outcome = ptxrw("lint", "dump", write("clean.ptx"), "--write-baseline", "known.json")
    assert (outcome.exit_code, Path("known.json").read_text()) == (2, accepted)
    assert "known.json is left as it was" in outcome.stderr
