"""The question of equivalence as data, and what a strategy can answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import TypeAlias

from ptxrw.budget import UNLIMITED, Budget
from ptxrw.errors import InputError, UsageError
from ptxrw.findings import Finding
from ptxrw.ir.program import Program, Routine, parameters_of
from ptxrw.ir.symbols import Variable
from ptxrw.isa.operands import atoms
from ptxrw.launch import Launch
from ptxrw.launch.assumptions import Assumption
from ptxrw.launch.model import AnyValue, Argument, Array, Scalar, argument_name
from ptxrw.launch.parameters import ParameterSlot
from ptxrw.machine.kernels import check_shape, kernel_named, settable_variables, slots_of
from ptxrw.records import record
from ptxrw.undecided import Cause, Undecided

MAY_NEED_A_LAUNCH = Undecided(
    "no run has shown a difference; if the threads share out the work differently, a launch is needed: give --launch",
    Cause.NEEDS_INPUT,
)


@record
class Side:
    label: str  # "A" or "B"
    program: Program
    kernel: Routine
    launch: Launch | None = None

    def place(self, line: int) -> str:
        return f"{self.program.path}:{line}"

    def undecided(self, reason: str, line: int, kind: Cause = Cause.NOT_PROVED) -> Undecided:
        """Returns a reason that points at a line of this side's file."""
        return Undecided(reason, kind, line, self.program.path)


@record
class Problem:
    """Both sides have a launch, or neither has. Two launches differ at most in their shapes and shared memory.

    The kernels' parameters agree by position as far as the shorter list goes, and any beyond it are unused.
    """

    first: Side
    second: Side
    assumptions: tuple[Assumption, ...] = ()  # resolved against the first kernel; they can all hold at once
    may_alias: bool = False
    budget: Budget = UNLIMITED
    progress: Callable[[str], None] = lambda stage: None

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.first, self.second

    @property
    def is_launched(self) -> bool:
        return self.first.launch is not None

    @property
    def has_one_shape(self) -> bool:
        """Whether each thread of one side has a thread with the same indices on the other."""
        first, second = self.first.launch, self.second.launch
        if first is None or second is None:
            return True
        ours, theirs = ((each.grid, each.block, each.cluster, each.only_blocks) for each in (first, second))
        return ours == theirs


@record
class Equivalent:
    """A proof. The launch, the user's assumptions and the rules of float arithmetic need not be repeated here."""

    assumptions: tuple[str, ...] = ()


@record
class Candidate:
    """An input that may tell the sides apart. It counts only once it has been replayed."""

    first: Launch
    second: Launch


@record
class RaceFound:
    """A side has a data race under the given launch. This answer is final: no later proof may overrule it."""

    undecided: Undecided
    findings: tuple[Finding, ...]


Answer: TypeAlias = Equivalent | Candidate | RaceFound | Undecided

Strategy: TypeAlias = Callable[[Problem], Iterator[Answer]]
"""Yields candidates as it finds them, and is resumed when one does not replay. It may raise `UndecidedError`."""


def paired_kernels(
    first: Program, second: Program, names: tuple[str | None, str | None]
) -> tuple[list[tuple[Routine, Routine]], list[str]]:
    """The pairs to compare, and the kernels of the first module that the second lacks.

    A module's only kernel needs no name, so a kernel may be compared with one that has been renamed.
    """
    known = _kernel_names(first), _kernel_names(second)
    if names == (None, None) and min(map(len, known)) > 0 and max(map(len, known)) > 1:
        common = [name for name in known[0] if name in known[1]]
        if not common:
            cause = f"no kernel has a namesake in {first.source.path}; choose two with --kernel A_NAME,B_NAME"
            raise InputError(second.source.path, cause)
        pairs = [(first.routines[name], second.routines[name]) for name in common]
        return pairs, [name for name in known[0] if name not in common]
    is_known = any(name in each for name, each in zip(names, known, strict=True))
    wanted = [None if is_known and len(each) == 1 else name for name, each in zip(names, known, strict=True)]
    return [(kernel_named(first, wanted[0]), kernel_named(second, wanted[1]))], []


def _kernel_names(program: Program) -> list[str]:
    return [name for name in program.routines if program.functions[name].kind == "entry"]


def check_sides(first: Side, second: Side) -> None:
    """Refuses two sides that cannot be given the same input."""
    _check_parameters(first, second)
    for side in (first, second):
        if side.launch is not None:
            check_shape(side.kernel, side.launch)
    if first.launch and second.launch and not _have_one_input(first.launch, second.launch, (first, second)):
        raise UsageError(
            "the two launches may differ in grid, block, cluster and shared memory, but not in their input"
        )


def _have_one_input(ours: Launch, theirs: Launch, sides: Sequence[Side]) -> bool:
    """For a parameter that neither kernel uses, a zero, a `null` and no argument are all one."""
    for position, pair in enumerate(zip_longest(ours.args, theirs.args, fillvalue=Scalar(0))):
        uses = (_is_used(side.kernel, each) for side in sides for each in parameters_of(side.kernel)[position:][:1])
        if pair[0] != pair[1] and (any(each not in (Scalar(0), AnyValue()) for each in pair) or any(uses)):
            return False
    return dict(ours.globals) == dict(theirs.globals)


def with_bits_of_first(launch: Launch, first: Side, second: Side) -> Launch:
    """A launch for the second side, in which a bare number means what it does to the first."""
    parameters = (slots_of(parameters_of(side.kernel)) for side in (first, second))
    args = tuple(map(_typed, launch.args, *parameters))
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


def _check_parameters(first: Side, second: Side) -> None:
    ours, theirs = parameters_of(first.kernel), parameters_of(second.kernel)
    for position, (one, other) in enumerate(zip(ours, theirs, strict=False)):
        if one.size != other.size:
            sizes = f"{other.size} bytes here and {one.size} in {first.program.path}"
            raise _refusal(second, other, f"{argument_name(position)} ({other.name}) has {sizes}")
    longer, shorter = (first, second) if len(ours) > len(theirs) else (second, first)
    common = min(len(ours), len(theirs))
    for position, parameter in enumerate(parameters_of(longer.kernel)[common:], common):
        if _is_used(longer.kernel, parameter):
            lack = f"the kernel in {shorter.program.path} takes only {common} parameters"
            raise _refusal(longer, parameter, f"{argument_name(position)} ({parameter.name}) is used, but {lack}")


def _is_used(kernel: Routine, parameter: Variable) -> bool:
    """Unoptimised code loads every parameter, needed or not."""
    read = {register for operation in kernel.operations for register in operation.reads}
    return any(
        operation.opcode != "ld" or not read.isdisjoint(operation.writes)
        for operation in kernel.operations
        if any(atom is parameter for operand in operation.operands for atom in atoms(operand))
    )


def _refusal(side: Side, parameter: Variable, cause: str) -> InputError:
    source = side.program.source
    line = source.line_of(parameter.declaration.start)
    return InputError(source.path, f"{cause}, so the two kernels cannot be given the same arguments", line)
