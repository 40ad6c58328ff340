"""The lanes that run a machine instruction together.

An instruction that works across a warp names no members. They are the lanes that the code before it has brought
together, by its convergence barriers and `WARPSYNC`, and whose guard holds.
"""

from dataclasses import replace

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.recorder import NoMeaningError
from ptxrw.ir.steps import Exchange, LaneRead
from ptxrw.isa.lanes import lane_id
from ptxrw.sass.builder import REGISTER_WIDTH, SassBuilder
from ptxrw.sass.families.barriers import collective_members
from ptxrw.sass.operands import Location, RegisterName, SassOperand
from ptxrw.terms.term import Term, constant


def exchange(builder: SassBuilder, *reads: LaneRead) -> Term:
    """Has the active lanes read each other's values, and returns their mask."""
    present, members = builder.result(WARP_SIZE), collective_members(builder)
    builder.do(Exchange(members, present, reads, aligned=members is None))
    return present


def is_first_lane(builder: SassBuilder) -> Term:
    """An instruction of the uniform datapath happens once for the warp. Its first active lane is taken to run it."""
    below = (constant(1, WARP_SIZE) << lane_id().resized(WARP_SIZE)) - 1
    return (exchange(builder) & below).equals(0)


def uniform_words(builder: SassBuilder, index: int, count: int, prefix: str = "") -> list[Term]:
    """Reads the consecutive uniform registers that an operand such as `[UR8]` or `gdesc[UR4]` names.

    The caller applies or refuses the suffixes of an operand with a prefix.
    """
    operand = builder.operand(index)
    is_plain = (replace(operand, suffixes=()) if prefix else operand).is_plain
    match operand.core:
        case Location((SassOperand(RegisterName("UR")) as first,), 0, named, None) if named == prefix:
            if is_plain and first.is_plain:
                return builder.value_of(first.core, count * REGISTER_WIDTH).split(REGISTER_WIDTH)
    raise NoMeaningError
