"""Barriers in shared memory, which count arrivals and bytes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.spaces import Space
from ptxrw.ir.steps import Access, Commit, MbarrierInit, MbarrierTest, MbarrierUpdate, Queue
from ptxrw.ir.symbols import Register
from ptxrw.isa.accesses import MEMORY_MINIMUM_VERSIONS, OWN_SHARED, SCOPES, SHARED, access_at, conflict, needs, ordered
from ptxrw.isa.builder import NoMeaningError, StepBuilder
from ptxrw.isa.forms import BoundInstruction, Form, Spelling, constant_within
from ptxrw.isa.operands import Address, Pair
from ptxrw.isa.table import computes, instruction, opaque, requires, trait
from ptxrw.terms.term import Term, concat, constant, select

ASYNCHRONOUS_EFFECTS = Effect.READS_MEMORY | Effect.WRITES_MEMORY | Effect.SYNCHRONISES

_SIZE = 8
_COUNT_LIMIT = 1 << 20  # of arrivals and of bytes
_ZERO, _ONE = constant(0, 32), constant(1, 32)
_MULTICAST = "multicast::cluster::32b"
_MINIMUM_VERSIONS = {
    **MEMORY_MINIMUM_VERSIONS,
    "acquire|release|cta": "8.0",
    "cluster|shared::cluster|expect_tx|complete_tx": "8.0 sm_90",
    "relaxed arrive|arrive_drop|test_wait|try_wait": "8.6 sm_90",
    "parity": "7.1",
    "try_wait": "7.8 sm_90",
    "layout::v0|layout::v1|phase_type::primary|phase_type::conditional": "9.3 sm_90",
    _MULTICAST: "9.4 sm_107f",
}


def _constraint(spelling: Spelling) -> str | None:
    orders = "relaxed|acquire|release"
    if spelling.choice(SCOPES) and not spelling.choice(orders):
        return "a scope needs an order, such as .relaxed"
    return (
        needs(spelling, orders, "cta|cluster")
        or conflict(spelling, "noComplete", "relaxed|cluster|shared::cluster")
        or conflict(spelling, _MULTICAST, OWN_SHARED)
        or needs(spelling, "phase_type::conditional", "parity")
    )


def _operand_constraint(operation: BoundInstruction) -> str | None:
    spelling = operation.spelling
    if "init" in spelling:
        return constant_within(operation, 1, "the number of arrivals", range(1, _COUNT_LIMIT))
    if "parity" in spelling and isinstance(operation.operands[1], Address):
        return constant_within(operation, 2, "the parity", range(2))
    if "shared::cluster" in spelling and isinstance(operation.operands[0], Register):
        return "another block's mbarrier returns no state: the destination must be _"
    return None


def _form(modifiers: str, operands: str | Callable[[Spelling], str], since: str = "7.0 sm_80") -> Form:
    return Form(
        f"mbarrier {modifiers} b64",
        operands,
        since,
        _MINIMUM_VERSIONS,
        ASYNCHRONOUS_EFFECTS,
        _constraint,
        _operand_constraint,
    )


def mbarrier_at(builder: StepBuilder, index: int, space: Space | None = None) -> Access:
    return access_at(builder, index, _SIZE, space)


def one_arrival(mbarrier: Access) -> MbarrierUpdate:
    return MbarrierUpdate(mbarrier, expected_bytes=_ZERO, dropped=_ZERO, arrivals=_ONE)


def bytes_landed(mbarrier: Access, count: Term) -> MbarrierUpdate:
    return MbarrierUpdate(mbarrier, expected_bytes=-count, dropped=_ZERO, arrivals=_ZERO)


@instruction(
    _form(f"init {{layout::v0|layout::v1}} {{{OWN_SHARED}}}", "[], u32"),
    _form(f"inval {{{OWN_SHARED}}}", "[]"),
)
def initialise(builder: StepBuilder) -> None:
    if "layout::v1" in builder.spelling:
        raise NoMeaningError
    builder.do(MbarrierInit(mbarrier_at(builder, 0), builder.read(1) if "init" in builder.spelling else None))


_COUNT_BYTES = f"expect_tx|complete_tx {{relaxed}} {{cta|cluster}} {{{SHARED}}}"


@instruction(_form(_COUNT_BYTES, "[], u32"))
def count_bytes(builder: StepBuilder) -> None:
    mbarrier = ordered(mbarrier_at(builder, 0), builder.spelling, "relaxed", "cta")
    builder.do(bytes_landed(mbarrier, -builder.read(1) if "expect_tx" in builder.spelling else builder.read(1)))


_ARRIVE = f"arrive|arrive_drop {{release|relaxed}} {{cta|cluster}} {{{SHARED}}}"


@instruction(
    _form(_ARRIVE, "b64 = []"),
    _form(_ARRIVE, "b64 = [], u32", "7.8 sm_90"),
    _form(f"{_ARRIVE} expect_tx|noComplete", "b64 = [], u32"),
)
def arrive(builder: StepBuilder) -> None:
    """The opaque state that it returns holds the phase's number, and above it the pending count."""
    spelling = builder.spelling
    amount = builder.read(2) if len(builder.operands) > 2 else _ONE
    expected_bytes, arrivals = (amount, _ONE) if "expect_tx" in spelling else (_ZERO, amount)
    mbarrier = ordered(mbarrier_at(builder, 1), spelling, "release", "cta")
    dropped = arrivals if "arrive_drop" in spelling else _ZERO
    phase = builder.result(64)
    pending = builder.result(32) if "noComplete" in spelling else None
    builder.do(MbarrierUpdate(mbarrier, expected_bytes, dropped, arrivals, phase, pending=pending))
    builder.write(0, phase if pending is None else concat([phase.resized(32), pending]))


def _decoded(arrival: Term) -> Term:
    """No phase has a number with bit 31, so that bit shows whether the state is inverted."""
    return select(arrival.bit(31), ~arrival, arrival)


def phase_parity(arrival: Term) -> Term:
    return _decoded(arrival).bit(0)


@computes(Form("mbarrier pending_count {layout::v0} b64", "u32 = b64", "7.0 sm_80", _MINIMUM_VERSIONS))
def pending_count(_: Spelling, arrival: Term) -> Term:
    return _decoded(arrival).bits(32, 32)


@requires("mbarrier", where=lambda spelling: "pending_count" in spelling)
def state_has_a_count(builder: StepBuilder) -> None:
    """An arrival that does not complete the phase has found some pending, and the others record none."""
    count = pending_count(builder.spelling, builder.read(1))
    builder.require(~count.equals(0), "its state comes from an arrival with .noComplete")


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
def test_phase(builder: StepBuilder) -> None:
    """The ISA has only the parities 0 and 1. But Triton also passes -1, and the hardware reads just the lowest bit."""
    if isinstance(builder.operands[0], Pair) or "phase_type::conditional" in builder.spelling:
        raise NoMeaningError
    mbarrier, done = ordered(mbarrier_at(builder, 1), builder.spelling, "acquire", "cta"), builder.result(1)
    if "parity" in builder.spelling:
        builder.do(MbarrierTest(mbarrier, builder.read(2).bit(0), done))
    else:
        builder.do(MbarrierTest(mbarrier, phase_parity(builder.read(2)), done, builder.read(2)))
    builder.write(0, done)


@instruction(
    Form(
        f"cp async mbarrier arrive {{noinc}} {{{OWN_SHARED}}} b64",
        "[]",
        "7.0 sm_80",
        _MINIMUM_VERSIONS,
        ASYNCHRONOUS_EFFECTS,
    )
)
def arrive_after_copies(builder: StepBuilder) -> None:
    mbarrier = ordered(mbarrier_at(builder, 0), builder.spelling, "relaxed", "cta")
    if "noinc" not in builder.spelling:
        builder.do(MbarrierUpdate(mbarrier, _ZERO, _ZERO, arrivals=-_ONE))
    builder.do(Commit(Queue.COPY, one_arrival(mbarrier)))


def _report_constraint(spelling: Spelling) -> str | None:
    return _constraint(spelling) or needs(spelling, "test_wait|try_wait", "phase_type::primary")


opaque(
    _form(f"{_COUNT_BYTES} {_MULTICAST}", "[], u32, b32"),
    _form(f"{_ARRIVE} {{expect_tx}} {_MULTICAST}", "b64 = [], u32?, b32"),
    replace(_WAIT, operands=partial(_wait_operands, report=", b8"), since="9.3 sm_90", constraint=_report_constraint),
    _form(f"check_layout layout::v0|layout::v1 {{{OWN_SHARED}}}", "pred = []"),
)


@requires("mbarrier", where=lambda spelling: spelling.choice("arrive|arrive_drop|expect_tx|complete_tx"))
def count_in_range(builder: StepBuilder) -> None:
    """The executor faults on an mbarrier outside shared memory, and on an initial count that is out of range."""
    index = 2 if builder.spelling.choice("arrive|arrive_drop") else 1
    if index < len(builder.operands) and builder.type_of(index).name == "u32":
        builder.require(builder.read(index).less(_COUNT_LIMIT), f"its count is below {_COUNT_LIMIT:,}")


trait(Trait.MAY_POLL, "mbarrier")
