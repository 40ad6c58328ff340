"""Every Python name that the manual shows, and its examples."""

import dataclasses
import inspect
import subprocess
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from support.kernels import CORPUS, elementwise, kernel, line_of

import ptxrw
from ptxrw.deadline import Deadline
from ptxrw.isa.binding import bind
from ptxrw.launch import launch_from_json
from ptxrw.machine.grid import Grid, run_grid
from ptxrw.machine.observer import Observer
from ptxrw.machine.settings import Order, Settings
from ptxrw.proof.ladder import prove
from ptxrw.syntax.parser import parse
from ptxrw.terms.free import memory_read
from ptxrw.terms.term import symbol

HAZARD = CORPUS / "masked_pack.ptx"
WORDS = {"grid": [1], "block": [4], "args": [{"buffer": "u32", "values": [1, 2, 3, 4]}, {"buffer": "u32", "count": 4}]}
INCREMENT = elementwise("add.u32 %r2, %r1, 1;")

TOP_LEVEL = """
    Baseline Blame Build Category Config Confirmation Counterexample Finding Fix InputError Launch LintReport Options
    ProofReport PtxrwError Reduction Release Repair Report RunError RunResult Severity Source Store Tolerance
    UnavailableError UndecidedError UsageError Verdict as_source compare confirm explain find_config fix fmt graph lint
    load_config load_launch prepare_build prove reduce rules run try_fix_on_gpu verify
"""
HOMES = {
    "ptxrw.deadline": "Deadline",
    "ptxrw.findings": "Category Severity",
    "ptxrw.isa.binding": "bind",
    "ptxrw.launch": "Launch launch_from_json launch_to_json load_launch save_launch",
    "ptxrw.machine.domain": "Domain",
    "ptxrw.machine.grid": "Grid run_grid",
    "ptxrw.machine.observer": "Observer",
    "ptxrw.machine.settings": "Order Settings",
    "ptxrw.proof.ladder": "Prover prove",
    "ptxrw.rewrite.known_faults": "KnownFault",
    "ptxrw.rewrite.passes": "Diagnosis Remedy Subject module_rule rule",
    "ptxrw.syntax.edits": "replace",
    "ptxrw.syntax.parser": "parse",
    "ptxrw.terms.free": "memory_read",
    "ptxrw.terms.term": "symbol",
}
# How many arguments go by position, and the keywords.
CALLS = {
    "lint": (3, "options exclude baseline cache jobs executor"),
    "verify": (1, "options jobs executor"),
    "fix": (1, "options"),
    "try_fix_on_gpu": (1, "options"),
    "compare": (2, "launches assumptions"),
    "run": (2, "device"),
    "confirm": (2, "launches ptxas tolerance"),
    "reduce": (
        2,
        "crash miscompile test launch kernel ptxas jit level target ptxas_options jobs timeout candidate_timeout",
    ),
    "prepare_build": (1, "strict log"),
    "graph": (1, "line finding output_format"),
    "fmt": (1, ""),
    "rules": (0, ""),
    "explain": (1, ""),
    "prove": (3, "timeout"),
    "as_source": (1, "target"),
    "find_config": (0, ""),
    "load_config": (1, ""),
    "load_launch": (1, ""),
    "Options": (0, "select ignore rule_files deep kernel launch assumptions ptxas_release timeout unsafe_fixes"),
    "Source": (0, "path text"),
    "Tolerance": (0, "rtol atol ulp"),
}
VALUES = {
    "Verdict": "clean findings equivalent different unknown",
    "Category": "isa hazard ptxas cleanup",
    "Severity": "error warning note",
}


def lacking(thing, names):
    return [name for name in names.split() if not hasattr(thing, name)]


def test_the_top_level_names():
    assert lacking(ptxrw, TOP_LEVEL) == []
    assert set(TOP_LEVEL.split()) <= set(ptxrw.__all__)


@pytest.mark.parametrize("path", HOMES)
def test_a_documented_module_is_the_home_of_its_names(path):
    homes = {name: getattr(import_module(path), name).__module__ for name in HOMES[path].split()}
    assert {name: home for name, home in homes.items() if not f"{home}.".startswith(f"{path}.")} == {}


@pytest.mark.parametrize("name", CALLS)
def test_the_parameters(name):
    count, keywords = CALLS[name]
    signature = inspect.signature(getattr(ptxrw, name))
    signature.bind(*range(count), **dict.fromkeys(keywords.split()))
    assert set(keywords.split()) <= signature.parameters.keys()


@pytest.mark.parametrize("name", VALUES)
def test_the_members_of_an_enumeration(name):
    values = VALUES[name].split()
    assert [getattr(ptxrw, name)[value.upper()] for value in values] == values


def test_the_conclusions_of_confirm():
    assert {"agree", "ptx-at-fault", "miscompile", "crash", "inconclusive"} <= set(ptxrw.Blame)


@pytest.mark.parametrize("name", ["InputError", "UsageError", "UnavailableError", "RunError", "UndecidedError"])
def test_every_error_is_a_ptxrw_error(name):
    assert issubclass(getattr(ptxrw, name), ptxrw.PtxrwError)


def test_what_the_errors_are_raised_for():
    with pytest.raises(ptxrw.InputError) as caught:
        ptxrw.verify(ptxrw.Source("k.ptx", ".version 8.5\n.target sm_90\n  |\n"))
    assert (caught.value.path, caught.value.line, caught.value.column) == ("k.ptx", 3, 3)
    assert caught.value.cause in str(caught.value)
    with pytest.raises(ptxrw.UsageError):
        ptxrw.lint(HAZARD, options=ptxrw.Options(select=("no-such-rule",)))
    with pytest.raises(ptxrw.RunError):
        ptxrw.run(elementwise("trap;"), launch_from_json(WORDS))
    with pytest.raises(ptxrw.UndecidedError):
        ptxrw.run(elementwise("brkpt;"), launch_from_json(WORDS))


def test_a_report_and_its_parts():
    report = ptxrw.verify(str(HAZARD), options=ptxrw.Options(select=("hazard",)))
    assert isinstance(report, ptxrw.Report)
    assert lacking(report, "verdict findings assumptions not_checked counterexample") == []
    (finding,) = (finding for finding in report.findings if finding.severity is ptxrw.Severity.ERROR)
    assert isinstance(finding, ptxrw.Finding)
    assert (finding.rule, finding.category, finding.function) == ("leaking-pack", ptxrw.Category.HAZARD, "halve_rows")
    assert (finding.path, finding.line, finding.column) == (str(HAZARD), 66, 2)
    assert lacking(finding, "message excerpt origin related") == []
    assert isinstance(finding.fix, ptxrw.Fix)
    assert (finding.fix.safe, finding.fix.proved) == (True, True)
    assert lacking(finding.fix, "description diff evidence") == []


def test_a_repair():
    repair = ptxrw.fix(HAZARD)
    assert isinstance(repair, ptxrw.Repair)
    assert [finding.rule for finding in repair.applied] == ["leaking-pack"]
    assert repair.remaining.verdict is ptxrw.Verdict.CLEAN
    assert ptxrw.lint(repair.source.text).verdict is ptxrw.Verdict.CLEAN


def test_a_lint_with_a_configuration_a_cache_and_a_baseline():
    report = ptxrw.lint(HAZARD, options=ptxrw.find_config().options, cache=ptxrw.Store())
    assert isinstance(report, ptxrw.LintReport)
    assert lacking(report, "modules duplicates errors baselined") == []
    ptxrw.Baseline.of(report.findings).save("known.json")
    again = ptxrw.lint(HAZARD, baseline=ptxrw.Baseline.load("known.json"))
    assert (again.findings, again.baselined) == ((), 1)


def test_any_executor_serves():
    with ThreadPoolExecutor(1) as executor:
        report = ptxrw.lint(HAZARD, CORPUS / "llvm", "missing.ptx", executor=executor, jobs=2)
    assert [finding.line for finding in report.findings] == [66]
    assert [error.path for error in report.errors] == ["missing.ptx"]


def test_a_comparison():
    capped = elementwise("add.u32 %r3, %r1, 1; setp.lt.u32 %p1, %r0, 2; selp.b32 %r2, %r3, 0, %p1;")
    assert ptxrw.compare(INCREMENT, capped, assumptions=["tid.x < 2"]).verdict is ptxrw.Verdict.EQUIVALENT
    report = ptxrw.compare(INCREMENT, capped, launches=[launch_from_json(WORDS)])
    assert report.verdict is ptxrw.Verdict.DIFFERENT
    assert isinstance(report.counterexample, ptxrw.Counterexample)
    assert lacking(report.counterexample, "summary explanation launches details") == []


def test_a_run_and_its_saved_result():
    result = ptxrw.run(INCREMENT, launch_from_json(WORDS), device="cpu")
    assert isinstance(result, ptxrw.RunResult)
    result.save("out.npz")
    with np.load("out.npz") as saved:
        assert saved["arg1"].tolist() == result["arg1"].tolist() == [2, 3, 4, 5]


def test_a_launch_is_a_frozen_dataclass():
    launch = ptxrw.load_launch(CORPUS / "masked_pack.json")
    assert (launch.seed, dataclasses.replace(launch, seed=1).seed) == (0, 1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        launch.seed = 1


def test_a_confirmation():
    launches, tolerance = [launch_from_json(WORDS)], ptxrw.Tolerance(1e-3, 1e-5, 4)
    assert (tolerance.rtol, tolerance.atol, tolerance.ulp) == (1e-3, 1e-5, 4)
    confirmation = ptxrw.confirm(INCREMENT, INCREMENT, launches=launches, tolerance=tolerance, device="cpu")
    assert isinstance(confirmation, ptxrw.Confirmation)
    assert confirmation.verdict is ptxrw.Blame("agree")
    assert len(confirmation.kernels) == 2


def test_a_reduction():
    text = kernel("ld.param.u32 %r1, [n];\nbar.sync 0;")
    assert isinstance(ptxrw.reduce(text, "smallest", test="grep -q bar.sync", jobs=1), ptxrw.Reduction)
    reduced = Path("smallest/reduced.ptx").read_text()
    assert ("bar.sync" in reduced, "ld.param" in reduced) == (True, False)
    assert Path("smallest/report.md").read_text()


def test_a_build():
    build = ptxrw.prepare_build(["sh", "-c", 'echo "$PTXRW_STRICT $PTXRW_LOG"'], strict=True, log="build.jsonl")
    assert isinstance(build, ptxrw.Build)
    assert lacking(build, "warnings") == []
    process = subprocess.run(build.command, env=build.environment, check=True, capture_output=True, text=True)
    assert process.stdout == f"1 {Path('build.jsonl').absolute()}\n"


def executed(text, **settings):
    return run_grid(bind(parse(ptxrw.as_source(text))), launch_from_json(WORDS), Settings(**settings))


def test_what_the_executor_leaves():
    run = executed(INCREMENT, junk=1, order=Order.BACKWARD)
    assert run.fault is None
    assert run.buffers["arg1"].read(0, 8).tolist() == [2, 0, 0, 0, 3, 0, 0, 0]
    assert list(run.buffers["arg1"].written_ranges) == [range(16)]
    assert list(run.buffers["arg1"].differences(executed(elementwise("mov.u32 %r2, 2;")).buffers["arg1"])) == [4, 8, 12]
    assert run.extents["arg1"].written == range(16)
    assert (len(run.caveats), run.printed) == (0, "")
    assert len(executed(elementwise("ex2.approx.f32 %r2, %r1;")).caveats) == 1


def test_a_fault_of_the_executor():
    text = elementwise("ld.global.b32 %r2, [%d2+64];")
    fault = executed(text).fault
    assert (str(fault.kind), fault.line) == ("out-of-bounds access", line_of(text, "+64"))
    assert fault.message in str(fault)


def test_the_executors_defaults():
    settings = Settings()
    assert (settings.junk, settings.order, settings.stand_in) == (None, Order.LOCK_STEP, None)
    assert (settings.batch_threads, settings.step_limit, len(settings.observers)) == (32_768, 5_000_000, 0)
    assert len({Order.LOCK_STEP, Order.FORWARD, Order.BACKWARD}) == 3


def test_the_executors_settings_take_effect():
    undefined = elementwise("")
    assert not executed(undefined).buffers["arg1"].read(0, 16).any()
    assert executed(undefined, junk=1, batch_threads=1).buffers["arg1"].read(0, 16).any()
    assert executed(elementwise("again: add.u32 %r2, %r2, 1; bra again;"), step_limit=100).fault is not None
    assert executed(elementwise("brkpt;"), stand_in=lambda _: True).fault is None
    with pytest.raises(ptxrw.UndecidedError):
        executed(INCREMENT, deadline=Deadline.after(0))


def test_an_observer_is_consulted():
    asked = []

    class Curious(Observer):  # the manual names none of the methods
        def __getattribute__(self, name):
            asked.append(name)
            return super().__getattribute__(name)

    executed(INCREMENT, observers=(Curious(),))
    assert len(asked) >= INCREMENT.count("ld.")


def test_a_grid_takes_a_domain():
    assert list(inspect.signature(Grid).parameters)[:5] == ["program", "kernel", "launch", "settings", "domain"]
    assert callable(Grid.run)


def test_the_manuals_proof():
    x = symbol("x", 32)
    twelfth = (x.resized(64) * 0xAAAAAAAB).bits(32, 32) >> 3
    outcome = prove(x.quotient(12).equals(twelfth), deadline=Deadline.after(60))
    assert repr(outcome) == "Proved(rung=<Rung.INTEGERS: 3>)"
    assert type(prove(x.quotient(13).equals(twelfth), deadline=Deadline.after(60))) is not type(outcome)


def test_memory_of_unknown_content():
    def is_proved(first, second):
        claim = memory_read("global", first, 32).equals(memory_read("global", second, 32))
        return type(prove(claim, deadline=Deadline.after(60))).__name__ == "Proved"

    address = symbol("address", 64)
    assert is_proved(address * 6, address * 2 * 3)
    assert not is_proved(address * 6, address * 2)
