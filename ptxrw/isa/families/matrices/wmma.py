"""`wmma`. The ISA leaves the layout of its fragments open; square shapes are held as on sm_90, others are opaque."""

from collections.abc import Iterator
from dataclasses import replace

from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.matrices import MatMul
from ptxrw.ir.spaces import ADDRESS_WIDTH
from ptxrw.ir.steps import Access, MemoryLoad, MemoryStore
from ptxrw.ir.types import TYPES, Type
from ptxrw.isa.accesses import OWN_SHARED, access_at, conflict, needs
from ptxrw.isa.builder import NoMeaningError, StepBuilder
from ptxrw.isa.families.matrices.fragments import (
    GROUP_SIZE,
    TILE,
    MatrixShape,
    accumulator_of,
    dot_of,
    elements_of,
    fragment_of,
    fragment_role,
    layouts_of,
    registers_of,
    results_like,
)
from ptxrw.isa.forms import Form, Spelling
from ptxrw.isa.lanes import WARP_EFFECTS, converge, lane_id
from ptxrw.isa.table import instruction, requires, trait
from ptxrw.terms.term import Term, constant

_WIDE_SHAPES = "m16n16k16|m8n32k16|m32n8k16"
# The types of the factors, and those of the accumulator. For the last two, only ptxas moves one as `.f32`.
_TYPES_BY_SHAPE = {
    **dict.fromkeys(_WIDE_SHAPES.split("|"), ("f16|bf16|s8|u8", "f16|f32|s32")),
    "m16n16k8": ("tf32", "f32"),
    "m8n8k4": ("f64", "f64"),
    "m8n8k32": ("s4|u4", "s32|f32"),
    "m8n8k128": ("b1", "s32|f32"),
}
_SHAPES = "|".join(_TYPES_BY_SHAPE)
_FACTORS = "f16|bf16|tf32|f64|s8|u8|s4|u4|b1"
_ACCUMULATORS = "f16|f32|f64|s32"
_PLACE = f"sync {{aligned}} row|col {_SHAPES} {{global|{OWN_SHARED}}}"
_MINIMUM_VERSION = "6.0 sm_70"
_MINIMUM_VERSIONS = {"aligned": "6.3", "s8|u8|s32": "6.3 sm_72", "s4|u4|b1": "6.3 sm_75", "bf16|tf32|f64": "7.0 sm_80"}
_FACTOR_MATRICES = ("a", "b")
# A fragment of `.f16` factors holds everything twice. No other factor of a square shape has more registers.
_HALF_FACTOR_ROLE = "{b32*8}"
_DISTINCT_REGISTERS = 4
_ROW_ALIGNMENT = 16  # bytes


def _extent(shape: MatrixShape, matrix: str) -> tuple[int, int]:
    return {"a": (shape.rows, shape.depth), "b": (shape.depth, shape.columns)}.get(matrix, (shape.rows, shape.columns))


def _role(spelling: Spelling, matrix: str, element: Type) -> str:
    if matrix in _FACTOR_MATRICES and element.name == "f16":
        return _HALF_FACTOR_ROLE
    rows, columns = _extent(MatrixShape.of(spelling), matrix)
    return fragment_role(element, rows * columns)


def _matrix(spelling: Spelling) -> str:
    return spelling.choice("a|b|c") or "d"


def _move_constraint(spelling: Spelling) -> str | None:
    shape = spelling.choice(_SHAPES) or ""
    factors, accumulators = _TYPES_BY_SHAPE[shape]
    return needs(spelling, shape, factors if _matrix(spelling) in _FACTOR_MATRICES else accumulators)


def _square_shape(spelling: Spelling) -> MatrixShape:
    shape = MatrixShape.of(spelling)
    if shape.rows != shape.columns or any(element.width < 8 for element in spelling.types):
        raise NoMeaningError
    return shape


def _places(spelling: Spelling) -> Iterator[tuple[Term, Term]]:
    """The row and the column of each element of this lane's fragment."""
    matrix = _matrix(spelling)
    rows, columns = _extent(_square_shape(spelling), matrix)
    run = max(32 // spelling.type.width, 1) if matrix in _FACTOR_MATRICES else 2  # neighbours that one lane holds
    group, member = (part.resized(32) for part in (lane_id() >> 2, lane_id().bits(0, 2)))
    if matrix == "b":
        for column in range(0, columns, TILE):
            for row in range(0, rows, GROUP_SIZE * run):
                yield from ((member * run + (row + step), group + column) for step in range(run))
    else:
        for column in range(0, columns, GROUP_SIZE * run):
            for row in range(0, rows, TILE):
                yield from ((group + row, member * run + (column + step)) for step in range(run))


def _leading_dimension(spelling: Spelling) -> int:
    rows, columns = _extent(MatrixShape.of(spelling), _matrix(spelling))
    return columns if "row" in spelling else rows


def _stride(builder: StepBuilder) -> Term:
    return builder.read(2) if len(builder.operands) > 2 else constant(_leading_dimension(builder.spelling), 32)


@requires("wmma", where=lambda spelling: "mma" not in spelling)
def one_aligned_matrix(builder: StepBuilder) -> None:
    """The ISA aligns each row as its fragment, but its own default strides and CUDA's keep only to 16 bytes."""
    spelling, stride = builder.spelling, _stride(builder)
    address_at, fragment_at = (1, 0) if "load" in spelling else (0, 1)
    fragment_size = len(builder.elements(fragment_at)) * max(spelling.type.width, 32) // 8
    alignment, least = min(fragment_size, _ROW_ALIGNMENT), _leading_dimension(spelling)
    unit, first = 8 * alignment // spelling.type.width, access_at(builder, address_at, alignment)
    builder.require_space(first, "global", "shared")
    builder.require_uniform(first.address, "its address")
    builder.require_uniform(stride, "its stride")
    builder.require_alignment(first, alignment)
    builder.require((stride & unit - 1).equals(0), f"its stride is a multiple of {unit} elements")
    builder.require(~stride.less(least), f"its stride is at least {least} elements")


def _accesses(builder: StepBuilder, index: int) -> Iterator[Access]:
    """Returns an access for each element of this lane's fragment."""
    spelling = builder.spelling
    stride, first = _stride(builder), access_at(builder, index, spelling.type.size)
    for row, column in _places(spelling):
        position = row * stride + column if "row" in spelling else column * stride + row
        yield replace(first, address=first.address + position.resized(ADDRESS_WIDTH) * first.size)


def _moved_role(spelling: Spelling) -> str:
    return _role(spelling, _matrix(spelling), spelling.type)


@instruction(
    *(
        Form(
            f"wmma load {_PLACE} {matrices}",
            lambda spelling: f"{_moved_role(spelling)} = [], u32?",
            _MINIMUM_VERSION,
            _MINIMUM_VERSIONS,
            WARP_EFFECTS | Effect.READS_MEMORY,
            _move_constraint,
        )
        for matrices in (f"a|b {_FACTORS}", f"c {_ACCUMULATORS}")
    )
)
def load_fragment(builder: StepBuilder) -> None:
    converge(builder)
    elements = []
    for access in _accesses(builder, 1):
        element = builder.result(builder.spelling.type.width)
        builder.do(MemoryLoad(access, (element,)))
        elements.append(element)
    registers = registers_of(elements)
    builder.write_vector(0, registers * (len(builder.elements(0)) // len(registers)))


@instruction(
    Form(
        f"wmma store d {_PLACE} {_ACCUMULATORS}",
        lambda spelling: f"[], {_moved_role(spelling)}, u32?",
        _MINIMUM_VERSION,
        _MINIMUM_VERSIONS,
        WARP_EFFECTS | Effect.WRITES_MEMORY,
        _move_constraint,
    )
)
def store_fragment(builder: StepBuilder) -> None:
    converge(builder)
    elements = elements_of(builder.read_vector(1), builder.spelling.type)
    for access, element in zip(_accesses(builder, 0), elements, strict=True):
        builder.do(MemoryStore(access, (element,)))


def _types(spelling: Spelling) -> tuple[Type, ...]:
    """Returns the types of D, A, B and C. The spelling leaves out factors of `.f16`."""
    result, *factors, addend = spelling.types
    return (result, *(factors or [TYPES["f16"]] * 2), addend)


def _product_constraint(spelling: Spelling) -> str | None:
    _, left, right, _ = _types(spelling)
    if left is not right:
        return f"{left} cannot be multiplied by {right}"
    if left.width < 8 and layouts_of(spelling) != ["row", "col"]:
        return f"matrices of {left} are taken as .row.col"
    return conflict(spelling, "satfinite", "bf16|tf32|f64|b1")


def _product_operands(spelling: Spelling) -> str:
    d, a, b, c = (_role(spelling, matrix, element) for matrix, element in zip("dabc", _types(spelling), strict=True))
    return f"{d} = {a}, {b}, {c}"


@instruction(
    *(
        Form(
            f"wmma mma sync {{aligned}} row|col row|col {{satfinite}} {types}",
            _product_operands,
            _MINIMUM_VERSION,
            _MINIMUM_VERSIONS,
            WARP_EFFECTS,
            _product_constraint,
        )
        for types in (
            f"{_WIDE_SHAPES} f16|f32 f16|f32",
            f"{_WIDE_SHAPES} f32 bf16 bf16 f32",
            f"{_WIDE_SHAPES} s32 s8|u8 s8|u8 s32",
            "m16n16k8 f32 tf32 tf32 f32",
            "m8n8k4 {rn|rz|rm|rp} f64 f64 f64 f64",
            "m8n8k32 s32 s4|u4 s4|u4 s32",
            "m8n8k128 xor|and popc s32 b1 b1 s32",
        )
    )
)
def multiply_fragments(builder: StepBuilder) -> None:
    spelling = builder.spelling
    shape, (result, left, right, addend) = _square_shape(spelling), _types(spelling)
    if result is not addend or ("satfinite" in spelling and not result.signed):
        raise NoMeaningError
    a, b = (builder.read_vector(index)[:_DISTINCT_REGISTERS] for index in (1, 2))
    bands = shape.columns // TILE
    # B's registers go along the depth first.
    b = [register for at in range(len(b) // bands) for register in b[at :: len(b) // bands]]
    dot, total = dot_of(spelling, result, left, right), accumulator_of(builder.read_vector(3), addend, shape.rows)
    converge(builder)
    size = len(a) // 2 if left.name == "tf32" else len(a)  # sm_90 takes tf32 in two halves
    for start in range(0, len(a), size):
        factors = fragment_of(a[start : start + size], shape.rows), fragment_of(b[start : start + size], shape.columns)
        product = MatMul(dot, *factors, total, results_like(builder, total))
        builder.do(product)
        total = product.result
    builder.write_vector(0, registers_of(total.values))


trait(Trait.FRAGMENT_LAYOUT, "wmma")
