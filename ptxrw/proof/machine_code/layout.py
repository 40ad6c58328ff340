"""Guesses the addresses that the assembler has given to the shared variables. A cubin records only their total size."""

from ptxrw.ir.spaces import BLOCK_SHARED_STRIDE
from ptxrw.ir.specials import special
from ptxrw.ir.symbols import Variable
from ptxrw.proof.problem import Problem
from ptxrw.terms.term import Term, constant

_RANK = "%cluster_ctarank"


def shared_layout(problem: Problem) -> dict[Variable, Term]:
    """Returns an address for each shared variable of A, in the order of their declarations, or none if they do not fit.

    Each lies within the memory that B has, is aligned, and overlaps no other, so the ISA allows A this layout.
    """
    first, second = problem.sides
    named = {each for routine in first.routines for operation in routine.operations for each in operation.symbols()}
    declared = (*first.program.variables.values(), *(each for routine in first.routines for each in routine.variables))
    used = [each for each in declared if each.space == "shared" and each in named]
    areas = sorted((each for each in second.kernel.variables if each.fixed_address is not None), key=_start)
    if not (used and areas and areas[-1].is_dynamic_shared):
        return {}
    end, offsets = _start(areas[-1]), {}
    place = _start(areas[-2]) if areas[1:] else end
    for variable in used:
        offsets[variable] = end if variable.is_dynamic_shared else place + -place % variable.alignment
        if not variable.is_dynamic_shared:
            place = offsets[variable] + (variable.size or 0)
    if place > end or any(offset % variable.alignment for variable, offset in offsets.items()):
        return {}
    block = special(_RANK) * BLOCK_SHARED_STRIDE if _RANK in second.specials else constant(0, 32)
    return {variable: block + offset for variable, offset in offsets.items()}


def _start(variable: Variable) -> int:
    return variable.fixed_address or 0
