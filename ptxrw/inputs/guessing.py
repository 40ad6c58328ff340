"""Guesses a launch from what a kernel declares and does. A defect under a guessed launch may be the guess's fault."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property
from itertools import islice, product
from random import Random

from ptxrw.analysis.machine_pointers import parameter_uses
from ptxrw.analysis.pointers import ParameterField, ParameterUses
from ptxrw.budget import UNLIMITED, Budget
from ptxrw.inputs.shapes import ShapeGuesser, ThreadLayout
from ptxrw.inputs.shrinking import fitted
from ptxrw.inputs.tensor_maps import GuessedMaps
from ptxrw.ir.program import Operation, Program, Routine, parameters_of
from ptxrw.ir.symbols import Variable
from ptxrw.ir.types import Type, TypeKind
from ptxrw.launch import ELEMENT_TYPES, Argument, Buffer, ElementType, Launch, Scalar, Struct, TensorMap
from ptxrw.launch.elements import FloatType
from ptxrw.launch.model import argument_name
from ptxrw.launch.tensor_maps import MAP_SIZE, TensorLayout
from ptxrw.machine.grid import Run, run_grid
from ptxrw.machine.settings import Settings, StandIn
from ptxrw.records import record
from ptxrw.undecided import Cause, UndecidedError

_GUESSED_BUFFER_SIZE = 1 << 30  # bytes; only those that are touched cost anything
_GUESSED_SHARED_SIZE = 227 << 10
_PLAIN_FLOAT = 0.75
_SIZE_STEP = 256  # bytes, to which a fitted buffer is rounded up
STEP_LIMIT = 50_000
_RAMP_LENGTH = 1 << 16
# The first sizes leave some lanes masked off: an odd one, then a multiple of 16, which vector accesses may need.
SIZES = (171, 176, 64, 5, 1)
_MOST_EXCEPTIONS = 12
_MOST_HELD_MAPS = 16
_STRIDES = range((1 << 16) + 16, 1 << 18, 32)


class Filling(Enum):
    """What the buffers of integers hold. Those of floats are always random."""

    RANDOM = auto()
    COUNTING = auto()  # so that they can serve as indices
    ZEROS = auto()  # so that they can serve as counters and locks


@record
class Guess:
    """The few choices from which a whole launch follows."""

    shape: ThreadLayout
    size: int = SIZES[0]  # for every integer parameter but the `exceptions`
    filling: Filling = Filling.RANDOM
    exceptions: tuple[tuple[ParameterField, int], ...] = ()
    seed: int = 0
    blocks: int | None = None  # along x, in place of the usual number; whole clusters, if there are any


def ramp(buffer: Buffer) -> Buffer:
    """Fills a free buffer of integers with 0, 1, 2 and so on. Any other buffer is returned as it is."""
    if not buffer.is_free or isinstance(buffer.type, FloatType):
        return buffer
    return replace(buffer, repeated=tuple(range(min(buffer.count, _RAMP_LENGTH, 1 << buffer.type.width))))


def zeroed(buffer: Buffer) -> Buffer:
    """Fills a free buffer of integers with zeros. Any other buffer is returned as it is."""
    return replace(buffer, repeated=(0,)) if buffer.is_free and not isinstance(buffer.type, FloatType) else buffer


class LaunchGuesser(ShapeGuesser):
    """Makes launches whose buffers are oversized."""

    @property
    def first(self) -> Guess:
        return Guess(self.shapes[0])

    @cached_property
    def maps(self) -> GuessedMaps:
        """The launches have no tensor maps until runs have taught this of some."""
        return GuessedMaps()

    def launch(self, guess: Guess) -> Launch:
        arguments = tuple(
            self._holding_maps(argument_name(position), self._argument(parameter, guess), guess)
            for position, parameter in enumerate(parameters_of(self.kernel))
        )
        shape, shared = guess.shape, _GUESSED_SHARED_SIZE if self.metadata.shared is None else self.metadata.shared
        grid = self.grid(shape)
        if guess.blocks is not None:
            grid = grid._replace(x=guess.blocks * self.cluster_of(shape).x)
        return Launch(grid, shape.block, arguments, self.kernel.name, shape.cluster, shared, seed=guess.seed)

    def candidates(self, shape: ThreadLayout, scalars: Mapping[int, Argument] | None = None) -> Iterator[Launch]:
        """Yields distinct launches of one shape, the likeliest first. `scalars` fixes arguments by position."""
        seen = set()
        for size, filling in product(SIZES, (Filling.RANDOM, Filling.COUNTING)):
            launch = self.launch(Guess(shape, size, filling))
            arguments = tuple((scalars or {}).get(position, argument) for position, argument in enumerate(launch.args))
            if arguments not in seen:
                seen.add(arguments)
                yield replace(launch, args=arguments)

    def with_unequal_strides(self, guess: Guess, accesses: Iterable[Operation]) -> list[Guess]:
        """Equal strides make the rows of a tensor overlap, so these guesses give the accesses large, unrelated ones."""
        if not (strides := self._parameters.strides_of(accesses)):
            return []
        draws = (Random(seed).choices(_STRIDES, k=len(strides)) for seed in range(2))
        return [replace(guess, exceptions=tuple(zip(strides, values, strict=True))) for values in draws]

    def with_one_exception(self, guess: Guess, value: int) -> list[Guess]:
        """Gives each integer in turn another value than the rest. It may be an index that must lie below a size."""
        integers = (part for part in self._parameters.types if part not in self._parameters.pointees and part.size > 1)
        return [replace(guess, exceptions=((part, value),)) for part in islice(integers, _MOST_EXCEPTIONS)]

    @cached_property
    def _parameters(self) -> ParameterUses:
        return parameter_uses(self.kernel)

    def _argument(self, parameter: Variable, guess: Guess) -> Argument:
        size, types = parameter.size or 0, self._parameters.types
        if parameter.type.size == size and parameter.type.name in ELEMENT_TYPES:
            whole = ParameterField(parameter, 0, size)
            return self._field(whole, guess) if whole in types else Scalar(0)
        parts = {part.offset: part for part in types if part.parameter is parameter}
        fields: list[Scalar | Buffer | TensorMap] = []
        offset, maps = 0, self.maps.within(parameter.name)
        while offset <= max([*parts, *maps], default=0) and offset < size:
            if offset in maps and offset % min(parameter.alignment, MAP_SIZE) == 0:
                fields.append(_tensor_map(maps[offset], guess))
                offset += MAP_SIZE
                continue
            part = parts.get(offset)
            fits = part is not None and offset % part.size == 0 and offset + part.size <= size and part.size <= 8
            fields.append(self._field(part, guess) if part and fits else Scalar(0, ELEMENT_TYPES["b8"]))
            offset += part.size if part and fits else 1
        return Struct(tuple(fields))

    def _holding_maps(self, name: str, argument: Argument, guess: Guess) -> Argument:
        """Puts into a buffer the maps that lie side by side from its start. One of them stands for any unused ones."""
        maps = self.maps.within(name)
        if not (maps and isinstance(argument, Buffer)):
            return argument
        offsets = range(0, min(max(maps) + 1, _MOST_HELD_MAPS * MAP_SIZE), MAP_SIZE)
        held = (maps.get(offset) or maps[max(maps)] for offset in offsets)
        return replace(argument, maps=tuple(_tensor_map(layout, guess) for layout in held))

    def _field(self, part: ParameterField, guess: Guess) -> Scalar | Buffer:
        if part in self._parameters.pointees:
            return _buffer(_likeliest_element(self._parameters.pointees[part]), guess)
        used = self._parameters.types[part]
        if used.kind is TypeKind.FLOAT and used.size == part.size and used.name in ELEMENT_TYPES:
            return Scalar(_PLAIN_FLOAT, ELEMENT_TYPES[used.name])
        value = dict(guess.exceptions).get(part, guess.size if part.size > 1 else min(guess.size, 1))
        return Scalar(value, ELEMENT_TYPES[f"u{8 * part.size}"])


def _buffer(element: ElementType, guess: Guess) -> Buffer:
    buffer = Buffer(element, _GUESSED_BUFFER_SIZE // element.size)
    if guess.filling is Filling.RANDOM:
        return buffer
    return ramp(buffer) if guess.filling is Filling.COUNTING else zeroed(buffer)


def _tensor_map(layout: TensorLayout, guess: Guess) -> TensorMap:
    return TensorMap(_buffer(ELEMENT_TYPES["u32"], guess), layout)


def candidate_launches(
    program: Program, kernel: Routine, scalars: Mapping[int, Argument] | None = None
) -> Iterator[Launch]:
    """Yields the launches of the likeliest shape."""
    guesser = LaunchGuesser(program, kernel)
    return guesser.candidates(guesser.shapes[0], scalars)


def fitted_launches(
    program: Program,
    candidates: Iterable[Launch],
    budget: Budget = UNLIMITED,
    stand_in: StandIn | None = None,
    step_limit: int = STEP_LIMIT,
) -> Iterator[Launch]:
    """Yields the candidates under which the kernel runs without a fault, with buffers cut to what it accesses.

    Launches that write nothing come last. Raises `UndecidedError` if all fault, or if a run cannot finish.
    """
    without_writes, faults, has_any_finished = [], [], False
    for launch in candidates:
        run = run_grid(program, launch, Settings(deadline=budget, step_limit=step_limit, stand_in=stand_in))
        if run.fault:
            faults.append(run.fault)
            continue
        has_any_finished = True
        if any(extent.written for extent in run.extents.values()):
            yield _fitted(launch, run)
        else:
            without_writes.append(_fitted(launch, run))
    if not has_any_finished:
        reason = f"no launch could be guessed, as each ends in a fault; the first at {faults[0]}"
        raise UndecidedError(reason, kind=Cause.NEEDS_INPUT)
    yield from without_writes


def _fitted(launch: Launch, run: Run) -> Launch:
    return fitted(launch, lambda name: (run.dynamic_shared if name is None else run.extents[name]).end, _SIZE_STEP)


def _likeliest_element(types: Counter[Type]) -> ElementType:
    known = [each for each in types if each.name in ELEMENT_TYPES]
    best = max(known, key=lambda each: (each.kind is TypeKind.FLOAT, types[each], each.name), default=None)
    return ELEMENT_TYPES["u32" if best is None else f"u{best.width}" if best.kind is TypeKind.BITS else best.name]
