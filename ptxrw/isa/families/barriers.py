"""Barriers of a warp, a block and a cluster, and fences."""

from dataclasses import replace
from functools import partial

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.effects import Effect
from ptxrw.ir.steps import Barrier, BarrierReduction, Exchange, Fence
from ptxrw.isa.accesses import CLUSTER_MINIMUM_VERSION, SCOPES, access_at, conflict
from ptxrw.isa.builder import StepBuilder
from ptxrw.isa.forms import BoundInstruction, Form, Spelling, constant_within, limits
from ptxrw.isa.table import instruction, requires
from ptxrw.terms.term import Term, concat, constant

_BARRIERS = 16

_synchronising = partial(Form, effects=Effect.SYNCHRONISES)


def _block_constraint(operation: BoundInstruction) -> str | None:
    """A reduction has its result before the barrier's number and the count, and its vote after them."""
    reduces = "red" in operation.spelling
    number_at = 1 if reduces else 0
    cause = constant_within(operation, number_at, "the barrier's number", range(_BARRIERS))
    if cause or (reduces and len(operation.operands) < 4):
        return cause
    counts = range(WARP_SIZE if "arrive" in operation.spelling else 0, 1 << 32, WARP_SIZE)
    return constant_within(operation, number_at + 1, "the number of threads", counts)


def _block_forms(modifiers: str, operands: str) -> list[Form]:
    return [
        _synchronising(f"{opcode} {{cta}} {modifiers}", operands, since, {"cta": "7.8"}, check=_block_constraint)
        for opcode, since in (("bar", ""), ("barrier {aligned}", "6.0 sm_30"))
    ]


def _block_barrier(spelling: Spelling, number: Term, count: Term | None = None) -> Barrier:
    aligned = spelling.opcode == "bar" or "aligned" in spelling
    return Barrier("block", number, count, arrives=True, waits="arrive" not in spelling, aligned=aligned)


@instruction(*_block_forms("sync", "u32, u32?"), *_block_forms("arrive", "u32, u32"))
def block_barrier(builder: StepBuilder) -> None:
    builder.do(_block_barrier(builder.spelling, *builder.sources()))


@instruction(
    *_block_forms("red popc u32", "u32 = u32, u32?, pred"),
    *_block_forms("red and|or pred", "pred = u32, u32?, pred"),
)
def reducing_barrier(builder: StepBuilder) -> None:
    *barrier, vote = builder.sources()
    tally = BarrierReduction(vote, ayes=builder.result(32), voters=builder.result(32))
    builder.do(replace(_block_barrier(builder.spelling, *barrier), tally=tally))
    if "popc" in builder.spelling:
        builder.write(0, tally.ayes)
    else:
        builder.write(0, tally.ayes.equals(tally.voters) if "and" in builder.spelling else ~tally.ayes.equals(0))


@requires("bar|barrier", where=lambda spelling: not spelling.choice("warp|cluster"))
def one_barrier_for_each_warp(builder: StepBuilder) -> None:
    """The executor faults on a number or a count that no barrier can have."""
    spelling, sources = builder.spelling, builder.sources()
    number, *count = sources[:-1] if "red" in spelling else sources
    if "arrive" in spelling:
        builder.require(~count[0].equals(0), "its thread count is not zero")
    if spelling.opcode == "bar":
        builder.require_uniform_guard()
    if _block_barrier(spelling, number).aligned:
        builder.require_uniform(concat([number, *count]), "the barrier's number and thread count")


@instruction(_synchronising("bar warp sync", "u32", "6.0 sm_30"))
def warp_barrier(builder: StepBuilder) -> None:
    builder.do(Exchange(builder.read(0), builder.result(WARP_SIZE), orders_memory=True))


@instruction(
    _synchronising(
        "barrier cluster arrive {release|relaxed} {aligned}", "", CLUSTER_MINIMUM_VERSION, {"release|relaxed": "8.0"}
    ),
    _synchronising("barrier cluster wait {acquire} {aligned}", "", CLUSTER_MINIMUM_VERSION, {"acquire": "8.0"}),
)
def cluster_barrier(builder: StepBuilder) -> None:
    spelling = builder.spelling
    barrier = Barrier("cluster", constant(0, 32), None, "arrive" in spelling, "wait" in spelling, "aligned" in spelling)
    builder.do(replace(barrier, orders_memory="relaxed" not in spelling))


_FENCE_ORDERS = "sc|acq_rel|acquire|release"
RESTRICTIONS = "sync_restrict::shared::cta|sync_restrict::shared::cluster|sync_restrict::shared::cluster::read"
_ASYNC_SPACES = "global|shared::cta|shared::cluster"
FABRIC_PROXIES = "generic::fabric|fabric::generic|fabric::fabric"
_PROXIES = f"alias|async|async::generic|tensormap::generic|{FABRIC_PROXIES}"


def _restriction_constraint(spelling: Spelling) -> str | None:
    return conflict(spelling, "acquire", "sync_restrict::shared::cta") or conflict(
        spelling, "release", "sync_restrict::shared::cluster"
    )


@instruction(
    _synchronising("membar cta|gl|sys"),
    _synchronising("membar proxy alias", "", "7.5 sm_60"),
    _synchronising("membar proxy async", "", "8.0 sm_90"),
    _synchronising(
        f"fence {{{_FENCE_ORDERS}}} {SCOPES}",
        "",
        "6.0 sm_70",
        {"cluster": CLUSTER_MINIMUM_VERSION, "acquire|release": "8.6 sm_90"},
    ),
    _synchronising("fence mbarrier_init release cluster", "", "8.0 sm_90"),
    _synchronising("fence proxy alias", "", "7.5 sm_70"),
    _synchronising(f"fence proxy alias acquire|release {SCOPES}", "", "9.4 sm_90"),
    _synchronising(f"fence proxy async {{{_ASYNC_SPACES}}}", "", "8.0 sm_90"),
    _synchronising(f"fence proxy tensormap::generic release {SCOPES}", "", "8.3 sm_90"),
    _synchronising(
        f"fence proxy tensormap::generic acquire {SCOPES}",
        "[], imm",
        "8.3 sm_90",
        check=limits({1: ("the size", range(128, 129))}),
    ),
    _synchronising(f"fence proxy {FABRIC_PROXIES} alias acquire|release sys", "", "9.3 sm_100"),
    *(
        _synchronising(
            pattern,
            "",
            "8.6 sm_90",
            {"sync_restrict::shared::cluster::read": "9.4"},
            constraint=_restriction_constraint,
        )
        for pattern in (
            f"fence acquire|release {RESTRICTIONS} cluster",
            f"fence proxy async::generic acquire|release {RESTRICTIONS} cta|cluster",
        )
    ),
)
def fence(builder: StepBuilder) -> None:
    spelling = builder.spelling
    order = spelling.choice(_FENCE_ORDERS) or ("sc" if spelling.opcode == "membar" else "acq_rel")
    scope = "gpu" if "gl" in spelling else spelling.choice(SCOPES)
    limit = spelling.choice(f"mbarrier_init|{RESTRICTIONS}|{_ASYNC_SPACES}")
    address = builder.address(0) if builder.operands else None
    builder.do(Fence(order, scope, spelling.choice(_PROXIES), limit, address))


@requires("fence", where=lambda spelling: "tensormap::generic" in spelling and "acquire" in spelling)
def tensor_map_in_device_memory(builder: StepBuilder) -> None:
    """The ISA names only global memory here, but a tensor copy takes its map from constant memory too."""
    builder.require_space(access_at(builder, 0, 0), "global", "const")
