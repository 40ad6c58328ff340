"""Instructions in which the active lanes of a warp exchange values."""

from ptxrw.ir.effects import Trait
from ptxrw.ir.recorder import NoMeaningError
from ptxrw.ir.steps import LaneRead
from ptxrw.isa.families import warps
from ptxrw.isa.forms import Spelling
from ptxrw.isa.lanes import lane_id
from ptxrw.sass.active_lanes import exchange
from ptxrw.sass.builder import SassBuilder
from ptxrw.sass.float_operands import cousin, read_float
from ptxrw.sass.forms import SassForm
from ptxrw.sass.table import instruction
from ptxrw.terms.floats import F32
from ptxrw.terms.term import TRUE, Term, select


def _gather(builder: SassBuilder, value: Term) -> tuple[Term, list[Term]]:
    """Returns the mask of the active lanes, and `value` as each lane of the warp has it."""
    reads = warps.reads_of_all_lanes(builder, value)
    return exchange(builder, *reads), [read.result for read in reads]


@instruction(SassForm("SHFL UP|DOWN|BFLY|IDX", "p, r = r, v, v"))
def shuffle(builder: SassBuilder) -> None:
    read, in_range = warps.shuffled(builder, Spelling.of(builder.mnemonic.lower()), *builder.sources())
    exchange(builder, read)
    builder.write(0, in_range)
    builder.write(1, read.result)


@instruction(SassForm("VOTE|VOTEU ALL|ANY|EQ", "r?, p = p"))
def vote(builder: SassBuilder) -> None:
    """The register takes the ballot, so a vote on PT gives the active lanes."""
    if (own := builder.read(2)) is TRUE:
        builder.write(0, exchange(builder))
        builder.write(1, TRUE)
        return
    outcomes = warps.vote_outcomes(*_gather(builder, own))
    builder.write(0, outcomes["ballot"])
    builder.write(1, outcomes["uni" if builder.mnemonic.has("EQ") else builder.mnemonic.modifiers[0].lower()])


@instruction(SassForm("MATCH ANY {U64}", "p?, r = r"), SassForm("MATCH ALL {U64}", "p, r = r"))
def match_values(builder: SassBuilder) -> None:
    own = builder.read(2, 64 if builder.mnemonic.has("U64") else 32)
    present, values = _gather(builder, own)
    alike = warps.ballot(present, [value.equals(own) for value in values])
    if builder.mnemonic.has("ALL"):
        builder.write(0, alike.equals(present))
        builder.write(1, select(alike.equals(present), present, 0))
    elif builder.is_discarded(0):
        builder.write(1, alike)
    else:
        raise NoMeaningError


@instruction(SassForm("REDUX|CREDUX {OR|XOR|SUM|MIN|MAX} {S32}", "r = r"))
def reduce_integers(builder: SassBuilder) -> None:
    operation = (builder.mnemonic.choice("OR|XOR|SUM|MIN|MAX") or "AND").replace("SUM", "ADD").lower()
    spelling = Spelling.of(f"redux.{operation}.{'s32' if builder.mnemonic.has('S32') else 'u32'}")
    builder.write(0, warps.reduced_integers(spelling, *_gather(builder, builder.read(1))))


@instruction(SassForm("CREDUX MIN|MAX F32 {NAN}", "r = r"))
def reduce_floats(builder: SassBuilder) -> None:
    spelling = cousin(builder.mnemonic, "redux", "min" if builder.mnemonic.has("MIN") else "max", "f32")
    builder.write(0, warps.reduced_floats(spelling, *_gather(builder, read_float(builder, 1, F32))))


@instruction(SassForm("ELECT", "p, r = p"), traits=Trait.ELECTS)
def elect(builder: SassBuilder) -> None:
    if builder.read(2) is not TRUE:
        raise NoMeaningError
    leader = warps.lowest_lane(exchange(builder))
    builder.write(0, leader.equals(lane_id()))
    builder.write(1, leader.resized(32))


@instruction(SassForm("R2UR {OR}", "p, r = r"))
def broadcast_first(builder: SassBuilder) -> None:
    """The predicate says that a lane's value is not the first lane's. With `.OR` it stays true once it is."""
    own = builder.read(2)
    first = LaneRead(builder.result(32), own, warps.lowest_lane(exchange(builder)))
    exchange(builder, first)
    differs = ~first.result.equals(own)
    builder.write(0, differs | builder.read(0) if builder.mnemonic.has("OR") else differs)
    builder.write(1, first.result)
