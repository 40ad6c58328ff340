"""Checks instructions. The signature of a legal one is remembered, so that its like are not checked again."""

import re
from collections.abc import Hashable, Iterator
from functools import lru_cache

from ptxrw.ir.symbols import Callee, Special, Variable
from ptxrw.isa.forms import Form
from ptxrw.isa.legality.addresses import why_misaddressed, why_parameter_misused
from ptxrw.isa.legality.calls import call_problem
from ptxrw.isa.legality.header import is_beyond_table, known_target
from ptxrw.isa.legality.minimum_versions import MinimumVersion, needs_of
from ptxrw.isa.legality.names import NameChecker, first_declarations, order_problem
from ptxrw.isa.legality.problems import Violation, ViolationKind
from ptxrw.isa.legality.roles import why_misshapen, why_mistyped
from ptxrw.isa.legality.spellings import has_new_word, is_incomplete, may_be_legal, misplaced_modifier, why_misspelled
from ptxrw.isa.matching import fitting_forms, forms_spelled, is_predicate
from ptxrw.isa.operands import Group, atoms
from ptxrw.isa.program import PtxOperation, PtxProgram, PtxRoutine
from ptxrw.isa.specials import available_since
from ptxrw.syntax.tokens import quoted

# Modifiers that could once be left out, with the version and target from which they cannot.
_NOW_REQUIRED = {"shfl": ("sync", "6.4 sm_70"), "vote": ("sync", "6.4 sm_70"), "wmma": ("aligned", "6.3 sm_70")}
# Before PTX 3.2, this needed no rounding modifier.
_OBSOLETE = re.compile(r"mad(\.ftz|\.sat)*\.f32")
_NEVER = (99, 0)  # the version in which a target has a feature that it lacks


def operation_needs(operation: PtxOperation, form: Form) -> Iterator[MinimumVersion]:
    yield from needs_of(form, operation.spelling)
    for atom in atoms(Group(operation.operands)):
        if isinstance(atom, Special) and (since := available_since(atom)):
            yield MinimumVersion(f"`{atom.name}`", since)


@lru_cache(maxsize=16)
def _accepted_signatures(_version: tuple[int, int], _target: str) -> tuple[set[Hashable], set[Hashable]]:
    """Returns the signatures that have passed in modules with this header.

    All instructions of the first set are legal. Those of the second still need a check of their names or constants.
    """
    return set(), set()


class InstructionChecker:
    """Checks the instructions of one program."""

    def __init__(self, program: PtxProgram) -> None:
        self._version = program.version
        self._target = known_target(program)
        self._beyond_table = is_beyond_table(program)
        self._variables = program.variables
        self._declared_at = first_declarations(program.module.statements)
        self._legal, self._well_formed = _accepted_signatures(self._version, program.target)

    def problems(self, routine: PtxRoutine) -> Iterator[Violation]:
        legal, names = self._legal, NameChecker(routine, self._declared_at, beyond_table=self._beyond_table)
        for operation in routine.operations:
            if operation.signature not in legal and (problem := self._problem(operation, routine, names)):
                yield _unless_tolerated(problem, operation)

    def _problem(self, operation: PtxOperation, routine: PtxRoutine, names: NameChecker) -> Violation | None:
        if operation.signature not in self._well_formed:
            if problem := names.problem(operation) or self._form_problem(operation):
                return problem
            remembered = self._well_formed if _needs_individual_check(operation) else self._legal
            remembered.add(operation.signature)
        return self._individual_problem(operation, routine)

    def _form_problem(self, operation: PtxOperation) -> Violation | None:
        spelling, instruction = operation.spelling, operation.instruction
        if operation.guard is not None and not is_predicate(operation.guard):
            return Violation(ViolationKind.OPERAND, instruction, "a guard must be a predicate register")
        if operation.form is None:
            return self._without_form(operation)
        if misplaced := misplaced_modifier(spelling):
            return Violation(ViolationKind.SPELLING, instruction, misplaced)
        problem = self._problem_as(operation.form, operation)
        if problem and all(self._problem_as(form, operation) for form in fitting_forms(spelling, operation.operands)):
            return problem
        return None

    def _without_form(self, operation: PtxOperation) -> Violation:
        spelling, instruction = operation.spelling, operation.instruction
        is_obsolete = self._version < (3, 2) and _OBSOLETE.fullmatch(str(spelling))
        if (self._beyond_table and has_new_word(spelling)) or is_obsolete or may_be_legal(spelling):
            message = f"the instruction table lacks this form of {quoted(str(spelling))}. It is taken to be legal"
            return Violation(ViolationKind.BEYOND_TABLE, instruction, f"{message}, and to have every effect")
        if forms := forms_spelled(spelling):
            return Violation(ViolationKind.OPERAND, instruction, why_misshapen(operation, forms))
        if self._beyond_table and not is_incomplete(spelling):
            message = f"{why_misspelled(spelling)}. This holds unless the module's newer PTX has added the form"
            return Violation(ViolationKind.SPELLING, instruction, message, is_certain=False)
        return Violation(ViolationKind.SPELLING, instruction, why_misspelled(spelling))

    def _problem_as(self, form: Form, operation: PtxOperation) -> Violation | None:
        if not form.approximate:
            if cause := why_mistyped(operation, form):
                return Violation(ViolationKind.OPERAND, operation.instruction, cause)
            if cause := why_misaddressed(operation):
                return Violation(ViolationKind.ADDRESS, operation.instruction, cause)
        return self._version_problem(form, operation)

    def _version_problem(self, form: Form, operation: PtxOperation) -> Violation | None:
        needs = operation_needs(operation, form)
        strictest = max(needs, key=lambda need: need.version_on(self._target) or _NEVER, default=None)
        if strictest and (cause := strictest.shortfall(self._version, self._target)):
            # A newer version may have brought the feature to more targets.
            return Violation(
                ViolationKind.BEYOND_TABLE if self._beyond_table else ViolationKind.MINIMUM_VERSION,
                operation.instruction,
                cause,
            )
        modifier, since = _NOW_REQUIRED.get(operation.opcode, ("", ""))
        if (
            modifier
            and modifier not in operation.spelling
            and MinimumVersion("", since).is_met(self._version, self._target)
        ):
            version, target = since.split()
            cause = f"from PTX {version}, `{operation.opcode}` needs .{modifier} on {target} and later"
            return Violation(ViolationKind.MINIMUM_VERSION, operation.instruction, cause)
        return None

    def _individual_problem(self, operation: PtxOperation, routine: PtxRoutine) -> Violation | None:
        if problem := order_problem(operation, self._variables, self._declared_at):
            return problem
        if operation.opcode == "call":
            return call_problem(operation, routine)
        if cause := why_parameter_misused(operation, routine):
            return Violation(ViolationKind.ADDRESS, operation.instruction, cause)
        check = operation.form and operation.form.check
        if check and (cause := check(operation)):
            return Violation(ViolationKind.OPERAND, operation.instruction, cause)
        return None


def _unless_tolerated(problem: Violation, operation: PtxOperation) -> Violation:
    from ptxrw.isa.legality.tolerances import is_tolerated

    if problem.kind in (ViolationKind.SPELLING, ViolationKind.OPERAND) and is_tolerated(operation):
        message = f"{problem.message}. ptxas is known to let such a statement through"
        return Violation(ViolationKind.BEYOND_TABLE, problem.node, message)
    return problem


def _needs_individual_check(operation: PtxOperation) -> bool:
    if operation.opcode == "call" or (operation.form and operation.form.check):
        return True
    return any(isinstance(atom, Variable | Callee) for atom in atoms(Group(operation.operands)))
