"""The driver believes no pass: these rules lie to it."""

import re

import pytest
from support.cli import document, ptxrw
from support.kernels import CORPUS, kernel, line_of
from support.rules import findings, fixed

from ptxrw.errors import UsageError
from ptxrw.findings import Category, Severity
from ptxrw.rewrite import catalogue
from ptxrw.rewrite.inspection import inspect
from ptxrw.rewrite.options import Options
from ptxrw.rewrite.passes import Diagnosis, Remedy, Rule
from ptxrw.rewrite.repair import repair
from ptxrw.syntax.edits import Edit
from ptxrw.syntax.source import Source
from ptxrw.undecided import UndecidedError

KERNEL = kernel("""
    ld.param.u64 %d1, [dst]; ld.param.u32 %r1, [n];
    mov.u32 %r2, 0;
    AGAIN:
    mul.lo.u32 %r3, %r1, 2;   // doubled
    mul.lo.u32 %r4, %r2, 4;
    tex.1d.v4.s32.s32 {%r10, %r11, %r12, %r13}, [%d1, {%r3}];
    add.u32 %r5, %r4, %r10;
    st.global.u32 [%d1], %r5;
    add.u32 %r2, %r2, 1;
    setp.lt.u32 %p1, %r2, %r1;
    @%p1 bra AGAIN;
""")
DOUBLING, QUADRUPLING = "mul.lo.u32 %r3, %r1, 2;", "mul.lo.u32 %r4, %r2, 4;"


@pytest.fixture
def install(monkeypatch):
    def add(check):
        rules = catalogue._installed_rules() | {Rule("planted", Category.HAZARD, "", check_function=check)}
        monkeypatch.setattr(catalogue, "_installed_rules", lambda: rules)

    return add


def replacing(replacements):
    """A check that offers, for each old text that it finds, the new texts in turn."""

    def check(subject):
        for old, choices in replacements.items():
            for found in re.finditer(re.escape(old), subject.source.text):
                remedies = tuple(Remedy(new, (Edit(*found.span(), new),)) for new in choices)
                yield Diagnosis(Severity.ERROR, subject.routine.operations[0], old, remedies=remedies)

    return check


def test_a_right_edit_is_proved_in_a_loop_beside_an_opaque_instruction(install):
    install(replacing({DOUBLING: ["shl.b32 %r3, %r1, 1;"]}))
    (finding,) = findings(KERNEL, "planted", fixes=True)
    assert finding.fix.proved
    assert fixed(KERNEL, "planted") == KERNEL.replace(DOUBLING, "shl.b32 %r3, %r1, 1;")


@pytest.mark.parametrize(
    ("old", "new", "evidence"),
    [
        (DOUBLING, "shl.b32 %r3, %r1, 2;", "refuted"),
        (QUADRUPLING, "mov.u32 %r4, 0;", "refuted"),
        (QUADRUPLING, "shl.b32 %r2, %r2, 2; mov.u32 %r4, %r2;", "refuted"),
        ("st.global.u32 [%d1], %r5;", "", "refuted"),
        ("@%p1 bra AGAIN;", "@!%p1 bra AGAIN;", "refuted"),
        (DOUBLING, "shl.b32 %r3, %r1, 1", "could not be tried"),
        (DOUBLING, "shl.u32 %r3, %r1, 1;", "brings a finding"),
        (DOUBLING, f"{DOUBLING} ", "still there"),
        (".target sm_90", ".target sm_80", "outside its function"),
    ],
)
def test_a_wrong_edit_is_refused_with_the_reason(install, old, new, evidence):
    install(replacing({old: [new]}))
    result = repair(Source("k.ptx", KERNEL), Options(select=("planted",)))
    assert (result.source.text, result.applied) == (KERNEL, ())
    for (finding,) in (result.remaining.findings, findings(KERNEL, "planted", fixes=True)):
        assert not finding.fix.proved
        assert evidence in finding.fix.evidence


def test_a_wrong_edit_holds_up_neither_its_neighbours_nor_its_alternatives(install):
    shifts = {DOUBLING: ["shl.b32 %r3, %r1, 3;", "shl.b32 %r3, %r1, 1;"], QUADRUPLING: ["shl.b32 %r4, %r2, 2;"]}
    install(replacing(shifts))
    expected = KERNEL.replace(DOUBLING, shifts[DOUBLING][1]).replace(QUADRUPLING, shifts[QUADRUPLING][0])
    assert fixed(KERNEL, "planted") == expected


def test_of_two_edits_to_one_place_only_one_is_made(install):
    install(replacing({DOUBLING: ["shl.b32 %r3, %r1, 1;"], "%r3, %r1, 2": ["%r3, 2, %r1"]}))
    assert fixed(KERNEL, "planted") == KERNEL.replace(DOUBLING, "shl.b32 %r3, %r1, 1;")


def test_what_a_rule_cannot_decide_is_listed(install):
    def giving_up(subject):
        yield Diagnosis(Severity.WARNING, subject.routine.operations[0], "found first")
        raise UndecidedError("too hard", 9)

    install(giving_up)
    report = inspect(Source("k.ptx", KERNEL), Options(select=("planted",)))
    assert [finding.message for finding in report.findings] == ["found first"]
    assert report.not_checked == ("k: line 9: too hard (planted)",)


STORES_UNDEFINED = kernel("ld.param.u64 %d1, [dst];\nst.global.u32 [%d1], %r1;")


@pytest.mark.parametrize(
    ("comment", "heeded"),
    [
        ("{} // ptxrw: ignore[undefined-value]", True),
        ("  // ptxrw: ignore[leaking-pack, hazard]\n{}", True),
        ("{} // ptxrw: ignore[leaking-pack]", False),
        ("mov.u32 %r2, 0; // ptxrw: ignore[undefined-value]\n{}", False),
    ],
)
def test_a_comment_silences_a_finding_and_its_fix(comment, heeded):
    store = "st.global.u32 [%d1], %r1;"
    text = STORES_UNDEFINED.replace(store, comment.format(store))
    assert [finding.line for finding in findings(text)] == ([] if heeded else [line_of(text, store)])
    assert (fixed(text, unsafe_fixes=True) == text) == heeded


def test_a_fix_keeps_every_other_byte():
    saved = "\ufeff// caf\udce9\n" + STORES_UNDEFINED
    text = saved.replace("\n", "\r\n").rstrip()
    repaired = fixed(text, unsafe_fixes=True)
    assert repaired.replace("mov.b32 %r1, 0;\r\n", "") == text != repaired


def test_selection():
    def selected(**options):
        return {rule.name: rule for rule in catalogue.selected_rules(Options(**options))}

    assert not any(rule.deep or rule.category is Category.CLEANUP for rule in selected().values())
    assert any(rule.deep for rule in selected(deep=True).values())
    assert list(selected(select=("leaking-pack",), ignore=("hazard",))) == ["leaking-pack"]
    assert "leaking-pack" not in selected(select=("hazard",), ignore=("leaking-pack",))
    with pytest.raises(UsageError, match="did you mean leaking-pack"):
        selected(select=("leaky-pack",))


@pytest.mark.parametrize("command", ["lint", "verify", "fix"])
def test_running_out_of_time_is_never_a_pass(command):
    hurried = (command, CORPUS / "masked_pack.ptx", "--timeout", "1e-9")
    assert (document(*hurried)["verdict"], ptxrw(*hurried, "--strict").exit_code) == ("unknown", 3)
