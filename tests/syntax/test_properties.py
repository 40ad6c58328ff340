"""What holds for any text at all, tried on damaged copies of a module with every form in it."""

from random import Random

import pytest
from support.damage import damaged
from support.kernels import CORPUS
from support.legality.mutants import Generator
from support.odd_module import ODD_MODULE

from ptxrw.errors import InputError
from ptxrw.isa.table import forms_by_opcode
from ptxrw.syntax.comments import code_of, comments_in
from ptxrw.syntax.grammar import read_statement
from ptxrw.syntax.memo import read_memoised
from ptxrw.syntax.parser import parse_statements, parse_text
from ptxrw.syntax.printer import format_module
from ptxrw.syntax.scanner import Scanner
from ptxrw.syntax.source import Source
from ptxrw.syntax.tokens import GrammarError
from ptxrw.syntax.tree import Module

LINES = [line for line in ODD_MODULE.split("\n") if ";" in line]
HEADERS = [
    ".visible .entry k(.param .u64 out, .param .align 8 .b8 pair[16]) .maxntid 64 {}",
    ".func (.param .b32 sum) f(\n\t.reg .v2 .b32 a,\n\t.param .u64 .ptr .global b\n);",
    ".entry k(\n\t.param .u64 .ptr .global .align 16 a,\n\t.param .u64 .ptr .global .align 16 longer\n) {}",
    "shape: .callprototype (.reg .b32 _) _ (.reg .b32 _, .param .b8 _[4]);",
]


def outcome(text, read):
    """The tree with its spans, which `repr` shows and equality ignores, or else the failure."""
    try:
        return repr(Scanner(code_of(text), read).statements())
    except GrammarError as error:
        return error


def comment_words(text):
    return sorted(word for comment in comments_in(text) for word in comment[0].split())


def check_text(text):
    """Whether the text parses. Either way the memo agrees with the grammar, and printing loses nothing."""
    assert outcome(text, read_memoised) == outcome(text, read_statement), text
    source = Source("k.ptx", text)
    try:
        module = Module(source, parse_statements(source))
    except InputError as error:
        assert_placed(error, text)
        return False
    printed = Source("k.ptx", format_module(module))
    reprinted = Module(printed, parse_statements(printed))
    assert reprinted == module, text
    assert format_module(reprinted) == printed.text, text
    assert comment_words(printed.text) == comment_words(text), text
    return True


def assert_placed(error, text):
    assert 1 <= error.line <= text.count("\n") + 1
    assert error.column >= 1
    assert len(error.cause) < 200, error.cause


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("lines", [LINES, HEADERS], ids=["statements", "headers"])
def test_damaged_statements(lines, seed):
    random = Random(seed)
    parsed = [check_text(damaged(random.choice(lines), random, 1)) for _ in range(300)]
    assert 30 < sum(parsed) < 270


def test_damaged_modules():
    random = Random(0)
    assert {check_text(damaged(ODD_MODULE, random, 1)) for _ in range(20)} == {True, False}


def test_every_form_of_the_table_can_be_written():
    generator = Generator(Random(0))
    forms = [form for forms in forms_by_opcode().values() for form in forms if not form.approximate]
    statements = [generator.statement_of(form) for form in forms]
    assert len(parse_statements(Source("k.ptx", "\n".join(statements)))) == len(forms)


def test_a_compiled_kernel():
    assert check_text((CORPUS / "masked_pack.ptx").read_text())


def test_a_function_cut_anywhere_is_said_to_be_cut():
    start, end = ODD_MODULE.index(".entry odd"), ODD_MODULE.index("}\n.section")
    for length in range(start + 1, end, 23):
        with pytest.raises(InputError, match=r"the file ends|no closing quote"):
            parse_text(ODD_MODULE[:length])
