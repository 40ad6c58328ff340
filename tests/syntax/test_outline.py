"""Bodies that are read only when they are asked for."""

from dataclasses import replace
from random import Random

import pytest
from support.damage import damaged
from support.kernels import kernel, line_of
from support.odd_module import ODD_MODULE

from ptxrw.errors import InputError
from ptxrw.isa.binding import bind
from ptxrw.syntax.parser import parse, parse_outline
from ptxrw.syntax.source import Source
from ptxrw.syntax.tree import Function, Scope


def with_plain_body(statement):
    if isinstance(statement, Function) and (body := statement.body):
        return replace(statement, body=Scope(body.start, body.end, body.statements))
    return statement


def outcome(parser, text):
    """The tree with its spans, or else the failure."""
    try:
        return repr([with_plain_body(statement) for statement in parser(Source("k.ptx", text)).statements])
    except InputError as error:
        return str(error)


@pytest.mark.parametrize(
    "body",
    [
        '.pragma "}";',
        "@@DWARF .byte { \n",
        "{ @%p1 mov.b32 {%h1, %h2}, %r1; {} }",
        "// }\n /* { */",
        "mov.b32 {%h1, %h2, %r1;",
        "mov.b32 %h1, %h2}, %r1; {",
        "} .entry inner() {",
        "{" * 200 + "}" * 200,
    ],
)
def test_an_outline_ends_each_body_where_the_grammar_does(body):
    text = kernel(body) + ".func after() { ret; }"
    assert outcome(parse_outline, text) == outcome(parse, text)


def test_damaged_modules_have_the_same_tree_or_the_same_fault():
    random = Random(0)
    for text in (ODD_MODULE, *(damaged(ODD_MODULE, random, 2) for _ in range(25))):
        assert outcome(parse_outline, text) == outcome(parse, text), text


def test_a_body_is_read_when_its_function_is_bound():
    text = kernel("", before=".func broken() {\nadd.u32 ,;\n}")
    program = bind(parse_outline(Source("k.ptx", text)))
    assert [operation.opcode for operation in program.routines["k"].operations] == ["ret"]
    with pytest.raises(InputError) as raised:
        program.routines["broken"]
    assert raised.value.line == line_of(text, "add.u32")


def test_a_second_body_under_one_name_is_read_at_once():
    with pytest.raises(InputError, match="expected an operand"):
        parse_outline(Source("k.ptx", kernel("") + ".entry k() { add.u32 ,; }"))


def test_a_forgotten_function_is_read_again():
    routines = bind(parse_outline(Source("k.ptx", kernel("")))).routines
    (first,) = routines["k"].operations
    routines.forget("k")
    (second,) = routines["k"].operations
    assert second.instruction == first.instruction
    assert second.instruction is not first.instruction
