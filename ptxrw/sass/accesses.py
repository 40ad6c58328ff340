"""What the instructions that touch memory have in common: their modifiers, and how an operand becomes an access."""

from dataclasses import replace

from ptxrw.ir.effects import Trait
from ptxrw.ir.spaces import ADDRESS_WIDTH, Space
from ptxrw.ir.steps import Access
from ptxrw.sass.builder import REGISTER_WIDTH, SassBuilder
from ptxrw.sass.forms import Mnemonic
from ptxrw.terms.term import Term

WIDTHS = "U8|S8|U16|S16|32|64|128"
SCOPES = {"CTA": "cta", "SM": "cta", "VC": "gpu", "GPU": "gpu", "SYS": "sys"}
STRENGTH = f"{{STRONG|MMIO}} {{{'|'.join(SCOPES)}}}"
EVICTION = "{EF|EL|EN|LU|EU|NA}"


def data_width(mnemonic: Mnemonic) -> int:
    return int((mnemonic.choice(f"{WIDTHS}|256") or "32").lstrip("US"))


def extended(mnemonic: Mnemonic, value: Term) -> Term:
    """Returns what a load leaves in its registers."""
    return value.resized(max(value.width, REGISTER_WIDTH), signed=mnemonic.choice("S8|S16") is not None)


def access_at(builder: SassBuilder, index: int, size: int, space: Space) -> Access:
    """Returns a naturally aligned access at an operand, with the order that the modifiers give it."""
    mnemonic = builder.mnemonic
    address = builder.address(index, ADDRESS_WIDTH if space in ("global", "generic") else REGISTER_WIDTH)
    access = Access(space, address, size, size, within_block=space == "shared")
    if not mnemonic.choice("STRONG|MMIO"):
        return replace(access, is_coherent=not mnemonic.has("CONSTANT"))
    scope = SCOPES[mnemonic.choice("|".join(SCOPES)) or "SYS"]
    return replace(access, order="relaxed", scope=scope, is_mmio=mnemonic.has("MMIO"))


def reading(builder: SassBuilder, access: Access) -> Access:
    """Within a block, which has one cache, a strong read needs no further instruction to acquire."""
    if access.order == "weak":
        return access
    builder.traits |= Trait.MAY_POLL
    return replace(access, order="acquire") if access.scope == "cta" or access.space == "shared" else access
