"""The canonical text of an expression, and of each statement that fits on one line."""

from collections.abc import Iterable

from ptxrw.syntax import tokens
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
    Expression,
    Float,
    Instruction,
    Integer,
    Name,
    Parentheses,
    Unary,
)

_TIGHTEST = max(tokens.PRECEDENCE.values()) + 1


def format_expression(expression: Expression) -> str:
    match expression:
        case Name(text):
            return text
        case Integer() | Float():
            return _literal(expression)
        case Unary(operator, operand):
            return operator + _operand(operand, _TIGHTEST)
        case Binary():
            return _binary(expression)
        case Conditional(condition, if_true, if_false):
            return f"{_operand(condition, 1)} ? {format_expression(if_true)} : {format_expression(if_false)}"
        case Braces(items):
            return f"{{{_listed(items)}}}"
        case Brackets(items, suffix):
            return f"[{_listed(items)}].{suffix}" if suffix else f"[{_listed(items)}]"
        case Parentheses(items):
            return f"({_listed(items)})"
        case Element(array, index):
            return f"{array.text}[{format_expression(index)}]"
        case Applied(function, argument):
            return f"{format_expression(function)}({format_expression(argument)})"


def _listed(items: Iterable[Expression]) -> str:
    return ", ".join(map(format_expression, items))


def _literal(literal: Integer | Float) -> str:
    # A literal made by `dataclasses.replace` still carries the spelling of the old value.
    if literal.written and tokens.read_number(literal.written) == literal:
        return literal.written
    if isinstance(literal, Integer):
        return f"{literal.value}U" if literal.unsigned else str(literal.value)
    return f"0f{literal.bits:08X}" if literal.width == 32 else f"0d{literal.bits:016X}"


def _binary(binary: Binary) -> str:
    level = tokens.PRECEDENCE.get(binary.operator, -1)
    # An address and a pair of destinations are each one thing: `%rd1+8`, `%r1|%p1`.
    joined = binary.operator in ("+", "-", "|") and isinstance(binary.left, Name | Applied | Braces)
    operator = binary.operator if joined else f" {binary.operator} "
    return _operand(binary.left, level) + operator + _operand(binary.right, level + 1)


def _operand(operand: Expression, level: int) -> str:
    """In parentheses if it binds less tightly than `level`. That takes a tree built by hand: the parser keeps them."""
    own_level = 0 if isinstance(operand, Conditional) else _TIGHTEST
    if isinstance(operand, Binary):
        own_level = tokens.PRECEDENCE[operand.operator]
    text = format_expression(operand)
    return f"({text})" if own_level < level else text


def format_instruction(instruction: Instruction) -> str:
    guard = "" if instruction.guard is None else f"@{format_expression(instruction.guard)} "
    return f"{guard}{instruction.spelling} {_listed(instruction.operands)}".rstrip() + ";"


def format_declaration(declaration: Declaration) -> str:
    """Without its `;`, which a parameter does not have."""
    attributes = declaration.attributes
    words = [
        f".{declaration.linkage}" if declaration.linkage else "",
        f".{declaration.space}",
        *(format_directive(attribute) for attribute in attributes if attribute.name == "attribute"),
        "" if declaration.alignment is None else f".align {declaration.alignment}",
        f".v{declaration.lanes}" if declaration.lanes > 1 else "",
        f".{declaration.type}",
        *(format_directive(attribute) for attribute in attributes if attribute.name != "attribute"),
        ", ".join(map(_declarator, declaration.declarators)),
    ]
    return " ".join(filter(None, words))


def _declarator(declarator: Declarator) -> str:
    count = "" if declarator.count is None else f"<{declarator.count}>"
    dimensions = "".join("[]" if size is None else f"[{size}]" for size in declarator.dimensions)
    initialiser = "" if declarator.initialiser is None else f" = {format_expression(declarator.initialiser)}"
    return declarator.name + count + dimensions + initialiser


def format_directive(directive: Directive) -> str:
    match directive.name, directive.arguments:
        case "loc", (file, line, column, "function_name", function, *inlined_at):
            return f".loc {file} {line} {column}, function_name {function}, {' '.join(inlined_at)}"
        case "loc", place:
            return f".loc {' '.join(place)}"
        case "file", (index, *description):
            return f".file {index} {', '.join(description)}"
        case "attribute", attributes:
            return f".attribute({', '.join(attributes)})"
        case "@@DWARF", (data,):
            return f"@@DWARF {data}".rstrip()
    text = f".{directive.name} {', '.join(directive.arguments)}".rstrip()
    return f"{text};" if directive.name in tokens.TERMINATED_DIRECTIVES else text
