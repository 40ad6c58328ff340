import re
from dataclasses import replace

import pytest
from support.kernels import CORPUS
from support.odd_module import ODD_MODULE
from support.toolchain import assemble

from ptxrw.syntax.parser import parse_file, parse_text
from ptxrw.syntax.printer import format_expression, format_module, format_statement
from ptxrw.syntax.tokens import read_number
from ptxrw.syntax.tree import Binary, Float, Instruction, Integer, Name, Scope, Unary

UNTIDY = """\
  // Header
.version 8.5 .target sm_90


.entry k(.param.u64 out, // where to
.param.u32 n).maxntid 64,1{

.reg.b32 a,b; // two
\t/* one
\t\t * two */
top:@!p add.s32 a , /* why */ b,0xFF;


{ld.u32 a,[b + -4];}
// last
}"""

TIDY = """\
// Header
.version 8.5
.target sm_90

.entry k(
    .param .u64 out,  // where to
    .param .u32 n
)
.maxntid 64, 1
{
    .reg .b32 a, b;  // two
    /* one
     * two */
top:
    /* why */
    @!p add.s32 a, b, 0xFF;

    {
        ld.u32 a, [b+-4];
    }
    // last
}
"""


def formatted(text):
    return format_module(parse_text(text))


@pytest.mark.parametrize("text", [UNTIDY, TIDY, UNTIDY.replace("\n", "\r\n"), re.sub(r"(?m)^[ \t]*", "   ", UNTIDY)])
def test_canonical_form(text):
    assert formatted(text) == TIDY


def test_rare_forms_assemble_to_the_same_cubin():
    text = re.sub(r"\.loc .*", "", ODD_MODULE)  # with line information, a cubin holds the PTX text itself
    original = assemble(text).cubin
    assert original
    assert assemble(formatted(text)).cubin == original


def test_the_corpus_keeps_its_trees():
    paths = sorted(CORPUS.rglob("*.ptx"))
    assert paths
    for path in paths:
        module = parse_file(path)
        assert parse_text(format_module(module)) == module, path


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        (Binary("*", Binary("+", Integer(1), Integer(2)), Integer(-3)), "(1 + 2) * -3"),
        (Binary("-", Integer(1), Binary("-", Integer(2), Integer(3))), "1 - (2 - 3)"),
        (Unary("~", Binary("|", Name("a"), Integer(1, unsigned=True))), "~(a|1U)"),
        (Float(0x3F800000, 32), "0f3F800000"),
        (Float(1, 64), "0d0000000000000001"),
        (replace(read_number("0xFF"), value=7), "7"),
    ],
)
def test_expressions_built_by_hand(expression, text):
    assert format_expression(expression) == text


def test_a_statement_built_by_hand():
    assert format_statement(Scope(0, 0, (Instruction(0, 0, Name("p"), "ret", ()),))) == "{\n    @p ret;\n}"
