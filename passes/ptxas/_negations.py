"""Recognises integer negations, and rewrites them so that ptxas does not."""

from ptxrw.ir.symbols import Register
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.passes import Subject
from ptxrw.rewrite.queries import literal_of
from ptxrw.rewrite.splicing import GUARDED, Template
from ptxrw.syntax.tree import Integer


def negated_operand(subject: Subject, operation: PtxOperation) -> int | None:
    """Returns the index of the operand that a signed `neg`, a `sub` from zero or a 32-bit `mul` by -1 negates."""
    if operation.form is None or not operation.spelling.types or not operation.spelling.type.signed:
        return None
    kind = operation.spelling.type.name
    sources = [literal_of(subject.definitions, operation, operand) for operand in operation.operands[1:]]
    match operation.instruction.spelling.removesuffix(f".{kind}"), *sources:
        case "neg", None:
            index = 1
        case "sub", Integer(0), None:
            index = 2
        case "mul.lo", None, Integer(-1 | 0xFFFFFFFF) if kind == "s32":
            index = 1
        case _:
            return None
    return index if isinstance(operation.operands[index], Register) else None


def complement_and_add(width: int, operand: int) -> Template:
    """Returns a negation that ptxas does not recognise as one."""
    lines = f"not.b{width} %flipped, %{operand};", f"{GUARDED}add.s{width} %0, %flipped, 1;"
    return Template(lines, {"%flipped": width})
