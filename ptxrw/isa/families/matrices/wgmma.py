"""`wgmma`: asynchronous products of four warps."""

from dataclasses import replace

from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.matrices import Dot, Factor, MatMul, SharedTile
from ptxrw.ir.steps import Async, Commit, Queue, RegisterFence, Wait
from ptxrw.ir.symbols import Register, content
from ptxrw.ir.types import TYPES, Type, TypeKind
from ptxrw.isa.builder import NoMeaningError, StepBuilder, value_of
from ptxrw.isa.families.matrices.fragments import (
    MatrixShape,
    accumulator_of,
    dot_of,
    fragment_of,
    fragment_role,
    registers_of,
    results_like,
    words_of,
)
from ptxrw.isa.families.matrices.sparsity import metadata_of, require_valid_metadata
from ptxrw.isa.families.targets import HOPPER
from ptxrw.isa.forms import BoundInstruction, Form, Spelling
from ptxrw.isa.lanes import WARP_EFFECTS, converge
from ptxrw.isa.operands import Operand, Vector
from ptxrw.isa.table import instruction, requires, trait
from ptxrw.syntax.tree import Integer
from ptxrw.terms.dot_products import DotProduct
from ptxrw.terms.operators import mask, to_signed

WARPS = 4
ROW_BITS = 256
_EFFECTS = WARP_EFFECTS | Effect.READS_MEMORY | Effect.OTHER
_SHAPES = "|".join(f"m64n{columns}k{depth}" for depth in (8, 16, 32, 64, 256) for columns in range(8, 257, 8))
_ACCUMULATORS = {
    **dict.fromkeys(("f16", "e4m3", "e5m2"), ("f16", "f32")),
    **dict.fromkeys(("bf16", "tf32"), ("f32",)),
    **dict.fromkeys(("s8", "u8", "b1"), ("s32",)),
}
_FACTORS = "|".join(_ACCUMULATORS)
LEFT_REGISTERS = 4
_KEPT_BITS_OF_BYTES = 13
_SCALE = ("a scale", (1, -1))
_TRANSPOSITION = ("a flag for transposing", (0, 1))


def _operands(spelling: Spelling) -> str:
    """A is a descriptor or a fragment. After B come the sparsity, whether to accumulate, the scales and the layouts."""
    shape = MatrixShape.of(spelling)
    accumulator = fragment_role(spelling.type, shape.rows * shape.columns // WARPS)
    sparsity = ", b32, imm" if "sp" in spelling else ""
    return f"+{accumulator} = any, b64{sparsity}, any, imm?, imm?, imm?, imm?"


def _left_constraint(left: Operand) -> str | None:
    match left:
        case Register() if left.type.width != 64:
            return f"the descriptor of A has 64 bits, and `{left}` has {left.type.width}"
        case Vector(items) if len(items) != LEFT_REGISTERS:
            return f"the fragment of A has {LEFT_REGISTERS} registers, not {len(items)}"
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
    depth = ROW_BITS // left.width * (2 if "sp" in spelling else 1)
    if _ACCUMULATORS[left.name] != _ACCUMULATORS[right.name] or left.width != right.width:
        return f"{left} cannot be multiplied by {right}"
    if result.name not in _ACCUMULATORS[left.name]:
        return f"products of {left} cannot be summed as {result}"
    return None if MatrixShape.of(spelling).depth == depth else f"the shape for {left} ends in k{depth}"


def _form(modifiers: str, operands: str = "") -> Form:
    return Form(f"wgmma {modifiers} sync {{aligned}}", operands, HOPPER, effects=_EFFECTS)


@instruction(
    Form(
        f"wgmma mma_async {{sp}} sync {{aligned}} {_SHAPES} {{satfinite}} {{and}} {{popc}} "
        f"f16|f32|s32 {_FACTORS} {_FACTORS}",
        _operands,
        HOPPER,
        {"sp": "8.2", "s8 u8": "8.4"},
        _EFFECTS,
        _constraint,
        _operand_constraint,
    )
)
def multiply(builder: StepBuilder) -> None:
    spelling, shape = builder.spelling, MatrixShape.of(builder.spelling)
    element, factor, _ = spelling.types
    is_sparse, left_in_registers = "sp" in spelling, isinstance(builder.operands[1], Vector)
    flag_at = 5 if is_sparse else 3
    constants = [builder.constant(index) & mask(32) for index in range(flag_at + 1, len(builder.operands))]
    if len(constants) != len(_last_constants(factor, left_in_registers=left_in_registers)):
        raise NoMeaningError
    scales, transpositions = constants[:2], [0, 0, *constants[2:]][-2:]
    if left_in_registers:
        left: Factor = fragment_of(words_of(builder, 1), shape.rows, 1, WARPS)
    else:
        left = _tile(builder.operands[1], shape.rows, ROW_BITS, transposed=transpositions[0] != 0)
    right = _tile(builder.operands[2], shape.columns, shape.depth * factor.width, transposed=transpositions[1] != 0)
    addend = accumulator_of(builder.read_vector(0), element, shape.rows, WARPS)
    product = MatMul(
        warpgroup_dot(spelling),
        left,
        right,
        addend,
        results_like(builder, addend),
        accumulates=value_of(builder.operands[flag_at], TYPES["pred"]),
        negates=len(set(scales)) > 1,
        metadata=metadata_of(builder, 3, WARPS) if is_sparse else None,
    )
    converge(builder, spans_warpgroup=True)
    builder.do(Async(Queue.MATRIX, (product,)))
    builder.write_vector(0, registers_of(product.result.values))


def warpgroup_dot(spelling: Spelling) -> Dot:
    dot = dot_of(spelling, *spelling.types)
    if isinstance(dot, DotProduct) and dot.left.width == 8:
        return replace(dot, kept_bits=_KEPT_BITS_OF_BYTES, widens_bytes=False)
    return dot


def _tile(operand: Operand, rows: int, row_bits: int, *, transposed: bool) -> SharedTile:
    """Decodes a matrix descriptor. Only 16-bit elements can be transposed."""
    return SharedTile.described_by(value_of(operand, TYPES["b64"]), rows, row_bits // 8, 2 if transposed else None)


@instruction(_form("fence"))
def fence(builder: StepBuilder) -> None:
    builder.do(RegisterFence())


@instruction(_form("commit_group"))
def commit(builder: StepBuilder) -> None:
    builder.do(Commit(Queue.MATRIX))


@instruction(_form("wait_group", "imm"))
def wait(builder: StepBuilder) -> None:
    builder.do(Wait(Queue.MATRIX, builder.constant(0)))


@requires("wgmma", where=lambda spelling: "mma_async" in spelling)
def well_formed_factors(builder: StepBuilder) -> None:
    for descriptor in builder.operands[1:3]:
        if isinstance(descriptor, Register):
            builder.require_uniform(content(descriptor), "its descriptors")
    if "sp" in builder.spelling:
        require_valid_metadata(builder, 3)


trait(Trait.MATRIX_PRODUCT | Trait.HOLDS_REGISTERS | Trait.USES_DESCRIPTOR, "wgmma")
