"""An index that wraps is the only difference if the assumptions that rule it out give a proof."""

from collections.abc import Sequence
from dataclasses import replace

from ptxrw.errors import UsageError
from ptxrw.findings import Counterexample
from ptxrw.ir.program import parameters_of
from ptxrw.launch.assumptions import parse_assumptions
from ptxrw.launch.model import argument_name
from ptxrw.machine.kernels import slots_of
from ptxrw.proof.equivalence.problem import Problem
from ptxrw.proof.equivalence.statements import check_assumptions, resolved
from ptxrw.undecided import UndecidedError

_SECONDS = 3
_SIZE_TYPES = ("u32", "s32")


def with_remedy_proved(problem: Problem, example: Counterexample) -> Counterexample:
    """The other sizes get the same bound: they are small in this input, and need not be in the next."""
    remedy = example.details.get("assume")
    if not isinstance(remedy, list) or not remedy or problem.is_launched:
        return example
    bound, slots = remedy[0].split()[-1], slots_of(parameters_of(problem.first.kernel))
    sizes = (f"{argument_name(position)} <= {bound}" for position, slot in enumerate(slots) if slot.type in _SIZE_TYPES)
    assumptions = sorted({*remedy, *sizes})
    if not _is_proved_under(problem, assumptions):
        return example
    line = f"the kernels are proved equivalent where {' and '.join(assumptions)}"
    details = {**example.details, "equivalent_if": assumptions}
    return replace(example, explanation=(*example.explanation, line), details=details)


def _is_proved_under(problem: Problem, assumptions: Sequence[str]) -> bool:
    from ptxrw.proof.per_thread.proof import prove_briskly

    try:
        further = resolved(parse_assumptions(assumptions), problem.first.kernel)
        narrowed = replace(problem, assumptions=problem.assumptions + further, budget=problem.budget.within(_SECONDS))
        check_assumptions(narrowed)
        return any(prove_briskly(narrowed))
    except (UndecidedError, UsageError):
        return False
