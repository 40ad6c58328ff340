"""A user's passes, written against release 0.1.0. `doubling` is the manual's example, word for word."""

from collections.abc import Iterator

from ptxrw import UndecidedError
from ptxrw.findings import Category, Severity
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject, module_rule, rule
from ptxrw.syntax.edits import replace


@rule("doubling", Category.CLEANUP)
def doubling(subject: Subject) -> Iterator[Diagnosis]:
    """A register is added to itself.

    The rest of the docstring is the page that `ptxrw explain doubling` prints.
    """
    for operation in subject.flow.operations:
        if operation.instruction.spelling == "add.u32" and operation.guard is None:
            result, a, b = operation.operands
            if a is b and a in operation.reads:
                edit = replace(subject.source, operation.instruction, f"shl.b32 {result}, {a}, 1;")
                yield Diagnosis(Severity.NOTE, operation, "this is a shift", remedies=(Remedy("shift", (edit,)),))


def _spelled(subject, spelling):
    return subject.flow.operations_where(lambda operation: operation.instruction.spelling == spelling)


@rule("no-xor", Category.HAZARD)
def no_xor(subject):
    """An `xor`, whose remedy changes behaviour on purpose."""
    for operation in _spelled(subject, "xor.b32"):
        result, a, b = operation.operands
        edit = replace(subject.source, operation.instruction, f"or.b32 {result}, {a}, {b};")
        yield Diagnosis(Severity.WARNING, operation, "an xor", remedies=(Remedy("use or", (edit,), safe=False),))


@rule("no-not", Category.HAZARD)
def no_not(subject):
    """A `not`, whose remedy claims to be safe and is wrong."""
    for operation in _spelled(subject, "not.b32"):
        result, a = operation.operands
        edit = replace(subject.source, operation.instruction, f"mov.b32 {result}, {a};")
        yield Diagnosis(Severity.WARNING, operation, "a not", remedies=(Remedy("drop it", (edit,)),))


@rule("inventory", Category.HAZARD, deep=True)
def inventory(subject):
    """Names what the subject holds."""
    names = ["program", "routine", "source", "flow", "definitions", "liveness", "values", "options", "deadline"]
    found = [name for name in names if getattr(subject, name, None) is not None]
    calls = []

    def analysis(given):
        calls.append(given)
        return "shared"

    subject.shared(analysis)
    found += [subject.shared(analysis), str(calls == [subject]), str(subject.options.ptxas_release)]
    yield Diagnosis(Severity.NOTE, next(iter(subject.flow.operations)), " ".join(found))


@rule("gives-up", Category.HAZARD, deep=True)
def gives_up(subject):
    """Cannot finish."""
    raise UndecidedError("raised by a rule")


@module_rule("leaves-a-gap", Category.HAZARD, deep=True)
def leaves_a_gap(subject):
    """Goes on past what it cannot check."""
    subject.gaps.append("left by a module rule")
    return ()
