"""Asynchronous copies and stores of a few bytes, the groups of all copies, and what other copies share with these."""

from collections.abc import Iterator
from dataclasses import replace

from ptxrw.ir.steps import Access, Async, Commit, Copy, MbarrierUpdate, MemoryStore, Queue, Wait
from ptxrw.ir.symbols import Special, content
from ptxrw.ir.types import TYPES, TypeKind
from ptxrw.isa.accesses import (
    OWN_SHARED,
    PREFETCH_SIZES,
    SHARED,
    SPACES,
    access_at,
    needs,
    ordered,
    space_named,
    with_cache_hint,
)
from ptxrw.isa.builder import NoMeaningError, StepBuilder
from ptxrw.isa.families.addresses import in_block, in_one_block, in_own_block
from ptxrw.isa.families.mbarriers import ASYNCHRONOUS_EFFECTS, bytes_landed, mbarrier_at
from ptxrw.isa.forms import BoundInstruction, Form, Spelling, constant_within
from ptxrw.isa.operands import Address, Indexed
from ptxrw.isa.table import instruction, requires
from ptxrw.syntax.tree import Integer
from ptxrw.terms.term import FALSE, Term, constant, select

COUNTS_BYTES = "mbarrier::complete_tx::bytes"
BULK_MINIMUM_VERSION = "8.0 sm_90"

_COPY_MINIMUM_VERSION = "7.0 sm_80"
_MINIMUM_VERSIONS = {f"{PREFETCH_SIZES}|L2::cache_hint": "7.4"}


def _spaces(spelling: Spelling) -> list[str]:
    """That of the target, then that of the source."""
    return [modifier for modifier in spelling.modifiers if modifier in SPACES.split("|")]


def direction_constraint(spelling: Spelling) -> str | None:
    target, source = _spaces(spelling)
    wanted = "global" if "bulk_group" in spelling else "shared"
    if space_named(target) != wanted or source == "shared::cluster":
        return f"the target's state space comes first: write .{source}.{target}"
    return None


def mmio_constraint(spelling: Spelling) -> str | None:
    return needs(spelling, "mmio", "release") or needs(spelling, "mmio", "sys")


def ends_of_copy(builder: StepBuilder, alignment: int) -> tuple[Access, Access]:
    """Returns the target and the source."""
    target, source = (
        replace(access_at(builder, index, 0, space_named(space)), alignment=alignment)
        for index, space in enumerate(_spaces(builder.spelling))
    )
    return target, replace(source, within_block=source.space == "shared")


def _size_constraint(operation: BoundInstruction) -> str | None:
    size, sizes = operation.operands[2], (16,) if "cg" in operation.spelling else (4, 8, 16)
    if not isinstance(size, Integer):
        return None
    if size.value not in sizes:
        return f"it copies {' or '.join(map(str, sizes))} bytes, not {size.value}"
    before_policy = operation.operands[:-1] if "L2::cache_hint" in operation.spelling else operation.operands
    if len(before_policy) > 3:
        return constant_within(operation, 3, "the size of the source", range(size.value + 1))
    return None


_COPY = Form(
    f"cp async ca|cg {OWN_SHARED} global {{{PREFETCH_SIZES}}}",
    "[], [], imm",
    _COPY_MINIMUM_VERSION,
    _MINIMUM_VERSIONS,
    ASYNCHRONOUS_EFFECTS,
    direction_constraint,
    _size_constraint,
)


@instruction(*with_cache_hint(_COPY))
def copy(builder: StepBuilder) -> None:
    size = builder.read(2)
    builder.do(Async(Queue.COPY, (Copy(*ends_of_copy(builder, builder.constant(2)), size, size),)))


@instruction(
    *with_cache_hint(
        replace(_COPY, operands="[], [], imm, u32"),
        replace(_COPY, operands="[], [], imm, pred", since="7.5 sm_80"),
    )
)
def copy_and_fill(builder: StepBuilder) -> None:
    """The last operand is how many bytes to read, or a predicate that says to read none."""
    size, limit = builder.read(2), builder.read(3)
    copied = select(limit, constant(0, 32), size) if builder.type_of(3).kind is TypeKind.PREDICATE else limit
    builder.do(Async(Queue.COPY, (Copy(*ends_of_copy(builder, builder.constant(2)), copied, filled=size),)))


@requires("cp", where=lambda spelling: spelling.choice("ca|cg"))
def source_within_target(builder: StepBuilder) -> None:
    if len(builder.operands) > 3 and builder.type_of(3).name == "u32":
        builder.require(~builder.read(2).less(builder.read(3)), "it reads no more bytes than it writes")


def in_each_block(blocks: Term, *accesses: Access) -> Iterator[tuple[Access, ...]]:
    """Yields the accesses at the same offsets in each block that the mask may name, to happen only where it does."""
    for rank, is_chosen in enumerate(blocks.split(1)):
        if is_chosen is not FALSE:
            addresses = (in_block(access.address, constant(rank, 32)) for access in accesses)
            yield tuple(
                replace(access, address=address, when=access.when & is_chosen, within_block=False)
                for access, address in zip(accesses, addresses, strict=True)
            )


def _queue(spelling: Spelling) -> Queue:
    return Queue.BULK if "bulk" in spelling else Queue.COPY


def _grouping(modifiers: str, operands: str = "") -> Form:
    return Form(
        f"cp async {modifiers}", operands, _COPY_MINIMUM_VERSION, {"bulk": BULK_MINIMUM_VERSION}, ASYNCHRONOUS_EFFECTS
    )


@instruction(_grouping("{bulk} commit_group"))
def commit_group(builder: StepBuilder) -> None:
    builder.do(Commit(_queue(builder.spelling)))


@instruction(_grouping("wait_group", "imm"), _grouping("bulk wait_group {read}", "imm"))
def wait_for_groups(builder: StepBuilder) -> None:
    builder.do(Wait(_queue(builder.spelling), builder.constant(0), reads_only="read" in builder.spelling))


@instruction(_grouping("wait_all"))
def wait_for_all(builder: StepBuilder) -> None:
    builder.do(Commit(queue=Queue.COPY))
    builder.do(Wait(queue=Queue.COPY, pending=0))


@instruction(
    *(
        Form(
            f"st async {{weak|cluster}} {{{SHARED}}} {{{COUNTS_BYTES}}} {data}",
            "[], {T}, []",
            "8.1 sm_90",
            {"b128": "9.2"},
            ASYNCHRONOUS_EFFECTS,
            lambda spelling: needs(spelling, "shared::cluster", COUNTS_BYTES),
        )
        for data in ("{v2|v4} b32|u32|s32|f32", "{v2} b64|u64|s64|f64", "b128")
    )
)
def store_and_signal(builder: StepBuilder) -> None:
    size = builder.spelling.vector_length * builder.spelling.type.size
    store = MemoryStore(access_at(builder, 0, size), tuple(builder.read_vector(1)))
    builder.do(Async(Queue.REMOTE, (store,), completion_signal(builder, size)))


@instruction(
    Form(
        "st async {mmio} {release|weak} {gpu|sys} {global} b8|b16|b32|b64|u8|u16|u32|u64|s8|s16|s32|s64|f32|f64",
        "[], T",
        "8.1 sm_90",
        {"release|mmio|gpu|sys|global": "8.7 sm_100"},
        ASYNCHRONOUS_EFFECTS,
        mmio_constraint,
    )
)
def store_and_release(builder: StepBuilder) -> None:
    """Nothing can wait for it. It completes with its block, or is seen by an acquire."""
    if "release" not in builder.spelling or not builder.spelling.choice("gpu|sys"):
        raise NoMeaningError
    access = ordered(access_at(builder, 0, builder.spelling.type.size), builder.spelling)
    store = MemoryStore(replace(access, is_mmio="mmio" in builder.spelling), (builder.read(1),))
    builder.do(Async(Queue.REMOTE, (store,)))


def completion_signal(builder: StepBuilder, size: int) -> MbarrierUpdate:
    """Tells the mbarrier in the last operand that so many bytes have landed, which releases them."""
    mbarrier = replace(mbarrier_at(builder, len(builder.operands) - 1), order="release", scope="cluster")
    return bytes_landed(mbarrier, constant(size, 32))


@requires("cp|st|red", where=lambda spelling: COUNTS_BYTES in spelling or spelling.modifiers[:1] == ("async",))
def mbarrier_beside_target(builder: StepBuilder) -> None:
    """The mbarrier is the last address. A pair of blocks may share one, with `.cta_group::2`."""
    spelling = builder.spelling
    addresses = [index for index, operand in enumerate(builder.operands) if isinstance(operand, Address | Indexed)]
    if len(addresses) < (3 if spelling.opcode == "cp" else 2) or "cta_group::2" in spelling:
        return
    if spelling.opcode != "cp":
        builder.require_space(access_at(builder, 0, 0), "shared")
        blocks = content(Special("%cluster_nctarank", TYPES["u32"]))
        builder.require(~blocks.equals(1), "its cluster has more than one block")
    target, mbarrier = builder.address(0), builder.address(addresses[-1])
    if spelling.opcode == "red":
        builder.require(~in_own_block(target), "its target lies in another block")
    builder.require(in_one_block(target, mbarrier), "its mbarrier lies in the same block as its target")
