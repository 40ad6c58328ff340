"""Barriers of a warp, a block and a cluster, and fences."""

from dataclasses import replace

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.effects import Trait
from ptxrw.ir.steps import Assign, Barrier, BarrierReduction, Exchange, Fence
from ptxrw.ir.symbols import content
from ptxrw.sass.accesses import SCOPES
from ptxrw.sass.builder import SassBuilder
from ptxrw.sass.forms import SassForm
from ptxrw.sass.table import instruction
from ptxrw.terms.term import Term, constant

_COLLECTIVE_MASK, _COUNT, _VERDICT = "collective mask", "barrier count", "barrier verdict"


def collective_members(builder: SassBuilder) -> Term | None:
    """Returns the mask of the `WARPSYNC.COLLECTIVE` that this instruction lies under, if there is one.

    Such an instruction meets its like wherever the other lanes are. Any other involves the lanes that are active.
    """
    above = next(builder.code.before(builder.instruction), None)
    is_collective = above is not None and above.mnemonic.startswith("WARPSYNC.COLLECTIVE")
    return content(builder.scope.register(_COLLECTIVE_MASK)) if is_collective else None


@instruction(
    SassForm("WARPSYNC {EXCLUSIVE}", "v"),
    SassForm("WARPSYNC ALL"),
    SassForm("WARPSYNC COLLECTIVE", "v, label"),
    SassForm("WARPSYNC COLLECTIVE ALL", "label"),
)
def warp_barrier(builder: SassBuilder) -> None:
    members = constant(-1, WARP_SIZE) if builder.mnemonic.has("ALL") else builder.read(0)
    builder.do(Exchange(members, builder.result(WARP_SIZE), orders_memory=True))
    if builder.mnemonic.has("COLLECTIVE"):
        builder.do(Assign(builder.scope.register(_COLLECTIVE_MASK), members))


@instruction(SassForm("NOP"))
def nothing(builder: SassBuilder) -> None:
    """Where the lanes have converged anyway, ptxas leaves a NOP for `bar.warp.sync`, and lists it in the cubin."""
    if builder.instruction.offset in builder.code.warp_barriers:
        builder.do(Exchange(None, builder.result(WARP_SIZE), orders_memory=True))


def _block_barrier(builder: SassBuilder) -> Barrier:
    """If the number and the count are both in a register, they share it."""
    number, count = builder.read(0), builder.read(1) if builder.has(1) else None
    if number.value is None:
        count = number.bits(16, 12).resized(32) if count is number else count
        number = number.bits(0, 4).resized(32)
    waits, aligned = not builder.mnemonic.has("ARV"), collective_members(builder) is None
    return Barrier("block", number, count, arrives=True, waits=waits, aligned=aligned)


@instruction(SassForm("BAR SYNC {DEFER_BLOCKING}", "v, v?"), SassForm("BAR ARV", "v, v"))
def block_barrier(builder: SassBuilder) -> None:
    builder.do(_block_barrier(builder))


@instruction(SassForm("BAR RED POPC|AND|OR {DEFER_BLOCKING}", "v, v?, p"))
def reducing_barrier(builder: SassBuilder) -> None:
    """The result waits in the barrier unit until a `B2R` fetches it."""
    tally = BarrierReduction(builder.read(2), ayes=builder.result(32), voters=builder.result(32))
    builder.do(replace(_block_barrier(builder), tally=tally))
    count, verdict = builder.undefined(32), builder.undefined(1)
    if builder.mnemonic.has("POPC"):
        count = tally.ayes
    else:
        verdict = tally.ayes.equals(tally.voters) if builder.mnemonic.has("AND") else ~tally.ayes.equals(0)
    builder.do(Assign(builder.scope.register(_COUNT), count))
    builder.do(Assign(builder.scope.register(_VERDICT, "pred"), verdict))


@instruction(SassForm("B2R RESULT", "r, p? ="))
def fetch_reduction(builder: SassBuilder) -> None:
    builder.write(0, content(builder.scope.register(_COUNT)))
    builder.write(1, content(builder.scope.register(_VERDICT, "pred")))


@instruction(SassForm("UCGABAR_ARV|UCGABAR_WAIT"))
def cluster_barrier(builder: SassBuilder) -> None:
    """An arrival releases only by the fence before it."""
    arrives = builder.mnemonic == "UCGABAR_ARV"
    above = (each.mnemonic for each in builder.code.before(builder.instruction) if "ERRBAR" not in each.mnemonic)
    orders = not arrives or next(above, "").startswith("MEMBAR")
    builder.do(Barrier("cluster", constant(0, 32), None, arrives, not arrives, aligned=False, orders_memory=orders))


@instruction(SassForm(f"MEMBAR SC|ALL {'|'.join(SCOPES)}"))
def fence(builder: SassBuilder) -> None:
    scope = SCOPES[builder.mnemonic.choice("|".join(SCOPES)) or ""]
    builder.do(Fence("sc" if builder.mnemonic.has("SC") else "acq_rel", scope))


@instruction(SassForm("CCTL IVALL"))
def invalidate_cache(builder: SassBuilder) -> None:
    """Later loads then see what other multiprocessors have released."""
    builder.do(Fence("acquire", "sys"))


@instruction(SassForm("ERRBAR|CGAERRBAR|ENDCOLLECTIVE|YIELD"), SassForm("NANOSLEEP", "v"))
def delay(builder: SassBuilder) -> None:
    """These change only when later instructions run."""


@instruction(SassForm("ACQBULK"), traits=Trait.AWAITS_GRID)
@instruction(SassForm("PREEXIT"))
def grid_dependency(builder: SassBuilder) -> None:
    """These are `griddepcontrol`. Within one grid, they order nothing."""
    action = "wait" if builder.mnemonic == "ACQBULK" else "launch_dependents"
    builder.do(Fence("relaxed", None, limit=f"griddepcontrol.{action}"))
