"""Turns each broken precondition into a defect.

A conversion of an address from the wrong state space only gives an undefined result, and compilers convert
speculatively. So such a result is followed through the registers, and is a defect once memory is accessed with it.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Barrier, Precondition, Require, Step
from ptxrw.ir.structure import accesses_in
from ptxrw.ir.symbols import Register
from ptxrw.machine.faults import Fault
from ptxrw.machine.lanes import Indices, first
from ptxrw.machine.observer import InstructionView
from ptxrw.machine.preconditions import PreconditionChecker
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term
from ptxrw.terms.walk import inputs

_KINDS = {Precondition.ACCESSED_SPACE: DefectKind.WRONG_SPACE, Precondition.ALIGNMENT: DefectKind.MISALIGNED}
_SOUND = -1


class PreconditionReporter(PreconditionChecker):
    """Records the first violation at each operation, and lets the run go on."""

    def __init__(self) -> None:
        self._found: dict[Operation, Defect] = {}
        self._reasons: dict[Operation, str] = {}  # of the conversions that have failed
        self._failing: Indices | None = None  # the lanes in which the conversion that is under way fails
        # For each frame and register, the position of the failed conversion that each lane's value comes from.
        self._origins: WeakKeyDictionary[Hashable, dict[Hashable, Indices]] = WeakKeyDictionary()

    def merged_with(self, others: Sequence[Defect], fault: Fault | None) -> list[Defect]:
        """Adds the defects that neither the others nor the fault explain. A suspected one becomes certain."""
        known = {(defect.kind, each) for defect in others for each in defect.operations}
        stopped = {fault.operation, *(stall.operation for stall in fault.stalls)} if fault else set()
        own = {(defect.kind, defect.operation): defect for defect in self._found.values()}
        return [
            *(replace(each, is_certain=True) if (each.kind, each.operation) in own else each for each in others),
            *(defect for key, defect in own.items() if key not in known and stopped.isdisjoint(defect.operations)),
        ]

    def violated(self, view: InstructionView, reason: str, requirement: Require | None = None) -> None:
        if requirement is not None and requirement.kind is Precondition.STATE_SPACE:
            self._reasons[view.operation], self._failing = reason, view.lanes
            self._origins.setdefault(view.frame, {})
        elif view.operation not in self._found:
            message = f"{reason}. It is undefined in {view.threads.identify(int(view.lanes[0]))}."
            self._found[view.operation] = Defect(_kind_of(view, requirement), view.operation, message)

    def issued(self, view: InstructionView) -> None:
        self._failing = None
        super().issued(view)
        origins = self._origins.get(view.frame) if self._reasons else None
        if origins is None or view.decoded.diverts or (active := view.where(self.may_run(view))) is None:
            return
        for step in view.decoded.effects or ():
            self._check_addresses(active, step)
        results = {step.register: self._origin_of(active, step.value) for step in view.decoded.assignments}
        for register, origin in results.items():
            if register not in origins:
                origins[register] = np.full(view.threads.count, _SOUND)
            origins[register][active.lanes] = origin
            if self._failing is not None:
                origins[register][self._failing] = view.operation.position

    def completed(self, view: InstructionView) -> None:
        super().completed(view)
        if self._reasons and (view.decoded.diverts or view.decoded.effects is None):
            for register in view.operation.writes:
                self._origins.get(view.frame, {}).pop(register, None)

    def _check_addresses(self, view: InstructionView, step: Step) -> None:
        for access in accesses_in(step):
            origin = self._origin_of(view, access.address)
            if access.size and (is_wrong := (origin != _SOUND) & view.holds(access.when)).any():
                conversion = view.flow.routine.operations[origin[first(is_wrong)]]
                culprit = view.threads.identify(int(view.lanes[first(is_wrong)]))
                message = f"{self._reasons[conversion]}. In {culprit} it is, and memory is accessed with the result."
                related = ((view.operation, "the undefined address is used here"),)
                self._found.setdefault(conversion, Defect(DefectKind.WRONG_SPACE, conversion, message, related))

    def _origin_of(self, view: InstructionView, term: Term) -> Indices:
        """Follows only what address arithmetic is made of: copies, sums, choices and changes of width."""
        if term.operator is Operator.SELECT and all(isinstance(each.attribute, Register) for each in inputs([term])):
            condition, if_true, if_false = term.operands
            return np.where(view.holds(condition), self._origin_of(view, if_true), self._origin_of(view, if_false))
        if term.operator in (Operator.ADD, Operator.CONCAT, Operator.EXTRACT):
            return np.asarray(np.max([self._origin_of(view, operand) for operand in term.operands], axis=0))
        known = self._origins[view.frame].get(term.attribute) if term.operator is Operator.SYMBOL else None
        return np.full(len(view.lanes), _SOUND) if known is None else known[view.lanes]


def _kind_of(view: InstructionView, requirement: Require | None) -> DefectKind:
    if any(isinstance(step, Barrier) for step in view.decoded.effects or ()):
        return DefectKind.DIVERGENT_BARRIER
    return DefectKind.PRECONDITION if requirement is None else _KINDS.get(requirement.kind, DefectKind.PRECONDITION)
