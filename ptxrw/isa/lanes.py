"""What the instructions that work across a warp have in common."""

from ptxrw.isa.operands import Special
from ptxrw.isa.state import content
from ptxrw.isa.types import TYPES
from ptxrw.terms.term import Term

LANE_BITS = 5


def lane_id() -> Term:
    return content(Special("%laneid", TYPES["u32"])).bits(0, LANE_BITS)
