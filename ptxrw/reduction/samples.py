"""Values that registers really held, as guesses for the constants and parameters that can take their place."""

from contextlib import suppress

from ptxrw.errors import PtxrwError
from ptxrw.ir.symbols import Register
from ptxrw.ir.types import TypeKind
from ptxrw.isa.program import PtxOperation
from ptxrw.machine.domain import spread
from ptxrw.machine.frames import InstructionContext
from ptxrw.machine.grid import run_grid
from ptxrw.machine.observer import Observer
from ptxrw.machine.settings import Settings
from ptxrw.reduction.flaws import variables_in
from ptxrw.reduction.specimen import Specimen

_STEP_LIMIT = 2_000


class _SampledError(Exception):
    """Ends the run after its first blocks."""


class _Sampler(Observer):
    def __init__(self) -> None:
        self.samples: dict[PtxOperation, dict[Register, int]] = {}

    def completed(self, context: InstructionContext) -> None:
        operation, lanes = context.operation, context.lanes[:1]
        if operation.writes and len(lanes) and operation not in self.samples:
            read = context.frame.registers.read
            self.samples[operation] = {each: int(spread(read(each, lanes), 1)[0]) for each in operation.writes}

    def ended(self, batch: object) -> None:
        raise _SampledError


def sample_values(specimen: Specimen) -> dict[PtxOperation, dict[Register, int]]:
    """What each operation wrote in the first thread to run it. Addresses are left out: a GPU has other ones."""
    if specimen.launch is None:
        return {}
    sampler = _Sampler()
    with suppress(_SampledError, PtxrwError):  # what was seen until then is good enough
        settings = Settings(batch_threads=1, step_limit=_STEP_LIMIT, observers=(sampler,))
        run_grid(specimen.program, specimen.launch, settings)
    addressing = _addressing(specimen)
    return {
        operation: values
        for operation, values in sampler.samples.items()
        if operation not in addressing and not any(map(_may_be_pointer, values.items()))
    }


def _may_be_pointer(sample: tuple[Register, int]) -> bool:
    register, bits = sample
    return register.type.kind is not TypeKind.FLOAT and bits >= 2**32


def _addressing(specimen: Specimen) -> set[PtxOperation]:
    """The operations that compute with the address of a variable."""
    found: set[PtxOperation] = set()
    for definitions in specimen.definitions.values():
        takers = [
            operation
            for operation in definitions.flow.operations
            if operation.opcode != "ld" and variables_in(operation)
        ]
        found.update(takers, (each for each in definitions.downstream(takers) if each.opcode != "ld"))
    return found
