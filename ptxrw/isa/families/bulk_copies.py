"""Copies, reductions and fills of a run of bytes by one thread, with no tensor map."""

from dataclasses import replace

from ptxrw.ir.effects import Effect
from ptxrw.ir.steps import Access, Async, Copy, Queue
from ptxrw.ir.types import TYPES
from ptxrw.isa.accesses import OWN_SHARED, SCOPES, access_at, with_cache_hint
from ptxrw.isa.builder import NoMeaningError, StepBuilder, value_of
from ptxrw.isa.families.addresses import in_own_block
from ptxrw.isa.families.atomics import element_update
from ptxrw.isa.families.copies import (
    BULK_MINIMUM_VERSION,
    COUNTS_BYTES,
    direction_constraint,
    ends_of_copy,
    in_each_block,
)
from ptxrw.isa.families.mbarriers import ASYNCHRONOUS_EFFECTS, bytes_landed, mbarrier_at
from ptxrw.isa.forms import Form, limits
from ptxrw.isa.table import instruction, requires
from ptxrw.terms.term import FALSE, Term, constant

_ALIGNMENT = 16
_FILL_UNIT, _LARGEST_FILL = 8, 1 << 24  # in bytes

_TO_CLUSTER = f"shared::cluster global {COUNTS_BYTES}"
_TO_BLOCK = f"shared::cta global {COUNTS_BYTES}"
_BETWEEN_BLOCKS = f"shared::cluster shared::cta {COUNTS_BYTES}"
_TO_GLOBAL = f"global {OWN_SHARED} bulk_group"

_MINIMUM_VERSIONS = {"weak|relaxed": "9.3", "multicast::cluster::16b": "9.4", "noftz f32": "9.4"}

_SHARED_REDUCTIONS = ("and|or|xor b32", "add u32|s32|u64", "inc|dec u32", "min|max u32|s32")
_GLOBAL_REDUCTIONS = (
    "and|or|xor b32|b64",
    "add u32|s32|u64|f32|f64",
    "add noftz f16|bf16|f32",
    "inc|dec u32",
    "min|max u32|s32|u64|s64|f16|bf16",
)


def _form(pattern: str, operands: str, since: str = BULK_MINIMUM_VERSION) -> Form:
    check = limits({2: ("the size", range(0, 1 << 32, _ALIGNMENT))})
    return Form(pattern, operands, since, _MINIMUM_VERSIONS, ASYNCHRONOUS_EFFECTS, direction_constraint, check)


def _copy_form(route: str, operands: str, since: str = BULK_MINIMUM_VERSION) -> Form:
    return _form(f"cp async bulk {{weak}} {route}", operands, since)


def _plain_copy(builder: StepBuilder) -> Copy:
    size = builder.read(2)
    return Copy(*ends_of_copy(builder, _ALIGNMENT), size, size)


def _start(builder: StepBuilder, copy: Copy, mbarrier_index: int = 3) -> None:
    is_counted = COUNTS_BYTES in builder.spelling
    signal = bytes_landed(mbarrier_at(builder, mbarrier_index, "shared"), copy.filled) if is_counted else None
    builder.do(Async(Queue.BULK, (copy,), signal))


@instruction(
    *with_cache_hint(
        _copy_form(_TO_CLUSTER, "[], [], u32, []"),
        _copy_form(_TO_BLOCK, "[], [], u32, []", "8.6 sm_90"),
        _copy_form(_TO_GLOBAL, "[], [], u32"),
    ),
    _copy_form(_BETWEEN_BLOCKS, "[], [], u32, []"),
)
def bulk_copy(builder: StepBuilder) -> None:
    _start(builder, _plain_copy(builder))


@instruction(
    *with_cache_hint(_copy_form(f"{_TO_CLUSTER} multicast::cluster|multicast::cluster::16b", "[], [], u32, [], b16"))
)
def multicast_copy(builder: StepBuilder) -> None:
    """One copy to each block whose bit is set, signalled at the same place in that block."""
    copy = _plain_copy(builder)
    for target, mbarrier in in_each_block(builder.read(4), copy.target, mbarrier_at(builder, 3, "shared")):
        builder.do(Async(Queue.BULK, (replace(copy, target=target),), bytes_landed(mbarrier, copy.filled)))


@instruction(
    _copy_form(f"{_TO_GLOBAL} cp_mask", "[], [], u32, b16", "8.6 sm_100"),
    _copy_form(f"{_TO_GLOBAL} cp_mask L2::cache_hint", "[], [], u32, b64, b16", "8.6 sm_100"),
)
def masked_copy(builder: StepBuilder) -> None:
    _start(builder, replace(_plain_copy(builder), byte_mask=builder.read(len(builder.operands) - 1)))


@instruction(*with_cache_hint(_copy_form(f"{_TO_BLOCK} ignore_oob", "[], [], u32, u32, u32, []", "9.2 sm_90")))
def copy_without_ends(builder: StepBuilder) -> None:
    _start(builder, replace(_plain_copy(builder), ignored=(builder.read(3), builder.read(4))), mbarrier_index=5)


@instruction(
    *(_form(f"cp reduce async bulk {_BETWEEN_BLOCKS} {each}", "[], [], u32, []") for each in _SHARED_REDUCTIONS),
    *with_cache_hint(
        *(
            _form(f"cp reduce async bulk {order} {_TO_GLOBAL} {each}", "[], [], u32")
            for order in ("", f"relaxed {SCOPES}")
            for each in _GLOBAL_REDUCTIONS
        )
    ),
)
def bulk_reduction(builder: StepBuilder) -> None:
    copy = _plain_copy(builder)
    _start(builder, replace(copy, update=element_update(builder, builder.spelling, copy.target)))


@requires("cp", where=lambda spelling: "ignore_oob" in spelling)
def short_ends(builder: StepBuilder) -> None:
    if len(builder.operands) > 5:
        ends = [value_of(operand, TYPES["u32"]).less(_ALIGNMENT) for operand in builder.operands[3:5]]
        builder.require(ends[0] & ends[1], f"it ignores fewer than {_ALIGNMENT} bytes at each end")


@requires("cp", where=lambda spelling: {"shared::cluster", "shared::cta"} <= {*spelling.modifiers})
def target_in_another_block(builder: StepBuilder) -> None:
    if "reduce" not in builder.spelling:
        builder.require(~in_own_block(builder.address(0)), "its target lies in another block")


@instruction(Form(f"st bulk {{weak}} {{{OWN_SHARED}}}", "[], any, imm", "8.6 sm_100", effects=Effect.WRITES_MEMORY))
def fill_with_zeros(builder: StepBuilder) -> None:
    if builder.constant(2):
        raise NoMeaningError
    target = replace(access_at(builder, 0, 0), alignment=_FILL_UNIT, within_block=True)
    nowhere = Access(target.space, constant(0, target.address.width), 0, 1, when=FALSE)
    builder.do(Copy(target, nowhere, copied=constant(0, 64), filled=_fill_size(builder)))


def _fill_size(builder: StepBuilder) -> Term:
    try:
        return value_of(builder.operands[1], TYPES["u64"])
    except NoMeaningError:
        return value_of(builder.operands[1], TYPES["u32"]).resized(64)


@requires("st", where=lambda spelling: "bulk" in spelling)
def whole_words_of_shared_memory(builder: StepBuilder) -> None:
    builder.require_space(access_at(builder, 0, 0), "shared")
    size = _fill_size(builder)
    builder.require((size & _FILL_UNIT - 1).equals(0), f"its size is a multiple of {_FILL_UNIT}")
    builder.require(~size.greater(_LARGEST_FILL), f"its size is at most {_LARGEST_FILL:,}")
