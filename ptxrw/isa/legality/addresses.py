"""Whether addresses suit their state spaces."""

from collections.abc import Iterator

from ptxrw.ir.symbols import Register, Special, Variable
from ptxrw.ir.types import TypeKind
from ptxrw.isa.forms import Spelling
from ptxrw.isa.legality.problems import NO_32_BITS
from ptxrw.isa.legality.roles import name_of
from ptxrw.isa.operands import Address, Displaced, Indexed, Operand
from ptxrw.isa.program import PtxOperation, PtxRoutine

_SPACES = ("global", "shared", "local", "const", "param")
_REACHED_GENERICALLY = ("global", "shared", "local")
# The instructions in which ptxas takes a 32-bit address for a sign of a 32-bit program.
_NEED_WIDE_ADDRESSES = (
    "ld",
    "ldu",
    "st",
    "atom",
    "red",
    "prefetch",
    "prefetchu",
    "mbarrier",
    "discard",
    "applypriority",
    "multimem",
)


def _spaces(spelling: Spelling) -> list[str]:
    return [space for modifier in spelling.modifiers if (space := modifier.partition("::")[0]) in _SPACES]


def _accesses(operation: PtxOperation) -> Iterator[tuple[int, Address, str | None]]:
    """Each address, with its index and its space: "generic", or None where the spelling does not tell."""
    spaces = _spaces(operation.spelling) or ["generic"]
    addresses = [
        (index, Address(operand.array) if isinstance(operand, Indexed) else operand)
        for index, operand in enumerate(operation.operands)
        if isinstance(operand, Address | Indexed)
    ]
    for number, (index, address) in enumerate(addresses):
        yield index, address, spaces[number] if number < len(spaces) else None


def why_misaddressed(operation: PtxOperation) -> str | None:
    if operation.opcode in ("mov", "cvta"):
        return _why_not_taken(operation)
    if operation.opcode == "fence":
        return None  # it accesses nothing, and a tensor map may lie in any space
    for index, address, space in _accesses(operation):
        if cause := _constraint(address, space, operation.spelling):
            return f"{name_of(operation, index)} {cause}"
    return None


def _constraint(address: Address, space: str | None, spelling: Spelling) -> str | None:
    if address.rest:
        return "has coordinates, which only textures, surfaces and tensors take"
    match address.base:
        case None:
            return None if space == "local" else "is a constant address, which only .local memory takes"
        case Register(type=held) if held.kind in (TypeKind.FLOAT, TypeKind.PREDICATE) or held.width > 64:
            return f"has a {held} register, where an address needs an integer of up to 64 bits"
        case Register(type=held) if held.width == 32 and _needs_wide_address(spelling, space):
            advice = "Name the state space, as with .shared, or use `cvta`" if space == "generic" else "Widen it first"
            return f"is a 32-bit address in a {space} access, which needs 64 bits. {advice}"
        case Variable() as variable:
            return _space_constraint(variable, space)
        case Register() | Special():
            return None
    return "needs a register or a variable, with a constant after `+` at most"


def _needs_wide_address(spelling: Spelling, space: str | None) -> bool:
    is_checked = spelling.opcode in _NEED_WIDE_ADDRESSES and not spelling.choice("async|bulk|tensormap")
    return is_checked and space in ("generic", "global")


def _space_constraint(variable: Variable, space: str | None) -> str | None:
    reached = _REACHED_GENERICALLY if space == "generic" else (space,)
    if space is None or variable.space in reached or variable.type.kind is TypeKind.OPAQUE:
        return None
    spelled = "names no state space" if space == "generic" else f"says .{space}"
    return f"is in .{variable.space} memory, but the instruction {spelled}. Write .{variable.space}"


def _variable_in(operand: Operand | None) -> Variable | None:
    match operand:
        case Address(base) | Displaced(base) | Indexed(base):
            return _variable_in(base)
    return operand if isinstance(operand, Variable) else None


def _why_not_taken(operation: PtxOperation) -> str | None:
    """What is wrong with taking or converting an address."""
    spelling, source = operation.spelling, operation.operands[1]
    variable = _variable_in(source)
    if operation.opcode == "mov":
        truncated = isinstance(source, Variable) and source.space == "global" and spelling.type.width == 32
        return f"{name_of(operation, 1)} has a 64-bit address, and {NO_32_BITS}" if truncated else None
    if spelling.type.width == 32:
        return f"`{spelling}` works on 32-bit generic addresses, and {NO_32_BITS}. Write .u64"
    if "to" in spelling:
        bare = isinstance(source, Variable | Indexed)
        return f"{name_of(operation, 1)} is a variable, where a generic address is needed" if bare else None
    cause = _space_constraint(variable, _spaces(spelling)[0]) if variable else None
    return cause and f"{name_of(operation, 1)} {cause}"


def why_parameter_misused(operation: PtxOperation, routine: PtxRoutine) -> str | None:
    for operand in operation.operands:
        variable = _variable_in(operand)
        if variable is None or variable.space != "param":
            continue
        if operation.opcode == "st" and variable in routine.parameters:
            return f"the parameter `{variable.name}` is read-only"
        if operation.opcode == "ld" and variable in routine.results:
            return f"the result `{variable.name}` can only be written"
        if operation.opcode == "mov" and variable not in (*routine.parameters, *routine.results):
            return f"`{variable.name}` carries an argument or a result of a call, so it has no address"
    return None
