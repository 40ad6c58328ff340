"""A package of passes that was written for the release still loads and works."""

import json
import os
import subprocess
from pathlib import Path

from support.builds import PTXRW
from support.kernels import elementwise, line_of

PLUG_IN = Path(__file__).with_name("data") / "plug_in"
DOUBLING, XOR, NOT = "add.u32 %r3, %r1, %r1;", "xor.b32 %r4, %r3, %r0;", "not.b32 %r2, %r4;"
TEXT = elementwise(f"{DOUBLING}\n{XOR}\n{NOT}")


def with_plug_in(*arguments):
    """A process finds its plug-ins once, so this needs a new one."""
    Path("k.ptx").write_text(TEXT)
    environment = os.environ | {"PYTHONPATH": str(PLUG_IN), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [PTXRW, *arguments, "k.ptx", "--ptxas-version", "12.9.86", "-j1", "--format", "json"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode in (0, 1), process.stderr
    return json.loads(process.stdout)


def test_proved_and_unsafe_remedies_are_applied_and_a_wrong_one_is_not():
    report = with_plug_in("fix", "--select", "doubling,no-xor,no-not", "--unsafe-fixes")
    assert report["output"] == TEXT.replace(DOUBLING, "shl.b32 %r3, %r1, 1;").replace(XOR, "or.b32 %r4, %r3, %r0;")
    applied = {each["rule"]: (each["fix"]["safe"], each["fix"]["proved"]) for each in report["applied"]}
    assert applied == {"doubling": (True, True), "no-xor": (False, False)}
    assert [(each["rule"], each["line"]) for each in report["findings"]] == [("no-not", line_of(TEXT, NOT))]


def test_what_a_rule_is_given_and_how_it_gives_up():
    report = with_plug_in("verify")
    (message,) = (each["message"] for each in report["findings"] if each["rule"] == "inventory")
    assert message == "program routine source flow definitions liveness values options deadline shared True 12.9.86"
    assert any("raised by a rule" in gap for gap in report["not_checked"])
    assert any("left by a module rule" in gap for gap in report["not_checked"])


def test_a_plain_lint_runs_neither_deep_rules_nor_cleanups():
    report = with_plug_in("lint")
    assert [each["rule"] for each in report["findings"]] == ["no-xor", "no-not"]
    assert report["not_checked"] == []
