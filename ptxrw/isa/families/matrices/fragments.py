"""How a warp holds the matrices of a product, and the product itself.

The lanes form eight groups of four. Of a tile with eight rows, group `g` holds row `g`, and each of its lanes holds one
register's worth of neighbouring elements. B is held by columns in the same way. Tiles follow each other down the rows
of A first and then along the depth. Of the accumulator, each lane holds two neighbouring elements of every tile.
"""

import re
from dataclasses import dataclass

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.arithmetic import ones_in, saturated
from ptxrw.ir.types import TYPES, Type, TypeKind
from ptxrw.isa.float_modifiers import format_of, rounding_of
from ptxrw.isa.forms import Spelling
from ptxrw.isa.lanes import WholeWarp, bit_fields, lane_id
from ptxrw.terms import floats
from ptxrw.terms.dot_products import DotProduct
from ptxrw.terms.term import Term, apply, concat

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


def elements_of(registers: list[Term], element: Type) -> list[Term]:
    return [part for register in registers for part in register.split(element.width)]


def registers_of(elements: list[Term]) -> list[Term]:
    return concat(elements).split(max(32, elements[0].width))


def shares_of(values: list[Term], count: int) -> list[list[Term]]:
    """Splits the values into `count` runs of equal length."""
    size = len(values) // count
    return [values[start : start + size] for start in range(0, len(values), size)]


@dataclass(frozen=True)
class Multiplier:
    """Multiplies rows by columns, which come as registers of packed elements."""

    spelling: Spelling
    result: Type
    left: Type
    right: Type

    def dot(self, row: list[Term], column: list[Term], addend: Term) -> Term:
        if self.left.name == "b1":
            return self._single_bits(row, column, addend)
        if self.left.kind is not TypeKind.FLOAT:
            return self._integers(row, column, addend)
        if self.left.name == "f64":
            return self._doubles(row, column, addend)
        return self._narrow_floats(row, column, addend)

    def _single_bits(self, row: list[Term], column: list[Term], addend: Term) -> Term:
        words = (a ^ b if "xor" in self.spelling else a & b for a, b in zip(row, column, strict=True))
        return sum(map(ones_in, words), addend)

    def _integers(self, row: list[Term], column: list[Term], addend: Term) -> Term:
        pairs = zip(elements_of(row, self.left), elements_of(column, self.right), strict=True)
        first, *rest = (
            a.resized(32, signed=self.left.signed) * b.resized(32, signed=self.right.signed) for a, b in pairs
        )
        products = sum(rest, first)
        if "satfinite" not in self.spelling:
            return products + addend
        return saturated(products.resized(64, signed=True) + addend.resized(64, signed=True), 32, signed=True)

    def _doubles(self, row: list[Term], column: list[Term], addend: Term) -> Term:
        for a, b in zip(row, column, strict=True):
            addend = floats.fma(floats.F64, a, b, addend, rounding_of(self.spelling))
        return addend

    def _narrow_floats(self, row: list[Term], column: list[Term], addend: Term) -> Term:
        """sm_90 sums all products at once, but takes `wmma` on tf32 in two halves."""
        function = DotProduct(format_of(self.result), format_of(self.left), format_of(self.right))
        rounds = 2 if self.spelling.opcode == "wmma" and self.left.name == "tf32" else 1
        for row_part, column_part in zip(shares_of(row, rounds), shares_of(column, rounds), strict=True):
            addend = apply(function, addend.width, addend, *row_part, *column_part)
        return addend

    def multiply(self, warp: WholeWarp, a: list[Term], b: list[Term], addends: list[Term]) -> list[Term]:
        """This lane's elements of a product with eight columns."""
        tiles = len(addends) // 2
        rows = [_held_by(warp, lane_id().bits(2, 3), a[tile::tiles]) for tile in range(tiles)]
        columns = [_held_by(warp, bit_fields((half, 1), (lane_id(), 2)), b) for half in range(2)]
        return [self.dot(rows[index // 2], columns[index % 2], addend) for index, addend in enumerate(addends)]


def _held_by(warp: WholeWarp, group: Term, registers: list[Term]) -> list[Term]:
    return [
        warp.read(register, bit_fields((member, 2), (group, 3)))
        for register in registers
        for member in range(GROUP_SIZE)
    ]
