import json
from functools import partial
from pathlib import Path

import pytest
from support.cli import document, ptxrw
from support.demo_rules import FIXABLE
from support.drivers import MockDriver, no_driver
from support.kernels import CORPUS, kernel

from ptxrw import run
from ptxrw.gpu.runner import Gpu


def write_launch(name, *arguments, threads=1):
    Path(name).write_text(json.dumps({"grid": [1], "block": [threads], "args": arguments}))
    return name


def test_the_main_job():
    hazard = CORPUS / "masked_pack.ptx"
    outcome = ptxrw("verify", hazard)
    assert outcome.exit_code == 1
    for shown in ("error[leaking-pack]", "widen(high) << 16 | widen(low)", "= fix, proved"):
        assert shown in outcome.stdout
    assert ptxrw("fix", hazard, "-o", "fixed.ptx").exit_code == 0
    assert ptxrw("lint", "fixed.ptx").stdout == "fixed.ptx: clean\n"


def test_with_no_gpu_one_line_says_so_and_the_rest_works(write, monkeypatch):
    monkeypatch.setattr("ptxrw.api.fix_on_gpu.Gpu", partial(Gpu, open_driver=no_driver))
    outcome = ptxrw("verify", write("k.ptx", FIXABLE), "--gpu")
    (line,) = (line for line in outcome.output.splitlines() if "GPU" in line)
    assert "driver is not installed" in line
    assert (outcome.exit_code, "= fix, proved" in outcome.stdout) == (1, True)


def test_the_runs_on_a_gpu_are_reported(monkeypatch):
    monkeypatch.setattr("ptxrw.api.fix_on_gpu.Gpu", partial(Gpu, open_driver=MockDriver))
    Path("k.ptx").write_text(kernel(FIXABLE).replace(".entry k(", ".entry copy("))
    words = {"buffer": "u32", "count": 4}
    arguments = ["verify", "k.ptx", "--gpu", "--launch", write_launch("k.json", words, words, 16)]
    assert "the original and the fixed kernel give the same results" in ptxrw(*arguments).stdout
    assert document(*arguments)["gpu"]["differs"] is False
    assert "the launch was guessed" in ptxrw(*arguments[:3]).stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--may-alias"], "--may-alias needs two modules"),
        (["k.ptx", "--gpu"], "--gpu is for checking one module"),
        (["--launch", "a.json", "--launch", "b.json"], "more often than there are modules"),
    ],
)
def test_options_of_the_other_mode_are_refused(write, arguments, cause):
    outcome = ptxrw("verify", write("k.ptx"), *arguments)
    assert outcome.exit_code == 2
    assert cause in outcome.stderr


def storing(write, name, computation):
    loads = "ld.param.u64 %d1, [out]; ld.param.u32 %r1, [n];"
    return write(name, loads, computation, "st.global.u32 [%d1], %r2;", parameters="u64 out, u32 n")


def test_two_modules_are_proved_equivalent_within_an_assumption(write):
    plain, capped = storing(write, "a.ptx", "mov.u32 %r2, %r1;"), storing(write, "b.ptx", "min.u32 %r2, %r1, 100;")
    launch = write_launch("k.json", {"buffer": "u32", "count": 1}, None)
    outcome = ptxrw("verify", plain, capped, "--launch", launch, "--assume", "n <= 100")
    assert outcome.exit_code == 0
    assert "n <= 100" in outcome.stdout
    assert outcome.stdout.endswith("equivalent: b.ptx is proved equivalent to a.ptx under the assumptions above\n")


def test_a_counterexample_is_shown_and_replays(write):
    sides = storing(write, "a.ptx", "add.u32 %r2, %r1, 1;"), storing(write, "b.ptx", "add.u32 %r2, %r1, 2;")
    outcome = ptxrw("verify", *sides, "--save-counterexample", "cex.json")
    assert outcome.exit_code == 1
    assert "counterexample: " in outcome.stdout
    assert outcome.stdout.endswith("different: b.ptx differs from a.ptx\n")
    first, second = (run(side, "cex.json")["arg0"].view("<u4")[0] for side in sides)
    assert second - first == 1
    assert document("verify", *sides)["counterexample"]["launches"]


def test_a_comparison_that_runs_out_of_time_is_undecided(write):
    sides = storing(write, "a.ptx", "add.u32 %r2, %r1, %r1;"), storing(write, "b.ptx", "shl.b32 %r2, %r1, 1;")
    outcome = ptxrw("verify", *sides, "--timeout", "1e-9", "--save-counterexample", "cex.json")
    assert (outcome.exit_code, Path("cex.json").exists()) == (3, False)
    assert "time limit" in outcome.output
