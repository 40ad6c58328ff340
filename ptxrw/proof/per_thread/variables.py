"""Which variable of B stands for which of A."""

from collections.abc import Callable, Hashable, Iterator

from ptxrw.ir.symbols import Variable
from ptxrw.proof.problem import Side


def paired_variables(first: Side, second: Side) -> dict[Variable, Variable]:
    """From B to A: namesakes, and then in order those that the host cannot name, as compilers mangle them freely."""
    ours, theirs = list(_variables_of(first)), list(_variables_of(second))
    paired: dict[Variable, Variable] = {}
    keys: tuple[Callable[[Variable], Hashable], ...] = (_by_name, _by_shape)
    for key in keys:
        taken = set(paired.values())
        waiting: dict[Hashable, list[Variable]] = {}
        for variable in reversed(ours):
            if variable not in taken:
                waiting.setdefault(key(variable), []).append(variable)
        for variable in theirs:
            if variable not in paired and waiting.get(key(variable)):
                paired[variable] = waiting[key(variable)].pop()
    return paired


def _variables_of(side: Side) -> Iterator[Variable]:
    yield from (variable for variable in side.kernel.variables if variable.space != "param")
    yield from side.program.variables.values()


def is_dynamic_shared(variable: Variable) -> bool:
    return variable.space == "shared" and variable.declaration.linkage == "extern" and not variable.size


def _by_name(variable: Variable) -> Hashable:
    return _by_shape(variable) if variable.space == "local" else (variable.name, variable.space, variable.size)


def _by_shape(variable: Variable) -> Hashable:
    initialiser = variable.declarator.initialiser
    is_table = initialiser is not None and variable.declaration.linkage is None and variable.space == "const"
    is_text = variable.name.startswith(("$str", "__unnamed_", "_$_str"))
    if variable.space == "local":
        return variable.space, variable.size, variable.alignment
    if variable.space == "shared" or is_table or is_text:
        return variable.space, variable.size, initialiser
    return variable


def start_alike(one: Variable, other: Variable) -> bool:
    """Whether the two hold the same when their modules are loaded."""
    if one.declarator.initialiser != other.declarator.initialiser:
        return False
    spelled = [(each.type, each.declarator.dimensions, each.declaration.lanes) for each in (one, other)]
    is_linked = [each.declaration.linkage == "extern" for each in (one, other)]
    return is_linked[0] == is_linked[1] and (one.declarator.initialiser is None or spelled[0] == spelled[1])
