"""What `--assume` says, as plain data: `arg2 <= 1000000`, `0 < n <= width`, `n % 16 == 0`, `ntid.x == 128`."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import field, replace
from typing import Any, TypeAlias

from ptxrw.errors import UsageError
from ptxrw.launch.elements import ELEMENT_TYPES, FloatType
from ptxrw.launch.origin import suggestion
from ptxrw.launch.parameters import ParameterSlot
from ptxrw.records import record

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_MIRRORED = {"<=": ">=", ">=": "<=", "<": ">", ">": "<", "==": "==", "!=": "!="}
_COMPARISON = re.compile(f"({'|'.join(COMPARISONS)})")
_CONJUNCTION = re.compile(r"&&|,|\band\b")
_REMAINDER = re.compile(r"(?P<dividend>.*\S)\s*%\s*(?P<modulus>[0-9]\w*)")
_SPECIAL = re.compile(r"%?(?P<register>n?tid|n?ctaid)\.(?P<axis>[xyz])")
_POSITION = re.compile("arg([0-9]{1,5})")
_NAME = re.compile(r"[A-Za-z_$%][\w$]*", re.ASCII)
_DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_LENGTH_LIMIT = 1000


@record
class Parameter:
    """A kernel's parameter, by position or by name. After `resolve` it is always by position."""

    key: int | str


@record
class SpecialQuantity:
    """One dimension of `tid`, `ntid`, `ctaid` or `nctaid`."""

    register: str
    axis: str

    @property
    def name(self) -> str:
        return f"%{self.register}.{self.axis}"

    @property
    def is_index(self) -> bool:
        return not self.register.startswith("n")


Quantity: TypeAlias = Parameter | SpecialQuantity


@record
class Assumption:
    """`left % modulus <comparison> right`, over numbers that do not wrap.

    `resolve` sets `signed`, which says how the bits of integer parameters are read: as signed if one is declared so,
    or if the constant is negative, since compilers declare an `int` as `.u32`.
    """

    left: Quantity
    comparison: str
    right: Quantity | int | float
    modulus: int | None = None
    signed: bool = False
    text: str = field(default="", compare=False)

    def __str__(self) -> str:
        return self.text

    def holds(self, value_of: Callable[[Quantity], int | float]) -> bool:
        left = value_of(self.left) if self.modulus is None else value_of(self.left) % self.modulus
        right = value_of(self.right) if isinstance(self.right, Quantity) else self.right
        return bool(COMPARISONS[self.comparison](left, right))


def parse_assumptions(texts: Iterable[str]) -> tuple[Assumption, ...]:
    """One assumption for each comparison: chains and `and` are taken apart."""
    assumptions: list[Assumption] = []
    for text in texts:
        if len(text) > _LENGTH_LIMIT:
            raise UsageError(f"--assume: longer than the limit of {_LENGTH_LIMIT} characters")
        try:
            for chain in _CONJUNCTION.split(text):
                assumptions += _parse_chain(chain)
        except ValueError as error:
            raise UsageError(f"--assume '{text}': {error}") from error
    return tuple(assumptions)


def resolve(assumption: Assumption, parameters: Sequence[ParameterSlot]) -> Assumption:
    """The assumption about one kernel: parameters by position, and `signed` set."""
    try:
        left = _by_position(assumption.left, parameters)
        right = (
            _by_position(assumption.right, parameters) if isinstance(assumption.right, Quantity) else assumption.right
        )
        types = [
            parameters[int(side.key)].element if isinstance(side, Parameter) else ELEMENT_TYPES["u32"]
            for side in (left, right)
            if isinstance(side, Quantity)
        ]
        are_floats = {isinstance(element, FloatType) for element in types}
        if len(are_floats) > 1:
            raise ValueError("a float cannot be compared with an integer")
        if True in are_floats and assumption.modulus is not None:
            raise ValueError("a float has no remainder")
        if False in are_floats and isinstance(right, float):
            raise ValueError(f"{right} is not an integer")
        if _picks_threads(assumption):
            raise ValueError("it must hold in every thread, so an index can only be given bounds, as in tid.x < 64")
    except ValueError as error:
        raise UsageError(f"--assume '{assumption}': {error}") from error
    is_negative = not isinstance(right, Quantity) and right < 0
    return replace(assumption, left=left, right=right, signed=is_negative or any(each.is_signed for each in types))


def _picks_threads(assumption: Assumption) -> bool:
    """Whether it may hold for the lowest indices and the highest, and not for all between them."""
    left, right = (isinstance(side, SpecialQuantity) and side.is_index for side in (assumption.left, assumption.right))
    if left and (right or assumption.modulus is not None):
        return True
    return (left or right) and assumption.comparison == "!="


def _by_position(quantity: Quantity, parameters: Sequence[ParameterSlot]) -> Quantity:
    if isinstance(quantity, SpecialQuantity):
        return quantity
    names, key = [slot.name for slot in parameters], quantity.key
    if isinstance(key, str) and key not in names:
        raise ValueError(f"the kernel has no parameter '{key}'; {suggestion(key, names)}")
    position = names.index(key) if isinstance(key, str) else key
    if position >= len(parameters):
        raise ValueError(f"the kernel has {len(parameters)} parameters, counted from arg0")
    if parameters[position].whole is None:
        raise ValueError(f"{names[position]} is not a scalar")
    return Parameter(position)


def _parse_chain(chain: str) -> Iterator[Assumption]:
    parts = [part.strip() for part in _COMPARISON.split(chain)]
    if len(parts) == 1:
        raise ValueError(f"expected a comparison with one of {' '.join(COMPARISONS)}")
    for left, comparison, right in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
        text = f"{left} {comparison} {right}"
        if _number(left) is not None:
            left, comparison, right = right, _MIRRORED[comparison], left
        if _number(left) is not None:
            raise ValueError("both sides are constants")
        dividend, modulus = _split_remainder(left)
        constant = _number(right)
        yield Assumption(
            _quantity(dividend), comparison, _quantity(right) if constant is None else constant, modulus, text=text
        )


def _split_remainder(text: str) -> tuple[str, int | None]:
    if not (remainder := _REMAINDER.fullmatch(text)):
        return text, None
    modulus = _number(remainder["modulus"])
    if not isinstance(modulus, int) or modulus < 1:
        raise ValueError(f"the modulus '{remainder['modulus']}' is not a positive integer")
    return remainder["dividend"], modulus


def _number(text: str) -> int | float | None:
    try:
        return int(text, 0)
    except ValueError:
        if not _DECIMAL.fullmatch(text):
            return None
    number = float(text)
    return int(number) if number.is_integer() else number


def _quantity(text: str) -> Quantity:
    if special := _SPECIAL.fullmatch(text):
        return SpecialQuantity(special["register"], special["axis"])
    if position := _POSITION.fullmatch(text):
        return Parameter(int(position[1]))
    if _NAME.fullmatch(text):
        return Parameter(text)
    raise ValueError(f"expected a number, a parameter or a dimension such as ntid.x, found '{text}'")
