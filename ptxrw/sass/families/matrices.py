"""Products on the tensor cores, by a warp or a warpgroup, and the moves of their fragments.

A fragment lies in consecutive registers, in the order of the vector that PTX gives.
"""

import re
from dataclasses import replace

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.effects import Trait
from ptxrw.ir.matrices import Factor, Fragment, MatMul, SharedTile
from ptxrw.ir.recorder import NoMeaningError
from ptxrw.ir.steps import Access, Async, Commit, Queue, RegisterFence, Wait
from ptxrw.ir.types import Type
from ptxrw.isa.families.matrices import moves, wgmma
from ptxrw.isa.families.matrices.fragments import (
    MatrixShape,
    accumulator_of,
    dot_of,
    fragment_of,
    registers_of,
    results_like,
)
from ptxrw.isa.families.matrices.sparsity import metadata_fragment
from ptxrw.isa.forms import Spelling
from ptxrw.isa.lanes import converge
from ptxrw.sass.active_lanes import uniform_words
from ptxrw.sass.builder import REGISTER_WIDTH, SassBuilder
from ptxrw.sass.forms import Mnemonic, SassForm
from ptxrw.sass.table import instruction
from ptxrw.terms.term import FALSE, TRUE, Term, concat

_SHAPE = re.compile(r"(\d+)x(\d+)x(\d+)|(16|8)(8)(\d+)")
_FACTOR_TYPES = "BF16|TF32|E4M3|E5M2|[US][48]"
_USUAL_TYPES = {"H": ("f16", "f16"), "D": ("f64", "f64"), "I": ("s32", ""), "B": ("s32", "b1"), "Q": ("", "")}
_MODIFIERS = {"SAT": "satfinite", "XOR": "xor", "RZ": "rz", "RM": "rm", "RP": "rp"}


def _cousin(mnemonic: Mnemonic) -> Spelling:
    """Returns the PTX spelling with the product's shape, and the types of its result and factors."""
    shape = next(match for each in mnemonic.modifiers if (match := _SHAPE.fullmatch(each)))
    result, factor = _USUAL_TYPES[mnemonic[0]]
    factors = [each.lower() for each in mnemonic.modifiers if re.fullmatch(_FACTOR_TYPES, each)] or [factor]
    modifiers = (_MODIFIERS[each] for each in mnemonic.modifiers if each in _MODIFIERS)
    types = (mnemonic.choice("F16|F32") or result).lower(), factors[0], factors[-1]
    return Spelling.of(".".join(("mma", "m{}n{}k{}".format(*filter(None, shape.groups())), *modifiers, *types)))


def _words(builder: SassBuilder, index: int, element: Type, count: int, suffix: str = "") -> list[Term]:
    """Reads the registers in which each lane has its share of so many elements. A double is one word."""
    operand = builder.operand(index)
    if not replace(operand, suffixes=()).is_plain or operand.suffixes != ((suffix,) if suffix else ()):
        raise NoMeaningError
    return builder.bare(index, count * element.width // WARP_SIZE).split(max(element.width, REGISTER_WIDTH))


def _metadata(builder: SassBuilder, spelling: Spelling, index: int, warps: int = 1) -> Fragment | None:
    if builder.has(index) != builder.mnemonic.has("SP"):
        raise NoMeaningError
    if not builder.has(index):
        return None
    selector = builder.constant(index + 1) if builder.has(index + 1) else 0  # it is left out where it has no choice
    return metadata_fragment(spelling, builder.read(index), selector, warps)


_BY_WARP = "r = r, r, r, r?, i?"


@instruction(
    SassForm("HMMA {SP} 168(8|16|32) F16|F32", _BY_WARP),
    SassForm("HMMA {SP} 168(4|8|16|32) F32 BF16|TF32", _BY_WARP),
    SassForm("QMMA {SP} 168(16|32|64) F16|F32 E4M3|E5M2 E4M3|E5M2", _BY_WARP),
    SassForm(r"IMMA {SP} (16|8)8\d+ [US][48] [US][48] {SAT}", _BY_WARP),
    SassForm(r"BMMA (16|8)8\d+ AND|XOR POPC", _BY_WARP),
    SassForm(r"DMMA 884|(16|8)x8x\d+ {RZ|RM|RP}", _BY_WARP),
    traits=Trait.MATRIX_PRODUCT,
)
def multiply_in_warp(builder: SassBuilder) -> None:
    spelling = _cousin(builder.mnemonic)
    shape, (element, left, right) = MatrixShape.of(spelling), spelling.types
    rows, columns = ("ROW", "COL") if element.name == "s32" else ("", "")
    a = _words(builder, 1, left, shape.rows * shape.depth >> builder.mnemonic.has("SP"), rows)
    b = _words(builder, 2, right, shape.depth * shape.columns, columns)
    addend = accumulator_of(_words(builder, 3, element, shape.rows * shape.columns), element, shape.rows)
    factors, result = (fragment_of(a, shape.rows), fragment_of(b, shape.columns)), results_like(builder, addend)
    builder.types = spelling.types
    builder.require_whole_warp()
    converge(builder)
    builder.do(
        MatMul(dot_of(spelling, *spelling.types), *factors, addend, result, metadata=_metadata(builder, spelling, 4))
    )
    builder.write(0, concat(registers_of(result.values)))


_BY_WARPGROUP = "r = r?, [], r, p?, r?, i?, gsb0?"
_GROUP_SHAPE = r"64x\d+x\d+"
_TILE_SUFFIXES = {"negA", "negB", "tnspA", "tnspB"}


@instruction(
    SassForm(f"HGMMA {{SP}} {_GROUP_SHAPE} F16|F32 {{BF16|TF32}}", _BY_WARPGROUP),
    SassForm(f"QGMMA {{SP}} {_GROUP_SHAPE} F16|F32 E4M3|E5M2 E4M3|E5M2", _BY_WARPGROUP),
    SassForm(f"IGMMA {{SP}} {_GROUP_SHAPE} [US]8 [US]8 {{SAT}}", _BY_WARPGROUP),
    SassForm(f"BGMMA {_GROUP_SHAPE} AND POPC", _BY_WARPGROUP),
)
def multiply_in_warpgroup(builder: SassBuilder) -> None:
    """With `gsb0` it closes the group. ptxas closes an empty one by a product into RZ."""
    if not builder.is_discarded(0):
        _start_product(builder, _cousin(builder.mnemonic))
    elif not builder.has(4) or builder.read(4) is not FALSE:
        raise NoMeaningError
    if builder.has(7):
        builder.do(Commit(Queue.MATRIX))


def _start_product(builder: SassBuilder, spelling: Spelling) -> None:
    shape, (element, factor, _) = MatrixShape.of(spelling), spelling.types
    suffixes, (left_descriptor, right_descriptor) = builder.operand(2).suffixes, _descriptors(builder, 2)
    negations = sum(each.startswith("neg") for each in suffixes)
    if builder.has(1):
        operand = builder.operand(1)
        if not replace(operand, sign="").is_plain or operand.sign not in ("", "-") or {"negA", "tnspA"} & {*suffixes}:
            raise NoMeaningError
        words = builder.bare(1, wgmma.LEFT_REGISTERS * REGISTER_WIDTH).split(REGISTER_WIDTH)
        left: Factor = fragment_of(words, shape.rows, 1, wgmma.WARPS)
        negations += bool(operand.sign)
    else:
        left = _tile(builder, left_descriptor, shape.rows, wgmma.ROW_BITS, transposed="tnspA" in suffixes)
    right = _tile(builder, right_descriptor, shape.columns, shape.depth * factor.width, transposed="tnspB" in suffixes)
    sums = _words(builder, 3, element, shape.rows * shape.columns // wgmma.WARPS)
    addend = accumulator_of(sums, element, shape.rows, wgmma.WARPS)
    product = MatMul(
        wgmma.warpgroup_dot(spelling),
        left,
        right,
        addend,
        results_like(builder, addend),
        accumulates=builder.read(4) if builder.has(4) else TRUE,
        negates=negations % 2 == 1,
        metadata=_metadata(builder, spelling, 5, wgmma.WARPS),
    )
    held = (0, len(sums)), (3, len(sums)), (1, wgmma.LEFT_REGISTERS), (5, 1)
    registers = (each for index, count in held if builder.has(index) for each in builder.registers(index, count))
    builder.held_registers, builder.types = tuple(dict.fromkeys(registers)), spelling.types
    builder.traits |= Trait.MATRIX_PRODUCT | Trait.HOLDS_REGISTERS | Trait.USES_DESCRIPTOR
    builder.require_whole_warp()
    converge(builder, spans_warpgroup=True)
    builder.do(Async(Queue.MATRIX, (product,)))
    builder.write(0, concat(registers_of(product.result.values)))


def _descriptors(builder: SassBuilder, index: int) -> list[Term]:
    """Returns those of A and of B, which `gdesc[UR4]` takes from four registers."""
    if not _TILE_SUFFIXES.issuperset(builder.operand(index).suffixes):
        raise NoMeaningError
    return concat(uniform_words(builder, index, 4, "gdesc")).split(64)


def _tile(builder: SassBuilder, descriptor: Term, rows: int, row_bits: int, *, transposed: bool) -> SharedTile:
    builder.require_uniform(descriptor, "its descriptors")
    return SharedTile.described_by(descriptor, rows, row_bits // 8, 2 if transposed else None)


@instruction(SassForm("WARPGROUP ARRIVE"))
def fence_registers(builder: SassBuilder) -> None:
    builder.do(RegisterFence())


@instruction(SassForm("WARPGROUP DEPBAR LE", "gsb0, i"))
def wait_for_products(builder: SassBuilder) -> None:
    builder.do(Wait(Queue.MATRIX, builder.constant(1)))


def _rows_at(builder: SassBuilder, index: int) -> tuple[Access, int]:
    """Returns the access to a row, and the number of matrices."""
    builder.require_whole_warp()
    row = Access("shared", builder.address(index), moves.ROW_SIZE, moves.ROW_SIZE, within_block=True)
    count = int(builder.mnemonic.choice("2|4") or 1)
    return moves.in_lanes_of_rows(row, count), count


@instruction(SassForm("LDSM 16 M88|MT88 {2|4}", "r = []"))
def load_matrices(builder: SassBuilder) -> None:
    builder.write(0, concat(moves.loaded(builder, *_rows_at(builder, 1), transposed=builder.mnemonic.has("MT88"))))


@instruction(SassForm("STSM 16 M88|MT88 {2|4}", "[], r"))
def store_matrices(builder: SassBuilder) -> None:
    row, count = _rows_at(builder, 0)
    registers = builder.read(1, count * REGISTER_WIDTH).split(REGISTER_WIDTH)
    moves.store(builder, row, registers, transposed=builder.mnemonic.has("MT88"))


@instruction(SassForm("MOVM 16 MT88", "r = r"))
def transpose(builder: SassBuilder) -> None:
    builder.require_whole_warp()
    builder.write(0, moves.transposed_matrix(builder, builder.read(1)))
