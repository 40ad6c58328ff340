from dataclasses import fields
from pathlib import Path

import pytest
from support.cli import document, ptxrw
from support.demo_rules import UNFIXABLE, UNSAFELY_FIXABLE

from ptxrw import Config, Options, Release, find_config
from ptxrw.cli.main import program


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ptxrw.toml", b'ignore = ["unlucky-constant"]'),
        ("ptxrw.toml", b'\xef\xbb\xbf# caf\xe9\r\nignore = ["unlucky-constant"]\r\n'),
        ("ptxrw.toml", b'[tool.ptxrw]\nignore = ["hazard"]'),
        ("pyproject.toml", b'[project]\nname = "x"\n[tool.ptxrw]\nignore = ["hazard"]'),
    ],
)
def test_the_nearest_settings_apply(write, monkeypatch, name, content):
    Path(name).write_bytes(content)
    write("deep/k.ptx", UNFIXABLE)
    Path("deep/pyproject.toml").write_text("not ours, and not TOML")
    monkeypatch.chdir("deep")
    assert ptxrw("lint", "k.ptx").exit_code == 0
    assert ptxrw("lint", "k.ptx", "--no-config").exit_code == 1


def test_the_command_line_wins(write):
    Path("ptxrw.toml").write_text('fail-on = "error"')
    Path("other.toml").write_text('fail-on = "note"')
    path = write("k.ptx", UNSAFELY_FIXABLE)
    assert ptxrw("lint", path).exit_code == 0
    assert ptxrw("lint", path, "--fail-on", "warning").exit_code == 1
    assert ptxrw("lint", path, "--config", "other.toml").exit_code == 1


def test_paths_are_taken_from_the_file(write, monkeypatch):
    write("src/k.ptx", UNFIXABLE), write("src/vendor/k.ptx", UNSAFELY_FIXABLE)
    ptxrw("lint", "src/k.ptx", "--write-baseline", "known.json")
    Path("ptxrw.toml").write_text('baseline = "known.json"\nexclude = ["src/vendor"]')
    monkeypatch.chdir("src")
    report = document("lint", ".")
    assert (report["modules"], report["baselined"], report["verdict"]) == (["k.ptx"], 1, "clean")


def test_the_api_gets_options():
    Path("ptxrw.toml").write_text('select = ["isa"]\nptxas-version = "12.4"\ntimeout = 5')
    assert find_config().options == Options(select=("isa",), ptxas_release=Release(12, 4), timeout=5)


def test_every_setting_is_the_default_of_an_option():
    parameters = {each.name for name in ("lint", "fix") for each in program.get_command(None, name).params}
    assert {field.name for field in fields(Config) if field.compare} <= parameters


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fail_on = 'error'", "fail_on: there is no such setting; did you mean 'fail-on'?"),
        ("select = 'isa'", "select: expected a list of strings"),
        ("ignore = ['unlucky-konstant']", "did you mean unlucky-constant?"),
        ("ptxas-version = 12.10", "ptxas-version: expected a string in quotes"),
        ("deep = 'false'", "deep: expected true or false"),
        ("jobs = true", "jobs: expected a whole number"),
        ("timeout = nan", "timeout: expected a positive number"),
        ("fail-on = ['error']", "fail-on: expected one of"),
        ("[lint]", "lint: there is no such setting"),
        ("deep = yes", "is not TOML"),
    ],
)
def test_a_bad_setting_is_named_with_its_line(write, line, cause):
    Path("ptxrw.toml").write_text(f"strict = true\n{line}\n")
    outcome = ptxrw("lint", write("k.ptx"))
    assert outcome.exit_code == 2
    assert "ptxrw.toml:2:" in outcome.stderr
    assert cause in outcome.stderr
