"""Compares what two modules export and initialise, which no proof about a pair of kernels covers.

B must keep each variable and function that the host or another module can name, with its linkage, its directives and
its first contents, and with all that those contents point to. It may export more. Machine code has no directives, and
its functions are inlined, so beside a cubin only the variables count.
"""

from collections.abc import Hashable, Iterable, Iterator

from ptxrw.budget import Budget
from ptxrw.ir.program import Header, Program
from ptxrw.ir.symbols import Initialiser, Variable
from ptxrw.ir.types import TypeKind
from ptxrw.proof.problem import Problem, Side, exported_names
from ptxrw.proof.syntactic import are_edits, are_same
from ptxrw.undecided import Cause, Undecided

_SPACES_IN_A_CUBIN = ("global", "const")


def kernel_mismatches(problem: Problem, *, is_sanitized: bool) -> Iterator[Undecided]:
    """Compares the directives that bear on the two kernels, and the exported variables that A's kernel names.

    Where both sides are sanitized to the end, that checks each against its own limits on registers.
    """
    first, second = problem.sides
    if not problem.has_machine_code:
        yield from _directive_mismatches(first, second, is_sanitized=is_sanitized)
    named = (symbol for routine in first.routines for each in routine.operations for symbol in each.symbols())
    variables = {each.name for each in named if isinstance(each, Variable) and _is_exported(each, first.program)}
    yield from _Exports(first.program, second.program, problem.budget).mismatches(sorted(variables))


def _directive_mismatches(first: Side, second: Side, *, is_sanitized: bool) -> Iterator[Undecided]:
    if directives := first.program.directives ^ second.program.directives:
        yield Undecided(f"only one of the modules has `{min(directives)}`")
    ours, theirs = (_directives_reached(side, with_limits=not is_sanitized) for side in (first, second))
    if reached := ours ^ theirs:
        line = second.program.header_of(second.kernel.name).line
        yield second.undecided(f"only one of the kernels has `{min(reached)}`", line, Cause.UNSUPPORTED)


def module_mismatches(first: Program, second: Program, budget: Budget) -> Iterator[Undecided]:
    """Compares all that the first module exports, but for the bodies of its kernels."""
    exports = _Exports(first, second, budget)
    if first.is_machine_code or second.is_machine_code:
        yield from exports.mismatches(name for name in exported_names(first) if name in first.variables)
        return
    for name in first.kernel_names:
        if name in second.kernel_names and (change := _linkage_change(first.header_of(name), second.header_of(name))):
            yield exports.undecided(name, change)
    dropped = set(dropped_functions(first, second))
    yield from exports.mismatches(name for name in exported_names(first) if name not in dropped)


def dropped_functions(first: Program, second: Program) -> list[str]:
    """Names the functions that the first module exports only incidentally, and the second does not export."""
    kept = set(exported_names(first if second.is_machine_code else second))
    return [name for name in exported_names(first) if first.header_of(name).is_incidental and name not in kept]


def _directives_reached(side: Side, *, with_limits: bool) -> set[str]:
    headers = (side.program.header_of(routine.name) for routine in side.routines)
    return {
        each for header in headers for each in header.directives if with_limits or each not in header.register_limits
    }


def _is_exported(variable: Variable, program: Program) -> bool:
    return program.variables.get(variable.name) is variable and program.header_of(variable.name).is_exported


class _Exports:
    def __init__(self, first: Program, second: Program, budget: Budget) -> None:
        self._programs = self._first, self._second = first, second
        self._budget = budget

    def undecided(self, name: str, change: str) -> Undecided:
        program = self._second if self._is_kept(name) or name in self._second.kernel_names else self._first
        return Undecided(
            f"A exports {name}, and {change}", Cause.NOT_PROVED, program.header_of(name).line, program.path
        )

    def mismatches(self, names: Iterable[str]) -> Iterator[Undecided]:
        if any(program.is_machine_code for program in self._programs):
            yield from self._mismatches_in_memory(names)
            return
        with_code = []
        for name in names:
            if not self._is_kept(name):
                yield self.undecided(name, "B does not define it")
            elif change := self._declaration_change(name):
                yield self.undecided(name, change)
            elif name not in self._first.variables or _holds_addresses(self._first.variables[name]):
                with_code.append(name)
        if not (are_same(self._programs, with_code) or are_edits(self._programs, with_code, self._budget)):
            name = next((each for each in with_code if not are_same(self._programs, [each])), with_code[-1])
            subject = "what it points to is" if name in self._first.variables else "it is"
            yield self.undecided(name, f"{subject} not proved to be the same in B; --kernel compares a kernel alone")

    def _mismatches_in_memory(self, names: Iterable[str]) -> Iterator[Undecided]:
        for name in names:
            if (ours := self._first.variables[name]).space not in _SPACES_IN_A_CUBIN or ours.is_extern:
                continue
            if ours.type.kind is TypeKind.OPAQUE:
                continue  # a reference to a texture has no memory
            if not self._is_kept(name):
                yield self.undecided(name, "B does not define it")
            elif _image_of(ours) != _image_of(self._second.variables[name]):
                yield self.undecided(name, "it has another size, state space or first contents in B")

    def _is_kept(self, name: str) -> bool:
        if name in self._first.variables:
            return name in self._second.variables and not self._second.variables[name].is_extern
        return name in self._second.callees and self._second.routine_called(name) is not None

    def _declaration_change(self, name: str) -> str | None:
        ours, theirs = (program.header_of(name) for program in self._programs)
        if directives := ours.directives ^ theirs.directives:
            return f"only one of the modules gives it `{min(directives)}`"
        if name not in self._first.variables:
            return _linkage_change(ours, theirs)
        return _linkage_change(ours, theirs) or _storage_change(*(each.variables[name] for each in self._programs))


def _linkage_change(ours: Header, theirs: Header) -> str | None:
    if ours.linkage == theirs.linkage or (ours.linkage, theirs.linkage) == (None, "visible"):
        return None
    return f"B declares it .{theirs.linkage}" if theirs.linkage else f"B does not declare it .{ours.linkage}"


def _storage_change(ours: Variable, theirs: Variable) -> str | None:
    is_opaque = TypeKind.OPAQUE in (ours.type.kind, theirs.type.kind)
    if (ours.space, ours.size) != (theirs.space, theirs.size) or (is_opaque and ours.type != theirs.type):
        return "it has another size or state space in B"
    if theirs.alignment < ours.alignment:
        return "it is less strictly aligned in B"
    if _first_bytes(ours) != _first_bytes(theirs) or _holds_addresses(ours) != _holds_addresses(theirs):
        return "it starts with other contents in B"
    return None


def _image_of(variable: Variable) -> Hashable:
    addresses = variable.initialiser.relocations if variable.initialiser else ()
    pointees = {(each.offset, each.name, each.addend) for each in addresses}
    return variable.space, variable.size, _first_bytes(variable), frozenset(pointees)


def _first_bytes(variable: Variable) -> bytes:
    return (variable.initialiser or Initialiser(b"")).image.rstrip(b"\0")


def _holds_addresses(variable: Variable) -> bool:
    return variable.initialiser is not None and variable.initialiser.may_hold_addresses
