"""Instructions in which the lanes of a warp exchange values."""

from functools import reduce

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.recorder import StepRecorder
from ptxrw.ir.steps import Exchange, LaneRead
from ptxrw.isa.builder import StepBuilder
from ptxrw.isa.families.atomics import combined
from ptxrw.isa.forms import BoundInstruction, Form, Spelling
from ptxrw.isa.lanes import LANE_BITS, WARP_EFFECTS, lane_id
from ptxrw.isa.operands import Pair
from ptxrw.isa.table import instruction, requires, trait
from ptxrw.terms import floats
from ptxrw.terms.term import FALSE, Term, concat, constant, select

_SYNC_MINIMUM_VERSION = "6.0 sm_30"
_SEGMENT_MASK_AT = 8


def _members(builder: StepBuilder) -> Term | None:
    """The mask that ends the operands of a `.sync` instruction."""
    return builder.read(len(builder.operands) - 1) if "sync" in builder.spelling else None


def reads_of_all_lanes(builder: StepRecorder, value: Term) -> tuple[LaneRead, ...]:
    return tuple(LaneRead(builder.result(value.width), value, constant(lane, LANE_BITS)) for lane in range(WARP_SIZE))


def _gather(builder: StepBuilder, value: Term) -> tuple[Term, list[Term]]:
    """The mask of the lanes that take part, and `value` as each lane of the warp has it."""
    reads, present = reads_of_all_lanes(builder, value), builder.result(WARP_SIZE)
    builder.do(Exchange(_members(builder), present, reads))
    return present, [read.result for read in reads]


def ballot(present: Term, votes: list[Term]) -> Term:
    return concat(select(present.bit(lane), vote, FALSE) for lane, vote in enumerate(votes))


def _shuffle_source(spelling: Spelling, b: Term, c: Term) -> tuple[Term, Term]:
    """The lane that is asked for, and whether it lies within the segment."""
    lane, distance = lane_id().resized(32), b.bits(0, LANE_BITS).resized(32)
    segment, clamp = (c.bits(low, LANE_BITS).resized(32) for low in (_SEGMENT_MASK_AT, 0))
    bound = lane & segment | clamp & ~segment
    if "up" in spelling:
        return lane - distance, ~(lane - distance).less(bound, signed=True)
    if "idx" in spelling:
        source = lane & segment | distance & ~segment
    else:
        source = lane + distance if "down" in spelling else lane ^ distance
    return source, ~source.greater(bound)


def shuffled(builder: StepRecorder, spelling: Spelling, a: Term, b: Term, c: Term) -> tuple[LaneRead, Term]:
    """Returns what a shuffle reads, and whether the lane that it asks for lies within the segment."""
    source, in_range = _shuffle_source(spelling, b, c)
    return LaneRead(builder.result(32), a, select(in_range, source.bits(0, LANE_BITS), lane_id())), in_range


@instruction(
    Form("shfl sync up|down|bfly|idx b32", "T|pred = T, b32, b32, u32", _SYNC_MINIMUM_VERSION, effects=WARP_EFFECTS),
    Form("shfl up|down|bfly|idx b32", "T|pred = T, b32, b32", "3.0 sm_30", effects=Effect.EXCHANGES),
)
def shuffle(builder: StepBuilder) -> None:
    read, in_range = shuffled(builder, builder.spelling, builder.read(1), builder.read(2), builder.read(3))
    builder.do(Exchange(_members(builder), builder.result(WARP_SIZE), (read,)))
    builder.write(0, read.result, in_range)


@instruction(
    Form("vote sync all|any|uni pred", "T = pred, u32", _SYNC_MINIMUM_VERSION, effects=WARP_EFFECTS),
    Form("vote sync ballot b32", "T = pred, u32", _SYNC_MINIMUM_VERSION, effects=WARP_EFFECTS),
    Form("vote all|any|uni pred", "T = pred", effects=Effect.EXCHANGES),
    Form("vote ballot b32", "T = pred", effects=Effect.EXCHANGES),
)
def vote(builder: StepBuilder) -> None:
    outcomes = vote_outcomes(*_gather(builder, builder.read(1)))
    builder.write(0, next(outcome for mode, outcome in outcomes.items() if mode in builder.spelling))


def vote_outcomes(present: Term, votes: list[Term]) -> dict[str, Term]:
    ayes = ballot(present, votes)
    everyone, nobody = ayes.equals(present), ayes.equals(0)
    return {"ballot": ayes, "all": everyone, "any": ~nobody, "uni": everyone | nobody}


@instruction(Form("activemask b32", "T =", "6.2 sm_30", effects=Effect.EXCHANGES))
def active_mask(builder: StepBuilder) -> None:
    present = builder.result(WARP_SIZE)
    builder.do(Exchange(None, present))
    builder.write(0, present)


@instruction(
    Form("match any sync b32|b64", "b32 = T, u32", "6.0 sm_70", effects=WARP_EFFECTS),
    Form("match all sync b32|b64", "b32|pred = T, u32", "6.0 sm_70", effects=WARP_EFFECTS),
)
def match_values(builder: StepBuilder) -> None:
    own = builder.read(1)
    present, values = _gather(builder, own)
    alike = ballot(present, [value.equals(own) for value in values])
    if "any" in builder.spelling:
        builder.write(0, alike)
    else:
        builder.write(0, select(alike.equals(present), present, 0), alike.equals(present))


def _needs_predicate(operation: BoundInstruction) -> str | None:
    return None if isinstance(operation.operands[0], Pair) else "it also writes a predicate: write `_|%p` or `%r|%p`"


@instruction(Form("elect sync", "u32|pred = u32", "8.0 sm_90", effects=WARP_EFFECTS, check=_needs_predicate))
def elect(builder: StepBuilder) -> None:
    """The ISA promises only the same leader for the same mask; the hardware takes the lowest lane."""
    present = builder.result(WARP_SIZE)
    builder.do(Exchange(_members(builder), present))
    leader = lowest_lane(present)
    builder.write(0, leader.resized(32), leader.equals(lane_id()))


def lowest_lane(present: Term) -> Term:
    leader = constant(WARP_SIZE - 1, LANE_BITS)
    for lane in reversed(range(WARP_SIZE - 1)):
        leader = select(present.bit(lane), constant(lane, LANE_BITS), leader)
    return leader


def _neutral(spelling: Spelling) -> int:
    """Returns the identity of an integer reduction, for the lanes that take no part."""
    lowest = 1 << 31 if spelling.type.signed else 0
    return {"and": -1, "min": lowest - 1, "max": lowest}.get(spelling.choice("and|min|max") or "", 0)


@instruction(
    Form("redux sync add|min|max u32|s32", "T = T, u32", "7.0 sm_80", effects=WARP_EFFECTS),
    Form("redux sync and|or|xor b32", "T = T, u32", "7.0 sm_80", effects=WARP_EFFECTS),
)
def reduce_integers(builder: StepBuilder) -> None:
    builder.write(0, reduced_integers(builder.spelling, *_gather(builder, builder.read(1))))


def reduced_integers(spelling: Spelling, present: Term, values: list[Term]) -> Term:
    given = (select(present.bit(lane), value, _neutral(spelling)) for lane, value in enumerate(values))
    return reduce(lambda a, b: combined(spelling, a, b), given)


@instruction(
    Form("redux sync min|max {abs} {NaN} f32", "T = T, u32", "8.6 sm_100a | 8.8 sm_100f", effects=WARP_EFFECTS)
)
def reduce_floats(builder: StepBuilder) -> None:
    spelling, own = builder.spelling, builder.read(1)
    present, values = _gather(builder, floats.absolute(floats.F32, own) if "abs" in spelling else own)
    builder.write(0, reduced_floats(spelling, present, values))


def reduced_floats(spelling: Spelling, present: Term, values: list[Term]) -> Term:
    given = (select(present.bit(lane), value, floats.F32.nan) for lane, value in enumerate(values))
    extreme = reduce(lambda a, b: combined(spelling, a, b), given)
    if "NaN" in spelling:
        is_nan = ballot(present, [floats.is_nan(floats.F32, value) for value in values])
        extreme = select(is_nan.equals(0), extreme, floats.F32.nan)
    return extreme


@requires(where=lambda spelling: "aligned" in spelling or spelling.opcode in ("wmma", "wgmma"))
def convergence(builder: StepBuilder) -> None:
    """All lanes of a warp must run an `.aligned` instruction together. Two opcodes imply the modifier."""
    builder.require_uniform_guard()


@requires("mma|wmma|wgmma|ldmatrix|stmatrix|movmatrix")
def whole_warp(builder: StepBuilder) -> None:
    builder.require_whole_warp()


trait(Trait.ELECTS, "elect")
