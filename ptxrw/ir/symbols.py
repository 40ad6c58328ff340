"""The things that an operation can name: registers, variables, functions and labels."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from ptxrw.ir.types import TYPES, Type
from ptxrw.records import record
from ptxrw.terms.operators import mask
from ptxrw.terms.term import Term, symbol


# Not frozen, like Operation, only because there are so many.
@dataclass(slots=True, eq=False)
class Register:
    index: int  # dense within its function, so that a set of registers can be a bit mask
    name: str
    type: Type

    def __repr__(self) -> str:
        return self.name


CARRY = Register(0, "CC.CF", TYPES["pred"])


@record
class Special:
    """A special register, such as `%tid.x`."""

    name: str
    type: Type

    def __repr__(self) -> str:
        return self.name


@record
class Relocation:
    """An element of an initialiser that holds the address of a variable or a function."""

    offset: int
    size: int
    name: str
    addend: int = 0
    is_generic: bool = False
    bits: int = mask(64)  # the part of the address that is kept, and moved down to bit 0


@record
class Initialiser:
    """The first contents of a variable, up to the last element that is given. The rest is zero."""

    image: bytes
    relocations: tuple[Relocation, ...] = ()
    unreadable: tuple[Hashable, ...] = ()  # the elements whose bits the front end does not know, as it spells them

    @property
    def may_hold_addresses(self) -> bool:
        return bool(self.relocations or self.unreadable)

    def relocated(self, address_of: Callable[[Relocation], int]) -> bytes:
        image = bytearray(self.image)
        for each in self.relocations:
            value = (address_of(each) + each.addend & each.bits) // (each.bits & -each.bits)
            image[each.offset : each.offset + each.size] = (value & mask(8 * each.size)).to_bytes(each.size, "little")
        return bytes(image)


@dataclass(frozen=True, eq=False)
class Variable:
    """A name for memory. As a value it is its address within its state space."""

    name: str
    space: str
    type: Type
    size: int | None  # in bytes; None for an array without a length
    alignment: int
    linkage: str | None = None  # extern, visible, weak or common; None if only its own module sees it
    is_pointer: bool = False  # a parameter that is declared to hold an address

    @property
    def initialiser(self) -> Initialiser | None:
        """A front end may work it out only when it is asked for, since most are never needed."""
        return None

    @property
    def fixed_address(self) -> int | None:
        """Its offset from the start of its state space, if the code counts on that, as machine code does."""
        return None

    @property
    def pointee_alignment(self) -> int:
        """What a parameter's declaration promises about the address that it holds."""
        return 1

    @property
    def pointee_space(self) -> str:
        """The state space that a parameter's declaration promises for the address that it holds."""
        return "generic"

    @property
    def is_extern(self) -> bool:
        return self.linkage == "extern"

    @property
    def is_dynamic_shared(self) -> bool:
        return self.space == "shared" and self.is_extern and not self.size

    def __repr__(self) -> str:
        return self.name


@record
class Callee:
    """A function or a call prototype, by name."""

    name: str

    @property
    def prototype(self) -> Hashable:
        """Equal for functions that are called in the same way, whatever their parameters are named."""
        return None


@dataclass(slots=True, eq=False)
class Target:
    """A label: the position of the operation after it."""

    name: str
    position: int = 0


Symbol: TypeAlias = Register | Special | Variable | Callee | Target
Formal: TypeAlias = Variable | tuple[Register, ...]
"""A parameter or a result of a function: a `.param` variable, or registers side by side."""


def content(register: Register | Special) -> Term:
    return symbol(register, register.type.width)


def registers_of(formals: Iterable[Formal]) -> list[Register]:
    return [register for formal in formals if not isinstance(formal, Variable) for register in formal]
