"""Keeps a launch in step with its kernel's parameters and its module's variables."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain, repeat
from typing import TypeVar, cast

from ptxrw.ir.program import parameters_of
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Argument, Launch, Pointer, Scalar, Struct
from ptxrw.launch.model import argument_name
from ptxrw.launch.parameters import fill_globals, fill_parameters
from ptxrw.machine.kernels import check_shape, kernel_named, settable_variables, slots_of

_Argument = TypeVar("_Argument", bound=Argument)


def spelled_out(program: PtxProgram, launch: Launch) -> Launch:
    """The same launch with the kernel's name, and one argument for each parameter. Refuses one that does not fit."""
    kernel = kernel_named(program, launch.kernel)
    check_shape(kernel, launch)
    fill_parameters(launch, slots_of(parameters_of(kernel)))
    fill_globals(launch, slots_of(settable_variables(program)))
    return replace(launch, kernel=kernel.name, args=tuple(arguments_by_name(program, launch).values()))


def arguments_by_name(program: PtxProgram, launch: Launch) -> dict[str, Argument]:
    return dict(zip(_parameter_names(program, launch), chain(launch.args, repeat(Scalar(0))), strict=False))


def following(program: PtxProgram, launch: Launch, arguments: Mapping[str, Argument]) -> Launch | None:
    """The launch for a changed program, given the former arguments in order and then any new ones.

    None if a pointer has lost its buffer.
    """
    names = _parameter_names(program, launch)
    moved = {
        argument_name(old): argument_name(names.index(name)) for old, name in enumerate(arguments) if name in names
    }
    kept = {name: value for name, value in launch.globals.items() if name in program.variables}
    moved |= {name: name for name in kept}
    try:
        return replace(
            launch,
            args=tuple(_repointed(arguments[name], moved) for name in names),
            globals={name: _repointed(value, moved) for name, value in kept.items()},
        )
    except KeyError:
        return None


def _parameter_names(program: PtxProgram, launch: Launch) -> list[str]:
    return [parameter.name for parameter in parameters_of(kernel_named(program, launch.kernel))]


def _repointed(argument: _Argument, moved: Mapping[str, str]) -> _Argument:
    if isinstance(argument, Struct):
        return cast("_Argument", Struct(tuple(_repointed(part, moved) for part in argument.fields)))
    if isinstance(argument, Pointer):
        owner, dot, field = argument.buffer.partition(".")
        return cast("_Argument", Pointer(moved[owner] + dot + field, argument.byte_offset))
    return argument
