"""What ptxrw and ptxas each make of many statements at once."""

import re
from dataclasses import dataclass

from support.kernels import kernel, line_of
from support.legality.mutants import DECLARATIONS, MODULE_SCOPE
from support.programs import program_of

from ptxrw.isa.legality.checks import routine_problems
from ptxrw.isa.legality.problems import ViolationKind

_REFUSAL = re.compile(r"ptx, line (\d+); (?:error|fatal) *: (.*)")


@dataclass(frozen=True)
class Machine:
    target: str
    version: str

    def module(self, statements):
        """The text, and the line of the first statement."""
        wide = ".reg .b128 %q<8>;" if float(self.version) >= 8.3 else ""
        body = "\n".join([f"{DECLARATIONS} {wide} // the statements follow", *statements])
        text = kernel(body, target=self.target, version=self.version, before=MODULE_SCOPE)
        return text, line_of(text, "the statements follow") + 1

    def __str__(self):
        return f"{self.target}/{self.version}"


def our_refusals(statements, machine):
    """The message for each statement that is an error; None for each on which the table has no opinion."""
    text, first_line = machine.module(statements)
    program = program_of(text)
    return {
        statements[program.source.line_of(problem.node.start) - first_line]: (
            None if problem.kind is ViolationKind.BEYOND_TABLE else problem.message
        )
        for problem in routine_problems(program, program.routines["k"])
    }


def their_refusals(ptxas, statements, machine):
    """ptxas stops at some faults and may crash on others, so it is asked again until the rest passes.

    A virtual architecture keeps it from generating code, which would take far longer.
    """
    text, first_line = machine.module(statements)
    assembly = ptxas.assemble(text, machine.target.replace("sm_", "compute_"), level=0)
    refusals = {}
    for line, cause in _REFUSAL.findall(assembly.log):
        index = int(line) - first_line
        if index in range(len(statements)):
            refusals.setdefault(statements[index], cause)
    if refusals:
        return refusals | their_refusals(ptxas, [each for each in statements if each not in refusals], machine)
    if assembly.status == 0:
        return {}
    assert statements, assembly.log
    if len(statements) == 1:
        return {statements[0]: assembly.cause}
    half = len(statements) // 2
    return their_refusals(ptxas, statements[:half], machine) | their_refusals(ptxas, statements[half:], machine)


@dataclass(frozen=True)
class Comparison:
    accepted: int  # by ptxas
    refused: int
    false_errors: dict  # our message, by statement
    misses: dict  # that of ptxas, by statement


def compare(ptxas, statements, machine):
    statements = list(dict.fromkeys(statements))
    ours, theirs = our_refusals(statements, machine), their_refusals(ptxas, statements, machine)
    for statement in ours.keys() - theirs.keys():  # some faults show only when code is generated
        if (assembly := ptxas.assemble(machine.module([statement])[0], machine.target, level=0)).status:
            theirs[statement] = assembly.cause
    return Comparison(
        accepted=len(statements) - len(theirs),
        refused=len(theirs),
        false_errors={statement: cause for statement, cause in ours.items() if cause and statement not in theirs},
        misses={statement: cause for statement, cause in theirs.items() if not ours.get(statement)},
    )
