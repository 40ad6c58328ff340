"""Proofs for kernels that are the same, or nearly. They hold whatever instructions the kernels use."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from dataclasses import replace
from itertools import zip_longest

from ptxrw.budget import SECOND, Budget
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.program import Operation, Program, Routine
from ptxrw.ir.spaces import Space
from ptxrw.ir.steps import MemoryLoad
from ptxrw.ir.structure import outline
from ptxrw.ir.symbols import Callee, Initialiser, Register, Symbol, Target, Variable
from ptxrw.proof.assumptions import check_shapes
from ptxrw.proof.outcomes import Outcome, Proved
from ptxrw.proof.problem import Answer, Equivalent, Problem, exported_names, may_call_indirectly, routines_reached
from ptxrw.terms.term import Term

_LEAST_SHARED = 0.7  # of the instructions of a routine, for it to count as an edit of another
_WORK_PER_EDIT = 2 * SECOND
_WORK_PER_INSTRUCTION = SECOND // 200
_KNOWN_TO_THE_HOST = ("global", "const", "tex")  # the host finds variables in these spaces by name


def prove_same(problem: Problem) -> Iterator[Answer]:
    """Succeeds if the kernels are alpha-equivalent: they differ only in private names, comments and layout."""
    if _are_equal(*(_Listing(side.program, side.kernel).lines() for side in problem.sides)):
        check_shapes(problem)
        yield Equivalent(is_identity=not problem.has_machine_code)  # whose instructions do not name its memory


def are_same(programs: tuple[Program, Program], names: Sequence[str]) -> bool:
    """Says whether the variables and functions of those names, and all that they reach, are alpha-equivalent."""
    return _are_equal(*(_Listing(program).lines(names) for program in programs))


def _are_equal(ours: Iterator[Hashable], theirs: Iterator[Hashable]) -> bool:
    return all(one == other for one, other in zip_longest(ours, theirs))


class _Listing:
    """Lists a kernel, or some names, and all that is reached from there. Equal listings behave the same.

    A private name is replaced by a number, in the order in which it is reached.
    """

    def __init__(self, program: Program, kernel: Routine | None = None) -> None:
        self._program = program
        self._numbers: dict[Hashable, int] = {}
        self._parameters = {each: position for position, each in enumerate(kernel.parameters if kernel else ())}
        self.routines = [kernel] if kernel else []  # grows as the lines are read
        self.called: set[str] = set()  # so does this, which includes functions without a body
        self._has_indirect_calls = False

    def lines(self, names: Sequence[str] = ()) -> Iterator[Hashable]:
        yield from map(self._name_key, names)
        for routine in self.routines:
            yield len(routine.operations)
            if not routine.is_kernel:
                yield outline((routine.parameters, routine.results), self._symbol_key), routine.attributes
                yield self._program.header_of(routine.name).directives
            for operation in routine.operations:
                if may_call_indirectly(operation) and not self._has_indirect_calls:
                    self._has_indirect_calls = True
                    yield from self._sources_of_pointers()
                operands = outline((operation.guard, operation.operands), self._symbol_key)
                yield operation.kind, operands, self._keys_of_names_in(operation.unresolved)

    def _sources_of_pointers(self) -> Iterator[Hashable]:
        """Lists the functions whose addresses may come from outside, each by the name through which it is obtained."""
        program = self._program
        for name in exported_names(program):
            variable = program.variables.get(name)
            if variable is None or (variable.initialiser and variable.initialiser.may_hold_addresses):
                yield name, self._name_key(name)
        for name in sorted(program.kernel_names):
            if (kernel := program.routines[name]) is not self.routines[0]:
                yield from ((name, self._symbol_key(each)) for each in _pointers_taken_in(program, kernel))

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
        is_linked = variable.linkage is not None and not variable.is_dynamic_shared  # so other modules may name it
        name = variable.name if is_linked or variable.space in _KNOWN_TO_THE_HOST else self._parameters.get(variable)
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


def _pointers_taken_in(program: Program, kernel: Routine) -> Iterator[Symbol]:
    """Yields the functions and the tables of addresses whose addresses a kernel may leave in memory."""
    for operation in (each for routine in routines_reached(program, kernel) for each in routine.operations):
        for symbol in operation.symbols():
            is_table = isinstance(symbol, Variable) and symbol.initialiser and symbol.initialiser.may_hold_addresses
            if is_table or (isinstance(symbol, Callee) and Trait.CALLS not in operation.traits):
                yield symbol


def prove_edit(problem: Problem) -> Iterator[Answer]:
    """Succeeds if B is A after a few local edits, as `fix` makes them, and each routine refines its namesake."""
    first, second = problem.first.program, problem.second.program
    if problem.first.kernel.name != problem.second.kernel.name:
        return
    from ptxrw.proof.edit import check_simulation

    if _refines_namesakes(first, second, _Listing(second, problem.second.kernel), (), problem.budget, check_simulation):
        check_shapes(problem)
        yield Equivalent()


def are_edits(programs: tuple[Program, Program], names: Sequence[str], budget: Budget) -> bool:
    """Says whether each function that those names reach in the second module refines its namesake in the first."""
    from ptxrw.proof.edit import check_refinement

    first, second = programs
    listing = _Listing(second)
    # The proof of an edit compares the declarations too, so there must be at least one.
    return _refines_namesakes(first, second, listing, names, budget, check_refinement) and bool(listing.routines)


def _refines_namesakes(
    first: Program,
    second: Program,
    listing: _Listing,
    names: Sequence[str],
    budget: Budget,
    check: Callable[[Program, Program, str, Budget], Outcome],
) -> bool:
    size = sum(1 for _ in listing.lines(names))
    if any(name not in second.routines for name in first.routines.keys() & listing.called):
        return False
    spaces = {space for each in listing.routines for space in each.address_conversions.values()}
    pairs = ((first.routines.get(each.name), each) for each in listing.routines)
    if not all(old is not None and _is_edit(old, new, spaces) for old, new in pairs):
        return False
    budget = budget.part(_WORK_PER_EDIT + size * _WORK_PER_INSTRUCTION)
    return all(isinstance(check(first, second, each.name, budget), Proved) for each in listing.routines)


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
