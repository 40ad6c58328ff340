"""Logic and shifts."""

from ptxrw.ir.arithmetic import at_most, looked_up
from ptxrw.ir.symbols import Register
from ptxrw.isa.builder import StepBuilder
from ptxrw.isa.forms import BoundInstruction, Form, Spelling
from ptxrw.isa.operands import Pair
from ptxrw.isa.table import computes, instruction
from ptxrw.terms.term import Term, concat

_BITS = "b16|b32|b64"


@computes(Form(f"and pred|{_BITS}", "T = T, T"))
def bitwise_and(_: Spelling, a: Term, b: Term) -> Term:
    return a & b


@computes(Form(f"or pred|{_BITS}", "T = T, T"))
def bitwise_or(_: Spelling, a: Term, b: Term) -> Term:
    return a | b


@computes(Form(f"xor pred|{_BITS}", "T = T, T"))
def bitwise_xor(_: Spelling, a: Term, b: Term) -> Term:
    return a ^ b


@computes(Form(f"not pred|{_BITS}", "T = T"))
def bitwise_not(_: Spelling, a: Term) -> Term:
    return ~a


@computes(Form(f"cnot {_BITS}", "T = T"))
def logical_not(_: Spelling, a: Term) -> Term:
    return a.equals(0).resized(a.width)


def _check_predicate_result(operation: BoundInstruction) -> str | None:
    match operation.operands[0]:
        case Pair((_, Register())):
            return None
    return f"`{operation.spelling}` writes a predicate too, so its destination is `d|p`"


@instruction(
    Form("lop3 b32", "T = T, T, T, imm", "4.3 sm_50"),
    Form("lop3 and|or b32", "T|pred = T, T, T, imm, pred", "8.2 sm_70", check=_check_predicate_result),
)
def any_logic(builder: StepBuilder) -> None:
    a, b, c, table, *other = builder.sources()
    value = looked_up(table.bits(0, 8), [a, b, c], a.width)
    nonzero = ~value.equals(0)
    builder.write(0, value, *(nonzero & truth if "and" in builder.spelling else nonzero | truth for truth in other))


def _amount(amount: Term, width: int) -> Term:
    """A shift's 32-bit amount in the width of what is shifted. All that are too large have the same effect."""
    return (at_most(amount, width) if width < amount.width else amount).resized(width)


@computes(Form(f"shl {_BITS}", "T = T, u32"))
def shift_left(_: Spelling, a: Term, b: Term) -> Term:
    return a << _amount(b, a.width)


@computes(Form(f"shr {_BITS}|u16|u32|u64|s16|s32|s64", "T = T, u32"))
def shift_right(spelling: Spelling, a: Term, b: Term) -> Term:
    return a.shifted_right(_amount(b, a.width), signed=spelling.type.signed)


@computes(Form("shf l|r clamp|wrap b32", "T = T, T, u32", "3.1 sm_32"))
def funnel_shift(spelling: Spelling, a: Term, b: Term, c: Term) -> Term:
    amount = (at_most(c, 32) if "clamp" in spelling else c.bits(0, 5)).resized(64)
    both = concat([a, b])
    return (both << amount).bits(32, 32) if "l" in spelling else (both >> amount).bits(0, 32)
