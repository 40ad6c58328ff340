"""Decides claims by the cheapest method that suffices."""

from collections.abc import Sequence

from ptxrw.deadline import Deadline
from ptxrw.errors import OutOfTimeError
from ptxrw.proof.model import Entry, Model
from ptxrw.proof.outcomes import Outcome, Proved, Refuted, Rung, Unknown
from ptxrw.terms.free import is_free_application
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import FALSE, Term, all_of
from ptxrw.terms.walk import inputs, subterms


def prove(claim: Term, *, given: Sequence[Term] = (), deadline: Deadline) -> Outcome:
    """Whether the one-bit claim holds for all inputs on which the given facts do."""
    failure = all_of(given) & ~claim
    if failure is FALSE:
        return Proved(Rung.NORMAL_FORM)
    try:
        return _by_bit_vectors(failure, deadline)
    except OutOfTimeError as error:
        return Unknown(error.reason)


def find_example(condition: Term, *, given: Sequence[Term] = (), deadline: Deadline) -> Outcome:
    """Refuted holds an example of the condition; Proved means that there is none."""
    return prove(~condition, given=given, deadline=deadline)


def _by_bit_vectors(failure: Term, deadline: Deadline) -> Outcome:
    import z3

    from ptxrw.proof.bit_vectors import BitVectorLowering
    from ptxrw.proof.smt import satisfiable

    lowering = BitVectorLowering(deadline=deadline)
    solver = z3.Solver(ctx=lowering.context)
    solver.add(lowering.holds(failure), *lowering.side_conditions)
    answer = satisfiable(solver, deadline, None)
    if not answer:
        return Unknown("the solver gave up") if answer is None else Proved(Rung.BIT_VECTORS)
    solution = solver.model()

    def value(term: Term) -> int:
        return int(solution.eval(lowering(term), model_completion=True).as_long())

    applications = [term for term in subterms([failure]) if term.operator is Operator.APPLY]
    entries = [
        Entry(term.attribute, tuple(map(value, term.operands)), value(term))
        for term in applications
        if is_free_application(term)
    ]
    model = Model({term: value(term) for term in inputs([failure])}, entries)
    if not model.value(failure):
        return Unknown("the claim rests on the arithmetic of floats")
    return Refuted(model, approximate=not all(term.attribute.exact for term in applications))
