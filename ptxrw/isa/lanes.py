"""What the instructions that work across a warp have in common."""

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.effects import Effect
from ptxrw.ir.steps import Exchange, LaneRead
from ptxrw.ir.symbols import Special, content
from ptxrw.ir.types import TYPES
from ptxrw.isa.builder import StepBuilder
from ptxrw.terms.term import Term, concat, constant

LANE_BITS = 5
WARP_EFFECTS = Effect.EXCHANGES | Effect.SYNCHRONISES


def lane_id() -> Term:
    return content(Special("%laneid", TYPES["u32"])).bits(0, LANE_BITS)


def bit_fields(*fields: tuple[Term | int, int]) -> Term:
    """A number from the low bits of several values: pairs of a value and a width, the lowest first."""
    return concat(constant(value, width) if isinstance(value, int) else value.resized(width) for value, width in fields)


class WholeWarp:
    """Collects the reads of an instruction that all 32 lanes run together, for one exchange."""

    def __init__(self, builder: StepBuilder) -> None:
        self._builder = builder
        self._reads: dict[tuple[Term, Term], LaneRead] = {}

    def read(self, value: Term, lane: Term) -> Term:
        if (value, lane) not in self._reads:
            self._reads[value, lane] = LaneRead(self._builder.result(value.width), value, lane)
        return self._reads[value, lane].result

    def meet(self) -> None:
        """Steps after this one may use what was read."""
        everyone = constant(-1, WARP_SIZE)
        builder, reads = self._builder, tuple(self._reads.values())
        builder.do(Exchange(everyone, builder.result(WARP_SIZE), reads, aligned="aligned" in builder.spelling))
