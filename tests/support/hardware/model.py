"""Where the evaluator and a GPU's results part."""

import numpy as np

from ptxrw.ir.symbols import CARRY
from ptxrw.isa.float_modifiers import format_of
from ptxrw.isa.operands import atoms
from ptxrw.terms.evaluation import Evaluation, lanes_of
from ptxrw.terms.floats import lanes
from ptxrw.terms.operators import Operator, mask
from ptxrw.terms.walk import subterms


def sources_of(operation):
    """The type as which each register is read, in the order of the operands, with the carry last."""
    sources = {
        register: role.type_in(operation.spelling)
        for operand, role in zip(operation.operands, operation.roles, strict=True)
        for register in atoms(operand)
        if role.read and register in operation.reads
    }
    return sources | ({CARRY: CARRY.type} if CARRY in operation.reads else {})


def destinations_of(operation):
    return sorted(operation.writes, key=lambda register: register is CARRY)


def _evaluated(terms, columns, undefined_bits):
    def value_of(term):
        if term.operator is Operator.UNDEFINED:
            return lanes_of([undefined_bits & mask(term.width)], term.width)
        return columns[term.attribute]

    return list(map(Evaluation(value_of), terms))


def _far_apart(operation, operands, ours, theirs):
    """For `.approx`: by more than 2 units of a half's last place, or 2**-18 (for tanh, the ISA's 2**-11)."""
    packed, form = operation.spelling.type, format_of(operation.spelling.type)
    tolerance = max(2.0 ** (1 - form.fraction_bits), 2.0 ** (-11 if operation.opcode == "tanh" else -18))
    floor = tolerance if operation.opcode in ("sin", "cos", "lg2") else 2 * form.decode(form.smallest_normal)
    far = False
    for low in range(0, packed.width, form.width):
        operand, *results = (lanes.decode(each >> low & mask(form.width), form) for each in (operands[0], ours, theirs))
        largest = form.decode(form.largest)
        close = np.isclose(*np.clip(results, -largest, largest), rtol=tolerance, atol=floor, equal_nan=True)
        far |= ~close & ~((operation.opcode in ("sin", "cos")) & (np.abs(operand) > 8))
    return far


def disagreements(operation, operands, results):
    """The evaluator's results, and the lanes in which they are not these. Undefined bits agree with anything."""
    values = {step.register: step.value for step in operation.steps()}
    terms = [values[register] for register in destinations_of(operation)]
    columns = dict(zip(sources_of(operation), operands, strict=True))
    ours = [np.broadcast_to(column, results[0].shape) for column in _evaluated(terms, columns, 0)]
    parts = subterms(terms)
    if any(term.operator is Operator.APPLY and not term.attribute.exact for term in parts):
        return ours, _far_apart(operation, operands, ours[0], results[0])
    wrong = np.array(ours) ^ np.array(results)
    if any(term.operator is Operator.UNDEFINED for term in parts):
        wrong &= ~(np.array(ours) ^ np.array(_evaluated(terms, columns, -1)))
    return ours, wrong.any(axis=0)


def described(statement, operands, ours, theirs, lane):
    def shown(columns):
        return " ".join(f"{column[lane]:x}" for column in columns)

    return f"{statement} on {shown(operands)}: the GPU gives {shown(theirs)}, the evaluator {shown(ours)}"
