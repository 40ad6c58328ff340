"""Loads and stores, and the tests of a generic address."""

from dataclasses import replace

from ptxrw.ir.recorder import NoMeaningError
from ptxrw.ir.spaces import ADDRESS_WIDTH, BLOCK_SHARED_STRIDE, Space, lies_in
from ptxrw.ir.specials import special
from ptxrw.ir.steps import Access, MemoryLoad, MemoryStore
from ptxrw.ir.types import TYPES
from ptxrw.sass.accesses import EVICTION, STRENGTH, WIDTHS, access_at, data_width, extended, reading
from ptxrw.sass.builder import REGISTER_WIDTH, SassBuilder
from ptxrw.sass.forms import SassForm
from ptxrw.sass.table import instruction
from ptxrw.terms.term import concat

_SPACES: dict[str, Space] = {"": "generic", "G": "global", "S": "shared", "L": "local"}
_FAR = f"E {{{WIDTHS}}} {STRENGTH} {EVICTION} {{PRIVATE}}"
_PREFETCH = "{LTC64B|LTC128B|LTC256B}"


def _access(builder: SassBuilder, index: int) -> Access:
    access = access_at(builder, index, data_width(builder.mnemonic) // 8, _SPACES[builder.mnemonic.opcode[2:]])
    builder.types = (TYPES[(builder.mnemonic.choice("[US]8|[US]16") or "U32").lower()],)
    if access.order == "weak" and builder.instruction.offset in builder.code.signals:
        return replace(access, order="relaxed", scope="gpu")
    return access


@instruction(
    SassForm(f"LD|LDG {_FAR} {{CONSTANT}} {_PREFETCH}", "r = []"),
    SassForm(f"LDL {{{WIDTHS}}} {EVICTION}", "r = []"),
    SassForm(f"LDS {{{WIDTHS}}} {{U}}", "r = []"),
)
def load(builder: SassBuilder) -> None:
    """A load from shared memory into RZ only delays the warp."""
    if builder.mnemonic.opcode == "LDS" and builder.is_discarded(0):
        return
    access = reading(builder, _access(builder, 1))
    width = min(8 * access.size, REGISTER_WIDTH)
    words = tuple(builder.result(width) for _ in range(8 * access.size // width))
    builder.do(MemoryLoad(access, words))
    builder.write(0, extended(builder.mnemonic, concat(words)))


@instruction(
    SassForm(f"ST|STG {_FAR}", "[], r"),
    SassForm(f"STL {{{WIDTHS}}} {EVICTION}", "[], r"),
    SassForm(f"STS {{{WIDTHS}}}", "[], r"),
)
def store(builder: SassBuilder) -> None:
    value = builder.read(1, data_width(builder.mnemonic))
    builder.do(MemoryStore(_access(builder, 0), tuple(value.split(min(value.width, REGISTER_WIDTH)))))


@instruction(SassForm("QSPC E G|L|S|D", "p, r = []"))
def is_in_space(builder: SassBuilder) -> None:
    """`.S` is the block's own shared memory, and `.D` that of its whole cluster. `.G` is all but shared and local."""
    if not builder.is_discarded(1):
        raise NoMeaningError
    address = builder.address(2, ADDRESS_WIDTH)
    shared, local = lies_in(address, "shared"), lies_in(address, "local")
    rank = address.bits(0, 32) >> BLOCK_SHARED_STRIDE.bit_length() - 1
    answers = {"G": ~(shared | local), "L": local, "D": shared, "S": shared & rank.equals(special("%cluster_ctarank"))}
    builder.write(0, answers[builder.mnemonic.modifiers[-1]])


@instruction(SassForm("CCTL E PF1|PF2", "[]"))
def prefetch(builder: SassBuilder) -> None:
    """It changes no value, and does not fault."""
