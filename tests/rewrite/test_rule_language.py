import json
from textwrap import dedent

import pytest
from support.cli import ptxrw as run_ptxrw
from support.kernels import kernel
from support.rules import findings, fixed
from support.toolchain import assert_assembles

import ptxrw
from ptxrw.rewrite.catalogue import shipped_rule_files

SHIFTS = """\
/// Two shifts are one.
rule join-shifts
for T, BITS in b32 32, b64 64
match
    shl.T %t, %a, $first;
    shl.T %d, %t, $second;
where $first + $second < BITS
replace
    shl.T %d, %a, $first + $second;
"""
TRIPLE = """\
/// Three times a value is a shift and an addition.
rule triple
match
    mul.lo.s32 %d, %a, 3;
replace
    shl.b32 %twice, %a, 1;
    add.s32 %d, %twice, %a;
"""


@pytest.fixture
def rules(tmp_path):
    def written(text):
        path = tmp_path / "mine.rules"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return written


def rule(pattern, replacement, condition=None):
    where = f"where {condition}\n" if condition else ""
    return f"/// A rule.\nrule mine\nmatch\n{pattern}\n{where}replace\n{replacement}\n"


def around(body):
    start = "ld.param.u64 %d0, [dst]; ld.param.u32 %r1, [n]; setp.gt.u32 %p1, %r1, 5; mov.u32 %r3, 0;"
    return kernel(f"{start}\n{dedent(body).strip()}\nst.global.u32 [%d0], %r3;")


def test_every_shipped_rule_is_proved():
    report = ptxrw.prove(*shipped_rule_files())
    assert [proof for proof in report.rules if proof.standing != "proved"] == []
    assert {proof.rule for proof in report.rules} >= {"shift-or-pack", "packed-conversion", "bit-field-extract"}


def test_a_rule_that_fails_at_one_type_is_refuted_there(rules):
    text = "/// Halves.\nrule halve\nfor T in u32, s32\nmatch\ndiv.T %d, %a, 2;\nreplace\nshr.T %d, %a, 1;\n"
    details = ptxrw.prove(rules(text)).counterexample.details
    assert details["for"] == {"T": "s32"}
    assert details["inputs"]["%a"] & 0x80000001 == 0x80000001
    assert details["pattern"] == (details["replacement"] + 1) % 2**32


def test_a_replacement_may_require_no_more_than_its_pattern(rules):
    copy, conversion = "mov.u64 %d, %a;", "cvta.to.global.u64 %d, %a;"
    assert ptxrw.prove(rules(rule(conversion, copy))).verdict == "equivalent"
    (proof,) = ptxrw.prove(rules(rule(copy, conversion))).rules
    assert proof.standing == "refuted"
    assert "requires that its address" in proof.message


def test_a_rule_is_held_to_all_constants(rules):
    unconditional = SHIFTS.replace("where $first + $second < BITS\n", "")
    inputs = ptxrw.prove(rules(unconditional)).counterexample.details["inputs"]
    assert inputs["$first"] + inputs["$second"] >= 2**32
    assert ptxrw.prove(rules(SHIFTS)).verdict == "equivalent"


def test_a_condition_that_nothing_meets_is_refused(rules):
    report = ptxrw.prove(rules(rule("add.s32 %d, %a, $k;", "mov.b32 %d, 0;", "$k == -1")))
    assert [(proof.standing, proof.line) for proof in report.rules] == [("never applies", 5)]
    assert (
        ptxrw.prove(rules(rule("and.b32 %d, %a, $k;", "mov.b32 %d, %a;", "signed($k) == -1"))).verdict == "equivalent"
    )


def test_a_computed_constant_is_proved_and_then_written_out(rules):
    path = rules(rule("mul.lo.u32 %d, %a, $k;", "shl.b32 %d, %a, length($k) - 1;", "popc($k) == 1"))
    assert ptxrw.prove(path).verdict == "equivalent"
    assert fixed(around("mul.lo.u32 %r3, %r1, 64;"), rule_files=(path,)) == around("shl.b32 %r3, %r1, 6;")


def test_approximate_results_prove_and_refute_nothing(rules):
    report = ptxrw.prove(rules(rule("rcp.approx.f32 %d, %a;", "rcp.rn.f32 %d, %a;")))
    assert report.verdict == "unknown"


def test_the_command_gives_text_json_and_a_status(rules):
    path = rules(rule("shr.u32 %d, %a, 1;", "shr.s32 %d, %a, 1;") + SHIFTS)
    text, document = run_ptxrw("prove", path), run_ptxrw("prove", path, "--format", "json")
    assert (text.exit_code, document.exit_code) == (1, 1)
    assert f"{path}:3: mine: refuted: the pattern leaves" in text.stdout
    assert "1 of 2 rules proved" in text.stdout
    assert [each["standing"] for each in json.loads(document.stdout)["rules"]] == ["refuted", "proved"]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("// A.\nneg.s32 %d, %a;", 2, "expected `rule`"),
        (rule("neg.s32 %t, %a;\nneg.s32 %d, %t", "mov.b32 %d, %a;"), 5, "a `;` is missing"),
        ("rule mine\nmatch\nreplace\n", 1, "needs an explanation"),
        ("/// A.\nrule My_rule\nmatch\nreplace\n", 2, "lower-case"),
        ("/// A.\nrule mine\nreplace\n", 3, "expected `for` or `match`"),
        ("/// A.\nrule mine\nmatch\nneg.s32 %d, %a;\n", 3, "before the file ends"),
        (TRIPLE + TRIPLE, 9, "line 2 has a rule named triple"),
        (TRIPLE.replace("triple", "dead-code"), 2, "is taken"),
        (TRIPLE.replace("triple", "hazard"), 2, "is taken"),
        (SHIFTS.replace("b32 32,", "b32,"), 3, "one word for each"),
        (SHIFTS.replace("b64 64", "f64 64"), 5, "with T = f64"),
        (rule("neg.s32 %d %a;", "mov.b32 %d, %a;"), 4, "%a"),
        (rule("ld.global.u32 %d, [%a];", "mov.b32 %d, 0;"), 4, "only computations"),
        (rule("add.cc.u32 %d, %a, %b;", "add.u32 %d, %a, %b;"), 4, "only computations"),
        (rule("@%p neg.s32 %d, %a;", "mov.b32 %d, %a;"), 4, "no guards"),
        (rule("neg.s32 %a, %a;", "mov.b32 %a, 0;"), 4, "stands for one value"),
        (rule("neg.s32 %t, %b;\nneg.s32 %d, %a;", "mov.b32 %d, 0;"), 4, "nothing leads"),
        (rule("add.s32 %d, %a, $k + 1;", "mov.b32 %d, 0;"), 4, "computes no constants"),
        (rule("neg.s32 %d, %a;", "mov.b32 %d, %b;"), 6, "%b has no value"),
        (rule("neg.s32 %d, %a;", "mov.b32 %t, %a;"), 6, "must write %d"),
        (rule("neg.s32 %d, %a;", "mov.b32 %a, 0;"), 6, "writes only new names"),
        (rule("neg.s32 %d, %a;", "mov.b32 %d, $k;"), 6, "$k is no constant"),
        (rule("neg.s32 %d, %a;", "negate.s32 %d, %a;"), 6, "negate"),
        (rule("neg.s32 %d, %a;", "mov.b32 %d, %a;", "%a > 0"), 5, "is none of"),
        (rule("neg.s32 %d, %a;", "mov.b32 %d, %a;", "once(%d)"), 5, "both writes and reads"),
        (rule("neg.s32 %d, %a;", ""), 5, "from 1 to 32"),
    ],
)
def test_a_fault_in_a_file_is_named_with_its_line(rules, text, line, cause):
    path = rules(text)
    with pytest.raises(ptxrw.InputError) as caught:
        ptxrw.rules([path])
    assert (caught.value.path, caught.value.line) == (str(path), line)
    assert cause in caught.value.cause


@pytest.mark.parametrize("name", ["dead-code", "hazard", "shift-or-pack"])
def test_prove_refuses_a_name_that_could_not_be_loaded(rules, name):
    path = rules(TRIPLE.replace("triple", name))
    for use in (lambda: ptxrw.prove(path), lambda: ptxrw.rules([path])):
        with pytest.raises(ptxrw.InputError, match=f"the name {name} is taken"):
            use()


def test_a_copy_of_a_shipped_file_keeps_its_names(rules):
    shipped = min(shipped_rule_files(), key=lambda path: path.stat().st_size)
    assert ptxrw.prove(rules(shipped.read_bytes().replace(b"\n", b"\r\n"))).verdict == "equivalent"


def test_files_that_are_proved_together_may_share_a_name(rules, tmp_path):
    other = tmp_path / "other.rules"
    other.write_text(TRIPLE)
    assert [proof.standing for proof in ptxrw.prove(rules(TRIPLE), other).rules] == ["proved", "proved"]


@pytest.mark.parametrize("text", ["", "// None yet.\n\n/// Nor here.\n", b"\xef\xbb\xbf// None yet.\r\n"])
def test_a_file_of_comments_holds_no_rules(rules, text):
    path = rules(text)
    assert ptxrw.rules([path]) == ptxrw.rules()
    assert ptxrw.prove(path) == ptxrw.ProofReport(verdict=ptxrw.Verdict.CLEAN)


def test_a_file_as_people_save_it_reads_the_same(rules):
    page = ptxrw.explain("join-shifts", [rules(SHIFTS)])
    saved = b"\xef\xbb\xbf// d\xe9j\xe0 vu\r\n" + SHIFTS.rstrip().replace("\n", " \t\r\n").encode()
    assert ptxrw.explain("join-shifts", [rules(saved)]) == page


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("shl.b32 %r2, %r1, 2;\nmov.u32 %r9, 1;\nshl.b32 %r3, %r2, 3;", "mov.u32 %r9, 1;\nshl.b32 %r3, %r1, 5;"),
        ("mov.u32 %r9, 2;\nshl.b32 %r3, %r1, %r9;\nshl.b32 %r3, %r3, 3;", "mov.u32 %r9, 2;\nshl.b32 %r3, %r1, 5;"),
        ("@%p1 shl.b32 %r2, %r1, 2;\n@%p1 shl.b32 %r3, %r2, 3;", "@%p1 shl.b32 %r3, %r1, 5;"),
        ("shl.b32 %r2, %r1, 2;\n@%p1 bra L;\nshl.b32 %r3, %r2, 3;\nL:", "@%p1 bra L;\nshl.b32 %r3, %r1, 5;\nL:"),
        (
            "shl.b32 %r2, %r1, 2;\nshl.b32 %r3, %r2, 3;\nst.global.u32 [%d0+4], %r2;",
            "shl.b32 %r2, %r1, 2;\nshl.b32 %r3, %r1, 5;\nst.global.u32 [%d0+4], %r2;",
        ),
    ],
)
def test_a_pattern_follows_the_dataflow(rules, body, expected):
    assert fixed(around(body), rule_files=(rules(SHIFTS),)) == around(expected)


@pytest.mark.parametrize(
    "body",
    [
        "shl.b32 %r2, %r1, 20; shl.b32 %r3, %r2, 20;",
        "shl.b32 %r2, %r1, 2; add.u32 %r1, %r1, 1; shl.b32 %r3, %r2, 3;",
        "shl.b32 %r2, %r1, 2; @%p1 mov.u32 %r2, 1; shl.b32 %r3, %r2, 3;",
        "mov.u32 %r2, 1; @%p1 shl.b32 %r2, %r1, 2; shl.b32 %r3, %r2, 3;",
        "@%p1 shl.b32 %r2, %r1, 2; @!%p1 shl.b32 %r3, %r2, 3;",
        "@%p1 shl.b32 %r2, %r1, 2; not.pred %p1, %p1; @%p1 shl.b32 %r3, %r2, 3;",
        "{ .reg .b32 inner; mov.u32 inner, %tid.x; shl.b32 %r2, inner, 2; } shl.b32 %r3, %r2, 3;",
        "shl.b32 %r2, %r1, 2; { .reg .b32 %r1; shl.b32 %r3, %r2, 3; }",
        "shl.b32 %r2, %r1, 2; L: shl.b32 %r3, %r2, 3; add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 9; @%p1 bra L;",
    ],
)
def test_conditions_guards_scopes_and_redefinitions_stop_a_match(rules, body):
    assert findings(around(body), "join-shifts", notes=True, rule_files=(rules(SHIFTS),)) == []


def test_temporaries_are_fresh_and_only_results_are_guarded(rules):
    body = ".reg .b32 %ptxrw_twice; mov.b32 %ptxrw_twice, %r1;\n@!%p1 mul.lo.s32 %r3, 3, %ptxrw_twice;"
    text = fixed(around(body), rule_files=(rules(TRIPLE),))
    assert "\nshl.b32 %ptxrw_twice_, %ptxrw_twice, 1;\n@!%p1 add.s32 %r3, %ptxrw_twice_, %ptxrw_twice;" in text
    assert_assembles(text)


def test_a_wrong_rule_is_never_applied(rules):
    text = around("mul.lo.s32 %r3, %r1, 3;")
    options = ptxrw.Options(rule_files=(rules(TRIPLE.replace("%a, 1", "%a, 2")),))
    repair = ptxrw.fix(ptxrw.Source("k.ptx", text), options=options)
    assert repair.source.text == text
    assert [finding.fix.evidence[:7] for finding in repair.remaining.findings] == ["refuted"]


def test_a_wrong_rule_is_given_up_and_holds_up_no_other(rules):
    tripled = "mul.lo.s32 %r3, %r1, 3; st.global.u32 [%d0], %r3;\n" * 12
    options = ptxrw.Options(rule_files=(rules(TRIPLE.replace("%a, 1", "%a, 2") + SHIFTS),))
    text = around(f"{tripled}shl.b32 %r2, %r1, 2;\nshl.b32 %r3, %r2, 3;")
    repair = ptxrw.fix(ptxrw.Source("k.ptx", text), options=options)
    assert repair.source.text == around(f"{tripled}shl.b32 %r3, %r1, 5;")
    assert "not tried" in repair.remaining.findings[-1].fix.evidence


def test_a_rule_that_undoes_itself_comes_to_an_end(rules):
    options = ptxrw.Options(select=("mine",), rule_files=(rules(rule("or.b32 %d, %a, %b;", "or.b32 %d, %b, %a;")),))
    repair = ptxrw.fix(ptxrw.Source("k.ptx", around("or.b32 %r3, %r1, %r3;")), options=options)
    assert "edits still on offer" in repair.remaining.not_checked[0]
