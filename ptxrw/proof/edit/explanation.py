"""Says in words which duty fails, and on what."""

from ptxrw.analysis.values import LoopPhi, OperationResult
from ptxrw.ir.symbols import Register, Variable
from ptxrw.proof.edit.duties import EqualityGoal
from ptxrw.proof.model import Model
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term
from ptxrw.terms.walk import inputs

_MOST_INPUTS_NAMED = 6


def _value(term: Term, model: Model) -> str:
    value = model.value(term)
    return str(bool(value)).lower() if term.width == 1 else hex(value)


def _name(leaf: Term) -> str:
    is_undefined = leaf.operator is Operator.UNDEFINED
    match leaf.attribute:
        case OperationResult(operation, _):
            return f"the {'undefined bits' if is_undefined else 'result'} of line {operation.line}"
        case LoopPhi(header, register):
            return f"{register} at {f'line {header.operations[0].line}' if header.operations else 'the end'}"
        case Register() as register if is_undefined:
            return f"the undefined {register}"
        case Variable() as variable:
            return f"the address of {variable}"
    return str(leaf.attribute)


def explained(duty: EqualityGoal, model: Model) -> str:
    leaves = inputs([duty.old, duty.new, duty.when])[-_MOST_INPUTS_NAMED:]
    example = ", ".join(f"{_name(leaf)} = {_value(leaf, model)}" for leaf in leaves)
    values = "" if duty.is_lone_event else f" was {_value(duty.old, model)} and is now {_value(duty.new, model)}"
    return f"{duty.subject}{values}{f', with {example}' if example else ''}"
