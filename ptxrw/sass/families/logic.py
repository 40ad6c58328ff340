"""Logic, shifts and bit fields, and the comparisons of integers."""

import operator
from collections.abc import Sequence
from functools import cache
from itertools import permutations

from ptxrw.ir.arithmetic import (
    PERMUTATION_MODES,
    at_most,
    highest_bit,
    looked_up,
    low_bits,
    ones_in,
    permuted,
    permuted_by_mode,
    reversed_bits,
)
from ptxrw.ir.effects import Trait
from ptxrw.sass.builder import SassBuilder
from ptxrw.sass.forms import Mnemonic, SassForm
from ptxrw.sass.operands import SassOperand
from ptxrw.sass.table import computes, instruction
from ptxrw.terms.term import Term, concat, constant, select, symbol
from ptxrw.terms.walk import subterms

_CONNECTIVES = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}
_RELATIONS = "EQ|NE|LT|LE|GT|GE"
_MODES = "|".join(PERMUTATION_MODES).upper()


def simplest_logic(table: int, inputs: Sequence[Term]) -> Term:
    """Returns the smallest of the Shannon expansions of a truth table, in each order of its three inputs."""
    return _expansion(table, _best_order(table), inputs)


@cache
def _best_order(table: int) -> tuple[int, ...]:
    inputs = [symbol(name, 32) for name in "abc"]
    return min(permutations(range(3)), key=lambda order: len(list(subterms([_expansion(table, order, inputs)]))))


def _expansion(table: int, order: tuple[int, ...], inputs: Sequence[Term]) -> Term:
    rows = (sum((row >> 2 - place & 1) << 2 - old for place, old in enumerate(order)) for row in range(8))
    reordered = constant(sum((table >> old & 1) << new for new, old in enumerate(rows)), 8)
    return looked_up(reordered, [inputs[each] for each in order], inputs[0].width)


@instruction(SassForm("LOP3|ULOP3 LUT {PAND}", "p?, r = v, v, v, i, p"))
def any_logic(builder: SassBuilder) -> None:
    value = simplest_logic(builder.constant(5), [builder.read(index) for index in (2, 3, 4)])
    nonzero, other = ~value.equals(0), builder.read(6)
    builder.write(1, value)
    builder.write(0, nonzero & other if builder.mnemonic.has("PAND") else nonzero | other)


def _truth(builder: SassBuilder, index: int) -> Term:
    operand = builder.operand(index)
    is_sign = operand == SassOperand(operand.core, suffixes=("SIGN",))
    return builder.bare(index).sign if is_sign else builder.scope.predicate(operand)


@instruction(SassForm("PLOP3|UPLOP3 LUT", "p, p = any, any, any, i, i"))
def predicate_logic(builder: SassBuilder) -> None:
    inputs = [_truth(builder, index) for index in (2, 3, 4)]
    for index in (0, 1):
        builder.write(index, simplest_logic(builder.constant(5 + index), inputs))


@instruction(
    SassForm(f"ISETP|UISETP {_RELATIONS} {{U32|U64|S64}} AND|OR|XOR", "p, p = v, v, p"),
    SassForm(f"ISETP|UISETP {_RELATIONS} {{U32}} AND|OR|XOR EX", "p, p = v, v, p, p"),
)
def compare(builder: SassBuilder) -> None:
    """With `.EX` these are high words, and where they are equal the last operand has the answer for the low ones."""
    mnemonic = builder.mnemonic
    a, b = (builder.read(index, 64 if mnemonic.choice("U64|S64") else 32) for index in (2, 3))
    signed, relation = not mnemonic.choice("U32|U64"), mnemonic.choice(_RELATIONS) or ""
    basic = {"EQ": a.equals(b), "LT": a.less(b, signed=signed), "GT": a.greater(b, signed=signed)}
    holds = (basic | {"NE": ~basic["EQ"], "GE": ~basic["LT"], "LE": ~basic["GT"]})[relation]
    if mnemonic.has("EX"):
        holds = select(a.equals(b), builder.read(5), constant(relation == "NE", 1) if relation in "EQ NE" else holds)
    connective = _CONNECTIVES[mnemonic.choice("AND|OR|XOR") or ""]
    builder.write(0, connective(holds, builder.read(4)))
    builder.write(1, connective(~holds, builder.read(4)))


@computes(SassForm("SHF|USHF L|R {W} U32|S32|U64|S64 {HI}", "r = v, v, v"))
def funnel_shift(mnemonic: Mnemonic, low: Term, amount: Term, high: Term) -> Term:
    """Shifts a pair of words by at most the width of the type. Two of the four results need only one word."""
    most, signed = 64 if mnemonic.choice("U64|S64") else 32, mnemonic.choice("S32|S64") is not None
    if mnemonic.has("W"):
        amount = amount.bits(0, most.bit_length() - 1).resized(32)
    if mnemonic.has("L") != mnemonic.has("HI"):
        return low << amount if mnemonic.has("L") else high.shifted_right(amount, signed=signed)
    both, amount = concat([low, high]), (amount if most == 64 or mnemonic.has("W") else at_most(amount, 32)).resized(64)
    return (both << amount).bits(32, 32) if mnemonic.has("L") else both.shifted_right(amount, signed=signed).bits(0, 32)


@computes(SassForm(f"PRMT|UPRMT {{{_MODES}}}", "r = v, v, v"), traits=Trait.REPACKS)
def permute(mnemonic: Mnemonic, a: Term, control: Term, b: Term) -> Term:
    mode = mnemonic.choice(_MODES)
    return permuted_by_mode(mode.lower(), a, b, control) if mode else permuted(a, b, control)


@computes(SassForm("POPC|UPOPC", "r = v"))
def count_ones(_: Mnemonic, a: Term) -> Term:
    return ones_in(a)


@computes(SassForm("FLO|UFLO {U32} {SH}", "r = v"))
def find_highest_bit(mnemonic: Mnemonic, a: Term) -> Term:
    return highest_bit(a, signed=not mnemonic.has("U32"), from_the_top=mnemonic.has("SH"))


@computes(SassForm("BREV|UBREV", "r = v"))
def reverse_bits(_: Mnemonic, a: Term) -> Term:
    return reversed_bits(a)


def _count(mnemonic: Mnemonic, value: Term) -> Term:
    return value.bits(0, 5).resized(32) if mnemonic.has("W") else at_most(value, 32)


@computes(SassForm("SGXT|USGXT {W} {U32}", "r = v, v"))
def extend(mnemonic: Mnemonic, a: Term, length: Term) -> Term:
    return low_bits(a, _count(mnemonic, length), signed=not mnemonic.has("U32"))


@computes(SassForm("BMSK|UBMSK {W}", "r = v, v"))
def make_mask(mnemonic: Mnemonic, start: Term, length: Term) -> Term:
    return low_bits(constant(-1, 32), _count(mnemonic, length)) << _count(mnemonic, start)
