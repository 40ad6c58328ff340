"""`wgmma`: asynchronous products of four warps. All are opaque."""

from collections.abc import Iterator

from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.steps import Commit, PartialMeaning, Queue, ReadTiles, Tile, Wait
from ptxrw.ir.symbols import Register, content
from ptxrw.ir.types import Type, TypeKind
from ptxrw.isa.builder import StepBuilder
from ptxrw.isa.families.matrices.fragments import MatrixShape, fragment_role
from ptxrw.isa.families.targets import HOPPER
from ptxrw.isa.forms import BoundInstruction, Form, Spelling
from ptxrw.isa.lanes import WARP_EFFECTS
from ptxrw.isa.operands import Operand, Vector
from ptxrw.isa.table import opaque, partial_meaning, requires, trait
from ptxrw.syntax.tree import Integer
from ptxrw.terms.operators import mask, to_signed

_WARPS = 4
_ROW_BITS = 256
_EFFECTS = WARP_EFFECTS | Effect.READS_MEMORY | Effect.OTHER
_SHAPES = "|".join(f"m64n{columns}k{depth}" for depth in (8, 16, 32, 64, 256) for columns in range(8, 257, 8))
_ACCUMULATORS = {
    **dict.fromkeys(("f16", "e4m3", "e5m2"), ("f16", "f32")),
    **dict.fromkeys(("bf16", "tf32"), ("f32",)),
    **dict.fromkeys(("s8", "u8", "b1"), ("s32",)),
}
_FACTORS = "|".join(_ACCUMULATORS)
_LEFT_REGISTERS = 4
_SCALE = ("a scale", (1, -1))
_TRANSPOSITION = ("a flag for transposing", (0, 1))


def _operands(spelling: Spelling) -> str:
    """A is a descriptor or a fragment. After B come the sparsity, whether to accumulate, the scales and the layouts."""
    shape = MatrixShape.of(spelling)
    accumulator = fragment_role(spelling.type, shape.rows * shape.columns // _WARPS)
    sparsity = ", b32, imm" if "sp" in spelling else ""
    return f"+{accumulator} = any, b64{sparsity}, any, imm?, imm?, imm?, imm?"


def _left_constraint(left: Operand) -> str | None:
    match left:
        case Register() if left.type.width != 64:
            return f"the descriptor of A has 64 bits, and `{left}` has {left.type.width}"
        case Vector(items) if len(items) != _LEFT_REGISTERS:
            return f"the fragment of A has {_LEFT_REGISTERS} registers, not {len(items)}"
    return None


def _last_constants(factor: Type, *, left_in_registers: bool) -> list[tuple[str, tuple[int, int]]]:
    """Floats take a scale for A and for B. Halves also take a flag for each that lies in shared memory."""
    scales = [_SCALE, _SCALE] if factor.kind is TypeKind.FLOAT else []
    flags = [_TRANSPOSITION] if left_in_registers else [_TRANSPOSITION, _TRANSPOSITION]
    return scales + flags if factor.width == 16 else scales


def _operand_constraint(operation: BoundInstruction) -> str | None:
    factor, left = operation.spelling.types[1], operation.operands[1]
    if cause := _left_constraint(left):
        return cause
    accumulates, *constants = operation.operands[5 if "sp" in operation.spelling else 3 :]
    if isinstance(accumulates, Register) and accumulates.type.kind is not TypeKind.PREDICATE:
        return f"a predicate says whether to accumulate, and `{accumulates}` is none"
    wanted = _last_constants(factor, left_in_registers=isinstance(left, Vector))
    if len(constants) != len(wanted):
        count = len(operation.operands) - len(constants) + len(wanted)
        place = "registers" if isinstance(left, Vector) else "shared memory"
        return f"with {factor}, and A in {place}, it takes {count} operands"
    for given, (noun, allowed) in zip(constants, wanted, strict=True):
        if isinstance(given, Integer) and to_signed(given.value & mask(32), 32) not in allowed:
            return f"{noun} must be {allowed[0]} or {allowed[1]}, not {given.value}"
    return None


def _constraint(spelling: Spelling) -> str | None:
    result, left, right = spelling.types
    depth = _ROW_BITS // left.width * (2 if "sp" in spelling else 1)
    if _ACCUMULATORS[left.name] != _ACCUMULATORS[right.name] or left.width != right.width:
        return f"{left} cannot be multiplied by {right}"
    if result.name not in _ACCUMULATORS[left.name]:
        return f"products of {left} cannot be summed as {result}"
    return None if MatrixShape.of(spelling).depth == depth else f"the shape for {left} ends in k{depth}"


opaque(
    Form(
        f"wgmma mma_async {{sp}} sync {{aligned}} {_SHAPES} {{satfinite}} {{and}} {{popc}} "
        f"f16|f32|s32 {_FACTORS} {_FACTORS}",
        _operands,
        HOPPER,
        {"sp": "8.2", "s8 u8": "8.4"},
        _EFFECTS,
        _constraint,
        _operand_constraint,
    ),
    Form("wgmma fence|commit_group sync {aligned}", "", HOPPER, effects=_EFFECTS),
    Form("wgmma wait_group sync {aligned}", "imm", HOPPER, effects=_EFFECTS),
)


@requires("wgmma", where=lambda spelling: "mma_async" in spelling)
def uniform_descriptors(builder: StepBuilder) -> None:
    for descriptor in builder.operands[1:3]:
        if isinstance(descriptor, Register):
            builder.require_uniform(content(descriptor), "its descriptors")


trait(Trait.MATRIX_PRODUCT | Trait.HOLDS_REGISTERS, "wgmma")


@partial_meaning("wgmma")
def warpgroup_product(builder: StepBuilder) -> PartialMeaning:
    spelling = builder.spelling
    if "commit_group" in spelling:
        return PartialMeaning((Commit(Queue.MATRIX),))
    if "wait_group" in spelling:
        return PartialMeaning((Wait(Queue.MATRIX, builder.constant(0)),))
    if "sp" in spelling:
        return PartialMeaning(unchecked="`wgmma` was passed over, so what it reads is not checked for races")
    if "mma_async" not in spelling:
        return PartialMeaning()
    unchecked = "`wgmma` is checked only for races on its tiles, and not for the rest of its protocol"
    return PartialMeaning((ReadTiles(tuple(_tiles(spelling, builder.operands))),), unchecked)


def _tiles(spelling: Spelling, operands: tuple[Operand, ...]) -> Iterator[Tile]:
    """A product of 16-bit elements ends in a flag for each tile, which says whether it is transposed."""
    shape = MatrixShape.of(spelling)
    factors = zip(operands[1:3], (shape.rows, shape.columns), (True, False), operands[-2:], strict=True)
    for descriptor, rows, is_left, flag in factors:
        if isinstance(descriptor, Register):
            is_transposed = spelling.types[-1].width == 16 and isinstance(flag, Integer) and flag.value != 0
            yield Tile(content(descriptor), rows, is_left, is_transposed)
