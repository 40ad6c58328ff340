import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import demo_rules
from support.cli import document, ptxrw
from support.demo_rules import FIXABLE, HURRIED, UNDECIDED, UNFIXABLE

from ptxrw import Options, lint, verify
from ptxrw.cache import Store, code_key, key_of


def entries():
    return [path for path in Path(Store().folder).rglob("*") if path.is_file()]


def was_checked(*arguments):
    demo_rules.checked.clear()
    ptxrw(*arguments)
    return bool(demo_rules.checked)


@pytest.mark.parametrize("function", [lint, verify])
def test_a_hit_is_the_same_report(write, function):
    path = write("k.ptx", ".loc 1 2 3", FIXABLE, before='.file 1 "k.py"')
    fresh = function(path, cache=Store())
    demo_rules.checked.clear()
    assert function(path, cache=Store()) == fresh
    assert demo_rules.checked == []


def test_a_hit_names_the_file_that_was_asked_about(write):
    ptxrw("lint", write("a.ptx", UNFIXABLE))
    assert document("lint", write("b.ptx", UNFIXABLE))["findings"][0]["path"] == "b.ptx"
    assert demo_rules.checked == ["k"]


@pytest.mark.parametrize(
    "change",
    [["--deep"], ["--ignore", "isa"], ["--ptxas-version", "12.1"], ["--assume", "n < 5"], ["--no-cache"]],
    ids=" ".join,
)
def test_other_options_are_a_miss(write, change):
    path = write("k.ptx")
    assert [was_checked("lint", path), was_checked("lint", path), was_checked("lint", path, *change)] == [1, 0, 1]


def test_other_content_is_a_miss(write):
    assert [ptxrw("lint", write("k.ptx", *lines)).exit_code for lines in ([], [UNFIXABLE])] == [0, 1]


def test_another_launch_is_a_miss(write):
    path = write("k.ptx", parameters="u32 n")
    for threads, is_miss in [(1, True), (1, False), (2, True)]:
        Path("k.json").write_text(f'{{"grid": [1], "block": [{threads}], "args": [1]}}')
        assert was_checked("lint", path, "--launch", "k.json") == is_miss


def test_an_edited_rule_file_is_a_miss(write):
    for comment in ("// one", "// two"):
        Path("my.rules").write_text(
            f"{comment}\n/// Doubled.\nrule twice\nmatch\nadd.u32 %d, %a, %a;\nreplace\nshl.b32 %d, %a, 1;"
        )
        demo_rules.checked.clear()
        lint(write("k.ptx"), options=Options(rule_files=(Path("my.rules"),)), cache=Store())
        assert demo_rules.checked == ["k"]


def test_an_edited_plug_in_changes_the_key(monkeypatch):
    Path("mine-1.0.dist-info").mkdir()
    Path("mine-1.0.dist-info/entry_points.txt").write_text("[ptxrw.passes]\nmine = my_passes\n")
    Path("my_passes.py").write_text("first = 1")
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    before = code_key()
    assert code_key() == before
    Path("my_passes.py").write_text("second = 2")
    assert code_key() != before


def test_a_check_that_no_more_time_would_finish_is_kept_with_its_gap(write):
    path = write("k.ptx", UNDECIDED)
    fresh = document("lint", path)
    assert any("luck cannot be decided" in gap for gap in fresh["not_checked"])
    assert len(entries()) == 1
    assert document("lint", path) == fresh


def test_a_time_out_that_a_rule_keeps_to_itself_is_told_and_not_kept(write):
    report = document("lint", write("k.ptx", HURRIED))
    assert "k: a search stopped early: the time limit was reached" in report["not_checked"]
    assert entries() == []


def test_nothing_is_kept_when_time_runs_out_or_without_the_cache(write):
    ptxrw("lint", write("k.ptx", UNFIXABLE), "--timeout", "1e-9")
    ptxrw("lint", write("k.ptx"), "--no-cache")
    assert entries() == []


@pytest.mark.parametrize("damage", [lambda _: b"", lambda old: old[:-1], lambda old: old.replace(b"error", b"note ")])
def test_a_damaged_entry_is_a_miss(write, damage):
    path = write("k.ptx", UNFIXABLE)
    fresh = document("lint", path)
    (entry,) = entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert document("lint", path) == fresh
    assert demo_rules.checked == ["k", "k"]


def test_a_cache_that_cannot_be_written_does_no_harm(write):
    Path(Store().folder).write_text("a file is in the way")
    outcome = ptxrw("lint", write("k.ptx"))
    assert (outcome.exit_code, outcome.stderr) == (0, "")


def test_the_least_recently_used_entry_makes_room():
    store = Store(size_limit=16 * 2 * 4096)
    for age, key in enumerate(["a1", "a2"]):
        store.put(key, b"old")
        os.utime(Path(store.folder, "entries-a", key), (age, age))
    store.get("a1")
    store.put("a3", b"new")
    store.put("a4", bytes(2 * 4096))
    assert [store.get(key) for key in ("a1", "a2", "a3", "a4")] == [b"old", None, b"new", None]


def test_readers_never_see_half_of_a_write():
    store, key, contents = Store(), key_of("shared"), [bytes([number]) * 100_000 for number in range(4)]

    def write_and_read(content):
        store.put(key, content)
        return store.get(key)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, contents * 25)) <= set(contents)
