from collections.abc import Iterator

from ptxrw.analysis.launch_facts import launch_facts
from ptxrw.analysis.values import LoopPhi
from ptxrw.findings import Category, Severity
from ptxrw.ir.symbols import Register
from ptxrw.rewrite.passes import Diagnosis, Subject, rule
from ptxrw.rewrite.surroundings import uses
from ptxrw.rewrite.uses import literal_of
from ptxrw.syntax.tree import Integer
from ptxrw.terms.bounds import unbounded
from ptxrw.terms.operators import to_signed
from ptxrw.terms.walk import inputs

from .._dataflow import normaliser
from ._divisions import Division, DivisionFinder, may_begin_division

# Smaller factors are strides, and there is one for nearly every address.
_LEAST_MAGIC = 2**13


@rule("inexact-division", Category.HAZARD)
def inexact_division(subject: Subject) -> Iterator[Diagnosis]:
    """A division by a constant, written as a multiplication, gives the wrong quotient for some input.

        mul.hi.u32 %r2, %r1, 0x92492493;
        shr.u32 %r3, %r2, 2;                // %r1 / 7, but only below 3,435,973,841

    The signed and unsigned sequences of compilers are recognised, and the one that adds 1 to the dividend, when the
    multiplier is within 2 of a scaled reciprocal. Each is checked for every value that its dividend can have: its
    range, the branches on the way and the kernel's directives count. The finding gives a dividend that fails.
    It is a note when that dividend rests on a loop or on a caller, which may keep it in range.
    """
    for division in _divisions(subject):
        if not division.is_exact_between(*unbounded(division.dividend.type.width).read(signed=division.signed)):
            bounds = subject.shared(normaliser).bounds(subject.values.before(division.first, division.dividend))
            if not division.is_exact_between(*bounds.read(signed=division.signed)):
                yield from _shown(subject, division)


def _divisions(subject: Subject) -> Iterator[Division]:
    for product in subject.flow.operations_where(may_begin_division):
        _, a, b, *_ = product.operands
        for dividend, factor in ((a, b), (b, a)):
            magic = literal_of(subject.definitions, product, factor) if isinstance(dividend, Register) else None
            if isinstance(dividend, Register) and isinstance(magic, Integer) and abs(magic.value) >= _LEAST_MAGIC:
                finder = DivisionFinder(subject.definitions, subject.shared(uses))
                yield from finder.divisions(product, dividend, magic.value)


def _shown(subject: Subject, division: Division) -> Iterator[Diagnosis]:
    from ptxrw.proof.ladder import Prover  # correct divisions never need the solver
    from ptxrw.proof.outcomes import Refuted
    from ptxrw.undecided import Undecided

    values, last, signed = subject.values, division.last, division.signed
    dividend, computed = values.before(division.first, division.dividend), values.after(last, last.writes[0])
    exact = dividend.quotient(division.divisor, signed=signed).resized(computed.width)
    fails = values.runs(last) & ~computed.equals(exact)
    outcome = Prover(launch_facts(subject.routine), subject.deadline).find_example(fails, effort=2)
    if isinstance(outcome, Undecided):
        subject.gaps.append(f"line {last.line}: whether the division by {division.divisor} is exact: {outcome.reason}")
    elif isinstance(outcome, Refuted):
        value = outcome.model.value(dividend)
        value = to_signed(value, dividend.width) if signed else value
        message = (
            f"this division by {division.divisor} is not exact. Where {division.dividend} is {value} it gives "
            f"{division.computed(value)}, and the quotient is {division.exact(value)}."
        )
        rests_on_loop = any(isinstance(leaf.attribute, LoopPhi) for leaf in inputs([dividend]))
        severity = Severity.NOTE if rests_on_loop or not subject.routine.is_kernel else Severity.WARNING
        yield Diagnosis(
            severity, last, message, ((division.first, f"the division of {division.dividend} begins here"),)
        )
