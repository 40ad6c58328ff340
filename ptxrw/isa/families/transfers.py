"""Transfers that are opaque: to several devices, and with a reduction. `tensors` shares their modifiers.

Their forms are wider than what ptxas accepts. They serve to tell which registers are read and written.
"""

from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.symbols import Register
from ptxrw.ir.types import TYPES
from ptxrw.isa.accesses import ORDERS, SCOPES, SHARED, access_at, needs, space_named
from ptxrw.isa.builder import StepBuilder, value_of
from ptxrw.isa.families.copies import COUNTS_BYTES
from ptxrw.isa.families.mbarriers import ASYNCHRONOUS_EFFECTS
from ptxrw.isa.families.targets import TENSOR_MEMORY
from ptxrw.isa.forms import BoundInstruction, Form, Spelling, limits
from ptxrw.isa.operands import Address, Indexed, Operand, Vector
from ptxrw.isa.table import opaque, requires, trait
from ptxrw.syntax.tree import Integer

_BULK_UNIT = 16  # in bytes
SPACE = f"global|{SHARED}"
_ORDER = f"{{{ORDERS}}} {{{SCOPES}}}"
REDUCTION = "and|or|xor|add|inc|dec|min|max"
_TYPE = "b8|b16|b32|b64|b128|u8|u16|u32|u64|s8|s16|s32|s64|f16|f16x2|bf16|bf16x2|f32|f64"
_ANY_TYPE = f"{_TYPE}|e4m3|e5m2|e4m3x2|e5m2x2|e4m3x4|e5m2x4"
_ACCUMULATOR = "{acc::f16|acc::f32}"
_COMPLETION = f"{{{COUNTS_BYTES}|mbarrier::complete_tx::16B|bulk_group}}"
_REPORTS = ["disabled", "fabric", "validity::per_element::ff"]
_REPORTS += [f"validity::per_16bytes::{pattern}" for pattern in ("8", "80", "8000", "80000000")]
_REPORT = "{" + "|".join(f"mbarrier::report::{report}" for report in _REPORTS) + "}"
CACHE = "{L2::cache_hint} {L2::evict_last|L2::evict_normal}"
MULTICAST = "{multicast::cluster|multicast::cluster::16b|multicast::cluster::32b}"
ROUTE = f"{_ORDER} {SPACE} {SPACE} {_COMPLETION} {_REPORT} {CACHE}"
_OVERRIDES = "{override::global_address} {override::global_dim|override::global_dim_stride}"
RANKS = "1d|2d|3d|4d|5d"
TENSOR = (
    f"tensor {RANKS} {{cta_group::1|cta_group::2}} "
    "{tile|tile::gather4|tile::scatter4|im2col|im2col::w|im2col::w::128|im2col_no_offs|im2col_no_offs::w} "
    f"{_OVERRIDES}"
)
_ALLOCATION_CLASSES = " | ".join(f"9.5 sm_{name}" for name in ("90a", "100f", "110f", "120f"))
_MINIMUM_VERSIONS = {
    "bulk weak": "9.3",
    f"bulk shared::cta global {COUNTS_BYTES}": "8.6",
    "cta_group::1|cta_group::2": TENSOR_MEMORY,
    "tile::gather4|tile::scatter4|im2col::w|im2col::w::128": "8.6 sm_100",
}
_SPECIAL_COPIES = ("multicast", "mbarrier::report", "ignore_oob", "cp_mask", "relaxed")
_SOURCES = "[]" + ", any?" * 7


def _plain_copy_constraint(spelling: Spelling) -> str | None:
    """Keeps this loose form from vouching for the copies that have exact ones."""
    if any(modifier.startswith(_SPECIAL_COPIES) for modifier in spelling.modifiers):
        return None
    return "a bulk copy goes to .shared::cluster or .shared::cta with an mbarrier, or to .global with .bulk_group"


def _copy_constraint(operation: BoundInstruction) -> str | None:
    """The usual slips with the operands of a bulk copy."""
    spelling, operands = operation.spelling, operation.operands
    if operation.opcode != "cp":
        return None
    addresses = [index for index, operand in enumerate(operands) if isinstance(operand, Address | Indexed)]
    if COUNTS_BYTES in spelling and len(addresses) < 3:
        return "it needs the address of the mbarrier that counts its bytes"
    if "add" in spelling and (cause := needs(spelling, "f16|bf16", "noftz")):
        return cause
    has_mask = any(map(_may_be_mask, operands[max(addresses, default=0) + 1 :]))
    if spelling.choice("multicast::cluster|multicast::cluster::16b") and not has_mask:
        return "a multicast needs a 16-bit mask of the blocks that receive it"
    return _coordinates_constraint(operation) if "tensor" in spelling else None


def _may_be_mask(operand: Operand) -> bool:
    return isinstance(operand, Integer) or (isinstance(operand, Register) and operand.type.width == 16)


def _coordinates_constraint(operation: BoundInstruction) -> str | None:
    spelling = operation.spelling
    count = 5 if spelling.choice("tile::gather4|tile::scatter4") else int((spelling.choice(RANKS) or "1d")[0])
    match [operand.rest for operand in operation.operands if isinstance(operand, Address) and operand.rest]:
        case [(Vector(coordinates),)]:
            if len(coordinates) != count:
                return f"it takes {count} coordinates, not {len(coordinates)}"
            if any(isinstance(each, Register) and each.type.width != 32 for each in coordinates):
                return "coordinates have 32 bits"
    return None


def loose_form(pattern: str, since: str, operands: str = _SOURCES) -> Form:
    effects = ASYNCHRONOUS_EFFECTS | Effect.OTHER
    return Form(pattern, operands, since, _MINIMUM_VERSIONS, effects, check=_copy_constraint, approximate=True)


opaque(
    Form(
        f"cp async bulk {ROUTE} {MULTICAST} {{ignore_oob}} {{cp_mask}} {{b128}}",
        "[], [], u32" + ", any?" * 4,
        "8.0 sm_90",
        _MINIMUM_VERSIONS,
        ASYNCHRONOUS_EFFECTS | Effect.OTHER,
        _plain_copy_constraint,
        _copy_constraint,
    ),
    loose_form(f"cp reduce async bulk {ROUTE} {REDUCTION} {{noftz}} {_TYPE}", "8.0 sm_90"),
    loose_form(f"applypriority async bulk {{global}} {_COMPLETION} {CACHE}", "9.4 sm_107f"),
    loose_form(f"applypriority async bulk {{global}} {_COMPLETION} {CACHE} {TENSOR}", "9.4 sm_107f"),
    loose_form(
        f"tensormap replace tile global_address alloc_small|alloc_large|alloc_same {{{SPACE}}} b1024 b64",
        _ALLOCATION_CLASSES,
    ),
    loose_form(f"tensormap query alloc_class_large {{{SPACE}}} b1024", _ALLOCATION_CLASSES, "pred = []"),
    loose_form(
        f"multimem cp {{reduce}} async bulk {ROUTE} {{cp_mask}} {{{REDUCTION}}} {{noftz}} {{{_TYPE}}}", "9.1 sm_90"
    ),
    loose_form(
        f"multimem ld_reduce {_ORDER} {{global}} {REDUCTION} {_ACCUMULATOR} {{v2|v4|v8}} {_ANY_TYPE}",
        "8.1 sm_90",
        "any = []",
    ),
    loose_form(
        f"multimem st|red {{async}} {_ORDER} {{global}} {{{REDUCTION}}} {{v2|v4|v8}} {_ANY_TYPE}",
        "8.1 sm_90",
        "[], any",
    ),
    loose_form(
        f"fabric try_get|try_put|try_red|try_pullred|try_atom async {{multimem}} {{tensor}} {{{RANKS}}} {{tile}} "
        f"{CACHE} {_OVERRIDES} {{{SHARED}}} {_COMPLETION} {_REPORT} {{counted::bytes}} {{cp_mask}} "
        f"{_ORDER} {{{REDUCTION}|cas|exch}} {_ACCUMULATOR} {{{_ANY_TYPE}}} {{sync}}",
        "9.3 sm_100",
    ),
    loose_form("fabric submit|wait {op_restrict::fetching|sync_restrict::reads}", "9.3 sm_100", ""),
    loose_form("fabric submit commit_group", "9.5 sm_100", ""),
    loose_form("fabric wait sync_restrict::read", "9.5 sm_100", "imm"),
    Form(
        "discard {global} L2",
        "[], imm",
        "7.4 sm_80",
        effects=Effect.WRITES_MEMORY,
        check=limits({1: ("the size", range(128, 129))}),
    ),
)


def _is_special_bulk_transfer(spelling: Spelling) -> bool:
    is_special = any(modifier.startswith(("reduce", "prefetch", "cp_mask")) for modifier in spelling.modifiers)
    return "bulk" in spelling and "tensor" not in spelling and is_special


@requires("cp", where=_is_special_bulk_transfer)
def whole_units(builder: StepBuilder) -> None:
    spaces = [space_named(modifier) for modifier in builder.spelling.modifiers if modifier in SPACE.split("|")]
    for index, space in enumerate(spaces[: len(builder.operands)]):
        builder.require_alignment(access_at(builder, index, 0, space), _BULK_UNIT)
    _require_size(builder, len(spaces), _BULK_UNIT)


def _require_size(builder: StepBuilder, index: int, unit: int) -> None:
    for operand in builder.operands[index : index + 1]:
        size = value_of(operand, TYPES["u32"], relaxed=True)
        builder.require((size & unit - 1).equals(0), f"its size is a multiple of {unit}")


@requires("multimem", where=lambda spelling: "cp" not in spelling)
@requires("st|red", where=lambda spelling: "async" in spelling and spelling.choice("gpu|sys"))
def global_address(builder: StepBuilder) -> None:
    builder.require_space(access_at(builder, 1 if "ld_reduce" in builder.spelling else 0, 0), "global")


trait(Trait.ONLY_WRITES_REGISTERS, "cp", where=lambda spelling: "prefetch" in spelling)
