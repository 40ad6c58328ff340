"""The notation in which the instruction table says how an instruction is spelled and what its operands are.

    Form("add {rn|rz|rm|rp} {ftz} {sat} f32", "T = T, T")

A *spelling* is the opcode and then slots. `a|b` is a choice and braces make it optional. Slots of types are filled
in order; other modifiers may come in any order.

*Operands* before `=` are written and the rest are read:

    T, T1, T2     of the first, second or third type in the spelling
    W             twice as wide as T
    u32, pred     of that type
    ~T            in a register that may be wider than T
    +T            written, and read as well
    {T}           as many as `.v2`, `.v4` or `.v8` says; else one, with or without braces
    {b16*2}       a vector of two; `{b32*}` is a vector of any length
    b32|pred      with an optional second destination after `|`
    [], label     an address; a branch target
    ()            a list in parentheses, as in a call
    imm, any      an integer constant; anything
    u32.sel       may have a selector or a minus sign, as in a video instruction
    u32?          may be left out
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property, lru_cache
from typing import NamedTuple, Protocol, TypeAlias

from ptxrw.ir.effects import Effect
from ptxrw.ir.types import TYPES, Type, TypeKind
from ptxrw.isa.operands import Operand
from ptxrw.records import record
from ptxrw.syntax.tree import Integer

# ptxas takes these twice as once, and refuses any other modifier that is repeated.
_REPEATABLE = frozenset({"approx", "cc", "NaN", "relu", "sat", "satfinite", "shiftamt", "sync", "uni"})
_ROLE = re.compile(
    r"\+?(?P<vector>\{)?~?(?P<name>\w+|\[\]|\(\))(?:\.sel)?(?P<counted>\*(?P<length>\d*))?\}?(?:\|(?P<second>\w+))?\??"
)


@dataclass(frozen=True)
class Spelling:
    """An opcode and its modifiers, as written. `"ftz" in spelling` asks for one."""

    opcode: str
    modifiers: tuple[str, ...]
    types: tuple[Type, ...]

    @staticmethod
    @lru_cache(maxsize=8192)
    def of(text: str) -> Spelling:
        opcode, *modifiers = text.split(".")
        for modifier in _REPEATABLE.intersection(modifiers):
            first = modifiers.index(modifier)
            modifiers = [other for index, other in enumerate(modifiers) if other != modifier or index == first]
        return Spelling(opcode, tuple(modifiers), tuple(TYPES[name] for name in modifiers if name in TYPES))

    def __contains__(self, modifier: str) -> bool:
        return modifier in self.modifiers

    def choice(self, choices: str) -> str | None:
        """Which of the modifiers `a|b|c` is present."""
        return _first_among(self.modifiers, choices)

    @property
    def type(self) -> Type:
        return self.types[0]

    @property
    def is_float(self) -> bool:
        return any(each.kind is TypeKind.FLOAT for each in self.types)

    @property
    def vector_length(self) -> int:
        return int((self.choice("v2|v4|v8") or "v1")[1:])

    def __str__(self) -> str:
        return ".".join((self.opcode, *self.modifiers))


@lru_cache(maxsize=2**14)
def _first_among(modifiers: tuple[str, ...], choices: str) -> str | None:
    return next((modifier for modifier in modifiers if modifier in choices.split("|")), None)


class ModifierSlot(NamedTuple):
    choices: tuple[str, ...]
    optional: bool

    @property
    def holds_type(self) -> bool:
        return self.choices[0] in TYPES


class OperandShape(Enum):
    VALUE = auto()
    VECTOR = auto()
    ADDRESS = auto()
    LABEL = auto()
    GROUP = auto()
    CONSTANT = auto()
    ANY = auto()


_UNTYPED_SHAPES = {
    "[]": OperandShape.ADDRESS,
    "()": OperandShape.GROUP,
    "label": OperandShape.LABEL,
    "imm": OperandShape.CONSTANT,
    "any": OperandShape.ANY,
}


@record
class Role:
    """What a form asks of one operand."""

    shape: OperandShape
    type_name: str
    written: bool
    read: bool
    optional: bool
    relaxed: bool
    selects: bool
    length: int | None  # of a vector: None where `.vN` gives it, 0 for any
    second_type_name: str | None

    @classmethod
    def parse(cls, text: str, *, written: bool) -> Role:
        parts = _ROLE.fullmatch(text)
        if parts is None:
            raise ValueError(f"not an operand role: {text!r}")
        return cls(
            shape=OperandShape.VECTOR if parts["vector"] else _UNTYPED_SHAPES.get(parts["name"], OperandShape.VALUE),
            type_name="u32" if parts["name"] == "imm" else parts["name"],
            written=written,
            read=not written or "+" in text,
            optional="?" in text,
            relaxed="~" in text,
            selects=".sel" in text,
            length=int(parts["length"] or 0) if parts["counted"] else None,
            second_type_name=parts["second"],
        )

    def length_in(self, spelling: Spelling) -> int:
        """How many elements the operand has; 0 for any number."""
        if self.shape is not OperandShape.VECTOR:
            return 1
        return spelling.vector_length if self.length is None else self.length

    def type_in(self, spelling: Spelling) -> Type | None:
        """Returns the operand's type, or None for an address, a label or `any`."""
        if self.type_name == "W":
            return TYPES[f"{spelling.type.name[0]}{2 * spelling.type.width}"]
        if self.type_name.startswith("T"):
            return spelling.types[int(self.type_name[1:] or 0)]
        return TYPES.get(self.type_name)


@lru_cache(maxsize=4096)
def _parsed_roles(operands: str) -> tuple[Role, ...]:
    written, _, read = operands.replace(",", " ").rpartition("=")
    return (
        *(Role.parse(text, written=True) for text in written.split()),
        *(Role.parse(text, written=False) for text in read.split()),
    )


class BoundInstruction(Protocol):
    """What the `check` of a form sees."""

    @property
    def opcode(self) -> str: ...

    @property
    def spelling(self) -> Spelling: ...

    @property
    def operands(self) -> tuple[Operand, ...]: ...

    @property
    def roles(self) -> tuple[Role, ...]: ...


@dataclass(frozen=True, eq=False)
class Form:
    """One line of an instruction's syntax.

    A minimum version is a `.version` and a `.target`, with alternatives after `|`, as in "7.8 sm_90 | 8.1 sm_89".
    `since` is the form's, and `minimum_versions` adds one for each choice of modifiers `a|b` that needs more; a key
    with several choices, "v4 b64|f64", needs them all. Where `operands` depend on the spelling, it is a function.
    `constraint` says why a spelling that fills the slots is refused all the same, or gives None.
    `check` does so for an operation whose operands have their roles; it sees the values of constants.
    An `approximate` form gives effects to the operations that it fits, but does not tell all that is legal:
    nothing that begins with its required words is an error for fitting no form.
    """

    pattern: str
    operands: str | Callable[[Spelling], str] = ""
    since: str = ""
    minimum_versions: Mapping[str, str] = field(default_factory=dict)
    effects: Effect = Effect.NONE
    constraint: Callable[[Spelling], str | None] | None = None
    check: Callable[[BoundInstruction], str | None] | None = None
    approximate: bool = False

    @property
    def opcode(self) -> str:
        return self.pattern.partition(" ")[0]

    @cached_property
    def slots(self) -> tuple[ModifierSlot, ...]:
        return tuple(
            ModifierSlot(tuple(word.strip("{}").split("|")), word[0] == "{") for word in self.pattern.split()[1:]
        )

    def all_roles(self, spelling: Spelling) -> tuple[Role, ...]:
        return _parsed_roles(self.operands if isinstance(self.operands, str) else self.operands(spelling))

    def roles_for(self, spelling: Spelling, count: int) -> tuple[Role, ...]:
        """The roles of that many operands: optional ones are left out from the last."""
        roles = self.all_roles(spelling)
        if len(roles) <= count:
            return roles
        left_out = [index for index, role in enumerate(roles) if role.optional][count - len(roles) :]
        return tuple(role for index, role in enumerate(roles) if index not in left_out)

    def spells(self, spelling: Spelling) -> bool:
        free = list(self.slots)
        last_type_slot = -1
        for modifier in spelling.modifiers:
            first = last_type_slot + 1 if modifier in TYPES else 0
            index = next((index for index in range(first, len(free)) if modifier in free[index].choices), None)
            if index is None:
                return False
            if modifier in TYPES:
                last_type_slot = index
            free[index] = ModifierSlot((), optional=True)
        return all(slot.optional for slot in free) and not (self.constraint and self.constraint(spelling))


Check: TypeAlias = Callable[[BoundInstruction], str | None]


def constant_within(operation: BoundInstruction, index: int, noun: str, allowed: range) -> str | None:
    """Returns the error for that operand, if it is there and is a constant outside the range."""
    operand = operation.operands[index] if index < len(operation.operands) else None
    if not isinstance(operand, Integer) or operand.value in allowed:
        return None
    if len(allowed) == 1:
        return f"{noun} must be {allowed[0]}, not {operand.value}"
    if operand.value % allowed.step:
        return f"{noun} must be a multiple of {allowed.step}, not {operand.value}"
    return f"{noun} must be from {allowed[0]} to {allowed[-1]}, not {operand.value}"


def limits(by_index: Mapping[int, tuple[str, range]]) -> Check:
    def check(operation: BoundInstruction) -> str | None:
        causes = (constant_within(operation, index, *limit) for index, limit in by_index.items())
        return next(filter(None, causes), None)

    return check
