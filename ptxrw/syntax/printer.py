"""Prints a tree in canonical form. Of the original layout, only comments and the places of blank lines survive."""

from collections import deque
from collections.abc import Iterable

from ptxrw.syntax import tokens
from ptxrw.syntax.comments import code_of, comments_in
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
    Function,
    Instruction,
    Integer,
    Label,
    Module,
    Name,
    Parentheses,
    Scope,
    Section,
    Statement,
    Unary,
)

_TIGHTEST = max(tokens.PRECEDENCE.values()) + 1
__all__ = ["format_expression", "format_module", "format_statement"]
_INDENT = "    "
_BLANK_LINE = tokens.compiled(r"\n[ \t\r\f\v]*+\n")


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
    """Adds parentheses if the operand binds less tightly than `level`, as only a tree built by hand does."""
    own_level = 0 if isinstance(operand, Conditional) else _TIGHTEST
    if isinstance(operand, Binary):
        own_level = tokens.PRECEDENCE[operand.operator]
    text = format_expression(operand)
    return f"({text})" if own_level < level else text


def format_instruction(instruction: Instruction) -> str:
    guard = "" if instruction.guard is None else f"@{format_expression(instruction.guard)} "
    return f"{guard}{instruction.spelling} {_listed(instruction.operands)}".rstrip() + ";"


def format_declaration(declaration: Declaration) -> str:
    """Prints a declaration without its `;`, which a parameter does not have."""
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
        case "loc" | "loc_intermediate", place:
            return f".{directive.name} {' '.join(place)}"
        case "file", (index, *description):
            return f".file {index} {', '.join(description)}"
        case "attribute", attributes:
            return f".attribute({', '.join(attributes)})"
        case "@@DWARF", (data,):
            return f"@@DWARF {data}".rstrip()
    text = f".{directive.name} {', '.join(directive.arguments)}".rstrip()
    return f"{text};" if directive.name in tokens.TERMINATED_DIRECTIVES else text


def format_module(module: Module) -> str:
    page = _Page(module.source.text)
    for statement in module.statements:
        page.statement(statement, 0)
    page.comments_before(len(module.source.text), 0)
    return "".join(f"{line}\n" for line in page.lines)


def format_statement(statement: Statement) -> str:
    """One statement, with no comments and no last newline."""
    page = _Page("")
    page.statement(statement, 0)
    return "\n".join(page.lines)


class _Page:
    """Lines printed so far, and how far through the original text they reach."""

    def __init__(self, text: str) -> None:
        self.lines: list[str] = []
        self._text = text
        self._code = code_of(text)
        self._comments = deque(comments_in(text))
        self._reached = 0
        self._takes_comment = False  # whether a comment may follow on the last line
        self._takes_blank = False  # whether a blank line may come next

    def statement(self, statement: Statement, depth: int) -> None:
        match statement:
            case Instruction():
                self._line(format_instruction(statement), statement.start, statement.end, depth)
            case Directive(name=name) if name in tokens.VERBATIM_SECTIONS:
                self._verbatim(statement)
            case Directive():
                self._line(format_directive(statement), statement.start, statement.end, depth)
            case Declaration():
                self._line(f"{format_declaration(statement)};", statement.start, statement.end, depth)
            case Label():
                self.comments_before(statement.start, depth)
                self._line(f"{statement.name}:", statement.start, statement.end, max(depth - 1, 0))
            case Scope():
                self._block("{", statement, depth)
            case Section():
                self._block(f".section .{statement.name} {{", statement, depth)
            case Function():
                self._function(statement, depth)

    def _verbatim(self, section: Directive) -> None:
        self._line(self._text[section.start : section.end], section.start, section.start, 0)
        while self._comments and self._comments[0].start() < section.end:
            self._comments.popleft()
        self._reached = section.end

    def _block(self, opening: str, block: Scope | Section, depth: int) -> None:
        self._line(opening, block.start, self._code.find("{", block.start) + 1, depth)
        self._takes_blank = False
        for statement in block.statements:
            self.statement(statement, depth + 1)
        self.comments_before(block.end, depth + 1)
        self._takes_blank = False
        self._line("}", block.end - 1, block.end, depth)

    def _function(self, function: Function, depth: int) -> None:
        tuning = [directive for directive in function.directives if directive.name != "attribute"]
        # A pragma brings its own `;`.
        ending = "" if function.body or (tuning and tuning[-1].name == "pragma") else ";"
        self._signature(function, "" if tuning else ending, depth)
        for directive in tuning:
            text = format_directive(directive) + (ending if directive is tuning[-1] else "")
            self._header_line(text, directive.start, directive.end, depth)
        if function.body is None:
            self._reached = function.end
        else:
            self._takes_blank = False
            self._block("{", function.body, depth)

    def _signature(self, function: Function, ending: str, depth: int) -> None:
        words = [
            f".{function.linkage}" if function.linkage else "",
            f".{function.kind}",
            *(format_directive(directive) for directive in function.directives if directive.name == "attribute"),
            f"({', '.join(map(format_declaration, function.results))})" if function.results else "",
            f"{function.name}(" if function.parameters else f"{function.name}(){ending}",
        ]
        self._line(" ".join(filter(None, words)), function.start, function.start, depth)
        for position, parameter in enumerate(function.parameters, 1):
            comma = "," if position < len(function.parameters) else ""
            self._header_line(format_declaration(parameter) + comma, parameter.start, parameter.end, depth + 1)
        if function.parameters:
            closing = self._code.find(")", function.parameters[-1].end)
            self.comments_before(closing, depth + 1)
            self._header_line(f"){ending}", closing, closing + 1, depth)

    def _header_line(self, text: str, start: int, end: int, depth: int) -> None:
        self._takes_blank = False
        self._line(text, start, end, depth)

    def _line(self, text: str, start: int, end: int, depth: int) -> None:
        """Prints what stood at `start:end`. Comments from inside it go above it."""
        if self._comments and self._comments[0].start() < end:
            self.comments_before(start, depth)
            self._keep_blank_line(start)
            while self._comments and self._comments[0].start() < end:
                self._comment_lines(self._comments.popleft()[0], depth)
        else:
            self._keep_blank_line(start)
        self.lines.append(_INDENT * depth + text)
        self._reached = end
        self._takes_comment = self._takes_blank = True

    def comments_before(self, offset: int, depth: int) -> None:
        while self._comments and self._comments[0].start() < offset:
            comment = self._comments.popleft()
            on_same_line = self._text.find("\n", self._reached, comment.start()) < 0
            if self._takes_comment and on_same_line and "\n" not in comment[0] and comment[0].startswith("/"):
                self.lines[-1] += f"  {comment[0].rstrip(tokens.WHITESPACE)}"
                self._takes_comment = False
            else:
                self._keep_blank_line(comment.start())
                self._comment_lines(comment[0], depth)
            self._reached = max(self._reached, comment.end())

    def _comment_lines(self, comment: str, depth: int) -> None:
        for line in comment.split("\n"):
            text = line.strip(tokens.WHITESPACE)
            indent = _INDENT * depth + (" " if text.startswith("*") else "")
            self.lines.append(indent + text if text else "")
        self._takes_comment = False
        self._takes_blank = True

    def _keep_blank_line(self, offset: int) -> None:
        if self._takes_blank and _BLANK_LINE.search(self._text, self._reached, offset):
            self.lines.append("")
