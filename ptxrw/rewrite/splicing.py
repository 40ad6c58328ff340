"""Replaces an instruction by new ones, which take its guard and use names that mean the same in its scope."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ptxrw.ir.symbols import Register
from ptxrw.isa.program import PtxOperation, PtxRoutine
from ptxrw.rewrite.passes import Subject
from ptxrw.syntax import tree
from ptxrw.syntax.edits import Edit, replace
from ptxrw.syntax.printer import format_expression
from ptxrw.syntax.source import Source

PLACEHOLDER = re.compile(r"[%$]\w+")
GUARDED = "@ "


@dataclass(frozen=True)
class Template:
    """Instructions with placeholders. Those that begin with `GUARDED` take the guard of the one they replace."""

    lines: Sequence[str]
    temporaries: Mapping[str, int] = field(default_factory=dict)  # placeholders for fresh registers, with their widths

    def edit(self, source: Source, operation: PtxOperation, operands: Mapping[str, str]) -> Edit:
        condition = operation.instruction.guard
        guard = "" if condition is None else f"@{format_expression(condition)} "
        names = {**operands, **{name: _fresh(name, [guard, *operands.values()]) for name in self.temporaries}}

        def filled(line: str) -> str:
            text = PLACEHOLDER.sub(lambda found: names.get(found[0], found[0]), line.removeprefix(GUARDED))
            return guard + text if line.startswith(GUARDED) else text

        lines = list(map(filled, self.lines))
        declarations = [f".reg .{register_type(width)} {names[name]};" for name, width in self.temporaries.items()]
        return replace(source, operation.instruction, *(["{", *declarations, *lines, "}"] if declarations else lines))

    def edit_with_operands(self, source: Source, operation: PtxOperation) -> Edit:
        """Returns the edit in which `%0`, `%1` and so on stand for the operation's own operands."""
        operands = enumerate(map(format_expression, operation.instruction.operands))
        return self.edit(source, operation, {f"%{index}": text for index, text in operands})


def claim(source: Source, operation: PtxOperation) -> Edit:
    """Returns an edit that changes nothing, but keeps other remedies of the same round from editing the operation."""
    start, end = operation.instruction.start, operation.instruction.end
    return Edit(start, end, source.text[start:end])


def register_type(width: int) -> str:
    return "pred" if width == 1 else f"b{width}"


def _fresh(placeholder: str, texts: Sequence[str]) -> str:
    """Names a temporary. Braces hide it from all but the new instructions, so only their operands can clash."""
    name = f"%ptxrw_{placeholder[1:]}"
    while any(name in text for text in texts):
        name += "_"
    return name


class Visibility:
    """Tells where a register can be named: its scope ends at a brace, and an inner declaration hides it."""

    def __init__(self, routine: PtxRoutine) -> None:
        self._scope_of: dict[int, tree.Scope] = {}  # by the offset of a statement
        self._stems: dict[int, set[str]] = {}  # of the names that a scope declares, by its offset
        self._body, self._declarations = routine.function.body, routine.declarations
        pending = [self._body] if self._body else []
        while pending:
            scope = pending.pop()
            stems = self._stems[scope.start] = set()
            for statement in scope.statements:
                self._scope_of[statement.start] = scope
                match statement:
                    case tree.Scope():
                        pending.append(statement)
                    case tree.Declaration():
                        stems.update(_stem(declarator.name) for declarator in statement.declarators)
                    case tree.Label():
                        stems.add(_stem(statement.name))

    def can_name(self, operation: PtxOperation, register: Register) -> bool:
        if register in operation.reads:
            return True
        declaration = self._declarations[register.index]
        if declaration is None or declaration.start > operation.instruction.start:
            return False
        home = self._scope_of.get(declaration.start, self._body)
        scope = self._scope_of.get(operation.instruction.start)
        while scope is not None and scope is not home and _stem(register.name) not in self._stems[scope.start]:
            scope = self._scope_of.get(scope.start)
        return scope is home


def _stem(name: str) -> str:
    """Returns what `%r7`, `%r<9>` and `%r.x` have in common."""
    return name.partition(".")[0].rstrip("0123456789")


def visibility(subject: Subject) -> Visibility:
    return Visibility(subject.routine)
