"""The state spaces, and where each lies among the generic addresses."""

from typing import Literal, TypeAlias

from ptxrw.dimensions import WARP_SIZE as WARP_SIZE
from ptxrw.records import record
from ptxrw.terms.term import Term, any_of, constant, symbol


@record
class Window:
    """Global addresses are generic as they are, so that space has no window."""

    space: str


WINDOW_SIZE = 1 << 32


# An address in the shared window is the block's rank in its cluster times this, plus the offset in its memory.
# The address of a shared Variable lies in the thread's own block.
BLOCK_SHARED_STRIDE = 1 << 24


Space: TypeAlias = Literal["generic", "global", "shared", "local", "const", "param", "tensor"]


ADDRESS_WIDTH = 64


def window(space: Space) -> Term:
    return constant(0, ADDRESS_WIDTH) if space == "global" else symbol(Window(space), ADDRESS_WIDTH)


def lies_in(address: Term, space: Space) -> Term:
    """Whether a generic address points into a state space. Kernel parameters count as global too."""
    if space == "global":
        return ~any_of(lies_in(address, other) for other in ("shared", "local", "const"))
    return (address - window(space)).less(WINDOW_SIZE)
