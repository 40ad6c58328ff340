"""Finds the first undefined behaviour that a kernel shows under one launch, whose inputs are taken as they are.

An assembler can be blamed only for a kernel that shows none.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definitions import Definitions
from ptxrw.ir.effects import CARRY_EFFECTS, Effect, Trait
from ptxrw.ir.program import Operation, Routine
from ptxrw.ir.steps import MbarrierInit, MbarrierTest, MbarrierUpdate, MemoryLoad, MemoryStore, Step
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.lanes import Indices
from ptxrw.machine.nondeterminism import Nondeterminism
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.records import record
from ptxrw.sanitizer.checked_runs import run_checked
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.sanitizer.execution import Execution, KernelRuns
from ptxrw.sanitizer.runner import CheckedRun
from ptxrw.sanitizer.sensitivity import Sensitivity
from ptxrw.terms.walk import inputs
from ptxrw.undecided import UndecidedError

# Like a race, these corrupt values. What becomes of those decides whether a GPU can hang or fault.
_CORRUPTING = (
    *(DefectKind.SHARED_RACE, DefectKind.GLOBAL_RACE, DefectKind.COPY_RACE, DefectKind.TILE_IN_USE),
    *(DefectKind.REGISTER_IN_USE, DefectKind.MISSING_REGISTER_FENCE),
    *(DefectKind.MISSING_PROXY_FENCE, DefectKind.UNINITIALISED_READ, DefectKind.TENSOR_MEMORY_RACE),
)


class RunTooLongError(UndecidedError):
    """A run has reached its limit of steps or work, so the kernel may hang a GPU."""


@record
class KernelFault:
    """What is wrong with the kernel itself, under one launch."""

    message: str
    line: int | None = None
    is_safe_to_launch: bool = False  # it only corrupts results, and can neither hang nor fault
    is_undefined_result: bool = False

    def __str__(self) -> str:
        return self.message if self.line is None else f"line {self.line}: {self.message}"


class SanitizedRuns(KernelRuns):
    """The runs of a kernel, with one under the sanitizer."""

    @cached_property
    def checked(self) -> CheckedRun:
        return _checked(self, math.inf)


def fault_of_launch(runs: SanitizedRuns) -> KernelFault | None:
    """Finds a fault, whatever the sanitizer finds, or an undefined result."""
    return (
        _first_fault([runs.plain])
        or _certain_defect(runs)
        or _first_fault(runs.with_other_undefined_bits, "with other bits in undefined registers and memory, ")
        or _undefined_result(runs)
    )


def fault_under_other_schedules(runs: KernelRuns) -> KernelFault | None:
    if fault := _first_fault(runs.with_other_schedules, "with the threads in another order, "):
        return fault
    if _may_depend_on_schedule(runs) or not (element := _first_moved(runs, runs.with_other_schedules)):
        return None
    return KernelFault(f"threads race: what is left in {element} depends on their order", is_safe_to_launch=True)


def _may_depend_on_schedule(runs: KernelRuns) -> bool:
    """Whether the kernel's results may vary with the schedule even though it has no race."""
    return runs.has(Nondeterminism.CLOCK) or Sensitivity(runs).communicates


def _first_fault(executions: Iterable[Execution], circumstance: str = "") -> KernelFault | None:
    for fault in filter(None, (execution.fault for execution in executions)):
        if fault.kind is FaultKind.STEP_LIMIT:
            raise RunTooLongError(f"{circumstance}the kernel is {fault.message} on the CPU", fault.line)
        return KernelFault(f"{circumstance}{fault.kind} in {fault.culprit}: {fault.message}", fault.line)
    return None


def certain_defects(runs: KernelRuns, work: float = math.inf) -> list[Defect]:
    """Returns the undefined behaviour that the sanitizer finds. This is what makes a launch ill defined."""
    return [defect for defect in _checked(runs, work).defects if defect.is_certain]


def _checked(runs: KernelRuns, work: float) -> CheckedRun:
    checked = run_checked(runs.program, runs.kernel, runs.launch, runs.budget.part(work), runs.step_limit)
    runs.budget.check()  # a checked run that exhausts the budget only says so in its gaps
    return checked


def _certain_defect(runs: SanitizedRuns) -> KernelFault | None:
    if not (defects := [defect for defect in runs.checked.defects if defect.is_certain]):
        return None
    only_corrupts = not runs.checked.gaps and _only_corrupt(runs.kernel, defects)
    is_safe = only_corrupts and not any(each.fault for each in runs.with_other_undefined_bits)
    return KernelFault(defects[0].message, defects[0].operation.line, is_safe)


def _only_corrupt(kernel: Routine, defects: list[Defect]) -> bool:
    """Whether the defects leave alone all mbarriers, other blocks' shared memory, branches and addresses."""
    if not all(each.conflicts or each.kind in _CORRUPTING for each in defects):
        return False
    pairs = (pair for defect in defects for pair in defect.conflicts)
    involved = {defect.operation for defect in defects}.union(*((pair.earlier, pair.later) for pair in pairs))
    if any(map(_may_hang_or_fault, involved)) or any(
        Trait.CALLS in operation.traits for operation in kernel.operations
    ):
        return False
    # The sanitizer does not list every access of a race, and a wrong value can be stored and loaded again.
    loads = list(filter(_reads_writable_memory, kernel.operations))
    users = Definitions(ControlFlow(kernel)).downstream(loads)
    corrupted = {register for operation in (*loads, *users) for register in operation.writes}

    def only_passes_on(operation: Operation) -> bool:
        addresses = (step.access.address for step in operation.steps() or () if isinstance(step, MemoryStore))
        is_steered = not corrupted.isdisjoint(leaf.attribute for leaf in inputs(addresses))
        return not is_steered and not operation.effects & ~(CARRY_EFFECTS | Effect.EXCHANGES | Effect.WRITES_MEMORY)

    return all(map(only_passes_on, users))


def _reads_writable_memory(operation: Operation) -> bool:
    loads = (step for step in operation.steps() or () if isinstance(step, MemoryLoad))
    is_fixed = any(load.access.space in ("param", "const") for load in loads)
    return Effect.READS_MEMORY in operation.effects and not is_fixed


def _may_hang_or_fault(racing: Operation) -> bool:
    uses_mbarrier = any(isinstance(step, MbarrierInit | MbarrierUpdate | MbarrierTest) for step in racing.steps() or ())
    return uses_mbarrier or Trait.CLUSTER_ADDRESS in racing.traits


def _undefined_result(runs: KernelRuns) -> KernelFault | None:
    if element := _first_moved(runs, runs.with_other_undefined_bits):
        return KernelFault(f"an undefined value reaches {element}", is_safe_to_launch=True, is_undefined_result=True)
    return None


def _first_moved(runs: KernelRuns, others: Iterable[Execution]) -> str | None:
    return next(
        (each.expected.initial.element_name(int(each.indices[0])) for each in Sensitivity(runs).moved_by(others)), None
    )


class _Footprints(Observer):
    """Records which bytes of the outputs that a kernel writes are written, and which are read with `ld.global.nc`."""

    def __init__(self, runs: KernelRuns) -> None:
        self._outputs = {region.name for region in runs.plain.written_regions if region.space == "global"}
        self.read: dict[str, list[Indices]] = defaultdict(list)
        self.written: dict[str, list[Indices]] = defaultdict(list)

    def accessed(self, view: InstructionView, access: MemoryAccess) -> None:
        if (name := access.region.name) in self._outputs and (access.written or _is_noncoherent(access.step)):
            offsets = np.add.outer(access.offsets, np.arange(access.size)).ravel()
            (self.written if access.written else self.read)[name].append(offsets)


def outputs_read_noncoherently(runs: KernelRuns) -> list[str]:
    """Returns the outputs in which a byte is both written and read with `ld.global.nc`."""
    if not any(_is_noncoherent(step) for decoded in runs.reached for step in decoded.effects or ()):
        return []
    runs.run(footprints := _Footprints(runs))
    read, written = footprints.read, footprints.written
    return [name for name in written if name in read and np.isin(np.hstack(read[name]), np.hstack(written[name])).any()]


def _is_noncoherent(step: Step) -> bool:
    return isinstance(step, MemoryLoad) and not step.access.is_coherent
