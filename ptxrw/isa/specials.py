"""The special registers as PTX names them, and the version and target that each needs."""

import re

from ptxrw.ir.specials import ENTRIES, is_steady
from ptxrw.ir.symbols import Special
from ptxrw.ir.types import TYPES
from ptxrw.isa.operands import Operand, Vector, atoms

# By a pattern for the name. All others have always been there.
_SINCE = {
    r"lanemask_..|nwarpid|nsmid|clock64": "2.0 sm_20",
    r"envreg\d+": "2.1",
    r"pm[4-7]": "3.0 sm_20",
    r"globaltimer.*": "3.1 sm_30",
    r"pm\d_64": "4.0 sm_50",
    r"(total|dynamic)_smem_size": "4.1 sm_20",
    r"clock_hi": "5.0 sm_20",
    r"reserved_smem_offset_.*": "7.6 sm_80",
    r".*cluster.*": "7.8 sm_90",
    r"current_graph_exec": "8.0 sm_50",
    r"aggr_smem_size": "8.1 sm_90",
    r"perctamemory.*": "9.4 sm_80",
    r"locality_domain_.*": "9.5 sm_100",
}


def available_since(special: Special) -> str:
    name = special.name[1:].partition(".")[0]
    return next((since for pattern, since in _SINCE.items() if re.fullmatch(pattern, name)), "")


def special_named(name: str) -> Special | Vector | None:
    """`%laneid`, or all four elements of `%tid`."""
    entry = ENTRIES.get(name)
    if entry is None:
        return None
    if entry.is_vector:
        return Vector(tuple(Special(f"{name}.{axis}", TYPES[entry.type_name]) for axis in "xyzw"))
    return Special(name, TYPES[entry.type_name])


def is_sampled(operand: Operand) -> bool:
    """Whether the operand reads a special register that is not steady."""
    return any(isinstance(atom, Special) and not is_steady(atom) for atom in atoms(operand))
