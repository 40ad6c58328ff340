"""Barriers in shared memory, which count arrivals and bytes.

Of an mbarrier's 64 bits, the top one is the parity of its phase. It holds the arrivals that each phase expects from bit
1, and those that are pending from bit 43, both negated. ptxas puts fences around these instructions for a wider scope.
"""

from dataclasses import replace

from ptxrw.ir.effects import Trait
from ptxrw.ir.recorder import NoMeaningError
from ptxrw.ir.steps import Access, Commit, MbarrierInit, MbarrierTest, MbarrierUpdate, Queue
from ptxrw.isa.families.mbarriers import one_arrival, phase_parity
from ptxrw.sass.active_lanes import is_first_lane
from ptxrw.sass.builder import SassBuilder
from ptxrw.sass.forms import SassForm
from ptxrw.sass.table import instruction
from ptxrw.terms.term import Term, concat, constant

_SIZE = 8
_COUNT_BITS = 20
_ZERO, _ONE = constant(0, 32), constant(1, 32)


def mbarrier_at(address: Term, order: str = "weak", *, within_block: bool = False) -> Access:
    scope = None if order == "weak" else "cta"
    return Access("shared", address.resized(64), _SIZE, _SIZE, order, scope, within_block=within_block)


@instruction(SassForm("SYNCS EXCH 64", "r = [], r"))
def initialise(builder: SassBuilder) -> None:
    if not builder.is_discarded(0):
        raise NoMeaningError
    state = builder.read(2, 64)
    negated = state.bits(1, _COUNT_BITS)
    builder.require(state.bits(43, _COUNT_BITS).equals(negated), "all the arrivals that it expects are pending")
    mbarrier = replace(mbarrier_at(builder.address(1), within_block=True), when=is_first_lane(builder))
    builder.do(MbarrierInit(mbarrier, (-negated).resized(32)))


@instruction(SassForm("SYNCS CCTL IV", "[]"))
def invalidate(builder: SassBuilder) -> None:
    builder.do(MbarrierInit(mbarrier_at(builder.address(0), within_block=True), None))


@instruction(
    SassForm("SYNCS ARRIVE TRANS64 {RED} {OPTOUT} {A1T0|ART0|A0TR|A0TX|A0T1}", "r = [], r"), traits=Trait.MAY_POLL
)
def arrive(builder: SassBuilder) -> None:
    """After A come the arrivals and after T the bytes: none, one, the register's, or with X as many that have landed.

    `.RED` returns no state, and may reach another block. `.OPTOUT` drops the arrivals from later phases.
    """
    mnemonic, amount = builder.mnemonic, builder.read(2)
    mode = mnemonic.choice("A.T.") or "A1TR"
    arrivals, expected = mode[1], mode[3]
    if expected == "1":
        # It keeps the phase open for `ARRIVES.TRANSCNT`, as one more pending arrival does.
        builder.do(MbarrierUpdate(mbarrier_at(builder.address(1), "relaxed"), _ZERO, _ZERO, -_ONE))
        return
    counts = {"0": _ZERO, "1": _ONE, "R": amount, "X": -amount}
    order = "relaxed" if arrivals == "0" else "release"
    mbarrier = mbarrier_at(builder.address(1), order, within_block=not mnemonic.has("RED"))
    dropped, phase = counts[arrivals] if mnemonic.has("OPTOUT") else _ZERO, builder.result(64)
    builder.do(MbarrierUpdate(mbarrier, counts[expected], dropped, counts[arrivals], phase))
    builder.write(0, concat([builder.undefined(63), phase_parity(phase)]))


@instruction(SassForm("SYNCS PHASECHK TRANS64 {TRYWAIT}", "p = [], r"), traits=Trait.MAY_POLL)
def test_phase(builder: SassBuilder) -> None:
    done = builder.result(1)
    builder.do(MbarrierTest(mbarrier_at(builder.address(1), "acquire", within_block=True), builder.read(2).sign, done))
    builder.write(0, done)


@instruction(SassForm("NANOSLEEP SYNCS", "v"), traits=Trait.MAY_POLL)
def sleep_until_phase(builder: SassBuilder) -> None:
    """It changes only when the next test runs."""


@instruction(SassForm("ARRIVES LDGSTSBAR 64 ARVCNT|TRANSCNT", "[]"))
def arrive_after_copies(builder: SassBuilder) -> None:
    builder.do(Commit(Queue.COPY, one_arrival(mbarrier_at(builder.address(0), "relaxed", within_block=True))))
