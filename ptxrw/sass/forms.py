"""The notation for machine instructions: `SassForm("IADD3|UIADD3 X", "r, p?, p? = v, v, v, p, p")`.

The pattern has the opcodes and then the modifiers, in any order. `A|B` is exactly one of them, and `{A|B}` at most one.
A modifier with `*` or `\\d` in it is a regular expression. An instruction with any other modifier does not fit.

The operands before `=` are written. One that ends in `?` may be missing, and keeps its index even then.

    r        a register, uniform or not          v        a register, an immediate or a constant
    p        a predicate, uniform or not         i        an immediate
    []       a location in brackets              label    a place in the code
    any      any operand                         other words stand for themselves, as `PR` does
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ptxrw.sass.operands import (
    AddressHalf,
    CodeLabel,
    Core,
    Decimal,
    Immediate,
    Keyword,
    Location,
    RegisterName,
    SassOperand,
)


class Mnemonic(str):
    """An opcode with its modifiers, as in `IMAD.WIDE.U32`."""

    @cached_property
    def opcode(self) -> str:
        return self.partition(".")[0]

    @cached_property
    def modifiers(self) -> tuple[str, ...]:
        return tuple(self.split(".")[1:])

    def has(self, modifier: str) -> bool:
        return modifier in self.modifiers

    def choice(self, choices: str) -> str | None:
        """Returns the first of its modifiers that is among `A|B|C`."""
        return next((each for each in self.modifiers if re.fullmatch(choices, each)), None)


def _is_register(core: Core) -> bool:
    return isinstance(core, RegisterName) and core.file in ("R", "UR")


def _is_value(core: Core) -> bool:
    is_constant = isinstance(core, Location) and core.prefix == "c"
    return is_constant or _is_register(core) or isinstance(core, Immediate | Decimal | AddressHalf | CodeLabel)


_ROLES: dict[str, Callable[[Core], bool]] = {
    "r": _is_register,
    "v": _is_value,
    "p": lambda core: isinstance(core, RegisterName) and core.is_predicate,
    "i": lambda core: isinstance(core, Immediate | Decimal),
    "[]": lambda core: isinstance(core, Location),
    "label": lambda core: isinstance(core, CodeLabel),
    "any": lambda _: True,
}


@dataclass(frozen=True, eq=False)
class SassForm:
    pattern: str
    operands: str = ""

    @property
    def opcodes(self) -> list[str]:
        return self.pattern.split()[0].split("|")

    @cached_property
    def roles(self) -> list[str]:
        return self.operands.replace("=", " ").replace(",", " ").split()

    @cached_property
    def destinations(self) -> int:
        """How many of the operands are written."""
        written, equals, _ = self.operands.partition("=")
        return len(written.split(",")) if equals else 0

    def allows(self, mnemonic: Mnemonic) -> bool:
        left = list(mnemonic.modifiers)
        for group in sorted(self.pattern.split()[1:], key=lambda each: each.startswith("{")):
            if found := next((each for each in left if re.fullmatch(group.strip("{}"), each)), None):
                left.remove(found)
            elif not group.startswith("{"):
                return False
        return not left

    def aligned(self, operands: Sequence[SassOperand]) -> tuple[SassOperand | None, ...] | None:
        """Returns an operand or None for each role, if they fit."""
        return _aligned(self.roles, operands)


def _aligned(roles: Sequence[str], operands: Sequence[SassOperand]) -> tuple[SassOperand | None, ...] | None:
    if not roles:
        return None if operands else ()
    role = roles[0].removesuffix("?")
    fits = operands and (_ROLES[role](operands[0].core) if role in _ROLES else operands[0].core == Keyword(role))
    if fits and (rest := _aligned(roles[1:], operands[1:])) is not None:
        return operands[0], *rest
    if roles[0].endswith("?") and (rest := _aligned(roles[1:], operands)) is not None:
        return None, *rest
    return None
