"""The special registers: their types, and how their values vary."""

from enum import IntEnum, auto
from typing import NamedTuple

from ptxrw.ir.symbols import Special, content
from ptxrw.ir.types import TYPES
from ptxrw.terms.term import Term


class Varies(IntEnum):
    """The smallest unit within which a special register's value is the same."""

    BY_GRID = auto()
    BY_CLUSTER = auto()
    BY_BLOCK = auto()
    BY_THREAD = auto()
    BY_READ = auto()  # clocks and counters, and places that change when a thread is pre-empted


class SpecialEntry(NamedTuple):
    type_name: str
    varies: Varies
    is_vector: bool = False


_ENTRIES = {
    "tid": SpecialEntry("u32", Varies.BY_THREAD, is_vector=True),
    "ctaid cluster_ctaid": SpecialEntry("u32", Varies.BY_BLOCK, is_vector=True),
    "clusterid": SpecialEntry("u32", Varies.BY_CLUSTER, is_vector=True),
    "ntid nctaid nclusterid cluster_nctaid": SpecialEntry("u32", Varies.BY_GRID, is_vector=True),
    "laneid lanemask_eq lanemask_le lanemask_lt lanemask_ge lanemask_gt": SpecialEntry("u32", Varies.BY_THREAD),
    "cluster_ctarank": SpecialEntry("u32", Varies.BY_BLOCK),
    "perctamemoryoffset": SpecialEntry("u64", Varies.BY_BLOCK),
    "nwarpid nsmid cluster_nctarank": SpecialEntry("u32", Varies.BY_GRID),
    "total_smem_size dynamic_smem_size aggr_smem_size perctamemorysize": SpecialEntry("u32", Varies.BY_GRID),
    "gridid current_graph_exec": SpecialEntry("u64", Varies.BY_GRID),
    "is_explicit_cluster": SpecialEntry("pred", Varies.BY_GRID),
    " ".join(f"envreg{number}" for number in range(32)): SpecialEntry("b32", Varies.BY_GRID),
    " ".join(f"reserved_smem_offset_{part}" for part in (0, 1, "begin", "end", "cap")): SpecialEntry(
        "b32", Varies.BY_GRID
    ),
    "warpid smid clock clock_hi globaltimer_lo globaltimer_hi": SpecialEntry("u32", Varies.BY_READ),
    "locality_domain_id locality_domain_supplemental_sm": SpecialEntry("u32", Varies.BY_READ),
    "clock64 globaltimer": SpecialEntry("u64", Varies.BY_READ),
    " ".join(f"pm{number}" for number in range(8)): SpecialEntry("u32", Varies.BY_READ),
    " ".join(f"pm{number}_64" for number in range(8)): SpecialEntry("u64", Varies.BY_READ),
}

ENTRIES = {f"%{name}": entry for names, entry in _ENTRIES.items() for name in names.split()}


def entry_of(special: Special) -> SpecialEntry:
    return ENTRIES[special.name.partition(".")[0]]


def is_steady(special: Special) -> bool:
    """Whether a thread reads the same value every time, unlike from `%clock`."""
    return entry_of(special).varies is not Varies.BY_READ


def special(name: str) -> Term:
    """The content of a 32-bit special register."""
    return content(Special(name, TYPES["u32"]))


def axes(name: str) -> list[Term]:
    return [special(f"{name}.{axis}") for axis in "xyz"]
