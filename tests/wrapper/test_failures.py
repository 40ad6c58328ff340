"""The wrapper around a script that prints what it is given, when things go wrong and when they are cached."""

import os
import signal
import sys
from pathlib import Path
from select import select

import pytest
from support.builds import HAZARD, WRAPPER, Workshop, script
from support.kernels import kernel, line_of

PRINT_INPUT = """
case $1 in --version) echo "Cuda compilation tools, release 13.0, V13.0.88"; exit ;; esac
eval "$THEN"
cat "$1"
"""
# The hazard, and after it an error that has no fix.
UNFIXABLE = HAZARD.replace("ret;", "{ .shared .align 4 .b8 tile[4]; st.shared.u32 [tile+8], 0; }\nret;")
CRASH = "import ctypes; ctypes.string_at(0)"
HANG = "import ctypes; ctypes.PyDLL(None).sleep(600)"


@pytest.fixture(scope="module")
def printer(tmp_path_factory):
    return script(tmp_path_factory.mktemp("printer") / "ptxas", PRINT_INPUT)


@pytest.fixture
def shop(tmp_path, printer):
    shop = Workshop(tmp_path, PTXRW_PTXAS=printer)
    shop.write("k.ptx", HAZARD)
    return shop


def broken(shop, code):
    """Variables under which importing the parser's library runs this code instead."""
    shop.write("pyparsing.py", code)
    return {"PYTHONPATH": os.pathsep.join([str(shop.folder), os.environ.get("PYTHONPATH", "")])}


def assert_passed_through(result, cause, original=HAZARD):
    (warning,) = result.stderr.splitlines()
    assert warning.startswith("ptxrw: warning: ")
    assert cause in warning
    assert result.stdout == original


@pytest.mark.parametrize(
    ("code", "seconds", "cause"),
    [
        (CRASH, 60, "Segmentation fault"),
        (HANG, 0.3, "did not finish within 0.3 s"),
        ("print('noise'); raise ValueError('a\\nb')", 60, "exit status 1"),
    ],
)
def test_a_failure_inside_passes_the_original_through(shop, code, seconds, cause):
    result = shop.wrap("-", stdin=HAZARD, PTXRW_NO_CACHE=1, PTXRW_TIMEOUT=seconds, **broken(shop, code))
    assert_passed_through(result, cause)
    assert cause in shop.log[0]["cause"]


def test_a_module_that_cannot_be_parsed_is_left_to_ptxas(shop):
    shop.write("k.ptx", text := kernel("add.u32 %r1, | %r2;"))
    assert_passed_through(shop.wrap("k.ptx"), f"k.ptx:{line_of(text, '|')}:", text)


def test_bad_settings_pass_the_original_through(shop):
    assert_passed_through(shop.wrap("k.ptx", PTXRW_TIMEOUT="soon"), "PTXRW_TIMEOUT")
    assert_passed_through(shop.wrap("k.ptx", "--override-directive-values"), "directives")
    shop.write("loop", "-optf loop")
    assert_passed_through(shop.wrap("k.ptx", "-optf", "loop"), "nested too deeply")
    shop.write("ptxrw.toml", "\nselekt = []")
    assert_passed_through(shop.wrap("k.ptx"), "ptxrw.toml:2")


def test_an_error_with_no_fix_warns_or_fails_a_strict_build(shop):
    shop.write("k.ptx", UNFIXABLE)
    lenient = shop.wrap("k.ptx")
    assert "1 error with no proved fix (out-of-bounds-access in halve_rows)" in lenient.stderr
    assert "tile" in lenient.stdout
    strict = shop.wrap("k.ptx", status=1, PTXRW_STRICT=1)
    assert f"k.ptx:{line_of(UNFIXABLE, 'tile+8')}:" in strict.stderr
    assert not strict.stdout


def test_a_strict_build_takes_a_fix_but_no_failure(shop):
    assert shop.wrap("k.ptx", PTXRW_STRICT=1).stdout not in ("", HAZARD)
    result = shop.wrap("k.ptx", status=2, PTXRW_STRICT=1, PTXRW_NO_CACHE=1, **broken(shop, CRASH))
    assert not result.stdout


def test_a_repeat_call_needs_no_analysis_whatever_the_file_is_called(shop):
    first = shop.wrap("k.ptx")
    shop.write("other.ptx", HAZARD)
    again = shop.wrap("other.ptx", **broken(shop, CRASH))
    assert (again.stdout, again.stderr) == (first.stdout.replace("k.ptx", "other.ptx"), "")
    assert shop.log[1]["applied"][0]["path"] == "other.ptx"


def test_a_repeat_call_imports_nothing_heavy(shop):
    shop.wrap("k.ptx")
    timings = shop.wrap("k.ptx", PYTHONPROFILEIMPORTTIME=1).stderr
    imported = {line.rpartition("|")[2].strip() for line in timings.partition("| site\n")[2].splitlines()}
    assert "ptxrw.cache" in imported
    assert not imported & {"dataclasses", "json", "multiprocessing", "pathlib", "shutil", "subprocess", "typing"}


def test_a_damaged_cache_is_only_a_miss(shop):
    cache = shop.folder / "cache"
    first = shop.wrap("k.ptx", PTXRW_CACHE_DIR=cache)
    (entry,) = cache.glob("*/*")
    entry.write_bytes(entry.read_bytes().replace(b"halve_rows", b"halve_cows"))
    again = shop.wrap("k.ptx", PTXRW_CACHE_DIR=cache)
    assert (again.stdout, again.stderr) == (first.stdout, "")


def test_the_cache_follows_a_script_to_its_new_assembler(shop):
    atomic = "ld.param.u64 %d0, [src]; ld.global.v2.b16 {%h3, %h4}, [%d0]; red.global.add.noftz.f16 [%d0], %h3;"
    shop.write("k.ptx", kernel(atomic, version="8.0"))
    chooser = script(shop.folder / "chooser", 'echo "Cuda compilation tools, release ${RELEASE%.*}, V$RELEASE"')
    for release in ("13.5.37", "12.0.76"):
        shop.wrap("-arch=sm_90", "k.ptx", PTXRW_PTXAS=chooser, RELEASE=release)
    assert [(entry["release"], entry["outcome"]) for entry in shop.log] == [
        ("13.5.37", "unchanged"),
        ("12.0.76", "fixed"),
    ]


def test_the_configuration_is_part_of_the_key(shop):
    shop.wrap("k.ptx")
    shop.write("pyproject.toml", '[tool.ptxrw]\nignore = ["hazard"]')
    assert shop.wrap("k.ptx").stdout == HAZARD
    assert shop.outcomes == ["fixed", "unchanged"]


def test_the_log_has_a_default_place_and_cannot_fail_a_build(shop):
    shop.wrap("k.ptx", PTXRW_LOG=None)
    assert '"fixed"' in Path(os.environ["PTXRW_CACHE_DIR"], "builds.jsonl").read_text()
    assert "the log cannot be written" in shop.wrap("k.ptx", PTXRW_LOG="missing/log").stderr


@pytest.mark.parametrize(
    ("ending", "status"), [("exit 42", 42), ("kill -SEGV $$", -signal.SIGSEGV), ("kill -PIPE $$", -signal.SIGPIPE)]
)
def test_the_status_and_signals_are_those_of_ptxas(shop, ending, status):
    assert shop.wrap("k.ptx", status=status, THEN=ending).stderr == ""


def test_ctrl_c_ends_the_wrapper_and_its_worker_at_once(shop):
    os.mkfifo(pipe := shop.folder / "pipe")
    variables = broken(shop, "import time; held = open('pipe', 'w'); time.sleep(600)")
    with shop.start(WRAPPER, "k.ptx", PTXRW_NO_CACHE=1, PTXRW_TIMEOUT=30, **variables) as process, pipe.open() as held:
        process.send_signal(signal.SIGINT)
        assert select([held], [], [], 20)[0], "the worker still holds the pipe"
        assert process.communicate() == ("", "")
    assert process.returncode == -signal.SIGINT


def test_a_link_to_the_wrapper_on_path_is_passed_over(shop, printer):
    (shop.folder / "ptxas").symlink_to(WRAPPER)
    path = os.pathsep.join([str(shop.folder), str(printer.parent), os.environ["PATH"]])
    shop.run("ptxas", "k.ptx", PATH=path, PTXRW_PTXAS=None)
    assert shop.log[0]["ptxas"] == str(printer)
    assert "own wrapper" in shop.wrap("k.ptx", status=2, PTXRW_PTXAS=WRAPPER).stderr


def test_with_no_ptxas_anywhere_the_wrapper_says_how_to_name_one(shop):
    start = "from ptxrw.wrapper import assembler, main; assembler.installed = lambda _: iter(()); exit(main.main())"
    result = shop.run(sys.executable, "-c", start, "k.ptx", status=2, PTXRW_PTXAS=None)
    assert result.stderr == "ptxrw: error: the real ptxas was not found; name it with PTXRW_PTXAS\n"


def test_a_hidden_circle_is_cut(shop):
    disguised = script(shop.folder / "disguised", 'exec "$NEXT" "$@"')
    assert "starts ptxrw's wrapper again" in shop.wrap("k.ptx", status=2, PTXRW_PTXAS=disguised, NEXT=WRAPPER).stderr


def test_a_build_never_takes_an_unsafe_fix(shop):
    crossed = kernel("""
        ld.param.u64 %d1, [src]; ld.param.u64 %d2, [dst];
        ld.global.v2.f32 {%f1, %f2}, [%d1];
        cvt.rn.f16x2.f32 %r1, %f1, %f2;
        st.global.b32 [%d2], %r1;
    """)
    shop.write("ptxrw.toml", "unsafe-fixes = true")
    assert shop.wrap("-", stdin=crossed).stdout == crossed
    assert [finding["rule"] for finding in shop.log[0]["findings"]] == ["crossed-halves"]


def test_an_edit_of_a_rule_file_changes_the_key(shop):
    shop.write("ptxrw.toml", 'rules = ["mine.rules"]')
    banners = set()
    for text in ("// one\n", "// two\n"):
        shop.write("mine.rules", text)
        banners.add(shop.wrap("--version").stdout)
    assert len(banners) == 2
    assert "unusable" not in "".join(banners)
