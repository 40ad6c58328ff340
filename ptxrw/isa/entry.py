"""What a launch meets in a module: the kernel that it starts, its parameters, and the variables that it may set."""

from ptxrw.errors import InputError
from ptxrw.isa.operands import Variable
from ptxrw.isa.program import Program, Routine
from ptxrw.launch.origin import suggestion
from ptxrw.launch.parameters import Slot


def choose_kernel(program: Program, name: str | None) -> Routine:
    """The kernel of that name; with no name, the only one."""
    names = [each for each in program.routines if program.functions[each].kind == "entry"]
    if name is None and len(names) == 1:
        (name,) = names
    if name in names:
        return program.routines[name]
    if not names:
        cause = "has no kernel"
    elif name is None:
        cause = f"has {len(names)} kernels, so name one with --kernel; {suggestion('', names)}"
    else:
        cause = f"has no kernel '{name}'; {suggestion(name, names)}"
    raise InputError(program.source.path, cause)


def parameter_slots(kernel: Routine) -> tuple[Slot, ...]:
    return tuple(_slot(parameter) for parameter in kernel.parameters if isinstance(parameter, Variable))


def variable_slots(program: Program) -> tuple[Slot, ...]:
    return tuple(_slot(variable) for variable in program.variables.values() if variable.space in ("global", "const"))


def _slot(variable: Variable) -> Slot:
    return Slot(variable.name, variable.type.name, variable.size or 0)
