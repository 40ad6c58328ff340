"""Barriers in shared memory, which count arrivals and bytes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.spaces import Space
from ptxrw.ir.steps import Access, MbarrierInit, MbarrierTest, MbarrierUpdate
from ptxrw.ir.symbols import Register
from ptxrw.isa.accesses import MEMORY_FLOORS, OWN_SHARED, SCOPES, SHARED, access_at, conflict, needs, ordered
from ptxrw.isa.forms import BoundInstruction, Form, Spelling
from ptxrw.isa.limits import constant_within
from ptxrw.isa.operands import Address, Pair
from ptxrw.isa.state import NoMeaningError, StepBuilder
from ptxrw.isa.table import computes, instruction, opaque, trait
from ptxrw.terms.term import Term, concat, constant, select

ASYNCHRONOUS_EFFECTS = Effect.READS_MEMORY | Effect.WRITES_MEMORY | Effect.SYNCHRONISES

_SIZE = 8
_ZERO, _ONE = constant(0, 32), constant(1, 32)
_MULTICAST = "multicast::cluster::32b"
_FLOORS = {
    **MEMORY_FLOORS,
    "acquire|release|cta": "8.0",
    "cluster|shared::cluster|expect_tx|complete_tx": "8.0 sm_90",
    "relaxed arrive|arrive_drop|test_wait|try_wait": "8.6 sm_90",
    "parity": "7.1",
    "try_wait": "7.8 sm_90",
    "layout::v0|layout::v1|phase_type::primary|phase_type::conditional": "9.3 sm_90",
    _MULTICAST: "9.4 sm_107f",
}


def _objection(spelling: Spelling) -> str | None:
    orders = "relaxed|acquire|release"
    if spelling.choice(SCOPES) and not spelling.choice(orders):
        return "a scope needs an order, such as .relaxed"
    return (
        needs(spelling, orders, "cta|cluster")
        or conflict(spelling, "noComplete", "relaxed|cluster|shared::cluster")
        or conflict(spelling, _MULTICAST, OWN_SHARED)
        or needs(spelling, "phase_type::conditional", "parity")
    )


def _operand_objection(operation: BoundInstruction) -> str | None:
    spelling = operation.spelling
    if "init" in spelling:
        return constant_within(operation, 1, "the number of arrivals", range(1, 1 << 20))
    if "parity" in spelling and isinstance(operation.operands[1], Address):
        return constant_within(operation, 2, "the parity", range(2))
    if "shared::cluster" in spelling and isinstance(operation.operands[0], Register):
        return "another block's mbarrier returns no state: the destination must be _"
    return None


def _form(modifiers: str, operands: str | Callable[[Spelling], str], since: str = "7.0 sm_80") -> Form:
    return Form(
        f"mbarrier {modifiers} b64", operands, since, _FLOORS, ASYNCHRONOUS_EFFECTS, _objection, _operand_objection
    )


def mbarrier_at(state: StepBuilder, index: int, space: Space | None = None) -> Access:
    return access_at(state, index, _SIZE, space)


def bytes_landed(mbarrier: Access, count: Term) -> MbarrierUpdate:
    return MbarrierUpdate(mbarrier, expected_bytes=-count, dropped=_ZERO, arrivals=_ZERO)


@instruction(
    _form(f"init {{layout::v0|layout::v1}} {{{OWN_SHARED}}}", "[], u32"),
    _form(f"inval {{{OWN_SHARED}}}", "[]"),
)
def initialise(state: StepBuilder) -> None:
    if "layout::v1" in state.spelling:
        raise NoMeaningError
    state.do(MbarrierInit(mbarrier_at(state, 0), state.read(1) if "init" in state.spelling else None))


_COUNT_BYTES = f"expect_tx|complete_tx {{relaxed}} {{cta|cluster}} {{{SHARED}}}"


@instruction(_form(_COUNT_BYTES, "[], u32"))
def count_bytes(state: StepBuilder) -> None:
    mbarrier = ordered(mbarrier_at(state, 0), state.spelling, "relaxed", "cta")
    state.do(bytes_landed(mbarrier, -state.read(1) if "expect_tx" in state.spelling else state.read(1)))


_ARRIVE = f"arrive|arrive_drop {{release|relaxed}} {{cta|cluster}} {{{SHARED}}}"


@instruction(
    _form(_ARRIVE, "b64 = []"),
    _form(_ARRIVE, "b64 = [], u32", "7.8 sm_90"),
    _form(f"{_ARRIVE} expect_tx|noComplete", "b64 = [], u32"),
)
def arrive(state: StepBuilder) -> None:
    """The opaque state that it returns holds the phase's number, and above it the pending count."""
    spelling = state.spelling
    amount = state.read(2) if len(state.operands) > 2 else _ONE
    expected_bytes, arrivals = (amount, _ONE) if "expect_tx" in spelling else (_ZERO, amount)
    mbarrier = ordered(mbarrier_at(state, 1), spelling, "release", "cta")
    dropped = arrivals if "arrive_drop" in spelling else _ZERO
    phase = state.result(64)
    pending = state.result(32) if "noComplete" in spelling else None
    state.do(MbarrierUpdate(mbarrier, expected_bytes, dropped, arrivals, phase, pending=pending))
    state.write(0, phase if pending is None else concat([phase.resized(32), pending]))


def _decoded(arrival: Term) -> Term:
    """No phase has a number with bit 31, so that bit shows whether the state is inverted."""
    return select(arrival.bit(31), ~arrival, arrival)


@computes(Form("mbarrier pending_count {layout::v0} b64", "u32 = b64", "7.0 sm_80", _FLOORS))
def pending_count(_: Spelling, arrival: Term) -> Term:
    return _decoded(arrival).bits(32, 32)


def _wait_operands(spelling: Spelling, report: str = "") -> str:
    outcome = "pred|pred" if "phase_type::primary" in spelling else "pred"
    phase = "u32" if "parity" in spelling else "b64"
    time_limit = ", u32?" if "try_wait" in spelling else ""
    return f"{outcome}{report} = [], {phase}{time_limit}"


_WAIT = _form(
    "test_wait|try_wait {parity} {phase_type::primary|phase_type::conditional} "
    f"{{acquire|relaxed}} {{cta|cluster}} {{{OWN_SHARED}}}",
    _wait_operands,
)


@instruction(_WAIT)
def test_phase(state: StepBuilder) -> None:
    if isinstance(state.operands[0], Pair) or "phase_type::conditional" in state.spelling:
        raise NoMeaningError
    mbarrier, done = ordered(mbarrier_at(state, 1), state.spelling, "acquire", "cta"), state.result(1)
    if "parity" in state.spelling:
        state.do(MbarrierTest(mbarrier, state.read(2).bit(0), done))
    else:
        state.do(MbarrierTest(mbarrier, _decoded(state.read(2)).bit(0), done, state.read(2)))
    state.write(0, done)


@instruction(
    Form(f"cp async mbarrier arrive {{noinc}} {{{OWN_SHARED}}} b64", "[]", "7.0 sm_80", _FLOORS, ASYNCHRONOUS_EFFECTS)
)
def arrive_after_copies(state: StepBuilder) -> None:
    mbarrier = ordered(mbarrier_at(state, 0), state.spelling, "relaxed", "cta")
    if "noinc" not in state.spelling:
        state.do(MbarrierUpdate(mbarrier, _ZERO, _ZERO, arrivals=-_ONE))
    state.do(MbarrierUpdate(mbarrier, _ZERO, _ZERO, arrivals=_ONE, after_copies=True))


def _report_objection(spelling: Spelling) -> str | None:
    return _objection(spelling) or needs(spelling, "test_wait|try_wait", "phase_type::primary")


opaque(
    _form(f"{_COUNT_BYTES} {_MULTICAST}", "[], u32, b32"),
    _form(f"{_ARRIVE} {{expect_tx}} {_MULTICAST}", "b64 = [], u32?, b32"),
    replace(_WAIT, operands=partial(_wait_operands, report=", b8"), since="9.3 sm_90", objection=_report_objection),
    _form(f"check_layout layout::v0|layout::v1 {{{OWN_SHARED}}}", "pred = []"),
)


trait(Trait.MAY_POLL, "mbarrier")
