"""What a kernel's code leaves to the assembler or the device, beyond the caveats of a run."""

from collections.abc import Iterator, Sequence

from ptxrw.ir.program import Operation
from ptxrw.ir.symbols import Callee, Register, Variable
from ptxrw.ir.types import TypeKind
from ptxrw.isa.operands import Address, Operand, atoms
from ptxrw.isa.program import PtxProgram

_POINTER_WIDTH = 64
_FUSIBLE = ("mul", "add", "sub")
_UNCONVERGED = ("shfl", "vote")
_ADDRESS_SOURCES = ("cvta", "mapa", "alloca", "stacksave")
_CARRYING_ADDRESSES = ("ld", "mov", "add", "mad", "selp", "cvt")


def operations_of(program: PtxProgram) -> list[Operation]:
    return [operation for routine in program.routines.values() for operation in routine.operations]


def is_fusible(operation: Operation) -> bool:
    spelling = operation.spelling
    is_float = any(each.kind is TypeKind.FLOAT for each in spelling.types)
    return operation.opcode in _FUSIBLE and is_float and not spelling.choice("rn|rz|rm|rp")


def rests_on_convergence(operation: Operation) -> bool:
    """Whether its result depends on which lanes happen to run it together, which differs between levels."""
    return operation.opcode == "activemask" or (operation.opcode in _UNCONVERGED and "sync" not in operation.spelling)


def communicates(operation: Operation) -> bool:
    """Whether threads may rightly see each other through it, in whatever order they run."""
    is_strong = operation.spelling.choice("volatile|relaxed|acquire|release|mmio") is not None
    return is_strong or operation.opcode in ("atom", "red") or rests_on_convergence(operation)


def may_expose_an_address(operations: Sequence[Operation]) -> bool:
    """Whether an address is used other than to move it along and access memory. No two devices agree on addresses."""
    derived: set[Register] = set()
    count = -1
    while len(derived) > count:
        count = len(derived)
        for operation in operations:
            if _gives_address(operation) or not derived.isdisjoint(_data(operation)):
                if operation.opcode not in (*_ADDRESS_SOURCES, *_CARRYING_ADDRESSES):
                    return True
                derived.update(operation.writes)
    return False


def _gives_address(operation: Operation) -> bool:
    if operation.opcode == "ld":
        named = (atom for operand in operation.operands for atom in atoms(operand) if isinstance(atom, Variable))
        widths = [8 * (variable.size or 0) for variable in named if variable.space == "param"]
        widths += [each.width for each in operation.spelling.types]
        is_float = any(each.kind is TypeKind.FLOAT for each in operation.spelling.types)
        return not is_float and max(widths, default=0) >= _POINTER_WIDTH
    return operation.opcode in _ADDRESS_SOURCES or any(isinstance(each, Variable | Callee) for each in _data(operation))


def _data(operation: Operation) -> Iterator[Operand]:
    """What it names, other than to address memory."""
    for operand in operation.operands:
        if not isinstance(operand, Address):
            yield from (atom for atom in atoms(operand) if not isinstance(atom, Register) or atom in operation.reads)
