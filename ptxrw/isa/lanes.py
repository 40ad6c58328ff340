"""What the instructions that work across a warp have in common."""

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.effects import Effect
from ptxrw.ir.recorder import StepRecorder
from ptxrw.ir.steps import Exchange
from ptxrw.ir.symbols import Special, content
from ptxrw.ir.types import TYPES
from ptxrw.terms.term import Term, constant

LANE_BITS = 5
WARP_EFFECTS = Effect.EXCHANGES | Effect.SYNCHRONISES


def lane_id() -> Term:
    return content(Special("%laneid", TYPES["u32"])).bits(0, LANE_BITS)


def converge(builder: StepRecorder, *, spans_warpgroup: bool = False) -> None:
    """Makes all lanes of a warp meet at this very instruction, so that they take its next steps together."""
    everyone, present = constant(-1, WARP_SIZE), builder.result(WARP_SIZE)
    builder.do(Exchange(everyone, present, aligned=True, spans_warpgroup=spans_warpgroup))
