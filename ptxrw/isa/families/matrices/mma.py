"""`mma.sync`. Block-scaled forms, and those that take six- or four-bit floats, are opaque."""

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.effects import Trait
from ptxrw.ir.matrices import Fragment, FragmentLayout, MatMul
from ptxrw.isa.builder import NoMeaningError, StepBuilder
from ptxrw.isa.families.matrices.fragments import (
    MatrixShape,
    accumulator_of,
    dot_of,
    elements_of,
    fragment_of,
    fragment_role,
    layouts_of,
    registers_of,
    results_like,
    words_of,
)
from ptxrw.isa.families.matrices.sparsity import metadata_of, require_valid_metadata
from ptxrw.isa.float_modifiers import gives_float
from ptxrw.isa.forms import Form, Spelling
from ptxrw.isa.lanes import WARP_EFFECTS, converge
from ptxrw.isa.table import instruction, opaque, requires, trait

_TURING, _AMPERE = "6.5 sm_75", "7.0 sm_80"
_MINIMUM_VERSIONS = {"m16n8k16 e4m3|e5m2": "8.7", "f16 e4m3|e5m2": "8.7", "and": "7.1 sm_80"}


def _operands(spelling: Spelling) -> str:
    shape = MatrixShape.of(spelling)
    result, left, right, addend = spelling.types
    # In that shape, each eight lanes make a product of their own.
    copies = 4 if "m8n8k4" in spelling and left.name == "f16" else 1
    a = fragment_role(left, copies * shape.rows * shape.depth)
    b = fragment_role(right, copies * shape.depth * shape.columns)
    c, d = (fragment_role(element, copies * shape.rows * shape.columns) for element in (addend, result))
    return f"{d} = {a}, {b}, {c}"


def _changes_type(spelling: Spelling) -> bool:
    result, _, _, addend = spelling.types
    return result is not addend


def _constraint(spelling: Spelling) -> str | None:
    if layouts_of(spelling) != ["row", "col"]:
        return "this shape takes its matrices as .row.col"
    return "the result must have the type of the accumulator" if _changes_type(spelling) else None


def _dense(modifiers: str, since: str) -> Form:
    return Form(
        f"mma sync aligned row|col row|col {modifiers}", _operands, since, _MINIMUM_VERSIONS, WARP_EFFECTS, _constraint
    )


@instruction(
    _dense("m16n8k8 f16|f32 f16 f16 f16|f32", _TURING),
    _dense("m16n8k16 f16|f32 f16 f16 f16|f32", _AMPERE),
    _dense("m16n8k8|m16n8k16 f32 bf16 bf16 f32", _AMPERE),
    _dense("m16n8k4|m16n8k8 f32 tf32 tf32 f32", _AMPERE),
    _dense("m16n8k16|m16n8k32 f16|f32 e4m3|e5m2 e4m3|e5m2 f16|f32", "8.4 sm_89"),
    _dense("m8n8k4 {rn|rz|rm|rp} f64 f64 f64 f64", _AMPERE),
    _dense("m16n8k4|m16n8k8|m16n8k16 {rn|rz|rm|rp} f64 f64 f64 f64", "7.8 sm_90"),
    _dense("m8n8k16 {satfinite} s32 u8|s8 u8|s8 s32", _TURING),
    _dense("m16n8k16|m16n8k32 {satfinite} s32 u8|s8 u8|s8 s32", _AMPERE),
    _dense("m8n8k32 {satfinite} s32 u4|s4 u4|s4 s32", _TURING),
    _dense("m16n8k32|m16n8k64 {satfinite} s32 u4|s4 u4|s4 s32", _AMPERE),
    _dense("m8n8k128 xor|and popc s32 b1 b1 s32", "7.0 sm_75"),
    _dense("m16n8k128|m16n8k256 xor|and popc s32 b1 b1 s32", _AMPERE),
)
def multiply(builder: StepBuilder) -> None:
    shape = MatrixShape.of(builder.spelling)
    left, right = fragment_of(builder.read_vector(1), shape.rows), fragment_of(builder.read_vector(2), shape.columns)
    _multiply(builder, left, right, accumulator_of(builder.read_vector(3), builder.spelling.type, shape.rows))


def _multiply(
    builder: StepBuilder, left: Fragment, right: Fragment, addend: Fragment, metadata: Fragment | None = None
) -> None:
    dot, result = dot_of(builder.spelling, *builder.spelling.types[:3]), results_like(builder, addend)
    converge(builder)
    builder.do(MatMul(dot, left, right, addend, result, metadata=metadata))
    builder.write_vector(0, registers_of(result.values))


# In m8n8k4, two quads that lie 16 lanes apart make a product of their own.
_QUAD_PAIRS = 4
_WHOLE_LINES = FragmentLayout(8, 4, (4, 8, 32, 64, 16), (0, 1, 2, 3), _QUAD_PAIRS)
_SHARED_LINES = FragmentLayout(8, 4, (1, 2, 32, 64, 16), (0, 4, 8, 12), _QUAD_PAIRS)
_QUAD_ACCUMULATORS = {
    "f16": FragmentLayout(8, 8, (8, 16, 64, 128, 32), tuple(range(8)), _QUAD_PAIRS),
    "f32": FragmentLayout(8, 8, (8, 2, 64, 128, 32), (0, 1, 16, 17, 4, 5, 20, 21), _QUAD_PAIRS),
}


@instruction(
    *(
        Form(f"mma sync aligned m8n8k4 row|col row|col {types}", _operands, "6.4 sm_70", effects=WARP_EFFECTS)
        for types in ("f16 f16 f16 f16", "f32 f16 f16 f16|f32")
    )
)
def multiply_in_quads(builder: StepBuilder) -> None:
    if _changes_type(builder.spelling):
        raise NoMeaningError
    result, factor, *_ = builder.spelling.types
    left, right = (
        Fragment(
            _WHOLE_LINES if layout == whole else _SHARED_LINES, tuple(elements_of(builder.read_vector(at), factor))
        )
        for at, layout, whole in zip((1, 2), layouts_of(builder.spelling), ("row", "col"), strict=True)
    )
    addend = Fragment(_QUAD_ACCUMULATORS[result.name], tuple(elements_of(builder.read_vector(3), result)))
    _multiply(builder, left, right, addend)


_ELEMENT = "f16|bf16|tf32|u8|s8|u4|s4|e4m3|e5m2|e3m2|e2m3|e2m1"
_SPARSE = "sp|sp::ordered_metadata"
_SPARSE_SUMS = {
    "f16": ("f16", "f32"),
    **dict.fromkeys(("bf16", "tf32", "e4m3", "e5m2"), ("f32",)),
    **dict.fromkeys(("u8", "s8", "u4", "s4"), ("s32",)),
}
_KIND = "kind::f8f6f4|kind::mxf8f6f4|kind::mxf4|kind::mxf4nvf4"
_PRODUCT = (
    "sync aligned m16n8k8|m16n8k16|m16n8k32|m16n8k64|m16n8k128 row col {satfinite} {block_scale} "
    f"{{scale_vec::1X|scale_vec::2X|scale_vec::4X}} f16|f32|s32 {_ELEMENT} {_ELEMENT} f16|f32|s32 {{ue8m0|ue4m3}}"
)


def _outlined_operands(spelling: Spelling) -> str:
    metadata = ", b32, imm" if spelling.choice(_SPARSE) else ""
    scales = ", any, any, any, any" if "block_scale" in spelling else ""
    return f"{{b32*}} = any, any, any{metadata}{scales}"


@instruction(
    Form(
        f"mma {_SPARSE} {{{_KIND}}} {_PRODUCT}",
        _outlined_operands,
        "7.1 sm_80",
        {"sp::ordered_metadata": "8.5"},
        WARP_EFFECTS,
    )
)
def multiply_sparse(builder: StepBuilder) -> None:
    spelling, shape = builder.spelling, MatrixShape.of(builder.spelling)
    if spelling.choice(_KIND) or len(spelling.types) != 4 or _changes_type(spelling):
        raise NoMeaningError
    result, left, right, _ = spelling.types
    a, b, c = (words_of(builder, index) for index in (1, 2, 3))
    bits = (shape.rows * shape.depth // 2 * left.width, shape.depth * shape.columns * right.width)
    fits = [len(each) * 32 * WARP_SIZE for each in (a, b, c)] == [*bits, shape.rows * shape.columns * result.width]
    if not fits or len(a) not in (2, 4) or _SPARSE_SUMS.get(left.name, ()) != _SPARSE_SUMS.get(right.name):
        raise NoMeaningError
    if result.name not in _SPARSE_SUMS[left.name] or left.width != right.width:
        raise NoMeaningError
    factors = fragment_of(a, shape.rows), fragment_of(b, shape.columns)
    _multiply(builder, *factors, accumulator_of(c, result, shape.rows), metadata_of(builder, 4))


@requires("mma", where=lambda spelling: spelling.choice(_SPARSE) and not spelling.choice(_KIND))
def valid_metadata(builder: StepBuilder) -> None:
    require_valid_metadata(builder, 4)


opaque(Form(f"mma {_KIND} {_PRODUCT}", _outlined_operands, "8.6 sm_100", effects=WARP_EFFECTS))


trait(Trait.MATRIX_PRODUCT, "mma")
trait(Trait.COMPUTES_FLOAT, "mma", where=gives_float)
trait(Trait.ONLY_WRITES_REGISTERS, "mma")
