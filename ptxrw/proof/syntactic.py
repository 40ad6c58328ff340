"""Short proofs for kernels that are the same, or nearly: they hold whatever instructions the kernels use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import fields, is_dataclass
from itertools import zip_longest

from ptxrw.ir.program import Operation, Program, Routine
from ptxrw.ir.symbols import Callee, Register, Special, Target, Variable
from ptxrw.isa.accesses import space_of
from ptxrw.proof.assumptions import shape_assumptions
from ptxrw.proof.outcomes import Proved
from ptxrw.proof.problem import Answer, Equivalent, Problem
from ptxrw.syntax import tree
from ptxrw.syntax.tree import Instruction

_LEAST_SHARED = 0.7  # of the instructions of a routine, for it to count as an edit of another
_SECONDS_FOR_AN_EDIT = 2
_SECONDS_PER_INSTRUCTION = 0.005


def prove_same(problem: Problem) -> Iterator[Answer]:
    """The kernels differ only in names, comments and layout."""
    ours, theirs = (Listing(side.program, side.kernel).lines() for side in problem.sides)
    if all(one == other for one, other in zip_longest(ours, theirs)):
        yield Equivalent(tuple(shape_assumptions(problem)))


def prove_edit(problem: Problem) -> Iterator[Answer]:
    """B is A after a few local edits, as `fix` makes them. Each routine then refines its namesake."""
    first, second = problem.first.program, problem.second.program
    listing = Listing(second, problem.second.kernel)
    size = sum(1 for _ in listing.lines())
    if problem.first.kernel.name != problem.second.kernel.name:
        return
    if any(name not in second.routines for name in first.routines.keys() & listing.called):
        return
    if not all(
        each.name in first.routines and _are_alike(first.routines[each.name], each) for each in listing.routines
    ):
        return
    from ptxrw.proof.edit import check_refinement

    budget = problem.budget.within(_SECONDS_FOR_AN_EDIT + size * _SECONDS_PER_INSTRUCTION)
    if all(isinstance(check_refinement(first, second, each.name, budget), Proved) for each in listing.routines):
        yield Equivalent(tuple(shape_assumptions(problem)))


def _around_doubtful_conversions(routine: Routine) -> list[Instruction]:
    """The proof of an edit takes `cvta` for a sum. Where its address may be of another space, nothing may change."""
    from ptxrw.analysis.control_flow import ControlFlow
    from ptxrw.analysis.definitions import Definitions

    spaces = {each: space_of(each.spelling) for each in routine.operations if each.opcode == "cvta"}
    if set(spaces.values()) <= {"global"}:
        return []
    downstream = Definitions(ControlFlow(routine)).downstream
    loads = [each for each in routine.operations if each.opcode == "ld" and space_of(each.spelling) != "param"]
    doubtful: set[Operation] = set()
    for space in set(spaces.values()):
        sources = [*loads, *(each for each in spaces if spaces[each] != space)]
        doubtful.update(each for each in downstream(sources) if spaces.get(each) == space)
    results, users = {register for each in doubtful for register in each.writes}, downstream(doubtful)
    return [each.instruction for each in routine.operations if each in users or not results.isdisjoint(each.writes)]


def _are_alike(one: Routine, other: Routine) -> bool:
    ours, theirs = (Counter(operation.instruction for operation in each.operations) for each in (one, other))
    is_mostly_shared = (ours & theirs).total() >= _LEAST_SHARED * min(ours.total(), theirs.total())
    return is_mostly_shared and _around_doubtful_conversions(one) == _around_doubtful_conversions(other)


_KNOWN_TO_THE_HOST = ("global", "const", "tex")


class Listing:
    """Kernels with equal lines do the same."""

    def __init__(self, program: Program, kernel: Routine) -> None:
        self._program = program
        self._numbers: dict[Hashable, int] = {}
        self._parameters = {parameter: position for position, parameter in enumerate(kernel.parameters)}
        self.routines = [kernel]  # grows as the lines are read
        self.called: set[str] = set()  # so does this, which includes functions without a body

    def lines(self) -> Iterator[Hashable]:
        for routine in self.routines:
            yield len(routine.operations)
            if not routine.is_kernel:
                yield self._of(routine.parameters), self._of(routine.results), routine.function.directives
            yield from map(self._of_operation, routine.operations)

    def _of_operation(self, operation: Operation) -> Hashable:
        if operation.opcode == "call" and any(isinstance(operand, Register) for operand in operation.operands):
            self._reach_all_functions()
        return operation.spelling, self._of(operation.guard), self._of(operation.operands)

    def _reach_all_functions(self) -> None:
        """A pointer may come from the host, or from another kernel."""
        functions = self._program.functions
        self._reach(*(name for name in self._program.routines if functions[name].kind != "entry"))

    def _reach(self, *names: str) -> None:
        routines = self._program.routines
        self.called.update(names)
        self.routines += [routines[name] for name in names if name in routines and routines[name] not in self.routines]

    def _of(self, part: object) -> Hashable:
        match part:
            case Register():
                return self._numbers.setdefault(part, len(self._numbers)), part.type
            case Variable():
                return self._of_variable(part)
            case Target():
                return Target, part.position
            case Callee():
                return self._of_callee(part)
            case tuple():
                return tuple(map(self._of, part))
            case tree.Name(name) if name in self._program.variables:
                return self._of_variable(self._program.variables[name])
            case tree.Name(name) if name in self._program.functions:
                return self._of_callee(self._program.callees[name])
            case Special() | tree.Integer() | tree.Float():
                return part
            case _ if is_dataclass(part):
                return type(part).__name__, *(self._of(getattr(part, field.name)) for field in fields(part))
        return part

    def _of_variable(self, variable: Variable) -> Hashable:
        if variable in self._numbers:
            return Variable, self._numbers[variable]
        self._numbers[variable] = len(self._numbers)
        declaration, declarator = variable.declaration, variable.declarator
        name = variable.name if variable.space in _KNOWN_TO_THE_HOST else self._parameters.get(variable)
        storage = variable.space, variable.size, variable.alignment, declaration.linkage == "extern"
        contents = declarator.initialiser and (variable.type, declarator.dimensions, self._of(declarator.initialiser))
        return name, storage, contents

    def _of_callee(self, callee: Callee) -> Hashable:
        self._reach(callee.name)
        if callee.name in self._program.routines:
            return Callee, self.routines.index(self._program.routines[callee.name])
        name = callee.name if callee.name in self._program.functions else None
        return name, callee.function and _prototype_of(callee.function)


def _prototype_of(function: tree.Function) -> Hashable:
    parameters, results = (
        tuple((each.space, each.type, each.lanes, each.alignment, each.declarators[0].dimensions) for each in declared)
        for declared in (function.parameters, function.results)
    )
    return parameters, results, function.directives
