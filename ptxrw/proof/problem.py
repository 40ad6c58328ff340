"""The question whether kernel B is equivalent to kernel A, how its kernels are paired, and the possible answers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import TypeAlias

from ptxrw.budget import UNLIMITED, Budget
from ptxrw.errors import InputError, UsageError
from ptxrw.findings import Counterexample, Finding
from ptxrw.inputs.sampling import thread_count
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.program import Operation, Program, Routine, parameters_of
from ptxrw.ir.steps import Call, MemoryLoad
from ptxrw.ir.symbols import Callee, Special, Variable
from ptxrw.ir.types import TypeKind
from ptxrw.launch import Buffer, Launch, TensorMap
from ptxrw.launch.assumptions import Assumption
from ptxrw.launch.elements import FloatType
from ptxrw.launch.model import AnyValue, Argument, Array, Scalar, argument_name
from ptxrw.launch.parameters import ADDRESS, ParameterSlot
from ptxrw.machine.kernels import check_shape, kernel_named, settable_variables, slots_of
from ptxrw.records import record
from ptxrw.terms.walk import inputs
from ptxrw.undecided import Cause, Undecided

MAY_NEED_A_LAUNCH = Undecided(
    "no run has shown a difference; if the threads share out the work differently, a launch is needed: give --launch",
    Cause.NEEDS_INPUT,
)
NEEDS_TWO_LAUNCHES = Undecided(
    "the kernels share the work out differently among their threads, so a launch is needed for each: "
    "give --launch twice",
    Cause.NEEDS_INPUT,
)
FAILED_ASSERT = "__assertfail"  # the driver's function that a failed `assert` calls
_FEW_THREADS = 1 << 10


@dataclass(frozen=True)
class Side:
    """One of the two kernels that are compared, with its module and its launch."""

    label: str  # "A" or "B"
    program: Program
    kernel: Routine
    launch: Launch | None = None

    @cached_property
    def routines(self) -> list[Routine]:
        """The kernel, and every routine that it may reach."""
        return routines_reached(self.program, self.kernel)

    @cached_property
    def specials(self) -> set[str]:
        """The names of the special registers that those routines read, in operands or in guards."""
        named: list[object] = []
        for operation in (operation for routine in self.routines for operation in routine.operations):
            named += operation.symbols()
            if operation.guard is not None:
                named += (leaf.attribute for leaf in inputs([operation.condition()]))
        return {each.name for each in named if isinstance(each, Special)}

    @cached_property
    def may_abort(self) -> bool:
        """Whether it has a trap or an assert."""
        traps = self.has_operation(lambda operation: Trait.TRAPS in operation.traits)
        return traps or FAILED_ASSERT in self.program.callees

    @cached_property
    def has_floats(self) -> bool:
        buffers = self.launch.buffers.values() if self.launch else ()
        return any(isinstance(each.type, FloatType) for each in buffers) or self.has_operation(_is_on_floats)

    def has_operation(self, test: Callable[[Operation], object]) -> bool:
        """Says whether a reachable operation passes the test, which may look only at what a signature fixes."""
        return any(routine.signatures_where(test) for routine in self.routines)

    def place(self, line: int) -> str:
        return f"{self.program.path}:{line}"

    def undecided(self, reason: str, line: int, kind: Cause = Cause.NOT_PROVED) -> Undecided:
        """Returns a reason that points at a line of this side's file."""
        return Undecided(reason, kind, line, self.program.path)


@record
class Problem:
    """Asks whether the second side is equivalent to the first.

    Both sides have a launch, or neither has. Two launches differ at most in their shapes, their shared memory, and the
    tensor maps through which they pass a buffer. Otherwise the kernels' parameters agree by position as far as the
    shorter list goes, and any beyond it are unused. Only where `outputs` are chosen may a side have arguments of its
    own, such as scratch buffers.
    """

    first: Side
    second: Side
    assumptions: tuple[Assumption, ...] = ()  # resolved against the first kernel; they can all hold at once
    may_alias: bool = False
    budget: Budget = UNLIMITED
    progress: Callable[[str], None] = lambda stage: None
    reals: bool = False  # floats stand for real numbers, so rounding is no difference
    outputs: tuple[str, ...] | None = None  # the buffers and variables to compare; None compares all

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.first, self.second

    @property
    def is_launched(self) -> bool:
        return self.first.launch is not None

    @property
    def has_machine_code(self) -> bool:
        return any(side.program.is_machine_code for side in self.sides)

    @property
    def is_translation(self) -> bool:
        """Whether A is PTX and B is machine code."""
        return self.second.program.is_machine_code and not self.first.program.is_machine_code

    @property
    def has_floats(self) -> bool:
        return self.first.has_floats or self.second.has_floats

    @property
    def is_large(self) -> bool:
        """Whether a launch has so many threads that it pays to look for those which do the same."""
        return any(thread_count(side.launch) > _FEW_THREADS for side in self.sides if side.launch)

    def compares(self, name: str) -> bool:
        """Says whether what is left in a buffer or a variable counts."""
        return self.outputs is None or name in self.outputs

    def has_trait(self, trait: Trait) -> bool:
        return any(side.has_operation(lambda operation: trait in operation.traits) for side in self.sides)

    @property
    def has_one_shape(self) -> bool:
        """Whether each thread of one side has a thread with the same indices and arguments on the other."""
        first, second = self.first.launch, self.second.launch
        if first is None or second is None:
            return True
        ours, theirs = ((each.grid, each.block, each.cluster, each.only_blocks) for each in (first, second))
        return ours == theirs and not (_passed_differently(*self.sides) or own_positions(*self.sides))


@record
class Equivalent:
    """Reports a proof about two kernels. It is a verdict only once the `gate` admits it."""

    assumptions: tuple[str, ...] = ()  # beyond the `standing_assumptions` of every proof
    demands: tuple[str, ...] = ()  # what B needs of its inputs and A does not, beyond the `declared_demands`
    is_identity: bool = False  # the kernels have the same instructions
    chance_of_error: float | None = None  # of a randomised proof over the reals, which runs only one schedule
    narrowing: tuple[str, ...] = ()  # where one side is less precise, which such a proof does not count
    sequential: tuple[str, ...] = ()  # the labels of the sides in whose one thread it has checked all there is to check


@record
class Candidate:
    """An input on which the sides may differ. It is a counterexample only once a replay confirms it."""

    first: Launch
    second: Launch


@record
class RaceFound:
    """A side has a data race under the given launch. This answer is final: no later proof may overrule it."""

    undecided: Undecided
    findings: tuple[Finding, ...]


Answer: TypeAlias = Equivalent | Candidate | Counterexample | RaceFound | Undecided

Strategy: TypeAlias = Callable[[Problem], Iterator[Answer]]
"""A strategy yields answers, and is resumed when a candidate does not replay. It may raise `UndecidedError`."""


def _is_on_floats(operation: Operation) -> bool:
    return Trait.COMPUTES_FLOAT in operation.traits or any(each.kind is TypeKind.FLOAT for each in operation.types)


def may_call_indirectly(operation: Operation) -> bool:
    if Trait.CALLS not in operation.traits:
        return False
    return not any(isinstance(step, Call) and isinstance(step.callee, Callee) for step in operation.steps() or ())


def routines_reached(program: Program, kernel: Routine) -> list[Routine]:
    """Returns the kernel and all that it may call. An indirect call may reach any function: the host may pass it."""
    found, kernels = [kernel], set(program.kernel_names)
    for routine in found:
        names = [each.name for op in routine.operations for each in op.symbols() if isinstance(each, Callee)]
        if any(map(may_call_indirectly, routine.operations)):
            names += (name for name in program.routines if name not in kernels)
        callees = map(program.routines.get, dict.fromkeys(names))
        found += [callee for callee in callees if callee is not None and callee not in found]
    return found


def exported_names(program: Program) -> list[str]:
    """Names the variables, functions and aliases that the module defines for the host or for other modules."""
    kernels = set(program.kernel_names)
    functions = (name for name in program.callees if name not in kernels and program.routine_called(name))
    return sorted(name for name in (*program.variables, *functions) if program.header_of(name).is_exported)


def paired_kernels(
    first: Program, second: Program, names: tuple[str | None, str | None]
) -> tuple[list[tuple[Routine, Routine]], list[str]]:
    """Returns the pairs of kernels to compare, and the names of those that the second module lacks.

    A module's only kernel needs no name, so a kernel may be compared with one that has been renamed.
    """
    known = first.kernel_names, second.kernel_names
    if names == (None, None) and min(map(len, known)) > 0 and max(map(len, known)) > 1:
        common = [name for name in known[0] if name in known[1]]
        if not common:
            cause = f"no kernel has a namesake in {first.path}; choose two with --kernel A_NAME,B_NAME"
            raise InputError(second.path, cause)
        pairs = [(first.routines[name], second.routines[name]) for name in common]
        return pairs, [name for name in known[0] if name not in common]
    is_known = any(name in each for name, each in zip(names, known, strict=True))
    wanted = [None if is_known and len(each) == 1 else name for name, each in zip(names, known, strict=True)]
    return [(kernel_named(first, wanted[0]), kernel_named(second, wanted[1]))], []


def check_sides(first: Side, second: Side, outputs: Sequence[str] | None = None) -> None:
    """Refuses two sides that cannot be given the same input, or that lack one of the chosen outputs."""
    own = [] if outputs is None else own_positions(first, second)
    _check_parameters(first, second, own)
    for name in outputs or ():
        _check_output(name, first, second, own)
    for side in (first, second):
        if side.launch is not None:
            check_shape(side.kernel, side.launch)
    if not _have_same_input(first, second, own):
        raise UsageError(
            "the two launches may differ in grid, block, cluster, shared memory and tensor maps, but not in their input"
        )


def _check_output(name: str, first: Side, second: Side, own: Sequence[int]) -> None:
    for side in (first, second):
        variables = [each.name for each in settable_variables(side.program) if each.space == "global"]
        addresses = (at for at, each in enumerate(parameters_of(side.kernel)) if each.size == ADDRESS.size)
        known = [*(side.launch.buffers if side.launch else map(argument_name, addresses)), *variables]
        if name not in known:
            raise UsageError(f"--outputs: {side.label} has no buffer {name!r}; it has {', '.join(known) or 'none'}")
    if first.launch and second.launch and name.partition(".")[0] in map(argument_name, own):
        ours, theirs = first.launch.buffers[name], second.launch.buffers[name]
        if ours != theirs:
            raise UsageError(f"--outputs: the two launches must give the same buffer for {name}")


def _have_same_input(first: Side, second: Side, own: Sequence[int]) -> bool:
    if first.launch is None or second.launch is None:
        return True
    return set(_unequal_positions(first, second)) <= set(own) and first.launch.globals == second.launch.globals


def _unequal_positions(first: Side, second: Side) -> dict[int, tuple[Argument, Argument]]:
    """Compares the arguments. A zero, a `null` and no argument are equal for a parameter that neither kernel uses."""
    if first.launch is None or second.launch is None:
        return {}
    unequal = {}
    for position, pair in enumerate(zip_longest(first.launch.args, second.launch.args, fillvalue=Scalar(0))):
        is_shared = position < min(len(parameters_of(side.kernel)) for side in (first, second))
        if _memory_of(pair[0]) == _memory_of(pair[1]) and is_shared:
            continue
        is_blank = pair[0] == pair[1] or all(each in (Scalar(0), AnyValue()) for each in pair)
        if not is_blank or _uses(first, position) or _uses(second, position):
            unequal[position] = pair
    return unequal


def own_positions(first: Side, second: Side) -> list[int]:
    """Returns the positions at which the launches differ, though the kernels still get the same input.

    One of the kernels makes no use of such an argument, or it is a buffer that differs in its size alone.
    """
    return [
        position
        for position, pair in _unequal_positions(first, second).items()
        if _differ_in_size(*pair) or not (_uses(first, position) and _uses(second, position))
    ]


def _differ_in_size(ours: Argument, theirs: Argument) -> bool:
    return isinstance(ours, Buffer) and isinstance(theirs, Buffer) and replace(ours, count=theirs.count) == theirs


def _uses(side: Side, position: int) -> bool:
    return any(_is_used(side.kernel, each) for each in parameters_of(side.kernel)[position:][:1])


def _memory_of(argument: Argument) -> Argument:
    """Returns the buffer of a tensor map that has its own, and any other argument as it is."""
    return argument.memory if isinstance(argument, TensorMap) and isinstance(argument.memory, Buffer) else argument


def _passed_differently(first: Side, second: Side) -> list[int]:
    """Returns the positions at which the launches have one buffer, but not the same map of it."""
    pairs = zip(first.launch.args, second.launch.args, strict=False) if first.launch and second.launch else ()
    return [at for at, (ours, theirs) in enumerate(pairs) if ours != theirs and _memory_of(ours) == _memory_of(theirs)]


def arguments_for_second(arguments: Sequence[Argument], first: Side, second: Side) -> list[Argument]:
    """Returns arguments of the first side as the second side's launch passes them, and with that side's own ones."""
    passed = list(arguments)
    for position in own_positions(first, second):
        if first.launch and second.launch and position < min(len(passed), len(second.launch.args)):
            given, own = passed[position], second.launch.args[position]
            is_resized = _differ_in_size(first.launch.args[position], own)
            passed[position] = _resized(given, own) if is_resized else own
    for position in _passed_differently(first, second):
        assert second.launch is not None
        memory, own = _memory_of(passed[position]), second.launch.args[position]
        passed[position] = (
            replace(own, memory=memory) if isinstance(own, TensorMap) and isinstance(memory, Buffer) else memory
        )
    return passed


def _resized(buffer: Argument, model: Argument) -> Buffer:
    assert isinstance(buffer, Buffer)
    assert isinstance(model, Buffer)
    inside = (patch for patch in buffer.patches if patch.index < model.count)
    patches = tuple(replace(patch, elements=patch.elements[: model.count - patch.index]) for patch in inside)
    return replace(buffer, count=model.count, repeated=buffer.repeated[: model.count], patches=patches)


def with_bits_of_first(launch: Launch, first: Side, second: Side) -> Launch:
    """Returns a launch for the second side, in which untyped numbers have the types that the first side declares."""
    parameters = (slots_of(parameters_of(side.kernel)) for side in (first, second))
    own = own_positions(first, second)
    args = tuple(
        launch.args[at] if at in own else each for at, each in enumerate(map(_typed, launch.args, *parameters))
    )
    ours, theirs = (
        {each.name: each for each in slots_of(settable_variables(side.program))} for side in (first, second)
    )
    common = (name for name in launch.globals if name in ours and name in theirs)
    settings = {name: _typed(launch.globals[name], ours[name], theirs[name]) for name in common}
    return replace(launch, args=(*args, *launch.args[len(args) :]), globals={**launch.globals, **settings})


def _typed(argument: Argument, ours: ParameterSlot, theirs: ParameterSlot) -> Argument:
    if not isinstance(argument, Scalar | AnyValue | Array) or argument.type is not None:
        return argument
    own, other = (slot.element if isinstance(argument, Array) else slot.whole for slot in (ours, theirs))
    if own is None or other is None or (type(own), own.size) == (type(other), other.size):
        return argument
    return replace(argument, type=own)


def _check_parameters(first: Side, second: Side, own: Sequence[int]) -> None:
    ours, theirs = parameters_of(first.kernel), parameters_of(second.kernel)
    for position, (one, other) in enumerate(zip(ours, theirs, strict=False)):
        if one.size != other.size and position not in (*_passed_differently(first, second), *own):
            sizes = f"{other.size} bytes here and {one.size} in {first.program.path}"
            raise _mismatch_error(second, other, f"{argument_name(position)} ({other.name}) has {sizes}")
    longer, shorter = (first, second) if len(ours) > len(theirs) else (second, first)
    common = min(len(ours), len(theirs))
    for position, parameter in enumerate(parameters_of(longer.kernel)[common:], common):
        if position not in own and _is_used(longer.kernel, parameter):
            lack = f"the kernel in {shorter.program.path} takes only {common} parameters"
            raise _mismatch_error(
                longer, parameter, f"{argument_name(position)} ({parameter.name}) is used, but {lack}"
            )


def _is_used(kernel: Routine, parameter: Variable) -> bool:
    """Says whether the parameter matters. Unoptimised code loads every parameter, so a dead load does not count."""
    read = {register for operation in kernel.operations for register in operation.reads}
    return any(
        not (read.isdisjoint(operation.writes) and _is_load(operation))
        for operation in kernel.operations
        if parameter in operation.symbols()
    )


def _is_load(operation: Operation) -> bool:
    return operation.effects is Effect.READS_MEMORY and any(
        isinstance(step, MemoryLoad) for step in operation.steps() or ()
    )


def _mismatch_error(side: Side, parameter: Variable, cause: str) -> InputError:
    line = side.program.declaration_line(parameter)
    remedy = "with --outputs and a launch for each, one may have arguments that the other does not use"
    return InputError(
        side.program.path, f"{cause}, so the two kernels cannot be given the same arguments; {remedy}", line
    )
