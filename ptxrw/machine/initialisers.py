"""The bytes that a variable's initialiser spells."""

import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

from ptxrw.errors import UndecidedError
from ptxrw.isa.operands import Variable
from ptxrw.isa.types import Kind, Type
from ptxrw.launch import ELEMENT_TYPES
from ptxrw.syntax import tree
from ptxrw.syntax.constants import evaluate
from ptxrw.terms.operators import mask

AddressOf: TypeAlias = Callable[[str, bool], int]
"""The address of a name: in its own state space, or generic."""


def initial_bytes(variable: Variable, address_of: AddressOf) -> bytes:
    """Up to the last element that is given. The rest of the variable is zero."""
    initialiser, size = variable.declarator.initialiser, variable.type.size
    if initialiser is None:
        return b""
    dimensions = [length or 1 for length in variable.declarator.dimensions] + [variable.declaration.lanes]
    image = bytearray()
    for index, element in _elements(initialiser, dimensions, 0):
        bits = _bits(element, variable.type, address_of)
        if bits is None:
            raise UndecidedError(f"the executor cannot read the initialiser of {variable.name}")
        image = image.ljust(index * size, b"\0") if len(image) < index * size else image
        image[index * size : (index + 1) * size] = (bits & mask(8 * size)).to_bytes(size, "little")
    return bytes(image)


def _elements(initialiser: tree.Expression, dimensions: list[int], first: int) -> Iterator[tuple[int, tree.Expression]]:
    if not isinstance(initialiser, tree.Braces):
        yield first, initialiser
        return
    stride = math.prod(dimensions[1:])
    for place, item in enumerate(initialiser.items):
        yield from _elements(item, dimensions[1:], first + place * (stride if isinstance(item, tree.Braces) else 1))


def _bits(element: tree.Expression, wanted: Type, address_of: AddressOf) -> int | None:
    match evaluate(element):
        case tree.Float(bits, width) if width != wanted.width and wanted.name in ELEMENT_TYPES:
            return _rounded(ELEMENT_TYPES[f"f{width}"].decode(bits), wanted)
        case tree.Float(bits):
            return bits
        case tree.Integer(value):
            return _rounded(value, wanted) if wanted.kind is Kind.FLOAT and wanted.name in ELEMENT_TYPES else value
    return _address(element, address_of)


def _rounded(number: float, wanted: Type) -> int:
    element = ELEMENT_TYPES[wanted.name]
    try:
        return element.encode(number)
    except ValueError:
        raise UndecidedError(f"the initialiser {number} does not fit in {wanted}") from None


def _address(element: tree.Expression, address_of: AddressOf, *, generic: bool = False) -> int | None:
    if isinstance(number := evaluate(element), tree.Integer):
        return number.value
    match element:
        case tree.Name(name):
            return address_of(name, generic)
        case tree.Parentheses((inner,)):
            return _address(inner, address_of, generic=generic)
        case tree.Applied(tree.Name("generic"), inner):
            return _address(inner, address_of, generic=True)
        case tree.Applied(tree.Integer(byte), inner) if byte and (whole := _address(inner, address_of)) is not None:
            return (whole & byte) // (byte & -byte)
        case tree.Binary("+" | "-" as sign, base, offset):
            left, right = _address(base, address_of, generic=generic), _address(offset, address_of)
            return None if left is None or right is None else left + (right if sign == "+" else -right)
    return None
