"""The immutable syntax tree. Names are unresolved here; `ptxrw.isa.binding` gives them their declarations.

Statements know where they stand in the text. Operands do not, so that equal ones can be shared.
Modifiers, types and directive names are kept without their leading dot.
"""

from __future__ import annotations

from dataclasses import field
from typing import TypeAlias

from ptxrw.records import record
from ptxrw.syntax.source import Source


@record
class Name:
    """A register, variable, label, function or the sink `_`, with any selector: `%tid.x`, `%r1.h0`."""

    text: str


@record
class Integer:
    """An integer literal. A minus sign directly before it is part of it."""

    value: int
    unsigned: bool = False
    written: str = field(default="", compare=False, repr=False)  # for the printer: `0xFF` stays hexadecimal


@record
class Float:
    """A float literal as IEEE bits: 32 of them for `0f...`, 64 for `0d...` and for decimals."""

    bits: int
    width: int
    written: str = field(default="", compare=False, repr=False)


@record
class Unary:
    """`!%p`, `-%r1`, `~1`, or a cast, whose operator is `(.s64)` or `(.u64)`."""

    operator: str
    operand: Expression


@record
class Binary:
    """`%rd1+8`, `1<<4`; also the destination pair `%r1|%p1`."""

    operator: str
    left: Expression
    right: Expression


@record
class Conditional:
    condition: Expression
    if_true: Expression
    if_false: Expression


@record
class Braces:
    """`{a, b}`: a vector operand or an initialiser list."""

    items: tuple[Expression, ...]


@record
class Brackets:
    """`[%rd1+8]`, or `[texture, {x, y}]`, with what follows it, as in `[%rd1].unified`."""

    items: tuple[Expression, ...]
    suffix: str = ""


@record
class Parentheses:
    """`(a, b)`: the results or arguments of a call, or one grouped expression."""

    items: tuple[Expression, ...]


@record
class Element:
    """`table[3]`."""

    array: Name
    index: Expression


@record
class Applied:
    """`generic(table)` or the byte mask `0xFF00(table)`, in an initialiser."""

    function: Name | Integer
    argument: Expression


Expression: TypeAlias = (
    Name | Integer | Float | Unary | Binary | Conditional | Braces | Brackets | Parentheses | Element | Applied
)


@record
class Node:
    """A statement that fills `source.text[start:end]`. Its place takes no part in equality."""

    start: int = field(compare=False)
    end: int = field(compare=False)


@record
class Instruction(Node):
    guard: Name | Unary | None
    spelling: str  # the opcode with its modifiers: "ld.global.b16"
    operands: tuple[Expression, ...]


@record
class Label(Node):
    name: str


@record
class Declarator:
    """One name of a declaration: `%r<9>` has a count, `tile[16][]` has the dimensions `(16, None)`."""

    name: str
    count: int | None = None
    dimensions: tuple[int | None, ...] = ()
    initialiser: Expression | None = None


@record
class Declaration(Node):
    """Registers, variables or one parameter."""

    space: str
    type: str
    declarators: tuple[Declarator, ...]
    linkage: str | None = None
    alignment: int | None = None
    lanes: int = 1  # of `.v2`, `.v4` or `.v8`
    attributes: tuple[Directive, ...] = ()  # `.attribute(...)`; a parameter's `.ptr`, with its space and `.align`


@record
class Directive(Node):
    """Any other directive, with its arguments as written and without the commas: `.maxntid 64, 1, 1`, `.loc 1 7 3`."""

    name: str
    arguments: tuple[str, ...] = ()


@record
class Scope(Node):
    """Statements in braces."""

    statements: tuple[Statement, ...]


@record
class Function(Node):
    """An `.entry`, a `.func` or a `.callprototype`. Only a definition has a body."""

    kind: str
    name: str
    parameters: tuple[Declaration, ...]
    results: tuple[Declaration, ...] = ()
    directives: tuple[Directive, ...] = ()
    body: Scope | None = None
    linkage: str | None = None


@record
class Section(Node):
    """A DWARF `.section`: labels, and data directives such as `.b8`."""

    name: str
    statements: tuple[Label | Directive, ...]


Statement: TypeAlias = Instruction | Label | Declaration | Directive | Scope | Function | Section


@record
class Module:
    source: Source = field(compare=False)
    statements: tuple[Statement, ...]
