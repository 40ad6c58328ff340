"""The operations by which atomics and reductions combine two values."""

from functools import partial

from ptxrw.ir.arithmetic import lanewise, maximum, minimum
from ptxrw.ir.types import Type, TypeKind, lane_type
from ptxrw.terms import floats
from ptxrw.terms.floats.formats import FORMATS
from ptxrw.terms.term import Term, select

_ON_FLOATS = {"add": floats.add, "min": floats.minimum, "max": floats.maximum}


def reduced(operation: str, operands: Type, a: Term, b: Term) -> Term:
    """Returns what the operation makes of the value so far, `a`, and an operand."""
    if operands.kind is TypeKind.FLOAT:
        return lanewise(operands, partial(_ON_FLOATS[operation], FORMATS[lane_type(operands).name]), a, b)
    match operation:
        case "and":
            return a & b
        case "or":
            return a | b
        case "xor":
            return a ^ b
        case "add":
            return a + b
        case "inc":
            return select(a.less(b), a + 1, 0)
        case "dec":
            return select(a.equals(0) | a.greater(b), b, a - 1)
        case "min":
            return minimum(a, b, signed=operands.signed)
        case "max":
            return maximum(a, b, signed=operands.signed)
    return b  # an exchange
