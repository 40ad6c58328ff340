"""Compiles the text of a case into one peephole for each combination of its `for` lines."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ptxrw.errors import InputError
from ptxrw.ir.effects import Effect
from ptxrw.ir.steps import Assign
from ptxrw.ir.symbols import Register
from ptxrw.ir.types import TYPES, Type
from ptxrw.isa.binding import bind
from ptxrw.isa.forms import Role, Spelling
from ptxrw.isa.legality.checks import routine_problems
from ptxrw.isa.legality.minimum_versions import NEWEST_VERSION, version_text
from ptxrw.isa.legality.problems import ViolationKind
from ptxrw.isa.matching import forms_spelled
from ptxrw.isa.program import PtxOperation
from ptxrw.isa.specials import special_named
from ptxrw.records import record
from ptxrw.rewrite.peepholes.expressions import Environment, ExpressionError, names_in, value_of
from ptxrw.rewrite.peepholes.reading import CaseText, Excerpt
from ptxrw.rewrite.splicing import GUARDED, PLACEHOLDER, Template, register_type
from ptxrw.syntax import tree
from ptxrw.syntax.parser import parse_statements, parse_text
from ptxrw.syntax.printer import format_statement
from ptxrw.syntax.source import Source
from ptxrw.terms.term import Term, symbol

MAX_INSTRUCTIONS = 32


@record
class Computed:
    """A constant operand of the replacement."""

    expression: tree.Expression
    type: Type
    line: int

    def term(self, environment: Environment) -> Term:
        value = value_of(self.expression, environment)
        return ~value.equals(0) if self.type.width == 1 else value.resized(self.type.width)


@dataclass(frozen=True, eq=False)
class Peephole:
    """A pattern and its replacement. Placeholders are registers; those that begin with `$` stand for constants."""

    choices: Mapping[str, str]
    pattern: tuple[PtxOperation, ...]
    conditions: tuple[tree.Expression, ...]
    replacement: tuple[PtxOperation, ...]
    computed: Mapping[str, Computed]

    @property
    def root(self) -> PtxOperation:
        return self.pattern[-1]

    @cached_property
    def writers(self) -> Mapping[Register, PtxOperation]:
        return {register: operation for operation in self.pattern for register in operation.writes}

    @cached_property
    def placeholders(self) -> Mapping[str, Register]:
        """The pattern's placeholders, by name."""
        return {register.name: register for each in self.pattern for register in (*each.reads, *each.writes)}

    @cached_property
    def template(self) -> Template:
        lines = [
            (GUARDED if set(operation.writes) & set(self.root.writes) else "") + format_statement(operation.instruction)
            for operation in self.replacement
        ]
        written = (register for operation in self.replacement for register in operation.writes)
        return Template(lines, {each.name: each.type.width for each in written if each not in self.root.writes})

    @cached_property
    def symbolic_environment(self) -> Environment:
        """The environment in which every constant is a symbol."""

        def constant_named(name: str) -> Term:
            if name not in self.placeholders or not is_constant(register := self.placeholders[name]):
                raise ExpressionError(f"{name} is no constant of the pattern")
            return symbol(register, register.type.width)

        def is_read_once(name: str) -> Term:
            if not any(register.name == name for operation in self.pattern[:-1] for register in operation.writes):
                raise ExpressionError(f"once() takes a register that the pattern both writes and reads, not {name}")
            return symbol(("once", name), 1)

        return Environment(constant_named, is_read_once)


def is_constant(placeholder: Register) -> bool:
    return placeholder.name.startswith("$")


def peepholes_of(case: CaseText) -> Iterator[Peephole]:
    for choices in case.choices():
        try:
            yield _Compiler(case, choices).peephole()
        except InputError as error:
            chosen = f" (with {described(choices)})" if choices else ""
            raise InputError(error.path, error.cause + chosen, error.line) from None


def described(choices: Mapping[str, str]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in choices.items())


class _Compiler:
    def __init__(self, case: CaseText, choices: Mapping[str, str]) -> None:
        self._case, self._choices = case, choices
        self._declared: dict[str, int] = {}
        self._computed: dict[str, Computed] = {}

    def peephole(self) -> Peephole:
        case = self._case
        pattern = self._lines(case.pattern)
        for line in pattern:
            if not all(isinstance(operand, tree.Name) for operand in _constant_operands(line.instruction)):
                raise self._error("a pattern computes no constants; name this one and use `where`", line.number)
        replacement = [self._with_computed_named(line) for line in self._lines(case.replacement)]
        operations = _bind_lines(case.path, [*pattern, *replacement], self._declared)
        conditions = tuple(map(self._condition, case.conditions))
        old, new = operations[: len(pattern)], operations[len(pattern) :]
        peephole = Peephole(self._choices, old, conditions, new, self._computed)
        self._check_pattern(peephole, pattern)
        self._check_replacement(peephole, replacement)
        expressions = [*zip(conditions, (excerpt.line for excerpt in case.conditions), strict=True)]
        for expression, number in [*expressions, *((each.expression, each.line) for each in self._computed.values())]:
            try:
                value_of(expression, peephole.symbolic_environment)
            except ExpressionError as error:
                raise self._error(str(error), number) from None
        return peephole

    def _error(self, cause: str, line: int) -> InputError:
        return InputError(self._case.path, cause, line)

    def _statements(self, excerpt: Excerpt) -> list[tuple[int, tree.Statement]]:
        source = Source(self._case.path, excerpt.at(self._choices).text)
        try:
            return [(excerpt.line + source.line_of(each.start) - 1, each) for each in parse_statements(source)]
        except InputError as error:
            raise self._error(error.cause, excerpt.line + (error.line or 1) - 1) from None

    def _lines(self, excerpt: Excerpt) -> list[_Line]:
        if excerpt.text and not excerpt.text.endswith(";"):  # the parser would say that the file ends here
            raise self._error("a `;` is missing at the end of this statement", excerpt.line + excerpt.text.count("\n"))
        lines = []
        for number, statement in self._statements(excerpt):
            match statement:
                case tree.Instruction(guard=None):
                    lines.append(_Line(number, statement))
                case tree.Instruction():
                    raise self._error("a rule has no guards; the replacement takes that of what it replaces", number)
                case tree.Declaration(space="reg", lanes=1) if statement.type in TYPES:
                    width = TYPES[statement.type].width
                    self._declared |= {declarator.name: width for declarator in statement.declarators}
                case _:
                    raise self._error("a rule holds only instructions, and `.reg` for the width of a register", number)
        if not 0 < len(lines) <= MAX_INSTRUCTIONS:
            raise self._error(f"expected from 1 to {MAX_INSTRUCTIONS} instructions", excerpt.line)
        return lines

    def _condition(self, excerpt: Excerpt) -> tree.Expression:
        match self._statements(Excerpt(excerpt.line, f"where ({excerpt.text.removesuffix(';')});")):
            case [(_, tree.Instruction(operands=(expression,)))]:
                return expression
        raise self._error("`where` takes one expression", excerpt.line)

    def _with_computed_named(self, line: _Line) -> _Line:
        def named(operand: tree.Expression, kind: Type) -> tree.Expression:
            if isinstance(operand, tree.Braces):
                return tree.Braces(tuple(named(item, kind) for item in operand.items))
            if not _names_constant(operand):
                return operand
            name = f"$_computed_{len(self._computed)}"
            self._computed[name] = Computed(operand, kind, line.number)
            return tree.Name(name)

        operands = map(named, line.instruction.operands, _operand_types(line.instruction))
        return _Line(line.number, replace(line.instruction, operands=tuple(operands)))

    def _check_pattern(self, peephole: Peephole, lines: Sequence[_Line]) -> None:
        seen: set[Register] = set()
        read = {register for operation in peephole.pattern for register in operation.reads}
        for operation, line in zip(peephole.pattern, lines, strict=True):
            seen.update(operation.reads)
            for register in operation.writes:
                if is_constant(register):
                    raise self._error(f"{register} is a constant, and cannot be written", line.number)
                if register in seen:
                    raise self._error(f"{register} stands for one value; give this result a new name", line.number)
                seen.add(register)
            if operation is not peephole.root and read.isdisjoint(operation.writes):
                raise self._error("nothing leads from this instruction to the pattern's last", line.number)

    def _check_replacement(self, peephole: Peephole, lines: Sequence[_Line]) -> None:
        results = set(peephole.root.writes)
        given = set(peephole.placeholders.values()) - results
        written: set[Register] = set()
        for operation, line in zip(peephole.replacement, lines, strict=True):
            for register in operation.reads:
                if register not in given and register not in written and not is_constant(register):
                    raise self._error(f"{register} has no value here", line.number)
            for register in operation.writes:
                if register in given or is_constant(register):
                    cause = "a replacement writes only new names, and the results of the pattern's last instruction"
                    raise self._error(cause, line.number)
            written.update(operation.writes)
        if missing := sorted(register.name for register in results - written):
            raise self._error(f"the replacement must write {missing[0]}", lines[-1].number)


def _names_constant(operand: tree.Expression) -> bool:
    return any(name.startswith("$") for name in names_in(operand))


def _constant_operands(instruction: tree.Instruction) -> Iterator[tree.Expression]:
    for operand in instruction.operands:
        yield from filter(_names_constant, operand.items if isinstance(operand, tree.Braces) else (operand,))


@record
class _Line:
    number: int  # in the rules file
    instruction: tree.Instruction


def _is_placeholder(name: str) -> bool:
    return PLACEHOLDER.fullmatch(name) is not None and special_named(name) is None


def _operand_types(instruction: tree.Instruction) -> list[Type]:
    """Returns the type of each operand. If no form fits it guesses, and the legality check says what is wrong."""
    spelling, operands = Spelling.of(instruction.spelling), instruction.operands
    lengths = [len(operand.items) if isinstance(operand, tree.Braces) else 1 for operand in operands]
    for form in forms_spelled(spelling):
        roles: Sequence[Role] = form.roles_for(spelling, len(operands))
        if [role.length_in(spelling) for role in roles] == lengths:
            return [role.type_in(spelling) or TYPES["b64"] for role in roles]
    return [TYPES["b32"]] * len(operands)


def _name_widths(instruction: tree.Instruction) -> Iterator[tuple[str, int]]:
    for operand, kind in zip(instruction.operands, _operand_types(instruction), strict=True):
        match operand:
            case tree.Binary("|", first, tree.Name(second)):
                yield from ((name, kind.width) for name in names_in(first))
                yield second, 1
            case _:
                yield from ((name, kind.width) for name in names_in(operand))


def _bind_lines(path: str, lines: Sequence[_Line], declared: Mapping[str, int]) -> tuple[PtxOperation, ...]:
    """Binds the lines as a function. Each placeholder becomes a register, as wide as declared or as its widest use."""
    widths: dict[str, int] = {}
    for line in lines:
        for name, width in _name_widths(line.instruction):
            if _is_placeholder(name):
                widths[name] = declared.get(name) or max(width, widths.get(name, 0))
    registers = " ".join(f".reg .{register_type(width)} {name};" for name, width in widths.items())
    body = "\n".join(format_statement(line.instruction) for line in lines)
    header = f".version {version_text(NEWEST_VERSION)} .target sm_90 .address_size 64"
    program = bind(parse_text(f"{header} .func rule() {{ {registers}\n{body}\n}}", path))
    routine = program.routines["rule"]
    numbers = {
        operation.instruction.start: line.number for operation, line in zip(routine.operations, lines, strict=True)
    }
    for operation in routine.operations:
        if operation.form is not None and operation.effects is not Effect.NONE:
            cause = "a rule holds only computations on registers: no memory, branches, carry or other lanes"
            raise InputError(path, cause, numbers[operation.instruction.start])
    for problem in routine_problems(program, routine):
        if problem.kind is not ViolationKind.MINIMUM_VERSION:
            raise InputError(path, problem.message, numbers.get(problem.node.start, lines[0].number))
    for operation in routine.operations:
        steps = operation.steps()
        if not steps or not all(isinstance(step, Assign) for step in steps):
            cause = f"nothing can be proved of `{operation.spelling}` with these operands"
            raise InputError(path, cause, numbers[operation.instruction.start])
    return routine.operations
