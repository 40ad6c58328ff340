"""The operands of machine instructions, as nvdisasm spells them."""

import re
from functools import lru_cache
from typing import TypeAlias

from ptxrw.records import record


@record
class RegisterName:
    file: str  # R, UR, P, UP, or B for the convergence barriers
    number: int | None  # None for RZ and URZ, which are zero, and for PT and UPT, which are true

    @property
    def is_predicate(self) -> bool:
        return self.file in ("P", "UP")


@record
class Immediate:
    value: int


@record
class Decimal:
    """A float, or a count. Its text does not give a NaN's payload, which `SassBuilder.immediate_field` has."""

    text: str


@record
class Location:
    """The sum in brackets, as in `[R2.64+UR4+0x10]`, `gdesc[UR4]` or `c[0x3][R2+0x8]`."""

    registers: tuple["SassOperand", ...]
    offset: int
    prefix: str = ""  # the word before the brackets
    selector: "SassOperand | None" = None  # in the first of two pairs of brackets: a bank, or a cache policy


@record
class CodeLabel:
    name: str


@record
class AddressHalf:
    """Half of an address that the loader fills in: that of a symbol, or of a label in the function of that name."""

    is_high: bool
    name: str
    label: str | None
    addend: int


@record
class Keyword:
    """Any other operand, such as `SR_TID.X`, `PR` or `gsb0`."""

    text: str


Core: TypeAlias = RegisterName | Immediate | Decimal | Location | CodeLabel | AddressHalf | Keyword


@record
class SassOperand:
    """`-|R2|.H0_H0` is the core `R2`, with a sign, bars and a suffix."""

    core: Core
    sign: str = ""  # "-", "~" or "!"
    is_absolute: bool = False
    suffixes: tuple[str, ...] = ()

    @property
    def is_plain(self) -> bool:
        return not (self.sign or self.is_absolute or self.suffixes)


_OPERAND = re.compile(r"(?:\[[^]]*\](?: (?=\[))?|\((?:[^()]|\([^()]*\))*\)|[^\s,])+")
_HEXADECIMAL = re.compile(r"-?0x[0-9a-f]+")
_DECIMAL = re.compile(r"[-+]?(?:INF|[QS]?NAN|\d+(?:\.\d*)?(?:e[-+]?\d+)?)")
_LABEL = re.compile(r"`\(([^()\s]+)\)")
_HALF = re.compile(r"32@(lo|hi)\(\(?([^()\s]+)(?: \+ (?:(\S+)@srel|(0x[0-9a-f]+)))?\)?\)")
_DECORATED = re.compile(r"([-~!]?)(\|?)(\w*(?:\[[^]]*\] ?)+|\w+)((?:\.\w+)*)\2((?:\.\w+)*)")
_REGISTER = re.compile(r"(U?R)(?:Z|(\d+))|(U?P)(?:T|(\d))|(B)(\d+)")
_LOCATION = re.compile(r"(\w*)(?:\[([^]]*)\] ?)?\[([^]]*)\]")


def parse_operands(text: str) -> tuple[SassOperand, ...]:
    return tuple(map(parse_operand, _OPERAND.findall(text)))


@lru_cache(maxsize=1 << 14)
def parse_operand(text: str) -> SassOperand:
    if _HEXADECIMAL.fullmatch(text):
        return SassOperand(Immediate(int(text, 16)))
    if _DECIMAL.fullmatch(text):
        return SassOperand(Decimal(text))
    if label := _LABEL.fullmatch(text):
        return SassOperand(CodeLabel(label[1]))
    if half := _HALF.fullmatch(text):
        return SassOperand(AddressHalf(half[1] == "hi", half[2], half[3], int(half[4] or "0", 16)))
    if (parts := _DECORATED.fullmatch(text)) and (core := _register(parts[3]) or _location(parts[3])):
        # `.reuse` only asks for the operand cache.
        suffixes = tuple(each for each in (parts[4] + parts[5]).split(".")[1:] if each != "reuse")
        return SassOperand(core, parts[1], bool(parts[2]), suffixes)
    return SassOperand(Keyword(text))


def _register(text: str) -> RegisterName | None:
    if not (match := _REGISTER.fullmatch(text)):
        return None
    file, *number = filter(None, match.groups())
    return RegisterName(file, int(number[0]) if number else None)


def _location(text: str) -> Location | None:
    if not (match := _LOCATION.fullmatch(text)):
        return None
    addends = [parse_operand(each.strip()) for each in match[3].split("+")]
    offset = sum(each.core.value for each in addends if isinstance(each.core, Immediate))
    others = tuple(each for each in addends if not isinstance(each.core, Immediate))
    return Location(others, offset, match[1], parse_operand(match[2]) if match[2] else None)
