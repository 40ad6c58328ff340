import pytest
from support.kernels import kernel
from support.toolchain import assemble

from ptxrw.syntax.constants import evaluate
from ptxrw.syntax.parser import parse_statements
from ptxrw.syntax.source import Source
from ptxrw.syntax.tree import Float, Integer

INTEGERS = {
    "-7 / 2": Integer(-3),
    "-1 / 2U": Integer(2**63 - 1, unsigned=True),
    "-7 % 2": Integer(1, unsigned=True),
    "7 % -2": Integer(7, unsigned=True),
    "(7 % 2) > -1": Integer(0),
    "~0": Integer(2**64 - 1, unsigned=True),
    "-1U": Integer(2**64 - 1, unsigned=True),
    "-1 >> 1U": Integer(-1),
    "~0 >> 63": Integer(1, unsigned=True),
    "1 << 65": Integer(2),
    "1 << 63": Integer(-(2**63)),
    "(-1 & -1) >> 1": Integer(-1),
    "(.s64)0x8000000000000000 >> 63": Integer(-1),
    "(.u64)-1 > 0": Integer(1),
    "-1 < 1U": Integer(0),
    "(1 ? -1 : 0U) >> 1": Integer(-1),
    "0 ? 1 : 0 ? 2 : 3": Integer(3),
    "!5 || 2 && 3": Integer(1),
    "1 + 2 * 3 << 1 ^ 5 | 16": Integer(27),
    "WARP_SZ * +2": Integer(64),
    "0.0 == -0.0": Integer(1),
}


def value_of(text):
    (instruction,) = parse_statements(Source("test.ptx", f"op {text};"))
    return evaluate(instruction.operands[0])


@pytest.mark.parametrize(("text", "value"), INTEGERS.items())
def test_integers(text, value):
    assert value_of(text) == value


def test_ptxas_computes_the_same_integers():
    table = f".visible .global .u64 table[] = {{{', '.join(INTEGERS)}}};"
    expected = b"".join((value.value % 2**64).to_bytes(8, "little") for value in INTEGERS.values())
    assert expected in assemble(kernel("", before=table)).cubin


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("(1.0 + 2.0) / 4.0", Float(0x3FE8000000000000, 64)),
        ("-(0.0)", Float(1 << 63, 64)),
        ("(0f7FC00001)", Float(0x7FC00001, 32)),
    ],
)
def test_floats(text, value):
    assert value_of(text) == value


@pytest.mark.parametrize(
    "text",
    [
        "%r1 + 1",
        "{1}",
        "(1, 2)",
        "1 / 0",
        "1 % 0",
        "1.0 / 0.0",
        "1 + 1.0",
        "!1.0",
        "1 ? 1 : 1 / 0",
        "(0f3F800000) + 1.0",
    ],
)
def test_what_has_no_value(text):
    assert value_of(text) is None
