"""Matches a launch to the kernel that it starts."""

from collections.abc import Iterable

from ptxrw.analysis.launch_facts import declared_shape
from ptxrw.errors import InputError
from ptxrw.isa.operands import Variable
from ptxrw.isa.program import Program, Routine
from ptxrw.launch import Dimensions, Launch
from ptxrw.launch.origin import suggestion
from ptxrw.launch.parameters import ParameterSlot


def kernel_named(program: Program, name: str | None) -> Routine:
    """With no name, the module's only kernel."""
    names = [each.name for each in program.functions.values() if each.kind == "entry" and each.body]
    if name in names or (name is None and len(names) == 1):
        return program.routines[name or names[0]]
    if not names:
        raise InputError(program.source.path, "the module has no kernel")
    problem = "say which kernel is meant" if name is None else f"the module has no kernel '{name}'"
    raise InputError(program.source.path, f"{problem}; {suggestion(name or '', names)}")


def parameters_of(kernel: Routine) -> list[Variable]:
    return [parameter for parameter in kernel.parameters if isinstance(parameter, Variable)]


def settable_variables(program: Program) -> list[Variable]:
    """Those that a launch's `globals` may name."""
    return [variable for variable in program.variables.values() if variable.space in ("global", "const")]


def slots_of(variables: Iterable[Variable]) -> list[ParameterSlot]:
    return [ParameterSlot(variable.name, variable.type.name, variable.size or 0) for variable in variables]


def declared(kernel: Routine, directive_name: str) -> Dimensions | None:
    shape = declared_shape(kernel, directive_name)
    return None if shape is None else Dimensions(*shape)


def cluster_of(kernel: Routine, launch: Launch) -> Dimensions | None:
    """The shape of the clusters, if the launch or the kernel asks for any."""
    return launch.cluster or declared(kernel, "reqnctapercluster")


def check_shape(kernel: Routine, launch: Launch) -> None:
    """Refuses a launch that the driver would refuse for the kernel's directives."""
    required, most = declared(kernel, "reqntid"), declared(kernel, "maxntid")
    if required and launch.block != required:
        raise launch.origin.error(("block",), f"the kernel's .reqntid asks for {list(required)}")
    if most and launch.block.volume > most.volume:
        raise launch.origin.error(("block",), f"the kernel's .maxntid allows at most {most.volume} threads")
    cluster, fixed = cluster_of(kernel, launch), declared(kernel, "reqnctapercluster")
    if fixed and cluster != fixed:
        raise launch.origin.error(("cluster",), f"the kernel's .reqnctapercluster asks for {list(fixed)}")
    if cluster and (rank := declared(kernel, "maxclusterrank")) and cluster.volume > rank.volume:
        raise launch.origin.error(("cluster",), f"the kernel's .maxclusterrank allows at most {rank.volume} blocks")
    if cluster and any(blocks % side for blocks, side in zip(launch.grid, cluster, strict=True)):
        raise launch.origin.error(("grid",), f"this is no whole number of clusters of {list(cluster)}")
