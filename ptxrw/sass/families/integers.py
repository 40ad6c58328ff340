"""Integer arithmetic. The uniform datapath has the same instructions, with a `U` before their names.

A sum with a carry is worked out in 64 bits, and both its word and its carry are slices of that one term.
"""

from collections.abc import Sequence
from functools import partial

from ptxrw.ir.arithmetic import absolute, distance, lane_products, lanewise, maximum, minimum, saturated
from ptxrw.ir.recorder import NoMeaningError
from ptxrw.ir.types import TYPES, Type
from ptxrw.sass.builder import SassBuilder
from ptxrw.sass.forms import Mnemonic, SassForm
from ptxrw.sass.operands import Immediate
from ptxrw.sass.table import computes, instruction
from ptxrw.terms.term import FALSE, Term, any_of, concat, constant, select

_LANES = "U32|S32|U16x2|S16x2|U8x4|S8x4"

Addend = tuple[str, Term]
"""A value and its sign. `-` adds the complement and one, so it carries even where the value is zero."""


def _addend(builder: SassBuilder, index: int, width: int = 32) -> Addend:
    operand = builder.operand(index)
    if operand.is_absolute or operand.suffixes or operand.sign == "!":
        raise NoMeaningError
    return operand.sign, builder.bare(index, width)


def _plain_sum(addends: Sequence[Addend], carries: Sequence[Term]) -> Term:
    total = constant(0, addends[0][1].width)
    for sign, value in sorted(addends, key=lambda addend: addend[0] == "-"):
        total = total - value if sign == "-" else total + (~value if sign == "~" else value)
    for carry in carries:
        total += carry.resized(total.width)
    return total


def _add(builder: SassBuilder, addends: Sequence[Addend], carries: Sequence[Term], outputs: Sequence[int]) -> None:
    """Writes a sum of words. Three addends can carry twice, and two predicates then count that between them."""
    wanted = [index for index in outputs if not builder.is_discarded(index)]
    if not wanted:
        builder.write(0, _plain_sum(addends, carries))
        return
    width = addends[0][1].width
    wide = [("", (~value if sign else value).resized(2 * width) + int(sign == "-")) for sign, value in addends]
    total = _plain_sum(wide, carries)
    builder.write(0, total.bits(0, width))
    once, twice = total.bit(width), total.bit(width + 1) if sum(value.value != 0 for _, value in wide) > 2 else FALSE
    if wanted[0] != outputs[0]:
        raise NoMeaningError
    for index, carry in zip(wanted, (once | twice, twice), strict=False):
        builder.write(index, carry)


@instruction(
    SassForm("IADD3|UIADD3 {64}", "r, p?, p? = v, v, v"),
    SassForm("IADD3|UIADD3 {64} X", "r, p?, p? = v, v, v, p, p"),
)
def add_three(builder: SassBuilder) -> None:
    addends = [_addend(builder, index, 64 if builder.mnemonic.has("64") else 32) for index in (3, 4, 5)]
    _add(builder, addends, [builder.read(index) for index in range(6, len(builder.operands))], (1, 2))


@instruction(SassForm("IADD {64}", "r, p? = v, v"), SassForm("IADD {64} X", "r, p? = v, v, p"))
def add_two(builder: SassBuilder) -> None:
    addends = [_addend(builder, index, 64 if builder.mnemonic.has("64") else 32) for index in (2, 3)]
    _add(builder, addends, [builder.read(4)] if builder.mnemonic.has("X") else [], (1,))


@instruction(SassForm("VIADD|UVIADD", "r = v, v"))
def add_words(builder: SassBuilder) -> None:
    builder.write(0, _plain_sum([_addend(builder, 1), _addend(builder, 2)], ()))


def _lanes(builder: SassBuilder, index: int, width: int = 32) -> Term:
    """Reads packed lanes, which have no sign."""
    if not builder.operand(index).is_plain:
        raise NoMeaningError
    return builder.read(index, width)


@instruction(SassForm("VIADD 16x2|U8x4", "r = v, v"))
def add_lanes(builder: SassBuilder) -> None:
    """A sign applies to each lane."""
    lanes, second = TYPES["u16x2" if builder.mnemonic.has("16x2") else "u8x4"], _addend(builder, 2)
    if second[0] not in ("", "-"):
        raise NoMeaningError
    builder.write(0, lanewise(lanes, Term.__sub__ if second[0] else Term.__add__, _lanes(builder, 1), second[1]))


@instruction(SassForm("VIADD|UVIADD S32 ISAT", "r = v, v"))
def add_and_saturate(builder: SassBuilder) -> None:
    """A sign negates the exact value, so the least integer becomes positive."""
    addends = [(sign, value.resized(64, signed=True)) for sign, value in (_addend(builder, 1), _addend(builder, 2))]
    builder.write(0, saturated(_plain_sum(addends, ()), 32, signed=True))


@instruction(
    SassForm("IMAD|UIMAD {MOV|IADD|SHL} {U32}", "r = v, v, v"),
    SassForm("IMAD|UIMAD {U32} X", "r = v, v, v, p"),
)
def multiply_add(builder: SassBuilder) -> None:
    """`.MOV`, `.IADD` and `.SHL` only say what the operands make of it."""
    a, b = builder.read(1), builder.read(2)
    is_shift = builder.mnemonic.has("SHL") and b.value is not None and b.value.bit_count() == 1
    product = a << (b.value or 0).bit_length() - 1 if is_shift else a * b
    carries = [builder.read(4)] if builder.mnemonic.has("X") else []
    builder.write(0, _plain_sum([("", product), _addend(builder, 3)], carries))


@instruction(
    SassForm("IMAD|UIMAD WIDE|HI {U32}", "r, p? = v, v, v"),
    SassForm("IMAD|UIMAD WIDE|HI {U32} X", "r, p? = v, v, v, p"),
)
def multiply_add_wide(builder: SassBuilder) -> None:
    """The addend is a pair of registers, even where only the high word is kept."""
    if isinstance(builder.operand(4).core, Immediate):
        raise NoMeaningError
    mnemonic = builder.mnemonic
    a, b = (_lanes(builder, index).resized(64, signed=not mnemonic.has("U32")) for index in (2, 3))
    sign, addend = _addend(builder, 4, 64)
    carries = [builder.read(5)] if mnemonic.has("X") else []
    partial_sum = _plain_sum([("", a * b), (sign, addend)], ())
    total = _plain_sum([("", partial_sum)], carries)
    builder.write(0, total.bits(32, 32) if mnemonic.has("HI") else total)
    carried = ~(a * b).less(addend) if sign == "-" else partial_sum.less(a * b)
    builder.write(1, any_of([carried, total.less(partial_sum)]))


@instruction(
    SassForm("LEA|ULEA", "r, p? = v, v, i"),
    SassForm("LEA|ULEA X", "r, p? = v, v, i, p"),
    SassForm("LEA|ULEA HI", "r, p? = v, v, v, i"),
    SassForm("LEA|ULEA HI X", "r, p? = v, v, v, i, p"),
    SassForm("LEA|ULEA HI SX32", "r, p? = v, v, i"),
    SassForm("LEA|ULEA HI SX32 X", "r, p? = v, v, i, p"),
)
def shift_add(builder: SassBuilder) -> None:
    """Adds one word of a 64-bit value that is shifted left. The sign of the first source applies to that word."""
    mnemonic, last = builder.mnemonic, len(builder.operands) - 1
    carries = [builder.read(last)] if mnemonic.has("X") else []
    amount = builder.constant(last - len(carries))
    sign, low = _addend(builder, 2)
    if mnemonic.has("HI"):
        whole = low.resized(64, signed=True) if mnemonic.has("SX32") else concat([low, _lanes(builder, 4)])
        word = (whole << amount).bits(32, 32)
    else:
        word = low << amount
    _add(builder, [(sign, word), _addend(builder, 3)], carries, (1,))


@computes(SassForm("IABS|UIABS", "r = v"))
def magnitude(_: Mnemonic, a: Term) -> Term:
    return absolute(a)


def _lane_type(mnemonic: Mnemonic) -> Type:
    return TYPES[(mnemonic.choice(f"{_LANES}|U64|S64") or "S32").lower()]


def _extreme(mnemonic: Mnemonic, wants_least: Term, first: Term, *others: Term) -> Term:
    """Returns the least or the greatest of the values of one lane."""
    signed = _lane_type(mnemonic).signed
    for other in others:
        first = select(wants_least, minimum(first, other, signed=signed), maximum(first, other, signed=signed))
    return maximum(first, constant(0, first.width), signed=True) if mnemonic.has("RELU") else first


@instruction(
    SassForm(f"IMNMX|VIMNMX|UVIMNMX {{{_LANES}}} {{RELU}}", "r = v, v, p"),
    SassForm(f"VIMNMX3 {{{_LANES}}} {{RELU}}", "r = v, v, v, p"),
)
def extreme(builder: SassBuilder) -> None:
    last = len(builder.operands) - 1
    pick = partial(_extreme, builder.mnemonic, builder.read(last))
    builder.write(0, lanewise(_lane_type(builder.mnemonic), pick, *(_lanes(builder, each) for each in range(1, last))))


@instruction(
    SassForm(f"VIMNMX {{{_LANES}}} {{RELU}}", "r, p, p = v, v, p"),
    SassForm("IMNMX|UIMNMX U64|S64", "p, p, r = v, v, p, p"),
)
def extreme_with_predicates(builder: SassBuilder) -> None:
    """From sm_100 on, predicates may also say which source was picked. That has no meaning here."""
    is_wide = builder.mnemonic.choice("U64|S64")
    target, *predicates = (2, 0, 1) if is_wide else (0, 1, 2)
    if not all(map(builder.is_discarded, predicates)) or (is_wide and builder.read(6) is not FALSE):
        raise NoMeaningError
    lanes, pick = _lane_type(builder.mnemonic), partial(_extreme, builder.mnemonic, builder.read(5))
    builder.write(target, lanewise(lanes, pick, *(_lanes(builder, each, lanes.width) for each in (3, 4))))


@instruction(SassForm(f"VIADDMNMX {{{_LANES}}} {{RELU}}", "r = v, v, v, p"))
def extreme_of_sum(builder: SassBuilder) -> None:
    lanes, pick = _lane_type(builder.mnemonic), partial(_extreme, builder.mnemonic, builder.read(4))
    if lanes.lanes == 1:
        total = _plain_sum([_addend(builder, 1), _addend(builder, 2)], ())
    else:
        total = lanewise(lanes, Term.__add__, _lanes(builder, 1), _lanes(builder, 2))
    builder.write(0, lanewise(lanes, pick, total, _lanes(builder, 3)))


@computes(SassForm("IDP 4A U8|S8 U8|S8", "r = v, v, v"), SassForm("IDP 2A LO|HI U16|S16 U8|S8", "r = v, v, v"))
def dot_product(mnemonic: Mnemonic, a: Term, b: Term, c: Term) -> Term:
    a_type, b_type = (TYPES[each.lower()] for each in mnemonic.modifiers[-2:])
    b_lanes = b.split(8)[2 if mnemonic.has("HI") else 0 :]
    return lane_products(a.split(a_type.width), b_lanes, c, signed=(a_type.signed, b_type.signed))


@computes(SassForm("VABSDIFF {U32}", "r = v, v, v"))
def add_distance(mnemonic: Mnemonic, a: Term, b: Term, c: Term) -> Term:
    return c + distance(a, b, signed=not mnemonic.has("U32"))


@computes(SassForm("VABSDIFF4 {U8} {ACC}", "r = v, v, v"))
def byte_distances(mnemonic: Mnemonic, a: Term, b: Term, c: Term) -> Term:
    distances = lanewise(TYPES["u8x4"], partial(distance, signed=not mnemonic.has("U8")), a, b)
    if mnemonic.has("ACC"):
        return sum((each.resized(32) for each in distances.split(8)), c)
    return distances
