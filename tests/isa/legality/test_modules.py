"""Declarations, calls and minimum versions. Each module is judged by ptxrw and by real ptxas."""

import pytest
from support.kernels import kernel, line_of
from support.programs import program_of
from support.rules import findings
from support.toolchain import assemble, assert_assembles

from ptxrw.findings import Severity
from ptxrw.isa.legality.checks import lowest_version
from ptxrw.toolchain import AssemblyOutcome

CALLEES = """
.func (.param .b32 sum) add(.param .b32 a, .param .b64 b) { ret; }
.func copy(.param .align 8 .b8 bytes[16]) { ret; }
"""
FP8 = "cvt.rn.satfinite.e4m3x2.f32 %h0, %r1, %r2;"
BYTES = "add.u8x4 %r0, %r1, %r2;"


def outside(text, body=""):
    return kernel(body, before=text)


def calling(body):
    return kernel(body, before=CALLEES)


REFUSED = [
    (kernel(".reg .pred q; .reg .b32 q;"), "duplicate-name", "`q` is declared twice"),
    (kernel(".reg .b32 %r7;"), "duplicate-name", "`%r7`"),
    (kernel(".reg .b32 x2; .reg .b32 x<3>;"), "duplicate-name", "`x2`"),
    (kernel("again: again:"), "duplicate-name", "`again`"),
    (kernel(".reg .b32 n;"), "duplicate-name", "`n`"),
    (outside(".func f() { ret; } .func f() { ret; }"), "duplicate-name", "`f` is declared twice"),
    (outside(".func f(.param .b32 a); .func f() { ret; }"), "duplicate-name", "with other parameters"),
    (outside(".func f(.param .b32 a); .func f(.param .f32 a) { ret; }"), "duplicate-name", "with other parameters"),
    (outside(".extern .func f(); .func f() { ret; }"), "duplicate-name", "cannot be `.extern`"),
    (outside(".extern .shared .b8 tile[]; .extern .shared .b32 tile[];"), "duplicate-name", "another type"),
    (outside('.file 1 "a.cu"\n.file 1 "b.cu"'), "duplicate-name", "two files"),
    (outside('.file 1 "a.cu"\n.loc 1 2 3'), "illegal-declaration", "inside a function"),
    (kernel("bra inner; { inner: ret; }"), "undeclared-name", "inside other braces"),
    (outside(".func f() { call g; ret; } .func g() { ret; }"), "undeclared-name", "used before it is declared"),
    (kernel("mov.u64 %d0, late;") + ".global .b32 late;", "undeclared-name", "used before it is declared"),
    (outside(".global .u64 pointer = nowhere;"), "undeclared-name", "`nowhere`"),
    (kernel(".reg .bf16 x;"), "illegal-declaration", "Declare it as .b16"),
    (kernel(".reg .b32 x[4];"), "illegal-declaration", "array of registers"),
    (outside(".shared .b32 x = 1;"), "illegal-declaration", "cannot have an initialiser"),
    (outside(".global .align 3 .b8 x[6];"), "illegal-declaration", "power of two"),
    (outside(".shared .b8 x[];"), "illegal-declaration", "needs a length"),
    (outside(".global .b32 x[2] = {1, 2, 3};"), "illegal-declaration", "more than 2 elements"),
    (outside(".global .f32 x = 1;"), "illegal-declaration", "such as 1.0"),
    (outside(".local .b32 x;"), "illegal-declaration", "outside a function"),
    (kernel("", directives=".maxntid 64 .reqntid 64"), "illegal-declaration", "exclude each other"),
    (kernel("", directives=".maxnthreads 64"), "illegal-declaration", "Did you mean `.maxntid`?"),
    (kernel("", version="7.9", target="sm_80"), "illegal-declaration", "The next version is 8.0"),
    (kernel("", target="sm_80a"), "illegal-declaration", "there is no target `sm_80a`"),
    (kernel("").replace("size 64", "size 32"), "illegal-declaration", "32-bit programs"),
    (kernel("mbarrier.arrive.b64 %d0, [%r1];"), "illegal-address", "32-bit address in a generic access"),
    (kernel("cvta.shared.u32 %r0, %r1;"), "illegal-address", "Write .u64"),
    (calling("call (%r0), add, (%r1);"), "illegal-call", "`add` takes 2 arguments, not 1"),
    (calling("call add, (%r1, %d1);"), "illegal-call", "gives 1 result"),
    (calling("call (%r0), add, (%d1, %d1);"), "illegal-call", "argument 1 of `add` is declared as .b32"),
    (calling(".param .align 4 .b8 x[16]; call copy, (x);"), "illegal-call", ".align 4 .b8[16]"),
    (calling("call (%r0), add, (n, %d1);"), "illegal-call", "cannot be `n`"),
    (calling("call (%r0), %d0, (%r1, %d1);"), "illegal-call", "`.callprototype`"),
    (kernel("", target="sm_90", version="7.0"), "below-floor", "`.target sm_90` needs .version 7.8"),
    (kernel(FP8, target="sm_89", version="7.8"), "below-floor", "needs .version 8.1 on sm_89"),
    (kernel(FP8, target="sm_86"), "below-floor", "needs .target sm_89 or later"),
    (kernel(BYTES, target="sm_120", version="9.2"), "below-floor", "sm_120f"),
    (kernel(BYTES, target="sm_103a", version="9.2"), "below-floor", "sm_107f"),
    (kernel("mov.u32 %r0, %cluster_ctarank;", target="sm_80"), "below-floor", "`%cluster_ctarank`"),
    (kernel("", target="sm_80", directives=".explicitcluster"), "below-floor", "`.explicitcluster`"),
    (kernel(".reg .b128 q;", version="8.0"), "below-floor", "`.b128` needs .version 8.3"),
]
ACCEPTED = [
    kernel("{ .reg .pred q; done: } { .reg .pred q; done: } .reg .b32 %r, %r64;"),
    outside(".extern .global .b32 x; .func f() { .reg .b64 a; mov.u64 a, x; ret; } .visible .global .b32 x;"),
    outside(".func g(); .func f() { call g; call f; ret; } .func g() { ret; }"),
    outside(".global .v2 .b32 x[][1] = {{{1, 2}}}; .global .u64 y[2] = {generic(x), x+4};"),
    calling("call (%f0), add, (1, %d1); { .param .align 8 .b32 x[4]; call copy, (x); }"),
    calling("mov.u64 %d0, add; all: .calltargets add; call (%r0), %d0, (%r1, %d1), all;"),
    calling("mov.u64 %d0, add; any: .callprototype (.param .b32 _) _ (); call (%r0), %d0, any;"),
    kernel(FP8, target="sm_90", version="7.8"),
    kernel(BYTES, target="sm_121a", version="9.2"),
]


@pytest.mark.parametrize(("text", "rule", "message"), REFUSED, ids=[message for *_, message in REFUSED])
def test_refused_modules(text, rule, message):
    (finding,) = findings(text, "isa")
    assert (finding.rule, finding.severity) == (rule, Severity.ERROR)
    assert message in finding.message
    assert assemble(text).outcome is not AssemblyOutcome.ASSEMBLED


@pytest.mark.parametrize("text", ACCEPTED, ids=range(len(ACCEPTED)))
def test_accepted_modules(text):
    assert findings(text, "isa", notes=True) == []
    assert_assembles(text)


@pytest.mark.parametrize("header", [{"version": "9.9"}, {"version": "9.4", "target": "sm_140a"}], ids=str)
def test_what_is_newer_than_the_table_is_a_note(header):
    body = "teleport.b32 %r0;\nadd.quantum.s32 %r0, %r1, 1;\nmov.u32 %r0, %galaxy;\n.reg .b256 wide;"
    found = findings(kernel(body, **header), "isa", notes=True)
    assert [(finding.rule, finding.severity) for finding in found] == [("beyond-table", Severity.NOTE)] * 5


def test_a_plain_fault_in_a_newer_module_is_still_an_error():
    text = kernel("mov.b32 %r99, 0;", version="9.9")
    assert [finding.line for finding in findings(text, "isa")] == [line_of(text, "%r99")]


def test_a_form_that_the_table_only_outlines_is_never_an_error():
    (finding,) = findings(kernel("tex.5d.v4.f32.f32 {%r0, %r1, %r2, %r3}, [%d1, {%r4}];"), "isa", notes=True)
    assert finding.severity is Severity.NOTE


@pytest.mark.parametrize(
    ("body", "target", "version"),
    [
        ("add.s32 %r0, %r1, 1;", "sm_80", (7, 0)),
        ("szext.wrap.s32 %r0, %r1, 1;", "sm_80", (7, 6)),
        (FP8, "sm_89", (8, 1)),
        (FP8, "sm_90", (7, 8)),
        ("mov.u32 %r0, %aggr_smem_size;", "sm_90", (8, 1)),
    ],
)
def test_the_lowest_version_assembles(body, target, version):
    assert lowest_version(program_of(kernel(body, target=target, version="9.0"))) == version
    assert_assembles(kernel(body, target=target, version="{}.{}".format(*version)))


def test_an_unknown_instruction_keeps_the_version():
    assert lowest_version(program_of(kernel("teleport;", version="8.5"))) == (8, 5)


def test_the_oldest_versions_have_registers_and_local_memory_outside_functions():
    before = ".reg .u32 held; .local .u32 kept;"
    text = kernel("mov.u32 held, 1; st.local.u32 [kept], held;", before=before, target="sm_20", version="2.3")
    assert findings(text, "isa") == []
    assert findings(text.replace("2.3", "3.0"), "illegal-declaration") != []
