"""Loads and stores."""

from collections.abc import Iterator
from dataclasses import replace

from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.steps import Access, MemoryLoad, MemoryStore
from ptxrw.isa.accesses import (
    MEMORY_MINIMUM_VERSIONS,
    PREFETCH_SIZES,
    SCOPES,
    SPACES,
    access_at,
    conflict,
    needs,
    only_global,
    ordered,
    with_cache_hint,
)
from ptxrw.isa.builder import StepBuilder
from ptxrw.isa.forms import Form, Spelling
from ptxrw.isa.table import instruction, requires, trait
from ptxrw.terms.operators import mask
from ptxrw.terms.term import Term, concat

_TYPES = "b8|b16|b32|b64|b128|u8|u16|u32|u64|s8|s16|s32|s64|f32|f64"
_DATA = f"{{v2|v4|v8}} {_TYPES}"
_STRONG = "relaxed|acquire|release"
_LOAD_CACHING = "ca|cg|cs|lu|cv"
_STORE_CACHING = "wb|cg|cs|wt"
_CACHING = f"{_LOAD_CACHING}|{_STORE_CACHING}"
_L1_EVICTION = "L1::evict_normal|L1::evict_unchanged|L1::evict_first|L1::evict_last|L1::no_allocate"
_L2_EVICTION = "L2::evict_normal|L2::evict_first|L2::evict_last"
_EVICTION = f"{_L1_EVICTION}|{_L2_EVICTION}"
_HINTS = f"{_EVICTION}|{PREFETCH_SIZES}|L2::cache_hint"

_WIDEST = 256
_WIDEST_MINIMUM_VERSION = "8.8 sm_100"
_MINIMUM_VERSIONS = {
    **MEMORY_MINIMUM_VERSIONS,
    _L1_EVICTION: "7.4 sm_70",
    PREFETCH_SIZES: "7.4 sm_75",
    "L2::256B": "7.4 sm_80",
    "nc": "3.1 sm_32",
    "mmio": "8.2 sm_70",
    "mmio acquire|release": "9.3 sm_75",
    "volatile local": "9.1",
    "v8 b32|u32|s32|f32": _WIDEST_MINIMUM_VERSION,
    "v4 b64|u64|s64|f64": _WIDEST_MINIMUM_VERSION,
    _L2_EVICTION: _WIDEST_MINIMUM_VERSION,
}


def _order_constraint(spelling: Spelling) -> str | None:
    return (
        conflict(spelling, _STRONG, "local|const|param|param::entry|param::func")
        or needs(spelling, _STRONG, SCOPES)
        or needs(spelling, SCOPES, "relaxed|acquire" if spelling.opcode == "ld" else "relaxed|release")
        or conflict(spelling, "volatile", f"const|param|param::entry|param::func|{_EVICTION}|L2::cache_hint")
        or conflict(spelling, f"volatile|{_STRONG}", f"{_CACHING}|nc")
        or needs(spelling, "mmio", "sys")
        or conflict(spelling, "mmio", f"{_HINTS}|v2|v4|v8")
    )


def _cache_constraint(spelling: Spelling) -> str | None:
    return (
        only_global(spelling, f"{_HINTS}|mmio")
        or conflict(spelling, _CACHING, _EVICTION)
        or needs(spelling, "nc", "global")
        or conflict(spelling, "nc", "lu|cv|weak")
        or conflict(spelling, "proxy::readonly", "b128")
    )


def _width_constraint(spelling: Spelling) -> str | None:
    width = spelling.vector_length * spelling.type.width
    widest = _WIDEST // 2 if spelling.opcode == "ldu" or "b128" in spelling else _WIDEST
    if width > widest:
        return f"the vector has {width} bits, and one access moves {widest} at most"
    if width == _WIDEST:
        return only_global(spelling, "v2|v4|v8")
    eviction = spelling.choice(_L2_EVICTION)
    return eviction and f".{eviction} is only for accesses of {_WIDEST} bits"


def _constraint(spelling: Spelling) -> str | None:
    if spelling.opcode == "st" and (space := spelling.choice("const|param::entry")):
        return f".{space} memory is read-only"
    return _order_constraint(spelling) or _cache_constraint(spelling) or _width_constraint(spelling)


def _access(builder: StepBuilder, index: int) -> Access:
    size = builder.spelling.vector_length * builder.spelling.type.size
    spelling = builder.spelling
    is_coherent = spelling.opcode != "ldu" and not spelling.choice("nc|proxy::readonly")
    access = replace(access_at(builder, index, size), is_coherent=is_coherent, is_mmio="mmio" in spelling)
    return ordered(access, spelling)


_PLACE = f"{{mmio}} {{{SCOPES}}} {{{SPACES}}} {{{_L1_EVICTION}}} {{{_L2_EVICTION}}}"


@instruction(
    *with_cache_hint(
        Form(
            f"ld {{weak|volatile|relaxed|acquire}} {_PLACE} {{{_LOAD_CACHING}}} {{nc}} {{{PREFETCH_SIZES}}} {_DATA}",
            "{~T} = []",
            minimum_versions=_MINIMUM_VERSIONS,
            effects=Effect.READS_MEMORY,
            constraint=_constraint,
        )
    ),
    Form(
        f"ld proxy::readonly {{global}} {{{_L2_EVICTION}}} {{nc}} {_DATA}",
        "{~T} = []",
        "9.4 sm_90",
        _MINIMUM_VERSIONS,
        Effect.READS_MEMORY,
        _constraint,
    ),
    Form(
        f"ldu {{global}} {{v2|v4}} {_TYPES}",
        "{~T} = []",
        minimum_versions=MEMORY_MINIMUM_VERSIONS,
        effects=Effect.READS_MEMORY,
        constraint=_width_constraint,
    ),
)
def load(builder: StepBuilder) -> None:
    """A compiler may widen a load, even past the end of a buffer, and mark the bytes that it uses.

    The assembler need not load the others, so they are not accessed and their bits are undefined.
    """
    whole, size = _access(builder, 1), builder.spelling.type.size
    parts: list[Term] = []
    for start, length, is_used in _pieces(whole.size, -1 if builder.used_bytes is None else builder.used_bytes):
        width = 8 * min(size, length)
        values = tuple((builder.result if is_used else builder.undefined)(width) for _ in range(8 * length // width))
        if is_used:
            alignment = length if start else whole.alignment
            piece = replace(whole, address=whole.address + start, size=length, alignment=alignment)
            builder.do(MemoryLoad(piece, values))
        parts += values
    builder.write_vector(0, parts if len(parts) * size == whole.size else concat(parts).split(8 * size))


def _pieces(size: int, used: int, start: int = 0) -> Iterator[tuple[int, int, bool]]:
    """Halves a load until each piece is wholly used or unused. Yields its start, its length and which it is."""
    bits = used >> start & mask(size)
    if bits in (0, mask(size)):
        yield start, size, bits != 0
    else:
        yield from _pieces(size // 2, used, start)
        yield from _pieces(size // 2, used, start + size // 2)


@requires("ld")
def alignment_of_the_whole(builder: StepBuilder) -> None:
    """The piece with the first byte asks for this, if there is one."""
    if builder.used_bytes is not None and not builder.used_bytes & 1:
        whole = _access(builder, 1)
        builder.require_alignment(whole, whole.alignment)


@instruction(
    *with_cache_hint(
        Form(
            f"st {{weak|volatile|relaxed|release}} {_PLACE} {{{_STORE_CACHING}}} {_DATA}",
            "[], {~T}",
            minimum_versions=_MINIMUM_VERSIONS,
            effects=Effect.WRITES_MEMORY,
            constraint=_constraint,
        )
    )
)
def store(builder: StepBuilder) -> None:
    builder.do(MemoryStore(_access(builder, 0), tuple(builder.read_vector(1))))


def _is_global_only(spelling: Spelling) -> bool:
    is_widest = spelling.vector_length * spelling.type.width == _WIDEST
    return is_widest or spelling.opcode == "ldu" or spelling.choice("mmio|L2::cache_hint|proxy::readonly") is not None


@requires("ld|ldu|st", where=lambda spelling: not spelling.choice("async|bulk") and _is_global_only(spelling))
def global_address(builder: StepBuilder) -> None:
    builder.require_space(_access(builder, 0 if builder.spelling.opcode == "st" else 1), "global")


@requires("ld|st", where=lambda spelling: "async" not in spelling and spelling.choice(_STRONG))
def address_that_threads_share(builder: StepBuilder) -> None:
    builder.require_space(_access(builder, 0 if builder.spelling.opcode == "st" else 1), "global", "shared")


@requires("ldu")
def uniform_address(builder: StepBuilder) -> None:
    builder.require_uniform(_access(builder, 1).address, "its address")


trait(Trait.MAY_POLL, where=lambda spelling: spelling.choice("volatile|relaxed|acquire"))
