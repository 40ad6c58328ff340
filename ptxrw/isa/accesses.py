"""What the instructions that touch memory have in common: their modifiers, and how an operand becomes an access."""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

from ptxrw.ir.spaces import ADDRESS_WIDTH, Space
from ptxrw.ir.steps import Access
from ptxrw.ir.symbols import Variable
from ptxrw.isa.builder import StepBuilder
from ptxrw.isa.forms import Form, Spelling
from ptxrw.isa.operands import Address

SHARED_ADDRESS_WIDTH = 32

OWN_SHARED = "shared|shared::cta"
SHARED = f"{OWN_SHARED}|shared::cluster"
SPACES = f"global|local|const|param|param::entry|param::func|{SHARED}"
ORDERS = "weak|volatile|relaxed|acquire|release|acq_rel"
SCOPES = "cta|cluster|gpu|sys"
PREFETCH_SIZES = "L2::64B|L2::128B|L2::256B"

CLUSTER_MINIMUM_VERSION = "7.8 sm_90"
MEMORY_MINIMUM_VERSIONS: Mapping[str, str] = {
    "weak|relaxed|acquire|release|acq_rel": "6.0 sm_70",
    "shared::cta": "7.8",
    "shared::cluster|cluster": CLUSTER_MINIMUM_VERSION,
    "param::entry|param::func": "8.3",
    "L2::cache_hint": "7.4 sm_80",
    "b128": "8.3 sm_70",
    "b128 sys": "8.4",
}


def space_named(modifier: str | None) -> Space:
    return cast("Space", (modifier or "generic").partition("::")[0])


def space_of(spelling: Spelling) -> Space:
    return space_named(spelling.choice(SPACES))


def access_at(builder: StepBuilder, index: int, size: int, space: Space | None = None) -> Access:
    """A weak, naturally aligned access at an operand, in the spelling's state space unless one is given."""
    space = space or space_of(builder.spelling)
    match builder.operands[index]:
        case Address(Variable() as variable) if space == "generic":
            space = space_named(variable.space)
    address = builder.address(index)
    if space == "shared":
        address = address.resized(SHARED_ADDRESS_WIDTH).resized(ADDRESS_WIDTH)
    within_block = builder.spelling.choice(OWN_SHARED) is not None and "shared::cluster" not in builder.spelling
    return Access(space, address, size, alignment=size, within_block=within_block)


def ordered(access: Access, spelling: Spelling, order: str = "weak", scope: str | None = None) -> Access:
    """The access with the spelling's order and scope, or else with those given."""
    named = spelling.choice(ORDERS)
    return replace(access, order=named or order, scope=spelling.choice(SCOPES) or scope, is_order_implied=not named)


def with_cache_hint(*forms: Form) -> list[Form]:
    """Each form, and its twin with `.L2::cache_hint` and a cache policy as its last operand."""
    twins = [
        replace(form, pattern=f"{form.pattern} L2::cache_hint", operands=f"{form.operands}, b64") for form in forms
    ]
    return [*forms, *twins]


def only_global(spelling: Spelling, choices: str) -> str | None:
    """Returns the error for any of these modifiers outside global memory."""
    modifier = spelling.choice(choices)
    if modifier and space_of(spelling) not in ("global", "generic"):
        return f".{modifier} is only for .global and generic addresses"
    return None


def conflict(spelling: Spelling, these: str, those: str) -> str | None:
    """Returns the error for one of these modifiers beside one of those."""
    this, that = spelling.choice(these), spelling.choice(those)
    return f".{this} cannot be combined with .{that}" if this and that else None


def needs(spelling: Spelling, these: str, those: str) -> str | None:
    """Returns the error for one of these modifiers without one of those."""
    this = spelling.choice(these)
    if this and not spelling.choice(those):
        return f".{this} needs " + " or ".join(f".{that}" for that in those.split("|"))
    return None


def bypasses_writes(spelling: Spelling) -> bool:
    """Returns whether the load may miss what the kernel has stored."""
    return spelling.opcode == "ldu" or "nc" in spelling or "proxy::readonly" in spelling
