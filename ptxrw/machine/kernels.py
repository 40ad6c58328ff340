"""Matches a launch to the kernel that it starts."""

from collections.abc import Iterable

from ptxrw.errors import InputError
from ptxrw.ir.program import Fn, Program, Routine
from ptxrw.ir.symbols import Variable
from ptxrw.launch import Dimensions, Launch
from ptxrw.launch.origin import suggestion
from ptxrw.launch.parameters import ParameterSlot


def kernel_named(program: Program[Fn], name: str | None) -> Fn:
    """Returns the kernel of that name, or with no name the module's only kernel."""
    names = program.kernel_names
    if name in names or (name is None and len(names) == 1):
        return program.routines[name or names[0]]
    if not names:
        raise InputError(program.path, "the module has no kernel")
    problem = "say which kernel is meant" if name is None else f"the module has no kernel '{name}'"
    raise InputError(program.path, f"{problem}; {suggestion(name or '', names)}")


def settable_variables(program: Program) -> list[Variable]:
    """Returns the variables that a launch's `globals` may name."""
    return [variable for variable in program.variables.values() if variable.space in ("global", "const")]


def slots_of(variables: Iterable[Variable]) -> list[ParameterSlot]:
    return [ParameterSlot(each.name, each.type.name, each.size or 0, each.alignment) for each in variables]


def cluster_of(kernel: Routine, launch: Launch) -> Dimensions | None:
    """Returns the shape of the clusters, if the launch or the kernel asks for any."""
    return launch.cluster or kernel.bounds.required_cluster


def check_shape(kernel: Routine, launch: Launch) -> None:
    """Refuses a launch that the driver would refuse for the kernel's directives."""
    required, most = kernel.bounds.required_block, kernel.bounds.largest_block
    if required and launch.block != required:
        raise launch.origin.error(("block",), f"the kernel's .reqntid asks for {list(required)}")
    if most and launch.block.volume > most.volume:
        raise launch.origin.error(("block",), f"the kernel's .maxntid allows at most {most.volume} threads")
    cluster, fixed = cluster_of(kernel, launch), kernel.bounds.required_cluster
    if fixed and cluster != fixed:
        raise launch.origin.error(("cluster",), f"the kernel's .reqnctapercluster asks for {list(fixed)}")
    if cluster and (rank := kernel.bounds.largest_cluster) and cluster.volume > rank:
        raise launch.origin.error(("cluster",), f"the kernel's .maxclusterrank allows at most {rank} blocks")
    if cluster and any(blocks % side for blocks, side in zip(launch.grid, cluster, strict=True)):
        raise launch.origin.error(("grid",), f"this is no whole number of clusters of {list(cluster)}")
