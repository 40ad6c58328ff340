"""Turns matches into edits, where the replacement can stand in the place of the pattern's last instruction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ptxrw.findings import Severity
from ptxrw.ir.symbols import Register
from ptxrw.ir.types import TypeKind
from ptxrw.isa.legality.header import known_target
from ptxrw.isa.legality.instructions import operation_needs
from ptxrw.isa.legality.roles import holds as can_hold
from ptxrw.isa.operands import atoms
from ptxrw.isa.program import PtxOperation, PtxProgram
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject
from ptxrw.rewrite.peepholes.compiling import Computed, Peephole
from ptxrw.rewrite.peepholes.expressions import Environment, holds
from ptxrw.rewrite.peepholes.matching import Held, Matcher, PatternMatch
from ptxrw.rewrite.splicing import kept
from ptxrw.rewrite.surroundings import operations_spelled, uses, visibility
from ptxrw.syntax.edits import delete
from ptxrw.terms.term import TRUE, constant


def diagnoses(subject: Subject, peepholes: Sequence[Peephole], message: str) -> Iterator[Diagnosis]:
    """At one instruction, the first peephole that applies."""
    done: set[PtxOperation] = set()
    for peephole in peepholes:
        *others, roots = (operations_spelled(subject, operation.spelling) for operation in peephole.pattern)
        if not (roots and all(others) and _is_available(peephole, subject.program)):
            continue
        matcher = Matcher(peephole, subject.definitions, subject.deadline)
        for root in roots:
            sites = (_Site(subject, peephole, match) for match in matcher.matches(root))
            if root not in done and (site := next((site for site in sites if site.applies()), None)):
                done.add(root)
                related = tuple((operation, "part of the pattern") for operation in site.inner_operations)
                yield Diagnosis(Severity.NOTE, root, message, related, (site.remedy(),))


def _is_available(peephole: Peephole, program: PtxProgram) -> bool:
    needs = (need for each in peephole.replacement if each.form for need in operation_needs(each, each.form))
    return not any(need.shortfall(program.version, known_target(program)) for need in needs)


class _Site:
    def __init__(self, subject: Subject, peephole: Peephole, match: PatternMatch) -> None:
        self._subject, self._peephole, self._match = subject, peephole, match
        self._uses = subject.shared(uses)
        self._environment = Environment(match.constants.__getitem__, lambda name: constant(self._is_once(name), 1))
        inner = (match.operations[operation] for operation in peephole.pattern[:-1])
        self.inner_operations = list(dict.fromkeys(inner))

    def applies(self) -> bool:
        return (
            all(holds(condition, self._environment) is TRUE for condition in self._peephole.conditions)
            and all(map(self._is_at_hand, self._inputs()))
            and self._uses.asynchronous.isdisjoint(held.register for held in self._match.registers.values())
            and self._reads_before_it_writes()
            and all(map(self._suits_declarations, self._peephole.replacement))
        )

    def remedy(self) -> Remedy:
        source, match = self._subject.source, self._match
        operands = {placeholder.name: held.register.name for placeholder, held in match.registers.items()}
        operands |= {name: self._literal(computed) for name, computed in self._peephole.computed.items()}
        spent = self._spent()
        edits = [
            delete(source, operation.instruction) if operation in spent else kept(source, operation)
            for operation in self.inner_operations
        ]
        spellings = ", ".join(str(operation.spelling) for operation in self._peephole.replacement)
        return Remedy(f"use {spellings}", (*edits, self._peephole.template.edit(source, match.root, operands)))

    def _inputs(self) -> list[Held]:
        registers, results = self._match.registers, self._peephole.root.writes
        read = (placeholder for operation in self._peephole.replacement for placeholder in operation.reads)
        return [registers[each] for each in read if each in registers and each not in results]

    def _is_at_hand(self, held: Held) -> bool:
        subject, root = self._subject, self._match.root
        is_unchanged = subject.definitions.before(root, held.register) is held.definition
        return is_unchanged and subject.shared(visibility).can_name(root, held.register)

    def _is_once(self, name: str) -> bool:
        held = self._match.registers[self._peephole.placeholders[name]]
        readers = set(self._match.operations.values())
        return isinstance(held.definition, PtxOperation) and self._serves_only(held.definition, held.register, readers)

    def _serves_only(self, writer: PtxOperation, register: Register, readers: set[PtxOperation]) -> bool:
        return not self._uses.escapes(writer, register) and readers.issuperset(self._uses.readers(writer, register))

    def _spent(self) -> set[PtxOperation]:
        """The operations that nothing needs once the root is replaced."""
        needed = {held.definition for held in self._inputs()}
        spent = {self._match.root}
        guards = [atom for atom in atoms(self._match.root.guard) if isinstance(atom, Register)]
        for operation in reversed(self.inner_operations):
            is_unread = all(self._serves_only(operation, register, spent) for register in operation.writes)
            if is_unread and operation not in needed and not set(guards) & set(operation.writes):
                spent.add(operation)
        return spent

    def _reads_before_it_writes(self) -> bool:
        """A result may be the very register of an input, or of the guard."""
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
