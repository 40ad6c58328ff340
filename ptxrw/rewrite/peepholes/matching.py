"""Finds patterns in a routine, and rewrites each match by putting the replacement in the place of its root."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import TypeAlias

from ptxrw.analysis.definitions import Definition, Definitions
from ptxrw.budget import Budget
from ptxrw.findings import Severity
from ptxrw.ir.symbols import Register
from ptxrw.ir.types import TYPES, Type, TypeKind
from ptxrw.isa.builder import NoMeaningError, value_of
from ptxrw.isa.legality.header import known_target
from ptxrw.isa.legality.instructions import operation_needs
from ptxrw.isa.legality.roles import holds as can_hold
from ptxrw.isa.operands import Negated, Operand, Pair, Selected, Sink, Vector, atoms
from ptxrw.isa.program import PtxOperation, PtxProgram
from ptxrw.records import record
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject
from ptxrw.rewrite.peepholes.compiling import Computed, Peephole, is_constant
from ptxrw.rewrite.peepholes.expressions import Environment, holds
from ptxrw.rewrite.queries import literal_of, operations_spelled, spelling_key, uses
from ptxrw.rewrite.splicing import claim, visibility
from ptxrw.syntax.edits import delete
from ptxrw.syntax.tree import Float, Integer
from ptxrw.terms.term import TRUE, Term, constant

_COMMUTATIVE = frozenset({"add", "mul", "mad", "and", "or", "xor", "min", "max"})


@record
class _Value:
    """A register, and the definition that gave it its content."""

    register: Register
    definition: Definition[PtxOperation]


@record
class _Match:
    root: PtxOperation
    operations: Mapping[PtxOperation, PtxOperation] = field(default_factory=dict)  # by the pattern's operations
    registers: Mapping[Register, _Value] = field(default_factory=dict)  # by their placeholders
    constants: Mapping[str, Term] = field(default_factory=dict)


@record
class _Goal:
    """An operand of the pattern, and the operand of `operation` that it has to fit."""

    wanted: Operand
    found: Operand
    operation: PtxOperation
    type: Type
    written: bool


_State: TypeAlias = tuple[_Match, tuple[_Goal, ...]]


class _Matcher:
    def __init__(self, peephole: Peephole, definitions: Definitions[PtxOperation], budget: Budget) -> None:
        self._budget = budget
        self._peephole = peephole
        self._definitions = definitions

    def matches(self, root: PtxOperation) -> Iterator[_Match]:
        pending = list(self._match_operation(_Match(root), self._peephole.root, root, ()))
        while pending:
            self._budget.check()
            match, goals = pending.pop()
            if goals:
                pending += self._match_operand(match, goals[0], goals[1:])
            else:
                yield match

    def _match_operation(
        self, match: _Match, wanted: PtxOperation, found: PtxOperation, rest: tuple[_Goal, ...]
    ) -> Iterator[_State]:
        if found.form is None or len(found.operands) != len(wanted.operands):
            return
        if spelling_key(found.spelling) != spelling_key(wanted.spelling):
            return
        match = replace(match, operations={**match.operations, wanted: found})
        for operands in _orders(found):
            goals = (
                _Goal(ours, theirs, found, role.type_in(wanted.spelling) or TYPES["b64"], role.written)
                for ours, theirs, role in zip(wanted.operands, operands, wanted.roles, strict=True)
            )
            yield match, (*goals, *rest)

    def _match_operand(self, match: _Match, goal: _Goal, rest: tuple[_Goal, ...]) -> Iterator[_State]:
        if (parts := _parts(goal.wanted, goal.found)) is not None:
            yield match, (*(replace(goal, wanted=wanted, found=found) for wanted, found in parts), *rest)
            return
        match goal.wanted, goal.found:
            case Register() as placeholder, _ if is_constant(placeholder):
                bits = self._constant(goal)
                if bits is not None and match.constants.get(placeholder.name, bits) is bits:
                    yield replace(match, constants={**match.constants, placeholder.name: bits}), rest
            case Register() as placeholder, Register() as register:
                if placeholder.type.width == register.type.width:
                    yield from self._match_register(match, goal, placeholder, register, rest)
            case ((Integer() | Float()), _):
                if self._constant(goal) is value_of(goal.wanted, goal.type):
                    yield match, rest
            case wanted, found:
                if wanted == found or (isinstance(wanted, Sink) and goal.operation is not match.root):
                    yield match, rest

    def _constant(self, goal: _Goal) -> Term | None:
        literal = literal_of(self._definitions, goal.operation, goal.found)
        try:
            return None if literal is None else value_of(literal, goal.type)
        except NoMeaningError:
            return None

    def _match_register(
        self, match: _Match, goal: _Goal, placeholder: Register, register: Register, rest: tuple[_Goal, ...]
    ) -> Iterator[_State]:
        value = _Value(register, goal.operation if goal.written else self._definitions.before(goal.operation, register))
        if placeholder in match.registers:
            if match.registers[placeholder] == value:
                yield match, rest
            return
        match = replace(match, registers={**match.registers, placeholder: value})
        writer = self._peephole.writers.get(placeholder)
        if writer is None or goal.written:
            yield match, rest
        elif isinstance(value.definition, PtxOperation) and self._runs_whenever(value.definition, match.root):
            yield from self._match_operation(match, writer, value.definition, rest)

    def _runs_whenever(self, writer: PtxOperation, root: PtxOperation) -> bool:
        """Whether a writer that dominates the root runs whenever the root does."""
        before = self._definitions.before
        guards = (atom for atom in atoms(writer.guard) if isinstance(atom, Register))
        return writer.guard is None or (
            writer.guard == root.guard and all(before(writer, guard) is before(root, guard) for guard in guards)
        )


def _orders(operation: PtxOperation) -> Iterator[Sequence[Operand]]:
    """Yields the operand orders to try. The written one comes last, so that it is popped first.

    Floats keep their order, which may decide which NaN comes out.
    """
    if operation.opcode in _COMMUTATIVE and operation.spelling.type.kind is not TypeKind.FLOAT:
        result, a, b, *others = operation.operands
        yield result, b, a, *others
    yield operation.operands


def _parts(wanted: Operand, found: Operand) -> list[tuple[Operand, Operand]] | None:
    """Pairs up the inner operands of two operands of the same shape."""
    match wanted, found:
        case (Vector(ours), Vector(theirs)) | (Pair(ours), Pair(theirs)) if len(ours) == len(theirs):
            return list(zip(ours, theirs, strict=True))
        case Negated(inner, sign), Negated(other, other_sign) if sign == other_sign:
            return [(inner, other)]
        case Selected(register, selector), Selected(other_register, other_selector) if selector == other_selector:
            return [(register, other_register)]
    return None


def diagnoses(subject: Subject, peepholes: Sequence[Peephole], message: str) -> Iterator[Diagnosis]:
    """Reports, at each instruction, the first peephole that applies."""
    done: set[PtxOperation] = set()
    for peephole in peepholes:
        *others, roots = (operations_spelled(subject, operation.spelling) for operation in peephole.pattern)
        if not (roots and all(others) and _target_supports(peephole, subject.program)):
            continue
        matcher = _Matcher(peephole, subject.definitions, subject.deadline)
        for root in roots:
            rewrites = (_Rewrite(subject, peephole, match) for match in matcher.matches(root))
            if root not in done and (rewrite := next((rewrite for rewrite in rewrites if rewrite.applies()), None)):
                done.add(root)
                related = tuple((operation, "part of the pattern") for operation in rewrite.inner_operations)
                yield Diagnosis(Severity.NOTE, root, message, related, (rewrite.remedy(),))


def _target_supports(peephole: Peephole, program: PtxProgram) -> bool:
    needs = (need for each in peephole.replacement if each.form for need in operation_needs(each, each.form))
    return not any(need.shortfall(program.version, known_target(program)) for need in needs)


class _Rewrite:
    """One match, with the checks and the edits for replacing it."""

    def __init__(self, subject: Subject, peephole: Peephole, match: _Match) -> None:
        self._subject, self._peephole, self._match = subject, peephole, match
        self._uses = subject.shared(uses)
        self._environment = Environment(match.constants.__getitem__, lambda name: constant(self._is_once(name), 1))
        inner = (match.operations[operation] for operation in peephole.pattern[:-1])
        self.inner_operations = list(dict.fromkeys(inner))

    def applies(self) -> bool:
        return (
            all(holds(condition, self._environment) is TRUE for condition in self._peephole.conditions)
            and all(map(self._is_still_available, self._inputs()))
            and self._uses.asynchronous.isdisjoint(value.register for value in self._match.registers.values())
            and self._reads_before_it_writes()
            and all(map(self._suits_declarations, self._peephole.replacement))
        )

    def remedy(self) -> Remedy:
        source, match = self._subject.source, self._match
        operands = {placeholder.name: value.register.name for placeholder, value in match.registers.items()}
        operands |= {name: self._literal(computed) for name, computed in self._peephole.computed.items()}
        dead = self._dead_operations()
        edits = [
            delete(source, operation.instruction) if operation in dead else claim(source, operation)
            for operation in self.inner_operations
        ]
        spellings = ", ".join(str(operation.spelling) for operation in self._peephole.replacement)
        return Remedy(f"use {spellings}", (*edits, self._peephole.template.edit(source, match.root, operands)))

    def _inputs(self) -> list[_Value]:
        registers, results = self._match.registers, self._peephole.root.writes
        read = (placeholder for operation in self._peephole.replacement for placeholder in operation.reads)
        return [registers[each] for each in read if each in registers and each not in results]

    def _is_still_available(self, value: _Value) -> bool:
        subject, root = self._subject, self._match.root
        is_unchanged = subject.definitions.before(root, value.register) is value.definition
        return is_unchanged and subject.shared(visibility).can_name(root, value.register)

    def _is_once(self, name: str) -> bool:
        value = self._match.registers[self._peephole.placeholders[name]]
        readers = set(self._match.operations.values())
        return isinstance(value.definition, PtxOperation) and self._is_read_only_by(
            value.definition, value.register, readers
        )

    def _is_read_only_by(self, writer: PtxOperation, register: Register, readers: set[PtxOperation]) -> bool:
        return not self._uses.escapes(writer, register) and readers.issuperset(self._uses.readers(writer, register))

    def _dead_operations(self) -> set[PtxOperation]:
        """Returns the matched operations that nothing needs once the root is replaced."""
        needed = {value.definition for value in self._inputs()}
        dead = {self._match.root}
        guards = [atom for atom in atoms(self._match.root.guard) if isinstance(atom, Register)]
        for operation in reversed(self.inner_operations):
            is_unread = all(self._is_read_only_by(operation, register, dead) for register in operation.writes)
            if is_unread and operation not in needed and not set(guards) & set(operation.writes):
                dead.add(operation)
        return dead

    def _reads_before_it_writes(self) -> bool:
        """Whether the replacement reads its inputs and its guard before a result overwrites them."""
        registers, results = self._match.registers, self._peephole.root.writes
        written: set[Register] = set()
        for operation in self._peephole.replacement:
            read = [registers[each].register for each in operation.reads if each in registers and each not in results]
            if not written.isdisjoint([*read, *atoms(self._match.root.guard)]):
                return False
            written.update(registers[each].register for each in operation.writes if each in results)
        return True

    def _suits_declarations(self, operation: PtxOperation) -> bool:
        registers = self._match.registers
        return all(
            can_hold(registers[atom].register.type, wanted, relaxed=role.relaxed)
            for operand, role in zip(operation.operands, operation.roles, strict=True)
            if (wanted := role.type_in(operation.spelling))
            for atom in atoms(operand)
            if isinstance(atom, Register) and atom in registers and atom.type.kind is not TypeKind.PREDICATE
        )

    def _literal(self, computed: Computed) -> str:
        value = computed.term(self._environment).attribute
        if computed.type.name in ("f32", "f64"):
            return f"0f{value:08X}" if computed.type.width == 32 else f"0d{value:016X}"
        return str(value) if value < 256 else hex(value)
