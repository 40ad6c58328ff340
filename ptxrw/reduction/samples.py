"""Values that registers really held, as guesses for the constants and parameters that can take their place."""

from contextlib import suppress

from ptxrw.errors import PtxrwError
from ptxrw.ir.program import Operation
from ptxrw.ir.symbols import Register, content
from ptxrw.ir.types import TypeKind
from ptxrw.isa.program import PtxOperation
from ptxrw.machine.grid import run_grid
from ptxrw.machine.observer import InstructionView, Observer
from ptxrw.machine.settings import Settings
from ptxrw.reduction.testcase import TestCase, variables_in

_STEP_LIMIT = 2_000


class _SampledError(Exception):
    """Ends the run after its first blocks."""


class _Sampler(Observer):
    def __init__(self) -> None:
        self.samples: dict[Operation, dict[Register, int]] = {}

    def completed(self, view: InstructionView) -> None:
        operation, lanes = view.operation, view.lanes[:1]
        if operation.writes and len(lanes) and operation not in self.samples:
            self.samples[operation] = {each: int(view.value(content(each))[0]) for each in operation.writes}

    def ended(self, threads: object, mbarriers: object) -> None:
        raise _SampledError


def sample_values(testcase: TestCase) -> dict[Operation, dict[Register, int]]:
    """Returns what each operation wrote in the first thread to run it, except addresses, which differ on a GPU."""
    if testcase.launch is None:
        return {}
    sampler = _Sampler()
    with suppress(_SampledError, PtxrwError):  # what was seen until then is good enough
        settings = Settings(batch_threads=1, step_limit=_STEP_LIMIT, observers=(sampler,))
        run_grid(testcase.program, testcase.launch, settings)
    addressing = _addressing(testcase)
    return {
        operation: values
        for operation, values in sampler.samples.items()
        if operation not in addressing and not any(map(_may_be_pointer, values.items()))
    }


def _may_be_pointer(sample: tuple[Register, int]) -> bool:
    register, bits = sample
    return register.type.kind is not TypeKind.FLOAT and bits >= 2**32


def _addressing(testcase: TestCase) -> set[PtxOperation]:
    """Returns the operations that compute with the address of a variable."""
    found: set[PtxOperation] = set()
    for definitions in testcase.definitions.values():
        address_users = [
            operation
            for operation in definitions.flow.operations
            if operation.opcode != "ld" and variables_in(operation)
        ]
        found.update(address_users, (each for each in definitions.downstream(address_users) if each.opcode != "ld"))
    return found
