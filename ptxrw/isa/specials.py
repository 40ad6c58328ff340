"""The special registers: their types, their floors, and how their values vary."""

from enum import IntEnum, auto
from typing import NamedTuple

from ptxrw.ir.types import TYPES
from ptxrw.isa.operands import Operand, Special, Vector, atoms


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
    since: str = ""
    is_vector: bool = False


def _numbered(pattern: str, numbers: range) -> str:
    return " ".join(pattern.format(number) for number in numbers)


_CLUSTERS = "7.8 sm_90"
_ENTRIES = {
    "tid": SpecialEntry("u32", Varies.BY_THREAD, is_vector=True),
    "ctaid": SpecialEntry("u32", Varies.BY_BLOCK, is_vector=True),
    "ntid nctaid": SpecialEntry("u32", Varies.BY_GRID, is_vector=True),
    "laneid": SpecialEntry("u32", Varies.BY_THREAD),
    "lanemask_eq lanemask_le lanemask_lt lanemask_ge lanemask_gt": SpecialEntry("u32", Varies.BY_THREAD, "2.0 sm_20"),
    "warpid smid clock pm0 pm1 pm2 pm3": SpecialEntry("u32", Varies.BY_READ),
    "nwarpid nsmid": SpecialEntry("u32", Varies.BY_GRID, "2.0 sm_20"),
    "gridid": SpecialEntry("u64", Varies.BY_GRID),
    "clusterid": SpecialEntry("u32", Varies.BY_CLUSTER, _CLUSTERS, is_vector=True),
    "nclusterid cluster_nctaid": SpecialEntry("u32", Varies.BY_GRID, _CLUSTERS, is_vector=True),
    "cluster_ctaid": SpecialEntry("u32", Varies.BY_BLOCK, _CLUSTERS, is_vector=True),
    "cluster_ctarank": SpecialEntry("u32", Varies.BY_BLOCK, _CLUSTERS),
    "cluster_nctarank": SpecialEntry("u32", Varies.BY_GRID, _CLUSTERS),
    "is_explicit_cluster": SpecialEntry("pred", Varies.BY_GRID, _CLUSTERS),
    "clock_hi": SpecialEntry("u32", Varies.BY_READ, "5.0 sm_20"),
    "clock64": SpecialEntry("u64", Varies.BY_READ, "2.0 sm_20"),
    "pm4 pm5 pm6 pm7": SpecialEntry("u32", Varies.BY_READ, "3.0 sm_20"),
    _numbered("pm{}_64", range(8)): SpecialEntry("u64", Varies.BY_READ, "4.0 sm_50"),
    _numbered("envreg{}", range(32)): SpecialEntry("b32", Varies.BY_GRID, "2.1"),
    "globaltimer": SpecialEntry("u64", Varies.BY_READ, "3.1 sm_30"),
    "globaltimer_lo globaltimer_hi": SpecialEntry("u32", Varies.BY_READ, "3.1 sm_30"),
    _numbered("reserved_smem_offset_{}", range(2)): SpecialEntry("b32", Varies.BY_GRID, "7.6 sm_80"),
    "reserved_smem_offset_begin reserved_smem_offset_end reserved_smem_offset_cap": SpecialEntry(
        "b32", Varies.BY_GRID, "7.6 sm_80"
    ),
    "total_smem_size dynamic_smem_size": SpecialEntry("u32", Varies.BY_GRID, "4.1 sm_20"),
    "aggr_smem_size": SpecialEntry("u32", Varies.BY_GRID, "8.1 sm_90"),
    "current_graph_exec": SpecialEntry("u64", Varies.BY_GRID, "8.0 sm_50"),
    "perctamemoryoffset": SpecialEntry("u64", Varies.BY_BLOCK, "9.4 sm_80"),
    "perctamemorysize": SpecialEntry("u32", Varies.BY_GRID, "9.4 sm_80"),
}
ENTRIES = {f"%{name}": entry for names, entry in _ENTRIES.items() for name in names.split()}


def special_named(name: str) -> Special | Vector | None:
    """`%laneid`, or all four elements of `%tid`."""
    entry = ENTRIES.get(name)
    if entry is None:
        return None
    if entry.is_vector:
        return Vector(tuple(Special(f"{name}.{axis}", TYPES[entry.type_name]) for axis in "xyzw"))
    return Special(name, TYPES[entry.type_name])


def entry_of(special: Special) -> SpecialEntry:
    return ENTRIES[special.name.partition(".")[0]]


def is_steady(special: Special) -> bool:
    """Whether a thread reads the same value every time, unlike from `%clock`."""
    return entry_of(special).varies is not Varies.BY_READ


def is_sampled(operand: Operand) -> bool:
    """Whether the operand reads a special register that is not steady."""
    return any(isinstance(atom, Special) and not is_steady(atom) for atom in atoms(operand))
