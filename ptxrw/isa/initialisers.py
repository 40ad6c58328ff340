"""Reads the bytes and the addresses that a variable's initialiser spells."""

import struct
import sys
from array import array
from collections.abc import Iterator
from dataclasses import replace

from ptxrw.ir.symbols import Initialiser, Relocation
from ptxrw.syntax import tree
from ptxrw.syntax.constants import evaluate
from ptxrw.syntax.tree import Float
from ptxrw.terms.operators import mask


def read_initialiser(expression: tree.Expression, element_size: int, size: int | None) -> Initialiser:
    image, relocations = bytearray(), []
    unreadable: list[tuple[int, tree.Expression]] = []
    for element in _elements(expression):
        # The fields of a sampler or a texture are unreadable, and there are more of them than its size allows for.
        if size is not None and len(image) >= size and not unreadable:
            break
        bits = _bits(element, element_size)
        if bits is None and (address := _address(element)):
            relocations.append(replace(address, offset=len(image), size=element_size))
        elif bits is None:
            unreadable.append((len(image), element))
        image += ((bits or 0) & mask(8 * element_size)).to_bytes(element_size, "little")
    return Initialiser(bytes(image), tuple(relocations), tuple(unreadable))


def _elements(initialiser: tree.Expression) -> Iterator[tree.Expression]:
    """The ISA fills a short row with zeros, but ptxas goes straight on with the next row."""
    if isinstance(initialiser, tree.Braces):
        for item in initialiser.items:
            yield from _elements(item)
    else:
        yield initialiser


def _bits(element: tree.Expression, size: int) -> int | None:
    match evaluate(element), element:
        case tree.Float() as number, _:
            return float_bits(number, as_single=size == 4) if size in (4, 8) else None
        case tree.Integer(value), _:
            return value
        case _, tree.Applied(tree.Integer(byte), inner) if byte and (whole := _bits(inner, 0)) is not None:
            return (whole & byte) // (byte & -byte)
    return None


def _address(element: tree.Expression) -> Relocation | None:
    match element:
        case tree.Name(name):
            return Relocation(0, 0, name)
        case tree.Parentheses((inner,)):
            return _address(inner)
        case tree.Applied(tree.Name("generic"), inner) if address := _address(inner):
            return replace(address, is_generic=True)
        case tree.Applied(tree.Integer(byte), inner) if byte and (address := _address(inner)):
            return replace(address, bits=byte)
        case tree.Binary("+" | "-" as sign, base, offset) if address := _address(base):
            if (distance := _bits(offset, 0)) is not None:
                return replace(address, addend=address.addend + (distance if sign == "+" else -distance))
    return None


def float_bits(literal: Float, *, as_single: bool) -> int:
    """ptxas rounds a double for an `f32`. It widens nothing: for an `f64`, a `0f` literal is just 32 low bits."""
    if literal.width == 32 or not as_single:
        return literal.bits
    (value,) = struct.unpack("d", literal.bits.to_bytes(8, "little"))
    return int.from_bytes(array("f", [value]).tobytes(), sys.byteorder)
