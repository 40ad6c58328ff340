from concurrent.futures import ThreadPoolExecutor

import pytest
from support.kernels import kernel
from support.odd_module import ODD_MODULE
from support.toolchain import assert_assembles

from ptxrw.syntax.parser import parse, parse_file, parse_statements, parse_text
from ptxrw.syntax.source import Source
from ptxrw.syntax.tree import (
    Applied,
    Binary,
    Braces,
    Brackets,
    Conditional,
    Declaration,
    Declarator,
    Directive,
    Element,
    Float,
    Function,
    Instruction,
    Integer,
    Label,
    Name,
    Parentheses,
    Scope,
    Section,
    Unary,
)

a, b, c = Name("a"), Name("b"), Name("c")


def statements(text):
    return parse_statements(Source("test.ptx", text))


@pytest.mark.parametrize(
    ("text", "operand"),
    [
        ("%tid .x", Name("%tid.x")),
        ("_", Name("_")),
        ("-1", Integer(-1)),
        ("--1", Unary("-", Integer(-1))),
        ("a-1", Binary("-", a, Integer(1))),
        ("017", Integer(15)),
        ("0b101U", Integer(5, unsigned=True)),
        ("0xFFFFFFFFFFFFFFFF", Integer(2**64 - 1, unsigned=True)),
        ("0f3F800000", Float(0x3F800000, 32)),
        ("-0f3F800000", Unary("-", Float(0x3F800000, 32))),
        ("-.5", Float(0xBFE0000000000000, 64)),
        ("1e+0", Float(0x3FF0000000000000, 64)),
        ("a|b", Binary("|", a, b)),
        ("a - b - c", Binary("-", Binary("-", a, b), c)),
        ("a | b == c", Binary("|", a, Binary("==", b, c))),
        ("a % b + c", Binary("+", Binary("%", a, b), c)),
        ("a ? b : c", Conditional(a, b, c)),
        ("( .s64 )a", Unary("(.s64)", a)),
        ("[a+-8]", Brackets((Binary("+", a, Integer(-8)),))),
        ("[a].unified", Brackets((a,), "unified")),
        ("[a, {b, c}]", Brackets((a, Braces((b, c))))),
        ("{1, 2, 3 + a}", Braces((Integer(1), Integer(2), Binary("+", Integer(3), a)))),
        ("()", Parentheses(())),
        ("a[2]", Element(a, Integer(2))),
        ("0xFF(generic(a))", Applied(Integer(255), Applied(Name("generic"), a))),
    ],
)
def test_operands(text, operand):
    assert statements(f"op {text};") == (Instruction(0, 0, None, "op", (operand,)),)


@pytest.mark.parametrize(
    ("text", "statement"),
    [
        ("@ ! a ret ;", Instruction(0, 0, Unary("!", a), "ret", ())),
        ("future/**/.shared::cta\n.2d%r1;", Instruction(0, 0, None, "future.shared::cta.2d", (Name("%r1"),))),
        ("$L__BB0_1 :", Label(0, 0, "$L__BB0_1")),
        (".reg.v2.b32 a<3>, b;", Declaration(0, 0, "reg", "b32", (Declarator("a", 3), Declarator("b")), lanes=2)),
        (
            ".extern .shared .align 16 .b8 a[][0x10];",
            Declaration(0, 0, "shared", "b8", (Declarator("a", None, (None, 16)),), "extern", 16),
        ),
        (
            ".global .attribute(.unified(1, 2)) .u32 a = 7;",
            Declaration(
                0,
                0,
                "global",
                "u32",
                (Declarator("a", initialiser=Integer(7)),),
                attributes=(Directive(0, 0, "attribute", (".unified(1,2)",)),),
            ),
        ),
        (
            ".loc 1 2 3, function_name f + 4, inlined_at 5 6 7",
            Directive(0, 0, "loc", ("1", "2", "3", "function_name", "f+4", "inlined_at", "5", "6", "7")),
        ),
        ('.file 1 "a // b.cu", 2, 3', Directive(0, 0, "file", ("1", '"a // b.cu"', "2", "3"))),
        ('.pragma "a; {}", "b";', Directive(0, 0, "pragma", ('"a; {}"', '"b"'))),
        (".branchtargets a<4>, b;", Directive(0, 0, "branchtargets", ("a<4>", "b"))),
        ("@@DWARF .byte 0x01, 0x11", Directive(0, 0, "@@DWARF", (".byte 0x01, 0x11",))),
        (".align 64 .const .align 4 .b8 a;", Declaration(0, 0, "const", "b8", (Declarator("a"),), alignment=64)),
        ("{ {} }", Scope(0, 0, (Scope(0, 0, ()),))),
        (
            ".section .debug_info { a: .b32 b - a, -1 }",
            Section(0, 0, "debug_info", (Label(0, 0, "a"), Directive(0, 0, "b32", ("b-a", "-1")))),
        ),
        (
            ".entry a .future 1, 2 {}",
            Function(0, 0, "entry", "a", (), (), (Directive(0, 0, "future", ("1", "2")),), Scope(0, 0, ())),
        ),
        (".extern .func a()", Function(0, 0, "func", "a", (), linkage="extern")),
    ],
)
def test_statements_and_their_spans(text, statement):
    (parsed,) = statements(f"\t/* before */ {text} // after\n")
    assert parsed == statement
    assert (parsed.start, parsed.end) == (14, 14 + len(text))


def test_parts_of_a_header_know_their_places():
    text = ".func ( .reg .b32 r ) f( .param .u64 .ptr .global .align 16 p , .param .b8 q[2] ) .noreturn { ret; }"
    (function,) = statements(text)
    parts = [*function.results, *function.parameters, *function.parameters[0].attributes, *function.directives]
    assert [text[part.start : part.end] for part in (*parts, function.body)] == [
        ".reg .b32 r",
        ".param .u64 .ptr .global .align 16 p",
        ".param .b8 q[2]",
        ".ptr",
        ".global",
        ".align 16",
        ".noreturn",
        "{ ret; }",
    ]


def test_a_prototype_follows_its_label():
    label, prototype = statements("shape: .callprototype (.param .b32 _) _ (.param .b64 _);")
    assert label == Label(0, 0, "shape")
    assert (prototype.kind, prototype.results[0].type, prototype.parameters[0].type) == ("callprototype", "b32", "b64")


def test_rare_forms_that_ptxas_accepts():
    assert_assembles(ODD_MODULE)
    functions = [statement for statement in parse_text(ODD_MODULE).statements if isinstance(statement, Function)]
    assert [(function.name, function.body is not None) for function in functions] == [
        ("vprintf", False),
        ("stop", False),
        ("double", True),
        ("doubled", False),
        ("odd", True),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + ODD_MODULE.encode(),
        ODD_MODULE.replace("\n", "\r\n").encode(),
        ODD_MODULE.replace("the end", "café").encode("utf-8"),
        ODD_MODULE.replace("the end", "café").encode("latin-1"),
        ODD_MODULE.replace("    ", "\f").encode(),
        ODD_MODULE.rstrip().encode(),
        ODD_MODULE.encode() + b"\0",
    ],
    ids=["BOM", "CRLF", "UTF-8", "Latin-1", "form feed", "no last newline", "last NUL"],
)
def test_a_file_as_people_save_it_gives_the_same_tree(saved, tmp_path):
    (tmp_path / "k.ptx").write_bytes(saved)
    module = parse_file(tmp_path / "k.ptx")
    assert module == parse_text(ODD_MODULE)
    assert module.source.to_bytes() == saved


def test_a_long_table_keeps_every_number_in_order():
    values = range(-2500, 2500)
    (table,) = statements(f".global .s32 table[] = {{{', '.join(map(str, values))}}};")
    assert table.declarators[0].initialiser == Braces(tuple(map(Integer, values)))


def test_a_table_of_rows_keeps_every_row():
    rows = ", ".join(f"{{ {row}, -1 }}" for row in range(1500))
    (table,) = statements(f".global .s32 table[][2] = {{{rows}, {{a}}}};")
    expected = [Braces((Integer(row), Integer(-1))) for row in range(1500)]
    assert table.declarators[0].initialiser == Braces((*expected, Braces((a,))))


def test_threads_share_the_grammar():
    sources = [Source("k.ptx", "\n" * size + kernel(f"op {'(a), ' * size}b;")) for size in range(24)]
    with ThreadPoolExecutor(6) as pool:
        modules = list(pool.map(parse, sources))
    for size, module in enumerate(modules):
        function = module.statements[-1]
        assert module.source.text.startswith(".param .u64 src", function.parameters[0].start)
        assert len(function.body.statements[-2].operands) == size + 1
