import subprocess
from pathlib import Path

import pytest
from support.cli import document, ptxrw
from support.demo_rules import BUG, FIXABLE, FIXED, UNFIXABLE, UNSAFELY_FIXABLE, UNSAFELY_FIXED
from support.kernels import kernel

AS_SAVED = b"\xef\xbb\xbf// caf\xe9\r\n" + kernel(FIXABLE).replace("\n", "\r\n").rstrip().encode()
AS_FIXED = AS_SAVED.replace(FIXABLE.encode(), FIXED.encode())


@pytest.fixture
def saved():
    Path("k.ptx").write_bytes(AS_SAVED)
    return Path("k.ptx")


def test_standard_output_gets_the_exact_bytes_and_nothing_else():
    outcome = ptxrw("fix", "-", stdin=AS_SAVED)
    assert (outcome.exit_code, outcome.stdout_bytes) == (0, AS_FIXED)
    assert outcome.stderr == "<stdin>: 1 proved fix for unlucky-constant\n<stdin>, fixed: clean\n"


def test_an_output_file_is_the_same_from_the_cache(saved):
    for name in ("fresh.ptx", "cached.ptx"):
        assert ptxrw("fix", saved, "-o", name).stdout == ""
        assert (saved.read_bytes(), Path(name).read_bytes()) == (AS_SAVED, AS_FIXED)


def test_the_diff_is_a_patch(saved):
    patch = ptxrw("fix", saved, "--diff").stdout_bytes
    assert saved.read_bytes() == AS_SAVED
    subprocess.run(["git", "apply", "-p0"], input=patch, check=True, capture_output=True)
    assert saved.read_bytes() == AS_FIXED


@pytest.mark.parametrize("jobs", [1, 2])
def test_in_place_goes_on_past_a_bad_file_and_leaves_clean_ones_alone(saved, write, jobs):
    Path("bad.ptx").write_text("?")
    clean = write("clean.ptx")
    before = clean.stat()
    saved.chmod(0o640)
    outcome = ptxrw("fix", ".", "--in-place", "-j", jobs)
    assert (outcome.exit_code, saved.read_bytes(), saved.stat().st_mode & 0o777) == (2, AS_FIXED, 0o640)
    assert (clean.stat().st_ino, clean.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert "1 of 2 modules had a fix" in outcome.stderr


def test_in_place_goes_through_a_link_and_keeps_it(saved):
    Path("link.ptx").symlink_to(saved)
    assert ptxrw("fix", ".", "--in-place", "-j", 2).exit_code == 0
    assert (saved.read_bytes(), Path("link.ptx").is_symlink()) == (AS_FIXED, True)


@pytest.mark.parametrize(("line", "status"), [("?", 2), (BUG, 70)])
def test_a_failed_fix_touches_nothing(write, line, status):
    path = write("k.ptx", FIXABLE, line)
    before = path.read_bytes()
    Path("out.ptx").write_text("precious")
    assert ptxrw("fix", path, "-o", "out.ptx").exit_code == ptxrw("fix", path, "--in-place").exit_code == status
    assert {each.name: each.read_bytes() for each in Path().iterdir()} == {"k.ptx": before, "out.ptx": b"precious"}


def test_an_error_that_is_left_is_shown_and_fails(write):
    outcome = ptxrw("fix", write("k.ptx", FIXABLE, UNFIXABLE))
    assert (outcome.exit_code, outcome.stdout) == (1, kernel(f"{FIXED}\n{UNFIXABLE}"))
    assert "k.ptx, fixed: 1 error" in outcome.stderr


def test_an_unsafe_fix_must_be_asked_for(write):
    path = write("k.ptx", UNSAFELY_FIXABLE)
    careful, daring = ptxrw("fix", path), ptxrw("fix", path, "--unsafe-fixes")
    assert (careful.exit_code, careful.stdout) == (0, path.read_text())
    assert daring.stdout == kernel(UNSAFELY_FIXED)
    assert "1 unsafe fix for" in daring.stderr


def test_a_suppressed_finding_is_not_fixed(write):
    path = write("k.ptx", f"{FIXABLE} // ptxrw: ignore[unlucky-constant]")
    assert ptxrw("fix", path).stdout == path.read_text()


def test_json_holds_what_was_applied_and_the_output(write):
    result = document("fix", write("k.ptx", FIXABLE))
    assert (result["verdict"], result["findings"], result["output"]) == ("clean", [], kernel(FIXED))
    assert [finding["fix"]["proved"] for finding in result["applied"]] == [True]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a.ptx", "--diff", "--in-place"], "only one of"),
        (["a.ptx", "b.ptx"], "2 files cannot go to one output"),
        (["", "--in-place"], "the path is empty"),
        (["-", "--in-place"], "<stdin> is none"),
        (["k.cu", "--in-place"], "k.cu is none"),
        (["k.cu", "-o", "./k.cu"], "in the place of k.cu"),
        (["a.ptx", "-o", "nowhere/out.ptx"], "cannot be written"),
    ],
)
def test_destinations_that_make_no_sense(write, arguments, cause):
    write("a.ptx"), write("b.ptx")
    outcome = ptxrw("fix", *arguments, stdin="")
    assert outcome.exit_code == 2
    assert cause in outcome.stderr


@pytest.mark.parametrize("applier", ["patch -p0", "git apply -p0"])
@pytest.mark.parametrize("name", ["my kernels/first one.ptx", 'a "tab"\tand \\.ptx', " née.ptx"])
def test_a_diff_applies_whatever_the_path(write, applier, name):
    path = write(name, FIXABLE)
    subprocess.run(applier.split(), input=ptxrw("fix", "--diff", path).stdout_bytes, check=True, capture_output=True)
    assert FIXED in path.read_text()
