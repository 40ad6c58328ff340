"""Binds PTX text, and evaluates single statements."""

from support.kernels import kernel

from ptxrw.ir.symbols import CARRY
from ptxrw.isa.binding import bind
from ptxrw.syntax.parser import parse_text
from ptxrw.terms.evaluation import Evaluation, lanes_of


def program_of(text):
    return bind(parse_text(text))


def routine_of(text, name="k"):
    return program_of(text).routines[name]


def operation_of(statement):
    """One statement on the registers that `kernel` declares."""
    return routine_of(kernel(statement)).operations[0]


def assignments_of(statement):
    """The term that a register-only statement gives each register, by name."""
    steps = operation_of(statement).steps()
    assert steps is not None, f"{statement} has no meaning"
    return {step.register.name: step.value for step in steps}


def evaluate(statement, rows):
    """The results of a register-only statement, one for each row.

    A row has a value for each register that is read, in order of first mention, with the carry last. A result is a
    number, or a tuple if several registers are written (the carry last again).
    """
    operation = operation_of(statement)
    steps = operation.steps()
    assert steps is not None, f"{statement} has no meaning"
    columns = dict(zip(dict.fromkeys(operation.reads), zip(*rows, strict=True), strict=True))
    value_of = Evaluation(
        lambda term: lanes_of((value % 2**term.width for value in columns[term.attribute]), term.width)
    )
    outputs = [value_of(step.value).tolist() for step in sorted(steps, key=lambda step: step.register is CARRY)]
    results = zip(*(output * (len(rows) // len(output)) for output in outputs), strict=True)
    return [result if len(result) > 1 else result[0] for result in results]
