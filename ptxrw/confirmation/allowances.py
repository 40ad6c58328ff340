"""Decides which differences between the GPU and the CPU the ISA allows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ptxrw.ir.effects import Trait
from ptxrw.ir.spaces import ADDRESS_WIDTH
from ptxrw.ir.steps import MemoryLoad, StackStep
from ptxrw.ir.structure import terms_in
from ptxrw.ir.symbols import Callee, Register, Variable
from ptxrw.ir.types import TypeKind
from ptxrw.launch.differences import Buffers, Difference, differences, narrowed
from ptxrw.machine.decoding import DecodedOperation
from ptxrw.machine.nondeterminism import Nondeterminism
from ptxrw.records import record
from ptxrw.sanitizer.execution import needs_convergence
from ptxrw.sanitizer.sensitivity import Sensitivity
from ptxrw.sanitizer.undefined_behaviour import outputs_read_noncoherently
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term
from ptxrw.terms.walk import subterms

_POINTER_ARITHMETIC = (Operator.ADD, Operator.SELECT, Operator.EXTRACT, Operator.CONCAT, Operator.SIGN_EXTEND)


@record
class ClassifiedDifferences:
    unexplained: list[Difference]
    explanations: tuple[str, ...] = ()  # of the other differences


@dataclass(frozen=True)
class Allowances:
    sensitivity: Sensitivity

    def classify(self, actual: Buffers) -> ClassifiedDifferences:
        """Compares a run with the CPU's, and sets aside the elements that an open choice explains."""
        found, explanations = differences(self.sensitivity.runs.plain.buffers, actual), []
        timing = "the order of atomics" if self.sensitivity.communicates else "when asynchronous work lands"
        tests = {
            "the encoding of tensor maps": self.sensitivity.lies_outside_maps,
            timing: self.sensitivity.exceeds_schedules,
            "the last bits of inexact results": self.sensitivity.exceeds_errors,
            "NaN payloads": self.sensitivity.exceeds_nan_payloads,
        }
        for explanation, exceeds in tests.items():
            left = narrowed(found, exceeds)
            if _count(left) < _count(found):
                explanations.append(explanation)
            found = left
        return ClassifiedDifferences(found, tuple(explanations))

    @property
    def depends_on_schedule(self) -> bool:
        """Whether two runs of the same code may rightly differ."""
        return self.sensitivity.runs.has_ordered_atomics or bool(self.sensitivity.schedule_dependent_elements)

    @cached_property
    def why_unpredictable(self) -> str | None:
        """The reason, if there is one, for which the GPU may give any result at all."""
        return next(self._unpredictable_parts(), None)

    def _unpredictable_parts(self) -> Iterator[str]:
        runs = self.sensitivity.runs
        for source in (Nondeterminism.CLOCK, Nondeterminism.PLACEMENT):
            if operation := runs.plain.nondeterminism.get(source):
                yield f"line {operation.line}: {source}"
        for decoded in filter(needs_convergence, runs.reached):
            yield f"line {decoded.operation.line}: its result depends on which lanes happen to run together"
        for fault in filter(None, (execution.fault for execution in runs.with_errors)):
            yield f"line {fault.line}: the last bits of an inexact result decide whether it faults"
        for name in outputs_read_noncoherently(runs):
            yield f"it writes bytes of {name} that it reads with `ld.global.nc`, which may see either value"

    @cached_property
    def why_control_is_needed(self) -> str | None:
        """The reason, if there is one, for which the CPU's runs may miss a legal result, so that -O0 must agree too."""
        runs = self.sensitivity.runs
        if self.depends_on_schedule:
            return "the order of its atomics is open"
        if runs.is_inexact:
            return "it has results that are not specified to the bit"
        if any(Trait.ELECTS in decoded.operation.traits for decoded in runs.reached):
            return "the lane that `elect` picks is open"
        if any(Trait.CALLS in decoded.operation.traits for decoded in runs.reached):
            return "its calls may outgrow the GPU's stack"
        return "its results may depend on an address" if _may_expose_an_address(runs.reached) else None


def _count(found: list[Difference]) -> int:
    return sum(len(difference.indices) for difference in found)


def _may_expose_an_address(reached: Sequence[DecodedOperation]) -> bool:
    """Whether an address is used other than to offset it and to access memory. No two devices agree on addresses.

    This is a flow-insensitive taint analysis of registers, for code without calls.
    """
    addresses = {register for decoded in reached if _yields_address(decoded) for register in decoded.operation.writes}
    others = [decoded for decoded in reached if not _converts_address(decoded)]
    data = {decoded.operation: (_data_of(decoded.assignments), _data_of(decoded.effects)) for decoded in others}

    def is_address(term: Term) -> bool:
        key = term.attribute
        return isinstance(key, Variable | Callee) or (isinstance(key, Register) and key in addresses)

    count = -1
    while len(addresses) > count:
        count = len(addresses)
        for operation, (assigned, consumed) in data.items():
            if any(map(is_address, consumed)):
                return True
            tainted: set[Term] = set()
            for term in assigned:
                if is_address(term) or not tainted.isdisjoint(term.operands):
                    if term.operands and term.operator not in _POINTER_ARITHMETIC:
                        return True
                    tainted.add(term)
            addresses.update(operation.writes if tainted else ())
    return False


def _data_of(steps: object) -> list[Term]:
    """Returns the terms that steps use other than to address memory, with operands first."""
    return subterms(term for field, term in terms_in(steps) if field != "address")


def _converts_address(decoded: DecodedOperation) -> bool:
    """Whether it makes an address in a way that reveals nothing: by a change of state space, or on the stack."""
    return (
        Trait.REMAPS_ADDRESS in decoded.operation.traits
        or any(requirement.space for requirement in decoded.requirements)
        or any(isinstance(step, StackStep) for step in decoded.effects or ())
    )


def _yields_address(decoded: DecodedOperation) -> bool:
    """Whether its result may be an address. So may any wide integer in memory, and any part of a wide parameter."""
    if not any(isinstance(step, MemoryLoad) for step in decoded.effects or ()):
        return _converts_address(decoded)
    types, symbols = decoded.operation.types, decoded.operation.symbols()
    widths = [8 * (each.size or 0) for each in symbols if isinstance(each, Variable) and each.space == "param"]
    is_float = any(each.kind is TypeKind.FLOAT for each in types)
    return not is_float and max([*widths, *(each.width for each in types)], default=0) >= ADDRESS_WIDTH
