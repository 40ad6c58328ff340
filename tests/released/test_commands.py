"""Every command, option, rule name, exit status and output field that the manual shows."""

import json
import re
from pathlib import Path

import pytest
from support.cli import document, ptxrw
from support.kernels import CORPUS, elementwise, kernel, line_of

HAZARD = CORPUS / "masked_pack.ptx"
CHECKING = """--select --ignore --rules --kernel --launch --assume --ptxas --ptxas-version --timeout --target
    --nvcc-flag --format --notes --strict -j --no-cache --config --no-config"""
OPTIONS = {
    "lint": f"{CHECKING} --deep --exclude --fail-on --baseline --write-baseline",
    "verify": f"{CHECKING} --gpu --may-alias --save-counterexample --fail-on",
    "fix": f"{CHECKING} -o --in-place --diff --unsafe-fixes --deep --exclude",
    "exec": "--strict --log --timeout --ptxas --config --no-cache",
    "run": "--launch --device -o --kernel --ptxas --jit -O --timeout",
    "confirm": """--launch --save-launch --ptxas --jit --tries --device --kernel --timeout --format --expect --rtol
        --atol --ulp""",
    "reduce": """-o --crash --miscompile --test --ptxas -O --target --ptxas-option --launch --kernel --jit -j --timeout
        --candidate-timeout""",
    "graph": "--kernel --line --finding -o",
    "prove": "--timeout --format",
    "fmt": "--help",
    "rules": "--help",
    "explain": "--help",
    "completion": "--help",
}
# By category, and by whether they are deep.
RULES = {
    ("isa", False): """below-floor beyond-table duplicate-name illegal-address illegal-call illegal-declaration
        illegal-operand illegal-spelling undeclared-name""",
    ("hazard", False): """crossed-halves inexact-division leaking-pack misaligned-access missing-async-wait
        missing-proxy-fence missing-wgmma-fence narrow-load-as-float out-of-bounds-access undefined-value""",
    ("hazard", True): """async-copy-race constant-guard divergent-barrier endless-loop global-race index-overflow
        mbarrier-count-mismatch member-mask-mismatch shared-race wrong-state-space""",
    ("ptxas", False): """ptxas-bf16-rounding ptxas-half-atomic-crash ptxas-lost-negation ptxas-narrowed-pair
        ptxas-wide-negation ptxas-wrong-half""",
    ("cleanup", False): """bit-field-extract byte-permute dead-code identity-operation identity-permute pack-round-trip
        packed-conversion redundant-conversion redundant-guard redundant-mask redundant-move shift-or-pack
        unpack-round-trip""",
}
KERNELS = {
    "plus": "add.f32 %r2, %r1, 0f3F800000;",
    "minus": "sub.f32 %r2, %r1, 0f3F800000;",
    "traps": "trap;",
    "opaque": "mov.b32 %r2, %r1; brkpt;",
    "strays": "ld.global.b32 %r2, [%d2+64];",
    "untidy": "mov.b32 %r2, %r1;",
}
PEEPHOLES = {
    "right": "match\nadd.u32 %d, %a, %a;\nreplace\nshl.b32 %d, %a, 1;",
    "wrong": "match\nadd.u32 %d, %a, %a;\nreplace\nshl.b32 %d, %a, 2;",
    "idle": "match\nadd.u32 %d, %a, $k;\nwhere $k < 0\nreplace\nmov.b32 %d, %a;",
    "inexact": "match\nsin.approx.f32 %d, %a;\nreplace\ncos.approx.f32 %d, %a;",
    "illegal": "match\nadd.u32 %d, %a;\nreplace\nmov.b32 %d, %a;",
}
STATUSES = {
    "lint plus.ptx": 0,
    "lint hazard.ptx": 1,
    "lint hazard.ptx --fail-on never": 0,
    "lint hazard.ptx --ignore hazard": 0,
    "lint hazard.ptx --ignore hazard --select leaking-pack": 1,
    "lint untidy.ptx --select cleanup --fail-on warning": 0,
    "lint untidy.ptx --select cleanup --fail-on note": 1,
    "lint missing.ptx": 2,
    "lint plus.ptx --no-such-option": 2,
    "verify opaque.ptx": 0,
    "verify opaque.ptx --launch k.json": 3,
    "verify opaque.ptx --launch k.json --strict": 3,
    "verify plus.ptx plus.ptx": 0,
    "verify plus.ptx minus.ptx": 1,
    "verify untidy.ptx opaque.ptx": 3,
    "fix hazard.ptx -o fixed.ptx": 0,
    "run plus.ptx --launch k.json --device cpu": 0,
    "run traps.ptx --launch k.json": 1,
    "run plus.ptx --launch missing.json": 2,
    "run opaque.ptx --launch k.json": 3,
    "confirm plus.ptx --launch k.json --device cpu": 0,
    "confirm strays.ptx --launch k.json --device cpu": 1,
    "confirm opaque.ptx --launch k.json --device cpu": 3,
    "reduce plus.ptx --test false -o smallest": 2,
    "prove illegal.rules": 2,
    "completion bash": 0,
    "completion zsh": 0,
    "completion fish": 0,
}
REPORT = "verdict findings assumptions not_checked counterexample errors"
FINDING = "rule category severity path line column message excerpt function origin related fix"


@pytest.fixture(autouse=True)
def _inputs(_empty_project):
    Path("hazard.ptx").write_text(HAZARD.read_text())
    Path("k.json").write_text(json.dumps({"grid": [1], "block": [4], "args": [{"buffer": "f32", "count": 4}] * 2}))
    for name, body in KERNELS.items():
        Path(f"{name}.ptx").write_text(elementwise(body))
    for name, case in PEEPHOLES.items():
        Path(f"{name}.rules").write_text(f"/// A rule.\nrule {name}\n{case}\n")


def lacking(entry, fields):
    return [field for field in fields.split() if field not in entry]


@pytest.mark.parametrize("command", OPTIONS)
def test_the_options(command):
    outcome = ptxrw(command, "--help")
    assert outcome.exit_code == 0
    # The first column of the list, since a description may mention an option that is gone.
    heads = re.findall(r"^  (-\S+(?: \S+)*)", outcome.stdout.partition("Options:")[2], re.MULTILINE)
    assert lacking(re.findall(r"--?\w[\w-]*", " ".join(heads)), OPTIONS[command]) == []


def test_the_rules_keep_their_names_and_categories():
    listed = {rule["name"]: (rule["category"], rule["deep"]) for rule in document("rules")["rules"]}
    released = {name: kind for kind, names in RULES.items() for name in names.split()}
    assert {name: listed.get(name) for name in released} == released
    assert [name for name in released if ptxrw("explain", name).exit_code] == []


@pytest.mark.parametrize("command", STATUSES)
def test_the_exit_status(command):
    assert ptxrw(*command.split()).exit_code == STATUSES[command]


@pytest.mark.parametrize(
    ("name", "result", "status"),
    [("right", "proved", 0), ("wrong", "refuted", 1), ("idle", "never applies", 1), ("inexact", "unknown", 3)],
)
def test_the_results_of_prove(name, result, status):
    outcome = ptxrw("prove", f"{name}.rules", "--format", "json")
    report = json.loads(outcome.stdout)
    assert lacking(report, REPORT) == []
    assert [(entry["rule"], entry["standing"]) for entry in report["rules"]] == [(name, result)]
    assert outcome.exit_code == status


def test_the_json_of_verify():
    report = document("verify", "hazard.ptx", "--select", "leaking-pack")
    assert lacking(report, REPORT) == []
    (finding,) = report["findings"]
    assert lacking(finding, FINDING) == []
    assert lacking(finding["fix"], "description diff safe proved evidence") == []
    assert finding["origin"].items() >= {"path": "masked_pack.cu", "line": 30, "column": 5}.items()
    assert [related["line"] for related in finding["related"]] == [51, 81]
    assert "gpu" in document("verify", "plus.ptx", "--gpu")


def test_the_json_of_lint():
    Path("twin.ptx").write_text(HAZARD.read_text())
    Path("bad.ptx").write_text(".version 8.5\n.target sm_90\n  |\n")
    report = document("lint", "hazard.ptx", "twin.ptx", "bad.ptx", "-j1")
    assert lacking(report, f"{REPORT} modules") == []
    assert (report["duplicates"], report["baselined"]) == ({"twin.ptx": "hazard.ptx"}, 0)
    (error,) = report["errors"]
    assert (error["path"], error["line"], error["column"], type(error["message"])) == ("bad.ptx", 3, 3, str)


def test_the_json_of_fix():
    report = document("fix", "hazard.ptx")
    assert lacking(report, REPORT) == []
    assert lacking(report["applied"][0], FINDING) == []
    assert report["output"] == ptxrw("fix", "hazard.ptx").stdout


def test_the_json_of_a_difference():
    report = document("verify", "plus.ptx", "minus.ptx", "--save-counterexample", "cex.json")
    assert lacking(report["counterexample"], "summary explanation launches") == []
    details = report["counterexample"]["details"]
    assert lacking(details, "index values differing largest_ulp") == []
    assert (details["cause"], details["buffer"]) == ("value", "arg1")
    text = Path("plus.ptx").read_text()
    assert details["store_lines"] == [line_of(text, "st.global")] * 2
    assert details["parting_lines"] == [line_of(text, "add.f32")] * 2
    assert ptxrw("run", "minus.ptx", "--launch", "cex.json").exit_code == 0


def details_of(first, second, *options):
    Path("a.ptx").write_text(elementwise(first))
    Path("b.ptx").write_text(elementwise(second))
    return document("verify", "a.ptx", "b.ptx", *options)["counterexample"]["details"]


@pytest.mark.parametrize(
    ("cause", "first", "second"),
    [
        ("rounding", "mul.rn.f32 %r2, %r1, 0f3F8CCCCD;", "mul.rz.f32 %r2, %r1, 0f3F8CCCCD;"),
        ("sign-of-zero", "mov.f32 %r2, 0f00000000;", "mov.f32 %r2, 0f80000000;"),
        ("nan-payload", "mov.f32 %r2, 0f7FC00000;", "mov.f32 %r2, 0f7FC00001;"),
    ],
)
def test_the_causes_of_a_difference(cause, first, second):
    assert details_of(first, second, "--launch", "k.json")["cause"] == cause


def test_the_details_of_a_fault_and_of_undefined_bits():
    details = details_of(KERNELS["untidy"], KERNELS["strays"], "--launch", "k.json")
    assert details["cause"] == "fault"
    assert details["fault"] == {"kind": "out-of-bounds access", "line": line_of(Path("b.ptx").read_text(), "+64")}
    assert details_of("mov.b32 %r2, 0;", "")["undefined_bits"] == "ones"


def test_the_details_of_an_index_that_wraps():
    start = "ld.param.u64 %d0, [src]; ld.param.u64 %d1, [dst]; ld.param.u32 %r1, [n];"
    end = "ld.global.b32 %r2, [%d2]; st.global.b32 [%d1], %r2;"
    Path("a.ptx").write_text(kernel(f"{start} mul.wide.u32 %d3, %r1, 8; mad.lo.u64 %d2, %d3, 4, %d0; {end}"))
    Path("b.ptx").write_text(kernel(f"{start} mul.lo.u32 %r3, %r1, 8; mad.wide.u32 %d2, %r3, 4, %d0; {end}"))
    buffers = [{"buffer": "u32", "count": 2**33}, {"buffer": "u32", "count": 1}]
    Path("k.json").write_text(json.dumps({"grid": [1], "block": [1], "args": [*buffers, 2**29]}))
    details = document("verify", "a.ptx", "b.ptx", "--launch", "k.json")["counterexample"]["details"]
    assert details["cause"] == "index-wrap"
    assert details["assume"]


def test_the_json_of_confirm():
    options = ["--launch", "k.json", "--device", "cpu"]
    report = document("confirm", "plus.ptx", "minus.ptx", "--ulp", 1, *options)
    assert lacking(report, "findings not_checked") == []
    assert (report["verdict"], report["device"]) == ("different", None)
    assert [lacking(each, "verdict conclusion fault launch assemblers") for each in report["kernels"]] == [[], []]
    assert [lacking(each, "actual expected ran_on agrees launch buffers") for each in report["comparisons"]] == [[]]
    assert document("confirm", "strays.ptx", *options)["verdict"] == "ptx-at-fault"


def test_the_fields_of_sarif():
    log = document("lint", "hazard.ptx", "missing.ptx", "-j1", output_format="sarif")
    assert log["version"] == "2.1.0"
    (run,) = log["runs"]
    (result,) = run["results"]
    assert (result["ruleId"], result["level"]) == ("leaking-pack", "error")
    assert result["locations"][0]["physicalLocation"]["region"]["startLine"] == 30
    assert [each["physicalLocation"]["region"]["startLine"] for each in result["relatedLocations"]] == [66, 51, 81]
    assert len(run["invocations"][0]["toolExecutionNotifications"]) == 1
    # Code scanning knows an alert by this, so another value would reopen all that were dismissed.
    assert result["partialFingerprints"]["ptxrw/v1"] == "fa60a6b883518beb46bcaf7e783cd477e284e1dc:1"


@pytest.mark.parametrize("name", ["leaking-pack", "hazard"])
def test_a_comment_ignores_a_finding(name):
    lines = HAZARD.read_text().split("\n")
    lines[65] += f"  // ptxrw: ignore[{name}]"
    assert ptxrw("lint", "-", stdin="\n".join(lines)).exit_code == 0


@pytest.mark.parametrize(
    ("variable", "folder"), [("PTXRW_CACHE_DIR", "."), ("XDG_CACHE_HOME", "ptxrw"), ("HOME", ".cache/ptxrw")]
)
def test_where_results_are_kept(variable, folder, monkeypatch, tmp_path):
    monkeypatch.delenv("PTXRW_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv(variable, str(tmp_path / "chosen"))
    ptxrw("lint", "plus.ptx", "--no-cache")
    assert list(Path("chosen", folder).rglob("*")) == []
    ptxrw("lint", "plus.ptx")
    assert list(Path("chosen", folder).rglob("*")) != []
