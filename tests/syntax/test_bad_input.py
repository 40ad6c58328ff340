import pytest
from support.kernels import kernel
from support.toolchain import assemble

from ptxrw.errors import InputError
from ptxrw.syntax.grammar import MAX_BRACKET_DEPTH, MAX_OPERATOR_DEPTH
from ptxrw.syntax.parser import parse, parse_file, parse_text
from ptxrw.syntax.printer import format_module
from ptxrw.syntax.scanner import MAX_SCOPE_DEPTH
from ptxrw.syntax.source import MAX_SOURCE_BYTES, Source

HEAD = ".version 8.5\n.target sm_90\n"
OPEN = f"{HEAD}.entry k() {{\n"


def refusal(text):
    with pytest.raises(InputError) as raised:
        parse_text(text, "k.ptx")
    return raised.value


def assert_refused_at_mark(marked, cause):
    """`▸` marks the place that the error must name."""
    before, after = marked.split("▸")
    error = refusal(before + after)
    assert cause in error.cause
    assert (error.path, error.line, error.column) == ("k.ptx", before.count("\n") + 1, len(before.split("\n")[-1]) + 1)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("add a, b, c▸ // sum\nmul a, b, c;", "a `;` is missing"),
        ("exit▸\nmov.u32 a, b;", "a `;` is missing"),
        ("exit▸\n.reg .b32 a;", "a `;` is missing"),
        ("{ exit▸ }", "a `;` is missing"),
        ("add a, b ▸c;", "expected `,` or `;`, found `c`"),
        ("add a, ▸, c;", "expected an operand, found `,`"),
        ("ld a, [b▸;", "expected `]`, found `;`"),
        ("@p ▸;", "expected an instruction"),
        (".reg ▸a;", "expected a type"),
        (".reg .b32 a<▸1.5>;", "`1.5` is not an integer"),
        ("▸.b32 a;", "needs a state space"),
        ("▸.loc 1 2", "an example is `.loc 1 12 5`"),
        ("▸#include <a.h>", "preprocessor"),
        ("▸| add a, b, c; |", "stray `|`"),
        ("add a, b, c; ▸|", "stray `|`"),
        ("add▸\u00a0a, b, c;", "U+00A0 NO-BREAK SPACE"),
        (".pragma ▸\u201cnounroll\u201d;", "LEFT DOUBLE QUOTATION MARK"),
        ("mov a, caf▸\udce9;", "the byte 0xE9"),
        ("mov a, ▸\x1b[2J;", "the byte 0x1B"),
        ('.pragma ▸"nounroll;', "no closing quote"),
        ("▸/*/ add a, b, c;", "has no `*/`"),
        ("mov a, ▸08;", "`08` is not a number"),
        ("mov a, {1, 2, ▸0f3F80};", "`0f3F80` is not a number"),
        ("mov a, {{108, 2}, {3, ▸08}};", "`08` is not a number"),
        ("mov a, ▸1e999;", "too large"),
        ("mov a, ▸18446744073709551616;", "does not fit in 64 bits"),
        pytest.param(f"mov a, ▸{'9' * 100_000};", "does not fit in 64 bits", id="endless number"),
        ("▸.entry next() {}", "the body of `k`, opened on line 3, has no `}`"),
    ],
)
def test_faults_in_a_body(body, cause):
    assert_refused_at_mark(f"{OPEN}{body}\nret;\n}}\n", cause)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("▸", "is empty"),
        ("▸\ufeff\r\n", "is empty"),
        ("▸// nothing\n", "has only comments"),
        ("▸// old Mac\r.version 8.5\r", "its lines end in a bare CR"),
        ("// CUDA\n▸__global__ void k() {}", "PTX begins with `.version`"),
        ("▸.target sm_90\n", "PTX begins with `.version`"),
        (".version 8.5▸\n.entry k() {}", "`.target` must follow"),
        ("▸| .version 8.5 |\n| .target sm_90 |", "stray `|`"),
        (f"{HEAD}▸ret;", "an instruction stands outside any function"),
        (f"{OPEN}}}\n▸}}", "closes nothing"),
        (f"{HEAD}.section .debug_str {{ ▸ret; }}", "a section holds only labels"),
        (f"{HEAD}.entry k(.param .u32 a ▸.param .u32 b) {{}}", "expected `,` or `)`"),
        (f"{OPEN}ret;▸\n", "ends too early: the body of `k`, opened on line 3, has no `}`"),
        (f"{OPEN}{{\nld.global.▸", "begins on line 5 is unfinished, and the scope, opened on line 4"),
        (f"{HEAD}.entry k(\n.param .u32 a,▸\n", "begins on line 3 is unfinished"),
        (f"{OPEN}mov.f32 a, 0f3F▸", "ends too early"),
        (f"{OPEN}setp.eq.u32 p|▸", "ends too early"),
        (f"{HEAD}.entry k()▸", "begins on line 3 is unfinished"),
        (f"{HEAD}.section .debug_str {{ .b8 1▸", "the section `debug_str`"),
    ],
)
def test_faults_in_a_module(text, cause):
    assert_refused_at_mark(text, cause)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\x50\xed\x55\xba\x01\x00\x10\x00", "fat binary"),
        (HEAD.encode("utf-16"), "UTF-16"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary file"),
    ],
)
def test_binary_files(content, cause):
    with pytest.raises(InputError, match=cause):
        parse(Source.from_bytes("k.ptx", content))


def test_a_cubin():
    with pytest.raises(InputError, match=r"k\.cubin:1:1: is a cubin"):
        parse(Source.from_bytes("k.cubin", assemble(kernel("")).cubin))


def test_a_file_past_the_size_limit(tmp_path):
    with (tmp_path / "huge.ptx").open("wb") as file:
        file.truncate(MAX_SOURCE_BYTES + 1)
    with pytest.raises(InputError, match="larger than the limit of 512 MiB"):
        parse_file(tmp_path / "huge.ptx")


@pytest.mark.parametrize(
    ("nested", "limit"),
    [
        (lambda depth: "{" * (depth - 1) + "}" * (depth - 1), MAX_SCOPE_DEPTH),
        (lambda depth: f"op {'(a, ' * depth}a{')' * depth};", MAX_BRACKET_DEPTH),
        (lambda depth: f"op {'{a, 1 + ' * depth}a{'}' * depth};", MAX_BRACKET_DEPTH),
        (lambda depth: f"op {'a ? b : ' * depth}c;", MAX_BRACKET_DEPTH),
        (lambda depth: f"op {'1 + ' * depth}1;", MAX_OPERATOR_DEPTH),
        (lambda depth: f"op {'~' * depth}1;", MAX_OPERATOR_DEPTH),
    ],
    ids=["scopes", "parentheses", "braces", "conditionals", "sums", "prefixes"],
)
def test_nesting_works_up_to_its_limit_and_is_refused_past_it(nested, limit):
    module = parse_text(f"{OPEN}{nested(limit)}}}")
    assert parse_text(format_module(module)) == module
    for depth in (limit + 1, 2000):
        assert f"limit of {limit}" in refusal(f"{OPEN}{nested(depth)}}}").cause
