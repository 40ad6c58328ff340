"""Carry chains.

The flag is the adder's own carry, as on hardware: a subtraction adds the complement, so it leaves the flag *clear*
when it borrows. Within a chain of subtractions that is just what the ISA says. It shows where `addc` follows `sub.cc`.
"""

from ptxrw.ir.effects import Effect
from ptxrw.isa.builder import StepBuilder
from ptxrw.isa.families.integers import multiply
from ptxrw.isa.forms import Form
from ptxrw.isa.table import instruction, opaque
from ptxrw.terms.term import FALSE, TRUE, Term

_WORDS = "u32|s32|u64|s64"
_MINIMUM_VERSIONS = {"u64|s64": "4.3 sm_20"}


def _chain(opcode: str, mode: str, operands: str, since: str) -> list[Form]:
    """Returns the forms for the start, the middle and the end of a carry chain."""
    links = {
        f"{opcode} {mode} cc": Effect.WRITES_CARRY,
        f"{opcode}c {mode} cc": Effect.READS_CARRY | Effect.WRITES_CARRY,
        f"{opcode}c {mode}": Effect.READS_CARRY,
    }
    return [Form(f"{link} {_WORDS}", operands, since, _MINIMUM_VERSIONS, effects) for link, effects in links.items()]


def _add_in_chain(builder: StepBuilder, a: Term, b: Term, first_carry: Term = FALSE) -> None:
    carry = builder.carry if builder.spelling.opcode.endswith("c") else first_carry
    partial = a + b
    total = partial + carry.resized(a.width)
    builder.write(0, total)
    if "cc" in builder.spelling:
        builder.set_carry(partial.less(a) | total.less(partial))


@instruction(*_chain("add", "", "T = T, T", "1.2"))
def add_with_carry(builder: StepBuilder) -> None:
    _add_in_chain(builder, builder.read(1), builder.read(2))


@instruction(*_chain("sub", "", "T = T, T", "1.2"))
def subtract_with_borrow(builder: StepBuilder) -> None:
    _add_in_chain(builder, builder.read(1), ~builder.read(2), first_carry=TRUE)


@instruction(*_chain("mad", "lo|hi", "T = T, T, T", "3.0 sm_20"))
def multiply_add_with_carry(builder: StepBuilder) -> None:
    _add_in_chain(builder, multiply(builder.spelling, builder.read(1), builder.read(2)), builder.read(3))


# ptxas takes this, but the ISA does not say what it does.
opaque(Form("madc hi sat s32", "T = T, T, T", "3.0 sm_20", effects=Effect.READS_CARRY))
