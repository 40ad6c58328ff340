"""The words of PTX, as patterns that the statement scanner, the shape memo and the grammar all share."""

import math
import re
import struct
from dataclasses import dataclass
from functools import lru_cache

from ptxrw.syntax.tree import Expression, Float, Integer, Name, Unary

WHITESPACE = " \t\r\n\f\v"
WORD_END = r"(?![\w$])"
IDENTIFIER = r"(?:[A-Za-z_][\w$]*+|[$%][\w$]++)"
DOTTED = r"\.[A-Za-z_][\w$]*+"
WARP_SIZE_WORD = rf"WARP_SZ{WORD_END}"
STRING = r'"[^"\n]*+"'

# Space may stand before a modifier. The directives left out show that a `;` is missing instead.
_MODIFIER = (
    rf"(?:\s++(?!\.(?:reg|loc|loc_intermediate|pragma|file){WORD_END}))?\.\w++(?:::\w++(?::\d++)?)*"  # as in `.sp::2:4`
)
NAME = rf"{IDENTIFIER}(?:{_MODIFIER})*"

# Wider than the legal literals, so that `08` or `1u` is refused as a whole.
NUMBER = r"(?:(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]\d)?\w*+)"

# One argument of a directive: `7`, `"a.cu"`, `$L__end-$L__begin`, `.debug_loc+16`, `case<4>`.
_TERM = rf"(?:{IDENTIFIER}(?:<\d++>)?|{DOTTED}|{NUMBER})"
ARGUMENT = rf"(?:{STRING}|(?:-\s*+)?{_TERM}(?:\s*+[-+]\s*+{_TERM})?)"

LINKAGES = ("extern", "visible", "weak", "common")
FUNCTION_KINDS = ("entry", "func", "callprototype")
SPACES = ("reg", "sreg", "const", "global", "local", "param", "shared", "tex")
VERBATIM_SECTIONS = ("nv_intermediate_source_section", "metadata_section")  # for other tools; no code depends on them
TERMINATED_DIRECTIVES = ("pragma", "alias", "branchtargets", "calltargets")  # those that end with `;`


# Binary operators, by how tightly they bind.
PRECEDENCE = {
    operator: level
    for level, operators in enumerate(("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %"), 1)
    for operator in operators.split()
}


@dataclass
class TokenError(ValueError):
    """A word that is not legal, `offset` characters into the text that was being read."""

    word: str
    complaint: str
    offset: int = 0


@dataclass
class GrammarError(Exception):
    """Text that is no statement. Either something else is `expected` at `offset`, or `cause` says what is wrong."""

    offset: int
    expected: str = ""
    cause: str = ""


def compiled(pattern: str) -> re.Pattern[str]:
    """PTX is ASCII: an accented letter is no part of a name, and a no-break space is not a space."""
    return re.compile(pattern, re.ASCII)


def dotted(*words: str) -> str:
    """A pattern for any of the words, behind its dot."""
    return rf"\.(?:{'|'.join(words)}){WORD_END}"


def squeezed(text: str) -> str:
    return "".join(text.split())


def read_name(text: str) -> Name:
    return Name(squeezed(text))


def read_argument(text: str) -> str:
    return text if text.startswith('"') else squeezed(text)


_LITERAL = compiled(
    r"(?:0[xX](?P<hexadecimal>[\da-fA-F]+)|0[bB](?P<binary>[01]+)|(?P<octal>0[0-7]*)|(?P<decimal>[1-9]\d*))U?"
    r"|0[fF](?P<single>[\da-fA-F]{8})|0[dD](?P<double>[\da-fA-F]{16})"
    r"|(?P<real>(?:\d++\.\d*+|\.\d++|\d++(?=[eE]))(?:[eE][-+]?\d++)?)"
)
_BASES = {"hexadecimal": 16, "binary": 2, "octal": 8, "decimal": 10}


@lru_cache(maxsize=4096)
def read_number(text: str) -> Integer | Float:
    """The value of a literal, which may begin with a minus sign."""
    if text.startswith("-"):
        return _negative(read_number(text[1:].lstrip()))
    literal = _LITERAL.fullmatch(text)
    if literal is None or literal.lastgroup is None:
        raise TokenError(text, "is not a number that PTX knows")
    digits = literal[literal.lastgroup]
    if literal.lastgroup in _BASES:
        return _integer(text, digits, _BASES[literal.lastgroup])
    if literal.lastgroup != "real":
        return Float(int(digits, 16), 4 * len(digits), text)
    if math.isinf(float(digits)):
        raise TokenError(text, "is too large for a 64-bit float")
    return Float(double_bits(float(digits)), 64, text)


def _integer(text: str, digits: str, base: int) -> Integer:
    digits = digits.lstrip("0") or "0"
    if len(digits) > 64 or (value := int(digits, base)) >= 2**64:
        raise TokenError(text, "does not fit in 64 bits")
    return Integer(value, text.endswith("U") or value >= 2**63, text)


def double_bits(value: float) -> int:
    return int.from_bytes(struct.pack(">d", value))


def _negative(literal: Integer | Float) -> Integer | Float:
    if isinstance(literal, Integer):
        return Integer(-literal.value, literal.unsigned, f"-{literal.written}")
    return Float(literal.bits ^ (1 << literal.width - 1), literal.width, f"-{literal.written}")


def prefixed(operator: str, operand: Expression) -> Expression:
    """A unary operator on its operand. A minus sign becomes part of a literal that has none yet, but for `0f...`."""
    match operator, operand:
        case "-", (Integer() | Float(width=64)) as literal if not literal.written.startswith("-"):
            return _negative(literal)
    return Unary(operator, operand)


def quoted(text: str) -> str:
    """A word of the input as a message shows it."""
    return f"`{text}`" if len(text) <= 40 else f"`{text[:37]}...`"
