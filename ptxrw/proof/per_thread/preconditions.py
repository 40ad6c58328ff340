"""Says what each kind of precondition means to one thread, so that B can be held to no more than A requires."""

from dataclasses import replace
from typing import assert_never

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Precondition
from ptxrw.proof.per_thread.memory_model import MemoryModel
from ptxrw.terms.term import FALSE, TRUE, Term
from ptxrw.terms.walk import Substitution


class ThreadRequirements:
    """The preconditions of one execution of an operation."""

    def __init__(self, operation: Operation, value: Substitution, memory_model: MemoryModel) -> None:
        self.conditions: dict[str, Term] = {}  # by demand: what must hold in this thread
        self.agreements: dict[str, Term | None] = {}  # by demand: what a warp must agree on; None if it must be whole
        for each in operation.requirements():
            match each.kind:
                case Precondition.UNIFORM_GUARD:
                    pass  # the guard is logged as a branch, for `uniformity`
                case Precondition.STATE_SPACE:
                    pass  # the thread makes the result uninterpreted unless this is known to hold
                case Precondition.UNIFORM:
                    self.agreements[each.demand] = value(each.subject)
                case Precondition.WHOLE_WARP:
                    self.agreements[each.demand] = None
                case Precondition.OPERAND:
                    self.conditions[each.demand] = value(each.condition)
                case Precondition.ACCESSED_SPACE | Precondition.ALIGNMENT:
                    assert each.access is not None
                    region, offset = memory_model.locate(replace(each.access, address=value(each.subject)))
                    if each.kind is Precondition.ALIGNMENT:
                        self.conditions[each.demand] = (offset & each.access.alignment - 1).equals(0)
                    else:
                        self.conditions[each.demand] = TRUE if region.space in each.spaces else FALSE
                case _:
                    assert_never(each.kind)
