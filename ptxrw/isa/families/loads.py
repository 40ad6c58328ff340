"""Loads and stores."""

from dataclasses import replace

from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.steps import Access, MemoryLoad, MemoryStore, Precondition
from ptxrw.isa.accesses import (
    MEMORY_FLOORS,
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
from ptxrw.isa.forms import Form, Spelling
from ptxrw.isa.state import StepBuilder
from ptxrw.isa.table import instruction, trait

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
_WIDEST_FLOOR = "8.8 sm_100"
_FLOORS = {
    **MEMORY_FLOORS,
    _L1_EVICTION: "7.4 sm_70",
    PREFETCH_SIZES: "7.4 sm_75",
    "L2::256B": "7.4 sm_80",
    "nc": "3.1 sm_32",
    "mmio": "8.2 sm_70",
    "mmio acquire|release": "9.3 sm_75",
    "volatile local": "9.1",
    "v8 b32|u32|s32|f32": _WIDEST_FLOOR,
    "v4 b64|u64|s64|f64": _WIDEST_FLOOR,
    _L2_EVICTION: _WIDEST_FLOOR,
}


def _order_objection(spelling: Spelling) -> str | None:
    return (
        conflict(spelling, _STRONG, "local|const|param|param::entry|param::func")
        or needs(spelling, _STRONG, SCOPES)
        or needs(spelling, SCOPES, "relaxed|acquire" if spelling.opcode == "ld" else "relaxed|release")
        or conflict(spelling, "volatile", f"const|param|param::entry|param::func|{_EVICTION}|L2::cache_hint")
        or conflict(spelling, f"volatile|{_STRONG}", f"{_CACHING}|nc")
        or needs(spelling, "mmio", "sys")
        or conflict(spelling, "mmio", f"{_HINTS}|v2|v4|v8")
    )


def _cache_objection(spelling: Spelling) -> str | None:
    return (
        only_global(spelling, f"{_HINTS}|mmio")
        or conflict(spelling, _CACHING, _EVICTION)
        or needs(spelling, "nc", "global")
        or conflict(spelling, "nc", "lu|cv|weak")
        or conflict(spelling, "proxy::readonly", "b128")
    )


def _width_objection(spelling: Spelling) -> str | None:
    width = spelling.vector_length * spelling.type.width
    widest = _WIDEST // 2 if spelling.opcode == "ldu" or "b128" in spelling else _WIDEST
    if width > widest:
        return f"the vector has {width} bits, and one access moves {widest} at most"
    if width == _WIDEST:
        return only_global(spelling, "v2|v4|v8")
    eviction = spelling.choice(_L2_EVICTION)
    return eviction and f".{eviction} is only for accesses of {_WIDEST} bits"


def _objection(spelling: Spelling) -> str | None:
    if spelling.opcode == "st" and (space := spelling.choice("const|param::entry")):
        return f".{space} memory is read-only"
    return _order_objection(spelling) or _cache_objection(spelling) or _width_objection(spelling)


def _access(state: StepBuilder, index: int) -> Access:
    size = state.spelling.vector_length * state.spelling.type.size
    spelling = state.spelling
    is_coherent = spelling.opcode != "ldu" and not spelling.choice("nc|proxy::readonly")
    access = replace(access_at(state, index, size), is_coherent=is_coherent, is_mmio="mmio" in spelling)
    return ordered(access, spelling)


_PLACE = f"{{mmio}} {{{SCOPES}}} {{{SPACES}}} {{{_L1_EVICTION}}} {{{_L2_EVICTION}}}"


@instruction(
    *with_cache_hint(
        Form(
            f"ld {{weak|volatile|relaxed|acquire}} {_PLACE} {{{_LOAD_CACHING}}} {{nc}} {{{PREFETCH_SIZES}}} {_DATA}",
            "{~T} = []",
            floors=_FLOORS,
            effects=Effect.READS_MEMORY,
            objection=_objection,
        )
    ),
    Form(
        f"ld proxy::readonly {{global}} {{{_L2_EVICTION}}} {{nc}} {_DATA}",
        "{~T} = []",
        "9.4 sm_90",
        _FLOORS,
        Effect.READS_MEMORY,
        _objection,
    ),
    Form(
        f"ldu {{global}} {{v2|v4}} {_TYPES}",
        "{~T} = []",
        floors=MEMORY_FLOORS,
        effects=Effect.READS_MEMORY,
        objection=_width_objection,
    ),
)
def load(state: StepBuilder) -> None:
    values = tuple(state.result(state.spelling.type.width) for _ in range(state.spelling.vector_length))
    access = _access(state, 1)
    if state.spelling.opcode == "ldu":
        state.require(Precondition.UNIFORM, access.address)
    state.do(MemoryLoad(access, values))
    state.write_vector(0, values)


@instruction(
    *with_cache_hint(
        Form(
            f"st {{weak|volatile|relaxed|release}} {_PLACE} {{{_STORE_CACHING}}} {_DATA}",
            "[], {~T}",
            floors=_FLOORS,
            effects=Effect.WRITES_MEMORY,
            objection=_objection,
        )
    )
)
def store(state: StepBuilder) -> None:
    state.do(MemoryStore(_access(state, 0), tuple(state.read_vector(1))))


trait(Trait.MAY_POLL, where=lambda spelling: spelling.choice("volatile|relaxed|acquire"))
