"""Video instructions: arithmetic on selected bytes and halves, one at a time or in all lanes.

No current GPU has the scalar ones, and ptxas's emulation of them departs from the ISA in the later steps: .min and
.max, merging into a part of the destination, .sat before .add, and the scaling and saturation of `vmad`.
Those forms have no meaning here.
"""

import operator
import re
from collections.abc import Callable

from ptxrw.ir.arithmetic import absolute, at_most, maximum, minimum, saturated
from ptxrw.ir.types import TYPES
from ptxrw.isa.builder import NoMeaningError, StepBuilder, value_of
from ptxrw.isa.forms import BoundInstruction, Form, Spelling
from ptxrw.isa.operands import Negated, Operand, Selected
from ptxrw.isa.table import instruction, opaque
from ptxrw.syntax.tree import Integer
from ptxrw.terms.term import Term, concat, select

_EXACT_WIDTH = 34  # holds any sum or difference of 32-bit values, signed or not
_PART_WIDTHS = {"b": 8, "h": 16}

_TWO_TYPES = "u32|s32 u32|s32"
_THREE_TYPES = f"{_TWO_TYPES} u32|s32"
_SECOND_STEPS = "add|min|max"

_COMPARISONS: dict[str, Callable[[Term, Term], Term]] = {
    "eq": lambda a, b: a.equals(b),
    "ne": lambda a, b: ~a.equals(b),
    "lt": lambda a, b: a.less(b, signed=True),
    "le": lambda a, b: ~b.less(a, signed=True),
    "gt": lambda a, b: b.less(a, signed=True),
    "ge": lambda a, b: ~a.less(b, signed=True),
}
_COMPARISON = "|".join(_COMPARISONS)
_OPERATIONS: dict[str, Callable[[Term, Term], Term]] = {
    "add": operator.add,
    "sub": operator.sub,
    "absdiff": lambda a, b: absolute(a - b),
    "min": lambda a, b: minimum(a, b, signed=True),
    "max": lambda a, b: maximum(a, b, signed=True),
    "avrg": lambda a, b: select((a + b).sign, a + b, a + b + 1).shifted_right(1, signed=True),
    "shl": operator.lshift,
    "shr": lambda a, b: a.shifted_right(b, signed=True),
}

# The selectors that destinations and sources may carry, by the number of lanes.
_PART = ("b[0-3]|h[01]", "one of .b0 to .b3, .h0 or .h1")
_SELECTORS = {
    1: (_PART, _PART),
    2: (("h(?:0|1|10)", ".h0, .h1 or .h10"), ("h[0-3]{2}", ".hXY with two digits from 0 to 3")),
    4: (("b(?=.)3?2?1?0?", "falling digits of .b3210"), ("b[0-7]{4}", ".bXYZW with four digits from 0 to 7")),
}


def _lane_count(spelling: Spelling) -> int:
    """`vadd` has one, `vadd2` two and `vadd4` four."""
    return int(spelling.opcode[-1]) if spelling.opcode[-1].isdigit() else 1


def _without_minus(operand: Operand) -> Operand:
    return operand.operand if isinstance(operand, Negated) else operand


def _selector(operand: Operand) -> str:
    selected = _without_minus(operand)
    return selected.selector if isinstance(selected, Selected) else ""


def _selector_constraint(spelling: Spelling, operands: tuple[Operand, ...]) -> str | None:
    destination, source = _SELECTORS[_lane_count(spelling)]
    for operand, (pattern, description) in zip(operands, (destination, source, source), strict=False):
        if _selector(operand) and not re.fullmatch(pattern, _selector(operand)):
            return f".{_selector(operand)} is no selector here: write {description}"
    return "the last operand takes no selector" if operands[3:] and _selector(operands[3]) else None


def _merge_constraint(spelling: Spelling, operands: tuple[Operand, ...]) -> str | None:
    can_merge = len(operands) == 4 and spelling.opcode != "vmad" and not spelling.choice(_SECOND_STEPS)
    if _selector(operands[0]) and not can_merge and _lane_count(spelling) == 1:
        return "a selector on the destination needs a fourth operand to merge into, and no second operation"
    return None


def _constant_constraint(spelling: Spelling, operands: tuple[Operand, ...]) -> str | None:
    has_constant = any(isinstance(operand, Integer) for operand in operands)
    return f"`{spelling.opcode}` takes only registers" if has_constant and _lane_count(spelling) > 1 else None


def _negation_constraint(spelling: Spelling, operands: tuple[Operand, ...]) -> str | None:
    negated = [isinstance(operand, Negated) for operand in operands]
    if not any(negated):
        return None
    if spelling.opcode != "vmad" or negated[0]:
        return "only the sources of `vmad` may be negated"
    _, minus_a, minus_b, minus_c = negated
    if [minus_a != minus_b, minus_c, "po" in spelling].count(True) > 1:
        return "a negated product, a negated last operand and .po exclude each other"
    return None


def _constraint(spelling: Spelling, operands: tuple[Operand, ...]) -> str | None:
    rules = (_selector_constraint, _merge_constraint, _constant_constraint, _negation_constraint)
    return next(filter(None, (rule(spelling, operands) for rule in rules)), None)


def _check(operation: BoundInstruction) -> str | None:
    return _constraint(operation.spelling, operation.operands)


def _form(pattern: str, operands: str, since: str = "2.0 sm_20") -> Form:
    return Form(pattern, operands.replace("u32", "u32.sel"), since, check=_check)


def _words(builder: StepBuilder) -> list[Term]:
    """The sources, before their selectors and minus signs."""
    if _constraint(builder.spelling, builder.operands):
        raise NoMeaningError
    return [value_of(_whole(operand), TYPES["b32"]) for operand in builder.operands[1:]]


def _whole(operand: Operand) -> Operand:
    selected = _without_minus(operand)
    return selected.register if isinstance(selected, Selected) else selected


def _parts(builder: StepBuilder, words: list[Term], width: int) -> list[Term]:
    """The first two sources of a scalar instruction, selected and extended."""
    parts = []
    for word, operand, word_type in zip(words, builder.operands[1:], builder.spelling.types[-2:], strict=False):
        selector = _selector(operand)
        part = word.split(_PART_WIDTHS[selector[0]])[int(selector[1])] if selector else word
        parts.append(part.resized(width, signed=word_type.signed))
    return parts


def _first_step(spelling: Spelling, a: Term, b: Term, result_width: int) -> Term:
    if comparison := spelling.choice(_COMPARISON):
        return _COMPARISONS[comparison](a, b).resized(a.width)
    exact = _OPERATIONS[spelling.opcode[1:].rstrip("24")](a, b)
    signed = spelling.type.signed
    return saturated(exact, result_width, signed=signed).resized(a.width, signed=signed) if "sat" in spelling else exact


_SCALAR_PATTERNS = [
    *(f"v{name} {_THREE_TYPES} {{sat}}" for name in ("add", "sub", "absdiff", "min", "max")),
    *(f"v{name} {_TWO_TYPES} u32 {{sat}} clamp|wrap" for name in ("shl", "shr")),
    f"vset {_TWO_TYPES} {_COMPARISON}",
]
_BINARY, _TERNARY = "u32 = u32, u32", "u32 = u32, u32, u32"

opaque(
    *(_form(f"{pattern} {{min|max}}", _TERNARY) for pattern in _SCALAR_PATTERNS),
    _form(f"vmad {_THREE_TYPES} {{po}} sat {{shr7|shr15}}", _TERNARY),
    _form(f"vmad {_THREE_TYPES} {{po}} shr7|shr15", _TERNARY),
)


@instruction(
    *(_form(pattern, _BINARY) for pattern in _SCALAR_PATTERNS),
    *(_form(f"{pattern} add", _TERNARY) for pattern in _SCALAR_PATTERNS),
)
def scalar(builder: StepBuilder) -> None:
    spelling, words = builder.spelling, _words(builder)
    if "sat" in spelling and "add" in spelling:
        raise NoMeaningError
    a, b = _parts(builder, words, _EXACT_WIDTH)
    if mode := spelling.choice("clamp|wrap"):
        b = at_most(b, 32) if mode == "clamp" else b.bits(0, 5).resized(b.width)
    value = _first_step(spelling, a, b, 32).resized(32)
    builder.write(0, value + words[2] if "add" in spelling else value)


@instruction(_form(f"vmad {_THREE_TYPES} {{po}}", _TERNARY))
def scalar_multiply_add(builder: StepBuilder) -> None:
    words = _words(builder)
    a, b = _parts(builder, words, 32)
    minus_a, minus_b, minus_c = (isinstance(operand, Negated) for operand in builder.operands[1:])
    product = -(a * b) if minus_a != minus_b else a * b
    builder.write(0, (product - words[2] if minus_c else product + words[2]) + int("po" in builder.spelling))


_LANE_PATTERNS = {
    **dict.fromkeys(("add", "sub", "avrg", "absdiff", "min", "max"), f"{_THREE_TYPES} {{sat|add}}"),
    "set": f"{_TWO_TYPES} {_COMPARISON} {{add}}",
}


def _lane_numbers(operand: Operand, default: range) -> list[int]:
    """A selector names the highest lane first."""
    return [int(digit) for digit in reversed(_selector(operand)[1:])] or list(default)


@instruction(
    *(
        _form(f"v{name}{count} {rest}", _TERNARY, "3.0 sm_30")
        for name, rest in _LANE_PATTERNS.items()
        for count in (2, 4)
    )
)
def in_all_lanes(builder: StepBuilder) -> None:
    spelling, (a, b, c) = builder.spelling, _words(builder)
    count = _lane_count(spelling)
    width = 32 // count
    pool = concat([a, b]).split(width)
    a_numbers = _lane_numbers(builder.operands[1], range(count))
    b_numbers = _lane_numbers(builder.operands[2], range(count, 2 * count))
    total, merged = c, c.split(width)
    for lane in _lane_numbers(builder.operands[0], range(count)):
        a_lane = pool[a_numbers[lane]].resized(32, signed=spelling.types[-2].signed)
        b_lane = pool[b_numbers[lane]].resized(32, signed=spelling.types[-1].signed)
        value = _first_step(spelling, a_lane, b_lane, width)
        total, merged[lane] = total + value, value.resized(width)
    builder.assign(_whole(builder.operands[0]), total if "add" in spelling else concat(merged))
