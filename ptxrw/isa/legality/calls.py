"""Whether a call agrees with the function that it calls."""

from collections.abc import Sequence

from ptxrw.ir.symbols import Register, Variable
from ptxrw.isa.legality.problems import Violation, ViolationKind
from ptxrw.isa.legality.roles import holds
from ptxrw.isa.operands import Group, Operand, PtxCallee, PtxVariable
from ptxrw.isa.program import PtxOperation, PtxRoutine
from ptxrw.isa.scopes import variables_of
from ptxrw.syntax import tree
from ptxrw.syntax.tokens import quoted
from ptxrw.wording import counted

_WHAT_IS_CALLED = "a call needs a function, or a register and then a `.callprototype` or a list of `.calltargets`"


def call_problem(operation: PtxOperation, routine: PtxRoutine) -> Violation | None:
    operands = list(operation.operands)
    results = _take_list(operands)
    called = operands.pop(0) if operands else None
    arguments = _take_list(operands) if isinstance(called, PtxCallee) or operands[1:] else ()
    callees = _possible_callees(called, operands)
    if not callees and not (operands and isinstance(operands[-1], Variable)):  # a table of functions
        return Violation(ViolationKind.CALL, operation.instruction, _WHAT_IS_CALLED)
    for callee in callees:
        if cause := _disagreement(callee.name, callee.function, results, arguments, routine):
            related = ((callee.function, f"{quoted(callee.name)} is declared here"),)
            return Violation(ViolationKind.CALL, operation.instruction, cause, related)
    return None


def _take_list(operands: list[Operand]) -> tuple[Operand, ...]:
    if not operands or not isinstance(first := operands[0], Group):
        return ()
    del operands[0]
    return first.items


def _possible_callees(called: Operand | None, rest: Sequence[Operand]) -> list[PtxCallee]:
    match called, rest:
        case (PtxCallee() as callee, _) | (Register(), [PtxCallee() as callee]):
            return [callee]
        case Register(), [Group(items)]:
            return [item for item in items if isinstance(item, PtxCallee)]
    return []


def _disagreement(
    name: str, function: tree.Function, results: Sequence[Operand], arguments: Sequence[Operand], caller: PtxRoutine
) -> str | None:
    if function.kind == "entry":
        return f"{quoted(name)} is a kernel, and only a `.func` can be called"
    if len(results) != len(function.results):
        return f"{quoted(name)} gives {counted(len(function.results), 'result')}, and this call takes {len(results)}"
    parameters = function.parameters
    is_variadic = bool(parameters) and None in parameters[-1].declarators[0].dimensions
    if len(arguments) not in (len(parameters), len(parameters) - is_variadic):
        return f"{quoted(name)} takes {counted(len(parameters), 'argument')}, not {len(arguments)}"
    for noun, actuals, formals in (("result", results, function.results), ("argument", arguments, parameters)):
        for number, (actual, formal) in enumerate(zip(actuals, formals, strict=False), 1):
            if cause := _constraint(actual, formal, caller):
                return f"{noun} {number} of {quoted(name)} {cause}"
    return None


def _constraint(actual: Operand, declaration: tree.Declaration, caller: PtxRoutine) -> str | None:
    formal = next(variables_of(declaration, declaration.declarators[0]), None)
    if formal is None or not isinstance(actual, Register | Variable):
        return None
    if isinstance(actual, Variable) and (actual.space != "param" or actual in caller.parameters):
        return f"cannot be `{actual.name}`. Pass a register, a constant or a `.param` declared for the call"
    if _agree(actual, formal):
        return None
    return f"is declared as {_described(formal)}, but `{actual.name}` is {_described(actual)}"


def _is_array(operand: Register | Variable) -> bool:
    return isinstance(operand, PtxVariable) and bool(operand.declarator.dimensions)


def _agree(actual: Register | Variable, formal: Variable) -> bool:
    if isinstance(actual, Variable) and _is_array(actual) and _is_array(formal):
        return formal.size is None or (actual.size, actual.alignment) == (formal.size, formal.alignment)
    return not _is_array(actual) and not _is_array(formal) and holds(actual.type, formal.type)


def _described(operand: Register | Variable) -> str:
    if isinstance(operand, Register) or not _is_array(operand):
        return str(operand.type)
    return f".align {operand.alignment} {operand.type}[{(operand.size or 0) // operand.type.size or ''}]"
