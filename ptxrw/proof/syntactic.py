"""Proofs for kernels that are the same, or nearly. They hold whatever instructions the kernels use."""

from collections import Counter
from collections.abc import Hashable, Iterator, Set
from dataclasses import replace
from itertools import zip_longest

from ptxrw.budget import SECOND
from ptxrw.ir.effects import Effect
from ptxrw.ir.program import Operation, Program, Routine
from ptxrw.ir.spaces import Space
from ptxrw.ir.steps import MemoryLoad
from ptxrw.ir.structure import outline
from ptxrw.ir.symbols import Callee, Initialiser, Register, Symbol, Target, Variable
from ptxrw.proof.assumptions import shape_assumptions
from ptxrw.proof.outcomes import Proved
from ptxrw.proof.problem import Answer, Equivalent, Problem, functions_of, may_call_indirectly
from ptxrw.terms.term import Term

_LEAST_SHARED = 0.7  # of the instructions of a routine, for it to count as an edit of another
_WORK_PER_EDIT = 2 * SECOND
_WORK_PER_INSTRUCTION = SECOND // 200
_KNOWN_TO_THE_HOST = ("global", "const", "tex")  # the host finds variables in these spaces by name


def prove_same(problem: Problem) -> Iterator[Answer]:
    """Succeeds if the kernels are alpha-equivalent: they differ only in private names, comments and layout."""
    ours, theirs = (_Listing(side.program, side.kernel).lines() for side in problem.sides)
    if all(one == other for one, other in zip_longest(ours, theirs)):
        yield Equivalent(tuple(shape_assumptions(problem)))


class _Listing:
    """Lists a kernel and all that it reaches, with numbers for private names. Equal listings behave the same."""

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
                yield outline((routine.parameters, routine.results), self._symbol_key), routine.attributes
            for operation in routine.operations:
                if may_call_indirectly(operation):
                    self._reach(*functions_of(self._program))
                operands = outline((operation.guard, operation.operands), self._symbol_key)
                yield operation.kind, operands, self._keys_of_names_in(operation.unresolved)

    def _reach(self, *names: str) -> None:
        routines = self._program.routines
        self.called.update(names)
        self.routines += [routines[name] for name in names if name in routines and routines[name] not in self.routines]

    def _symbol_key(self, symbol: Symbol | Term) -> Hashable:
        match symbol:
            case Register():
                return self._numbers.setdefault(symbol, len(self._numbers)), symbol.type
            case Variable():
                return self._variable_key(symbol)
            case Target():
                return Target, symbol.position
            case Callee():
                return self._callee_key(symbol)
        return symbol

    def _variable_key(self, variable: Variable) -> Hashable:
        if variable in self._numbers:
            return Variable, self._numbers[variable]
        self._numbers[variable] = len(self._numbers)
        name = variable.name if variable.space in _KNOWN_TO_THE_HOST else self._parameters.get(variable)
        storage = variable.space, variable.size, variable.alignment, variable.is_extern
        contents = variable.initialiser and (variable.type, self._initialiser_key(variable.initialiser))
        return name, storage, contents

    def _initialiser_key(self, initialiser: Initialiser) -> Hashable:
        addresses = tuple((replace(each, name=""), self._name_key(each.name)) for each in initialiser.relocations)
        return initialiser.image, addresses, initialiser.unreadable, self._keys_of_names_in(initialiser.unreadable)

    def _callee_key(self, callee: Callee) -> Hashable:
        self._reach(callee.name)
        if callee.name in self._program.routines:
            return Callee, self.routines.index(self._program.routines[callee.name])
        return callee.name if callee.name in self._program.callees else None, callee.prototype

    def _name_key(self, name: str) -> Hashable:
        symbol = self._program.variables.get(name) or self._program.callees.get(name)
        return name if symbol is None else self._symbol_key(symbol)

    def _keys_of_names_in(self, expressions: tuple[Hashable, ...]) -> Hashable:
        """Follows every word of expressions that the front end cannot read, as any may name a variable or function."""
        return tuple(map(self._name_key, _words_in(outline(expressions, self._symbol_key))))


def _words_in(key: Hashable) -> list[str]:
    if isinstance(key, tuple):
        return [word for part in key for word in _words_in(part)]
    return [key] if isinstance(key, str) else []


def prove_edit(problem: Problem) -> Iterator[Answer]:
    """Succeeds if B is A after a few local edits, as `fix` makes them, and each routine refines its namesake."""
    first, second = problem.first.program, problem.second.program
    if problem.first.kernel.name != problem.second.kernel.name:
        return
    listing = _Listing(second, problem.second.kernel)
    size = sum(1 for _ in listing.lines())
    if any(name not in second.routines for name in first.routines.keys() & listing.called):
        return
    spaces = {space for each in listing.routines for space in each.address_conversions.values()}
    pairs = ((first.routines.get(each.name), each) for each in listing.routines)
    if not all(old is not None and _is_edit(old, new, spaces) for old, new in pairs):
        return
    from ptxrw.proof.edit import check_refinement

    budget = problem.budget.part(_WORK_PER_EDIT + size * _WORK_PER_INSTRUCTION)
    if all(isinstance(check_refinement(first, second, each.name, budget), Proved) for each in listing.routines):
        yield Equivalent(tuple(shape_assumptions(problem)))


def _is_edit(one: Routine, other: Routine, spaces: Set[Space]) -> bool:
    ours, theirs = (Counter(map(_key_by_names, each.operations)) for each in (one, other))
    is_mostly_shared = (ours & theirs).total() >= _LEAST_SHARED * min(ours.total(), theirs.total())
    return is_mostly_shared and _around_unsafe_conversions(one, spaces) == _around_unsafe_conversions(other, spaces)


def _key_by_names(operation: Operation) -> Hashable:
    operands = operation.guard, operation.operands
    return operation.kind, outline(operands, lambda symbol: symbol if isinstance(symbol, Term) else symbol.name)


def _around_unsafe_conversions(routine: Routine, in_use: Set[Space]) -> list[Hashable]:
    """Lists each `cvta` whose address may be of another state space, and all that depends on one.

    The proof of an edit takes `cvta` for an addition, so an edit must leave these operations as they are.
    `in_use` holds the state spaces that the kernel and its callees convert.
    """
    from ptxrw.analysis.control_flow import ControlFlow
    from ptxrw.analysis.definitions import Definitions

    spaces = routine.address_conversions
    if not spaces or {*in_use, *spaces.values()} == {"global"}:
        return []
    downstream = Definitions(ControlFlow(routine)).downstream
    loads = [each for each in routine.operations if _may_bring_any_address(each, routine)]
    unsafe: set[Operation] = set()
    for space in set(spaces.values()):
        sources = [*loads, *(each for each in spaces if spaces[each] != space)]
        unsafe.update(each for each in downstream(sources) if spaces.get(each) == space)
    if not routine.is_kernel:  # its arguments may be any addresses
        unsafe.update(spaces)
    results, users = {register for each in unsafe for register in each.writes}, downstream(unsafe)
    return [_key_by_names(each) for each in routine.operations if each in users or not results.isdisjoint(each.writes)]


def _may_bring_any_address(operation: Operation, routine: Routine) -> bool:
    """Whether its result comes from memory or from a callee. Only a kernel's own arguments are known to be global."""
    if Effect.READS_MEMORY not in operation.effects:
        return False
    steps = operation.steps() or ()
    reads_parameter = any(isinstance(step, MemoryLoad) and step.access.space == "param" for step in steps)
    return not reads_parameter or any(symbol in routine.variables for symbol in operation.symbols())
