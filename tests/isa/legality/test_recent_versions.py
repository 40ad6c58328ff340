"""What ptxas 13.5 reads, ptxrw reads. Beyond the table, what it knows is still checked."""

import pytest
from support.kernels import kernel, line_of
from support.rules import findings
from support.toolchain import assemble, assert_assembles

import ptxrw
from ptxrw.findings import Severity
from ptxrw.isa.binding import bind
from ptxrw.syntax import grammar
from ptxrw.syntax.parser import parse_text
from ptxrw.toolchain import AssemblyOutcome

FILES = '.file 1 "k.py"\n.file 2 "k.ir"\n'
EMBEDDED = '\n  %0 = "open /* { ; é // .source_end\n\n   .entry ghost() {\n'
SOURCE = f""".nv_intermediate_source_section {{ .code_block {{ // a comment
.ir_name: "TileIR" .sourceFileName: 2
.source_begin{EMBEDDED}.source_end
}} }}
"""
METADATA = '.metadata_section { .metadata 0 { "a}", .b32 3 } .metadata 1 { "b", .metadata_index 0 } }\n'
PLACED = ".loc 1 7 WARP_SZ\n.loc_intermediate 2 3 4\nmov.u32 %r1, 1;"


def is_refused(text):
    return assemble(text).outcome is AssemblyOutcome.REFUSED


@pytest.mark.parametrize(
    "text",
    [
        kernel(PLACED, version="9.4") + FILES + SOURCE + SOURCE,
        kernel("", version="9.4", before=FILES + SOURCE + METADATA),
        kernel("", version="9.5", directives='.language "ptx", "CUDA C++", 0x7 .maxnreg WARP_SZ'),
        kernel("", "u64 .ptr .align WARP_SZ src", directives=".maxntid WARP_SZ, 2"),
    ],
)
def test_directives_are_read_and_printed(text):
    assert findings(text, "isa", notes=True) == []
    printed = ptxrw.fmt(text)
    assert (ptxrw.fmt(printed), printed.count(EMBEDDED)) == (printed, text.count(EMBEDDED))
    assert printed.count("a comment") == text.count("a comment")
    assert_assembles(text)
    assert_assembles(printed)


def test_the_warp_size_bounds_a_launch():
    routine = bind(parse_text(kernel("", directives=".reqntid WARP_SZ"))).routines["k"]
    assert tuple(routine.bounds.required_block) == (32, 1, 1)


def test_a_finding_keeps_its_source_line_beside_an_intermediate_one():
    text = kernel(".loc 1 7 3\n.loc_intermediate 2 3 4\nmul.s32 %r1, %r1, 2;", version="9.4") + FILES + SOURCE
    (finding,) = findings(text, "isa")
    assert (finding.origin.path, finding.origin.line) == ("k.py", 7)


@pytest.mark.parametrize(
    "text",
    [
        kernel(PLACED, version="9.3") + FILES,
        kernel("", version="9.3") + FILES + SOURCE,
        kernel("", version="9.4", directives='.language "cobol"'),
        kernel("", version="9.4", directives=".language 11"),
    ],
)
def test_faulty_directives(text):
    assert [finding.severity for finding in findings(text, "isa")] == [Severity.ERROR]
    assert is_refused(text)


@pytest.mark.parametrize(("end", "cause"), [("ghost", "has no `.source_end`"), ("} }", "has no `}`")])
def test_a_section_that_is_cut_short(end, cause):
    with pytest.raises(ptxrw.InputError, match=cause):
        parse_text(kernel("", version="9.4") + SOURCE[: SOURCE.index(end)])


@pytest.mark.parametrize(
    ("statement", "target", "too_old"),
    [
        ("sin.approx.2pi.ftz.f32 %f1, %f1;", "sm_75", None),
        ("mov.u32 %r1, %locality_domain_id;", "sm_100", "sm_90"),
        ("tensormap.query.alloc_class_large.global.b1024 %p1, [%d1];", "sm_90a", "sm_100"),
        ("tensormap.replace.tile.global_address.alloc_large.global.b1024.b64 [%d1], %d2;", "sm_120f", "sm_90"),
        ("fabric.submit.commit_group;", "sm_100", "sm_90"),
        ("fabric.wait.sync_restrict::read 1;", "sm_100", "sm_90"),
        ("cp.async.bulk.wait_group.sync_restrict::proxy::async 0;", "sm_90", "sm_80"),
        ("fence.alias.sync_restrict::read.release.sys;", "sm_90", "sm_80"),
        ("trace.mark 1;", "sm_107f", "sm_120f"),
        ("trace.mark.b64 1, %d1;", "sm_107a", "sm_107"),
    ],
)
def test_what_ptx_9_5_adds(statement, target, too_old):
    text = kernel(statement, version="9.5", target=target)
    assert findings(text, "isa", notes=True) == []
    assert_assembles(text)
    for version, other in [("9.4", target), *([("9.5", too_old)] if too_old else [])]:
        text = kernel(statement, version=version, target=other)
        assert ([finding.rule for finding in findings(text, "isa")], is_refused(text)) == (["below-floor"], True)


@pytest.mark.parametrize(
    ("statement", "severity"),
    [
        ("mul.s32 %r1, %r1, %r1;", Severity.ERROR),
        ("add.s32 %r1, %r1;", Severity.ERROR),
        ("add.s32 %r1, %r1, %d1;", Severity.ERROR),
        ("add.rn.s32 %r1, %r1, %r1;", Severity.WARNING),
        ("mov.u8 %b1, 0;", Severity.WARNING),
    ],
)
def test_known_instructions_are_checked_beyond_the_table(statement, severity):
    text = kernel(statement, version="9.9")
    (finding,) = findings(text, "isa")
    assert (finding.severity, finding.line) == (severity, line_of(text, statement))


@pytest.mark.parametrize("link", ["1+", "-", "(.s64)", "(", "1?1:"])
def test_an_expression_past_the_limits_is_refused_before_the_rest_is_read(link):
    text = f"mov.u32 %r1, {link * 2000} 08;"  # reading the malformed number would give another message
    with pytest.raises(grammar.GrammarError) as raised:
        grammar.read_statement(text)
    assert "than the limit" in raised.value.cause


def test_what_is_legal_in_one_module_is_judged_anew_under_another_header():
    body = "mov.u32 %r1, 1; redux.sync.add.u32 %r2, %r1, -1;"
    headers = [("7.0", "sm_80"), ("7.0", "sm_75"), ("7.0", "sm_80")]
    texts = (kernel(body, version=version, target=target) for version, target in headers)
    assert [len(findings(text, "isa")) for text in texts] == [0, 1, 0]
