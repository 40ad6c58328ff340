"""The bytes that a variable's initialiser spells."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

from ptxrw.errors import UndecidedError
from ptxrw.isa.operands import Variable
from ptxrw.isa.state import float_bits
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
    image = bytearray()
    for element in _elements(initialiser):
        bits = _bits(element, size, address_of)
        if bits is None:
            raise UndecidedError(f"the executor cannot read the initialiser of {variable.name}")
        image += (bits & mask(8 * size)).to_bytes(size, "little")
    return bytes(image[: variable.size])


def _elements(initialiser: tree.Expression) -> Iterator[tree.Expression]:
    """The ISA fills a short row with zeros, but ptxas goes straight on with the next row."""
    if isinstance(initialiser, tree.Braces):
        for item in initialiser.items:
            yield from _elements(item)
    else:
        yield initialiser


def _bits(element: tree.Expression, size: int, address_of: AddressOf) -> int | None:
    if isinstance(number := evaluate(element), tree.Float):
        return float_bits(number, as_single=size == 4) if size in (4, 8) else None
    return _address(element, address_of)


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
