"""How a warp holds the matrices of a product, and the arithmetic that its types stand for.

The lanes form eight groups of four. Of a band of eight rows, group `g` holds row `g`, and each of its lanes holds one
register's worth of neighbouring elements. B is held by columns in the same way. Registers go down the bands first, and
then along the rows. Of the accumulator, each lane holds two neighbouring elements at a time.

Each warp of a warpgroup holds 16 rows in that way.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.matrices import Dot, FmaChain, Fragment, FragmentLayout, IntegerDot
from ptxrw.ir.recorder import StepRecorder
from ptxrw.ir.types import TYPES, Type, TypeKind
from ptxrw.isa.builder import StepBuilder, value_of
from ptxrw.isa.float_modifiers import format_of, rounding_of
from ptxrw.isa.forms import Spelling
from ptxrw.terms.dot_products import DotProduct
from ptxrw.terms.floats import Integers
from ptxrw.terms.term import Term, concat

TILE = 8
GROUP_SIZE = 4


@dataclass(frozen=True)
class MatrixShape:
    rows: int
    columns: int
    depth: int

    @classmethod
    def of(cls, spelling: Spelling) -> "MatrixShape":
        (sizes,) = re.findall(r"\.m(\d+)n(\d+)k(\d+)", str(spelling))
        return cls(*map(int, sizes))


def layouts_of(spelling: Spelling) -> list[str]:
    return [modifier for modifier in spelling.modifiers if modifier in ("row", "col")]


def fragment_role(element: Type, count: int) -> str:
    """The operand in which a warp holds so many elements."""
    register = element if element.name in ("f32", "f64") else TYPES["b32"]
    return f"{{{register.name}*{count * element.width // (WARP_SIZE * register.width)}}}"


def words_of(builder: StepBuilder, index: int) -> list[Term]:
    """Reads a fragment whose form leaves its type open."""
    return [value_of(element, TYPES["b32"]) for element in builder.elements(index)]


def elements_of(registers: Sequence[Term], element: Type) -> list[Term]:
    return [part for register in registers for part in register.split(element.width)]


def registers_of(elements: Sequence[Term]) -> list[Term]:
    count = max(32 // elements[0].width, 1)
    return [concat(elements[start : start + count]) for start in range(0, len(elements), count)]


def dot_of(spelling: Spelling, result: Type, left: Type, right: Type) -> Dot:
    if left.kind is not TypeKind.FLOAT:
        factors = Integers(left.width, left.signed), Integers(right.width, right.signed)
        return IntegerDot(*factors, saturates="satfinite" in spelling, counts_differences="xor" in spelling)
    if left.name == "f64":
        return FmaChain(rounding_of(spelling))
    return DotProduct(format_of(result), format_of(left), format_of(right))


def fragment_of(values: Sequence[Term], rows: int, run: int = 1, warps: int = 1) -> Fragment:
    """Returns a tile of which each lane holds runs of so many neighbouring cells."""
    own_rows, columns = rows // warps, len(values) * WARP_SIZE * warps // rows
    corners = (row * columns + at for at in range(0, columns, GROUP_SIZE * run) for row in range(0, own_rows, TILE))
    offsets = tuple(corner + step for corner in corners for step in range(run))
    strides = (run, 2 * run, columns, 2 * columns, 4 * columns, *warp_strides(warps, own_rows * columns))
    return Fragment(FragmentLayout(rows, columns, strides, offsets), tuple(values))


def warp_strides(warps: int, cells: int) -> list[int]:
    """Returns the strides for the bits of a warp's number, if each has so many cells."""
    return [cells << bit for bit in range(warps.bit_length() - 1)]


def accumulator_of(registers: Sequence[Term], element: Type, rows: int, warps: int = 1) -> Fragment:
    return fragment_of(elements_of(registers, element), rows, 2, warps)


def results_like(builder: StepRecorder, fragment: Fragment) -> Fragment:
    return Fragment(fragment.layout, tuple(builder.result(value.width) for value in fragment.values))
