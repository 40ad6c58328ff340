"""Asynchronous copies with no tensor map, the groups of all copies, and the fences of the async proxy.

A group is one count on scoreboard 0, which ptxas keeps for them. `DEPBAR` waits until the count has fallen.
"""

from collections.abc import Iterator
from dataclasses import replace

from ptxrw.ir.effects import Trait
from ptxrw.ir.recorder import NoMeaningError
from ptxrw.ir.spaces import ADDRESS_WIDTH
from ptxrw.ir.steps import Access, Async, Atomic, Commit, Copy, Fence, MemoryStore, Queue, ResizeRegisters, Wait
from ptxrw.isa.families.atomics import combined, element_update
from ptxrw.isa.families.copies import in_each_block
from ptxrw.isa.families.mbarriers import bytes_landed
from ptxrw.isa.forms import Spelling
from ptxrw.sass.accesses import EVICTION, data_width
from ptxrw.sass.active_lanes import is_first_lane, uniform_words
from ptxrw.sass.builder import REGISTER_WIDTH, SassBuilder
from ptxrw.sass.families.mbarriers import mbarrier_at
from ptxrw.sass.forms import Mnemonic, SassForm
from ptxrw.sass.operands import Location, RegisterName, SassOperand
from ptxrw.sass.table import instruction
from ptxrw.terms.term import TRUE, Term, concat, constant, select

REDUCTIONS = "ADD|MIN|MAX|INC|DEC|AND|OR|XOR"

_BULK_UNIT = 16
_COMMITS = {"LDGDEPBAR": Queue.COPY, "UTMACMDFLUSH": Queue.BULK}
_SCOREBOARD_FIELDS = (110, 113)  # of the encoding: released when the results are there, and when the sources are read


@instruction(SassForm(f"LDGSTS E {{BYPASS}} {{LTC64B|LTC128B|LTC256B}} {EVICTION} {{64|128}} {{ZFILL}}", "[], [], p?"))
def copy(builder: SassBuilder) -> None:
    """If the predicate is false it reads nothing. With `.ZFILL`, the source's low bits count the bytes not to read."""
    size, address = data_width(builder.mnemonic) // 8, builder.address(1, ADDRESS_WIDTH)
    filled = copied = constant(size, 32)
    if builder.mnemonic.has("ZFILL"):
        address, copied = address & -size, filled - (address.resized(32) & size - 1)
    target = Access("shared", builder.address(0), 0, size, within_block=True)
    copied = select(~builder.read(2), constant(0, 32), copied) if builder.has(2) else copied
    builder.do(Async(Queue.COPY, (Copy(target, Access("global", address, 0, size), copied, filled),)))


@instruction(SassForm("|".join(_COMMITS)))
def commit_group(builder: SassBuilder) -> None:
    """A flush on another scoreboard belongs to the fence of a tensor map."""
    encoding = builder.code.encoding_at(builder.instruction.offset)
    if any(encoding >> low & 0b111 == 0 for low in _SCOREBOARD_FIELDS):
        builder.do(Commit(_COMMITS[builder.mnemonic]))
    elif builder.mnemonic == "LDGDEPBAR":
        raise NoMeaningError


@instruction(SassForm("DEPBAR LE", "any, i, any?"), SassForm("DEPBAR", "any, any?, any?, any?, any?, any?"))
def wait_for_groups(builder: SassBuilder) -> None:
    """The scoreboards in braces are awaited in full. All others than the first only schedule ordinary instructions.

    A wait for a bulk group's reads is the same instruction, so it counts as a wait for its writes too.
    """
    pending = builder.constant(1) if builder.mnemonic.has("LE") and builder.keyword(0) == "SB0" else None
    if "0" in builder.instruction.operands.partition("{")[2]:
        pending = 0
    for commit, queue in _COMMITS.items():
        if pending is not None and commit in builder.code.module.mnemonics:
            builder.do(Wait(queue, pending))


def _reduction(mnemonic: Mnemonic) -> Spelling:
    name = (mnemonic.choice("[USF](32|64)|B?F16") or ("u64" if mnemonic.has("64") else "u32")).lower()
    return Spelling.of(f"red.{(mnemonic.choice(REDUCTIONS) or '').lower()}.{name}")


def receivers(builder: SassBuilder, blocks: Term, *accesses: Access) -> Iterator[tuple[Access, ...]]:
    """Yields the accesses of a load in each block that receives it."""
    if builder.mnemonic.has("MULTICAST"):
        builder.traits |= Trait.USES_CLUSTER
        yield from in_each_block(blocks, *accesses)
    else:
        yield accesses


_ROUTE = "S|G S|G"


@instruction(
    SassForm(f"UBLKCP {_ROUTE} {{MULTICAST}}", "[], [], r, []?"),
    SassForm(f"UBLKRED {_ROUTE} {REDUCTIONS} {{[US](32|64)}}", "[], [], r, []?"),
    SassForm(f"UBLKRED {_ROUTE} ADD|MIN|MAX B?F16|F32|F64 {{RN}}", "[], [], r, []?"),
)
def bulk_copy(builder: SassBuilder) -> None:
    """A shared target has its mbarrier in the next register. Above the number of units lies the mask of a multicast."""
    to_shared, from_shared = (each == "S" for each in builder.mnemonic.modifiers[:2])
    (units, blocks), issues = builder.read(2).split(16), is_first_lane(builder)
    size, first, second = units.resized(32) * _BULK_UNIT, uniform_words(builder, 0, 2), uniform_words(builder, 1, 2)
    target, source = (
        Access("shared", words[0].resized(ADDRESS_WIDTH), 0, _BULK_UNIT)
        if is_shared
        else Access("global", concat(words), 0, _BULK_UNIT)
        for words, is_shared in ((first, to_shared), (second, from_shared))
    )
    step = Copy(replace(target, when=issues), replace(source, within_block=from_shared), size, size)
    if builder.mnemonic.opcode == "UBLKRED":
        step = replace(step, update=element_update(builder, _reduction(builder.mnemonic), target))
    if not to_shared:
        builder.do(Async(Queue.BULK, (step,)))
        return
    for there, mbarrier in receivers(builder, blocks, step.target, replace(mbarrier_at(first[1]), when=issues)):
        builder.do(Async(Queue.BULK, (replace(step, target=there),), bytes_landed(mbarrier, size)))


@instruction(SassForm("UBLKPF L2", "[], r, []?"))
def prefetch(builder: SassBuilder) -> None:
    """A prefetch changes nothing that a thread can see."""


@instruction(SassForm("STAS {64|128}", "[], r"), SassForm(f"REDAS {REDUCTIONS} {{64|U64|S32}}", "[], r"))
def store_and_signal(builder: SassBuilder) -> None:
    """The pair of registers holds the addresses of the target and of its mbarrier."""
    match builder.operand(0):
        case SassOperand(Location((SassOperand(RegisterName("R") as pair, "", False, ("64",)),), 0, "", None)):
            address, mbarrier = builder.value_of(pair, 64).split(REGISTER_WIDTH)
        case _:
            raise NoMeaningError
    is_store = builder.mnemonic.opcode == "STAS"
    value = builder.read(1, data_width(builder.mnemonic) if is_store else _reduction(builder.mnemonic).type.width)
    target = Access("shared", address.resized(ADDRESS_WIDTH), value.width // 8, value.width // 8)
    step: MemoryStore | Atomic = MemoryStore(target, tuple(value.split(REGISTER_WIDTH)))
    if not is_store:
        spelling, old = _reduction(builder.mnemonic), builder.result(value.width)
        strong = replace(target, order="relaxed", scope="cluster")
        step = Atomic(strong, old, combined(spelling, old, value), spelling.modifiers[0])
    signal = bytes_landed(replace(mbarrier_at(mbarrier, "release"), scope="cluster"), constant(target.size, 32))
    builder.traits |= Trait.USES_CLUSTER
    builder.do(Async(Queue.REMOTE, (step,), signal))


@instruction(SassForm("FENCE VIEW ASYNC {S|G}"))
def fence_async_proxy(builder: SassBuilder) -> None:
    """ptxas has `.S` after a `MEMBAR` for a fence of all state spaces, too."""
    builder.do(Fence("acq_rel", None, "async", "global" if builder.mnemonic.has("G") else None))


@instruction(
    SassForm("USETMAXREG TRY_ALLOC CTAPOOL", "p = i"),
    SassForm("USETMAXREG DEALLOC CTAPOOL", "p? = i"),
    traits=Trait.RESIZES_REGISTERS,
)
def resize_registers(builder: SassBuilder) -> None:
    """ptxas tries in a loop until it succeeds, which is to wait."""
    builder.do(ResizeRegisters(builder.constant(1), grows=builder.mnemonic.has("TRY_ALLOC")))
    builder.write(0, TRUE)
